"""Slots: where each member of a squad should stand, and who is out of position.

A shape has a few tidy layouts for each size of squad. A squad's seating says who has which point of which layout. It
is reviewed now and then, on the squad's own clock, and kept in between. Where the slots lie follows from the seating
and the latest tick, and changes no state, so it is worked out only when somebody asks.

Without an order, the slots lean, stretch and bend as the squad does. An order's slots are for steering by, so they are
square to the squad's facing and keep their spacing: slots that followed the squad would only lead it further astray.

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
    Give,
    Transform,
    count_flags,
    fit_transform,
    match_units,
    median,
    median_point,
    median_spacing,
    search_layouts,
    slot_at,
    total_loss,
)
from squadsense_models.formations.ranks import (
    DEEP,
    POINTED,
    UNFILLED,
    WIDE,
    count_ranks,
    find_ranks,
    measure_skew,
    stand_in_ranks,
)
from squadsense_models.formations.shapes import ARROW, COLUMN, LINE, OUT_SPACINGS, SHAPES, WEDGE, Shape
from squadsense_models.formations.tracking import NO_LABEL, TERMS
from squadsense_models.formations.window import HUDDLE_RADIUS_M, MIN_UNITS, Record, Records, centroid, find_unit
from squadsense_models.records import Heading, Slot
from squadsense_models.ticks import Indices

PLAN = np.dtype(
    [
        ("formation", "<i8"),  # the label whose slots these are
        ("count", "<i8"),
        ("ordered", "?"),
        ("terms", TERMS),
        ("heading", "<c16"),  # as of the latest tick, or 0
        ("facing", "<c16"),  # of the slots
        ("spacing", "<f8"),
        ("turn", "<f8"),
        ("stretch", "<f8"),
        ("bend", "<f8"),
        ("kept_spacing", "<f8"),  # of an order's slots
        ("reviewed", "<f8"),
        ("reviewed_facing", "<c16"),
        ("to_go_m", "<f8"),  # how far the members were from an order's slots at the last review, in all
        ("closing", "?"),  # and that was less than the time before
        ("cusum", "<f8"),  # Page's cumulative sum of what another seating would save
        ("mirrored", "?"),
        ("filled", "?"),  # the layout is more than one unit thick
        ("proven", "?"),  # everyone has been near their slot since the seats were given
        ("ranks", "<i4"),  # 0, like `files`, unless the body stood in its seats at the last review
        ("files", "<i4"),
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
        ("leeway", "<f8"),
        ("filling", "<i8"),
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
            layouts, bounds_m = _distinct_layouts(_candidate_layouts(shape, size)), shape.spacing_m
            if shape.layouts:
                gap = max(0.1, median_spacing(layouts[0], np.ones(size, np.bool_))) if size > 1 else 1.0
                layouts, bounds_m = [layout / gap for layout in layouts], (0.8 * gap, 1.25 * gap)
            leeway_m = HUDDLE_RADIUS_M * math.sqrt(size) if shape.squeezed else 1.0
            filling = WIDE if shape is LINE else DEEP if shape is COLUMN else POINTED if shape is WEDGE else UNFILLED
            form = *bounds_m, shape.leeway, filling, leeway_m, shape.bends, shape.squeezed
            forms[label, size] = len(points), len(layouts), *form
            points = np.concatenate([points, *layouts])
        self._table, self._drawn[size] = LayoutTable(forms, points), True


def _candidate_layouts(shape: Shape, size: int) -> Iterator[Points]:
    """Yield a shape's tidy layouts. Wings are listed here, since the simulator varies them only when it is sloppy."""
    if size == 1:
        yield np.zeros(1, np.complex128)
    elif shape.layouts:
        yield from shape.layouts(size)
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


REVIEW_EVERY_S, REVIEW_CLOSING_S, REVIEWED_UNITS = 1.0, 0.35, 64
"""Seats are reviewed this often, and while the squad closes on them. A larger squad waits longer in proportion."""

RESEATING_TURN = math.radians(40)
"""A squad that turns this far between two reviews is seated afresh."""

SEATED_SPACINGS, SEATED_LOSS = 0.8, 0.08
"""While everyone is this near their slot, and the mean loss is this low, no other seating is looked for."""

CLOSING_SHARE, KEPT_SHARE = 0.02, 0.1
"""A squad that closes this share of its way to an order's slots in a second is left to finish. One that has come to
rest at a spacing which differs by this share, or by less if it is large, has chosen that spacing."""

FILLED_LOSS = 0.4
"""The loss that a layout in ranks must make up for, since one of so many will suit any squad a little."""

FORMED_LOSS, NEAT_LOSS = 0.25, 0.05
"""With a mean loss below the first, the squad is standing in the shape, and below the second it stands neatly."""

LEAST_SAVING, PATIENCE = 0.55, 1.0
"""Another seating takes over once the loss that it saves, less `LEAST_SAVING` at each review, adds up to `PATIENCE`.
A neat one need save less, and seats that the squad has never stood in get no patience."""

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
        changed = not kept or step.restarted or formation != plan.formation or step.mirrored != plan.mirrored
        watched, was_ordered = ordered or watch_all, plan.ordered
        afresh = _update_plan(plan, step, formation, ordered, changed)
        squad.news = ordered != was_ordered or (afresh and watched)
        wait = (REVIEW_CLOSING_S if plan.closing else REVIEW_EVERY_S) * max(1.0, count / REVIEWED_UNITS)
        if formation != NO_LABEL and (afresh or step.changed or (step.moved and step.ts - plan.reviewed >= wait)):
            _review_seating(plan, seats[first : first + count], layouts, step, afresh, in_shape)
            plan.reviewed, plan.reviewed_facing, step.moved = step.ts, plan.facing, True
        step.ranks, step.files = (plan.ranks, plan.files) if formation == label else (np.int32(0), np.int32(0))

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
def _update_plan(plan: Record, step: Record, formation: int, ordered: bool, changed: bool) -> bool:
    """Take in a tick, and return whether to seat the squad afresh. The slots turn only while it travels, or as told."""
    ours, given = plan.terms, step.terms
    changed = changed or given.ranks != ours.ranks
    afresh = changed or given.leader != ours.leader or (plan.heading == 0 and step.heading != 0)
    if step.restarted or not plan.ordered:
        plan.kept_spacing = 0.0
    plan.formation, plan.count, plan.ordered, plan.filled = formation, step.count, ordered, plan.filled and not changed
    plan.heading, plan.mirrored = step.heading, step.mirrored
    ours.spacing, ours.ranks, ours.facing, ours.leader = given.spacing, given.ranks, given.facing, given.leader
    if given.spacing:
        plan.spacing = plan.kept_spacing = given.spacing
        plan.stretch = 0.0
    if given.facing != 0:
        plan.facing, plan.turn = given.facing, 0.0
    elif step.moving and step.heading != 0:
        plan.facing = step.heading
    has_turned = (plan.facing * plan.reviewed_facing.conjugate()).real < math.cos(RESEATING_TURN)
    return bool(afresh or (has_turned and formation != NO_LABEL))


@inner
def _review_seating(
    plan: Record, seats: Records, table: LayoutTable, step: Record, afresh: bool, in_shape: bool
) -> None:
    """Keep the seats, unless the squad has come to stand in the shape in some other way."""
    form, count, agrees = table.forms[plan.formation, plan.count], plan.count, step.label == plan.formation
    places, points, counted = _to_squad_frame(seats, plan.facing, plan.mirrored)
    formed, current = _formed_loss(counted), _load_transform(plan)
    if not afresh:
        current, is_seated = _follow_squad(plan, form, places, points, counted, step.ts)
        if is_seated or plan.closing:
            plan.cusum = 0.0
            return

    layouts = table.points[form.first : form.first + form.layouts * count]
    if plan.terms.ranks and form.filling in (WIDE, DEEP):
        layouts = stand_in_ranks(count, -(-count // plan.terms.ranks), 0, 0, 0.0, 0.0)
        layouts -= centroid(layouts)
    spacing = max(form.closest_m, min(form.widest_m, median_spacing(places, counted) if count > 1 else 0.0))
    in_huddle = step.label < len(table.forms) and table.forms[step.label, count].huddle
    bearings = BEARINGS if afresh or count <= REVIEWED_UNITS else 1
    # A crowd can be taken for ranks of any kind, so unless the label agrees it must stand in them neatly, but for one.
    most = math.inf if agrees or plan.filled else 1 + NEAT_LOSS * count if not in_huddle else 0.0
    facing, best, transform, least, filled = _search_facings(plan, seats, layouts, form, spacing, most, bearings)
    if not afresh:
        loss = total_loss(places, points, counted, current, max(spacing, plan.filled * current.spacing))
        saved = loss - least + FILLED_LOSS * (plan.filled - filled) - LEAST_SAVING * min(1, least / count / NEAT_LOSS)
        plan.cusum = max(0.0, plan.cusum + saved) if least < formed else 0.0
        if plan.cusum <= (PATIENCE if plan.proven else 0.1):
            return

    if plan.kept_spacing == 0:  # a squad takes the spacing that it has into the formation that it is told to take
        rally_m = max(form.closest_m, RALLY_SPACING_M[0], min(RALLY_SPACING_M[1], spacing))
        plan.kept_spacing = transform.spacing if agrees and least < formed else spacing if in_shape else rally_m
    plan.kept_spacing = plan.terms.spacing or max(form.closest_m, min(form.widest_m, plan.kept_spacing))
    places, _, _ = _to_squad_frame(seats, facing, plan.mirrored)
    if least >= formed:
        centre, filled = median_point(places, counted, np.empty(count)), plan.filled
        transform = Transform(centre, plan.kept_spacing, 0.0, 0.0, 0.0)
        best = match_units(places, points if filled else layouts[:count], counted, transform, True)
    _put_leader_in_front(best, _find_leader(plan, seats))
    plan.facing, plan.filled, plan.cusum, plan.closing, plan.to_go_m = facing, filled, 0.0, plan.ordered, math.inf
    plan.proven = _furthest(places, best, counted, transform) < SEATED_SPACINGS
    _store_transform(plan, transform, form)
    _store_ranks(plan, form, best, counted, least < formed)
    for i in range(count):
        seats[i].point = best[i]


@inner
def _follow_squad(
    plan: Record, form: Record, places: Points, points: Points, counted: Flags, ts: float
) -> tuple[Transform, bool]:
    """Fit the seats that the squad has, and note how it stands in them. Return the fit, and whether it is close."""
    fitted = fit_transform(places, points, counted, _load_transform(plan), _give_of(plan, form))
    square, to_go_m = _square_up(plan, fitted, places, points, counted), 0.0
    for i in range(len(places)):
        to_go_m += counted[i] * length(places[i] - slot_at(square, points[i]))
    plan.closing = plan.ordered and to_go_m < plan.to_go_m * (1 - CLOSING_SHARE * (ts - plan.reviewed))
    plan.to_go_m = to_go_m
    loss = total_loss(places, points, counted, fitted, fitted.spacing)
    if loss < _formed_loss(counted):
        _store_transform(plan, fitted, form)
        if not plan.closing and abs(plan.spacing - plan.kept_spacing) > plan.spacing * min(KEPT_SHARE, 1 / len(places)):
            plan.kept_spacing = plan.spacing
    _store_ranks(plan, form, points, counted, loss < _formed_loss(counted))
    is_near = _furthest(places, points, counted, fitted) < SEATED_SPACINGS
    plan.proven |= is_near
    return fitted, is_near and loss < SEATED_LOSS * count_flags(counted)


@inner
def _formed_loss(counted: Flags) -> float:
    """Return the most loss at which a squad stands in a shape. Even four may have one stray, if the rest are neat."""
    count = count_flags(counted)
    return max(FORMED_LOSS * count, (count > MIN_UNITS) * (1 + NEAT_LOSS * count))


@inner
def _furthest(places: Points, points: Points, counted: Flags, transform: Transform) -> float:
    """Return how many spacings the furthest member of the body is from their slot."""
    metres = 0.0
    for i in range(len(places)):
        metres = max(metres, counted[i] * length(places[i] - slot_at(transform, points[i])))
    return metres / transform.spacing


@inner
def _search_facings(
    plan: Record, seats: Records, layouts: Points, form: Record, spacing: float, most: float, bearings: int
) -> tuple[complex, Points, Transform, float, bool]:
    """Return the best facing, what `search_layouts` finds for it, and whether that is in ranks.

    A facing that is given or known is the only one tried. Ranks count only with a loss under `most`.
    """
    known, give = plan.terms.facing if plan.terms.facing != 0 else plan.heading, Give(True, True, form.bends)
    best = 0j, layouts, Transform(0j, spacing, 0.0, 0.0, 0.0), math.inf, False
    for bearing in range(bearings if known == 0 else 1):
        guess = 1j * cmath.exp(2j * math.pi * bearing / BEARINGS) if bearings > 1 else plan.facing
        facing = known if known != 0 else guess
        places, _, counted = _to_squad_frame(seats, facing, plan.mirrored)
        points, transform, total = search_layouts(places, layouts, counted, spacing, give)
        if total < best[3] + FILLED_LOSS * best[4] - 1e-6:
            best = facing, points, transform, total, False
        most = min(most, best[3] - FILLED_LOSS * (not best[4]))
        if form.filling == UNFILLED or plan.count <= MIN_UNITS or most <= 0:
            continue
        skew = measure_skew(places, spacing)
        squared_up = places * skew.conjugate()
        layout = find_ranks(squared_up, counted, spacing, form.filling, plan.terms.ranks, most + FILLED_LOSS)
        if len(layout):
            points, transform, _ = search_layouts(squared_up, layout, counted, spacing, give)
            turned = complex(transform.spacing, transform.turn) * skew
            transform = Transform(0j, turned.real, turned.imag, transform.stretch, transform.bend)
            transform = fit_transform(places, points, counted, transform, give)
            total = total_loss(places, points, counted, transform, max(spacing, transform.spacing))
            if total < most:
                best = facing, points, transform, total, True
    return best


@inner
def _find_leader(plan: Record, seats: Records) -> int:
    return find_unit(seats, plan.terms.leader, 0) if plan.terms.leader else -1


@inner
def _put_leader_in_front(points: Points, leader: int) -> None:
    """Swap the leader's point for the nearest of the front rank."""
    front = leader
    for i in range(len(points) if leader >= 0 else 0):
        is_nearer = length(points[i] - points[leader]) < length(points[front] - points[leader])
        if points[i].real > points[front].real or (points[i].real == points[front].real and is_nearer):
            front = i
    points[leader], points[front] = points[front], points[leader]


@inner
def _place_squad(plan: Record, seats: Records, forms: Records, squad: Record, units: Records) -> None:
    squad.formation, squad.heading, squad.fit, squad.ordered = plan.formation, plan.heading, 0.0, plan.ordered
    for i in range(len(seats)):
        units[i].detached = seats[i].detached
    if plan.formation == NO_LABEL:
        return
    form, leader = forms[plan.formation, plan.count], _find_leader(plan, seats)
    places, points, counted = _to_squad_frame(seats, plan.facing, plan.mirrored)
    fitted = fit_transform(places, points, counted, _load_transform(plan), _give_of(plan, form))
    shown = _square_up(plan, fitted, places, points, counted)
    shown_shift = places[leader] - slot_at(shown, points[leader]) if leader >= 0 else 0j
    fitted_shift = places[leader] - slot_at(fitted, points[leader]) if leader >= 0 else 0j
    allowed_m = max(form.leeway * fitted.spacing, form.leeway_m)
    for i in range(len(seats)):
        to_go = slot_at(shown, points[i]) + shown_shift - places[i]
        units[i].slot = seats[i].position + plan.facing * (to_go if plan.mirrored else to_go.conjugate())
        # Nobody is to blame for a wheel or a bend that the whole squad makes.
        astray = min(length(to_go), length(slot_at(fitted, points[i]) + fitted_shift - places[i]))
        units[i].off_m, units[i].out = length(to_go), astray > allowed_m
        squad.fit += math.exp(-((OUT_SPACINGS * length(to_go) / allowed_m) ** 2)) / len(seats)


@inner
def _square_up(plan: Record, fitted: Transform, places: Points, points: Points, counted: Flags) -> Transform:
    """Return where the slots lie: as they were fitted, or under an order square about the middle of all but strays.

    The members' ways to those slots add up to nothing, so that steering by them does not turn the squad.
    """
    if not plan.ordered:
        return fitted
    square, misses = Transform(fitted.centre, plan.kept_spacing, 0.0, 0.0, 0.0), np.empty(len(places))
    for i in range(len(places)):
        misses[i] = length(places[i] - slot_at(square, points[i])) if counted[i] else 0.0
    stray_m, total, weights = max(1.3 * plan.kept_spacing, 4 * median(misses)), 0j, 1e-30
    for i in range(len(places)):
        miss = places[i] - slot_at(square, points[i])
        weight = counted[i] / (1 + (length(miss) / stray_m) ** 8)
        total, weights = total + weight * miss, weights + weight
    return Transform(fitted.centre + total * (1 / weights), plan.kept_spacing, 0.0, 0.0, 0.0)


@inner
def _give_of(plan: Record, form: Record) -> Give:
    return Give(plan.terms.spacing == 0, plan.terms.facing == 0, form.bends)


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
    plan.spacing = plan.terms.spacing or max(form.closest_m, min(form.widest_m, transform.spacing))
    give = _give_of(plan, form)
    plan.turn, plan.stretch, plan.bend = give.turn * transform.turn, give.spacing * transform.stretch, transform.bend


@inner
def _store_ranks(plan: Record, form: Record, points: Points, counted: Flags, is_formed: bool) -> None:
    has_ranks = is_formed and (plan.filled or form.filling in (WIDE, DEEP))
    plan.ranks, plan.files = count_ranks(points, counted) if has_ranks else (0, 0)
