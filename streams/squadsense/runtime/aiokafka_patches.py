"""Work round aiokafka's faults. Every private name of aiokafka's that squadsense uses is in this file, and is checked.

aiokafka's background tasks survive a `KafkaError`, but any other exception ends them for good. Most of the patches
turn such an exception into a `KafkaError`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import cache, partial
from operator import attrgetter
from typing import Any

import aiokafka
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, TopicPartition
from aiokafka.client import CoordinationType
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer import fetcher
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import KafkaConnectionError, KafkaError, RequestTimedOutError
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.record import default_records, memory_records

from squadsense.errors import UserError
from squadsense.records import KIND, UNREADABLE, Record

PRIVATE_IN_PACKAGE = (
    "client.MetadataRequest",
    "consumer.fetcher.MemoryRecords",
    "consumer.fetcher.PartitionRecords._consumer_record",
    "consumer.group_coordinator.GroupCoordinator._do_commit_offsets",
    "record.default_records._DefaultRecordBatchPy._read_msg",
    "record.memory_records.DefaultRecordBatch",
    "record.memory_records._MemoryRecordsPy",
)
PRIVATE_IN_BATCH = ("_buffer",)
PRIVATE_IN_CONSUMER = (
    "_client._conns",
    "_client._sync_task",
    "_coordinator._commit_refresh_task",
    "_coordinator._heartbeat_task",
    "_coordinator.member_id",
    "_coordinator.request_rejoin",
    "_fetcher.error_future",
)

_BATCH_HEADER_BYTES = 61


def require_names(owner: object, names: Iterable[str]) -> None:
    """Raise a `UserError` unless `owner` has all these attributes."""
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise UserError(
                f"This aiokafka has no {name}. Install the version that squadsense's pyproject.toml pins."
            ) from None


@cache
def patch_aiokafka() -> None:
    """Check the private names in the package, and apply the patches that every consumer needs."""
    require_names(aiokafka, PRIVATE_IN_PACKAGE)
    require_names(default_records._DefaultRecordBatchPy(bytes(_BATCH_HEADER_BYTES)), PRIVATE_IN_BATCH)
    AIOKafkaClient.send = _report_as_timeout(AIOKafkaClient.send)
    AIOKafkaConnection.send = _report_as_broken(AIOKafkaConnection.send)
    GroupCoordinator._do_commit_offsets = _ignore_if_abandoned(GroupCoordinator._do_commit_offsets)
    fetcher.PartitionRecords._consumer_record = _make_record
    # Asking about a deleted topic would have the broker make it again, with its own defaults. There is no option.
    aiokafka.client.MetadataRequest = partial(aiokafka.client.MetadataRequest, allow_auto_topic_creation=False)


def _make_record(_: object, place: TopicPartition, raw: Any) -> Record:
    """Have consumers return squadsense's `Record`, which spares a copy of each."""
    return Record.of(place.partition, raw.offset, raw.timestamp / 1000, raw.value, raw.headers, raw.key or b"")


def _report_as_timeout(send: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """A request that times out closes its connection, which raises `KeyError` if the connection has already gone."""

    async def patched(*arguments: Any, **options: Any) -> Any:
        try:
            return await send(*arguments, **options)
        except KeyError as error:
            raise RequestTimedOutError from error

    return patched


def _report_as_broken(send: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """uvloop raises `RuntimeError` at a write to a socket that has just been reset, where asyncio says nothing."""

    def patched(connection: AIOKafkaConnection, *arguments: Any, **options: Any) -> Awaitable[Any]:
        try:
            return send(connection, *arguments, **options)
        except RuntimeError as error:
            if isinstance(error, KafkaError):
                raise
            connection.close(CloseReason.CONNECTION_BROKEN)
            raise KafkaConnectionError(str(error)) from error

    return patched


def _ignore_if_abandoned(commit: Callable[..., Any]) -> Callable[..., Awaitable[None]]:
    """A commit goes on when its caller has given up, and asyncio would log its failure as an error that was lost."""

    def patched(*arguments: Any) -> Awaitable[None]:
        task: asyncio.Task[None] = asyncio.create_task(commit(*arguments))
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    return patched


@cache
def accept_any_header() -> None:
    """From now on, mark a record as `UNREADABLE` if the name of one of its headers is not UTF-8.

    aiokafka's compiled parser raises there, and cannot go on to the records behind it. Its Python parser can be made
    to, but is slower, so a worker changes over only once it has met such a record.
    """

    class LenientBytes(bytearray):
        def __getitem__(self, at: Any) -> Any:
            part = super().__getitem__(at)
            return LenientBytes(part) if isinstance(at, slice) else part

        def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
            return super().decode(encoding, errors)

    class LenientBatch(default_records._DefaultRecordBatchPy):  # type: ignore[misc]
        _buffer: bytearray

        def _read_msg(self) -> Any:
            try:
                return super()._read_msg()
            except UnicodeDecodeError:
                strict, self._buffer = self._buffer, LenientBytes(self._buffer)
                record = super()._read_msg()
                self._buffer = strict
                record.headers.append((KIND, UNREADABLE))
                return record

    memory_records.DefaultRecordBatch = LenientBatch
    fetcher.MemoryRecords = memory_records._MemoryRecordsPy


def check_tasks(consumer: AIOKafkaConsumer) -> None:
    """Raise if a task that the consumer needs has ended, since every poll would then be empty or wait for ever."""
    for task in (consumer._fetcher.error_future, consumer._client._sync_task):
        if task.done():
            raise RuntimeError("One of aiokafka's tasks has ended") from task.exception()


def restart_group_tasks(consumer: AIOKafkaConsumer) -> None:
    """Join the group again if one of its tasks has failed, since nothing else starts them again."""
    group = consumer._coordinator
    if any(task and task.done() for task in (group._heartbeat_task, group._commit_refresh_task)):
        group.request_rejoin()


def close_connections(consumer: AIOKafkaConsumer) -> None:
    """Close them all when one has gone silent, since each of the others would take a whole timeout to find out."""
    for connection in list(consumer._client._conns.values()):
        connection.close()


async def remove_members(consumer: AIOKafkaConsumer, group: str, names: Collection[str]) -> bool:
    """Remove the group's other members that have these client ids. One that is alive after all joins again.

    Return False, and do nothing, until the consumer has asked to join: a group that is left empty waits seconds for
    its first members.
    """
    client, own_id = consumer._client, consumer._coordinator.member_id
    coordinator = await client.coordinator_lookup(CoordinationType.GROUP, group)
    (described,) = (await client.send(coordinator, DescribeGroupsRequest([group]))).to_object()["groups"]
    members = {member["member_id"]: member["client_id"] for member in described["members"]}
    if members.pop(own_id, None) is None:
        return False
    for member_id, name in members.items():
        if name in names:
            await client.send(coordinator, LeaveGroupRequest(group, member_id))
    return True
