"""Which column of the regression each role, mode, map and number has."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.styles.arrays import Flags, Floats, Ints
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.outcome import number
from squadsense_models.styles.result import MatchResult

OTHER = "(other)"
MAX_ROLES = 32
_LARGEST_KIND = 0.75  # so that a field full of junk leaves room for next month's maps
_WAITING_KEPT = 500
_TO_DISPLACE = 2.0, 3.0  # a value takes the place of one that it has outnumbered so many times, and by so many more


class Feature(NamedTuple):
    kind: str
    """`intercept`, `rank`, `role`, `mode`, `map`, or the name of an extra field."""
    name: str


@dataclass(frozen=True)
class Vocabulary:
    """The intercept, then the numeric features, then indicators.

    Once it is full, a value that is used often takes the column of the one that is used least, which makes a new
    edition. Until then a value is known only by its ticket, a short hash.
    """

    features: tuple[Feature, ...]
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    uses: dict[int, float] = field(default_factory=dict)
    """Decayed counts of results, by column."""
    waiting: dict[int, float] = field(default_factory=dict)
    """The same by ticket, for the commonest values that have no column."""
    edition: int = 0
    taken_in: dict[int, int] = field(default_factory=dict)
    """For each column that has changed hands, the edition in which it last did."""

    @classmethod
    def start(cls, config: StyleConfig) -> Self:
        numeric = ("rank", *config.numeric)
        return cls(tuple(Feature(name, name) for name in ("intercept", *numeric)), numeric, config.categorical)

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def columns(self) -> dict[tuple[str, str], int]:
        return {feature: f for f, feature in enumerate(self.features)}

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        return ("intercept", *self.numeric, "role", "mode", "map", *self.categorical)

    @cached_property
    def kind_of(self) -> Ints:
        """(F,) each feature's place in `kinds`."""
        return np.array([self.kinds.index(feature.kind) for feature in self.features])

    @property
    def first_indicator(self) -> int:
        return 1 + len(self.numeric)

    def named(self, kind: str) -> Flags:
        """(F,) which columns are values of this kind, its bucket aside."""
        return np.array([feature.kind == kind and feature.name != OTHER for feature in self.features])

    def taken_since(self, edition: int) -> set[int]:
        return {f for f, taken in self.taken_in.items() if taken > edition}

    def sum_by_kind(self, values: Floats) -> Floats:
        return np.bincount(self.kind_of, values, len(self.kinds)).astype(float)

    def choices(self, result: MatchResult) -> list[tuple[str, str]]:
        """The kind and name of every indicator that a result sets."""
        choices = [("role", role) for role in result.roles[:MAX_ROLES]]
        if result.mode:
            choices.append(("mode", result.mode))
        if result.map:
            choices.append(("map", result.map))
        for extra in self.categorical:
            value = result.extras.get(extra, "")
            if name := value.strip().casefold() if isinstance(value, str) else f"{value:.15g}":
                choices.append((extra, name))
        return choices

    def mode_of(self, result: MatchResult) -> int:
        """The column of a result's mode, or 0."""
        return self._built_in[1].get(result.mode, 0)

    def numbers(self, result: MatchResult) -> list[tuple[int, float]]:
        """The column and value of every numeric feature that a result gives."""
        numbers = [(1, result.rank)] if result.rank is not None and math.isfinite(result.rank) else []
        for f, extra in self._extra_numbers:
            if (value := number(result, extra)) is not None:
                numbers.append((f, value))
        return numbers

    def indicators(self, choices: list[tuple[str, str]]) -> list[int]:
        """The columns of these choices. One with neither a column nor a bucket is left out."""
        found = (self.columns.get(choice) or self.columns.get((choice[0], OTHER)) for choice in choices)
        return sorted({f for f in found if f})

    def admit(self, result: MatchResult, limit: int) -> tuple[Self, list[int], int]:
        """A vocabulary with a column or a bucket for each of a result's choices, and those columns.

        The last is the ticket of one choice that had to go in a bucket, or 0.
        """
        roles, modes, maps = self._built_in
        try:
            found = {modes[result.mode], maps[result.map]}
            for role in result.roles[:MAX_ROLES]:
                found.add(roles[role])
            if self.categorical:
                found.update(map(self.columns.__getitem__, self.choices(result)))
        except KeyError:
            choices = self.choices(result)
            grown = self.grown(choices, limit)
            tickets = [_ticket(choice) for choice in choices if choice not in grown.columns] or [0]
            turn = zlib.crc32(result.match_id.encode(errors="replace"))  # so that each of several is counted at times
            return grown, grown.indicators(choices), tickets[turn % len(tickets)]
        found.discard(0)
        return self, sorted(found), 0

    def grown(self, choices: Iterable[tuple[str, str]], limit: int) -> Self:
        grown = self
        for kind, name in choices:
            if (kind, name) not in grown.columns:
                grown = grown._with(Feature(kind, name if _storable(name) else OTHER), limit)
        return grown

    def counted(self, uses: Floats, tickets: list[int], kept: float) -> Self:
        """After results that used each column so often (F,), and left these tickets."""
        waiting = {ticket: kept * count for ticket, count in self.waiting.items()}
        for ticket in filter(None, tickets):
            waiting[ticket] = waiting.get(ticket, 0.0) + 1
        # Of equals the latest stay, or a full list would never let a newcomer reach its second use.
        commonest = sorted(waiting.items(), key=lambda item: item[1])[-_WAITING_KEPT:]
        counts = {f: kept * self.uses.get(f, 0.0) + count for f, count in enumerate(uses.tolist())}
        return replace(self, uses=counts, waiting=dict(commonest))

    def _with(self, feature: Feature, limit: int) -> Self:
        if feature.name != OTHER and not self._has_room(feature.kind, limit):
            count = self.waiting.get(_ticket(feature), 0.0)
            crowded = self._named[feature.kind] >= _LARGEST_KIND * limit
            uses, f = self._least_used.get(feature.kind if crowded else None, (math.inf, 0))
            if count >= _TO_DISPLACE[0] * uses + _TO_DISPLACE[1]:
                return replace(
                    self,
                    features=(*self.features[:f], feature, *self.features[f + 1 :]),
                    uses=self.uses | {f: count},
                    waiting={ticket: n for ticket, n in self.waiting.items() if ticket != _ticket(feature)},
                    edition=self.edition + 1,
                    taken_in=self.taken_in | {f: self.edition + 1},
                )
            feature = Feature(feature.kind, OTHER)
        return self if feature in self.columns else replace(self, features=(*self.features, feature))

    @cached_property
    def _least_used(self) -> dict[str | None, tuple[float, int]]:
        """The uses and column of the least used value of each kind, and under None of all. The uncounted are safe."""
        named = [f for f in self.uses if f >= self.first_indicator and self.features[f].name != OTHER]
        ranked = sorted(((self.uses[f], f) for f in named), reverse=True)
        return {kind: (uses, f) for uses, f in ranked for kind in (self.features[f].kind, None)}

    @cached_property
    def _built_in(self) -> list[dict[str | None, int]]:
        """The columns of the roles, the modes and the maps, by name. A result that gives none gets 0."""
        return [
            {None: 0} | {name: f for (of, name), f in self.columns.items() if of == kind}
            for kind in ("role", "mode", "map")
        ]

    @cached_property
    def _extra_numbers(self) -> list[tuple[int, str]]:
        return list(enumerate(self.numeric[1:], 2))

    def _has_room(self, kind: str, limit: int) -> bool:
        return self._named.total() < limit and self._named[kind] < _LARGEST_KIND * limit

    @cached_property
    def _named(self) -> Counter[str]:
        return Counter(kind for kind, name in self.features[self.first_indicator :] if name != OTHER)


def _ticket(choice: tuple[str, str]) -> int:
    """From 1 to 65,535."""
    return zlib.crc32(" ".join(choice).encode(errors="replace")) % 0xFFFF + 1


def _storable(name: str) -> bool:
    """Half of a surrogate pair is a Python string, but has no UTF-8."""
    return name.encode(errors="ignore").decode() == name
