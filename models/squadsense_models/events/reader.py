"""The reader of requests, Kafka records, files and tables, and the functions that feed the models from it."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice, pairwise
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from squadsense_models.errors import UserError
from squadsense_models.events.assembler import Assembler
from squadsense_models.events.faults import Fault, FaultCode, LimitExceeded, Limits, past_limit
from squadsense_models.events.files import as_utf8
from squadsense_models.events.json_events import CHUNK_BYTES, Decoder, split_clean, split_events
from squadsense_models.events.normalize import Columns, Profile, coordinate_system
from squadsense_models.events.sanity_checks import UNGROUPED, InputWarning, SanityChecker
from squadsense_models.events.schema import (
    CombatEvent,
    EndEvent,
    Event,
    Incoming,
    PositionEvent,
    TickEvent,
    as_combat,
    as_tick,
)
from squadsense_models.events.sources import Context, ParseTicks, Run, read_sources
from squadsense_models.records import MIN_DURATION_S, Combat, MatchResult
from squadsense_models.tables import Table, TableError, is_frame
from squadsense_models.ticks import Tick

log = logging.getLogger("squadsense.events.reader")  # under the public path, where a program would configure it

_FAULTS_LOGGED = 5


class ResultSettings(Protocol):
    """What the reader needs of a `StyleConfig`."""

    @property
    def categorical(self) -> Sequence[str]: ...
    @property
    def min_duration_s(self) -> float: ...


class Reader:
    """Turns what a game sent into checked records. An event that it cannot use gives a `Fault` in its place.

    Args:
        profile: The engine that positions come from.
        limits: The bounds on input.
        columns: (field, column) pairs that say where the input keeps a field, as `--column` does.
        given: (field, value) pairs for fields that the input lacks, as `--set` does.
        axes: The ground axes, to the right and up the map, as in `"x,-y"`. They replace the profile's.
        units_per_metre: Replaces the profile's unit of length.
        tick_rate: Frames in a second, if the times of ticks, positions and combat count frames.
        styles: A `StyleConfig`. It tells which extras are categorical, and how short a match is too short.

    Attributes:
        warnings: The warnings about the input so far, by kind. Each is also logged once.

    Raises:
        UserError: If an option cannot be used.

    >>> reader = Reader(columns=[("player_id", "name")], given=[("match_id", "m1")])
    >>> result, fault = reader.read(b'[{"name": "p7", "TS": 0, "score": "12,5"}, {"name": "p9", "score": 3}]')
    >>> result.match_id, result.player_id, result.score
    ('m1', 'p7', 12.5)
    >>> fault.code, fault.field
    ('missing', 'ts')
    """

    def __init__(
        self,
        profile: Profile = Profile.UNITY,
        limits: Limits = Limits(),  # noqa: B008 (frozen)
        columns: Sequence[tuple[str, str]] = (),
        *,
        given: Sequence[tuple[str, str]] = (),
        axes: str | None = None,
        units_per_metre: float | None = None,
        tick_rate: float | None = None,
        styles: ResultSettings | None = None,
    ) -> None:
        self.profile, self.limits = Profile(profile), limits
        self.warnings: dict[str, str] = {}
        self._logged: set[str] = set()
        self._skips_taken = 0, 0
        coordinates = coordinate_system(self.profile, axes, units_per_metre, tick_rate)
        self._decoder = Decoder(coordinates, limits, Columns(columns, given))
        self._categorical = styles.categorical if styles else ()
        self._checker = SanityChecker(styles.min_duration_s if styles else MIN_DURATION_S)
        self._assembler = Assembler(limits)
        self._warn((text, text) for text in self._decoder.columns.misspelling_warnings())

    def read(self, payload: bytes) -> list[Incoming | Fault]:
        """Return the ticks, results and faults of a JSON object, an array or JSON Lines.

        Positions become ticks once later calls complete them. Combat and ends are passed over.

        Raises:
            LimitExceeded: If the payload as a whole is too large.
        """
        items = [item for event in self.events(payload) for item in _as_records(event, self._assembler)]
        return [item for item in items if not isinstance(item, Combat)]

    def read_file(self, path: str | Path | Table) -> Iterator[tuple[int, Incoming | Fault]]:
        """Yield each tick, result and fault of a file or a table, with its line number. `-` is standard input.

        Positions become ticks. Combat and ends are passed over.

        Raises:
            UserError: If the file cannot be used at all.
        """
        return ((line, item) for _, line, item in self.records_in([path]) if not isinstance(item, Combat))

    def records_in(self, sources: Iterable[Any]) -> Iterator[tuple[str, int, Incoming | Combat | Fault]]:
        """Yield what `read_file` does for some files or tables, and combat too, each with its file and line."""
        assembler, file, line = Assembler(self.limits), "", 0
        for file, lines, events, _ in self.runs_in(sources):
            for line, event in zip(lines, events, strict=True):
                yield from ((file, line, item) for item in _as_records(event, assembler))
        yield from ((file, line, _as_record(item)) for item in assembler.finish())

    def events(self, payload: bytes) -> list[Event | Fault]:
        """Return one entry for each event of a payload, whatever its type. Raises nothing but `LimitExceeded`."""
        events = self._decoder.decode_clean(payload) or self._decode_one_by_one(payload)
        if (warnings := self._checker.check(events)) or self._decoder.normalizer.warnings:
            self._warn([*warnings, *self.take_event_warnings()])
        return events

    def events_as_sent(self, payload: bytes) -> tuple[list[Event | Fault], list[bytes] | None]:
        """Return the events, and each one's own bytes if all are clean.

        It makes no sanity checks, so threads may share it.
        """
        if not (events := self._decoder.decode_clean(payload)):
            return self._decode_one_by_one(payload), None
        texts = [] if self._decoder.converts else split_clean(payload.strip())
        return events, texts if len(texts) == len(events) else None

    def events_in_file(self, path: str | Path | Table) -> Iterator[tuple[int, Event | Fault]]:
        """Yield each event of a file or a table, whatever its type, with its line number."""
        for _, lines, events, _ in self.runs_in([path]):
            yield from zip(lines, events, strict=True)  # only `parse_ticks` gives a None

    def runs_in(self, sources: Iterable[str | Path | Table], parse_ticks: ParseTicks | None = None) -> Iterator[Run]:
        """Yield the events of some files, folders or tables in runs, as soon as they are read and in order.

        Clean ticks in JSON Lines go to `parse_ticks`, if it is given.
        """
        context = Context(self._decoder, self._categorical, lambda text: self._warn([(text, text)]), parse_ticks)
        for source, runs in read_sources(sources, context):
            usable = False
            for run in runs:
                usable = usable or not all(isinstance(event, Fault) for event in run.events)
                if source.kind != "recording":
                    self._warn([*self._checker.check(run.events, run.ticks), *self.take_event_warnings()])
                yield run
            self._warn(self._checker.finish_sample(restart=True))
            if not usable:
                context.warn(f"Nothing could be read from {source.name}. Check the file, --profile and --column.")

    def may_parse_as_is(self, payload: bytes) -> bool:
        """Return True if clean ticks in the payload need no conversion, so that a quicker parser may read them."""
        return len(payload) <= self._decoder.longest_as_is and payload.find(b'"units"') >= 0

    def skip_sanity_check(self, match_id: str, count: int) -> bool:
        """Return False if these ticks, which another parser has read, must be read here to be sampled for warnings."""
        return self._checker.skip(match_id, count)

    @property
    def units_dropped(self) -> int:
        """How many units have been left out of their ticks for want of a usable position."""
        return self._decoder.normalizer.dropped

    @property
    def values_ignored(self) -> int:
        """How many values of optional fields, such as `yaw`, could not be used."""
        return self._decoder.normalizer.ignored

    @property
    def fields_ignored(self) -> set[str]:
        """The keys of the first ticks, positions and combat events that mean nothing to the reader."""
        return self._decoder.normalizer.unknown_fields

    def take_event_warnings(self) -> list[InputWarning]:
        """Return the doubts about single events since the last call."""
        found, self._decoder.normalizer.warnings = self._decoder.normalizer.warnings, {}
        return list(found.items())

    def take_skips(self) -> dict[str, int]:
        """Return the counts of what has been left out since the last call, by its reason in the metrics."""
        (dropped, ignored), self._skips_taken = self._skips_taken, (self.units_dropped, self.values_ignored)
        return {"unit_without_position": self.units_dropped - dropped, "unusable_value": self.values_ignored - ignored}

    def _decode_one_by_one(self, payload: bytes) -> list[Event | Fault]:
        if len(payload) > self.limits.body_bytes:
            raise self._limit_exceeded(payload, f"The body has {len(payload)} bytes", "body_bytes")
        if not (text := as_utf8(payload).strip()):
            return [Fault("There is nothing to read; send an event as JSON.", None, FaultCode.MISSING.value, payload)]
        texts = self._limit_count(split_events(text), payload)
        return self._limit_count(chain.from_iterable(map(self._decoder.decode_any, texts)), payload)

    def _limit_count(self, events: Iterable[Any], payload: bytes) -> list[Any]:
        most = self.limits.events_per_request
        if len(some := list(islice(events, most + 1))) > most:
            raise self._limit_exceeded(payload, f"The body has more than {most} events", "events_per_request")
        return some

    def _limit_exceeded(self, payload: bytes, excess: str, limit: str) -> LimitExceeded:
        return LimitExceeded(past_limit(None, excess, limit, getattr(self.limits, limit)).fault(payload[:CHUNK_BYTES]))

    def _warn(self, warnings: Iterable[InputWarning]) -> None:
        for kind, text in warnings:
            if (kind, text) != UNGROUPED or kind not in self._logged:  # a game without squads is told only once
                self.warnings[kind] = text
            if kind not in self._logged:
                self._logged.add(kind)
                log.warning("%s", text)


def _as_records(event: Any, assembler: Assembler) -> list[Incoming | Combat | Fault]:
    if isinstance(event, PositionEvent | CombatEvent):
        return list(map(_as_record, assembler.add(event)))
    return list(map(_as_record, assembler.end(event) if isinstance(event, EndEvent) else [event]))


def _as_record(event: TickEvent | CombatEvent | MatchResult | Fault) -> Incoming | Combat | Fault:
    if isinstance(event, TickEvent):
        return as_tick(event)
    return as_combat(event) if isinstance(event, CombatEvent) else event


def read_events(paths: str | Path | Iterable[str | Path] | Table, reader: Reader | None = None) -> Iterator[Incoming]:
    """Yield the usable ticks and results of some files or a table, in any form that `replay` takes.

    What cannot be read is skipped. The first few faults are logged as warnings, and then the counts of all that was
    left out.

    Args:
        paths: A path, several paths, a pandas, Polars or Arrow table, a dict of columns, or rows as dicts.
        reader: Has the profile, the columns and the limits. The default reads Unity's axes, in metres.

    Raises:
        UserError: If a file or table cannot be used at all.

    >>> rows = [{"MatchId": 7, "PlayerId": "p7", "ts": "2019-08-14 17:17:25", "score": "3730", "roles": "Assault|Jet"}]
    >>> [(result.match_id, result.ts, result.roles) for result in read_events(rows)]
    [('7', 1565803045.0, ('assault', 'jet'))]
    """
    for _, item in _read_and_log(_as_sources(paths), reader or Reader()):
        if not isinstance(item, Combat | Fault):
            yield item


def read_ticks(given: Iterable[object] | Table) -> list[Tick]:
    """Return the ticks among some records, or in a table that is read as `read_events` reads it."""
    return _read_for_model(given, (Tick,))


def read_ticks_and_combat(given: Iterable[object] | Table) -> list[Tick | Combat]:
    """Return the ticks and combat among some records, or in a table that is read as `read_events` reads it."""
    return _read_for_model(given, (Tick, Combat))


def read_results(given: Iterable[object] | Table, styles: ResultSettings | None = None) -> list[MatchResult]:
    """Return the results among some records, or in a table that is read as `read_events` reads it."""
    return _read_for_model(given, (MatchResult,), styles)


def _read_for_model(given: Any, wanted: tuple[type, ...], styles: ResultSettings | None = None) -> list[Any]:
    if is_frame(given):
        return _read_table(given, wanted, Reader(styles=styles))
    items = list(given)
    if set(map(type, items)).issubset(wanted):
        return items
    reader = Reader(styles=styles)
    records: list[Any] = []
    items = [item for item in items if isinstance(item, wanted) or not isinstance(item, Tick | MatchResult | Combat)]
    for are_rows, group in groupby(items, key=lambda item: isinstance(item, Mapping)):
        run = list(group)
        records += _read_table(run, wanted, reader) if are_rows else run
    return records


def _read_table(table: Table, wanted: tuple[type, ...], reader: Reader) -> list[Any]:
    """Raise `TableError` if no row is usable, since an empty answer would hide the mistake."""
    fix = "In Python, the flags are arguments of the Reader in `read_events(table, Reader(...))`."
    try:
        items = list(_read_and_log([table], reader))
    except UserError as error:
        raise TableError(f"{error} {fix}") from None
    faults = [item for _, item in items if isinstance(item, Fault)]
    if faults and len(faults) == len(items):
        raise TableError(f"No row of the table can be read: {faults[0].reason} {fix}")
    found = [(line, item) for line, item in items if isinstance(item, wanted)]
    if MatchResult in wanted and any(one[0] > other[0] for one, other in pairwise(found)):
        log.warning("The rows were sorted by player, so they were put in time order. The answers are in that order.")
    return [record for _, record in found]


def _read_and_log(sources: Iterable[Any], reader: Reader) -> Iterator[tuple[int, Incoming | Combat | Fault]]:
    faults, dropped, ignored = 0, reader.units_dropped, reader.values_ignored
    for file, line, item in reader.records_in(sources):
        if isinstance(item, Fault) and (faults := faults + 1) <= _FAULTS_LOGGED:
            log.warning("%s, line %d: %s", file, line, item.reason)
        yield line, item
    for what, count in (
        ("Events skipped because they could not be read", faults),
        ("Units left out for want of a position", reader.units_dropped - dropped),
        ("Unusable values ignored in optional fields, such as yaw", reader.values_ignored - ignored),
    ):
        if count:
            log.warning("%s: %d", what, count)


def _as_sources(given: Any) -> Iterable[Any]:
    """Return the files or tables in `given`. An iterable of dicts is one table, and any other holds several."""
    if isinstance(given, str | PathLike) or is_frame(given):
        return [given]
    first = list(islice(rest := iter(given), 1))
    whole = given if isinstance(given, Sequence) else chain(first, rest)
    return [whole] if first and isinstance(first[0], Mapping) else whole
