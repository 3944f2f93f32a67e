"""Where an agent's records come from, and what Kafka and memory share of Faust.

A Faust agent round a worker, and the commit order, which is the delivery promise.

For each fetch:

1. the worker computes, and writes its outputs, the state that they are about and its positions to Redis in one script;
2. the outputs are sent, and Kafka acknowledges every one.

A crash before 1 has changed nothing. After it, the next owner sends the stored outputs. Whatever else goes wrong, the
cure is the same: drop the fetch, ask Redis where the state stands, and seek there.

Faust's Kafka consumer, which joins the group and fetches, with the offsets left to the stored position.

Faust's own loop resumes from committed offsets and commits what streams acknowledge. Neither is wanted, so that loop
is never started. This relies on the private names in `PRIVATE`, which is why Faust and aiokafka are pinned exactly.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import Message
from kafka.errors import KafkaError as AdminError
from redis import RedisError

from squadsense import metrics
from squadsense.errors import Unavailable, UserError
from squadsense.metrics import Vitals
from squadsense.records import Fetch, Position
from squadsense.runtime.admin import RIGHTS, Admin, administer, client_options, servers
from squadsense.runtime.consumer import as_records, mend_aiokafka, read_any_header
from squadsense.runtime.producer import Publisher, TooLarge
from squadsense.runtime.topics import group_of
from squadsense.runtime.worker import TIMER_S, Worker
from squadsense.settings import Settings
from squadsense.store.checkpoints import Checkpoint
from squadsense.store.connection import Store
from squadsense.store.reports import drop_report, lost_at, save_report
from squadsense.store.transaction import Conflict


class Delivery(Message):
    """A whole fetch as one of Faust's messages, since Faust costs more for each message than a tick does to label."""

    def __init__(self, app: faust.App, topic: str, partition: int, fetch: Fetch) -> None:
        super().__init__(topic, partition, 0, 0.0, 1, None, None, b"", None)
        self.generation_id = app.consumer_generation_id
        self.fetch = fetch
        self.handled: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class Source(Protocol):
    """A topic, as a channel of a Faust app. Any call may raise `Unavailable`."""

    app: faust.App
    channel: Any
    on_rebalance: Callable[[], Awaitable[None]]
    """Set by the agent, and awaited before the partitions may go to another worker."""

    async def assignment(self) -> Collection[int]:
        """This worker's partitions, once that is settled."""

    async def locate(self, stored: Mapping[int, Position]) -> dict[int, Position]:
        """Where reading resumes in each partition of the topic, given the positions stored with the state."""

    async def commit(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        """Tell the topic how far the worker is. This fails unless the partitions are still the worker's."""

    async def seek(self, offsets: Mapping[int, int]) -> None: ...

    async def fetch(self, wait_s: float) -> Fetch: ...

    async def deliver(self, fetch: Fetch) -> Delivery:
        """Put a fetch on the channel."""

    async def ends(self) -> dict[int, int]:
        """The offset after the last record in each of this worker's partitions. Raises `Moved`."""


class Moved(Exception):
    """The topic is not as it was, so the worker must find its place in it again."""


class NoTables(TableManager):
    """Faust's recovery would only seek to the committed offsets, since the state is in Redis and not in tables."""

    async def on_start(self) -> None: ...

    async def on_stop(self) -> None: ...

    async def wait_until_tables_registered(self) -> None: ...

    async def wait_until_recovery_completed(self) -> bool:
        return False

    def on_partitions_revoked(self, *_: Any) -> None: ...

    async def on_rebalance(self, *_: Any, **__: Any) -> None: ...


def app_options(datadir: str) -> dict[str, Any]:
    return {
        "key_serializer": "raw",
        "value_serializer": "raw",
        "web_enabled": False,  # it would listen on every interface
        "TableManager": NoTables,
        "datadir": datadir,
        "loop": asyncio.get_running_loop(),
    }


log = logging.getLogger(__name__)
T = TypeVar("T")

SURVEY_S = 0.5
REPORT_S = 1.0
HAND_OVER_S = 3
DRAIN_S = 6


class Agent:
    def __init__(self, worker: Worker, vitals: Vitals, source: Source, publisher: Publisher, store: Store) -> None:
        self._worker = worker
        self._vitals = vitals
        self._source = source
        self._publisher = publisher
        self._store = store
        self._thread = ThreadPoolExecutor(1, vitals.stage)  # the models must not hold up the event loop
        self._turn = asyncio.Lock()
        self._reading: asyncio.Task[None] | None = None
        self._reached: dict[int, int] = {}
        self._sent: Mapping[int, Checkpoint] = {}
        self._watermark = 0.0
        source.on_rebalance = self._hand_over

    @asynccontextmanager
    async def running(self) -> AsyncIterator["asyncio.Future[None]"]:
        """If the future fails, the process must exit."""
        app = self._source.app
        failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def fail(error: BaseException | None) -> None:
            if error and not failure.done():
                failure.set_exception(error)

        @app.agent(self._source.channel, name=self._vitals.stage)
        async def consume(stream: Any) -> None:
            try:
                async for event in stream.noack().events():
                    await self._handle(event.message)
            except Exception as error:
                fail(error)
                await asyncio.Event().wait()  # Faust would restart the agent

        async def run_faust() -> None:
            await app.start()
            await app.wait_until_stopped()  # a crashed app only stops; it does not end the process
            raise RuntimeError("Faust stopped") from app.crash_reason

        tasks = list(map(asyncio.create_task, (run_faust(), self._feed(), self._survey(), self._report())))
        for task in tasks:
            task.add_done_callback(lambda task: fail(None if task.cancelled() else task.exception()))
        try:
            yield failure
        finally:
            for task in tasks:
                task.cancel()
            if not failure.done():
                # A drain that waits on a dead Redis or Kafka is left behind: the next owner reads its records again.
                await asyncio.wait([asyncio.create_task(self._drain())], timeout=DRAIN_S)

    async def _feed(self) -> None:
        """Read until something interrupts, and then again from the stored position."""
        while True:
            self._reading = reading = asyncio.create_task(self._read())
            await asyncio.wait([reading])
            if reading.cancelled():
                continue
            if isinstance(reading.exception(), Conflict | RedisError):
                with suppress(Moved, Unavailable):  # if Redis has lost the position, reading resumes from this
                    await self._source.commit(self._sent)
            try:
                reading.result()
            except (Conflict, Moved) as cause:
                log.debug("resuming from the stored position", extra={"cause": repr(cause)})
                await asyncio.sleep(0.01)
            except (RedisError, Unavailable) as cause:
                await self._wait_for(cause)

    async def _read(self) -> None:
        self._sent, self._vitals.partitions = {}, None
        partitions = await self._source.assignment()
        self._vitals.partitions = partitions
        async with self._turn:
            await self._resume(set(partitions))
        while True:
            fetch = await self._source.fetch(TIMER_S / 4)
            if partitions:
                await (await self._source.deliver(fetch)).handled
            self._carry_on()

    async def _resume(self, partitions: set[int]) -> None:
        worker, source = self._worker, self._source
        with suppress(Conflict):
            await self._off_loop(worker.checkpoint, time.time())
        seen = await self._off_loop(worker.stored_checkpoints)
        located = await source.locate({n: checkpoint.position for n, checkpoint in seen.items()})
        if not partitions <= located.keys():
            raise Unavailable("Kafka: the topic has fewer partitions than it had")
        starts = {n: located[n] for n in partitions}
        # Kafka refuses this commit from a stale worker, and if another claims after it, `seen` is out of date.
        await source.commit({n: Checkpoint.resuming(seen.get(n), start) for n, start in starts.items()})
        await self._off_loop(worker.assign, seen, starts, len(located), time.time())
        self._reached = {n: start.offset for n, start in starts.items()}
        await source.seek(self._reached)

    async def _handle(self, delivery: Delivery) -> None:
        async with self._turn:
            if delivery.handled.done():  # the reading that fetched it was interrupted
                return
            try:
                await self._process(delivery.fetch)
            except (Conflict, RedisError, Unavailable) as error:
                if not delivery.handled.done():
                    delivery.handled.set_exception(error)
            if not delivery.handled.done():
                delivery.handled.set_result(None)

    async def _process(self, fetch: Fetch) -> None:
        messages = await self._off_loop(self._worker.process, fetch, time.time(), self._watermark)
        while messages:
            try:
                await self._publisher.publish(messages)
            except Unavailable as cause:
                await self._wait_for(cause)
                continue
            except TooLarge as error:  # waiting for it would hold up everything for good
                log.error("%s", error, extra={"worker": self._vitals.stage})
            break
        self._worker.mark_sent(messages)
        self._reached, self._sent = self._reached | dict(fetch.ends), self._worker.checkpoints
        self._vitals.note_batch(fetch.records, time.time())

    async def _hand_over(self) -> None:
        """Stop reading and store everything. If that takes too long, the next owner reads some records again."""
        self._interrupt()
        with suppress(TimeoutError, Conflict, RedisError, Unavailable):
            async with asyncio.timeout(HAND_OVER_S), self._turn:
                await self._off_loop(self._worker.checkpoint, time.time())

    def _interrupt(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _survey(self) -> None:
        """Measure the lag, move the watermark and commit offsets for lag tools. This goes on while the agent waits."""
        asked_at, awaited = 0.0, dict[int, int]()
        while True:
            await asyncio.sleep(SURVEY_S)
            if self._vitals.partitions is None:
                continue
            try:
                now, ends = time.time(), await self._source.ends()
                await self._source.commit(self._sent)
            except (Moved, Unavailable) as cause:
                if isinstance(cause, Unavailable):
                    self._note_wait(cause)
                self._interrupt()
                continue
            self._vitals.note_lag(sum(max(end - self._reached.get(n, end), 0) for n, end in ends.items()), now)
            if awaited.keys() != ends.keys() or any(ends[n] < end for n, end in awaited.items()):
                asked_at, awaited = now, ends
            elif self._sent and all(self._reached.get(n, 0) >= end for n, end in awaited.items()):
                self._watermark, asked_at, awaited = asked_at, now, ends

    async def _report(self) -> None:
        """Keep the metrics current, and tell the dashboard and `status`."""
        while True:
            latest = self._vitals.report(await self._off_loop(self._worker.health), time.time())
            with suppress(RedisError):
                await asyncio.to_thread(save_report, self._store, latest)
                metrics.STATE_LOST.set(await asyncio.to_thread(lost_at, self._store) is not None)
            await asyncio.sleep(REPORT_S)

    async def _drain(self) -> None:
        await self._hand_over()
        with suppress(Moved, Unavailable):
            await self._source.commit(self._worker.checkpoints)
        with suppress(RedisError):
            await asyncio.to_thread(drop_report, self._store, self._vitals.name)
        await self._source.app.stop()

    def _off_loop(self, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, partial(work, *arguments))

    async def _wait_for(self, cause: Exception) -> None:
        again = self._vitals.waiting_for is not None
        self._note_wait(cause)
        await asyncio.sleep(0.5 if again else 0.05)

    def _note_wait(self, cause: Exception) -> None:
        text = f"Redis: {cause}" if isinstance(cause, RedisError) else str(cause)
        if text != self._vitals.waiting_for:
            log.warning("waiting", extra={"worker": self._vitals.stage, "cause": text})
        self._vitals.waiting_for = text

    def _carry_on(self) -> None:
        if self._vitals.waiting_for:
            log.info("carrying on", extra={"worker": self._vitals.stage})
            self._vitals.waiting_for = None


PRIVATE = {
    faust.App: ["_new_transport"],
    driver.Consumer: ["_new_consumer_thread"],
    driver.AIOKafkaConsumerThread: ["_create_worker_consumer"],
}
PRIVATE_IN_CONSUMER = [
    "_client._conns",
    "_client._sync_task",
    "_coordinator._commit_refresh_task",
    "_coordinator._heartbeat_task",
    "_fetcher._fetch_min_bytes",
    "_fetcher._fetch_max_wait_ms",
    "_fetcher.error_future",
]

FLOWING, QUIET = (256 * 1024, 10), (1, 250)  # the bytes that a fetch waits for, and for how many milliseconds
ANSWER_S = 5
METADATA_S = 2

OUT_OF_STEP = (
    errors.CommitFailedError,
    errors.IllegalStateError,
    errors.NoOffsetForPartitionError,
    errors.OffsetOutOfRangeError,
)
CAUSES = {
    errors.InconsistentGroupProtocolError: "workers of an older release are in the group. Stop them all.",
    errors.GroupAuthorizationFailedError: f"this user may not read the consumer group. {RIGHTS}",
    errors.TopicAuthorizationFailedError: f"this user may not read the topic. {RIGHTS}",
}


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        app: Any = self.app
        app.aiokafka_loop, app.aiokafka = self.thread_loop, AIOKafkaConsumer(**app.aiokafka_options)
        return app.aiokafka

    def verify_event_path(self, *_: Any) -> None:
        """Faust's own check for stalls raises during a rebalance. /healthz does its job."""


class _Transport(driver.Transport):
    class Consumer(driver.Consumer):
        def _new_consumer_thread(self) -> _Thread:
            return _Thread(self, loop=self.loop, beacon=self.beacon)


class _App(faust.App):
    aiokafka_options: dict[str, Any]
    aiokafka: AIOKafkaConsumer
    aiokafka_loop: asyncio.AbstractEventLoop

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka_producer = False  # outputs go through an idempotent producer, which Faust's is not

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)


class KafkaSource:
    app: Any
    on_rebalance: Callable[[], Awaitable[None]]

    def __init__(
        self,
        settings: Settings,
        stage: str,
        topic: str,
        batch_records: int,
        datadir: str,
        worker_name: str,
        silent_workers: Callable[[], Collection[str]],
    ) -> None:
        """`silent_workers` names those of the stage that have stopped reporting."""
        for owner, names in PRIVATE.items():
            _require(owner, names)
        mend_aiokafka()
        self._settings, self._topic, self._group = settings, topic, group_of(settings.prefix, stage)
        self._silent_workers = silent_workers
        self.app = app = _App(
            self._group,
            **app_options(datadir),
            broker=[f"kafka://{server}" for server in servers(settings)],
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
        )
        app.aiokafka_options = client_options(settings) | {
            "group_id": self._group,
            "client_id": worker_name,
            # A class for each consumer, since it keeps its state there. Workers of format 1 cannot join such a group.
            "partition_assignment_strategy": [type("Sticky", (StickyPartitionAssignor,), {})],
            "enable_auto_commit": False,
            "auto_offset_reset": "none",
            "isolation_level": "read_committed",  # an aborted transaction's results never happened
            "max_poll_records": batch_records,
            "metadata_max_age_ms": 1000 * METADATA_S,
            "session_timeout_ms": int(1000 * settings.session_timeout_s),
            "heartbeat_interval_ms": int(250 * min(settings.session_timeout_s, 2)),
            "request_timeout_ms": int(1000 * (settings.session_timeout_s + 2)),  # a join waits for the dead to expire
        }
        self.channel = app.topic(topic, acks=False)
        self.app.on_partitions_revoked.connect(self._revoked, weak=False)
        self.app.on_partitions_assigned.connect(self._assigned, weak=False)
        self._partitions: list[TopicPartition] | None = None
        self._settled = asyncio.Event()
        self._admin: tuple[Admin, ExitStack] | None = None
        self._identity: tuple[str | None, int] | None = None
        self._identified_at = 0.0
        self._evicted: set[str] = set()

    async def assignment(self) -> Collection[int]:
        while self._partitions is None:
            if self.app.agents.started:  # and so has the consumer
                _require(self.app.aiokafka, PRIVATE_IN_CONSUMER)
                await self._ask(self._check_joining)
                if self._identity is None:
                    await self._evict_the_dead()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._settled.wait(), 0.25)
        return [tp.partition for tp in self._partitions]

    async def locate(self, stored: Mapping[int, Position]) -> dict[int, Position]:
        located = await self._administer(lambda admin: admin.locate(self._group, self._topic, stored))
        self._identity, self._identified_at = (located[0].topic_id, len(located)), time.monotonic()
        return located

    async def commit(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        offsets = {TopicPartition(self._topic, n): checkpoint.announced for n, checkpoint in checkpoints.items()}
        if offsets:
            await self._ask(lambda consumer: consumer.commit(offsets))

    async def seek(self, offsets: Mapping[int, int]) -> None:
        async def seek(consumer: AIOKafkaConsumer) -> None:
            for partition, offset in offsets.items():
                consumer.seek(TopicPartition(self._topic, partition), offset)

        await self._ask(seek)

    async def fetch(self, wait_s: float) -> Fetch:
        async def fetch(consumer: AIOKafkaConsumer) -> Fetch:
            fetched = await consumer.getmany(timeout_ms=1000 * wait_s)
            # While records flow, the broker gathers them for a moment. Otherwise each would cost a round trip.
            consumer._fetcher._fetch_min_bytes, consumer._fetcher._fetch_max_wait_ms = FLOWING if fetched else QUIET
            ends = {tp: await consumer.position(tp) for tp in partitions}
            waiting = sum((consumer.last_stable_offset(tp) or end) - end for tp, end in ends.items())
            records = [record for raw in fetched.values() for record in as_records(raw)]
            return Fetch(records, {tp.partition: end for tp, end in ends.items()}, waiting)

        partitions = self._partitions or []
        return await self._ask(fetch)

    async def deliver(self, fetch: Fetch) -> Delivery:
        delivery = Delivery(self.app, self._topic, next(iter(fetch.ends)), fetch)
        await self.app.topics.on_message(delivery)
        return delivery

    async def ends(self) -> dict[int, int]:
        if self._identity and time.monotonic() - self._identified_at > METADATA_S:
            self._identified_at = time.monotonic()
            if await self._administer(lambda admin: admin.identity(self._topic)) != self._identity:
                raise Moved
        partitions = self._partitions or []
        ends = await self._ask(lambda consumer: consumer.end_offsets(partitions))
        return {tp.partition: end for tp, end in ends.items()}

    async def _revoked(self, *_: Any, **__: Any) -> None:
        self._partitions = None
        self._settled.clear()
        await self.on_rebalance()

    async def _assigned(self, app: Any, *assigned: Any, **_: Any) -> None:
        app.consumer.resume_flow()
        app.flow_control.resume()
        app.on_rebalance_end()
        self._partitions = [TopicPartition(*tp) for tp in assigned[0]]
        self._settled.set()

    async def _check_joining(self, consumer: AIOKafkaConsumer) -> None:
        """After an error in joining, aiokafka tries no more until a poll has raised it."""
        with suppress(TimeoutError, errors.NoOffsetForPartitionError):
            await asyncio.wait_for(consumer.getmany(TopicPartition(self._topic, -1)), 0.01)

    async def _evict_the_dead(self) -> None:
        """A worker often starts because another has died, and Kafka would wait out the dead one's session first."""
        if silent := set(await asyncio.to_thread(self._silent_workers)) - self._evicted:
            self._evicted |= silent
            await self._administer(lambda admin: admin.evict(self._group, silent))

    async def _ask(self, question: Callable[[AIOKafkaConsumer], Coroutine[Any, Any, T]]) -> T:
        """Run a call on the consumer's thread."""
        app = self.app
        for task in (app.aiokafka._fetcher.error_future, app.aiokafka._client._sync_task):
            if task.done():  # every poll would be empty or wait for ever, with no word
                raise RuntimeError("One of aiokafka's tasks has ended") from task.exception()
        answer = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(question(app.aiokafka), app.aiokafka_loop))
        try:
            async with asyncio.timeout(ANSWER_S):
                return await answer
        except TimeoutError:
            app.aiokafka_loop.call_soon_threadsafe(_disconnect, app.aiokafka)
            raise Unavailable(f"Kafka did not answer in {ANSWER_S} s") from None
        except UnicodeDecodeError as error:
            read_any_header()
            raise Moved from error
        except OUT_OF_STEP as error:
            raise Moved from error
        except errors.InvalidSessionTimeoutError as error:
            raise UserError(
                f"Kafka refuses a session_timeout_s of {self._settings.session_timeout_s:g}. Keep it within the "
                "broker's group.min.session.timeout.ms, which is 6 s by default, and its maximum."
            ) from error
        except errors.KafkaError as error:
            app.aiokafka_loop.call_soon_threadsafe(_revive, app.aiokafka)
            cause = CAUSES.get(type(error), "it failed a request.")
            raise Unavailable(f"Kafka, with {type(error).__name__}: {cause}") from error

    async def _administer(self, question: Callable[[Admin], T]) -> T:
        """aiokafka cannot tell a topic's id, so there is a second client. One that has failed is not used again."""
        idle, self._admin = self._admin, None

        def ask() -> tuple[T, tuple[Admin, ExitStack]]:
            admin, stack = idle or ((stack := ExitStack()).enter_context(administer(self._settings)), stack)
            with stack:
                return question(admin), (admin, stack.pop_all())

        try:
            answer, self._admin = await asyncio.wait_for(asyncio.to_thread(ask), ANSWER_S)
        except TimeoutError:
            raise Unavailable(f"Kafka did not answer in {ANSWER_S} s") from None
        except (UserError, AdminError) as error:
            raise Unavailable(str(error)) from error
        return answer


def _disconnect(consumer: AIOKafkaConsumer) -> None:
    """If one connection has gone silent the others likely have, and each would take a whole timeout to find out."""
    for connection in list(consumer._client._conns.values()):
        connection.close()


def _revive(consumer: AIOKafkaConsumer) -> None:
    """A task of the group's that has failed raises its error at every poll, and is started again only by a join."""
    group = consumer._coordinator
    if any(task and task.done() for task in (group._heartbeat_task, group._commit_refresh_task)):
        group.request_rejoin()


def _require(owner: object, names: list[str]) -> None:
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise UserError(
                f"This Faust or aiokafka has no {name}. Install the versions that squadsense's pyproject.toml pins."
            ) from None
