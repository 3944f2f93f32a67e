"""Faust's Kafka consumer, which joins the group and fetches, with the offsets left to the stored position.

Faust's own loop resumes from committed offsets and commits what streams acknowledge. Neither is wanted, so that loop
is never started. This relies on the private names in `PRIVATE`, which is why Faust and aiokafka are pinned exactly.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import Any, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from faust.transport.drivers import aiokafka as driver
from kafka.errors import KafkaError as AdminError

from squadsense.agents.source import Delivery, Moved, app_options
from squadsense.broker import scanning
from squadsense.broker.admin import Admin, administer
from squadsense.broker.connection import RIGHTS, client_options, servers
from squadsense.broker.mends import mend_aiokafka
from squadsense.broker.topics import Fetch, Position, group_of
from squadsense.errors import Unavailable, UserError
from squadsense.settings import Settings
from squadsense.store.checkpoints import Checkpoint

T = TypeVar("T")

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
            records = [record for raw in fetched.values() for record in scanning.as_records(raw)]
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
            scanning.read_any_header()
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
