"""How a style is born: some members of an old one are better explained, all costs paid, by a centre of their own."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.members import Members
from squadsense_models.styles.pool import Pool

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
