"""The step taken for every result: forecast it from the player's window, then see what it says about them."""

from typing import NamedTuple

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints, Octets
from squadsense_models.styles.compiled import compiled
from squadsense_models.styles.membership import Mixture, believe, filtered
from squadsense_models.styles.regression import OUTLIER, Tracker, expect, track
from squadsense_models.styles.rows import STEP, Rows, Scales, clip, decode, steps

_NEGLIGIBLE = 1e-5


class Forecasts(NamedTuple):
    """One result of each of J players. The floats are rounded as an event shows them."""

    expected: Floats
    """(J,)"""
    surprise: Floats
    """(J,)"""
    memberships: Floats
    """(J, K)"""
    likeliest: Ints
    """(J,)"""
    tenure: Ints
    """(J,) how many matches the memberships rest on."""
    stored: Ints
    """(J, 5) in steps: the outcome and residual, the global fit's target, the error and the surprise."""


@compiled
def forecasts(
    windows: Octets,
    ends: Ints,
    homes: Ints,
    outcomes: Floats,
    scales: Scales,
    tracker: Tracker,
    mixture: Mixture,
    average: Floats,
) -> Forecasts:
    """Forecast the last row of each window in turn, and move the global fit to its outcome unless that is NaN.

    `average` (F,) is the mean of the styles' centres.
    """
    players, styles = len(ends), len(mixture.level_variance)
    out = Forecasts(
        np.empty(players),
        np.empty(players),
        np.zeros((players, styles)),
        np.empty(players, np.int64),
        np.empty(players, np.int64),
        np.empty((players, 5), np.int64),
    )
    for j in range(players):
        rows = decode(windows[ends[j - 1] if j else 0 : ends[j]], scales)
        _forecast(rows, homes[j], outcomes[j], tracker, mixture, average, out, j)
    return out


@compiled
def _forecast(
    rows: Rows, home: int, outcome: float, tracker: Tracker, mixture: Mixture, average: Floats, out: Forecasts, j: int
) -> None:
    new, u, learn = len(rows.noise) - 1, len(mixture.level_variance), not np.isnan(outcome)
    outcome = outcome if learn else 0.0
    # `rows.start[0]` and `new > 0` stand for 0 and True, for which numba would compile both functions again.
    series = filtered(rows, rows.start[0], new + 1, mixture)
    first, _, _, probability, level, level_doubt = believe(series.misses, new, mixture, home, new > 0)
    shared, shared_doubt = expect(tracker, rows, new)

    # With a blank residual, a style's miss is minus its forecast.
    miss, unit, by_pair = series.misses[new], np.sqrt(series.last_variance), np.empty((u, u))
    personal = second_moment = doubt = 0.0
    for a in range(u):
        for b in range(np.uint64(a), np.uint64(u)):
            by_pair[a, b] = unit * (miss[u] * level[a, b] - (miss[a] + miss[b]) / 2)
            personal += probability[a, b] * by_pair[a, b]
            second_moment += probability[a, b] * by_pair[a, b] * by_pair[a, b]
            doubt += probability[a, b] * level_doubt[a, b]
    within = series.last_variance * (1 + miss[u] * miss[u] * doubt)
    variance = within + second_moment - personal * personal
    error = outcome - shared - personal if learn else 0.0
    surprise = error / np.sqrt(variance + shared_doubt)

    # The global fit is for the average player, so it learns from the outcome less this player's edge over them.
    target = outcome - personal
    for at in range(rows.start[new], rows.start[new + 1]):
        target += rows.value[at] * average[rows.column[at]]
    moved = track(tracker, rows, new, steps(target) * STEP) if learn else 0.0
    residual = personal + clip(error - moved, OUTLIER * np.sqrt(variance))

    membership, total, likeliest = out.memberships[j], 0.0, 0
    for a in range(u):
        for b in range(np.uint64(a), np.uint64(u)):
            if probability[a, b] > _NEGLIGIBLE:
                gap = residual - by_pair[a, b] if learn else 0.0
                posterior = probability[a, b] * (np.exp(-gap * gap / (2 * within)) + 1e-12)
                membership[a] += posterior
                membership[b] += posterior
                total += 2 * posterior
    for a in range(u):
        membership[a] = np.rint(membership[a] / total * 1e4) / 1e4
        likeliest = a if membership[a] > membership[likeliest] else likeliest
    for n, logarithm in enumerate((outcome, residual, target, error, surprise)):
        out.stored[j, n] = steps(logarithm)
    out.expected[j], out.surprise[j] = round((shared + personal) * 1e4) / 1e4, round(surprise * 1e3) / 1e3
    out.likeliest[j], out.tenure[j] = likeliest, new - first
