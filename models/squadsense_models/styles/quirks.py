"""Integrating out what is a player's own: their weight on each feature, and their form (equations 3 and 4).

The equations are numbered as in docs/styles.md. A player's quirks δ have a column for each feature and one more for
each span of form, which makes Q columns in all.
"""

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.rows import Rows, tally

FORM_SPANS = (3, 12, 48)
"""A player's form is an offset that their latest so many matches share with their next."""


@compiled
def columns_of(rows: Rows, first: int, last: int, quirks: int) -> Ints:
    """The columns that these rows use, in order: the intercept first, and the spans of form last."""
    used = tally(rows, first, last, quirks)
    used[0] = 1
    used[-len(FORM_SPANS) :] = 1
    return np.flatnonzero(used)


@compiled
def scatter(rows: Rows, first: int, last: int, columns: Ints) -> Floats:
    """Equation 3: S = Σ v vᵀ / σ², where v is a row's values in `columns` and then its residual."""
    r, form = len(columns), len(columns) - len(FORM_SPANS)
    place = np.zeros(columns[-1] + 1, np.int64)
    for n, f in enumerate(columns):
        place[f] = n

    s, where, v = np.zeros((r + 1, r + 1)), np.empty(r + 1, np.int64), np.empty(r + 1)
    for i in range(first, last):
        n = 0
        for at in range(rows.start[i], rows.start[i + 1]):
            where[n], v[n], n = place[rows.column[at]], rows.value[at], n + 1
        for c, span in enumerate(FORM_SPANS):
            if last - i <= span:
                where[n], v[n], n = form + c, 1, n + 1
        where[n], v[n] = r, rows.residual[i]
        for a in range(n + 1):
            row, weighted = s[where[a]], v[a] / rows.noise[i]
            for b in range(n + 1):
                row[where[b]] += weighted * v[b]
    return s


@compiled
def integrate(ee: Floats, ze: Floats, zz: Floats, spread: Floats) -> tuple[Floats, float]:
    """Equation 4: EᵀV⁻¹E and log |A|, from EᵀWE, ZᵀWE and ZᵀWZ, and the standard deviation of each quirk.

    EᵀV⁻¹E is the Schur complement of A in one symmetric matrix, so Gaussian elimination of A's columns leaves it.
    """
    series, size = len(ee), len(ee) + len(spread)
    joint = np.empty((size, size))  # only its lower triangle is used
    for a in range(series):
        for b in range(a + 1):
            joint[a, b] = ee[a, b]
    for q in range(len(spread)):
        row = joint[series + q]
        for b in range(series):
            row[b] = spread[q] * ze[q, b]
        for b in range(q + 1):
            row[series + b] = spread[q] * zz[q, b] * spread[b]
        row[series + q] += 1

    log_determinant = _eliminate(joint, series)
    products = np.empty((series, series))
    for a in range(series):
        for b in range(a + 1):
            products[a, b] = products[b, a] = joint[a, b]
    return products, log_determinant


@compiled
def _eliminate(matrix: Floats, kept: int) -> float:
    """Eliminate all but the first `kept` columns of a lower triangle in place. Returns the sum of the log pivots."""
    log_determinant = 0.0
    for p in range(len(matrix) - 1, kept - 1, -1):
        log_determinant += np.log(matrix[p, p])
        for a in range(p):
            if matrix[p, a]:  # most pairs of choices never meet
                ratio = matrix[p, a] / matrix[p, p]
                for b in range(a + 1):
                    matrix[a, b] -= ratio * matrix[p, b]
    return log_determinant
