"""Names for archetypes, and a sentence of evidence for each, from what their members pick and do."""

from dataclasses import replace

import numpy as np

from squadsense_models.styles.archetypes.mixture import Archetypes
from squadsense_models.styles.arrays import Floats
from squadsense_models.styles.vocabulary import Vocabulary
from squadsense_models.styles.wording import either, shortened

_MOST_ROLES = 3
_TO_NAME, _TO_KEEP = 0.95, 0.9  # of the members, who must have lately played a role in the name
_FAVOURED = 1.5, 1.2  # times as often as the other archetypes pick it, to be named and to stay so
_MARKED = 0.15  # the least difference in the logarithm of a habit's share that a name mentions


def named(archetypes: Archetypes, vocabulary: Vocabulary) -> Archetypes:
    """With a name for each that is true and is no other's. The roles in a name stay while they are true."""
    living, taken = list(archetypes.living), set[str]()
    for k in sorted(range(len(living)), key=lambda k: -living[k].sums.mass):
        roles = _roles(archetypes, k, vocabulary)
        words = [f"Plays {either([shortened(vocabulary.features[f].name) for f in roles])}"] if roles else []
        lean = _lean(archetypes, k)
        marked = [h for h in np.argsort(-abs(lean)).tolist() if abs(lean[h]) > _MARKED]
        marked.sort(key=lambda h: lean[h] < 0)  # what they do comes before what they do not
        habits = [f"{'high' if lean[h] > 0 else 'low'} {archetypes.habits[h].replace('_', ' ')}" for h in marked]
        favourites = [f for f in _favoured(archetypes, k, vocabulary) if f not in roles][:2]
        words += habits if words or habits else ["Varied picks"]
        words += [f"often {shortened(vocabulary.features[f].name)}" for f in favourites]
        names = [", ".join(words[:n]) for n in range(1, len(words) + 1)]
        name = next((name for name in names if name not in taken), f"{names[0]} ({archetypes.ids[k]})")
        taken.add(name)
        living[k] = replace(living[k], name=name[0].upper() + name[1:], named_for=roles)
    return replace(archetypes, living=tuple(living))


def description(archetypes: Archetypes, k: int, vocabulary: Vocabulary) -> str:
    if len(archetypes.living) == 1:
        return "No division by what players pick or do explains them better than one group does."
    archetype, clauses = archetypes.living[k], []
    played, elsewhere = _played(archetypes, k)
    if roles := archetype.named_for or _favoured(archetypes, k, vocabulary)[:_MOST_ROLES]:
        shares = (f"{vocabulary.features[f].name} {played[f]:.0%} (others {elsewhere[f]:.0%})" for f in roles)
        clauses.append(f"Members who have lately played each: {', '.join(shares)}.")
    lean = _lean(archetypes, k)
    if marked := [h for h in np.argsort(-lean).tolist() if abs(lean[h]) > _MARKED]:
        shares = (f"{archetypes.habits[h].replace('_', ' ')} {np.expm1(lean[h]):+.0%}" for h in marked)
        clauses.append(f"Their mix of statistics, against the average player's: {', '.join(shares)}.")
    return " ".join(clauses) or "Members favour no role and no statistic much more than other players do."


def _roles(archetypes: Archetypes, k: int, vocabulary: Vocabulary) -> tuple[int, ...]:
    """The fewest favoured roles of which nearly every member has played one, taking roles as independent."""
    played, _ = _played(archetypes, k)
    favoured, old = _favoured(archetypes, k, vocabulary), archetypes.living[k].named_for
    still = _favoured(archetypes, k, vocabulary, _FAVOURED[1])
    if (
        old
        and set(old) <= set(still)
        and set(old) & set(favoured[:2])
        and 1 - np.prod(1 - played[list(old)]) >= _TO_KEEP
    ):
        return old
    reach = 1 - np.cumprod(1 - played[favoured[:_MOST_ROLES]])
    if not len(reach) or reach[-1] < _TO_KEEP:
        return ()
    return tuple(favoured[: min(1 + int(np.sum(reach < _TO_NAME)), _MOST_ROLES)])


def _favoured(archetypes: Archetypes, k: int, vocabulary: Vocabulary, times: float = _FAVOURED[0]) -> list[int]:
    """The roles that this archetype picks so many times as often as the others do, the widest lead first."""
    if len(archetypes.living) == 1:
        return []
    rates = archetypes.mixture.rates
    others = np.average(np.delete(rates, k, axis=0), axis=0, weights=np.exp(np.delete(archetypes.mixture.log_prior, k)))
    favoured = vocabulary.named("role") & (rates[k] > times * others) & (archetypes.living[k].sums.played > 0)
    return [f for f in np.argsort(others - rates[k], kind="stable").tolist() if favoured[f]]


def _played(archetypes: Archetypes, k: int) -> tuple[Floats, Floats]:
    """(F,) the share of members who have lately played each role, and of everyone else."""
    played, mass = (np.array([getattr(a.sums, name) for a in archetypes.living]) for name in ("played", "mass"))
    return played[k] / (mass[k] + 1e-9), (played.sum(axis=0) - played[k]) / (mass.sum() - mass[k] + 1e-9)


def _lean(archetypes: Archetypes, k: int) -> Floats:
    """(H,) the archetype's mix less everyone's."""
    mixture = archetypes.mixture
    return np.asarray(mixture.mean[k] - np.exp(mixture.log_prior) @ mixture.mean)
