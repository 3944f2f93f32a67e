"""What travels on the topics: records, positions among them, and the table of event types.

A new type of event is a class in the schema and a line in `KINDS`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec

from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, ResultEvent, Schema, TickEvent
from squadsense_models.records import MatchResult

# What a record holds is in a header, where no game's payload can imitate it.
KIND = "squadsense-kind"
CLEAN = b"clean"  # events that have been read once: in metres, whatever the workers' profile
RECORDING = b"recording"  # clean events from a file, which are never too old to be worth a label
RESENT = b"resent"  # the same, once rejected, so a player in them may have been erased since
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


class Record(msgspec.Struct, frozen=True, gc=False):
    """A record as it came off a topic. `arrived` is the broker's timestamp, in Unix seconds."""

    partition: int
    offset: int
    arrived: float
    value: bytes
    kind: bytes | None = None
    first_arrived: float | None = None
    key: bytes | None = None
    """Empty if it has none, and None if that is not known."""

    @classmethod
    def of(
        cls,
        partition: int,
        offset: int,
        arrived: float,
        value: bytes | None,
        headers: Iterable[tuple[str, bytes]] | None,
        key: bytes | None = None,
    ) -> "Record":
        """Make a record from Kafka's fields, keeping only squadsense's own headers."""
        if not headers:
            return cls(partition, offset, arrived, value or b"", None, None, key)
        named, first_arrived = dict(headers), None
        if FIRST_ARRIVED in named:
            with suppress(TypeError, ValueError):
                first_arrived = float(named[FIRST_ARRIVED])
        return cls(partition, offset, arrived, value or b"", named.get(KIND), first_arrived, key)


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


class Kind(NamedTuple):
    tag: str
    schema: type[Schema]
    topic: Literal["ticks", "matches"]
    key: Callable[[Any], str]
    """Gives an event's Kafka key."""
    sheddable: bool = False
    """A worker that is behind may skip it, because a newer one will take its place."""
    broadcast: bool = False
    """It also goes to every partition of the matches topic, since a match's players may be on any."""


class Erasure(NamedTuple):
    """A request to erase a player, and when it reached Kafka. It comes by its own route, never in a game's payload."""

    player_id: str
    arrived: float


class UnitErasure(NamedTuple):
    """The same request, for the player as a unit of the matches that `covers` picks: those of one partition."""

    player_id: str
    covers: Callable[[str], bool]
    partition: int = 0
    partitions: int = 1


_match, _player = attrgetter("match_id"), attrgetter("player_id")

KINDS = (
    Kind("tick", TickEvent, "ticks", _match, sheddable=True),
    Kind("position", PositionEvent, "ticks", _match, sheddable=True),
    Kind("result", ResultEvent, "matches", _player),
    Kind("combat", CombatEvent, "ticks", _match),
    Kind("end", EndEvent, "ticks", _match, broadcast=True),
)

KIND_TAGGED = {kind.tag: kind for kind in KINDS}
KIND_OF: dict[type, Kind] = {kind.schema: kind for kind in KINDS} | {MatchResult: KIND_TAGGED["result"]}
"""By an event's class. A result, once checked, is the styles model's own `MatchResult`."""


def nth_match_id(match_id: str, n: int) -> str:
    """Return the archive's id for the nth match to which a game has given one id."""
    return f"{match_id}~{n}" if n > 1 else match_id


def key_of(event: Event | Erasure | UnitErasure) -> str:
    return event.player_id if isinstance(event, Erasure | UnitErasure) else KIND_OF[type(event)].key(event)
