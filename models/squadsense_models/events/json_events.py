"""From JSON to checked events.

`Decoder` makes events of clean JSON in one call, and sends any other through `normalize`. The functions below it cut a
text into events, so that a bad one leaves the others alone, and repair the near-JSON that games write.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, islice
from operator import or_
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.events.columns import Columns, Fields, with_api_names
from squadsense_models.events.faults import EventError, Fault, Limits, malformed, past_limit, quote
from squadsense_models.events.files import CHUNK_BYTES
from squadsense_models.events.normalize import CoordinateSystem, Normalizer, Warn
from squadsense_models.events.schema import SCHEMAS, Event, PositionEvent, ResultEvent, TickEvent

OPENS_ARRAY = re.compile(rb"\[\s*(?:[{\]]|$)")

_DECODED_AT_ONCE = 2**19  # bytes; Python's objects can take 25 times the room of their JSON
_CLEAN_DEPTH = 3  # a tick, its units, a unit
_VALUES_PER_UNIT = 400
_INHERITED = frozenset({*TickEvent.__struct_fields__, "player_id", "mode", "map", "duration_s"})
_decode_strict = msgspec.json.Decoder().decode  # unlike orjson, msgspec keeps every digit of an integer of any size
_one_value = msgspec.json.Decoder(msgspec.Raw).decode
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"[{")], _DEPTH_STEP[list(b"]}")] = 1, -1
_LONGEST_REPAIRED = 2**20  # above any real event; repairing a whole body of junk would take seconds
_JSON_MISTAKES = re.compile(
    r"""
    "(?:[^"\\]++|\\.)*+"?                                       # a string, matched so that nothing in it is
    | (?P<not_finite>[+-]?\b(?:nan(?:\(ind\))?|inf(?:inity)?)(?!\w))
    | (?<=:)\s*+(?P<decimal_comma>-?\d++,\d++(?:e[+-]?\d++)?)   # no key begins with a digit
    | (?P<trailing_comma>,)(?=\s*+(?:[]}]|$))
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)

# msgspec needs a tag to choose among classes, so events without one are tried as the class that their keys suggest.
_TAGGED: Any = reduce(or_, SCHEMAS.values())
_SCHEMAS_BY_KEY = {b'"units"': TickEvent, b'"type"': _TAGGED, b'"score"': ResultEvent, b'"x"': PositionEvent}
_DECODERS_BY_KEY = [
    (key, msgspec.json.Decoder(schema).decode_lines, msgspec.json.Decoder(list[schema]).decode)  # type: ignore[valid-type]
    for key, schema in _SCHEMAS_BY_KEY.items()
]


class Decoder(Normalizer):
    """Decodes JSON. `longest_as_is` is the longest text whose clean events mean just what they say, or else 0."""

    def __init__(self, coordinates: CoordinateSystem, limits: Limits, columns: Columns, warn: Warn) -> None:
        super().__init__(coordinates, limits, columns, warn)
        may_be_clean = not (columns.pairs or columns.given) and limits.nesting >= _CLEAN_DEPTH
        self._longest_clean = min(_DECODED_AT_ONCE, limits.body_bytes) if may_be_clean else 0
        self.longest_as_is = 0 if self.converts else self._longest_clean

    def decode_clean(self, text: bytes) -> list[Event | Fault] | None:
        """Decode an object, an array or JSON Lines in one call. Return None unless all its events are clean."""
        if len(text) > self._longest_clean:
            return None
        for key, decode_lines, decode_array in _DECODERS_BY_KEY:
            if text.find(key) >= 0:  # twice as quick as `in`, which first tries the key as a number
                try:
                    found = decode_array(text) if text.startswith(b"[") else decode_lines(text)
                    fits = len(found) <= self.limits.events_per_request
                    if fits and (not self.converts or all(map(self._convert_coordinates, found))):
                        return [event.checked(self.limits) for event in found]
                except (ValueError, EventError):
                    pass
                break
        return None

    def decode_any(self, text: bytes | Fault, inherited: Fields | None = None) -> Iterable[Event | Fault]:
        """Decode one event in any form, or the several that it holds. `inherited` is what its wrappers say."""
        if isinstance(text, Fault):
            return [text]
        if not inherited and text.startswith(b"{") and (events := self.decode_clean(text)):
            return events
        try:
            record = decode_object(text, self.limits)
        except EventError as error:  # only the outermost wrapper may be past the limits of one event
            return (inherited is None and self._unwrap(text, {})) or [error.fault(text)]
        events = self.to_events((inherited or {}) | self.columns.fields_of(record), text, record)
        return (isinstance(events[0], Fault) and not events[1:] and self._unwrap(text, inherited or {})) or events

    def _unwrap(self, text: bytes, inherited: Fields) -> Iterator[Event | Fault] | None:
        """Decode `{"Items": [...]}`, as Unity must write an array. The events inherit what the wrapper says."""
        start, end = text.find(b"["), text.rfind(b"]")
        if not (0 < start < end and OPENS_ARRAY.match(text, start)):
            return None
        try:
            outer = self.columns.fields_of(decode_object(text[: start + 1] + text[end:], self.limits))
        except EventError:
            return None
        if "units" in outer or "score" in outer:
            return None
        shared = inherited | {name: value for name, value in with_api_names(outer).items() if name in _INHERITED}
        events = (event for each in split_events(text[start : end + 1]) for event in self.decode_any(each, shared))
        first = list(islice(events, 1))
        return None if (isinstance(first[0], Fault) if first else shared) else chain(first, events)


def split_events(text: bytes) -> Iterable[bytes | Fault]:
    """Split one object, an array or JSON Lines into events. The text must have no white space at its ends."""
    if not (in_an_array := text.startswith(b"[")):
        first, _, rest = text.partition(b"\n")
        with suppress(ValueError, RecursionError):
            return [bytes(_one_value(text)) if rest else text]
        if not is_pretty_printed(first, rest.lstrip(b"\r\n")):
            return filter(None, map(bytes.strip, io.BytesIO(text)))
    elif len(text) < _DECODED_AT_ONCE:
        with suppress(ValueError, RecursionError):
            return map(bytes, _split_array(text))
    chunks = iter(partial(io.BytesIO(text).read, CHUNK_BYTES), b"")
    return (event for _, event in scan_events(chunks, len(text), in_an_array=in_an_array))


def is_pretty_printed(first_line: bytes, second_line: bytes) -> bool:
    """Return True if these begin one pretty-printed object, rather than two lines of JSON Lines."""
    ending = first_line.rstrip()[-1:]
    follows = (b"{",) if ending == b"[" and second_line[:1].isspace() else (b'"', b"}")
    return first_line.lstrip().startswith(b"{") and ending in b"{[," and second_line.lstrip().startswith(follows)


def scan_events(chunks: Iterable[bytes], longest: int, *, in_an_array: bool) -> Iterator[tuple[int, bytes | Fault]]:
    """Yield the elements of an array, or a run of objects, however they are laid out and wherever the chunks break."""
    pending = bytearray()  # from the end of the last event, which was on `line` and `depth` brackets deep
    line, depth, scan_at = 1, 0, 0
    for chunk in chain(chunks, [b""]):
        pending += chunk
        if chunk and len(pending) < scan_at:  # a long event is not scanned again for each chunk
            continue
        text = bytes(pending)
        spans, scanned, depth = _find_spans(text, depth, in_an_array)
        counted = 0
        for start, end in spans:
            line, counted = line + text.count(b"\n", counted, start), start
            yield line, text[start:end].rstrip()
        line += text.count(b"\n", counted, scanned)
        del pending[:scanned]
        if len(pending) > longest:
            excess = f"An event runs on for over {longest} bytes and hides any after it"
            yield line, past_limit(None, excess, "body_bytes", longest).fault(bytes(pending[:CHUNK_BYTES]))
            return
        scan_at = min(2 * len(pending), longest + 1) if len(pending) > CHUNK_BYTES else 0
    if rest := bytes(pending).strip():
        yield line + pending.count(b"\n", 0, pending.index(rest[0])), rest
    elif depth > 0:
        reason = "The array has no closing bracket, so it may have been cut short; send it again whole."
        yield line, malformed(reason).fault(b"")


def _find_spans(text: bytes, depth: int, in_an_array: bool) -> tuple[Iterable[tuple[int, int]], int, int]:
    """Return the span of each complete event, how many bytes are now done with, and the depth of nesting there."""
    codes, outside_strings, depths = _find_nesting(text)
    depths += depth
    between_events = outside_strings & (depths <= int(in_an_array))
    separates = between_events & (codes == ord(","))
    if in_an_array:
        separates |= between_events & (((codes == ord("[")) & (depths == 1)) | ((codes == ord("]")) & (depths == 0)))
    stops = np.flatnonzero(separates | (between_events & (codes == ord("}"))))
    if not len(stops):
        return (), 0, depth
    done = int(stops[-1]) + 1
    content = np.append(np.flatnonzero(~separates & (codes > ord(" "))), len(codes))
    starts = content[np.searchsorted(content, np.append(0, stops[:-1] + 1))]
    ends = stops + ~separates[stops]  # a closing brace is part of its event
    filled = starts < ends
    return zip(map(int, starts[filled]), map(int, ends[filled]), strict=True), done, int(depths[done - 1])


def decode_object(text: bytes, limits: Limits) -> Fields:
    """Decode one event to a dict. Its size and depth are checked first, before it can take up memory."""
    brackets = text.count(b"{") + text.count(b"[")
    most = _VALUES_PER_UNIT * max(limits.units_per_squad, Limits.units_per_squad)
    if len(text) > most and brackets + text.count(b",") > most:
        raise past_limit("units", f"The event has over {most} values", "units_per_squad", limits.units_per_squad)
    if brackets > limits.nesting and _find_nesting(text)[2].max() > limits.nesting:
        raise past_limit(None, f"The event is nested more than {limits.nesting} deep", "nesting", limits.nesting)
    try:
        record = _decode_strict(text)
    except (ValueError, RecursionError):
        record = _decode_repaired(text)
    if type(record) is not dict:
        raise malformed(f"This is {quote(text[:200].decode(errors='replace'))}, but an event must be a JSON object.")
    return record


def _find_nesting(text: bytes) -> tuple[NDArray[np.uint8], NDArray[np.bool_], NDArray[np.int32]]:
    """Return each byte, whether it is outside the strings, and how many brackets are open after it."""
    codes = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)  # with no escaped quotes
    outside_strings = ~np.logical_xor.accumulate(codes == ord('"'))
    return codes, outside_strings, np.cumsum(_DEPTH_STEP[codes] * outside_strings, dtype=np.int32)


def _decode_repaired(text: bytes) -> object:
    """Decode near-JSON. Bytes that are not UTF-8 become lone surrogates, which matter only in a field that is used."""
    source = text.decode(errors="surrogateescape").removeprefix("\ufeff")
    if len(source) <= _LONGEST_REPAIRED:
        source = _JSON_MISTAKES.sub(_repair, source)
    try:  # Python would refuse to convert a very long integer, without naming its field
        return json.loads(source, strict=False, parse_int=lambda digits: int(digits) if len(digits) < 600 else digits)
    except json.JSONDecodeError as error:
        place = f"at {quote(error.doc[error.pos : error.pos + 24])}" if error.pos < len(error.doc) else "at its end"
        cause = f"{error.msg.removesuffix(' at').lower()} {place}"
    except RecursionError:
        cause = "nested too deeply"
    raise malformed(f"This is not JSON ({cause}); send one JSON object, an array of them, or one to a line.")


def _repair(mistake: re.Match[str]) -> str:
    repairs = {"not_finite": "NaN", "decimal_comma": f'"{mistake["decimal_comma"]}"', "trailing_comma": ""}
    return repairs[mistake.lastgroup] if mistake.lastgroup else mistake[0]
