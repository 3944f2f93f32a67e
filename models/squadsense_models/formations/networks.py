"""The ensemble in torch, for training and for serving on a GPU. It needs the `torch` extra."""

import copy
import logging
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import safetensors.torch
import timm
import torch
from numpy.typing import NDArray

from squadsense_models.errors import ModelError
from squadsense_models.formations.classifier import ONNX_FILE, SHIPPED, STUDENT_FILE, TORCH_FILE, Card, Student
from squadsense_models.formations.raster import ImageRuntime, Poses
from squadsense_models.nn import Floats, damaged, read_part, softmax

GPU_FRAMES, GPU_PIXELS = 128, 16 * 224**2
"""A GPU's batch has this many frames, or fewer if they would have more pixels than this."""


class Networks(torch.nn.Module):
    """The timm networks that a card names. As in the paper, their logits are averaged.

    A `FormationModel` can ask them in place of an `Ensemble`, before they have been exported.
    """

    def __init__(self, card: Card, pretrained: bool = False) -> None:
        super().__init__()
        self.card, self.labels, self.raster = card, card.labels, card.raster
        self.members = torch.nn.ModuleList(_build_backbone(b.name, b.options, card, pretrained) for b in card.backbones)

    @classmethod
    def load(cls, folder: Path | None = None) -> Self:
        """Load the networks of the model in `folder`, or of the shipped one, ready to classify."""
        folder = folder or SHIPPED
        networks = cls(Card.read(folder))
        try:
            networks.load_state_dict(safetensors.torch.load(read_part(folder, TORCH_FILE)))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise damaged(folder / TORCH_FILE, str(error).splitlines()[0]) from error
        return networks.eval()

    def each(self, frames: torch.Tensor) -> torch.Tensor:
        """Map frames (batch, channels, h, w) to logits (members, batch, labels)."""
        return torch.stack([member(frames) for member in self.members])

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Map frames (batch, channels, h, w) to logits (batch, labels)."""
        return self.each(frames).mean(dim=0)

    @torch.no_grad()
    def logits(self, poses: Poses) -> Floats:
        """Switch to evaluation, and return logits of shape (poses, labels)."""
        device = next(self.eval().parameters()).device
        runtime = ImageRuntime(self.raster, lambda frames: self(torch.from_numpy(frames).to(device)).cpu().numpy())
        return runtime._replace(batch_pixels=2**17).logits(poses)

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        return softmax(self.logits(poses), self.card.temperature)

    def serve_on(self, device: str) -> ImageRuntime:
        """Move to a device, to run there in 16-bit floats, and on a GPU from a CUDA graph.

        Every batch is padded to one size. cuDNN picks its kernels by shape, and they may round differently, so a
        squad's confidence would otherwise depend on how many others shared its batch.
        """
        pixels = self.raster.pixels
        padded = torch.zeros(min(GPU_FRAMES, max(1, GPU_PIXELS // pixels**2)), self.raster.channels, pixels, pixels)
        padded = padded.to(device, torch.float16, memory_format=torch.channels_last)
        self.to(device, torch.float16).eval().requires_grad_(False)
        run = _capture_graph(lambda: self(padded)) if padded.is_cuda else lambda: self(padded)
        in_use = threading.Lock()

        def forward(frames: Floats) -> Floats:
            with in_use:  # every run reads and writes the same tensors
                padded[: len(frames)] = torch.from_numpy(frames).to(device)
                return run()[: len(frames)].to("cpu", torch.float32, copy=True).numpy()

        return ImageRuntime(self.raster, forward, len(padded) * pixels**2)

    def save(self, folder: Path, student: Student | None = None) -> None:
        """Write a whole model to `folder`: weights for torch, a graph for ONNX Runtime, any student, and the card."""
        networks = copy.deepcopy(self).cpu().eval()
        weights = {name: tensor.contiguous() for name, tensor in networks.state_dict().items()}
        graph = _export_onnx(networks)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / TORCH_FILE).write_bytes(safetensors.torch.save(weights))
        (folder / ONNX_FILE).write_bytes(graph)
        (folder / STUDENT_FILE).unlink(missing_ok=True)
        if student:
            np.savez(folder / STUDENT_FILE, **student.layers._asdict())
        msgspec.structs.replace(self.card, student_threshold=student.threshold if student else None).write(folder)


def _build_backbone(name: str, options: dict[str, Any], card: Card, pretrained: bool) -> torch.nn.Module:
    if not timm.is_model(name):
        raise ModelError(f"timm has no network {name!r}. `timm.list_models()` gives the names.")
    options = {"in_chans": card.raster.channels, "num_classes": len(card.labels), **options}
    try:
        # Transformers must be told the size of their input, and the other networks refuse to be.
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options.setdefault("img_size", card.raster.pixels)
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm and the model hub raise errors of many kinds.
        fix = "Check that huggingface.co can be reached, or pass --no-pretrained" if pretrained else "Choose another"
        raise ModelError(f"timm cannot build {name!r}: {str(error).rstrip('.')}. {fix}.") from error


def _export_onnx(networks: Networks) -> bytes:
    example = torch.zeros(2, networks.raster.channels, networks.raster.pixels, networks.raster.pixels)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            networks,
            (example,),
            input_names=["frames"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes each node's source file, which would put the trainer's paths into the model and its version.
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        del part.metadata_props[:]
    graph: bytes = model.SerializeToString()
    return graph


def _capture_graph(run: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """Return a function that does the same in one launch, and always writes its answer to the same tensor."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # cuDNN sets itself up in the first runs, which must not be captured
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = run()

    # A graph holds only the addresses of the weights. They belong to `run`, and would be freed along with it.
    def replay(_owner: object = run) -> torch.Tensor:
        graph.replay()
        return logits

    return replay
