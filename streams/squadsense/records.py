"""What travels on a topic, and a place in one."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

# What a record holds is in a header, where no game's payload can imitate it.
KIND = "squadsense-kind"
CLEAN = b"clean"  # events that have been read once: in metres, whatever the workers' profile
RECORDING = b"recording"  # clean events from a file, which are never too old to be worth a label
MATCH_END = b"match-end"
ERASURE = b"erasure"
UNIT_ERASURE = b"unit-erasure"  # on the ticks topic. It takes effect once it has been passed on to every partition.
HISTORY = b"history"
UNREADABLE = b"unreadable"  # given on reading, to a record with a header whose name is not UTF-8

FIRST_ARRIVED = "squadsense-first-arrived"  # on a record that was passed on from the wrong partition


class Message(NamedTuple):
    """A record on its way to a topic. Its key chooses its partition, unless `partition` is given."""

    topic: str
    key: bytes | None
    value: bytes
    kind: bytes | None = None
    partition: int | None = None
    first_arrived: float | None = None

    @property
    def headers(self) -> list[tuple[str, bytes]]:
        headers = [(KIND, self.kind)] if self.kind else []
        if self.first_arrived:
            headers.append((FIRST_ARRIVED, repr(self.first_arrived).encode()))
        return headers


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
        """Make a record from Kafka's fields, keeping only squadsense's own headers."""
        if not headers:
            return cls(partition, offset, arrived, value or b"")
        named, first_arrived = dict(headers), None
        if FIRST_ARRIVED in named:
            with suppress(TypeError, ValueError):
                first_arrived = float(named[FIRST_ARRIVED])
        return cls(partition, offset, arrived, value or b"", named.get(KIND), first_arrived)


class Fetch(NamedTuple):
    """A batch of records, the next offset in each of the worker's partitions, and how many more records wait."""

    records: Sequence[Record]
    ends: Mapping[int, int]
    waiting: int = 0


class Position(NamedTuple):
    """A place in a partition: the offset of the next record, and the latest timestamp before it.

    A topic that was deleted and made again has the same name and offsets, but another id. Format 1 stored no id.
    """

    topic_id: str | None
    offset: int
    arrived: float = 0.0

    def leads_to(self, other: "Position") -> bool:
        """Return whether reading on from here comes to `other`."""
        return self.topic_id in (None, other.topic_id) and self.offset <= other.offset
