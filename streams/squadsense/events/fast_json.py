"""Parse JSON straight into a batch of ticks, with no Python object for any unit.

From one of a squad's ticks to the next, mostly only the numbers change. So they are cut out of the text, and parsed for
a whole batch in one call. What is left is a template, which the schema reads once, with each hole filled by its own
index. That checks the template, and shows which hole is which unit's `x`. Whatever does not fit is left to the reader.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled
from squadsense_models.events.faults import EventError, Limits
from squadsense_models.events.schema import FARTHEST_M, TickEvent, header_of
from squadsense_models.events.values import LATEST
from squadsense_models.ticks import NO_TICKS, Floats, Indices, TickBatch, TickHeader, starts_of

CACHE_BYTES = 32 * 2**20

_END, _HOLE = 0, 1
"""The bytes that end a template and that stand for a number. JSON can hold neither."""
_NO_HOLE = -(2**30)
"""Stands for a number that a unit lacks."""

_decode_tick = msgspec.json.Decoder(TickEvent).decode
_decode_numbers = msgspec.json.Decoder(list[float]).decode


class _Layout(NamedTuple):
    """What a template says, and which of its holes have `ts`, and each unit's `x`, `z`, `y` and `yaw`."""

    header: TickHeader
    ts_hole: int
    unit_holes: bytes


class TickParser(dict[bytes, _Layout | None]):
    """A shortcut past the reader. It caches each template's layout, or None if that is not a squad's clean tick."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._cached_bytes = limits, 0

    def parse(self, texts: Sequence[bytes]) -> tuple[TickBatch, list[int]]:
        """Return the texts' ticks, and how many each gave. A text that holds anything but clean ticks gives none."""
        declined = NO_TICKS, [0] * len(texts)
        if not any(texts):
            return declined
        text, starts = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
        templates, numerals, first_numbers, bounds = _cut_out_numbers(text, starts)
        layouts: list[Any] = list(map(self.__getitem__, templates.tobytes().split(bytes([_END]))[:-1]))
        counts = np.diff(bounds)
        is_clean = np.logical_and.reduceat(list(map(bool, layouts)), bounds[:-1])
        is_clean &= counts <= self._limits.events_per_request
        if not is_clean.any():
            return declined
        try:
            numbers = _decode_numbers(b"[0%b]" % numerals.tobytes())
        except ValueError:
            return declined
        kept = is_clean.repeat(counts)
        layouts = list(compress(layouts, kept.tolist()))
        ticks = _fill_in(layouts, np.fromiter(numbers, np.float64, len(numbers)), first_numbers[kept])
        return declined if ticks is None else (ticks, (counts * is_clean).tolist())

    def __missing__(self, template: bytes) -> _Layout | None:
        self._cached_bytes += len(template)
        if self._cached_bytes > CACHE_BYTES:
            self.clear()
            self._cached_bytes = len(template)
        try:
            layout = self[template] = _read_template(template, self._limits)
        except (ValueError, EventError):
            layout = self[template] = None
        return layout


def _read_template(template: bytes, limits: Limits) -> _Layout | None:
    holes = template.count(_HOLE)
    tick = _decode_tick(template.replace(b"%", b"%%").replace(bytes([_HOLE]), b"%d") % tuple(range(holes)))
    found = [tick.ts, *(n for unit in tick.units for n in (unit.x, unit.z, unit.y, unit.yaw) if n is not None)]
    if sorted(found) != list(range(holes)) or tick.checked(limits).squad_id is None:
        return None
    units = [_NO_HOLE if n is None else n for unit in tick.units for n in (unit.x, unit.z, unit.y, unit.yaw)]
    return _Layout(header_of(tick), int(tick.ts), np.array(units, np.int32).tobytes())


def _fill_in(layouts: list[_Layout], numbers: Floats, first_numbers: Indices) -> TickBatch | None:
    """Put the numbers in their holes, or return None if any is out of range. `numbers[0]` is a spare."""
    headers, ts_holes, unit_holes = zip(*layouts, strict=True)
    ts = numbers[at := first_numbers + ts_holes]
    numbers[at] = 0
    if not (abs(ts).max() < LATEST and abs(numbers).max() <= FARTHEST_M):
        return None
    numbers[0] = np.nan  # where `_NO_HOLE` is clipped to
    holes, starts = np.frombuffer(b"".join(unit_holes), np.int32).reshape(-1, 4), starts_of(headers)
    firsts = first_numbers.repeat(np.diff(starts))
    y, yaw = (
        numbers.take(firsts + column, mode="clip") if column.max(initial=-1) >= 0 else None for column in holes.T[2:]
    )
    return TickBatch(headers, ts, starts, numbers.take(firsts[:, None] + holes[:, :2]), y, yaw)


_NUMERAL = np.isin(np.arange(256), list(b"0123456789.eE+-"))
_ENDS_A_NUMBERS_NAME = np.isin(np.arange(256), list(b"xyzsw"))  # x, y, z, ts, yaw
_COLON, _COMMA, _SPACE, _BRACE, _UNBRACE, _BRACKET, _UNBRACKET = b":, {}[]"


@compiled
def _cut_out_numbers(text: NDArray[np.uint8], starts: Indices) -> tuple[NDArray[Any], ...]:
    """Return the templates, the numerals, each template's first number, and each text's first template.

    This knows nothing of strings, and need not: a cut in the wrong place makes a template that the schema refuses.
    """
    room = len(text) + len(starts)
    templates, numerals = np.empty(room, np.uint8), np.empty(room, np.uint8)
    first_numbers, bounds = np.empty(room, np.int64), np.empty(len(starts), np.int64)
    first_numbers[0], bounds[0] = 1, 0
    kept = cut = holes = count = 0
    for n in range(len(starts) - 1):
        at, end = starts[n], starts[n + 1]
        in_array = end - at > 2 and text[at] == _BRACKET and text[end - 1] == _UNBRACKET
        at, end, depth = at + in_array, end - in_array, 0 if in_array else 1
        while at < end:
            byte, at = text[at], at + 1
            templates[kept], kept = max(byte, _HOLE + 1), kept + 1
            depth += (byte == _BRACE) - (byte == _UNBRACE)
            if byte == _COMMA and depth == 0:
                templates[kept - 1], count = _END, count + 1
                first_numbers[count] = holes + 1
            elif byte == _COLON and _ENDS_A_NUMBERS_NAME[text[at - 3]]:
                at += at < end and text[at] == _SPACE
                if at < end and _NUMERAL[text[at]]:
                    templates[kept], numerals[cut] = _HOLE, _COMMA
                    kept, cut, holes = kept + 1, cut + 1, holes + 1
                    while at < end and _NUMERAL[text[at]]:
                        numerals[cut], cut, at = text[at], cut + 1, at + 1
        templates[kept], kept, count = _END, kept + 1, count + 1
        first_numbers[count], bounds[n + 1] = holes + 1, count
    return templates[:kept], numerals[:cut], first_numbers[:count], bounds
