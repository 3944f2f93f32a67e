"""The one reader of incoming events, for requests, Kafka records and files."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import msgspec

from squadsense.events import framing, json_text, tables, unit_rows
from squadsense.events.charsets import payload_as_utf8
from squadsense.events.clean_form import Incoming, as_event
from squadsense.events.columns import Columns
from squadsense.events.faults import Fault, FaultCode, LimitExceeded, Refusal, past_limit, shown
from squadsense.events.files import TextFile, whole_lines
from squadsense.events.headers import Header
from squadsense.events.keys import Fields
from squadsense.events.layouts import Json, layout_of
from squadsense.events.limits import Limits
from squadsense.events.numerals import Mark
from squadsense.events.plain import Shortcut
from squadsense.events.profiles import Profile
from squadsense.events.results import ResultReader
from squadsense.events.schema import CombatEvent, EndEvent, Event, PositionEvent, TickEvent
from squadsense.events.speeds import SpeedCheck
from squadsense.events.tables import Row, Rows
from squadsense.events.ticks import TickReader
from squadsense_models.formations.tick import Tick

log = logging.getLogger(__name__)

_FAULTS_LOGGED = 5
_KEPT_OF_A_PAYLOAD = 2**16
_QUICK_BYTES = 2**19
_decode_clean = msgspec.json.Decoder(list[TickEvent] | TickEvent).decode
_decode_tagged = msgspec.json.Decoder(TickEvent | PositionEvent | CombatEvent | EndEvent).decode
_AS_NAMED = Columns(())


class Reader:
    """Turns what a game sent into checked records. An event that it cannot use is a `Fault` in that event's place.

    `columns` are (field, column) pairs that say where a file keeps a field.
    """

    def __init__(
        self,
        profile: Profile = Profile.UNITY,
        limits: Limits = Limits(),  # noqa: B008 (frozen)
        columns: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.profile, self.limits = Profile(profile), limits
        self._columns = Columns(columns)
        self._results = ResultReader(limits)
        self._ticks = TickReader(self.profile, limits)
        self._shortcut = Shortcut(self.profile, limits)
        self._speeds = SpeedCheck() if self.profile.units_per_metre == 1 else None

    @property
    def units_dropped(self) -> int:
        """How many units have been left out of their ticks for want of a usable position."""
        return self._ticks.units_dropped

    def read(self, payload: bytes) -> list[Incoming | Fault]:
        """One entry for each event of an object, an array or JSON Lines. Raises nothing but `LimitExceeded`."""
        if len(payload) > self.limits.body_bytes:
            raise self._too_much(payload, f"The body has {len(payload)} bytes", "body_bytes")
        text = payload_as_utf8(payload).strip()
        if not text:
            return [Fault("There is nothing to read; send an event as JSON.", None, FaultCode.MISSING.value, payload)]
        most = self.limits.events_per_request
        events = list(islice(framing.in_payload(text), most + 1))
        if len(events) > most:
            raise self._too_much(payload, f"The body has more than {most} events", "events_per_request")
        return list(map(self._from_json, events))

    def events(self, payload: bytes) -> list[Event | Fault]:
        """As `read`, in the schema's own classes."""
        if self.profile is Profile.UNITY and len(payload) <= min(_QUICK_BYTES, self.limits.body_bytes):
            with suppress(ValueError, Refusal):
                found = _decode_clean(payload)
                ticks = found if isinstance(found, list) else [found]
                if len(ticks) <= self.limits.events_per_request:
                    return [tick.checked(self.limits) for tick in ticks]
        return list(map(self._as_event, self.read(payload)))

    def events_in_file(self, path: str | Path) -> Iterator[tuple[int, Event | Fault]]:
        """As `read_file`, in the schema's own classes."""
        return ((line, self._as_event(item)) for line, item in self.read_file(path))

    def _as_event(self, item: Incoming | Fault) -> Event | Fault:
        if isinstance(item, Fault):
            with suppress(ValueError, Refusal):
                event: Event = _decode_tagged(item.original).checked(self.limits)
                return event
        return as_event(item) if isinstance(item, Tick) else item

    def read_file(self, path: str | Path) -> Iterator[tuple[int, Incoming | Fault]]:
        """Each event of a file (`-` is standard input) with its line number, as soon as it has been read."""
        file = TextFile(path)
        with closing(file.pieces()) as opened:
            layout, pieces = layout_of(opened, self._columns)
            if isinstance(layout, Header):
                layout.check(self._columns, file.name)
                for row in self._table_rows(layout, pieces, file.name):
                    yield (row.line, self._from_row(row)) if isinstance(row, Row) else row
            else:
                yield from self._json_events(layout, pieces, file.name)
        if file.damage:
            yield file.damage

    def _table_rows(self, header: Header, pieces: Iterator[bytes], file_name: str) -> Rows:
        rows = tables.rows(whole_lines(pieces, self.limits.body_bytes), header, self._columns)
        if header.one_unit_to_a_row:
            return unit_rows.as_ticks(rows, self.limits, file_name)
        return tables.watched_for_day_numbers(rows, file_name)

    def _json_events(
        self, layout: Json, pieces: Iterator[bytes], file_name: str
    ) -> Iterator[tuple[int, Incoming | Fault]]:
        if layout is Json.LINES:
            frames = framing.in_lines(whole_lines(pieces, self.limits.body_bytes))
        else:
            frames = framing.across_lines(pieces, self.limits.body_bytes, in_an_array=layout is Json.ARRAY)
        checked = False
        for line, text in frames:
            if not checked and not isinstance(text, Fault):
                with suppress(Refusal):
                    self._columns.check_json(json_text.decode_object(text, self.limits.nesting), file_name)
                    checked = True
            yield line, self._from_json(text, self._columns)

    def _from_row(self, row: Row) -> Incoming | Fault:
        try:
            return self._event(row.fields, row.mark)
        except Refusal as refusal:
            return refusal.fault(row.original)

    def _from_json(self, text: bytes | Fault, columns: Columns = _AS_NAMED) -> Incoming | Fault:
        if isinstance(text, Fault):
            return text
        if not columns.pairs and (event := self._shortcut.read(text)):
            return self._watched(event) if type(event) is Tick else event
        try:
            event = self._event(columns.fields_of(json_text.decode_object(text, self.limits.nesting)), Mark.UNSTATED)
        except Refusal as refusal:
            return refusal.fault(text)
        if not isinstance(event, Tick):
            self._shortcut.expect(event.extras)
        return event

    def _event(self, fields: Fields, mark: Mark) -> Incoming:
        if "score" in fields and type(fields.get("units")) is not list:
            return self._results.read(fields, mark)
        if "units" not in fields:
            reason = f"The event has neither units (a tick) nor score (a match result); it has {shown(list(fields))}."
            raise Refusal(FaultCode.MISSING, "units" if "squad_id" in fields else "score", reason)
        return self._watched(self._ticks.read(fields, mark))

    def _watched(self, tick: Tick) -> Tick:
        if self._speeds:
            self._speeds.watch(tick)
        return tick

    def _too_much(self, payload: bytes, excess: str, limit: str) -> LimitExceeded:
        refusal = past_limit(None, excess, limit, getattr(self.limits, limit))
        return LimitExceeded(refusal.fault(payload[:_KEPT_OF_A_PAYLOAD]))


def read_events(paths: Iterable[str | Path], reader: Reader | None = None) -> Iterator[Incoming]:
    """The usable events of some files, for analysis. The first few faults are logged, and then their number."""
    reader = reader or Reader()
    faults = 0
    for path in [paths] if isinstance(paths, str | Path) else paths:
        for line, item in reader.read_file(path):
            if not isinstance(item, Fault):
                yield item
            elif (faults := faults + 1) <= _FAULTS_LOGGED:
                log.warning("%s, line %d: %s", path, line, item.reason)
    if faults:
        log.warning("Events skipped because they could not be read: %d", faults)
