"""A result as a dozen bytes, and such bytes as rows of a sparse design matrix.

    size (1) | log outcome (2) | residual (2) | column (1) and value (2) of each number | column (1) of each indicator

The residual is against the global fit of the day, so that a balance patch does not rewrite anyone's past.
"""

import math
import struct
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.arrays import Float32s, Floats, Ints, UInt8s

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
    for number in numbers:
        encoded += _encode_number(number)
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
