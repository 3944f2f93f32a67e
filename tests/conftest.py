import os
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from hypothesis import settings

from deploy.local.deployment import Deployment
from deploy.local.services import CannotStart, Kafka, Redis, Squadsense, free_port
from tests.bench import Bench

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

for name in [name for name in os.environ if name.startswith("SQUADSENSE_")]:
    del os.environ[name]  # a developer's own settings must not point a test at their services


def missing(reason):
    """On a developer's machine a missing program skips its tests. In CI it fails them."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings, which are not part of the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real recordings are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def program():
    """Finds a program that `make test` installs."""
    return lambda name: shutil.which(name) or missing(f"{name} is not installed; `make test` installs it")


def serving(server):
    try:
        server.start()
    except CannotStart as error:
        missing(str(error))
    try:
        server.wait()
        yield server
    finally:
        server.stop(grace_s=0)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    yield from serving(Kafka(tmp_path_factory.mktemp("kafka"), free_port()))


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    yield from serving(Redis(tmp_path_factory.mktemp("redis"), free_port()))


@pytest.fixture
def deploy(tmp_path, kafka, redis):
    """Makes a `Deployment` with the given settings, and kills its processes afterwards."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Deployment(tmp_path, kafka, redis, **settings))


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """Starts `squadsense ARGUMENTS` with no services, and waits until it is ready."""

    def start(*arguments, **env):
        process = Squadsense(tmp_path_factory.mktemp("embedded"), "embedded", free_port(), arguments, env)
        stack.callback(process.stop, grace_s=0)
        process.start()
        process.wait()
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def bucket(monkeypatch):
    """An archive's address on a local S3 server."""
    from moto.server import ThreadedMotoServer  # slow to import

    port = free_port()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    httpx.put(f"http://127.0.0.1:{port}/games", timeout=60).raise_for_status()
    yield f"s3://user:hush@games/past?scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1"
    httpx.post(f"http://127.0.0.1:{port}/moto-api/reset", timeout=60).raise_for_status()  # buckets outlive the server
    server.stop()


@pytest.fixture
def closed_address():
    """A loopback port that this test holds and does not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def bench(redis):
    return lambda stage, **options: Bench(redis, stage, **options)
