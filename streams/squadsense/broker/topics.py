"""The topics, and which topic and key each event belongs under."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import orjson
from aiokafka.partitioner import murmur2

from squadsense.events import Incoming, encode
from squadsense.events.outgoing import AlertEvent, Outgoing, RejectedEvent, to_json
from squadsense_models.formations.tick import Tick

T = TypeVar("T")

# What a record holds is in a header, where no game's payload can imitate it.
KIND = "squadsense-kind"
CLEAN = b"clean"  # events that have been read once: in metres, whatever the workers' profile
RECORDING = b"recording"  # clean events from a file, which are never too old to be worth a label
MATCH_END = b"match-end"
ERASURE = b"erasure"

FIRST_ARRIVED = "squadsense-first-arrived"  # on a record that was passed on from the wrong partition

JOBS = ("styles", "formations")

# With the largest event on top, a packed record stays under Kafka's default limit of 1 MB.
PACK_BYTES = 256 * 1024


class Message(NamedTuple):
    """A record on its way to a topic. Unless `partition` says otherwise, its key places it."""

    topic: str
    key: bytes | None
    value: bytes
    kind: bytes | None = None
    partition: int | None = None
    first_arrived: float | None = None

    @property
    def headers(self) -> list[tuple[str, bytes]]:
        headers = {KIND: self.kind, FIRST_ARRIVED: self.first_arrived and repr(self.first_arrived).encode()}
        return [(name, value) for name, value in headers.items() if value]


class Record(NamedTuple):
    """A record as it came off a topic. `arrived` is the broker's timestamp, in Unix seconds."""

    partition: int
    offset: int
    arrived: float
    value: bytes
    kind: bytes | None = None
    first_arrived: float | None = None

    @classmethod
    def of(
        cls,
        partition: int,
        offset: int,
        arrived: float,
        value: bytes | None,
        headers: Iterable[tuple[str, bytes]] | None,
    ) -> "Record":
        named, first_arrived = dict(headers or ()), None
        if FIRST_ARRIVED in named:
            with suppress(TypeError, ValueError):
                first_arrived = float(named[FIRST_ARRIVED])
        return cls(partition, offset, arrived, value or b"", named.get(KIND), first_arrived)

    def is_from_before(self, moment: float | None) -> bool:
        """Whether this was passed on from a record that had arrived by then."""
        return moment is not None and self.first_arrived is not None and self.first_arrived <= moment


@dataclass(frozen=True)
class Topics:
    matches: str
    ticks: str
    labels: str
    alerts: str
    rejected: str

    @classmethod
    def under(cls, prefix: str) -> "Topics":
        return cls(*(f"{prefix}.{name}" for name in ("matches", "ticks", "labels", "alerts", "rejected")))

    def read_by(self, job: str) -> str:
        return self.matches if job == "styles" else self.ticks

    def place(self, event: Incoming) -> tuple[str, str]:
        """The topic and key of an incoming event."""
        return (self.ticks, event.squad.match_id) if isinstance(event, Tick) else (self.matches, event.player_id)

    def pack(self, events: Iterable[Incoming], kind: bytes = CLEAN) -> list[Message]:
        """A record for each result, and one for all of a match's ticks: a consumer pays by the record."""
        messages = []
        ticks: dict[str, list[bytes]] = defaultdict(list)
        for event in events:
            if isinstance(event, Tick):
                ticks[event.squad.match_id].append(encode(event))
            else:
                messages.append(Message(self.matches, event.player_id.encode(), encode(event), kind))
        for match_id, encoded in ticks.items():
            for run in cut_by_size(encoded, len, PACK_BYTES):
                value = run[0] if len(run) == 1 else b"[%b]" % b",".join(run)
                messages.append(Message(self.ticks, match_id.encode(), value, kind))
        return messages

    def outgoing(self, event: Outgoing) -> Message:
        value = to_json(event)
        if isinstance(event, RejectedEvent):
            return Message(self.rejected, None, value)
        if isinstance(event, AlertEvent):
            key = event.subject.get("match_id") or event.subject["style_id"]
            return Message(self.alerts, key.encode(), value)
        return Message(self.labels, event.match_id.encode(), value)

    def match_end(self, match_id: str, result_partitions: int) -> list[Message]:
        """A match's players may be on any partition of the results, so each of those hears of its end."""
        key, value = match_id.encode(), orjson.dumps({"match_id": match_id})
        everywhere = (Message(self.matches, key, value, MATCH_END, n) for n in range(result_partitions))
        return [Message(self.ticks, key, value, MATCH_END), *everywhere]

    def erasure(self, player_id: str) -> Message:
        return Message(self.matches, player_id.encode(), orjson.dumps({"player_id": player_id}), ERASURE)


def group_of(prefix: str, job: str) -> str:
    return f"{prefix}.{job}"


@lru_cache(maxsize=65_536)
def partition_of(key: str, partitions: int) -> int:
    """Where Kafka's Java and Python clients put this key."""
    return int(murmur2(key.encode()) & 0x7FFFFFFF) % partitions


def cut_by_size(items: Sequence[T], size_of: Callable[[T], int], budget: int) -> Iterator[Sequence[T]]:
    """Runs of items, each ending with the item that fills the budget."""
    start = size = 0
    for end, item in enumerate(items, 1):
        size += size_of(item)
        if size >= budget or end == len(items):
            yield items[start:end]
            start, size = end, 0
