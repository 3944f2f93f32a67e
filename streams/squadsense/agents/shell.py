"""The Faust agent: a thin shell that feeds batches to an `Agent`, from Kafka or from memory."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import faust
from faust.types import EventT
from redis import RedisError

from squadsense.agents import upkeep
from squadsense.agents.agent import Agent
from squadsense.broker.topics import Record, cut_by_size
from squadsense.store.connection import Store
from squadsense.store.reports import drop_report

BATCH_RECORDS = 500
BATCH_BYTES = 512 * 1024  # a record may hold a thousand ticks
DRAIN_S = 5


async def consume(agent: Agent, stream: Any) -> None:
    """A batch is whatever arrived while the last one was being handled, so batches grow with the load."""
    arrived: asyncio.Queue[Record | EventT[Any]] = asyncio.Queue(BATCH_RECORDS)

    async def gather() -> None:
        # Without noack(), Faust acknowledges an event whose handling raised, which loses it.
        async for event in stream.noack().events():
            for item in (*event.message.records, event):  # last, so that it is acknowledged after all its records
                await arrived.put(item)

    async with asyncio.TaskGroup() as group:
        group.create_task(gather())
        while True:
            taken = [await arrived.get()] + [arrived.get_nowait() for _ in range(arrived.qsize())]
            for batch in batches_of([item for item in taken if isinstance(item, Record)]):
                await agent.handle(batch)
                agent.source.done(batch)
            for event in [item for item in taken if not isinstance(item, Record)]:
                await stream.ack(event)


def batches_of(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    return cut_by_size(records, lambda record: len(record.value), BATCH_BYTES)


@asynccontextmanager
async def running(agent: Agent, store: Store) -> AsyncIterator["asyncio.Future[None]"]:
    """Run an agent. If the future fails, the process must exit and leave the batch unacknowledged."""
    app = agent.source.app
    failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def fail(error: BaseException | None) -> None:
        if error and not failure.done():
            failure.set_exception(error)

    async def consume_or_fail(stream: Any) -> None:
        try:
            await consume(agent, stream)
        except ExceptionGroup as errors:
            fail(errors.exceptions[0])
            await asyncio.Event().wait()  # Faust would restart the agent, one batch further on

    app.agent(agent.source.channel, name=agent.job.name)(consume_or_fail)
    work = (app.start(), _watch(app), upkeep.sweep(agent), upkeep.report(agent, store))
    tasks = list(map(asyncio.create_task, work))
    for task in tasks:
        task.add_done_callback(lambda task: fail(None if task.cancelled() else task.exception()))
    try:
        yield failure
    finally:
        for task in tasks:
            task.cancel()
        if not failure.done():
            # A drain that waits on a dead Redis or Kafka is left behind: its batch will be redelivered.
            await asyncio.wait([asyncio.create_task(_drain(agent, store))], timeout=DRAIN_S)


def app_options(datadir: str) -> dict[str, Any]:
    return {
        "key_serializer": "raw",  # Faust's codecs stop the agent, without a word, at the first bad record
        "value_serializer": "raw",
        "web_enabled": False,  # it would listen on every interface
        "datadir": datadir,
        "loop": asyncio.get_running_loop(),
    }


async def _watch(app: faust.App) -> None:
    """A crashed Faust app only stops; it does not end the process."""
    await app._crashed.wait()
    raise RuntimeError("Faust crashed") from app.crash_reason


async def _drain(agent: Agent, store: Store) -> None:
    await agent.source.app.stop()
    with suppress(RedisError):
        await asyncio.to_thread(drop_report, store, agent.vitals.name)
