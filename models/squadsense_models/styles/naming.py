"""Names for styles and archetypes, with a sentence of evidence. A name says only what is true of the members."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain, count
from string import capwords
from typing import NamedTuple

import numpy as np

from squadsense_models.styles.archetypes import Archetypes
from squadsense_models.styles.features import OTHER, Floats, Vocabulary
from squadsense_models.styles.regression import usual_choice_contrasts


class _Threshold(NamedTuple):
    """It takes less to keep a name than to be given it, so that a close call does not rename anything."""

    to_give: float
    to_keep: float

    def at(self, kept: bool) -> float:
        return self.to_keep if kept else self.to_give


_LONGEST_WORD = 24

# Styles
_REMARKABLE = 0.2  # of the noise's standard deviation, or of 1; a style with nothing above this is an all-rounder
_STILL_TRUE = 0.45  # of the strongest trait, for a name to stay
_NEARLY_BEST = 0.65  # of the best role, mode or map, for another to be named with it
_CHOICE_PLAYED = _Threshold(0.7, 0.6)  # of the members, who must have played each choice in the name
_MAX_ELITE_SHARE = _Threshold(0.34, 0.38)  # of all players, who may be All-Stars, or Underdogs
_EXTREME = _Threshold(1.0, 0.8)  # of the highest level, to be All-Stars, or of the lowest, to be Underdogs

# Archetypes
_MAX_ROLES = 3
_ROLE_PLAYED = _Threshold(0.93, 0.85)  # of the members, who must have lately played the role, or else one of the roles
_ROLE_ODDS_RATIO = _Threshold(2.5, 1.5)  # of a member picking the role, against anyone else doing so
_ROLE_LEAD = _Threshold(0.5, 0.25)  # of the widest lead of any role, in the share of matches
_HABIT_LEAD = _Threshold(0.15, 0.1)  # in the logarithm of a habit's share
_AMOUNT_LEAD = _Threshold(0.08, 0.04)  # in the logarithm of its amount


@dataclass(frozen=True)
class Trait:
    """One thing that a style's name says: a level, or something of these columns."""

    trait: str
    columns: tuple[int, ...] = ()


ALL_ROUNDER = Trait("All-rounder")


class StyleNamer:
    """Finds what stands out in style k, from all the styles' weights (K, F) against the average player's.

    `usage` (F,) is how often everyone uses each feature, `played` (F,) the share of this style's members who have
    played it, and `share` their share of all players.
    """

    def __init__(
        self, weights: Floats, k: int, vocabulary: Vocabulary, usage: Floats, noise: float, played: Floats, share: float
    ) -> None:
        self._vocabulary, self._played, self._share, self._alone = vocabulary, played, share, len(weights) == 1
        self._remarkable = _REMARKABLE * min(float(np.sqrt(noise)), 1)
        contrasts = weights @ usual_choice_contrasts(usage, vocabulary).T
        levels = contrasts[:, 0]
        self._level, self._lowest, self._highest = float(levels[k]), float(levels.min()), float(levels.max())
        self.edge = contrasts[k]
        """(F,) the members' level, then how much better they do with each choice than with the usual of its kind."""
        self.edge[[f for f, feature in enumerate(vocabulary.features) if feature.name == OTHER]] = 0

    def choose_name(self, taken: Collection[str]) -> tuple[str, tuple[Trait, ...]]:
        """Return the truest name that is free, and its traits. A taken name gains a second trait, or else its level."""
        main, *others = self._rank_traits()
        seconds = [t for t in others if self._strength(t) > self._remarkable and (t.columns or main.columns)]
        for traits in [(main,), *((main, second) for second in seconds)]:
            if self._spell(traits) not in taken:
                return self._spell(traits), traits
        words = "Near average" if main == ALL_ROUNDER else self._spell((main,))
        with_level = (f"{words} ({format_gain(round(self._level, digits))})" for digits in (1, 2))
        numbered = (f"{words} ({format_gain(self._level)}) #{n}" for n in count(2))
        return next(name for name in chain(with_level, numbered) if name not in taken), (main,)

    def is_still_true(self, name: str, traits: tuple[Trait, ...]) -> bool:
        if name != self._spell(traits):
            return False
        strongest = self._strength(self._rank_traits()[0])
        main, *others = (self._strength(trait, kept=True) for trait in traits)
        return main >= _STILL_TRUE * strongest and all(other >= _STILL_TRUE * self._remarkable for other in others)

    def describe(self, traits: tuple[Trait, ...]) -> str:
        if self._alone:
            return "No division of the players explains their results better than each having quirks of their own."
        sentences = [f"Members score {_format_comparison(self._level)} the average player who makes the same choices."]
        for f in (f for trait in traits for f in trait.columns):
            kind, name = self._vocabulary.features[f]
            choice = f"the {kind} {name}" if f >= self._vocabulary.first_indicator else f"higher {name}"
            sentences.append(f"With {choice} they score {_format_comparison(self.edge[f])} that would suggest.")
        return " ".join(sentences)

    def _strength(self, trait: Trait, *, kept: bool = False) -> float:
        """Return a trait's size in log score, or 0 if it is untrue. One that shows in few matches counts less."""
        level, is_few = self._level, self._share <= _MAX_ELITE_SHARE.at(kept)
        edges = [float(self.edge[f]) for f in trait.columns]
        is_common = all(self._played[f] >= _CHOICE_PLAYED.at(kept) for f in trait.columns)
        match trait.trait:
            case "All-Star":
                return level * (level >= _EXTREME.at(kept) * self._highest and is_few)
            case "Underdog":
                return -level * (level <= _EXTREME.at(kept) * self._lowest and is_few)
            case "Above average":
                return 0.99 * level * (not self._strength(Trait("All-Star")))
            case "Below average":
                return -0.99 * level * (not self._strength(Trait("Underdog")))
            case "specialist":
                edge = sum(edges) / len(edges) if min(edges) > max(edges) / 4 else min(edges)
                return 0.7 * edge * (is_common and level + edge > 0)
            case "learning":
                return -0.4 * edges[0] * (is_common and level + edges[0] < 0)
            case "rising" | "falling":
                return 0.7 * (edges[0] if trait.trait == "rising" else -edges[0])
        return self._remarkable

    def _rank_traits(self) -> list[Trait]:
        """Return all that could be said, the strongest first."""
        vocabulary = self._vocabulary
        traits = [ALL_ROUNDER, *map(Trait, ("All-Star", "Underdog", "Above average", "Below average"))]
        for f in range(1, vocabulary.first_indicator):
            traits += Trait("rising", (f,)), Trait("falling", (f,))
        for kind in range(vocabulary.first_indicator, len(vocabulary.kinds)):
            columns = np.flatnonzero((vocabulary.kind_of == kind) & (self._played >= _CHOICE_PLAYED.to_give))
            if ranked := columns[np.argsort(-self.edge[columns])].tolist():
                best = [f for f in ranked[:3] if self.edge[f] >= _NEARLY_BEST * self.edge[ranked[0]]] or ranked[:1]
                traits += Trait("specialist", tuple(best)), Trait("learning", (ranked[-1],))
        return sorted(traits, key=self._strength, reverse=True)

    def _spell(self, traits: tuple[Trait, ...]) -> str:
        return " / ".join(map(self._spell_trait, traits))

    def _spell_trait(self, trait: Trait) -> str:
        if not trait.columns:
            return trait.trait
        kind = self._vocabulary.features[trait.columns[0]].kind
        words = [self._vocabulary.features[f].name[:_LONGEST_WORD] for f in trait.columns]
        listed = ", ".join(capwords(word) if kind == "map" else word for word in words)
        if trait.trait == "specialist":
            return f"{kind.replace('_', ' ').capitalize()} specialist: {listed}"
        if trait.trait == "learning":
            return f"Still learning: {listed}"
        if kind == "rank":
            return "Fast climber" if trait.trait == "rising" else "Strong starter"
        return f"Thrives on {'high' if trait.trait == 'rising' else 'low'} {listed}"


class ArchetypeNamer:
    """Finds what sets archetype k apart from the others."""

    def __init__(self, archetypes: Archetypes, k: int, vocabulary: Vocabulary) -> None:
        self._archetype, self._features = archetypes.living[k], vocabulary.features
        self._habits = [habit.replace("_", " ").lower() for habit in archetypes.habits]
        own, others = self._archetype.sums, [a.sums for a in archetypes.living if a is not self._archetype]
        rest = sum(others[1:], others[0]) if others else own
        self._played = own.played / own.mass
        self._picked, self._picked_elsewhere = own.picked / own.mass, rest.picked / rest.mass
        self._habit_lead = own.mean_mix - rest.mean_mix
        self._amounts, self._amounts_elsewhere = own.mean_amounts, rest.mean_amounts
        self._alone = not others

    def choose_roles(self) -> tuple[int, ...]:
        """Return the roles to name: those that set members apart, and always their commonest pick among them."""
        roles, commonest = self._telling_roles(), int(self._picked.argmax())
        return tuple(roles if commonest in roles or not roles else [commonest, *roles[: _MAX_ROLES - 1]])

    def _telling_roles(self) -> list[int]:
        """Return the roles in the name while they hold, else ones that nearly all members play, else a choice."""
        old = [f for f in self._archetype.named_for if f in self._favoured_roles(kept=True)]
        if self._coverage(old) >= _ROLE_PLAYED.to_keep:
            return old
        favoured = self._favoured_roles()
        if common := [f for f in favoured if self._played[f] >= _ROLE_PLAYED.to_give]:
            return common[:2]
        choices = (favoured[:many] for many in range(2, _MAX_ROLES + 1))
        return next((roles for roles in choices if self._coverage(roles) >= _ROLE_PLAYED.to_give), [])

    def suggest_names(self, roles: tuple[int, ...]) -> Iterator[str]:
        """Yield true names, each saying more than the last."""
        habits = [f"{'high' if self._habit_lead[h] > 0 else 'low'} {self._habits[h]}" for h in self._marked_habits()]
        named = [self._features[f].name[:_LONGEST_WORD] for f in roles]
        picks = ["plays " + " or ".join(filter(None, (", ".join(named[:-1]), named[-1])))] if roles else []
        words = picks + habits or [self._describe_ratio() or "varied picks"]
        for many in range(min(len(words), 2), len(words) + 1):
            name = ", ".join(words[:many])
            yield name[0].upper() + name[1:]
        for f in [f for f in self._favoured_roles() if f not in roles][:1]:
            yield f"{name[0].upper()}{name[1:]}, often {self._features[f].name[:_LONGEST_WORD]}"

    def describe(self) -> str:
        if self._alone:
            return "No division by what players pick or do explains them better than one group does."
        sentences, own, others = [], self._picked, self._picked_elsewhere
        if roles := list(dict.fromkeys([*self._archetype.named_for, *self._favoured_roles()]))[:_MAX_ROLES]:
            shares = (f"{self._features[f].name} in {own[f]:.0%} (others {others[f]:.0%})" for f in roles)
            sentences.append(f"Of their recent matches, members picked {', '.join(shares)}.")
        if self._amounts.any():
            means = zip(self._habits, self._amounts, self._amounts_elsewhere, strict=True)
            shares = (
                f"{habit} {format_amount(ours)} (others {format_amount(theirs)})" for habit, ours, theirs in means
            )
            sentences.append(f"A member's average in a match: {', '.join(shares)}.")
        return " ".join(sentences) or "Members favour no role much more than other players do."

    def _describe_ratio(self) -> str | None:
        """Return words for members who differ in the proportion of two habits, though in the amount of neither."""
        if len(self._habits) < 2 or np.ptp(self._habit_lead) < _HABIT_LEAD.to_give:
            return None
        return f"more {self._habits[self._habit_lead.argmax()]} per {self._habits[self._habit_lead.argmin()]}"

    def _favoured_roles(self, *, kept: bool = False) -> list[int]:
        """Return the roles that members pick far more than others do, the widest lead first."""
        own, others = self._picked, self._picked_elsewhere
        lead = (own - others) * (own * (1 - others) > _ROLE_ODDS_RATIO.at(kept) * others * (1 - own))
        ranked = np.argsort(-lead, kind="stable")
        return [int(f) for f in ranked[lead[ranked] > max(_ROLE_LEAD.at(kept) * lead.max(), 0.01)]]

    def _coverage(self, roles: list[int]) -> float:
        """Return the share of members who have played one of these roles, were the roles independent."""
        return float(1 - np.prod(1 - self._played[roles]))

    def _marked_habits(self) -> list[int]:
        """Return the habits that stand out in both share and amount: high before low, and those in the name first."""
        lead, named = self._habit_lead, [habit in self._archetype.name.lower() for habit in self._habits]
        amount_lead = np.sign(lead) * np.log((self._amounts + 1e-9) / (self._amounts_elsewhere + 1e-9))
        marked = [
            h
            for h in range(len(lead))
            if abs(lead[h]) > _HABIT_LEAD.at(named[h]) and amount_lead[h] > _AMOUNT_LEAD.at(named[h])
        ]
        return sorted(marked, key=lambda h: (lead[h] < 0, -abs(lead[h]) * (1 + named[h])))


def name_archetypes(archetypes: Archetypes, vocabulary: Vocabulary) -> Archetypes:
    """Give each archetype a name that is true and is no other's. The oldest choose first."""
    living, taken = [], set[str]()
    for k, archetype in enumerate(archetypes.living):
        namer = ArchetypeNamer(archetypes, k, vocabulary)
        roles = namer.choose_roles()
        names = list(namer.suggest_names(roles))
        name = next(name for name in chain(names, (f"{names[0]} ({n})" for n in count(2))) if name not in taken)
        taken.add(name)
        living.append(replace(archetype, name=name, named_for=roles))
    return replace(archetypes, living=tuple(living))


def format_time(ts: float | str) -> str:
    """Return a date if `ts` looks like Unix time, and otherwise seconds. A field's value is left as it is."""
    if isinstance(ts, str):
        return ts
    return datetime.fromtimestamp(ts, UTC).strftime("%Y-%m-%d %H:%M") if 1e8 < ts < 1e11 else f"{ts:,.6g} s"


def format_amount(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"


def format_gain(log_ratio: float) -> str:
    """Return a difference in log outcome as the change in the outcome itself, such as "+12%" or "3.5 times"."""
    ratio = math.exp(min(log_ratio, 30))
    return f"{ratio:,.1f} times" if ratio >= 3 else f"{round(100 * (ratio - 1)):+d}%"


def _format_comparison(log_ratio: float) -> str:
    """Return the same as words to go before what it is measured against, such as "12% more than"."""
    words = format_gain(log_ratio)
    if words.endswith("times"):
        return f"{words} as much as"
    return "as much as" if words == "+0%" else f"{words[1:]} {'more' if log_ratio > 0 else 'less'} than"
