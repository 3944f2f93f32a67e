"""An idempotent producer that is replaced whenever it can no longer be trusted.

aiokafka's does not mend itself. It spends a batch's sequence numbers on taking it, so after one failed batch the
broker refuses every later one for that partition. It never closes an idle connection that has gone silent, and it
keeps its producer id on a cluster that was wiped and is giving that id to others.

Writing to the topics.

Each partition has a queue, and one batch on its way at a time. So a batch that fails can be sent again, or cut
smaller, with nothing overtaking it, and a partition that is away holds up no other.

Writing to the topics from a command that then exits.
"""

import asyncio
import logging
import math
import random
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import astuple
from functools import partial
from typing import NamedTuple, Protocol

import aiokafka.client
import msgspec
from aiokafka import AIOKafkaProducer, errors
from aiokafka.errors import KafkaConnectionError
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.metadata import MetadataRequest
from anyio.from_thread import start_blocking_portal
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from squadsense.errors import Unavailable, UserError
from squadsense.records import CLEAN, HISTORY, RECORDING, Message
from squadsense.runtime.admin import RIGHTS, administer, client_options, unreachable
from squadsense.runtime.consumer import mend_aiokafka
from squadsense.runtime.topics import Topics, partition_of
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


PATIENCE_S = 15
STUCK_S = 20
BATCH_BYTES = 512 * 1024
RECORD_BYTES = 2**20  # what consumers expect, whatever the broker allows

_FOR_SIZE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_CURED_BY_A_NEW_PRODUCER = (errors.OutOfOrderSequenceNumber, errors.UnknownProducerId, errors.ProducerFenced)


class TooLarge(UserError):
    """These `messages` can never be sent, which takes raised limits. All the others have been.

    A packed record is cut up first, so each of these holds one event.
    """

    def __init__(self, messages: Sequence[Message]) -> None:
        super().__init__(f"{why_refused(messages[0])} Records refused: {len(messages)}.")
        self.messages = messages


def why_refused(message: Message) -> str:
    size, topic = len(message.value), message.topic
    return f"A record of {size:,} bytes is too large. It must be under 1 MB, and under max.message.bytes of {topic}."


class Publisher(Protocol):
    async def publish(self, messages: Sequence[Message]) -> None:
        """Return once every message is safely on its topic, or raise `Unavailable` or `TooLarge`."""

    async def partitions(self, topic: str) -> int: ...

    async def reachable(self) -> bool: ...


class _Parcel(NamedTuple):
    """One caller's messages for one partition. `outcome` is None once they are sent, or else why they were not."""

    messages: list[Message]
    too_large: list[Message]
    outcome: asyncio.Future[str | None]


class _PartitionQueue:
    def __init__(self, supervisor: Supervisor, topic: str, partition: int) -> None:
        self._supervisor = supervisor
        self._topic, self._partition = topic, partition
        self._batch_bytes = BATCH_BYTES  # until the broker shows that it allows less
        self._waiting: dict[asyncio.Future[str | None], _Parcel] = {}
        self._writing: asyncio.Task[None] | None = None

    def __str__(self) -> str:
        return f"{self._topic}, partition {self._partition}"

    def put(self, parcel: _Parcel) -> None:
        self._waiting[parcel.outcome] = parcel
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._drain())

    def withdraw(self, parcel: _Parcel) -> None:
        self._waiting.pop(parcel.outcome, None)
        parcel.outcome.cancel()

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()

    async def _drain(self) -> None:
        while self._waiting:
            parcels, self._waiting = self._waiting.values(), {}
            outcome = None
            try:
                await self._write(deque((message, parcel) for parcel in parcels for message in parcel.messages))
            except Unavailable as error:
                outcome = str(error)
            for parcel in parcels:
                if not parcel.outcome.done():
                    parcel.outcome.set_result(outcome)

    async def _write(self, unsent: deque[tuple[Message, _Parcel]]) -> None:
        while unsent:
            producer = await self._supervisor.producer()
            if self._partition not in producer.known_partitions(self._topic):
                raise Unavailable(f"{self._topic} is being made again.")
            batch, taken = self._fill(unsent)
            try:
                if taken:
                    await producer.deliver(batch, self._topic, self._partition)
            except errors.KafkaError as error:
                self._supervisor.replace(producer)
                unsent.extendleft(reversed(self._to_send_again(taken, batch.size(), error)))

    def _fill(self, unsent: deque[tuple[Message, _Parcel]]) -> tuple[BatchBuilder, list[tuple[Message, _Parcel]]]:
        """A batch takes its first record whatever the size."""
        batch, taken = BatchBuilder(self._batch_bytes, compression_type=0), []
        while unsent:
            message, parcel = entry = unsent.popleft()
            if parcel.outcome.done():
                continue
            if len(message.value) > self._batch_bytes and (halves := _halves(message)):
                unsent.extendleft((half, parcel) for half in reversed(halves))
            elif len(message.value) > RECORD_BYTES:
                parcel.too_large.append(message)
            elif batch.append(timestamp=None, key=message.key, value=message.value, headers=message.headers):
                taken.append(entry)
            else:
                unsent.appendleft(entry)
                break
        return batch, taken

    def _to_send_again(
        self, taken: list[tuple[Message, _Parcel]], size: int, error: errors.KafkaError
    ) -> list[tuple[Message, _Parcel]]:
        if isinstance(error, _FOR_SIZE):
            (message, parcel), *others = taken
            if not others and not _halves(message):
                parcel.too_large.append(message)
                return []
            self._batch_bytes = min(size, self._batch_bytes) // 2
        elif not (error.retriable or isinstance(error, _CURED_BY_A_NEW_PRODUCER)):
            raise Unavailable(f"Kafka refuses writes to {self._topic} ({type(error).__name__}). {RIGHTS}") from error
        return taken


def _halves(message: Message) -> list[Message]:
    """A packed record cut in two, or nothing if it holds one event."""
    if message.kind not in (CLEAN, RECORDING) or not message.value.startswith(b"["):
        return []
    events = msgspec.json.decode(message.value, type=list[msgspec.Raw])
    runs = filter(None, (events[: len(events) // 2], events[len(events) // 2 :]))
    return [message._replace(value=msgspec.json.encode(run if len(run) > 1 else run[0])) for run in runs]


class _Failures:
    """Kafka can answer and still take no writes: a partition has no leader, or a right is missing."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._latest = self._logged = -math.inf

    def note(self, cause: str) -> None:
        self._latest = time.monotonic()
        self._since = self._since or self._latest
        if self._latest - self._logged > STUCK_S:
            self._logged = self._latest
            log.warning("writes to Kafka are failing", extra={"cause": cause})

    def end(self) -> None:
        self._since = None

    def persist(self) -> bool:
        """This lapses by itself, because a gateway that is not ready is sent nothing with which to prove otherwise."""
        return self._since is not None and time.monotonic() - self._latest < STUCK_S <= self._latest - self._since


class KafkaPublisher:
    def __init__(self, supervisor: Supervisor, patience_s: float) -> None:
        self._supervisor = supervisor
        self._patience_s = patience_s
        self._queues: dict[tuple[str, int], _PartitionQueue] = {}
        self._failures = _Failures()

    async def publish(self, messages: Sequence[Message]) -> None:
        if not messages:
            return
        loop = asyncio.get_running_loop()
        too_large: list[Message] = []
        parcels = {queue: _Parcel(its, too_large, loop.create_future()) for queue, its in self._place(messages).items()}
        for queue, parcel in parcels.items():
            queue.put(parcel)
        try:
            async with asyncio.timeout(self._patience_s):
                for queue in parcels:
                    if refusal := await parcels[queue].outcome:
                        self._failures.note(refusal)
                        raise Unavailable(refusal)
        except (TimeoutError, asyncio.CancelledError) as error:  # the gateway has less patience, and cancels
            cause = self._supervisor.outage or f"Kafka does not acknowledge writes to {queue}."
            self._failures.note(cause)
            if isinstance(error, TimeoutError):
                raise Unavailable(cause) from None
            raise
        finally:
            for queue, parcel in parcels.items():
                queue.withdraw(parcel)
        self._failures.end()
        if too_large:
            raise TooLarge(too_large)

    async def partitions(self, topic: str) -> int:
        return self._supervisor.partitions[topic]

    async def reachable(self) -> bool:
        return self._supervisor.outage is None and not self._failures.persist()

    def close(self) -> None:
        for queue in self._queues.values():
            queue.close()

    def _place(self, messages: Sequence[Message]) -> dict[_PartitionQueue, list[Message]]:
        partitions, anywhere = self._supervisor.partitions, random.getrandbits(16)
        placed = defaultdict(list)
        for message in messages:
            if message.kind == HISTORY and message.topic not in partitions:  # from the outbox of one who could
                continue
            count, partition = partitions[message.topic], message.partition
            if partition is None:
                partition = anywhere if message.key is None else partition_of(message.key.decode(), count)
            # A stored message may name a partition that a topic which was made again lacks.
            placed[message.topic, partition % count].append(message)
        for place in placed:
            if place not in self._queues:
                self._queues[place] = _PartitionQueue(self._supervisor, *place)
        return {self._queues[place]: its for place, its in placed.items()}


@asynccontextmanager
async def kafka_publisher(
    settings: Settings, patience_s: float = PATIENCE_S, *, with_history: bool = False
) -> AsyncIterator[KafkaPublisher]:
    supervisor = Supervisor(settings, with_history)
    publisher = KafkaPublisher(supervisor, patience_s)
    try:
        try:
            await AsyncRetrying(  # a topic that has just been made takes a moment to be known to every broker
                retry=retry_if_exception_type(Unavailable),
                wait=wait_fixed(0.2),
                stop=stop_after_delay(10),
                reraise=True,
            )(supervisor.connect)
        except (errors.KafkaError, TimeoutError, Unavailable) as error:
            raise unreachable(settings, error) from error
        watching = asyncio.create_task(supervisor.watch())
        try:
            yield publisher
        finally:
            watching.cancel()
    finally:
        publisher.close()
        await supervisor.close()


COMMAND_PATIENCE_S = 60


@contextmanager
def kafka_sender(settings: Settings) -> Iterator[Callable[[Iterable[Message]], None]]:
    """Yields a function that returns once Kafka has acknowledged its messages, or raises `TooLarge`."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(kafka_publisher(settings, COMMAND_PATIENCE_S)) as publisher,
    ):
        try:
            yield lambda messages: portal.call(publisher.publish, list(messages))
        except Unavailable as error:
            raise UserError(str(error)) from error
