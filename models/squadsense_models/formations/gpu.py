"""Serving formations on a GPU: frames are drawn there, and the networks run in 16-bit floats."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from squadsense_models.formations.networks import Networks
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.raster import AlignedRaster, ArrowRaster, Raster
from squadsense_models.formations.raster.aligned import MARGIN, Dots
from squadsense_models.formations.raster.arrows import Strokes
from squadsense_models.nn_torch import BATCH_SIZES, PaddedBatches

BATCH_PIXELS = 2048 * 32**2
"""No batch is larger than this, which keeps a GPU busy."""

INK_STEPS = 2**24
"""Ink is added up in whole steps, because the sum of floats would depend on the order of a GPU's threads."""


class GpuRuntime:
    def __init__(self, networks: Networks, device: str, sizes: Sequence[int] = BATCH_SIZES) -> None:
        self._raster = raster = networks.card.raster
        self._device = device
        sizes = [min(size, max(1, BATCH_PIXELS // raster.pixels**2)) for size in sizes]
        room = torch.zeros(max(sizes), raster.channels, raster.pixels, raster.pixels, dtype=torch.float16)
        room = room.to(device, memory_format=torch.channels_last)
        self._run = PaddedBatches(networks.to(device, torch.float16).eval(), room, sizes)
        self.sizes = self._run.sizes

    def logits(self, poses: Poses) -> NDArray[np.float32]:
        most = self.sizes[-1]
        batches = (draw(self._raster, poses.part(i, i + most), self._device) for i in range(0, len(poses), most))
        return torch.cat(list(map(self._run, batches))).cpu().numpy()

    def forward(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._run(torch.from_numpy(frames).to(self._device)).cpu().numpy()


def draw(raster: Raster, poses: Poses, device: str) -> torch.Tensor:
    """What `raster.draw` gives, drawn on `device`. Only a few numbers for each unit are sent there."""
    if isinstance(raster, AlignedRaster):
        return _draw_dots(raster, Dots.of(poses, raster.handed), device)
    return _draw_strokes(raster, raster.strokes(poses), len(poses), device)


def _draw_dots(raster: AlignedRaster, dots: Dots, device: str) -> torch.Tensor:
    count, pixels, middle = len(dots.starts) - 1, raster.pixels, (raster.pixels - 1) / 2
    frame = torch.from_numpy(np.repeat(np.arange(count), np.diff(dots.starts))).to(device)
    values = torch.from_numpy(dots.values).to(device)
    rows, columns = middle - values[:, 1] * (middle - MARGIN), middle + values[:, 0] * (middle - MARGIN)
    cells, ink = _tents(frame, rows, columns, 2, pixels)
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
    cells, ink = _tents(plane[stroke], middle - point[:, 1], middle + point[:, 0], 1, pixels)
    frames = torch.zeros(count * raster.channels * pixels**2, device=device)
    frames.scatter_reduce_(0, cells.flatten(), (ink * inside).float().flatten(), "amax")
    return frames.view(count, raster.channels, pixels, pixels)


def _tents(
    plane: torch.Tensor, row: torch.Tensor, column: torch.Tensor, radius: int, pixels: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The pixels within `radius` of each point, as indices into a stack of planes, and the ink that each takes."""
    centre = torch.stack([row, column])[:, :, None]
    near = centre.long() + torch.arange(1 - radius, 1 + radius, device=plane.device)
    (rows, columns), (down, across) = near.clamp(0, pixels - 1), 1 - (near - centre).abs() / radius
    cells = (plane[:, None, None] * pixels + rows[:, :, None]) * pixels + columns[:, None, :]
    return cells.flatten(1), (down[:, :, None] * across[:, None, :]).flatten(1)
