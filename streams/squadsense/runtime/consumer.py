"""aiokafka's own tasks carry on after Kafka's errors, and end for good after any other, or log a traceback.

Reading records off a topic: a stretch of it once, outside any consumer group, and headers that aiokafka cannot.
"""

import asyncio
import heapq
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer import fetcher
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import KafkaConnectionError, KafkaError, RequestTimedOutError
from aiokafka.record import default_records, memory_records

from squadsense.records import KIND, UNREADABLE, Record
from squadsense.runtime.admin import client_options, unreachable
from squadsense.settings import Settings

_request, _write = AIOKafkaClient.send, AIOKafkaConnection.send
_commit = GroupCoordinator._do_commit_offsets


def mend_aiokafka() -> None:
    AIOKafkaClient.send, AIOKafkaConnection.send = _mended_request, _mended_write
    GroupCoordinator._do_commit_offsets = _mended_commit


async def _mended_request(client: AIOKafkaClient, *arguments: Any, **options: Any) -> Any:
    """A request that times out closes its connection, and there is a KeyError if that has gone already."""
    try:
        return await _request(client, *arguments, **options)
    except KeyError as error:
        raise RequestTimedOutError from error


def _mended_write(connection: AIOKafkaConnection, *arguments: Any, **options: Any) -> Awaitable[Any]:
    """uvloop raises a RuntimeError at a write to a socket that was reset a moment ago, where asyncio says nothing."""
    try:
        answer: Awaitable[Any] = _write(connection, *arguments, **options)
    except RuntimeError as error:
        if isinstance(error, KafkaError):
            raise
        connection.close(CloseReason.CONNECTION_BROKEN)
        raise KafkaConnectionError(str(error)) from error
    return answer


def _mended_commit(group: GroupCoordinator, *arguments: Any) -> Awaitable[None]:
    """A commit goes on when its caller has given up, and asyncio would report its failure as an error that was lost."""
    commit = asyncio.create_task(_commit(group, *arguments))
    commit.add_done_callback(lambda _: commit.cancelled() or commit.exception())
    return commit


PATIENCE_S = 30


def as_records(fetched: Iterable[ConsumerRecord]) -> list[Record]:
    return [Record.of(r.partition, r.offset, r.timestamp / 1000, r.value, r.headers) for r in fetched]


def scan(settings: Settings, topic: str, offsets: Mapping[int, range]) -> Iterator[Record]:
    """The committed records at these offsets, with the partitions merged in the order of their arrival."""
    stretches = {TopicPartition(topic, partition): wanted for partition, wanted in offsets.items() if wanted}
    if not stretches:
        return
    read_any_header()

    async def connect() -> AIOKafkaConsumer:
        return AIOKafkaConsumer(**client_options(settings), isolation_level="read_committed")

    def stretch(partition: TopicPartition, wanted: range) -> Iterator[Record]:
        while runner.run(consumer.position(partition)) < wanted.stop:
            yield from (record for record in runner.run(_next_records(consumer, partition)) if record.offset in wanted)

    with asyncio.Runner() as runner:
        consumer = runner.run(connect())
        try:
            runner.run(_start(consumer, stretches))
            yield from heapq.merge(*(stretch(*pair) for pair in stretches.items()), key=attrgetter("arrived"))
        except (KafkaError, TimeoutError) as error:
            raise unreachable(settings, error) from error
        finally:
            runner.run(consumer.stop())


async def _start(consumer: AIOKafkaConsumer, stretches: Mapping[TopicPartition, range]) -> None:
    consumer.assign(list(stretches))
    await consumer.start()
    for partition, wanted in stretches.items():
        consumer.seek(partition, wanted.start)


async def _next_records(consumer: AIOKafkaConsumer, partition: TopicPartition) -> list[Record]:
    """None at all where the offsets hold only a transaction's markers."""
    before, records = await consumer.position(partition), []
    async with asyncio.timeout(PATIENCE_S):
        while await consumer.position(partition) == before:
            records = (await consumer.getmany(partition, timeout_ms=200)).get(partition, [])
    return as_records(records)


def read_any_header() -> None:
    """From now on, a record with a header whose name is not UTF-8 is marked as `UNREADABLE`.

    aiokafka's compiled parser raises there, and cannot go on to the records behind it. Its Python parser can be taught
    to, but is slower, so a worker changes over only once it has met such a record.
    """
    memory_records.DefaultRecordBatch = _Batch
    fetcher.MemoryRecords = memory_records._MemoryRecordsPy


class _Batch(default_records._DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def _read_msg(self) -> Any:
        try:
            return super()._read_msg()
        except UnicodeDecodeError:
            strict, self._buffer = self._buffer, _AnyText(self._buffer)
            record = super()._read_msg()
            self._buffer = strict
            record.headers.append((KIND, UNREADABLE))
            return record


class _AnyText(bytearray):
    def __getitem__(self, at: Any) -> Any:
        part = super().__getitem__(at)
        return _AnyText(part) if isinstance(at, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
