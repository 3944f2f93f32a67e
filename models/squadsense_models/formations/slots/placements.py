"""Squads' slots as they leave the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.slots.seating import NO_FORMATION, SQUAD_PLACED, UNIT_PLACED, Records


@dataclass(slots=True)
class Slot:
    """Where a member should stand, how many metres it is from there, and whether it is out of position."""

    id: str
    x: float
    z: float
    off_m: float
    out: bool


@dataclass(slots=True)
class Heading:
    """A unit vector on the ground."""

    x: float
    z: float


class Placement(NamedTuple):
    """One squad's members and slots, with the names that events give them."""

    members: list[str]
    detached: list[str]
    heading: Heading | None
    fit: float | None
    slots: list[Slot]


class Placements(NamedTuple):
    """Some squads' `SQUAD_PLACED` records, and their units' `UNIT_PLACED`, which begin at `starts`."""

    squads: Records
    units: Records
    starts: NDArray[np.int64]

    @classmethod
    def blank(cls, starts: NDArray[np.int64]) -> Self:
        return cls(np.zeros(len(starts) - 1, SQUAD_PLACED), np.zeros(starts[-1], UNIT_PLACED), starts)

    def fits(self) -> list[float | None]:
        return [None if formation == NO_FORMATION else fit for formation, _, fit, *_ in self.squads.tolist()]

    def slots(self, unit_ids: Sequence[Sequence[str]]) -> Iterator[tuple[Slot, ...]]:
        """Each squad's, given each squad's members."""
        slot, ids = self.units["slot"], [id_ for squad in unit_ids for id_ in squad]
        columns = slot.real, slot.imag, self.units["off_m"], self.units["out"]
        slots = tuple(map(Slot, ids, *(column.tolist() for column in columns)))
        for formation, (start, end) in zip(
            self.squads["formation"].tolist(), pairwise(self.starts.tolist()), strict=True
        ):
            yield () if formation == NO_FORMATION else slots[start:end]

    def one(self, n: int, members: list[str]) -> Placement:
        """The `n`th squad, rounded to millimetres."""
        formation, way, fit, *_ = self.squads.item(n)
        units = self.units[self.starts.item(n) : self.starts.item(n + 1)].tolist()
        detached = list(compress(members, [unit[3] for unit in units]))
        heading = Heading(round(way.real, 4), round(way.imag, 4)) if way else None
        if formation == NO_FORMATION or len(units) != len(members):
            return Placement(members, detached, heading, None, [])
        slots = [
            Slot(id_, round(1e3 * slot.real) / 1e3, round(1e3 * slot.imag) / 1e3, round(1e3 * off_m) / 1e3, out)
            for id_, (slot, off_m, out, _) in zip(members, units, strict=True)
        ]
        return Placement(members, detached, heading, round(fit, 3), slots)

    def packed(self, first: int, end: int) -> tuple[bytes, bytes, bytes]:
        """A run of the squads, for `unpacked`."""
        starts = self.starts[first : end + 1]
        return self.squads[first:end].tobytes(), self.units[starts[0] : starts[-1]].tobytes(), starts.tobytes()

    @classmethod
    def unpacked(cls, squads: bytes, units: bytes, starts: bytes) -> Self:
        firsts = np.frombuffer(starts, np.int64)
        return cls(np.frombuffer(squads, SQUAD_PLACED), np.frombuffer(units, UNIT_PLACED), firsts - firsts[0])
