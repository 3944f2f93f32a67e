"""Starting workers, loading them, and reading their cost."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from deploy.local.deployment import Deployment
from deploy.local.services import Daemon, Kafka, Redis, Squadsense, free_port, serving
from deploy.local.traffic import Producer, Timed, lasting
from squadsense.monitoring.logs import log_plainly

Deploy = Callable[..., AbstractContextManager[Deployment]]


@contextmanager
def rig(kafka_in: str | None = None) -> Iterator[Deploy]:
    """A real Kafka. Yields a maker of deployments at the default settings, each with a Redis that syncs every write."""
    log_plainly()

    @contextmanager
    def deploy(**settings: object) -> Iterator[Deployment]:
        with (
            TemporaryDirectory() as folder,
            serving(Redis(Path(folder), free_port())) as redis,
            Deployment(Path(folder), kafka, redis, partitions=6, session_timeout_s=10, **settings) as deployment,
        ):
            yield deployment

    with TemporaryDirectory(dir=kafka_in) as logs, serving(Kafka(Path(logs), free_port())) as kafka:
        yield deploy


def start(deployment: Deployment, job: str, count: int = 1, *, peer: bool = False) -> list[Squadsense]:
    arguments, module = ([job], "benchmarks.system.quix_worker") if peer else (["worker", job], "")
    workers = [deployment.start(*arguments, module=module) for _ in range(count)]
    for worker in workers:
        worker.wait()
    time.sleep(3 * (count - 1))  # for the partitions to be shared out
    return workers


def cpu_seconds(*processes: Daemon) -> float:
    return sum(sum(process.child.cpu_times()[:2]) for process in processes)


def memory_mb(process: Daemon) -> float:
    return float(process.child.memory_info().rss / 2**20)


def handled(workers: Sequence[Squadsense]) -> float:
    return sum(worker.metric("events_in_total") for worker in workers)


@dataclass
class Contender:
    """Workers, their traffic, and what they have spent on it so far."""

    deployment: Deployment
    job: str
    workers: Sequence[Squadsense]
    traffic: Iterator[Timed]
    warm_up_s: float
    """Of the traffic. It pays for compiling and for each squad's first frames, and is not counted."""
    measured_s: float
    events: float = 0
    cpu_s: float = 0
    redis_cpu_s: float = 0

    def stretches(self, turns: int) -> list[list[Timed]]:
        """The warm-up, and then the traffic of each turn."""
        stretches: list[list[Timed]] = [[] for _ in range(1 + turns)]
        for timed in lasting(self.warm_up_s + self.measured_s, self.traffic):
            stretches[max(1 + math.floor((timed[0] - self.warm_up_s) / self.measured_s * turns), 0)].append(timed)
        return stretches

    def take(self, stretch: list[Timed], *, counted: bool) -> None:
        """Offer the traffic as fast as it can be sent, which is faster than the workers can take it."""
        events, cpu, redis = handled(self.workers), cpu_seconds(*self.workers), cpu_seconds(self.deployment.redis)
        Producer(self.deployment.settings).play(stretch, speed=1e9)
        self.deployment.drain(self.job, seconds=600)
        if counted:
            self.cpu_s += cpu_seconds(*self.workers) - cpu
            self.redis_cpu_s += cpu_seconds(self.deployment.redis) - redis
            self.events += handled(self.workers) - events

    @property
    def rates(self) -> dict[str, int]:
        return {
            "events_per_cpu_second": round(self.events / self.cpu_s),
            "redis_events_per_cpu_second": round(self.events / self.redis_cpu_s),
        }


def compete(contenders: Collection[Contender], turns: int = 4) -> None:
    """They take turns, so that a busy spell of the machine slows them all alike."""
    for turn, stretches in enumerate(zip(*(contender.stretches(turns) for contender in contenders), strict=True)):
        for contender, stretch in zip(contenders, stretches, strict=True):
            contender.take(stretch, counted=turn > 0)
