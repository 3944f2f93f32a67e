"""The Compose file's services, run without containers: only host names, ports and paths are changed."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from base64 import b64encode
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from deploy.local.services import JARS, LOOPBACK, Server, free_port

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text().partition("AS cuda")[0]  # what both targets share
IMAGE_ENV = dict(re.findall(r"^ENV (?!PATH=)(\w+)=(.*)", DOCKERFILE, re.MULTILINE))
del IMAGE_ENV["NUMBA_CACHE_DIR"]  # compiling it all once more would add minutes
ENTRYPOINT = json.loads(re.findall(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[0])
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


class Stack(ExitStack):
    """Stands in for a container engine. Processes are stopped on exit."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.key = secrets.token_hex(24)
        self.running = {}
        self._ports = defaultdict(free_port)

    def port(self, service, inside):
        return self._ports[service, int(inside)]

    def moved(self, service, text):
        """Text from a service's container, with its addresses on loopback and its paths in the stack's folder."""

        def address(match):
            owner = service if match["host"][0].isdigit() else match["host"].partition(".")[0]
            return f"{LOOPBACK}:{self.port(owner, match['port'])}"

        text = re.sub(r"(?P<host>[\w.]+):(?P<port>\d{4,5})\b", address, text)
        text = re.sub(r"^\d{4,5}$", lambda port: str(self.port(service, port[0])), text)
        return re.sub(r"^(?=/(tmp|var|data)\b)", str(self.folder), text).replace("0.0.0.0", LOOPBACK)

    def start(self, service, port, command, env=()):
        command = [shutil.which(command[0], path=PATH), *command[1:]]
        server = Server(self.folder, service, self.port(service, port), command, dict(env))
        self.callback(server.stop, grace_s=0)
        server.start()
        self.running[service] = server
        return server

    def start_redis(self, command):
        (self.folder / "data").mkdir()
        place = ["--bind", LOOPBACK, "--port", str(self.port("redis", 6379))]
        return self.start("redis", 6379, [*(self.moved("redis", word) for word in command), *place])

    def start_kafka(self, env):
        """The image writes the broker's properties and formats its log with this class of Kafka's own."""
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*"]
        folders = [f"--{kind}-configs-dir={self.folder / kind}" for kind in ("default", "mounted", "final")]
        (self.folder / "final").mkdir()
        env = {"PATH": PATH} | {name: self.moved("kafka", value) for name, value in env.items()}
        subprocess.run([*java, "kafka.docker.KafkaDockerWrapper", "setup", *folders], env=env, check=True)
        return self.start("kafka", 19092, [*java, "kafka.Kafka", str(self.folder / "final" / "server.properties")])

    def start_image(self, service, arguments, env):
        env = {name: self.moved(service, value) for name, value in (IMAGE_ENV | env).items()}
        return self.start(service, 8080, [*ENTRYPOINT, *arguments], env)

    def ask(self, service, path, port=8080, content=None, **params):
        """GET, or POST the content. None while nothing listens there."""
        url, method = f"http://{LOOPBACK}:{self.port(service, port)}{path}", "POST" if content else "GET"
        auth = ("", self.key) if path.startswith("/v1/") else None
        try:
            return httpx.request(method, url, params=params, content=content, auth=auth, timeout=60, trust_env=False)
        except httpx.ConnectError:
            return None

    def wait_for(self, service, path, port=8080):
        self.running[service].wait_until(lambda: (answer := self.ask(service, path, port)) and answer.is_success)

    def passes(self, service, healthcheck):
        kind, *words = healthcheck["test"]
        words = [self.moved(service, word) for word in words]
        if kind == "CMD-SHELL":
            words = ["sh", "-c", " ".join(self.moved(service, word) for word in words[0].split())]
        return subprocess.run(words, env={"PATH": PATH}).returncode == 0


@pytest.fixture(scope="package")
def engine(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("compose")) as stack:
        yield stack


@pytest.fixture(scope="package")
def services(engine, program):
    """Every service as Compose itself resolves it, given a `.env` with a key and a webhook."""
    shutil.copy(ROOT / "docker-compose.yml", engine.folder)
    (engine.folder / ".env").write_text(
        f"SQUADSENSE_KEYS__ADMIN={engine.key}\n"
        # A webhook has no metrics until it is set. This one's posts go no further than the gateway.
        "SQUADSENSE_WEBHOOKS__OPS__URL=http://gateway:8080/nowhere\n"
        f"SQUADSENSE_WEBHOOKS__OPS__SECRET=whsec_{b64encode(bytes(24)).decode()}\n"
    )
    command = [program("docker-compose"), "--profile", "gpu", "--profile", "monitoring", "config"]
    return yaml.safe_load(subprocess.check_output(command, cwd=engine.folder))["services"]


@pytest.fixture(scope="package")
def stack(engine, services, program):
    """The default profile, ready."""
    program("java")
    program("redis-server")
    for server in (
        engine.start_redis(services["redis"]["command"]),
        engine.start_kafka(services["kafka"]["environment"]),
    ):
        server.wait()
    ours = [name for name, service in services.items() if "build" in service and "profiles" not in service]
    for name in ours:
        engine.start_image(name, services[name]["command"], services[name]["environment"])
    for name in ours:
        engine.wait_for(name, "/readyz")
    return engine


@pytest.fixture(scope="package")
def traffic(stack):
    """Results, and ticks of matches enough for every worker, sent through the Compose file's gateway."""
    size = ["--results=1500", "--players=30", "--styles=2", "--matches=8", "--squads=1", "--seconds=3"]
    events = subprocess.check_output([sys.executable, "-m", "squadsense", "simulate", *size])
    receipt = stack.ask("gateway", "/v1/events", content=events, recording=True).raise_for_status().json()
    assert receipt == {"accepted": events.count(b"\n"), "rejected": []}
    return events
