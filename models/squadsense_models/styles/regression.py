"""The global weights β of equation 1, kept current: what the average player scores with each role, mode and map.

A Kalman filter with a full covariance takes each batch (equation 11). Between batches one with a diagonal covariance
takes each result, so that a new map is learned within its first matches.

How long matches last, and what a longer one adds to the outcome: the middle term of equation 1.

The global weights as an analyst reads them, kept from time to time so that two dates can be compared.

The variances that the model estimates for itself.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.features import Floats, Ints, Rows, Vocabulary, as_stored, clip, widened, without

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


_LENGTH_MEMORY = 20_000  # results
_FARTHEST = 2.0  # a match over seven times the typical length, or under a seventh, counts as that
_SLOPE_PRIOR = 0.25


@dataclass(frozen=True)
class Lengths:
    """Lengths are log seconds, and NaN where none was given. Results without a mode go under column 0."""

    sums: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    """(2, F) decayed sums of each mode's lengths, and their counts."""
    moment: float = 0.0
    information: float = 0.0

    @property
    def slope(self) -> float:
        """At 1 the outcome is in proportion to the length, and at 0 it has nothing to do with it."""
        return self.moment / (self.information + 1 / _SLOPE_PRIOR)

    @cached_property
    def typical(self) -> Floats:
        """(F,) NaN for a mode whose lengths are not known yet."""
        return np.asarray(self.sums[0] / np.where(self.sums[1] > 0, self.sums[1], np.nan))

    def effect(self, length: float, mode: int) -> float:
        """What a match adds to the log outcome by not being of its mode's typical length."""
        excess = length - self.typical.item(mode)
        return 0.0 if math.isnan(excess) else self.slope * min(max(excess, -_FARTHEST), _FARTHEST)

    def updated(self, lengths: Floats, modes: Ints, misses: Floats, noise: Floats) -> Self:
        """After M results, given the global fit's misses once the present effect of length was allowed for."""
        kept, given, features = math.exp(-len(lengths) / _LENGTH_MEMORY), ~np.isnan(lengths), self.sums.shape[1]
        fresh = [np.bincount(modes[given], lengths[given], features), np.bincount(modes[given], minlength=features)]
        new = replace(self, sums=kept * self.sums + fresh)
        excess, misses = new._excess(lengths, modes), misses + self.slope * self._excess(lengths, modes)
        return replace(
            new,
            moment=kept * self.moment + float(excess @ (misses / noise)),
            information=kept * self.information + float(excess @ (excess / noise)),
        )

    def widened(self, features: int) -> Self:
        return replace(self, sums=widened(self.sums, features))

    def without(self, f: int) -> Self:
        return replace(self, sums=without(self.sums, f))

    def _excess(self, lengths: Floats, modes: Ints) -> Floats:
        return np.asarray(np.nan_to_num(lengths - self.typical[modes]).clip(-_FARTHEST, _FARTHEST))


READINGS_KEPT = 48


@dataclass(frozen=True)
class Effects:
    """Every result has a mode, so only differences between modes can be known, and so for any kind of choice.

    A choice's effect is therefore against the usual choice of its kind, and the intercept's is the usual log outcome.
    """

    ts: float
    results: int
    effect: Floats
    """(F,)"""
    variance: Floats
    """(F,) 0 where nothing is known."""

    @classmethod
    def of(
        cls, ts: float, results: int, weights: Floats, covariance: Floats, usage: Floats, vocabulary: Vocabulary
    ) -> Self:
        kind = vocabulary.kind_of
        used = usage * (kind >= vocabulary.first_indicator)
        contrast = np.eye(len(weights)) - (kind[:, None] == kind) * used / (vocabulary.sum_by_kind(used)[kind] + 1e-12)
        contrast[0] += used
        variance = ((contrast @ covariance) * contrast).sum(axis=1).clip(min=1e-12)
        return cls(ts, results, contrast @ weights, variance * (usage > 0))

    def widened(self, features: int) -> Self:
        return replace(self, effect=widened(self.effect, features), variance=widened(self.variance, features))

    def without(self, f: int) -> Self:
        return replace(self, effect=without(self.effect, f), variance=without(self.variance, f))


def extended(trend: tuple[Effects, ...], latest: Effects) -> tuple[Effects, ...]:
    """When there are too many, one goes from where they lie thickest, allowing the recent past to lie thicker."""
    trend = (*trend, latest)
    if len(trend) <= READINGS_KEPT:
        return trend
    results = np.array([effects.results for effects in trend])
    spare = 1 + int(np.argmin((results[2:] - results[:-2]) / np.sqrt(1 + results[-1] - results[1:-1])))
    return (*trend[:spare], *trend[spare + 1 :])


FORM_SPANS = (3, 12, 48)

# First guesses, which the data soon outweighs. All but the noise are shares of the noise.
_NOISE = 0.5
_OWN = 0.01
_FORM = 0.001
_CENTRE = 0.06
_CENTRE_LEVEL = 0.5

_LEAST_OWN = 0.001  # an estimate of zero only means that the quirks are too small to measure
_LEAST_NOISE = 1e-4
_MOST_CENTRE = 0.08  # with heavy tails, a few experts' quirks would otherwise free every weight of every style
_NOISE_MEMORY = 20_000  # results
_FORM_MEMORY = 0.95  # from batch to batch: a player who comes back brings new evidence of form


@dataclass(frozen=True)
class Variances:
    """Each array holds weighted sums of estimates in its first row, and the sums of their weights in its second."""

    noise_sums: Floats
    """(2, F) for the results that have each feature."""
    own_sums: Floats
    """(2, kinds) for a player's own weights round their style's."""
    centre_sums: Floats
    """(2, kinds) for the styles' weights round zero."""
    form_sums: Floats = field(default_factory=lambda: np.zeros((2, len(FORM_SPANS))))
    """(2, spans) for a player's form."""

    @classmethod
    def start(cls, vocabulary: Vocabulary) -> Self:
        kinds = len(vocabulary.kinds)
        return cls(np.zeros((2, len(vocabulary))), np.zeros((2, kinds)), np.zeros((2, kinds)))

    def widened(self, features: int) -> Self:
        return replace(self, noise_sums=widened(self.noise_sums, features))

    def without(self, f: int) -> Self:
        return replace(self, noise_sums=without(self.noise_sums, f))

    @property
    def noise(self) -> float:
        total, weight = self.noise_sums[:, 0]
        return max(float(total / weight), _LEAST_NOISE) if weight else _NOISE

    @property
    def usage(self) -> Floats:
        """(F,) the share of recent results that have each feature."""
        return np.asarray(self.noise_sums[1] / max(self.noise_sums[1, 0], 1e-9))

    def noise_factors(self, vocabulary: Vocabulary) -> Floats:
        """(F,) the noise, then the factor by which each mode is noisier: a short round scatters more than a long."""
        by_feature = _shrunk(self.noise_sums, self.noise, 50) / self.noise
        factors = np.where(vocabulary.kind_of == vocabulary.kinds.index("mode"), by_feature.clip(0.05, 20), 1.0)
        factors[0] = self.noise
        return factors

    def own(self, vocabulary: Vocabulary) -> Floats:
        """(Q,) of a player's quirks, with none for the intercept, since each style has its own variance of levels."""
        noise = self.noise
        own = _shrunk(self.own_sums, _OWN * noise, 1 / (0.05 * noise) ** 2).clip(_LEAST_OWN * noise, 4 * noise)
        form = _shrunk(self.form_sums, _FORM * noise, 1 / (0.02 * noise) ** 2).clip(_FORM * noise, noise)
        own[0] = 0
        return np.append(own[vocabulary.kind_of], form)

    def centre(self, vocabulary: Vocabulary) -> Floats:
        """(F,) the Dirichlet process's base distribution is N(0, diag of this)."""
        guess = np.full(len(vocabulary.kinds), _CENTRE * self.noise)
        guess[0] = _CENTRE_LEVEL * self.noise
        by_kind = _shrunk(self.centre_sums, guess, 8)
        by_kind[1:] = by_kind[1:].clip(max=_MOST_CENTRE)
        return by_kind[vocabulary.kind_of]

    def with_noise(self, present: Floats, estimates: Floats) -> Self:
        """After results that have the features `present` (M, F), each of which gives an estimate (M,)."""
        # While there is little data the old estimates, made with a worse model, go faster.
        kept = np.exp(-len(estimates) / min(2 * self.noise_sums[1, 0] + 1, _NOISE_MEMORY)) ** 2
        return replace(self, noise_sums=kept * self.noise_sums + np.array([estimates @ present, present.sum(axis=0)]))

    def with_own(self, vocabulary: Vocabulary, pull: Floats, expected: Floats, kept: float) -> Self:
        """One step of Fisher scoring, from players' gradients (J, Q) and the variances expected of them."""
        weight = (expected**2).sum(axis=0)
        total = self.own(vocabulary) * weight + (np.minimum(pull**2, 25 * expected) - expected).sum(axis=0)
        features, form = np.split(np.array([total, weight]), [len(vocabulary)], axis=1)
        by_kind = np.array([vocabulary.sum_by_kind(sums) for sums in features])
        return replace(self, own_sums=kept * self.own_sums + by_kind, form_sums=_FORM_MEMORY * self.form_sums + form)

    def with_own_scaled(self, kind: int, factor: float) -> Self:
        sums = self.own_sums.copy()
        sums[0, kind] *= factor
        return replace(self, own_sums=sums)

    def with_centres(self, vocabulary: Vocabulary, centres: Floats, information: Floats) -> Self:
        """MacKay's update, from centres (K, F) and the precision (K, F) that their members give each weight."""
        prior = self.centre(vocabulary)
        # The global fit takes up the mean of the centres, and with it one style's worth of freedom.
        determined = (1 - 1 / (1 + prior * information)).sum(axis=0) * (1 - 1 / len(centres))
        squares = (centres**2).sum(axis=0) * (len(centres) > 1)
        return replace(
            self, centre_sums=np.array([vocabulary.sum_by_kind(squares), vocabulary.sum_by_kind(determined)])
        )


def _shrunk(sums: Floats, guess: Floats | float, weight: float) -> Floats:
    return np.asarray((sums[0] + weight * guess) / (sums[1] + weight))
