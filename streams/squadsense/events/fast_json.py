"""Parse JSON straight into a batch of ticks, with no Python object for any unit.

From one of a squad's ticks to the next, mostly only the numbers change. So a compiled scan cuts them out of a whole
batch's text. What is left is a template, which the schema reads once, with each hole filled by its own
index. That checks the template, and shows which hole is which unit's `x`. Whatever does not fit is left to the reader.
"""

from collections.abc import Sequence
from itertools import accumulate, compress, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner
from squadsense_models.events.faults import EventError, Limits
from squadsense_models.events.schema import FARTHEST_M, TickEvent, header_of
from squadsense_models.events.values import LATEST
from squadsense_models.ticks import NO_TICKS, SUMMARY, Floats, Indices, TickBatch, TickHeader

CACHE_BYTES = 32 * 2**20

_HOLE = 0
"""The byte that stands for a number in a template. JSON cannot hold it."""
_NO_HOLE = -(2**30)
"""Stands for a number that a unit lacks."""

_decode_tick = msgspec.json.Decoder(TickEvent).decode
_decode_numbers = msgspec.json.Decoder(list[float]).decode


_OUTLINE = np.dtype([("summary", SUMMARY), ("units", "i4"), ("ts_hole", "i4")])


class _Layout(NamedTuple):
    """What a template says, its `_OUTLINE`, and which of its holes have each unit's `x`, `z`, `y` and `yaw`."""

    header: TickHeader
    outline: bytes
    unit_holes: bytes


class _Scan(NamedTuple):
    """The JSON objects of some texts. `first_numbers` are indices into `numbers`, and `bounds` into the objects."""

    layouts: list[Any]
    numbers: Floats
    first_numbers: Indices
    ends: Indices
    bounds: Indices


class TickParser(dict[bytes, _Layout | None]):
    """A shortcut past the reader. It caches each template's layout, or None if that is not a squad's clean tick."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._cached_bytes = limits, 0

    def parse(self, texts: Sequence[bytes]) -> tuple[TickBatch, list[int]]:
        """Return the texts' ticks, and how many each gave. A text that holds anything but clean ticks gives none."""
        if any(texts) and (scan := self._scan(texts)):
            counts = np.diff(scan.bounds)
            is_clean = np.logical_and.reduceat(list(map(bool, scan.layouts)), scan.bounds[:-1])
            is_clean &= counts <= self._limits.events_per_request
            kept = is_clean.repeat(counts)
            if ticks := _fill_in(list(compress(scan.layouts, kept.tolist())), scan.numbers, scan.first_numbers[kept]):
                return ticks, (counts * is_clean).tolist()
        return NO_TICKS, [0] * len(texts)

    def split(self, text: bytes) -> tuple[list[TickHeader], list[bytes]] | None:
        """Return the header and the JSON of each tick in a text, or None just where `parse` would give no ticks."""
        scan = self._scan([text])
        if not (scan and all(scan.layouts) and len(scan.layouts) <= self._limits.events_per_request):
            return None
        are_small = abs(scan.numbers).max() <= FARTHEST_M  # then it does not matter which are times
        if not are_small and _take_times(_outlines_of(scan.layouts), scan.numbers, scan.first_numbers) is None:
            return None
        spans = pairwise([text.startswith(b"[") - 1, *scan.ends.tolist()])
        return [layout.header for layout in scan.layouts], [text[comma + 1 : end] for comma, end in spans]

    def split_body(self, body: bytes) -> tuple[list[TickHeader], list[bytes]] | None:
        """Do as `split` for a request, which may be JSON Lines. The texts have no white space round them."""
        if body.startswith(b"["):
            ticks = self.split(body.rstrip(b" \r\n"))
            return ticks and (ticks[0], list(map(bytes.strip, ticks[1])))
        lines = body.splitlines()
        ticks = self.split(b"[%b]" % b",".join(lines))
        return (ticks[0], list(map(bytes.strip, lines))) if ticks and ticks[1] == lines else None

    def _scan(self, texts: Sequence[bytes]) -> _Scan | None:
        """Return None if any number is not JSON."""
        text, starts = np.frombuffer(b"".join(texts), np.uint8), np.array([0, *accumulate(map(len, texts))])
        cut, numbers, long_numerals, objects, bounds = _cut_out_numbers(text, starts)
        if len(long_numerals):
            try:
                numbers[np.isnan(numbers)] = _decode_numbers(b"[%b]" % long_numerals[1:].tobytes())
            except ValueError:
                return None
        templates, (template_ends, text_ends, number_ends) = cut.tobytes(), objects.T
        layouts = [self[templates[start:end]] for start, end in pairwise(template_ends.tolist())]
        return _Scan(layouts, numbers, number_ends[:-1], text_ends[1:], bounds)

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
    header, sizes = header_of(tick), np.array([len(tick.units), tick.ts], np.int32)
    return _Layout(header, header.summary() + sizes.tobytes(), np.array(units, np.int32).tobytes())


def _outlines_of(layouts: list[_Layout]) -> NDArray[Any]:
    return np.frombuffer(b"".join([layout.outline for layout in layouts]), _OUTLINE)


def _take_times(outlines: NDArray[Any], numbers: Floats, first_numbers: Indices) -> Floats | None:
    """Take each tick's `ts` out of the numbers. Return None if it, or any other number, is out of range."""
    ts = numbers[at := first_numbers + outlines["ts_hole"]]
    numbers[at] = 0
    return ts if abs(ts).max() < LATEST and -FARTHEST_M <= numbers.min() <= numbers.max() <= FARTHEST_M else None


def _fill_in(layouts: list[_Layout], numbers: Floats, first_numbers: Indices) -> TickBatch:
    """Put the numbers in their holes. `numbers[0]` is a spare. Return no ticks if any number is out of range."""
    if not layouts or (ts := _take_times(outlines := _outlines_of(layouts), numbers, first_numbers)) is None:
        return NO_TICKS
    headers, _, unit_holes = zip(*layouts, strict=True)
    numbers[0] = np.nan  # where `_NO_HOLE` is clipped to
    holes = np.frombuffer(b"".join(unit_holes), np.int32).reshape(-1, 4)
    starts = np.append(0, outlines["units"].cumsum())
    firsts = first_numbers.repeat(outlines["units"])
    y, yaw = (
        numbers.take(firsts + column, mode="clip") if column.max(initial=-1) >= 0 else None for column in holes.T[2:]
    )
    return TickBatch(headers, ts, starts, numbers.take(firsts[:, None] + holes[:, :2]), y, yaw, outlines["summary"])


_NUMERAL = np.isin(np.arange(256), list(b"0123456789.eE+-"))
_PUNCTUATION = np.isin(np.arange(256), [_HOLE, *b":,{}"])
_ENDS_A_NUMBERS_NAME = np.isin(np.arange(256), list(b"xyzsw"))  # x, y, z, ts, yaw
_QUOTE, _COLON, _COMMA, _SPACE, _BRACE, _UNBRACE, _BRACKET, _UNBRACKET = b'":, {}[]'
_MINUS, _POINT, _ZERO, _NINE, _S, _T = b"-.09st"
_EXACT_DIGITS = 15
"""So many digits and their power of ten are both exact as floats, so their quotient is rounded correctly."""
_POWERS_OF_TEN = np.array([float(10**n) for n in range(_EXACT_DIGITS + 1)])


@compiled
def _cut_out_numbers(text: NDArray[np.uint8], starts: Indices) -> tuple[NDArray[Any], ...]:
    """Return the templates, the numbers, the numerals of those that are NaN, the objects, and each text's first object.

    An object is a row that says where it ends in the templates, the text and the numbers. Row 0 is where those begin.
    A number is cut only after a letter, a quote and a colon, which no string can hold, since its quotes are escaped.
    A brace in a string may split an array in the wrong place, but the schema then refuses the pieces.
    """
    room = len(text) + len(starts)
    templates, numbers, long_numerals = np.empty(room, np.uint8), np.empty(room // 2 + 1), np.empty(room, np.uint8)
    objects, bounds = np.empty((room, 3), np.int64), np.empty(len(starts), np.int64)
    kept = copied = count = numbers[0] = bounds[0] = objects[0, 0] = 0
    holes = objects[0, 2] = 1
    for n in range(len(starts) - 1):
        at, end = starts[n], starts[n + 1]
        in_array = end - at > 2 and text[at] == _BRACKET and text[end - 1] == _UNBRACKET
        at, end, depth = at + in_array, end - in_array, 0 if in_array else 1
        while at < end:
            byte = templates[np.uint64(kept)] = text[np.uint64(at)]  # unsigned, which spares a test for negatives
            at, kept = at + 1, kept + 1
            if not _PUNCTUATION[byte]:
                continue
            templates[kept - 1] = max(byte, _HOLE + 1)
            depth += (byte == _BRACE) - (byte == _UNBRACE)
            if byte == _COMMA and depth == 0:
                kept, count = kept - 1, count + 1
                objects[count, 0], objects[count, 1], objects[count, 2] = kept, at - 1, holes
            elif byte == _COLON and at > 2 and text[at - 2] == _QUOTE and _ENDS_A_NUMBERS_NAME[text[at - 3]]:
                if text[at - 3] == _S and text[at - 4] != _T:  # an order's `ranks` belongs to the template
                    continue
                first = at + (at < end and text[at] == _SPACE)
                number, at = _read_number(text, first, end)
                if at > first:
                    templates[kept], numbers[holes] = _HOLE, number
                    kept, holes = kept + 1, holes + 1
                    for i in range(first - 1, at if np.isnan(number) else 0):
                        long_numerals[copied], copied = text[i] if i >= first else _COMMA, copied + 1
        count = bounds[n + 1] = count + 1
        objects[count, 0], objects[count, 1], objects[count, 2] = kept, end, holes
    return templates[:kept], numbers[:holes], long_numerals[:copied], objects[: count + 1], bounds


@inner
def _read_number(text: NDArray[np.uint8], start: int, end: int) -> tuple[float, int]:
    """Return the number at `start` and where it ends. It is NaN unless it is a short, plain decimal."""
    is_negative = start < end and text[start] == _MINUS
    at = first = start + is_negative
    digits, point, is_plain = 0, -1, True
    while at < end and _NUMERAL[text[np.uint64(at)]]:
        byte = text[np.uint64(at)]
        if _ZERO <= byte <= _NINE:
            digits = 10 * digits + byte - _ZERO
        else:
            is_plain, point = is_plain and point < 0 and byte == _POINT, at
        at += 1
    whole, decimals = (at - first, 0) if point < 0 else (point - first, at - point - 1)
    is_json = (whole == 1 or (whole > 1 and text[first] != _ZERO)) and (point < 0 or decimals > 0)
    if not (is_plain and is_json and whole + decimals <= _EXACT_DIGITS) or (is_negative and digits == 0):
        return np.nan, at
    return (-digits if is_negative else digits) / _POWERS_OF_TEN[decimals], at
