"""Keeps every live squad's seating, in the row that its track has."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.simulation.shapes import Shape
from squadsense_models.formations.slots.layouts import Layouts
from squadsense_models.formations.slots.placements import Placements
from squadsense_models.formations.slots.seating import (
    NO_FORMATION,
    PLAN,
    SEAT,
    Record,
    Records,
    Seating,
    Sightings,
    place_each,
    seat_each,
)
from squadsense_models.formations.units import Sights
from squadsense_models.ticks import TickBatch

if TYPE_CHECKING:
    from squadsense_models.formations.model import ReadingColumns

Stored = tuple[str | None, bytes, bytes]
"""The formation's name, the `PLAN` and the `SEAT`s."""


class SlotBook:
    def __init__(self, labels: Sequence[str], shapes: Mapping[str, Shape]) -> None:
        self._layouts = Layouts(labels, shapes)
        self._labels = labels
        self.formations: dict[str | None, int] = {labels[n]: n for n in self._layouts.shapes}
        """The labels that can be ordered."""
        self._seating = Seating(np.zeros(0, PLAN), np.zeros(0, np.int64), np.zeros(0, SEAT))
        self._room = np.zeros(0, np.int64)
        self._seats_used = 0

    def advance(
        self, ticks: TickBatch, sights: Sights, rows: NDArray[np.int64], read: "ReadingColumns", watch_all: bool
    ) -> Placements:
        count, starts = len(ticks), np.array(ticks.starts, np.int64)
        orders = np.full(count, NO_FORMATION, np.int32)
        if ticks.orders:
            orders[:] = [self.formations.get(name, NO_FORMATION) for name in ticks.orders]
        mirrored = np.zeros(count, np.bool_) if ticks.mirrored is None else np.array(ticks.mirrored, np.bool_)
        made_out = read.label, read.heading, read.detached, read.stale, read.restarted, read.moved, read.changed
        sizes, placements = starts[1:] - starts[:-1], Placements.blank(starts)
        self._make_room(rows, sizes)
        seen = Sightings(rows, np.array(ticks.ts, np.float64), starts, sights, orders, mirrored, *made_out, watch_all)
        seat_each(self._seating, self._layouts.table(sizes), seen, placements.squads, placements.units)
        return placements

    def place(self, rows: NDArray[np.int64]) -> Placements:
        """These squads as of their latest ticks."""
        self._add_rows(rows.max(initial=-1) + 1)
        sizes = self._seating.plans["count"][rows]
        placements = Placements.blank(np.concatenate([[0], sizes.cumsum()]))
        place_each(self._seating, self._layouts.table(sizes), rows, placements.squads, placements.units)
        return placements

    def clear(self, row: int) -> None:
        self._add_rows(row + 1)
        self._seating.plans[row] = _UNSEATED

    def remove(self, row: int, index: int) -> None:
        """Take a member out. The others keep their seats."""
        self._add_rows(row + 1)
        plan, first = self._seating.plans[row], self._seating.firsts[row]
        if index < plan["count"]:
            seats = self._seating.seats[first : first + plan["count"]]
            seats[:-1], plan["count"] = np.delete(seats, index), len(seats) - 1
            if seats[:-1]["detached"].all():  # nobody is left to place the slots by
                plan["formation"] = NO_FORMATION

    def snapshot(self, row: int) -> Stored:
        plans, firsts, seats = self._seating
        plan, first = plans[row], firsts.item(row)
        formation, count = plan.item()[:2]
        name = None if formation == NO_FORMATION else self._labels[formation]
        return name, plan.tobytes(), seats[first : first + count].tobytes()

    def checked(self, stored: Stored | None) -> tuple[Record, Records]:
        """For `restore`. Raises ValueError if it is damaged. A formation that this model does not have is dropped."""
        name, plan_bytes, seat_bytes = stored or (None, _UNSEATED.tobytes(), b"")
        [plan], seats = np.frombuffer(plan_bytes, PLAN).copy(), np.frombuffer(seat_bytes, SEAT)
        if plan["count"] != len(seats):
            raise ValueError("its seats are cut short")
        plan["formation"] = self.formations.get(name, NO_FORMATION) if len(seats) else NO_FORMATION
        return plan, seats

    def restore(self, row: int, plan: Record, seats: Records) -> None:
        self._make_room(np.array([row]), np.array([len(seats)]))
        first = self._seating.firsts[row]
        self._seating.plans[row], self._seating.seats[first : first + len(seats)] = plan, seats

    def _add_rows(self, needed: int) -> None:
        plans, firsts, seats = self._seating
        if needed > len(plans):
            more = 2 * needed - len(plans)
            self._seating = Seating(np.concatenate([plans, np.full(more, _UNSEATED)]), np.pad(firsts, (0, more)), seats)
            self._room = np.pad(self._room, (0, more))

    def _make_room(self, rows: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        """A row keeps its seats for the next squad. Its room doubles, so what it leaves behind is less than it has."""
        self._add_rows(rows.max(initial=-1) + 1)
        plans, firsts, seats = self._seating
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
