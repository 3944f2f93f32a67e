"""The styles model in Redis: the catalogue that all workers share, each player, and their alerts.

It also surveys all the players, erases one, and replaces the whole model while the workers run.
"""

import logging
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
from squadsense.events.outputs import AlertEvent, to_json
from squadsense.records import Position
from squadsense.settings import Settings
from squadsense.store import erasure
from squadsense.store.checkpoints import advance_epoch, read_checkpoints
from squadsense.store.connection import Store, open_store
from squadsense.store.player_index import EVERYONE, Listing, add_to_index, list_members, update_index
from squadsense.store.transaction import Conflict, Transaction
from squadsense_models.styles import Catalogue, Player, StateError, StyleConfig, StyleModel, WinRate
from squadsense_models.styles.analysis import StyleView
from squadsense_models.styles.player import id_of
from squadsense_models.styles.win_rates import WinTally

log = logging.getLogger(__name__)

PLAYERS_PER_WRITE = 1000
PLAYERS_PER_SURVEY_PAGE = 500
ALERT_STATE_TTL_S = 30 * 24 * 3600
LOCK_TTL_S = 20

_decode_watch = msgspec.msgpack.Decoder(PlayerAlerts).decode


def read_catalogue(store: Store) -> tuple[Catalogue | None, bytes]:
    """Return the catalogue and its tag, or None and an empty tag if there is none yet."""
    stored, tag = store.redis.mget(store.keys.catalogue, store.keys.catalogue_tag)
    return (Catalogue.from_bytes(stored), tag) if stored else (None, b"")


def swap_catalogue(transaction: Transaction, catalogue: Catalogue, old_tag: bytes) -> bytes:
    """Replace the catalogue unless someone else has, and return the new tag."""
    keys, stored = transaction.keys, catalogue.to_bytes()
    tag = blake2b(stored, digest_size=12).hexdigest().encode()
    transaction.only_if(keys.catalogue_tag, old_tag)
    transaction.add("MSET", keys.catalogue, stored, keys.catalogue_tag, tag)
    return tag


def read_players(
    store: Store, player_ids: Collection[str], *, set_damaged_aside: bool = False
) -> tuple[dict[str, Player], bytes]:
    """Return those of the players who exist and are undamaged, and the tag of the catalogue that goes with them."""
    keys, players = store.keys, {}
    tag, *stored = store.redis.mget(keys.catalogue_tag, *map(keys.player, player_ids))
    for player_id, data in zip(player_ids, stored, strict=True):
        try:
            if data is not None:
                players[player_id] = Player.from_bytes(data)
        except StateError as error:
            store.read_format()  # a later release's players are not damaged
            key = keys.player(player_id)
            if set_damaged_aside:
                store.redis.pipeline().rename(key, keys.set_aside(key)).srem(keys.pending, player_id).execute()
                log.error("a damaged player is set aside", extra={"key": keys.set_aside(key), "cause": str(error)})
            else:
                log.warning("%s is left out: %s", key, error)
    return players, tag or b""


def save_players(
    transaction: Transaction, players: Mapping[str, Player], pending: Collection[str], erased: Collection[str] = ()
) -> None:
    """Store and index the players, and take the `erased` out of the index.

    Those in `pending` have results that the catalogue has yet to take in.
    """
    keys = transaction.keys
    for player_id, player in players.items():
        transaction.add("SET", keys.player(player_id), player.to_bytes())
    transaction.add_each("SADD", keys.pending, [id_ for id_ in players if id_ in pending])
    transaction.add_each("SREM", keys.pending, [id_ for id_ in players if id_ not in pending])
    listings = {
        id_: Listing(id_of("s", p.style.key), id_of("a", p.archetype.key), p.name) for id_, p in players.items()
    }
    update_index(transaction, dict.fromkeys(erased) | listings)
    if players or erased:
        transaction.add("HINCRBY", keys.survey, "erasures" if erased else "saves", 1)


def store_styles(store: Store, model: StyleModel) -> bool:
    """Store a model's styles and players. Return False, and store nothing, if Redis has styles already."""
    transaction = Transaction(store)
    swap_catalogue(transaction, model.catalogue, old_tag=b"")
    save_players(transaction, model.players, model.pending)
    try:
        transaction.commit()
    except Conflict:
        return False
    return True


def pending_players(store: Store) -> list[str]:
    return sorted(id_.decode() for id_ in store.redis.smembers(store.keys.pending))


def read_model(store: Store, settings: Settings) -> StyleModel:
    """Return the styles and every player as a model in memory. The workers need not stop."""
    players: dict[str, Player] = {}
    for page in _scan_players(store):
        players |= read_players(store, page)[0]
    # The catalogue is read last, so it knows every role, mode and map that the players do.
    return StyleModel(settings.styles, read_catalogue(store)[0], dict(sorted(players.items())))


def load_styles(settings: Settings) -> StyleModel:
    """Connect to Redis, and do as `read_model`."""
    return read_model(open_store(settings), settings)


def _scan_players(store: Store) -> Iterator[list[str]]:
    stem = store.keys.player("")
    return ([key.removeprefix(stem) for key in keys] for keys, _ in store.scan(f"{stem}*"))


class ModelReader:
    """Makes views of a few players at a time. It reads the catalogue again only when that has changed."""

    def __init__(self, store: Store, config: StyleConfig) -> None:
        self._store, self._config = store, config
        self._cached: tuple[Catalogue | None, bytes] = None, b""

    def read(self, player_ids: Collection[str] = (), *, set_damaged_aside: bool = False) -> StyleView:
        players, tag = read_players(self._store, player_ids, set_damaged_aside=set_damaged_aside)
        catalogue, _ = self._cached = self._cached if tag == self._cached[1] else read_catalogue(self._store)
        return StyleView(self._config, catalogue, players)


def survey_players(store: Store, reader: ModelReader, *, afresh: bool = False) -> Iterator[None]:
    """Judge every player against today's styles, mend the index, and count their wins. It yields after each page.

    Styles are born and change while most players are away, so this is what keeps sizes and members true. It does
    nothing if no player has been stored since the last survey. `afresh` trusts neither that nor the index, and begins
    by scanning Redis for players.
    """
    key, tally = store.keys.survey, None
    for page in _scan_players(store) if afresh else ():
        add_to_index(store, page)
        yield
    *changes, surveyed = store.redis.hmget(key, "saves", "erasures", "surveyed")
    if surveyed == (revision := repr(changes).encode()) and not afresh:
        return
    page = [""]
    while page := list_members(store, EVERYONE, PLAYERS_PER_SURVEY_PAGE, after=page[-1]):
        while True:
            transaction = Transaction(store)
            transaction.only_if(key, store.redis.hget(key, "erasures") or b"", "erasures")
            model = reader.read(page, set_damaged_aside=True)
            profiles = model.profiles()
            listings = [Listing(each.style_id, each.archetype_id, each.name) for each in profiles]
            update_index(transaction, dict.fromkeys(page) | dict(zip(model.players, listings, strict=True)))
            with suppress(Conflict):  # a player was erased or listed meanwhile
                transaction.commit()
                break
        tally = tally or WinTally(model.catalogue)
        tally.add(list(model.players.values()), [each.archetype_id for each in profiles])
        yield
    transaction = Transaction(store)
    transaction.only_if(key, surveyed or b"", "surveyed")
    transaction.add("HSET", key, "surveyed", revision, "win_rates", to_json(tally.rates() if tally else []))
    with suppress(Conflict):  # an import, or another worker, has made a later survey meanwhile
        transaction.commit()


def read_win_rates(store: Store) -> list[WinRate] | None:
    """Return what the last survey found, or None if the first has not ended."""
    stored = store.redis.hget(store.keys.survey, "win_rates")
    return msgspec.json.decode(stored, type=list[WinRate]) if stored else None


class Firing(NamedTuple):
    """The alerts that a player's latest result raised, while they have not cleared."""

    player_id: str
    match_id: str
    raised_at: float
    alerts: list[AlertEvent]


def read_firing(store: Store) -> list[Firing]:
    """Return every player's firing alerts, the oldest first."""
    stored = (msgspec.json.decode(data, type=Firing) for data in store.redis.hvals(store.keys.firing))
    return sorted(stored, key=lambda firing: firing.raised_at)


def save_firing(transaction: Transaction, player_id: str, firing: Firing | None) -> None:
    if firing:
        transaction.add("HSET", transaction.keys.firing, player_id, msgspec.json.encode(firing))
    else:
        transaction.add("HDEL", transaction.keys.firing, player_id)


def read_alert_states(store: Store, player_ids: Collection[str]) -> dict[str, PlayerAlerts]:
    """Return what the alert rules remember of these players."""
    stored, states = store.redis.mget(list(map(store.keys.alert_state, player_ids))) if player_ids else [], {}
    for player_id, data in zip(player_ids, stored, strict=True):
        if data:
            with suppress(ValueError):  # a damaged one costs a streak at most, and is written over
                states[player_id] = _decode_watch(data)
    return states


def save_alert_state(transaction: Transaction, player_id: str, state: PlayerAlerts) -> None:
    transaction.add("SETEX", transaction.keys.alert_state(player_id), ALERT_STATE_TTL_S, msgspec.msgpack.encode(state))


def is_known(store: Store, player_id: str) -> bool:
    """Return whether a player has a counted result, or is named as a unit in a feed."""
    return bool(store.redis.exists(store.keys.player(player_id), store.keys.unit_matches(player_id)))


def erase(transaction: Transaction, player_id: str, arrived: float) -> None:
    """Delete all that is stored of a player, and remember for good when the erasure arrived."""
    keys = transaction.keys
    erasure.erase_player(transaction, player_id)
    own = (keys.player(player_id), keys.alert_state(player_id))
    transaction.add("DEL", *own, *map(keys.set_aside, (*own, keys.player_matches(player_id))))
    transaction.add("SET", keys.erased(player_id), arrived)
    transaction.add("SREM", keys.pending, player_id)


@contextmanager
def styles_paused(store: Store) -> Iterator[bytes]:
    """Make the styles workers wait, and yield the lock's token. If this process dies, the lock soon expires."""
    from squadsense.store.migrations import adopt_format, migrate  # it loads the formations model

    redis, lock, token = store.redis, store.keys.maintenance("styles"), secrets.token_hex(8).encode()
    if not redis.set(lock, token, nx=True, ex=LOCK_TTL_S):
        raise UserError(f"Another import or rebuild is running. If it has died, try again in {LOCK_TTL_S} s.")
    finished = Event()

    def expire_in(seconds: int) -> None:
        """The lock may have run out meanwhile, and be another's."""
        transaction = Transaction(store)
        transaction.only_if(lock, token)
        transaction.add("EXPIRE", lock, seconds)
        with suppress(Conflict, RedisError):
            transaction.commit()

    def renew() -> None:
        while not finished.wait(LOCK_TTL_S / 4):
            expire_in(LOCK_TTL_S)

    Thread(target=renew, daemon=True).start()
    try:
        migrate(store, "styles")
        adopt_format(store, "styles")
        move_positions(store, {})
        yield token
    except (Conflict, RedisError) as error:
        raise UserError(f"Redis failed part of the way through ({error!r}). Run the command again.") from error
    finally:
        finished.set()
        expire_in(0)


def move_positions(store: Store, positions: Mapping[int, Position]) -> None:
    """End every lease, so that the workers go on from these positions or those stored. Needs `styles_paused`."""
    while True:
        transaction, seen = Transaction(store), read_checkpoints(store, "styles")
        for n, position in ({n: checkpoint.position for n, checkpoint in seen.items()} | dict(positions)).items():
            advance_epoch(transaction, "styles", n, seen.get(n), position)
        with suppress(Conflict):  # a worker wrote meanwhile
            return transaction.commit()


def replace_styles(store: Store, model: StyleModel, token: bytes, now: float) -> None:
    """Store a whole model, so that at every moment the players go with the catalogue. Needs `styles_paused`."""
    keys = store.keys

    @contextmanager
    def while_locked() -> Iterator[Transaction]:
        transaction = Transaction(store)
        transaction.only_if(keys.maintenance("styles"), token)
        yield transaction
        transaction.commit()

    store.redis.set(keys.lost, now)  # stays set if this is cut short
    for page in filter(None, _scan_players(store)):
        with while_locked() as transaction:
            transaction.add("DEL", *map(keys.player, page))
    with while_locked() as transaction:
        transaction.add("UNLINK", keys.pending, keys.listings, keys.player_index)
        swap_catalogue(transaction, model.catalogue, store.redis.get(keys.catalogue_tag) or b"")
    players = iter(model.players.items())
    while some := dict(islice(players, PLAYERS_PER_WRITE)):
        with while_locked() as transaction:
            save_players(transaction, some, model.pending)
    for _ in survey_players(store, ModelReader(store, model.config)):
        pass
    store.redis.delete(keys.lost)
