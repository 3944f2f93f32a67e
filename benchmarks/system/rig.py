"""Start workers, give them traffic, and read what it cost them."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import redis

from benchmarks.side_by_side import OURS, RELEASE, SHARED_CORE
from deploy.local.deployment import INPUTS, Deployment, until
from deploy.local.release import release
from deploy.local.services import Daemon, Kafka, Redis, Squadsense, free_port, serving
from deploy.local.traffic import Producer, Timed
from squadsense.logs import log_plainly
from squadsense.store.checkpoints import read_checkpoints

QUIX = "Quix Streams"
EVENT_TYPES = {"formations": "tick", "styles": "result"}
WARM_UP_S = 4  # of traffic; it pays for compiling and for each squad's first frames, and is not counted

Deploy = Callable[..., AbstractContextManager[Deployment]]


@contextmanager
def rig(kafka_in: str | None = None) -> Iterator[Deploy]:
    """Start Kafka, and yield a maker of deployments at the default settings, each with a Redis of its own."""
    log_plainly()

    @contextmanager
    def deploy(**settings: object) -> Iterator[Deployment]:
        settings = {"partitions": 6, "session_timeout_s": 10, **settings}
        with (
            TemporaryDirectory() as folder,
            serving(Redis(Path(folder), free_port())) as store,
            Deployment(Path(folder), kafka, store, **settings) as deployment,
        ):
            yield deployment

    with TemporaryDirectory(dir=kafka_in) as logs, serving(Kafka(Path(logs), free_port())) as kafka:
        yield deploy


def start(deployment: Deployment, job: str, who: str = OURS) -> Squadsense:
    """Start a worker of this tree, of the last release or on Quix Streams, and wait until it is ready."""
    if who == QUIX:
        worker = deployment.start(job, module="benchmarks.system.quix_worker")
    else:
        worker = deployment.start("worker", job, env=release() if who == RELEASE else {})
    worker.wait()
    return worker


def pin(process: Daemon) -> None:
    """Move a running process to the core that all contenders share."""
    for thread in process.child.threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {SHARED_CORE})


def play(deployment: Deployment, load: Iterable[Timed], started: float = 0) -> None:
    """Send each message when it is due, counting from the Unix time `started`. By default, all are overdue."""
    Producer(deployment.settings).play(load, started)


@dataclass
class Contender:
    """Workers, their traffic, and what they have spent on it so far.

    Traffic that is not `live` is offered as fast as it can be sent, which is faster than the workers can take it.
    """

    deployment: Deployment
    job: str
    workers: Sequence[Squadsense]
    traffic: Iterator[Timed]
    turn_s: float
    """How much of the traffic makes one turn."""
    live: bool = False
    events: float = 0
    cpu_s: float = 0
    redis_cpu_s: float = 0

    def turns(self) -> Iterator[None]:
        """Play the warm-up, and then one turn for each step. A turn ends when a checkpoint has stored all of it."""
        for turn, stretch in groupby(self.traffic, lambda timed: max((timed[0] - WARM_UP_S) // self.turn_s, -1)):
            load, before = list(stretch), self._spent()
            play(self.deployment, load, time.time() - load[0][0] if self.live else 0)
            self._wait_for_checkpoints()
            if turn >= 0:
                events, cpu_s, redis_cpu_s = (now - then for now, then in zip(self._spent(), before, strict=True))
                self.events += events
                self.cpu_s += cpu_s
                self.redis_cpu_s += redis_cpu_s
            yield

    @property
    def rates(self) -> dict[str, float]:
        return {
            "events": round(self.events),
            "events_per_cpu_second": round(self.events / self.cpu_s),
            "redis_us_per_event": round(1e6 * self.redis_cpu_s / self.events, 2),
        }

    @property
    def memory(self) -> dict[str, float]:
        held = self._redis_info("memory")
        data = held["used_memory"] - held["used_memory_startup"] - held["mem_not_counted_for_evict"]
        return {
            "worker_mb": round(sum(worker.memory_mb for worker in self.workers)),
            "redis_mb": round(data / 2**20, 1),
        }

    def _wait_for_checkpoints(self) -> None:
        deployment = self.deployment
        held = deployment.tools.offsets(deployment.topics.named(INPUTS[self.job]))

        def is_stored() -> bool:
            stored = read_checkpoints(deployment.store, self.job)
            return all(n in stored and stored[n].position.offset >= its.stop for n, its in held.items() if its)

        until(is_stored, 600, "the last checkpoint")

    def _redis_info(self, section: str) -> Any:
        with redis.Redis.from_url(self.deployment.redis.url) as client:
            return client.info(section)

    def _spent(self) -> tuple[float, float, float]:
        cpu = self._redis_info("cpu")  # to the microsecond, where the system counts hundredths of a second
        cpu_s = sum(worker.cpu_s for worker in self.workers)
        events = sum(worker.metric("events_in_total", type=EVENT_TYPES[self.job]) for worker in self.workers)
        return events, cpu_s, cpu["used_cpu_sys"] + cpu["used_cpu_user"]


def compete(contenders: Collection[Contender], turns: int = 2) -> None:
    """Give each contender its warm-up and so many turns, with all their workers on one core.

    Backlogs are worked through at once, so that all meet the same changes in the core's speed. Live traffic is played
    to one contender at a time, because a worker that waits for the core takes larger and cheaper batches.
    """
    for contender in contenders:
        for worker in contender.workers:
            pin(worker)
    at_once = 1 if any(contender.live for contender in contenders) else len(contenders)
    steps = [contender.turns() for contender in contenders]
    with ThreadPoolExecutor(at_once) as pool:
        for _ in range(1 + turns):
            list(pool.map(next, steps))
