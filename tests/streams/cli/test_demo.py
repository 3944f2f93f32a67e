import json
import re
import subprocess
import sys
import time
from itertools import islice

import httpx
import orjson

from deploy.local.services import Squadsense, free_port
from squadsense.cli import demo
from squadsense.runtime.topics import Topics
from squadsense.settings import Settings
from squadsense.store.connection import memory_store
from squadsense.store.players import read_catalogue, read_model, store_styles
from squadsense_models.styles import StyleConfig, simulate_results

TOPICS = Topics.under("game")


def test_the_address_comes_first_and_then_a_game_with_strays_styles_and_an_ambush_yet_to_be_sprung(tmp_path, request):
    server = Squadsense(tmp_path, "demo", free_port(), ["demo"], {})
    request.addfinalizer(lambda: server.stop(grace_s=0))
    server.start()
    server.wait_until(lambda: f"The dashboard is at {server.url}" in server.log.read_text())
    assert "The demo is starting" in httpx.get(server.url, timeout=60).raise_for_status().text
    server.wait()

    def get(path):
        return httpx.get(server.url + path, timeout=60).raise_for_status().json()

    def tactics():
        return [event["phase"] for event in get("/v1/matches/skirmish-1/events")["events"] if event["type"] == "tactic"]

    server.wait_until(tactics)
    assert tactics() == ["set"]
    server.wait_until(lambda: [alert for alert in get("/v1/alerts")["events"] if alert["rule"] == "out_of_position"])
    assert len(get("/v1/styles")["styles"]) >= 3
    assert get("/v1/players/p0")["style_name"]
    squads = "/v1/matches/harbour-1/squads"
    first = get(squads)["squads"]
    assert len(first) == demo.SQUADS
    server.wait_until(lambda: get(squads)["squads"][0]["units"] != first[0]["units"])
    assert not [alert for alert in get("/v1/alerts")["events"] if alert["rule"] == "new_style"]

    server.wait_until(
        lambda: re.search(r"^harbour-1 .* (wedge|line|column|arrow) +\d+%$", server.log.read_text(), re.M)
    )
    assert re.search(r"^style +\d+ players  \w", server.log.read_text(), re.M)


def test_a_recording_plays_in_place_of_the_simulation(embedded, tmp_path):
    units = [{"id": n, "x": 0, "z": 4 * n} for n in range(4)]
    tick = {"match_id": "taped", "squad_id": "alpha", "ts": 0, "units": units}
    recording = tmp_path / "match.jsonl"
    recording.write_text(f"{json.dumps(tick)}\nnot JSON\n")

    server = embedded("demo", str(recording))
    server.wait_until(lambda: re.search(r"^taped .* alpha", server.log.read_text(), re.M))
    assert httpx.get(f"{server.url}/v1/matches").json()["match_ids"] == ["taped"]
    assert httpx.get(f"{server.url}/v1/styles").json()["styles"] == []
    assert len(httpx.get(f"{server.url}/dashboard/health").json()["rejected"]) == 1


def test_it_stops_by_itself_when_given_seconds(tmp_path):
    recording = tmp_path / "result.jsonl"
    recording.write_text('{"match_id": "m", "player_id": "p", "ts": 0, "score": 1}')
    command = [sys.executable, "-m", "squadsense", "demo", recording, "--port=0", "--seconds=0"]
    assert "The dashboard is at" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_past_is_stored_but_never_over_styles_that_exist(monkeypatch):
    def learn_past(players):
        for name, value in {"PLAYERS": players, "PAST_RESULTS": 300, "LATER_RESULTS": 0}.items():
            monkeypatch.setattr(demo, name, value)
        return demo.simulate_season(StyleConfig())[0]

    store, now, first, second = memory_store("game"), time.time(), learn_past(10), learn_past(20)
    assert store_styles(store, first)
    _, tag = read_catalogue(store)

    assert not store_styles(store, second)
    assert read_catalogue(store)[1] == tag
    model = read_model(store, Settings())
    assert len(model.players) == 10
    assert now - demo.PAST_S < model.history()[0].ts < now


def test_a_match_ends_on_time_and_the_next_begins(monkeypatch):
    monkeypatch.setattr(demo, "ARENAS", {"pit": demo.HEAD_START_S + 2})
    schedule = list(islice(demo.schedule_matches(demo.patrols("pit"), TOPICS), 2 * demo.HZ + 3))
    dues = [due for due, _ in schedule]
    assert dues == sorted(dues)
    ends = [(due, last.key) for due, (*_, last) in schedule[1:] if b'"type":"end"' in last.value]
    assert ends == [(1.9, b"pit-1"), (1.9, b"pit-2")]
    assert schedule[-1][1][0].key == b"pit-2"


def test_results_go_on_for_ever_without_a_repeat_or_a_new_player():
    results = simulate_results(players=4, results=10).results
    sent = [orjson.loads(message.value) for _, (message,) in islice(demo.schedule_results(results, TOPICS), 50)]
    assert len({(result["match_id"], result["player_id"]) for result in sent}) == 50
    assert len({result["player_id"] for result in sent}) == 4
