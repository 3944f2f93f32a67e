"""Keeps every live squad's seating, in the row that its track has."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.errors import ModelError
from squadsense_models.formations.simulation.shapes import Shape
from squadsense_models.formations.slots.layouts import Layouts
from squadsense_models.formations.slots.placements import Placements
from squadsense_models.formations.slots.seating import (
    NO_FORMATION,
    PLAN,
    SEAT,
    Seating,
    Sightings,
    place_each,
    seat_each,
)

Stored = tuple[str | None, bytes, bytes]
"""The formation's name, the `PLAN` and the `SEAT`s."""


class SlotBook:
    def __init__(self, labels: Sequence[str], shapes: Mapping[str, Shape]) -> None:
        self._layouts = Layouts(labels, shapes)
        self._labels = labels
        self.formations = {labels[n]: n for n in self._layouts.shapes}
        """The labels that can be ordered."""
        self._seating = Seating(np.zeros(0, PLAN), np.zeros(0, np.int64), np.zeros(0, SEAT))
        self._room = np.zeros(0, np.int64)
        self._seats_used = 0

    def advance(self, ticks: Sightings) -> Placements:
        sizes, placements = ticks.starts[1:] - ticks.starts[:-1], Placements.blank(ticks.starts)
        self._make_room(ticks.row, sizes)
        seat_each(self._seating, self._layouts.table(sizes), ticks, placements.squads, placements.units)
        return placements

    def place(self, rows: NDArray[np.int64]) -> Placements:
        """These squads as of their latest ticks."""
        sizes = self._seating.plans["count"][rows]
        placements = Placements.blank(np.concatenate([[0], sizes.cumsum()]))
        place_each(self._seating, self._layouts.table(sizes), rows, placements.squads, placements.units)
        return placements

    def clear(self, row: int) -> None:
        self._make_room(np.array([row]), np.zeros(1, np.int64))
        self._seating.plans[row] = _UNSEATED

    def snapshot(self, row: int) -> Stored:
        plans, firsts, seats = self._seating
        plan, first = plans[row], firsts.item(row)
        formation, count = plan.item()[:2]
        name = None if formation == NO_FORMATION else self._labels[formation]
        return name, plan.tobytes(), seats[first : first + count].tobytes()

    def restore(self, row: int, stored: Stored) -> None:
        """A formation that this model does not have is dropped."""
        try:
            [plan], seats = np.frombuffer(stored[1], PLAN).copy(), np.frombuffer(stored[2], SEAT)
            if plan["count"] != len(seats):
                raise ValueError("its seats are cut short")
        except ValueError as error:
            raise ModelError(f"This squad snapshot is damaged ({error}). Discard it.") from error
        plan["formation"] = self.formations.get(stored[0] or "", NO_FORMATION) if len(seats) else NO_FORMATION
        self._make_room(np.array([row]), np.array([len(seats)]))
        first = self._seating.firsts[row]
        self._seating.plans[row], self._seating.seats[first : first + len(seats)] = plan, seats

    def _make_room(self, rows: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        """A row keeps its seats for the next squad. Its room doubles, so what it leaves behind is less than it has."""
        plans, firsts, seats = self._seating
        if (needed := rows.max(initial=-1) + 1) > len(plans):
            more = 2 * needed - len(plans)
            plans = np.concatenate([plans, np.full(more, _UNSEATED)])
            firsts, self._room = np.pad(firsts, (0, more)), np.pad(self._room, (0, more))
        for i in (sizes > self._room[rows]).nonzero()[0]:
            row, room = rows[i], 1 << int(sizes[i] - 1).bit_length()
            if room > (had := self._room[row]):
                first, self._seats_used = self._seats_used, self._seats_used + room
                if self._seats_used > len(seats):
                    seats = np.concatenate([seats, np.zeros(self._seats_used, SEAT)])
                seats[first : first + had] = seats[firsts[row] : firsts[row] + had]
                firsts[row], self._room[row] = first, room
        self._seating = Seating(plans, firsts, seats)


_UNSEATED = np.zeros((), PLAN)
_UNSEATED["formation"] = NO_FORMATION
