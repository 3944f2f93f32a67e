"""Reading a feed from a cursor, which is the id of the last entry that the reader has had."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from math import ceil
from typing import Any

from redis import ResponseError

from squadsense.errors import Unavailable
from squadsense.store.connection import TIMEOUT_S
from squadsense.store.feeds import FIELD, MATCH_TTL_S

START = "0-0"
PAGE = 1000

Entry = tuple[str, bytes]


class Trimmed(Exception):
    """The feed no longer reaches back to the cursor."""


@dataclass(frozen=True)
class Feed:
    """A stream that keeps its last `length` events, read through an async client."""

    redis: Any
    key: str
    length: int

    async def read(self, cursor: str | None, wait_s: float = 0) -> list[Entry]:
        """The entries after the cursor, or the oldest kept without one. Waits up to `wait_s` if there are none."""
        entries = await self._page(cursor)
        return entries if entries or not wait_s else await self.wait(cursor, wait_s)

    async def wait(self, cursor: str | None, wait_s: float) -> list[Entry]:
        """As `read`, for a reader that has just found nothing."""
        await _answer(self.redis.xread({self.key: cursor or START}, count=1, block=ceil(wait_s * 1000)), wait_s)
        return await self._page(cursor)

    async def _page(self, cursor: str | None) -> list[Entry]:
        found = await _answer(self.redis.xrange(self.key, cursor or "-", count=PAGE))
        entries = [(id_.decode(), fields[FIELD]) for id_, fields in found]
        if entries and entries[0][0] == cursor:
            return entries[1:]
        if cursor and await self._passed(cursor):
            raise Trimmed
        return entries

    async def _passed(self, cursor: str) -> bool:
        """The cursor's own entry is gone. That loses the reader nothing if it was only erased."""
        try:
            about = await _answer(self.redis.xinfo_stream(self.key))
        except ResponseError:  # no such key
            return cursor != START
        if not about["first-entry"]:
            return False
        oldest, read = _when(about["first-entry"][0].decode()), _when(cursor)
        expired_since = cursor != START and oldest[0] - read[0] >= MATCH_TTL_S * 1000
        return read < oldest and (about["entries-added"] > self.length or expired_since)


def _when(entry_id: str) -> tuple[int, ...]:
    """Milliseconds, and a sequence number within the millisecond."""
    return tuple(map(int, entry_id.split("-")))


async def _answer(request: Awaitable[Any], wait_s: float = 0) -> Any:
    try:
        async with asyncio.timeout(wait_s + TIMEOUT_S):
            return await request
    except TimeoutError:
        raise Unavailable("Redis did not answer in time.") from None
