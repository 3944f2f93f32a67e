"""From a tick being due at its producer to its label being consumed, at half the top load."""

import gc
import math
import time
from collections import defaultdict
from contextlib import closing
from itertools import groupby, product
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.publishing import publish
from benchmarks.system.rig import Contender, Deploy, compete, cpu_seconds, handled, rig, start
from deploy.local import traffic
from deploy.local.deployment import Deployment
from squadsense.broker.topics import RECORDING, Topics
from squadsense.settings import Settings

RUNS, WARM_UP_S, SECONDS = 5, 5, 20
MEMORY = "/dev/shm"
BEAT_S = 0.01  # what is due is sent this often, and its wait counts as latency


def top_load(deploy: Deploy) -> int:
    """In ticks a second: all that a worker could take if it had a core to itself."""
    with deploy() as deployment:
        load = traffic.battles(deployment.settings, 1000, kind=RECORDING)
        contender = Contender(deployment, "formations", start(deployment, "formations"), load, 3, 20)
        compete([contender], turns=1)
        return contender.rates["events_per_cpu_second"]


def play(settings: Settings, load: list[traffic.Timed]) -> tuple[float, list[tuple[float, bytes]]]:
    """Send open-loop. Returns when that began, and each label with the time that it was consumed.

    These clients are librdkafka's, since kafka-python's would take a third of a core from what is being measured.
    """
    servers, labels = {"bootstrap.servers": settings.kafka}, Topics.under(settings.prefix).labels
    producer = Producer({**servers, "partitioner": "murmur2_random", "linger.ms": 1})
    heard: list[tuple[float, bytes]] = []
    with closing(Consumer({**servers, "group.id": "benchmark", "enable.auto.commit": False})) as consumer:

        def listen(until: float) -> None:
            while (left := until - time.time()) > 0:
                if record := consumer.poll(left):
                    heard.append((time.time(), record.value() or b""))

        consumer.assign([TopicPartition(labels, n, OFFSET_BEGINNING) for n in range(settings.partitions)])
        started = time.time() + 3
        for beat, messages in groupby(load, lambda timed: math.ceil(timed[0] / BEAT_S)):
            listen(started + beat * BEAT_S)
            for _, m in messages:
                place = -1 if m.partition is None else m.partition
                producer.produce(m.topic, m.value, m.key, partition=place, headers=list(m.headers))
        listen(time.time() + 2)
    producer.flush()
    return started, heard


def latencies(deployment: Deployment, squads: int, *, peer: bool) -> dict[str, float]:
    """A label carries the `ts` of the tick that tipped it, so the steadying delay is not in these."""
    settings, workers = deployment.settings, start(deployment, "formations", peer=peer)
    load = list(traffic.lasting(WARM_UP_S + SECONDS, traffic.battles(settings, squads)))
    due_at = {(m.key, orjson.loads(m.value)[0]["ts"]): due for due, m in load if m.kind is None}
    gc.freeze()  # walking the load would stall the producer and be counted as latency
    cpu = cpu_seconds(*workers)
    started, heard = play(settings, load)
    cpu = cpu_seconds(*workers) - cpu
    deployment.drain("formations")
    sent = sum(m.kind is None for _, m in load) * traffic.SQUADS_PER_MATCH
    if handled(workers) != sent or len(heard) != len(deployment.read(deployment.topics.labels)):
        return {"fell_behind": True}  # ticks were shed or labels came after the end, and percentiles would hide them

    events = [(at, orjson.loads(value)) for at, value in heard]
    timed = [(at - started, due_at[event["match_id"].encode(), event["ts"]]) for at, event in events]
    ms = [1000 * (at - due) for at, due in timed if due >= WARM_UP_S]
    return {
        "labels": len(ms),
        **{f"p{q}_ms": round(float(np.percentile(ms, q))) for q in (50, 99)},
        "ticks_per_cpu_second": round(handled(workers) / cpu),
    }


def main() -> None:
    # In production Kafka has a disk of its own. On Redis's, its log would hold up Redis's syncs.
    with rig(kafka_in=MEMORY if Path(MEMORY).is_dir() else None) as deploy:
        squads = int(round(top_load(deploy) / 2 / traffic.HZ, -1))
        runs = defaultdict(list)
        for _, (name, peer) in product(range(RUNS), (("squadsense", False), ("Quix Streams", True))):
            with deploy() as deployment:
                runs[name].append(latencies(deployment, squads, peer=peer))
    publish("system-latency", {"ticks_a_second": squads * traffic.HZ, **runs})


if __name__ == "__main__":
    main()
