"""The one reader of incoming events, for requests, Kafka records, files and tables."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from squadsense_models.events.assembler import Assembler
from squadsense_models.events.faults import Fault, FaultCode, LimitExceeded, Limits, past_limit
from squadsense_models.events.files import PIECE, File, as_utf8
from squadsense_models.events.json_events import Decoder, split, split_clean
from squadsense_models.events.normalize import Columns, Profile, coordinate_system
from squadsense_models.events.sanity_checks import UNGROUPED, Doubt, Watch
from squadsense_models.events.schema import EndEvent, Event, Incoming, PositionEvent, TickEvent, as_tick
from squadsense_models.events.sources import Runs, Source
from squadsense_models.records import MIN_DURATION_S, MatchResult
from squadsense_models.tables import Table, is_frame

log = logging.getLogger("squadsense.events.reader")

_FAULTS_LOGGED = 5


class ResultSettings(Protocol):
    """What the reader needs of a `StyleConfig`."""

    @property
    def categorical(self) -> Sequence[str]: ...
    @property
    def min_duration_s(self) -> float: ...


class Reader:
    """Turns what a game sent into checked records. An event that it cannot use is a `Fault` in that event's place.

    `columns` are (field, column) pairs that say where the input keeps a field, and `given` are (field, value) pairs
    for fields that it lacks. `axes`, `units_per_metre` and `tick_rate` are as the flags of those names. `styles`
    tells which extras are categorical, and how short a match is too short.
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
        """The doubts that there have been about the input, by kind. Each is also logged, once."""
        self._logged: set[str] = set()
        self._skips_taken = 0, 0
        frame = coordinate_system(self.profile, axes, units_per_metre, tick_rate)
        self._decoder = Decoder(frame, limits, Columns(columns, given))
        self._categorical = styles.categorical if styles else ()
        self._watch = Watch(styles.min_duration_s if styles else MIN_DURATION_S)
        self._assembler = Assembler(limits)
        self._warn((text, text) for text in self._decoder.columns.misspellings())

    @property
    def units_dropped(self) -> int:
        """How many units have been left out of their ticks for want of a usable position."""
        return self._decoder.spelling.units.dropped

    @property
    def values_ignored(self) -> int:
        """How many values of optional fields, such as `yaw`, could not be used."""
        return self._decoder.spelling.ignored

    def take_skips(self) -> dict[str, int]:
        """What has been passed over since the last call, by its reason in the metrics."""
        counted, self._skips_taken = self._skips_taken, (self.units_dropped, self.values_ignored)
        return {
            "unit_without_position": self.units_dropped - counted[0],
            "unusable_value": self.values_ignored - counted[1],
        }

    def read(self, payload: bytes) -> list[Incoming | Fault]:
        """As `events`, but only what the models take. Positions become ticks as later calls complete them."""
        return [item for event in self.events(payload) for item in _for_the_models(event, self._assembler)]

    def read_file(self, path: str | Path | Table) -> Iterator[tuple[int, Incoming | Fault]]:
        """As `events_in_file`, but only what the models take: results, and ticks, which positions become."""
        assembler, line = Assembler(self.limits), 0
        for line, event in self.events_in_file(path):
            for item in _for_the_models(event, assembler):
                yield line, item
        for tick in assembler.finish():
            yield line, as_tick(tick)

    def events(self, payload: bytes) -> list[Event | Fault]:
        """One entry for each event of an object, an array or JSON Lines. Raises nothing but `LimitExceeded`."""
        events = self._decoder.clean(payload) or self._one_by_one(payload)
        self._look_at(events)
        return events

    def may_skim(self, payload: bytes) -> bool:
        """Whether any clean ticks in it would be read just as they stand, so that a `Skimmer` can take its place."""
        return len(payload) <= self._decoder.longest_as_is and b'"units"' in payload

    def skip_sanity_check(self, match_id: str, count: int) -> bool:
        """Whether so many skimmed ticks can go unread. Now and then it reads a match's, in case it has doubts."""
        return self._watch.skip_sanity_check(match_id, count)

    def events_as_sent(self, payload: bytes) -> tuple[list[Event | Fault], list[bytes] | None]:
        """As `events`, with each one's own bytes if all are clean. It keeps no watch, so threads may share it."""
        if not (events := self._decoder.clean(payload)):
            return self._one_by_one(payload), None
        texts = [] if self._decoder.converts else split_clean(payload.strip())
        return events, texts if len(texts) == len(events) else None

    def events_in_file(self, path: str | Path | Table) -> Iterator[tuple[int, Event | Fault]]:
        """Each event of a file (`-` is standard input) or a table, with its line number, as soon as it is read."""
        for first, events in self.runs_in_file(path):
            yield from enumerate(events, first)

    def runs_in_file(self, path: str | Path | Table) -> Runs:
        """As `events_in_file`, in runs that come one to a line, each with the number of its first line."""
        file = File(Path(path)) if isinstance(path, str | PathLike) else None
        name, usable = file.name if file else "the table", False
        source = Source(name, self._decoder, self._categorical, lambda text: self._warn([(text, text)]))
        for first, events in source.file(file) if file else source.table(path):
            usable = usable or not all(isinstance(event, Fault) for event in events)
            self._look_at(events)
            yield first, events
        self._warn(self._watch.conclude(afresh=True))
        if not usable:
            self._warn([(name, f"Nothing could be read from {name}. Check the file, --profile and --column.")])

    def _one_by_one(self, payload: bytes) -> list[Event | Fault]:
        if len(payload) > self.limits.body_bytes:
            raise self._too_much(payload, f"The body has {len(payload)} bytes", "body_bytes")
        if not (text := as_utf8(payload).strip()):
            return [Fault("There is nothing to read; send an event as JSON.", None, FaultCode.MISSING.value, payload)]
        texts = self._few(split(text), payload)
        return self._few(chain.from_iterable(map(self._decoder.any, texts)), payload)

    def _few(self, events: Iterable[Any], payload: bytes) -> list[Any]:
        most = self.limits.events_per_request
        if len(some := list(islice(events, most + 1))) > most:
            raise self._too_much(payload, f"The body has more than {most} events", "events_per_request")
        return some

    def _too_much(self, payload: bytes, excess: str, limit: str) -> LimitExceeded:
        return LimitExceeded(past_limit(None, excess, limit, getattr(self.limits, limit)).fault(payload[:PIECE]))

    def _look_at(self, events: Sequence[Event | Fault]) -> None:
        if doubts := self._watch.see(events):
            self._warn(doubts)
        if self._decoder.spelling.extras_cut:
            self._warn([("extras", "A result has more fields than limits.extras, so its last ones are left out.")])

    def _warn(self, doubts: Iterable[Doubt]) -> None:
        for kind, text in doubts:
            if (kind, text) != UNGROUPED or kind not in self._logged:  # it is news only once
                self.warnings[kind] = text
            if kind not in self._logged:
                self._logged.add(kind)
                log.warning("%s", text)


def _for_the_models(event: Event | Fault, assembler: Assembler) -> Sequence[Incoming | Fault]:
    match event:
        case TickEvent():
            return (as_tick(event),)
        case MatchResult() | Fault():
            return (event,)
        case PositionEvent():
            tick = assembler.add(event)
            return () if tick is None else (tick if isinstance(tick, Fault) else as_tick(tick),)
        case EndEvent():
            return list(map(as_tick, assembler.end(event)))
    return ()


def read_events(paths: Iterable[str | Path] | Table, reader: Reader | None = None) -> Iterator[Incoming]:
    """The usable ticks and results of some files, a DataFrame or dicts. The first few faults are logged."""
    reader = reader or Reader()
    faults = 0
    for source in _sources(paths):
        for line, item in reader.read_file(source):
            if not isinstance(item, Fault):
                yield item
            elif (faults := faults + 1) <= _FAULTS_LOGGED:
                log.warning("%s, line %d: %s", source if isinstance(source, str | Path) else "Table", line, item.reason)
    if faults:
        log.warning("Events skipped because they could not be read: %d", faults)


def _sources(given: Any) -> Iterable[Any]:
    if isinstance(given, str | PathLike) or is_frame(given):
        return [given]
    first = list(islice(rest := iter(given), 1))
    whole = given if isinstance(given, Sequence) else chain(first, rest)
    return [whole] if first and isinstance(first[0], Mapping) else whole
