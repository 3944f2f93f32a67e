"""Live squads, kept so that another worker can carry them on and the gateway can show them."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from squadsense.alerts.squads import SquadWatch
from squadsense.events.outgoing import to_json
from squadsense.steps.formations import LiveSquad
from squadsense.store.connection import Store
from squadsense.store.write import Write
from squadsense_models.formations.tick import Squad, Tick


class _Stored(msgspec.Struct, array_like=True, gc=False):
    squad: Squad
    ts: float
    unit_ids: tuple[str, ...]
    xz: bytes
    confidence: float
    watch: SquadWatch
    window: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Stored).decode


def save_squads(write: Write, match_id: str, squads: Iterable[LiveSquad]) -> None:
    """Store some of a match's squads, each with the model's snapshot of its window."""
    fields: list[bytes] = []
    for live in squads:
        tick = live.tick
        stored = _Stored(
            tick.squad, tick.ts, tick.unit_ids, tick.xz.tobytes(), live.confidence, live.watch, live.window
        )
        fields += (_field(tick.squad), _encode(stored))
    write.add_each("HSET", write.keys.squads(match_id), fields)


def drop_squad(write: Write, squad: Squad) -> None:
    write.add("HDEL", write.keys.squads(squad.match_id), _field(squad))


def open_match(write: Write, match_id: str, now: float) -> None:
    write.add("ZADD", write.keys.matches, now, match_id)


def close_match(write: Write, match_id: str) -> None:
    write.add("ZREM", write.keys.matches, match_id)


def live_matches(store: Store, limit: int | None = None) -> list[str]:
    """The newest first."""
    return [id_.decode() for id_ in store.redis.zrevrange(store.keys.matches, 0, limit - 1 if limit else -1)]


def read_squads(store: Store, match_ids: Sequence[str]) -> Iterator[LiveSquad]:
    pipeline = store.redis.pipeline(transaction=False)
    for match_id in match_ids:
        pipeline.hvals(store.keys.squads(match_id))
    for match in pipeline.execute():
        for stored in map(_decode, match):
            tick = Tick(stored.squad, stored.ts, stored.unit_ids, np.frombuffer(stored.xz).reshape(-1, 2))
            yield LiveSquad(tick, stored.confidence, stored.watch, stored.window)


def _field(squad: Squad) -> bytes:
    return to_json((squad.team, squad.squad_id))
