"""Numbers and lists in the words that names and reports use.

Names for styles, and a sentence of evidence for each. A name says only what is true of the members.

Names for archetypes, and a sentence of evidence for each, from what their members pick and do.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from string import capwords

import numpy as np

from squadsense_models.styles.archetypes import Archetypes
from squadsense_models.styles.features import OTHER, Floats, Vocabulary

_LONGEST_WORD = 24


def gain(log_ratio: float) -> str:
    """A difference in log outcome, as the change in the outcome itself."""
    ratio = math.exp(min(log_ratio, 30))
    return f"{ratio:,.1f} times" if ratio >= 3 else f"{round(100 * (ratio - 1)):+d}%"


def against(log_ratio: float) -> str:
    """The same, as words to go before what it is measured against."""
    words = gain(log_ratio)
    if words.endswith("times"):
        return f"{words} as much as"
    return "as much as" if words == "+0%" else f"{words[1:]} {'more' if log_ratio > 0 else 'less'} than"


def either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def shortened(word: str) -> str:
    return word[:_LONGEST_WORD]


_REMARKABLE = 0.2  # of the noise's standard deviation, or of 1; a style with nothing above this is an all-rounder
_STILL_TRUE = 0.45  # of the strongest trait; the slack keeps a style from being renamed over a close call
_AS_GOOD = 0.65  # of the best role, mode or map, for another to be named with it
# Each pair is what it takes to be given a name, and to keep it.
_PLAYED = 0.6, 0.5  # of the members, who must have played each choice in the name
_FEW = 0.34, 0.38  # the most of all players who may be All-Stars, or Underdogs
_EXTREME = 1.0, 0.8  # of the highest level, to be All-Stars, or of the lowest, to be Underdogs


@dataclass(frozen=True)
class Trait:
    """One thing that a name says: a level, or something of these columns."""

    trait: str
    columns: tuple[int, ...] = ()


PLAIN = Trait("All-rounder")


class Portrait:
    """What stands out in one of K styles, from their weights (K, F) against the average player's.

    `usage` (F,) is how often everyone uses each feature, `played` (F,) the share of this style's members who have
    played it, and `share` their share of all players.
    """

    def __init__(
        self, weights: Floats, k: int, vocabulary: Vocabulary, usage: Floats, noise: float, played: Floats, share: float
    ) -> None:
        self._vocabulary, self._played, self._share, self._alone = vocabulary, played, share, len(weights) == 1
        self._plain = _REMARKABLE * min(float(np.sqrt(noise)), 1)
        indicators = slice(vocabulary.first_indicator, None)
        levels = weights[:, 0] + weights[:, indicators] @ usage[indicators]
        self.level, self._lowest, self._highest = float(levels[k]), float(levels.min()), float(levels.max())
        typical = vocabulary.sum_by_kind(usage * weights[k]) / (vocabulary.sum_by_kind(usage) + 1e-9)
        self.edge = weights[k].copy()
        self.edge[indicators] -= typical[vocabulary.kind_of[indicators]]
        self.edge[[f for f, feature in enumerate(vocabulary.features) if feature.name == OTHER]] = 0

    def name(self, taken: Collection[str]) -> tuple[str, tuple[Trait, ...]]:
        """The truest name that is free, and its traits. A taken name gains a second trait, or else its level."""
        main, *others = self._traits()
        seconds = [t for t in others if self._strength(t) > self._plain and (t.columns or main.columns)]
        for traits in [(main,), *((main, second) for second in seconds)]:
            if self.wording(traits) not in taken:
                return self.wording(traits), traits
        words = "Near average" if main == PLAIN else self.wording((main,))
        figured = (f"{words} ({gain(round(self.level, digits))})" for digits in (1, 2))
        numbered = (f"{words} ({gain(self.level)}) #{n}" for n in range(2, len(taken) + 3))
        return next(name for names in (figured, numbered) for name in names if name not in taken), (main,)

    def bears_out(self, traits: tuple[Trait, ...]) -> bool:
        strongest = self._strength(self._traits()[0])
        main, *others = (self._strength(trait, held=True) for trait in traits)
        return main >= _STILL_TRUE * strongest and all(other >= _STILL_TRUE * self._plain for other in others)

    def wording(self, traits: tuple[Trait, ...]) -> str:
        return " / ".join(map(self._words, traits))

    def description(self, traits: tuple[Trait, ...]) -> str:
        if self._alone:
            return "No division of the players explains their results better than each having quirks of their own."
        sentences = [f"Members score {against(self.level)} the average player who makes the same choices."]
        for f in (f for trait in traits for f in trait.columns):
            kind, name = self._vocabulary.features[f]
            choice = f"the {kind} {name}" if f >= self._vocabulary.first_indicator else f"higher {name}"
            sentences.append(f"With {choice} they score {against(self.edge[f])} that would suggest.")
        return " ".join(sentences)

    def _strength(self, trait: Trait, *, held: bool = False) -> float:
        """In log score, and 0 if it is not true. A specialism shows in few matches, so it counts for less."""
        columns = list(trait.columns)
        edges, common = self.edge[columns], bool((self._played[columns] >= _PLAYED[held]).all())
        match trait.trait:
            case "All-Star":
                return self.level * (self.level >= _EXTREME[held] * self._highest and self._share <= _FEW[held])
            case "Underdog":
                return -self.level * (self.level <= _EXTREME[held] * self._lowest and self._share <= _FEW[held])
            case "Above average":
                return 0.99 * self.level * (not self._strength(Trait("All-Star")))
            case "Below average":
                return -0.99 * self.level * (not self._strength(Trait("Underdog")))
            case "specialist":
                edge = float(edges.mean() if edges.min() > edges.max() / 4 else edges.min())
                return 0.7 * edge * (common and self.level + edge > 0)
            case "learning":
                return -0.4 * float(edges[0]) * (common and self.level + edges[0] < 0)
            case "rising" | "falling":
                return 0.7 * float(edges[0] if trait.trait == "rising" else -edges[0])
        return self._plain

    def _traits(self) -> list[Trait]:
        """All that could be said, the strongest first."""
        levels = map(Trait, ("All-Star", "Underdog", "Above average", "Below average"))
        return sorted([PLAIN, *levels, *self._traits_of_columns()], key=self._strength, reverse=True)

    def _traits_of_columns(self) -> Iterator[Trait]:
        vocabulary = self._vocabulary
        for f in range(1, vocabulary.first_indicator):
            yield from (Trait("rising", (f,)), Trait("falling", (f,)))
        for kind in range(vocabulary.first_indicator, len(vocabulary.kinds)):
            columns = np.flatnonzero((vocabulary.kind_of == kind) & (self._played >= _PLAYED[0]))
            if ranked := columns[np.argsort(-self.edge[columns])].tolist():
                best = [f for f in ranked[:3] if self.edge[f] >= _AS_GOOD * self.edge[ranked[0]]] or ranked[:1]
                yield from (Trait("specialist", tuple(best)), Trait("learning", (ranked[-1],)))

    def _words(self, trait: Trait) -> str:
        if not trait.columns:
            return trait.trait
        kind = self._vocabulary.features[trait.columns[0]].kind
        words = [shortened(self._vocabulary.features[f].name) for f in trait.columns]
        listed = ", ".join(capwords(word) if kind == "map" else word for word in words)
        if trait.trait == "specialist":
            return f"{kind.replace('_', ' ').capitalize()} specialist: {listed}"
        if trait.trait == "learning":
            return f"Still learning: {listed}"
        if kind == "rank":
            return "Fast climber" if trait.trait == "rising" else "Strong starter"
        return f"Thrives on {'high' if trait.trait == 'rising' else 'low'} {listed}"


_MOST_ROLES = 3
# Each pair is what it takes to be put in a name, and to stay there.
_ROLE_PLAYED = 0.93, 0.85  # of the members, who must have lately played the role, or else one of the roles
_FAVOURED = 2.5, 1.5  # the odds that a member picks the role, over the odds that anyone else does
_LEAD = 0.5, 0.25  # of the widest lead of any role, in the share of matches
_MARKED = 0.15, 0.1  # the difference in the logarithm of a habit's share


class Likeness:
    """What sets archetype k apart from the others."""

    def __init__(self, archetypes: Archetypes, k: int, vocabulary: Vocabulary) -> None:
        self._archetype, self._habits, self._vocabulary = archetypes.living[k], archetypes.habits, vocabulary
        own, others = self._archetype.sums, [a.sums for a in archetypes.living if a is not self._archetype]
        rest = sum(others[1:], others[0]) if others else own
        self._played = own.played / own.mass
        self._picked, self._elsewhere = own.picked / own.mass, rest.picked / rest.mass
        self._lean = own.mean_mix - rest.mean_mix
        self._alone = not others

    def roles(self) -> tuple[int, ...]:
        """Those to name: the old ones while they hold, else ones that nearly all play, else a choice among several."""
        old, favoured = list(self._archetype.named_for), self._favoured()
        if old and set(old) <= set(self._favoured(held=True)) and self._reach(old) >= _ROLE_PLAYED[1]:
            return tuple(old)
        if common := [f for f in favoured if self._played[f] >= _ROLE_PLAYED[0]]:
            return tuple(common[:2])
        choices = (favoured[:many] for many in range(2, _MOST_ROLES + 1))
        return tuple(next((roles for roles in choices if self._reach(roles) >= _ROLE_PLAYED[0]), ()))

    def names(self, roles: tuple[int, ...]) -> Iterator[str]:
        """True names, each saying more than the last."""
        habits = [f"{'high' if self._lean[h] > 0 else 'low'} {self._habit(h)}" for h in self._marked()]
        picks = [f"plays {either([shortened(self._role(f)) for f in roles])}"] if roles else []
        words = picks + habits or ["varied picks"]
        for many in range(min(len(words), 2), len(words) + 1):
            name = ", ".join(words[:many])
            yield name[0].upper() + name[1:]

    def description(self) -> str:
        if self._alone:
            return "No division by what players pick or do explains them better than one group does."
        sentences = []
        if roles := list(dict.fromkeys([*self._archetype.named_for, *self._favoured()]))[:_MOST_ROLES]:
            shares = (f"{self._role(f)} in {self._picked[f]:.0%} (others {self._elsewhere[f]:.0%})" for f in roles)
            sentences.append(f"Of their recent matches, members picked {', '.join(shares)}.")
        if marked := self._marked():
            shares = (f"{self._habit(h)} {np.expm1(self._lean[h]):+.0%}" for h in marked)
            sentences.append(f"Their mix of statistics, against other players': {', '.join(shares)}.")
        return " ".join(sentences) or "Members favour no role and no statistic much more than other players do."

    def _favoured(self, *, held: bool = False) -> list[int]:
        """The roles that members pick far more than others do, the widest lead first."""
        own, others = self._picked, self._elsewhere
        lead = (own - others) * (own * (1 - others) > _FAVOURED[held] * others * (1 - own))
        return [f for f in np.argsort(-lead, kind="stable").tolist() if lead[f] > max(_LEAD[held] * lead.max(), 0.01)]

    def _reach(self, roles: list[int]) -> float:
        """The share of members who have played one of these roles, were the roles independent."""
        return float(1 - np.prod(1 - self._played[roles]))

    def _marked(self) -> list[int]:
        """The habits that stand out. What members do comes before what they do not, and what is named stays first."""
        name_archetypes = [self._habit(h) in self._archetype.name.lower() for h in range(len(self._habits))]
        marked = [h for h, lean in enumerate(self._lean) if abs(lean) > _MARKED[name_archetypes[h]]]
        return sorted(marked, key=lambda h: (self._lean[h] < 0, -abs(self._lean[h]) * (1 + name_archetypes[h])))

    def _role(self, f: int) -> str:
        return self._vocabulary.features[f].name

    def _habit(self, h: int) -> str:
        return self._habits[h].replace("_", " ").lower()


def name_archetypes(archetypes: Archetypes, vocabulary: Vocabulary) -> Archetypes:
    """With a name for each that is true and is no other's. The oldest choose first."""
    living, taken = list(archetypes.living), set[str]()
    for k, archetype in enumerate(archetypes.living):
        likeness = Likeness(archetypes, k, vocabulary)
        roles = likeness.roles()
        names = list(likeness.names(roles))
        name = next(name for name in chain(names, (f"{names[0]} ({n})" for n in count(2))) if name not in taken)
        taken.add(name)
        living[k] = replace(archetype, name=name, named_for=roles)
    return replace(archetypes, living=tuple(living))
