"""More ticks than a worker can take."""

import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import orjson

from chaos.trial import JOBS, Trial
from chaos.verifier import require
from deploy.local import traffic
from deploy.local.deployment import until
from deploy.local.services import Squadsense

SQUADS = 4800
EXCESS = 3
SECONDS = 60
FRESH_S = 3
GROWTH_MB = 200
QUOTA_PERIOD_S = 0.1


def overload(trial: Trial) -> str:
    """Three times more ticks than the worker can take, for a minute, with results among them on the same topic."""
    deployment, game, (_, worker) = trial.deployment, trial.game, trial.start(*JOBS)
    settings, offered = deployment.settings, SQUADS * traffic.HZ
    # The producer and the broker share this machine, and could not outrun a worker that had a whole core of it.
    share = min(offered / EXCESS / _capacity(trial, worker), 1)
    memory_mb = [worker.memory_mb]
    ticks = traffic.battles(settings, SQUADS, seed=trial.seed)
    with trial.under_load(ticks=False), _quota(worker, share), traffic.playing(settings, ticks) as producer:
        until(lambda: worker.metric("events_skipped_total", reason="shed"), SECONDS, "ticks to be shed")
        game.write(game.message(result)._replace(topic=trial.topics.ticks) for result in game.results(40))
        time.sleep(3)  # for the backlog to go
        settled, taken = time.time(), worker.metric("events_in_total", type="tick")
        while time.time() < producer.started + SECONDS:
            time.sleep(1)
            memory_mb.append(worker.memory_mb)
        ended, taken = time.time(), worker.metric("events_in_total", type="tick") - taken
    verified = trial.verify(labels="continuous")
    trial.tools.expire(trial.topics.ticks)

    sent = ((record.arrived, orjson.loads(record.value)) for record in deployment.records(trial.topics.labels))
    ages = [
        at - producer.started - traffic.due_at(event["match_id"], event["ts"])
        for at, event in sent
        if event["type"] == "formation" and settled < at < ended
    ]
    require(len(ages) > 100, f"only {len(ages)} labels were sent")
    age, growth = statistics.quantiles(ages, n=100)[-1], max(memory_mb) - memory_mb[0]
    seen = (
        f"on {share:.0%} of a core it took {taken / (ended - settled):,.0f} of {offered:,} ticks a second; labels were "
        f"{age:.1f} s old at p99, the producer at most {producer.late_s:.1f} s late; memory grew by {growth:.0f} MB"
    )
    require(age < FRESH_S and growth < GROWTH_MB, seen)
    return f"{seen}; {verified}"


def _capacity(trial: Trial, worker: Squadsense) -> float:
    """The ticks that the worker takes in a CPU second."""
    before, settings = worker.cpu_s, trial.deployment.settings
    backlog = traffic.battles(settings, 1000, kind=traffic.RECORDING, name="backlog", seed=trial.seed)
    traffic.Producer(settings).play(traffic.lasting(8, backlog))
    trial.deployment.drain("formations")
    return worker.metric("events_in_total", type="tick") / (worker.cpu_s - before)


@contextmanager
def _quota(process: Squadsense, share: float) -> Iterator[None]:
    """Let a process run for only a share of each period, as a container's CPU limit does."""
    lifted = threading.Event()

    def throttle() -> None:
        while not lifted.wait(share * QUOTA_PERIOD_S):
            process.child.suspend()
            time.sleep((1 - share) * QUOTA_PERIOD_S)
            process.child.resume()

    with ThreadPoolExecutor(1) as thread:
        throttled = thread.submit(throttle)
        try:
            yield
        finally:
            lifted.set()
    throttled.result()
