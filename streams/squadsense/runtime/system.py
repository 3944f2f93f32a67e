"""The parts that one process runs on, and what an agent needs from the source of its records."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from redis import RedisError

from squadsense.metrics import HealthState
from squadsense.records import Fetch, Position
from squadsense.runtime.producer import Publisher
from squadsense.settings import Settings
from squadsense.store.checkpoints import Checkpoint
from squadsense.store.connection import Store


@dataclass(frozen=True)
class System:
    """A process's settings and connections, and the health of each worker in it."""

    settings: Settings
    store: Store
    publisher: Publisher
    workers: Sequence[HealthState]

    async def check_health(self) -> list[str]:
        """Return the problems that a restart may cure."""
        stalled = [worker.stage for worker in self.workers if worker.needs_restart(time.time())]
        return [f"the {stage} worker has lag and makes no progress" for stage in stalled]

    async def check_readiness(self) -> list[str]:
        """Return the reasons why the process cannot do its work just now. A gateway takes events without Redis."""
        problems = [] if await self.publisher.reachable() else ["Kafka is away"]
        try:
            if self.workers:
                await asyncio.to_thread(self.store.redis.ping)
        except RedisError:
            problems.append("Redis is away")
        for worker in self.workers:
            if worker.partitions is None:
                problems.append(f"the {worker.stage} worker is joining its group")
            elif worker.waiting_for:
                problems.append(f"the {worker.stage} worker is waiting for Kafka, Redis or the archive")
        return problems


class Source(Protocol):
    """A topic that an agent reads, in Kafka or in memory. Any call may raise `Unavailable` or `PositionLost`."""

    on_rebalance: Callable[[], Awaitable[None]] | None
    """Set by the agent, and awaited before the partitions may go to another worker."""

    async def assignment(self) -> Collection[int]:
        """Wait until this worker's partitions are settled, and return them."""

    async def locate(self, stored: Mapping[int, Position]) -> dict[int, Position]:
        """Return where reading resumes in each partition of the topic, given the positions stored with the state."""

    async def commit(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        """Tell the topic how far the worker is. This fails unless the partitions are still the worker's."""

    async def seek(self, offsets: Mapping[int, int]) -> None:
        """Make the next fetch begin at these offsets."""

    async def fetch(self, wait_s: float) -> Fetch:
        """Return the next batch, once it has gathered. It is empty if no record comes within about `wait_s`."""

    async def ends(self) -> dict[int, int]:
        """Return the offset after the last record in each of this worker's partitions."""

    async def stop(self) -> None:
        """Give up the partitions."""


class PositionLost(Exception):
    """The topic or the worker's share of it has changed, so the worker must find its place in it again."""
