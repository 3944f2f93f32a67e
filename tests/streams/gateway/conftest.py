import httpx
import pytest

from deploy.local.deployment import Deployment, variables

KEYS = {"ingest": "ingest-key-0123456789", "read": "read-key-0123456789", "admin": "admin-key-0123456789"}
SETTINGS = {
    "keys": {scope: [key] for scope, key in KEYS.items()},
    "rules": {"formation_held": {"seconds": 2}},
}


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def url(request, embedded, tmp_path_factory):
    """A gateway with keys: embedded, and then in front of two workers on real Kafka and Redis."""
    if request.param == "embedded":
        yield embedded("serve", **variables(SETTINGS)).url
        return
    services = request.getfixturevalue("kafka"), request.getfixturevalue("redis")
    with Deployment(tmp_path_factory.mktemp("stack"), *services, **SETTINGS) as stack:
        processes = [stack.start("gateway"), stack.start("worker", "styles"), stack.start("worker", "formations")]
        for process in processes:
            process.wait()
        yield processes[0].url


@pytest.fixture
def keys():
    return KEYS


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEYS['admin']}"}, timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def march():
    """Ticks of a squad that walks up the map: by default, five in single file."""

    def ticks(match_id, squad_id, *, team="blue", seconds=(0, 3), slots=tuple((0, -4 * n) for n in range(5))):
        return [
            {
                "match_id": match_id,
                "team": team,
                "squad_id": squad_id,
                "ts": step / 2,
                "units": [{"id": f"u{n}", "x": x, "z": z + step} for n, (x, z) in enumerate(slots)],
            }
            for step in range(2 * seconds[0], 2 * seconds[1] + 1)
        ]

    return ticks


@pytest.fixture(scope="session")
def send():
    def post(server, events, **options):
        response = httpx.post(f"{server.url}/v1/events?recording=true", json=events, timeout=60, **options)
        return response.raise_for_status().json()

    return post
