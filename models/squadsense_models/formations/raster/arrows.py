"""The paper's raster: a fixed patch of ground about the centroid, with an arrow for each unit's velocity."""

from typing import Annotated, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled
from squadsense_models.formations.poses import Poses

ARROW_S = 1.0
"""An arrow ends where its unit will be after this long. The paper's offset of one tick would vary with the rate."""

BARB = 0.35 * np.exp(2.6j)
"""One side of an arrow's head, as a turn and a share of its shaft."""


class ArrowRaster(msgspec.Struct, frozen=True, tag="arrows", tag_field="kind", forbid_unknown_fields=True):
    """`metres` of ground each way, x to the right and z up. The channels are units, shafts and arrowheads."""

    pixels: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 224
    metres: Annotated[float, msgspec.Meta(gt=0)] = 64.0
    channels: ClassVar[int] = 3

    def draw(self, poses: Poses) -> NDArray[np.float32]:
        """Shape (poses, channels, pixels, pixels). Every pose must have a unit."""
        frames = np.zeros((len(poses), self.channels, self.pixels, self.pixels), np.float32)
        _draw_all(poses.position, poses.velocity, poses.starts, self.pixels / self.metres, frames)
        return frames


@compiled
def _draw_all(
    position: NDArray[np.complex128],
    velocity: NDArray[np.complex128],
    starts: NDArray[np.int64],
    pixels_a_metre: float,
    frames: NDArray[np.float32],
) -> None:
    for i in range(len(frames)):
        centroid = position[starts[i] : starts[i + 1]].mean()
        for unit in range(starts[i], starts[i + 1]):
            foot = (position[unit] - centroid) * pixels_a_metre
            shaft = velocity[unit] * ARROW_S * pixels_a_metre
            _stroke(frames[i, 0], foot, 0j)
            _stroke(frames[i, 1], foot, shaft)
            _stroke(frames[i, 2], foot + shaft, shaft * BARB)
            _stroke(frames[i, 2], foot + shaft, shaft * np.conj(BARB))


@compiled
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
