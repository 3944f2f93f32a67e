"""From ticks to steady labels: clock, window, networks, hysteresis. Then the slots."""

from collections.abc import Iterable
from itertools import compress, pairwise
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models import tables
from squadsense_models.compiled import compiled
from squadsense_models.formations.classifier import Ensemble
from squadsense_models.formations.frames import ticks_in
from squadsense_models.formations.raster import Poses, Raster
from squadsense_models.formations.shapes import CLUSTER, NONE, SHAPES
from squadsense_models.formations.slots import Placements, Slot
from squadsense_models.formations.state import SlotBook, restore_snapshot, take_snapshot
from squadsense_models.formations.tracking import (
    NO_LABEL,
    Probabilities,
    SquadKey,
    Table,
    Timing,
    Tracks,
    disband,
    guess,
    rule_out,
    weigh,
)
from squadsense_models.formations.window import MIN_UNITS, sights_of
from squadsense_models.ticks import Squad, Tick, TickBatch


class Classifier(Protocol):
    """What the model needs of an `Ensemble`."""

    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def raster(self) -> Raster: ...

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Shape (poses, labels)."""


class Reading(msgspec.Struct, frozen=True, gc=False):
    """What a game server holds for a squad after one tick."""

    label: str
    confidence: float
    changed: bool
    """This tick changed the label, or gave the squad its first."""
    previous: str | None
    """The label before the latest change."""
    stale: bool
    """The tick was ignored: it was late or repeated, or its `ts` jumped and the next ticks have yet to agree."""
    restarted: bool
    """The tick began the squad's window: it was the first, or came after a jump in `ts`."""
    moved: bool
    """The tick moved the squad's window. If not, the last snapshot is still good: restore it and repeat this tick."""
    members: tuple[str, ...] = ()
    detached: tuple[str, ...] = ()
    """The members who are away from the main body, which is what the label describes."""
    heading: tuple[float, float] | None = None
    """Which way the main body faces, as x and z of a unit vector. None if that is not known."""
    mounted: bool = False
    """Most of the main body is in vehicles, or moves as fast as if it were."""
    fit: float | None = None
    """From 0 to 1: how well the squad fills its slots. None without slots."""
    slots: tuple[Slot, ...] = ()
    """For each member: in the tick's `order`, or else in `label` unless that is `none` or `cluster`."""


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
    detached: NDArray[np.bool_]
    """This has an entry for each unit, as `TickBatch.xz` has."""


_COLUMN_TYPES = (np.int32, np.float64, np.bool_, np.int32, np.bool_, np.bool_, np.bool_, np.complex128, np.bool_)


class FormationModel:
    """Labels the formation of every squad that it is shown.

    Output depends only on each squad's own ticks, never on where batches begin or on repeats.
    """

    def __init__(self, ensemble: Classifier) -> None:
        self.labels = tuple(dict.fromkeys([*ensemble.labels, NONE]))
        """The ensemble's labels and `none`. A restored squad may add another ensemble's at the end."""
        self._ensemble = ensemble
        self._tracks = Tracks(len(ensemble.labels))
        shapes = ensemble.card.shapes() if isinstance(ensemble, Ensemble) else {shape.name: shape for shape in SHAPES}
        self._book = SlotBook(ensemble.labels, shapes)
        self.formations = self._book.formations.keys()
        """The labels that a tick's `order` may name. Any other order is ignored."""

    def observe_one(self, tick: Tick) -> Reading:
        """The reading after one tick. `observe_many` is many times cheaper for each tick."""
        return self.observe_many([tick])[0]

    def observe_many(self, ticks: Iterable[Tick | object] | tables.Table) -> tables.Answers[Reading]:
        """One reading for each tick, in order. They may be a table's rows."""
        ticks = ticks_in(ticks)
        columns = TickBatch.of(ticks)
        read, placed = self.advance(columns, watch_all=True)
        *fields, heading, mounted, away = (column.tolist() for column in read)
        label, confidence, changed, previous, *flags = fields
        name = (*self.labels, None).__getitem__
        spans = zip(columns.unit_ids, pairwise(columns.starts.tolist()), strict=True)
        detached = [tuple(compress(ids, away[start:end])) for ids, (start, end) in spans]
        body = columns.unit_ids, detached, [(h.real, h.imag) if h else None for h in heading], mounted
        slots = placed.fits(), placed.slots(columns.unit_ids)
        readings = map(Reading, map(name, label), confidence, changed, map(name, previous), *flags, *body, *slots)
        return tables.Answers(readings, lambda: (t.squad._asdict() | {"round": t.round, "ts": t.ts} for t in ticks))

    def advance(self, ticks: TickBatch, watch_all: bool = False) -> tuple[ReadingColumns, Placements]:
        """`observe_many` without an object for each tick. All the batch's poses go through the networks together.

        Without `watch_all`, only the ticks that change a label or carry an order have their slots worked out.
        """
        tracks, sights = self._tracks, sights_of(ticks)
        steps, poses, detached = tracks.advance(ticks, sights)
        fresh = np.empty((len(poses), tracks.answers.shape[1]))
        if len(poses):
            fresh[:] = self._ensemble.probabilities(poses)
        readings = ReadingColumns._make([*(np.empty(len(steps), kind) for kind in _COLUMN_TYPES), detached])
        none = self.labels.index(NONE)
        cluster = self.labels.index(CLUSTER.name) if CLUSTER.name in self._ensemble.labels else none
        _read(steps, fresh, tracks.table, tracks.answers, (cluster, none), readings)
        return readings, self._book.advance(ticks, sights, steps["row"].copy(), readings, watch_all)

    def place(self, squads: Iterable[SquadKey]) -> Placements:
        """The slots of some squads, as of their latest ticks."""
        return self._book.place(np.fromiter(map(self._tracks.row_of, squads), np.int64))

    def remove_member(self, squad: SquadKey, index: int) -> None:
        """Leave a unit of the squad's latest tick out of its slots."""
        self._book.remove(self._tracks.row_of(squad), index)

    def warm_up(self) -> None:
        """Load or compile all the code that a batch needs, so that the first real one does not wait for it."""
        squad, xz = Squad("", None, ""), np.eye(MIN_UNITS, 2)
        model = FormationModel(self._ensemble)
        model.observe_many([Tick(squad, ts, ("a", "b", "c"), xz) for ts in (0.0, 5.0)])
        model.place([squad])

    def forget(self, squad: SquadKey) -> None:
        """Drop a squad, if it is known. Its next tick starts afresh."""
        if squad in self._tracks.rows:
            self._book.clear(self._tracks.rows[squad])
        self._tracks.drop(squad)

    def snapshot(self, squad: SquadKey) -> bytes:
        """All that `restore` needs to carry on exactly. Raises KeyError for a squad that is not known."""
        return take_snapshot(self._tracks, self._book, squad, self.labels)

    def restore(self, squad: SquadKey, data: bytes) -> None:
        """Carry on from a snapshot, which may have been taken under another ensemble."""
        self.labels = restore_snapshot(self._tracks, self._book, squad, self.labels, data)

    def frame(self, squad: SquadKey) -> NDArray[np.float32] | None:
        """The main body as the networks see it, of shape (channels, h, w). None if it is unknown or too small."""
        if squad not in self._tracks.rows or len((pose := self._tracks.pose(squad)).position) < MIN_UNITS:
            return None
        frame: NDArray[np.float32] = self._ensemble.raster.draw(pose)[0]
        return frame


@compiled
def _read(
    steps: Table,
    fresh: Probabilities,
    table: Table,
    answers: Probabilities,
    fallbacks: tuple[int, int],
    readings: ReadingColumns,
) -> None:
    """Apply each step to its squad's label, taking the next row of `fresh` where the networks were asked."""
    _, none = fallbacks
    taken, allowed = 0, np.empty(max(answers.shape[1], none + 1))
    for i in range(len(steps)):
        step = steps[i]
        held, answer = table[step.row].held, answers[step.row]
        restarted = step.looked and step.timing != Timing.FOLLOWS.value
        if step.timing == Timing.RESTARTS.value:
            held.label = held.previous = NO_LABEL
        if step.asked:
            for label in range(len(answer)):
                answer[label] = fresh[taken, label]
            taken += 1
        if not step.looked:
            changed = False
        elif step.too_few:
            changed = disband(held, none)
        else:
            rule_out(answer, step.prospects, held.label, fallbacks, allowed)
            if restarted or (step.prospects.setting_out and not held.settled):
                changed = guess(held, allowed, none)
            else:
                changed = weigh(held, allowed, step.seconds)
        readings.label[i], readings.previous[i], readings.confidence[i] = held.label, held.previous, held.confidence
        readings.changed[i], readings.restarted[i], readings.moved[i] = changed, restarted, step.looked
        readings.stale[i] = step.timing == Timing.STALE.value
        readings.heading[i], readings.mounted[i] = step.heading, step.mounted
