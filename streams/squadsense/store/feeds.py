"""The bounded streams that game servers and operators read: one for each match, one of alerts, one of rejections.

A reader keeps a cursor, which is the id of the last entry that it has had.
"""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
from redis import RedisError, ResponseError

from squadsense.errors import Unavailable
from squadsense.events.outputs import AlertEvent, Outgoing, RejectedEvent, Source, StyleEvent, style_event_id, to_json
from squadsense.store.connection import TIMEOUT_S, Store
from squadsense.store.transaction import Transaction

MATCH_EVENTS = 2000
ALERTS = 10_000
REJECTIONS = 100

CONNECTIONS = 4
FULL_PAGE_KEPT_S = 0.5
POLL_S, POLL_S_PER_FEED = 0.015, 0.00004  # which keeps polling to a small share of a core
NEWS_PER_POLL = 100
CLIENTS_PER_TURN = 25
"""So many clients are served in one turn of the event loop, which ingestion shares."""

MATCH_TTL_S = 3600
OUTPUT_TTL_S = 3600
INDEX_TTL_S = 24 * 3600

FIELD = b"event"
"""The field of an entry that holds its event, as JSON."""
START = "0-0"
"""The cursor of a reader that has had nothing yet."""

Entry = tuple[str, bytes]

# The rest of the event may not be JSON.
_MATCH_ID = re.compile(r'"match[_ ]?id"\s*:\s*("(?:[^"\\]|\\.){1,256}"|-?\d{1,30})', re.IGNORECASE)


class Trimmed(Exception):
    """The feed no longer reaches back to the cursor."""


class Feed(NamedTuple):
    """A stream that keeps its last `length` events."""

    key: str
    length: int


class FeedReader:
    """Reads the feeds for all of a gateway's clients, who share its reads and its few connections.

    It keeps no copy of a feed, which an erasure would have to reach. Only a full page is kept, for a moment, since
    the clients that join a long feed all ask for the same pages.
    """

    def __init__(self, redis: Any) -> None:
        self._redis = redis
        self._connections = asyncio.Semaphore(CONNECTIONS)
        self._pages: dict[tuple[Feed, str | None, int], asyncio.Task[list[Entry]]] = {}
        self._waiters: dict[str, set[asyncio.Future[dict[str, list[Entry]]]]] = {}
        self._earliest: dict[str, str] = {}  # the earliest cursor of each feed's waiters
        self._polling: asyncio.Task[None] | None = None

    async def read(self, feed: Feed, cursor: str | None, count: int) -> list[Entry]:
        """Return up to `count` entries after the cursor, or the oldest without one. The list is shared."""
        page = feed, cursor, count

        def forget(task: asyncio.Task[list[Entry]]) -> None:
            if not (task.cancelled() or task.exception()) and len(task.result()) == count:
                task.get_loop().call_later(FULL_PAGE_KEPT_S, self._pages.pop, page)
            else:
                del self._pages[page]

        if page not in self._pages:
            self._pages[page] = asyncio.create_task(self._read_page(*page))
            self._pages[page].add_done_callback(forget)
        return await asyncio.shield(self._pages[page])

    async def wait(self, feed: Feed, cursor: str | None, count: int, wait_s: float) -> list[Entry]:
        """Do as `read`, for a client that has caught up. Return nothing if no entry comes in `wait_s`."""
        entries: list[Entry] = []
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while not entries:
                    news = await self._wait_for_news(feed.key, cursor or START)
                    entries = news.get(cursor or START) or await self.read(feed, cursor, count)
        return entries

    async def _wait_for_news(self, key: str, cursor: str) -> dict[str, list[Entry]]:
        """Wait until the feed may have grown. Return its new entries, if they are at hand, under their cursor."""
        news, waiters = asyncio.get_running_loop().create_future(), self._waiters.setdefault(key, set())
        waiters.add(news)
        self._earliest[key] = min(cursor, self._earliest.get(key, cursor), key=_parse_id)
        if not self._polling or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            return await news  # type: ignore[no-any-return]
        finally:
            waiters.remove(news)
            if not waiters and self._waiters.get(key) is waiters:
                del self._waiters[key], self._earliest[key]

    async def _poll(self) -> None:
        """Ask about every awaited feed in one command. It cannot block, since then no other feed could join it."""
        while cursors := dict(self._earliest):
            try:
                grown = {key.decode(): found for key, found in await self._ask("xread", cursors, NEWS_PER_POLL)}
            except (RedisError, Unavailable):  # each client reads for itself, and meets the error if it is its own
                grown = {key: [] for key in cursors}
            for key, found in grown.items():
                news = {cursors[key]: _as_entries(found)} if len(found) < NEWS_PER_POLL else {}  # or it may be trimmed
                self._earliest.pop(key, None)
                for n, waiter in enumerate(list(self._waiters.pop(key, ())), 1):
                    if not waiter.done():
                        waiter.set_result(news)
                    if n == 1 or n % CLIENTS_PER_TURN == 0:
                        await asyncio.sleep(0)
            await asyncio.sleep(POLL_S + POLL_S_PER_FEED * len(cursors))

    async def _read_page(self, feed: Feed, cursor: str | None, count: int) -> list[Entry]:
        entries = _as_entries(await self._ask("xrange", feed.key, cursor or "-", "+", count + 1))
        if entries and entries[0][0] == cursor:
            return entries[1:]
        if cursor and await self._lost_entries_after(feed, cursor):
            raise Trimmed
        return entries[:count]

    async def _lost_entries_after(self, feed: Feed, cursor: str) -> bool:
        """The cursor's own entry is gone. That costs the reader nothing if the entry was only erased."""
        try:
            stream = await self._ask("xinfo_stream", feed.key)
        except ResponseError as error:
            if "no such key" not in str(error):
                raise
            return cursor != START
        if not stream["first-entry"]:
            return False
        oldest, read = _parse_id(stream["first-entry"][0].decode()), _parse_id(cursor)
        expired_since = cursor != START and oldest[0] - read[0] >= MATCH_TTL_S * 1000
        return read < oldest and (stream["entries-added"] > feed.length or expired_since)

    async def _ask(self, command: str, *arguments: object) -> Any:
        try:
            async with asyncio.timeout(TIMEOUT_S), self._connections:
                return await getattr(self._redis, command)(*arguments)
        except TimeoutError:
            raise Unavailable("Redis did not answer in time.") from None


def _as_entries(found: list[tuple[bytes, dict[bytes, bytes]]]) -> list[Entry]:
    return [(id_.decode(), fields[FIELD]) for id_, fields in found]


def _parse_id(entry_id: str) -> tuple[int, ...]:
    """Return an entry's Unix milliseconds, and its sequence number within that millisecond."""
    return tuple(map(int, entry_id.split("-")))


def append(transaction: Transaction, event: Outgoing, encoded: bytes, now: float) -> None:
    """Add an event to each feed that it belongs in. A style event is also kept, to send again for a repeated result."""
    keys = transaction.keys
    if isinstance(event, RejectedEvent):
        _append_rejection(transaction, event)
        return
    if isinstance(event, AlertEvent):
        transaction.add("XADD", keys.alerts, "MAXLEN", ALERTS, "*", FIELD, encoded)
    if isinstance(event, StyleEvent):
        transaction.add("SETEX", keys.output(style_event_id(event.match_id, event.player_id)), OUTPUT_TTL_S, encoded)
        _index_match(transaction, keys.player_matches(event.player_id), event.match_id, now)
    match_id = event.subject.get("match_id") if isinstance(event, AlertEvent) else event.match_id
    if match_id is not None:
        feed = keys.feed(match_id)
        transaction.add("XADD", feed, "MAXLEN", MATCH_EVENTS, "*", FIELD, encoded)
        transaction.add_once("EXPIRE", feed, MATCH_TTL_S)
        transaction.add_once("ZADD", keys.feeds, int(now), match_id)
        transaction.add_once("ZREMRANGEBYSCORE", keys.feeds, 0, int(now) - 2 * MATCH_TTL_S)


def read_outputs(store: Store, event_ids: Sequence[str]) -> list[bytes | None]:
    """Return the style events that have these ids, with None for any that has expired."""
    return list(store.redis.mget(list(map(store.keys.output, event_ids)))) if event_ids else []


def recent_alerts(store: Store, count: int) -> list[AlertEvent]:
    """Return the latest alerts, the newest first."""
    entries = store.redis.xrevrange(store.keys.alerts, count=count)
    return [msgspec.json.decode(entry[FIELD], type=AlertEvent) for _, entry in entries]


@dataclass
class Rejections:
    """The latest rejections that share a cause and a match. `at`, `reason` and `source` are those of the last."""

    at: float
    match_id: str | None
    reason: str
    field: str | None
    source: Source
    count: int = 0


def append_rejections(store: Store, events: Sequence[RejectedEvent]) -> None:
    """Add rejections that were made outside any worker's transaction."""
    transaction = Transaction(store)
    for event in events[-REJECTIONS:]:
        _append_rejection(transaction, event)
    transaction.commit()


def _append_rejection(transaction: Transaction, event: RejectedEvent) -> None:
    # The original may be large, and may name a player. The rejected topic has it.
    brief = to_json(replace(event, original="", encoding="utf-8", truncated=True))
    match_id = ""
    with suppress(ValueError):
        match_id = str(msgspec.json.decode(found[1])) if (found := _MATCH_ID.search(event.original)) else ""
    transaction.add("XADD", transaction.keys.rejected, "MAXLEN", REJECTIONS, "*", FIELD, brief, "match", match_id)


def recent_rejections(store: Store, count: int) -> list[RejectedEvent]:
    """Return the latest rejections, the newest first."""
    entries = store.redis.xrevrange(store.keys.rejected, count=count)
    return [msgspec.json.decode(entry[FIELD], type=RejectedEvent) for _, entry in entries]


def rejections_by_cause(store: Store) -> list[Rejections]:
    """Group the latest rejections, the newest first."""
    causes: dict[object, Rejections] = {}
    for id_, entry in store.redis.xrevrange(store.keys.rejected):
        event, match_id = msgspec.json.decode(entry[FIELD], type=RejectedEvent), entry.get(b"match", b"").decode()
        last = Rejections(_parse_id(id_.decode())[0] / 1000, match_id or None, event.reason, event.field, event.source)
        causes.setdefault((event.code, event.field or event.reason, match_id), last).count += 1
    return list(causes.values())


def index_unit_match(transaction: Transaction, match_id: str, unit_id: str, now: float) -> None:
    """Record that a match's feed names a unit, so that an erasure knows where to look."""
    _index_match(transaction, transaction.keys.unit_matches(unit_id), match_id, now)


def _index_match(transaction: Transaction, index: str, match_id: str, now: float) -> None:
    transaction.add("ZADD", index, int(now), match_id)
    transaction.add_once("ZREMRANGEBYSCORE", index, 0, int(now) - INDEX_TTL_S)
    transaction.add_once("EXPIRE", index, INDEX_TTL_S)
