"""What the two Kafka clients do when a broker goes away."""

import asyncio
import gc
import socket
import threading
from types import SimpleNamespace

import pytest
import uvloop
from aiokafka import AIOKafkaClient, OffsetAndMetadata, TopicPartition
from aiokafka.client import ConnectionGroup
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import KafkaConnectionError, RequestTimedOutError
from aiokafka.protocol.admin import ApiVersionRequest

from squadsense.errors import UserError
from squadsense.runtime.admin import administer
from squadsense.runtime.consumer import mend_aiokafka
from squadsense.settings import Settings


def test_a_request_that_times_out_after_its_connection_was_dropped_is_only_a_timeout():
    """As when a frozen worker wakes."""

    async def ask():
        async def dropped_and_late(*_, **__):
            client._conns.clear()
            raise TimeoutError

        client = AIOKafkaClient()
        client._conns[1, ConnectionGroup.DEFAULT] = SimpleNamespace(connected=lambda: True, send=dropped_and_late)
        await client.send(1, object())

    mend_aiokafka()
    with pytest.raises(RequestTimedOutError):
        asyncio.run(ask())


def test_a_write_to_a_socket_that_has_just_gone_is_a_broken_connection():
    """As when a broker is killed, and the connection's reader has yet to hear of it."""

    async def ask(server):
        async def no_handshake():
            pass

        connection = AIOKafkaConnection(*server.getsockname())
        connection._do_version_lookup = no_handshake
        _, writer = await connection.connect()
        connection._read_task.cancel()
        writer.transport.abort()
        await writer.wait_closed()
        with pytest.raises(KafkaConnectionError):
            await connection.send(ApiVersionRequest())
        return connection.connected()

    mend_aiokafka()
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert not uvloop.run(ask(server))


def test_a_commit_that_fails_after_it_was_given_up_logs_nothing(caplog):
    async def commit():
        async def failing_late(_):
            await asyncio.sleep(0.02)
            raise KafkaConnectionError

        group = SimpleNamespace(_send_req=failing_late, group_id="g", generation=1, member_id="m", coordinator_id=1)
        group._client = SimpleNamespace(api_version=(4, 1))
        committing = GroupCoordinator._do_commit_offsets(
            group, None, {TopicPartition("t", 0): OffsetAndMetadata(1, "")}
        )
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.shield(committing), 0.001)
        await asyncio.sleep(0.1)

    mend_aiokafka()
    asyncio.run(commit())
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_an_admin_that_cannot_connect_leaves_no_thread_behind():
    before = set(threading.enumerate())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = Settings(kafka=f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(UserError, match="Cannot use Kafka"), administer(settings):
            pass
    assert not set(threading.enumerate()) - before
