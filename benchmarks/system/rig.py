"""Starting workers, loading them, and reading their cost."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import redis
from confluent_kafka import Producer

from deploy.local.deployment import Deployment
from deploy.local.release import COMMIT, release
from deploy.local.services import Daemon, Kafka, Redis, Squadsense, free_port, serving
from deploy.local.traffic import Timed
from squadsense.logs import log_plainly

OURS, RELEASE, QUIX = "squadsense", COMMIT, "Quix Streams"
EVENT_TYPES = {"formations": "tick", "styles": "result"}
BEAT_S = 0.01  # what is due is sent this often
WARM_UP_S = 4  # of traffic; it pays for compiling and for each squad's first frames, and is not counted

Deploy = Callable[..., AbstractContextManager[Deployment]]


@contextmanager
def rig(kafka_in: str | None = None) -> Iterator[Deploy]:
    """A real Kafka. Yields a maker of deployments at the default settings, each with a Redis that syncs every write."""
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
    if who == QUIX:
        worker = deployment.start(job, module="benchmarks.system.quix_worker")
    else:
        worker = deployment.start("worker", job, env=release() if who == RELEASE else {})
    worker.wait()
    return worker


def cpu_seconds(*processes: Daemon) -> float:
    return sum(process.cpu_s for process in processes)


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.time(), 0))


def play(
    deployment: Deployment, load: Iterable[Timed], zero: float = 0, wait: Callable[[float], None] = sleep_until
) -> None:
    """Send each message when it is due, counting from the Unix time `zero`. By default, all are long overdue.

    The client is librdkafka's, since kafka-python's would take a third of a core from what is being measured.
    """
    producer = Producer(
        {"bootstrap.servers": deployment.kafka.address, "partitioner": "murmur2_random", "linger.ms": 1}
    )
    for beat, messages in groupby(load, lambda timed: math.ceil(timed[0] / BEAT_S)):
        wait(zero + beat * BEAT_S)
        for _, m in messages:
            place = -1 if m.partition is None else m.partition
            producer.produce(m.topic, m.value, m.key, partition=place, headers=list(m.headers))
        while len(producer) > 20_000:
            producer.poll(BEAT_S)
        producer.poll(0)
    producer.flush()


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
        """The warm-up, and then one turn for each step. A turn ends when all of it is stored and committed."""
        for turn, stretch in groupby(self.traffic, lambda timed: max((timed[0] - WARM_UP_S) // self.turn_s, -1)):
            load, before = list(stretch), self._spent()
            play(self.deployment, load, time.time() - load[0][0] if self.live else 0)
            self.deployment.drain(self.job, seconds=600)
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

    def _redis_info(self, section: str) -> Any:
        with redis.Redis.from_url(self.deployment.redis.url) as client:
            return client.info(section)

    def _spent(self) -> tuple[float, float, float]:
        cpu = self._redis_info("cpu")  # to the microsecond, where the system counts hundredths of a second
        events = sum(worker.metric("events_in_total", type=EVENT_TYPES[self.job]) for worker in self.workers)
        return events, cpu_seconds(*self.workers), cpu["used_cpu_sys"] + cpu["used_cpu_user"]


def compete(contenders: Collection[Contender], turns: int = 2) -> None:
    """They take turns, so that a busy spell of the machine slows them all alike."""
    for _ in islice(zip(*(contender.turns() for contender in contenders), strict=True), 1 + turns):
        pass
