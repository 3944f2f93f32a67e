"""Lays a shape over a squad, so that those who are out of place do not move it.

Everything here is in the squad's own frame, forward + i * right: a unit's `place` in metres, and the `point` of its
slot in spacings. The main `body` comes first among the places, and a fit counts no others. The slot is at

    centre + spacing * point + turn * i * point + stretch * conj(point) + bend * i * forward(point)^2          (1)

and the unknowns minimise the Geman-McClure loss, the sum over units of

    d^2 / (1 + d^2), where d is the unit's distance from its slot in spacings                                  (2)

by reweighted least squares. A unit that is far from its slot has next to no weight. Ridge terms pull towards the tidy
shape at the spacing that it had before, so that is what a scattered squad is given.
"""

import math
from typing import NamedTuple

import numpy as np

from squadsense_models.chance import Points
from squadsense_models.compiled import inner
from squadsense_models.formations.arrays import centroid, clamp, median, spread_of, squared
from squadsense_models.ticks import Floats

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

MOST_SWEEPS = 4
"""How many times a matching may go through all pairs. Only a large, scattered squad would gain by more."""

ANCHORS, SAMPLED_SLOTS = 16, 32
"""The most slots that a search tries for the central unit, and the most that it judges each try by."""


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


class Seating(NamedTuple):
    """A point for each place, the transform that lays them over the squad, and its loss."""

    points: Points
    transform: Transform
    loss: float


@inner
def tidy(centre: complex, spacing: float) -> Transform:
    return Transform(centre, spacing, 0.0, 0.0, 0.0)


@inner
def slot_at(transform: Transform, point: complex) -> complex:
    """Return where a point's slot lies, by equation (1)."""
    skewed = complex(transform.spacing, transform.turn) * point + transform.stretch * point.conjugate()
    return transform.centre + skewed + 1j * transform.bend * point.real**2


@inner
def misses_of(body: Points, points: Points, transform: Transform) -> Points:
    """Return the way from each slot to its unit."""
    misses = np.empty(len(body), np.complex128)
    for i in range(len(body)):
        misses[i] = body[i] - slot_at(transform, points[i])
    return misses


@inner
def total_loss(body: Points, points: Points, transform: Transform, spacing: float) -> float:
    """Return equation (2)."""
    total = 0.0
    for i in range(len(body)):
        total += _unit_loss(squared(body[i] - slot_at(transform, points[i])), spacing)
    return total


@inner
def fit_transform(body: Points, points: Points, before: Transform, give: Give) -> Transform:
    """Fit equation (1), with each unit at its own index in `points`. All but the centre starts from `before`."""
    count, spacing, depth, width = len(body), before.spacing, 0.0, 0.0
    for point in points:
        depth, width = max(depth, abs(point.real)), max(width, abs(point.imag))
    # To stretch a single row is only to change its spacing.
    stretch = MOST_STRETCH * (give.spacing and min(depth, width) > 0.1)
    leeways = (0.5 * give.spacing, MOST_TURN * give.turn, stretch, MOST_BEND * give.bend / max(depth, 1.0))
    unknowns, usual = np.array([spacing, before.turn, before.stretch, before.bend]), (spacing, 0.0, 0.0, 0.0)
    misses, weights, term = misses_of(body, points, before), np.empty(count), np.empty(count, np.complex128)
    shift = median_point(misses)
    for i in range(count):
        misses[i] -= shift

    for _ in range(ROUNDS):
        for i in range(count):
            weights[i] = (1 - _unit_loss(squared(misses[i]), spacing)) ** 2 + 1e-30
        shift += _subtract_mean(misses, weights)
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
                stiffness, ridge = stiffness + weights[i] * squared(term[i]), ridge + RIDGES[k] * squared(term[i])
            best = (pull + stiffness * (unknowns[k] - usual[k])) / (stiffness + ridge)
            step = usual[k] + clamp(best, -leeways[k] * spacing, leeways[k] * spacing) - unknowns[k]
            unknowns[k], shift = unknowns[k] + step, shift - step * middle
            for i in range(count):
                misses[i] -= step * term[i]
    return Transform(before.centre + shift, unknowns[0], unknowns[1], unknowns[2], unknowns[3])


@inner
def search_layouts(places: Points, body_size: int, layouts: Points, spacing: float, give: Give) -> Seating:
    """Return the best seating in any of `layouts`, which follow one another. Those outside the body get what is left.

    `spacing` is a first guess, and the unit of the loss.
    """
    count, body = len(places), places[:body_size]
    best = Seating(layouts[:count], tidy(0j, spacing), math.inf)
    for scale in STARTS:
        for first in range(0, len(layouts) if scale or body_size == count else 0, count):
            points = layout = layouts[first : first + count]
            if scale:
                transform = _start_anchored(body, layout, scale * spacing)
            else:  # the squad's own centre and spread suit one with no strays
                overlaid = spread_of(places) / spread_of(layout) if count > 1 else spacing
                transform = tidy(centroid(places), clamp(overlaid, spacing / 2, 2 * spacing))
            for round_ in range(2):
                points = match_units(places, body_size, layout, transform, scale == round_ == 0)
                transform = fit_transform(body, points, transform, give)
            loss = total_loss(body, points, transform, spacing) + UNUSUAL_LAYOUT * (first > 0)
            if loss < best.loss - 1e-9:
                best = Seating(points, transform, loss)
            if best.loss < UNUSUAL_LAYOUT:  # no later one can do better
                break
        if best.loss < GOOD_ENOUGH:
            break
    return best


@inner
def _start_anchored(body: Points, layout: Points, spacing: float) -> Transform:
    """Put the most central unit in whichever slot leaves the fewest slots empty. Strays cannot spoil this start."""
    middle, central = median_point(body), body[0]
    for place in body:
        central = place if squared(place - middle) < squared(central - middle) else central
    best, least, sample = tidy(middle, spacing), math.inf, layout[:: 1 + len(layout) // SAMPLED_SLOTS]
    for anchor in layout[:: 1 + len(layout) // ANCHORS]:
        start = tidy(central - spacing * anchor, spacing)
        empty = count_empty_slots(body, sample, start, spacing)
        if empty < least:
            best, least = start, empty
    return best


@inner
def count_empty_slots(body: Points, points: Points, transform: Transform, spacing: float) -> float:
    """Return equation (2) for each slot and the unit that is nearest to it."""
    total = 0.0
    for point in points:
        total += _unit_loss(nearest_squared(body, slot_at(transform, point), len(body)), spacing)
    return total


@inner
def median_spacing(places: Points) -> float:
    """Return the median distance to a nearest neighbour, which is 0 for one unit."""
    gaps = np.zeros(len(places))
    for i in range(len(places) if len(places) > 1 else 0):
        gaps[i] = math.sqrt(nearest_squared(places, places[i], i))
    return median(gaps)


@inner
def median_point(points: Points) -> complex:
    return complex(median(points.real), median(points.imag))


@inner
def match_units(places: Points, body_size: int, layout: Points, transform: Transform, in_order: bool) -> Points:
    """Return each unit's point, by swapping pairs until no swap lowers the cost.

    With `in_order` the cost is the squared distance, which keeps units in their order. Otherwise it is the loss, under
    which a stray takes the empty slot and nobody moves up.
    """
    count = len(places)
    costs, slot_of, points = np.empty((count, count)), np.empty(count, np.int64), np.empty(count, np.complex128)
    for slot in range(count):
        slot_of[slot], points[slot], at = slot, layout[slot], slot_at(transform, layout[slot])
        for i in range(count):
            square = squared(places[i] - at) / transform.spacing**2
            cost = square if in_order else _unit_loss(square, 1.0) + 0.05 * math.sqrt(square)
            costs[slot, i] = cost if i < body_size else 1e-3 * cost
    for _ in range(MOST_SWEEPS):
        swapped = False
        for i in range(count):
            for j in range(i + 1, count):
                ours, theirs = slot_of[i], slot_of[j]
                if costs[theirs, i] + costs[ours, j] < (costs[ours, i] + costs[theirs, j]) * (1 - 1e-9):
                    slot_of[i], slot_of[j], points[i], points[j], swapped = theirs, ours, points[j], points[i], True
        if not swapped:
            break
    return points


@inner
def nearest_squared(places: Points, point: complex, left_out: int) -> float:
    """Return the squared distance from a point to the nearest place, other than the one that is `left_out`."""
    nearest = math.inf
    for i in range(len(places)):
        nearest = min(nearest, squared(places[i] - point) if i != left_out else math.inf)
    return nearest


@inner
def _unit_loss(squared_miss: float, spacing: float) -> float:
    return squared_miss / (spacing**2 + squared_miss)


@inner
def _subtract_mean(values: Points, weights: Floats) -> complex:
    total, weight = 0j, 0.0
    for i in range(len(values)):
        total, weight = total + weights[i] * values[i], weight + weights[i]
    mean = total * (1 / weight)
    for i in range(len(values)):
        values[i] -= mean
    return mean
