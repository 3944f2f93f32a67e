"""Squads' poses, and the two ways to draw a pose as an image. A model's card names the one that it was trained on.

`AlignedRaster` is the one that ships. It takes out position, rotation and the order of units, so no network has to
learn to ignore them. It takes out mirroring too, unless the model has a handed shape. `ArrowRaster` is the paper's: a
fixed patch of ground about the centroid, with an arrow for each unit's velocity.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.arrays import centroid, spread_of
from squadsense_models.nn import Floats
from squadsense_models.ticks import Indices


@dataclass(frozen=True, slots=True)
class Poses:
    """Squads of any sizes, each at one moment. A point or a vector on the ground is the complex number x + iz.

    Pose `i` is rows `starts[i]:starts[i + 1]` of `position` and `velocity`, which have shape (all units,).
    The others have shape (poses,). Only live poses have `seconds`, the time since the squad's last update, and say
    whether it is `unsettled`, which is on its way from one shape to another.
    """

    position: Points
    velocity: Points
    heading: Points
    starts: Indices
    seconds: NDArray[np.float64] | None = None
    unsettled: NDArray[np.bool_] | bool = False

    def __len__(self) -> int:
        return len(self.heading)

    def part(self, start: int, stop: int) -> "Poses":
        """Return the poses from `start` up to `stop`, without a copy."""
        starts = self.starts[start : stop + 1]
        rows = slice(starts[0], starts[-1])
        return Poses(self.position[rows], self.velocity[rows], self.heading[start:stop], starts - starts[0])

    def split(self, size: int) -> Iterator["Poses"]:
        """Yield the poses so many at a time, in one part or more."""
        return (self.part(start, start + size) for start in range(0, max(len(self), 1), size))

    def take(self, chosen: Indices) -> "Poses":
        """Return the poses at the indices `chosen`, in that order."""
        sizes = self.starts[chosen + 1] - self.starts[chosen]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(self.starts[chosen] - starts[:-1], sizes) + np.arange(starts[-1])
        return Poses(self.position[rows], self.velocity[rows], self.heading[chosen], starts)

    def rotated(self, radians: NDArray[np.float64]) -> "Poses":
        """Turn each pose about the origin by its own angle. `radians` has shape (poses,)."""
        turn = np.exp(1j * radians)
        unit_turn = np.repeat(turn, np.diff(self.starts))
        return Poses(self.position * unit_turn, self.velocity * unit_turn, self.heading * turn, self.starts)


SMALLEST_REACH_M = 1.0
"""A tighter squad is not magnified further, so that a vehicle's passengers stay one dot."""

HALF_BRIGHT_SPEED = 0.6
"""Metres a second. Velocity saturates above this, because direction says more about a formation than pace does."""

HALF_SURE_M = 0.4
"""A squad that has travelled this far is half sure of its heading."""

MARGIN = 1.5
"""Pixels between the furthest dot's centre and the edge."""

STRAGGLER_SPREADS, STRAGGLER_MIN_M = 5.0, 10.0
"""A unit is left out of the picture if it is further than both of these from the rest."""


class Dots(NamedTuple):
    """The units of each pose, aligned. Those of pose `i` are rows `starts[i]:starts[i + 1]` of `values`.

    A row is a unit's place to the right and forward, from -1 to 1, and then its value in each channel but presence.
    """

    values: Floats
    starts: Indices

    @classmethod
    def of(cls, poses: Poses, handed: bool = False) -> "Dots":
        """Align the poses, each of which must have a unit."""
        values, starts = np.empty((len(poses.position), 6), np.float32), np.zeros(len(poses) + 1, np.int64)
        _align_poses(poses.position, poses.velocity, poses.heading, poses.starts, handed, values, starts)
        return cls(values[: starts[-1]], starts)


class AlignedRaster(msgspec.Struct, frozen=True, tag="aligned", tag_field="kind", forbid_unknown_fields=True):
    """Each unit is a dot, and the squad travels up the image.

    The channels are presence, velocity to the right, velocity forward, the log of the squad's size in metres, and
    how sure the heading is.
    """

    pixels: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 24
    handed: bool = False
    channels: ClassVar[int] = 5

    def draw(self, poses: Poses) -> Floats:
        """Return frames of shape (poses, channels, pixels, pixels). Every pose must have a unit."""
        frames = np.zeros((len(poses), self.channels, self.pixels, self.pixels), np.float32)
        _draw_dots(*Dots.of(poses, self.handed), frames)
        # Where dots pile up, keep their mean, so that a squad of 200 is no brighter than one of eight.
        return np.divide(frames, np.maximum(frames[:, :1], 1), out=frames)


@compiled
def _align_poses(
    position: Points, velocity: Points, heading: Points, starts: Indices, handed: bool, dots: Floats, firsts: Indices
) -> None:
    place, motion = np.empty(len(position), np.complex128), np.empty(len(position), np.complex128)
    for i in range(len(heading)):
        start, end = starts[i], starts[i + 1]
        kept = _drop_stragglers(position[start:end], velocity[start:end], place, motion)
        firsts[i + 1] = firsts[i] + kept
        _align_pose(place[:kept], motion[:kept], heading[i], handed, dots[firsts[i] :])


@inner
def _drop_stragglers(position: Points, velocity: Points, place: Points, motion: Points) -> int:
    """Copy the units to `place` and `motion`, the most central first, and return how many of them stay together.

    Up to one in five may be left out, as they were when the networks were trained.
    """
    count, centre = len(position), centroid(position)
    for unit in range(count):  # an insertion sort, since squads are small and numba's own takes long to compile
        row = unit
        while row > 0 and length(place[row - 1] - centre) > length(position[unit] - centre):
            place[row], motion[row] = place[row - 1], motion[row - 1]
            row -= 1
        place[row], motion[row] = position[unit], velocity[unit]
    for kept in range(count - count // 5, count):
        body = place[:kept]
        if length(place[kept] - centroid(body)) > max(STRAGGLER_SPREADS * spread_of(body), STRAGGLER_MIN_M):
            return kept
    return count


@inner
def _align_pose(position: Points, velocity: Points, heading: complex, handed: bool, dots: Floats) -> None:
    """Turn the units to the heading, about their centroid, and unless `handed` choose a mirror image."""
    centre, furthest = centroid(position), 0j
    for place in position:
        if length(place - centre) > length(furthest):
            furthest = place - centre
    reach, sureness = max(length(furthest), SMALLEST_REACH_M), length(heading) / (length(heading) + HALF_SURE_M)
    size = math.log(min(reach, 1000.0) / 8) / 1.5
    if length(heading) == 0:  # It has never moved, so any direction will do that turns with the squad.
        heading = furthest
    turn = 1j * heading.conjugate() * (1 / length(heading)) if length(heading) > 0 else 1 + 0j

    # Mirroring flips the sign of this sum. The velocity term decides for a shape that is its own mirror image.
    lean = 0.0
    for unit in range(len(position)):
        place = (position[unit] - centre) * turn
        lean += place.real * place.imag + 1e-3 * (velocity[unit] * turn).real * (1 + length(place))
    right = -1.0 if lean < 0 and not handed else 1.0
    for unit in range(len(position)):
        place = (position[unit] - centre) * turn * (1 / reach)
        motion = velocity[unit] * turn * (1 / (length(velocity[unit]) + HALF_BRIGHT_SPEED))
        values = right * place.real, place.imag, right * motion.real, motion.imag, size, sureness
        finite = length(place) <= 1.001 and length(motion) + sureness <= 2  # the largest floats overflow
        for column in range(len(values)):
            dots[unit, column] = values[column] if finite else 0.0


@compiled
def _draw_dots(dots: Floats, starts: Indices, frames: Floats) -> None:
    middle = (frames.shape[2] - 1) / 2
    for i in range(len(frames)):
        frame = frames[i]
        for dot in dots[starts[i] : starts[i + 1]]:
            column, row = middle + dot[0] * (middle - MARGIN), middle - dot[1] * (middle - MARGIN)
            # A tent four pixels wide keeps the position between pixels, and survives a network's strides.
            for r in range(max(int(row) - 1, 0), min(int(row) + 3, frames.shape[2])):
                for c in range(max(int(column) - 1, 0), min(int(column) + 3, frames.shape[2])):
                    ink = (1 - abs(r - row) / 2) * (1 - abs(c - column) / 2)
                    for channel in range(len(frame)):
                        frame[channel, r, c] += ink * dot[channel + 1] if channel else ink


ARROW_S = 1.0
"""An arrow ends where its unit will be after this long. The paper's offset of one tick would vary with the rate."""

BARB = 0.35 * np.exp(2.6j)
"""One side of an arrow's head, as a turn and a share of its shaft."""


class ArrowRaster(msgspec.Struct, frozen=True, tag="arrows", tag_field="kind", forbid_unknown_fields=True):
    """`metres` of ground each way, x to the right and z up. The channels are units, shafts and arrowheads."""

    pixels: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 224
    metres: Annotated[float, msgspec.Meta(gt=0)] = 64.0
    channels: ClassVar[int] = 3

    def draw(self, poses: Poses) -> Floats:
        """Return frames of shape (poses, channels, pixels, pixels). Every pose must have a unit."""
        frames = np.zeros((len(poses), self.channels, self.pixels, self.pixels), np.float32)
        _draw_arrows(poses.position, poses.velocity, poses.starts, self.pixels / self.metres, frames)
        return frames


@compiled
def _draw_arrows(position: Points, velocity: Points, starts: Indices, scale: float, frames: Floats) -> None:
    for i in range(len(frames)):
        centre = centroid(position[starts[i] : starts[i + 1]])
        for unit in range(starts[i], starts[i + 1]):
            foot, shaft = (position[unit] - centre) * scale, velocity[unit] * ARROW_S * scale
            _draw_stroke(frames[i, 0], foot, 0j)
            _draw_stroke(frames[i, 1], foot, shaft)
            for barb in (BARB, BARB.conjugate()):
                _draw_stroke(frames[i, 2], foot + shaft, shaft * barb)


@inner
def _draw_stroke(plane: Floats, start: complex, run: complex) -> None:
    """Draw an antialiased segment, measured in pixels from the middle of `plane`. What falls outside is lost."""
    middle = (len(plane) - 1) / 2
    for along in np.linspace(0, 1, int(2 * abs(run)) + 1):
        point = start + along * run
        if not (abs(point.real) < middle and abs(point.imag) < middle):
            continue
        column, row = middle + point.real, middle - point.imag
        for r in range(int(row), min(int(row) + 2, len(plane))):
            for c in range(int(column), min(int(column) + 2, len(plane))):
                plane[r, c] = max(plane[r, c], (1 - abs(r - row)) * (1 - abs(c - column)))


Raster = AlignedRaster | ArrowRaster


class ImageRuntime(NamedTuple):
    """Draws poses, and gives the frames to `forward`, which returns the mean of the networks' logits."""

    raster: Raster
    forward: Callable[[Floats], Floats]
    batch_pixels: int = 128 * 24**2
    """How much is drawn and run at once. On a CPU, less costs more for each frame, and more only takes memory."""

    def logits(self, poses: Poses) -> Floats:
        batches = poses.split(max(1, self.batch_pixels // self.raster.pixels**2))
        return np.concatenate([self.forward(self.raster.draw(batch)) for batch in batches])
