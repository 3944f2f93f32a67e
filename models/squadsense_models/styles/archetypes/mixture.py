"""What an archetype is, and how likely it makes a player's picks and habits (equations 12 and 13)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.archetypes import habits
from squadsense_models.styles.arrays import Flags, Floats, Ints, widened, without
from squadsense_models.styles.identity import places_of

RECENT = 40
"""The matches whose picks say how a player plays now."""
CONCENTRATIONS = np.array([5.0, 10.0, 20.0, 40.0])
"""How alike an archetype's members may pick. With a looser choice, one archetype could hold mains of every role."""

_PICK_PRIOR = 3.0  # picks' worth of belief that an archetype picks as everyone does
_HABIT_PRIOR = 0.15  # the spread of a mix that is expected, with the weight of two members more than it has habits
_HABIT_NOISE = 5.0  # matches after which a mix is as much the player's as it is chance
_TAILS = 6.0  # degrees of freedom


def archetype_id(key: int) -> str:
    return f"a{key:08x}"


class Conduct(NamedTuple):
    """How J players play."""

    picks: Floats
    """(J, F) counts of each role in their recent matches."""
    matches: Floats
    """(J,) how many those are."""
    mix: Floats
    """(J, H)"""
    mix_weight: Floats
    """(J,) from 0, for no statistics, towards 1."""

    def of(self, chosen: Ints) -> "Conduct":
        return Conduct(*(values[chosen] for values in self))

    @property
    def known(self) -> Flags:
        """(J,) whether there is anything to go by."""
        return np.asarray(self.picks.any(axis=1) | (self.mix_weight > 0))


@dataclass(frozen=True)
class Sums:
    """Sums over an archetype's members, each counted once however much they play."""

    mass: float
    draws: Floats
    """(F,) how often members drew each role from the archetype, as against repeating themselves."""
    played: Floats
    """(F,) the members who have lately played each role."""
    picked: Floats
    """(F,) the sum of the shares of members' matches in which they picked it."""
    fit: Floats
    """The log likelihood of members' picks under each of `CONCENTRATIONS`."""
    mix: Floats
    """(1 + H, 1 + H) the weighted sum of v vᵀ, where v is 1 and then a member's mix."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __mul__(self, share: float) -> Self:
        return type(self)(**{name: value * share for name, value in vars(self).items()})

    def less(self, members: float) -> Self:
        """Without so many typical members. A trace always stays, so that an empty archetype keeps its shape."""
        return self * max(1 - members / (self.mass + 1e-9), 1e-3)

    def by_role(self, change: Callable[[Floats], Floats]) -> Self:
        return replace(self, draws=change(self.draws), played=change(self.played), picked=change(self.picked))

    @property
    def mean_mix(self) -> Floats:
        return np.asarray(self.mix[0, 1:] / (self.mix[0, 0] + 1e-9))

    def mix_covariance(self) -> Floats:
        count, mean = len(self.mix) - 1, self.mean_mix
        scatter = self.mix[1:, 1:] - self.mix[0, 0] * np.outer(mean, mean)
        return np.asarray((scatter + (count + 2) * _HABIT_PRIOR**2 * np.eye(count)) / (self.mix[0, 0] + count + 2))


class Mixture(NamedTuple):
    log_prior: Floats
    """(K,) the Dirichlet process's log n_k / n."""
    rates: Floats
    """(K, F) π"""
    concentration: Floats
    """(K,) κ"""
    mean: Floats
    """(K, H)"""
    whitening: Floats
    """(K, H, H) the inverse of the covariance's Cholesky factor."""

    @classmethod
    def of(cls, sums: Sequence[Sums]) -> "Mixture":
        mass, draws = np.array([each.mass + 0.5 for each in sums]), np.array([each.draws for each in sums])
        everyone = draws.sum(axis=0) + 1 / draws.shape[1]
        rates = draws + _PICK_PRIOR * everyone / everyone.sum()
        return cls(
            np.log(mass / mass.sum()),
            rates / rates.sum(axis=1, keepdims=True),
            CONCENTRATIONS[[each.fit.argmax() for each in sums]],
            np.array([each.mean_mix for each in sums]),
            np.linalg.inv(np.linalg.cholesky(np.array([each.mix_covariance() for each in sums]))),
        )

    def log_joint(self, conduct: Conduct) -> Floats:
        """(J, K) the log probability of each player's conduct and of their being of each archetype."""
        joint = self.log_prior + pick_likelihood(conduct.picks, self.rates, self.concentration)
        if count := self.mean.shape[1]:  # equation 13
            whitened = np.einsum("kab,jkb->jka", self.whitening, conduct.mix[:, None] - self.mean)
            squares = conduct.mix_weight[:, None] * (whitened**2).sum(axis=2)
            log_scale = np.log(self.whitening.diagonal(axis1=1, axis2=2)).sum(axis=1)
            density = log_scale - (_TAILS + count) / 2 * np.log1p(squares / _TAILS)
            joint += (conduct.mix_weight > 0)[:, None] * density
        return np.asarray(joint)

    def probabilities(self, conduct: Conduct) -> Floats:
        joint = self.log_joint(conduct)
        odds = np.exp(joint - joint.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Archetype:
    key: int
    sums: Sums
    size: int = 0
    name: str = ""
    named_for: tuple[int, ...] = ()
    """The columns of the roles in its name."""


@dataclass(frozen=True, eq=False)
class Archetypes:
    living: tuple[Archetype, ...] = ()
    successors: dict[int, int] = field(default_factory=dict)
    habits: tuple[str, ...] = ()
    amounts: Floats = field(default_factory=lambda: np.zeros(1))
    """(1 + H,) a decayed count of players, and the sums of their means of each habit."""

    @cached_property
    def keys(self) -> list[int]:
        return [archetype.key for archetype in self.living]

    @cached_property
    def ids(self) -> list[str]:
        return [archetype_id(key) for key in self.keys]

    @cached_property
    def places(self) -> dict[int, int]:
        return places_of(self.keys, self.successors)

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture.of([archetype.sums for archetype in self.living])

    @cached_property
    def usual(self) -> Floats:
        """(H,) the average player's amount of each habit in a match."""
        return np.asarray(self.amounts[1:] / (self.amounts[0] + 1e-9) + 1e-9)

    def conduct(self, lately: Floats, roles: Flags, stored_habits: Sequence[bytes]) -> Conduct:
        """From how many of each player's recent matches have each feature (J, F)."""
        picks = lately * roles
        if not self.habits:
            return Conduct(picks, lately[:, 0], np.zeros((len(picks), 0)), np.zeros(len(picks)))
        matches, means = habits.means_of(stored_habits, self.habits)
        return Conduct(picks, lately[:, 0], habits.mix_of(means, self.usual), matches / (matches + _HABIT_NOISE))

    def with_sums(self, sums: Sequence[Sums]) -> Self:
        return replace(self, living=tuple(replace(a, sums=new) for a, new in zip(self.living, sums, strict=True)))

    def widened(self, features: int) -> Self:
        return self.with_sums([a.sums.by_role(lambda values: widened(values, features)) for a in self.living])

    def without(self, f: int) -> Self:
        return self.with_sums([a.sums.by_role(lambda values: without(values, f)) for a in self.living])


@compiled
def pick_likelihood(picks: Floats, rates: Floats, concentration: Floats) -> Floats:
    """Equation 12: (J, K) the Dirichlet-multinomial log likelihood, taken pick by pick as Pólya's urn."""
    likelihood = np.zeros((len(picks), len(rates)))
    for j in range(len(picks)):
        picked = np.flatnonzero(picks[j])
        for k, kappa in enumerate(concentration):
            earlier = 0
            for f in picked:
                chance = 1.0
                for repeats in range(int(picks[j, f])):
                    chance *= (kappa * rates[k, f] + repeats) / (kappa + earlier)
                    earlier += 1
                likelihood[j, k] += np.log(chance)
    return likelihood
