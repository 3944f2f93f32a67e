"""The commit order, which is the delivery promise.

For each batch:

1. decode and compute (`Worker.process`);
2. write the state, the partitions' positions and the outputs to Redis, in one script;
3. send the outputs, and wait until Kafka has acknowledged every one;
4. only then let the offsets be committed.

A crash before 2 has changed nothing. After 2, the records come again and are passed over, because Redis says that
they have been applied, and the outputs are sent again from Redis.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, TypeVar

import faust
from redis import RedisError

from squadsense.agents.worker import Worker
from squadsense.broker.publisher import Publisher, TooLarge
from squadsense.broker.topics import Record
from squadsense.errors import Unavailable
from squadsense.monitoring.vitals import Vitals

log = logging.getLogger(__name__)
T = TypeVar("T")

BEHIND_RECORDS = 200  # more than a worker that keeps up has in flight


class Source(Protocol):
    """Where an agent's records come from: a channel of a Faust app."""

    app: faust.App
    channel: Any

    def owned(self) -> Collection[int] | None:
        """This worker's partitions, or None while that is being settled."""

    async def lag(self) -> int:
        """How many records wait in those partitions."""

    def done(self, records: Sequence[Record]) -> None:
        """Step 4."""


class Agent:
    """Takes a worker's batches through the commit order, and waits out a Redis or Kafka that is away."""

    def __init__(self, worker: Worker, publisher: Publisher, source: Source) -> None:
        self.job = worker.job
        self.vitals = Vitals(worker.job.name, time.time())
        self._worker = worker
        self._publisher = publisher
        self.source = source
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, worker.job.name)  # the models must not hold up the event loop

    async def handle(self, records: Sequence[Record]) -> None:
        """Steps 1 to 3. When this returns, the records may be acknowledged."""
        async with self._turn:
            owned = self.source.owned()
            if owned is None and not records:
                return
            partitions = await self._patiently(lambda: self._publisher.partitions(self.job.topic))
            behind = self.vitals.lag > BEHIND_RECORDS
            process = partial(self._worker.process, records, owned or (), partitions, behind=behind)
            messages = await self._patiently(lambda: self._off_loop(lambda: process(time.time())))
            try:
                await self._patiently(lambda: self._publisher.publish(messages))
            except TooLarge as error:  # a rejection or a stray; waiting for it would hold up everything for good
                log.error("%s", error, extra={"worker": self.job.name})
            self._worker.mark_sent()
            self.vitals.note_batch(records, time.time())

    async def model_health(self) -> dict[str, float | str]:
        return await self._off_loop(self.job.health)

    def _off_loop(self, work: Callable[[], T]) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Not tenacity: it leaves cycles behind each call, and collecting them delays labels by some 15 ms."""
        pause_s = 0.1
        while True:
            try:
                result = await attempt()
                break
            except (RedisError, Unavailable) as error:
                self._note_wait(f"Redis: {error}" if isinstance(error, RedisError) else str(error))
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, 2)
        if self.vitals.waiting_for:
            log.info("carrying on", extra={"worker": self.job.name})
            self.vitals.waiting_for = None
        return result

    def _note_wait(self, cause: str) -> None:
        if cause != self.vitals.waiting_for:
            log.warning("waiting", extra={"worker": self.job.name, "cause": cause})
        self.vitals.waiting_for = cause
