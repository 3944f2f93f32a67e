"""The assignment problem, for compiled code, which cannot call scipy's solver."""

import math

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import inner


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
