"""Many windows in flat arrays, which is how the rasteriser and the trainer take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.window import Window, pose_of


@dataclass(frozen=True, slots=True)
class Poses:
    """Squads of any sizes, each at one moment. A point or a vector on the ground is the complex number x + iz.

    Pose `i` is rows `starts[i]:starts[i + 1]` of `position` and `velocity`, which have shape (all units,).
    `heading` has shape (poses,). So has `seconds`, which only live poses have: the time since the squad's last look.
    """

    position: NDArray[np.complex128]
    velocity: NDArray[np.complex128]
    heading: NDArray[np.complex128]
    starts: NDArray[np.int64]
    seconds: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, windows: Sequence[Window], mirrored: Sequence[bool] = ()) -> Self:
        """The present pose of each window's main body."""
        position, velocity = np.empty((2, sum(len(window.units) for window in windows)), np.complex128)
        heading, starts = np.empty(len(windows), np.complex128), np.zeros(len(windows) + 1, np.int64)
        for i, (window, flipped) in enumerate(zip(windows, mirrored or [False] * len(windows), strict=True)):
            count, heading[i] = pose_of(window, flipped, position[starts[i] :], velocity[starts[i] :])
            starts[i + 1] = starts[i] + count
        return cls(position[: starts[-1]], velocity[: starts[-1]], heading, starts)

    def __len__(self) -> int:
        return len(self.heading)

    def part(self, start: int, stop: int) -> "Poses":
        """The poses from `start` up to `stop`, without a copy."""
        starts = self.starts[start : stop + 1]
        rows = slice(starts[0], starts[-1])
        return Poses(self.position[rows], self.velocity[rows], self.heading[start:stop], starts - starts[0])

    def take(self, chosen: NDArray[np.int64]) -> "Poses":
        """The poses at the indices `chosen`, in that order."""
        sizes = self.starts[chosen + 1] - self.starts[chosen]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(self.starts[chosen] - starts[:-1], sizes) + np.arange(starts[-1])
        return Poses(self.position[rows], self.velocity[rows], self.heading[chosen], starts)

    def rotated(self, radians: NDArray[np.float64]) -> "Poses":
        """Each pose turned about the origin by its own angle. `radians` has shape (poses,)."""
        turn = np.exp(1j * radians)
        unit_turn = np.repeat(turn, np.diff(self.starts))
        return Poses(self.position * unit_turn, self.velocity * unit_turn, self.heading * turn, self.starts)
