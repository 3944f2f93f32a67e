"""Read the topics with aiokafka: as a member of a stage's consumer group, or one stretch of a topic for a command."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from redis import RedisError

from squadsense.errors import Unavailable, UserError
from squadsense.records import Fetch, Position, Record
from squadsense.runtime import aiokafka_patches as patches
from squadsense.runtime.admin import ACL_HINT, CLIENT_ERRORS, Admin, aiokafka_options, explain_error
from squadsense.runtime.system import PositionLost
from squadsense.runtime.topics import group_of
from squadsense.settings import Settings
from squadsense.store.checkpoints import Checkpoint

T = TypeVar("T")

FETCH_BYTES = 2**20  # the most that one fetch takes from a partition
ANSWER_S = 5
METADATA_S = 2
SCAN_TIMEOUT_S = 30

_OUT_OF_STEP = (
    errors.CommitFailedError,
    errors.IllegalStateError,
    errors.NoOffsetForPartitionError,
    errors.OffsetOutOfRangeError,
)
_CAUSES = {
    errors.InconsistentGroupProtocolError: "workers of an older release are in the group. Stop them all.",
    errors.GroupAuthorizationFailedError: f"this user may not read the consumer group. {ACL_HINT}",
    errors.TopicAuthorizationFailedError: f"this user may not read the topic. {ACL_HINT}",
}


class KafkaSource(ConsumerRebalanceListener):  # type: ignore[misc]
    """A `Source` that shares a topic's partitions with the other workers of a stage.

    The consumer runs on the event loop, so its heartbeats go on while the worker's thread is busy.
    """

    def __init__(self, settings: Settings, stage: str, topic: str, batch_records: int, worker_name: str) -> None:
        patches.patch_aiokafka()
        self.on_rebalance: Callable[[], Awaitable[None]] | None = None
        self._settings, self._name = settings, worker_name
        self._topic, self._group = topic, group_of(settings.prefix, stage)
        self._consumer = AIOKafkaConsumer(
            **aiokafka_options(settings),
            # The broker gathers, by holding each fetch unless it is full, as it is in a backlog.
            fetch_min_bytes=FETCH_BYTES,
            fetch_max_wait_ms=settings.gather_ms,
            group_id=self._group,
            client_id=worker_name,
            # A class for each consumer, since the assignor keeps its state in its class.
            partition_assignment_strategy=[type("Sticky", (StickyPartitionAssignor,), {})],
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",  # an aborted transaction's results never happened
            max_partition_fetch_bytes=FETCH_BYTES,
            max_poll_records=batch_records,
            metadata_max_age_ms=1000 * METADATA_S,
            session_timeout_ms=int(1000 * settings.session_timeout_s),
            heartbeat_interval_ms=int(250 * min(settings.session_timeout_s, 2)),
            request_timeout_ms=int(1000 * (settings.session_timeout_s + 2)),  # a join waits for the dead to expire
        )
        self._partitions: list[TopicPartition] = []
        self._assigned = asyncio.Event()
        self._joining: asyncio.Task[None] | None = None
        self._admin: Admin | None = None
        self._identity: tuple[str | None, int] | None = None
        self._identified_at = 0.0

    async def start(self, loading: asyncio.Future[Any], silent_workers: Callable[[], Collection[str]]) -> None:
        """Connect, and begin to join the group in the background.

        `loading` is done once the worker's models are. `silent_workers` names those that have stopped reporting.
        """
        try:
            await self._consumer.start()
        except errors.KafkaError as error:
            raise explain_error(self._settings, error) from error
        patches.require_names(self._consumer, patches.PRIVATE_IN_CONSUMER)
        self._joining = asyncio.create_task(self._join(loading, silent_workers))

    async def stop(self) -> None:
        if self._joining:
            self._joining.cancel()
        await self._consumer.stop()

    async def assignment(self) -> Collection[int]:
        while not self._assigned.is_set():
            # After an error in joining, aiokafka tries no more until a poll has raised it.
            async with self._asking_kafka() as consumer:
                with suppress(TimeoutError, errors.NoOffsetForPartitionError):
                    await asyncio.wait_for(consumer.getmany(TopicPartition(self._topic, -1)), 0.01)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._assigned.wait(), 0.25)
        return [tp.partition for tp in self._partitions]

    async def locate(self, stored: Mapping[int, Position]) -> dict[int, Position]:
        located = await self._ask_admin(lambda admin: admin.locate(self._group, self._topic, stored))
        self._identity, self._identified_at = (located[0].topic_id, len(located)), time.monotonic()
        return located

    async def commit(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        if offsets := {TopicPartition(self._topic, n): checkpoint.announced for n, checkpoint in checkpoints.items()}:
            async with self._asking_kafka() as consumer:
                await consumer.commit(offsets)

    async def seek(self, offsets: Mapping[int, int]) -> None:
        async with self._asking_kafka() as consumer:
            for partition, offset in offsets.items():
                consumer.seek(TopicPartition(self._topic, partition), offset)

    async def fetch(self, wait_s: float) -> Fetch:
        partitions = self._partitions
        async with self._asking_kafka() as consumer:
            fetched = await consumer.getmany(timeout_ms=1000 * wait_s + self._settings.gather_ms)
            ends = {tp: await consumer.position(tp) for tp in partitions}
            waiting = sum((consumer.last_stable_offset(tp) or end) - end for tp, end in ends.items())
        records = list(chain.from_iterable(fetched.values()))
        return Fetch(records, {tp.partition: end for tp, end in ends.items()}, waiting)

    async def ends(self) -> dict[int, int]:
        if self._identity and time.monotonic() - self._identified_at > METADATA_S:
            self._identified_at = time.monotonic()
            if await self._ask_admin(lambda admin: admin.identity(self._topic)) != self._identity:
                raise PositionLost
        async with self._asking_kafka() as consumer:
            ends = await consumer.end_offsets(self._partitions)
        return {tp.partition: end for tp, end in ends.items()}

    async def on_partitions_revoked(self, _: object) -> None:
        self._partitions = []
        self._assigned.clear()
        if self.on_rebalance:
            await self.on_rebalance()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._partitions = list(assigned)
        self._assigned.set()

    async def _join(self, loading: asyncio.Future[Any], silent_workers: Callable[[], Collection[str]]) -> None:
        """Join the group, and remove the dead from it, since Kafka would wait out their sessions first.

        A worker that replaces a dead one joins while its models load. Any other waits until they have, so that it
        does not take partitions from a worker that can serve them.
        """

        async def find_silent() -> Collection[str]:
            with suppress(RedisError):
                return await asyncio.to_thread(silent_workers)
            return ()

        while not (loading.done() or await find_silent()):
            await asyncio.wait([loading], timeout=0.1)
        self._consumer.subscribe([self._topic], listener=self)
        removed: set[str] = set()
        while self._identity is None:
            # A container that is restarted has the name of the one that died.
            if names := {self._name, *await find_silent()} - removed:
                with suppress(PositionLost, Unavailable, UserError):  # `assignment` meets and reports the same
                    async with self._asking_kafka() as consumer:
                        if await patches.remove_members(consumer, self._group, names):
                            removed |= names
            await asyncio.sleep(0.1)

    @asynccontextmanager
    async def _asking_kafka(self) -> AsyncIterator[AIOKafkaConsumer]:
        """Limit the time that the block's calls take, and turn aiokafka's errors into those of a `Source`."""
        patches.check_tasks(self._consumer)
        try:
            async with asyncio.timeout(ANSWER_S):
                yield self._consumer
        except TimeoutError:
            patches.close_connections(self._consumer)
            raise Unavailable(f"Kafka did not answer in {ANSWER_S} s") from None
        except UnicodeDecodeError as error:
            patches.accept_any_header()
            raise PositionLost from error
        except _OUT_OF_STEP as error:
            raise PositionLost from error
        except errors.InvalidSessionTimeoutError as error:
            raise UserError(
                f"Kafka refuses a session_timeout_s of {self._settings.session_timeout_s:g}. Keep it within the "
                "broker's group.min.session.timeout.ms, which is 6 s by default, and its maximum."
            ) from error
        except errors.KafkaError as error:
            patches.restart_group_tasks(self._consumer)
            cause = _CAUSES.get(type(error), "it failed a request.")
            raise Unavailable(f"Kafka, with {type(error).__name__}: {cause}") from error

    async def _ask_admin(self, question: Callable[[Admin], T]) -> T:
        """Ask an admin client, since aiokafka cannot tell a topic's id. One that has failed is not used again."""
        idle, self._admin = self._admin, None

        def ask() -> tuple[T, Admin]:
            admin = idle or Admin(self._settings)
            return question(admin), admin

        try:
            answer, self._admin = await asyncio.wait_for(asyncio.to_thread(ask), ANSWER_S)
        except TimeoutError:
            raise Unavailable(f"Kafka did not answer in {ANSWER_S} s") from None
        except CLIENT_ERRORS as error:
            raise Unavailable(str(explain_error(self._settings, error))) from error
        except UserError as error:
            raise Unavailable(str(error)) from error
        return answer


def scan(settings: Settings, topic: str, offsets: Mapping[int, range]) -> Iterator[Record]:
    """Yield the committed records at these offsets, with the partitions merged in the order of their arrival."""
    stretches = {TopicPartition(topic, partition): wanted for partition, wanted in offsets.items() if wanted}
    if not stretches:
        return
    patches.patch_aiokafka()
    patches.accept_any_header()

    async def make_consumer() -> AIOKafkaConsumer:
        return AIOKafkaConsumer(**aiokafka_options(settings), isolation_level="read_committed")

    def read(partition: TopicPartition, wanted: range) -> Iterator[Record]:
        while runner.run(consumer.position(partition)) < wanted.stop:
            yield from (record for record in runner.run(_next_records(consumer, partition)) if record.offset in wanted)

    with asyncio.Runner() as runner:
        consumer = runner.run(make_consumer())
        try:
            runner.run(_start_at(consumer, stretches))
            yield from heapq.merge(*(read(*pair) for pair in stretches.items()), key=attrgetter("arrived"))
        except (errors.KafkaError, TimeoutError) as error:
            raise explain_error(settings, error) from error
        finally:
            runner.run(consumer.stop())


async def _start_at(consumer: AIOKafkaConsumer, stretches: Mapping[TopicPartition, range]) -> None:
    consumer.assign(list(stretches))
    await consumer.start()
    for partition, wanted in stretches.items():
        consumer.seek(partition, wanted.start)


async def _next_records(consumer: AIOKafkaConsumer, partition: TopicPartition) -> list[Record]:
    """Move on in a partition. There may be no records, where the offsets hold only a transaction's markers."""
    before, records = await consumer.position(partition), list[Record]()
    async with asyncio.timeout(SCAN_TIMEOUT_S):
        while await consumer.position(partition) == before:
            records = (await consumer.getmany(partition, timeout_ms=200)).get(partition, [])
    return records
