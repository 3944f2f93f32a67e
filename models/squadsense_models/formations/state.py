"""The one table that holds the state of every live squad, and the snapshots that store its rows.

A snapshot is a byte that names its format, and then MessagePack. Format 2 holds the table's own little-endian records.
The fields of `TRACK` from `moving` on, and of `PLAN` from `terms` on, are its tail. They are stored after the answer,
where the first release ignores them, so any other change to those two, `UNIT` or `SEAT` makes a new format.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from squadsense_models.formations.arrays import Records, enlarge
from squadsense_models.formations.raster import Poses
from squadsense_models.formations.slots import PLAN, SEAT
from squadsense_models.formations.tracking import NO_LABEL, STEP, TRACK, UNSETTLED_RATE, Pools, update_tracks
from squadsense_models.formations.window import ON_FOOT, SIGHTING, UNIT, UNNAMED_VEHICLE, write_pose
from squadsense_models.ticks import Indices, Squad, TickBatch, TickHeader

SNAPSHOT_FORMAT = b"\x02"
TRACK_HEAD, PLAN_HEAD = 261, 98
TRACK_TAIL, PLAN_TAIL = TRACK.itemsize - TRACK_HEAD, PLAN.itemsize - PLAN_HEAD
"""In bytes. The tails must add up to a whole number of 64-bit floats."""

BLOCK = np.dtype([("start", "<i8"), ("room", "<i8")])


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
    """A row for each live squad, in named columns. Its members are in `pools`.

    Adding a row may replace the arrays with larger ones, so look a column up again after `row_of` or `restore`.
    `labels` are those that the classifier can answer. No gap of up to `close_m` divides a squad. With `needs_march`, a
    body is in a formation only once it has travelled as one.
    """

    def __init__(self, labels: Sequence[str] = (), close_m: float = 0.0, needs_march: bool = True) -> None:
        self.rows: dict[Squad, int] = {}
        self.pools = Pools(np.zeros(1, BLOCK), np.zeros(0, UNIT), np.zeros(0, UNIT), np.zeros(0, SEAT))
        self._classifier_labels, self._body_rules = tuple(labels), (float(close_m), needs_march)
        self._columns: dict[str, NDArray[Any]] = {}
        self._blanks: dict[str, NDArray[Any]] = {}
        self._free_rows, self._members_used, self._blank_sightings = [0], 0, _BlankSightings()
        track, plan = np.zeros((), TRACK), np.zeros((), PLAN)
        track["window"]["ts"], track["held"]["label"], plan["formation"] = -math.inf, NO_LABEL, NO_LABEL
        self.add_column("track", track)
        self.add_column("plan", plan)
        self.add_column("answer", np.zeros(len(labels)))  # each label's probability when the classifier was last asked

    def add_column(self, name: str, blank: ArrayLike) -> None:
        """Add a column of the type and shape of `blank`, which is what it holds for a new squad."""
        self._blanks[name] = blank = np.array(blank)
        self._columns[name] = np.full((len(self.pools.blocks), *blank.shape), blank)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self._columns[column]

    @property
    def label(self) -> NDArray[np.int32]:
        """Each row's label, as an index into the model's `labels`, or -1 before its first tick."""
        return self["track"]["held"]["label"]

    @property
    def confidence(self) -> NDArray[np.float64]:
        return self["track"]["held"]["confidence"]

    def positions(self, rows: Indices) -> list[bytes]:
        """Return the `xz` of each row's latest tick that was believed, as 64-bit floats."""
        starts, position = self.pools.blocks["start"][rows], self.pools.seats["position"]
        spans = zip(starts.tolist(), (starts + self["plan"]["count"][rows]).tolist(), strict=True)
        return [position[start:end].tobytes() for start, end in spans]

    def pose(self, row: int) -> Poses:
        """Return a row's main body as of its window's last update."""
        track = self["track"][row]
        units = self.pools.units[self.pools.blocks["start"][row] :][: track["window"]["count"]]
        position, velocity = np.empty((2, len(units)), np.complex128)
        size, heading = write_pose(track["window"], units, bool(track["mirrored"]), position, velocity)
        return Poses(position[:size], velocity[:size], np.array([heading]), np.array([0, size]))

    def row_of(self, squad: Squad) -> int:
        """Return the squad's row. A new squad is given a blank one."""
        if (row := self.rows.get(squad)) is None:
            if not self._free_rows:
                size = 2 * len(self.rows)
                self._free_rows += reversed(range(len(self.rows), size))
                self.pools = self.pools._replace(blocks=enlarge(self.pools.blocks, size))
                self._columns = {name: enlarge(column, size) for name, column in self._columns.items()}
            row = self.rows[squad] = self._free_rows.pop()
            for name, column in self._columns.items():
                column[row, ...] = self._blanks[name]
        return row

    def rows_of(self, squads: Sequence[Squad]) -> Indices:
        return np.fromiter(map(self.row_of, squads), np.int64, len(squads))

    def remove(self, squad: Squad) -> None:
        """Free the squad's row, if it has one. The next squad to take the row gets its block too."""
        if (row := self.rows.pop(squad, None)) is not None:
            self._free_rows.append(row)

    def update_windows(self, batch: TickBatch, rows: Indices) -> tuple[Records, Records, Poses]:
        """Take in a batch. Return each tick's `STEP`, each unit's `SIGHTING`, and the poses that need classifying."""
        sightings, steps, sizes = self.sightings_of(batch), np.zeros(len(batch), STEP), np.diff(batch.starts)
        steps["row"], steps["ts"], steps["mirrored"] = rows, batch.ts, batch.mirrored
        steps["start"], steps["count"] = batch.starts[:-1], sizes
        for i in (sizes > self.pools.blocks["room"][rows]).nonzero()[0]:
            self._make_room(rows[i], sizes.item(i))

        units = np.empty((2, len(sightings)), np.complex128)
        update_tracks(self["track"], self.pools, steps, sightings, self._body_rules, units)
        asked = steps["pose_size"].nonzero()[0]
        heading, seconds, rate = steps["pose_heading"][asked], steps["seconds"][asked], steps["reforming"][asked]
        starts = np.concatenate([[0], steps["pose_size"][asked].cumsum()])
        position, velocity = units[:, : starts[-1]]
        return steps, sightings, Poses(position, velocity, heading, starts, seconds, rate > UNSETTLED_RATE)

    def sightings_of(self, batch: TickBatch) -> Records:
        """Return a `SIGHTING` for each unit of each tick."""
        if len(self._blank_sightings) > 2 * len(self.rows) + 256:  # most of its headers are no longer in use
            self._blank_sightings.clear()
        sightings = np.frombuffer(bytearray().join(map(self._blank_sightings.__getitem__, batch.headers)), SIGHTING)
        positions = np.ascontiguousarray(batch.xz, np.float64).reshape(-1).view(np.complex128)
        if not len(sightings) == len(positions) == batch.starts[-1] or not len(batch) == len(batch.ts):
            raise ValueError("Each tick needs one `ts`, and one row of `xz` for each of its `unit_ids`.")
        sightings["position"] = positions
        if batch.yaw is not None:
            sightings["yaw"] = batch.yaw
        return sightings

    def snapshots(self, rows: Indices, labels: Sequence[str]) -> list[bytes]:
        """Return a snapshot of each of these rows. `labels` names the labels that they hold."""
        (blocks, units, units_before_jump, seats), tracks, plans = self.pools, self["track"], self["plan"]
        starts, names = blocks["start"][rows], [*labels, None]
        track, plan, answer = (a.reshape(len(a), -1).view(np.uint8)[rows] for a in (tracks, plans, self["answer"]))
        formations = [names[formation] for formation in plans["formation"][rows].tolist()]
        seat_bytes = _slice_bytes(seats, starts, plans["count"][rows])
        parts = zip(
            [msgspec.Raw(_encode(labels))] * len(rows),
            _join_bytes(track[:, :TRACK_HEAD]),
            _join_bytes(answer, track[:, TRACK_HEAD:], plan[:, PLAN_HEAD:]),
            _slice_bytes(units, starts, tracks["window"]["count"][rows]),
            _slice_bytes(units_before_jump, starts, tracks["before_jump"]["count"][rows]),
            zip(formations, _join_bytes(plan[:, :PLAN_HEAD]), seat_bytes, strict=True),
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
        formation, plan_head, seat_bytes = snapshot.seating or (None, bytes(PLAN_HEAD), b"")
        has_tail, tail = len(snapshot.answer) > 8 * len(snapshot.labels), TRACK_TAIL + PLAN_TAIL
        extended = snapshot.answer if has_tail else snapshot.answer + bytes(tail)
        answer = dict(zip(snapshot.labels, np.frombuffer(extended[:-tail]).tolist(), strict=False))
        [track] = np.frombuffer(snapshot.track + extended[-tail:-PLAN_TAIL], TRACK).copy()
        [plan] = np.frombuffer(plan_head + extended[-PLAN_TAIL:], PLAN).copy()
        if not has_tail:
            plan["kept_spacing"], plan["reviewed_facing"] = plan["spacing"], plan["facing"]
        stored = snapshot.units, snapshot.units_before_jump, seat_bytes
        members = [np.frombuffer(data, pool.dtype) for data, pool in zip(stored, self.pools[1:], strict=True)]
        held, counts = track["held"], [track["window"]["count"], track["before_jump"]["count"], plan["count"]]
        names = {field: snapshot.labels[held[field]] for field in ("label", "previous") if held[field] != NO_LABEL}
        if [*map(len, members)] != counts or "label" not in names:
            raise ValueError("its members are cut short, or it holds no label")

        labels = tuple(dict.fromkeys([*labels, *names.values()]))
        for field, name in names.items():
            held[field] = labels.index(name)
        if answer.keys() != set(self._classifier_labels):
            track["staleness"] = 1.0
        plan["formation"] = formations.get(formation, NO_LABEL) if plan["count"] else NO_LABEL
        row = self.row_of(squad)
        self["track"][row], self["plan"][row] = track, plan
        self["answer"][row] = [answer.get(label, 0.0) for label in self._classifier_labels]
        self._make_room(row, max(map(len, members)))
        for pool, records in zip(self.pools[1:], members, strict=True):
            pool[self.pools.blocks["start"][row] :][: len(records)] = records
        return labels

    def _make_room(self, row: int, members: int) -> None:
        """Move a row to a larger block if it needs one. Its room doubles, so it leaves less behind than it has."""
        blocks, *pools = self.pools
        (old_start, old_room), start, room = blocks.item(row), self._members_used, 1 << (members - 1).bit_length()
        if members > old_room:
            blocks[row], self._members_used = (start, room), start + room
            if self._members_used > len(pools[0]):
                self.pools = Pools(blocks, *(enlarge(pool, 2 * self._members_used) for pool in pools))
            for pool in self.pools[1:]:
                pool[start : start + old_room] = pool[old_start : old_start + old_room]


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


def _join_bytes(*columns: NDArray[np.uint8]) -> list[bytes]:
    """Return each row of some matrices, side by side."""
    joined = np.hstack(columns)
    rows: list[bytes] = joined.view(f"V{joined.shape[1]}").ravel().tolist()
    return rows


def _slice_bytes(pool: Records, starts: Indices, counts: NDArray[np.integer]) -> list[memoryview]:
    """Return the bytes of `pool[start : start + count]` for each start, without copying them."""
    data = pool.view(np.uint8).data
    spans = zip((starts * pool.itemsize).tolist(), ((starts + counts) * pool.itemsize).tolist(), strict=True)
    return [data[start:end] for start, end in spans]
