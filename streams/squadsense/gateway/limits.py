"""The limits on a whole gateway process: events a second, live squads, open files, and memory for bodies."""

import asyncio
import logging
import math
import sys
import zlib
from collections.abc import Callable, Iterable

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from squadsense.settings import Settings
from squadsense_models.events.faults import past_limit

log = logging.getLogger(__name__)

PAUSE_S, UPLOAD_S = 10, 60
EXPIRE_EVERY_S = 10

BUDGET_BYTES = 64 * 2**20
SMALL_BYTES = 256 * 1024
KEPT_FOR_SMALL_BYTES = 16 * 2**20

JSON = b"content-type", b"application/json"
GZIP = b"\x1f\x8b"  # no JSON begins so, and not every engine can set Content-Encoding
GZIP_MEMBERS = 20_000  # twice a member for each event of a full request
INLINE_GZIP_BYTES = 64 * 1024

SquadIds = tuple[str, str | None, str | None]
"""A match, a team and a squad."""


class RateLimiter:
    """A token bucket that holds `saved_s` seconds' events. A request may overdraw it, so that any size can pass."""

    def __init__(self, per_second: int, saved_s: float = 1) -> None:
        self._per_second, self._saved_s = per_second, saved_s
        self._paid_until = -math.inf

    def has_room(self, now: float) -> bool:
        return self._paid_until <= now

    def check(self, now: float) -> None:
        if not self.has_room(now):
            reason = f"Events are coming faster than limits.events_per_second, which is {self._per_second}."
            raise HTTPException(429, reason, {"Retry-After": str(math.ceil(self._paid_until - now))})

    def spend(self, events: int, now: float) -> None:
        self._paid_until = max(self._paid_until, now - self._saved_s) + events / self._per_second


def make_room_for_readers(wanted: int) -> int:
    """Raise the limit on open files, and return how many readers fit, with a quarter of it kept for all else."""
    if sys.platform == "win32":  # it has no such limit
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(soft, 2 * wanted if hard == resource.RLIM_INFINITY else hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    if (room := files * 3 // 4) < wanted:
        log.warning("the limit on open files lowers limits.readers", extra={"open_files": files, "readers": room})
    return min(wanted, room)


class SquadLimiter:
    """Counts the squads that have been sending, so that one too many is refused before it reaches Kafka.

    Squads are known by their hashes, which are quicker to look up. A collision would only let one more in.
    """

    def __init__(self, settings: Settings) -> None:
        self._last_seen: dict[int, float] = {}
        self._by_match: dict[str, set[int]] = {}
        self._expired_at = -math.inf
        self._idle_s, self._limits = settings.idle_s, settings.limits

    def __len__(self) -> int:
        return len(self._last_seen)

    def count(self, match_id: str) -> int:
        return len(self._by_match.get(match_id, ()))

    def admit(self, squad: SquadIds, now: float) -> bool:
        """Record that a squad has sent something. Return False if it is new and there is no room for it."""
        if (key := hash(squad)) not in self._last_seen:
            if not self._limits.has_room(self.count(squad[0]), len(self)):
                return False
            self._by_match.setdefault(squad[0], set()).add(key)
        self._last_seen[key] = now
        return True

    def admit_if_live(self, squads: Iterable[SquadIds], now: float) -> bool:
        """Do as `admit` for all of them, with no loop in Python, or for none if any is new."""
        seen = dict.fromkeys(map(hash, squads), now)
        if are_live := seen.keys() <= self._last_seen.keys():
            self._last_seen |= seen
        return are_live

    def end(self, match_id: str) -> None:
        for key in self._by_match.pop(match_id, ()):
            del self._last_seen[key]

    def expire(self, now: float) -> int:
        """Forget the squads that are idle, every few seconds, and return how many are left."""
        if now - self._expired_at > EXPIRE_EVERY_S:
            self._expired_at = now
            self._last_seen = {key: at for key, at in self._last_seen.items() if now - at <= self._idle_s}
            by_match = ((match_id, self._last_seen.keys() & keys) for match_id, keys in self._by_match.items())
            self._by_match = {match_id: keys for match_id, keys in by_match if keys}
        return len(self)


class BodyMiddleware:
    """Middleware that hands a route its body whole and decompressed, when the route first asks for it.

    Every body is called JSON, because curl and several engines call theirs a form unless told not to.
    """

    def __init__(self, app: ASGIApp, limit: int) -> None:
        self._app, self._limit = app, limit
        # FastAPI reads a lookup's body before its key is checked, so strangers must not share the events' budget.
        self._room = dict.fromkeys(("events", "lookups"), max(BUDGET_BYTES, limit))
        self._inflating = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await self._app(scope, receive, send)
            return
        headers = [header for header in scope["headers"] if header[0] != b"content-type"]
        budget, held, has_begun = "events" if scope["path"] == "/v1/events" else "lookups", 0, False

        def hold(size: int) -> None:
            """Large bodies cannot take all the memory, so live games still get in."""
            nonlocal held
            if size > self._limit:
                raise _too_large("The body is too large", self._limit)
            if size - held > self._room[budget] + (KEPT_FOR_SMALL_BYTES if size <= SMALL_BYTES else 0):
                raise HTTPException(429, "Too many bodies are being sent, or wait for Kafka.", {"Retry-After": "1"})
            self._room[budget], held = self._room[budget] - (size - held), size

        async def receive_whole() -> Message:
            nonlocal has_begun
            if has_begun:
                return await receive()
            has_begun = True
            if int(dict(headers).get(b"content-length", 0)) > self._limit:
                raise _too_large("The body is too large", self._limit)
            if (body := await _gather(receive, hold)).startswith(GZIP):
                hold(len(body := await self._inflate(body)))
            return {"type": "http.request", "body": body}

        try:
            await self._app({**scope, "headers": [*headers, JSON]}, receive_whole, send)
        finally:
            self._room[budget] += held

    async def _inflate(self, body: bytes) -> bytes:
        if len(body) <= INLINE_GZIP_BYTES:
            return gunzip(body, self._limit)
        async with self._inflating:
            return await asyncio.to_thread(gunzip, body, self._limit)


async def _gather(receive: Receive, hold: Callable[[int], None]) -> bytes:
    body, more, now = bytearray(), True, asyncio.get_running_loop().time
    deadline = now() + UPLOAD_S
    try:
        while more:
            async with asyncio.timeout_at(min(now() + PAUSE_S, deadline)):
                message = await receive()
            if message["type"] == "http.disconnect":
                raise HTTPException(400, "The body was cut short.")
            body += message.get("body", b"")
            more = message.get("more_body", False)
            hold(len(body))
        return bytes(body)
    except TimeoutError:
        reason = f"A body must arrive within {UPLOAD_S} s, with no pause of {PAUSE_S} s."
        raise HTTPException(408, reason, {"Connection": "close"}) from None
    finally:
        body.clear()  # a refusal's traceback would keep it until the next collection


def gunzip(body: bytes, limit: int) -> bytes:
    """Decompress within bounds. The gzip module has none on members, and reads names and padding a byte at a time."""
    plain, members, member = bytearray(), 0, None
    for start in range(0, len(body), 16 * 1024):  # each member's end copies what is left of its piece
        piece = body[start : start + 16 * 1024]
        while piece := piece if member else piece.lstrip(b"\0"):
            if member is None:
                member, members = zlib.decompressobj(wbits=31), members + 1
            if members > GZIP_MEMBERS:
                raise HTTPException(413, f"The body is over {GZIP_MEMBERS:,} gzip members. Compress it as one.")
            try:
                plain += member.decompress(piece, limit + 1 - len(plain))
            except zlib.error as error:
                raise HTTPException(400, f"The body is damaged gzip ({error}).") from error
            if len(plain) > limit:
                plain.clear()
                raise _too_large("The body is too large once decompressed", limit)
            piece, member = member.unused_data, None if member.eof else member
    if member:
        raise HTTPException(400, "The body is damaged gzip (it ends early).")
    return bytes(plain)


def _too_large(excess: str, limit: int) -> HTTPException:
    return HTTPException(413, past_limit(None, excess, "body_bytes", limit).reason)
