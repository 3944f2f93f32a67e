"""The routes that follow a feed, by cursor or as server-sent events.

Each reader pulls from Redis at its own pace, so a slow one holds up nobody and is never buffered for.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Path, Query, Response
from fastapi.responses import StreamingResponse
from redis import RedisError

from squadsense.agents.launch import System
from squadsense.errors import Unavailable
from squadsense.events.outgoing import AlertEvent, FormationEvent, StyleEvent
from squadsense.gateway.access import Access
from squadsense.gateway.admission import Capacity
from squadsense.gateway.ids import AS_IN_EVENTS
from squadsense.gateway.refusals import MEANINGS, refusals
from squadsense.store import feeds
from squadsense.store.cursors import START, Entry, Feed, Trimmed

KEEP_ALIVE_S = 15
CURSOR = r"^((0|[1-9][0-9]{0,17})-(0|[1-9][0-9]{0,17}))?$"

Cursor = Annotated[str, Query(pattern=CURSOR, description="From the last answer. None means the oldest event kept.")]
Wait = Annotated[float, Query(ge=0, le=30, description="Seconds to wait for an event if there is none yet.")]
LastEventId = Annotated[str, Header(pattern=CURSOR, description="Sent by a client that reconnects. Wins over cursor.")]


@dataclass(frozen=True)
class Page:
    events: list[FormationEvent | StyleEvent | AlertEvent]
    cursor: str


def following_routes(system: System, access: Access, redis: Any) -> APIRouter:
    router = APIRouter(
        dependencies=[access.needs("read")], responses=refusals(401, 403, 404, 410, 422, 429, 503), tags=["following"]
    )
    keys = system.store.keys
    alerts = Feed(redis, keys.alerts, feeds.ALERTS)
    most = system.settings.limits.readers  # each holds a connection to Redis
    readers = Capacity(most, f"As many readers are waiting as limits.readers allows, which is {most}.")
    MatchId = Annotated[str, Path(min_length=1, max_length=system.settings.limits.id_length), AS_IN_EVENTS]
    as_stream: dict[str, Any] = {
        "response_class": StreamingResponse,
        "responses": {200: {"content": {"text/event-stream": {}}}},
    }

    def feed_of(match_id: str) -> Feed:
        return Feed(redis, keys.feed(match_id), feeds.MATCH_EVENTS)

    @router.get("/v1/matches/{match_id:path}/events", response_model=Page)
    async def match_events(match_id: MatchId, cursor: Cursor = "", wait: Wait = 0) -> Response:
        """A match's formation, style and alert events. A match that has not been seen has none."""
        return _page(await _read(feed_of(match_id), readers, cursor, wait), cursor)

    @router.get("/v1/matches/{match_id:path}/stream", **as_stream)
    async def match_stream(match_id: MatchId, cursor: Cursor = "", last_event_id: LastEventId = "") -> Response:
        """The same events, as server-sent events whose ids are cursors."""
        return await _stream(feed_of(match_id), readers, last_event_id or cursor)

    @router.get("/v1/alerts", response_model=Page)
    async def alert_events(cursor: Cursor = "", wait: Wait = 0) -> Response:
        """The alerts of every match, and those on styles."""
        return _page(await _read(alerts, readers, cursor, wait), cursor)

    @router.get("/v1/alerts/stream", **as_stream)
    async def alert_stream(cursor: Cursor = "", last_event_id: LastEventId = "") -> Response:
        """The same alerts, as server-sent events."""
        return await _stream(alerts, readers, last_event_id or cursor)

    return router


async def _read(feed: Feed, readers: Capacity, cursor: str, wait_s: float) -> list[Entry]:
    readers.check()
    try:
        with readers.taking():
            return await feed.read(cursor or None, wait_s)
    except Trimmed:
        raise HTTPException(410, MEANINGS[410]) from None


def _page(entries: list[Entry], cursor: str) -> Response:
    """The events are JSON already, so they are passed on as they are."""
    events, last = b",".join(event for _, event in entries), entries[-1][0] if entries else cursor or START
    return Response(b'{"events":[%b],"cursor":"%b"}' % (events, last.encode()), media_type="application/json")


async def _stream(feed: Feed, readers: Capacity, cursor: str) -> Response:
    async def chunks(entries: list[Entry], cursor: str) -> AsyncIterator[bytes]:
        # On any of these the stream ends. The client reconnects with its last id, and is given the cause as a status.
        with readers.taking(), suppress(Trimmed, RedisError, Unavailable):
            while True:
                yield b"".join(b"id: %b\ndata: %b\n\n" % (id_.encode(), event) for id_, event in entries) or b":\n\n"
                cursor = entries[-1][0] if entries else cursor
                entries = await feed.read(cursor, KEEP_ALIVE_S)

    first = await _read(feed, readers, cursor, 0)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(chunks(first, cursor or START), media_type="text/event-stream", headers=headers)
