"""Run a worker as a Faust agent, in the order that keeps the delivery promise. No other module knows of Faust.

For each batch:

1. the worker computes, and writes its outputs, the state that they are about and its positions to Redis in one script;
2. the outputs are sent, and Kafka acknowledges every one.

A crash before 1 has changed nothing. After it, the next owner sends the stored outputs. Whatever else goes wrong, the
cure is the same: drop the batch, ask Redis where the state stands, and seek there.

Step 1 runs on the worker's own thread. Everything else runs on the event loop, so heartbeats and probes go on during
a long batch.
"""

import asyncio
import logging
import math
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import faust
from faust.tables import TableManager
from redis import RedisError

from squadsense import metrics
from squadsense.errors import Unavailable
from squadsense.metrics import HealthState
from squadsense.records import Fetch, Message
from squadsense.runtime.producer import TooLarge
from squadsense.runtime.system import PositionLost, Source, System
from squadsense.runtime.worker import TIMER_S, Worker
from squadsense.store.checkpoints import Checkpoint
from squadsense.store.reports import WorkerReport, drop_report, lost_at, save_report
from squadsense.store.transaction import Conflict

log = logging.getLogger(__name__)
T = TypeVar("T")

COMMIT_S = 0.5
REPORT_S = 1.0
HAND_OVER_S = 3
DRAIN_S = 6


class _Delivery(NamedTuple):
    """A whole batch as one value on the agent's channel, since Faust costs more for a value than a tick does."""

    fetch: Fetch
    handled: asyncio.Future[None]


class Agent:
    """Feeds one worker from its source, sends its outputs, and reports on it."""

    def __init__(self, worker: Worker, source: Source, health: HealthState, system: System) -> None:
        self._worker, self._source, self._health = worker, source, health
        self._publisher, self._store = system.publisher, system.store
        self._thread = ThreadPoolExecutor(1, health.stage)
        self._worker_lock = asyncio.Lock()
        self._reading: asyncio.Task[None] | None = None
        self._next_offsets: dict[int, int] = {}
        self._sent: Mapping[int, Checkpoint] = {}  # the latest checkpoints whose outputs are all in Kafka
        self._watermark = 0.0  # every record that had arrived by this time has been processed
        source.on_rebalance = self._hand_over

    @asynccontextmanager
    async def running(self) -> AsyncIterator[asyncio.Future[None]]:
        """Run for as long as the block does, and then drain. If the yielded future fails, the process must exit."""
        failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def fail(error: BaseException | None) -> None:
            if error and not failure.done():
                failure.set_exception(error)

        with tempfile.TemporaryDirectory() as datadir:  # Faust insists on one, and leaves it empty
            app = _create_app(self._health.stage, datadir)
            channel = app.channel()

            @app.agent(channel, name=self._health.stage)
            async def consume(stream: Any) -> None:
                try:
                    async for delivery in stream.noack():
                        await self._handle(delivery)
                except Exception as error:
                    fail(error)
                    await asyncio.Event().wait()  # Faust would restart the agent

            jobs = _run_app(app), self._keep_reading(channel), self._track_progress(), self._keep_reporting()
            tasks = list(map(asyncio.create_task, jobs))
            for task in tasks:
                task.add_done_callback(lambda task: fail(None if task.cancelled() else task.exception()))
            try:
                yield failure
            finally:
                for task in tasks:
                    task.cancel()
                if not failure.done():
                    # A drain that waits on a dead Redis or Kafka is left behind: the next owner reads again.
                    await asyncio.wait([asyncio.create_task(self._drain(app))], timeout=DRAIN_S)

    async def finish(self, *, for_good: bool) -> None:
        """Work through all that waits, and store it. With `for_good`, also end every match as if it had gone idle.

        Raise `Unavailable` if Redis or the archive stays away for `DRAIN_S`.
        """
        working_at = time.monotonic()
        while any(self._next_offsets.get(n, 0) < end for n, end in (await self._source.ends()).items()):
            if not self._health.waiting_for:
                working_at = time.monotonic()
            elif time.monotonic() - working_at > DRAIN_S:
                raise Unavailable(self._health.waiting_for)
            await asyncio.sleep(0.01)
        async with self._worker_lock:
            if for_good:
                self._watermark = math.inf
                await self._process(Fetch([], {}))
            await self._in_thread(self._worker.checkpoint, time.time())  # a drain would give this only `HAND_OVER_S`

    async def _keep_reading(self, channel: Any) -> None:
        """Read until something interrupts, and then again from the stored position."""
        while not channel.subscriber_count:
            await asyncio.sleep(0.01)
        while True:
            self._reading = reading = asyncio.create_task(self._read(channel))
            await asyncio.wait([reading])
            if reading.cancelled():
                continue
            if isinstance(reading.exception(), Conflict | RedisError):
                with suppress(PositionLost, Unavailable):  # if Redis has lost the position, reading resumes from this
                    await self._source.commit(self._sent)
            try:
                reading.result()
            except (Conflict, PositionLost) as cause:
                log.debug("resuming from the stored position", extra={"cause": repr(cause)})
                await asyncio.sleep(0.01)
            except (RedisError, Unavailable) as cause:
                await self._back_off(cause)

    async def _read(self, channel: Any) -> None:
        self._sent, self._health.partitions = {}, None
        partitions = self._health.partitions = await self._source.assignment()
        async with self._worker_lock:
            await self._claim(set(partitions))
        while True:
            fetch = await self._source.fetch(TIMER_S / 4)
            if partitions:
                delivery = _Delivery(fetch, asyncio.get_running_loop().create_future())
                await channel.put(delivery)
                await delivery.handled
            self._stop_waiting()

    async def _claim(self, partitions: set[int]) -> None:
        """Take these partitions in Redis, and seek to where their state stands."""
        worker, source = self._worker, self._source
        with suppress(Conflict):
            await self._in_thread(worker.checkpoint, time.time())
        seen = await self._in_thread(worker.stored_checkpoints)
        located = await source.locate({n: checkpoint.position for n, checkpoint in seen.items()})
        if not partitions <= located.keys():
            raise Unavailable("Kafka: the topic has fewer partitions than it had")
        starts = {n: located[n] for n in partitions}
        # Kafka refuses this commit from a stale worker, and if another claims after it, `seen` is out of date.
        await source.commit({n: Checkpoint.resuming(seen.get(n), start) for n, start in starts.items()})
        self._next_offsets = {n: start.offset for n, start in starts.items()}
        await self._in_thread(worker.assign, seen, starts, len(located), time.time())
        await source.seek(self._next_offsets)

    async def _handle(self, delivery: _Delivery) -> None:
        """Process a batch, and pass to its reader any error that reading again can cure."""
        fetch, handled = delivery
        async with self._worker_lock:
            if handled.done():  # the reading that fetched it was interrupted
                return
            try:
                await self._process(fetch)
            except (Conflict, RedisError, Unavailable) as error:
                if not handled.done():
                    handled.set_exception(error)
            if not handled.done():
                handled.set_result(None)

    async def _process(self, fetch: Fetch) -> None:
        messages = await self._in_thread(self._worker.process, fetch, time.time(), self._watermark)
        await self._publish(messages)
        self._worker.mark_sent(messages)
        self._health.cannot_write = self._worker.cannot_write
        if not self._health.cannot_write:  # or the records are still waiting, though they have been read
            self._next_offsets.update(fetch.ends)
        self._sent = self._worker.checkpoints
        self._health.observe_batch(fetch.records, time.time())

    async def _publish(self, messages: list[Message]) -> None:
        """Send the outputs, however long Kafka is away."""
        while True:
            try:
                return await self._publisher.publish(messages)
            except Unavailable as cause:
                await self._back_off(cause)
            except TooLarge as error:  # waiting for it would hold up everything for good
                return log.error("%s", error, extra={"worker": self._health.stage})

    async def _hand_over(self) -> None:
        """Stop reading and store everything. If that takes too long, the next owner reads some records again."""
        self._interrupt_reading()
        with suppress(TimeoutError, Conflict, RedisError, Unavailable):
            async with asyncio.timeout(HAND_OVER_S), self._worker_lock:
                await self._in_thread(self._worker.checkpoint, time.time())

    def _interrupt_reading(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _track_progress(self) -> None:
        """Measure the lag, move the watermark and commit offsets for lag tools. This goes on while the agent waits."""
        target, target_at = dict[int, int](), 0.0  # the partitions' ends at some moment, which becomes the watermark
        while True:
            await asyncio.sleep(COMMIT_S)
            if self._health.partitions is None:
                continue
            try:
                now, ends = time.time(), await self._source.ends()
                await self._source.commit(self._sent)
            except (PositionLost, Unavailable) as cause:
                if isinstance(cause, Unavailable):
                    self._start_waiting(cause)
                self._interrupt_reading()
                continue
            self._health.observe_lag(sum(max(end - self._next_offsets.get(n, end), 0) for n, end in ends.items()), now)
            if target.keys() != ends.keys() or any(ends[n] < end for n, end in target.items()):
                target, target_at = ends, now
            elif self._sent and all(self._next_offsets.get(n, 0) >= end for n, end in target.items()):
                self._watermark, target, target_at = target_at, ends, now

    async def _keep_reporting(self) -> None:
        """Keep the metrics current, and tell the dashboard and `status`, even while the worker's thread is stuck."""
        figures, asked = dict[str, Any](), None
        while True:
            asked = asked or self._in_thread(self._worker.health)
            if (await asyncio.wait([asked], timeout=REPORT_S / 2))[0]:
                figures, asked = asked.result(), None
            report = self._health.report(figures, time.time())
            with suppress(RedisError):
                await asyncio.to_thread(self._save_report, report)
            await asyncio.sleep(REPORT_S)

    def _save_report(self, report: WorkerReport) -> None:
        save_report(self._store, report)
        metrics.STATE_LOST.set(lost_at(self._store) is not None)

    async def _drain(self, app: faust.App) -> None:
        await self._hand_over()
        with suppress(PositionLost, Unavailable):
            await self._source.commit(self._worker.checkpoints)
        with suppress(RedisError):
            await asyncio.to_thread(drop_report, self._store, self._health.name)
        await self._source.stop()
        await app.stop()

    def _in_thread(self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def _back_off(self, cause: Exception) -> None:
        was_waiting = self._health.waiting_for is not None
        self._start_waiting(cause)
        await asyncio.sleep(0.5 if was_waiting else 0.05)

    def _start_waiting(self, cause: Exception) -> None:
        text = f"Redis: {cause}" if isinstance(cause, RedisError) else str(cause)
        if text != self._health.waiting_for:
            log.warning("waiting", extra={"worker": self._health.stage, "cause": text})
        self._health.waiting_for, self._health.cannot_write = text, self._worker.cannot_write

    def _stop_waiting(self) -> None:
        if self._health.waiting_for and not self._health.cannot_write:
            log.info("carrying on", extra={"worker": self._health.stage})
            self._health.waiting_for = None


class _App(faust.App):
    """An app whose agent is fed by a `Source`, because Faust's own consumer resumes from committed offsets."""

    logger = logging.getLogger("faust")  # or its narration would be logged as this module's

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = False


class _NoTables(TableManager):
    """The state is in Redis, so there are no tables for an agent to wait for."""

    async def wait_until_tables_registered(self) -> None: ...

    async def wait_until_recovery_completed(self) -> bool:
        return False


def _create_app(name: str, datadir: str) -> faust.App:
    # Faust's web server would listen on every interface.
    app = _App(name, web_enabled=False, TableManager=_NoTables, datadir=datadir, loop=asyncio.get_running_loop())
    app.flow_control.resume()
    return app


async def _run_app(app: faust.App) -> None:
    await app.start()
    await app.wait_until_stopped()  # a crashed app only stops; it does not end the process
    raise RuntimeError("Faust stopped") from app.crash_reason
