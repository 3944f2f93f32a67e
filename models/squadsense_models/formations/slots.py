"""The tidy forms of each shape, for each size of squad. A point is forward + i * right, in spacings.

Who has which slot. That is decided now and then, on each squad's own clock, and kept in between.

Where the slots lie follows from the seats and the latest tick, and changes no state. So it is worked out only when
somebody asks, and asking changes nothing.

Squads' slots as they leave the model.
"""

import cmath
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.fitting import Flags, Pose, fit, loss, own_spacing, search, slot_at
from squadsense_models.formations.shapes import ARROW, SHAPES, WEDGE, Shape
from squadsense_models.formations.window import HUDDLE_RADIUS_M, Sights

MOST_LAYOUTS = 8
"""For one shape and size."""

FORMS = np.dtype(
    [
        ("first", "<i8"),  # in `Table.points`, where the layouts follow one another, the usual one first
        ("layouts", "<i8"),  # 0 for a label that is no shape
        ("closest_m", "<f8"),
        ("widest_m", "<f8"),
        ("leeway_m", "<f8"),  # nobody who is this near their slot is out of position, however tight the shape
        ("bends", "?"),
        ("huddle", "?"),  # has slots only when it is ordered
    ],
    align=True,
)
"""One shape at one size."""


class LayoutTable(NamedTuple):
    forms: NDArray[np.void]
    """`FORMS`, by label and size."""
    points: Points


class Layouts:
    """Draws the layouts of a size when a squad first has it."""

    def __init__(self, labels: Sequence[str], shapes: Mapping[str, Shape]) -> None:
        self.shapes = {n: shapes[label] for n, label in enumerate(labels) if label in shapes}
        """By label."""
        self._table = LayoutTable(np.zeros((len(labels), 1), FORMS), np.empty(0, np.complex128))
        self._drawn = np.ones(1, np.bool_)

    def table(self, sizes: NDArray[np.int64]) -> LayoutTable:
        """It has these sizes, at least."""
        if (more := sizes.max(initial=0) + 1 - len(self._drawn)) > 0:
            self._drawn = np.pad(self._drawn, (0, more))
            forms = np.hstack([self._table.forms, np.zeros((len(self._table.forms), more), FORMS)])
            self._table = self._table._replace(forms=forms)
        if not (drawn := self._drawn[sizes]).all():
            for size in set(sizes[~drawn].tolist()):
                self._draw(size)
        return self._table

    def _draw(self, size: int) -> None:
        forms, points = self._table
        for label, shape in self.shapes.items():
            layouts = _distinct(_candidates(shape, size))
            leeway_m = HUDDLE_RADIUS_M * math.sqrt(size) if shape.squeezed else 1.0
            forms[label, size] = len(points), len(layouts), *shape.spacing_m, leeway_m, shape.bends, shape.squeezed
            points = np.concatenate([points, *layouts])
        self._table, self._drawn[size] = LayoutTable(forms, points), True


def _candidates(shape: Shape, size: int) -> Iterator[Points]:
    """The simulator draws wings of every length only when it is sloppy, so the tidy ones are listed here."""
    if size == 1:
        yield np.zeros(1, np.complex128)
    elif shape is WEDGE or (shape is ARROW and size < 4):
        yield from _arrows(size, shaft=0, lopsided=2 * (size >= 5))
    elif shape is ARROW:
        for share in (1 / 3, 0.28, 0.45, 0.55, 0.62):
            yield from _arrows(size, shaft=min(round(share * (size - 1)), size - 3))
        yield from _arrows(size, shaft=max(1, (size - 1) // 3))
    else:
        for seed in range(1 if shape in SHAPES else 3 * MOST_LAYOUTS):  # chance picks the strokes for spare units
            layout = np.asarray(shape.slots(Chance(seed), size, 0.0)[:size], np.complex128)
            yield from [layout] if shape.handed else [layout, layout.conj()]


def _arrows(size: int, shaft: int, lopsided: int = 0) -> Iterator[Points]:
    """A tip, a shaft and two wings, one of which may be longer. A wedge is an arrow with no shaft."""
    wings, sweep = size - 1 - shaft, -cmath.exp(1j * math.pi / 4)
    for left in sorted(range(wings + 1), key=lambda left: abs(2 * left - wings)):
        if abs(2 * left - wings) <= 1 + lopsided and (0 < left < wings or wings < 2):
            arms = (sweep, left), (sweep.conjugate(), wings - left), (-1, shaft)
            yield np.array([0j, *(way * (n + 1) for way, count in arms for n in range(count))])


def _distinct(layouts: Iterable[Points]) -> list[Points]:
    """Each about its own centre."""
    centred = [layout - layout.mean() for layout in layouts]
    distinct: dict[frozenset[complex], Points] = {}
    for layout in centred:
        distinct.setdefault(frozenset(layout.round(3).tolist()), layout)
    return list(distinct.values())[:MOST_LAYOUTS]


NO_FORMATION = -1

OUT_SPACINGS = 1.5
"""A unit is out of position when it is further than this from its slot."""

REVIEW_EVERY_S, REVIEW_TURN = 1.0, math.radians(40)
"""Seats are reviewed this often, and once the squad has turned this far."""

SEATED_SPACINGS = 0.8
"""While everyone is this near their slot, no other seating is looked for."""

FORMED_LOSS = 0.25
"""With a mean loss below this, the squad is standing in the shape."""

SLACK, PATIENCE = 0.55, 1.0
"""Another seating takes over once the loss that it saves, less `SLACK` at each review, adds up to `PATIENCE`."""

RALLY_SPACING_M = (3.0, 15.0)
"""The bounds on the spacing for a squad that is told to form up and is in no formation now."""

BEARINGS = 12
"""How many ways to try facing a squad whose heading is not known."""

PLAN = np.dtype(
    [
        ("formation", "<i8"),  # the label whose slots these are
        ("count", "<i8"),
        ("ordered", "?"),
        ("heading", "<c16"),  # as of the latest tick, or 0
        ("facing", "<c16"),  # the heading at the last review, or else the way that suits where the units stand
        ("spacing", "<f8"),
        ("turn", "<f8"),
        ("stretch", "<f8"),
        ("bend", "<f8"),
        ("reviewed", "<f8"),
        ("doubt", "<f8"),  # Page's cumulative sum of what another seating would save
        ("mirrored", "?"),
    ]
)
SEAT = np.dtype([("key", "<u8"), ("position", "<c16"), ("point", "<c16"), ("detached", "?"), ("out", "?")])
"""A member, in the order of the latest tick. `out` is kept up only while the squad is watched."""

SQUAD_PLACED = np.dtype([("formation", "<i8"), ("heading", "<c16"), ("fit", "<f8"), ("ordered", "?"), ("news", "?")])
UNIT_PLACED = np.dtype([("slot", "<c16"), ("off_m", "<f8"), ("out", "?"), ("detached", "?")])
"""What comes out. Without slots, `formation` is `NO_FORMATION`, and only `heading` and `detached` mean anything.

`news` says that the order has changed, or who is out of position in a squad that is watched.
"""

Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any


class Seating(NamedTuple):
    """A `PLAN` for each squad, whose `SEAT`s begin at its entry in `firsts`."""

    plans: Records
    firsts: NDArray[np.int64]
    seats: Records


class Sightings(NamedTuple):
    """A batch of ticks, and what the model made of them. `sights` and `detached` have an entry for each unit."""

    row: NDArray[np.int64]
    ts: NDArray[np.float64]
    starts: NDArray[np.int64]
    sights: Sights
    order: NDArray[np.int32]
    mirrored: Flags
    label: NDArray[np.int32]
    heading: Points
    detached: Flags
    stale: Flags
    restarted: Flags
    moved: Flags
    """Set here too, where a tick changes the seating."""
    wanted: Flags
    watch_all: bool
    """A squad that is watched has its slots worked out at every tick. One with an order always is."""


@compiled
def seat_each(seating: Seating, table: LayoutTable, ticks: Sightings, squads: Records, units: Records) -> None:
    """Take in a batch, and place the ticks that are wanted or watched."""
    # An array that is sliced or passed on costs a reference count, so most ticks get through here with neither.
    (plans, firsts, seats), forms, sights, detached = seating, table.forms, ticks.sights, ticks.detached
    for i in range(len(squads)):
        plan, first, squad = plans[ticks.row[i]], firsts[ticks.row[i]], squads[i]
        start, count = ticks.starts[i], ticks.starts[i + 1] - ticks.starts[i]
        same = plan.count == count
        for n in range(count):
            same = same and seats[first + n].key == sights[start + n].key
        squad.formation, squad.heading = NO_FORMATION, ticks.heading[i]
        if ticks.stale[i]:
            if same:
                _place(plan, seats[first : first + count], table, squad, units[start : start + count])
            continue

        kept = same or _reorder(seats[first : first + count], plan.count, sights[start : start + count])
        for n in range(count):
            seats[first + n].position, seats[first + n].detached = sights[start + n].position, detached[start + n]
        label, order = ticks.label[i], ticks.order[i]
        ordered = order != NO_FORMATION and count > 0
        in_shape = label < len(forms) and forms[label, count].layouts > 0 and not forms[label, count].huddle
        formation = order if ordered else label if in_shape else NO_FORMATION
        afresh = not kept or ticks.restarted[i] or formation != plan.formation or ticks.mirrored[i] != plan.mirrored
        afresh |= plan.heading == 0 and ticks.heading[i] != 0
        watched = ordered or ticks.watch_all
        squad.news = ordered != plan.ordered or (afresh and watched)
        plan.formation, plan.count, plan.ordered = formation, count, ordered
        plan.heading, plan.mirrored = ticks.heading[i], ticks.mirrored[i]
        if formation != NO_FORMATION and (afresh or (ticks.moved[i] and _is_due(plan, ticks.ts[i]))):
            _review(plan, seats[first : first + count], table, afresh, in_shape)
            plan.reviewed, ticks.moved[i] = ticks.ts[i], True

        if watched or ticks.wanted[i]:
            _place(plan, seats[first : first + count], table, squad, units[start : start + count])
        for n in range(count if watched or squad.news else 0):
            squad.news |= seats[first + n].out != units[start + n].out
            seats[first + n].out = watched and units[start + n].out


@compiled
def place_each(seating: Seating, table: LayoutTable, rows: NDArray[np.int64], squads: Records, units: Records) -> None:
    """Place some squads as of their latest ticks."""
    start = 0
    for i in range(len(rows)):
        plan, first = seating.plans[rows[i]], seating.firsts[rows[i]]
        _place(plan, seating.seats[first : first + plan.count], table, squads[i], units[start : start + plan.count])
        start += plan.count


@inner
def _reorder(seats: Records, count: int, sights: Sights) -> bool:
    """Put the seats in the order of a tick. Returns whether they are the same members' seats."""
    before, kept = seats.copy(), count == len(sights)
    for i in range(len(sights)):
        found = False
        for j in range(min(count, len(sights))):
            if before[j].key == sights[i].key:
                seats[i], found = before[j], True
        kept = kept and found
    for i in range(0 if kept else len(sights)):
        seats[i].key, seats[i].point, seats[i].out = sights[i].key, 0j, False
    return kept


@inner
def _is_due(plan: Record, ts: float) -> bool:
    turned = plan.heading != 0 and (plan.heading * plan.facing.conjugate()).real < math.cos(REVIEW_TURN)
    return bool(turned or ts - plan.reviewed >= REVIEW_EVERY_S)


@inner
def _review(plan: Record, seats: Records, table: LayoutTable, afresh: bool, in_shape: bool) -> None:
    """Keep the seats, unless the squad has come to stand in the shape in some other way."""
    form, count = table.forms[plan.formation, plan.count], plan.count
    plan.facing = plan.heading if plan.heading != 0 or afresh else plan.facing
    places, points, counted = _in_frame(seats, plan.facing, plan.mirrored)
    formed, held = FORMED_LOSS * counted.sum(), _pose(plan)
    if not afresh:
        held = fit(places, points, counted, held, form.bends)
        if loss(places, points, counted, held, held.spacing) < formed:
            _hold(plan, held, form)
        furthest = 0.0
        for i in range(count):
            furthest = max(furthest, counted[i] * length(places[i] - slot_at(held, points[i])))
        if furthest < SEATED_SPACINGS * held.spacing:
            plan.doubt = 0.0
            return

    layouts = table.points[form.first : form.first + form.layouts * count]
    spacing = max(form.closest_m, min(form.widest_m, own_spacing(places, counted) if count > 1 else 0.0))
    facing, seated, pose, least = _face_and_search(plan, seats, layouts, spacing, form.bends)
    if not afresh:
        saved = loss(places, points, counted, held, spacing) - least
        plan.doubt = max(0.0, plan.doubt + saved - SLACK) if least < formed else 0.0
        if plan.doubt < PATIENCE:
            return
    elif least >= formed:
        if not in_shape:
            spacing = min(form.widest_m, max(form.closest_m, RALLY_SPACING_M[0], min(RALLY_SPACING_M[1], spacing)))
        facing, seated, pose, _ = _face_and_search(plan, seats, layouts[:count], spacing, form.bends)
        pose = Pose(0j, spacing, 0.0, 0.0, 0.0)
    plan.facing, plan.doubt = facing, 0.0
    _hold(plan, pose, form)
    for i in range(count):
        seats[i].point = seated[i]


@inner
def _face_and_search(
    plan: Record, seats: Records, layouts: Points, spacing: float, bends: bool
) -> tuple[complex, Points, Pose, float]:
    best = 0j, layouts, Pose(0j, spacing, 0.0, 0.0, 0.0), math.inf
    for bearing in range(BEARINGS if plan.heading == 0 else 1):
        facing = 1j * cmath.exp(2j * math.pi * bearing / BEARINGS) if plan.heading == 0 else plan.heading
        places, _, counted = _in_frame(seats, facing, plan.mirrored)
        points, pose, total = search(places, layouts, counted, spacing, bends)
        if total < best[3] - 1e-6:
            best = facing, points, pose, total
    return best


@inner
def _place(plan: Record, seats: Records, table: LayoutTable, squad: Record, units: Records) -> None:
    squad.formation, squad.heading, squad.fit, squad.ordered = plan.formation, plan.heading, 0.0, plan.ordered
    for i in range(len(seats)):
        units[i].detached = seats[i].detached
    if plan.formation == NO_FORMATION:
        return
    form, facing = table.forms[plan.formation, plan.count], plan.facing if plan.heading == 0 else plan.heading
    places, points, counted = _in_frame(seats, facing, plan.mirrored)
    pose = fit(places, points, counted, _pose(plan), form.bends)
    allowed_m = max(OUT_SPACINGS * pose.spacing, form.leeway_m)
    for i in range(len(seats)):
        to_go = slot_at(pose, points[i]) - places[i]
        units[i].slot = seats[i].position + facing * (to_go if plan.mirrored else to_go.conjugate())
        units[i].off_m, units[i].out = length(to_go), length(to_go) > allowed_m
        squad.fit += math.exp(-((OUT_SPACINGS * length(to_go) / allowed_m) ** 2)) / len(seats)


@inner
def _in_frame(seats: Records, facing: complex, mirrored: bool) -> tuple[Points, Points, Flags]:
    """Each unit's place and point, and whether the fit counts it: the main body, or everyone if that is under three."""
    count, in_body = len(seats), 0
    places, points, counted = np.empty(count, np.complex128), np.empty(count, np.complex128), np.empty(count, np.bool_)
    for seat in seats:
        in_body += not seat.detached
    for i in range(count):
        place = (seats[i].position - seats[0].position) * (facing.conjugate() if facing != 0 else 1)
        places[i], points[i] = place if mirrored else place.conjugate(), seats[i].point
        counted[i] = in_body < 3 or not seats[i].detached
    return places, points, counted


@inner
def _pose(plan: Record) -> Pose:
    return Pose(0j, plan.spacing, plan.turn, plan.stretch, plan.bend)


@inner
def _hold(plan: Record, pose: Pose, form: Record) -> None:
    plan.spacing = max(form.closest_m, min(form.widest_m, pose.spacing))
    plan.turn, plan.stretch, plan.bend = pose.turn, pose.stretch, pose.bend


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
