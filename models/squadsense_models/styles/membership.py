"""The likelihood of a player's window under a style, with their level and random effects marginalised.

This is the paper's Q score. It comes in two forms:

- `infer_style` gives one player's posterior over every style and every even blend of two (equations 5 to 8).
- `PlayerStatistics` keeps many players' windows as quadratic forms in a centre, so that they can be scored and pooled
  in any grouping. A style's `Pool` of them gives its centre (equations 9 and 10).

A player has a random effect for each feature and one for each span of form, which makes Q columns in all.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled, inner
from squadsense_models.styles.features import (
    Additive,
    Float32s,
    Floats,
    Ints,
    PerFeature,
    PerFeaturePair,
    Rows,
    Windows,
    count_features,
    widen,
)
from squadsense_models.styles.regression import FORM_SPANS

_HYBRID_SHARE = 0.08  # the prior probability that a player is a blend of two styles
_CHANGE_RATE = 1 / 2000  # the prior probability that a player changes style at any one match
_CHANGE_AGES = np.array([4, 7, 11, 16, 23, 32, 45, 62, 84, 110, 140, 175])  # matches ago that a change is looked for
_CHANGE_LOG_PRIOR = np.log(_CHANGE_RATE * np.diff(_CHANGE_AGES, prepend=0))
_LEVEL_VARIANCE_GUESS = 0.03  # as a share of the noise


class RandomEffects(NamedTuple):
    """The prior of a player's random effects δ."""

    variance: Floats
    """(Q,) D²"""
    order: Ints
    """(Q,) the order in which to marginalise them, which affects only the speed."""

    @classmethod
    def of(cls, variance: Floats, kind_of: Ints) -> "RandomEffects":
        """Put the kind with the most values first. A match has one map, so the maps' block of S is diagonal."""
        kinds = np.append(kind_of, kind_of.max() + 1 + np.arange(len(FORM_SPANS)))
        return cls(variance, np.lexsort((kinds, -np.bincount(kinds)[kinds])))


class StyleMixture(NamedTuple):
    """The K styles and their P pairs, in the form that the compiled code takes."""

    centres: Floats
    """(Q, K) a column for each style. The rows for form are zero."""
    pairs: Ints
    """(P, 2) the styles of each even blend. The first K pair a style with itself."""
    log_prior: Floats
    """(P,) equation 6."""
    level_variance: Floats
    """(K,) τ²"""
    inflation: Floats
    """(K,) 1 / (1 - leverage): how much larger a member's errors would be had the centre not been fitted to them."""
    effects: RandomEffects

    @classmethod
    def of(
        cls, centres: Floats, shares: Floats, level_variance: Floats, inflation: Floats, effects: RandomEffects
    ) -> "StyleMixture":
        """Build it from `centres` (K, F) and the Dirichlet process's `shares` n_k / n (K,)."""
        styles = np.arange(len(shares))
        pairs = np.vstack([np.column_stack([styles, styles]), np.argwhere(styles[:, None] < styles)])
        prior = 2 * _HYBRID_SHARE * shares[pairs].prod(axis=1)
        prior[styles] = shares * (1 - _HYBRID_SHARE + _HYBRID_SHARE * shares)
        padded = np.ascontiguousarray(widen(centres, len(effects.variance)).T)
        return cls(padded, np.ascontiguousarray(pairs), np.log(prior + 1e-300), level_variance, inflation, effects)


class Posterior(NamedTuple):
    """One player's posterior (P,) over pairs of styles, and what each pair expects of their next residual."""

    first: int
    """The row at which the player's present style begins. The other fields are given the rows from there on."""
    evidence: float
    """The log likelihood, less the terms that only the noise decides."""
    probability: Floats
    mean: Floats
    variance: Floats
    """Without the noise."""


@inner
def infer_style(rows: Rows, first: int, last: int, end: int, mixture: StyleMixture, home: int) -> Posterior:
    """Return the posterior given rows `first` up to `last`, cut where the player changed style if they probably did.

    If `end` is `last + 1`, row `last` is the one to forecast. `home` is the style whose centre was fitted to these
    rows, or -1.
    """
    whole = infer_constant_style(rows, first, last, end, mixture, home)
    c = _screen_changes(rows, first, last, mixture)
    if c < 0:
        return whole
    cut = last - _CHANGE_AGES[c]
    before = infer_constant_style(rows, first, cut, cut, mixture, home)
    after = infer_constant_style(rows, cut, last, end, mixture, home)
    return after if _CHANGE_LOG_PRIOR[c] + before.evidence + after.evidence > whole.evidence else whole  # equation 7


@compiled
def infer_styles(windows: Windows, homes: Ints, mixture: StyleMixture) -> tuple[Ints, Floats]:
    """Return the `first` (J,) and the `probability` (J, P) of J players' posteriors."""
    rows, first, last = windows
    starts, probability = first.copy(), np.empty((len(first), len(mixture.pairs)))
    for j in range(len(first)):
        starts[j], _, own, _, _ = infer_style(rows, first[j], last[j], last[j], mixture, homes[j])
        for p in range(len(own)):
            probability[j, p] = own[p]
    return starts, probability


@inner
def infer_constant_style(rows: Rows, first: int, last: int, end: int, mixture: StyleMixture, home: int) -> Posterior:
    """Do as `infer_style`, for a player who has kept to one style or blend throughout.

    Each style leaves a series of errors, e = r - Xβ. A blend's errors are the mean of its two styles', and a unit of
    level is one more series, u. So the inner products of K + 1 series are all that any pair's likelihood needs.
    """
    u, z = len(mixture.level_variance), len(mixture.level_variance) + 1
    products, expected, log_determinant = _inner_products(rows, first, last, end, mixture)
    if home >= 0:  # or a player who once landed in the wrong style would hold it close and never leave
        for k in range(u + 1):
            products[home, k] *= mixture.inflation[home]
            products[k, home] *= mixture.inflation[home]

    odds, mean, variance = np.empty(len(mixture.pairs)), np.empty(len(mixture.pairs)), np.empty(len(mixture.pairs))
    for p in range(len(odds)):
        a, b = mixture.pairs[p, 0], mixture.pairs[p, 1]
        ee = (products[a, a] + 2 * products[a, b] + products[b, b]) / 4
        eu = (products[a, u] + products[b, u]) / 2
        tau2 = (mixture.level_variance[a] + mixture.level_variance[b]) / 2
        w = 1 + tau2 * products[u, u]
        level = tau2 * eu / w
        odds[p] = mixture.log_prior[p] - (ee - level * eu + np.log(w) + log_determinant) / 2  # equation 5
        mean[p] = (expected[a] + expected[b]) / 2 + expected[u] * level  # equation 8
        variance[p] = expected[u] ** 2 * tau2 / w - products[z, z]
    return Posterior(first, normalise(odds), odds, mean, variance)


@inner
def normalise(log_odds: Floats) -> float:
    """Turn log odds into probabilities, in place. Returns the logarithm of the odds' sum."""
    highest, total = -np.inf, 0.0
    for each in log_odds:
        highest = max(highest, each)
    for n in range(len(log_odds)):
        log_odds[n] = np.exp(log_odds[n] - highest)
        total += log_odds[n]
    log_odds /= total
    return float(highest + np.log(total))


@inner
def _inner_products(rows: Rows, first: int, last: int, end: int, mixture: StyleMixture) -> tuple[Floats, Floats, float]:
    """Return the inner products of the styles' errors and u; what each of those adds to the forecast; and log |A|.

    The row to forecast, z, rides along as a last series that is zero in the window. Equation 4 then leaves minus the
    posterior mean of z·δ in its products with the others, and minus the variance in its product with itself.
    """
    s, columns, position = _scatter_matrix(rows, first, last, end, mixture.effects.order)
    styles = len(mixture.level_variance)
    u, z, r = styles, styles + 1, len(columns)

    series = np.zeros((r + 1, styles + 2))  # each series as a combination of the columns of S
    for k in range(styles):
        for n in range(r):
            series[n, k] = -mixture.centres[columns[n], k]
        series[r, k] = 1
    series[position[0], u] = 1
    ze = s @ series
    ee = series.T @ ze

    expected = np.zeros(styles + 1)
    for f in range(len(position) - len(FORM_SPANS), len(position)):
        ze[position[f], z] = 1
    for at in range(rows.start[last], rows.start[end]):
        ze[position[rows.column[at]], z] = rows.value[at]
        for k in range(styles):
            expected[k] += rows.value[at] * mixture.centres[rows.column[at], k]
    products, log_determinant = _marginalise(ee, ze, s, columns, mixture.effects.variance)
    for k in range(styles):
        expected[k] -= products[z, k]
    expected[u] = 1 + products[z, u]
    return products, expected, log_determinant


@inner
def _scatter_matrix(rows: Rows, first: int, last: int, end: int, order: Ints) -> tuple[Floats, Ints, Ints]:
    """Equation 3: S = Σ v vᵀ / σ² over rows `first` up to `last`, where v is a row's values and then its residual.

    S has only the columns that the rows up to `end` use, in this order. Also returns those columns, and where each of
    them is in S (Q,).
    """
    form, used = len(order) - len(FORM_SPANS), np.zeros(len(order))
    for at in range(rows.start[first], rows.start[end]):
        used[rows.column[at]] = 1
    columns, position, r = np.empty(len(order), np.int64), np.empty(len(order), np.int64), 0
    for f in order:
        if used[f] or f == 0 or f >= form:
            columns[r], position[f], r = f, r, r + 1

    s, where, v = np.zeros((r + 1, r + 1)), np.empty(r + 1, np.uint16), np.empty(r + 1)
    for i in range(first, last):
        n = 0
        for at in range(rows.start[i], rows.start[i + 1]):
            where[n], v[n], n = position[rows.column[at]], rows.value[at], n + 1
        for c in range(len(FORM_SPANS)):
            if last - i <= FORM_SPANS[c]:
                where[n], v[n], n = position[form + c], 1, n + 1
        where[n], v[n], weight = r, rows.residual[i], 1 / rows.noise[i]
        for a in range(n + 1):
            row, weighted = where[a], v[a] * weight
            for b in range(a + 1):
                s[row, where[b]] += weighted * v[b]
    _fold_triangles(s)
    return s, columns[:r], position


@inner
def _fold_triangles(sums: Floats) -> None:
    """Make a matrix symmetric, after each term for a pair of columns was added to only one of the pair's two cells."""
    for a in range(len(sums)):
        for b in range(a):
            sums[a, b] = sums[b, a] = sums[a, b] + sums[b, a]


@inner
def _marginalise(ee: Floats, ze: Floats, zz: Floats, columns: Ints, variance: Floats) -> tuple[Floats, float]:
    """Equation 4: return EᵀV⁻¹E and log |A|, from EᵀWE, ZᵀWE and ZᵀWZ, where Z has these columns.

    The random effects go one at a time, by Gaussian elimination on [ZᵀWZ | ZᵀWE]. An effect changes only the rows of
    those that it has shared a match with, and skipping the others is most of the speed.
    """
    effects, series = len(columns), len(ee)
    table = np.empty((effects, effects + series))
    for a in range(effects):
        for b in range(np.uint64(a), np.uint64(effects)):  # unsigned, so that it is vectorised
            table[a, b] = zz[a, b]
        for n in range(series):
            table[a, effects + n] = ze[a, n]

    whitened, log_determinant = np.empty((effects, series)), 0.0
    for pivot in range(effects):
        growth = 1 + variance[columns[pivot]] * table[pivot, pivot]
        weight = variance[columns[pivot]] / growth
        log_determinant += np.log(growth)
        for a in range(pivot + 1, effects):
            factor = weight * table[pivot, a]
            if factor != 0:
                for b in range(np.uint64(a), np.uint64(effects + series)):
                    table[a, b] -= factor * table[pivot, b]
        for n in range(series):
            whitened[pivot, n] = np.sqrt(weight) * table[pivot, effects + n]
    return ee - whitened.T @ whitened, log_determinant


@inner
def _screen_changes(rows: Rows, first: int, last: int, mixture: StyleMixture) -> int:
    """Return the index of the one age of change that is worth testing exactly, or -1.

    To be quick, this screen leaves out blends and random effects.
    """
    centres, styles = mixture.centres, len(mixture.level_variance)
    # Each style's e·e, e·u and u·u: over the rows since each age, over all the rows, and over none.
    since, error, ages = np.zeros((len(_CHANGE_AGES) + 2, 3, styles)), np.empty(styles), 0
    total, nothing = since[-2], since[-1]
    for i in range(last - 1, first - 1, -1):
        for k in range(styles):
            error[k] = rows.residual[i]
        for at in range(rows.start[i], rows.start[i + 1]):
            f, x = rows.column[at], rows.value[at]
            for k in range(styles):
                error[k] -= x * centres[f, k]
        weight = 1 / rows.noise[i]
        for k in range(styles):
            total[0, k] += weight * error[k] * error[k]
            total[1, k] += weight * error[k]
            total[2, k] += weight
        if ages < len(_CHANGE_AGES) and last - i == _CHANGE_AGES[ages] and i - first >= _CHANGE_AGES[0]:
            for n, k in np.ndindex(3, styles):
                since[ages, n, k] = total[n, k]
            ages += 1

    likeliest, to_beat = -1, _score_best_style(total, nothing, mixture)
    for c in range(ages):
        before, after = _score_best_style(total, since[c], mixture), _score_best_style(since[c], nothing, mixture)
        score = _CHANGE_LOG_PRIOR[c] + before + after
        if score > to_beat:
            likeliest, to_beat = c, score
    return likeliest


@inner
def _score_best_style(sums: Floats, less: Floats, mixture: StyleMixture) -> float:
    """Equation 5 over the rows between two of those sums (3, K), for the single style that does best."""
    best = -np.inf
    for k, tau2 in enumerate(mixture.level_variance):
        ee, eu, w = sums[0, k] - less[0, k], sums[1, k] - less[1, k], 1 + tau2 * (sums[2, k] - less[2, k])
        score = mixture.log_prior[k] - (ee - tau2 * eu**2 / w) / 2
        if score > best:  # or it has lost without the logarithm, which is slow
            best = max(best, score - np.log(w) / 2)
    return best


@dataclass(frozen=True)
class Pool(Additive):
    """A style's sufficient statistics: sums over its members, each counted once however much they play."""

    mass: float
    """How many members that is, after decay."""
    rows: float
    gram: PerFeaturePair
    """XᵀC⁻¹X, where C is the covariance of a member's residuals round the centre."""
    moment: PerFeature
    """XᵀC⁻¹r"""
    scatter: Floats
    """(2,) a weighted sum of estimates of the variance of members' levels, and the sum of the weights."""
    played: PerFeature
    """The members who have played each feature. The intercept's counts all of whom that is known."""

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(0.0, 0.0, np.zeros((features, features)), np.zeros(features), np.zeros(2), np.zeros(features))

    def without_members(self, members: float) -> Self:
        """Take out so many typical members. What each of them really added is not kept: it would fill their record."""
        return self * (1 - members / self.mass if members < self.mass else 0.0)

    def capped(self, information: Floats, centre: Floats) -> Self:
        """Scale the gram's diagonal down to `information` (F,) at most, so that it still implies the same centre."""
        kept = (information / (self.gram.diagonal() + 1e-12)).clip(0, 1)
        gram = self.gram * np.sqrt(np.outer(kept, kept))
        return replace(self, gram=gram, moment=gram @ centre + kept * (self.moment - self.gram @ centre))

    def moved_to(self, centre: Floats, level_variance: float) -> Self:
        """Return as much evidence as this, for another centre."""
        return replace(self, moment=self.gram @ centre, scatter=self.scatter[1] * np.array([level_variance, 1]))

    def fit_centre(self, prior: Floats, prior_mean: Floats | float = 0.0) -> Floats:
        """Equation 9: return (F,) the posterior mean under β ~ N(prior_mean, diag(prior))."""
        from scipy.linalg.lapack import dposv  # by Cholesky, in a third of the time of numpy's solver

        precision, moment = self.gram + np.diag(1 / prior), self.moment + prior_mean / prior
        _, centre, failed = dposv(precision.T, moment, lower=True)
        # The players' grams are float32, so rounding can leave their sum just short of positive definite.
        return np.asarray(np.linalg.solve(precision, moment) if failed else centre)

    def fit_level_variance(self, noise: float) -> float:
        guess = _LEVEL_VARIANCE_GUESS * noise
        # The prior has heavy tails: the wider the members are seen to be, the less it holds them to the guess.
        weight = 1 / (3 * max(guess, self.scatter[0] / (self.scatter[1] + 1e-9))) ** 2
        return max(float((self.scatter[0] + weight * guess) / (self.scatter[1] + weight)), guess / 30)

    def occam_cost(self, centre: Floats, prior: Floats) -> float:
        """Equation 10: return the nats that the marginal likelihood charges for having this centre."""
        log_volume = np.linalg.slogdet(np.eye(len(prior)) + self.gram * prior)[1]
        return float(log_volume + centre**2 @ (1 / prior)) / 2

    def leverage(self, prior: Floats) -> float:
        """Return the mean weight that a row has in its own fitted value: the centre's degrees of freedom, per row."""
        return min(float(np.sum(1 - 1 / (1 + prior * self.gram.diagonal()))) / (self.rows + 1), 0.1)


class CentreFit(NamedTuple):
    """How well one centre fits each of J players."""

    log_likelihood: Floats
    """(J,) equation 5."""
    level: Floats
    """(J,) how far above the centre they score, without shrinkage."""
    gradient: Floats
    """(J, Q) of the log likelihood, with respect to the centre."""


class _Grams(NamedTuple):
    """Each player's ZᵀV⁻¹Z, over just the columns that they use, laid end to end."""

    columns: Ints
    values: Float32s
    spans: Ints
    """(J, 3) where a player's columns begin, where their values begin, and how many columns they have."""


@dataclass(frozen=True)
class PlayerStatistics:
    """The sufficient statistics of J players, with their random effects marginalised and their levels not yet."""

    grams: _Grams
    moment: Floats
    """(J, Q) ZᵀV⁻¹r"""
    level_moment: Floats
    """(J, Q) ZᵀV⁻¹u"""
    diagonal: Floats
    """(J, Q) of ZᵀV⁻¹Z"""
    squares: Floats
    """(J,) rᵀV⁻¹r + log |A|"""
    played: Floats
    """(J, F) the rows that have each feature."""

    @classmethod
    def of(cls, windows: Windows, effects: RandomEffects) -> Self:
        played = count_features(windows, len(effects.variance) - len(FORM_SPANS))
        widths = np.count_nonzero(played[:, 1:], axis=1) + 1 + len(FORM_SPANS)
        spans = np.column_stack([widths.cumsum() - widths, (widths**2).cumsum() - widths**2, widths])
        grams = _Grams(np.empty(widths.sum(), np.int64), np.empty(widths @ widths, np.float32), spans)
        return cls(grams, *_summarise(windows, effects, grams), played)

    def __getitem__(self, chosen: Ints) -> Self:
        grams, *arrays = vars(self).values()
        return type(self)(grams._replace(spans=grams.spans[chosen]), *(array[chosen] for array in arrays))

    @property
    def level_precision(self) -> Floats:
        """(J,) uᵀV⁻¹u"""
        return self.level_moment[:, 0] + 1e-9

    def score(self, centre: Floats, level_variance: float) -> CentreFit:
        centre = widen(centre, self.moment.shape[1])
        ze = self.moment - _multiply_grams(self.grams, centre)
        ee, eu = self.squares - (self.moment + ze) @ centre, ze[:, 0]
        w = 1 + level_variance * self.level_precision
        shrinkage = level_variance / w
        return CentreFit(
            -(ee - shrinkage * eu**2 + np.log(w)) / 2,
            eu / self.level_precision,
            ze - self.level_moment * (shrinkage * eu)[:, None],
        )

    def information(self, level_variance: float) -> Floats:
        """Return (J, Q) the variance that a centre's gradient has, if it and the variance components are right."""
        shrinkage = level_variance / (1 + level_variance * self.level_precision)
        return np.asarray((self.diagonal - self.level_moment**2 * shrinkage[:, None]).clip(min=0))

    def pool(self, share: Floats, level_variance: float, level: Floats) -> Pool:
        """Equation 9: pool `share[j]` of each player, with their level marginalised by Sherman and Morrison."""
        features, precision = self.played.shape[1], self.level_precision
        level_moment, moment = self.level_moment[:, :features], self.moment[:, :features]
        absorbed = level_moment.T * (share / (precision + 1 / level_variance))
        gram = _sum_grams(self.grams, np.ascontiguousarray(share), self.moment.shape[1])
        weight = share / (level_variance + 1 / precision) ** 2
        return Pool(
            mass=float(share.sum()),
            rows=float(share @ self.played[:, 0]),
            gram=gram[:features, :features] - absorbed @ level_moment,
            moment=share @ moment - absorbed @ moment[:, 0],
            scatter=np.array([weight @ (level**2 - 1 / precision), weight.sum()]),
            played=share @ (self.played > 0),
        )


@compiled
def _summarise(windows: Windows, effects: RandomEffects, grams: _Grams) -> tuple[Floats, Floats, Floats, Floats]:
    """Fill `grams`, and return the `moment`, `level_moment`, `diagonal` and `squares` of `PlayerStatistics`."""
    rows, first, last = windows
    shape = (len(first), len(effects.variance))
    moment, level_moment, diagonal, squares = np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(len(first))
    for j in range(len(first)):
        s, columns, position = _scatter_matrix(rows, first[j], last[j], last[j], effects.order)
        products, log_determinant = _marginalise(s, s, s, columns, effects.variance)
        r, (own_columns, gram) = len(columns), _gram_of(grams, j)
        squares[j] = products[r, r] + log_determinant
        for a in range(r):
            own_columns[a] = f = columns[a]
            moment[j, f], level_moment[j, f], diagonal[j, f] = products[a, r], products[a, position[0]], products[a, a]
            for b in range(r):
                gram[a, b] = products[a, b]
    return moment, level_moment, diagonal, squares


@inner
def _gram_of(grams: _Grams, j: int) -> tuple[Ints, Float32s]:
    start, at, width = grams.spans[j]
    return grams.columns[start : start + width], grams.values[at : at + width**2].reshape(width, width)


@compiled
def _multiply_grams(grams: _Grams, centre: Floats) -> Floats:
    """Return (J, Q) each gram times `centre`."""
    products = np.zeros((len(grams.spans), len(centre)))
    for j in range(len(products)):
        columns, gram = _gram_of(grams, j)
        gathered = centre[columns]
        for a in range(len(columns)):
            total = 0.0
            for b in range(len(columns)):
                total += gram[a, b] * gathered[b]
            products[j, columns[a]] = total
    return products


@compiled
def _sum_grams(grams: _Grams, share: Floats, effects: int) -> Floats:
    """Return (Q, Q) the sum of the grams, each times its share."""
    total = np.zeros((effects, effects))
    for j, weight in enumerate(share):
        if weight != 0:
            columns, gram = _gram_of(grams, j)
            for a, f in enumerate(columns):
                for b in range(a + 1):
                    total[f, np.uint64(columns[b])] += weight * gram[a, b]
    _fold_triangles(total)
    return total
