"""Names for archetypes, and a sentence of evidence for each, from what their members pick and do."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count

import numpy as np

from squadsense_models.styles.archetypes.mixture import Archetypes
from squadsense_models.styles.vocabulary import Vocabulary
from squadsense_models.styles.wording import either, shortened

_MOST_ROLES = 3
# Each pair is what it takes to be put in a name, and to stay there.
_PLAYED = 0.93, 0.85  # of the members, who must have lately played the role, or else one of the roles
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
        if old and set(old) <= set(self._favoured(held=True)) and self._reach(old) >= _PLAYED[1]:
            return tuple(old)
        if common := [f for f in favoured if self._played[f] >= _PLAYED[0]]:
            return tuple(common[:2])
        choices = (favoured[:many] for many in range(2, _MOST_ROLES + 1))
        return tuple(next((roles for roles in choices if self._reach(roles) >= _PLAYED[0]), ()))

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
        named = [self._habit(h) in self._archetype.name.lower() for h in range(len(self._habits))]
        marked = [h for h, lean in enumerate(self._lean) if abs(lean) > _MARKED[named[h]]]
        return sorted(marked, key=lambda h: (self._lean[h] < 0, -abs(self._lean[h]) * (1 + named[h])))

    def _role(self, f: int) -> str:
        return self._vocabulary.features[f].name

    def _habit(self, h: int) -> str:
        return self._habits[h].replace("_", " ").lower()


def named(archetypes: Archetypes, vocabulary: Vocabulary) -> Archetypes:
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
