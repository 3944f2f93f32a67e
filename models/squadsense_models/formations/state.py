"""Keeps every live squad's seating, in the row that its track has.

One squad's track as bytes: a byte that names the format, and then MessagePack.

Format 2 is the track's own little-endian records, so a change to `TRACK`, `UNIT`, `PLAN` or `SEAT` makes a new format.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.errors import ModelError
from squadsense_models.formations.shapes import Shape
from squadsense_models.formations.slots import (
    NO_FORMATION,
    PLAN,
    SEAT,
    Layouts,
    Placements,
    Record,
    Records,
    Seating,
    Sightings,
    place_each,
    seat_each,
)
from squadsense_models.formations.tracking import NO_LABEL, SLOWEST_INTERVAL_S, TRACK, SquadKey, Tracks
from squadsense_models.formations.window import IN_BODY, LONGEST_M, ROPE_M, UNIT, Sights, keys_of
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


FORMAT = b"\x02"


class _Snapshot(NamedTuple):
    """The held labels in `track`, and the probabilities in `answer`, are in the order of `labels`."""

    labels: tuple[str, ...]
    track: bytes
    answer: bytes
    units: bytes
    units_before_jump: bytes
    seating: Stored | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Snapshot).decode


def take_snapshot(tracks: Tracks, book: SlotBook, squad: SquadKey, labels: tuple[str, ...]) -> bytes:
    row = tracks.rows[squad]
    track, (first, room) = tracks.table[row], tracks.blocks.item(row)
    units = tracks.pool[first : first + track["window"]["count"]].tobytes()
    units_before_jump = tracks.pool[first + room : first + room + track["before_jump"]["count"]].tobytes()
    answer = tracks.answers[row].tobytes()
    return FORMAT + _encode((labels, track.tobytes(), answer, units, units_before_jump, book.snapshot(row)))


def restore_snapshot(
    tracks: Tracks, book: SlotBook, squad: SquadKey, labels: tuple[str, ...], data: bytes
) -> tuple[str, ...]:
    """Returns `labels`, with any that the squad holds from another ensemble added at the end."""
    if data[:1] not in (b"\x01", FORMAT):
        raise ModelError("This squad snapshot is in an unknown format. Upgrade squadsense, or discard it.")
    try:
        snapshot = _decode(data[1:]) if data[:1] == FORMAT else _from_format_1(data[1:])
        [track] = np.frombuffer(snapshot.track, TRACK).copy()
        units, units_before_jump = np.frombuffer(snapshot.units, UNIT), np.frombuffer(snapshot.units_before_jump, UNIT)
        answer = dict(zip(snapshot.labels, np.frombuffer(snapshot.answer).tolist(), strict=False))
        held = track["held"]
        names = {field: snapshot.labels[held[field]] for field in ("label", "previous") if held[field] != NO_LABEL}
        if (track["window"]["count"], track["before_jump"]["count"]) != (len(units), len(units_before_jump)):
            raise ValueError("its units are cut short")
        if "label" not in names:
            raise ValueError("it holds no label")
        seating = book.checked(snapshot.seating)
    except (msgspec.DecodeError, ValueError, IndexError) as error:
        raise ModelError(f"This squad snapshot is damaged ({error}). Discard it.") from error

    labels = tuple(dict.fromkeys([*labels, *names.values()]))
    for field, name in names.items():
        held[field] = labels.index(name)
    answered = labels[: tracks.answers.shape[1]]
    if answer.keys() != set(answered):
        track["staleness"] = 1.0
    row = tracks.row_of(squad)
    tracks.make_room(row, max(len(units), len(units_before_jump)))
    first, room = tracks.blocks.item(row)
    tracks.table[row], tracks.answers[row] = track, [answer.get(label, 0.0) for label in answered]
    tracks.pool[first : first + len(units)] = units
    tracks.pool[first + room : first + room + len(units_before_jump)] = units_before_jump
    book.restore(row, *seating)
    return labels


class _Window1(NamedTuple):
    ts: float
    unit_ids: tuple[str, ...]
    units: bytes
    """x, z and the velocity along each, as 64-bit floats."""
    heading: tuple[float, float]
    shape_change: float


class _Track1(NamedTuple):
    ts: float
    window: _Window1
    held: tuple[str | None, str | None, float, float, bool]
    answer: dict[str, float]
    staleness: float
    before_jump: _Window1 | None = None


def _from_format_1(data: bytes) -> _Snapshot:
    old = msgspec.msgpack.decode(data, type=_Track1)
    label, previous, *case = old.held
    labels = tuple(dict.fromkeys([*old.answer, *filter(None, (label, previous))]))
    held = (*(labels.index(name) if name else NO_LABEL for name in (label, previous)), *case)
    windows, units = [], []
    for window in (old.window, old.before_jump or _Window1(-math.inf, (), b"", (0, 0), math.inf)):
        heading, count = complex(*window.heading), len(window.unit_ids)
        travelled = abs(heading) > 0.9 * ROPE_M[0]
        windows.append((window.ts, heading, window.shape_change, count, 0j, 0j, travelled * LONGEST_M, 0.0, travelled))
        rows = np.zeros(count, UNIT)
        rows["position"], rows["velocity"] = np.frombuffer(window.units, "<c16").reshape(count, 2).T
        rows["key"], rows["drift"] = keys_of([window.unit_ids]), np.nan_to_num(rows["velocity"])
        rows["crew"], rows["role"] = np.arange(count), IN_BODY
        units.append(rows.tobytes())
    track = np.array(((old.ts, SLOWEST_INTERVAL_S, 0, 0, 0, 0), held, *windows, old.staleness, 0, 0, 0), TRACK)
    return _Snapshot(labels, track.tobytes(), np.array([*old.answer.values()]).tobytes(), units[0], units[1])
