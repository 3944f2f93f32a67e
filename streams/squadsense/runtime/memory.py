"""Queues in memory in place of Kafka, for a single process that needs no services."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress

from squadsense.errors import Unavailable
from squadsense.records import Fetch, Message, Position, Record
from squadsense.store.checkpoints import Checkpoint

BACKLOG_BYTES = 64 * 2**20
FETCH_BYTES = 512 * 1024


class MemorySource:
    """A `Source` of one partition, which forgets a record once a checkpoint has passed it."""

    def __init__(self, topic: str, batch_records: int, gather_ms: int) -> None:
        self.on_rebalance: Callable[[], Awaitable[None]] | None = None
        self.topic, self._topic_id = topic, secrets.token_hex(8)
        self.backlog_bytes = 0
        self._batch_records, self._gather_s = batch_records, gather_ms / 1000
        self._fetched: deque[Record] = deque()
        self._waiting: deque[Record] = deque()
        self._end = 0
        self._fetched_at = 0.0
        self._appended = asyncio.Event()

    def append(self, messages: Sequence[Message], now: float) -> None:
        self._waiting += (Record.of(0, n, now, m.value, m.headers) for n, m in enumerate(messages, self._end))
        self._end += len(messages)
        self.backlog_bytes += sum(len(message.value) for message in messages)
        self._appended.set()

    async def assignment(self) -> Collection[int]:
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
        await self._wait_until(lambda: bool(self._waiting), wait_s)
        await self._wait_until(self._has_full_batch, self._fetched_at + self._gather_s - time.monotonic())
        records, size = list[Record](), 0
        while self._waiting and len(records) < self._batch_records and size < FETCH_BYTES:
            records.append(self._waiting.popleft())
            size += len(records[-1].value)
        if records:
            self._fetched_at = time.monotonic()
        self._fetched += records
        self.backlog_bytes -= size
        return Fetch(records, {0: self._end - len(self._waiting)}, len(self._waiting))

    async def ends(self) -> dict[int, int]:
        return {0: self._end}

    async def stop(self) -> None:
        pass

    def _has_full_batch(self) -> bool:
        return len(self._waiting) >= self._batch_records or self.backlog_bytes >= FETCH_BYTES

    async def _wait_until(self, condition: Callable[[], bool], timeout_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    self._appended.clear()
                    await self._appended.wait()


class MemoryPublisher:
    """A `Publisher` to `sources`. It drops messages for a topic that no agent reads, since the feeds have them."""

    def __init__(self) -> None:
        self.sources: list[MemorySource] = []

    async def publish(self, messages: Sequence[Message]) -> None:
        routed = {source: [m for m in messages if m.topic == source.topic] for source in self.sources}
        for source, appended in routed.items():
            # What an agent passes on is always taken: it could not shorten its own queue while it waited.
            if source.backlog_bytes > BACKLOG_BYTES and not all(m.first_arrived for m in appended):
                raise Unavailable("The agents' queue is full")
        now = time.time()  # all who read a record must see one time on it
        for source, appended in routed.items():
            if appended:
                source.append(appended, now)

    async def reachable(self) -> bool:
        return True
