"""The routes that follow a feed, by cursor or as server-sent events.

Each reader goes at its own pace, so a slow one holds up nobody. They take turns, so that ingestion is not held up.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Header, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from redis import RedisError
from starlette.types import Receive, Scope, Send

from squadsense.errors import Unavailable
from squadsense.events.outputs import AlertEvent, FightEvent, FormationEvent, StyleEvent, TacticEvent
from squadsense.gateway.auth import EXPIRED, Authorizer
from squadsense.gateway.errors import error_responses
from squadsense.gateway.limits import make_room_for_readers
from squadsense.gateway.viewpoint import Viewpoint, viewpoint_of_request
from squadsense.runtime.system import System
from squadsense.store import feeds
from squadsense.store.feeds import CLIENTS_PER_TURN, START, Entry, Feed, FeedReader, Trimmed

KEEP_ALIVE_S, RETRY_S, SHOWN_KEPT_S = 15, 1, 0.5
EVERYTHING = Viewpoint()
EVENTS_PER_POLL = 1000
EVENTS_PER_PAGE, EVENTS_PER_CHUNK = 250, 25  # a stream that stalls holds a shared page, and a copy of one chunk
CURSOR = r"^((0|[1-9][0-9]{0,17})-(0|[1-9][0-9]{0,17}))?$"

Cursor = Annotated[str, Query(pattern=CURSOR, description="From the last answer. None means the oldest event kept.")]
Wait = Annotated[float, Query(ge=0, le=30, description="Seconds to wait for an event if there is none yet.")]
LastEventId = Annotated[str, Header(pattern=CURSOR, description="Sent by a client that reconnects. Wins over cursor.")]


@dataclass(frozen=True)
class Page:
    events: list[FormationEvent | TacticEvent | FightEvent | StyleEvent | AlertEvent]
    cursor: str


def feed_routes(system: System, auth: Authorizer, redis: Any) -> APIRouter:
    router = APIRouter(responses=error_responses(401, 403, 404, 410, 422, 429, 503), tags=["following"])
    needs_key = [auth.require("read")]
    keys = system.store.keys
    alerts = Feed(keys.alerts, feeds.ALERTS)
    readers = Readers(FeedReader(redis), make_room_for_readers(system.settings.limits.readers))
    View = Annotated[Viewpoint, viewpoint_of_request(system.settings, auth)]
    as_stream: dict[str, Any] = {
        "response_class": StreamingResponse,
        "responses": {200: {"content": {"text/event-stream": {}}}},
    }

    def match_feed(match_id: str) -> Feed:
        return Feed(keys.feed(match_id), feeds.MATCH_EVENTS)

    @router.get("/v1/matches/{match_id:path}/events", response_model=Page)
    async def match_events(view: View, cursor: Cursor = "", wait: Wait = 0) -> Response:
        """A match's formation, tactic, fight, style and alert events. A match that has not been seen has none."""
        return await readers.poll(match_feed(view.match_id), cursor, wait, view)

    @router.get("/dashboard/events", dependencies=needs_key, include_in_schema=False)
    async def events_by_query(match_id: str, cursor: Cursor = "") -> Response:
        """A browser would tidy a match called `..` out of a path."""
        return await readers.poll(match_feed(match_id), cursor, 0)

    @router.get("/v1/matches/{match_id:path}/stream", **as_stream)
    async def match_stream(view: View, cursor: Cursor = "", last_event_id: LastEventId = "") -> Response:
        """The same events, as server-sent events whose ids are cursors."""
        return await readers.stream(match_feed(view.match_id), cursor, last_event_id, view)

    @router.get("/v1/alerts", dependencies=needs_key, response_model=Page)
    async def alert_events(cursor: Cursor = "", wait: Wait = 0) -> Response:
        """The alerts of every match, and those on styles."""
        return await readers.poll(alerts, cursor, wait)

    @router.get("/v1/alerts/stream", dependencies=needs_key, **as_stream)
    async def alert_stream(cursor: Cursor = "", last_event_id: LastEventId = "") -> Response:
        """The same alerts, as server-sent events."""
        return await readers.stream(alerts, cursor, last_event_id)

    return router


class EventStream(StreamingResponse):
    """A response that FastAPI only hands over, to be sent once it has let go of the request and 20 KB with it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["streams"].append(self)

    async def send_until_closed(self, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self.stream_response(send))
            await self.listen_for_disconnect(receive)
            sending.cancel()


class Follower:
    """One reader's place in a feed, as its viewpoint shows it. A hidden event neither wakes it nor moves its cursor."""

    def __init__(self, readers: "Readers", feed: Feed, view: Viewpoint, cursor: str) -> None:
        self._readers, self._feed, self._view = readers, feed, view
        # A team with no event in the feed is given `START`, and would be refused again each time that it used it.
        self._passed = None if view.team is not None and cursor == START else cursor or None

    async def read(self, count: int) -> list[Entry]:
        while True:
            entries = await self._readers.feeds.read(self._feed, self._passed, count)
            if (shown := self._pass(entries)) or len(entries) < count:
                return shown

    async def wait(self, count: int, wait_s: float) -> list[Entry]:
        if (now := time.time()) >= self._view.expires_at:
            raise HTTPException(401, EXPIRED)
        shown, deadline = list[Entry](), min(now + wait_s, self._view.expires_at)
        while not shown and (left_s := deadline - time.time()) > 0:
            shown = self._pass(await self._readers.feeds.wait(self._feed, self._passed, count, left_s))
        return shown

    def _pass(self, entries: list[Entry]) -> list[Entry]:
        self._passed = entries[-1][0] if entries else self._passed or START
        return self._readers.show(self._view, entries)


class Readers:
    """Answers the polls and the streams, of which at most `limit` may wait at once."""

    def __init__(self, feeds: FeedReader, limit: int) -> None:
        self.feeds, self._limit, self._waiting = feeds, limit, 0
        self._turns = asyncio.Semaphore(CLIENTS_PER_TURN)
        self._shown: dict[object, dict[bytes, bytes | None]] = {}

    def show(self, view: Viewpoint, entries: list[Entry]) -> list[Entry]:
        """Return entries as a viewpoint shows them. For a moment, readers who see alike share the work."""
        if not entries or (alike := (view.axes, view.units_per_metre, view.team)) == ("xz", 1, None):
            return entries
        if not self._shown:
            asyncio.get_running_loop().call_later(SHOWN_KEPT_S, self._shown.clear)
        shown = self._shown.setdefault(alike, {})
        for event in (event for _, event in entries if event not in shown):
            shown[event] = orjson.dumps(fields) if (fields := view.show_event(orjson.loads(event))) else None
        return [(id_, text) for id_, event in entries if (text := shown[event])]

    async def poll(self, feed: Feed, cursor: str, wait_s: float, view: Viewpoint = EVERYTHING) -> Response:
        """Answer with the events after the cursor. Only a reader that has to wait counts towards the limit."""
        follower = Follower(self, feed, view, cursor)
        if not (entries := await follower.read(EVENTS_PER_POLL)) and wait_s:
            with self._take_room(view):
                entries = await follower.wait(EVENTS_PER_POLL, wait_s)
        await self._wait_for_turn()
        # The events are JSON already, so they are passed on as they are.
        events, last = b",".join(event for _, event in entries), entries[-1][0] if entries else cursor or START
        return Response(b'{"events":[%b],"cursor":"%b"}' % (events, last.encode()), media_type="application/json")

    async def stream(self, feed: Feed, cursor: str, last_event_id: str, view: Viewpoint = EVERYTHING) -> Response:
        """Start a stream. Any status but 200 ends a browser's EventSource for good, so an outage is a comment in it."""
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no", "Connection": "close"}
        if last_event_id and self._is_full(view):
            later = b": too many readers\nretry: %d\n\n" % (RETRY_S * 1000)
            return Response(later, media_type="text/event-stream", headers=headers)
        chunks = self._chunks(Follower(self, feed, view, last_event_id or cursor), view)
        first = await anext(chunks)  # a cursor that is gone can still be given its status
        return EventStream(_prepend(first, chunks), media_type="text/event-stream", headers=headers)

    def _is_full(self, view: Viewpoint) -> bool:
        """A quarter of the room is kept from tokens, or one player could shut out the game's servers."""
        return self._waiting >= self._limit - (self._limit // 4 if view.expires_at < math.inf else 0)

    @contextmanager
    def _take_room(self, view: Viewpoint) -> Iterator[None]:
        if self._is_full(view):  # the connection is closed, or those who were refused could use up the open files
            reason = f"{self._limit} readers are waiting, which is all that limits.readers allows here."
            raise HTTPException(429, reason, {"Retry-After": "1", "Connection": "close"})
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    async def _chunks(self, follower: Follower, view: Viewpoint) -> AsyncGenerator[bytes]:
        has_caught_up, count = False, EVENTS_PER_PAGE
        with self._take_room(view):
            while True:
                try:
                    entries = await (follower.wait(count, KEEP_ALIVE_S) if has_caught_up else follower.read(count))
                except (RedisError, Unavailable):
                    has_caught_up = False
                    yield b": Redis is away\n\n"
                    await asyncio.sleep(RETRY_S)
                    continue
                for start in range(0, len(entries) or 1, EVENTS_PER_CHUNK):
                    if start or not has_caught_up:  # those who waited have been woken in turns
                        await self._wait_for_turn()
                    yield _as_server_sent(entries[start : start + EVENTS_PER_CHUNK])
                has_caught_up = len(entries) < count
                del entries  # or an idle stream would keep its last page

    async def _wait_for_turn(self) -> None:
        async with self._turns:
            await asyncio.sleep(0)


def _as_server_sent(entries: list[Entry]) -> bytes:
    return b"".join([b"id: %b\ndata: %b\n\n" % (id_.encode(), event) for id_, event in entries]) or b":\n\n"


async def _prepend(first: bytes, rest: AsyncGenerator[bytes]) -> AsyncIterator[bytes]:
    async with aclosing(rest):
        yield first
        del first  # or the stream would keep it for life
        with suppress(Trimmed, HTTPException):  # the client reconnects with its last id, and is given the status then
            async for chunk in rest:
                yield chunk
