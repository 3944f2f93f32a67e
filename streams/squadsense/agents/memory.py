"""Faust's in-memory channels in place of Kafka, for a single process that needs no services."""

import time
from collections.abc import Collection, Sequence

import faust
from faust.app import BootStrategy

from squadsense.agents.delivery import Delivery
from squadsense.agents.shell import app_options
from squadsense.broker.topics import Message, Record
from squadsense.errors import Unavailable

BACKLOG_BYTES = 64 * 2**20


class _Boot(BootStrategy):
    enable_kafka = False


class _App(faust.App):
    BootStrategy = _Boot

    async def _wait_for_table_recovery_completed(self) -> bool:
        return False


class MemorySource:
    """A topic of one partition, which forgets a record once it has been processed."""

    def __init__(self, job: str, topic: str, datadir: str) -> None:
        self.app: faust.App = _App(job, **app_options(datadir), stream_buffer_maxsize=0)  # BACKLOG_BYTES bounds it
        self.app.flow_control.resume()
        self.channel = self.app.channel()
        self.backlog_bytes = 0
        self._topic = topic
        self._written = self._finished = 0

    async def put(self, messages: Sequence[Message]) -> None:
        now = time.time()
        records = [Record.of(0, offset, now, m.value, m.headers) for offset, m in enumerate(messages, self._written)]
        self._written += len(records)
        self.backlog_bytes += sum(len(record.value) for record in records)
        delivery = Delivery(self._topic, records, self.app.consumer_generation_id)
        await self.channel.put(await self.channel.decode(delivery))

    def owned(self) -> Collection[int] | None:
        return [0] if self.channel.subscriber_count else None

    async def lag(self) -> int:
        return self._written - self._finished

    def done(self, records: Sequence[Record]) -> None:
        self._finished += len(records)
        self.backlog_bytes -= sum(len(record.value) for record in records)


class MemoryPublisher:
    """Messages for a topic that no agent reads are dropped: the feeds in the store have them."""

    def __init__(self) -> None:
        self.sources: dict[str, MemorySource] = {}

    async def publish(self, messages: Sequence[Message]) -> None:
        by_source = {source: [m for m in messages if m.topic == topic] for topic, source in self.sources.items()}
        routed = [(source, its) for source, its in by_source.items() if its]
        if any(source.owned() is None or source.backlog_bytes > BACKLOG_BYTES for source, _ in routed):
            raise Unavailable("The agents' queue is full")
        for source, its in routed:
            await source.put(its)

    async def partitions(self, topic: str) -> int:
        return 1

    async def reachable(self) -> bool:
        return True
