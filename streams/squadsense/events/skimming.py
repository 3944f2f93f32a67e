"""From JSON straight to packed ticks, with no object for any unit.

From one of a squad's ticks to the next, mostly only the numbers change. So they are cut out of the text, and parsed for
a whole batch in one call. What is left is a template, which the schema reads once, with each hole filled by its own
index. That checks the template, and shows which hole is which unit's `x`. Whatever does not fit is left to the reader.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, pairwise, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense.events.packing import PackedTick, TickHeader, outline_of
from squadsense_models.compiled import compiled
from squadsense_models.events.faults import EventError, Limits
from squadsense_models.events.schema import FARTHEST_M, TickEvent
from squadsense_models.events.values import LATEST

REMEMBERED_BYTES = 32 * 2**20

_END, _HOLE = 0, 1
"""In a template. Neither byte may be in JSON."""
_NOWHERE = -(2**30)
"""The hole of a number that a unit lacks."""

_decode_tick = msgspec.json.Decoder(TickEvent).decode
_decode_numbers = msgspec.json.Decoder(list[float]).decode


class _Layout(NamedTuple):
    """What a template says, and which of its holes have `ts`, and each unit's `x`, `z`, `y` and `yaw`."""

    outline: TickHeader
    ts: int
    units: bytes


class Skimmer(dict[bytes, _Layout | None]):
    """Remembers each template's layout, or None if it is not that of a squad's clean tick."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._bytes = limits, 0

    def skim(self, texts: Sequence[bytes]) -> list[list[PackedTick]]:
        """The ticks of each text, which is an object or an array. None are given of one that holds anything else."""
        templates, numbers, firsts, bounds = _take_apart(texts)
        layouts = list(map(self.__getitem__, templates))
        counts = np.diff(bounds)
        fits = np.logical_and.reduceat(list(map(bool, layouts)), bounds[:-1]) & (
            counts <= self._limits.events_per_request
        )
        kept = fits.repeat(counts)
        ticks = _pack(list(compress(layouts, kept.tolist())), numbers, firsts[kept]) if fits.any() else []  # type: ignore[arg-type]
        return [ticks[start:end] for start, end in pairwise([0, *(counts * fits).cumsum().tolist()])]

    def __missing__(self, template: bytes) -> _Layout | None:
        self._bytes += len(template)
        if self._bytes > REMEMBERED_BYTES:
            self.clear()
            self._bytes = len(template)
        try:
            layout = self[template] = _read(template, self._limits)
        except (ValueError, EventError):
            layout = self[template] = None
        return layout


def _read(template: bytes, limits: Limits) -> _Layout | None:
    holes = template.count(_HOLE)
    tick = _decode_tick(template.replace(b"%", b"%%").replace(bytes([_HOLE]), b"%d") % tuple(range(holes)))
    found = [tick.ts, *(n for unit in tick.units for n in (unit.x, unit.z, unit.y, unit.yaw) if n is not None)]
    if sorted(found) != list(range(holes)) or tick.checked(limits).squad_id is None:
        return None
    units = [_NOWHERE if n is None else n for unit in tick.units for n in (unit.x, unit.z, unit.y, unit.yaw)]
    return _Layout(outline_of(tick), int(tick.ts), np.array(units, np.int32).tobytes())


def _pack(layouts: list[_Layout], text: bytes, firsts: NDArray[np.int64]) -> list[PackedTick]:
    """`firsts` is where each tick's numbers begin. There are no ticks at all if any number is unfit."""
    try:
        numbers = np.fromiter(parsed := _decode_numbers(text), np.float64, len(parsed))
    except ValueError:
        return []
    outlines, ts_holes, unit_holes = zip(*layouts, strict=True)
    ts = numbers[at := firsts + ts_holes]
    numbers[at] = 0
    if not (abs(ts).max() < LATEST and abs(numbers).max() <= FARTHEST_M):
        return []
    numbers[0] = np.nan
    sizes = np.fromiter(map(len, unit_holes), np.int64, len(layouts)) // 16
    holes = np.frombuffer(b"".join(unit_holes), np.int32).reshape(-1, 4)
    firsts, starts = firsts.repeat(sizes)[:, None], np.append(0, sizes.cumsum())

    def packed(fields: slice) -> Iterator[bytes] | list[bytes]:
        if (wanted := holes[:, fields]).max(initial=_NOWHERE) == _NOWHERE:
            return repeat(b"")
        whole = numbers.take(firsts + wanted, mode="clip").tobytes()
        return [whole[start:end] for start, end in pairwise((8 * wanted.shape[1] * starts).tolist())]

    return list(map(PackedTick, outlines, ts.tolist(), packed(slice(0, 2)), packed(slice(2, 3)), packed(slice(3, 4))))


def _take_apart(texts: Sequence[bytes]) -> tuple[list[bytes], bytes, NDArray[np.int64], NDArray[np.int64]]:
    """The templates; JSON of a zero and the numbers; each template's first number; each text's first template."""
    text, starts = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
    templates, numbers, firsts, bounds = _cut(text, starts)
    return templates.tobytes().split(bytes([_END]))[:-1], b"[0%b]" % numbers.tobytes(), firsts, bounds


_NUMERAL = np.isin(np.arange(256), list(b"0123456789.eE+-"))
_ENDS_A_NUMBERS_NAME = np.isin(np.arange(256), list(b"xyzsw"))  # x, y, z, ts, yaw
_COLON, _COMMA, _SPACE, _BRACE, _UNBRACE, _BRACKET, _UNBRACKET = b":, {}[]"


@compiled
def _cut(text: NDArray[np.uint8], starts: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
    """This knows nothing of strings, and need not: a cut in the wrong place makes a template that `_read` refuses."""
    templates, numbers = np.empty(len(text) + len(starts), np.uint8), np.empty(len(text), np.uint8)
    firsts, bounds = [1], np.zeros(len(starts), np.int64)
    kept = cut = holes = 0
    for n in range(len(starts) - 1):
        at, end = starts[n], starts[n + 1]
        in_array = end - at > 2 and text[at] == _BRACKET and text[end - 1] == _UNBRACKET
        at, end, depth = at + in_array, end - in_array, 0 if in_array else 1
        while at < end:
            byte, at = text[at], at + 1
            templates[kept], kept = max(byte, _HOLE + 1), kept + 1
            depth += (byte == _BRACE) - (byte == _UNBRACE)
            if byte == _COMMA and depth == 0:
                templates[kept - 1] = _END
                firsts.append(holes + 1)
            elif byte == _COLON and _ENDS_A_NUMBERS_NAME[text[at - 3]]:
                at += at < end and text[at] == _SPACE
                if at < end and _NUMERAL[text[at]]:
                    templates[kept], numbers[cut] = _HOLE, _COMMA
                    kept, cut, holes = kept + 1, cut + 1, holes + 1
                    while at < end and _NUMERAL[text[at]]:
                        numbers[cut], cut, at = text[at], cut + 1, at + 1
        templates[kept], kept, bounds[n + 1] = _END, kept + 1, len(firsts)
        firsts.append(holes + 1)
    return templates[:kept], numbers[:cut], np.array(firsts[:-1]), bounds
