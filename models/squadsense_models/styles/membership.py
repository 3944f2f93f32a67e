"""How well each style explains a player's window: the paper's Q scores, with the player's quirks integrated out.

For a player who plays between styles a and b (for most, a = b), the residual of a result with features x is

    r = x·(β_a + β_b)/2 + level + x·δ + noise,        level ~ N(0, τ²),  δ_f ~ N(0, own_f)

A Kalman filter over δ turns the window into independent misses, one series for each style. It is linear, so a
blend's misses are the mean of its two styles', and the effect of the level is one more series, u.
"""

from typing import NamedTuple

import numpy as np

from squadsense_models.styles.arrays import Floats, Singles
from squadsense_models.styles.compiled import compiled
from squadsense_models.styles.lanes import LANES, each, load, store
from squadsense_models.styles.rows import Rows

_HYBRID_SHARE = 0.08  # the prior probability that a player is a blend of two styles
_CHANGE_RATE = 1 / 2000  # the prior probability that a player changes style at any one match
_CHANGE_AGES = (4, 7, 11, 16, 23, 32, 45, 62, 84, 110, 140, 175)  # how many matches ago a change is looked for
_CHANGE_PRIOR = np.log(_CHANGE_RATE * np.diff((0, *_CHANGE_AGES)))
_FORM = 3e-5  # variance that a player's form gains with each match, as a share of the noise


class Mixture(NamedTuple):
    centres: Singles
    """(F, L) the K styles' weights in the first columns, and zeros in the rest. L > K."""
    log_prior: Floats
    """(K, K) of playing between two styles, in either order."""
    level_variance: Floats
    """(K,) τ²"""
    own_variance: Floats
    """(F,)"""
    flattery: Floats
    """(K,) 1 / (1 - leverage): how much larger a member's misses would be had the centre not been fitted to them."""


class Filtered(NamedTuple):
    """A window after the Kalman filter. Series K is u."""

    misses: Singles
    """(M, L) in standard deviations."""
    last_variance: float
    """Of the last row's miss."""
    weights: Singles
    """(F, L) β + δ, for each series."""
    weight_variance: Singles
    """(F,)"""


class Belief(NamedTuple):
    """The posterior over pairs of styles, in the upper triangle of each (K, K) array."""

    first: int
    """The row at which the player's present style begins. All the rest is given the rows from there on."""
    products: Singles
    """(L, L) the inner products of the series' misses."""
    evidence: float
    """The log likelihood, up to a constant."""
    probability: Floats
    level: Floats
    level_doubt: Floats
    """The variance of `level`."""


def mixture(
    centres: Floats, shares: Floats, level_variance: Floats, own: Floats, flattery: Floats, *, blends: bool = True
) -> Mixture:
    """From `centres` (K, F) and `shares` (K,), which are the Dirichlet process's n_k / n."""
    styles, features = centres.shape
    lanes = np.zeros((features, (styles // LANES + 1) * LANES), np.float32)
    lanes[:, :styles] = centres.T
    blended = _HYBRID_SHARE if blends else 0.0
    prior = 2 * blended * np.outer(shares, shares)
    np.fill_diagonal(prior, shares * (1 - blended + blended * shares))
    return Mixture(lanes, np.log(prior + 1e-300), level_variance, own, flattery)


@compiled
def filtered(rows: Rows, first: int, last: int, mixture: Mixture) -> Filtered:
    """Run the filter, which keeps only the diagonal of δ's covariance, over rows `first` up to `last`."""
    start, column, value, _, residual, noise = rows
    styles, (features, lanes) = len(mixture.level_variance), mixture.centres.shape
    misses, weights = np.empty((last - first, lanes), np.float32), np.empty((features, lanes), np.float32)
    variance, observed, total = np.empty(features, np.float32), np.zeros((2, lanes), np.float32), np.float32(0)
    for k in range(styles):
        observed[0, k] = 1  # every style is asked to explain the residual,
    observed[1, styles] = 1  # and u a constant

    for lane in range(0, lanes, LANES):
        for f in range(features):
            store(weights, f, lane, load(mixture.centres, f, lane))
            variance[f] = mixture.own_variance[f]
        for m in range(last - first):
            i = np.uint64(first + m)
            entries = range(np.uint64(start[i]), np.uint64(start[i + np.uint64(1)]))
            variance[0] += np.float32(_FORM * noise[i])
            miss, total = each(residual[i]) * load(observed, 0, lane) + load(observed, 1, lane), np.float32(noise[i])
            for at in entries:
                f, x = column[at], value[at]
                total += x * x * variance[f]
                miss = miss + each(-x) * load(weights, f, lane)
            precision = np.float32(1) / total
            store(misses, m, lane, miss * each(np.sqrt(precision)))
            for at in entries:
                f, x = column[at], value[at]
                gain = x * variance[f] * precision
                variance[f] -= gain * x * variance[f]
                store(weights, f, lane, load(weights, f, lane) + each(gain) * miss)
    return Filtered(misses, float(total), weights, variance)


@compiled
def believe(misses: Singles, count: int, mixture: Mixture, home: int, may_change: bool) -> Belief:
    """The posterior given a window's first `count` rows, cut where the player most probably changed style.

    `home` is the style whose centre was fitted to these rows, or -1. Its misses are enlarged to what they would
    have been otherwise, or a player who once landed in the wrong style would hold it close and never leave.
    """
    u, scale = len(mixture.level_variance), np.ones((1, misses.shape[1]), np.float32)
    if home >= 0:
        scale[0, home] = mixture.flattery[home]
    first = count - count  # for a literal 0, numba would compile both functions again
    belief = _posterior(first, _products(misses, first, count, scale, u), mixture)
    if not may_change:
        return belief

    age, to_beat, after = 0, belief.evidence, np.zeros((2, misses.shape[1]), np.float32)
    for c in range(len(_CHANGE_AGES)):
        if count < _CHANGE_AGES[c] + _CHANGE_AGES[0]:
            break
        for m in range(count - _CHANGE_AGES[c], count - (_CHANGE_AGES[c - 1] if c else 0)):
            for lane in range(0, misses.shape[1], LANES):
                miss = load(misses, m, lane) * load(scale, 0, lane)
                store(after, 0, lane, load(after, 0, lane) + miss * miss)
                store(after, 1, lane, load(after, 1, lane) + miss * each(misses[np.uint64(m), np.uint64(u)]))
        for exactly in (False, True):  # a quick upper bound rules out nearly every cut
            evidence = _CHANGE_PRIOR[c] + _evidence_of_change(after, belief.products, mixture, exactly)
            if evidence <= to_beat:
                break
        else:
            age, to_beat = _CHANGE_AGES[c], evidence
    return _posterior(count - age, _products(misses, count - age, count, scale, u), mixture) if age else belief


@compiled
def _products(misses: Singles, first: int, last: int, scale: Singles, u: int) -> Singles:
    """(L, L) the inner products of series 0 to u over rows `first` up to `last`, each series times its `scale`."""
    lanes = misses.shape[1]
    products = np.empty((lanes, lanes), np.float32)
    for lane in range(0, lanes, LANES):
        for k in range(0, u + 1, 4):  # four sums at once, since each must wait for its last addition
            a = b = c = d = each(0.0)
            for m in range(first, last):
                miss, row = load(misses, m, lane), np.uint64(m)
                a = a + miss * each(misses[row, k])
                b = b + miss * each(misses[row, k + 1])
                c = c + miss * each(misses[row, k + 2])
                d = d + miss * each(misses[row, k + 3])
            for j, product in enumerate((a, b, c, d)):
                store(products, k + j, lane, product * load(scale, 0, lane) * each(scale[0, k + j]))
    return products


@compiled
def _posterior(first: int, products: Singles, mixture: Mixture) -> Belief:
    """With the level integrated out, misses e have likelihood exp((τ² (e·u)² / w - e·e) / 2) / √w, w = 1 + τ² u·u."""
    u = len(mixture.level_variance)
    score, level, doubt = np.zeros((u, u)), np.zeros((u, u)), np.zeros((u, u))
    best, total = -np.inf, 0.0
    for a in range(u):
        for b in range(np.uint64(a), np.uint64(u)):
            squares = (products[a, a] + 2.0 * products[a, b] + products[b, b]) / 4
            along = (products[u, a] + products[u, b]) / 2
            variance = (mixture.level_variance[a] + mixture.level_variance[b]) / 2
            doubt[a, b] = variance / (1 + variance * products[u, u])
            level[a, b] = doubt[a, b] * along
            score[a, b] = mixture.log_prior[a, b] + (level[a, b] * along - squares) / 2
            best = score[a, b] if score[a, b] > best else best
    for a in range(u):
        for b in range(np.uint64(a), np.uint64(u)):
            variance = (mixture.level_variance[a] + mixture.level_variance[b]) / 2
            score[a, b] = np.exp(score[a, b] - best) * np.sqrt(doubt[a, b] / variance)
            total += score[a, b]
    share = 1 / total
    for a in range(u):
        for b in range(np.uint64(a), np.uint64(u)):
            score[a, b] *= share
    return Belief(first, products, best + np.log(total), score, level, doubt)


@compiled
def _evidence_of_change(after: Singles, whole: Singles, mixture: Mixture, exactly: bool) -> float:
    """The log likelihood of the best single style after a cut, plus that of the best before it.

    `after` (2, L) holds each series' products with itself and with u, over the rows after the cut.
    """
    u, evidence = len(mixture.level_variance), 0.0
    for before in (False, True):
        best = -np.inf
        precision = whole[u, u] - after[1, u] if before else after[1, u]
        for k in range(u):
            squares = whole[k, k] - after[0, k] if before else after[0, k]
            along = whole[u, k] - after[1, k] if before else after[1, k]
            widening = 1 + mixture.level_variance[k] * precision
            score = mixture.log_prior[k, k] + (mixture.level_variance[k] * along * along / widening - squares) / 2
            if exactly:
                score -= np.log(widening) / 2
            best = score if score > best else best
        evidence += best
    return evidence
