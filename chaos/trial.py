"""What every fault is done to: a deployment under steady load."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from chaos.verifier import Verified, verify
from deploy.local import traffic
from deploy.local.deployment import Deployment, until
from deploy.local.services import Squadsense
from squadsense.broker.topics import JOBS, RECORDING

SETTINGS = {"partitions": 4, "idle_s": 3600, "rules": {"formation_held": {"seconds": 5}}}


@dataclass
class Trial:
    """A `short` trial does each fault once or twice, for the test suite."""

    deployment: Deployment
    seed: int
    short: bool

    def __post_init__(self) -> None:
        self.chance = random.Random(self.seed)

    def start(self, *jobs: str) -> list[Squadsense]:
        workers = [self.deployment.start("worker", job) for job in jobs]
        for worker in workers:
            worker.wait()
        return workers

    @contextmanager
    def under_load(self, *, ticks: bool = True, repeats: float = 0.02) -> Iterator[None]:
        """Few players, so that a redelivery soon reaches past their memory of repeats. Ticks are never shed."""
        settings = self.deployment.settings
        streams = [traffic.results(settings, 200, players=40, seed=self.seed, repeats=repeats)]
        if ticks:
            streams.append(traffic.battles(settings, 30, kind=RECORDING))
        with traffic.playing(settings, *streams):
            yield

    def let_work(self, worker: Squadsense) -> None:
        """Wait until the worker is in mid-stream, and then for a random moment."""
        worker.wait()
        before = worker.metric("events_in_total")
        until(lambda: worker.metric("events_in_total") > before, 120, f"{worker.name} to do some work")
        time.sleep(self.chance.uniform(0, 1))

    def verify(self, *, ticks: bool = True) -> Verified:
        self.deployment.drain(*JOBS)
        return verify(self.deployment, ticks=ticks)
