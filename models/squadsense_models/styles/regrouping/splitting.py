"""How a style is born: some members of an old one are better explained, all costs paid, by a centre of their own."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from squadsense_models.styles.arrays import Floats
from squadsense_models.styles.membership import mixture
from squadsense_models.styles.pool import Members, Pool
from squadsense_models.styles.verdicts import weigh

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


@dataclass(frozen=True)
class Trial:
    """A style and those of a batch's players who might belong to it."""

    members: Members
    style: Part
    belonging: Floats
    """(J,) the probability of being purely of this style."""
    otherwise: Floats
    """(J,) the probability of anything else, kept apart from `belonging` because it can be far below rounding."""
    own_variance: Floats
    anchor: Floats
    prior: Floats
    """The parts' centres are N(anchor, diag(prior)) beforehand."""
    noise: float

    def fit(self, *groupings: Floats) -> list[Fit]:
        """Expectation-maximisation from each starting share (J, parts).

        Players may also leave for other styles and blends, so that a new style gets no credit for those who are
        explained already.
        """
        evidence, _, level, precision = self._weigh([self.style], np.ones(1))
        elsewhere = evidence + np.log(self.otherwise + 1e-300) - np.log(self.belonging)
        return [self._refine(share, elsewhere, level, precision) for share in groupings]

    def _refine(self, share: Floats, elsewhere: Floats, level: Floats, precision: Floats) -> Fit:
        weight = share * precision[:, None] / (1 + self.style.level_variance * precision[:, None])
        level = level - (weight * level).sum(axis=0) / (weight.sum(axis=0) + 1e-9)
        parts = [self.style] * share.shape[1]
        total = -np.inf
        for _ in range(_ROUNDS):
            parts = [self._part(part, share[:, k], level[:, k], precision) for k, part in enumerate(parts)]
            mass = share.sum(axis=0) + 0.5
            here, within, level, precision = self._weigh(parts, mass / mass.sum())
            here += np.log(mass.sum() / (self.belonging.sum() + 0.5 * len(parts)))
            evidence = np.logaddexp(here, elsewhere)
            share = within * np.exp(here - evidence)[:, None]
            share[share < 0.01] = 0
            # The parts' mass is taken from the other styles, at a cost of one nat for each player's worth.
            evidence -= (mass.sum() - 0.5 * len(parts)) / len(evidence)
            if evidence.sum() < total + 1:
                break
            total = evidence.sum()
        return Fit(parts, share, evidence, sum(part.pool.cost(part.centre - self.anchor, self.prior) for part in parts))

    def _part(self, part: Part, share: Floats, level: Floats, precision: Floats) -> Part:
        pool = self.members.pool(np.ascontiguousarray(share), part.level_variance, level, precision)
        return Part(pool.centre(self.prior, self.anchor), pool.level_variance(self.noise), pool)

    def _weigh(self, parts: list[Part], shares: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        centres, levels = np.array([part.centre for part in parts]), np.array([part.level_variance for part in parts])
        rivals = mixture(centres, shares, levels, self.own_variance, np.ones(len(parts)), blends=False)
        verdicts = weigh(
            self.members.rows,
            self.members.first,
            self.members.last,
            np.full(len(self.belonging), -1),
            rivals,
            may_change=False,
        )
        within = verdicts.probability.diagonal(axis1=1, axis2=2)
        return verdicts.evidence, within, verdicts.level, verdicts.level_precision


def advantage(two: Fit, one: Fit, prior: Floats) -> float:
    """The log Bayes factor for two styles over one, whether they differ in all their weights or only in a few."""
    in_all = float(np.minimum(two.evidence - one.evidence, MOST_SWAY).sum()) - two.cost + one.cost

    # Savage and Dickey's ratio, for each weight by itself: the log odds that it differs.
    a, b = two.parts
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


def best_cut(place: Floats) -> Floats:
    """(J,) 1 above the cut that leaves the least variance on its two sides, and 0 below."""
    ordered = np.sort(place - place.mean())
    below = np.arange(1, len(place))
    between = ordered.cumsum()[:-1] ** 2 / (below * below[::-1])
    between[np.minimum(below, below[::-1]) < FEWEST_MEMBERS] = -1
    return np.asarray(place - place.mean() > ordered[np.argmax(between)], float)
