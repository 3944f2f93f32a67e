"""Slots: where each member of a squad should stand, and who is out of position.

A shape has a few tidy layouts for each size of squad. A squad's seating says who has which point of which layout. It
is reviewed now and then, on the squad's own clock, and kept in between. Where the slots lie follows from the seating
and the latest tick, and changes no state, so it is worked out only when somebody asks.

A point of a layout is forward + i * right, in spacings.
"""

import cmath
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, pairwise
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.chance import Chance, Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.fitting import (
    Flags,
    Transform,
    count_flags,
    fit_transform,
    median_spacing,
    search_layouts,
    slot_at,
    total_loss,
)
from squadsense_models.formations.shapes import ARROW, SHAPES, WEDGE, Shape
from squadsense_models.formations.tracking import NO_LABEL
from squadsense_models.formations.window import HUDDLE_RADIUS_M, MIN_UNITS, Record, Records
from squadsense_models.records import Heading, Slot
from squadsense_models.ticks import Indices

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
        ("cusum", "<f8"),  # Page's cumulative sum of what another seating would save
        ("mirrored", "?"),
    ]
)
"""A squad's seating: its formation, and the `Transform` that lays it over the members."""

SEAT = np.dtype([("key", "<u8"), ("position", "<c16"), ("point", "<c16"), ("detached", "?"), ("out", "?")])
"""A member, in the order of the latest tick. `out` is kept up only while the squad is watched."""

PLACED_SQUAD = np.dtype([("formation", "<i8"), ("heading", "<c16"), ("fit", "<f8"), ("ordered", "?"), ("news", "?")])
PLACED_UNIT = np.dtype([("slot", "<c16"), ("off_m", "<f8"), ("out", "?"), ("detached", "?")])
"""The model's output. Without slots, `formation` is `NO_LABEL`, and only `heading` and `detached` mean anything.

`news` says that the order has changed, or who is out of position in a squad that is watched.
"""


class Placement(NamedTuple):
    """One squad's members and slots, with the names that events give them."""

    members: list[str]
    detached: list[str]
    heading: Heading | None
    fit: float | None
    slots: list[Slot]


class Placements(NamedTuple):
    """Some squads' `PLACED_SQUAD` records, and their units' `PLACED_UNIT`, which begin at `starts`."""

    squads: Records
    units: Records
    starts: Indices

    @classmethod
    def blank(cls, starts: Indices) -> Self:
        return cls(np.zeros(len(starts) - 1, PLACED_SQUAD), np.zeros(starts[-1], PLACED_UNIT), starts)

    def fits(self) -> list[float | None]:
        return [None if formation == NO_LABEL else fit for formation, _, fit, *_ in self.squads.tolist()]

    def slots(self, unit_ids: Sequence[Sequence[str]]) -> Iterator[tuple[Slot, ...]]:
        """Yield each squad's slots, given its members."""
        slot, ids = self.units["slot"], [id_ for squad in unit_ids for id_ in squad]
        columns = slot.real, slot.imag, self.units["off_m"], self.units["out"]
        slots = tuple(map(Slot, ids, *(column.tolist() for column in columns)))
        spans = pairwise(self.starts.tolist())
        for formation, (start, end) in zip(self.squads["formation"].tolist(), spans, strict=True):
            yield () if formation == NO_LABEL else slots[start:end]

    def one(self, n: int, members: list[str]) -> Placement:
        """Return the `n`th squad's placement, rounded to millimetres."""
        formation, way, fit, *_ = self.squads.item(n)
        units = self.units[self.starts.item(n) : self.starts.item(n + 1)].tolist()
        detached = list(compress(members, [unit[3] for unit in units]))
        heading = Heading(round(way.real, 4), round(way.imag, 4)) if way else None
        if formation == NO_LABEL or len(units) != len(members):
            return Placement(members, detached, heading, None, [])
        slots = [
            Slot(id_, round(1e3 * slot.real) / 1e3, round(1e3 * slot.imag) / 1e3, round(1e3 * off_m) / 1e3, out)
            for id_, (slot, off_m, out, _) in zip(members, units, strict=True)
        ]
        return Placement(members, detached, heading, round(fit, 3), slots)

    def packed(self) -> list[tuple[bytes, bytes]]:
        """Return each squad as bytes, for `unpacked`."""
        squads, units, size = self.squads.tobytes(), self.units.tobytes(), PLACED_SQUAD.itemsize
        spans = enumerate(pairwise((self.starts * PLACED_UNIT.itemsize).tolist()))
        return [(squads[n * size : (n + 1) * size], units[start:end]) for n, (start, end) in spans]

    @classmethod
    def unpacked(cls, squad: bytes, units: bytes) -> Self:
        placed = np.frombuffer(units, PLACED_UNIT)
        return cls(np.frombuffer(squad, PLACED_SQUAD), placed, np.array([0, len(placed)]))


MOST_LAYOUTS = 8
"""The most layouts that one shape has at one size."""

FORM = np.dtype(
    [
        ("first", "<i8"),  # in `LayoutTable.points`, where the layouts follow one another, the usual one first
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
    """A `FORM` for each label and size, and the points of all their layouts."""

    forms: Records
    points: Points


class Layouts:
    """The layouts of each shape. Those of a size are drawn when a squad first has that size."""

    def __init__(self, labels: Sequence[str], shapes: Mapping[str, Shape]) -> None:
        self.shapes = {n: shapes[label] for n, label in enumerate(labels) if label in shapes}
        self.formations: dict[str | None, int] = {labels[n]: n for n in self.shapes}
        """The index of each label that has a shape, and so can be ordered."""
        self._table = LayoutTable(np.zeros((len(labels), 1), FORM), np.empty(0, np.complex128))
        self._drawn = np.ones(1, np.bool_)

    def table_for(self, sizes: Indices) -> LayoutTable:
        """Return a table that has at least these sizes."""
        if (more := sizes.max(initial=0) + 1 - len(self._drawn)) > 0:
            self._drawn = np.pad(self._drawn, (0, more))
            forms = np.hstack([self._table.forms, np.zeros((len(self._table.forms), more), FORM)])
            self._table = self._table._replace(forms=forms)
        if not (drawn := self._drawn[sizes]).all():
            for size in set(sizes[~drawn].tolist()):
                self._add_size(size)
        return self._table

    def _add_size(self, size: int) -> None:
        forms, points = self._table
        for label, shape in self.shapes.items():
            layouts = _distinct_layouts(_candidate_layouts(shape, size))
            leeway_m = HUDDLE_RADIUS_M * math.sqrt(size) if shape.squeezed else 1.0
            forms[label, size] = len(points), len(layouts), *shape.spacing_m, leeway_m, shape.bends, shape.squeezed
            points = np.concatenate([points, *layouts])
        self._table, self._drawn[size] = LayoutTable(forms, points), True


def _candidate_layouts(shape: Shape, size: int) -> Iterator[Points]:
    """Yield a shape's tidy layouts. Wings are listed here, since the simulator varies them only when it is sloppy."""
    if size == 1:
        yield np.zeros(1, np.complex128)
    elif shape is WEDGE or (shape is ARROW and size < 4):
        yield from _arrow_layouts(size, shaft=0, lopsided=2 * (size >= 5))
    elif shape is ARROW:
        for share in (1 / 3, 0.28, 0.45, 0.55, 0.62):
            yield from _arrow_layouts(size, shaft=min(round(share * (size - 1)), size - 3))
        yield from _arrow_layouts(size, shaft=max(1, (size - 1) // 3))
    else:
        for seed in range(1 if shape in SHAPES else 3 * MOST_LAYOUTS):  # chance picks the strokes for spare units
            layout = np.asarray(shape.slots(Chance(seed), size, 0.0)[:size], np.complex128)
            yield from [layout] if shape.handed else [layout, layout.conj()]


def _arrow_layouts(size: int, shaft: int, lopsided: int = 0) -> Iterator[Points]:
    """Yield layouts of a tip, a shaft and two wings, one of which may be longer. A wedge is an arrow with no shaft."""
    wings, sweep = size - 1 - shaft, -cmath.exp(1j * math.pi / 4)
    for left in sorted(range(wings + 1), key=lambda left: abs(2 * left - wings)):
        if abs(2 * left - wings) <= 1 + lopsided and (0 < left < wings or wings < 2):
            arms = (sweep, left), (sweep.conjugate(), wings - left), (-1, shaft)
            yield np.array([0j, *(way * (n + 1) for way, count in arms for n in range(count))])


def _distinct_layouts(layouts: Iterable[Points]) -> list[Points]:
    """Centre each layout, and drop the repeats."""
    centred = [layout - layout.mean() for layout in layouts]
    distinct: dict[frozenset[complex], Points] = {}
    for layout in centred:
        distinct.setdefault(frozenset(layout.round(3).tolist()), layout)
    return list(distinct.values())[:MOST_LAYOUTS]


OUT_SPACINGS = 1.5
"""A unit is out of position when it is further than this from its slot."""

REVIEW_EVERY_S, REVIEW_TURN = 1.0, math.radians(40)
"""Seats are reviewed this often, and once the squad has turned this far."""

SEATED_SPACINGS = 0.8
"""While everyone is this near their slot, no other seating is looked for."""

FORMED_LOSS = 0.25
"""With a mean loss below this, the squad is standing in the shape."""

LEAST_SAVING, PATIENCE = 0.55, 1.0
"""Another seating takes over once the loss that it saves, less `LEAST_SAVING` at each review, adds up to `PATIENCE`."""

RALLY_SPACING_M = (3.0, 15.0)
"""The bounds on the spacing for a squad that is told to form up and is in no formation now."""

BEARINGS = 12
"""How many ways to try facing a squad whose heading is not known."""


@compiled
def seat_ticks(
    plans: Records,
    blocks: Records,
    seats: Records,
    layouts: LayoutTable,
    steps: Records,
    sightings: Records,
    watch_all: bool,
    squads: Records,
    units: Records,
) -> None:
    """Update each tick's seating, and fill in `squads` and `units` where its label changed or its squad is watched.

    A squad that has an order is always watched.
    """
    # An array that is sliced or passed on costs a reference count, so most ticks get through here with neither.
    forms = layouts.forms
    for i in range(len(steps)):
        step, squad = steps[i], squads[i]
        plan, first, start, count = plans[step.row], blocks[step.row].start, step.start, step.count
        same = plan.count == count
        for n in range(count):
            same = same and seats[first + n].key == sightings[start + n].key
        squad.formation, squad.heading = NO_LABEL, step.heading
        if step.stale:
            if same:
                _place_squad(plan, seats[first : first + count], forms, squad, units[start : start + count])
            continue

        kept = same or _reorder_seats(seats[first : first + count], plan.count, sightings[start : start + count])
        for n in range(count):
            seat, seen = seats[first + n], sightings[start + n]
            seat.position, seat.detached = seen.position, seen.detached
        ordered, label = step.order != NO_LABEL and count > 0, step.label
        in_shape = label < len(forms) and forms[label, count].layouts > 0 and not forms[label, count].huddle
        formation = step.order if ordered else label if in_shape else NO_LABEL
        afresh = not kept or step.restarted or formation != plan.formation or step.mirrored != plan.mirrored
        afresh |= plan.heading == 0 and step.heading != 0
        watched = ordered or watch_all
        squad.news = ordered != plan.ordered or (afresh and watched)
        plan.formation, plan.count, plan.ordered = formation, count, ordered
        plan.heading, plan.mirrored = step.heading, step.mirrored
        if formation != NO_LABEL and (afresh or (step.moved and _is_review_due(plan, step.ts))):
            _review_seating(plan, seats[first : first + count], layouts, afresh, in_shape)
            plan.reviewed, step.moved = step.ts, True

        if watched or step.changed:
            _place_squad(plan, seats[first : first + count], forms, squad, units[start : start + count])
        for n in range(count if watched or squad.news else 0):
            squad.news |= seats[first + n].out != units[start + n].out
            seats[first + n].out = watched and units[start + n].out


@compiled
def place_rows(
    plans: Records, blocks: Records, seats: Records, forms: Records, rows: Indices, squads: Records, units: Records
) -> None:
    """Fill in `squads` and `units` for these rows, as of their latest ticks."""
    start = 0
    for i in range(len(rows)):
        plan, first = plans[rows[i]], blocks[rows[i]].start
        _place_squad(plan, seats[first : first + plan.count], forms, squads[i], units[start : start + plan.count])
        start += plan.count


@inner
def _reorder_seats(seats: Records, count: int, sightings: Records) -> bool:
    """Put the seats in the order of a tick. Return whether they are the same members' seats."""
    before, kept = np.empty(len(seats), SEAT), count == len(sightings)
    for i in range(len(seats)):
        before[i] = seats[i]
    for i in range(len(sightings)):
        found = False
        for j in range(min(count, len(sightings))):
            if before[j].key == sightings[i].key:
                seats[i], found = before[j], True
        kept = kept and found
    for i in range(0 if kept else len(sightings)):
        seats[i].key, seats[i].point, seats[i].out = sightings[i].key, 0j, False
    return kept


@inner
def _is_review_due(plan: Record, ts: float) -> bool:
    turned = plan.heading != 0 and (plan.heading * plan.facing.conjugate()).real < math.cos(REVIEW_TURN)
    return turned or ts - plan.reviewed >= REVIEW_EVERY_S  # type: ignore[no-any-return]


@inner
def _review_seating(plan: Record, seats: Records, table: LayoutTable, afresh: bool, in_shape: bool) -> None:
    """Keep the seats, unless the squad has come to stand in the shape in some other way."""
    form, count = table.forms[plan.formation, plan.count], plan.count
    plan.facing = plan.heading if plan.heading != 0 or afresh else plan.facing
    places, points, counted = _to_squad_frame(seats, plan.facing, plan.mirrored)
    formed, current = FORMED_LOSS * count_flags(counted), _load_transform(plan)
    if not afresh:
        current = fit_transform(places, points, counted, current, form.bends)
        if total_loss(places, points, counted, current, current.spacing) < formed:
            _store_transform(plan, current, form)
        furthest = 0.0
        for i in range(count):
            furthest = max(furthest, counted[i] * length(places[i] - slot_at(current, points[i])))
        if furthest < SEATED_SPACINGS * current.spacing:
            plan.cusum = 0.0
            return

    layouts = table.points[form.first : form.first + form.layouts * count]
    spacing = max(form.closest_m, min(form.widest_m, median_spacing(places, counted) if count > 1 else 0.0))
    facing, best_points, transform, least = _search_facings(plan, seats, layouts, spacing, form.bends)
    if not afresh:
        saved = total_loss(places, points, counted, current, spacing) - least
        plan.cusum = max(0.0, plan.cusum + saved - LEAST_SAVING) if least < formed else 0.0
        if plan.cusum < PATIENCE:
            return
    elif least >= formed:
        if not in_shape:
            spacing = min(form.widest_m, max(form.closest_m, RALLY_SPACING_M[0], min(RALLY_SPACING_M[1], spacing)))
        facing, best_points, transform, _ = _search_facings(plan, seats, layouts[:count], spacing, form.bends)
        transform = Transform(0j, spacing, 0.0, 0.0, 0.0)
    plan.facing, plan.cusum = facing, 0.0
    _store_transform(plan, transform, form)
    for i in range(count):
        seats[i].point = best_points[i]


@inner
def _search_facings(
    plan: Record, seats: Records, layouts: Points, spacing: float, bends: bool
) -> tuple[complex, Points, Transform, float]:
    """Return the best facing, and what `search_layouts` finds for it. A known heading is the only one tried."""
    best = 0j, layouts, Transform(0j, spacing, 0.0, 0.0, 0.0), math.inf
    for bearing in range(BEARINGS if plan.heading == 0 else 1):
        facing = 1j * cmath.exp(2j * math.pi * bearing / BEARINGS) if plan.heading == 0 else plan.heading
        places, _, counted = _to_squad_frame(seats, facing, plan.mirrored)
        points, transform, total = search_layouts(places, layouts, counted, spacing, bends)
        if total < best[3] - 1e-6:
            best = facing, points, transform, total
    return best


@inner
def _place_squad(plan: Record, seats: Records, forms: Records, squad: Record, units: Records) -> None:
    squad.formation, squad.heading, squad.fit, squad.ordered = plan.formation, plan.heading, 0.0, plan.ordered
    for i in range(len(seats)):
        units[i].detached = seats[i].detached
    if plan.formation == NO_LABEL:
        return
    form, facing = forms[plan.formation, plan.count], plan.facing if plan.heading == 0 else plan.heading
    places, points, counted = _to_squad_frame(seats, facing, plan.mirrored)
    transform = fit_transform(places, points, counted, _load_transform(plan), form.bends)
    allowed_m = max(OUT_SPACINGS * transform.spacing, form.leeway_m)
    for i in range(len(seats)):
        to_go = slot_at(transform, points[i]) - places[i]
        units[i].slot = seats[i].position + facing * (to_go if plan.mirrored else to_go.conjugate())
        units[i].off_m, units[i].out = length(to_go), length(to_go) > allowed_m
        squad.fit += math.exp(-((OUT_SPACINGS * length(to_go) / allowed_m) ** 2)) / len(seats)


@inner
def _to_squad_frame(seats: Records, facing: complex, mirrored: bool) -> tuple[Points, Points, Flags]:
    """Return each unit's place and point, and whether the fit counts it. It counts the main body, if there is one."""
    count, in_body = len(seats), 0
    places, points, counted = np.empty(count, np.complex128), np.empty(count, np.complex128), np.empty(count, np.bool_)
    for seat in seats:
        in_body += not seat.detached
    for i in range(count):
        place = (seats[i].position - seats[0].position) * (facing.conjugate() if facing != 0 else 1)
        places[i], points[i] = place if mirrored else place.conjugate(), seats[i].point
        counted[i] = in_body < MIN_UNITS or not seats[i].detached
    return places, points, counted


@inner
def _load_transform(plan: Record) -> Transform:
    return Transform(0j, plan.spacing, plan.turn, plan.stretch, plan.bend)


@inner
def _store_transform(plan: Record, transform: Transform, form: Record) -> None:
    plan.spacing = max(form.closest_m, min(form.widest_m, transform.spacing))
    plan.turn, plan.stretch, plan.bend = transform.turn, transform.stretch, transform.bend
