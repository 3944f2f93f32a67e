"""Archetypes: how people play, whatever they score. A Dirichlet-process mixture over picks and habits.

`mixture` is the model, `habits` turns statistics into a mix, `refinement` is what a reassignment does to the
archetypes, and `names` says what each is.

A player's mix of the statistics that the setting `habits` names (equation 13).

What an archetype is, and how likely it makes a player's picks and habits (equations 12 and 13).

What a reassignment does to the archetypes: births, a step of expectation-maximisation, and a merge.
"""

import struct
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.records import MatchResult
from squadsense_models.styles.config import number
from squadsense_models.styles.features import Flags, Floats, Ints, widened, without
from squadsense_models.styles.player import new_key, places_of, succeeded

_SPAN = 40  # matches that a running mean goes by
_FLOOR = 0.2  # of the usual amount, added to each mean so that none at all has a logarithm
_LARGEST = 1e30


def with_result(stored: bytes, result: MatchResult, names: tuple[str, ...]) -> bytes:
    """A player's running means after one more result. A statistic that it leaves out is zero, unless all are."""
    values = [number(result, name) for name in names]
    if all(value is None for value in values):
        return stored
    count, *means = _unpacked(stored, names)
    count = min(count + 1, _SPAN)
    amounts = (min(max(value or 0.0, 0.0), _LARGEST) for value in values)
    tag, layout = _layout(names)
    return tag + layout.pack(count, *(mean + (x - mean) / count for mean, x in zip(means, amounts, strict=True)))


def means_of(stored: Sequence[bytes], names: tuple[str, ...]) -> tuple[Floats, Floats]:
    """How many matches (J,) each player's means (J, H) rest on."""
    table = np.array([_unpacked(each, names) for each in stored], float)
    return table[:, 0].copy(), table[:, 1:]


def mix_of(means: Floats, usual: Floats) -> Floats:
    """(J, H) centred log ratios, so that doing more of everything changes nothing. A lone habit is not centred."""
    logs = np.log(means / usual + _FLOOR).clip(max=5)
    return np.asarray(logs - logs.mean(axis=1, keepdims=True) if len(usual) > 1 else logs)


def _unpacked(stored: bytes, names: tuple[str, ...]) -> tuple[float, ...]:
    """Means that were kept under another setting count for nothing."""
    tag, layout = _layout(names)
    return layout.unpack_from(stored, len(tag)) if stored.startswith(tag) else (0,) * (1 + len(names))


@cache
def _layout(names: tuple[str, ...]) -> tuple[bytes, struct.Struct]:
    return zlib.crc32(repr(names).encode()).to_bytes(4), struct.Struct(f"<B{len(names)}f")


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
        matches, means = means_of(stored_habits, self.habits)
        return Conduct(picks, lately[:, 0], mix_of(means, self.usual), matches / (matches + _HABIT_NOISE))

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


MOST_ARCHETYPES = 12
_FEWEST_MEMBERS = 4
_LEAST_SHARE = 0.02  # of the players, to be born; under a third of this, an archetype merges
_LARGEST_TRIAL = 400
_LOG_CONCENTRATION = -5.0  # as for styles: a birth needs a likelihood ratio of 150
_TO_SPLIT, _TO_KEEP = 0.25, 0.05  # nats a member, so that a great many players cannot make a trifle count
_DISTINCT = 0.9  # the mean probability of a member's own part; under this, the parts are ends of one spread
_ALIKE = 0.16  # Bhattacharyya's distance; two that overlap so much get little benefit of the doubt
_ROUNDS = 4
_ENOUGH_TO_HOLD_OUT, _FOLDS = 24, 4


def with_habits(archetypes: Archetypes, names: tuple[str, ...], stored: Sequence[bytes]) -> Archetypes:
    """With these players in the usual amounts of the habits. What was learned of other habits is dropped."""
    if names != archetypes.habits:
        blank = np.zeros((1 + len(names), 1 + len(names)))
        archetypes = archetypes.with_sums([replace(archetype.sums, mix=blank) for archetype in archetypes.living])
        archetypes = replace(archetypes, habits=names, amounts=blank[0])
    matches, means = means_of(stored, names)
    if not matches.any():
        return archetypes
    means = means[matches > 0]
    means = np.minimum(means, np.quantile(means, 0.98, axis=0, method="lower"))  # one absurd figure must not count
    return replace(archetypes, amounts=archetypes.amounts + np.append(len(means), means.sum(axis=0)))


def founded(archetypes: Archetypes, conduct: Conduct, results: int, ts: float) -> Archetypes:
    """The first archetype, which is everyone's and has no members yet."""
    first = Archetype(new_key((), results, ts), _sums(conduct, np.ones(len(conduct.picks))).less(np.inf))
    return replace(archetypes, living=(first,))


def split_archetypes(
    archetypes: Archetypes, conduct: Conduct, rng: np.random.Generator, results: int, ts: float
) -> Archetypes:
    """Try to split the largest archetype and one other, on players who have played enough to tell."""
    likeliest = archetypes.mixture.log_joint(conduct).argmax(axis=1)
    sizes = np.bincount(likeliest, minlength=len(archetypes.living))
    fewest = max(_FEWEST_MEMBERS, _LEAST_SHARE * len(likeliest))
    for k in dict.fromkeys([int(sizes.argmax()), int(rng.choice(likeliest))]):
        members = conduct.of(rng.permutation(np.flatnonzero(likeliest == k))[:_LARGEST_TRIAL])
        room = min(MOST_ARCHETYPES - len(archetypes.living) + 1, sizes[k] // (2 * _FEWEST_MEMBERS))
        counts = [count for count in (2, int(rng.integers(3, 7))) if count <= room]
        trials = [_trial(members, count, fewest * len(members.picks) / sizes[k], rng) for count in counts]
        if parts := max(trials, key=lambda trial: trial[0], default=(0, []))[1]:
            archetypes = _split(archetypes, k, [part * (sizes[k] / len(members.picks)) for part in parts], results, ts)
    return archetypes


def repooled(archetypes: Archetypes, conduct: Conduct, leaving: Floats, pooled: Ints) -> Archetypes:
    """Take `leaving` (K,) typical members out of each archetype, and put the players in those of `pooled` (J,)."""
    sums = []
    for k, archetype in enumerate(archetypes.living):
        own, urn = np.flatnonzero(pooled == k), archetypes.mixture.concentration[k] * archetypes.mixture.rates[k]
        sums.append(archetype.sums.less(float(leaving[k])) + _sums(conduct.of(own), np.ones(len(own)), urn))
    return archetypes.with_sums(sums)


def with_merge(archetypes: Archetypes, conduct: Conduct) -> Archetypes:
    """Without an archetype that has dwindled, or one of two whose members are as well served by their union."""
    sums = [archetype.sums for archetype in archetypes.living]
    if len(sums) < 2:
        return archetypes
    mass, mixture = np.array([each.mass for each in sums]), archetypes.mixture
    unlike = -np.log(np.sqrt(mixture.rates) @ np.sqrt(mixture.rates).T)  # Bhattacharyya's distance
    unlike += ((mixture.mean[:, None] - mixture.mean) ** 2).sum(axis=2)
    np.fill_diagonal(unlike, np.inf)
    for k, archetype in enumerate(archetypes.living):
        if mass[k] < _LEAST_SHARE / 3 * mass.sum() or archetype.size < _FEWEST_MEMBERS / 2:
            return _merged(archetypes, k, int(unlike[k].argmin()))

    likeliest = mixture.log_joint(conduct).argmax(axis=1)
    for a, b in enumerate(unlike.argmin(axis=1).tolist()):
        members = conduct.of(either := np.flatnonzero((likeliest == a) | (likeliest == b)))
        if min(np.sum(likeliest == a), np.sum(likeliest == b)) >= _FEWEST_MEMBERS:
            if len(either) >= _ENOUGH_TO_HOLD_OUT:
                gain = _held_out_gain(members, likeliest[either] == a)
            else:
                gain = _evidence([sums[a], sums[b]], members) - _evidence([sums[a] + sums[b]], members)
            standard_errors = 0.5 if unlike[a, b] < _ALIKE else 2.0
            if gain.mean() + standard_errors * gain.std() / np.sqrt(len(gain)) < _TO_KEEP:
                return _merged(archetypes, *sorted((a, b), key=mass.__getitem__))
    return archetypes


def _trial(members: Conduct, count: int, fewest: float, rng: np.random.Generator) -> tuple[float, list[Sums]]:
    """Equation 14: the gain from so many parts, and the parts if they are worth having.

    They are fitted to half of the members and judged on the other half, so no fitted detail can count in their favour.
    """
    fitting, judging = (members.of(np.arange(half, len(members.picks), 2)) for half in (0, 1))
    parts, whole = _fitted(fitting, _k_means(fitting, count, rng)), _fitted(fitting, np.ones((len(fitting.picks), 1)))
    gain = _evidence(parts, judging) - _evidence(whole, judging)
    if gain.sum() + _LOG_CONCENTRATION <= 0 or gain.mean() < _TO_SPLIT:
        return 0.0, []
    distinct = Mixture.of(parts).probabilities(judging).max(axis=1).mean() >= _DISTINCT
    parts = [part for part in _fitted(members, Mixture.of(parts).probabilities(members)) if part.mass >= fewest]
    return (float(gain.sum()), parts) if distinct and len(parts) > 1 else (0.0, [])


def _held_out_gain(members: Conduct, side: Flags) -> Floats:
    """(J,) equation 14 for a division that stands. With many roles, any two parts seem to suit their own members."""
    gain, fold = np.empty(len(side)), np.argsort(np.argsort(side, kind="stable")) % _FOLDS
    for n in range(_FOLDS):
        fitting, judging = members.of(np.flatnonzero(fold != n)), members.of(np.flatnonzero(fold == n))
        parts = _fitted(fitting, np.column_stack([side, ~side])[fold != n].astype(float), rounds=1)
        gain[fold == n] = _evidence(parts, judging) - _evidence([parts[0] + parts[1]], judging)
    return gain


def _k_means(conduct: Conduct, count: int, rng: np.random.Generator) -> Floats:
    """(J, parts) a first division, by the square roots of pick rates and by mix: the tightest of three runs."""
    from scipy.cluster.vq import kmeans2  # scikit-learn's would cost a worker a second and 60 MB to import

    rates = conduct.picks / conduct.picks.sum(axis=1, keepdims=True).clip(min=1)
    points = np.column_stack([np.sqrt(rates[:, rates.any(axis=0)]), conduct.mix])
    count = min(count, len(np.unique(points.round(6), axis=0)))
    with warnings.catch_warnings(action="ignore"):  # of a part left empty, which is then dropped
        runs = [kmeans2(points, count, minit="++", rng=rng) for _ in range(3)]
    _, part = min(runs, key=lambda run: np.sum((points - run[0][run[1]]) ** 2))
    return np.asarray(part[:, None] == np.unique(part), float)


def _fitted(conduct: Conduct, share: Floats, rounds: int = _ROUNDS) -> list[Sums]:
    """Expectation-maximisation, from each player's share (J, parts) in each part."""
    parts = [_sums(conduct, column) for column in share.T]
    for _ in range(rounds):
        mixture = Mixture.of(parts)
        urns = mixture.concentration[:, None] * mixture.rates
        parts = [_sums(conduct, *each) for each in zip(mixture.probabilities(conduct).T, urns, strict=True)]
    return parts


def _sums(conduct: Conduct, share: Floats, urn: Floats | None = None) -> Sums:
    """Of `share[j]` of each player, given the archetype's κπ (F,) as it stood."""
    from scipy.special import digamma

    j, f = np.nonzero(conduct.picks)
    features = conduct.picks.shape[1]
    weight = 1.0 if urn is None else urn[f]
    fresh = weight * (digamma(weight + conduct.picks[j, f]) - digamma(weight))  # picks expected not to be repeats
    draws = np.bincount(f, share[j] * fresh, features).astype(float)
    rates = np.tile((draws + 1e-9) / (draws.sum() + 1e-9), (len(CONCENTRATIONS), 1))
    v = np.column_stack([np.ones(len(share)), conduct.mix])
    return Sums(
        mass=float(share.sum()),
        draws=draws,
        played=np.bincount(f, share[j], features).astype(float),
        picked=(share / conduct.matches) @ conduct.picks,
        fit=share @ pick_likelihood(conduct.picks, rates, CONCENTRATIONS),
        mix=(v.T * share * conduct.mix_weight) @ v,
    )


def _evidence(parts: list[Sums], conduct: Conduct) -> Floats:
    """(J,)"""
    return np.asarray(np.logaddexp.reduce(Mixture.of(parts).log_joint(conduct), axis=1))


def _split(archetypes: Archetypes, k: int, parts: list[Sums], results: int, ts: float) -> Archetypes:
    """The largest part keeps the key, and the mass of the absent members, who will leave it as they come back."""
    living, parent = list(archetypes.living), archetypes.living[k]
    largest, *others = sorted(parts, key=lambda part: -part.mass)
    mass = max(parent.sums.mass - sum(part.mass for part in others), largest.mass)
    living[k] = replace(parent, sums=largest * (mass / largest.mass))
    for part in others:
        used = {archetype.key for archetype in living} | archetypes.successors.keys()
        living.append(Archetype(new_key(used, results, ts), part))
    return replace(archetypes, living=tuple(living))


def _merged(archetypes: Archetypes, k: int, heir: int) -> Archetypes:
    living, gone, kept = list(archetypes.living), archetypes.living[k], archetypes.living[heir]
    living[heir] = replace(kept, sums=kept.sums + gone.sums, size=kept.size + gone.size)
    del living[k]
    return replace(archetypes, living=tuple(living), successors=succeeded(archetypes.successors, gone.key, kept.key))
