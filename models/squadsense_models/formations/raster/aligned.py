"""The raster that ships: turned to the squad's heading and scaled to its size.

Position, rotation and the order of units are taken out here, so no network has to learn to ignore them. So is
mirroring, unless the model has a handed shape.
"""

import math
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.units import Points, centroid, spread_of

SMALLEST_REACH_M = 1.0
"""A tighter squad is not magnified further, so that a vehicle's passengers stay one dot."""

HALF_BRIGHT_SPEED = 0.6
"""Metres a second. Velocity saturates above this, because direction says more about a formation than pace does."""

HALF_SURE_M = 0.4
"""A squad that has travelled this far is half sure of its heading."""

MARGIN = 1.5
"""Pixels between the furthest dot's centre and the edge."""

STRAGGLER_SPREADS = 5.0
STRAGGLER_MIN_M = 10.0


class Dots(NamedTuple):
    """The units of each pose, aligned. Those of pose `i` are rows `starts[i]:starts[i + 1]` of `values`.

    A row is a unit's place to the right and forward, from -1 to 1, and then its value in each channel but presence.
    """

    values: NDArray[np.float32]
    starts: NDArray[np.int64]

    @classmethod
    def of(cls, poses: Poses, handed: bool = False) -> "Dots":
        """Every pose must have a unit."""
        values, starts = np.empty((len(poses.position), 6), np.float32), np.zeros(len(poses) + 1, np.int64)
        _align_all(poses.position, poses.velocity, poses.heading, poses.starts, handed, values, starts)
        return cls(values[: starts[-1]], starts)


class AlignedRaster(msgspec.Struct, frozen=True, tag="aligned", tag_field="kind", forbid_unknown_fields=True):
    """Each unit is a dot, and the squad travels up the image.

    The channels are presence, velocity to the right, velocity forward, the log of the squad's size in metres, and
    how sure the heading is.
    """

    pixels: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 24
    handed: bool = False
    channels: ClassVar[int] = 5

    def draw(self, poses: Poses) -> NDArray[np.float32]:
        """Shape (poses, channels, pixels, pixels). Every pose must have a unit."""
        frames = np.zeros((len(poses), self.channels, self.pixels, self.pixels), np.float32)
        _draw_all(*Dots.of(poses, self.handed), frames)
        return frames


@compiled
def _align_all(
    position: Points,
    velocity: Points,
    heading: Points,
    starts: NDArray[np.int64],
    handed: bool,
    dots: NDArray[np.float32],
    dot_starts: NDArray[np.int64],
) -> None:
    place, motion = np.empty(len(position), np.complex128), np.empty(len(position), np.complex128)
    for i in range(len(heading)):
        units = slice(starts[i], starts[i + 1])
        kept = _without_stragglers(position[units], velocity[units], place, motion)
        dot_starts[i + 1] = dot_starts[i] + kept
        _align(place[:kept], motion[:kept], heading[i], handed, dots[dot_starts[i] :])


@inner
def _without_stragglers(position: Points, velocity: Points, place: Points, motion: Points) -> int:
    """Copy the units to `place` and `motion`, the most central first, and say how many of them stay together.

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
def _align(position: Points, velocity: Points, heading: complex, handed: bool, dots: NDArray[np.float32]) -> None:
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
def _draw_all(dots: NDArray[np.float32], starts: NDArray[np.int64], frames: NDArray[np.float32]) -> None:
    middle = (frames.shape[2] - 1) / 2
    for i in range(len(frames)):
        frame = frames[i]
        for dot in dots[starts[i] : starts[i + 1]]:
            column, row = middle + dot[0] * (middle - MARGIN), middle - dot[1] * (middle - MARGIN)
            # A tent four pixels wide keeps the position between pixels, and survives a network's strides.
            for r in range(max(int(row) - 1, 0), min(int(row) + 3, frames.shape[2])):
                for c in range(max(int(column) - 1, 0), min(int(column) + 3, frames.shape[2])):
                    ink = (1 - abs(r - row) / 2) * (1 - abs(c - column) / 2)
                    frame[0, r, c] += ink
                    for channel in range(1, len(frame)):
                        frame[channel, r, c] += ink * dot[channel + 1]
        _level_crowds(frame)


@inner
def _level_crowds(frame: NDArray[np.float32]) -> None:
    """Where dots pile up, keep their mean, so that a squad of 200 is no brighter than one of eight."""
    for r in range(frame.shape[1]):
        for c in range(frame.shape[2]):
            presence = frame[0, r, c]
            if presence > 1:
                for channel in range(frame.shape[0]):
                    frame[channel, r, c] /= presence
