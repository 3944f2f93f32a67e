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
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, pairwise
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations import arrays, fitting, ranks
from squadsense_models.formations.arrays import Record, Records, clamp, distances_from
from squadsense_models.formations.fitting import Give, Seating, Transform, fit_transform, misses_of, total_loss
from squadsense_models.formations.layouts import LearnedShape
from squadsense_models.formations.shapes import MOST_LAYOUTS, OUT_SPACINGS, Shape
from squadsense_models.formations.tracking import NO_LABEL, TERMS, UNSETTLED_RATE, Pools
from squadsense_models.formations.window import HUDDLE_RADIUS_M, MIN_UNITS, find_unit
from squadsense_models.records import Heading, Slot
from squadsense_models.ticks import Indices

PLAN = np.dtype(
    [
        ("formation", "<i8"),  # the label whose slots these are
        ("count", "<i8"),
        ("ordered", "?"),
        ("heading", "<c16"),  # as of the latest tick, or 0
        ("facing", "<c16"),  # of the slots
        ("spacing", "<f8"),
        ("turn", "<f8"),
        ("stretch", "<f8"),
        ("bend", "<f8"),
        ("reviewed", "<f8"),
        ("cusum", "<f8"),  # Page's cumulative sum of what another seating would save
        ("mirrored", "?"),
        ("terms", TERMS),
        ("kept_spacing", "<f8"),  # of an order's slots
        ("reviewed_facing", "<c16"),
        ("to_go_m", "<f8"),  # how far the members were from an order's slots at the last review, on average
        ("closing", "?"),  # and that was less than the time before
        ("filled", "?"),  # the layout is more than one unit thick
        ("proven", "?"),  # everyone has been near their slot since the seats were given
        ("ranks", "<i2"),  # 0, like `files`, unless the body stood in its seats at the last review
        ("files", "<i2"),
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
        return cls(np.zeros(len(starts) - 1, PLACED_SQUAD), np.zeros(starts[-1], PLACED_UNIT), np.array(starts))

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


FORM = np.dtype(
    [
        ("first", "<i8"),  # among all layouts' points, where this one's follow one another
        ("layouts", "<i8"),  # 0 for a label that is no shape
        ("closest_m", "<f8"),
        ("widest_m", "<f8"),
        ("leeway", "<f8"),
        ("filling", "<i8"),
        ("bends", "?"),
        ("huddle", "?"),
        ("guessed", "?"),
    ],
    align=True,
)
"""A `shapes.Form`, for compiled code."""


class Layouts:
    """A `FORM` for each size and label, and all their layouts' points. A size is drawn when a squad first has it."""

    def __init__(self, labels: Sequence[str], shapes: Mapping[str, Shape | LearnedShape]) -> None:
        self._shapes = {n: shapes[label] for n, label in enumerate(labels) if label in shapes}
        self.formations: dict[str | None, int] = {labels[n]: n for n in self._shapes}
        """The index of each label that has a shape, and so can be ordered."""
        self._forms, self._points, self._sizes = np.zeros((1, len(labels)), FORM), np.empty(0, np.complex128), {0}

    def table_for(self, sizes: Indices) -> tuple[Records, Points]:
        """Return the forms and the points, for at least these sizes."""
        for size in set(np.bincount(sizes).nonzero()[0].tolist()) - self._sizes:
            self._forms = arrays.enlarge(self._forms, size + 1)
            for label, shape in self._shapes.items():
                drawn, spacing_m, *habits = shape.form(size)
                distinct: dict[frozenset[complex], Points] = {}
                for layout in (layout - layout.mean() for layout in drawn):
                    distinct.setdefault(frozenset(layout.round(3).tolist()), layout)
                layouts = [*distinct.values()][:MOST_LAYOUTS]
                self._forms[size, label] = len(self._points), len(layouts), *spacing_m, *habits
                self._points = np.concatenate([self._points, *layouts])
            self._sizes.add(size)
        return self._forms, self._points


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


class Frame(NamedTuple):
    """A squad's members as it faces, with the main body first. `leader` is an index among them, or -1."""

    seat_of: Indices
    places: Points
    body: Points
    """The places that a fit counts, which are all of them if the main body is too small."""
    points: Points
    leader: int


@compiled
def seat_ticks(
    plans: Records,
    pools: Pools,
    layouts: tuple[Records, Points],
    steps: Records,
    sightings: Records,
    watch_all: bool,
    placements: Placements,
) -> None:
    """Update each tick's seating, and fill in its placement if its label changed or its squad is watched.

    A squad that has an order is always watched.
    """
    # An array that is sliced or passed on costs a reference count, so most ticks get through here with neither.
    (blocks, _, _, seats), (squads, units, _), forms = pools, placements, layouts[0]
    for i in range(len(steps)):
        step, squad = steps[i], squads[i]
        plan, first, start, count = plans[step.row], blocks[step.row].start, step.start, step.count
        same = plan.count == count
        for n in range(count):
            same = same and seats[first + n].key == sightings[start + n].key
        squad.formation, squad.heading = NO_LABEL, step.heading
        if step.stale:
            if same:
                _place_squad(plan, seats[first : first + count], forms, squad, units[start:])
            continue

        kept = same or _reorder_seats(seats[first : first + count], plan.count, sightings[start : start + count])
        for n in range(count):
            seat, seen = seats[first + n], sightings[start + n]
            seat.position, seat.detached = seen.position, seen.detached
        ordered, label = step.order != NO_LABEL and count > 0, step.label
        in_shape = label < forms.shape[1] and forms[count, label].layouts > 0 and not forms[count, label].huddle
        formation = step.order if ordered else label if in_shape else NO_LABEL
        changed = not kept or step.restarted or formation != plan.formation or step.mirrored != plan.mirrored
        watched, was_ordered = ordered or watch_all, plan.ordered
        afresh = _update_plan(plan, step, formation, ordered, changed)
        squad.news = ordered != was_ordered or (afresh and watched)
        wait = (REVIEW_CLOSING_S if plan.closing else REVIEW_EVERY_S) * max(1.0, count / REVIEWED_UNITS)
        if formation != NO_LABEL and (afresh or step.changed or (step.moved and step.ts - plan.reviewed >= wait)):
            _review_seating(plan, seats[first : first + count], layouts, step, afresh, in_shape)
            plan.reviewed, plan.reviewed_facing, step.moved = step.ts, plan.facing, True
        if formation == label:
            step.ranks, step.files = plan.ranks, plan.files

        if watched or step.changed:
            _place_squad(plan, seats[first : first + count], forms, squad, units[start:])
        for n in range(count if watched or squad.news else 0):
            squad.news |= seats[first + n].out != units[start + n].out
            seats[first + n].out = watched and units[start + n].out


@compiled
def place_rows(plans: Records, pools: Pools, forms: Records, rows: Indices, placements: Placements) -> None:
    """Fill in the placements of these rows, as of their latest ticks."""
    (blocks, _, _, seats), (squads, units, starts) = pools, placements
    for i, row in enumerate(rows):
        _place_squad(plans[row], seats[blocks[row].start :][: plans[row].count], forms, squads[i], units[starts[i] :])


@inner
def _reorder_seats(seats: Records, count: int, sightings: Records) -> bool:
    """Put the seats in the order of a tick. Return whether they are the same members' seats."""
    before, found = np.empty(len(seats), SEAT), 0
    arrays.copy_rows(seats, before)
    for i in range(count if count == len(seats) else 0):
        row = find_unit(before, sightings[i].key, i)
        if row >= 0:
            seats[i], found = before[row], found + 1
    for i in range(0 if found == len(seats) else len(seats)):
        seats[i].key, seats[i].point, seats[i].out = sightings[i].key, 0j, False
    return found == len(seats) == count


@inner
def _update_plan(plan: Record, step: Record, formation: int, ordered: bool, changed: bool) -> bool:
    """Take in a tick, and return whether to seat the squad afresh. The slots turn only while it travels, or as told."""
    given = step.terms
    changed = changed or given.ranks != plan.terms.ranks
    afresh = changed or given.leader != plan.terms.leader or (plan.heading == 0 and step.heading != 0)
    if step.restarted or not plan.ordered:
        plan.kept_spacing = 0.0
    plan.formation, plan.count, plan.ordered, plan.filled = formation, step.count, ordered, plan.filled and not changed
    plan.heading, plan.mirrored, plan.terms = step.heading, step.mirrored, given
    if given.spacing:
        plan.spacing, plan.kept_spacing, plan.stretch = given.spacing, given.spacing, 0.0
    if given.facing != 0:
        plan.facing, plan.turn = given.facing, 0.0
    elif step.moving and step.heading != 0:
        plan.facing = step.heading
    has_turned = (plan.facing * plan.reviewed_facing.conjugate()).real < math.cos(RESEATING_TURN)
    return bool(afresh or (has_turned and formation != NO_LABEL))


@inner
def _review_seating(
    plan: Record, seats: Records, table: tuple[Records, Points], step: Record, afresh: bool, in_shape: bool
) -> None:
    """Keep the seats, unless the squad has come to stand in the shape in some other way."""
    (forms, all_points), count, agrees = table, plan.count, step.label == plan.formation
    form, squad, current = forms[count, plan.formation], _to_frame(plan, seats, plan.facing), _load_transform(plan)
    size, formed = len(squad.body), _formed_loss(len(squad.body))
    if not afresh:
        current, is_seated = _follow_squad(plan, form, squad, step.ts)
        if is_seated or plan.closing:
            plan.cusum = 0.0
            return
        if not plan.ordered and step.passing and step.reforming > UNSETTLED_RATE:  # no seating would last
            return

    layouts = all_points[form.first : form.first + form.layouts * count]
    if plan.terms.ranks and form.filling in (ranks.WIDE, ranks.DEEP):
        layouts = arrays.centred(ranks.stand_in_ranks(count, -(-count // plan.terms.ranks), 0, 0, 0.0, 0.0), 1 + 0j)
    spacing = clamp(fitting.median_spacing(squad.body), form.closest_m, form.widest_m)
    in_huddle = step.label < forms.shape[1] and forms[count, step.label].huddle
    bearings = BEARINGS if afresh or count <= REVIEWED_UNITS else 1
    # A crowd can be taken for ranks of any kind, so unless the label agrees it must stand in them neatly, but for one.
    most = formed if agrees or plan.filled else 1 + NEAT_LOSS * count if not in_huddle else 0.0
    facing, (points, transform, least), filled = _search_facings(plan, seats, layouts, form, spacing, most, bearings)
    if not afresh:
        loss = total_loss(squad.body, squad.points, current, max(spacing, plan.filled * current.spacing))
        saved = loss - least + FILLED_LOSS * (plan.filled - filled) - LEAST_SAVING * min(1, least / count / NEAT_LOSS)
        plan.cusum = max(0.0, plan.cusum + saved) if least < formed else 0.0
        if plan.cusum <= (PATIENCE if plan.proven else 0.1):
            return

    if plan.kept_spacing == 0:  # a squad takes the spacing that it has into the formation that it is told to take
        rally_m = clamp(spacing, *RALLY_SPACING_M)
        plan.kept_spacing = transform.spacing if agrees and least < formed else spacing if in_shape else rally_m
    plan.kept_spacing = plan.terms.spacing or clamp(plan.kept_spacing, form.closest_m, form.widest_m)
    squad = _to_frame(plan, seats, facing)
    if least >= formed:
        transform, filled = fitting.tidy(fitting.median_point(squad.body), plan.kept_spacing), plan.filled
        points = fitting.match_units(squad.places, size, squad.points if filled else layouts[:count], transform, True)
    _put_leader_in_front(points, squad.leader)
    plan.facing, plan.filled, plan.cusum, plan.closing, plan.to_go_m = facing, filled, 0.0, plan.ordered, math.inf
    plan.proven = _is_near(squad.body, points, transform)
    _store_transform(plan, transform, form)
    _store_ranks(plan, form, points[:size], least < formed)
    for i in range(count):
        seats[squad.seat_of[i]].point = points[i]


@inner
def _follow_squad(plan: Record, form: Record, squad: Frame, ts: float) -> tuple[Transform, bool]:
    """Fit the seats that the squad has, and note how it stands in them. Return the fit, and whether it is close."""
    body, points, size = squad.body, squad.points, len(squad.body)
    fitted, shown = _lay_slots(plan, form, squad)
    to_go_m = distances_from(0j, misses_of(body, points, shown))[0]
    plan.closing = plan.ordered and to_go_m < plan.to_go_m * (1 - CLOSING_SHARE * (ts - plan.reviewed))
    plan.to_go_m = to_go_m
    loss, is_near = total_loss(body, points, fitted, fitted.spacing), _is_near(body, points, fitted)
    if loss < _formed_loss(size):
        _store_transform(plan, fitted, form)
        if not plan.closing and abs(plan.spacing - plan.kept_spacing) > plan.spacing * min(KEPT_SHARE, 1 / plan.count):
            plan.kept_spacing = plan.spacing
    _store_ranks(plan, form, points[:size], loss < _formed_loss(size))
    plan.proven |= is_near
    return fitted, is_near and loss < SEATED_LOSS * size


@inner
def _formed_loss(size: int) -> float:
    """Return the most loss at which a body stands in a shape. Even four may have one stray, if the rest are neat."""
    return max(FORMED_LOSS * size, (size > MIN_UNITS) * (1 + NEAT_LOSS * size))


@inner
def _is_near(body: Points, points: Points, transform: Transform) -> bool:
    return distances_from(0j, misses_of(body, points, transform))[2] < SEATED_SPACINGS * transform.spacing


@inner
def _search_facings(
    plan: Record, seats: Records, layouts: Points, form: Record, spacing: float, most: float, bearings: int
) -> tuple[complex, Seating, bool]:
    """Return the best facing, its seating, and whether that is in ranks.

    A facing that is given or known is the only one tried. Ranks count only with a loss under `most`.
    """
    known, give = plan.terms.facing if plan.terms.facing != 0 else plan.heading, Give(True, True, form.bends)
    best_facing, best, filled = 0j, Seating(layouts, fitting.tidy(0j, spacing), math.inf), False
    for bearing in range(bearings if known == 0 else 1):
        guess = 1j * cmath.exp(2j * math.pi * bearing / BEARINGS) if bearings > 1 else plan.facing
        facing = known if known != 0 else guess
        _, places, body, _, _ = _to_frame(plan, seats, facing)
        seating = fitting.search_layouts(places, len(body), layouts, spacing, give)
        if seating.loss < best.loss + FILLED_LOSS * filled - 1e-6:
            best_facing, best, filled = facing, seating, False
        most = min(most, best.loss - FILLED_LOSS * (not filled))
        if form.filling == ranks.UNFILLED or plan.count <= MIN_UNITS or most <= 0:
            continue
        skew = ranks.measure_skew(places, spacing)
        squared_up = arrays.centred(places, skew.conjugate() / spacing)
        layout = ranks.find_ranks(squared_up, len(body), form.filling, plan.terms.ranks, most + FILLED_LOSS)
        if len(layout):
            points, found, _ = fitting.search_layouts(squared_up, len(body), layout, 1.0, give)
            turned = spacing * complex(found.spacing, found.turn) * skew
            start = Transform(0j, turned.real, turned.imag, spacing * found.stretch, spacing * found.bend)
            transform = fit_transform(body, points, start, give)
            loss = total_loss(body, points, transform, max(spacing, transform.spacing))
            if loss < most:
                best_facing, best, filled = facing, Seating(points, transform, loss), True
    return best_facing, best, filled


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
def _place_squad(plan: Record, seats: Records, forms: Records, placed: Record, units: Records) -> None:
    placed.formation, placed.heading, placed.fit, placed.ordered = plan.formation, plan.heading, 0.0, plan.ordered
    for i in range(len(seats)):
        units[i].detached = seats[i].detached
    if plan.formation == NO_LABEL:
        return
    form, squad = forms[plan.count, plan.formation], _to_frame(plan, seats, plan.facing)
    fitted, shown = _lay_slots(plan, form, squad)
    misses, astray = misses_of(squad.places, squad.points, shown), misses_of(squad.places, squad.points, fitted)
    leaders_miss, leaders_stray = (misses[squad.leader], astray[squad.leader]) if squad.leader >= 0 else (0j, 0j)
    allowed_m = max(form.leeway * fitted.spacing, HUDDLE_RADIUS_M * math.sqrt(plan.count) if form.huddle else 1.0)
    apart_m = max(allowed_m, form.leeway * fitting.median_spacing(squad.body)) if form.guessed else 0.0
    for i, seat in enumerate(squad.seat_of):
        unit, to_go = units[seat], leaders_miss - misses[i]
        unit.slot = seats[seat].position + plan.facing * (to_go if plan.mirrored else to_go.conjugate())
        # Nobody is to blame for a wheel or a bend that the whole squad makes.
        unit.off_m, unit.out = length(to_go), min(length(to_go), length(leaders_stray - astray[i])) > allowed_m
        if unit.out and form.guessed and not seats[seat].detached:
            unit.out = fitting.nearest_squared(squad.places, squad.places[i], i) > apart_m**2
        placed.fit += math.exp(-((OUT_SPACINGS * length(to_go) / allowed_m) ** 2)) / len(seats)


@inner
def _lay_slots(plan: Record, form: Record, squad: Frame) -> tuple[Transform, Transform]:
    """Return the fit, and where the slots lie: as fitted, or under an order square about the middle of all but strays.

    The members' ways to those slots add up to nothing, so that steering by them does not turn the squad.
    """
    give = Give(plan.terms.spacing == 0, plan.terms.facing == 0, form.bends)
    fitted = fit_transform(squad.body, squad.points, _load_transform(plan), give)
    if not plan.ordered:
        return fitted, fitted
    misses = misses_of(squad.body, squad.points, fitting.tidy(fitted.centre, plan.kept_spacing))
    metres, total, weights = np.zeros(plan.count), 0j, 1e-30
    for i in range(len(misses)):
        metres[i] = length(misses[i])
    stray_m = max(1.3 * plan.kept_spacing, 4 * arrays.median(metres))
    for i in range(len(misses)):
        weight = 1 / (1 + (metres[i] / stray_m) ** 8)
        total, weights = total + weight * misses[i], weights + weight
    return fitted, fitting.tidy(fitted.centre + total * (1 / weights), plan.kept_spacing)


@inner
def _to_frame(plan: Record, seats: Records, facing: complex) -> Frame:
    count, size, leader = len(seats), 0, -1
    seat_of, columns = np.empty(count, np.int64), np.empty((2, count), np.complex128)
    for i, seat in enumerate(seats):
        n = count - 1 - (i - size) if seat.detached else size
        place = (seat.position - seats[0].position) * (facing.conjugate() if facing != 0 else 1)
        seat_of[n], columns[0, n], columns[1, n] = i, place if plan.mirrored else place.conjugate(), seat.point
        size, leader = size + (not seat.detached), n if seat.key == plan.terms.leader else leader
    return Frame(seat_of, columns[0], columns[0, : size if size >= MIN_UNITS else count], columns[1], leader)


@inner
def _load_transform(plan: Record) -> Transform:
    return Transform(0j, plan.spacing, plan.turn, plan.stretch, plan.bend)


@inner
def _store_transform(plan: Record, transform: Transform, form: Record) -> None:
    """Keep a fit, but for what the order has given."""
    plan.spacing = plan.terms.spacing or clamp(transform.spacing, form.closest_m, form.widest_m)
    plan.bend = transform.bend
    plan.turn, plan.stretch = (plan.terms.facing == 0) * transform.turn, (plan.terms.spacing == 0) * transform.stretch


@inner
def _store_ranks(plan: Record, form: Record, points: Points, is_formed: bool) -> None:
    has_ranks = is_formed and (plan.filled or form.filling in (ranks.WIDE, ranks.DEEP))
    plan.ranks, plan.files = ranks.count_ranks(points) if has_ranks else (0, 0)
