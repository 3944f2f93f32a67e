"""Putting other styles in Redis, under the workers' feet."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from threading import Event, Thread

from redis import RedisError

from squadsense.errors import UserError
from squadsense.records import Position
from squadsense.store.checkpoints import adopt_format, advance_epoch, read_checkpoints
from squadsense.store.connection import Store
from squadsense.store.styles import PAGE, all_player_ids, save_players, swap_catalogue
from squadsense.store.write import Conflict, Write
from squadsense_models.styles import StyleModel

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
        write, seen = Write(store), read_checkpoints(store, "styles")
        for n, position in ({n: checkpoint.position for n, checkpoint in seen.items()} | dict(positions)).items():
            advance_epoch(write, "styles", n, seen.get(n), position)
        with suppress(Conflict):  # a worker wrote meanwhile
            return write.commit()


def replace_styles(store: Store, model: StyleModel, token: bytes, now: float) -> None:
    """Within `styles_paused`. At every moment the players in Redis go with the catalogue there."""
    keys = store.keys

    @contextmanager
    def writing() -> Iterator[Write]:
        write = Write(store)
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
