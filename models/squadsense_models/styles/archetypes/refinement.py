"""What a reassignment does to the archetypes: births, a step of expectation-maximisation, and a merge."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from squadsense_models.styles.archetypes import habits
from squadsense_models.styles.archetypes.mixture import (
    CONCENTRATIONS,
    Archetype,
    Archetypes,
    Conduct,
    Mixture,
    Sums,
    pick_likelihood,
)
from squadsense_models.styles.arrays import Flags, Floats, Ints
from squadsense_models.styles.identity import new_key, succeeded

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
    matches, means = habits.means_of(stored, names)
    if not matches.any():
        return archetypes
    means = means[matches > 0]
    means = np.minimum(means, np.quantile(means, 0.98, axis=0, method="lower"))  # one absurd figure must not count
    return replace(archetypes, amounts=archetypes.amounts + np.append(len(means), means.sum(axis=0)))


def founded(archetypes: Archetypes, conduct: Conduct, results: int, ts: float) -> Archetypes:
    """The first archetype, which is everyone's and has no members yet."""
    first = Archetype(new_key((), results, ts), _sums(conduct, np.ones(len(conduct.picks))).less(np.inf))
    return replace(archetypes, living=(first,))


def with_births(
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
