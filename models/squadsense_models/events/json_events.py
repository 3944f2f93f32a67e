"""From JSON to checked events: in one call if it is clean, and otherwise by way of `spelling`.

Cuts JSON into events, so that a bad one leaves the others alone, and decodes each, near-JSON included.
"""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import accumulate, chain, islice
from operator import or_
from typing import Any

import msgspec
import numpy as np

from squadsense_models.events.faults import EventError, Fault, FaultCode, Limits, malformed, past_limit, shown
from squadsense_models.events.files import PIECE, Lines
from squadsense_models.events.normalize import Columns, Fields, Frame, Spelling
from squadsense_models.events.schema import SCHEMAS, CombatEvent, Event, PositionEvent, ResultEvent, Schema, TickEvent
from squadsense_models.events.values import with_marks_settled

_CLEAN_DEPTH = 3  # a tick, its units, a unit
_Decode = Callable[[bytes], list[Schema]]


def _decoders(schema: Any) -> tuple[_Decode, _Decode]:
    return msgspec.json.Decoder(schema).decode_lines, msgspec.json.Decoder(list[schema]).decode


# msgspec needs a tag to choose among classes, so events without one are tried as the class that their keys suggest.
_BY_KEY = {
    b'"units"': _decoders(TickEvent),
    b'"type"': _decoders(reduce(or_, SCHEMAS.values())),
    b'"score"': _decoders(ResultEvent),
    b'"x"': _decoders(PositionEvent),
}


class Decoder:
    def __init__(self, frame: Frame, limits: Limits, columns: Columns) -> None:
        self.limits, self.columns = limits, columns
        self.spelling = Spelling(frame, limits, columns)
        self.converts = frame != Frame()
        self._frame = frame
        self._longest_clean = min(SMALL, limits.body_bytes)
        if columns.pairs or columns.given or limits.nesting < _CLEAN_DEPTH:
            self._longest_clean = 0
        self.longest_as_is = 0 if self.converts else self._longest_clean

    def clean(self, text: bytes) -> list[Event | Fault] | None:
        """The events of an object, an array or lines. None unless all are clean: `any` can say what is wrong."""
        limits = self.limits
        for key, (decode_lines, decode_array) in _BY_KEY.items():
            if len(text) <= self._longest_clean and key in text:
                try:
                    found = decode_array(text) if text.startswith(b"[") else decode_lines(text)
                    if len(found) <= limits.events_per_request and (
                        not self.converts or all(map(self._convert, found))
                    ):
                        return [event.checked(limits) for event in found]
                except (ValueError, EventError):
                    pass
                break
        return None

    def any(self, text: bytes | Fault) -> Iterable[Event | Fault]:
        """One event in any spelling, unless it turns out to be an array wrapped in an object."""
        if isinstance(text, Fault):
            return (text,)
        if text.startswith(b"{") and (events := self.clean(text)):
            return events
        event = self._respelt(text, {})
        return (isinstance(event, Fault) and self._unwrapped(text)) or (event,)

    def _convert(self, event: Schema) -> bool:
        """Bring an event from the game's frame to the clean one. False if that takes more than arithmetic."""
        if not isinstance(event, TickEvent | PositionEvent):
            return not isinstance(event, CombatEvent)
        frame = self._frame
        (right, up, height), scale = list(frame.axes), frame.units_per_metre
        event.ts, event.mirrored = event.ts / frame.tick_rate, event.mirrored or frame.mirrored
        for unit in event.units if isinstance(event, TickEvent) else (event,):
            x, z, y = getattr(unit, right), getattr(unit, up), getattr(unit, height)
            if x is None or z is None:
                return False
            unit.x, unit.z, unit.y = x / scale, z / scale, y and y / scale
            unit.yaw = None if unit.yaw is None else frame.yaw(unit.yaw)
        return min(scale, frame.tick_rate) >= 1  # or the values have grown, and may be out of range

    def _respelt(self, text: bytes, inherited: Fields) -> Event | Fault:
        try:
            record = decode_object(text, self.limits)
            try:
                return self.spelling.event(inherited | self.columns.fields_of(record))
            except EventError as refusal:
                if refusal.code is not FaultCode.AMBIGUOUS:
                    raise
                return self.spelling.event(inherited | self.columns.fields_of(with_marks_settled(record)))
        except EventError as refusal:
            return refusal.fault(text)

    def _unwrapped(self, text: bytes) -> Iterator[Event | Fault] | None:
        """The events of `{"Items": [...]}`, as Unity must write an array. They inherit the wrapper's match and time."""
        start, end = text.find(b"["), text.rfind(b"]")
        if not (0 < start < end and OPENS_ARRAY.match(text, start)):
            return None
        try:
            outer = self.columns.fields_of(decode_object(text[: start + 1] + text[end:], self.limits))
        except EventError:
            return None
        if outer.keys() & {"units", "score", "player_id"}:
            return None
        texts = split(text[start : end + 1])
        shared = {name: value for name, value in outer.items() if name in TickEvent.__struct_fields__}
        events = (each if isinstance(each, Fault) else self._respelt(each, shared) for each in texts)
        first = list(islice(events, 1))
        return None if (isinstance(first[0], Fault) if first else shared) else chain(first, events)


SMALL = 2**19
"""Bytes that may be decoded at once. Python's objects can take 25 times the room of their JSON."""

OPENS_ARRAY = re.compile(rb"\[\s*(?:[{\]]|$)")

_VALUES_TO_A_UNIT = 400
_decode_strict = msgspec.json.Decoder().decode  # unlike orjson, msgspec keeps every digit of an integer of any size
_one_value = msgspec.json.Decoder(msgspec.Raw).decode
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"[{")], _DEPTH_STEP[list(b"]}")] = 1, -1
_LONGEST_REPAIRED = 2**20  # above any real event; repairing a whole body of junk would take seconds
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1 as signed bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_SLIPS = re.compile(
    r"""
    "(?:[^"\\]++|\\.)*+"?                                       # a string, matched so that nothing in it is
    | (?P<not_finite>[+-]?\b(?:nan(?:\(ind\))?|inf(?:inity)?)(?!\w))
    | (?<=:)\s*+(?P<decimal_comma>-?\d++,\d++(?:e[+-]?\d++)?)   # no key begins with a digit
    | (?P<trailing_comma>,)(?=\s*+(?:[]}]|$))
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def split(text: bytes) -> Iterable[bytes | Fault]:
    """The events of one object, an array or JSON Lines. The text has no white space at its ends."""
    if text.startswith(b"["):
        if len(text) < SMALL:
            with suppress(ValueError, RecursionError):
                return map(bytes, _split_array(text))
        return _scanned(text, in_an_array=True)
    first, _, rest = text.partition(b"\n")
    if not rest:
        return (text,)
    with suppress(ValueError, RecursionError):
        return (bytes(_one_value(text)),)
    if runs_on(first, rest.lstrip(b"\r\n")):
        return _scanned(text, in_an_array=False)
    return filter(None, map(bytes.strip, io.BytesIO(text)))


def split_clean(text: bytes) -> list[bytes]:
    """As `split`, for JSON that is known to be sound. Nothing, if its objects are not one to a line."""
    try:
        return list(map(bytes, _split_array(text) if text.startswith(b"[") else map(_one_value, text.splitlines())))
    except ValueError:
        return []


def _scanned(text: bytes, *, in_an_array: bool) -> Iterator[bytes | Fault]:
    pieces = iter(partial(io.BytesIO(text).read, PIECE), b"")
    return (event for _, event in across_lines(pieces, len(text), in_an_array=in_an_array))


def runs_on(first_line: bytes, second_line: bytes) -> bool:
    """Whether these are the start of one pretty-printed object, rather than two lines of JSON Lines."""
    ending = first_line.rstrip()[-1:]
    follows = (b"{",) if ending == b"[" and second_line[:1].isspace() else (b'"', b"}")
    return first_line.lstrip().startswith(b"{") and ending in b"{[," and second_line.lstrip().startswith(follows)


def across_lines(pieces: Iterable[bytes], longest: int, *, in_an_array: bool) -> Iterator[Lines]:
    """The elements of an array, or a run of objects, however they are laid out and wherever the pieces break."""
    pending = bytearray()  # from the end of the last event, which was on `line` and `depth` brackets deep
    line, depth, scan_at = 1, 0, 0
    for piece in chain(pieces, [b""]):
        pending += piece
        if piece and len(pending) < scan_at:  # a long event is not scanned again for each piece
            continue
        text = bytes(pending)
        spans, scanned, depth = _scan(text, depth, in_an_array)
        counted = 0
        for start, end in spans:
            line, counted = line + text.count(b"\n", counted, start), start
            yield line, text[start:end].rstrip()
        line += text.count(b"\n", counted, scanned)
        del pending[:scanned]
        if len(pending) > longest:
            excess = f"An event runs on for over {longest} bytes and hides any after it"
            yield line, past_limit(None, excess, "body_bytes", longest).fault(bytes(pending[:PIECE]))
            return
        scan_at = min(2 * len(pending), longest + 1) if len(pending) > PIECE else 0
    if rest := bytes(pending).strip():
        yield line + pending.count(b"\n", 0, pending.index(rest[0])), rest
    elif depth > 0:
        reason = "The array has no closing bracket, so it may have been cut short; send it again whole."
        yield line, malformed(reason).fault(b"")


def _scan(text: bytes, depth: int, in_an_array: bool) -> tuple[Iterable[tuple[int, int]], int, int]:
    """The span of each complete event, how many bytes are now done with, and the depth of nesting there."""
    codes = np.frombuffer(_without_escapes(text), np.uint8)
    outside_strings = ~np.logical_xor.accumulate(codes == ord('"'))
    steps = _DEPTH_STEP[codes] * outside_strings
    depths = depth + np.cumsum(steps, dtype=np.int32)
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
    """Size and depth are judged from the bytes, before the event can take up memory."""
    brackets = text.count(b"{") + text.count(b"[")
    most = _VALUES_TO_A_UNIT * max(limits.units_per_squad, Limits.units_per_squad)
    if len(text) > most and brackets + text.count(b",") > most:
        raise past_limit("units", f"The event has over {most} values", "units_per_squad", limits.units_per_squad)
    if brackets > limits.nesting and _deeper_than(text, limits.nesting):
        raise past_limit(None, f"The event is nested more than {limits.nesting} deep", "nesting", limits.nesting)
    try:
        record = _decode_strict(text)
    except (ValueError, RecursionError):
        record = _decode_repaired(text)
    if type(record) is not dict:
        raise malformed(f"This is {shown(text[:200].decode(errors='replace'))}, but an event must be a JSON object.")
    return record


def _without_escapes(text: bytes) -> bytes:
    """The text at the same length, with each remaining quotation mark one that opens or closes a string."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _deeper_than(text: bytes, nesting: int) -> bool:
    structure = _without_escapes(text).translate(_DEPTH_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = b"".join(structure.split(b'"')[::2])
    return nesting + 1 in accumulate(memoryview(steps).cast("b"))


def _decode_repaired(text: bytes) -> object:
    """Bytes that are not UTF-8 become lone surrogates, which cost the event only if it needs that field."""
    source = text.decode(errors="surrogateescape").removeprefix("\ufeff")
    if len(source) <= _LONGEST_REPAIRED:
        source = _SLIPS.sub(_repair, source)
    try:
        return json.loads(source, strict=False, parse_int=_integer)
    except json.JSONDecodeError as error:
        place = f"at {shown(error.doc[error.pos : error.pos + 24])}" if error.pos < len(error.doc) else "at its end"
        cause = f"{error.msg.removesuffix(' at').lower()} {place}"
    except RecursionError:
        cause = "nested too deeply"
    raise malformed(f"This is not JSON ({cause}); send one JSON object, an array of them, or one to a line.")


def _repair(slip: re.Match[str]) -> str:
    match slip.lastgroup:
        case "not_finite":
            return "NaN"
        case "decimal_comma":
            return f'"{slip["decimal_comma"]}"'
        case "trailing_comma":
            return ""
    return slip[0]


def _integer(digits: str) -> int | str:
    """Python refuses to convert thousands of digits. As text, they are refused later and by name."""
    return int(digits) if len(digits) < 600 else digits
