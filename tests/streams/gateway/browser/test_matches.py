"""The Matches view in Chromium, and the routes that it reads."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.game import ambush, end, of_type, replay, squadsense
from tests.streams.gateway.browser.conftest import INKED

KEYS = {"SQUADSENSE_KEYS__READ": "read-key-0123456789", "SQUADSENSE_KEYS__ADMIN": "admin-key-0123456789"}
READ, ADMIN = KEYS.values()
MARK = {"match_id": "m1", "team": "red", "squad_id": "bravo", "kind": "formation", "start_ts": 5, "end_ts": 9}
DIAMOND = [(0, 0), (-6, -6), (6, -6), (0, -12), (0, -6)]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return tmp_path_factory.mktemp("archive")


@pytest.fixture(scope="module")
def server(embedded, send, march, archive):
    server = embedded("serve", "--tactics", "on", "--archive", str(archive), **KEYS)
    long = march("..", "alpha", team="green", seconds=(0, 900))
    drill = march("drill", "alpha", seconds=(0, 40), slots=DIAMOND)
    events = [*ambush(), end(winner="blue"), *long, end(".."), *drill, end("drill")]
    send(server, events, headers={"X-API-Key": ADMIN})
    positions = {"match_id": "drill", "round": 0, "start": 39, "end": 41}
    server.wait_until(lambda: ask(server, "dashboard/window", **positions).json().get("units"))
    return server


def ask(server, path, **query):
    return httpx.get(f"{server.url}/{path}", params=query, headers={"X-API-Key": READ}, timeout=90)


@pytest.fixture
def visit(server, new_page):
    return lambda address: new_page(f"{server.url}/#{address}", http_credentials={"username": "", "password": READ})


def test_the_routes_give_past_matches_and_one_with_its_spells(server):
    matches = ask(server, "v1/history/matches").json()["matches"]
    assert {match["match_id"]: match["winner"] for match in matches} == {"m1": "blue", "..": None, "drill": None}
    match = ask(server, "v1/history/matches/m1").json()
    assert [spell["phase"] for spell in match["tactics"] if spell["team"] == "blue"] == ["set", "sprung"]
    assert match["kills"] == [{"round": None, "ts": 42, "attacker": "b4", "victim": "r0"}]
    assert ask(server, "v1/history/matches/m9").status_code == 404


@pytest.mark.parametrize(
    ("key", "wrong", "status"),
    [(READ, {}, 403), (ADMIN, {"label": "flank"}, 422), (ADMIN, {"end_ts": 5}, 422), (ADMIN, {"squad_id": "x"}, 422)],
)
def test_a_mark_needs_an_admin_key_a_real_label_and_a_real_stretch(server, key, wrong, status):
    mark = MARK | {"label": "line"} | wrong
    assert httpx.post(f"{server.url}/v1/history/marks", json=mark, headers={"X-API-Key": key}).status_code == status


def test_a_search_leads_to_a_match_whose_kill_can_be_jumped_to_and_linked(server, visit):
    page = visit("matches")
    page.get_by_role("searchbox").fill("RED")
    expect(page.locator("#past-matches a")).to_have_text(["m1"])
    page.locator("#past-matches a").click()
    expect(page.locator("#rounds")).to_have_text("Won by blue")
    expect(page.locator("#replay-key")).to_contain_text(re.compile("ambush.*1 kill"))

    page.get_by_role("button", name="b4 killed r0").click()
    expect(page).to_have_url(re.compile("t=39.*bravo"))
    linked = visit(page.url.partition("#")[2])
    expect(linked.locator("#clock")).to_contain_text("0:39 /")
    expect(linked.locator(".squad[aria-pressed=true]")).to_contain_text("red bravo")
    server.wait_until(lambda: linked.locator("#replay-map").evaluate(INKED))

    linked.get_by_label("Speed").select_option("16")
    linked.get_by_role("button", name="Play").click()
    expect(linked.locator("#clock")).to_have_text(re.compile(r"(0:5\d) / \1"))
    expect(linked.get_by_role("button", name="Play")).to_be_visible()


def test_a_long_match_is_scrubbed_without_being_loaded_whole(visit):
    page, windows = visit("matches"), []
    page.on("request", lambda request: "dashboard/window" in request.url and windows.append(request.url))
    page.locator("#past-matches").get_by_role("link", name="..").click()
    expect(page.locator("#clock")).to_have_text("0:00 / 15:00")
    page.get_by_label("Time", exact=True).fill("800")
    expect(page.locator("#clock")).to_have_text("13:20 / 15:00")
    expect(page.locator("#replay-map")).to_have_attribute("aria-busy", "false")
    assert 2 <= len(windows) <= 6


def test_a_wrong_label_is_corrected_and_a_new_model_gets_it_right(visit, archive, march, tmp_path):
    """This studio calls its diamond a wedge."""
    pytest.importorskip("torch")

    def label_by(*flags):
        wider = [(1.2 * x + 100, 1.2 * z) for x, z in DIAMOND]
        return of_type("formation", replay(march("next", "bravo", seconds=(0, 10), slots=wider), *flags))[-1]["label"]

    wrong = label_by()
    assert wrong != "wedge"
    page = visit("matches")
    page.locator("#doubts tr", has_text="alpha in drill").get_by_role("link", name=wrong).first.click()
    expect(page.get_by_label("The right label")).to_have_value(wrong)
    page.get_by_label("The right label").select_option("wedge")
    page.get_by_role("button", name="Mark", exact=True).click()
    expect(page.locator("#mark-status")).to_have_text("Marking needs an admin key.")
    page.get_by_label("Admin key").fill(ADMIN)
    page.get_by_role("button", name="Mark", exact=True).click()
    expect(page.locator(".mark")).to_have_text("marked wedge")

    done = squadsense("formations", "adapt", archive, "--out", tmp_path, "--steps", 40, "--sessions", 0, "--threads", 1)
    assert done.returncode == 0, done.stderr.decode()
    assert label_by("--model", tmp_path) == "wedge"
