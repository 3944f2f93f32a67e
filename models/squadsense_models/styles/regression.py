"""What all players share: the global weights β and the length effect of equation 1, and the variance components.

A Kalman filter with a full covariance updates β with each batch (equation 11). Between batches, one with a diagonal
covariance takes each result, so that a new map is learned within its first matches.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled, inner
from squadsense_models.styles.features import (
    STEP,
    Floats,
    Ints,
    PerFeature,
    PerFeaturePair,
    Rows,
    Vocabulary,
    clip,
    to_steps,
)

OUTLIER = 4.0
"""Errors are clipped at so many standard deviations."""
Z_95 = 1.96
FORM_SPANS = (3, 12, 48)
"""A player's form is an offset that their latest so many matches share with their next."""

_INTERCEPT_PRIOR, _WEIGHT_PRIOR = 1e4, 0.25  # variances
_DRIFT_RATES = np.array([2e-9, 2e-8, 2e-7])  # variances that a weight may gain with each result
_DRIFT_DECAY = 0.9  # of the evidence for each rate, from batch to batch
_PATCH_Z_SCORE = 5.0  # a weight this far off in one batch means that the game has changed
_MAD_TO_SD = 1.4826
_MEMORY = 20_000  # the time constant, in results, of the noise and the length effect
_MAX_EXCESS_LENGTH = 2.0  # a match over seven times the typical length, or under a seventh, counts as that
_TREND_LENGTH = 48

# Prior guesses at the variance components, which the data soon outweighs. All but the first are shares of the noise.
_NOISE_GUESS = 0.5
_EFFECT_GUESS, _FORM_GUESS = 0.01, 0.001
_CENTRE_GUESS, _CENTRE_LEVEL_GUESS = 0.06, 0.5

_MIN_NOISE = 1e-4
_MIN_EFFECT = 0.001  # of the noise; an estimate of zero only means that the random effects are too small to measure
_MAX_CENTRE = 0.08  # with heavy tails, a few experts would otherwise free every weight of every style
_FORM_DECAY = 0.95  # from batch to batch, since a player who comes back brings new evidence of form


class DiagonalFilter(NamedTuple):
    """The global weights between two batches. `update_filter` changes them in place."""

    weights: Floats
    variance: Floats


@dataclass(frozen=True)
class Regression:
    """The posterior of the global weights: what the average player scores with each role, mode and map."""

    weights: PerFeature
    precision: PerFeaturePair
    drift_evidence: Floats
    """The log likelihood of recent batches under each rate of drift: a live game moves, a simulation stands still."""

    @classmethod
    def start(cls) -> Self:
        return cls(np.zeros(1), np.array([[1 / _INTERCEPT_PRIOR]]), np.zeros(len(_DRIFT_RATES)))

    def with_priors(self) -> Self:
        """Give the prior to each column of which nothing is known."""
        return replace(self, precision=self.precision + np.diag((self.precision.diagonal() == 0) / _WEIGHT_PRIOR))

    def with_uncertain_intercept(self) -> Self:
        variance = _WEIGHT_PRIOR * (np.arange(len(self.weights)) == 0)
        return replace(self, precision=_add_process_noise(self.precision, variance))

    def start_filter(self) -> DiagonalFilter:
        return DiagonalFilter(self.weights.copy(), 1 / self.precision.diagonal())

    def updated(self, x: Floats, y: Floats, noise: Floats) -> Self:
        """Apply equation 11 to a batch with design `x` (M, F), targets `y` (M,) and noise variances (M,)."""
        error = y - x @ self.weights
        median = np.median(error)
        variance = np.maximum((_MAD_TO_SD * np.median(abs(error - median))) ** 2, noise)
        limit = OUTLIER * np.sqrt(variance + x[:, 1:] ** 2 @ (1 / self.precision.diagonal()[1:]))
        error = error.clip(median - limit, median + limit)

        gram, gradient = (x.T / noise) @ x, x.T @ (error / noise)
        jumps = _detect_jumps(gram, gradient, (error / noise) ** 2 @ x**2)
        priors = np.array([_add_process_noise(self.precision, jumps + drift * len(y)) for drift in _DRIFT_RATES])
        posteriors = priors + gram
        step = np.linalg.solve(posteriors, gradient)
        evidence = (step @ gradient + np.linalg.slogdet(priors)[1] - np.linalg.slogdet(posteriors)[1]) / 2
        evidence += _DRIFT_DECAY * self.drift_evidence
        best = evidence.argmax()
        return type(self)(self.weights + step[best], posteriors[best], evidence - evidence[best])


def _detect_jumps(gram: Floats, gradient: Floats, empirical_variance: Floats) -> Floats:
    """Return (F,) the square of each weight's sudden change. The search is greedy, so one patch explains its echoes.

    The gradient is judged against its empirical variance too, so that a few wild scores are not taken for a patch.
    """
    jumps, information = np.zeros(len(gram)), gram.diagonal() + 1e-9
    variance = np.maximum(information, empirical_variance)
    for _ in range(len(gram)):
        f = np.argmax(gradient**2 / variance)
        if gradient[f] ** 2 < _PATCH_Z_SCORE**2 * variance[f]:
            break
        jump = gradient[f] / information[f]
        jumps[f] += jump**2
        gradient = gradient - jump * gram[f]
    return jumps


def _add_process_noise(precision: Floats, variance: Floats) -> Floats:
    """Return (precision⁻¹ + diag(variance))⁻¹."""
    result = np.linalg.solve(np.eye(len(precision)) + precision * variance, precision)
    return (result + result.T) / 2


@inner
def predict_row(kalman: DiagonalFilter, rows: Rows, i: int) -> tuple[float, float]:
    """Return the mean and variance of x·β for row i."""
    mean = variance = 0.0
    for at in range(rows.start[i], rows.start[i + 1]):
        f, x = rows.column[at], rows.value[at]
        mean += x * kalman.weights[f]
        variance += x * x * kalman.variance[f]
    return mean, variance


@inner
def update_filter(kalman: DiagonalFilter, rows: Rows, i: int, target: float) -> float:
    """Learn that row i scored `target`, and return how far that moved x·β.

    The target is rounded as it will be stored, so that a worker which replays the stored ones gets the same weights.
    """
    mean, variance = predict_row(kalman, rows, i)
    total = variance + rows.noise[i]
    innovation: float = clip(to_steps(target) * STEP - mean, OUTLIER * np.sqrt(total)) / total
    for at in range(rows.start[i], rows.start[i + 1]):
        f = rows.column[at]
        covariance = rows.value[at] * kalman.variance[f]
        kalman.weights[f] += covariance * innovation
        kalman.variance[f] -= covariance * covariance / total
    return variance * innovation


@compiled
def replay_filter(kalman: DiagonalFilter, rows: Rows, targets: Floats, order: Ints) -> None:
    for i in order:
        update_filter(kalman, rows, i, targets[i])


@dataclass(frozen=True)
class LengthEffect:
    """The middle term of equation 1: what a match adds to the log outcome by being longer than its mode's usually are.

    Lengths are log seconds, and NaN where none was given. Results without a mode go under column 0.
    """

    sums: PerFeature = field(default_factory=lambda: np.zeros((2, 0)))
    """(2, F) decayed sums of each mode's lengths, and their counts."""
    moment: float = 0.0
    information: float = 0.0

    @cached_property
    def slope(self) -> float:
        """At 1 the outcome is in proportion to the length, and at 0 it has nothing to do with it."""
        return self.moment / (self.information + 1 / _WEIGHT_PRIOR)

    def excess(self, length: float, mode: int) -> float:
        """Return how much longer a match was than its mode's usually are, or 0 if that is not known."""
        if math.isnan(length) or not (count := self.sums.item(1, mode)):
            return 0.0
        return clip(length - self.sums.item(0, mode) / count, _MAX_EXCESS_LENGTH)

    def excesses(self, lengths: Floats, modes: Ints) -> Floats:
        return np.array(list(map(self.excess, lengths.tolist(), modes.tolist())))

    def updated(self, lengths: Floats, modes: Ints, errors: Floats, noise: Floats) -> Self:
        """Learn from M results, given the global fit's errors after the present length effect was allowed for."""
        decay, given, features = math.exp(-len(lengths) / _MEMORY), ~np.isnan(lengths), self.sums.shape[1]
        batch = [np.bincount(modes[given], lengths[given], features), np.bincount(modes[given], minlength=features)]
        new = replace(self, sums=decay * self.sums + batch)
        excess, errors = new.excesses(lengths, modes), errors + self.slope * self.excesses(lengths, modes)
        return replace(
            new,
            moment=decay * self.moment + float(excess @ (errors / noise)),
            information=decay * self.information + float(excess @ (excess / noise)),
        )


@dataclass(frozen=True)
class Contrasts:
    """The global weights at one time, as an analyst reads them.

    Every result has a mode, so only differences between modes can be known, and so for any kind of choice. A choice's
    effect is therefore against the usual choice of its kind, and the intercept's is the usual log outcome.
    """

    ts: float
    results: int
    effect: PerFeature
    variance: PerFeature
    """0 where nothing is known."""

    @classmethod
    def of(
        cls, ts: float, results: int, weights: Floats, covariance: Floats, usage: Floats, vocabulary: Vocabulary
    ) -> Self:
        contrast = usual_choice_contrasts(usage, vocabulary)
        variance = ((contrast @ covariance) * contrast).sum(axis=1).clip(min=1e-12)
        return cls(ts, results, contrast @ weights, variance * (usage > 0))


def usual_choice_contrasts(usage: Floats, vocabulary: Vocabulary) -> Floats:
    """Return the matrix (F, F) that moves the mean of each kind's weights into the intercept."""
    kind = vocabulary.kind_of
    used = usage * (kind >= vocabulary.first_indicator)
    contrast = np.eye(len(usage)) - (kind[:, None] == kind) * used / (vocabulary.sum_by_kind(used)[kind] + 1e-12)
    contrast[0] += used
    return np.asarray(contrast)


def extend_trend(trend: tuple[Contrasts, ...], latest: Contrasts) -> tuple[Contrasts, ...]:
    """Append to a trend. If it is full, drop a point from where they are densest, favouring the recent past."""
    trend = (*trend, latest)
    if len(trend) <= _TREND_LENGTH:
        return trend
    results = np.array([point.results for point in trend])
    spare = 1 + int(np.argmin((results[2:] - results[:-2]) / np.sqrt(1 + results[-1] - results[1:-1])))
    return (*trend[:spare], *trend[spare + 1 :])


@dataclass(frozen=True)
class Variances:
    """The variance components of equation 2, and the prior variance of the styles' centres.

    Each array holds weighted sums of estimates in its first row, and the sums of their weights in its second.
    """

    noise_sums: PerFeature
    """(2, F) for the noise of the results that have each feature."""
    own_sums: Floats
    """(2, kinds) for a player's random effects on the features."""
    centre_sums: Floats
    """(2, kinds) for the styles' weights."""
    form_sums: Floats = field(default_factory=lambda: np.zeros((2, len(FORM_SPANS))))
    """(2, spans) for a player's form."""

    @classmethod
    def start(cls, vocabulary: Vocabulary) -> Self:
        kinds = len(vocabulary.kinds)
        return cls(np.zeros((2, len(vocabulary))), np.zeros((2, kinds)), np.zeros((2, kinds)))

    @cached_property
    def noise(self) -> float:
        total, weight = self.noise_sums[:, 0]
        return max(float(total / weight), _MIN_NOISE) if weight else _NOISE_GUESS

    @property
    def usage(self) -> Floats:
        """(F,) the share of recent results that have each feature."""
        return np.asarray(self.noise_sums[1] / max(self.noise_sums[1, 0], 1e-9))

    def noise_factors(self, vocabulary: Vocabulary) -> Floats:
        """Return (F,) the noise, then the factor by which each mode is noisier: a short round scatters more."""
        by_feature = _shrink(self.noise_sums, self.noise, 50) / self.noise
        factors = np.where(vocabulary.kind_of == vocabulary.kinds.index("mode"), by_feature.clip(0.05, 20), 1.0)
        factors[0] = self.noise
        return factors

    def random_effects(self, vocabulary: Vocabulary) -> Floats:
        """Return (Q,) D². The intercept's is 0, since each style has its own variance of levels."""
        noise = self.noise
        by_kind = _shrink(self.own_sums, _EFFECT_GUESS * noise, 1 / (0.05 * noise) ** 2)
        by_kind = by_kind.clip(_MIN_EFFECT * noise, 4 * noise)
        by_kind[0] = 0
        form = _shrink(self.form_sums, _FORM_GUESS * noise, 1 / (0.02 * noise) ** 2).clip(_FORM_GUESS * noise, noise)
        return np.append(by_kind[vocabulary.kind_of], form)

    def centre_prior(self, vocabulary: Vocabulary) -> Floats:
        """Return (F,) the diagonal of Λ. The Dirichlet process's base distribution is N(0, Λ)."""
        guess = np.full(len(vocabulary.kinds), _CENTRE_GUESS * self.noise)
        guess[0] = _CENTRE_LEVEL_GUESS * self.noise
        by_kind = _shrink(self.centre_sums, guess, 8)
        by_kind[1:] = by_kind[1:].clip(max=_MAX_CENTRE)
        return by_kind[vocabulary.kind_of]

    def with_noise(self, x: Floats, estimates: Floats) -> Self:
        """Learn from results with the design `x` (M, F), each of which gives an estimate (M,) of the noise."""
        present = (x != 0).astype(float)
        # While there is little data the old estimates, made with a worse model, decay faster.
        decay = np.exp(-len(estimates) / min(2 * self.noise_sums[1, 0] + 1, _MEMORY)) ** 2
        return replace(self, noise_sums=decay * self.noise_sums + np.array([estimates @ present, present.sum(axis=0)]))

    def with_random_effects(self, vocabulary: Vocabulary, gradient: Floats, information: Floats, decay: float) -> Self:
        """Take one step of Fisher scoring, from players' gradients (J, Q) and the variances expected of those."""
        weight = (information**2).sum(axis=0)
        score = (np.minimum(gradient**2, 25 * information) - information).sum(axis=0)
        sums = np.array([self.random_effects(vocabulary) * weight + score, weight])
        features, form = np.split(sums, [len(vocabulary)], axis=1)
        by_kind = np.array([vocabulary.sum_by_kind(row) for row in features])
        return replace(self, own_sums=decay * self.own_sums + by_kind, form_sums=_FORM_DECAY * self.form_sums + form)

    def with_role_effects_scaled(self, vocabulary: Vocabulary, factor: float) -> Self:
        sums = self.own_sums.copy()
        sums[0, vocabulary.kinds.index("role")] *= factor
        return replace(self, own_sums=sums)

    def with_centres(self, vocabulary: Vocabulary, centres: Floats, information: Floats) -> Self:
        """Apply MacKay's update, from centres (K, F) and the precision (K, F) that their members give each weight."""
        prior = self.centre_prior(vocabulary)
        # The global fit takes up the mean of the centres, and with it one style's worth of freedom.
        determined = (1 - 1 / (1 + prior * information)).sum(axis=0) * (1 - 1 / len(centres))
        squares = (centres**2).sum(axis=0) * (len(centres) > 1)
        return replace(self, centre_sums=np.array([vocabulary.sum_by_kind(sums) for sums in (squares, determined)]))


def _shrink(sums: Floats, guess: Floats | float, weight: float) -> Floats:
    """Return the weighted means in `sums`, shrunk towards a guess that has this weight."""
    return np.asarray((sums[0] + weight * guess) / (sums[1] + weight))
