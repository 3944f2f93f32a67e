"""From JSON to checked events: in one call if it is clean, and otherwise by way of `spelling`."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import chain, islice
from operator import or_
from typing import Any

import msgspec

from squadsense.events import json_text
from squadsense.events.columns import Columns, Fields
from squadsense.events.faults import Fault, FaultCode, Refusal
from squadsense.events.kinds import KINDS
from squadsense.events.limits import Limits
from squadsense.events.numerals import with_marks_settled
from squadsense.events.profiles import Frame
from squadsense.events.schema import CombatEvent, Event, PositionEvent, ResultEvent, Schema, TickEvent
from squadsense.events.spelling import Spelling

_CLEAN_DEPTH = 3  # a tick, its units, a unit
_Decode = Callable[[bytes], list[Schema]]


def _decoders(schema: Any) -> tuple[_Decode, _Decode]:
    return msgspec.json.Decoder(schema).decode_lines, msgspec.json.Decoder(list[schema]).decode


# msgspec needs a tag to choose among classes, so events without one are tried as the class that their keys suggest.
_BY_KEY = {
    b'"units"': _decoders(TickEvent),
    b'"type"': _decoders(reduce(or_, (kind.schema for kind in KINDS))),
    b'"score"': _decoders(ResultEvent),
    b'"x"': _decoders(PositionEvent),
}


class Decoder:
    def __init__(self, frame: Frame, limits: Limits, columns: Columns) -> None:
        self.limits, self.columns = limits, columns
        self.spelling = Spelling(frame, limits, columns)
        self.converts = frame != Frame()
        self._frame = frame
        self._longest_clean = min(json_text.SMALL, limits.body_bytes)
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
                except (ValueError, Refusal):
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
            record = json_text.decode_object(text, self.limits)
            try:
                return self.spelling.event(inherited | self.columns.fields_of(record))
            except Refusal as refusal:
                if refusal.code is not FaultCode.AMBIGUOUS:
                    raise
                return self.spelling.event(inherited | self.columns.fields_of(with_marks_settled(record)))
        except Refusal as refusal:
            return refusal.fault(text)

    def _unwrapped(self, text: bytes) -> Iterator[Event | Fault] | None:
        """The events of `{"Items": [...]}`, as Unity must write an array. They inherit the wrapper's match and time."""
        start, end = text.find(b"["), text.rfind(b"]")
        if not (0 < start < end and json_text.OPENS_ARRAY.match(text, start)):
            return None
        try:
            outer = self.columns.fields_of(json_text.decode_object(text[: start + 1] + text[end:], self.limits))
        except Refusal:
            return None
        if outer.keys() & {"units", "score", "player_id"}:
            return None
        texts = json_text.split(text[start : end + 1])
        shared = {name: value for name, value in outer.items() if name in TickEvent.__struct_fields__}
        events = (each if isinstance(each, Fault) else self._respelt(each, shared) for each in texts)
        first = list(islice(events, 1))
        return None if (isinstance(first[0], Fault) if first else shared) else chain(first, events)
