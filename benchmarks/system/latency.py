"""From a tick being due at its producer to its label being consumed, at a half and a quarter of the top load."""

import gc
import time
from contextlib import closing
from itertools import product

import numpy as np
import orjson
from kafka import KafkaConsumer, TopicPartition

from benchmarks.publishing import publish
from benchmarks.system.rig import Contender, Deploy, compete, cpu_seconds, handled, rig, start
from deploy.local import traffic
from deploy.local.deployment import Deployment
from squadsense.broker.topics import RECORDING

WARM_UP_S, SECONDS = 8, 25


def top_load(deploy: Deploy) -> int:
    """In ticks a second: all that a worker could take if it had a core to itself."""
    with deploy() as deployment:
        load = traffic.battles(deployment.settings, 1000, kind=RECORDING)
        contender = Contender(deployment, "formations", start(deployment, "formations"), load, 3, 20)
        compete([contender], turns=1)
        return contender.rates["events_per_cpu_second"]


def latencies(deployment: Deployment, squads: int, *, peer: bool) -> dict[str, float]:
    """A label carries the `ts` of the tick that tipped it, so the steadying delay is not in these."""
    settings, workers = deployment.settings, start(deployment, "formations", peer=peer)
    load = list(traffic.lasting(WARM_UP_S + SECONDS, traffic.battles(settings, squads)))
    due_at = {(m.key, orjson.loads(m.value)[0]["ts"]): due for due, m in load if m.kind is None}
    gc.freeze()  # walking the load would stall the producer and be counted as latency
    heard: list[tuple[float, bytes]] = []
    with closing(KafkaConsumer(bootstrap_servers=settings.kafka, fetch_max_wait_ms=100)) as consumer:
        consumer.assign([TopicPartition(deployment.topics.labels, n) for n in range(settings.partitions)])
        consumer.seek_to_beginning()
        consumer.poll(3000)
        cpu, until = cpu_seconds(*workers), time.time() + WARM_UP_S + SECONDS + 2
        with traffic.playing(settings, load) as producer:
            while time.time() < until:
                heard += ((time.time(), r.value) for records in consumer.poll(100).values() for r in records)

    events = [(at, orjson.loads(value)) for at, value in heard]
    timed = [(at - producer.started, due_at[event["match_id"].encode(), event["ts"]]) for at, event in events]
    ms = [1000 * (at - due) for at, due in timed if due >= WARM_UP_S]
    return {
        "labels": len(ms),
        **{f"p{q}_ms": round(float(np.percentile(ms, q))) for q in (50, 99)},
        "ticks_per_cpu_second": round(handled(workers) / (cpu_seconds(*workers) - cpu)),
    }


def main() -> None:
    with rig() as deploy:
        found: dict[str, object] = {}
        top = top_load(deploy)
        for share, (name, peer) in product((2, 4), (("squadsense", False), ("Quix Streams", True))):
            squads = int(round(top / share / traffic.HZ, -1))
            with deploy() as deployment:
                found[f"{name}, {squads * traffic.HZ:,} ticks a second"] = latencies(deployment, squads, peer=peer)
    publish("system-latency", found)


if __name__ == "__main__":
    main()
