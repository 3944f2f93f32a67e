"""The array types of this package, and how an array follows the vocabulary.

Shapes in docstrings use F for features, Q for a player's quirks, K for styles or archetypes, H for habits, J for
players and M for results.

Which column of the regression each role, mode, map and number has.

A result as a dozen bytes, and such bytes as rows of a sparse design matrix.

    size (1) | log outcome (2) | residual (2) | column (1) and value (2) of each number | column (1) of each indicator

The residual is against the global fit of the day, so that a balance patch does not rewrite anyone's past.
"""

import math
import struct
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.records import MatchResult
from squadsense_models.styles.config import StyleConfig, number

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Float32s: TypeAlias = np.ndarray[Any, np.dtype[np.float32]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
UInt8s: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]
Flags: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]


def widened(values: Floats, features: int) -> Floats:
    """(..., F) with zeros for the new features."""
    return np.concatenate([values, np.zeros((*values.shape[:-1], features - values.shape[-1]))], axis=-1)


def without(values: Floats, f: int) -> Floats:
    """(..., F) with zero for feature f."""
    return np.ascontiguousarray(np.where(np.arange(values.shape[-1]) == f, 0.0, values))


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


STEP = 1 / 1024
"""Logarithms are stored in steps of this size, which is a tenth of a percent of the outcome."""
SHORTEST_ROW, LONGEST_ROW = 5, 80
FARTHEST = 4.0
"""Standard deviations beyond which a number has no more leverage."""

_BLANK = 255  # no vocabulary has so many columns
_LARGEST = 32767 * STEP
_HEAD = struct.Struct("<Bhh")
_HEAD_SIZE = _HEAD.size
_SINGLE = struct.Struct("<f")


class Scales(NamedTuple):
    """What turns stored rows into regression rows."""

    origin: Floats
    """(1 + numeric features,) the typical value of each number."""
    gain: Floats
    """(1 + numeric features,) one over its spread, or 0 until that is known."""
    noise: Floats
    """(F,) the variance of a result's noise is the product of these over its columns."""
    farthest: float = FARTHEST


class Rows(NamedTuple):
    """M results. Row i is `value[start[i]:start[i + 1]]`, in the columns that `column` gives for the same span."""

    start: Ints
    column: UInt8s
    value: Float32s
    log_outcome: Floats
    residual: Floats
    noise: Floats


@compiled
def clip(value: float, limit: float) -> float:
    return limit if value > limit else -limit if value < -limit else value


@compiled
def steps(logarithm: float) -> int:
    return round(clip(logarithm, _LARGEST) / STEP)


@compiled
def as_stored(logarithm: float) -> float:
    return steps(logarithm) * STEP


def in_steps(logarithms: Floats) -> Ints:
    return np.asarray(np.rint(logarithms.clip(-_LARGEST, _LARGEST) / STEP), np.int64)


def encode_choices(numbers: Iterable[tuple[int, float]], indicators: Iterable[int]) -> bytes:
    """The part of a row that is known before the match. A number keeps the top half of its 32 bits."""
    encoded = b""
    for pair in numbers:
        encoded += _encode_number(pair)
    return encoded + bytes(indicators)


@lru_cache(maxsize=1024)  # a game has only so many ranks
def _encode_number(number: tuple[int, float]) -> bytes:
    f, value = number
    rounded = value * (1 + 2**-9) if -1e38 < value < 1e38 else math.copysign(1e38, value)
    return bytes((f,)) + _SINGLE.pack(rounded + 0.0)[2:]  # the cache cannot tell -0.0 from 0.0


def encode_row(choices: bytes, log_outcome: int = 0, residual: int = 0) -> bytes:
    """A whole row, from logarithms in steps."""
    return _HEAD.pack(_HEAD_SIZE + len(choices), log_outcome, residual) + choices


def split_rows(data: bytes, first_indicator: int) -> list[tuple[bytes, bytes]]:
    """The encoded numbers and the indicators of each row."""
    return [(data[numbers], data[indicators]) for numbers, indicators in _spans(data, first_indicator)]


def without_columns(data: bytes, columns: Collection[int], first_indicator: int) -> bytes:
    """Rows of the same sizes, in which these indicators are blank."""
    blanked, rows = bytes(_BLANK if f in columns else f for f in range(256)), bytearray(data)
    for _, indicators in _spans(data, first_indicator):
        rows[indicators] = data[indicators].translate(blanked)
    return bytes(rows)


def _spans(data: bytes, first_indicator: int) -> Iterator[tuple[slice, slice]]:
    at = 0
    while at < len(data):
        numbers = indicators = at + _HEAD_SIZE
        at += data[at]
        while indicators < at and data[indicators] < first_indicator:
            indicators += 3
        yield slice(numbers, indicators), slice(indicators, at)


def unit_of(values: Floats) -> tuple[float, float]:
    """The origin and spread to measure a number by, unmoved by its extremes. The spread is 0 if there is none."""
    if len(values) < 3:
        return 0.0, 0.0
    ordered, tail = np.sort(values), max(len(values) // 20, 1)
    return float(ordered[len(values) // 2]), float(ordered[-1 - tail] - ordered[tail]) / 3.3


def read_rows(data: bytes, scales: Scales) -> Rows:
    return decode(np.frombuffer(data, np.uint8), scales)


def design(rows: Rows, features: int) -> Floats:
    """(M, F) the rows as a dense matrix."""
    x = np.zeros((len(rows.noise), features))
    x[np.repeat(np.arange(len(x)), np.diff(rows.start)), rows.column] = rows.value
    return x


@compiled
def tally(rows: Rows, first: int, last: int, features: int) -> Floats:
    """(F,) how many of rows `first` up to `last` have each feature."""
    counts = np.zeros(features)
    for f in rows.column[rows.start[first] : rows.start[last]]:
        counts[f] += 1
    return counts


@compiled
def decode(data: UInt8s, scales: Scales) -> Rows:
    origin, gain, noise_factor, farthest = scales
    most = len(data) // SHORTEST_ROW
    start, column, value = np.empty(most + 1, np.int64), np.empty(len(data), np.uint8), np.empty(len(data), np.float32)
    log_outcome, residual, noise = np.empty(most), np.empty(most), np.empty(most)

    i = at = entries = 0
    while at < len(data):
        end = at + data[at]
        if end < at + _HEAD_SIZE or end > len(data):
            break
        log_outcome[i] = np.int16(data[at + 1] | data[at + 2] << 8) * STEP
        residual[i] = np.int16(data[at + 3] | data[at + 4] << 8) * STEP
        start[i], column[entries], value[entries], noise[i] = entries, 0, 1, noise_factor[0]
        at, entries = at + _HEAD_SIZE, entries + 1
        while at + 2 < end and data[at] < len(origin):
            f = data[at]
            raw = np.uint32(data[at + 1] << 16 | data[at + 2] << 24).view(np.float32)
            column[entries], value[entries] = f, clip((raw - origin[f]) * gain[f], farthest)
            at, entries = at + 3, entries + 1
        while at < end:
            f = data[at]
            if f < len(noise_factor):  # compiled code checks no index, and a player may outlive their catalogue
                column[entries], value[entries] = f, 1
                noise[i] *= noise_factor[f]
                entries += 1
            at += 1
        i += 1
    start[i] = entries
    return Rows(start[: i + 1], column[:entries], value[:entries], log_outcome[:i], residual[:i], noise[:i])
