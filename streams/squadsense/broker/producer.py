"""An idempotent producer that is replaced whenever it can no longer be trusted.

aiokafka's does not mend itself. It spends a batch's sequence numbers on taking it, so after one failed batch the
broker refuses every later one for that partition. It never closes an idle connection that has gone silent, and it
keeps its producer id on a cluster that was wiped and is giving that id to others.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import partial

import aiokafka.client
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.metadata import MetadataRequest

from squadsense.broker.admin import administer
from squadsense.broker.connection import client_options
from squadsense.broker.mends import mend_aiokafka
from squadsense.broker.topics import Topics
from squadsense.errors import Unavailable, UserError
from squadsense.settings import Settings

log = logging.getLogger(__name__)

REQUEST_TIMEOUT_S = 5
SILENCE_S = 12  # time to give up on two brokers and ask a third
REFRESH_S = 3

# Asking about a deleted topic would have the broker make it again, with its own defaults. aiokafka has no option.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        mend_aiokafka()
        options = client_options(settings)
        super().__init__(**options, enable_idempotence=True, request_timeout_ms=REQUEST_TIMEOUT_S * 1000)
        self._retired = asyncio.get_running_loop().create_future()

    async def deliver(self, batch: BatchBuilder, topic: str, partition: int) -> None:
        """Return once the batch is acknowledged. Only one may be on its way to a partition at a time."""
        await self._unless_retired(await self.send_batch(batch, topic, partition=partition))

    async def count_partitions(self, topics: Sequence[str]) -> dict[str, int]:
        """Ask a broker. A topic that is missing has none."""
        for topic in topics:
            self.client.add_topic(topic)
        if not await asyncio.wait_for(self._unless_retired(self.client.force_metadata_update()), SILENCE_S):
            raise KafkaConnectionError
        return {topic: len(self.known_partitions(topic)) for topic in topics}

    def known_partitions(self, topic: str) -> set[int]:
        return self.client.cluster.partitions_for_topic(topic) or set()

    async def retire(self, grace_s: float) -> None:
        """Stop, even with batches in hand after the grace, for which `stop` would wait for ever."""
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.flush(), grace_s)
        finally:
            self._closed = True
            self._retired.set_result(None)
            await self._sender.close()
            await self.client.close()

    async def _unless_retired(self, answer: asyncio.Future[object]) -> object:
        await asyncio.wait([answer, self._retired], return_when=asyncio.FIRST_COMPLETED)
        if answer.cancel():
            raise KafkaConnectionError
        return answer.result()


class Supervisor:
    """Keeps a sound producer to hand, the topics in being, and their partitions known. `outage` says why it cannot."""

    def __init__(self, settings: Settings, with_history: bool = False) -> None:
        self.outage: str | None = None
        self.partitions: dict[str, int] = {}
        self._settings = settings
        topics = Topics.under(settings.prefix)
        self._topics = (*astuple(topics), *[topics.history] * with_history)
        self._producer: Producer | None = None
        self._vacant, self._ready = asyncio.Event(), asyncio.Event()
        self._retiring: set[asyncio.Task[None]] = set()

    async def producer(self) -> Producer:
        """Waits through an outage."""
        while self._producer is None:
            await self._ready.wait()
        return self._producer

    def replace(self, producer: Producer, grace_s: float = REQUEST_TIMEOUT_S) -> None:
        """The grace lets its batches for other partitions finish, so that they are not sent twice."""
        if producer is self._producer:
            self._producer = None
            self._ready.clear()
            self._vacant.set()
            self._retire(producer, grace_s)

    async def connect(self) -> None:
        producer = Producer(self._settings)
        try:
            async with asyncio.timeout(SILENCE_S + REQUEST_TIMEOUT_S):
                await producer.start()
            await self._refresh(producer)
        except BaseException:
            self._retire(producer, 0)
            raise
        self._producer = producer
        self._vacant.clear()
        self._ready.set()

    async def watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._vacant.wait(), REFRESH_S)
            producer = self._producer
            try:
                await (self._refresh(producer) if producer else self.connect())
            except Exception as error:  # whatever it is, a new producer is the cure
                if producer and producer is not self._producer:
                    continue  # it was retired while it was being asked
                explained = isinstance(error, Unavailable | UserError)
                self._note(str(error) if explained else f"Kafka does not answer ({type(error).__name__}).")
                if producer:
                    self.replace(producer, grace_s=0)
                await asyncio.sleep(1)
            else:
                self._note(None)

    async def close(self) -> None:
        """Whatever is still unsent was never promised to anyone, so a dead broker need not hold up the exit."""
        if self._producer:
            self.replace(self._producer, grace_s=0)
        if self._retiring:
            await asyncio.wait(self._retiring, timeout=2)

    async def _refresh(self, producer: Producer) -> None:
        found = await producer.count_partitions(self._topics)
        if missing := [topic for topic, partitions in found.items() if not partitions]:
            await asyncio.wait_for(asyncio.to_thread(self._create_topics), SILENCE_S)
            raise Unavailable(f"Kafka had lost {', '.join(missing)}, now made again and empty.")
        self.partitions = found

    def _create_topics(self) -> None:
        with administer(self._settings) as admin:
            admin.create_topics()

    def _retire(self, producer: Producer, grace_s: float) -> None:
        task = asyncio.create_task(producer.retire(grace_s))
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)

    def _note(self, outage: str | None) -> None:
        if outage and outage != self.outage:
            log.warning("reconnecting to Kafka", extra={"cause": outage})
        elif self.outage and not outage:
            log.info("Kafka is back")
        self.outage = outage
