"""The ensemble in torch, for training and for serving on a GPU."""

import copy
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import safetensors.torch
import timm
import torch
from numpy.typing import NDArray

from squadsense_models.errors import ModelError
from squadsense_models.formations.card import ONNX_FILE, SHIPPED, STUDENT_FILE, TORCH_FILE, Backbone, Card
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.raster import Raster
from squadsense_models.formations.student import Student
from squadsense_models.nn import damaged, read_part, softmax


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

    def save(self, folder: Path, student: Student | None = None) -> None:
        """Write a whole model to `folder`: weights for torch, a graph for ONNX Runtime, any student, and the card."""
        networks = copy.deepcopy(self).cpu().eval()
        weights = {name: tensor.contiguous() for name, tensor in networks.state_dict().items()}
        graph = _to_onnx(networks)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / TORCH_FILE).write_bytes(safetensors.torch.save(weights))
        (folder / ONNX_FILE).write_bytes(graph)
        if student:
            student.write(folder)
        else:
            (folder / STUDENT_FILE).unlink(missing_ok=True)
        msgspec.structs.replace(self.card, student_threshold=student.threshold if student else None).write(folder)


def logits_of(networks: Networks, poses: Poses) -> NDArray[np.float32]:
    """The ensemble's logits, of shape (poses, labels)."""
    raster, device = networks.card.raster, next(networks.parameters()).device
    size = max(1, 2**17 // raster.pixels**2)
    networks.eval()
    with torch.no_grad():
        batches = (torch.from_numpy(raster.draw(poses.part(i, i + size))) for i in range(0, len(poses), size))
        return np.concatenate([networks(frames.to(device)).cpu().numpy() for frames in batches])


@dataclass(frozen=True, slots=True)
class InTorch:
    """Networks as a `FormationModel` takes them, straight after training."""

    networks: Networks

    @property
    def labels(self) -> tuple[str, ...]:
        return self.networks.card.labels

    @property
    def raster(self) -> Raster:
        return self.networks.card.raster

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        return softmax(logits_of(self.networks, poses), self.networks.card.temperature)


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
