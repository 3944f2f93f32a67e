"""The Matches view and the review in Chromium, and the routes that they read."""

import re

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect

from squadsense.archive.review import review_season
from squadsense.archive.storage import Archive
from squadsense.gateway.pages import season_page
from tests.game import ambush, end, of_type, replay, result, skirmish, squadsense
from tests.streams.gateway.browser.conftest import INKED, picture

KEYS = {"SQUADSENSE_KEYS__READ": "read-key-0123456789", "SQUADSENSE_KEYS__ADMIN": "admin-key-0123456789"}
READ, ADMIN = KEYS.values()
MARK = {"match_id": "m1", "team": "red", "squad_id": "bravo", "kind": "formation", "start_ts": 5, "end_ts": 9}
DIAMOND = [(0, 0), (-6, -6), (6, -6), (0, -12), (0, -6)]
ABREAST = [(4 * n, 0) for n in range(-2, 3)]
MARKUP = '</script><img src=x onerror="alert(1)">'
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
IS_GREEN = """map => {
    const [red, green] = map.getContext('2d').getImageData(5, map.height / 2, 1, 1).data;
    return green > 100 && red < 50;
}"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return tmp_path_factory.mktemp("archive")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    Image.new("RGB", (8, 8), "lime").save(folder / "metro.png")
    (folder / "maps.toml").write_text(f"[maps.metro]\npicture = '{folder}/metro.png'\nbounds = [-900, -900, 900, 900]")
    return folder / "maps.toml"


@pytest.fixture(scope="module")
def server(embedded, send, march, archive, config):
    server = embedded("serve", "--tactics", "on", "--archive", str(archive), "--config", str(config), **KEYS)
    long = march("..", "alpha", team="green", seconds=(0, 900))
    drill = march("drill", "alpha", seconds=(0, 40), slots=DIAMOND)
    turn = march("turn", "alpha", seconds=(0, 20)) + march("turn", "alpha", seconds=(21, 40), slots=ABREAST)
    battle = [*skirmish("battle"), result("battle", "r3"), end("battle", winner="blue")]
    battle[2]["units"][3]["name"] = MARKUP
    events = [*ambush(), end(winner="blue"), *battle, *long, end(".."), *drill, end("drill"), *turn, end("turn")]
    send(server, events, headers={"X-API-Key": ADMIN})
    server.wait_until(lambda: len(ask(server, "v1/history/matches").json().get("matches", ())) == 5)
    server.wait_until(lambda: ask(server, "v1/history/matches/battle/review").json().get("map"))
    return server


def ask(server, path, **query):
    return httpx.get(f"{server.url}/{path}", params=query, headers={"X-API-Key": READ}, timeout=90)


@pytest.fixture
def visit(server, new_page):
    credentials = {"username": "", "password": READ}
    return lambda address, **options: new_page(f"{server.url}/#{address}", http_credentials=credentials, **options)


def test_the_routes_give_past_matches_and_one_with_its_spells_or_its_review(server):
    winners = {match["match_id"]: match["winner"] for match in ask(server, "v1/history/matches").json()["matches"]}
    assert winners == {"m1": "blue", "battle": "blue", "..": None, "drill": None, "turn": None}
    match = ask(server, "v1/history/matches/m1").json()
    assert [spell["phase"] for spell in match["tactics"] if spell["team"] == "blue"] == ["set", "sprung"]
    assert match["kills"] == [{"round": None, "ts": 42, "attacker": "b4", "victim": "r0"}]
    review = ask(server, "v1/history/matches/m1/review").json()
    assert review["players"][0].items() >= {"id": "b4", "team": "blue", "squad_id": "alpha", "kills": 1}.items()
    assert [(fight["type"], fight["phase"]) for fight in review["fights"]] == [("fight", "ended")]
    assert [ask(server, f"v1/history/matches/m9{part}").status_code for part in ("", "/review")] == [404, 404]


@pytest.mark.parametrize(
    ("key", "wrong", "status"),
    [(READ, {}, 403), (ADMIN, {"label": "flank"}, 422), (ADMIN, {"end_ts": 5}, 422), (ADMIN, {"squad_id": "x"}, 422)],
)
def test_a_mark_needs_an_admin_key_a_real_label_and_a_real_stretch(server, key, wrong, status):
    mark = MARK | {"label": "line"} | wrong
    assert httpx.post(f"{server.url}/v1/history/marks", json=mark, headers={"X-API-Key": key}).status_code == status


def test_a_mark_is_cut_to_its_squads_time_stored_once_and_taken_back_by_an_admin(server):
    url, mark = f"{server.url}/v1/history/marks", MARK | {"label": "line", "start_ts": -500, "end_ts": 99999}
    first, again = (httpx.post(url, json=mark, headers={"X-API-Key": ADMIN}).json() for _ in range(2))
    assert ask(server, "v1/history/matches/m1").json()["marks"] == [first] == [again]
    assert (first["start_ts"], first["end_ts"]) == (0, 54.5)
    answers = [httpx.delete(f"{url}/{first['id']}", headers={"X-API-Key": key}) for key in (READ, ADMIN, ADMIN)]
    assert [answer.status_code for answer in answers] == [403, 204, 404]
    assert ask(server, "v1/history/matches/m1").json()["marks"] == []


@pytest.mark.parametrize("place", ["dashboard", "file"])
def test_the_review_tells_the_story_and_opens_the_playback(server, visit, new_page, archive, config, tmp_path, place):
    if place == "file":
        done = squadsense("matches", "review", archive, "battle", "-o", tmp_path / "review.html", "--config", config)
        assert done.returncode == 0, done.stderr.decode()
        page = new_page((tmp_path / "review.html").as_uri(), **PHONE)
    else:
        page = visit("matches?match=battle")
    story = [
        re.compile("Match review · metro · 1:00"),
        "blue won after 1:00. 15 players took part.",
        "It cost 6 lives: 1 of 9 for blue and 5 of 6 for red. Of those, 1 was a team kill.",
        "The turning point came at 0:45: within 0:05, red lost 3 and blue nobody.",
        "The deadliest fight began at 0:20. blue alpha struck first at red bravo, killed 2 and lost nobody.",
        "Ada <b> had the most kills, with 3.",
    ]
    expect(page.locator(".story p")).to_have_text(story)
    expect(page.locator(".fight").first).to_contain_text(re.compile("alphaWon0 loststruck firstline.*2 lostcolumn"))
    server.wait_until(lambda: page.locator("#deaths").evaluate(IS_GREEN))

    players = page.get_by_role("table", name="Players")
    players.get_by_role("button", name="Team kills").click()
    expect(players.locator("td").first).to_have_text(MARKUP)
    expect(players.locator("tr", has_text="b0")).to_contain_text(re.compile(r"(6[5-9]|7[0-5])%"))
    expect(page.locator("main img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.locator(".fight").first.click()
    expect(page.locator("#clock")).to_have_text("0:17 / 1:00")
    expect(page.locator("#replay-map")).to_have_attribute("aria-busy", "false")
    expect(page.locator(".moments .kill").nth(2)).to_contain_text("Ada <b> killed r2blue charlie → red bravo · 108 m")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.go_back()
    expect(players.locator("td").first).to_have_text(MARKUP)


def test_on_a_phone_a_link_scrolls_to_its_squad_among_many(server, visit, send, march):
    """One squad is its whole team, as in Counter-Strike."""
    squads = [march("many", name, team="zulu", seconds=(0, 1)) for name in (*map(str, range(30)), "zulu")]
    send(server, [*(tick for ticks in squads for tick in ticks), end("many")], headers={"X-API-Key": ADMIN})
    page = visit('matches?match=many&t=1&squad=["zulu","zulu"]', **PHONE)
    chosen = page.locator(".squad[aria-pressed=true]")
    expect(chosen.locator(".name")).to_have_text("zulu")
    page.locator("#replay .axis").evaluate("axis => axis.scrollIntoView(false)")
    expect(chosen).to_be_in_viewport(ratio=0.9)


def test_a_season_is_one_file_too(server, new_page, archive, tmp_path):
    assert squadsense("matches", "report", archive, "--team", "red", "-o", tmp_path / "red.html").returncode == 0
    page = new_page((tmp_path / "red.html").as_uri(), **PHONE)
    expect(page.locator(".story")).to_contain_text("red played 2 matches, won 0 and lost 2.Of 3 fights, they won 0")
    expect(page.locator(".split li", has_text="were struck first")).to_contain_text("0–3")  # noqa: RUF001
    expect(page.get_by_role("table", name="Matches").locator("tbody tr")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_two_sides_squads_of_one_name_each_have_their_own_fights(server, send, new_page, archive, tmp_path):
    events = [each | {"squad_id": "twin"} if "units" in each else each for each in skirmish("twins", kills=2)]
    events = [each for each in events if each.get("units", [{"id": ""}])[0]["id"] != "c0"]
    send(server, [*events, end("twins", winner="blue")], headers={"X-API-Key": ADMIN})
    server.wait_until(lambda: ask(server, "v1/history/matches/twins").is_success)
    (tmp_path / "twin.html").write_text(season_page(review_season(Archive(str(archive)), None, "twin", None)), "utf-8")
    page = new_page((tmp_path / "twin.html").as_uri())
    expect(page.locator(".story")).to_contain_text("That counts 1 match again")
    expect(page.locator("tbody tr")).to_have_text(["twinswon20010blue", "twinslost02001red"])


def test_a_search_leads_to_a_match_whose_kill_can_be_jumped_to_and_linked(server, visit):
    page = visit("matches")
    page.get_by_role("searchbox").fill("M1")
    expect(page.locator("#past-matches a")).to_have_text(["m1"])
    page.locator("#past-matches a").click()
    page.get_by_role("link", name="Playback").click()
    expect(page.locator("#rounds")).to_have_text("Won by blue")
    expect(page.locator("#replay-key")).to_contain_text(re.compile("ambush.*1 kill"))

    page.get_by_role("button", name="b4 killed r0").click()
    expect(page).to_have_url(re.compile("t=39.*bravo"))
    linked = visit(page.url.partition("#")[2])
    expect(linked.locator("#clock")).to_contain_text("0:39 /")
    expect(linked.locator(".squad[aria-pressed=true]")).to_contain_text("red bravo")
    expect(linked.locator(".moments [aria-current]")).to_contain_text("b4 killed r0")
    expect(linked.locator("#why")).to_contain_text(re.compile("blue alpha is .* red bravo.*5 people had kept still"))

    linked.get_by_label("Speed").select_option("16")
    linked.get_by_role("button", name="Play").click()
    expect(linked.locator("#clock")).to_have_text(re.compile(r"(0:5\d) / \1"))
    expect(linked.get_by_role("button", name="Play")).to_be_visible()


def test_the_map_pans_and_zooms_by_mouse_keyboard_and_touch(server, visit):
    page = visit("matches?match=m1&t=10", has_touch=True)
    canvas, fingers = page.locator("#replay-map"), page.context.new_cdp_session(page)
    server.wait_until(lambda: canvas.evaluate(INKED))
    expect(page.get_by_label("Legend")).to_have_text("bluered")

    def drag():
        page.mouse.down()
        page.mouse.move(350, 260)
        page.mouse.up()

    def pinch():
        for kind, apart in (("touchStart", 20), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0)):
            points = [{"id": n, "x": 400 + apart * side, "y": 250} for n, side in enumerate((-1, 1)) if apart]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    page.mouse.move(300, 250)
    for gesture in (
        drag,
        lambda: page.mouse.wheel(0, -200),
        lambda: canvas.press("ArrowLeft"),
        lambda: canvas.press("-"),
        pinch,
    ):
        before = picture(canvas)
        gesture()
        server.wait_until(lambda before=before: picture(canvas) != before, seconds=20)


def test_a_long_match_is_scrubbed_without_being_loaded_whole_and_its_timeline_zooms(visit):
    page, windows = visit("matches"), []
    page.on("request", lambda request: "dashboard/window" in request.url and windows.append(request.url))
    page.locator("#past-matches").get_by_role("link", name="..").click()
    page.get_by_role("link", name="Playback").click()
    expect(page.locator("#clock")).to_have_text("0:00 / 15:00")
    page.get_by_label("Time", exact=True).fill("800")
    expect(page.locator("#clock")).to_have_text("13:20 / 15:00")
    expect(page.locator("#replay-map")).to_have_attribute("aria-busy", "false")
    assert 2 <= len(windows) <= 6

    page.get_by_label("Zoom the timeline in").dblclick()
    expect(page.locator("#replay .axis span")).to_have_text(["12:30", "12:55", "13:20", "13:45", "14:10"])
    page.route("**/dashboard/window?*", lambda route: route.fulfill(status=503, json={"reason": "S3 is away."}))
    page.get_by_label("Time", exact=True).fill("300")
    expect(page.locator("#replay .axis span").nth(2)).to_have_text("5:00")
    expect(page.locator("#replay-note")).to_contain_text("could not be fetched. S3 is away.")
    page.unroute_all()
    expect(page.locator("#replay-note")).to_be_hidden()


def test_a_correction_follows_the_clock_outlasts_a_reload_and_can_be_taken_back(server, new_page):
    page = new_page(f"{server.url}/#matches?match=turn&t=35", http_credentials={"username": "", "password": ADMIN})
    label, row = page.get_by_label("The right label"), page.locator("#replay .squad .now")
    row.click()
    expect(label).to_have_value("line")
    page.get_by_label("Time", exact=True).fill("15")
    expect(label).to_have_value("column")
    start = page.get_by_label("From", exact=True)
    expect(start).to_have_value(re.compile(r"0:0\d"))

    start.fill("-500")
    page.get_by_role("button", name="Mark", exact=True).click()
    expect(page.locator("#mark-status")).to_have_text("Give two times in order, from 0:00 to 0:40.")
    start.fill("0:10")
    label.select_option("arrow")
    page.get_by_role("button", name="Mark", exact=True).dblclick()
    expect(page.locator("#marks li")).to_have_count(1)
    match = ask(server, "v1/history/matches/turn").json()
    (mark,) = match["marks"]
    next_spell = next(spell["start_ts"] for spell in match["formations"] if spell["start_ts"] > 15)
    assert (mark["start_ts"], mark["end_ts"]) == (10, pytest.approx(next_spell - 0.001))

    expect(page).to_have_url(re.compile("t=15&squad"))
    page.reload()
    expect(row).to_contain_text("arrow")
    expect(label).to_have_value("arrow")
    page.get_by_role("button", name="Take back").click()
    expect(row).to_contain_text("column")
    assert ask(server, "v1/history/matches/turn").json()["marks"] == []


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
