"""The global weights β of equation 1, kept current: what the average player scores with each role, mode and map.

A Kalman filter with a full covariance takes each batch (equation 11). Between batches one with a diagonal covariance
takes each result, so that a new map is learned within its first matches.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.rows import Rows, as_stored, clip

OUTLIER = 4.0
"""A miss of more standard deviations than this teaches no more than one of this size."""

_INTERCEPT_PRIOR = 1e4
_WEIGHT_PRIOR = 0.25
_DRIFTS = np.array([2e-9, 2e-8, 2e-7])  # variances that a weight may gain with each result
_DRIFT_MEMORY = 0.9  # of the evidence for each, from batch to batch
_PATCH = 5.0  # standard errors of bias in one batch that mean that the game has changed
_MAD_TO_SD = 1.4826


class Tracker(NamedTuple):
    """The global weights since the last batch. Updated in place."""

    weights: Floats
    variance: Floats


@dataclass(frozen=True)
class Regression:
    weights: Floats
    """(F,)"""
    precision: Floats
    """(F, F)"""
    drift_evidence: Floats
    """The log likelihood of recent batches under each rate of drift: a live game moves, a simulation stands still."""

    @classmethod
    def start(cls, features: int) -> Self:
        return cls(np.zeros(1), np.array([[1 / _INTERCEPT_PRIOR]]), np.zeros(len(_DRIFTS))).widened(features)

    def widened(self, features: int) -> Self:
        known = len(self.weights)
        precision = np.eye(features) / _WEIGHT_PRIOR
        precision[:known, :known] = self.precision
        return replace(self, weights=np.pad(self.weights, (0, features - known)), precision=precision)

    def without(self, f: int) -> Self:
        """Forget a feature whose meaning has changed."""
        weights, precision = self.weights.copy(), self.precision.copy()
        weights[f] = precision[f] = precision[:, f] = 0
        precision[f, f] = 1 / _WEIGHT_PRIOR
        return replace(self, weights=weights, precision=precision)

    def doubting_intercept(self) -> Self:
        return replace(self, precision=_loosened(self.precision, _WEIGHT_PRIOR * (np.arange(len(self.weights)) == 0)))

    def tracker(self) -> Tracker:
        return Tracker(self.weights.copy(), 1 / self.precision.diagonal())

    def updated(self, x: Floats, y: Floats, noise: Floats) -> Self:
        """After a batch with design `x` (M, F), targets `y` (M,) and noise variances (M,)."""
        miss = y - x @ self.weights
        typical = np.median(miss)
        spread = np.maximum((_MAD_TO_SD * np.median(abs(miss - typical))) ** 2, noise)
        reach = OUTLIER * np.sqrt(spread + x[:, 1:] ** 2 @ (1 / self.precision.diagonal()[1:]))
        miss = miss.clip(typical - reach, typical + reach)

        gram, gradient = (x.T / noise) @ x, x.T @ (miss / noise)
        jumps = _jumps(gram, gradient, (miss / noise) ** 2 @ x**2)
        before = np.array([_loosened(self.precision, jumps + drift * len(y)) for drift in _DRIFTS])
        after = before + gram
        step = np.linalg.solve(after, gradient)
        evidence = (step @ gradient + np.linalg.slogdet(before)[1] - np.linalg.slogdet(after)[1]) / 2
        evidence += _DRIFT_MEMORY * self.drift_evidence
        best = evidence.argmax()
        return type(self)(self.weights + step[best], after[best], evidence - evidence[best])


def _jumps(gram: Floats, gradient: Floats, scatter: Floats) -> Floats:
    """(F,) the squared size of each weight's sudden change, found greedily so that one patch explains its echoes.

    `scatter` (F,) is the gradient's variance by the misses themselves, so that a few wild scores are no patch.
    """
    jumps, information = np.zeros(len(gram)), gram.diagonal() + 1e-9
    variance = np.maximum(information, scatter)
    for _ in range(len(gram)):
        f = np.argmax(gradient**2 / variance)
        if gradient[f] ** 2 < _PATCH**2 * variance[f]:
            break
        jump = gradient[f] / information[f]
        jumps[f] += jump**2
        gradient = gradient - jump * gram[f]
    return jumps


def _loosened(precision: Floats, variance: Floats) -> Floats:
    """(P⁻¹ + diag(variance))⁻¹"""
    loosened = np.linalg.solve(np.eye(len(precision)) + precision * variance, precision)
    return (loosened + loosened.T) / 2


@compiled
def expect(tracker: Tracker, rows: Rows, i: int) -> tuple[float, float]:
    """The mean and variance of x·β for row i."""
    mean = variance = 0.0
    for at in range(rows.start[i], rows.start[i + 1]):
        f, x = rows.column[at], rows.value[at]
        mean += x * tracker.weights[f]
        variance += x * x * tracker.variance[f]
    return mean, variance


@compiled
def track(tracker: Tracker, rows: Rows, i: int, target: float) -> float:
    """Learn that row i scored `target`. Returns how far that moved x·β.

    It learns the target as it will be stored, so that a worker which retraces the stored ones ends in the same place.
    """
    mean, variance = expect(tracker, rows, i)
    total = variance + rows.noise[i]
    pull: float = clip(as_stored(target) - mean, OUTLIER * np.sqrt(total)) / total
    for at in range(rows.start[i], rows.start[i + 1]):
        f = rows.column[at]
        gain = rows.value[at] * tracker.variance[f]
        tracker.weights[f] += gain * pull
        tracker.variance[f] -= gain * gain / total
    return variance * pull


@compiled
def retrace(tracker: Tracker, rows: Rows, targets: Floats, order: Ints) -> None:
    for i in order:
        track(tracker, rows, i, targets[i])
