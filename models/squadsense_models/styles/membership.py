"""Integrating out what is a player's own: their weight on each feature, and their form (equations 3 and 4).

The equations are numbered as in docs/styles.md. A player's quirks δ have a column for each feature and one more for
each span of form, which makes Q columns in all.

How well each style, and each even blend of two, explains a player's window (equations 5 to 7).

This is the paper's Q score with the player's level and quirks integrated out. Each style leaves a series of misses,
e = r - Xβ. A blend's misses are the mean of its two styles', and a unit of level is one more series, u. So the inner
products of K + 1 series are all that any pair's likelihood needs.

The step taken for every result: forecast it from the player's window, then see what it says about them.

A style's pooled statistics, and the centre that they imply (equations 9 and 10).

Players' windows as quadratic forms in a style's centre, which can be scored and pooled in any grouping.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.archetypes import RECENT
from squadsense_models.styles.features import Float32s, Floats, Ints, Rows, clip, tally, widened, without
from squadsense_models.styles.regression import FORM_SPANS, OUTLIER, Tracker, expect, track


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


_USUAL_LEVEL_VARIANCE = 0.03  # as a share of the noise: what a style is taken to have until its members say more


@dataclass(frozen=True)
class Pool:
    """Sums over a style's members, each counted once however much they play."""

    mass: float
    """How many members that is, after decay."""
    rows: float
    gram: Floats
    """(F, F) XᵀC⁻¹X, where C is the covariance of a member's residuals round the centre."""
    moment: Floats
    """(F,) XᵀC⁻¹r"""
    scatter: Floats
    """(2,) a weighted sum of estimates of the variance of members' levels, and the sum of the weights."""
    played: Floats = field(default_factory=lambda: np.zeros(0))
    """(F,) the members who have played each feature. The intercept's counts all of whom that is known."""

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(0.0, 0.0, np.zeros((features, features)), np.zeros(features), np.zeros(2), np.zeros(features))

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __mul__(self, share: float) -> Self:
        return type(self)(**{name: value * share for name, value in vars(self).items()})

    def less(self, members: float) -> Self:
        """Without so many typical members. What each of them really added is not kept: it would fill their record."""
        return self * (1 - members / self.mass if members < self.mass else 0.0)

    def capped(self, information: Floats, centre: Floats) -> Self:
        """With no more than this (F,) on the gram's diagonal, and still implying the same centre."""
        kept = (information / (self.gram.diagonal() + 1e-12)).clip(0, 1)
        gram = self.gram * np.sqrt(np.outer(kept, kept))
        return replace(self, gram=gram, moment=gram @ centre + kept * (self.moment - self.gram @ centre))

    def widened(self, features: int) -> Self:
        gram = np.pad(self.gram, (0, features - len(self.gram)))
        return replace(self, gram=gram, moment=widened(self.moment, features), played=widened(self.played, features))

    def without(self, f: int) -> Self:
        gram = without(without(self.gram, f).T, f)
        return replace(self, gram=gram, moment=without(self.moment, f), played=without(self.played, f))

    def moved_to(self, centre: Floats, level_variance: float) -> Self:
        """As much evidence as this, for another centre."""
        return replace(self, moment=self.gram @ centre, scatter=self.scatter[1] * np.array([level_variance, 1]))

    def centre(self, prior: Floats, anchor: Floats | float = 0.0) -> Floats:
        """Equation 9: (F,) the posterior mean under β ~ N(anchor, diag(prior))."""
        return np.asarray(np.linalg.solve(self.gram + np.diag(1 / prior), self.moment + anchor / prior), float)

    def cost(self, centre: Floats, prior: Floats) -> float:
        """Equation 10: Occam's factor in nats, which the marginal likelihood charges for having this centre."""
        _, log_volume = np.linalg.slogdet(np.eye(len(prior)) + self.gram * prior)
        return float(log_volume + centre**2 @ (1 / prior)) / 2

    def leverage(self, prior: Floats) -> float:
        """The mean weight that a row has in its own fitted value: the centre's degrees of freedom, for each row."""
        return min(float(np.sum(1 - 1 / (1 + prior * self.gram.diagonal()))) / (self.rows + 1), 0.1)

    def level_variance(self, noise: float) -> float:
        usual = _USUAL_LEVEL_VARIANCE * noise
        # The prior has heavy tails: the wider the members are seen to be, the less it holds them to the usual.
        weight = 1 / (3 * max(usual, self.scatter[0] / (self.scatter[1] + 1e-9))) ** 2
        return max(float((self.scatter[0] + weight * usual) / (self.scatter[1] + weight)), usual / 30)


class _Grams(NamedTuple):
    """Each player's ZᵀV⁻¹Z, over just the columns that they use."""

    columns: Ints
    column_starts: Ints
    values: Float32s
    value_starts: Ints


class Misfit(NamedTuple):
    """How J players stand to one centre."""

    log_likelihood: Floats
    """(J,) equation 5."""
    level: Floats
    """(J,) how far above the centre they score, unshrunk."""
    pull: Floats
    """(J, Q) the gradient of the log likelihood with respect to the centre."""
    pull_variance: Floats
    """(J, Q) the variance that `pull` has if the centre and the model's variances are right."""


@dataclass(frozen=True)
class Members:
    """J players, with their quirks integrated out by equation 4 and their levels not yet."""

    grams: _Grams
    index: Ints
    """(J,) each player's place in `grams`."""
    moment: Floats
    """(J, Q) ZᵀV⁻¹r"""
    along: Floats
    """(J, Q) ZᵀV⁻¹u"""
    diagonal: Floats
    """(J, Q) of ZᵀV⁻¹Z"""
    squares: Floats
    """(J,) rᵀV⁻¹r + log |A|"""
    played: Floats
    """(J, F) the rows that have each feature."""

    @classmethod
    def of(cls, rows: Rows, first: Ints, last: Ints, spread: Floats) -> Self:
        """Player j has rows `first[j]` up to `last[j]`."""
        played = tallies(rows, first, last, len(spread) - len(FORM_SPANS))
        widths = np.count_nonzero(played[:, 1:], axis=1) + 1 + len(FORM_SPANS)
        column_starts, value_starts = np.append(0, widths.cumsum()), np.append(0, (widths**2).cumsum())
        grams = _Grams(
            np.empty(column_starts[-1], np.int64), column_starts, np.empty(value_starts[-1], np.float32), value_starts
        )
        return cls(grams, np.arange(len(first)), *_summarise(rows, first, last, spread, grams), played)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: Ints) -> Self:
        fields = ("index", "moment", "along", "diagonal", "squares", "played")
        return replace(self, **{name: getattr(self, name)[chosen] for name in fields})

    @property
    def level_precision(self) -> Floats:
        """(J,) uᵀV⁻¹u"""
        return self.along[:, 0] + 1e-9

    def misfit(self, centre: Floats, level_variance: float) -> Misfit:
        centre = np.append(centre, np.zeros(len(FORM_SPANS)))
        ze = self.moment - _times(self.grams, self.index, centre)
        ee, eu = self.squares - (self.moment + ze) @ centre, ze[:, 0]
        w = 1 + level_variance * self.level_precision
        shrink = level_variance / w
        return Misfit(
            -(ee - shrink * eu**2 + np.log(w)) / 2,
            eu / self.level_precision,
            ze - self.along * (shrink * eu)[:, None],
            (self.diagonal - self.along**2 * shrink[:, None]).clip(min=0),
        )

    def pool(self, share: Floats, level_variance: float, level: Floats) -> Pool:
        """Equation 9: pool `share[j]` of each player, with their level integrated out by Sherman and Morrison."""
        features, precision = self.played.shape[1], self.level_precision
        along, moment = self.along[:, :features], self.moment[:, :features]
        absorbed = along.T * (share / (precision + 1 / level_variance))
        gram = _summed(self.grams, self.index, np.ascontiguousarray(share), self.along.shape[1])
        trust = share / (level_variance + 1 / precision) ** 2
        return Pool(
            mass=float(share.sum()),
            rows=float(share @ self.played[:, 0]),
            gram=gram[:features, :features] - absorbed @ along,
            moment=share @ moment - absorbed @ moment[:, 0],
            scatter=np.array([trust @ (level**2 - 1 / precision), trust.sum()]),
            played=share @ (self.played > 0),
        )


@compiled
def tallies(rows: Rows, first: Ints, last: Ints, features: int) -> Floats:
    """(J, F) how many of each player's rows have each feature."""
    counts = np.zeros((len(first), features))
    for j in range(len(first)):
        for f, count in enumerate(tally(rows, first[j], last[j], features)):
            counts[j, f] = count
    return counts


@compiled
def _summarise(
    rows: Rows, first: Ints, last: Ints, spread: Floats, grams: _Grams
) -> tuple[Floats, Floats, Floats, Floats]:
    """Fill `grams`, and return the moment, along, diagonal and squares of `Members`."""
    shape = (len(first), len(spread))
    moment, along, diagonal, squares = np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(len(first))
    for j in range(len(first)):
        columns = columns_of(rows, first[j], last[j], len(spread))
        s, r = scatter(rows, first[j], last[j], columns), len(columns)
        products, log_determinant = integrate(s, s, s, spread[columns])
        squares[j] = products[r, r] + log_determinant
        own_columns, gram = _gram_of(grams, j)
        for a, f in enumerate(columns):
            own_columns[a] = f
            moment[j, f], along[j, f], diagonal[j, f] = products[a, r], products[a, 0], products[a, a]
            for b in range(r):
                gram[a, b] = products[a, b]
    return moment, along, diagonal, squares


@compiled
def _gram_of(grams: _Grams, j: int) -> tuple[Ints, Float32s]:
    columns = grams.columns[grams.column_starts[j] : grams.column_starts[j + 1]]
    return columns, grams.values[grams.value_starts[j] : grams.value_starts[j + 1]].reshape(len(columns), len(columns))


@compiled
def _times(grams: _Grams, index: Ints, centre: Floats) -> Floats:
    """(J, Q) each gram times `centre`."""
    products = np.zeros((len(index), len(centre)))
    for n, j in enumerate(index):
        columns, gram = _gram_of(grams, j)
        product = np.zeros(len(columns))
        for a, f in enumerate(columns):
            for b in range(len(columns)):
                product[b] += gram[a, b] * centre[f]
        for a, f in enumerate(columns):
            products[n, f] = product[a]
    return products


@compiled
def _summed(grams: _Grams, index: Ints, share: Floats, quirks: int) -> Floats:
    """(Q, Q) the sum of the grams, each times its share."""
    total = np.zeros((quirks, quirks))
    for n, j in enumerate(index):
        if share[n]:
            columns, gram = _gram_of(grams, j)
            for a, f in enumerate(columns):
                for b, g in enumerate(columns):
                    total[f, g] += share[n] * gram[a, b]
    return total
