"""A throwaway squadsense on a running Kafka and Redis, for the tests, the benchmarks and the chaos runs."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import orjson

from deploy.local.cluster import Cluster
from deploy.local.kafka_tools import KafkaTools, Record
from deploy.local.services import Kafka, Redis, Squadsense, free_port
from squadsense.events import Incoming
from squadsense.records import RECORDING
from squadsense.runtime.admin import administer
from squadsense.runtime.producer import kafka_sender
from squadsense.runtime.topics import Topics
from squadsense.settings import load_settings
from squadsense.store.connection import Store, open_store

INPUTS = {"styles": "matches", "formations": "ticks", "archive": "ticks", "history": "history"}
"""The topic that each stage reads."""


class Deployment:
    """Processes under a prefix of their own. `settings` are top-level settings, by name."""

    def __init__(self, folder: Path, kafka: Kafka | Cluster, redis: Redis, **settings: Any) -> None:
        given: dict[str, Any] = {"prefix": f"game-{secrets.token_hex(4)}", "kafka": kafka.address, "redis": redis.url}
        given |= {"partitions": 3, "session_timeout_s": 6, **settings}  # Kafka's default allows no shorter session
        self.settings = load_settings(**given)
        self.env = variables(given)
        self.topics = Topics.under(self.settings.prefix)
        self.tools = KafkaTools(kafka.address)
        self.processes: list[Squadsense] = []
        self.kafka, self.redis, self.folder = kafka, redis, folder
        self.create_topics()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.stop(grace_s=0)

    @cached_property
    def store(self) -> Store:
        return open_store(self.settings)

    def create_topics(self) -> None:
        """Create the topics that are missing."""
        with administer(self.settings) as admin:
            admin.create_topics()

    def start(self, *arguments: str, module: str = "", env: Mapping[str, str] = {}) -> Squadsense:
        """Start `squadsense ARGUMENTS` on a free port, with `env` on top. Its `wait` waits until it is ready."""
        name = f"{self.settings.prefix}-{arguments[-1].strip('-')}-{len(self.processes)}"
        process = Squadsense(self.folder, name, free_port(), arguments, {**self.env, **env}, module)
        self.processes.append(process)
        process.start()
        return process

    def run(self, *arguments: str | Path, env: Mapping[str, str] = {}) -> subprocess.CompletedProcess[str]:
        """Run `squadsense ARGUMENTS` to its end."""
        command = [sys.executable, "-m", "squadsense", *map(str, arguments)]
        return subprocess.run(
            command, env={**os.environ, **self.env, **env}, capture_output=True, text=True, timeout=240
        )

    def send(self, events: Iterable[Incoming]) -> None:
        with kafka_sender(self.settings) as send:
            send(self.topics.pack(events, RECORDING))

    def group(self, job: str) -> str:
        return f"{self.settings.prefix}.{job}"

    def lag(self, job: str) -> int:
        """Return the lag as KEDA sees it: the ends of the partitions, less the group's committed offsets."""
        return self.tools.lag(self.group(job), f"{self.settings.prefix}.{INPUTS[job]}")

    def drain(self, *jobs: str, seconds: float = 120) -> None:
        """Wait until the jobs have caught up. They are asked twice, because one may pass a record to another."""
        until(lambda: not any(map(self.lag, jobs * 2)), seconds, f"{' and '.join(jobs)} to catch up")

    def read(self, topic: str) -> list[dict[str, Any]]:
        """Return every event on a topic, in order within each partition."""
        return [orjson.loads(record.value) for record in self.records(topic)]

    def records(self, topic: str) -> Iterator[Record]:
        return self.tools.records(topic)


def until(condition: Callable[[], Any], seconds: float = 60, what: str = "a condition") -> Any:
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s for {what}")
        time.sleep(0.2)
    return found


def variables(settings: Mapping[str, object]) -> dict[str, str]:
    """Return the environment variables that give these settings."""
    return {
        f"SQUADSENSE_{name.upper()}": orjson.dumps(value).decode() if isinstance(value, dict) else str(value)
        for name, value in settings.items()
    }
