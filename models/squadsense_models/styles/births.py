"""How a style is born: some members of an old one are better explained, all costs paid, by a centre of their own.

A trial costs as much as all the rest of a reassignment, so only the most promising splits are proposed.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from squadsense_models.styles.catalogue import Catalogue, Style
from squadsense_models.styles.features import Floats, Ints, Windows
from squadsense_models.styles.membership import PlayerStatistics, infer_styles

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


class Cohort:
    """The J players of a reassignment, weighed against a catalogue. `home` (J,) is the pool that each is in, or -1."""

    def __init__(self, catalogue: Catalogue, windows: Windows, home: Ints) -> None:
        self.catalogue, self.windows, self.home = catalogue, windows, home
        self.style_start, self.probability = infer_styles(windows, home, catalogue.mixture)
        """(J,) the row at which each player's present style begins, and (J, P) the probability of each pair."""
        self.pure_probability = self.probability[:, : len(catalogue.styles)]
        """(J, K) of being of each style and no other."""
        self.statistics = PlayerStatistics.of(windows._replace(first=self.style_start), catalogue.mixture.effects)
        """Of each player's rows since they last changed style."""


class _Proposal(NamedTuple):
    style: int
    players: Ints
    part: Ints
    """(J,) a first division of the players."""
    by: Literal["weights", "level", "archetype"]


class _Fit(NamedTuple):
    parts: list[Style]
    share: Floats
    """(J, parts) each player's probability of being in each part. What is left over is for other styles."""
    evidence: Floats
    """(J,)"""
    cost: float
    role_variance: float
    """The factor by which the variance of players' random effects on roles was scaled."""

    def score(self) -> float:
        return float(self.evidence.sum()) - self.cost


def try_births(cohort: Cohort, archetype: Ints, rng: np.random.Generator, ts: float) -> Cohort:
    """Return the cohort, weighed against any styles born from it. `archetype` (J,) is each player's, or -1."""
    enough = len(cohort.catalogue.styles) + _MAX_BIRTHS_AT_ONCE
    while (styles := len(cohort.catalogue.styles)) < enough:
        for proposal in _propose_splits(cohort, archetype, rng):
            if styles + proposal.part.max() <= MAX_STYLES and (fit := _test_split(cohort, proposal)):
                cohort = Cohort(_split_style(cohort.catalogue, proposal.style, fit, ts), cohort.windows, cohort.home)
                break
        else:
            break
    return cohort


def _propose_splits(cohort: Cohort, archetype: Ints, rng: np.random.Generator) -> Iterator[_Proposal]:
    """Yield styles that are worth a trial, each with the players to try it on and a first division of them."""
    styles, likeliest = cohort.catalogue.styles, cohort.pure_probability.argmax(axis=1)
    length, members, levels, components = cohort.windows.last - cohort.style_start, {}, {}, {}
    for k, style in enumerate(styles):
        chosen = np.flatnonzero((likeliest == k) & (length >= _MIN_ROWS))
        if len(chosen) >= 2 * MIN_MEMBERS:
            members[k] = chosen[np.argsort(-length[chosen], kind="stable")[:_MAX_TRIAL_PLAYERS]]
            players = cohort.statistics[members[k]]
            _, levels[k], gradient = players.score(style.centre, style.level_variance)
            z_scores = (gradient / np.sqrt(players.information(style.level_variance) + 1e-9)).clip(-5, 5)
            components[k] = _principal_component(z_scores[:, 1 : len(style.centre)])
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
        is_higher = levels[k] > np.quantile(levels[k], rng.uniform(0.15, 0.85))
        yield _Proposal(k, members[k], is_higher.astype(int), "level")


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
        self._players = cohort.statistics[chosen]
        present = self._players.score(self._style.centre, self._style.level_variance)
        self._level = present.level
        if role_variance != 1:
            effects, (rows, _, last) = catalogue.mixture.effects, cohort.windows
            variance = effects.variance.copy()
            variance[np.flatnonzero(catalogue.roles)] *= role_variance
            windows = Windows(rows, cohort.style_start[chosen], last[chosen])
            self._players = PlayerStatistics.of(windows, effects._replace(variance=variance))
            self._level = self._players.score(self._style.centre, self._style.level_variance).level

        self.belonging, others = cohort.probability[chosen, k] + 1e-300, cohort.probability[chosen]
        others[:, k] = 0  # summed apart from `belonging`, because their total can be far below its rounding
        log_others = np.log(others.sum(axis=1) + 1e-300)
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
        parts, total = [style] * share.shape[1], -np.inf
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

    def _refit_part(self, part: Style, share: Floats, level: Floats) -> Style:
        pool = self._players.pool(share, part.level_variance, level)
        centre = pool.fit_centre(self.prior, self._prior_mean)
        return replace(part, centre=centre, level_variance=pool.fit_level_variance(self._noise), pool=pool)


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
    """Carry the largest part on as style k, and give birth to the others."""
    largest, *others = sorted(fit.parts, key=lambda part: -part.pool.mass)
    parent, parent_id = catalogue.styles[k], catalogue.keys.ids[k]
    share = parent.share / sum(part.pool.mass for part in fit.parts)
    catalogue = catalogue.with_style(
        k,
        centre=largest.centre,
        level_variance=largest.level_variance,
        pool=parent.pool.moved_to(largest.centre, largest.level_variance),
        share=share * largest.pool.mass,
    )
    for part in others:
        catalogue = catalogue.with_newborn(part.centre, part.level_variance, share * part.pool.mass, ts, parent_id)
    variances = catalogue.variances.with_role_effects_scaled(catalogue.vocabulary, fit.role_variance)
    return replace(catalogue, variances=variances, last_birth=catalogue.reassignments)
