"""How a style is born: some members of an old one are better explained, all costs paid, by a centre of their own.

A trial costs as much as all the rest of a reassignment, so only the most promising splits are proposed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from squadsense_models.styles.catalogue import Catalogue, Style
from squadsense_models.styles.features import Floats, Ints, Rows, count_features, decode_rows
from squadsense_models.styles.membership import CentreFit, PlayerStatistics, Pool, infer_styles
from squadsense_models.styles.player import Player

MAX_STYLES = 48
MIN_MEMBERS = 4
"""A style is something that players share. No one player can found one, however odd their scores."""
MAX_INFLUENCE = 40.0
"""The most nats that any one player adds to the case for a style."""

_LOG_CONCENTRATION = -5.0  # of the Dirichlet process: a second style needs a Bayes factor of 150
_MAX_CONCENTRATION_GAIN = 8  # nats, one for each further style: a game that has shown many probably has more
_MAX_TRIAL_PLAYERS = 200
_MIN_ROWS = 5
_MAX_BIRTHS_AT_ONCE = 4
_ROLE_VARIANCE_FACTORS = (0.3, 0.05)  # what players' random effects on roles may shrink to, once a style is split
_EM_ROUNDS = 8
_SPARSE_SHARE = 0.15  # of the weights, in which two styles may differ if not in all


@dataclass(frozen=True)
class Cohort:
    """The J players of a reassignment, weighed against a catalogue. Player j has rows `first[j]` up to `last[j]`."""

    catalogue: Catalogue
    rows: Rows
    first: Ints
    last: Ints
    home: Ints
    """(J,) the style whose pool each player is in, or -1."""
    played: Floats
    """(J, F) the matches in each window that have each feature."""

    @classmethod
    def of(cls, catalogue: Catalogue, players: Sequence[Player]) -> Self:
        rows = decode_rows(b"".join([player.window for player in players]), catalogue.scales)
        bounds = np.cumsum([0, *(player.rows for player in players)]).clip(max=len(rows.noise))
        first, last, home = bounds[:-1], bounds[1:], catalogue.keys.indices([player.pooled_in for player in players])
        return cls(catalogue, rows, first, last, home, count_features(rows, first, last, len(catalogue.vocabulary)))

    @cached_property
    def _posteriors(self) -> tuple[Ints, Floats]:
        return infer_styles(self.rows, self.first, self.last, self.home, self.catalogue.mixture)

    @property
    def style_start(self) -> Ints:
        """(J,) the row at which each player's present style begins."""
        return self._posteriors[0]

    @property
    def probability(self) -> Floats:
        """(J, K, K) of each pair of styles, upper triangular."""
        return self._posteriors[1]

    @property
    def pure_probability(self) -> Floats:
        """(J, K) of being of each style and no other."""
        return self.probability.diagonal(axis1=1, axis2=2)

    @cached_property
    def statistics(self) -> PlayerStatistics:
        """Of each player's rows since they last changed style."""
        return PlayerStatistics.of(self.rows, self.style_start, self.last, self.catalogue.mixture.effects)

    def score(self, k: int, chosen: Ints) -> CentreFit:
        """Return how well style k fits the chosen players."""
        style = self.catalogue.styles[k]
        return self.statistics[chosen].score(style.centre, style.level_variance)

    def information(self, k: int, chosen: Ints) -> Floats:
        """Return (J, Q) the information that each of the chosen players has about style k's centre."""
        return self.statistics[chosen].information(self.catalogue.styles[k].level_variance)


class _Proposal(NamedTuple):
    style: int
    players: Ints
    part: Ints
    """(J,) a first division of the players."""
    by: Literal["weights", "level", "archetype"]


class _Part(NamedTuple):
    centre: Floats
    level_variance: float
    pool: Pool


class _Fit(NamedTuple):
    parts: list[_Part]
    share: Floats
    """(J, parts) each player's probability of being in each part. What is left over is for other styles."""
    evidence: Floats
    """(J,)"""
    cost: float
    role_variance: float
    """The factor by which the variance of players' random effects on roles was scaled."""

    def score(self) -> float:
        return float(self.evidence.sum()) - self.cost


def try_births(cohort: Cohort, archetype: Ints, rng: np.random.Generator, ts: float) -> tuple[Cohort, dict[int, int]]:
    """Return the cohort, weighed against any styles born from it, and by key each one's parent.

    `archetype` (J,) is each player's, or -1. The longer it is since the last birth, the less often one is tried.
    """
    parents: dict[int, int] = {}
    since_birth = cohort.catalogue.reassignments - cohort.catalogue.last_birth
    if cohort.catalogue.reassignments % min(1 + since_birth // 12, 4):
        return cohort, parents
    while len(parents) < _MAX_BIRTHS_AT_ONCE:
        before = cohort.catalogue
        for proposal in _propose_splits(cohort, archetype, rng):
            if len(before.styles) + proposal.part.max() <= MAX_STYLES and (fit := _test_split(cohort, proposal)):
                cohort = replace(cohort, catalogue=_split_style(before, proposal.style, fit, ts))
                born = cohort.catalogue.keys.living[len(before.styles) :]
                parents |= dict.fromkeys(born, before.styles[proposal.style].key)
                break
        else:
            break
    return cohort, parents


def _propose_splits(cohort: Cohort, archetype: Ints, rng: np.random.Generator) -> Iterator[_Proposal]:
    """Yield styles that are worth a trial, each with the players to try it on and a first division of them."""
    styles, likeliest = cohort.catalogue.styles, cohort.pure_probability.argmax(axis=1)
    length, members, components = cohort.last - cohort.style_start, {}, {}
    for k in range(len(styles)):
        chosen = np.flatnonzero((likeliest == k) & (length >= _MIN_ROWS))
        if len(chosen) >= 2 * MIN_MEMBERS:
            members[k] = chosen[np.argsort(-length[chosen], kind="stable")[:_MAX_TRIAL_PLAYERS]]
            gradient, information = cohort.score(k, members[k]).gradient, cohort.information(k, members[k])
            z_scores = (gradient / np.sqrt(information + 1e-9)).clip(-5, 5)
            components[k] = _principal_component(z_scores[:, 1 : len(styles[k].centre)])
    if not members:
        return

    # People tend to pick what they are good at, so archetypes suggest a division into several parts at once.
    k = list(members)[rng.integers(len(members))]
    chosen = members[k][archetype[members[k]] >= 0]
    chosen = chosen[np.bincount(archetype[chosen])[archetype[chosen]] >= MIN_MEMBERS]
    if (part := np.unique(archetype[chosen], return_inverse=True)[1]).any():
        yield _Proposal(k, chosen, part, "archetype")

    # Try the styles whose members' weights scatter most. The jitter keeps one that will not split from taking
    # every turn.
    for k in sorted(components, key=lambda k: -components[k][1] * rng.lognormal(0, 0.1))[:2]:
        yield _Proposal(k, members[k], _cut_in_two(components[k][0]), "weights")

    # Tiers of skill lie along a single direction, and its variance is estimated, so they never look like scatter.
    widths = np.array([styles[k].level_variance * len(chosen) for k, chosen in members.items()])
    k = list(members)[rng.choice(len(members), p=widths / widths.sum())]
    if styles[k].level_variance * np.median(cohort.statistics.level_precision[members[k]]) > 1:
        level = cohort.score(k, members[k]).level
        yield _Proposal(k, members[k], (level > np.quantile(level, rng.uniform(0.15, 0.85))).astype(int), "level")


def _principal_component(z_scores: Floats) -> tuple[Floats, float]:
    """Return each player's place (J,) along the first principal component of (J, F), and how large that is.

    The size is the ratio of its variance to the most that chance would give, which is the Marchenko-Pastur edge.
    """
    centred = z_scores - z_scores.mean(axis=0)
    place = centred @ centred[np.argmax((centred**2).sum(axis=1))]
    for _ in range(10):
        place = centred @ (place @ centred)
        place /= np.linalg.norm(place) + 1e-300
    used = np.count_nonzero(z_scores) / len(z_scores)
    return place, float(np.sum((place @ centred) ** 2) / (np.sqrt(len(z_scores)) + np.sqrt(used)) ** 2)


def _cut_in_two(place: Floats) -> Ints:
    """Return (J,) 1 above the cut that leaves the least variance on its two sides, and 0 below."""
    ordered = np.sort(place - place.mean())
    below = np.arange(1, len(place))
    between = ordered.cumsum()[:-1] ** 2 / (below * below[::-1])
    between[np.minimum(below, below[::-1]) < MIN_MEMBERS] = -1
    return np.asarray(place - place.mean() > ordered[np.argmax(between)], np.int64)


class _Trial:
    """Fits one centre, or several, to the players of a proposal."""

    def __init__(self, cohort: Cohort, proposal: _Proposal, role_variance: float) -> None:
        (k, chosen, _, by), catalogue = proposal, cohort.catalogue
        self._style, self._noise, self._role_variance = catalogue.styles[k], catalogue.variances.noise, role_variance
        present = cohort.score(k, chosen)
        if role_variance == 1:
            self._players, self._level = cohort.statistics[chosen], present.level
        else:
            variance = catalogue.mixture.effects.variance.copy()
            variance[np.flatnonzero(catalogue.roles)] *= role_variance
            effects = catalogue.mixture.effects._replace(variance=variance)
            self._players = PlayerStatistics.of(cohort.rows, cohort.style_start[chosen], cohort.last[chosen], effects)
            self._level = self._players.score(self._style.centre, self._style.level_variance).level

        self.belonging, others = cohort.pure_probability[chosen, k] + 1e-300, cohort.probability[chosen]
        others[:, k, k] = 0  # summed apart from `belonging`, because their total can be far below its rounding
        log_others = np.log(others.sum(axis=(1, 2)) + 1e-300)
        self._elsewhere = present.log_likelihood + log_others - np.log(self.belonging)
        """(J,) the evidence for all other styles and blends, on the scale of this style's likelihood."""

        # Parts that may differ only in level, or only in level and roles, take far less evidence.
        free = np.full(len(self._style.centre), by == "weights") | (catalogue.roles & (by == "archetype"))
        free[0] = True
        self.prior = catalogue.centre_prior * np.where(free, 1, 1e-6)
        self._prior_mean = self._style.centre * (by != "weights")

    def fit(self, share: Floats) -> _Fit:
        """Run expectation-maximisation, from each player's share (J, parts) in each part.

        Players may also leave for other styles and blends, so that a new style gets no credit for those who are
        explained already.
        """
        players, style = self._players, self._style
        precision, level = players.level_precision[:, None], self._level[:, None]
        weight = share * precision / (1 + style.level_variance * precision)
        level = level - (weight * level).sum(axis=0) / (weight.sum(axis=0) + 1e-9)
        parts, total = [_Part(style.centre, style.level_variance, style.pool)] * share.shape[1], -np.inf
        for _ in range(_EM_ROUNDS):
            parts = [self._refit_part(part, share[:, k], level[:, k]) for k, part in enumerate(parts)]
            fits = [players.score(part.centre, part.level_variance) for part in parts]
            level, mass = np.column_stack([fit.level for fit in fits]), share.sum(axis=0) + 0.5
            joint = np.column_stack([fit.log_likelihood for fit in fits])
            joint += np.log(mass / (self.belonging.sum() + 0.5 * len(parts)))
            evidence = np.logaddexp(np.logaddexp.reduce(joint, axis=1), self._elsewhere)
            share = np.exp(joint - evidence[:, None])
            share[share < 0.01] = 0
            # The parts' mass is taken from the other styles, at a cost of one nat for each player's worth.
            evidence -= (mass.sum() - 0.5 * len(parts)) / len(evidence)
            if evidence.sum() < total + 1:
                break
            total = evidence.sum()
        cost = sum(part.pool.occam_cost(part.centre - self._prior_mean, self.prior) for part in parts)
        return _Fit(parts, share, evidence, cost, self._role_variance)

    def _refit_part(self, part: _Part, share: Floats, level: Floats) -> _Part:
        pool = self._players.pool(share, part.level_variance, level)
        return _Part(pool.fit_centre(self.prior, self._prior_mean), pool.fit_level_variance(self._noise), pool)


def _test_split(cohort: Cohort, proposal: _Proposal) -> _Fit | None:
    """Return the fit with several styles, if it is better than the fit with one."""
    # While kinds of player share one style, what sets them apart is taken for each player's random effects. Under a
    # variance so inflated no split can pay, so both sides of the comparison may also try smaller ones.
    factors = (1.0, *_ROLE_VARIANCE_FACTORS) if proposal.by == "archetype" else (1.0,)
    trials = [_Trial(cohort, proposal, factor) for factor in factors]
    start = np.eye(max(proposal.part.max() + 1, 2))[proposal.part]
    several = max((trial.fit(start) for trial in trials), key=_Fit.score)
    if several.share.sum(axis=0).min() < MIN_MEMBERS:
        return None
    if proposal.by == "level":  # two overlapping tiers describe a skewed spread of skill, not two kinds of player
        a, b = several.parts
        if (a.centre[0] - b.centre[0]) ** 2 <= 3 * (a.level_variance + b.level_variance):
            return None
    one = max((trial.fit(trial.belonging[:, None]) for trial in trials), key=_Fit.score)
    gain = min(len(cohort.catalogue.styles) - 1, _MAX_CONCENTRATION_GAIN) * (proposal.by == "weights")
    log_odds = _log_bayes_factor(several, one, trials[0].prior) + _LOG_CONCENTRATION * (start.shape[1] - 1) + gain
    return several if log_odds > 0 else None


def _log_bayes_factor(several: _Fit, one: _Fit, prior: Floats) -> float:
    """Equation 10, for several styles against one. Two styles may differ in all weights or only in a few."""
    in_all = float(np.minimum(several.evidence - one.evidence, MAX_INFLUENCE).sum()) - several.cost + one.cost
    if len(several.parts) > 2:
        return in_all

    # Savage and Dickey's ratio, for each weight by itself: the log odds that it differs.
    a, b = several.parts
    information = 1 / (1 / (a.pool.gram.diagonal() + 1e-9) + 1 / (b.pool.gram.diagonal() + 1e-9))
    differs = ((a.centre - b.centre) ** 2 * (information + 1 / (2 * prior)) - np.log1p(2 * prior * information)) / 2
    in_few = in_all + float(np.logaddexp(np.log(_SPARSE_SHARE), np.log(1 - _SPARSE_SHARE) - differs[1:]).sum())
    return max(in_all, in_few)


def _split_style(catalogue: Catalogue, k: int, fit: _Fit, ts: float) -> Catalogue:
    """Carry the largest part on as style k. The others start empty, and players move to them as they are drawn."""
    (centre, level_variance, pool), *others = sorted(fit.parts, key=lambda part: -part.pool.mass)
    parent, role_kind = catalogue.styles[k], catalogue.vocabulary.kinds.index("role")
    share = parent.share / sum(part.pool.mass for part in fit.parts)
    moved = parent.pool.moved_to(centre, level_variance)
    parent = replace(parent, centre=centre, level_variance=level_variance, pool=moved, share=share * pool.mass)
    catalogue = replace(
        catalogue,
        styles=(*catalogue.styles[:k], parent, *catalogue.styles[k + 1 :]),
        variances=catalogue.variances.with_random_effects_scaled(role_kind, fit.role_variance),
        last_birth=catalogue.reassignments,
    )
    for centre, level_variance, pool in others:
        child = Style(catalogue.new_style_key(ts), centre, level_variance, pool * 0, share * pool.mass)
        catalogue = replace(catalogue, styles=(*catalogue.styles, child))
    return catalogue
