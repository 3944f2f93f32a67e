"""The ensemble in torch, for training and for serving on a GPU. It needs the `torch` extra."""

import copy
import logging
import warnings
from collections.abc import Sequence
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
from squadsense_models.formations.raster import MARGIN, AlignedRaster, ArrowRaster, Dots, Poses, Raster, Strokes
from squadsense_models.nn import damaged, read_part, softmax
from squadsense_models.nn_torch import BATCH_SIZES, PaddedBatches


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
    def logits(self, poses: Poses) -> NDArray[np.float32]:
        """Switch to evaluation, and return logits of shape (poses, labels)."""
        size, device = max(1, 2**17 // self.raster.pixels**2), next(self.parameters()).device
        self.eval()
        batches = (torch.from_numpy(self.raster.draw(poses.part(i, i + size))) for i in range(0, len(poses), size))
        return np.concatenate([self(frames.to(device)).cpu().numpy() for frames in batches])

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        return softmax(self.logits(poses), self.card.temperature)

    def save(self, folder: Path, student: Student | None = None) -> None:
        """Write a whole model to `folder`: weights for torch, a graph for ONNX Runtime, any student, and the card."""
        networks = copy.deepcopy(self).cpu().eval()
        weights = {name: tensor.contiguous() for name, tensor in networks.state_dict().items()}
        graph = _export_onnx(networks)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / TORCH_FILE).write_bytes(safetensors.torch.save(weights))
        (folder / ONNX_FILE).write_bytes(graph)
        if student:
            student.write(folder)
        else:
            (folder / STUDENT_FILE).unlink(missing_ok=True)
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


BATCH_PIXELS = 2048 * 32**2
"""No batch is larger than this, which keeps a GPU busy."""

INK_STEPS = 2**24
"""Ink is added up in whole steps, because the sum of floats would depend on the order of a GPU's threads."""


class GpuRuntime:
    """Draws the frames on the GPU, and runs the networks there in 16-bit floats."""

    def __init__(self, networks: Networks, device: str, sizes: Sequence[int] = BATCH_SIZES) -> None:
        self._raster = raster = networks.card.raster
        self._device = device
        sizes = [min(size, max(1, BATCH_PIXELS // raster.pixels**2)) for size in sizes]
        buffer = torch.zeros(max(sizes), raster.channels, raster.pixels, raster.pixels, dtype=torch.float16)
        buffer = buffer.to(device, memory_format=torch.channels_last)
        self._run = PaddedBatches(networks.to(device, torch.float16).eval(), buffer, sizes)
        self.sizes = self._run.sizes

    def logits(self, poses: Poses) -> NDArray[np.float32]:
        most = self.sizes[-1]
        batches = (draw(self._raster, poses.part(i, i + most), self._device) for i in range(0, len(poses), most))
        return torch.cat(list(map(self._run, batches))).cpu().numpy()


def draw(raster: Raster, poses: Poses, device: str) -> torch.Tensor:
    """Draw on `device` what `raster.draw` would. Only a few numbers for each unit are sent there."""
    if isinstance(raster, AlignedRaster):
        return _draw_dots(raster, Dots.of(poses, raster.handed), device)
    return _draw_strokes(raster, raster.strokes(poses), len(poses), device)


def _draw_dots(raster: AlignedRaster, dots: Dots, device: str) -> torch.Tensor:
    count, pixels, middle = len(dots.starts) - 1, raster.pixels, (raster.pixels - 1) / 2
    frame = torch.from_numpy(np.repeat(np.arange(count), np.diff(dots.starts))).to(device)
    values = torch.from_numpy(dots.values).to(device)
    rows, columns = middle - values[:, 1] * (middle - MARGIN), middle + values[:, 0] * (middle - MARGIN)
    cells, ink = _spread_ink(frame, rows, columns, 2, pixels)
    colour = torch.nn.functional.pad(values[:, 2:], (1, 0), value=1.0)
    steps = (ink[:, :, None] * colour[:, None, :] * INK_STEPS).round().long()
    frames = torch.zeros(count * pixels**2, raster.channels, dtype=torch.long, device=device)
    frames.index_add_(0, cells.flatten(), steps.flatten(0, 1))
    levelled = frames / frames[:, :1].clamp(min=INK_STEPS)
    return levelled.view(count, pixels, pixels, raster.channels).permute(0, 3, 1, 2)


def _draw_strokes(raster: ArrowRaster, strokes: Strokes, count: int, device: str) -> torch.Tensor:
    pixels, middle = raster.pixels, (raster.pixels - 1) / 2
    points = (2 * np.abs(strokes.run)).astype(np.int64) + 1
    plane, start, run, each = (torch.from_numpy(array).to(device) for array in (*strokes, points))
    stroke = torch.repeat_interleave(each, output_size=int(points.sum()))
    along = (torch.arange(len(stroke), device=device) - (each.cumsum(0) - each)[stroke]).double()
    along /= (each[stroke] - 1).clamp(min=1)
    point = torch.view_as_real(start)[stroke] + along[:, None] * torch.view_as_real(run)[stroke]
    inside = (point.abs() < middle).all(dim=1, keepdim=True)
    point = torch.where(inside, point, 0.0)
    cells, ink = _spread_ink(plane[stroke], middle - point[:, 1], middle + point[:, 0], 1, pixels)
    frames = torch.zeros(count * raster.channels * pixels**2, device=device)
    frames.scatter_reduce_(0, cells.flatten(), (ink * inside).float().flatten(), "amax")
    return frames.view(count, raster.channels, pixels, pixels)


def _spread_ink(
    plane: torch.Tensor, row: torch.Tensor, column: torch.Tensor, radius: int, pixels: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the pixels within `radius` of each point, as indices into a stack of planes, and each one's ink."""
    centre = torch.stack([row, column])[:, :, None]
    near = centre.long() + torch.arange(1 - radius, 1 + radius, device=plane.device)
    (rows, columns), (down, across) = near.clamp(0, pixels - 1), 1 - (near - centre).abs() / radius
    cells = (plane[:, None, None] * pixels + rows[:, :, None]) * pixels + columns[:, None, :]
    return cells.flatten(1), (down[:, :, None] * across[:, None, :]).flatten(1)
