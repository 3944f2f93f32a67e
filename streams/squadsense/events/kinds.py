"""The table of event types. A new type is a class in the schema and a line here."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, ResultEvent, Schema, TickEvent
from squadsense_models.records import MatchResult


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


def key_of(event: Event | Erasure | UnitErasure) -> str:
    return event.player_id if isinstance(event, Erasure | UnitErasure) else KIND_OF[type(event)].key(event)
