"""From a tick being due at its producer to its label being consumed, at fixed loads."""

import gc
import math
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import numpy as np
import orjson
import typer
from confluent_kafka import Consumer, TopicPartition

from benchmarks.publishing import publish
from benchmarks.system.rig import OURS, QUIX, RELEASE, WARM_UP_S, play, rig, start
from deploy.local import traffic
from deploy.local.deployment import Deployment
from deploy.local.services import Squadsense

LOADS = [2000, 7400, 7400, 20_000, 40_000]
MEMORY = "/dev/shm"
FELL_BEHIND = {"fell_behind": True}


def latencies(deployment: Deployment, worker: Squadsense, load: int, seconds: float, name: str) -> dict[str, float]:
    """A label carries the `ts` of the tick that tipped it, so the steadying delay is not in these."""
    matches = math.ceil(load / traffic.HZ / traffic.SQUADS_PER_MATCH)
    battles = traffic.battles(deployment.settings, matches * traffic.SQUADS_PER_MATCH, name=name)
    messages = list(traffic.lasting(WARM_UP_S + seconds, battles))
    sent = traffic.SQUADS_PER_MATCH * sum(m.kind is None for _, m in messages)
    gc.freeze()  # walking the messages would stall the producer and be counted as latency

    labels, heard = deployment.topics.labels, list[tuple[float, bytes]]()
    with closing(Consumer({"bootstrap.servers": deployment.kafka.address, "group.id": "benchmark"})) as consumer:

        def listen(until: float) -> None:
            while (left := until - time.time()) > 0:
                if record := consumer.poll(left):
                    heard.append((time.time(), record.value() or b""))

        before = deployment.tools.offsets(labels)
        consumer.assign([TopicPartition(labels, n, held.stop) for n, held in before.items()])
        taken, cpu_s, zero = worker.metric("events_in_total", type="tick"), worker.cpu_s, time.time() + 0.5
        play(deployment, messages, zero, listen)
        listen(time.time() + 1)
        taken, cpu_s = worker.metric("events_in_total", type="tick") - taken, worker.cpu_s - cpu_s

    given = sum(len(held) - len(before[n]) for n, held in deployment.tools.offsets(labels).items())
    if (taken, len(heard)) != (sent, given):
        return dict(FELL_BEHIND)  # ticks were shed or labels came after the end, and percentiles would hide them
    timed = [(at - zero, orjson.loads(value)) for at, value in heard]
    delays = [(at, traffic.due_at(label["match_id"], label["ts"])) for at, label in timed]
    ms = [1000 * (at - due) for at, due in delays if due >= WARM_UP_S]
    return {
        "labels": len(ms),
        **{f"p{q}_ms": round(float(np.percentile(ms, q))) for q in (50, 99)},
        "ticks_per_cpu_second": round(taken / cpu_s),
    }


def main(
    loads: Annotated[list[int], typer.Option("--load", help="Ticks a second. Repeat it for more runs.")] = LOADS,
    seconds: Annotated[float, typer.Option(help="How long each run is measured for.")] = 12,
) -> None:
    found: dict[str, dict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
    # In production Kafka has a disk of its own. On Redis's, its log would hold up Redis's syncs.
    with rig(kafka_in=MEMORY if Path(MEMORY).is_dir() else None) as deploy, ExitStack() as stack:
        deployments = {who: stack.enter_context(deploy()) for who in (OURS, RELEASE, QUIX)}
        workers = {who: start(deployment, "formations", who) for who, deployment in deployments.items()}
        for run, load in enumerate(sorted(loads)):
            for who, worker in list(workers.items()):
                figures = latencies(deployments[who], worker, load, seconds, f"run{run}-")
                found[f"{load:,} ticks a second"][who].append(figures)
                deployments[who].tools.expire(deployments[who].topics.ticks)
                if figures == FELL_BEHIND:  # its backlog would slow the others, and a higher load would tell nothing
                    workers.pop(who).stop(grace_s=0)
    publish("system-latency", found)


if __name__ == "__main__":
    typer.run(main)
