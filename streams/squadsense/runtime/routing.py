"""What a record holds: events for this partition, events that belong elsewhere, faults, or ticks too old to label."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeGuard

import msgspec

from squadsense.events import Fault, FaultCode, LimitExceeded
from squadsense.events.history import decode_history
from squadsense.events.kinds import KIND_OF, Erasure, UnitErasure
from squadsense.events.packing import PackedTick
from squadsense.events.skimming import Skimmer
from squadsense.records import CLEAN, ERASURE, MATCH_END, RECORDING, UNIT_ERASURE, UNREADABLE, Message, Record
from squadsense.runtime.topics import Topics, partition_of
from squadsense.settings import AS_CLEAN, ReadingQuery, Settings
from squadsense.stages.base import Input
from squadsense_models.events.schema import EndEvent, Event

log = logging.getLogger(__name__)

FRESH_S = 0.5
WARNING_S = 600


@dataclass(slots=True)
class Routed:
    events: dict[int, Input]
    """By their places in the record."""
    faults: list[tuple[int, Fault]]
    onward: list[Message]
    strays: int = 0
    shed: int = 0


class Router:
    """A match or player has one writer, so an event that was wrongly keyed is passed on to that worker."""

    def __init__(self, settings: Settings, topic: str, *, skims: bool = False) -> None:
        self._topic = topic
        self._topics = Topics.under(settings.prefix)
        self._raw = settings.reader()
        self._clean = settings.reader(**ReadingQuery.parse(AS_CLEAN).options())
        self._skimmer = Skimmer(settings.limits) if skims else None
        self._skimmed_for = {None: self._raw, CLEAN: self._clean, RECORDING: self._clean}
        self._doubted: dict[str, tuple[str, float]] = {}
        self._patience_s = settings.shed_after_s
        self._last_shed_at = -math.inf

    def take_skips(self) -> dict[str, int]:
        return self._raw.take_skips()

    def warnings(self, now: float) -> list[str]:
        """The readers' recent doubts, so that one about input that has been mended goes away."""
        for reader in (self._raw, self._clean):
            self._doubted |= {kind: (text, now) for kind, text in reader.warnings.items()}
            reader.warnings.clear()
        return [text for text, at in self._doubted.values() if now - at < WARNING_S]

    def decode(self, record: Record) -> Sequence[Event | Erasure | Fault]:
        """Never raises: what cannot be read is a `Fault` among its neighbours."""
        if record.kind in (MATCH_END, ERASURE, UNIT_ERASURE):
            return [_marker(record)]
        if record.kind == UNREADABLE:
            reason = "The name of one of the record's headers is not UTF-8, as Kafka requires. Mend its producer."
            return [Fault(reason, None, FaultCode.MALFORMED, record.value)]
        try:
            return (self._clean if record.kind else self._raw).events(record.value)
        except LimitExceeded as error:
            return [error.fault]

    def shed_whole(self, record: Record, now: float) -> int:
        """How many ticks a record holds, if it is too old and holds nothing else. Otherwise it is for `route`."""
        ticks = _count_if_all_ticks(record.value) if self._is_too_old(record, now) else 0
        if ticks:
            self._last_shed_at = now
        return ticks

    def skim(self, records: Sequence[Record]) -> Sequence[Sequence[PackedTick]]:
        """For `route`: the ticks of each record that holds nothing but clean ones."""
        if self._skimmer is None or not records:
            return [()] * len(records)
        return self._skimmer.skim([record.value if self._may_skim(record) else b"" for record in records])

    def route(self, record: Record, skimmed: Sequence[PackedTick], partitions: int, shed_at: float | None) -> Routed:
        """`shed_at` is the time, given by a worker that is behind."""
        too_old = shed_at is not None and self._is_too_old(record, shed_at)
        if skimmed and not too_old and self._will_do(skimmed, record, partitions):
            return Routed(dict(enumerate(skimmed)), [], [])
        routed, items = Routed({}, [], []), self.decode(record)
        if not too_old and self._all_belong(items, record.partition, partitions):
            routed.events = dict(enumerate(items))
        else:
            self._route_each(items, record, partitions, too_old, routed)
        if routed.shed and shed_at is not None:
            self._last_shed_at = shed_at
        return routed

    def _route_each(
        self, items: Sequence[Event | Erasure | Fault], record: Record, partitions: int, too_old: bool, routed: Routed
    ) -> None:
        strays: list[Event] = []
        for place, item in enumerate(items):
            if isinstance(item, Fault):
                routed.faults.append((place, item))
            elif isinstance(item, Erasure):
                self._route_erasure(item, record, partitions, routed)
            elif (kind := KIND_OF[type(item)]).sheddable and too_old:
                routed.shed += 1
            elif isinstance(item, EndEvent):
                self._route_end(place, item, record, partitions, routed)
            elif kind.topic == self._topic and partition_of(kind.key(item), partitions) == record.partition:
                routed.events[place] = item
            else:
                strays.append(item)
        if strays or routed.onward:
            routed.strays += len(strays)
            onward = routed.onward + self._topics.pack(strays, RECORDING if record.kind == RECORDING else CLEAN)
            routed.onward = [m._replace(first_arrived=record.first_arrived or record.arrived) for m in onward]

    def overhear(self, record: Record, skimmed: Sequence[PackedTick], partitions: int) -> list[Input]:
        """For a sink: what belongs here. The stage that the rest is meant for rejects it, or passes it on."""
        if self._topic != "history":
            return list(self.route(record, skimmed, partitions, None).events.values())
        try:
            return decode_history(record.value)
        except ValueError as error:
            log.error("a record is not history", extra={"offset": record.offset, "cause": str(error)})
            return []

    def _may_skim(self, record: Record) -> bool:
        reader = self._skimmed_for.get(record.kind)
        return bool(reader and reader.may_skim(record.value))

    def _will_do(self, skimmed: Sequence[PackedTick], record: Record, partitions: int) -> bool:
        match_id, *others = {tick.outline.squad.match_id for tick in skimmed}
        belongs = not others and partition_of(match_id, partitions) == record.partition
        return belongs and self._skimmed_for[record.kind].skip_sanity_check(match_id, len(skimmed))

    def _all_belong(self, items: Sequence[Input | Fault], partition: int, partitions: int) -> TypeGuard[list[Input]]:
        """Nearly every record holds events of one type and one key, which is quicker to ask of all than of each."""
        types = set(map(type, items))
        kind = KIND_OF.get(types.pop()) if len(types) == 1 else None
        if kind is None or kind.topic != self._topic or kind.broadcast:
            return False
        keys = set(map(kind.key, items))
        return len(keys) == 1 and partition_of(keys.pop(), partitions) == partition

    def _is_too_old(self, record: Record, now: float) -> bool:
        """A backlog is worked through if it is short. Once it is not, only fresh ticks count until the rush is over."""
        in_a_rush = now - self._last_shed_at < self._patience_s
        allowed_s = min(FRESH_S, self._patience_s) if in_a_rush else self._patience_s
        return now - record.arrived > allowed_s and record.kind != RECORDING

    def _route_erasure(self, erasure: Erasure, record: Record, partitions: int, routed: Routed) -> None:
        if record.kind == UNIT_ERASURE and self._topic == "ticks":
            if record.first_arrived:
                n = record.partition
                routed.events[0] = UnitErasure(
                    erasure.player_id, lambda key: partition_of(key, partitions) == n, n, partitions
                )
            else:  # their matches may be on any partition
                routed.onward += [self._topics.unit_erasure(erasure.player_id, n) for n in range(partitions)]
        elif self._topic == "matches" and partition_of(erasure.player_id, partitions) == record.partition:
            routed.events[0] = erasure
        else:
            routed.strays += 1
            routed.onward.append(self._topics.erasure(erasure.player_id))

    def _route_end(self, place: int, end: EndEvent, record: Record, partitions: int, routed: Routed) -> None:
        """Both topics hear of an end. A match's players may be on any partition, so each of those gets a marker."""
        if self._topic == "matches" and record.kind != MATCH_END:
            routed.onward += [self._topics.end_marker(end, "matches", n) for n in range(partitions)]
        elif self._topic == "matches" or partition_of(end.match_id, partitions) == record.partition:
            routed.events[place] = end
        else:
            routed.strays += 1
            routed.onward.append(self._topics.end_marker(end, "ticks"))
        if not record.kind:  # a game's own producer has written to this topic alone
            routed.onward += [m for m in self._topics.pack([end]) if m.topic != self._topics.named(self._topic)]


def _marker(record: Record) -> EndEvent | Erasure | Fault:
    try:
        ids = msgspec.json.decode(record.value, type=dict[str, str])
        if record.kind == MATCH_END:
            return EndEvent(ids["match_id"], ids.get("round"), ids.get("winner"))
        return Erasure(ids["player_id"], record.first_arrived or record.arrived)
    except (ValueError, KeyError):
        reason = "The record has a marker's header but does not name a match or a player."
        return Fault(reason, None, FaultCode.MALFORMED, record.value)


class _TickOutline(msgspec.Struct, gc=False):
    units: msgspec.Raw
    type: Literal["tick"] = "tick"


_outline = msgspec.json.Decoder(list[_TickOutline] | _TickOutline).decode


def _count_if_all_ticks(value: bytes) -> int:
    """Shedding must be much quicker than labelling, so the units are left unread."""
    try:
        outlines = _outline(value)
    except (ValueError, RecursionError):
        return 0
    outlines = outlines if isinstance(outlines, list) else [outlines]
    for outline in outlines:
        if bytes(outline.units)[:2] != b"[{":
            return 0
    return len(outlines)
