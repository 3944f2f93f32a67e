"""From a match result to a row of the regression's design matrix.

The `Vocabulary` gives each role, mode, map and number a column. A result is then stored as a row of a dozen bytes:

    size (1) | log outcome (2) | residual (2) | column (1) and value (2) of each number | column (1) of each indicator

The residual is against the global fit of that day, so that a balance patch does not rewrite anyone's past.
"""

import math
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self, TypeAlias

import numpy as np

from squadsense_models.compiled import compiled, inner
from squadsense_models.records import MatchResult
from squadsense_models.styles.config import StyleConfig, read_number

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Float32s: TypeAlias = np.ndarray[Any, np.dtype[np.float32]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Flags: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
PerFeature: TypeAlias = Annotated[Floats, "(..., F), which `keep_columns` keeps in step with the vocabulary"]
PerFeaturePair: TypeAlias = Annotated[Floats, "(F, F), likewise"]

OTHER = "(other)"
"""The name of the column that a kind's values share once the vocabulary is full."""
STEP = 1 / 1024
"""Logarithms are stored in steps of this size, which is a tenth of a percent of the outcome."""
SHORTEST_ROW, LONGEST_ROW = 5, 80

_MAX_Z_SCORE = 4.0  # a numeric feature is clipped at so many standard deviations, which limits its leverage
_MAX_ROLES = 32
_MAX_SHARE_OF_KIND = 0.75  # of the vocabulary, so that a field full of junk leaves room for next month's maps
_MAX_WAITING = 500
_MAX_LOGARITHM = 32767 * STEP
_ROW_HEAD = struct.Struct("<Bhh")


class Feature(NamedTuple):
    kind: str
    """`intercept`, `rank`, `role`, `mode`, `map`, or the name of an extra field."""
    name: str


@dataclass(frozen=True)
class Vocabulary:
    """The columns of the regression: the intercept, then the numeric features, then indicators.

    Once it is full, a new value overflows into its kind's `OTHER` column, and is counted under a short hash. If it
    proves common, it takes the column of the least used value, which makes a new edition of the vocabulary.
    """

    features: tuple[Feature, ...]
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    uses: dict[int, float] = field(default_factory=dict)
    """Decayed counts of results, by column."""
    waiting: dict[int, float] = field(default_factory=dict)
    """The same by overflow hash, for the commonest values that have no column."""
    edition: int = 0
    taken_in: dict[int, int] = field(default_factory=dict)
    """For each column that has gone to another value, the edition in which it last did."""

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
        """(F,) each feature's index in `kinds`."""
        return np.array([self.kinds.index(feature.kind) for feature in self.features])

    @property
    def first_indicator(self) -> int:
        """The index of the first indicator among the features, and of the first kind of indicator among the kinds."""
        return 1 + len(self.numeric)

    def is_kind(self, kind: str) -> Flags:
        """Return (F,) which columns are values of this kind, leaving out its `OTHER`."""
        return np.array([feature.kind == kind and feature.name != OTHER for feature in self.features])

    def sum_by_kind(self, values: Floats) -> Floats:
        return np.bincount(self.kind_of, values, len(self.kinds)).astype(float)

    def sorted_columns(self) -> list[int]:
        """Return the columns in order of kind and name."""
        return sorted(range(len(self)), key=lambda f: (self.kind_of[f], self.features[f].name))

    def columns_reused_since(self, edition: int) -> list[int]:
        return [f for f, taken in self.taken_in.items() if taken > edition]

    def choices(self, result: MatchResult) -> list[tuple[str, str]]:
        """Return the kind and name of every indicator that a result sets."""
        choices = [("role", role) for role in result.roles[:_MAX_ROLES]]
        if result.mode:
            choices.append(("mode", result.mode))
        if result.map:
            choices.append(("map", result.map))
        for extra in self.categorical:
            if name := category_name(result.extras.get(extra)):
                choices.append((extra, name))
        return choices

    def mode_column(self, result: MatchResult) -> int:
        """Return the column of a result's mode, or 0 if it has none."""
        return self.columns.get(("mode", result.mode or ""), 0)

    def indicators(self, choices: list[tuple[str, str]]) -> list[int]:
        """Return the columns of these choices. One with no column, and no `OTHER` to share, is left out."""
        columns = self.columns
        return sorted({f for choice in choices if (f := columns.get(choice) or columns.get((choice[0], OTHER)))})

    def encode(self, result: MatchResult) -> bytes:
        """Return the part of a row that is known before the match."""
        numbers = encode_number(1, result.rank)
        for f, name in enumerate(self.numeric[1:], 2):
            numbers += encode_number(f, read_number(result, name))
        return numbers + bytes(self.indicators(self.choices(result)))

    def admit(self, result: MatchResult, limit: int) -> tuple[Self, int]:
        """Return a vocabulary with room for a result's choices, and the overflow hash of one that got none, or 0."""
        choices = self.choices(result)
        if all(map(self.columns.__contains__, choices)):
            return self, 0
        grown = self.with_choices(choices, limit)
        hashes = [_overflow_hash(choice) for choice in choices if choice not in grown.columns] or [0]
        turn = zlib.crc32(result.match_id.encode(errors="replace"))  # so that each of several is counted at times
        return grown, hashes[turn % len(hashes)]

    def with_choices(self, choices: Iterable[tuple[str, str]], limit: int) -> Self:
        grown = self
        for kind, name in choices:
            if (kind, name) not in grown.columns:
                is_utf8 = name.encode(errors="ignore").decode() == name  # half a surrogate pair could not be stored
                grown = grown._with_feature(Feature(kind, name if is_utf8 else OTHER), limit)
        return grown

    def with_uses(self, uses: Floats, overflow_hashes: list[int], decay: float) -> Self:
        """Count a batch of results, which used each column so often (F,) and left these overflow hashes."""
        waiting = {key: decay * count for key, count in self.waiting.items()}
        for key in filter(None, overflow_hashes):
            waiting[key] = waiting.get(key, 0.0) + 1
        # Of equals the latest stay, or a full list would never let a newcomer reach its second use.
        commonest = sorted(waiting.items(), key=lambda item: item[1])[-_MAX_WAITING:]
        counts = {f: decay * self.uses.get(f, 0.0) + count for f, count in enumerate(uses.tolist())}
        return replace(self, uses=counts, waiting=dict(commonest))

    def _with_feature(self, feature: Feature, limit: int) -> Self:
        kind_is_full = self._sizes[feature.kind] >= _MAX_SHARE_OF_KIND * limit
        if feature.name != OTHER and (kind_is_full or self._sizes.total() >= limit):
            count = self.waiting.get(_overflow_hash(feature), 0.0)
            uses, f = self._least_used.get(feature.kind if kind_is_full else None, (math.inf, 0))
            if count >= 2 * uses + 3:  # a wide margin, since all that was learned of the column is lost
                return replace(
                    self,
                    features=(*self.features[:f], feature, *self.features[f + 1 :]),
                    uses=self.uses | {f: count},
                    waiting={key: n for key, n in self.waiting.items() if key != _overflow_hash(feature)},
                    edition=self.edition + 1,
                    taken_in=self.taken_in | {f: self.edition + 1},
                )
            feature = Feature(feature.kind, OTHER)
        return self if feature in self.columns else replace(self, features=(*self.features, feature))

    @cached_property
    def _least_used(self) -> dict[str | None, tuple[float, int]]:
        """The uses and column of each kind's least used value, and under None of all. A new column has no count yet."""
        named = [f for f in self.uses if f >= self.first_indicator and self.features[f].name != OTHER]
        ranked = sorted(((self.uses[f], f) for f in named), reverse=True)
        return {kind: (uses, f) for uses, f in ranked for kind in (self.features[f].kind, None)}

    @cached_property
    def _sizes(self) -> Counter[str]:
        return Counter(kind for kind, name in self.features[self.first_indicator :] if name != OTHER)


def category_name(value: str | float | None) -> str:
    """Return a field's value as the name of a category, which is empty if it has none."""
    return "" if value is None else value.strip().casefold() if isinstance(value, str) else f"{value:.15g}"


def _overflow_hash(choice: tuple[str, str]) -> int:
    return zlib.crc32(" ".join(choice).encode(errors="replace")) % 0xFFFF + 1


def widen(values: Floats, features: int) -> Floats:
    """Return (..., F) with zeros for the features that are new."""
    return np.concatenate([values, np.zeros((*values.shape[:-1], features - values.shape[-1]))], axis=-1)


def keep_columns(record: Any, kept: Flags) -> Any:
    """Return a tree of dataclasses with every array over the features as wide as `kept`, and zero where not kept."""
    if type(record) is tuple:
        return tuple(keep_columns(each, kept) for each in record)
    if not is_dataclass(record) or isinstance(record, type):
        return record

    def convert(kind: object, value: Any) -> Any:
        if kind is PerFeaturePair:
            return np.pad(value, (0, len(kept) - len(value))) * np.outer(kept, kept)
        return widen(value, len(kept)) * kept if kind is PerFeature else keep_columns(value, kept)

    return replace(record, **{each.name: convert(each.type, getattr(record, each.name)) for each in fields(record)})


class Additive:
    """A dataclass of sums over a group's members. They add up when groups merge, and scale when members fade."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __mul__(self, share: float) -> Self:
        return type(self)(**{name: value * share for name, value in vars(self).items()})


def robust_scale(values: Floats) -> tuple[float, float]:
    """Return the median, and a standard deviation from the 5th and 95th percentiles, which is 0 for too few values."""
    if len(values) < 3:
        return 0.0, 0.0
    ordered, tail = np.sort(values), max(len(values) // 20, 1)
    return float(ordered[len(values) // 2]), float(ordered[-1 - tail] - ordered[tail]) / 3.3


class Scales(NamedTuple):
    """What turns stored rows into regression rows."""

    origin: Floats
    """(1 + numeric features,) the typical value of each number."""
    gain: Floats
    """(1 + numeric features,) one over its standard deviation, or 0 until that is known."""
    noise: Floats
    """(F,) the variance of a result's noise is the product of these over its columns."""
    max_z_score: float = _MAX_Z_SCORE


class Rows(NamedTuple):
    """M results as compressed sparse rows: row i is `value[start[i]:start[i + 1]]`, in that span's `column`s."""

    start: np.ndarray[Any, np.dtype[np.uint32]]
    """Unsigned, as `column` is, which spares the compiled loops a test for a negative index."""
    column: np.ndarray[Any, np.dtype[np.uint8]]
    value: Float32s
    log_outcome: Floats
    residual: Floats
    noise: Floats

    def dense(self, features: int) -> Floats:
        """Return the design matrix (M, F)."""
        x = np.zeros((len(self.noise), features))
        x[np.repeat(np.arange(len(x)), np.diff(self.start)), self.column] = self.value
        return x


class Windows(NamedTuple):
    """The results of J players, laid end to end. Player j has rows `first[j]` up to `last[j]`."""

    rows: Rows
    first: Ints
    last: Ints


def encode_number(f: int, value: float | None) -> bytes:
    """Return a column and its value as a bfloat16, or nothing if the value is not finite."""
    if value is None or not math.isfinite(value):
        return b""
    rounded = value * (1 + 2**-9) if -1e38 < value < 1e38 else math.copysign(1e38, value)
    return bytes((f,)) + struct.pack("<f", rounded)[2:]


def encode_row(choices: bytes, log_outcome: int = 0, residual: int = 0) -> bytes:
    """Return a whole row, from `Vocabulary.encode`'s bytes and two logarithms in steps."""
    return _ROW_HEAD.pack(SHORTEST_ROW + len(choices), log_outcome, residual) + choices


def split_rows(data: bytes, first_indicator: int) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield each row's first five bytes, its encoded numbers, and its indicators."""
    end = 0
    while end < len(data):
        start, end = end, end + data[end]
        numbers = indicators = start + SHORTEST_ROW
        while indicators < end and data[indicators] < first_indicator:
            indicators += 3
        yield data[start:numbers], data[numbers:indicators], data[indicators:end]


def have_outcome(data: bytes, log_outcome: float) -> list[bool]:
    """Return which of these rows have this log outcome."""
    return [_ROW_HEAD.unpack(head)[1] == to_steps(log_outcome) for head, _, _ in split_rows(data, 0)]


@inner
def clip(value: float, limit: float) -> float:
    return limit if value > limit else -limit if value < -limit else value


@inner
def to_steps(logarithm: float) -> int:
    return round(clip(logarithm, _MAX_LOGARITHM) / STEP)


@compiled
def decode_rows(data: bytes, scales: Scales) -> Rows:
    """Decode stored rows, up to the first that is damaged."""
    origin, gain, noise_factor, max_z_score = scales
    most = len(data) // SHORTEST_ROW
    start, column, value = np.empty(most + 1, np.uint32), np.empty(len(data), np.uint8), np.empty(len(data), np.float32)
    log_outcome, residual, noise = np.empty(most), np.empty(most), np.empty(most)

    i = at = entries = 0
    while at < len(data):
        end = at + data[at]
        if end < at + SHORTEST_ROW or end > len(data):
            break
        log_outcome[i] = np.int16(data[at + 1] | data[at + 2] << 8) * STEP
        residual[i] = np.int16(data[at + 3] | data[at + 4] << 8) * STEP
        start[i], column[entries], value[entries], variance = entries, 0, 1, noise_factor[0]
        at, entries = at + SHORTEST_ROW, entries + 1
        while at + 2 < end and data[at] < len(origin):
            f = data[at]
            raw = np.uint32(data[at + 1] << 16 | data[at + 2] << 24).view(np.float32)
            column[entries], value[entries] = f, clip((raw - origin[f]) * gain[f], max_z_score)
            at, entries = at + 3, entries + 1
        while at < end:
            f = data[at]
            if f < len(noise_factor):  # compiled code checks no index, and a player may outlive their catalogue
                column[entries], value[entries] = f, 1
                variance *= noise_factor[f]
                entries += 1
            at += 1
        noise[i] = variance
        i += 1
    start[i] = entries
    return Rows(start[: i + 1], column[:entries], value[:entries], log_outcome[:i], residual[:i], noise[:i])


@compiled
def count_features(windows: Windows, features: int) -> Floats:
    """Return (J, F) how many of each player's rows have each feature."""
    rows, first, last = windows
    counts = np.zeros((len(first), features))
    for j in range(len(first)):
        for at in range(rows.start[first[j]], rows.start[last[j]]):
            counts[j, rows.column[at]] += 1
    return counts
