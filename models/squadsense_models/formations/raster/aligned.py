"""The raster that ships: turned to the squad's heading and scaled to its size.

Position, rotation, mirroring and the order of units are taken out here, so no network has to learn to ignore them.
"""

import math
from typing import Annotated, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled
from squadsense_models.formations.poses import Poses

Points = NDArray[np.complex128]

SMALLEST_REACH_M = 1.0
"""A tighter squad is not magnified further, so that a vehicle's passengers stay one dot."""

HALF_BRIGHT_SPEED = 0.6
"""Metres a second. Velocity saturates above this, because direction says more about a formation than pace does."""

HALF_SURE_M = 0.4
"""A squad that has travelled this far is half sure of its heading."""

STRAGGLER_SPREADS = 5.0
STRAGGLER_MIN_M = 10.0


class AlignedRaster(msgspec.Struct, frozen=True, tag="aligned", tag_field="kind", forbid_unknown_fields=True):
    """Each unit is a dot, and the squad travels up the image.

    The channels are presence, velocity to the right, velocity forward, the log of the squad's size in metres, and
    how sure the heading is.
    """

    pixels: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 24
    channels: ClassVar[int] = 5

    def draw(self, poses: Poses) -> NDArray[np.float32]:
        """Shape (poses, channels, pixels, pixels). Every pose must have a unit."""
        frames = np.zeros((len(poses), self.channels, self.pixels, self.pixels), np.float32)
        _draw_all(poses.position, poses.velocity, poses.heading, poses.starts, frames)
        return frames


@compiled
def _draw_all(
    position: Points, velocity: Points, heading: Points, starts: NDArray[np.int64], frames: NDArray[np.float32]
) -> None:
    for i in range(len(frames)):
        rows = starts[i] + _main_body(position[starts[i] : starts[i + 1]])
        place, motion = _align(position[rows], velocity[rows], heading[i])
        _draw(place, motion, abs(heading[i]) / (abs(heading[i]) + HALF_SURE_M), frames[i])


@compiled
def _main_body(position: Points) -> NDArray[np.int64]:
    """The indices of the units that are left when up to one in five, far from the rest, are set aside.

    Scaled to take in a player who has respawned a mile away, the others would be a single dot.
    """
    count = len(position)
    nearest_first = np.argsort(np.abs(position - position.mean()))
    for kept in range(count - count // 5, count):
        body = position[nearest_first[:kept]]
        centre = body.mean()
        spread = math.sqrt((np.abs(body - centre) ** 2).mean())
        if abs(position[nearest_first[kept]] - centre) > max(STRAGGLER_SPREADS * spread, STRAGGLER_MIN_M):
            return nearest_first[:kept]
    return nearest_first


@compiled
def _align(position: Points, velocity: Points, heading: complex) -> tuple[Points, Points]:
    """Positions and velocities as right + i * forward, about the centroid, in one of the two mirror images."""
    place = position - position.mean()
    if heading == 0:  # It has never moved, so any direction will do that turns with the squad.
        heading = place[np.argmax(np.abs(place))]
    turn = 1j * abs(heading) / heading if heading != 0 else 1 + 0j
    place, motion = place * turn, velocity * turn
    # Mirroring flips the sign of this sum. The velocity term decides for a shape that is its own mirror image.
    if (place.real * place.imag).sum() + 1e-3 * (motion.real * (1 + np.abs(place))).sum() < 0:
        return -np.conj(place), -np.conj(motion)
    return place, motion


@compiled
def _draw(place: Points, motion: Points, sureness: float, frame: NDArray[np.float32]) -> None:
    reach = max(np.abs(place).max(), SMALLEST_REACH_M)
    if not reach < math.inf:  # Coordinates near the largest float overflow, and nothing below checks its bounds.
        return
    size = math.log(min(reach, 1000.0) / 8) / 1.5
    middle = (frame.shape[1] - 1) / 2
    for unit in range(len(place)):
        dot = place[unit] / reach * (middle - 1.5)
        if not abs(dot) < middle - 1:
            continue
        column, row = middle + dot.real, middle - dot.imag
        velocity = motion[unit] / (abs(motion[unit]) + HALF_BRIGHT_SPEED)
        # A tent four pixels wide keeps the position between pixels, and survives a network's strides.
        for r in range(int(row) - 1, int(row) + 3):
            for c in range(int(column) - 1, int(column) + 3):
                ink = (1 - abs(r - row) / 2) * (1 - abs(c - column) / 2)
                for channel, value in enumerate((1.0, velocity.real, velocity.imag, size, sureness)):
                    frame[channel, r, c] += ink * value
    _level_crowds(frame)


@compiled
def _level_crowds(frame: NDArray[np.float32]) -> None:
    """Where dots pile up, keep their mean, so that a squad of 200 is no brighter than one of eight."""
    for r in range(frame.shape[1]):
        for c in range(frame.shape[2]):
            presence = frame[0, r, c]
            if presence > 1:
                for channel in range(frame.shape[0]):
                    frame[channel, r, c] /= presence
