"""A player's mix of the statistics that the setting `habits` names (equation 13)."""

import struct
import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np

from squadsense_models.styles.arrays import Floats
from squadsense_models.styles.outcome import number
from squadsense_models.styles.result import MatchResult

_SPAN = 40  # matches that a running mean goes by
_FLOOR = 0.2  # of the usual amount, added to each mean so that none at all has a logarithm
_LARGEST = 1e30


def with_result(stored: bytes, result: MatchResult, names: tuple[str, ...]) -> bytes:
    """A player's running means after one more result. A statistic that it leaves out is zero, unless all are."""
    values = [number(result, name) for name in names]
    if all(value is None for value in values):
        return stored
    count, *means = _unpacked(stored, names)
    count = min(count + 1, _SPAN)
    amounts = (min(max(value or 0.0, 0.0), _LARGEST) for value in values)
    tag, layout = _layout(names)
    return tag + layout.pack(count, *(mean + (x - mean) / count for mean, x in zip(means, amounts, strict=True)))


def means_of(stored: Sequence[bytes], names: tuple[str, ...]) -> tuple[Floats, Floats]:
    """How many matches (J,) each player's means (J, H) rest on."""
    table = np.array([_unpacked(each, names) for each in stored], float)
    return table[:, 0].copy(), table[:, 1:]


def mix_of(means: Floats, usual: Floats) -> Floats:
    """(J, H) centred log ratios, so that doing more of everything changes nothing. A lone habit is not centred."""
    logs = np.log(means / usual + _FLOOR).clip(max=5)
    return np.asarray(logs - logs.mean(axis=1, keepdims=True) if len(usual) > 1 else logs)


def _unpacked(stored: bytes, names: tuple[str, ...]) -> tuple[float, ...]:
    """Means that were kept under another setting count for nothing."""
    tag, layout = _layout(names)
    return layout.unpack_from(stored, len(tag)) if stored.startswith(tag) else (0,) * (1 + len(names))


@cache
def _layout(names: tuple[str, ...]) -> tuple[bytes, struct.Struct]:
    return zlib.crc32(repr(names).encode()).to_bytes(4), struct.Struct(f"<B{len(names)}f")
