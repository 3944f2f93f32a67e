"""Erase a player from Redis, and remember it, so that nothing from before can bring them back."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from squadsense.events.outputs import style_event_id, to_json
from squadsense.store.connection import Store
from squadsense.store.feeds import FIELD, INDEX_TTL_S
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import CombatEvent, Event, PositionEvent, TickEvent
from squadsense_models.ticks import without_leader

if TYPE_CHECKING:
    from squadsense_models.styles import StyleModel

OLDEST_FEEDS = 20
"""These are searched whatever their age, beside all that reach back further than the players' indexes."""

# XDEL and MAXLEN only mark an entry, and a dump still has its bytes. So the stream is copied without the entries that
# are named, keeping its ids, its expiry and each webhook's place.
REWRITE_STREAM = """
local key, copy, call, gone = KEYS[1], KEYS[2], redis.call, {}
if call('EXISTS', key) == 0 then return end
local function fields(list) local t = {} for i = 1, #list, 2 do t[list[i]] = list[i + 1] end return t end
for _, id in ipairs(ARGV) do gone[id] = true end
local stream, ttl = fields(call('XINFO', 'STREAM', key)), call('PTTL', key)
call('DEL', copy)
call('XADD', copy, 'MAXLEN', 0, '0-1', 'to', 'make it')
for _, entry in ipairs(call('XRANGE', key, '-', '+')) do
    if not gone[entry[1]] then call('XADD', copy, entry[1], unpack(entry[2])) end
end
if stream['entries-added'] > 0 then
    call('XSETID', copy, stream['last-generated-id'], 'ENTRIESADDED', stream['entries-added'])
end
for _, group in ipairs(call('XINFO', 'GROUPS', key)) do
    group = fields(group)
    call('XGROUP', 'CREATE', copy, group.name, group['last-delivered-id'])
    for _, sent in ipairs(call('XPENDING', key, group.name, '-', '+', group.pending + 1)) do
        call('XCLAIM', copy, group.name, sent[2], 0, sent[1], 'IDLE', sent[3], 'FORCE', 'JUSTID')
    end
end
call('RENAME', copy, key)
if ttl > 0 then call('PEXPIRE', key, ttl) end
"""


def erase_player(transaction: Transaction, player_id: str) -> None:
    """Delete every event that names a player, from the feeds, the alerts and the kept outputs, and every rejection."""
    keys, store, index = transaction.keys, transaction.store, transaction.keys.player_matches(player_id)
    match_ids = _read_index(store, index)
    _delete_events(store, {*match_ids, *_oldest_feeds(store)}, player_id)
    transaction.add("DEL", keys.rejected)  # any reason may quote their name, or their id cut short or escaped
    for match_id in match_ids:
        transaction.add("DEL", keys.output(style_event_id(match_id, player_id)))
    transaction.add("DEL", index)
    transaction.add("SET", keys.last_erasure, time.time())


def erase_unit(transaction: Transaction, unit_id: str, covers: Callable[[str], bool], live: Iterable[str]) -> None:
    """Delete the events that name a unit of the matches that `covers` picks. `live` are those that have it now."""
    index = transaction.keys.unit_matches(unit_id)
    indexed = list(filter(covers, _read_index(transaction.store, index)))
    if match_ids := {*indexed, *live}:
        _delete_events(transaction.store, match_ids, unit_id, as_player=False)
    transaction.add_each("ZREM", index, indexed)


def erased_at(store: Store, player_ids: Collection[str]) -> dict[str, float]:
    """Return when each player's latest erasure arrived, for those who have had one."""
    stored = store.redis.mget(list(map(store.keys.erased, player_ids))) if player_ids else []
    return {id_: float(arrived) for id_, arrived in zip(player_ids, stored, strict=True) if arrived}


def read_markers(store: Store) -> dict[str, float]:
    """Return when each erasure arrived, by the hash of its player's id."""
    markers, stem = dict[str, float](), store.keys.erased_stem
    for keys, _ in store.scan(f"{stem}*"):
        times = store.redis.mget(keys) if keys else []
        markers |= {key.removeprefix(stem): float(at) for key, at in zip(keys, times, strict=True) if at}
    return markers


def reconcile_markers(store: Store, model: "StyleModel", known: Mapping[str, float]) -> None:
    """Take out of a model the players whose erasure is not among those `known` to it, and give Redis those that are."""
    markers, pipeline = read_markers(store), store.redis.pipeline(transaction=False)
    for player_id in list(model.players):
        if markers.get(name := marker_of(store, player_id), 0) > known.get(name, 0):
            model.forget(player_id)
    for name, arrived in known.items():
        pipeline.set(store.keys.erased_stem + name, max(arrived, markers.get(name, 0)))
    pipeline.execute()


def marker_of(store: Store, player_id: str) -> str:
    return store.keys.erased(player_id).removeprefix(store.keys.erased_stem)


def without_erased(store: Store, events: Iterable[Event], arrived: float) -> list[Event]:
    """Return events that first came at some time, without the players who have been erased since."""
    kept = []
    for event in events:
        leader = getattr(getattr(event, "order", None), "leader", "")
        ids = [getattr(event, name, None) for name in ("player_id", "attacker", "victim")]
        ids += [leader, *(unit.id for unit in getattr(event, "units", ()))]
        gone = {id_ for id_, at in erased_at(store, list(filter(None, ids))).items() if at >= arrived}
        if isinstance(event, TickEvent | PositionEvent) and leader in gone:
            event.order = without_leader(event.order, leader)
        if isinstance(event, TickEvent):
            event.units = [unit for unit in event.units if unit.id not in gone]
        elif isinstance(event, CombatEvent):
            event.attacker, event.victim = (None if id_ in gone else id_ for id_ in (event.attacker, event.victim))
        if getattr(event, "player_id", None) not in gone:
            kept.append(event)
    return kept


def _read_index(store: Store, index: str) -> list[str]:
    return [match_id.decode() for match_id in store.redis.zrange(index, 0, -1)]


def _oldest_feeds(store: Store) -> list[str]:
    match_ids, pipeline = _read_index(store, store.keys.feeds), store.redis.pipeline(transaction=False)
    for match_id in match_ids:
        pipeline.xrange(store.keys.feed(match_id), count=1)
    firsts = zip(pipeline.execute(raise_on_error=False), match_ids, strict=True)
    began = sorted(
        (int(first[0][0].split(b"-")[0]) / 1000, id_) for first, id_ in firsts if first and type(first) is list
    )
    return [id_ for n, (at, id_) in enumerate(began) if n < OLDEST_FEEDS or at < time.time() - INDEX_TTL_S + 3600]


def _delete_events(store: Store, match_ids: Iterable[str], player_id: str, *, as_player: bool = True) -> None:
    """This does not wait for the worker's write, since to do it twice does no harm."""

    def names_player(event: dict[str, Any]) -> bool:
        parts = event, event.get("subject", {}), *event.get("sides", ())
        is_unit = any(player_id in part.get("members", ()) or part.get("unit_id") == player_id for part in parts)
        return is_unit or (as_player and any(part.get("player_id") == player_id for part in parts))

    for key in (store.keys.alerts, *map(store.keys.feed, match_ids)):
        entries, clue = store.redis.xrange(key), to_json(player_id)
        ids = [id_ for id_, each in entries if clue in each[FIELD] and names_player(msgspec.json.decode(each[FIELD]))]
        if store.is_in_memory:  # it has no dump, nor all of those commands
            for id_ in ids:
                store.redis.xdel(key, id_)
        elif ids or (entries and store.redis.xinfo_stream(key)["entries-added"] > len(entries)):
            store.redis.eval(REWRITE_STREAM, 2, key, store.keys.stream_copy, *ids)
