"""Kafka, Redis and squadsense as background processes on loopback, for `make up`, the tests and the benchmarks."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import httpx
import orjson
import psutil
from prometheus_client.parser import text_string_to_metric_families

JARS = Path(__file__).parents[2] / ".local" / "kafka-jars"
LOOPBACK = "127.0.0.1"
# Small, quick to start, and with short pauses.
JAVA_OPTIONS = ("-Xms128m", "-Xmx768m", "-Xmn32m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
CLUSTER_ID = "c3F1YWRzZW5zZS1sb2NhbA"

_HTTP = httpx.Client(trust_env=False, timeout=20)
# Counting up keeps one program from giving the port of a server that it has stopped for a while to another.
_PORTS = itertools.count(secrets.randbelow(12_000))


class CannotStart(Exception):
    """A process could not be started. The message names the cause and the fix."""


class Daemon:
    """A background process, known by a file that holds its id and start time, so that no other is ever stopped."""

    def __init__(self, folder: Path, name: str, command: Sequence[str] = (), env: Mapping[str, str] = {}) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self._pid_file = folder / f"{name}.pid"
        self._command = command
        self._env = env

    @property
    def process(self) -> psutil.Process | None:
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, started = self._pid_file.read_text().split()
            process = psutil.Process(int(pid))
            if abs(process.create_time() - float(started)) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    @property
    def cpu_s(self) -> float:
        return float(sum(self.child.cpu_times()[:2]))

    @property
    def memory_mb(self) -> float:
        return float(self.child.memory_info().rss / 2**20)

    def start(self) -> None:
        if self.process:
            return
        if not shutil.which(self._command[0]):
            raise CannotStart(f"{self._command[0]} is not installed. `make up` installs it.")
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.child = psutil.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self._env},
                start_new_session=True,
            )
        self._pid_file.write_text(f"{self.child.pid} {self.child.create_time()}")

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if not self.process or time.monotonic() > deadline:
                tail = "\n".join(self.log.read_text().splitlines()[-15:])
                raise CannotStart(f"{self.name} did not become ready. The end of {self.log}:\n{tail}")
            time.sleep(0.1)

    def stop(self, grace_s: float = 15) -> None:
        """Send SIGTERM, and SIGKILL after `grace_s`. With no grace, send only SIGKILL."""
        with suppress(psutil.NoSuchProcess):
            if (process := self.process) and grace_s:
                process.terminate()
                self._wait(grace_s)
            if process := self.process:
                process.kill()
                self._wait(10)
        self._pid_file.unlink(missing_ok=True)

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.process and time.monotonic() < deadline:
            time.sleep(0.02)


class Server(Daemon):
    def __init__(self, folder: Path, name: str, port: int, command: Sequence[str], env: Mapping[str, str] = {}) -> None:
        super().__init__(folder, name, command, env)
        self.port = port

    def start(self) -> None:
        if not self.process and is_listening(self.port):
            raise CannotStart(f"Port {self.port} is taken, and {self.name} needs it. Set {self.name.upper()}_PORT.")
        super().start()

    def wait(self) -> None:
        self.wait_until(lambda: is_listening(self.port))

    def stop(self, grace_s: float = 15) -> None:
        was_running, deadline = self.process, time.monotonic() + grace_s + 10
        super().stop(grace_s)
        while was_running and is_listening(self.port) and time.monotonic() < deadline:
            time.sleep(0.02)  # a process counts as dead before its last thread has let go of the port


class Redis(Server):
    def __init__(self, folder: Path, port: int, options: Sequence[str] = ()) -> None:
        self.address, self.data = f"{LOOPBACK}:{port}", folder / "redis"
        self.data.mkdir(parents=True, exist_ok=True)
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "noeviction", "--save", ""]
        durable += ["--auto-aof-rewrite-min-size", "512mb"]
        place = ["--bind", LOOPBACK, "--port", str(port), "--dir", str(self.data)]
        super().__init__(folder, "redis", port, ["redis-server", *place, *durable, *options])
        self.url = f"redis://{self.address}"


class Kafka(Server):
    """One KRaft node, both broker and controller, with Kafka's default limits. `properties` change its settings."""

    def __init__(self, folder: Path, port: int, properties: Mapping[str, object] = {}) -> None:
        self.address = f"{LOOPBACK}:{port}"
        self.data, self._file = folder / "kafka", folder / "kafka.properties"
        self._properties = properties
        self._java = ["java", *JAVA_OPTIONS, "-cp", f"{JARS}/*"]
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        super().__init__(folder, "kafka", port, [*self._java, quiet, "kafka.Kafka", str(self._file)])

    def start(self) -> None:
        if not (shutil.which("java") and any(JARS.glob("kafka_*.jar"))):
            raise CannotStart("Kafka needs Java and its jars. `make up` or `make test` fetches them.")
        if not self.process:
            self._configure()
        super().start()

    def _configure(self) -> None:
        properties = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "controller.quorum.voters": f"1@{LOOPBACK}:{free_port()}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": self.data,
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "num.network.threads": 2,
            "num.io.threads": 2,
            "background.threads": 2,
            "group.coordinator.threads": 1,
            "log.cleaner.dedupe.buffer.size": 2**22,
            **self._properties,
        }
        if "controller" in str(properties["process.roles"]):
            voters = dict(voter.split("@") for voter in str(properties["controller.quorum.voters"]).split(","))
            properties["listeners"] = f"{properties['listeners']},CONTROLLER://{voters[str(properties['node.id'])]}"
        self.data.mkdir(parents=True, exist_ok=True)
        self._file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        if not (self.data / "meta.properties").exists():
            format_ = [*self._java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", str(self._file)]
            done = subprocess.run(format_, capture_output=True, text=True)
            if done.returncode:
                raise CannotStart(
                    f"Kafka, which needs Java 17 or later, could not format its log:\n{done.stderr[-2000:]}"
                )


class Squadsense(Server):
    """One of squadsense's own processes, or a `module` that stands in for it."""

    def __init__(
        self, folder: Path, name: str, port: int, arguments: Sequence[str], env: Mapping[str, str], module: str = ""
    ) -> None:
        command = [sys.executable, "-m", module or "squadsense", *arguments, f"--port={port}"]
        super().__init__(folder, name, port, command, env)
        self.url = f"http://{LOOPBACK}:{port}"

    def metric(self, *names: str, **labels: str) -> float:
        """Return the sum of these metrics' samples that have these labels."""
        wanted = {f"squadsense_{name}" for name in names}
        lines = _HTTP.get(f"{self.url}/metrics").text.splitlines(keepends=True)
        families = text_string_to_metric_families("".join(line for line in lines if line.startswith((*wanted,))))
        samples = (sample for family in families for sample in family.samples if sample.name in wanted)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def logged(self, *levels: str, since: float = 0) -> list[dict[str, Any]]:
        """Return its log's lines from that Unix time on, at these levels or at any."""
        lines = (orjson.loads(line) for line in self.log.read_text().splitlines() if line[:1] + line[-1:] == "{}")
        recent = (line for line in lines if datetime.fromisoformat(line["time"]).timestamp() >= since)
        return [line for line in recent if not levels or line["level"] in levels]

    def passes(self, probe: str) -> bool:
        with suppress(httpx.TransportError):
            return _HTTP.get(f"{self.url}/{probe}").is_success
        return False

    def is_ready(self) -> bool:
        return self.passes("readyz")

    def wait(self) -> None:
        self.wait_until(self.is_ready)


S = TypeVar("S", bound=Server)


@contextmanager
def serving(server: S) -> Iterator[S]:
    """Start a server, wait until it is ready, and kill it after the block."""
    try:
        server.start()
        server.wait()
        yield server
    finally:
        server.stop(grace_s=0)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_port() -> int:
    """Return a port below the range that outgoing connections use, so that it is still free for a restart."""
    while True:
        port = 20_000 + next(_PORTS) % 12_000
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
