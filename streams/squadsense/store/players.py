"""The catalogue that all workers share, and the players.

Reads for a person who is looking around. Each does a bounded amount of work, however large the game.

What is kept beside a player's model for a while: their alerts. And the erasure of all that is theirs.

Putting other styles in Redis, under the workers' feet.
"""

import logging
import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import blake2b
from itertools import islice
from threading import Event, Thread
from typing import NamedTuple

import msgspec
from redis import RedisError

from squadsense.alerts import PlayerAlerts
from squadsense.errors import UserError
from squadsense.events.outgoing import AlertEvent
from squadsense.records import Position
from squadsense.settings import Settings
from squadsense.store import feeds
from squadsense.store.checkpoints import adopt_format, advance_epoch, read_checkpoints
from squadsense.store.connection import Store, open_store, stored_format
from squadsense.store.transaction import Conflict, Transaction
from squadsense_models.styles import Catalogue, Player, StateError, StyleModel

log = logging.getLogger(__name__)

PAGE = 1000


def read_catalogue(store: Store) -> tuple[Catalogue | None, bytes]:
    """The catalogue and its tag, which is empty until there is one."""
    stored, tag = store.redis.mget(store.keys.catalogue, store.keys.catalogue_tag)
    return (Catalogue.from_bytes(stored), tag) if stored else (None, b"")


def swap_catalogue(write: Transaction, catalogue: Catalogue, old_tag: bytes) -> bytes:
    """Replace the catalogue unless someone else has, and return the new tag."""
    stored = catalogue.to_bytes()
    tag = blake2b(stored, digest_size=12).hexdigest().encode()
    write.only_if(write.keys.catalogue_tag, old_tag)
    write.add("MSET", write.keys.catalogue, stored, write.keys.catalogue_tag, tag)
    return tag


def read_players(
    store: Store, player_ids: Collection[str], *, set_damaged_aside: bool = False
) -> tuple[dict[str, Player], bytes]:
    """Those of the players who exist and are whole, and the tag of a catalogue that is new enough to go with them."""
    keys, players = store.keys, {}
    tag, *stored = store.redis.mget(keys.catalogue_tag, *map(keys.player, player_ids))
    for player_id, data in zip(player_ids, stored, strict=True):
        try:
            if data is not None:
                players[player_id] = Player.from_bytes(data)
        except StateError as error:
            stored_format(store.redis, keys)  # a later release's players are not damaged
            key = keys.player(player_id)
            if set_damaged_aside:
                store.redis.pipeline().rename(key, keys.set_aside(key)).srem(keys.pending, player_id).execute()
                log.error("a damaged player is set aside", extra={"key": keys.set_aside(key), "cause": str(error)})
            else:
                log.warning("%s is left out: %s", key, error)
    return players, tag or b""


def save_players(write: Transaction, players: Mapping[str, Player], pending: Collection[str]) -> None:
    for player_id, player in players.items():
        write.add("SET", write.keys.player(player_id), player.to_bytes())
    write.add_each("SADD", write.keys.pending, [id_ for id_ in players if id_ in pending])
    write.add_each("SREM", write.keys.pending, [id_ for id_ in players if id_ not in pending])


def pending_players(store: Store) -> list[str]:
    return sorted(id_.decode() for id_ in store.redis.smembers(store.keys.pending))


def all_player_ids(store: Store) -> Iterator[list[str]]:
    """A page at a time, so that Redis goes on serving the workers."""
    stem = store.keys.player("")
    ids = (key.decode().removeprefix(stem) for key in store.redis.scan_iter(match=f"{stem}*", count=PAGE))
    while page := list(islice(ids, PAGE)):
        yield page


def read_model(store: Store, settings: Settings) -> StyleModel:
    players: dict[str, Player] = {}
    for page in all_player_ids(store):
        players |= read_players(store, page)[0]
    # The catalogue is read last, so it knows every role, mode and map that the players do.
    return StyleModel(settings.styles, read_catalogue(store)[0], dict(sorted(players.items())))


def load_styles(settings: Settings) -> StyleModel:
    """The live styles and every player, as a model in memory. The workers need not stop."""
    return read_model(open_store(settings), settings)


SCAN_KEYS = 1000
SCAN_STEPS = 25


def some_players(store: Store, count: int) -> tuple[list[str], bool]:
    """About `count` ids, in no order, and whether there are no others."""
    stem, found, cursor = store.keys.player(""), set[str](), 0
    for _ in range(SCAN_STEPS):
        cursor, keys = store.redis.scan(cursor, match=f"{stem}*", count=SCAN_KEYS)
        found.update(key.decode().removeprefix(stem) for key in keys)
        if cursor == 0 or len(found) >= count:
            break
    return list(found), cursor == 0


def find_players(store: Store, text: str, count: int) -> tuple[list[str], bool]:
    """Up to `count` ids that contain the text, the shortest first, and whether there are no others.

    Players have no index, so only so many keys are looked through. A whole id is always found.
    """
    stem = store.keys.player("")
    pattern = stem + "*" + re.sub(r"[\\*?\[\]]", r"\\\g<0>", text) + "*"
    found = {text} if store.redis.exists(store.keys.player(text)) else set()
    cursor = 0
    for _ in range(SCAN_STEPS):
        cursor, keys = store.redis.scan(cursor, match=pattern, count=SCAN_KEYS)
        found.update(key.decode().removeprefix(stem) for key in keys)
        if cursor == 0 or len(found) > count:
            break
    return sorted(found, key=lambda id_: (len(id_), id_))[:count], cursor == 0 and len(found) <= count


ERASED_TTL_S = 7 * 24 * 3600
WATCH_TTL_S = 30 * 24 * 3600

_decode_watch = msgspec.msgpack.Decoder(PlayerAlerts).decode


class Firing(NamedTuple):
    """The alerts that a player's latest result raised, while they have not cleared."""

    player_id: str
    match_id: str
    raised_at: float
    alerts: list[AlertEvent]


def read_watches(store: Store, player_ids: Collection[str]) -> dict[str, PlayerAlerts]:
    stored, watches = store.redis.mget(list(map(store.keys.watch, player_ids))) if player_ids else [], {}
    for player_id, data in zip(player_ids, stored, strict=True):
        if data:
            with suppress(ValueError):  # a damaged one costs a streak at most, and is written over
                watches[player_id] = _decode_watch(data)
    return watches


def save_watch(write: Transaction, player_id: str, watch: PlayerAlerts) -> None:
    write.add("SETEX", write.keys.watch(player_id), WATCH_TTL_S, msgspec.msgpack.encode(watch))


def read_firing(store: Store) -> list[Firing]:
    """The oldest first."""
    stored = (msgspec.json.decode(data, type=Firing) for data in store.redis.hvals(store.keys.firing))
    return sorted(stored, key=lambda firing: firing.raised_at)


def save_firing(write: Transaction, player_id: str, firing: Firing | None) -> None:
    if firing:
        write.add("HSET", write.keys.firing, player_id, msgspec.json.encode(firing))
    else:
        write.add("HDEL", write.keys.firing, player_id)


def erased_at(store: Store, player_ids: Collection[str]) -> dict[str, float]:
    stored = store.redis.mget(list(map(store.keys.erased, player_ids))) if player_ids else []
    return {id_: float(arrived) for id_, arrived in zip(player_ids, stored, strict=True) if arrived}


def erase(write: Transaction, player_id: str, arrived: float) -> None:
    keys = write.keys
    feeds.erase_player(write, player_id)
    own = (keys.player(player_id), keys.watch(player_id))
    write.add("DEL", *own, *map(keys.set_aside, (*own, keys.played(player_id))))
    write.add("SETEX", keys.erased(player_id), ERASED_TTL_S, arrived)
    write.add("SREM", keys.pending, player_id)


LEASE_S = 20


@contextmanager
def styles_paused(store: Store) -> Iterator[bytes]:
    """The styles workers' writes fail and they wait. If this process dies, they go on when its lease runs out."""
    redis, keys, token = store.redis, store.keys, secrets.token_hex(8).encode()
    if not redis.set(keys.maintenance("styles"), token, nx=True, ex=LEASE_S):
        raise UserError(f"Another import or rebuild is running. If it has died, try again in {LEASE_S} s.")
    finished = Event()

    def renew() -> None:
        while not finished.wait(LEASE_S / 4):
            with suppress(RedisError):
                redis.expire(keys.maintenance("styles"), LEASE_S)

    Thread(target=renew, daemon=True).start()
    try:
        adopt_format(store, "styles")
        move_positions(store, {})
        yield token
    except (Conflict, RedisError) as error:
        raise UserError(f"Redis failed part of the way through ({error!r}). Run the command again.") from error
    finally:
        finished.set()
        with suppress(RedisError):
            redis.delete(keys.maintenance("styles"))


def move_positions(store: Store, positions: Mapping[int, Position]) -> None:
    """Within `styles_paused`. End every lease, and have the workers go on from these positions or those stored."""
    while True:
        write, seen = Transaction(store), read_checkpoints(store, "styles")
        for n, position in ({n: checkpoint.position for n, checkpoint in seen.items()} | dict(positions)).items():
            advance_epoch(write, "styles", n, seen.get(n), position)
        with suppress(Conflict):  # a worker wrote meanwhile
            return write.commit()


def replace_styles(store: Store, model: StyleModel, token: bytes, now: float) -> None:
    """Within `styles_paused`. At every moment the players in Redis go with the catalogue there."""
    keys = store.keys

    @contextmanager
    def writing() -> Iterator[Transaction]:
        write = Transaction(store)
        write.only_if(keys.maintenance("styles"), token)
        yield write
        write.commit()

    store.redis.set(keys.lost, now)  # stays set if this is cut short
    for page in all_player_ids(store):
        with writing() as write:
            write.add("DEL", *map(keys.player, page))
    with writing() as write:
        write.add("DEL", keys.pending)
        swap_catalogue(write, model.catalogue, store.redis.get(keys.catalogue_tag) or b"")
    players = iter(model.players.items())
    while some := dict(islice(players, PAGE)):
        with writing() as write:
            save_players(write, some, model.pending)
    store.redis.delete(keys.lost)
