"""The ensemble in torch, for training and for serving on a GPU."""

import copy
import logging
import warnings
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import timm
import torch
from numpy.typing import NDArray

from squadsense_models.formations.card import ONNX_FILE, SHIPPED, TORCH_FILE, Backbone, Card, damaged, read_part
from squadsense_models.formations.errors import ModelError


class Networks(torch.nn.Module):
    """The timm networks that a card names. As in the paper, their logits are averaged."""

    def __init__(self, card: Card, pretrained: bool = False) -> None:
        super().__init__()
        self.card = card
        self.members = torch.nn.ModuleList(_build(backbone, card, pretrained) for backbone in card.backbones)

    @classmethod
    def load(cls, folder: Path | None = None) -> Self:
        """The networks of the model in `folder`, or of the shipped one, ready to classify."""
        folder = folder or SHIPPED
        networks = cls(Card.read(folder))
        try:
            networks.load_state_dict(safetensors.torch.load(read_part(folder, TORCH_FILE)))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise damaged(folder / TORCH_FILE, str(error).splitlines()[0]) from error
        return networks.eval()

    def each(self, frames: torch.Tensor) -> torch.Tensor:
        """From frames (batch, channels, h, w) to logits (members, batch, labels)."""
        return torch.stack([member(frames) for member in self.members])

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """From frames (batch, channels, h, w) to logits (batch, labels)."""
        return self.each(frames).mean(dim=0)

    def save(self, folder: Path) -> None:
        """Write a whole model to `folder`: its weights for torch, its graph for ONNX Runtime, and last its card."""
        networks = copy.deepcopy(self).cpu().eval()
        weights = {name: tensor.contiguous() for name, tensor in networks.state_dict().items()}
        graph = _to_onnx(networks)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / TORCH_FILE).write_bytes(safetensors.torch.save(weights))
        (folder / ONNX_FILE).write_bytes(graph)
        self.card.write(folder)


class HalfPrecision:
    """Runs networks in 16-bit floats.

    Every batch is padded to one size. cuDNN picks its kernels by shape, and they round differently, so otherwise a
    squad's confidence would depend on how many others shared its batch.
    """

    def __init__(self, networks: Networks, batch_size: int, device: str) -> None:
        raster = networks.card.raster
        self._networks = networks.to(device, torch.float16).eval()
        self._batch = torch.zeros(
            batch_size, raster.channels, raster.pixels, raster.pixels, device=device, dtype=torch.float16
        ).contiguous(memory_format=torch.channels_last)

    def __call__(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """From at most `batch_size` frames (batch, channels, h, w) to logits (batch, labels)."""
        with torch.no_grad():
            self._batch[: len(frames)] = torch.from_numpy(frames).to(self._batch.device)
            logits: NDArray[np.float32] = self._networks(self._batch)[: len(frames)].float().cpu().numpy()
        return logits


def _build(backbone: Backbone, card: Card, pretrained: bool) -> torch.nn.Module:
    if not timm.is_model(backbone.name):
        raise ModelError(f"timm has no network {backbone.name!r}. `timm.list_models()` gives the names.")
    options = {"in_chans": card.raster.channels, "num_classes": len(card.labels), **backbone.options}
    try:
        # Transformers must be told the size of their input, and the other networks refuse to be.
        if getattr(timm.get_pretrained_cfg(backbone.name), "fixed_input_size", False):
            options.setdefault("img_size", card.raster.pixels)
        return timm.create_model(backbone.name, pretrained=pretrained, **options)
    except Exception as error:  # timm and the model hub raise errors of many kinds.
        fix = "Check that huggingface.co can be reached, or pass --no-pretrained" if pretrained else "Choose another"
        raise ModelError(f"timm cannot build {backbone.name!r}: {str(error).rstrip('.')}. {fix}.") from error


def _to_onnx(networks: Networks) -> bytes:
    raster = networks.card.raster
    example = torch.zeros(2, raster.channels, raster.pixels, raster.pixels)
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
