"""Lays a shape over a squad, so that those who are out of place do not move it.

Everything here is in the squad's own frame, forward + i * right: a unit's `place` in metres, and the `point` of its
slot in spacings. The slot is at

    centre + spacing * point + turn * i * point + stretch * conj(point) + bend * i * forward(point)^2          (1)

and the unknowns minimise the Geman-McClure loss, the sum over units of

    d^2 / (1 + d^2), where d is the unit's distance from its slot in spacings                                  (2)

by reweighted least squares. A unit that is far from its slot has next to no weight. Ridge terms pull towards the tidy
shape at the spacing that it had before, so that is what a scattered squad is given.

The assignment problem, for compiled code, which cannot call scipy's solver.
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


class Pose(NamedTuple):
    """The unknowns of (1), in metres."""

    centre: complex
    spacing: float
    turn: float
    stretch: float
    bend: float


@inner
def slot_at(pose: Pose, point: complex) -> complex:
    """Equation (1)."""
    skewed = complex(pose.spacing, pose.turn) * point + pose.stretch * point.conjugate()
    return pose.centre + skewed + 1j * pose.bend * point.real**2


@inner
def loss(places: Points, points: Points, counted: Flags, pose: Pose, spacing: float) -> float:
    """Equation (2), over the units that are `counted`."""
    total = 0.0
    for i in range(len(places)):
        total += counted[i] * _loss_of(places[i] - slot_at(pose, points[i]), spacing)
    return total


@inner
def fit(places: Points, points: Points, counted: Flags, before: Pose, bends: bool) -> Pose:
    """The pose when each unit has the slot at its index in `points`. It starts from `before`, all but the centre."""
    count, spacing = len(places), before.spacing
    misses, weights, term = np.empty(count, np.complex128), np.empty(count), np.empty(count, np.complex128)
    depth = width = 0.0
    for i in range(count):
        misses[i] = places[i] - slot_at(before, points[i]) + before.centre
        depth, width = max(depth, abs(points[i].real)), max(width, abs(points[i].imag))
    centre = _median_point(misses, counted, weights)
    unknowns, tidy = np.array([spacing, before.turn, before.stretch, before.bend]), (spacing, 0.0, 0.0, 0.0)
    # To stretch a single row is only to change its spacing.
    leeways = (0.5, MOST_TURN, MOST_STRETCH * (min(depth, width) > 0.1), MOST_BEND * bends / max(depth, 1.0))
    for i in range(count):
        misses[i] -= centre

    for _ in range(ROUNDS):
        for i in range(count):
            weights[i] = counted[i] * (1 - _loss_of(misses[i], spacing)) ** 2 + 1e-30
        centre += _take_out_mean(misses, weights)
        for k in range(4):
            if leeways[k] == 0:
                continue
            for i in range(count):
                point = points[i]
                term[i] = (point, 1j * point, point.conjugate(), 1j * point.real**2)[k]
            middle = _take_out_mean(term, weights)
            pull = stiffness = ridge = 1e-12
            for i in range(count):
                pull += weights[i] * (term[i].conjugate() * misses[i]).real
                stiffness += weights[i] * _square(term[i])
                ridge += counted[i] * RIDGES[k] * _square(term[i])
            best = (pull + stiffness * (unknowns[k] - tidy[k])) / (stiffness + ridge)
            step = tidy[k] + max(-leeways[k] * spacing, min(leeways[k] * spacing, best)) - unknowns[k]
            unknowns[k], centre = unknowns[k] + step, centre - step * middle
            for i in range(count):
                misses[i] -= step * term[i]
    return Pose(centre, unknowns[0], unknowns[1], unknowns[2], unknowns[3])


@inner
def search(places: Points, layouts: Points, counted: Flags, spacing: float, bends: bool) -> tuple[Points, Pose, float]:
    """Each unit's point, the pose and the loss, for the best of `layouts`, which follow one another.

    `spacing` is a first guess, and the unit of the loss. Those who are not `counted` get the slots that are left.
    """
    count = len(places)
    best, best_pose, least = layouts[:count], Pose(0j, spacing, 0.0, 0.0, 0.0), math.inf
    for scale in STARTS:
        for first in range(0, len(layouts), count):
            points = layout = layouts[first : first + count]
            whole = scale == 0
            if whole and not counted.all():
                continue
            pose = _overlaid(places, layout, spacing) if whole else _anchored(places, layout, counted, scale * spacing)
            for round_ in range(2):
                points = _match(places, layout, counted, pose, whole and round_ == 0)
                pose = fit(places, points, counted, pose, bends)
            total = loss(places, points, counted, pose, spacing) + UNUSUAL_LAYOUT * (first > 0)
            if total < least - 1e-9:
                best, best_pose, least = points, pose, total
        if least < GOOD_ENOUGH:
            break
    return best, best_pose, least


@inner
def own_spacing(places: Points, counted: Flags) -> float:
    """The median distance to a nearest neighbour, which is infinite for one unit."""
    gaps, found = np.empty(len(places)), 0
    for i in range(len(places)):
        if counted[i]:
            nearest = math.inf
            for j in range(len(places)):
                if counted[j] and j != i:
                    nearest = min(nearest, _square(places[i] - places[j]))
            gaps[found], found = math.sqrt(nearest), found + 1
    return _median(gaps[:found])


@inner
def _overlaid(places: Points, layout: Points, spacing: float) -> Pose:
    """A start for a squad with no strays: the layout, with the squad's centre and spread."""
    scale = spread_of(places) / spread_of(layout) if len(places) > 1 else spacing
    return Pose(centroid(places), max(spacing / 2, min(2 * spacing, scale)), 0.0, 0.0, 0.0)


@inner
def _anchored(places: Points, layout: Points, counted: Flags, spacing: float) -> Pose:
    """A start that strays cannot spoil: the most central unit, in whichever slot leaves the fewest slots empty."""
    count = len(places)
    middle, central = _median_point(places, counted, np.empty(count)), -1
    for i in range(count):
        if counted[i] and (central < 0 or _square(places[i] - middle) < _square(places[central] - middle)):
            central = i
    best, least = middle, math.inf
    for anchor in layout[:: 1 + count // ANCHORS]:
        centre, total = places[central] - spacing * anchor, 0.0
        for point in layout:
            nearest = math.inf
            for i in range(count):
                nearest = min(nearest, _square(places[i] - centre - spacing * point) if counted[i] else math.inf)
            total += nearest / (spacing**2 + nearest)
        if total < least:
            best, least = centre, total
    return Pose(best, spacing, 0.0, 0.0, 0.0)


@inner
def _match(places: Points, layout: Points, counted: Flags, pose: Pose, in_order: bool) -> Points:
    """Squared distances keep units `in_order`. Under the loss a stray takes the empty slot, and nobody moves up."""
    costs, points = np.empty((len(places), len(places))), np.empty(len(places), np.complex128)
    for slot in range(len(layout)):
        at = slot_at(pose, layout[slot])
        for i in range(len(places)):
            distance = length(places[i] - at) / pose.spacing
            cost = distance**2 if in_order else distance**2 / (1 + distance**2) + 0.05 * distance
            costs[slot, i] = cost if counted[i] else 1e-3 * cost
    for i, slot in enumerate(assign(costs)):
        points[i] = layout[slot]
    return points


@inner
def _square(vector: complex) -> float:
    return vector.real * vector.real + vector.imag * vector.imag


@inner
def _loss_of(miss: complex, spacing: float) -> float:
    return _square(miss) / (spacing**2 + _square(miss))


@inner
def _take_out_mean(values: Points, weights: NDArray[np.float64]) -> complex:
    total, weight = 0j, 0.0
    for i in range(len(values)):
        total, weight = total + weights[i] * values[i], weight + weights[i]
    mean = total * (1 / weight)
    for i in range(len(values)):
        values[i] -= mean
    return mean


@inner
def _median_point(points: Points, counted: Flags, scratch: NDArray[np.float64]) -> complex:
    """The median along each axis."""
    median = 0j
    for axis in (1 + 0j, 1j):
        found = 0
        for i in range(len(points)):
            if counted[i]:
                scratch[found], found = (points[i] * axis.conjugate()).real, found + 1
        median += axis * _median(scratch[:found])
    return median


@inner
def _median(values: NDArray[np.float64]) -> float:
    """By insertion sort, in place. numba's own median takes seconds to compile, and is slower for so few."""
    for i in range(1, len(values)):
        while i > 0 and values[i] < values[i - 1]:
            values[i], values[i - 1] = values[i - 1], values[i]
            i -= 1
    return float(values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2


@inner
def assign(costs: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each column of a square matrix of finite costs, its row in the cheapest matching: the Hungarian method.

    Each row in turn is matched along the shortest augmenting path, which starts from a spare column at the end.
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
