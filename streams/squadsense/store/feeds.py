"""The bounded streams that game servers and operators read: one for each match, one of alerts, one of rejections.

Reading a feed from a cursor, which is the id of the last entry that the reader has had.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import msgspec
from redis import ResponseError

from squadsense.errors import Unavailable
from squadsense.events.outgoing import AlertEvent, Outgoing, RejectedEvent, Source, StyleEvent, style_event_id, to_json
from squadsense.store.connection import TIMEOUT_S, Store
from squadsense.store.transaction import Transaction

MATCH_EVENTS = 2000
MATCH_TTL_S = 3600
ALERTS = 10_000
REJECTIONS = 100
FIELD = b"event"

OUTPUT_TTL_S = 3600
PLAYED_TTL_S = 24 * 3600


_MATCH_ID = re.compile(r'"match[_ ]?id"\s*:\s*"?([^",}\\]{1,256})', re.IGNORECASE)  # the rest may not be JSON


@dataclass
class Rejections:
    """Those of one cause and match, among the latest. `at`, `reason` and `source` are of the last."""

    at: float
    match_id: str | None
    reason: str
    field: str | None
    source: Source
    count: int = 0


def append(write: Transaction, event: Outgoing, encoded: bytes, now: float) -> None:
    keys = write.keys
    if isinstance(event, RejectedEvent):
        _append_rejection(write, event)
        return
    if isinstance(event, AlertEvent):
        write.add("XADD", keys.alerts, "MAXLEN", ALERTS, "*", FIELD, encoded)
    if isinstance(event, StyleEvent):
        _keep_output(write, event, encoded, now)
    match_id = event.subject.get("match_id") if isinstance(event, AlertEvent) else event.match_id
    if match_id is not None:
        feed = keys.feed(match_id)
        write.add("XADD", feed, "MAXLEN", MATCH_EVENTS, "*", FIELD, encoded)
        write.add("EXPIRE", feed, MATCH_TTL_S)


def _keep_output(write: Transaction, event: StyleEvent, encoded: bytes, now: float) -> None:
    """Keep a style event to send again if its result is repeated, and note where an erasure must look for it."""
    write.add("SETEX", write.keys.output(event.id), OUTPUT_TTL_S, encoded)
    _note_match(write, write.keys.played(event.player_id), event.match_id, now)


def index_unit_match(write: Transaction, match_id: str, unit_id: str, now: float) -> None:
    _note_match(write, write.keys.fielded(unit_id), match_id, now)


def _note_match(write: Transaction, index: str, match_id: str, now: float) -> None:
    write.add("ZADD", index, int(now), match_id)
    write.add("ZREMRANGEBYSCORE", index, 0, int(now) - PLAYED_TTL_S)
    write.add("EXPIRE", index, PLAYED_TTL_S)


def read_outputs(store: Store, event_ids: Sequence[str]) -> list[bytes | None]:
    return list(store.redis.mget(list(map(store.keys.output, event_ids)))) if event_ids else []


def append_rejections(store: Store, events: Sequence[RejectedEvent]) -> None:
    """Add rejections that no worker's write will carry."""
    write = Transaction(store)
    for event in events[-REJECTIONS:]:
        _append_rejection(write, event)
    write.commit()


def _append_rejection(write: Transaction, event: RejectedEvent) -> None:
    # The original may be large, and may name a player. The rejected topic has it.
    brief = replace(event, original="", encoding="utf-8", truncated=True)
    match_id = found[1] if (found := _MATCH_ID.search(event.original)) else ""
    write.add("XADD", write.keys.rejected, "MAXLEN", REJECTIONS, "*", FIELD, to_json(brief), "match", match_id)


def erase_player(write: Transaction, player_id: str) -> None:
    """Take the events about a player out of their matches' feeds, the alerts and the kept outputs."""
    redis, keys = write.store.redis, write.keys
    match_ids = [id_.decode() for id_ in redis.zrange(keys.played(player_id), 0, -1)]
    mention = b'"player_id":' + to_json(player_id)  # inside a string, the quotes would be escaped
    for key in (keys.alerts, *map(keys.feed, match_ids)):
        write.add_each("XDEL", key, [id_ for id_, entry in redis.xrange(key) if mention in entry[FIELD]])
    for match_id in match_ids:
        write.add("DEL", keys.output(style_event_id(match_id, player_id)))
    write.add("DEL", keys.played(player_id))


def erase_unit(write: Transaction, unit_id: str, covers: Callable[[str], bool], live: Iterable[str]) -> None:
    """Take the events that name a unit out of the alerts and of the feeds of the matches that `covers` picks.

    `live` are those of them that have the unit now.
    """
    redis, keys, quoted = write.store.redis, write.keys, to_json(unit_id)
    fielded = list(filter(covers, (id_.decode() for id_ in redis.zrange(keys.fielded(unit_id), 0, -1))))

    def names_unit(encoded: bytes) -> bool:
        event = msgspec.json.decode(encoded)
        subject = event.get("subject", {})
        return unit_id in event.get("members", ()) or (
            subject.get("unit_id") == unit_id and covers(subject["match_id"])
        )

    match_ids = {*fielded, *live}
    for key in (keys.alerts, *map(keys.feed, match_ids)) if match_ids else ():
        entries = redis.xrange(key)
        write.add_each(
            "XDEL", key, [id_ for id_, entry in entries if quoted in entry[FIELD] and names_unit(entry[FIELD])]
        )
    write.add_each("ZREM", keys.fielded(unit_id), fielded)


def recent_rejections(store: Store, count: int) -> list[RejectedEvent]:
    entries = store.redis.xrevrange(store.keys.rejected, count=count)
    return [msgspec.json.decode(entry[FIELD], type=RejectedEvent) for _, entry in entries]


def rejections_by_cause(store: Store) -> list[Rejections]:
    """The newest first."""
    causes: dict[object, Rejections] = {}
    for id_, entry in store.redis.xrevrange(store.keys.rejected):
        event, match_id = msgspec.json.decode(entry[FIELD], type=RejectedEvent), entry.get(b"match", b"").decode()
        last = Rejections(int(id_.partition(b"-")[0]) / 1000, match_id or None, event.reason, event.field, event.source)
        causes.setdefault((event.code, event.field or event.reason, match_id), last).count += 1
    return list(causes.values())


def recent_alerts(store: Store, count: int) -> list[AlertEvent]:
    """The newest first."""
    entries = store.redis.xrevrange(store.keys.alerts, count=count)
    return [msgspec.json.decode(entry[FIELD], type=AlertEvent) for _, entry in entries]


START = "0-0"
ENTRIES_PER_READ = 1000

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
        found = await _answer(self.redis.xrange(self.key, cursor or "-", count=ENTRIES_PER_READ))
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
