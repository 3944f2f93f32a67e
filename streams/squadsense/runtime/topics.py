"""The topics, and which topic and key each event belongs under."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import orjson
from aiokafka.partitioner import murmur2

from squadsense.events import encode
from squadsense.events.outputs import AlertEvent, History, Outgoing, RejectedEvent, to_json
from squadsense.records import CLEAN, ERASURE, HISTORY, KIND_OF, KIND_TAGGED, MATCH_END, UNIT_ERASURE, Message
from squadsense_models.events.schema import EndEvent, Event, PositionEvent, TickEvent
from squadsense_models.ticks import Tick

T = TypeVar("T")

# With the largest event on top, a packed record stays under Kafka's default limit of 1 MB.
PACK_BYTES = 256 * 1024


@dataclass(frozen=True)
class Topics:
    """The names of one prefix's topics, and the messages that go on them."""

    matches: str
    ticks: str
    labels: str
    alerts: str
    rejected: str

    @classmethod
    def under(cls, prefix: str) -> "Topics":
        return cls(*(f"{prefix}.{name}" for name in ("matches", "ticks", "labels", "alerts", "rejected")))

    @property
    def history(self) -> str:
        """The archive's topic, of one partition. It is not a field, because all else works without it."""
        return self.ticks.removesuffix("ticks") + "history"

    def named(self, name: str) -> str:
        """Return the full name of a topic, given its short one, such as "ticks"."""
        return str(getattr(self, name))

    def pack(
        self, events: Iterable[Event | Tick], kind: bytes = CLEAN, encoded: Iterable[bytes] | None = None
    ) -> list[Message]:
        """Make a message for each result, and one for all of a match's other events, since each record has a cost.

        `encoded` gives each event's clean form, where the caller has it already.
        """
        messages = []
        by_match: dict[str, list[bytes]] = defaultdict(list)
        pairs = ((event, encode(event)) for event in events) if encoded is None else zip(events, encoded, strict=True)
        for event, value in pairs:
            if type(event) is TickEvent or type(event) is PositionEvent:  # nearly all are
                by_match[event.match_id].append(value)
                continue
            of_kind = KIND_OF.get(type(event), KIND_TAGGED["tick"])
            key = event.squad.match_id if isinstance(event, Tick) else of_kind.key(event)
            if of_kind.topic == "ticks":
                by_match[key].append(value)
            if of_kind.topic == "matches" or of_kind.broadcast:
                messages.append(Message(self.matches, key.encode(), value, kind))
        return messages + self.pack_by_match(by_match, kind)

    def pack_by_match(self, by_match: Mapping[str, list[bytes]], kind: bytes) -> list[Message]:
        """Make the messages for the ticks topic, given each match's events in the clean form."""
        messages = []
        for match_id, values in by_match.items():
            for run in [values] if sum(map(len, values)) < PACK_BYTES else cut_by_size(values, len, PACK_BYTES):
                value = run[0] if len(run) == 1 else b"[%b]" % b",".join(run)
                messages.append(Message(self.ticks, match_id.encode(), value, kind))
        return messages

    def outgoing(self, event: Outgoing) -> Message:
        """Make the message for a label, an alert or a rejection."""
        value = to_json(event)
        if isinstance(event, RejectedEvent):
            return Message(self.rejected, None, value)
        if isinstance(event, AlertEvent):
            key = event.subject.get("match_id") or event.subject["style_id"]
            return Message(self.alerts, key.encode(), value)
        return Message(self.labels, event.match_id.encode(), value)

    def encode_history(self, rows: Sequence[History]) -> list[Message]:
        """Pack archive rows into messages for the history topic."""
        runs = cut_by_size(list(map(to_json, rows)), len, PACK_BYTES // 4)
        return [Message(self.history, None, b"\n".join(run), HISTORY, 0) for run in runs]

    def end_marker(self, end: EndEvent, topic: str, partition: int | None = None) -> Message:
        """Make the message for a match's end, marked so that no worker passes it on again."""
        return Message(self.named(topic), end.match_id.encode(), encode(end), MATCH_END, partition)

    def erasure(self, player_id: str) -> Message:
        """Make the message that erases a player from the styles."""
        return Message(self.matches, player_id.encode(), orjson.dumps({"player_id": player_id}), ERASURE)

    def unit_erasure(self, player_id: str, partition: int | None = None) -> Message:
        """Make the message that erases a player's units from the live matches and the archive."""
        return self.erasure(player_id)._replace(topic=self.ticks, kind=UNIT_ERASURE, partition=partition)


def group_of(prefix: str, stage: str) -> str:
    """Return the name of a stage's consumer group."""
    return f"{prefix}.{stage}"


@lru_cache(maxsize=65_536)
def partition_of(key: str, partitions: int) -> int:
    """Return the partition in which Kafka's Java and Python clients put this key."""
    return int(murmur2(key.encode()) & 0x7FFFFFFF) % partitions


def cut_by_size(items: Sequence[T], size_of: Callable[[T], int], budget: int) -> Iterator[Sequence[T]]:
    """Cut items into runs, each of which ends with the item that fills the budget."""
    start = size = 0
    for end, item in enumerate(items, 1):
        size += size_of(item)
        if size >= budget or end == len(items):
            yield items[start:end]
            start, size = end, 0
