"""How well each style, and each even blend of two, explains a player's window (equations 5 to 7).

This is the paper's Q score with the player's level and quirks integrated out. Each style leaves a series of misses,
e = r - Xβ. A blend's misses are the mean of its two styles', and a unit of level is one more series, u. So the inner
products of K + 1 series are all that any pair's likelihood needs.
"""

from typing import NamedTuple

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.quirks import FORM_SPANS, columns_of, integrate, scatter
from squadsense_models.styles.rows import Rows

_HYBRID_SHARE = 0.08  # the prior probability that a player is a blend of two styles
_CHANGE_RATE = 1 / 2000  # the prior probability that a player changes style at any one match
_CHANGE_AGES = np.array([4, 7, 11, 16, 23, 32, 45, 62, 84, 110, 140, 175])  # matches ago that a change is looked for
_CHANGE_PRIOR = np.log(_CHANGE_RATE * np.diff(_CHANGE_AGES, prepend=0))


class Mixture(NamedTuple):
    centres: Floats
    """(Q, K) a column for each style. The rows for form are zero."""
    log_prior: Floats
    """(K, K) of playing between two styles, in either order."""
    level_variance: Floats
    """(K,) τ²"""
    spread: Floats
    """(Q,) the standard deviation of each of a player's quirks."""
    inflation: Floats
    """(K,) 1 / (1 - leverage): how much larger a member's misses would be had the centre not been fitted to them."""


class Belief(NamedTuple):
    """The posterior over pairs of styles, and what each pair expects of the next residual, in upper triangles."""

    first: int
    """The row at which the player's present style begins. All the rest is given the rows from there on."""
    evidence: float
    """The log likelihood, less the terms that only the noise decides."""
    probability: Floats
    """(K, K)"""
    mean: Floats
    """(K, K)"""
    variance: Floats
    """(K, K) without the noise."""


def mixture(centres: Floats, shares: Floats, level_variance: Floats, own: Floats, inflation: Floats) -> Mixture:
    """From `centres` (K, F), the Dirichlet process's n_k / n (K,), and the variances of the quirks (Q,)."""
    prior = 2 * _HYBRID_SHARE * np.outer(shares, shares)  # equation 6
    np.fill_diagonal(prior, shares * (1 - _HYBRID_SHARE + _HYBRID_SHARE * shares))
    padded = np.ascontiguousarray(np.pad(centres.T, ((0, len(FORM_SPANS)), (0, 0))))
    return Mixture(padded, np.log(prior + 1e-300), level_variance, np.sqrt(own), inflation)


def memberships(probability: Floats) -> Floats:
    """(..., K) from (..., K, K): a blend belongs half to each of its styles."""
    return np.asarray((probability.sum(axis=-1) + probability.sum(axis=-2)) / 2)


@compiled
def believe(rows: Rows, first: int, last: int, end: int, mixture: Mixture, home: int) -> Belief:
    """The posterior given rows `first` up to `last`, cut where the player changed style if they probably did.

    If `end` is `last + 1`, row `last` is the one to forecast. `home` is the style whose centre was fitted to these
    rows, or -1.
    """
    whole = posterior(rows, first, last, end, mixture, home)
    c = _likeliest_change(rows, first, last, mixture)
    if c < 0:
        return whole
    cut = last - _CHANGE_AGES[c]
    before, after = posterior(rows, first, cut, cut, mixture, home), posterior(rows, cut, last, end, mixture, home)
    return after if _CHANGE_PRIOR[c] + before.evidence + after.evidence > whole.evidence else whole  # equation 7


@compiled
def posterior(rows: Rows, first: int, last: int, end: int, mixture: Mixture, home: int) -> Belief:
    """As `believe`, for a player who has kept to one style or blend throughout."""
    styles = len(mixture.level_variance)
    u, z = styles, styles + 1
    products, expected, log_determinant = _products(rows, first, last, end, mixture)
    if home >= 0:  # or a player who once landed in the wrong style would hold it close and never leave
        for k in range(u + 1):
            products[home, k] *= mixture.inflation[home]
            products[k, home] *= mixture.inflation[home]

    score, mean, variance = np.full((styles, styles), -np.inf), np.zeros((styles, styles)), np.zeros((styles, styles))
    for a in range(styles):
        for b in range(a, styles):
            ee = (products[a, a] + 2 * products[a, b] + products[b, b]) / 4
            eu = (products[a, u] + products[b, u]) / 2
            tau2 = (mixture.level_variance[a] + mixture.level_variance[b]) / 2
            w = 1 + tau2 * products[u, u]
            level = tau2 * eu / w
            score[a, b] = mixture.log_prior[a, b] - (ee - level * eu + np.log(w) + log_determinant) / 2  # equation 5
            mean[a, b] = (expected[a] + expected[b]) / 2 + expected[u] * level  # equation 8
            variance[a, b] = expected[u] ** 2 * tau2 / w - products[z, z]
    best = score.max()
    odds = np.exp(score - best)
    return Belief(first, best + np.log(odds.sum()), odds / odds.sum(), mean, variance)


@compiled
def _products(rows: Rows, first: int, last: int, end: int, mixture: Mixture) -> tuple[Floats, Floats, float]:
    """The inner products of the styles' misses and u; what each of those adds to the forecast; and log |A|.

    The row to forecast, z, rides along as a last series that is zero in the window. Equation 4 then leaves minus the
    posterior mean of z·δ in its products with the others, and minus the variance in its product with itself.
    """
    columns, styles = columns_of(rows, first, end, len(mixture.spread)), len(mixture.level_variance)
    u, z, r = styles, styles + 1, len(columns)
    s = scatter(rows, first, last, columns)

    series, spread = np.zeros((r + 1, styles + 2)), np.empty(r)  # each series as a combination of the columns of S
    for n, f in enumerate(columns):
        spread[n] = mixture.spread[f]
        for k in range(styles):
            series[n, k] = -mixture.centres[f, k]
    series[r, :styles] = 1
    series[0, u] = 1
    ze = s @ series
    ee = series.T @ ze

    expected = np.zeros(styles + 1)
    expected[u] = 1
    ze[r - len(FORM_SPANS) : r, z] = 1
    for at in range(rows.start[last], rows.start[end]):
        ze[_place(columns, rows.column[at]), z] = rows.value[at]
        for k in range(styles):
            expected[k] += rows.value[at] * mixture.centres[rows.column[at], k]
    products, log_determinant = integrate(ee, ze, s, spread)
    for k in range(styles):
        expected[k] -= products[z, k]
    expected[u] += products[z, u]
    return products, expected, log_determinant


@compiled
def _place(columns: Ints, f: int) -> int:
    n = 0
    while columns[n] != f:
        n += 1
    return n


@compiled
def _likeliest_change(rows: Rows, first: int, last: int, mixture: Mixture) -> int:
    """Which of `_CHANGE_AGES` is worth testing exactly, or -1. This screen leaves out quirks and blends."""
    cuts, (ee, eu, uu) = len(_CHANGE_AGES), _since_cuts(rows, first, last, mixture)
    likeliest, to_beat = -1, _best_style(ee[cuts], eu[cuts], uu[cuts], mixture)
    for c in range(cuts):
        if last - first >= _CHANGE_AGES[c] + _CHANGE_AGES[0]:
            after = _best_style(ee[c], eu[c], uu[c], mixture)
            before = _best_style(ee[cuts] - ee[c], eu[cuts] - eu[c], uu[cuts] - uu[c], mixture)
            if _CHANGE_PRIOR[c] + before + after > to_beat:
                likeliest, to_beat = c, _CHANGE_PRIOR[c] + before + after
    return likeliest


@compiled
def _since_cuts(rows: Rows, first: int, last: int, mixture: Mixture) -> tuple[Floats, Floats, Floats]:
    """Each style's e·e and e·u, and u·u, over the rows since each cut and lastly over all."""
    styles, cuts = len(mixture.level_variance), len(_CHANGE_AGES)
    ee, eu, uu = np.zeros((cuts + 1, styles)), np.zeros((cuts + 1, styles)), np.zeros(cuts + 1)
    c, miss = 0, np.empty(styles)
    for i in range(last - 1, first - 1, -1):
        if c < cuts and last - i > _CHANGE_AGES[c]:
            c += 1
        miss[:] = rows.residual[i]
        for at in range(rows.start[i], rows.start[i + 1]):
            centres, x = mixture.centres[rows.column[at]], rows.value[at]
            for k in range(styles):
                miss[k] -= x * centres[k]
        weight = 1 / rows.noise[i]
        uu[c] += weight
        for k in range(styles):
            ee[c, k] += weight * miss[k] * miss[k]
            eu[c, k] += weight * miss[k]
    for c in range(cuts):
        uu[c + 1] += uu[c]
        for k in range(styles):
            ee[c + 1, k] += ee[c, k]
            eu[c + 1, k] += eu[c, k]
    return ee, eu, uu


@compiled
def _best_style(ee: Floats, eu: Floats, uu: float, mixture: Mixture) -> float:
    """Equation 5, for the single style that does best."""
    best = -np.inf
    for k, tau2 in enumerate(mixture.level_variance):
        w = 1 + tau2 * uu
        best = max(best, mixture.log_prior[k, k] - (ee[k] - tau2 * eu[k] ** 2 / w + np.log(w)) / 2)
    return best
