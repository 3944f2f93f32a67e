"""Which styles to try splitting, and when. A trial costs as much as all the rest of a reassignment."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from squadsense_models.styles.arrays import Ints
from squadsense_models.styles.catalogue import Catalogue, Style
from squadsense_models.styles.members import Members
from squadsense_models.styles.regrouping import lineage
from squadsense_models.styles.regrouping.cohort import Cohort
from squadsense_models.styles.regrouping.splitting import (
    FEWEST_MEMBERS,
    Fit,
    Part,
    Trial,
    advantage,
    best_cut,
    leading_direction,
)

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
        child = Style(lineage.new_key(catalogue, ts), centre, level_variance, pool * 0, share * pool.mass)
        catalogue = replace(catalogue, styles=(*catalogue.styles, child))
    return catalogue
