"""Everything here goes over HTTP, and runs twice: embedded, and on real Kafka and Redis."""

import gzip
import secrets
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from urllib.parse import quote

import httpx
import jsonschema
import orjson
import pytest

from deploy.local.deployment import until
from squadsense.client import Client
from tests.game import as_lines, march, of_type, result, season, squadsense


@pytest.fixture
def match():
    return secrets.token_hex(4)


def send(http, events, **query):
    response = http.post("/v1/events", content=as_lines(events), params=query)
    assert response.status_code == 200, response.text
    return response.json()


def events_of(http, match, count):
    """The first `count` events of a match, read as a game server reads them."""
    events, cursor = [], ""
    while len(events) < count:
        page = http.get(f"/v1/matches/{quote(match, safe='')}/events", params={"cursor": cursor, "wait": 30}).json()
        assert page["events"], f"only {events} came"
        events, cursor = events + page["events"], page["cursor"]
    return events[:count]


def server_sent(response):
    lines = (line.partition(": ")[2] for line in response.iter_lines() if line.startswith(("id:", "data:")))
    return ((id_, orjson.loads(next(lines))) for id_ in lines)


def test_a_match_from_its_first_tick_to_its_end(http, match):
    assert http.get(f"/v1/matches/{match}/events").json()["events"] == []
    assert send(http, march("wedge", match_id=match)) == {"accepted": 30, "rejected": []}

    first, formation, alert = events_of(http, match, 3)
    assert (first["previous"], formation["label"], alert["rule"]) == (None, "wedge", "formation_held")
    assert match in http.get("/v1/matches").json()["match_ids"]
    (squad,) = http.get(f"/v1/matches/{match}/squads").json()["squads"]
    assert (squad["label"], squad["ts"], len(squad["units"]), squad["alerts"]) == ("wedge", 2.9, 5, [alert])

    send(http, [result(match, f"player-{match}")])
    style = events_of(http, match, 4)[3]
    assert http.post(f"/v1/matches/{match}/end").status_code == 200
    cleared = events_of(http, match, 5)[4]
    assert (style["player_id"], cleared["state"]) == (f"player-{match}", "cleared")
    assert http.get(f"/v1/matches/{match}/squads").json() == {"squads": []}
    assert [a for a in http.get("/v1/alerts").json()["events"] if a["subject"].get("match_id") == match] == [
        alert,
        cleared,
    ]

    for event in (formation, style, alert):
        jsonschema.validate(event, http.get(f"/v1/schemas/{event['type']}").json())
    jsonschema.validate(march("wedge")[0], http.get("/v1/schemas/tick").json())


def test_a_body_may_be_one_event_an_array_or_lines_and_may_be_gzip(http, match):
    one, two = result(match, "a"), result(match, "b")
    bodies = [orjson.dumps(one), orjson.dumps([one, two]), gzip.compress(as_lines([one, two]))]
    assert [http.post("/v1/events", content=body).json()["accepted"] for body in bodies] == [1, 2, 2]


def test_one_bad_event_does_not_sink_a_batch(http, match):
    receipt = send(http, [result(match, "a"), result(match, "b", score="lots"), result(match, "c")])
    assert (receipt["accepted"], [(v["index"], v["field"]) for v in receipt["rejected"]]) == (2, [(1, "score")])
    assert {event["player_id"] for event in events_of(http, match, 2)} == {"a", "c"}
    assert 'squadsense_events_rejected_total{reason="invalid"} 0.0' not in http.get("/metrics").text


def test_an_unreal_server_names_its_profile(http, match):
    def vector(unit):
        return f"X={unit['x'] * 100:.1f} Y={unit['z'] * 100:.1f} Z=90.0"

    ticks = [
        {
            "matchId": match,
            "squadId": 7,
            "ts": t["ts"],
            "units": [{"Id": u["id"], "Location": vector(u)} for u in t["units"]],
        }
        for t in march("wedge")
    ]
    assert send(http, ticks, profile="unreal")["rejected"] == []
    _, event = events_of(http, match, 2)
    assert (event["squad_id"], event["label"]) == ("7", "wedge")


def test_an_id_is_only_ever_text(http, match):
    awkward = f'eu/west {match}:*?%"<b>é'
    send(http, [result(awkward, awkward)])
    assert events_of(http, awkward, 1)[0]["player_id"] == awkward
    assert http.get(f"/v1/players/{quote(awkward, safe='')}").json()["matches"] == 1


def test_ids_and_names_in_requests_are_read_as_those_in_events_are(http, match):
    padded = f" {match} "
    send(http, [{**result(padded, padded), "map": 7}])
    assert events_of(http, padded, 1)[0]["player_id"] == match
    assert http.post("/v1/players/lookup", json={"player_ids": [padded]}).json()["players"][match]["matches"] == 1
    assert http.post("/v1/teams", json={"player_ids": [padded, 2.0], "map": 7}).status_code == 200
    assert "lost digits" in http.post("/v1/players/lookup", json={"player_ids": [7.65612e16]}).json()["reason"]

    player = f"/v1/players/{quote(padded)}"
    assert (http.get(player).status_code, http.delete(player).status_code) == (200, 200)
    until(lambda: http.get(f"/v1/players/{match}").status_code == 404)


def test_a_long_poll_is_answered_when_an_event_comes(http, match):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(http.get, f"/v1/matches/{match}/events", params={"wait": 30})
        send(http, [result(match)])
        assert len(waiting.result().json()["events"]) == 1


def test_a_stream_resumes_from_its_last_id_with_no_gap(http, match):
    with http.stream("GET", f"/v1/matches/{match}/stream") as response:
        send(http, [result(match, f"p{n}") for n in range(6)])
        before = list(islice(server_sent(response), 2))
    with http.stream("GET", f"/v1/matches/{match}/stream", headers={"Last-Event-ID": before[-1][0]}) as response:
        after = list(islice(server_sent(response), 4))
    assert [event for _, event in before + after] == events_of(http, match, 6)


def test_a_cursor_that_is_gone_or_garbled_is_told_so(http, match):
    for route in ("events", "stream"):
        statuses = [http.get(f"/v1/matches/{match}/{route}?cursor={cursor}").status_code for cursor in ("1-0", "$")]
        assert statuses == [410, 422]


def test_players_lobbies_teams_and_styles_can_be_looked_up(http, match):
    results = season(2000, players=20)
    send(http, results)
    lobby = sorted({result.player_id for result in results})[:8]
    until(lambda: http.get(f"/v1/players/{lobby[0]}").json().get("style_id"))

    player = http.get(f"/v1/players/{lobby[0]}").json()
    assert {"memberships", "progression", "coaching", "box_plots"} <= player.keys()
    assert http.get("/v1/styles").json()["styles"][0]["weights"]

    untyped_body = orjson.dumps({"playerIds": [lobby[0], 76561198000000001]})
    players = http.post("/v1/players/lookup", content=untyped_body).json()["players"]
    assert players[lobby[0]]["matches"] > 0
    assert players["76561198000000001"] is None

    teams = http.post("/v1/teams", json={"player_ids": lobby, "mode": results[0].mode}).json()["teams"]
    assert [len(team["players"]) for team in teams] == [4, 4]
    assert http.post("/v1/teams", json={"player_ids": ["alone"]}).status_code == 422
    duel = http.post("/v1/teams", json={"player_ids": ["a", "b"], "skill": {"a": 1900, "b": 1500}}).json()
    assert sorted(team["win_probability"] for team in duel["teams"]) == [0.0909, 0.9091]

    def members_of_their_style(**query):
        style_id = http.get(f"/v1/players/{lobby[0]}").json()["style_id"]
        return http.get(f"/v1/styles/{style_id}/players", params=query).json().get("players", [])

    until(lambda: lobby[0] in members_of_their_style())
    assert lobby[0] not in members_of_their_style(after=lobby[0], limit=2)
    assert http.get("/v1/styles/s00000000/players").status_code == 404


def test_an_erased_player_is_gone_from_lookups_and_feeds_and_starts_afresh(http, match):
    player = f"/v1/players/leaver-{match}"
    assert (http.get(player).status_code, http.delete(player).status_code) == (404, 404)
    send(http, [result(match, f"leaver-{match}"), result(match, "stayer")])
    events_of(http, match, 2)

    assert http.delete(player).status_code == 200
    until(lambda: http.get(player).status_code == 404)
    assert [e["player_id"] for e in of_type("style", http.get(f"/v1/matches/{match}/events").json()["events"])] == [
        "stayer"
    ]

    send(http, [result(f"after-{match}", f"leaver-{match}")])
    assert until(lambda: http.get(player).json().get("matches")) == 1


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        pytest.param(b" " * (8 * 2**20 + 1), "body_bytes", id="plain"),
        pytest.param(gzip.compress(b" " * 2**26), "body_bytes", id="gzip"),
        pytest.param(b"{}\n" * 10_001, "events_per_request", id="events"),
    ],
)
def test_a_request_past_a_limit_is_refused_by_name(http, body, limit):
    for content in (body, iter([body])):  # with a length, and chunked without one
        response = http.post("/v1/events", content=content)
        assert (response.status_code, limit in response.json()["reason"]) == (413, True)


def test_damaged_gzip_is_a_bad_request(http):
    assert http.post("/v1/events", content=gzip.compress(b"{}" * 100)[:-12]).status_code == 400


@pytest.mark.parametrize(
    ("method", "path", "scope"),
    [
        ("POST", "/v1/events", "ingest"),
        ("POST", "/v1/matches/nobody/end", "ingest"),
        ("DELETE", "/v1/players/nobody", "admin"),
        ("GET", "/v1/matches/nobody/stream", "read"),
        ("GET", "/v1/alerts", "read"),
        ("GET", "/v1/matches", "read"),
        ("POST", "/v1/players/lookup", "read"),
        ("GET", "/dashboard/health", "read"),
        ("GET", "/", "read"),
    ],
)
def test_a_route_needs_a_key_of_its_scope(url, keys, method, path, scope):
    def status(**options):
        with httpx.stream(method, url + path, **options) as response:
            return response.status_code

    assert status() == status(headers={"Authorization": "Bearer wrong"}) == 401
    for held, key in keys.items():
        assert (status(headers={"X-API-Key": key}) == 403) == (held not in (scope, "admin"))
    assert status(auth=("anyone", keys[scope])) not in (401, 403)


def test_the_probes_and_metrics_need_no_key(url):
    assert [httpx.get(url + path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3


def test_the_client_sends_follows_and_ends(url, keys, match):
    match = f"../{match}"
    with Client(url, key=keys["admin"], batch_size=7) as client:
        rejections = [r for event in [*march("wedge", match_id=match), {"score": 1}] for r in client.send(event)]
        rejections += client.end(match)
        events = list(islice(client.follow(match), 4))
        assert client.lookup(["nobody"]) == {"nobody": None}

    assert [rejection.event for rejection in rejections] == [{"score": 1}]
    assert [event.get("label") or event["state"] for event in events] == ["none", "wedge", "firing", "cleared"]


def test_send_takes_a_file_to_a_gateway(http, url, keys, match):
    done = squadsense("send", "-", "--gateway", url, "--key", keys["ingest"], input=as_lines([result(match)]) + b"?\n")
    assert (done.returncode, b"Sent 1 events" in done.stderr, b"line 2" in done.stderr) == (0, True, True)
    assert events_of(http, match, 1)[0]["type"] == "style"


def test_send_says_how_to_give_a_key(url, match):
    done = squadsense("send", "-", "--gateway", url, input=as_lines([result(match)]))
    assert (done.returncode, b"Give --key" in done.stderr) == (1, True)
