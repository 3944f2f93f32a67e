"""Ranks and files: laying a squad out in them, and finding those that it stands in.

A point is forward + i * right, in gaps between files. There are too many ways to stand in ranks to match a squad to
each. So each axis is first compared alone, which needs only sorting, and most ways are ruled out by that.
"""

import cmath
import math

import numpy as np

from squadsense_models.chance import Points
from squadsense_models.compiled import inner
from squadsense_models.formations.arrays import centred, clamp, sort
from squadsense_models.formations.fitting import MOST_TURN, Transform, count_empty_slots, median_spacing
from squadsense_models.ticks import Floats

UNFILLED, WIDE, DEEP, POINTED = range(4)
"""How ranks fill a shape: not at all, or as a line, a column or a wedge."""

DEPTHS = (0.35, 3.2)
"""The least and the most distance between ranks, in gaps between files."""

LONE_DEPTH = 1.4
"""One unit alone behind a line is a second rank only if it is this close. Further back it is a stray."""

LEAST_ASPECT = 1.4
"""A line is at least this much wider than deep, and a column deeper than wide."""

IRREGULAR = 0.04
"""The loss that a stagger, a notch or a lean must make up for."""


@inner
def stand_in_ranks(units: int, files: int, widening: int, notch: int, stagger: float, lean: float) -> Points:
    """Fill ranks from the front. The first has `files` units, and each has `widening` more than the one before.

    Every other rank has `notch` fewer, and is moved `stagger` to the right. A short last rank stands in the middle, or
    towards the left or the right as `lean` runs from -1 to 1.
    """
    points, first, rank = np.empty(units, np.complex128), 0, 0
    while first < units:
        width = files + widening * rank - notch * (rank % 2)
        count = min(width, units - first)
        middle = stagger * (rank % 2) + lean * (width - count) / 2
        for file in range(count):
            points[first + file] = complex(-rank, middle + file - (count - 1) / 2)
        first, rank = first + count, rank + 1
    return points


@inner
def count_ranks(points: Points) -> tuple[int, int]:
    """Return how many ranks the points stand in, and how many stand in the longest."""
    depths, ranks, files, abreast = sort(points.real), 0, 0, 0
    for i in range(len(depths)):
        abreast = abreast + 1 if i and depths[i] == depths[i - 1] else 1
        ranks, files = ranks + (abreast == 1), max(files, abreast)
    return ranks, files


@inner
def measure_skew(places: Points, spacing: float) -> complex:
    """Return the turn from square of a squad's ranks and files. Each pair that is nearly abreast or in file votes."""
    radians = 0.0
    for _ in range(3):
        turn, total, weights = cmath.rect(1 / spacing, -radians), 0.0, 1e-9
        for i in range(len(places)):
            for j in range(i):
                link = (places[i] - places[j]) * turn
                link = link if abs(link.real) > abs(link.imag) else link * 1j
                if 0.5 < abs(link.real) < 4.5:
                    weight = 1 / (1 + (link.imag / 0.3) ** 2) ** 2
                    total, weights = total + weight * link.imag * link.real, weights + weight * link.real**2
        radians = clamp(radians + total / weights, -MOST_TURN, MOST_TURN)
    return cmath.rect(1.0, radians)


@inner
def find_ranks(places: Points, body_size: int, filling: int, ranks: int, least: float) -> Points:
    """Return the layout in ranks that suits places in spacings best, or no points if none has a loss under `least`.

    Unless `ranks` is 0, the layout must have so many.
    """
    count, best, forward, right = len(places), places[:0], sort(places.real), sort(places.imag)
    sizes = range(1, 1 + (count >= 6) + (count >= 9))  # how much a wedge's ranks widen
    if filling != POINTED:  # or else the files
        root = math.sqrt(count)
        sizes = range(max(2, int(root / 1.5)), count) if filling == WIDE else range(1, int(root) + 2)
    for size in sizes:
        files, widening = (1, size) if filling == POINTED else (size, 0)
        for notch in range(1 + (files > 1)):
            points = stand_in_ranks(count, files, widening, notch, 0.0, 0.0)
            front, depth, loss = _fit_axis(forward, sort(points.real))
            if loss >= least or ranks not in (0, 1 - int(points[-1].real)):
                continue
            for variant in range(3 if notch or widening else 9):
                stagger, lean = (0.0, 0.5, -0.5)[variant // 3], (0.0, 1.0, -1.0)[variant % 3]
                points = stand_in_ranks(count, files, widening, notch, stagger * (1 + (files == 1)), lean)
                middle, gap, _ = _fit_axis(right, sort(points.imag))
                if _is_plausible(points, depth, gap, filling):
                    laid = Transform(complex(front, middle), (depth + gap) / 2, 0.0, (depth - gap) / 2, 0.0)
                    loss = count_empty_slots(places[:body_size], points, laid, 1.0)
                    loss += IRREGULAR * (notch + (stagger != 0) + (lean != 0))
                    if loss < least:
                        best, least = points, loss
                        for i in range(count):
                            best[i] = complex(depth * best[i].real, gap * best[i].imag)
    return centred(best, complex(1 / median_spacing(best))) if len(best) else best


@inner
def _fit_axis(values: Floats, along: Floats) -> tuple[float, float, float]:
    """Return the offset, scale and loss that lay a layout's coordinates over a squad's, both sorted, despite strays."""
    offset = scale = loss = 0.0
    for round_ in range(4):
        weights = x = y = xx = xy = loss = 0.0
        for i in range(len(values)):
            nearness = 1 / (1 + (round_ > 0) * 2 * (values[i] - offset - scale * along[i]) ** 2)
            weight, loss = nearness**2, loss + (1 - nearness) / 2
            weights, x, y = weights + weight, x + weight * along[i], y + weight * values[i]
            xx, xy = xx + weight * along[i] ** 2, xy + weight * along[i] * values[i]
        scale = (weights * xy - x * y) / (weights * xx - x * x + 1e-12)
        offset = (y - scale * x) / weights
    return offset, scale, loss


@inner
def _is_plausible(points: Points, depth: float, gap: float, filling: int) -> bool:
    deep, wide = -points[-1].real * depth, 0.0
    for point in points:
        wide = max(wide, gap * abs(point.imag - points[0].imag))
    has_lone_rank = filling == WIDE and points[-2].real == 0
    is_long = wide > LEAST_ASPECT * deep if filling == WIDE else filling == POINTED or deep > LEAST_ASPECT * wide > 0
    return is_long and DEPTHS[0] * gap < depth < (LONE_DEPTH if has_lone_rank else DEPTHS[1]) * gap
