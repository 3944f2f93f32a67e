"""Several Kafka brokers on loopback, as one cluster."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from deploy.local.kafka_tools import KafkaTools
from deploy.local.services import LOOPBACK, Kafka, free_port


class Cluster:
    """Brokers whose ids count from 1, ready inside a `with` block. Topics have Kafka's default of one replica.

    Any one of three brokers may be stopped. Of two, only the second may, because the first is the only controller.
    """

    def __init__(self, folder: Path, brokers: int) -> None:
        ids = range(1, brokers + 1)
        controllers = ids if brokers > 2 else ids[:1]
        common = {
            "controller.quorum.voters": ",".join(f"{n}@{LOOPBACK}:{free_port()}" for n in controllers),
            "offsets.topic.replication.factor": brokers,
            "transaction.state.log.replication.factor": brokers,
        }
        self.brokers = {
            n: Kafka(
                folder / f"broker-{n}",
                free_port(),
                {**common, "node.id": n, "process.roles": "broker,controller" if n in controllers else "broker"},
            )
            for n in ids
        }
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self) -> Self:
        try:
            with ThreadPoolExecutor() as threads:  # each must first format its log
                list(threads.map(Kafka.start, self.brokers.values()))
            self.wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers.values():
            broker.stop(grace_s=0)

    def wait(self) -> None:
        """Wait until every broker has joined, and every partition has all its replicas in sync."""
        for broker in self.brokers.values():
            broker.wait()
        deadline = time.monotonic() + 120
        while not KafkaTools(self.address).is_in_sync(len(self.brokers)):
            if time.monotonic() > deadline:
                raise TimeoutError("waited 120 s for the brokers to be in sync")
            time.sleep(0.5)
