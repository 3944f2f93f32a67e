"""A worker's source on a real broker. tests/system has whole workers."""

import asyncio
import secrets
import time
from contextlib import asynccontextmanager

import pytest

from squadsense.errors import UserError
from squadsense.records import Message
from squadsense.runtime import aiokafka_patches
from squadsense.runtime.admin import administer
from squadsense.runtime.consumer import FETCH_BYTES, KafkaSource
from squadsense.runtime.producer import kafka_publisher
from squadsense.settings import load_settings


@pytest.fixture
def settings(kafka):
    settings = load_settings(kafka=kafka.address, prefix=secrets.token_hex(4), partitions=1, session_timeout_s=60)
    with administer(settings) as admin:
        admin.create_topics()
    return settings


@asynccontextmanager
async def started(settings, name="worker", *, loaded=True, silent=()):
    loading = asyncio.get_running_loop().create_future()
    if loaded:
        loading.set_result(None)
    source = KafkaSource(settings, "formations", f"{settings.prefix}.ticks", 100, name)
    try:
        await source.start(loading, lambda: silent)
        yield source
    finally:
        await source.stop()


async def read_from_the_start(source):
    assert await source.assignment() == [0]
    await source.seek({0: 0})


@pytest.mark.parametrize(("gather_ms", "first_batch"), [(1000, 3), (5, 1)])
def test_records_that_come_while_it_gathers_make_one_batch(settings, gather_ms, first_batch):
    settings.gather_ms = gather_ms
    message = Message(f"{settings.prefix}.ticks", b"m", b"{}")

    async def scenario():
        async with kafka_publisher(settings) as publisher, started(settings) as source:
            await publisher.publish([message])
            await read_from_the_start(source)
            fetching = asyncio.create_task(source.fetch(3))
            for _ in range(2):
                await asyncio.sleep(0.25)
                await publisher.publish([message])
            return await fetching

    assert len(asyncio.run(scenario()).records) == first_batch


def test_a_backlog_is_not_waited_for(settings):
    settings.gather_ms = 1000
    message = Message(f"{settings.prefix}.ticks", b"m", b" " * (FETCH_BYTES // 10))

    async def scenario():
        async with kafka_publisher(settings) as publisher, started(settings) as source:
            await publisher.publish([message] * 70)
            await read_from_the_start(source)
            began = time.monotonic()
            fetches = [await source.fetch(3) for _ in range(5)]
            return fetches, time.monotonic() - began

    fetches, seconds = asyncio.run(scenario())
    assert all(fetch.records and fetch.waiting for fetch in fetches)
    assert seconds < 3


@pytest.mark.parametrize(("name", "silent"), [("new", ["dead"]), ("dead", [])])
def test_a_worker_does_not_wait_out_the_session_of_the_one_that_it_replaces(settings, name, silent):
    async def scenario():
        async with started(settings, "dead") as dead:
            await dead.assignment()
            frozen = asyncio.Event()
            dead.on_rebalance = frozen.wait  # so it does not join again
            async with started(settings, name, loaded=not silent, silent=silent) as source:
                assert await asyncio.wait_for(source.assignment(), 20) == [0]
            frozen.set()

    asyncio.run(scenario())


def test_a_worker_that_replaces_nobody_takes_no_partition_while_it_loads(settings):
    async def scenario():
        async with started(settings, loaded=False) as source:
            await asyncio.wait_for(source.assignment(), 1)

    with pytest.raises(TimeoutError):
        asyncio.run(scenario())


def test_a_consumer_that_lacks_a_private_name_is_refused_at_start(settings, monkeypatch):
    monkeypatch.setattr(aiokafka_patches, "PRIVATE_IN_CONSUMER", ["_client._gone"])

    async def scenario():
        async with started(settings):
            pass

    with pytest.raises(UserError, match=r"has no _client\._gone.*pins"):
        asyncio.run(scenario())
