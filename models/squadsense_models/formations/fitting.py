"""Lays a shape over a squad, so that those who are out of place do not move it.

Everything here is in the squad's own frame, forward + i * right: a unit's `place` in metres, and the `point` of its
slot in spacings. The slot is at

    centre + spacing * point + turn * i * point + stretch * conj(point) + bend * i * forward(point)^2          (1)

and the unknowns minimise the Geman-McClure loss, the sum over units of

    d^2 / (1 + d^2), where d is the unit's distance from its slot in spacings                                  (2)

by reweighted least squares. A unit that is far from its slot has next to no weight. Ridge terms pull towards the tidy
shape at the spacing that it had before, so that is what a scattered squad is given.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import inner, length
from squadsense_models.formations.window import centroid, spread_of

Flags = NDArray[np.bool_]

ROUNDS = 4
"""How many times a fit reweights the units."""

RIDGES = (0.05, 0.12, 0.12, 0.06)
"""The pull on spacing, turn, stretch and bend, as a share of the pull of a squad that is all in place."""

MOST_TURN, MOST_STRETCH, MOST_BEND = 0.45, 0.3, 0.6
"""In spacings. The bend is how far the ends may lie to one side, as a share of their distance from the middle."""

UNUSUAL_LAYOUT = 0.15
"""The loss that any layout but a shape's first must make up for."""

STARTS = (0.0, 1.0, 1.3)
"""A search starts from the whole squad (0), then from its middle at these multiples of the gap between neighbours."""

GOOD_ENOUGH = 0.4
"""With a loss below this nobody is far from their slot, and a search tries no other start."""

ANCHORS = 16
"""The most slots that a search tries for the central unit."""

MATCHED_AT_ONCE = 32
"""Matching takes cubic time, so a larger squad is matched a stretch at a time."""


class Give(NamedTuple):
    """The unknowns of (1) that a fit may change. The stretch goes with the spacing."""

    spacing: bool
    turn: bool
    bend: bool


class Transform(NamedTuple):
    """The unknowns of (1), in metres."""

    centre: complex
    spacing: float
    turn: float
    stretch: float
    bend: float


@inner
def slot_at(transform: Transform, point: complex) -> complex:
    """Return where a point's slot lies, by equation (1)."""
    skewed = complex(transform.spacing, transform.turn) * point + transform.stretch * point.conjugate()
    return transform.centre + skewed + 1j * transform.bend * point.real**2


@inner
def total_loss(places: Points, points: Points, counted: Flags, transform: Transform, spacing: float) -> float:
    """Return equation (2), over the units that are `counted`."""
    total = 0.0
    for i in range(len(places)):
        total += counted[i] * _unit_loss(places[i] - slot_at(transform, points[i]), spacing)
    return total


@inner
def fit_transform(places: Points, points: Points, counted: Flags, before: Transform, give: Give) -> Transform:
    """Fit equation (1), with each unit at its own index in `points`. All but the centre starts from `before`."""
    count, spacing = len(places), before.spacing
    misses, weights, term = np.empty(count, np.complex128), np.empty(count), np.empty(count, np.complex128)
    depth = width = 0.0
    for i in range(count):
        misses[i] = places[i] - slot_at(before, points[i]) + before.centre
        depth, width = max(depth, abs(points[i].real)), max(width, abs(points[i].imag))
    centre = median_point(misses, counted, weights)
    unknowns, tidy = np.array([spacing, before.turn, before.stretch, before.bend]), (spacing, 0.0, 0.0, 0.0)
    # To stretch a single row is only to change its spacing.
    stretch = MOST_STRETCH * (give.spacing and min(depth, width) > 0.1)
    leeways = (0.5 * give.spacing, MOST_TURN * give.turn, stretch, MOST_BEND * give.bend / max(depth, 1.0))
    for i in range(count):
        misses[i] -= centre

    for _ in range(ROUNDS):
        for i in range(count):
            weights[i] = counted[i] * (1 - _unit_loss(misses[i], spacing)) ** 2 + 1e-30
        centre += _subtract_mean(misses, weights)
        for k in range(4):
            if leeways[k] == 0:
                continue
            for i in range(count):
                point = points[i]
                term[i] = (point, 1j * point, point.conjugate(), 1j * point.real**2)[k]
            middle = _subtract_mean(term, weights)
            pull = stiffness = ridge = 1e-12
            for i in range(count):
                pull += weights[i] * (term[i].conjugate() * misses[i]).real
                stiffness += weights[i] * _squared_length(term[i])
                ridge += counted[i] * RIDGES[k] * _squared_length(term[i])
            best = (pull + stiffness * (unknowns[k] - tidy[k])) / (stiffness + ridge)
            step = tidy[k] + max(-leeways[k] * spacing, min(leeways[k] * spacing, best)) - unknowns[k]
            unknowns[k], centre = unknowns[k] + step, centre - step * middle
            for i in range(count):
                misses[i] -= step * term[i]
    return Transform(centre, unknowns[0], unknowns[1], unknowns[2], unknowns[3])


@inner
def search_layouts(
    places: Points, layouts: Points, counted: Flags, spacing: float, give: Give
) -> tuple[Points, Transform, float]:
    """Return each unit's point, the transform and the loss, for the best of `layouts`, which follow one another.

    `spacing` is a first guess, and the unit of the loss. Those who are not `counted` get the slots that are left.
    """
    count = len(places)
    best, best_transform, least = layouts[:count], Transform(0j, spacing, 0.0, 0.0, 0.0), math.inf
    for scale in STARTS:
        for first in range(0, len(layouts), count):
            points = layout = layouts[first : first + count]
            whole = scale == 0
            if whole and count_flags(counted) < count:
                continue
            transform = (
                _start_overlaid(places, layout, spacing)
                if whole
                else _start_anchored(places, layout, counted, scale * spacing)
            )
            for round_ in range(2):
                points = match_units(places, layout, counted, transform, whole and round_ == 0)
                transform = fit_transform(places, points, counted, transform, give)
            total = total_loss(places, points, counted, transform, spacing) + UNUSUAL_LAYOUT * (first > 0)
            if total < least - 1e-9:
                best, best_transform, least = points, transform, total
        if least < GOOD_ENOUGH:
            break
    return best, best_transform, least


@inner
def median_spacing(places: Points, counted: Flags) -> float:
    """Return the median distance to a nearest neighbour, which is infinite for one unit."""
    gaps, found = np.empty(len(places)), 0
    for i in range(len(places)):
        if counted[i]:
            nearest = math.inf
            for j in range(len(places)):
                if counted[j] and j != i:
                    nearest = min(nearest, _squared_length(places[i] - places[j]))
            gaps[found], found = math.sqrt(nearest), found + 1
    return median(gaps[:found])


@inner
def count_flags(flags: Flags) -> int:
    count = 0
    for i in range(len(flags)):
        count += flags[i]
    return count


@inner
def _start_overlaid(places: Points, layout: Points, spacing: float) -> Transform:
    """Give the layout the squad's centre and spread, which suits a squad with no strays."""
    scale = spread_of(places) / spread_of(layout) if len(places) > 1 else spacing
    return Transform(centroid(places), max(spacing / 2, min(2 * spacing, scale)), 0.0, 0.0, 0.0)


@inner
def _start_anchored(places: Points, layout: Points, counted: Flags, spacing: float) -> Transform:
    """Put the most central unit in whichever slot leaves the fewest slots empty. Strays cannot spoil this start."""
    count = len(places)
    middle, central = median_point(places, counted, np.empty(count)), -1
    for i in range(count):
        if counted[i] and (
            central < 0 or _squared_length(places[i] - middle) < _squared_length(places[central] - middle)
        ):
            central = i
    best, least = middle, math.inf
    sample = layout[:: 1 + count // MATCHED_AT_ONCE]
    slots = np.empty(len(sample), np.complex128)
    for anchor in layout[:: 1 + count // ANCHORS]:
        centre = places[central] - spacing * anchor
        for i in range(len(sample)):
            slots[i] = centre + spacing * sample[i]
        empty = count_empty_slots(slots, places, counted, spacing)
        if empty < least:
            best, least = centre, empty
    return Transform(best, spacing, 0.0, 0.0, 0.0)


@inner
def count_empty_slots(slots: Points, places: Points, counted: Flags, spacing: float) -> float:
    """Return equation (2) for each slot and the unit that is nearest to it."""
    total = 0.0
    for slot in slots:
        nearest = math.inf
        for i in range(len(places)):
            nearest = min(nearest, _squared_length(places[i] - slot) if counted[i] else math.inf)
        total += nearest / (spacing**2 + nearest)
    return total


@inner
def match_units(places: Points, layout: Points, counted: Flags, transform: Transform, in_order: bool) -> Points:
    """Return each unit's point in the cheapest matching.

    With `in_order` the cost is the squared distance, which keeps units in their order. Otherwise it is the loss, under
    which a stray takes the empty slot and nobody moves up.
    """
    count = len(places)
    points, at = np.empty(count, np.complex128), np.empty(count, np.complex128)
    seated, taken, axis = np.zeros(count, np.bool_), np.zeros(count, np.bool_), 0j
    for slot in range(count):
        at[slot], axis = slot_at(transform, layout[slot]), axis + layout[slot] ** 2
        for i in range(count if count > MATCHED_AT_ONCE and not in_order else 0):
            if _squared_length(places[i] - at[slot]) < transform.spacing**2 / 4 and not seated[i]:
                points[i], seated[i], taken[slot] = layout[slot], True, True
                break
    axis = 1 + 0j if axis.real > 0 else 1j  # the longer
    all_units, all_slots = _order_along(axis, places, seated), _order_along(axis, at, taken)
    for first in range(0, len(all_units), MATCHED_AT_ONCE):
        units, slots = all_units[first : first + MATCHED_AT_ONCE], all_slots[first : first + MATCHED_AT_ONCE]
        costs = np.empty((len(units), len(units)))
        for row, slot in enumerate(slots):
            for column, i in enumerate(units):
                distance = length(places[i] - at[slot]) / transform.spacing
                cost = distance**2 if in_order else distance**2 / (1 + distance**2) + 0.05 * distance
                costs[row, column] = cost if counted[i] else 1e-3 * cost
        for column, row in enumerate(_solve_assignment(costs)):
            points[units[column]] = layout[slots[row]]
    return points


@inner
def _order_along(axis: complex, points: Points, left_out: Flags) -> NDArray[np.int64]:
    """Return the indices of the points that are not `left_out`, in their order along an axis."""
    order, found = np.empty(len(points), np.int64), 0
    for i in range(len(points)):
        if not left_out[i]:
            j, found = found, found + 1
            while j > 0 and ((points[order[j - 1]] - points[i]) * axis.conjugate()).real > 0:
                order[j], j = order[j - 1], j - 1
            order[j] = i
    return order[:found]


@inner
def _squared_length(vector: complex) -> float:
    return vector.real * vector.real + vector.imag * vector.imag


@inner
def _unit_loss(miss: complex, spacing: float) -> float:
    return _squared_length(miss) / (spacing**2 + _squared_length(miss))


@inner
def _subtract_mean(values: Points, weights: NDArray[np.float64]) -> complex:
    total, weight = 0j, 0.0
    for i in range(len(values)):
        total, weight = total + weights[i] * values[i], weight + weights[i]
    mean = total * (1 / weight)
    for i in range(len(values)):
        values[i] -= mean
    return mean


@inner
def median_point(points: Points, counted: Flags, scratch: NDArray[np.float64]) -> complex:
    """Return the median along each axis."""
    middle = 0j
    for axis in (1 + 0j, 1j):
        found = 0
        for i in range(len(points)):
            if counted[i]:
                scratch[found], found = (points[i] * axis.conjugate()).real, found + 1
        middle += axis * median(scratch[:found])
    return middle


@inner
def median(values: NDArray[np.float64]) -> float:
    """Return the median, and leave the values sorted."""
    sort(values)
    return float(values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2


@inner
def sort(values: NDArray[np.float64]) -> None:
    """Sort in place, by Shell's method. numba's own sort takes seconds to compile, and is slower for so few."""
    for gap in (57, 23, 10, 1):
        for i in range(gap, len(values)):
            while i >= gap and values[i] < values[i - gap]:
                values[i], values[i - gap] = values[i - gap], values[i]
                i -= gap


@inner
def _solve_assignment(costs: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return each column's row in the cheapest matching of a square matrix of finite costs: the Hungarian method.

    Each row in turn is matched along the shortest augmenting path, which starts from a spare column at the end.
    Compiled code cannot call SciPy's solver.
    """
    size = len(costs)
    row_of, came_from = np.full(size + 1, -1), np.empty(size + 1, np.int64)
    row_price, column_price = np.zeros(size), np.zeros(size + 1)
    shortest, reached = np.empty(size + 1), np.empty(size + 1, np.bool_)
    for new_row in range(size):
        column, row_of[size] = size, new_row
        shortest[:], reached[:] = math.inf, False
        while row_of[column] >= 0:
            row, nearest, reached[column] = row_of[column], -1, True
            for other in range(size):
                if not reached[other]:
                    reduced = costs[row, other] - row_price[row] - column_price[other]
                    if reduced < shortest[other]:
                        shortest[other], came_from[other] = reduced, column
                    if nearest < 0 or shortest[other] < shortest[nearest]:
                        nearest = other
            step, column = shortest[nearest], nearest
            for other in range(size + 1):
                if reached[other]:
                    row_price[row_of[other]] += step
                    column_price[other] -= step
                else:
                    shortest[other] -= step
        while column != size:
            row_of[column], column = row_of[came_from[column]], came_from[column]
    return row_of[:size]
