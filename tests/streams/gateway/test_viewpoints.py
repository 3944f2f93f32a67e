"""Tokens show one match and team, and reads come back in the caller's coordinates."""

import asyncio
import time
from contextlib import ExitStack

import httpx
import orjson
import pytest
from fastapi import Request

from squadsense.gateway.auth import Authorizer
from squadsense.gateway.feeds import Readers
from squadsense.gateway.viewpoint import Viewpoint
from squadsense.settings import Keys
from squadsense.store.connection import memory_store
from squadsense.store.feeds import FIELD, Feed, FeedReader
from tests.game import ambush

READ, OTHER, INGEST = (f"{name}-key-0123456789" for name in ("read", "other", "ingest"))
MATCH = "/v1/matches/m1"


@pytest.fixture(scope="module")
def http(embedded):
    """A gateway that has seen blue ambush red, with formations, tactics, a fight and alerts on both."""
    settings = {"KEYS__READ": f"{READ},{OTHER}", "KEYS__INGEST": INGEST, "RULES__FORMATION_HELD__SECONDS": "2"}
    settings["LIMITS__READERS"] = "8"
    server = embedded("serve", "--tactics", "on", **{f"SQUADSENSE_{name}": value for name, value in settings.items()})
    with httpx.Client(base_url=server.url, headers={"X-API-Key": READ}, timeout=60) as client:
        client.post("/v1/events?recording=true", json=ambush(), headers={"X-API-Key": INGEST}).raise_for_status()
        for _ in range(1200):
            if any(squad["ts"] > 54 for squad in client.get(f"{MATCH}/squads").json()["squads"]):
                break
            time.sleep(0.1)
        yield client


def token(http, **fields):
    return http.post("/v1/tokens", json={"match_id": "m1", **fields}).raise_for_status().json()["token"]


def read(http, path, token, **query):
    return httpx.get(f"{http.base_url}{path}", params=query, headers={"Authorization": f"Bearer {token}"})


def first_chunk(http, token):
    with httpx.stream("GET", f"{http.base_url}{MATCH}/stream", params={"token": token}) as stream:
        return next(stream.iter_text())


def test_the_workers_counts_need_a_key_though_this_process_has_seen_no_token(http):
    """Tokens outlast a restart. This comes first, before any test has asked for one."""
    unkeyed = httpx.get(f"{http.base_url}/metrics")
    for answer in (unkeyed, read(http, "/metrics", token(http, team="blue"))):
        assert "squadsense_consumer_lag" in answer.text
        assert not any(word in answer.text for word in ("tactic", "combat", "fight", "label", "squads_"))
    assert 'squadsense_events_out_total{type="tactic"}' in http.get("/metrics").text


@pytest.mark.parametrize(("team", "enemy"), [("blue", "red"), ("red", "blue")])
def test_a_teams_token_shows_nothing_of_the_enemy(http, team, enemy):
    everything = http.get(f"{MATCH}/events").json()["events"]
    assert {"formation", "tactic", "fight", "alert"} <= {event["type"] for event in everything}
    ours = token(http, team=team)
    feed, view = read(http, f"{MATCH}/events", ours), read(http, f"{MATCH}/squads", ours)
    formations = [event for event in everything if event["type"] == "formation" and event["team"] == team]
    assert [event for event in feed.json()["events"] if event["type"] != "alert"] == formations
    assert [(squad["team"], squad["tactic"]) for squad in view.json()["squads"]] == [(team, None)]
    for text in (feed.text, view.text, first_chunk(http, ours)):
        assert f'"{team}"' in text
        assert not any(word in text for word in (f'"{enemy}', "ambush", "fight"))
    assert read(http, f"{MATCH}/events", token(http)).json()["events"] == everything


def test_the_enemys_events_neither_wake_a_poll_nor_move_its_cursor(http):
    nobody = token(http, team="green")
    page = read(http, f"{MATCH}/events", nobody, wait=0.5)
    assert (page.json(), page.elapsed.total_seconds() >= 0.5) == ({"events": [], "cursor": "0-0"}, True)


def test_a_gateway_without_workers_hides_its_counts_once_it_is_shown_a_teams_token(http):
    auth = Authorizer(Keys(read=[READ]), has_workers=False)
    stranger = Request({"type": "http", "method": "GET", "headers": []})
    assert not auth.may_be_a_player(stranger)
    auth.check_for_match(stranger, "m1", token(http, team="blue"))
    assert auth.may_be_a_player(stranger)


def test_a_team_that_has_no_event_in_a_long_feed_is_not_refused_again_and_again():
    store = memory_store("quiet")
    for _ in range(5):
        store.redis.xadd("feed", {FIELD: '{"type": "formation", "team": "red"}'}, maxlen=3, approximate=False)

    async def poll_twice():
        readers, cursor = Readers(FeedReader(store.new_async_client()), 1), ""
        for _ in range(2):
            page = orjson.loads((await readers.poll(Feed("feed", 3), cursor, 0, Viewpoint(team="blue"))).body)
            cursor = page["cursor"]
        return page

    assert asyncio.run(poll_twice()) == {"events": [], "cursor": "0-0"}


def test_a_token_opens_no_other_route_or_match(http):
    ours, opened = token(http, team="blue"), set()
    routes = [
        (method, path) for path, methods in http.get("/openapi.json").json()["paths"].items() for method in methods
    ]
    routes += [("get", f"/dashboard/{name}") for name in ("live", "events")] + [("get", "/")]
    for method, path in routes:
        url = f"{http.base_url}{path}".replace("{match_id}", "m1").replace("{event}", "tick")
        for sent in ({"headers": {"X-API-Key": ours}, "params": {"match_id": "m1"}}, {"params": {"token": ours}}):
            with httpx.stream(method, url, json={"match_id": "m1"}, **sent) as answer:
                opened |= {path} if answer.status_code not in (401, 403) else set()
    public = {"/healthz", "/readyz", "/metrics", "/v1/schemas/{event}"}
    assert opened - public == {f"/v1/matches/{{match_id}}/{route}" for route in ("events", "stream", "squads")}
    assert read(http, "/v1/matches/m2/squads", ours).status_code == 403


def test_a_token_cannot_be_changed_and_runs_out(http):
    prefix, _, signature = token(http, team="blue").split(".")
    forged = ".".join([prefix, token(http).split(".")[1], signature])
    assert [read(http, f"{MATCH}/squads", each).status_code for each in (forged, "sst.", "sst.a.b")] == [401] * 3
    brief = token(http, ttl_s=2)
    assert '"formation"' in httpx.get(f"{http.base_url}{MATCH}/stream", params={"token": brief}, timeout=20).text
    assert read(http, f"{MATCH}/events", brief).status_code == 401


def test_players_cannot_take_all_the_room_that_the_games_server_needs(http):
    url, query = f"{http.base_url}{MATCH}/stream", {"token": token(http, team="blue")}
    with ExitStack() as streams:
        statuses = [streams.enter_context(httpx.stream("GET", url, params=query)).status_code for _ in range(8)]
        assert statuses == [200] * 6 + [429] * 2
        assert http.get("/v1/matches/quiet/events", params={"wait": 0.01}).status_code == 200


def test_a_misspelt_team_or_a_key_that_cannot_read_gets_no_token(http):
    asked = [{"match_id": "m1", "teams": "blue"}, {"match_id": "m1", "team": ""}]
    assert [http.post("/v1/tokens", json=fields).status_code for fields in asked] == [422, 422]
    assert http.post("/v1/tokens", json={"match_id": "m1"}, headers={"X-API-Key": INGEST}).status_code == 403


def test_only_a_token_lets_another_sites_page_read(http):
    allowed = "access-control-allow-origin"
    assert httpx.get(f"{http.base_url}{MATCH}/squads", params={"token": token(http)}).headers[allowed] == "*"
    assert allowed not in http.get(f"{MATCH}/squads").headers
    assert http.get(f"{MATCH}/squads", params={"token": ""}).status_code == 401  # despite the key that it has


@pytest.mark.parametrize(
    ("query", "up", "scale"),
    [
        ({"profile": "unreal"}, "y", 100),
        ({"axes": "x,-y", "units_per_metre": 32}, "y", 32),
        ({"profile": "godot"}, "z", 1),
    ],
)
def test_places_come_back_in_the_callers_coordinates(http, query, up, scale):
    def places(**query):
        events = http.get(f"{MATCH}/events", params=query).json()["events"]
        squads = http.get(f"{MATCH}/squads", params=query).json()["squads"]
        return {
            "at": [event["at"] for event in events if event.get("at")],
            "slots": [slot for each in events + squads for slot in each.get("slots", ())],
            "units": [unit for squad in squads for unit in squad["units"]],
            "heading": [each["heading"] for each in events + squads if each.get("heading")],
        }

    theirs = places(**query)
    for name, points in places().items():
        factor = 1 if name == "heading" else scale
        expected = [{**point, "x": point["x"] * factor} for point in points]
        assert theirs[name] == [point | {up: z * factor} for point in expected for z in [point.pop("z")]] != []
    assert http.get(f"{MATCH}/squads", params={"axes": "x,x"}).status_code == 422
