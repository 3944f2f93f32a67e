"""The one table that holds the state of every live squad, and the snapshots that store its rows.

A snapshot is a byte that names its format, and then MessagePack. Format 3 holds the table's own little-endian records,
so a change to the layout of `TRACK`, `UNIT`, `PLAN` or `SEAT` makes a new format.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from squadsense_models.formations.raster import Poses
from squadsense_models.formations.slots import PLAN, SEAT
from squadsense_models.formations.tracking import NO_LABEL, STEP, TRACK, update_tracks
from squadsense_models.formations.window import ON_FOOT, SIGHTING, UNIT, UNNAMED_VEHICLE, Records, Window
from squadsense_models.ticks import Indices, Squad, TickBatch, TickHeader

SNAPSHOT_FORMAT = b"\x03"

BLOCK = np.dtype([("start", "<i8"), ("room", "<i8")])
"""A row's part of the pools. It has `room` seats from `start`, and from twice `start` it has `room` units for its
window and as many for the window before a jump."""

_BLANK_TRACK, _BLANK_PLAN = np.zeros((), TRACK), np.zeros((), PLAN)
_BLANK_TRACK["window"]["ts"] = -math.inf
_BLANK_TRACK["held"]["label"] = _BLANK_PLAN["formation"] = NO_LABEL


class Snapshot(NamedTuple):
    """One row. The held labels in `track`, and the probabilities in `answer`, are in the order of `labels`."""

    labels: tuple[str, ...]
    track: bytes
    answer: bytes
    units: bytes
    units_before_jump: bytes
    seating: tuple[str | None, bytes, bytes] | None = None
    """The name of the formation that has the slots, the `PLAN` and the `SEAT`s."""


class SquadTable:
    """A row for each live squad, in named columns. Its members are in two pools, `units` and `seats`.

    Adding a row may replace the arrays with larger ones, so look a column up again after `row_of` or `restore`.
    `labels` are those that the classifier can answer. No gap of up to `close_m` divides a squad. With `needs_march`, a
    body is in a formation only once it has travelled as one.
    """

    def __init__(self, labels: Sequence[str] = (), close_m: float = 0.0, needs_march: bool = True) -> None:
        self.rows: dict[Squad, int] = {}
        self.blocks: Records = np.zeros(0, BLOCK)
        self.units: Records = np.zeros(0, UNIT)
        self.seats: Records = np.zeros(0, SEAT)
        self._classifier_labels, self._close_m, self._needs_march = tuple(labels), close_m, needs_march
        self._columns: dict[str, NDArray[Any]] = {}
        self._blanks: dict[str, NDArray[Any]] = {}
        self._free_rows: list[int] = []
        self._free_blocks: dict[int, list[int]] = defaultdict(list)
        self._seats_used = 0
        self._blank_sightings = _BlankSightings()
        self.add_column("track", _BLANK_TRACK)
        self.add_column("plan", _BLANK_PLAN)
        self.add_column("answer", np.zeros(len(labels)))  # each label's probability when the classifier was last asked

    def add_column(self, name: str, blank: ArrayLike) -> None:
        """Add a column of the type and shape of `blank`, which is what it holds for a new squad."""
        if name in self._columns:
            raise ValueError(f"The table already has a column {name!r}.")
        self._blanks[name] = blank = np.array(blank)
        self._columns[name] = np.full((len(self.blocks), *blank.shape), blank)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self._columns[column]

    @property
    def label(self) -> NDArray[np.int32]:
        """Each row's label, as an index into the model's `labels`, or -1 before its first tick."""
        return self["track"]["held"]["label"]

    @property
    def confidence(self) -> NDArray[np.float64]:
        return self["track"]["held"]["confidence"]

    def positions(self, row: int) -> NDArray[np.float64]:
        """Return the `xz` of a row's latest tick that was believed."""
        return self._seats_of(row)["position"].copy().view(np.float64).reshape(-1, 2)

    def window(self, row: int) -> Window:
        """Return a copy of a row's window."""
        ts, heading, shape_change, count, *history = self["track"]["window"].item(row)
        start = 2 * self.blocks["start"][row]
        return Window(ts, heading, shape_change, self.units[start : start + count].copy(), *history)

    def pose(self, row: int) -> Poses:
        """Return a row's main body as of its window's last update."""
        return Poses.of([self.window(row)], [self["track"]["mirrored"].item(row)])

    def row_of(self, squad: Squad) -> int:
        """Return the squad's row. A new squad is given a blank one."""
        if (row := self.rows.get(squad)) is None:
            if not self._free_rows:
                self._add_rows()
            row = self.rows[squad] = self._free_rows.pop()
            for name, column in self._columns.items():
                column[row, ...] = self._blanks[name]
        return row

    def rows_of(self, squads: Sequence[Squad]) -> Indices:
        """Return each squad's row, as `row_of` does."""
        try:
            return np.fromiter(map(self.rows.__getitem__, squads), np.int64, len(squads))
        except KeyError:
            return np.fromiter(map(self.row_of, squads), np.int64, len(squads))

    def remove(self, squad: Squad) -> None:
        """Free the squad's row, if it has one. The next squad to take the row gets its block too."""
        if (row := self.rows.pop(squad, None)) is not None:
            self._free_rows.append(row)

    def remove_seat(self, row: int, index: int) -> None:
        """Take a member out of a row's latest tick. The others keep their seats."""
        plan, seats = self["plan"][row], self._seats_of(row)
        if index < len(seats):
            seats[:-1], plan["count"] = np.delete(seats, index), len(seats) - 1
            if seats[:-1]["detached"].all():  # nobody is left to place the slots by
                plan["formation"] = NO_LABEL

    def update_windows(self, batch: TickBatch, rows: Indices) -> tuple[Records, Records, Poses]:
        """Take in a batch. Return each tick's `STEP`, each unit's `SIGHTING`, and the poses that need classifying."""
        count, sightings = len(batch), self.sightings_of(batch)
        steps, sizes = np.zeros(count, STEP), batch.starts[1:] - batch.starts[:-1]
        steps["row"], steps["ts"], steps["mirrored"] = rows, batch.ts, batch.mirrored
        steps["start"], steps["count"] = batch.starts[:-1], sizes
        steps["close_m"], steps["needs_march"] = self._close_m, self._needs_march
        for i in (sizes > self.blocks["room"][rows]).nonzero()[0]:
            self._make_room(rows[i], sizes.item(i))

        position, velocity = np.empty((2, len(sightings)), np.complex128)
        heading, starts, seconds = np.empty(count, np.complex128), np.zeros(count + 1, np.int64), np.empty(count)
        pose_arrays = position, velocity, heading, starts, seconds
        poses = update_tracks(self["track"], self.blocks, self.units, steps, sightings, pose_arrays)
        position, velocity = position[: starts[poses]], velocity[: starts[poses]]
        return steps, sightings, Poses(position, velocity, heading[:poses], starts[: poses + 1], seconds[:poses])

    def sightings_of(self, batch: TickBatch) -> Records:
        """Return a `SIGHTING` for each unit of each tick."""
        if len(self._blank_sightings) > 2 * len(self.rows) + 256:  # most of its headers are no longer in use
            self._blank_sightings.clear()
        blanks = bytearray().join(map(self._blank_sightings.__getitem__, batch.headers))
        sightings = np.frombuffer(blanks, SIGHTING)
        positions = np.ascontiguousarray(batch.xz, np.float64).reshape(-1).view(np.complex128)
        if not len(sightings) == len(positions) == batch.starts[-1] or not len(batch) == len(batch.ts):
            raise ValueError("Each tick needs one `ts`, and one row of `xz` for each of its `unit_ids`.")
        sightings["position"] = positions
        if batch.yaw is not None:
            sightings["yaw"] = batch.yaw
        return sightings

    def snapshots(self, rows: Indices, labels: Sequence[str]) -> list[bytes]:
        """Return a snapshot of each of these rows. `labels` names the labels that they hold."""
        tracks, plans, answers = self["track"], self["plan"], self["answer"]
        starts, rooms = self.blocks["start"][rows], self.blocks["room"][rows]
        names = [*labels, None]
        seatings = zip(
            [names[formation] for formation in plans["formation"][rows].tolist()],
            _slice_bytes(plans, rows, 1),
            _slice_bytes(self.seats, starts, plans["count"][rows]),
            strict=True,
        )
        parts = zip(
            [msgspec.Raw(_encode(labels))] * len(rows),
            _slice_bytes(tracks, rows, 1),
            _slice_bytes(answers, rows, 1),
            _slice_bytes(self.units, 2 * starts, tracks["window"]["count"][rows]),
            _slice_bytes(self.units, 2 * starts + rooms, tracks["before_jump"]["count"][rows]),
            seatings,
            strict=True,
        )
        return [SNAPSHOT_FORMAT + encoded for encoded in map(_encode, parts)]

    def restore(
        self, squad: Squad, snapshot: Snapshot, labels: tuple[str, ...], formations: Mapping[str | None, int]
    ) -> tuple[str, ...]:
        """Put a snapshot into the squad's row. If it is damaged, raise ValueError or IndexError, and change nothing.

        It may have been taken under another classifier. Its slots are dropped unless their formation is among
        `formations`. Return `labels`, with any others that the squad holds added at the end.
        """
        formation, plan_bytes, seat_bytes = snapshot.seating or (None, _BLANK_PLAN.tobytes(), b"")
        [track], [plan] = np.frombuffer(snapshot.track, TRACK).copy(), np.frombuffer(plan_bytes, PLAN).copy()
        units, before_jump = np.frombuffer(snapshot.units, UNIT), np.frombuffer(snapshot.units_before_jump, UNIT)
        seats, held = np.frombuffer(seat_bytes, SEAT), track["held"]
        answer = dict(zip(snapshot.labels, np.frombuffer(snapshot.answer).tolist(), strict=False))
        names = {field: snapshot.labels[held[field]] for field in ("label", "previous") if held[field] != NO_LABEL}
        if (track["window"]["count"], track["before_jump"]["count"]) != (len(units), len(before_jump)):
            raise ValueError("its units are cut short")
        if plan["count"] != len(seats):
            raise ValueError("its seats are cut short")
        if "label" not in names:
            raise ValueError("it holds no label")

        labels = tuple(dict.fromkeys([*labels, *names.values()]))
        for field, name in names.items():
            held[field] = labels.index(name)
        if answer.keys() != set(self._classifier_labels):
            track["staleness"] = 1.0
        plan["formation"] = formations.get(formation, NO_LABEL) if len(seats) else NO_LABEL
        row = self.row_of(squad)
        self["track"][row], self["plan"][row] = track, plan
        self["answer"][row] = [answer.get(label, 0.0) for label in self._classifier_labels]
        self._make_room(row, max(len(units), len(before_jump), len(seats)))
        self._fill_block(row, seats, units, before_jump)
        return labels

    def _seats_of(self, row: int) -> Records:
        start = self.blocks["start"][row]
        return self.seats[start : start + self["plan"]["count"][row]]

    def _add_rows(self) -> None:
        size = 2 * len(self.blocks) + 2
        self._free_rows += reversed(range(len(self.blocks), size))
        self.blocks = _enlarge(self.blocks, size)
        self._columns = {name: _enlarge(column, size) for name, column in self._columns.items()}

    def _make_room(self, row: int, members: int) -> None:
        """Move a row to a larger block, unless its own holds so many members. Blocks come in powers of two."""
        old_start, old_room = self.blocks.item(row)
        if members <= old_room:
            return
        room = 1 << (members - 1).bit_length()
        if self._free_blocks[room]:
            start = self._free_blocks[room].pop()
        else:
            start, self._seats_used = self._seats_used, self._seats_used + room
            if self._seats_used > len(self.seats):
                self.seats = _enlarge(self.seats, 2 * self._seats_used)
                self.units = _enlarge(self.units, 4 * self._seats_used)
        self.blocks[row] = start, room
        if old_room:
            units = self.units[2 * old_start : 2 * (old_start + old_room)]
            self._fill_block(row, self.seats[old_start : old_start + old_room], units[:old_room], units[old_room:])
            self._free_blocks[old_room].append(old_start)

    def _fill_block(self, row: int, seats: Records, units: Records, units_before_jump: Records) -> None:
        start, room = self.blocks.item(row)
        self.seats[start:][: len(seats)] = seats
        self.units[2 * start :][: len(units)] = units
        self.units[2 * start + room :][: len(units_before_jump)] = units_before_jump


class _BlankSightings(dict[TickHeader, bytes]):
    """Each header's `SIGHTING` records, without positions or yaw. They are made once, since headers seldom change."""

    def __missing__(self, header: TickHeader) -> bytes:
        sightings = np.zeros(len(header.unit_ids), SIGHTING)
        sightings["key"], sightings["yaw"] = list(map(unit_key, header.unit_ids)), math.nan
        if header.vehicles:
            numbers = {vehicle: number for number, vehicle in enumerate(header.vehicles, UNNAMED_VEHICLE + 1)}
            numbers |= {None: ON_FOOT, False: ON_FOOT, True: UNNAMED_VEHICLE}
            sightings["vehicle"] = [numbers[vehicle] for vehicle in header.vehicles]
        self[header] = blank = sightings.tobytes()
        return blank


@functools.lru_cache(2**16)
def unit_key(unit_id: str) -> int:
    """Return the 64-bit FNV-1a hash of an id. Snapshots store it, so it must be the same in every release."""
    key = 0xCBF29CE484222325
    for byte in str(unit_id).replace("\0", "\\0").encode(errors="surrogatepass"):
        key = (key ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return key


_encode = msgspec.msgpack.Encoder().encode


def _slice_bytes(array: NDArray[Any], starts: Indices, counts: NDArray[np.integer] | int) -> list[memoryview]:
    """Return the bytes of `array[start : start + count]` for each start, without copying them."""
    data, size = array.reshape(-1).view(np.uint8).data, array.strides[0]
    spans = zip((starts * size).tolist(), ((starts + counts) * size).tolist(), strict=True)
    return [data[start:end] for start, end in spans]


def _enlarge(array: NDArray[Any], rows: int) -> NDArray[Any]:
    larger = np.zeros((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
