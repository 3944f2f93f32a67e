"""What the formations model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Squad(NamedTuple):
    """What tells one squad from every other. `squad_id` is empty for a whole team, whose groups are yet to be found."""

    match_id: str
    team: str | None
    squad_id: str


@dataclass(slots=True, eq=False)
class Tick:
    """Where a squad's units stood at one moment.

    `xz` has shape (units, 2), in metres on the ground: finite, and in the order of `unit_ids`, which are distinct.
    `label` is the true formation where the data gives one. Only training and evaluation look at it.
    """

    squad: Squad
    ts: float
    unit_ids: tuple[str, ...]
    xz: NDArray[np.float64]
    label: str | None = None
    round: str | None = None
    order: str | None = None
    """The formation that the squad has been told to take."""
    mirrored: bool = False
    """Whether, seen from above, z lies clockwise from x."""
    yaw: NDArray[np.float64] | None = None
    """Where each unit faces, in degrees from +z towards +x, or NaN. None if no unit says."""
    vehicles: tuple[str | bool | None, ...] | None = None
    """Each unit's vehicle: an id, True, or None on foot. None if all are on foot."""
    tactic: str | None = None
    phase: str | None = None
    """The true tactic and its phase, where the data gives them."""

    @property
    def match_id(self) -> str:
        return self.squad.match_id


@dataclass(slots=True, eq=False)
class TickColumns:
    """A batch of ticks as columns. The units of tick `i` are the rows `starts[i]:starts[i + 1]` of `xz`."""

    squads: Sequence[tuple[str, str | None, str]]
    """The fields of each tick's `Squad`, in a plain tuple, which is equal to it and cheaper to make."""
    ts: NDArray[np.float64]
    unit_ids: Sequence[tuple[str, ...]]
    starts: NDArray[np.int64]
    xz: NDArray[np.float64]
    yaw: NDArray[np.float64] | None = None
    vehicles: Sequence[str | bool | None] | None = None
    mirrored: NDArray[np.bool_] | None = None
    """For each tick, where the two above are for each unit. Any of the three may be None if no tick says."""
    orders: Sequence[str | None] | None = None

    @classmethod
    def of(cls, ticks: Sequence[Tick]) -> Self:
        yaw = vehicles = None
        if any(tick.yaw is not None for tick in ticks):
            yaw = np.concatenate([np.full(len(t.unit_ids), np.nan) if t.yaw is None else t.yaw for t in ticks])
        if any(tick.vehicles for tick in ticks):
            vehicles = [vehicle for t in ticks for vehicle in t.vehicles or [None] * len(t.unit_ids)]
        return cls(
            [tick.squad for tick in ticks],
            np.array([tick.ts for tick in ticks], np.float64),
            [tick.unit_ids for tick in ticks],
            np.cumsum([0, *(len(tick.unit_ids) for tick in ticks)], dtype=np.int64),
            np.concatenate([np.empty((0, 2)), *(tick.xz.reshape(-1, 2) for tick in ticks)]),
            yaw,
            vehicles,
            np.array([tick.mirrored for tick in ticks], np.bool_),
            [tick.order for tick in ticks],
        )

    def __len__(self) -> int:
        return len(self.squads)
