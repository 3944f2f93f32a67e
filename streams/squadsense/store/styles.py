"""The catalogue that all workers share, and the players."""

import logging
from collections.abc import Collection, Iterator, Mapping
from hashlib import blake2b
from itertools import islice

from squadsense.settings import Settings
from squadsense.store.connection import Store, open_store, stored_format
from squadsense.store.write import Write
from squadsense_models.styles import Catalogue, Player, StateError, StyleModel

log = logging.getLogger(__name__)

PAGE = 1000


def read_catalogue(store: Store) -> tuple[Catalogue | None, bytes]:
    """The catalogue and its tag, which is empty until there is one."""
    stored, tag = store.redis.mget(store.keys.catalogue, store.keys.catalogue_tag)
    return (Catalogue.from_bytes(stored), tag) if stored else (None, b"")


def swap_catalogue(write: Write, catalogue: Catalogue, old_tag: bytes) -> bytes:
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


def save_players(write: Write, players: Mapping[str, Player], pending: Collection[str]) -> None:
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
