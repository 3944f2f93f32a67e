"""The reader of requests, Kafka records, files and tables, and the functions that feed the models from it."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice, pairwise
from os import PathLike
from pathlib import Path
from typing import Any

from squadsense_models.errors import UserError
from squadsense_models.events import schema
from squadsense_models.events.assembler import Assembler
from squadsense_models.events.columns import Columns
from squadsense_models.events.faults import Fault, FaultCode, LimitExceeded, Limits, past_limit
from squadsense_models.events.files import CHUNK_BYTES, to_utf8
from squadsense_models.events.json_events import Decoder, split_events
from squadsense_models.events.normalize import Profile, coordinate_system
from squadsense_models.events.sanity_checks import UNGROUPED, ResultSettings, SanityChecker
from squadsense_models.events.schema import CombatEvent, EndEvent, Event, Incoming, PositionEvent, TickEvent
from squadsense_models.events.sources import Opener, ParseTicks, Run, Source, read_sources
from squadsense_models.records import Combat, MatchResult
from squadsense_models.tables import Table, TableError, is_frame
from squadsense_models.ticks import Tick

log = logging.getLogger("squadsense.events.reader")  # under the public path, where a program would configure it

_FAULTS_LOGGED = 5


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
        styles: A `StyleConfig`. It tells which extras are categorical, and which results count.

    Attributes:
        warnings: The warnings about the input so far, by kind. Each is also logged once.
        omitted: Counts the `units` left out for want of a position, and the optional `values` that were unusable.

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
        coordinates, names = coordinate_system(self.profile, axes, units_per_metre, tick_rate), Columns(columns, given)
        self._decoder = Decoder(coordinates, limits, names, self._warn)
        self._opener = Opener(self._decoder, styles.categorical if styles else ())
        self._checker = SanityChecker(styles, self._warn)
        self._assembler, self.omitted = Assembler(limits), self._decoder.omitted
        for text in names.misspelling_warnings():
            self._warn(text)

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

    def events(self, payload: bytes, *, sample: bool = True) -> list[Event | Fault]:
        """Return one entry for each event of a payload, whatever its type. Raises nothing but `LimitExceeded`.

        Threads may share a reader if they take no `sample` for the sanity checks.
        """
        events = self._decoder.decode_clean(payload) or self._decode_one_by_one(payload)
        if sample:
            self._checker.check(events)
        return events

    def open(self, inputs: Iterable[Source | str | Path | Table]) -> list[Source]:
        """Tell what each of some files, folders or tables is, without reading its events."""
        return [source for each in inputs for source in self._opener.open(each)]

    def runs_in(self, inputs: Iterable[Any], parse_ticks: ParseTicks | None = None) -> Iterator[Run]:
        """Yield the events of whatever `open` takes in runs, as soon as they are read and in order.

        Clean ticks in JSON Lines go to `parse_ticks`, if it is given.
        """
        for source, runs in read_sources(self.open(inputs), self._decoder, parse_ticks):
            usable = False
            for run in runs:
                usable = usable or not all(isinstance(event, Fault) for event in run.events)
                if source.kind != "recording":
                    self._checker.check(run.events, run.ticks)
                yield run
            self._checker.finish_sample(restart=True)
            if not usable:
                self._warn(f"Nothing could be read from {source.name}. Check the file, --profile and --column.")

    def may_parse_as_is(self, payload: bytes) -> bool:
        """Return True if clean ticks in the payload need no conversion, so that a quicker parser may read them."""
        return len(payload) <= self._decoder.longest_as_is and payload.find(b'"units"') >= 0

    def skip_sanity_check(self, match_id: str, count: int) -> bool:
        """Return False if these ticks, which another parser has read, must be read here to be sampled for warnings."""
        return self._checker.skip(match_id, count)

    def take_warnings(self) -> list[str]:
        """Return the warnings since the last call."""
        taken, self.warnings = self.warnings, {}
        return list(taken.values())

    def take_skips(self) -> dict[str, int]:
        """Return the counts of what has been left out since the last call, by its reason in the metrics."""
        skips = {"unit_without_position": self.omitted.units, "unusable_value": self.omitted.values}
        self.omitted.units = self.omitted.values = 0
        return skips

    def _decode_one_by_one(self, payload: bytes) -> list[Event | Fault]:
        def too_large(excess: str, limit: str) -> LimitExceeded:
            error = past_limit(None, f"The body has {excess}", limit, getattr(self.limits, limit))
            return LimitExceeded(error.fault(payload[:CHUNK_BYTES]))

        def counted(events: Iterable[Any]) -> list[Any]:
            if len(some := list(islice(events, (most := self.limits.events_per_request) + 1))) > most:
                raise too_large(f"more than {most} events", "events_per_request")
            return some

        if len(payload) > self.limits.body_bytes:
            raise too_large(f"{len(payload)} bytes", "body_bytes")
        text = payload if json.detect_encoding(payload) == "utf-8" else b"".join(to_utf8([payload]))
        if not (text := text.strip()):
            return [Fault("There is nothing to read; send an event as JSON.", None, FaultCode.MISSING.value, payload)]
        return counted(chain.from_iterable(map(self._decoder.decode_any, counted(split_events(text)))))

    def _warn(self, text: str, kind: str = "") -> None:
        is_new = (kind := kind or text) not in self._logged
        if is_new or (kind, text) != UNGROUPED:  # a game without squads is told only once
            self.warnings[kind] = text
        if is_new:
            self._logged.add(kind)
            log.warning("%s", text)


def _as_records(event: Any, assembler: Assembler) -> Iterable[Incoming | Combat | Fault]:
    if isinstance(event, PositionEvent | CombatEvent):
        return map(_as_record, assembler.add(event))
    if isinstance(event, TickEvent):
        return map(_as_record, [*assembler.stop_waiting_alone(event.match_id), event])
    return map(_as_record, assembler.end(event) if isinstance(event, EndEvent) else [event])


def _as_record(event: TickEvent | CombatEvent | MatchResult | Fault) -> Incoming | Combat | Fault:
    if isinstance(event, TickEvent):
        return schema.as_tick(event)
    return schema.as_combat(event) if isinstance(event, CombatEvent) else event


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
    inputs: Iterable[Any] = [paths]
    if not (isinstance(paths, str | PathLike) or is_frame(paths)):
        first = list(islice(rest := iter(paths), 1))
        whole = paths if isinstance(paths, Sequence) else chain(first, rest)
        inputs = [whole] if first and isinstance(first[0], Mapping) else whole  # dicts are the rows of one table
    yield from (item for _, item in _read_and_log(inputs, reader or Reader()) if not isinstance(item, Combat | Fault))


def read_records(given: Iterable[object] | Table, *wanted: type, styles: ResultSettings | None = None) -> list[Any]:
    """Return the records of the wanted types. Those of a table or of dicts are read as `read_events` reads them."""
    if is_frame(given):
        return _read_table(given, wanted, Reader(styles=styles))
    items: list[Any] = list(given)
    if set(map(type, items)).issubset(wanted):
        return items
    reader, records = Reader(styles=styles), list[Any]()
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
    faults, dropped, ignored = 0, reader.omitted.units, reader.omitted.values
    for file, line, item in reader.records_in(sources):
        if isinstance(item, Fault) and (faults := faults + 1) <= _FAULTS_LOGGED:
            log.warning("%s, line %d: %s", file, line, item.reason)
        yield line, item
    for what, count in (
        ("Events skipped because they could not be read", faults),
        ("Units left out for want of a position", reader.omitted.units - dropped),
        ("Unusable values ignored in optional fields, such as yaw", reader.omitted.values - ignored),
    ):
        if count:
            log.warning("%s: %d", what, count)
