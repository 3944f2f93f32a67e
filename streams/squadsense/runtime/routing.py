"""Decode records, and sort what they hold: inputs for this partition, events that belong elsewhere, and faults.

A match or a player has one writer, so an event that was wrongly keyed is passed on to that worker. A worker that
cannot catch up also sheds the ticks that are too old to be worth a label.
"""

import logging
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from squadsense.events.fast_json import TickParser
from squadsense.events.outputs import decode_history
from squadsense.records import (
    CLEAN,
    ERASURE,
    KIND_OF,
    MATCH_END,
    RECORDING,
    UNIT_ERASURE,
    UNREADABLE,
    Erasure,
    Message,
    Record,
    UnitErasure,
    key_of,
)
from squadsense.runtime.partitions import Partitioner
from squadsense.runtime.topics import Topics
from squadsense.settings import AS_CLEAN, ReadingQuery, Settings
from squadsense.stages.base import Batch, Counts, Input, Origin
from squadsense.store.checkpoints import Lease
from squadsense_models.events.faults import Fault, FaultCode, LimitExceeded
from squadsense_models.events.schema import EndEvent, Event, PositionEvent
from squadsense_models.ticks import NO_TICKS, TickBatch

log = logging.getLogger(__name__)

BEHIND_RECORDS = 200
"""More than a worker that keeps up has waiting."""
RISES = 3
"""A backlog is sampled so many times in `shed_after_s`."""
FRESH_S = 0.5
"""Once shedding has begun, every tick older than this is skipped."""
WARNING_S = 600
"""A warning about the input is reported for this long, so that it goes away once the input is mended."""


class _Origin(NamedTuple):
    """The inputs from the index `first` on came from these places in a record."""

    first: int
    record: Record
    places: Sequence[int]


@dataclass
class Routed:
    """What some records hold. `inputs`, `ticks` and `first_arrived` are as in a `Batch`."""

    inputs: list[Input | None] = field(default_factory=list)
    ticks: TickBatch = NO_TICKS
    first_arrived: dict[int, float] = field(default_factory=dict)
    faults: list[tuple[Record, int, Fault]] = field(default_factory=list)
    onward: list[tuple[Record, Message]] = field(default_factory=list)
    counts: Counts = field(default_factory=Counter)
    _origins: list[_Origin] = field(default_factory=list)

    def add(self, record: Record, places: Sequence[int], inputs: Sequence[Input | None]) -> None:
        first = len(self.inputs)
        self._origins.append(_Origin(first, record, places))
        self.inputs += inputs
        event = inputs[0] if inputs else None
        is_here_by_chance = type(event) is PositionEvent and record.key not in (None, event.match_id.encode())
        if record.first_arrived or is_here_by_chance:
            self.first_arrived |= dict.fromkeys(range(first, len(self.inputs)), record.first_arrived or record.arrived)

    def origin_of(self, index: int) -> tuple[Record, int]:
        """Return the record that an input came from, and its place there."""
        first, record, places = self._origins[bisect_right(self._origins, index, key=lambda origin: origin.first) - 1]
        return record, places[index - first]

    def as_batch(self, now: float, partition: int = 0) -> Batch:
        def origin_of(index: int) -> Origin:
            record, place = self.origin_of(index)
            return Origin(record.arrived, (record.offset, place))

        return Batch(self.inputs, now, self.ticks, self.first_arrived, partition, origin_of)


@dataclass(slots=True)
class _Contents:
    """What one record holds. Events and faults are by their places in it."""

    events: dict[int, Any] = field(default_factory=dict)
    faults: dict[int, Fault] = field(default_factory=dict)
    onward: list[Message] = field(default_factory=list)
    forwarded: int = 0
    shed: int = 0


class Shedder:
    """Decides when ticks are shed. A backlog that shrinks is worked through, however old it is."""

    def __init__(self, shed_after_s: float) -> None:
        self.last_shed_at = -math.inf
        self._shed_after_s = shed_after_s
        self._sampled_at, self._waiting, self._rises = -math.inf, 0, 0

    def cutoff(self, waiting: int, now: float) -> float:
        """Return the time before which a tick must have arrived to be shed, given how many records wait.

        A restart or an outage shows as a rise or two, so it takes `RISES` running. A wrong clock alone sheds nothing.
        """
        if waiting <= BEHIND_RECORDS:
            self._sampled_at, self._waiting, self._rises = now, waiting, 0
            return -math.inf
        if now - self._sampled_at >= self._shed_after_s / RISES:
            self._rises = self._rises + 1 if waiting >= self._waiting else 0
            self._sampled_at, self._waiting = now, waiting
        if now - self.last_shed_at < self._shed_after_s:  # or lasting overload would keep every label that old
            return now - min(FRESH_S, self._shed_after_s)
        return now - self._shed_after_s if self._rises >= RISES else -math.inf


class Router:
    def __init__(self, settings: Settings, topic: str) -> None:
        self._topic = topic
        self._topics = Topics.under(settings.prefix)
        self._raw = settings.reader()
        self._clean = settings.reader(**ReadingQuery.parse(AS_CLEAN).options())
        self._readers = {None: self._raw, CLEAN: self._clean, RECORDING: self._clean}
        self._parser = TickParser(settings.limits)
        self._warnings: dict[str, tuple[str, float]] = {}
        self.partitions = Partitioner(1)

    def route(self, records: Sequence[Record], leases: Mapping[int, Lease], cutoff: float = -math.inf) -> Routed:
        """Sort out a fetch, and shed the ticks that arrived before `cutoff`.

        A record that a lease says has had its outputs is being read again after a crash. It gives only the inputs of
        keys whose stored state is from before it.
        """
        routed, announced = Routed(), {n: lease.checkpoint.announced for n, lease in leases.items()}
        too_old: set[Record] = set()
        if cutoff > -math.inf:
            records, too_old = self._shed(records, announced, cutoff, routed)
        ticks, counts = self._parse(records, too_old)
        first, taken, match_hashes = 0, [], ticks.summaries["match_hash"].tolist()
        for record, count in zip(records, counts, strict=True):
            is_reread = record.offset < announced.get(record.partition, 0)
            stored = leases[record.partition].ahead if is_reread else None
            is_one_match = len(set(match_hashes[first : first + count])) == 1
            match_id = is_one_match and self._accept_parsed(record, ticks.headers[first].squad.match_id, count)
            is_stored = bool(match_id and stored and stored.get(match_id, 0) > record.offset)
            if is_stored:
                routed.counts["skipped", "redelivered"] += count
            elif match_id:
                routed.add(record, range(count), [None] * count)
            else:
                contents = self._sort_contents(record, too_old=bool(too_old) and record in too_old)
                _take_contents(contents, record, stored, routed)
            taken.append(bool(match_id) and not is_stored)
            first += count
        routed.ticks = ticks if all(taken) else ticks.where(np.repeat(taken, counts))
        routed.counts.update({("skipped", reason): n for reason, n in self._raw.take_skips().items()})
        return routed

    def decode(self, record: Record) -> Sequence[Event | Erasure | Fault]:
        """Return a record's events. This never raises: what cannot be read is a `Fault` among its neighbours."""
        if record.kind in (MATCH_END, ERASURE, UNIT_ERASURE):
            return [_decode_marker(record)]
        if record.kind == UNREADABLE:
            reason = "The name of one of the record's headers is not UTF-8, as Kafka requires. Mend its producer."
            return [Fault(reason, None, FaultCode.MALFORMED, record.value)]
        try:
            return (self._clean if record.kind else self._raw).events(record.value)
        except LimitExceeded as error:
            return [error.fault]

    def warnings(self, now: float) -> list[str]:
        """Return the readers' recent warnings about the input."""
        for reader in (self._raw, self._clean):
            self._warnings |= {kind: (text, now) for kind, text in reader.warnings.items()}
            reader.warnings.clear()
        return [text for text, at in self._warnings.values() if now - at < WARNING_S]

    def _belongs(self, key: str, record: Record) -> bool:
        return self.partitions.of_record(key, record.first_arrived or record.arrived) == record.partition

    def _shed(
        self, records: Sequence[Record], announced: Mapping[int, int], cutoff: float, routed: Routed
    ) -> tuple[list[Record], set[Record]]:
        """Drop the old records that hold only this partition's ticks. Return the rest, and which of those are old.

        A stray is never shed, since the archive takes it only once it has been passed on.
        """
        kept, too_old = [], set()
        for record in records:
            if record.offset >= announced[record.partition] and record.arrived < cutoff and record.kind != RECORDING:
                match_ids = _match_ids_if_all_ticks(record.value)
                if match_ids and all(self._belongs(str(match_id), record) for match_id in set(match_ids)):
                    routed.counts["skipped", "shed"] += len(match_ids)
                    continue
                too_old.add(record)
            kept.append(record)
        return kept, too_old

    def _parse(self, records: Sequence[Record], too_old: set[Record]) -> tuple[TickBatch, list[int]]:
        texts = [b""] * len(records)
        for n, record in enumerate(records if self._topic == "ticks" else ()):
            reader = self._readers.get(record.kind)
            if reader and reader.may_parse_as_is(record.value) and not (too_old and record in too_old):
                texts[n] = record.value
        return self._parser.parse(texts)

    def _accept_parsed(self, record: Record, match_id: str, count: int) -> str | None:
        """Return the match of a record's parsed ticks, or None if the record must go through the reader after all."""
        is_wanted = self._belongs(match_id, record) and self._readers[record.kind].skip_sanity_check(match_id, count)
        return match_id if is_wanted else None

    def _sort_contents(self, record: Record, *, too_old: bool) -> _Contents:
        if self._topic == "history":
            return _Contents(dict(enumerate(_decode_history(record))))
        contents, strays = _Contents(), []
        for place, item in enumerate(self.decode(record)):
            if isinstance(item, Fault):
                contents.faults[place] = item
            elif isinstance(item, Erasure):
                self._route_erasure(item, record, contents)
            elif isinstance(item, EndEvent):
                self._route_end(place, item, record, contents)
            elif (kind := KIND_OF[type(item)]).topic != self._topic or not self._belongs(kind.key(item), record):
                strays.append(item)
            elif kind.sheddable and too_old:
                contents.shed += 1
            else:
                contents.events[place] = item
        if strays:
            self._forward(self._topics.pack(strays, RECORDING if record.kind == RECORDING else CLEAN), contents)
            contents.forwarded += len(strays)
        return contents

    def _forward(self, messages: Sequence[Message], contents: _Contents) -> None:
        for message in messages:
            is_ours = message.topic == self._topics.named(self._topic)
            partition = self.partitions.of(message.key.decode()) if message.key and is_ours else None
            contents.onward.append(message._replace(partition=partition))

    def _route_erasure(self, erasure: Erasure, record: Record, contents: _Contents) -> None:
        n, count = record.partition, self.partitions.count
        if record.kind == UNIT_ERASURE and self._topic == "ticks":
            if record.first_arrived:
                contents.events[0] = UnitErasure(erasure.player_id, lambda key: self.partitions.of(key) == n, n, count)
            else:  # their matches may be on any partition
                contents.onward += [self._topics.unit_erasure(erasure.player_id, each) for each in range(count)]
        elif self._topic == "matches" and self._belongs(erasure.player_id, record):
            contents.events[0] = erasure
        else:
            contents.forwarded += 1
            contents.onward.append(self._topics.erasure(erasure.player_id))

    def _route_end(self, place: int, end: EndEvent, record: Record, contents: _Contents) -> None:
        """Both topics hear of an end. A match's players may be on any partition, so each of those gets a marker."""
        if self._topic == "matches" and record.kind != MATCH_END:
            contents.onward += [self._topics.end_marker(end, "matches", n) for n in range(self.partitions.count)]
        elif self._topic == "matches" or self._belongs(end.match_id, record):
            contents.events[place] = end
        else:
            contents.forwarded += 1
            self._forward([self._topics.end_marker(end, "ticks")], contents)
        if not record.kind:  # a game's own producer has written to this topic alone
            contents.onward += [m for m in self._topics.pack([end]) if m.topic != self._topics.named(self._topic)]


def _take_contents(contents: _Contents, record: Record, stored: Mapping[str, int] | None, routed: Routed) -> None:
    """`stored` is given for a record that is read again: the offset that each key's stored state has reached."""
    events = contents.events
    if stored is not None:
        events = {n: event for n, event in events.items() if stored.get(key_of(event), 0) <= record.offset}
        routed.counts["skipped", "redelivered"] += len(contents.events) - len(events)
    elif contents.faults or contents.onward or contents.shed:
        first_arrived = record.first_arrived or record.arrived
        routed.faults += [(record, place, fault) for place, fault in contents.faults.items()]
        routed.onward += [(record, message._replace(first_arrived=first_arrived)) for message in contents.onward]
        routed.counts.update({("skipped", "shed"): contents.shed, ("skipped", "forwarded"): contents.forwarded})
    routed.add(record, list(events), list(events.values()))


def _decode_marker(record: Record) -> EndEvent | Erasure | Fault:
    try:
        ids = msgspec.json.decode(record.value, type=dict[str, str])
        if record.kind == MATCH_END:
            return EndEvent(ids["match_id"], ids.get("round"), ids.get("winner"))
        return Erasure(ids["player_id"], record.first_arrived or record.arrived)
    except (ValueError, KeyError):
        reason = "The record has a marker's header but does not name a match or a player."
        return Fault(reason, None, FaultCode.MALFORMED, record.value)


def _decode_history(record: Record) -> list[Any]:
    try:
        return decode_history(record.value)
    except ValueError as error:
        log.error("a record is not history", extra={"offset": record.offset, "cause": str(error)})
        return []


class _UnreadTick(msgspec.Struct, gc=False):
    match_id: str | int
    units: msgspec.Raw
    type: Literal["tick"] = "tick"


_decode_unread = msgspec.json.Decoder(list[_UnreadTick] | _UnreadTick).decode


def _match_ids_if_all_ticks(value: bytes) -> list[str | int]:
    """Shedding must be much quicker than labelling, so the units are left unread."""
    try:
        found = _decode_unread(value)
    except (ValueError, RecursionError):
        return []
    ticks = found if isinstance(found, list) else [found]
    return [tick.match_id for tick in ticks] if all(bytes(tick.units)[:2] == b"[{" for tick in ticks) else []
