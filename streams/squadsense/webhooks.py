"""Posting alerts to webhooks, signed and paced as Standard Webhooks specifies.

Each webhook reads the alert feed through a Redis consumer group of its own. So it has its own place in the feed,
which outlives a restart, several gateways share the work, and a dead webhook delays only itself.
"""

import asyncio
import logging
import random
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import httpx
import msgspec
import standardwebhooks
from redis import RedisError, ResponseError

from squadsense import metrics
from squadsense.events.outputs import AlertEvent
from squadsense.settings import Webhook
from squadsense.store.feeds import ALERTS, FIELD
from squadsense.store.keys import Keys

log = logging.getLogger(__name__)
T = TypeVar("T")

FIRST_TRIES, RETRIES = 64, 8  # at once; they are apart so that alerts which keep failing hold up no others
TIMEOUT_S = 15  # for a whole attempt; the specification asks for 15 to 30
REDIS_TIMEOUT_S = 10
ABANDONED_MS = 15_000  # an alert that nobody has claimed for this long was left by a gateway that died
LEAST_BACK_OFF_S, MOST_BACK_OFF_S = 0.25, 8.0
GONE_S = 24 * 3600
GONE_HEARD_S = 2  # by then this gateway, like the others, has read of a 410 in Redis

OVERLOADED = (429, 502, 504)
OVERLOADED_PAUSE_S = 1
LONGEST_PAUSE_S = 3600


class WebhookSender:
    """Delivers the alert feed to one webhook, at the pace that its answers ask for."""

    def __init__(self, name: str, webhook: Webhook, redis: Any, keys: Keys) -> None:
        self._name, self._webhook, self._redis, self._keys = name, webhook, redis, keys
        self._signer, self._http = standardwebhooks.Webhook(webhook.secret.get_secret_value()), httpx.AsyncClient()
        self._place = keys.alerts, f"webhook:{name}", secrets.token_hex(8)  # the feed, the group and this consumer
        self._claimed: set[bytes] = set()
        self._untried: set[bytes] = set()
        self._claimed_at, self._scan_from = 0.0, b"0-0"
        self._failure: str | None = None
        self._paused_until, self._is_throttled = 0.0, False
        self._is_gone = False
        """Whether it has answered 410, here or to another gateway."""
        self._one_at_a_time, self._retries = asyncio.Lock(), asyncio.Semaphore(RETRIES)
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        for outcome in ("delivered", "failed", "expired"):
            metrics.WEBHOOKS.labels(name, outcome)

    async def run(self) -> None:
        gone = self._keys.webhooks_gone, self._name
        await self._retry_redis(lambda: self._redis.srem(*gone))
        async with self._http, asyncio.TaskGroup() as deliveries:
            while True:
                alerts, was_gone = await self._retry_redis(self._claim_alerts), self._is_gone
                self._is_gone = await self._retry_redis(lambda: self._redis.sismember(*gone))
                if self._is_gone and not was_gone:
                    log.error("a webhook answered 410, and is switched off", extra={"webhook": self._name})
                for entry_id, fields in alerts:
                    self._claimed.add(entry_id)
                    self._untried.add(entry_id)
                    deliveries.create_task(self._deliver(entry_id, fields[FIELD]))

    async def _claim_alerts(self) -> list[tuple[bytes, dict[bytes, bytes]]]:
        """Return alerts that a dead gateway left undelivered, or else wait up to a second for new ones."""
        redis, (feed, group, consumer), claimed = self._redis, self._place, set(self._claimed)
        room = min(FIRST_TRIES - len(self._untried), ALERTS - len(claimed))
        try:
            if claimed and time.monotonic() - self._claimed_at > ABANDONED_MS / 5000:
                await redis.xclaim(*self._place, 0, list(claimed), justid=True)  # to show that they are not abandoned
                self._claimed_at = time.monotonic()
            if not room:
                await asyncio.sleep(0.02)
                return []
            self._scan_from, idle, *_ = await redis.xautoclaim(*self._place, ABANDONED_MS, self._scan_from, room)
            if abandoned := [(id_, fields) for id_, fields in idle if fields and id_ not in claimed]:
                return abandoned
            streams = await redis.xreadgroup(group, consumer, {feed: ">"}, count=room, block=1000)
        except ResponseError:  # the group may not exist: a new webhook, or an emptied Redis
            await redis.xgroup_create(feed, group, "0", mkstream=True)
            return []
        return list(streams[0][1]) if streams else []

    async def _deliver(self, entry_id: bytes, body: bytes) -> None:
        alert = msgspec.json.decode(body, type=AlertEvent)
        is_wanted, subject = self._webhook.rules is None or alert.rule in self._webhook.rules, str(alert.subject)
        # One subject's alerts go in order. One that fails is passed by other rules', but never by its own clearing.
        async with self._locks.setdefault(subject, asyncio.Lock()):
            is_behind = (alert.rule, subject) in self._locks
            is_settled = not is_wanted or (not is_behind and await self._try_once(entry_id, alert, body))
        self._untried.discard(entry_id)
        most_s = LEAST_BACK_OFF_S
        async with nullcontext() if is_settled else self._locks.setdefault((alert.rule, subject), asyncio.Lock()):
            while not is_settled:
                await asyncio.sleep(random.uniform(LEAST_BACK_OFF_S, most_s))
                most_s = min(2 * most_s, MOST_BACK_OFF_S)
                async with self._retries:
                    if not (is_settled := await self._try_once(entry_id, alert, body)):
                        await asyncio.sleep(LEAST_BACK_OFF_S)  # which bounds the retries a second
        # It stays claimed until Redis knows, or it would be taken for abandoned and sent again.
        await self._retry_redis(lambda: self._redis.xack(*self._place[:2], entry_id))
        self._claimed.discard(entry_id)

    async def _try_once(self, entry_id: bytes, alert: AlertEvent, body: bytes) -> bool:
        """Post an alert once that is allowed, and return whether it is settled: delivered, expired or erased."""
        # The alert's times are the game's. Its entry id says when it was raised, by the clock on the wall.
        deadline, outcome = int(entry_id.split(b"-")[0]) / 1000 + alert.expires_at - alert.ts, "expired"
        while (now := time.time()) < deadline:
            if self._is_gone or now < self._paused_until:
                await asyncio.sleep(min(deadline - now, 1 if self._is_gone else self._paused_until - now))
                continue
            async with self._one_at_a_time if self._is_throttled else nullcontext():
                if not await self._retry_redis(lambda: self._redis.xrange(self._keys.alerts, entry_id, entry_id)):
                    break  # an erasure has taken it out of the feed
                if self._paused_until <= time.time() < deadline:
                    outcome = await self._post(alert.id, body)
                    break
        metrics.WEBHOOKS.labels(self._name, outcome).inc()
        return outcome != "failed"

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
            request = self._http.stream("POST", str(self._webhook.url), content=body, headers=headers, timeout=None)
            async with asyncio.timeout(TIMEOUT_S), request as response:
                failure = None if response.is_success else f"status {response.status_code}"
                await self._adjust_pace(response)
        except (httpx.HTTPError, TimeoutError) as error:
            failure = type(error).__name__
        if failure and failure != self._failure:
            log.warning("a webhook is failing", extra={"webhook": self._name, "cause": failure})
        self._failure = failure
        return "failed" if failure else "delivered"

    async def _adjust_pace(self, response: httpx.Response) -> None:
        asked_s, gone = _retry_after(response), self._keys.webhooks_gone
        if response.is_success:
            self._is_throttled = False
        elif response.status_code == 410:
            self._paused_until = time.time() + GONE_HEARD_S
            with suppress(RedisError):  # the next 410 tells Redis
                await self._redis.pipeline().sadd(gone, self._name).expire(gone, GONE_S).execute()
        elif asked_s is not None or response.status_code in OVERLOADED:
            pause_s = OVERLOADED_PAUSE_S if asked_s is None else min(asked_s, LONGEST_PAUSE_S)
            self._paused_until, self._is_throttled = max(self._paused_until, time.time() + pause_s), True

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


def _retry_after(response: httpx.Response) -> float | None:
    """Return the seconds that Retry-After asks for, whether it is a number or a date."""
    value = response.headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        return int(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return None
