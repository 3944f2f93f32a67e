"""Writing to the topics.

Each partition has a queue, and one batch on its way at a time. So a batch that fails can be sent again, or cut
smaller, with nothing overtaking it, and a partition that is away holds up no other.
"""

import asyncio
import logging
import math
import random
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol

import msgspec
from aiokafka import errors
from aiokafka.producer.message_accumulator import BatchBuilder
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from squadsense.broker.connection import RIGHTS, unreachable
from squadsense.broker.producer import Supervisor
from squadsense.broker.topics import CLEAN, HISTORY, RECORDING, Message, partition_of
from squadsense.errors import Unavailable, UserError
from squadsense.settings import Settings

log = logging.getLogger(__name__)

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
