"""Write to the topics through librdkafka's idempotent producer, which batches, retries and keeps order.

At an error that it cannot retry, such as a batch that is too large, the producer stops so that no later message
overtakes the failed ones. `KafkaPublisher` then makes a new producer, and sends again what was not acknowledged.
"""

import asyncio
import logging
import math
import random
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import astuple, dataclass, field
from functools import partial
from typing import Any, Protocol

import msgspec
from anyio.from_thread import start_blocking_portal
from confluent_kafka import KafkaError, KafkaException, Producer
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from squadsense.errors import Unavailable, UserError
from squadsense.records import CLEAN, HISTORY, RECORDING, Message
from squadsense.runtime.admin import ACL_HINT, administer, error_name, librdkafka_options
from squadsense.runtime.topics import Topics, partition_of
from squadsense.settings import Settings

log = logging.getLogger(__name__)

PUBLISH_TIMEOUT_S = 15
COMMAND_TIMEOUT_S = 60
REQUEST_TIMEOUT_S = 5
REFRESH_S = 3
STUCK_S = 20
POLL_S, SLOWEST_POLL_S, IDLE_POLL_S = 0.002, 0.02, 0.5
BATCH_BYTES = 512 * 1024
RECORD_BYTES = 2**20  # what consumers expect, whatever the broker allows

_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_TOPIC_GONE = (KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC, KafkaError.UNKNOWN_TOPIC_OR_PART)
_CURED_BY_A_NEW_PRODUCER = (
    KafkaError._FATAL,
    KafkaError._GAPLESS_GUARANTEE,
    KafkaError._INCONSISTENT,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._PURGE_QUEUE,
    KafkaError.INVALID_PRODUCER_EPOCH,
    KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER,
    KafkaError.PRODUCER_FENCED,
    KafkaError.UNKNOWN_PRODUCER_ID,
)


class Publisher(Protocol):
    """Where messages go: to Kafka, or to queues in memory."""

    async def publish(self, messages: Sequence[Message]) -> None:
        """Return once every message is safely on its topic, or raise `Unavailable` or `TooLarge`."""

    async def reachable(self) -> bool:
        """Return whether messages can be expected to get through."""


class TooLarge(UserError):
    """These `messages` cannot be sent unless the topic's limit is raised. All the others have been sent.

    A record of several events is cut up first, so each of these holds one event.
    """

    def __init__(self, messages: Sequence[Message]) -> None:
        super().__init__(f"{why_refused(messages[0])} Records refused: {len(messages)}.")
        self.messages = messages


def why_refused(message: Message) -> str:
    """Tell the sender of a message that is too large what the limits are."""
    size, topic = len(message.value), message.topic
    return f"A record of {size:,} bytes is too large. It must be under 1 MB, and under max.message.bytes of {topic}."


@dataclass(eq=False, slots=True)
class _Request:
    """One call of `publish`. Its `outcome` is None once every message is settled, or else why they are not."""

    unsent: dict[int, Message]
    outcome: asyncio.Future[str | None]
    too_large: list[Message] = field(default_factory=list)
    made_at: float = field(default_factory=time.monotonic)

    def finish(self, refusal: str | None = None) -> None:
        if (refusal or not self.unsent) and not self.outcome.done():
            self.outcome.set_result(refusal)


class KafkaPublisher:
    """A `Publisher` that outlives its producers. It works only while `run` does; see `kafka_publisher`."""

    task: asyncio.Task[None]
    """The task of `run`. It ends only at an unexpected error."""

    def __init__(self, settings: Settings, timeout_s: float, with_history: bool) -> None:
        self.partitions: dict[str, int] = {}
        """The number of partitions in each topic."""
        self._settings, self._timeout_s = settings, timeout_s
        topics = Topics.under(settings.prefix)
        self._topics = (*astuple(topics), *[topics.history] * with_history)
        self._is_hurried = settings.gather_ms < 10  # then a millisecond counts for more than its CPU
        self._has_failed = False
        self._batch_bytes = BATCH_BYTES  # until the broker shows that it allows less
        self._requests: dict[_Request, None] = {}  # a set that keeps its order
        self._queued: deque[_Request] = deque()  # those that the producer has yet to be given
        self._requested = asyncio.Event()
        self._refused_batches: dict[tuple[str, int], list[tuple[_Request, int]]] = defaultdict(list)
        self._outage: str | None = None
        self._failures = _WriteFailures()

    async def publish(self, messages: Sequence[Message]) -> None:
        if not messages:
            return
        request = _Request(dict(enumerate(messages)), asyncio.get_running_loop().create_future())
        self._requests[request] = None
        self._queued.append(request)
        self._requested.set()
        try:
            async with asyncio.timeout(self._timeout_s):
                refusal = await request.outcome
        except TimeoutError:
            refusal = self._explain_delay(request)
        except asyncio.CancelledError:  # the gateway has a shorter timeout of its own
            self._failures.add(self._explain_delay(request))
            raise
        finally:
            del self._requests[request]
            with suppress(ValueError):  # or an outage would keep every request that gave up
                self._queued.remove(request)
        if refusal:
            self._failures.add(refusal)
            raise Unavailable(refusal)
        self._failures.clear()
        if request.too_large:
            raise TooLarge(request.too_large)

    async def reachable(self) -> bool:
        return self._outage is None and not self._failures.persist()

    async def connect(self) -> Producer:
        """Return a new producer that has reached a broker, or raise `Unavailable`."""
        options = {
            "enable.idempotence": True,
            "enable.gapless.guarantee": True,
            # A broker takes a new producer's second batch even if it refused the first, so go one by one if it may.
            "max.in.flight": 5 if self._batch_bytes == BATCH_BYTES else 1,
            "batch.size": self._batch_bytes,
            "linger.ms": 0 if self._is_hurried else 1,
            "message.max.bytes": 2 * RECORD_BYTES,
            "message.timeout.ms": round(1000 * self._timeout_s),
            "queue.buffering.max.messages": 0,
            "socket.timeout.ms": round(1000 * REQUEST_TIMEOUT_S),
            "error_cb": self._on_client_error,
        }
        producer = Producer(librdkafka_options(self._settings) | options)
        self.partitions = await asyncio.to_thread(self._count_partitions, producer)
        return producer

    async def run(self, producer: Producer) -> None:
        """Send through this producer and then through its replacements, until cancelled."""
        while True:
            await self._use(producer)
            producer = await self._reconnect()

    async def _reconnect(self) -> Producer:
        while True:
            try:
                producer = await self.connect()
            except (Unavailable, UserError) as error:
                self._set_outage(str(error))
                await asyncio.sleep(0.5)
            else:
                self._set_outage(None)
                return producer

    async def _use(self, producer: Producer) -> None:
        """Send through one producer until it fails or the topics change."""
        self._queued, self._has_failed = deque(self._requests), False
        watching = asyncio.create_task(self._watch_topics(producer))
        try:
            while not (self._has_failed or watching.done()):
                # The requests that came since the last poll go together, so that they share batches.
                while self._queued and not self._has_failed:
                    self._send(producer, self._queued.popleft())
                await self._wait_for_work()
                self._poll(producer)
            # What is in flight may be acknowledged yet, and then it is not sent twice.
            deadline = time.monotonic() + (0 if self._outage else REQUEST_TIMEOUT_S)
            while len(producer) and time.monotonic() < deadline:
                producer.purge(in_flight=False)  # each time, since a request that fails is queued again
                await asyncio.sleep(POLL_S)
                self._poll(producer)
        finally:
            watching.cancel()
            producer.purge()
            self._poll(producer)

    async def _watch_topics(self, producer: Producer) -> None:
        """Return when Kafka stops answering, or a topic's partitions change."""
        try:
            while True:
                await asyncio.sleep(REFRESH_S)
                if await asyncio.to_thread(self._count_partitions, producer) != self.partitions:
                    return
        except (Unavailable, UserError) as error:
            self._set_outage(str(error))

    def _count_partitions(self, producer: Producer) -> dict[str, int]:
        """Ask a broker. Topics that are missing are made again, and `Unavailable` says so."""
        try:
            found = {topic: producer.list_topics(topic, REQUEST_TIMEOUT_S).topics[topic] for topic in self._topics}
        except KafkaException as error:
            raise Unavailable(f"Kafka does not answer ({error_name(error.args[0])}).") from error
        if missing := [topic for topic, metadata in found.items() if not metadata.partitions]:
            with administer(self._settings) as admin:
                admin.create_topics()
            raise Unavailable(f"Kafka had lost {', '.join(missing)}, now made again and empty.")
        return {topic: len(metadata.partitions) for topic, metadata in found.items()}

    def _send(self, producer: Producer, request: _Request) -> None:
        if request.outcome.done():
            return
        request.unsent = dict(enumerate(self._fit(request.unsent.values(), request.too_large)))
        anywhere = random.getrandbits(16)
        for n, message in request.unsent.items():
            count, partition = self.partitions[message.topic], message.partition
            if partition is None:
                partition = anywhere if message.key is None else partition_of(message.key.decode(), count)
            try:
                producer.produce(
                    message.topic,
                    message.value,
                    message.key,
                    partition % count,  # a stored message may name one that a topic which was made again lacks
                    partial(self._on_report, request, n),
                    headers=message.headers,
                )
            except BufferError:
                request.finish("Too much is waiting to be written to Kafka.")
                return
            except KafkaException as error:
                self._on_failure(request, message.topic, error.args[0])
                return
        request.finish()

    def _fit(self, messages: Iterable[Message], too_large: list[Message]) -> Iterator[Message]:
        """Yield the messages that can be sent, with records of several events cut to fit a batch."""
        for message in messages:
            if message.kind == HISTORY and message.topic not in self.partitions:
                continue  # it is from the outbox of a worker that could see the history topic
            if len(message.value) > self._batch_bytes and (halves := _halve(message)):
                yield from self._fit(halves, too_large)
            elif len(message.value) > RECORD_BYTES:
                too_large.append(message)
            else:
                yield message

    async def _wait_for_work(self) -> None:
        """Wait for a request, or else until the next poll, which is later when Kafka is slow."""
        if oldest := next((request for request in self._requests if not request.outcome.done()), None):
            waited_s = time.monotonic() - oldest.made_at
            soonest_s = POLL_S / 2 if self._is_hurried else POLL_S
            await asyncio.sleep(min(max(waited_s / 2, soonest_s), SLOWEST_POLL_S))
            return
        self._requested.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_POLL_S):
                await self._requested.wait()

    def _poll(self, producer: Producer) -> None:
        """Run the callbacks that are due. They run on the loop, so they need no locks."""
        try:
            producer.poll(0)
        except KafkaException as error:  # the producer has stopped
            self._has_failed = True
            if error.args[0].code() not in _CURED_BY_A_NEW_PRODUCER:
                for request in self._requests:
                    request.finish(f"Kafka refuses writes ({error_name(error.args[0])}). {ACL_HINT}")
        while self._refused_batches:
            self._shrink_batches(self._refused_batches.popitem()[1])

    def _on_client_error(self, error: KafkaError) -> None:
        # A cluster that comes back may have been wiped, and be giving this producer's id to others.
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._has_failed = True
            self._set_outage(f"Kafka does not answer ({error_name(error)}).")

    def _on_report(self, request: _Request, n: int, error: KafkaError | None, record: Any) -> None:
        if error is None:
            del request.unsent[n]
            request.finish()
        elif error.code() in _TOO_LARGE:
            self._has_failed = True
            self._refused_batches[record.topic(), record.partition()].append((request, n))
        else:
            self._on_failure(request, record.topic(), error)

    def _on_failure(self, request: _Request, topic: str, error: KafkaError) -> None:
        if error.code() in _CURED_BY_A_NEW_PRODUCER:
            self._has_failed = True
        elif error.code() in _TOPIC_GONE:
            request.finish(f"{topic} is being made again.")
        elif error.code() == KafkaError._MSG_TIMED_OUT:
            request.finish(self._explain_delay(request))
        else:
            request.finish(f"Kafka refuses writes to {topic} ({error_name(error)}). {ACL_HINT}")

    def _shrink_batches(self, batch: list[tuple[_Request, int]]) -> None:
        """Halve the size of batches after one was too large, unless it held a single event."""
        (request, n), *others = batch
        if others or _halve(request.unsent[n]):
            size = sum(len(request.unsent[n].value) for request, n in batch)
            self._batch_bytes = max(min(size, self._batch_bytes) // 2, 1)
        else:
            request.too_large.append(request.unsent.pop(n))
            request.finish()

    def _explain_delay(self, request: _Request) -> str:
        topics = sorted({message.topic for message in request.unsent.values()})
        return self._outage or f"Kafka does not acknowledge writes to {', '.join(topics)}."

    def _set_outage(self, outage: str | None) -> None:
        if outage and outage != self._outage:
            log.warning("reconnecting to Kafka", extra={"cause": outage})
        elif self._outage and not outage:
            log.info("Kafka is back")
        self._outage = outage


class _WriteFailures:
    """Tracks writes that fail although Kafka answers, as when a partition has no leader or a right is missing."""

    def __init__(self) -> None:
        self._first_at: float | None = None
        self._last_at = self._logged_at = -math.inf

    def add(self, cause: str) -> None:
        self._last_at = time.monotonic()
        self._first_at = self._first_at or self._last_at
        if self._last_at - self._logged_at > STUCK_S:
            self._logged_at = self._last_at
            log.warning("writes to Kafka are failing", extra={"cause": cause})

    def clear(self) -> None:
        self._first_at = None

    def persist(self) -> bool:
        """Return whether every write has failed for `STUCK_S`.

        This lapses by itself, because a gateway that is not ready is sent nothing with which to prove otherwise.
        """
        if self._first_at is None:
            return False
        return time.monotonic() - self._last_at < STUCK_S <= self._last_at - self._first_at


def _halve(message: Message) -> list[Message]:
    """Cut a record of several events in two. Return nothing if it holds one event."""
    if message.kind not in (CLEAN, RECORDING) or not message.value.startswith(b"["):
        return []
    events = msgspec.json.decode(message.value, type=list[msgspec.Raw])
    runs = filter(None, (events[: len(events) // 2], events[len(events) // 2 :]))
    return [message._replace(value=msgspec.json.encode(run if len(run) > 1 else run[0])) for run in runs]


@asynccontextmanager
async def kafka_publisher(
    settings: Settings, timeout_s: float = PUBLISH_TIMEOUT_S, *, with_history: bool = False
) -> AsyncIterator[KafkaPublisher]:
    """Run a publisher for as long as the block does.

    What is unsent at the end was never promised to anyone, so a dead broker does not hold up the exit.
    """
    publisher = KafkaPublisher(settings, timeout_s, with_history)
    try:
        # A topic that has just been made takes a moment to be known to every broker.
        producer: Producer = await AsyncRetrying(
            retry=retry_if_exception_type(Unavailable), wait=wait_fixed(0.2), stop=stop_after_delay(10), reraise=True
        )(publisher.connect)
    except Unavailable as error:
        raise UserError(str(error)) from error
    publisher.task = asyncio.create_task(publisher.run(producer))
    try:
        yield publisher
    finally:
        publisher.task.cancel()
        await asyncio.wait([publisher.task])


@contextmanager
def kafka_sender(settings: Settings) -> Iterator[Callable[[Iterable[Message]], None]]:
    """Yield a function that returns once Kafka has acknowledged its messages, or raises `TooLarge`.

    It is for a command that has no event loop. Topics that are missing are created first.
    """
    with administer(settings) as admin:
        admin.create_topics()
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(kafka_publisher(settings, COMMAND_TIMEOUT_S)) as publisher,
    ):
        try:
            yield lambda messages: portal.call(publisher.publish, list(messages))
        except Unavailable as error:
            raise UserError(str(error)) from error
