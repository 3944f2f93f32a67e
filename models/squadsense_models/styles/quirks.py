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
    place = np.zeros(columns[-1] + 1, np.uint16)
    for n, f in enumerate(columns):
        place[f] = n

    half, where, v = np.zeros((r + 1, r + 1)), np.empty(r + 1, np.uint16), np.empty(r + 1)
    for i in range(first, last):
        n = 0
        for at in range(rows.start[i], rows.start[i + 1]):
            where[n], v[n], n = place[rows.column[at]], rows.value[at], n + 1
        for c, span in enumerate(FORM_SPANS):
            if last - i <= span:
                where[n], v[n], n = form + c, 1, n + 1
        where[n], v[n], weight = r, rows.residual[i], 1 / rows.noise[i]
        for a in range(n + 1):
            f, weighted = where[a], v[a] * weight
            for b in range(a):
                half[f, where[b]] += weighted * v[b]
            half[f, f] += weighted * v[a] / 2
    return half + half.T


@compiled
def integrate(ee: Floats, ze: Floats, zz: Floats, spread: Floats) -> tuple[Floats, float]:
    """Equation 4: EᵀV⁻¹E and log |A|, from EᵀWE, ZᵀWE and ZᵀWZ, and the standard deviation of each quirk.

    With A = LLᵀ by Cholesky, and G = EᵀWZ D L⁻ᵀ, it is EᵀWE - GGᵀ. One recurrence gives L's rows and then G's.
    """
    quirks = len(spread)
    factor, inverse, log_determinant = np.zeros((quirks + len(ee), quirks)), np.empty(quirks), 0.0
    for a in range(len(factor)):
        for b in range(min(a + 1, quirks)):
            rest = (spread[a] * zz[a, b] if a < quirks else ze[b, a - quirks]) * spread[b]
            for c in range(b):
                rest -= factor[a, c] * factor[b, c]
            if b < a:
                factor[a, b] = rest * inverse[b]
            else:
                inverse[a] = 1 / np.sqrt(1 + rest)  # of L's diagonal, which is needed in no other form
                log_determinant += np.log(1 + rest)
    g = factor[quirks:]
    return ee - g @ g.T, log_determinant
