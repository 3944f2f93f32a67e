"""Opening Redis, or the stand-in for it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from squadsense.errors import UserError
from squadsense.settings import Settings
from squadsense.store.keys import FORMAT, Keys

TIMEOUT_S = 5

# Blocking reads outlast any socket timeout, so the async client's callers set their own.
_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_connect_timeout": TIMEOUT_S,
    "socket_timeout": None,
    "max_connections": 20_000,
}


@dataclass(frozen=True)
class Store:
    """One game's part of a Redis. The clients are untyped because redis-py types each reply as sync or async."""

    redis: Any
    keys: Keys
    new_async_client: Callable[[], Any]


class _Client(redis.Redis):
    def execute_command(self, *command: Any, **options: Any) -> Any:
        """Redis does not say which key has the wrong type."""
        try:
            return super().execute_command(*command, **options)  # type: ignore[no-untyped-call]
        except redis.ResponseError as error:
            if not str(error).startswith("WRONGTYPE"):
                raise
            raise redis.ResponseError(f"{command[1]} holds the wrong type. Delete or rename it") from error


def open_store(settings: Settings) -> Store:
    """Connect, and refuse state that this release does not understand."""
    url = settings.redis.get_secret_value()
    keys = Keys(settings.prefix)
    try:
        # A write that may have landed must not be sent again blindly: callers reload, then retry.
        client = _Client.from_url(url, **_OPTIONS | {"socket_timeout": TIMEOUT_S}, retry=Retry(NoBackoff(), 0))
        stored_format(client, keys)
    except (ValueError, TypeError):
        raise UserError("--redis takes a URL such as redis://HOST:6379, or rediss://:PASSWORD@HOST for TLS.") from None
    except redis.RedisError as error:
        raise UserError(
            f"Cannot use Redis at {urlsplit(url).netloc.rpartition('@')[2] or 'its socket'} "
            f"({type(error).__name__}). Start one with `make up`, or name yours with --redis URL, password included."
        ) from error
    return Store(client, keys, lambda: redis.asyncio.Redis.from_url(url, **_OPTIONS))


def stored_format(client: Any, keys: Keys) -> int | None:
    """None for an empty Redis. A format that is too new is refused."""
    stored = client.get(keys.format)
    if stored and int(stored) > FORMAT:
        raise UserError(
            f"Redis holds squadsense state of format {int(stored)}, and this release reads up to {FORMAT}. "
            "Upgrade squadsense, or use another --prefix."
        )
    return int(stored) if stored else None


def memory_store(prefix: str) -> Store:
    """A stand-in that lives and dies with the process."""
    import fakeredis

    options: dict[str, Any] = {**_OPTIONS, "server": fakeredis.FakeServer()}
    client = fakeredis.FakeRedis(**options)
    Thread(target=_sweep, args=[client], daemon=True).start()
    return Store(client, Keys(prefix), lambda: fakeredis.FakeAsyncRedis(**options))


def _sweep(client: Any) -> None:
    """fakeredis frees expired keys only when something counts or lists them."""
    while True:
        time.sleep(60)
        client.dbsize()
