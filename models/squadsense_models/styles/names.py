"""Names for styles, and a sentence of evidence for each. A name says only what is true of the members."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from string import capwords

import numpy as np

from squadsense_models.styles.arrays import Floats
from squadsense_models.styles.vocabulary import OTHER, Vocabulary
from squadsense_models.styles.wording import against, gain, shortened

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
