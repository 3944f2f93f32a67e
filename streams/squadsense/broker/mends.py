"""aiokafka's own tasks carry on after Kafka's errors, and end for good after any other, or log a traceback."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import KafkaConnectionError, KafkaError, RequestTimedOutError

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
