"""A style's pooled statistics, and the centre that they imply (equations 9 and 10)."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from squadsense_models.styles.arrays import Floats, widened, without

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
