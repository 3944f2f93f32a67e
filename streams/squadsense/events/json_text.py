"""Cuts JSON into events, so that a bad one leaves the others alone, and decodes each, near-JSON included."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain

import msgspec
import numpy as np

from squadsense.events.columns import Fields
from squadsense.events.faults import Fault, malformed, past_limit, shown
from squadsense.events.files import PIECE, Lines
from squadsense.events.limits import Limits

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
