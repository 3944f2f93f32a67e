"""A Faust agent round a worker, and the commit order, which is the delivery promise.

For each fetch:

1. the worker computes, and writes its outputs, the state that they are about and its positions to Redis in one script;
2. the outputs are sent, and Kafka acknowledges every one.

A crash before 1 has changed nothing. After it, the next owner sends the stored outputs. Whatever else goes wrong, the
cure is the same: drop the fetch, ask Redis where the state stands, and seek there.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from redis import RedisError

from squadsense.agents.source import Delivery, Moved, Source
from squadsense.broker.publisher import Publisher, TooLarge
from squadsense.broker.topics import Fetch
from squadsense.engine.worker import TIMER_S, Worker
from squadsense.errors import Unavailable
from squadsense.monitoring import metrics
from squadsense.monitoring.vitals import Vitals
from squadsense.store.checkpoints import Checkpoint
from squadsense.store.connection import Store
from squadsense.store.reports import drop_report, lost_at, save_report
from squadsense.store.write import Conflict

log = logging.getLogger(__name__)
T = TypeVar("T")

SURVEY_S = 0.5
REPORT_S = 1.0
HAND_OVER_S = 3
DRAIN_S = 6


class Agent:
    def __init__(self, worker: Worker, vitals: Vitals, source: Source, publisher: Publisher, store: Store) -> None:
        self._worker = worker
        self._vitals = vitals
        self._source = source
        self._publisher = publisher
        self._store = store
        self._thread = ThreadPoolExecutor(1, vitals.stage)  # the models must not hold up the event loop
        self._turn = asyncio.Lock()
        self._reading: asyncio.Task[None] | None = None
        self._reached: dict[int, int] = {}
        self._sent: Mapping[int, Checkpoint] = {}
        self._watermark = 0.0
        source.on_rebalance = self._hand_over

    @asynccontextmanager
    async def running(self) -> AsyncIterator["asyncio.Future[None]"]:
        """If the future fails, the process must exit."""
        app = self._source.app
        failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def fail(error: BaseException | None) -> None:
            if error and not failure.done():
                failure.set_exception(error)

        @app.agent(self._source.channel, name=self._vitals.stage)
        async def consume(stream: Any) -> None:
            try:
                async for event in stream.noack().events():
                    await self._handle(event.message)
            except Exception as error:
                fail(error)
                await asyncio.Event().wait()  # Faust would restart the agent

        async def run_faust() -> None:
            await app.start()
            await app.wait_until_stopped()  # a crashed app only stops; it does not end the process
            raise RuntimeError("Faust stopped") from app.crash_reason

        tasks = list(map(asyncio.create_task, (run_faust(), self._feed(), self._survey(), self._report())))
        for task in tasks:
            task.add_done_callback(lambda task: fail(None if task.cancelled() else task.exception()))
        try:
            yield failure
        finally:
            for task in tasks:
                task.cancel()
            if not failure.done():
                # A drain that waits on a dead Redis or Kafka is left behind: the next owner reads its records again.
                await asyncio.wait([asyncio.create_task(self._drain())], timeout=DRAIN_S)

    async def _feed(self) -> None:
        """Read until something interrupts, and then again from the stored position."""
        while True:
            self._reading = reading = asyncio.create_task(self._read())
            await asyncio.wait([reading])
            if reading.cancelled():
                continue
            if isinstance(reading.exception(), Conflict | RedisError):
                with suppress(Moved, Unavailable):  # if Redis has lost the position, reading resumes from this
                    await self._source.commit(self._sent)
            try:
                reading.result()
            except (Conflict, Moved) as cause:
                log.debug("resuming from the stored position", extra={"cause": repr(cause)})
                await asyncio.sleep(0.01)
            except (RedisError, Unavailable) as cause:
                await self._wait_for(cause)

    async def _read(self) -> None:
        self._sent, self._vitals.partitions = {}, None
        partitions = await self._source.assignment()
        self._vitals.partitions = partitions
        async with self._turn:
            await self._resume(set(partitions))
        while True:
            fetch = await self._source.fetch(TIMER_S / 4)
            if partitions:
                await (await self._source.deliver(fetch)).handled
            self._carry_on()

    async def _resume(self, partitions: set[int]) -> None:
        worker, source = self._worker, self._source
        with suppress(Conflict):
            await self._off_loop(worker.checkpoint, time.time())
        seen = await self._off_loop(worker.stored_checkpoints)
        located = await source.locate({n: checkpoint.position for n, checkpoint in seen.items()})
        if not partitions <= located.keys():
            raise Unavailable("Kafka: the topic has fewer partitions than it had")
        starts = {n: located[n] for n in partitions}
        # Kafka refuses this commit from a stale worker, and if another claims after it, `seen` is out of date.
        await source.commit({n: Checkpoint.resuming(seen.get(n), start) for n, start in starts.items()})
        await self._off_loop(worker.assign, seen, starts, len(located), time.time())
        self._reached = {n: start.offset for n, start in starts.items()}
        await source.seek(self._reached)

    async def _handle(self, delivery: Delivery) -> None:
        async with self._turn:
            if delivery.handled.done():  # the reading that fetched it was interrupted
                return
            try:
                await self._process(delivery.fetch)
            except (Conflict, RedisError, Unavailable) as error:
                if not delivery.handled.done():
                    delivery.handled.set_exception(error)
            if not delivery.handled.done():
                delivery.handled.set_result(None)

    async def _process(self, fetch: Fetch) -> None:
        messages = await self._off_loop(self._worker.process, fetch, time.time(), self._watermark)
        while messages:
            try:
                await self._publisher.publish(messages)
            except Unavailable as cause:
                await self._wait_for(cause)
                continue
            except TooLarge as error:  # waiting for it would hold up everything for good
                log.error("%s", error, extra={"worker": self._vitals.stage})
            break
        self._worker.mark_sent(messages)
        self._reached, self._sent = self._reached | dict(fetch.ends), self._worker.checkpoints
        self._vitals.note_batch(fetch.records, time.time())

    async def _hand_over(self) -> None:
        """Stop reading and store everything. If that takes too long, the next owner reads some records again."""
        self._interrupt()
        with suppress(TimeoutError, Conflict, RedisError, Unavailable):
            async with asyncio.timeout(HAND_OVER_S), self._turn:
                await self._off_loop(self._worker.checkpoint, time.time())

    def _interrupt(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _survey(self) -> None:
        """Measure the lag, move the watermark and commit offsets for lag tools. This goes on while the agent waits."""
        asked_at, awaited = 0.0, dict[int, int]()
        while True:
            await asyncio.sleep(SURVEY_S)
            if self._vitals.partitions is None:
                continue
            try:
                now, ends = time.time(), await self._source.ends()
                await self._source.commit(self._sent)
            except (Moved, Unavailable) as cause:
                if isinstance(cause, Unavailable):
                    self._note_wait(cause)
                self._interrupt()
                continue
            self._vitals.note_lag(sum(max(end - self._reached.get(n, end), 0) for n, end in ends.items()), now)
            if awaited.keys() != ends.keys() or any(ends[n] < end for n, end in awaited.items()):
                asked_at, awaited = now, ends
            elif self._sent and all(self._reached.get(n, 0) >= end for n, end in awaited.items()):
                self._watermark, asked_at, awaited = asked_at, now, ends

    async def _report(self) -> None:
        """Keep the metrics current, and tell the dashboard and `status`."""
        while True:
            latest = self._vitals.report(await self._off_loop(self._worker.health), time.time())
            with suppress(RedisError):
                await asyncio.to_thread(save_report, self._store, latest)
                metrics.STATE_LOST.set(await asyncio.to_thread(lost_at, self._store) is not None)
            await asyncio.sleep(REPORT_S)

    async def _drain(self) -> None:
        await self._hand_over()
        with suppress(Moved, Unavailable):
            await self._source.commit(self._worker.checkpoints)
        with suppress(RedisError):
            await asyncio.to_thread(drop_report, self._store, self._vitals.name)
        await self._source.app.stop()

    def _off_loop(self, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, partial(work, *arguments))

    async def _wait_for(self, cause: Exception) -> None:
        again = self._vitals.waiting_for is not None
        self._note_wait(cause)
        await asyncio.sleep(0.5 if again else 0.05)

    def _note_wait(self, cause: Exception) -> None:
        text = f"Redis: {cause}" if isinstance(cause, RedisError) else str(cause)
        if text != self._vitals.waiting_for:
            log.warning("waiting", extra={"worker": self._vitals.stage, "cause": text})
        self._vitals.waiting_for = text

    def _carry_on(self) -> None:
        if self._vitals.waiting_for:
            log.info("carrying on", extra={"worker": self._vitals.stage})
            self._vitals.waiting_for = None
