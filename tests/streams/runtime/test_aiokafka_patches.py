"""What aiokafka does when a broker goes away, and the check of its private names."""

import ast
import asyncio
import gc
import socket
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import aiokafka
import pytest
import uvloop
from aiokafka import AIOKafkaClient, OffsetAndMetadata, TopicPartition
from aiokafka.client import ConnectionGroup
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import KafkaConnectionError, RequestTimedOutError
from aiokafka.protocol.admin import ApiVersionRequest

from squadsense.errors import UserError
from squadsense.runtime import aiokafka_patches
from squadsense.runtime.aiokafka_patches import patch_aiokafka


def test_a_request_that_times_out_after_its_connection_was_dropped_is_only_a_timeout():
    """As when a frozen worker wakes."""

    async def ask():
        async def dropped_and_late(*_, **__):
            client._conns.clear()
            raise TimeoutError

        client = AIOKafkaClient()
        client._conns[1, ConnectionGroup.DEFAULT] = SimpleNamespace(connected=lambda: True, send=dropped_and_late)
        await client.send(1, object())

    patch_aiokafka()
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

    patch_aiokafka()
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

    patch_aiokafka()
    asyncio.run(commit())
    gc.collect()
    assert "never retrieved" not in caplog.text


@pytest.mark.parametrize("name", aiokafka_patches.PRIVATE_IN_PACKAGE)
def test_an_aiokafka_that_lacks_a_private_name_is_refused_at_start(name, monkeypatch):
    owner, _, attribute = name.rpartition(".")
    monkeypatch.delattr(attrgetter(owner)(aiokafka), attribute)
    with pytest.raises(UserError, match=f"has no {name}.*pins"):
        patch_aiokafka.__wrapped__()


def test_every_private_name_that_the_runtime_uses_is_in_the_check():
    checked = aiokafka_patches.PRIVATE_IN_PACKAGE + aiokafka_patches.PRIVATE_IN_BATCH
    checked += aiokafka_patches.PRIVATE_IN_CONSUMER
    allowed = {part for name in checked for part in name.split(".")}
    for file in ("aiokafka_patches.py", "consumer.py", "faust_app.py"):
        nodes = list(ast.walk(ast.parse(Path(aiokafka_patches.__file__).with_name(file).read_text())))
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"}
        assert {name for name in used if name.startswith("_") and not name.endswith("__")} <= allowed, file
