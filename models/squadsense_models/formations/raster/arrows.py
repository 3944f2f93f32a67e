"""The paper's raster: a fixed patch of ground about the centroid, with an arrow for each unit's velocity."""

from typing import Annotated, ClassVar, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner
from squadsense_models.formations.poses import Poses

ARROW_S = 1.0
"""An arrow ends where its unit will be after this long. The paper's offset of one tick would vary with the rate."""

BARB = 0.35 * np.exp(2.6j)
"""One side of an arrow's head, as a turn and a share of its shaft."""


class Strokes(NamedTuple):
    """Segments, in pixels from the middle of a plane. Channel `c` of frame `i` is the plane `3 * i + c`."""

    plane: NDArray[np.int64]
    start: NDArray[np.complex128]
    run: NDArray[np.complex128]


class ArrowRaster(msgspec.Struct, frozen=True, tag="arrows", tag_field="kind", forbid_unknown_fields=True):
    """`metres` of ground each way, x to the right and z up. The channels are units, shafts and arrowheads."""

    pixels: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 224
    metres: Annotated[float, msgspec.Meta(gt=0)] = 64.0
    channels: ClassVar[int] = 3

    def draw(self, poses: Poses) -> NDArray[np.float32]:
        """Shape (poses, channels, pixels, pixels). Every pose must have a unit."""
        frames = np.zeros((len(poses), self.channels, self.pixels, self.pixels), np.float32)
        _draw_all(*self.strokes(poses), frames.reshape(-1, self.pixels, self.pixels))
        return frames

    def strokes(self, poses: Poses) -> Strokes:
        """For each unit a dot, a shaft and two barbs."""
        sizes, pixels_a_metre = np.diff(poses.starts), self.pixels / self.metres
        frame = np.repeat(np.arange(len(poses)), sizes)
        with np.errstate(over="ignore", invalid="ignore"):  # coordinates near the largest float are not drawn
            centroids = np.add.reduceat(poses.position, poses.starts[:-1]) / sizes
            foot = (poses.position - centroids[frame]) * pixels_a_metre
        shaft = poses.velocity * ARROW_S * pixels_a_metre
        return Strokes(
            plane=np.concatenate([self.channels * frame + channel for channel in (0, 1, 2, 2)]),
            start=np.concatenate([foot, foot, foot + shaft, foot + shaft]),
            run=np.concatenate([0 * shaft, shaft, shaft * BARB, shaft * np.conj(BARB)]),
        )


@compiled
def _draw_all(
    plane: NDArray[np.int64], start: NDArray[np.complex128], run: NDArray[np.complex128], planes: NDArray[np.float32]
) -> None:
    for i in range(len(plane)):
        _stroke(planes[plane[i]], start[i], run[i])


@inner
def _stroke(plane: NDArray[np.float32], start: complex, run: complex) -> None:
    """An antialiased segment, measured in pixels from the middle of `plane`. What falls outside is lost."""
    middle = (len(plane) - 1) / 2
    for along in np.linspace(0, 1, int(2 * abs(run)) + 1):
        point = start + along * run
        if not (abs(point.real) < middle and abs(point.imag) < middle):
            continue
        column, row = middle + point.real, middle - point.imag
        for r in range(int(row), min(int(row) + 2, len(plane))):
            for c in range(int(column), min(int(column) + 2, len(plane))):
                plane[r, c] = max(plane[r, c], (1 - abs(r - row)) * (1 - abs(c - column)))
