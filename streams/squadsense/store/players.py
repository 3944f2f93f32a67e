"""What is kept beside a player's model for a while: their alerts. And the erasure of all that is theirs."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import msgspec

from squadsense.alerts.players import PlayerWatch
from squadsense.events.outgoing import AlertEvent
from squadsense.store import feeds
from squadsense.store.connection import Store
from squadsense.store.write import Write

ERASED_TTL_S = 7 * 24 * 3600
WATCH_TTL_S = 30 * 24 * 3600

_decode_watch = msgspec.msgpack.Decoder(PlayerWatch).decode


class Firing(NamedTuple):
    """The alerts that a player's latest result raised, while they have not cleared."""

    player_id: str
    match_id: str
    raised_at: float
    alerts: list[AlertEvent]


def read_watches(store: Store, player_ids: Collection[str]) -> dict[str, PlayerWatch]:
    stored, watches = store.redis.mget(list(map(store.keys.watch, player_ids))) if player_ids else [], {}
    for player_id, data in zip(player_ids, stored, strict=True):
        if data:
            with suppress(ValueError):  # a damaged one costs a streak at most, and is written over
                watches[player_id] = _decode_watch(data)
    return watches


def save_watch(write: Write, player_id: str, watch: PlayerWatch) -> None:
    write.add("SETEX", write.keys.watch(player_id), WATCH_TTL_S, msgspec.msgpack.encode(watch))


def read_firing(store: Store) -> list[Firing]:
    """The oldest first."""
    stored = (msgspec.json.decode(data, type=Firing) for data in store.redis.hvals(store.keys.firing))
    return sorted(stored, key=lambda firing: firing.raised_at)


def save_firing(write: Write, player_id: str, firing: Firing | None) -> None:
    if firing:
        write.add("HSET", write.keys.firing, player_id, msgspec.json.encode(firing))
    else:
        write.add("HDEL", write.keys.firing, player_id)


def erased_at(store: Store, player_ids: Collection[str]) -> dict[str, float]:
    stored = store.redis.mget(list(map(store.keys.erased, player_ids))) if player_ids else []
    return {id_: float(arrived) for id_, arrived in zip(player_ids, stored, strict=True) if arrived}


def erase(write: Write, player_id: str, arrived: float) -> None:
    keys = write.keys
    feeds.erase_player(write, player_id)
    own = (keys.player(player_id), keys.watch(player_id))
    write.add("DEL", *own, *map(keys.set_aside, (*own, keys.played(player_id))))
    write.add("SETEX", keys.erased(player_id), ERASED_TTL_S, arrived)
    write.add("SREM", keys.pending, player_id)
