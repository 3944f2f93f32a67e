"""Faust's Kafka driver, changed where it would lose records or stall.

These classes override private methods, which is why Faust and aiokafka are pinned to one minor version.
"""

import asyncio
import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import faust
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from faust.app import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage, Message
from mode.utils.futures import notify

from squadsense.agents.delivery import Delivery
from squadsense.broker.topics import Record

log = logging.getLogger(__package__)  # Faust narrates under the name of this module, which is kept quiet

FLOWING, QUIET = (256 * 1024, 25), (1, 1500)  # the bytes that a fetch waits for, and for how many milliseconds


class ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"  # an aborted transaction's results never happened
        return consumer

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Faust crashes if a commit fails. Redis knows the position too, so the next commit will do."""
        mine = {TopicPartition(*tp): offset for tp, offset in offsets.items()}
        try:
            await self._ensure_consumer().commit(mine)
        except KafkaError as error:
            log.info("offsets not committed", extra={"cause": type(error).__name__})
            return False
        return True

    async def _fetch_records(self, consumer: Any, *args: Any, **kwargs: Any) -> Any:
        """While records flow, the broker gathers them for a moment. Otherwise each would cost a round trip."""
        fetched = await super()._fetch_records(consumer, *args, **kwargs)
        consumer._fetcher._fetch_min_bytes, consumer._fetcher._fetch_max_wait_ms = FLOWING if fetched else QUIET
        return fetched

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """aiokafka leaves a partition that has never been committed wherever the last fetch got to."""
        committed = await super().seek_to_committed()
        if fresh := [tp for tp, offset in committed.items() if not offset or offset < 0]:
            await self.call_thread(self._ensure_consumer().seek_to_beginning, *fresh)
        return committed

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's own check for stalls raises during a rebalance. /healthz does its job."""


class _Fetch(Delivery, ConsumerMessage):
    """A delivery that a rebalance waits for."""


class UnbrokenConsumer(driver.Consumer):
    """Hands over each partition's records with none left out.

    A rebalance throws away what was fetched or queued, and Faust then seeks back to the committed offsets. But a
    fetch that was waiting all the while can return after that seek, and Faust drops those records for good. So here
    the loop that fetches is the one that seeks, whenever the flow has been interrupted since it last did.
    """

    _in_step = False

    def stop_flow(self) -> None:
        super().stop_flow()
        self._in_step = False

    def resume_flow(self) -> None:
        super().resume_flow()
        self._in_step = False

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.stop_flow()  # Faust has not, if there was nothing to revoke
        await super().on_partitions_assigned(assigned, generation_id)

    async def _drain_messages(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            if not self.flow_active:
                await self.wait(self.can_resume_flow.wait())
            elif not self._in_step:
                await self._seek_back()
            else:
                await self._hand_over(await self._getmany(self.assignment(), timeout=1.0))

    async def _seek_back(self) -> None:
        self._in_step = True
        try:
            await self.perform_seek()
        except KafkaError:  # another rebalance, or no coordinator
            self._in_step = False
            await asyncio.sleep(0.1)

    async def _hand_over(self, fetched: Mapping[TP, Sequence[Any]]) -> None:
        records = [
            Record.of(record.partition, record.offset, record.timestamp / 1000, record.value, record.headers)
            for record in chain.from_iterable(fetched.values())
        ]
        if records and self._in_step:
            (topic,) = self.app.topics
            put = self.callback(_Fetch(topic.get_topic_name(), records, self.app.consumer_generation_id))
            # Racing the put against a rebalance takes four tasks. Only one that can block needs it.
            await (self.wait_first(put, self.suspend_flow.wait()) if topic.queue.full() else put)

    def on_buffer_full(self, tp: TP) -> None:
        """A full queue holds the fetcher back by itself. Pausing the partitions as well costs a second's sleep."""


class Consumer(UnbrokenConsumer):
    """Commits what the agent has finished, and nothing else.

    Faust works out the offset from its acknowledgements. It also acknowledges records that it drops in a rebalance,
    which loses them, and it waits for ever on the offsets that transactions and compaction leave out.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.finished: dict[TP, int] = {}

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def ack(self, message: Message) -> bool:
        """This only lets a rebalance go ahead. `finished` says what to commit, in any partition of the fetch."""
        message.acked = True
        self._unacked_messages.discard(message)
        notify(self._waiting_for_ack)
        return True

    def _filter_tps_with_pending_acks(self, topics: Any = None) -> Iterator[TP]:
        return iter(self.finished)

    def _new_offset(self, tp: TP) -> int | None:
        return self.finished.get(tp)

    async def _commit_offsets(self, offsets: Mapping[TP, int], start_new_transaction: bool = True) -> bool:
        mine = {tp: offset for tp, offset in offsets.items() if tp in self.assignment()}
        committed = bool(mine) and await self._commit(mine)
        if committed:
            self._committed_offset.update(mine)
        return committed

    async def perform_seek(self) -> None:
        self.finished.clear()
        await super().perform_seek()

    async def lag(self) -> int:
        ends = await self.highwaters(*self.assignment())
        # With nothing in hand, the fetcher's position also counts the offsets that hold no record.
        finished = self.finished if self.unacked else {}
        return sum([max(end - (finished.get(tp) or await self.position(tp) or 0), 0) for tp, end in ends.items()])


class Transport(driver.Transport):
    Consumer = Consumer


class Boot(BootStrategy):
    enable_kafka_producer = False  # outputs go through an idempotent producer, which Faust's is not


class App(faust.App):
    BootStrategy = Boot

    def _new_transport(self) -> Transport:
        return Transport(self.conf.broker_consumer, self)
