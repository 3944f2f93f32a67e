"""Which column of the regression each role, mode, map and number has."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.outcome import number
from squadsense_models.styles.result import MatchResult

OTHER = "(other)"
MAX_ROLES = 32
_LARGEST_KIND = 0.75  # so that a field full of junk leaves room for next month's maps


class Feature(NamedTuple):
    kind: str
    """`intercept`, `rank`, `role`, `mode`, `map`, or the name of an extra field."""
    name: str


@dataclass(frozen=True)
class Vocabulary:
    """The intercept, then the numeric features, then indicators in the order that they were first seen."""

    features: tuple[Feature, ...]
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]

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

    def sum_by_kind(self, values: Floats) -> Floats:
        return np.bincount(self.kind_of, values, len(self.kinds)).astype(float)

    def choices(self, result: MatchResult) -> list[tuple[str, str]]:
        """The kind and name of every indicator that a result sets."""
        choices = [("role", role) for role in result.roles[:MAX_ROLES]]
        if result.mode:
            choices.append(("mode", result.mode))
        if result.map:
            choices.append(("map", result.map))
        for field in self.categorical:
            value = result.extras.get(field, "")
            if name := value.strip().casefold() if isinstance(value, str) else f"{value:.15g}":
                choices.append((field, name))
        return choices

    def numbers(self, result: MatchResult) -> list[tuple[int, float]]:
        """The column and value of every numeric feature that a result gives."""
        numbers = [(1, result.rank)] if result.rank is not None and math.isfinite(result.rank) else []
        for f, field in self._extra_numbers:
            if (value := number(result, field)) is not None:
                numbers.append((f, value))
        return numbers

    def indicators(self, choices: list[tuple[str, str]]) -> list[int]:
        """The columns of these choices. One with neither a column nor a bucket is left out."""
        found = (self.columns.get(choice) or self.columns.get((choice[0], OTHER)) for choice in choices)
        return sorted({f for f in found if f})

    def admit(self, result: MatchResult, limit: int) -> tuple[Self, list[int]]:
        """A vocabulary with a column for each of a result's choices, or past the limit a bucket, and those columns."""
        roles, modes, maps = self._built_in
        try:
            found = {modes[result.mode], maps[result.map]}
            for role in result.roles[:MAX_ROLES]:
                found.add(roles[role])
            if self.categorical:
                found.update(map(self.columns.__getitem__, self.choices(result)))
        except KeyError:
            return self._grown(self.choices(result), limit)
        found.discard(0)
        return self, sorted(found)

    def _grown(self, choices: list[tuple[str, str]], limit: int) -> tuple[Self, list[int]]:
        grown = self
        for kind, name in choices:
            if (kind, name) not in grown.columns:
                feature = Feature(kind, name if grown._has_room(kind, limit) and _storable(name) else OTHER)
                if feature not in grown.columns:
                    grown = replace(grown, features=(*grown.features, feature))
        return grown, grown.indicators(choices)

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


def _storable(name: str) -> bool:
    """Half of a surrogate pair is a Python string, but has no UTF-8."""
    return name.encode(errors="ignore").decode() == name
