"""Posting alerts to webhooks, signed and paced as Standard Webhooks specifies.

Each webhook reads the alert feed through a Redis consumer group of its own. So it has its own place in the feed,
which outlives a restart, several gateways share the work, and a dead webhook delays only itself.
"""

import asyncio
import itertools
import logging
import random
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
BACK_OFF_S = 0.25, 8  # the least and the most
GONE_S = 24 * 3600

OVERLOADED = (429, 502, 504)
OVERLOADED_PAUSE_S = 1
LONGEST_PAUSE_S = 3600


class WebhookEndpoint:
    """Posts to one URL, at the pace that its answers ask for."""

    def __init__(self, name: str, webhook: Webhook, http: httpx.AsyncClient) -> None:
        self.is_gone = False
        """Whether it has answered 410, here or to another gateway."""
        self._name = name
        self._url = str(webhook.url)
        self._signer = standardwebhooks.Webhook(webhook.secret.get_secret_value())
        self._http = http
        self._failure: str | None = None
        self._paused_until = 0.0
        self._throttled = False
        self._one_at_a_time = asyncio.Lock()
        self._retries = asyncio.Semaphore(RETRIES)
        for outcome in ("delivered", "failed", "expired"):
            metrics.WEBHOOKS.labels(name, outcome)

    async def try_once(self, deadline: float, alert_id: str, body: bytes) -> bool:
        """Post an alert, and return whether it is settled: delivered, or past its deadline."""
        outcome = await self._post_when_allowed(deadline, alert_id, body)
        metrics.WEBHOOKS.labels(self._name, outcome).inc()
        return outcome != "failed"

    async def retry(self, deadline: float, alert_id: str, body: bytes) -> None:
        """Post an alert again and again, until it is settled."""
        least_s, most_s = BACK_OFF_S
        for failures in itertools.count():
            await asyncio.sleep(random.uniform(least_s, min(least_s * 2 ** min(failures, 10), most_s)))
            async with self._retries:
                if await self.try_once(deadline, alert_id, body):
                    return
                await asyncio.sleep(least_s)  # which bounds the retries a second, however many alerts are failing

    async def _post_when_allowed(self, deadline: float, alert_id: str, body: bytes) -> str:
        while (now := time.time()) < deadline:
            if self.is_gone or now < self._paused_until:
                await asyncio.sleep(min(deadline - now, 1 if self.is_gone else self._paused_until - now))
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
            self.is_gone = True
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

    def __init__(self, name: str, webhook: Webhook, redis: Any, keys: Keys) -> None:
        self._name, self._webhook, self._redis, self._keys = name, webhook, redis, keys
        self._place = keys.alerts, f"webhook:{name}", secrets.token_hex(8)  # the feed, the group and this consumer
        self._claimed: set[bytes] = set()
        self._untried: set[bytes] = set()
        self._claimed_at, self._scan_from = 0.0, b"0-0"
        self._was_gone = False
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def run(self) -> None:
        await self._retry_redis(lambda: self._redis.srem(self._keys.webhooks_gone, self._name))
        async with httpx.AsyncClient() as http, asyncio.TaskGroup() as deliveries:
            endpoint = WebhookEndpoint(self._name, self._webhook, http)
            while True:
                alerts = await self._retry_redis(self._claim_alerts)
                await self._retry_redis(lambda: self._share_whether_gone(endpoint))
                for entry_id, fields in alerts:
                    self._claimed.add(entry_id)
                    self._untried.add(entry_id)
                    deliveries.create_task(self._deliver(endpoint, entry_id, fields[FIELD]))

    async def _share_whether_gone(self, endpoint: WebhookEndpoint) -> None:
        """Tell the other gateways of a 410, and hear of theirs."""
        key, was_gone = self._keys.webhooks_gone, self._was_gone
        if endpoint.is_gone and not was_gone:
            await self._redis.pipeline().sadd(key, self._name).expire(key, GONE_S).execute()
        self._was_gone = bool(await self._redis.sismember(key, self._name))
        if self._was_gone != was_gone:
            endpoint.is_gone = self._was_gone
            if endpoint.is_gone:
                log.error("a webhook answered 410, and is switched off", extra={"webhook": self._name})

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

    async def _deliver(self, endpoint: WebhookEndpoint, entry_id: bytes, body: bytes) -> None:
        alert = msgspec.json.decode(body, type=AlertEvent)
        # The alert's times are the game's. Its entry id says when it was raised, by the clock on the wall.
        post = int(entry_id.split(b"-")[0]) / 1000 + alert.expires_at - alert.ts, alert.id, body
        is_wanted, subject = self._webhook.rules is None or alert.rule in self._webhook.rules, str(alert.subject)
        # One subject's alerts go in order. One that fails is passed by other rules', but never by its own clearing.
        async with self._locks.setdefault(subject, asyncio.Lock()):
            must_retry = is_wanted and ((alert.rule, subject) in self._locks or not await endpoint.try_once(*post))
        self._untried.discard(entry_id)
        if must_retry:
            async with self._locks.setdefault((alert.rule, subject), asyncio.Lock()):
                await endpoint.retry(*post)
        # It stays claimed until Redis knows, or it would be taken for abandoned and sent again.
        await self._retry_redis(lambda: self._redis.xack(*self._place[:2], entry_id))
        self._claimed.discard(entry_id)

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
