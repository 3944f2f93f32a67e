"""Connect to a single Redis, a Redis Cluster or an in-memory stand-in, and present each as one `Store`.

In a cluster all of a prefix's keys are in one slot, so one node serves them. The client is therefore an ordinary one,
whose connections go to whichever node owns that slot. redis-py's `RedisCluster` would follow ASK to the node that is
importing the slot, where a script or a scan would see only some of the keys. Here a move is waited out instead.
"""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Lock, Thread
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import ExponentialBackoff
from redis.crc import key_slot
from redis.exceptions import (
    AskError,
    ClusterCrossSlotError,
    ClusterDownError,
    MovedError,
    NoPermissionError,
    TryAgainError,
)
from redis.retry import Retry

from squadsense.errors import Unavailable, UserError
from squadsense.settings import Settings
from squadsense.store.keys import FORMAT, Keys

TIMEOUT_S = 5
SCAN_KEYS = 1000
LOOKUP_TIMEOUT_S = 1
LOOKUP_FRESH_S = 0.1

# Blocking reads outlast any socket timeout, so the async client's callers set their own.
_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_connect_timeout": TIMEOUT_S,
    "socket_timeout": None,
    "max_connections": 20_000,
}

# A node that gives one of these answers has not run the command, so it is sent again on a new connection, for about
# 1.5 s. Nothing else is retried: a write that may have been made must not be made twice. MOVED is an AskError.
_RETRY: Any = ExponentialBackoff(cap=0.5, base=0.01), 7, (AskError, TryAgainError, ClusterDownError)

Address = tuple[str, int]


@dataclass(frozen=True)
class Store:
    """One game's part of a Redis. The clients are untyped because redis-py types each reply as sync or async."""

    redis: Any
    keys: Keys
    new_async_client: Callable[[], Any]
    is_in_memory: bool = False

    def scan(self, pattern: str) -> Iterator[tuple[list[str], bool]]:
        """Yield the keys that match a page at a time, each page with whether it is the last."""
        with self.redis.client() as client:

            def follow_slot() -> Address:
                """SCAN is never redirected, and its cursor means nothing to another node."""
                client.exists(self.keys.absent)
                return client.connection.host, client.connection.port

            cursor, node = None, self.keys.clustered and follow_slot()  # a pooled connection may lead to an old owner
            while cursor != 0:
                cursor, keys = client.scan(cursor or 0, match=pattern, count=SCAN_KEYS)
                if node and node != follow_slot():
                    raise redis.ConnectionError("the prefix's slot moved to another node during a scan")
                yield [key.decode() for key in keys], cursor == 0

    def read_format(self) -> int | None:
        """Return the format of the stored state, or None if there is none. Refuse one that is too new."""
        stored = self.redis.get(self.keys.format)
        if stored and int(stored) > FORMAT:
            raise UserError(
                f"Redis holds squadsense state of format {int(stored)}, and this release reads up to {FORMAT}. "
                "Upgrade squadsense, or use another --prefix."
            )
        return int(stored) if stored else None


def open_store(settings: Settings) -> Store:
    """Connect, and refuse state that this release does not understand."""
    url = settings.redis.get_secret_value()
    try:
        store = _connect(url, settings.prefix)
        store.read_format()
    except (ValueError, TypeError):
        raise UserError("--redis takes a URL such as redis://HOST:6379, or rediss://:PASSWORD@HOST for TLS.") from None
    except (AskError, TryAgainError, ClusterDownError) as error:
        raise UserError(f"Cannot use the Redis Cluster yet: {error}. Try again when it has settled.") from error
    except redis.RedisError as error:
        raise UserError(
            f"Cannot use Redis at {urlsplit(url).netloc.rpartition('@')[2] or 'its socket'} "
            f"({type(error).__name__}). Start one with `make up`, or name yours with --redis URL, password included."
        ) from error
    return store


@contextmanager
def explain_redis_errors() -> Iterator[None]:
    """Turn a failure of Redis into `Unavailable`, for a command that reports it and does not wait."""
    try:
        yield
    except redis.RedisError as error:
        raise Unavailable(f"Redis failed part of the way through ({error}). Run the command again.") from error


def memory_store(prefix: str) -> Store:
    """Return a stand-in that lives and dies with the process."""
    import fakeredis

    options: dict[str, Any] = {**_OPTIONS, "server": fakeredis.FakeServer()}
    client = fakeredis.FakeRedis(**options)

    def free_expired_keys() -> None:
        while True:
            time.sleep(60)
            client.dbsize()  # fakeredis frees them only when something counts or lists them

    Thread(target=free_expired_keys, daemon=True).start()
    return Store(client, Keys(prefix), lambda: fakeredis.FakeAsyncRedis(**options), is_in_memory=True)


def _connect(url: str, prefix: str) -> Store:
    options = _OPTIONS | {"socket_timeout": TIMEOUT_S}
    with _Client.from_url(url, **options) as seed:
        keys = Keys(prefix, clustered=_is_clustered(seed, prefix))
    owner = _SlotOwner(seed.connection_pool, key_slot(keys.format.encode())) if keys.clustered else None

    def new_async_client() -> Any:
        client = redis.asyncio.Redis.from_url(url, **_OPTIONS, retry=AsyncRetry(*_RETRY))
        return _follow(client, owner, _AsyncSlotConnection)

    client = _Client.from_url(url, **options, retry=Retry(*_RETRY))
    return Store(_follow(client, owner, _SlotConnection), keys, new_async_client)


def _is_clustered(client: Any, prefix: str) -> bool:
    """Ask for keys in two slots. Unlike INFO, that needs no further right, and tests just what matters."""
    try:
        client.mget(f"{prefix}:{{0}}", f"{prefix}:{{1}}")
    except (ClusterCrossSlotError, ClusterDownError, MovedError):
        return True
    return False


def _follow(client: Any, owner: "_SlotOwner | None", mixin: type) -> Any:
    """Make a client's connections, plain or TLS, go to the owner of the slot, if there is one."""
    if owner:
        pool = client.connection_pool
        pool.connection_class = type(mixin.__name__, (mixin, pool.connection_class), {"owner": owner})
    return client


class _Client(redis.Redis):
    def execute_command(self, *command: Any, **options: Any) -> Any:
        """Name the key that has the wrong type, which Redis does not."""
        try:
            return super().execute_command(*command, **options)  # type: ignore[no-untyped-call]
        except redis.ResponseError as error:
            if not str(error).startswith("WRONGTYPE"):
                raise
            raise redis.ResponseError(f"{command[1]} holds the wrong type. Delete or rename it") from error


class _SlotOwner:
    """Finds the primary that serves one slot, by asking the node in the URL or any that the cluster has named since."""

    def __init__(self, seed: redis.ConnectionPool, slot: int) -> None:
        if "host" not in seed.connection_kwargs:
            raise UserError("Redis is in cluster mode, so --redis must name a node by its host and port.")
        self._slot = slot
        self._connection_class = seed.connection_class
        self._options = seed.connection_kwargs | dict.fromkeys(
            ("socket_timeout", "socket_connect_timeout"), LOOKUP_TIMEOUT_S
        )
        self._seed: Address = seed.connection_kwargs["host"], seed.connection_kwargs.get("port", 6379)
        self._address = self._seed
        self._nodes: set[Address] = {self._seed}
        self._asked_at = -math.inf
        self._asking = Lock()
        try:
            self._ask(self._seed)
        except NoPermissionError as error:  # or it would look like a slot that never stops moving
            raise UserError("Redis is in cluster mode, so its user needs the right to run CLUSTER SLOTS.") from error
        except LookupError:
            raise ClusterDownError("no node serves the prefix's slot") from None

    def locate(self) -> Address:
        """Return the owner's address, or its last known one if no node answers or another thread is asking."""
        if time.monotonic() - self._asked_at > LOOKUP_FRESH_S and self._asking.acquire(blocking=False):
            try:
                # In a random order, so that a node which is cut off from the rest cannot mislead for long.
                for node in random.sample(sorted(self._nodes), len(self._nodes)):
                    with suppress(redis.RedisError, LookupError):
                        self._ask(node)
                        break
            finally:
                self._asked_at = time.monotonic()
                self._asking.release()
        return self._address

    def _ask(self, node: Address) -> None:
        connection = self._connection_class(**self._options | {"host": node[0], "port": node[1]})
        try:
            connection.send_command("CLUSTER", "SLOTS")
            ranges = connection.read_response()
        finally:
            connection.disconnect()
        # Each range has its primary and then its replicas. An empty host stands for that of the node which answered.
        shards = {
            range(first, last + 1): [(host.decode() if host else node[0], port) for host, port, *_ in members]
            for first, last, *members in ranges
        }
        self._address = [members[0] for slots, members in shards.items() if self._slot in slots][0]  # noqa: RUF015
        self._nodes = {self._seed}.union(*shards.values())


class _SlotConnection:
    owner: _SlotOwner

    def _connect(self) -> Any:
        self.host, self.port = self.owner.locate()
        return super()._connect()  # type: ignore[misc]

    def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().read_response(*arguments, **options)  # type: ignore[misc]
        except (AskError, TryAgainError) as error:
            error.args = ("the prefix's slot is being moved to another node",)  # ASK itself has only numbers
            raise


class _AsyncSlotConnection:
    owner: _SlotOwner

    async def _connect(self) -> None:
        self.host, self.port = await asyncio.to_thread(self.owner.locate)
        await super()._connect()  # type: ignore[misc]
