"""Posting alerts to webhooks, signed as Standard Webhooks specifies.

Each webhook reads the alert feed through a Redis consumer group of its own. So it has its own place in the feed,
which outlives a restart, several gateways share the work, and a dead webhook delays only itself.
"""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from weakref import WeakValueDictionary

import httpx
import msgspec
import standardwebhooks
from redis import RedisError, ResponseError
from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from squadsense.events.outgoing import AlertEvent
from squadsense.monitoring import metrics
from squadsense.settings import Webhook
from squadsense.store.feeds import FIELD

log = logging.getLogger(__name__)

IN_FLIGHT = 64
TIMEOUT_S = 5
ABANDONED_MS = 15_000  # an alert that nobody has tried for this long was left by a gateway that died
BACK_OFF = wait_random_exponential(min=0.25, max=8)


class Courier:
    """Delivers the alert feed to one webhook."""

    def __init__(self, name: str, webhook: Webhook, redis: Any, feed: str) -> None:
        self._name = name
        self._webhook = webhook
        self._signer = standardwebhooks.Webhook(webhook.secret.get_secret_value())
        self._redis = redis
        self._feed = feed
        self._group = f"webhook:{name}"
        self._consumer = secrets.token_hex(8)
        self._in_flight: set[bytes] = set()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._trouble: str | None = None
        for outcome in ("delivered", "failed", "expired"):
            metrics.WEBHOOKS.labels(name, outcome)

    async def run(self) -> None:
        async with httpx.AsyncClient(timeout=TIMEOUT_S) as http, asyncio.TaskGroup() as deliveries:
            while True:
                try:
                    async with asyncio.timeout(10):
                        entries = await self._take()
                except (RedisError, TimeoutError):
                    await asyncio.sleep(1)
                    continue
                for entry_id, fields in entries:
                    self._in_flight.add(entry_id)
                    deliveries.create_task(self._deliver(http, entry_id, fields[FIELD]))

    async def _take(self) -> list[tuple[bytes, dict[bytes, bytes]]]:
        redis, place = self._redis, (self._feed, self._group, self._consumer)
        room = IN_FLIGHT - len(self._in_flight)
        try:
            if self._in_flight:  # claiming them again shows that they are not abandoned
                await redis.xclaim(*place, 0, list(self._in_flight), justid=True)
            if not room:
                await asyncio.sleep(0.02)
                return []
            _, idle, *_ = await redis.xautoclaim(*place, ABANDONED_MS, count=room)
            if abandoned := [(id_, fields) for id_, fields in idle if fields and id_ not in self._in_flight]:
                return abandoned
            streams = await redis.xreadgroup(self._group, self._consumer, {self._feed: ">"}, count=room, block=1000)
        except ResponseError:  # the group does not exist: a new webhook, or an emptied Redis
            await redis.xgroup_create(self._feed, self._group, "0", mkstream=True)
            return []
        return list(streams[0][1]) if streams else []

    async def _deliver(self, http: httpx.AsyncClient, entry_id: bytes, body: bytes) -> None:
        alert = msgspec.json.decode(body, type=AlertEvent)
        if self._webhook.rules is None or alert.rule in self._webhook.rules:
            # The alert's times are the game's. Its entry id says when it was raised, by the clock on the wall.
            deadline = int(entry_id.split(b"-")[0]) / 1000 + alert.expires_at - alert.ts
            # One subject's alerts go in order, so that a retried firing cannot follow its own clearing.
            async with self._turns.setdefault(str(alert.subject), asyncio.Lock()):
                await self._post_until(deadline, http, alert.id, body)
        with suppress(RedisError):  # then it is delivered again, under the same id
            await self._redis.xack(self._feed, self._group, entry_id)
        self._in_flight.discard(entry_id)

    async def _post_until(self, deadline: float, http: httpx.AsyncClient, alert_id: str, body: bytes) -> None:
        async def attempt() -> str:
            outcome = "expired" if time.time() >= deadline else await self._post(http, alert_id, body)
            metrics.WEBHOOKS.labels(self._name, outcome).inc()
            return outcome

        await AsyncRetrying(retry=retry_if_result(lambda outcome: outcome == "failed"), wait=BACK_OFF)(attempt)

    async def _post(self, http: httpx.AsyncClient, alert_id: str, body: bytes) -> str:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": alert_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(alert_id, now, body.decode()),
        }
        try:
            # Streamed, so that the answer's body is never read, however long it is.
            async with http.stream("POST", str(self._webhook.url), content=body, headers=headers) as response:
                trouble = None if response.is_success else f"status {response.status_code}"
        except httpx.HTTPError as error:
            trouble = type(error).__name__
        if trouble and trouble != self._trouble:
            log.warning("a webhook is failing", extra={"webhook": self._name, "cause": trouble})
        self._trouble = trouble
        return "failed" if trouble else "delivered"
