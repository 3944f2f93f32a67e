"""The pending players' windows, weighed against a catalogue's styles.

How a style is born: some members of an old one are better explained, all costs paid, by a centre of their own.

Which styles to try splitting, and when. A trial costs as much as all the rest of a reassignment.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.archetypes import RECENT
from squadsense_models.styles.catalogue import Catalogue, Style, new_style_key
from squadsense_models.styles.features import Floats, Ints, Rows, read_rows
from squadsense_models.styles.membership import Members, Misfit, Mixture, Pool, believe, tallies
from squadsense_models.styles.player import Player


class Beliefs(NamedTuple):
    first: Ints
    """(J,) the row at which each player's present style begins."""
    probability: Floats
    """(J, K, K) upper triangular."""


@dataclass(frozen=True)
class Cohort:
    """J players, each with rows `first[j]` up to `last[j]`."""

    catalogue: Catalogue
    rows: Rows
    first: Ints
    last: Ints
    home: Ints
    """(J,) the style whose pool each player is in, or -1."""

    @classmethod
    def of(cls, catalogue: Catalogue, players: Sequence[Player]) -> Self:
        rows = read_rows(b"".join([player.window for player in players]), catalogue.scales)
        bounds = np.cumsum([0, *(player.rows for player in players)]).clip(max=len(rows.noise))
        home = np.array([catalogue.places.get(player.pooled_in, -1) for player in players])
        return cls(catalogue, rows, bounds[:-1], bounds[1:], home)

    @cached_property
    def played(self) -> Floats:
        """(J, F) the matches in each window that have each feature."""
        return tallies(self.rows, self.first, self.last, len(self.catalogue.vocabulary))

    @cached_property
    def lately(self) -> Floats:
        """(J, F) the same, of the matches that archetypes go by."""
        return tallies(self.rows, np.maximum(self.first, self.last - RECENT), self.last, len(self.catalogue.vocabulary))

    @cached_property
    def beliefs(self) -> Beliefs:
        return _beliefs(self.rows, self.first, self.last, self.home, self.catalogue.mixture)

    @cached_property
    def members(self) -> Members:
        """By each player's rows since they last changed style."""
        return Members.of(self.rows, self.beliefs.first, self.last, self.catalogue.mixture.spread)

    @cached_property
    def purely(self) -> Floats:
        """(J, K) the probability of being of each style and no other."""
        return self.beliefs.probability.diagonal(axis1=1, axis2=2)

    def misfit(self, k: int, chosen: Ints) -> Misfit:
        style = self.catalogue.styles[k]
        return self.members[chosen].misfit(style.centre, style.level_variance)


@compiled
def _beliefs(rows: Rows, first: Ints, last: Ints, home: Ints, mixture: Mixture) -> Beliefs:
    styles = len(mixture.level_variance)
    out = Beliefs(first.copy(), np.zeros((len(first), styles, styles)))
    for j in range(len(first)):
        belief = believe(rows, first[j], last[j], last[j], mixture, home[j])
        out.first[j] = belief.first
        for a in range(styles):
            for b in range(a, styles):
                out.probability[j, a, b] = belief.probability[a, b]
    return out


FEWEST_MEMBERS = 4
"""A style is something that players share. No one player can found one, however odd their scores."""
MOST_SWAY = 40.0
"""The most nats that any one player adds to the case for a style."""

_ROUNDS = 8
_FEW = 0.15  # of the weights


class Part(NamedTuple):
    centre: Floats
    level_variance: float
    pool: Pool


class Fit(NamedTuple):
    parts: list[Part]
    share: Floats
    """(J, parts) each player's probability of being in each part. What is left over is for other styles."""
    evidence: Floats
    """(J,)"""
    cost: float

    @property
    def score(self) -> float:
        return float(self.evidence.sum()) - self.cost


@dataclass(frozen=True)
class Trial:
    """A style and those of a cohort's players who might belong to it."""

    members: Members
    style: Part
    belonging: Floats
    """(J,) the probability of being purely of this style."""
    elsewhere: Floats
    """(J,) the evidence for all other styles and blends, on the scale of this style's likelihood."""
    anchor: Floats
    prior: Floats
    """The parts' centres are N(anchor, diag(prior)) beforehand."""
    noise: float

    def fit(self, share: Floats) -> Fit:
        """Expectation-maximisation, from each player's share (J, parts) in each part.

        Players may also leave for other styles and blends, so that a new style gets no credit for those who are
        explained already.
        """
        precision = self.members.level_precision[:, None]
        level = self.members.misfit(self.style.centre, self.style.level_variance).level[:, None]
        weight = share * precision / (1 + self.style.level_variance * precision)
        level = level - (weight * level).sum(axis=0) / (weight.sum(axis=0) + 1e-9)
        parts, total = [self.style] * share.shape[1], -np.inf
        for _ in range(_ROUNDS):
            parts = [self._part(part, share[:, k], level[:, k]) for k, part in enumerate(parts)]
            misfits = [self.members.misfit(part.centre, part.level_variance) for part in parts]
            level, mass = np.column_stack([misfit.level for misfit in misfits]), share.sum(axis=0) + 0.5
            joint = np.column_stack([misfit.log_likelihood for misfit in misfits])
            joint += np.log(mass / (self.belonging.sum() + 0.5 * len(parts)))
            evidence = np.logaddexp(np.logaddexp.reduce(joint, axis=1), self.elsewhere)
            share = np.exp(joint - evidence[:, None])
            share[share < 0.01] = 0
            # The parts' mass is taken from the other styles, at a cost of one nat for each player's worth.
            evidence -= (mass.sum() - 0.5 * len(parts)) / len(evidence)
            if evidence.sum() < total + 1:
                break
            total = evidence.sum()
        return Fit(parts, share, evidence, sum(part.pool.cost(part.centre - self.anchor, self.prior) for part in parts))

    def _part(self, part: Part, share: Floats, level: Floats) -> Part:
        pool = self.members.pool(share, part.level_variance, level)
        return Part(pool.centre(self.prior, self.anchor), pool.level_variance(self.noise), pool)


def advantage(many: Fit, one: Fit, prior: Floats) -> float:
    """Equation 10: the log Bayes factor for several styles over one. Two may differ in all weights or only in a few."""
    in_all = float(np.minimum(many.evidence - one.evidence, MOST_SWAY).sum()) - many.cost + one.cost
    if len(many.parts) > 2:
        return in_all

    # Savage and Dickey's ratio, for each weight by itself: the log odds that it differs.
    a, b = many.parts
    information = 1 / (1 / (a.pool.gram.diagonal() + 1e-9) + 1 / (b.pool.gram.diagonal() + 1e-9))
    differs = ((a.centre - b.centre) ** 2 * (information + 1 / (2 * prior)) - np.log1p(2 * prior * information)) / 2
    in_few = in_all + float(np.logaddexp(np.log(_FEW), np.log(1 - _FEW) - differs[1:]).sum())
    return max(in_all, in_few)


def leading_direction(pulls: Floats) -> tuple[Floats, float]:
    """Where standardised pulls (J, F) vary most: each player's place along it (J,), and how far that variance
    exceeds the most that chance would give (the Marchenko-Pastur edge), as a ratio."""
    centred = pulls - pulls.mean(axis=0)
    place = centred @ centred[np.argmax((centred**2).sum(axis=1))]
    for _ in range(10):
        place = centred @ (place @ centred)
        place /= np.linalg.norm(place) + 1e-300
    used = np.count_nonzero(pulls) / len(pulls)
    return place, float(np.sum((place @ centred) ** 2) / (np.sqrt(len(pulls)) + np.sqrt(used)) ** 2)


def best_cut(place: Floats) -> Ints:
    """(J,) 1 above the cut that leaves the least variance on its two sides, and 0 below."""
    ordered = np.sort(place - place.mean())
    below = np.arange(1, len(place))
    between = ordered.cumsum()[:-1] ** 2 / (below * below[::-1])
    between[np.minimum(below, below[::-1]) < FEWEST_MEMBERS] = -1
    return np.asarray(place - place.mean() > ordered[np.argmax(between)], np.int64)


MOST_STYLES = 48
_LOG_CONCENTRATION = -5.0  # the Dirichlet process's log concentration: a new style needs a Bayes factor of 150
_LARGEST_TRIAL = 200
_FEWEST_ROWS = 5
_MOST_AT_ONCE = 4
_TIGHTER = (0.3, 0.05)  # what the variance of players' own weights on roles may shrink to, once kinds are told apart


class Proposal(NamedTuple):
    style: int
    players: Ints
    part: Ints
    """(J,) a first division of the players."""
    by: Literal["weights", "level", "archetype"]


class Birth(NamedTuple):
    fit: Fit
    role_variance: float = 1.0
    """The factor by which it shrinks the variance of players' own weights on roles."""


def with_births(cohort: Cohort, archetype: Ints, rng: np.random.Generator, ts: float) -> tuple[Cohort, dict[int, int]]:
    """The cohort, weighed against any styles born from it, and the key of each one's parent."""
    parents: dict[int, int] = {}
    calm = cohort.catalogue.reassignments - cohort.catalogue.last_birth
    if cohort.catalogue.reassignments % min(1 + calm // 12, 4):
        return cohort, parents
    while len(parents) < _MOST_AT_ONCE:
        for proposal in _proposals(cohort, archetype, rng):
            before = cohort.catalogue
            if len(before.styles) + proposal.part.max() <= MOST_STYLES and (birth := _tried(cohort, proposal)):
                cohort = replace(cohort, catalogue=_split(before, proposal.style, birth, ts))
                parents |= dict.fromkeys(cohort.catalogue.keys[len(before.keys) :], before.keys[proposal.style])
                break
        else:
            break
    return cohort, parents


def _proposals(cohort: Cohort, archetype: Ints, rng: np.random.Generator) -> Iterator[Proposal]:
    """Styles worth a trial, each with the players to try it on and a first division of them."""
    length, likeliest, styles = (
        cohort.last - cohort.beliefs.first,
        cohort.purely.argmax(axis=1),
        cohort.catalogue.styles,
    )
    members, scatter = {}, {}
    for k in range(len(styles)):
        chosen = np.flatnonzero((likeliest == k) & (length >= _FEWEST_ROWS))
        if len(chosen) >= 2 * FEWEST_MEMBERS:
            members[k] = chosen[np.argsort(-length[chosen], kind="stable")[:_LARGEST_TRIAL]]
            misfit = cohort.misfit(k, members[k])
            standardised = (misfit.pull / np.sqrt(misfit.pull_variance + 1e-9)).clip(-5, 5)
            scatter[k] = leading_direction(standardised[:, 1 : len(styles[k].centre)])
    if not members:
        return

    # People tend to pick what they are good at, so archetypes suggest a division into several parts at once.
    k = list(members)[rng.integers(len(members))]
    chosen = members[k][archetype[members[k]] >= 0]
    chosen = chosen[np.bincount(archetype[chosen])[archetype[chosen]] >= FEWEST_MEMBERS]
    if (part := np.unique(archetype[chosen], return_inverse=True)[1]).any():
        yield Proposal(k, chosen, part, "archetype")

    # Try the styles whose members' weights scatter most. The jitter keeps one that will not split from taking
    # every turn.
    for k in sorted(scatter, key=lambda k: -scatter[k][1] * rng.lognormal(0, 0.1))[:2]:
        yield Proposal(k, members[k], best_cut(scatter[k][0]), "weights")

    # Tiers of skill lie along a single direction, and its variance is estimated, so they never look like scatter.
    widths = np.array([styles[k].level_variance * len(chosen) for k, chosen in members.items()])
    k = list(members)[rng.choice(len(members), p=widths / widths.sum())]
    if styles[k].level_variance * np.median(cohort.members.level_precision[members[k]]) > 1:
        level = cohort.misfit(k, members[k]).level
        yield Proposal(k, members[k], (level > np.quantile(level, rng.uniform(0.15, 0.85))).astype(int), "level")


def _tried(cohort: Cohort, proposal: Proposal) -> Birth | None:
    """The fit with several styles, if it is the better."""
    trials = {1.0: _trial(cohort, proposal)}
    if proposal.by == "archetype":
        # While kinds of player share one style, what sets them apart is taken for each player's own quirks. Under a
        # variance so inflated no split can pay, so both sides of the comparison may also try smaller ones.
        chosen, roles = proposal.players, np.flatnonzero(cohort.catalogue.roles)
        for factor in _TIGHTER:
            spread = cohort.catalogue.mixture.spread.copy()
            spread[roles] *= np.sqrt(factor)
            members = Members.of(cohort.rows, cohort.beliefs.first[chosen], cohort.last[chosen], spread)
            trials[factor] = replace(trials[1.0], members=members)

    start = np.eye(max(proposal.part.max() + 1, 2))[proposal.part]
    one = max((trial.fit(trial.belonging[:, None]) for trial in trials.values()), key=lambda fit: fit.score)
    birth = max((Birth(trial.fit(start), factor) for factor, trial in trials.items()), key=lambda b: b.fit.score)
    odds = advantage(birth.fit, one, trials[1.0].prior) + _LOG_CONCENTRATION * (start.shape[1] - 1)
    if odds <= 0 or birth.fit.share.sum(axis=0).min() < FEWEST_MEMBERS:
        return None
    if proposal.by != "level":
        return birth
    # Two overlapping tiers describe a skewed spread of skill, not two kinds of player.
    a, b = birth.fit.parts
    return birth if (a.centre[0] - b.centre[0]) ** 2 > 3 * (a.level_variance + b.level_variance) else None


def _trial(cohort: Cohort, proposal: Proposal) -> Trial:
    k, chosen, _, by = proposal
    catalogue, style = cohort.catalogue, cohort.catalogue.styles[k]
    belonging, others = cohort.purely[chosen, k] + 1e-300, cohort.beliefs.probability[chosen]
    others[:, k, k] = 0  # summed apart from `belonging`, because their total can be far below its rounding
    elsewhere = cohort.misfit(k, chosen).log_likelihood + np.log(others.sum(axis=(1, 2)) + 1e-300) - np.log(belonging)

    # Parts that may differ only in level, or only in level and roles, take far less evidence.
    free = np.full(len(style.centre), by == "weights") | (catalogue.roles & (by == "archetype"))
    free[0] = True
    prior = catalogue.variances.centre(catalogue.vocabulary) * np.where(free, 1, 1e-6)
    anchor = style.centre * (by != "weights")
    part = Part(style.centre, style.level_variance, style.pool)
    return Trial(cohort.members[chosen], part, belonging, elsewhere, anchor, prior, catalogue.variances.noise)


def _split(catalogue: Catalogue, k: int, birth: Birth, ts: float) -> Catalogue:
    """The largest part carries on as style k. The others start empty, and players move to them as they are drawn."""
    old, *new = sorted(birth.fit.parts, key=lambda part: -part.pool.mass)
    parent = catalogue.styles[k]
    share = parent.share / sum(part.pool.mass for part in birth.fit.parts)
    pool = parent.pool.moved_to(old.centre, old.level_variance)
    parent = replace(
        parent, centre=old.centre, level_variance=old.level_variance, pool=pool, share=share * old.pool.mass
    )
    catalogue = replace(
        catalogue,
        styles=(*catalogue.styles[:k], parent, *catalogue.styles[k + 1 :]),
        variances=catalogue.variances.with_own_scaled(catalogue.vocabulary.kinds.index("role"), birth.role_variance),
        last_birth=catalogue.reassignments,
    )
    for centre, level_variance, pool in new:
        child = Style(new_style_key(catalogue, ts), centre, level_variance, pool * 0, share * pool.mass)
        catalogue = replace(catalogue, styles=(*catalogue.styles, child))
    return catalogue
