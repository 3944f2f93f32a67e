"""Faust's in-memory channels in place of Kafka, for a single process that needs no services."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress

import faust

from squadsense.errors import Unavailable
from squadsense.records import Fetch, Message, Position, Record
from squadsense.runtime.faust_app import Delivery, app_options
from squadsense.store.checkpoints import Checkpoint

BACKLOG_BYTES = 64 * 2**20
FETCH_BYTES = 512 * 1024


class _App(faust.App):
    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = False


class MemorySource:
    """A topic of one partition, which forgets a record once a checkpoint has passed it."""

    on_rebalance: Callable[[], Awaitable[None]]

    def __init__(self, stage: str, topic: str, batch_records: int, datadir: str) -> None:
        self.app: faust.App = _App(stage, **app_options(datadir))
        self.app.flow_control.resume()
        self.channel = self.app.channel()
        self.backlog_bytes = 0
        self._topic, self._topic_id = topic, secrets.token_hex(8)
        self._batch_records = batch_records
        self._fetched: deque[Record] = deque()
        self._waiting: deque[Record] = deque()
        self._end = 0
        self._written = asyncio.Event()

    def append(self, messages: Sequence[Message]) -> None:
        now = time.time()
        self._waiting += (Record.of(0, n, now, m.value, m.headers) for n, m in enumerate(messages, self._end))
        self._end += len(messages)
        self.backlog_bytes += sum(len(message.value) for message in messages)
        self._written.set()

    async def assignment(self) -> Collection[int]:
        while not self.channel.subscriber_count:
            await asyncio.sleep(0.01)
        return [0]

    async def locate(self, stored: Mapping[int, Position]) -> dict[int, Position]:
        known = stored.get(0)
        fresh = Position(self._topic_id, self._end - len(self._waiting))
        return {0: known if known and known.topic_id == self._topic_id else fresh}

    async def commit(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        while checkpoints and self._fetched and self._fetched[0].offset < checkpoints[0].position.offset:
            self._fetched.popleft()

    async def seek(self, offsets: Mapping[int, int]) -> None:
        while self._fetched and self._fetched[-1].offset >= offsets[0]:
            self._waiting.appendleft(self._fetched.pop())
            self.backlog_bytes += len(self._waiting[0].value)

    async def fetch(self, wait_s: float) -> Fetch:
        if not self._waiting:
            self._written.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._written.wait()
        records, size = list[Record](), 0
        while self._waiting and len(records) < self._batch_records and size < FETCH_BYTES:
            records.append(self._waiting.popleft())
            size += len(records[-1].value)
        self._fetched += records
        self.backlog_bytes -= size
        return Fetch(records, {0: self._end - len(self._waiting)}, len(self._waiting))

    async def deliver(self, fetch: Fetch) -> Delivery:
        delivery = Delivery(self.app, self._topic, 0, fetch)
        await self.channel.put(await self.channel.decode(delivery))
        return delivery

    async def ends(self) -> dict[int, int]:
        return {0: self._end}


class MemoryPublisher:
    """Messages for a topic that no agent reads are dropped: the feeds in the store have them."""

    def __init__(self) -> None:
        self.sources: list[tuple[str, MemorySource]] = []

    async def publish(self, messages: Sequence[Message]) -> None:
        routed = [(source, [m for m in messages if m.topic == topic]) for topic, source in self.sources]
        # What an agent passes on is always taken: it could not shorten its own queue while it waited.
        if any(
            source.backlog_bytes > BACKLOG_BYTES and any(not m.first_arrived for m in its) for source, its in routed
        ):
            raise Unavailable("The agents' queue is full")
        for source, its in routed:
            if its:
                source.append(its)

    async def partitions(self, topic: str) -> int:
        return 1

    async def reachable(self) -> bool:
        return True
