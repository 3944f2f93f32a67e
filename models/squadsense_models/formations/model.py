"""The formations model: ticks in, and each squad's label and slots out."""

import cmath
import functools
import math
from collections.abc import Iterable
from itertools import compress, pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models import tables
from squadsense_models.errors import ModelError
from squadsense_models.events.reader import read_records
from squadsense_models.formations.arrays import Records
from squadsense_models.formations.classifier import Classifier
from squadsense_models.formations.ensemble import Ensemble
from squadsense_models.formations.migrations import decode_snapshot
from squadsense_models.formations.shapes import CLUSTER, COLUMN, LINE, NONE, SHAPES
from squadsense_models.formations.slots import Layouts, Placements, place_rows, seat_ticks
from squadsense_models.formations.state import SquadTable, unit_key
from squadsense_models.formations.tracking import NO_LABEL, STEP, steady_labels
from squadsense_models.formations.window import MIN_UNITS, SIGHTING
from squadsense_models.records import Slot
from squadsense_models.ticks import Indices, Order, Squad, Tick, TickBatch


class Reading(msgspec.Struct, frozen=True, gc=False):
    """What a game server holds for a squad after one tick.

    Attributes:
        label: The formation of the squad's main body, or `none`.
        confidence: The probability of that label. It falls while a change is pending.
        changed: This tick changed the label, or gave the squad its first.
        previous: The label before the latest change.
        stale: The tick was ignored. It was late or repeated, or its `ts` jumped and the next ticks have yet to agree.
        restarted: The tick began the squad afresh. It was the first, or came after a jump in `ts`.
        moved: The tick updated the squad's window or seats. If not, the last snapshot is still good: restore it and
            repeat this tick.
        members: The tick's unit ids.
        detached: The members who are away from the main body.
        heading: Which way the main body faces, as x and z of a unit vector. None if that is not known.
        mounted: Most of the main body is in vehicles, or moves as fast as if it were.
        moving: The main body is travelling.
        ranks, files: How deep and how wide it stands. None unless it is a line, a column or a filled wedge.
        fit: How well the squad fills its slots, from 0 to 1. None without slots.
        slots: Each member's `Slot` in the tick's `order`, or else in `label` unless that is `none` or `cluster`.

    >>> from squadsense_models.formations import simulate_match
    >>> ticks = simulate_match("m1", squads=1, units=7, seconds=5, hz=10, seed=0)
    >>> reading = FormationModel().observe_many(ticks)[-1]
    >>> reading.label, len(reading.slots), reading.detached
    ('wedge', 7, ())
    """

    label: str
    confidence: float
    changed: bool
    previous: str | None
    stale: bool
    restarted: bool
    moved: bool
    members: tuple[str, ...] = ()
    detached: tuple[str, ...] = ()
    heading: tuple[float, float] | None = None
    mounted: bool = False
    fit: float | None = None
    slots: tuple[Slot, ...] = ()
    moving: bool = False
    ranks: int | None = None
    files: int | None = None


class ReadingColumns(NamedTuple):
    """The fields of `Reading`, with an entry for each tick. Labels are indices into `FormationModel.labels`."""

    label: NDArray[np.int32]
    confidence: NDArray[np.float64]
    changed: NDArray[np.bool_]
    previous: NDArray[np.int32]
    """-1 for a squad's first label."""
    stale: NDArray[np.bool_]
    restarted: NDArray[np.bool_]
    moved: NDArray[np.bool_]
    heading: NDArray[np.complex128]
    """x + iz, or 0."""
    mounted: NDArray[np.bool_]
    moving: NDArray[np.bool_]
    ranks: NDArray[np.int32]
    """0, like `files`, where there are none."""
    files: NDArray[np.int32]
    detached: NDArray[np.bool_]
    """This has an entry for each unit, as `TickBatch.xz` has."""


class FormationModel:
    """Labels the formation of every squad that it is shown, and gives each member a slot.

    Output depends only on each squad's own ticks, never on where batches begin or on repeats.

    Args:
        ensemble: The networks to ask, from `Ensemble.load`. By default they are the shipped ones.

    Attributes:
        labels: The ensemble's labels and `none`. A restored squad may add another ensemble's at the end.
        formations: The labels that a tick's `order` may name. Any other order is ignored.
        table: Every live squad's state.

    >>> from squadsense_models.formations import simulate_match
    >>> model = FormationModel()
    >>> for tick in simulate_match("m1", squads=1, units=7, seconds=5, hz=10, seed=0):
    ...     if (reading := model.observe_one(tick)).changed:
    ...         print(tick.ts, reading.label)
    0.0 none
    0.3 wedge
    """

    def __init__(self, ensemble: Classifier | None = None) -> None:
        self._ensemble = ensemble = Ensemble.load() if ensemble is None else ensemble
        shapes = ensemble.shapes() if isinstance(ensemble, Ensemble) else {shape.name: shape for shape in SHAPES}
        body_rules = ensemble.body_rules() if isinstance(ensemble, Ensemble) else ()
        self._layouts = Layouts(ensemble.labels, shapes)
        self.labels = tuple(dict.fromkeys([*ensemble.labels, NONE]))
        self.formations = self._layouts.formations.keys()
        self.table = SquadTable(ensemble.labels, *body_rules)
        self._none = self.labels.index(NONE)
        self._cluster = self.labels.index(CLUSTER.name) if CLUSTER.name in self.labels else self._none
        self._is_row = np.isin(self.labels, [LINE.name, COLUMN.name])

    def observe_one(self, tick: Tick) -> Reading:
        """Return the reading after one tick. `observe_many` is many times cheaper for each tick."""
        return self.observe_many([tick])[0]

    def observe_many(self, ticks: Iterable[Tick | object] | tables.Table) -> tables.Answers[Reading]:
        """Return a reading for each tick, in order. The ticks may also be events, dicts, or the rows of a table."""
        ticks = read_records(ticks, Tick)
        batch = TickBatch.of(ticks)
        columns, placements = self.advance(batch, self.table.rows_of(batch.squads), watch_all=True)
        lists = (column.tolist() for column in columns)
        label, confidence, changed, previous, *flags, heading, mounted, moving, ranks, files, away = lists
        name = (*self.labels, None).__getitem__
        spans = zip(batch.unit_ids, pairwise(batch.starts.tolist()), strict=True)
        detached = [tuple(compress(ids, away[start:end])) for ids, (start, end) in spans]
        body = batch.unit_ids, detached, [(h.real, h.imag) if h else None for h in heading], mounted
        extents = [[count or None for count in column] for column in (ranks, files)]
        fits = [None if formation == NO_LABEL else fit for formation, _, fit, *_ in placements.squads.tolist()]
        slots = fits, placements.slots(batch.unit_ids), moving, *extents
        readings = map(Reading, map(name, label), confidence, changed, map(name, previous), *flags, *body, *slots)
        return tables.Answers(readings, lambda: (t.squad._asdict() | {"round": t.round, "ts": t.ts} for t in ticks))

    def advance(self, batch: TickBatch, rows: Indices, watch_all: bool = False) -> tuple[ReadingColumns, Placements]:
        """Do what `observe_many` does, without an object for each tick.

        Args:
            batch: The ticks.
            rows: Each tick's row in `table`.
            watch_all: Work out the slots of every tick, and not only of those that change a label or carry an order.
        """
        table = self.table
        steps, sightings, poses = table.update_windows(batch, rows)
        answers = np.ascontiguousarray(self._ensemble.probabilities(poses) if len(poses) else np.empty((0, 0)), float)
        steady_labels(table["track"], table["answer"], steps, answers, self._cluster, self._none, self._is_row)

        placements = self._seat(batch, steps, sightings, watch_all)
        columns = [steps[field] for field in ReadingColumns._fields[:-1]]
        return ReadingColumns._make([*columns, sightings["detached"]]), placements

    def _seat(self, batch: TickBatch, steps: Records, sightings: Records, watch_all: bool) -> Placements:
        table, formations = self.table, self._layouts.formations
        steps["order"] = [formations.get(order, NO_LABEL) for order in batch.orders] if batch.orders else NO_LABEL
        for n, header in enumerate(batch.headers if batch.orders else ()):
            if header.full_order and header.order in formations:
                steps["terms"][n] = _terms_of(header.full_order)
        placements, layouts = Placements.blank(batch.starts), self._layouts.table_for(steps["count"])
        seat_ticks(table["plan"], table.pools, layouts, steps, sightings, bool(watch_all), placements)
        return placements

    def place(self, rows: Indices) -> Placements:
        """Return the slots of these rows of `table`, as of their latest ticks."""
        table, rows = self.table, np.array(rows, np.int64)
        sizes = table["plan"]["count"][rows]
        placements = Placements.blank(np.concatenate([[0], sizes.cumsum()]))
        place_rows(table["plan"], table.pools, self._layouts.table_for(sizes)[0], rows, placements)
        return placements

    def frame(self, squad: Squad) -> NDArray[np.float32] | None:
        """Draw the main body as the networks see it, of shape (channels, h, w). None if it is unknown or too small."""
        row = self.table.rows.get(squad)
        if row is None or len((pose := self.table.pose(row)).position) < MIN_UNITS:
            return None
        return self._ensemble.raster.draw(pose).squeeze(0)

    def remove_member(self, squad: Squad, index: int) -> None:
        """Leave a unit of the squad's latest tick out of its slots and positions. The others keep their seats."""
        if (row := self.table.rows.get(squad)) is not None and index < (plan := self.table["plan"][row])["count"]:
            seats = self.table.pools.seats[self.table.pools.blocks["start"][row] :][: plan["count"]]
            seats[:-1], plan["count"] = np.delete(seats, index), len(seats) - 1
            if seats[:-1]["detached"].all():  # nobody is left to place the slots by
                plan["formation"] = NO_LABEL

    def forget(self, squad: Squad) -> None:
        """Drop a squad, if it is known. Its next tick starts afresh."""
        self.table.remove(squad)

    def snapshot(self, squad: Squad) -> bytes:
        """Return all that `restore` needs to carry on exactly. Raise KeyError for a squad that is not known."""
        return self.snapshots(np.array([self.table.rows[squad]]))[0]

    def snapshots(self, rows: Indices) -> list[bytes]:
        """Return a snapshot of each of these rows of `table`. That is many times cheaper than taking each alone."""
        return self.table.snapshots(np.asarray(rows, np.int64), self.labels)

    def restore(self, squad: Squad, data: bytes) -> None:
        """Carry on from a snapshot, which may be of another ensemble. Raise ModelError if it cannot be read."""
        try:
            self.labels = self.table.restore(squad, decode_snapshot(data), self.labels, self._layouts.formations)
        except (msgspec.DecodeError, ValueError, IndexError) as error:
            raise ModelError(f"This squad snapshot is damaged ({error}). Discard it.") from error

    def warm_up(self) -> None:
        """Load or compile all the code that a batch needs, so that the first real one does not wait for it."""
        squad, xz = Squad("", None, ""), np.eye(MIN_UNITS, 2)
        model = FormationModel(self._ensemble)
        model.observe_many([Tick(squad, ts, ("a", "b", "c"), xz) for ts in (0.0, 5.0)])
        model.place(model.table.rows_of([squad]))

    def warm_up_slots(self) -> None:
        """Load or compile only the code for slots, so that another process can do the rest meanwhile."""
        self._seat(TickBatch.of([]), np.zeros(0, STEP), np.zeros(0, SIGHTING), watch_all=False)


@functools.lru_cache(4096)
def _terms_of(order: Order) -> tuple[float, int, complex, int]:
    facing = 0j if order.facing is None else cmath.rect(1, math.radians(90 - order.facing))
    return order.spacing or 0.0, order.ranks or 0, facing, unit_key(order.leader) if order.leader else 0
