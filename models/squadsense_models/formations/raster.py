"""Squads' poses, and the two ways to draw a pose as an image. A model's card names the one that it was trained on.

`AlignedRaster` is the one that ships. It takes out position, rotation and the order of units, so no network has to
learn to ignore them. It takes out mirroring too, unless the model has a handed shape. `ArrowRaster` is the paper's: a
fixed patch of ground about the centroid, with an arrow for each unit's velocity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.window import Window, centroid, spread_of, write_pose
from squadsense_models.ticks import Indices

PoseArrays = tuple[Points, Points, Points, Indices, NDArray[np.float64]]
"""The fields of `Poses`, for compiled code to fill in."""


@dataclass(frozen=True, slots=True)
class Poses:
    """Squads of any sizes, each at one moment. A point or a vector on the ground is the complex number x + iz.

    Pose `i` is rows `starts[i]:starts[i + 1]` of `position` and `velocity`, which have shape (all units,).
    `heading` has shape (poses,). So has `seconds`, which only live poses have: the time since the squad's last update.
    """

    position: Points
    velocity: Points
    heading: Points
    starts: Indices
    seconds: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, windows: Sequence[Window], mirrored: Sequence[bool] = ()) -> Self:
        """Return the present pose of each window's main body."""
        position, velocity = np.empty((2, sum(len(window.units) for window in windows)), np.complex128)
        heading, starts = np.empty(len(windows), np.complex128), np.zeros(len(windows) + 1, np.int64)
        for i, (window, flipped) in enumerate(zip(windows, mirrored or [False] * len(windows), strict=True)):
            count, heading[i] = _write_pose(window, flipped, position[starts[i] :], velocity[starts[i] :])
            starts[i + 1] = starts[i] + count
        return cls(position[: starts[-1]], velocity[: starts[-1]], heading, starts)

    def __len__(self) -> int:
        return len(self.heading)

    def part(self, start: int, stop: int) -> "Poses":
        """Return the poses from `start` up to `stop`, without a copy."""
        starts = self.starts[start : stop + 1]
        rows = slice(starts[0], starts[-1])
        return Poses(self.position[rows], self.velocity[rows], self.heading[start:stop], starts - starts[0])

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


@compiled
def _write_pose(window: Window, mirrored: bool, position: Points, velocity: Points) -> tuple[int, complex]:
    return write_pose(window, mirrored, position, velocity)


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

    values: NDArray[np.float32]
    starts: Indices

    @classmethod
    def of(cls, poses: Poses, handed: bool = False) -> "Dots":
        """Align the poses, each of which must have a unit."""
        values, starts = np.empty((len(poses.position), 6), np.float32), np.zeros(len(poses) + 1, np.int64)
        _align_poses(poses.position, poses.velocity, poses.heading, poses.starts, handed, values, starts)
        return cls(values[: starts[-1]], starts)

    def find_distinct(self) -> tuple[Indices, Indices]:
        """Return the index of one pose of each distinct picture, and for every pose its picture's place among those."""
        data, places = self.values.tobytes(), dict[bytes, int]()
        spans = pairwise((self.starts * self.values.strides[0]).tolist())
        place_of = np.array([places.setdefault(data[start:end], len(places)) for start, end in spans], np.int64)
        distinct = np.empty(len(places), np.int64)
        distinct[place_of] = np.arange(len(place_of))
        return distinct, place_of


class AlignedRaster(msgspec.Struct, frozen=True, tag="aligned", tag_field="kind", forbid_unknown_fields=True):
    """Each unit is a dot, and the squad travels up the image.

    The channels are presence, velocity to the right, velocity forward, the log of the squad's size in metres, and
    how sure the heading is.
    """

    pixels: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 24
    handed: bool = False
    channels: ClassVar[int] = 5

    def draw(self, poses: Poses) -> NDArray[np.float32]:
        """Return frames of shape (poses, channels, pixels, pixels). Every pose must have a unit."""
        frames = np.zeros((len(poses), self.channels, self.pixels, self.pixels), np.float32)
        _draw_dots(*Dots.of(poses, self.handed), frames)
        return frames


@compiled
def _align_poses(
    position: Points,
    velocity: Points,
    heading: Points,
    starts: Indices,
    handed: bool,
    dots: NDArray[np.float32],
    dot_starts: Indices,
) -> None:
    place, motion = np.empty(len(position), np.complex128), np.empty(len(position), np.complex128)
    for i in range(len(heading)):
        start, end = starts[i], starts[i + 1]
        kept = _drop_stragglers(position[start:end], velocity[start:end], place, motion)
        dot_starts[i + 1] = dot_starts[i] + kept
        _align_pose(place[:kept], motion[:kept], heading[i], handed, dots[dot_starts[i] :])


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
def _align_pose(position: Points, velocity: Points, heading: complex, handed: bool, dots: NDArray[np.float32]) -> None:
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
def _draw_dots(dots: NDArray[np.float32], starts: Indices, frames: NDArray[np.float32]) -> None:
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


ARROW_S = 1.0
"""An arrow ends where its unit will be after this long. The paper's offset of one tick would vary with the rate."""

BARB = 0.35 * np.exp(2.6j)
"""One side of an arrow's head, as a turn and a share of its shaft."""


class Strokes(NamedTuple):
    """Segments, in pixels from the middle of a plane. Channel `c` of frame `i` is the plane `3 * i + c`."""

    plane: Indices
    start: Points
    run: Points


class ArrowRaster(msgspec.Struct, frozen=True, tag="arrows", tag_field="kind", forbid_unknown_fields=True):
    """`metres` of ground each way, x to the right and z up. The channels are units, shafts and arrowheads."""

    pixels: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 224
    metres: Annotated[float, msgspec.Meta(gt=0)] = 64.0
    channels: ClassVar[int] = 3

    def draw(self, poses: Poses) -> NDArray[np.float32]:
        """Return frames of shape (poses, channels, pixels, pixels). Every pose must have a unit."""
        frames = np.zeros((len(poses), self.channels, self.pixels, self.pixels), np.float32)
        _draw_strokes(*self.strokes(poses), frames.reshape(-1, self.pixels, self.pixels))
        return frames

    def strokes(self, poses: Poses) -> Strokes:
        """Return for each unit a dot, a shaft and two barbs."""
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
def _draw_strokes(plane: Indices, start: Points, run: Points, planes: NDArray[np.float32]) -> None:
    for i in range(len(plane)):
        _draw_stroke(planes[plane[i]], start[i], run[i])


@inner
def _draw_stroke(plane: NDArray[np.float32], start: complex, run: complex) -> None:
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
