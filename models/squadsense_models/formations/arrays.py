"""Arithmetic on a few points, for the kernels. numba's own versions take seconds to compile, and are slower for so few.

A point or a vector on the ground is the complex number x + iz.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import inner, length
from squadsense_models.ticks import Floats

Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
"""A numpy structured array, and one of its rows. Compiled code reads their fields as attributes."""


def enlarge(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """Return a copy that has at least so many rows. The new ones are zero."""
    return np.concatenate([array, np.zeros((max(rows - len(array), 0), *array.shape[1:]), array.dtype)])


@inner
def copy_rows(source: NDArray[Any], target: NDArray[Any]) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inner
def clamp(value: float, low: float, high: float) -> float:
    return max(low, min(high, value))


@inner
def squared(vector: complex) -> float:
    return vector.real * vector.real + vector.imag * vector.imag


@inner
def centroid(points: Points) -> complex:
    """Return the mean, which is 0 for no points."""
    total = 0j
    for point in points:
        total += point
    return total * (1 / max(len(points), 1))


@inner
def centred(points: Points, factor: complex) -> Points:
    """Return the points about their centroid, turned and scaled by `factor`."""
    moved, centre = np.empty(len(points), np.complex128), centroid(points)
    for i in range(len(points)):
        moved[i] = (points[i] - centre) * factor
    return moved


@inner
def distances_from(centre: complex, points: Points) -> tuple[float, float, float]:
    """Return the mean, the root mean square and the greatest of the points' distances from `centre`."""
    total = squares = greatest = 0.0
    for point in points:
        distance = length(point - centre)
        total, squares, greatest = total + distance, squares + distance**2, max(greatest, distance)
    return total / max(len(points), 1), math.sqrt(squares / max(len(points), 1)), greatest


@inner
def spread_of(points: Points) -> float:
    """Return the root mean square distance from the centroid."""
    return distances_from(centroid(points), points)[1]


@inner
def sort(values: Floats) -> Floats:
    """Return the values in order, by Shell's method."""
    ordered = np.empty(len(values))
    copy_rows(values, ordered)
    for gap in (57, 23, 10, 1):
        for i in range(gap, len(ordered)):
            while i >= gap and ordered[i] < ordered[i - gap]:
                ordered[i], ordered[i - gap] = ordered[i - gap], ordered[i]
                i -= gap
    return ordered


@inner
def median(values: Floats) -> float:
    ordered = sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2
