from base64 import b64decode

import httpx
import numpy as np
import pytest

from squadsense.gateway.dashboard import STATIC

READ, INGEST = "r" * 24, "i" * 24
ROUTES = [
    "/",
    "/dashboard/static/page.js",
    "/dashboard/health",
    "/dashboard/alerts",
    "/dashboard/players",
    "/dashboard/raster?match_id=m&squad_id=s",
]


@pytest.fixture(scope="module")
def server(embedded):
    return embedded("serve", SQUADSENSE_KEYS__READ=READ, SQUADSENSE_KEYS__INGEST=INGEST)


@pytest.fixture
def reader(server):
    with httpx.Client(base_url=server.url, auth=("", READ), timeout=90) as client:
        yield client


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_needs_the_read_key(reader, route):
    assert [reader.get(route, auth=("", key)).status_code for key in ("", INGEST, READ)] == [401, 403, 200]


def test_the_page_may_load_nothing_from_elsewhere_and_run_nothing_inline(reader):
    policy = dict(rule.split(" ", 1) for rule in reader.get("/").headers["content-security-policy"].split("; "))
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert policy["default-src"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'"}


def test_only_the_pages_own_files_are_served(reader):
    assert (STATIC / "../dashboard.py").exists()
    assert reader.get("/dashboard/static/..%2Fdashboard.py").status_code == 404


def test_the_raster_is_the_squad_turned_to_its_heading(server, reader, send, march):
    ticks = march("m", "file", team=None) + march("m", "pair", team=None, slots=[(0, 0), (3, 0)])
    for unit in (unit for tick in ticks for unit in tick["units"]):
        unit["x"], unit["z"] = unit["z"], unit["x"]  # so that it walks across the map
    send(server, ticks, auth=("", INGEST))
    server.wait_until(lambda: [s["ts"] for s in reader.get("/v1/matches/m/squads").json()["squads"]] == [3, 3])

    def raster(squad_id):
        return reader.get("/dashboard/raster", params={"match_id": "m", "squad_id": squad_id}).json()

    drawn = raster("file")
    rows, columns = np.frombuffer(b64decode(drawn["channels"][0]), np.int8).reshape(drawn["pixels"], -1).nonzero()
    assert np.ptp(rows) > 3 * np.ptp(columns)
    assert raster("pair") is None
    assert raster("unknown") is None
