"""Posting alerts to webhooks, signed and paced as Standard Webhooks specifies.

Each webhook reads the alert feed through a Redis consumer group of its own. So it has its own place in the feed,
which outlives a restart, several gateways share the work, and a dead webhook delays only itself.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import httpx
import msgspec
import standardwebhooks
from redis import RedisError, ResponseError
from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from squadsense import metrics
from squadsense.events.outputs import AlertEvent
from squadsense.settings import Webhook
from squadsense.store.feeds import FIELD

log = logging.getLogger(__name__)
T = TypeVar("T")

IN_FLIGHT = 64
TIMEOUT_S = 15  # for a whole attempt; the specification asks for 15 to 30
REDIS_TIMEOUT_S = 10
ABANDONED_MS = 15_000  # an alert that nobody has claimed for this long was left by a gateway that died
BACK_OFF = wait_random_exponential(min=0.25, max=8)

OVERLOADED = (429, 502, 504)
OVERLOADED_PAUSE_S = 1
LONGEST_PAUSE_S = 3600


class WebhookEndpoint:
    """Posts to one URL, at the pace that its answers ask for."""

    def __init__(self, name: str, webhook: Webhook, http: httpx.AsyncClient) -> None:
        self._name = name
        self._url = str(webhook.url)
        self._signer = standardwebhooks.Webhook(webhook.secret.get_secret_value())
        self._http = http
        self._failure: str | None = None
        self._paused_until = 0.0
        self._throttled = False
        self._one_at_a_time = asyncio.Lock()
        for outcome in ("delivered", "failed", "expired"):
            metrics.WEBHOOKS.labels(name, outcome)

    async def post_until(self, deadline: float, alert_id: str, body: bytes) -> None:
        """Post an alert again and again, until it is delivered or the deadline passes."""

        async def attempt() -> str:
            outcome = await self._post_when_allowed(deadline, alert_id, body)
            metrics.WEBHOOKS.labels(self._name, outcome).inc()
            return outcome

        await AsyncRetrying(retry=retry_if_result(lambda outcome: outcome == "failed"), wait=BACK_OFF)(attempt)

    async def _post_when_allowed(self, deadline: float, alert_id: str, body: bytes) -> str:
        while (now := time.time()) < deadline:
            if now < self._paused_until:
                await asyncio.sleep(min(self._paused_until, deadline) - now)
            elif not self._throttled:
                return await self._post(alert_id, body)
            else:
                async with self._one_at_a_time:
                    if self._throttled and self._paused_until <= time.time() < deadline:
                        return await self._post(alert_id, body)
        return "expired"

    async def _post(self, alert_id: str, body: bytes) -> str:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": alert_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(alert_id, now, body.decode()),
        }
        try:
            # Streamed, so that the answer's body is never read. httpx's own timeouts start again at every byte.
            request = self._http.stream("POST", self._url, content=body, headers=headers, timeout=None)
            async with asyncio.timeout(TIMEOUT_S), request as response:
                failure = None if response.is_success else f"status {response.status_code}"
                self._adjust_pace(response)
        except (httpx.HTTPError, TimeoutError) as error:
            failure = type(error).__name__
        if failure and failure != self._failure:
            log.warning("a webhook is failing", extra={"webhook": self._name, "cause": failure})
        self._failure = failure
        return "failed" if failure else "delivered"

    def _adjust_pace(self, response: httpx.Response) -> None:
        if response.is_success:
            self._throttled = False
        elif response.status_code == 410:
            if self._paused_until < math.inf:
                log.error("a webhook answered 410, and is switched off until a restart", extra={"webhook": self._name})
            self._paused_until = math.inf
        elif (asked_s := _retry_after(response)) is not None or response.status_code in OVERLOADED:
            pause_s = OVERLOADED_PAUSE_S if asked_s is None else min(asked_s, LONGEST_PAUSE_S)
            self._paused_until, self._throttled = max(self._paused_until, time.time() + pause_s), True


def _retry_after(response: httpx.Response) -> float | None:
    """Return the seconds that Retry-After asks for, whether it is a number or a date."""
    value = response.headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        return int(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return None


class WebhookSender:
    """Delivers the alert feed to one webhook."""

    def __init__(self, name: str, webhook: Webhook, redis: Any, feed: str) -> None:
        self._name = name
        self._webhook = webhook
        self._redis = redis
        self._feed = feed
        self._group = f"webhook:{name}"
        self._consumer = secrets.token_hex(8)
        self._in_flight: set[bytes] = set()
        self._subject_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self) -> None:
        async with httpx.AsyncClient() as http, asyncio.TaskGroup() as deliveries:
            endpoint = WebhookEndpoint(self._name, self._webhook, http)
            while True:
                for entry_id, fields in await self._retry_redis(self._claim_alerts):
                    self._in_flight.add(entry_id)
                    deliveries.create_task(self._deliver(endpoint, entry_id, fields[FIELD]))

    async def _claim_alerts(self) -> list[tuple[bytes, dict[bytes, bytes]]]:
        """Return alerts that a dead gateway left undelivered, or else wait up to a second for new ones."""
        redis, place = self._redis, (self._feed, self._group, self._consumer)
        room = IN_FLIGHT - len(self._in_flight)
        try:
            if in_flight := list(self._in_flight):  # claiming them again shows that they are not abandoned
                await redis.xclaim(*place, 0, in_flight, justid=True)
            if not room:
                await asyncio.sleep(0.02)
                return []
            _, idle, *_ = await redis.xautoclaim(*place, ABANDONED_MS, count=room)
            if abandoned := [(id_, fields) for id_, fields in idle if fields and id_ not in in_flight]:
                return abandoned
            streams = await redis.xreadgroup(self._group, self._consumer, {self._feed: ">"}, count=room, block=1000)
        except ResponseError:  # the group may not exist: a new webhook, or an emptied Redis
            await redis.xgroup_create(self._feed, self._group, "0", mkstream=True)
            return []
        return list(streams[0][1]) if streams else []

    async def _deliver(self, endpoint: WebhookEndpoint, entry_id: bytes, body: bytes) -> None:
        alert = msgspec.json.decode(body, type=AlertEvent)
        if self._webhook.rules is None or alert.rule in self._webhook.rules:
            # The alert's times are the game's. Its entry id says when it was raised, by the clock on the wall.
            deadline = int(entry_id.split(b"-")[0]) / 1000 + alert.expires_at - alert.ts
            # One subject's alerts go in order, so that a retried firing cannot follow its own clearing.
            async with self._subject_locks.setdefault(str(alert.subject), asyncio.Lock()):
                await endpoint.post_until(deadline, alert.id, body)
        # It stays in flight until Redis knows, or it would be taken for abandoned and sent again.
        await self._retry_redis(lambda: self._redis.xack(self._feed, self._group, entry_id))
        self._in_flight.discard(entry_id)

    async def _retry_redis(self, request: Callable[[], Awaitable[T]]) -> T:
        """Repeat a request until Redis answers it."""
        while True:
            try:
                async with asyncio.timeout(REDIS_TIMEOUT_S):
                    return await request()
            except (RedisError, TimeoutError):
                # After a failover the pool's connections still lead to the old primary, which refuses writes.
                with suppress(RedisError):
                    await self._redis.connection_pool.disconnect(inuse_connections=False)
                await asyncio.sleep(1)
