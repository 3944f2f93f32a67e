"""The step taken for every result: forecast it from the player's window, then see what it says about them."""

from typing import NamedTuple

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.archetypes.mixture import RECENT
from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.membership import Belief, Mixture, believe
from squadsense_models.styles.regression import OUTLIER, Tracker, expect, track
from squadsense_models.styles.rows import Rows, clip, tally

_NEGLIGIBLE = 1e-6


class Forecasts(NamedTuple):
    """One result of each of J players. All is in log outcome, for a match of typical length."""

    expected: Floats
    """(J,)"""
    surprise: Floats
    """(J,) the error, in standard deviations."""
    residual: Floats
    """(J,) the outcome less the global fit, with an outlier pulled in."""
    target: Floats
    """(J,) what the average player would have scored, by this result."""
    memberships: Floats
    """(J, K)"""
    tenure: Ints
    """(J,) how many matches the memberships rest on."""
    played: Floats
    """(J, F) the matches in the window that have each feature."""
    lately: Floats
    """(J, F) the same, of the matches that archetypes go by."""


@compiled
def forecasts(
    rows: Rows, ends: Ints, homes: Ints, outcomes: Floats, tracker: Tracker, mixture: Mixture, average: Floats
) -> Forecasts:
    """Forecast the last row of each player's window in turn, and learn from its outcome unless that is NaN.

    Player j's rows end at `ends[j]`. `average` (F,) is the mean of the styles' centres.
    """
    players, styles, features = len(ends), len(mixture.level_variance), len(average)
    out = Forecasts(
        np.zeros(players),
        np.zeros(players),
        np.zeros(players),
        np.zeros(players),
        np.zeros((players, styles)),
        np.zeros(players, np.int64),
        np.zeros((players, features)),
        np.zeros((players, features)),
    )
    for j in range(players):
        first, new, learn = ends[j - 1] if j else 0, ends[j] - 1, not np.isnan(outcomes[j])
        belief = believe(rows, first, new, new + 1, mixture, homes[j])
        shared, shared_variance = expect(tracker, rows, new)
        personal, variance = _moments(belief)
        variance += rows.noise[new]
        out.expected[j], out.tenure[j] = shared + personal, new - belief.first

        if learn:
            error = outcomes[j] - shared - personal
            out.surprise[j] = error / np.sqrt(variance + shared_variance)
            # The global fit is for the average player, so it learns from the outcome less this player's edge.
            out.target[j] = outcomes[j] - personal
            for at in range(rows.start[new], rows.start[new + 1]):
                out.target[j] += rows.value[at] * average[rows.column[at]]
            moved = track(tracker, rows, new, out.target[j])
            out.residual[j] = personal + clip(error - moved, OUTLIER * np.sqrt(variance))
        _add_memberships(out.memberships[j], belief, out.residual[j] if learn else np.nan, rows.noise[new])

        last = new + 1 if learn else new
        played, lately = tally(rows, first, last, features), tally(rows, max(first, last - RECENT), last, features)
        for f in range(features):
            out.played[j, f], out.lately[j, f] = played[f], lately[f]
    return out


@compiled
def _moments(belief: Belief) -> tuple[float, float]:
    """The mean and variance of equation 8, over all pairs of styles."""
    mean = second_moment = 0.0
    for a in range(len(belief.mean)):
        for b in range(a, len(belief.mean)):
            mean += belief.probability[a, b] * belief.mean[a, b]
            second_moment += belief.probability[a, b] * (belief.mean[a, b] ** 2 + belief.variance[a, b])
    return mean, max(second_moment - mean**2, 0.0)


@compiled
def _add_memberships(membership: Floats, belief: Belief, residual: float, noise: float) -> None:
    """Bayes's rule for one more residual, unless that is NaN. A blend belongs half to each of its styles."""
    for a in range(len(membership)):
        for b in range(a, len(membership)):
            posterior = belief.probability[a, b]
            if posterior > _NEGLIGIBLE:
                if not np.isnan(residual):
                    variance = belief.variance[a, b] + noise
                    posterior *= np.exp(-((residual - belief.mean[a, b]) ** 2) / variance / 2) / variance**0.5 + 1e-12
                membership[a] += posterior
                membership[b] += posterior
    membership /= membership.sum()
