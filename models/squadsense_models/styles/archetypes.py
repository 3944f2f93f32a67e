"""Archetypes: how people play, whatever they score. A Dirichlet-process mixture over their picks and habits.

The first half is the model (equations 12 and 13). The second is what a reassignment does to it: a step of
expectation-maximisation, a merge, and splits (equation 14).
"""

import math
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
from squadsense_models.styles.config import read_number
from squadsense_models.styles.features import Additive, Flags, Floats, Ints, PerFeature, Windows, count_features, widen
from squadsense_models.styles.player import Keys, add_successor, new_key

_RECENT_MATCHES = 40  # whose picks and habits say how a player plays now
# How alike an archetype's members may pick. With a looser choice, one archetype could hold mains of every role.
_CONCENTRATIONS = np.array([5.0, 10.0, 20.0, 40.0])
_PICK_PRIOR = 3.0  # picks' worth of belief that an archetype picks as everyone does
_MIX_PRIOR_SD = 0.15  # with the weight of two members more than there are habits
_MIX_HALF_WEIGHT = 5.0  # matches after which a mix is as much the player's as it is chance
_MIX_FLOOR = 0.2  # of the usual amount, added to each mean so that zero has a logarithm
_MAX_AMOUNT = 150.0  # times the usual amount
_DEGREES_OF_FREEDOM = 6.0

_MAX_ARCHETYPES = 12
_MIN_MEMBERS = 4
_MIN_SHARE = 0.02  # of the players, to be born; under a third of this, an archetype merges
_MAX_TRIAL_PLAYERS = 400
_LOG_CONCENTRATION = -5.0  # as for styles: a birth needs a likelihood ratio of 150
_GAIN_TO_SPLIT, _GAIN_TO_KEEP = 0.25, 0.05  # nats a member, so that a great many players cannot make a trifle count
_MIN_SEPARATION = 0.9  # the mean probability of a member's own part; under this, the parts are ends of one spread
_SIMILAR_DISTANCE = 0.16  # Bhattacharyya's; two that overlap so much get little benefit of the doubt
_EM_ROUNDS = 4
_MIN_TO_CROSS_VALIDATE, _FOLDS = 24, 4


def update_habits(stored: bytes, result: MatchResult, names: tuple[str, ...]) -> bytes:
    """Return a player's running means after one more result. A statistic that it leaves out is zero, unless all are."""
    values = [read_number(result, name) for name in names]
    if all(value is None for value in values):
        return stored
    count, *means = _unpack_habits(stored, names)
    count = min(count + 1, _RECENT_MATCHES)
    amounts = (min(max(value or 0.0, 0.0), 1e30) for value in values)
    tag, layout = _habit_layout(names)
    return tag + layout.pack(count, *(mean + (x - mean) / count for mean, x in zip(means, amounts, strict=True)))


def _unpack_habits(stored: bytes, names: tuple[str, ...]) -> tuple[float, ...]:
    tag, layout = _habit_layout(names)
    return layout.unpack_from(stored, len(tag)) if stored.startswith(tag) else (0,) * (1 + len(names))


@cache
def _habit_layout(names: tuple[str, ...]) -> tuple[bytes, struct.Struct]:
    """The tag is a hash of the names, so that means which were kept under another setting count for nothing."""
    return zlib.crc32(repr(names).encode()).to_bytes(4), struct.Struct(f"<B{len(names)}f")


class Behaviour(NamedTuple):
    """How J players play."""

    picks: Floats
    """(J, F) counts of each role in their recent matches."""
    matches: Ints
    """(J,) how many those are."""
    mix: Floats
    """(J, H) the centred log ratios of their habits."""
    mix_weight: Floats
    """(J,) from 0, for no statistics, towards 1."""
    amounts: Floats
    """(J, H) their habits' means in a match. The model goes by the mix alone, and these keep its names true."""

    def take(self, chosen: Ints) -> "Behaviour":
        return Behaviour._make(values[chosen] for values in self)


@compiled
def observe_behaviour(windows: Windows, roles: Flags, habits: Floats, usual: Floats) -> Behaviour:
    """Return how J players have lately played. Doing more of everything leaves a mix as it is.

    `habits` (J, 1 + H) are from `Archetypes.read_habits`, and `usual` (H,) are everyone's means.
    """
    rows, first, last = windows
    first = np.maximum(first, last - _RECENT_MATCHES)
    picks, weight = count_features(Windows(rows, first, last), len(roles)), np.empty(len(first))
    mix, amounts = np.empty((len(first), len(usual))), np.empty((len(first), len(usual)))
    for j in range(len(first)):
        weight[j] = habits[j, 0] / (habits[j, 0] + _MIX_HALF_WEIGHT)
        for f in range(len(roles)):
            picks[j, f] *= roles[f]
        for h in range(len(usual)):
            amounts[j, h] = min(habits[j, 1 + h], _MAX_AMOUNT * usual[h])
            mix[j, h] = np.log(amounts[j, h] / usual[h] + _MIX_FLOOR)
        if len(usual) > 1:  # a lone habit cannot be centred
            np.subtract(mix[j], mix[j].mean(), mix[j])
    return Behaviour(picks, last - first, mix, weight, amounts)


@dataclass(frozen=True)
class Sums(Additive):
    """An archetype's sufficient statistics: sums over its members, each counted once however much they play."""

    mass: float
    draws: PerFeature
    """How often members drew each role from the archetype, as against repeating themselves."""
    played: PerFeature
    """The members who have lately played each role."""
    picked: PerFeature
    """The sum of the shares of members' matches in which they picked it."""
    fit: Floats
    """The log likelihood of members' picks under each of the concentrations."""
    mix: Floats
    """(1 + H, 1 + H) the weighted sum of v vᵀ, where v is 1 and then a member's mix."""
    amounts: Floats = field(default_factory=lambda: np.zeros(1))
    """(1 + H,) the weighted count of members, and the weighted sums of their amounts."""

    @classmethod
    def of(cls, players: Behaviour, share: Floats, urn: Floats | None = None) -> Self:
        """Sum `share[j]` of each player, given the archetype's κπ (F,) as it stood."""
        share = np.ascontiguousarray(share)
        draws = _count_draws(players.picks, share, np.ones(players.picks.shape[1]) if urn is None else urn)
        rates = ((draws + 1e-9) / (draws.sum() + 1e-9))[None].repeat(len(_CONCENTRATIONS), axis=0)
        v = np.concatenate([np.ones((len(share), 1)), players.mix], axis=1)
        return cls(
            mass=float(share.sum()),
            draws=draws,
            played=share @ (players.picks > 0),
            picked=(share / players.matches) @ players.picks,
            fit=share @ pick_log_likelihood(players.picks, rates, _CONCENTRATIONS),
            mix=(v.T * share * players.mix_weight) @ v,
            amounts=(share * players.mix_weight) @ np.concatenate([v[:, :1], players.amounts], axis=1),
        )

    def without_members(self, members: float) -> Self:
        """Take out so many typical members. A trace always stays, so that an empty archetype keeps its shape."""
        return self * max(1 - members / (self.mass + 1e-9), 1e-3)

    @property
    def mean_mix(self) -> Floats:
        return np.asarray(self.mix[0, 1:] / (self.mix[0, 0] + 1e-9))

    @property
    def mean_amounts(self) -> Floats:
        return np.asarray(widen(self.amounts, len(self.mix))[1:] / (self.amounts[0] + 1e-9))

    @property
    def mix_covariance(self) -> Floats:
        habits, mean = len(self.mix) - 1, self.mean_mix
        scatter = self.mix[1:, 1:] - self.mix[0, 0] * np.outer(mean, mean)
        return np.asarray((scatter + (habits + 2) * _MIX_PRIOR_SD**2 * np.eye(habits)) / (self.mix[0, 0] + habits + 2))


class ArchetypeMixture(NamedTuple):
    """The parameters of K archetypes."""

    log_prior: Floats
    """(K,) the Dirichlet process's log n_k / n."""
    rates: Floats
    """(K, F) π"""
    concentration: Floats
    """(K,) κ"""
    mean: Floats
    """(K, H) μ"""
    whitening: Floats
    """(K, H, H) the inverse of the Cholesky factor of Σ."""

    @classmethod
    def of(cls, sums: Sequence[Sums]) -> "ArchetypeMixture":
        if not sums:
            return cls(np.zeros(0), np.zeros((0, 0)), np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0, 0)))
        mass, draws = np.array([each.mass + 0.5 for each in sums]), np.array([each.draws for each in sums])
        everyone = draws.sum(axis=0) + 1 / draws.shape[1]
        rates = draws + _PICK_PRIOR * everyone / everyone.sum()
        mean, whitening = np.zeros((len(sums), 0)), np.zeros((len(sums), 0, 0))
        if len(sums[0].mix) > 1:
            mean = np.array([each.mean_mix for each in sums])
            whitening = np.linalg.inv(np.linalg.cholesky(np.array([each.mix_covariance for each in sums])))
        concentration = _CONCENTRATIONS[[each.fit.argmax() for each in sums]]
        return cls(np.log(mass / mass.sum()), rates / rates.sum(axis=1, keepdims=True), concentration, mean, whitening)

    def likeliest(self, players: Behaviour) -> Ints:
        """Return (J,) each player's most probable archetype."""
        return np.asarray(log_joint(self, players).argmax(axis=1))

    def evidence(self, players: Behaviour) -> Floats:
        """Return (J,) the log probability of each player's behaviour."""
        return np.asarray(np.logaddexp.reduce(log_joint(self, players), axis=1))

    def infer(self, players: Behaviour) -> Floats:
        """Return (J, K) each player's probability of being of each archetype."""
        joint = log_joint(self, players)
        return np.asarray(np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True)))


@compiled
def log_joint(mixture: ArchetypeMixture, players: Behaviour) -> Floats:
    """Return (J, K) the log probability of each player's behaviour and of their being of each archetype."""
    joint, habits = pick_log_likelihood(players.picks, mixture.rates, mixture.concentration), mixture.mean.shape[1]
    for j in range(len(joint)):
        for k in range(len(mixture.log_prior)):
            joint[j, k] += mixture.log_prior[k]
            if players.mix_weight[j] > 0:  # equation 13
                squares = 0.0
                for a in range(habits):
                    whitened = 0.0
                    for b in range(habits):
                        whitened += mixture.whitening[k, a, b] * (players.mix[j, b] - mixture.mean[k, b])
                    squares += players.mix_weight[j] * whitened**2
                    joint[j, k] += np.log(mixture.whitening[k, a, a])
                joint[j, k] -= (_DEGREES_OF_FREEDOM + habits) / 2 * np.log1p(squares / _DEGREES_OF_FREEDOM)
    return joint


@compiled
def pick_log_likelihood(picks: Floats, rates: Floats, concentration: Floats) -> Floats:
    """Equation 12: return (J, K) the Dirichlet-multinomial log likelihood, taken pick by pick as Pólya's urn."""
    log_likelihood = np.zeros((len(picks), len(rates)))
    for j in range(len(picks)):
        total = picks[j].sum()
        for k, balls in enumerate(concentration):
            log_likelihood[j, k] = math.lgamma(balls) - math.lgamma(balls + total)
            for f in range(picks.shape[1]):
                if picks[j, f]:
                    product = 1.0
                    for repeats in range(int(picks[j, f])):
                        product *= balls * rates[k, f] + repeats
                    log_likelihood[j, k] += np.log(product)
    return log_likelihood


@compiled
def _count_draws(picks: Floats, share: Floats, urn: Floats) -> Floats:
    """Return the `draws` of `Sums`."""
    draws = np.zeros(len(urn))
    for j in range(len(picks)):
        for f in range(len(urn)):
            for repeats in range(int(picks[j, f])):
                draws[f] += share[j] * urn[f] / (urn[f] + repeats)
    return draws


@dataclass(frozen=True)
class Archetype:
    key: int
    sums: Sums
    name: str = ""
    named_for: tuple[int, ...] = ()
    """The columns of the roles in its name."""


@dataclass(frozen=True, eq=False)
class Archetypes:
    """The catalogue's archetypes."""

    living: tuple[Archetype, ...] = ()
    successors: dict[int, int] = field(default_factory=dict)
    habits: tuple[str, ...] = ()
    amounts: Floats = field(default_factory=lambda: np.zeros(1))
    """(1 + H,) a decayed count of players, and the sums of their means of each habit."""
    quiet: int = 0
    """Refits since the last birth."""

    @cached_property
    def keys(self) -> Keys:
        return Keys("a", [archetype.key for archetype in self.living], self.successors)

    @cached_property
    def mixture(self) -> ArchetypeMixture:
        return ArchetypeMixture.of([archetype.sums for archetype in self.living])

    def requirements(self, features: int) -> Floats:
        """Return (K, F) the roles in each name, of which a member must have played one, or else the intercept."""
        required = np.zeros((len(self.living), features))
        for k, archetype in enumerate(self.living):
            required[k, list(archetype.named_for) or 0] = 1
        return required

    @property
    def usual_amounts(self) -> Floats:
        return np.asarray(self.amounts[1:] / (self.amounts[0] + 1e-9) + 1e-9)

    def read_habits(self, stored: Sequence[bytes]) -> Floats:
        """Return (J, 1 + H) how many matches each player's means rest on, and those means."""
        return np.array([_unpack_habits(each, self.habits) for each in stored], float)

    def with_habits(self, names: tuple[str, ...], stored: Sequence[bytes]) -> Self:
        """Count these players into the usual amounts of the habits. What was learned of other habits is dropped."""
        new, blank = self, np.zeros((1 + len(names), 1 + len(names)))
        if names != self.habits:
            new = self.map_sums(lambda _, sums: replace(sums, mix=blank, amounts=blank[0]))
            new = replace(new, habits=names, amounts=blank[0])
        habits = new.read_habits(stored)
        if not len(means := habits[habits[:, 0] > 0, 1:]):
            return new
        means = np.minimum(means, np.quantile(means, 0.98, axis=0, method="lower"))  # one absurd figure must not count
        return replace(new, amounts=new.amounts + np.append(len(means), means.sum(axis=0)))

    def map_sums(self, change: Callable[[int, Sums], Sums]) -> Self:
        """Return the archetypes with new sums, made from the index and the sums of each."""
        living = (replace(each, sums=change(k, each.sums)) for k, each in enumerate(self.living))
        return replace(self, living=tuple(living))

    def with_newborn(self, sums: Sums, moment: tuple[int, float]) -> Self:
        key = new_key({*self.keys.living, *self.successors}, *moment)
        return replace(self, living=(*self.living, Archetype(key, sums)), quiet=0)

    def merged(self, k: int, heir: int) -> Self:
        gone, keys = self.living[k], self.keys.living
        living = self.map_sums(lambda n, sums: sums + gone.sums if n == heir else sums).living
        successors = add_successor(self.successors, keys[k], keys[heir])
        return replace(self, living=living[:k] + living[k + 1 :], successors=successors)


def refit_archetypes(
    archetypes: Archetypes, players: Behaviour, leaving: Floats, rng: np.random.Generator, moment: tuple[int, float]
) -> Archetypes:
    """Move J players into their likeliest archetypes, and then merge and split.

    Args:
        leaving: (K,) how much of each archetype these players made up until now.
        moment: The count of results and the time, from which a newborn's key is made.
    """
    if not archetypes.living:
        nobody = Sums.of(players, np.ones(len(players.picks))).without_members(np.inf)
        archetypes, leaving = archetypes.with_newborn(nobody, moment), np.zeros(1)
    mixture, likeliest = archetypes.mixture, archetypes.mixture.likeliest(players)

    def refit(k: int, sums: Sums) -> Sums:
        own, urn = np.flatnonzero(likeliest == k), mixture.concentration[k] * mixture.rates[k]
        return sums.without_members(leaving.item(k)) + Sums.of(players.take(own), np.ones(len(own)), urn)

    archetypes = replace(archetypes.map_sums(refit), quiet=archetypes.quiet + 1)
    if pair := _find_merge(archetypes, players):
        archetypes = archetypes.merged(*pair)
    return _try_splits(archetypes, players, rng, moment) if is_birth_due(archetypes.quiet) else archetypes


def is_birth_due(quiet: int) -> bool:
    """Return whether to try splits, so many reassignments after the last birth. They are costly, so tries thin out."""
    return quiet % min(1 + quiet // 12, 4) == 0


def _find_merge(archetypes: Archetypes, players: Behaviour) -> tuple[int, int] | None:
    """Return an archetype and its heir, if it has dwindled or their members are as well served by their union."""
    sums = [archetype.sums for archetype in archetypes.living]
    if len(sums) < 2:
        return None
    mass, mixture = np.array([each.mass for each in sums]), archetypes.mixture
    distance = -np.log(np.sqrt(mixture.rates) @ np.sqrt(mixture.rates).T)  # Bhattacharyya's
    distance += ((mixture.mean[:, None] - mixture.mean) ** 2).sum(axis=2)
    np.fill_diagonal(distance, np.inf)
    nearest = distance.argmin(axis=1).tolist()
    if mass[k := int(mass.argmin())] < max(_MIN_SHARE / 3 * mass.sum(), _MIN_MEMBERS / 2):
        return k, nearest[k]

    likeliest = mixture.likeliest(players)
    sizes = np.bincount(likeliest, minlength=len(sums))
    for a, b in enumerate(nearest):
        if min(sizes[a], sizes[b]) >= _MIN_MEMBERS:
            either = np.flatnonzero((likeliest == a) | (likeliest == b))
            members = players.take(either)
            if len(either) >= _MIN_TO_CROSS_VALIDATE:
                gain = _cross_validate_gain(members, likeliest[either] == a)
            else:
                gain = _gain(sums[a], sums[b], members)
            standard_errors = 0.5 if distance[a, b] < _SIMILAR_DISTANCE else 2.0
            if gain.mean() + standard_errors * gain.std() / np.sqrt(len(gain)) < _GAIN_TO_KEEP:
                return (a, b) if mass[a] <= mass[b] else (b, a)
    return None


def _cross_validate_gain(members: Behaviour, side: Flags) -> Floats:
    """Return (J,) equation 14 for a division that stands. With many roles, any two parts suit their own members."""
    gain, fold = np.empty(len(side)), np.argsort(np.argsort(side, kind="stable")) % _FOLDS
    for n in range(_FOLDS):
        train, test = members.take(np.flatnonzero(fold != n)), members.take(np.flatnonzero(fold == n))
        parts = _fit_parts(train, np.column_stack([side, ~side])[fold != n].astype(float), rounds=1)
        gain[fold == n] = _gain(parts[0], parts[1], test)
    return gain


def _gain(a: Sums, b: Sums, players: Behaviour) -> Floats:
    """Return (J,) how much better two parts explain each player than their union does."""
    return ArchetypeMixture.of([a, b]).evidence(players) - ArchetypeMixture.of([a + b]).evidence(players)


def _try_splits(
    archetypes: Archetypes, players: Behaviour, rng: np.random.Generator, moment: tuple[int, float]
) -> Archetypes:
    """Try to split the largest archetype and one other, each in two and in a random number of parts."""
    likeliest = archetypes.mixture.likeliest(players)
    sizes, min_members = np.bincount(likeliest), max(_MIN_MEMBERS, _MIN_SHARE * len(likeliest))
    for k in dict.fromkeys([int(sizes.argmax()), int(rng.choice(likeliest))]):
        living = list(archetypes.living)
        sample = players.take(rng.permutation(np.flatnonzero(likeliest == k))[:_MAX_TRIAL_PLAYERS])
        room = min(_MAX_ARCHETYPES - len(living) + 1, sizes[k] // (2 * _MIN_MEMBERS))
        counts = [count for count in (2, int(rng.integers(3, 7))) if count <= room]
        if counts and (parts := _best_split(sample, counts, min_members * len(sample.picks) / sizes[k], rng)):
            # The largest part keeps the key, and the mass of the absent members, who will leave it as they come back.
            largest, *others = sorted((part * (sizes[k] / len(sample.picks)) for part in parts), key=lambda p: -p.mass)
            mass = max(living[k].sums.mass - sum(part.mass for part in others), largest.mass)
            living[k] = replace(living[k], sums=largest * (mass / largest.mass))
            archetypes = replace(archetypes, living=tuple(living))
            for part in others:
                archetypes = archetypes.with_newborn(part, moment)
    return archetypes


def _best_split(members: Behaviour, counts: list[int], min_members: float, rng: np.random.Generator) -> list[Sums]:
    """Equation 14: return the parts that gain most, trying each of these counts, or none if none are worth having.

    They are fitted to half of the members and judged on the other half, so no fitted detail can count in their favour.
    """
    train, test = (members.take(np.arange(half, len(members.picks), 2)) for half in (0, 1))
    undivided = ArchetypeMixture.of(_fit_parts(train, np.ones((len(train.picks), 1)))).evidence(test)
    best_gain, best_parts = max(-_LOG_CONCENTRATION, _GAIN_TO_SPLIT * len(undivided)), []
    for count in counts:
        mixture = ArchetypeMixture.of(_fit_parts(train, _k_means(train, count, rng)))
        gain = float(np.sum(mixture.evidence(test) - undivided))
        if gain > best_gain and mixture.infer(test).max(axis=1).mean() >= _MIN_SEPARATION:
            parts = [part for part in _fit_parts(members, mixture.infer(members)) if part.mass >= min_members]
            if len(parts) > 1:
                best_gain, best_parts = gain, parts
    return best_parts


def _k_means(players: Behaviour, count: int, rng: np.random.Generator) -> Floats:
    """Return (J, parts) a first division, by the square roots of pick rates and by mix: the tightest of three runs."""
    from scipy.cluster.vq import kmeans2  # scikit-learn's would cost a worker a second and 60 MB to import

    rates = players.picks / players.picks.sum(axis=1, keepdims=True).clip(min=1)
    points = np.column_stack([np.sqrt(rates[:, rates.any(axis=0)]), players.mix])
    count = min(count, len(set(map(tuple, points.round(6).tolist()))))
    with warnings.catch_warnings(action="ignore"):  # of a part left empty, which is then dropped
        runs = [kmeans2(points, count, minit="++", check_finite=False, rng=rng) for _ in range(3)]
    _, part = min(runs, key=lambda run: np.sum((points - run[0][run[1]]) ** 2))
    return np.asarray(part[:, None] == np.unique(part), float)


def _fit_parts(players: Behaviour, share: Floats, rounds: int = _EM_ROUNDS) -> list[Sums]:
    """Run expectation-maximisation, from each player's share (J, parts) in each part."""
    parts = [Sums.of(players, column) for column in share.T]
    for _ in range(rounds):
        mixture = ArchetypeMixture.of(parts)
        shares, urns = mixture.infer(players).T, mixture.concentration[:, None] * mixture.rates
        parts = [Sums.of(players, column, urn) for column, urn in zip(shares, urns, strict=True)]
    return parts
