"""The page in Chromium, on a gateway that holds a small game."""

import json
import re
from urllib.parse import urlencode

import httpx
import pytest
from playwright.sync_api import expect

from squadsense.events import encode
from squadsense_models.styles import simulate_results
from tests.game import ambush, skirmish
from tests.streams.gateway.browser.conftest import INKED, picture

MARKUP = '<img src=x onerror="alert(1)">/&?#%'
HUDDLE = [(0, 0), (1.2, 0.3), (-1, 0.6), (0.3, -1.1), (-0.6, -0.8), (0.4, 1.2)]
ABREAST = [(4 * n, 0) for n in range(-2, 3)]
READY = {"live": ".squad", "styles": ".style", "players": ".box", "health": ".worker"}


@pytest.fixture(scope="module")
def server(embedded, send, march):
    server = embedded("serve", SQUADSENSE_IDLE_S="3600")
    results = [json.loads(encode(r)) for r in simulate_results(players=30, results=600, styles=2, strength=2).results]
    results = [
        result | {"won": n % 2, "name": f"Ann {MARKUP} {result['player_id']}"} for n, result in enumerate(results)
    ]
    last = [{**result, "player_id": MARKUP, "match_id": str(n), "map": MARKUP} for n, result in enumerate(results[-9:])]
    send(server, results + last)
    send(server, march("patrol", "file") + march("patrol", "huddle", team="red", seconds=(0, 15), slots=HUDDLE))
    send(server, march(MARKUP, MARKUP, team=MARKUP, seconds=(0, 15), slots=HUDDLE))
    server.wait_until(
        lambda: (
            httpx.get(f"{server.url}/dashboard/players?containing=<img", timeout=90).json()["player_ids"][:1]
            == [MARKUP]
        )
    )
    return server


@pytest.fixture
def visit(server, new_page):
    return lambda view, viewport=None, **query: new_page(
        f"{server.url}/#{view}?{urlencode(query)}", **({"viewport": viewport} if viewport else {})
    )


@pytest.fixture
def watch(visit):
    """Opens a match as if its squads had just been heard. Sent all at once, they would soon count as silent."""
    pages = []

    def just_heard(route):
        view = route.fetch().json()
        route.fulfill(json=view | {"silent_s": [0] * len(view["squads"])})

    def open_(match_id):
        pages.append(page := visit("live", match=match_id))
        page.route("**/dashboard/live?*", just_heard)
        return page

    yield open_
    for page in pages:
        page.unroute_all(behavior="ignoreErrors")


def test_a_match_shows_its_labels_raster_and_alerts(watch):
    page = watch("patrol")
    expect(page.locator(".squad")).to_have_text([re.compile(r"blue filecolumn\d+%"), re.compile(r"red huddlecluster")])
    expect(page.locator(".reading")).to_contain_text("blue file")
    expect(page.get_by_role("img", name="Raster: units")).to_be_visible()
    expect(page.locator(".feed li")).to_have_text([re.compile("Squad huddle has held its cluster.*warning")])
    page.get_by_label("All matches").check()
    expect(page.locator(".feed")).to_contain_text(f"Squad {MARKUP} has held")


def test_the_map_and_timeline_follow_a_squad_until_its_match_ends(server, visit, send, march):
    page = visit("live", match="drill")
    expect(page.locator("#map-note")).to_contain_text("no live squads")
    send(server, march("drill", "alpha", seconds=(0, 10)))
    expect(page.locator(".squad .formation")).to_have_text("column")
    server.wait_until(lambda: page.locator("#map").evaluate(INKED))
    before = picture(page.locator("#map"))

    send(server, march("drill", "alpha", seconds=(11, 30), slots=ABREAST))
    expect(page.locator(".spell").last).to_have_text("line")
    expect(page.locator(".spell").filter(has_text="column")).to_be_visible()
    server.wait_until(lambda: picture(page.locator("#map")) != before)

    httpx.post(f"{server.url}/v1/matches/drill/end").raise_for_status()
    expect(page.locator("#map-note")).to_be_visible()
    server.wait_until(lambda: not page.locator("#map").evaluate(INKED))


def test_the_keyboard_picks_a_match_and_a_squad_and_keeps_its_place(visit):
    page = visit("live", match=MARKUP)

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reached {target}")

    tab_to(page.get_by_role("link", name="patrol"))
    huddle = page.get_by_role("button", name="red huddle")
    tab_to(huddle)
    expect(page.locator(".reading")).to_contain_text("red huddle")
    expect(huddle).to_have_attribute("aria-pressed", "true")
    expect(huddle).to_be_focused()


def test_a_squad_that_has_stopped_sending_is_dimmed_and_keeps_its_history(server, visit, send, march):
    send(server, march("hush", "alpha", seconds=(0, 10)))
    row = visit("live", match="hush").locator(".squad")
    expect(row).to_contain_text("silent")
    expect(row.page.locator(".reading")).to_have_text(
        re.compile(r"blue alphasilentLast heard from \S+ ago, when.*column\.$")
    )
    httpx.post(f"{server.url}/v1/matches/hush/end").raise_for_status()
    expect(row).to_contain_text("gone")
    expect(row.locator(".spell").last).to_have_text("column")


def test_the_chosen_squad_and_following_it_outlast_a_look_at_health(visit):
    page = visit("live", match="patrol")
    page.get_by_role("button", name="red huddle").click()
    page.get_by_label("Follow squad").check()
    for go_back in (page.go_back, page.get_by_role("link", name="Live", exact=True).click):
        page.get_by_role("link", name="Health").click()
        go_back()
        expect(page).to_have_url(re.compile("patrol.*huddle.*follow=1"))
        expect(page.get_by_role("button", name="red huddle")).to_have_attribute("aria-pressed", "true")
        expect(page.get_by_label("Follow squad")).to_be_checked()


def test_a_match_that_is_not_listed_is_opened_by_its_id(visit):
    page = visit("health")
    page.route("**/v1/matches?*", lambda route: route.fulfill(json={"match_ids": list(map(str, range(50)))}))
    page.get_by_role("link", name="Live", exact=True).click()
    page.get_by_label("Match id").fill("patrol")
    page.get_by_label("Match id").press("Enter")
    expect(page.locator("#map-title")).to_have_text("patrol")


def test_a_ring_keeps_pace_with_its_unit_as_that_glides(server, visit):
    squad = httpx.get(f"{server.url}/dashboard/live?match_id=patrol").json()["squads"][0]
    squad |= {"units": [{"id": "u0", "x": 0, "z": 0}], "slots": [{"id": "u0", "x": 1, "z": 2}]}
    later = {"ts": squad["ts"] + 1, "units": [{"id": "u0", "x": 0, "z": 10}], "slots": [{"id": "u0", "x": 1, "z": 12}]}
    page, views = visit("health"), [{"squads": [each], "silent_s": [0], "fire": []} for each in (squad, squad | later)]
    page.route("**/dashboard/live?*", lambda route: route.fulfill(json=views.pop(0)))
    drawn = page.evaluate("""async () => {
        const match = new (await import("./dashboard/static/live/match.js")).Match("patrol");
        for (const now of [0, 1000]) {
            performance.now = () => now;
            await match.readSquads(new AbortController().signal);
        }
        const units = [1000, 1500, 2000].map((now) => match.sceneAt(now).squads[0].units[0]);
        return units.map(({ trail, slot }) => [trail.at(-1).z, slot.z]);
    }""")
    assert drawn == [[0, 2], [5, 7], [10, 12]]


def test_a_stray_is_named_and_an_order_that_is_not_kept_says_so(server, watch, send, march):
    ticks = [event for event in skirmish("stray") if event["ts"] < 15]
    for unit in (unit for tick in ticks for unit in tick["units"] if unit["id"] == "b0"):
        unit["name"] = MARKUP
    send(server, ticks + [tick | {"order": "line"} for tick in march("stray", "late", team="grey", seconds=(0, 14))])
    page = watch("stray")
    page.get_by_role("button", name="red bravo").click()
    expect(page.get_by_label("Legend")).to_contain_text("out of position")
    page.get_by_role("button", name="blue alpha").click()
    expect(page.locator(".reading")).to_contain_text(f"Out of position: {MARKUP} (")
    expect(page.locator(".feed")).to_contain_text(f"{MARKUP} of squad alpha is")
    page.get_by_role("button", name="grey late").click()
    expect(page.locator(".reading")).to_contain_text(
        re.compile(r"column.*Ordered into line\. \d+% are in their slots for that")
    )

    httpx.delete(f"{server.url}/v1/players/b0").raise_for_status()
    server.wait_until(lambda: httpx.get(f"{server.url}/dashboard/names?match_id=stray").json() == {"b4": "Ada <b>"})


def test_a_tactic_is_explained_to_its_victim_and_blue_is_blue(server, watch, send):
    renamed = {"blue": "WEST", "red": "Axis"}
    send(
        server,
        [
            event | {"team": renamed[event["team"]]} if "team" in event else event
            for event in ambush("trap", seconds=48)
        ],
    )
    page = watch("trap")
    page.get_by_role("button", name="Axis bravo").click()
    why = r"WEST alpha is springing an ambush on Axis bravo\. Called 0:0\d ago\. 5 people had kept still for \d+ s"
    expect(page.locator(".why")).to_contain_text(re.compile(why))
    expect(page.locator(".squad", has_text="WEST").locator(".team")).to_have_css(
        "background-color", "rgb(96, 165, 250)"
    )


def test_focus_stays_on_its_match_when_another_begins_and_long_ids_are_told_apart(server, visit, send, march):
    page = visit("live", match="patrol")
    page.get_by_role("link", name="patrol").focus()
    send(server, march("a" * 80 + "-1", "alpha") + march("a" * 80 + "-2", "alpha"))
    expect(page.locator("#matches a", has_text="aaa")).to_have_text([re.compile("-1$"), re.compile("-2$")])
    expect(page.get_by_role("link", name="patrol")).to_be_focused()


def test_a_match_called_two_dots_is_drawn_and_again_after_a_very_narrow_window(server, visit, send, march):
    send(server, march("..", "alpha"))
    page = visit("live", {"width": 40, "height": 800}, match="..")
    expect(page.locator(".squad")).to_have_count(1)
    page.set_viewport_size({"width": 1280, "height": 800})
    server.wait_until(lambda: page.locator("#map").evaluate(INKED))
    expect(page.locator("#connection")).to_have_text("Connected")


def test_styles_show_their_sizes_and_every_weight(server, visit):
    page = visit("styles")
    expect(page.locator(".style").first).to_be_visible()
    styles = httpx.get(f"{server.url}/v1/styles").json()["styles"]
    expect(page.locator(".style h3")).to_have_text([style["name"] for style in styles])
    largest = page.locator(".style").first
    expect(largest.locator(".size")).to_contain_text(f"{styles[0]['size']} players")
    largest.locator("summary").click()
    expect(largest.locator(".weight:visible")).to_have_count(len(styles[0]["weights"]))
    expect(page.locator(".life.living")).to_have_count(len(styles))
    expect(page.locator("li.win").first).to_contain_text("%")
    page.get_by_label("Compare from").fill("2040-01-01")
    expect(page.locator(".moves")).to_contain_text("nothing to compare")


def test_members_are_the_styles_own_even_after_a_search_and_everyone_can_be_paged_through(server, visit):
    page = visit("players")
    expect(page.locator("#found .chip")).to_have_count(24)
    page.get_by_role("link", name="More…").click()
    expect(page.locator("#found .chip")).to_have_count(31 - 24)
    page.get_by_role("searchbox").fill("p17")
    expect(page.locator("#found .chip")).to_have_count(1)
    page.get_by_role("link", name="Styles", exact=True).click()
    page.locator(".style").last.get_by_role("link", name="members").click()
    smallest = httpx.get(f"{server.url}/v1/styles").json()["styles"][-1]["style_id"]
    members = httpx.get(f"{server.url}/v1/styles/{smallest}/players?limit=24").json()["players"]
    expect(page.locator("#found .chip")).to_have_count(len(members))
    assert [chip.get_attribute("title") for chip in page.locator("#found .chip").all()] == members


def test_a_styles_life_ends_in_a_merge_or_a_death(visit):
    history = [
        {"ts": 0, "kind": "birth", "style_id": "a", "name": "Ace"},
        {"ts": 60, "kind": "birth", "style_id": "b", "name": "Brawler", "parent_id": "a"},
        {"ts": 90, "kind": "merge", "style_id": "a", "name": "Ace", "successor_id": "b"},
        {"ts": 120, "kind": "death", "style_id": "b", "name": "Brawler"},
    ]
    page = visit("health")
    page.route("**/v1/styles?*", lambda route: route.fulfill(json={"styles": [], "history": history}))
    page.get_by_role("link", name="Styles").click()
    stories = ["Born 0:00. Merged into Brawler, 1:30.", "Born 1:00 from Ace. Died, 2:00."]
    expect(page.locator(".life.ended .quiet")).to_have_text(stories)


def test_a_search_leads_to_a_players_profile(server, visit):
    page = visit("players")
    search = page.get_by_role("searchbox")
    search.fill("nobody")
    expect(page.locator("#found")).to_contain_text("No player")
    search.press("Enter")
    expect(page.locator("#player")).to_contain_text("There is no such player")

    search.fill("17")
    expect(page.locator("#found a")).to_have_text([f"Ann {MARKUP} p17"])
    search.press("Enter")
    player = httpx.get(f"{server.url}/v1/players/p17", timeout=90).json()
    expect(page.locator(".player")).to_contain_text(f"p17{player['style_name']} · {player['matches']} matches")
    expect(page.locator(".membership").first).to_contain_text(player["style_name"])
    expect(page.locator(".stages li")).to_have_count(len(player["progression"]))
    expect(page.locator(".box").first).to_contain_text(f"overall{player['box_plots'][0]['matches']}")
    expect(page.locator("#player")).to_contain_text(player["coaching"]["summary"])


def test_health_shows_the_workers_and_why_an_event_was_rejected(server, visit, send):
    page = visit("health", {"width": 360, "height": 740})
    assert httpx.post(f"{server.url}/v1/events?profile=nonsense", json=[]).status_code == 422
    (verdict,) = send(server, [{"match_id": 'Dust, "2"', "player_id": "p", "ts": 0, "score": MARKUP}])["rejected"]
    expect(page.locator("#rejected td").first).to_contain_text(verdict["reason"])
    expect(page.locator("#rejected tbody tr").first.locator("td")).to_contain_text(["score", 'Dust, "2"', "1"])
    expect(page.locator("#rejected")).to_contain_text("A whole request was refused: query.profile")
    assert page.locator("#rejected td").first.bounding_box()["width"] > 280
    expect(page.locator("#problems")).to_contain_text("Every worker is running")
    expect(page.locator(".worker").first).to_contain_text(
        re.compile("Lag.*Latency.*Batch.*Device(cpu|cuda)Model version")
    )
    expect(page.locator("#charts canvas")).to_have_count(4)


def test_a_missing_worker_is_flagged_in_every_view(visit):
    page = visit("styles")
    page.route(
        "**/dashboard/health?*", lambda r: r.fulfill(json={"workers": [], "rejected": [], "state_lost_at": None})
    )
    page.get_by_role("link", name="Health ⚠ 2").click()
    expect(page.locator("#problems")).to_contain_text("No formations worker is reporting")


def test_a_hung_gateway_and_an_absent_redis_are_each_called_what_they_are(visit):
    page, held = visit("health"), []
    expect(page.locator("#connection")).to_have_text("Connected")
    page.route("**/dashboard/health?*", lambda route: held.append(route))
    expect(page.locator("#connection")).to_have_text("Waiting")
    held[0].fulfill(status=503, json={"reason": "Redis is away."})
    expect(page.locator("#problems")).to_contain_text("Redis is away. Nothing is known of the workers")
    expect(page.locator("#connection")).to_have_text("Interrupted")


def test_ids_and_names_from_the_game_are_shown_as_text(watch):
    page = watch(MARKUP)
    expect(page.locator("#matches [aria-current=true]")).to_have_text(MARKUP)
    expect(page.locator(".squad .name")).to_have_text(MARKUP)  # its team has the same name
    expect(page.locator(".feed")).to_contain_text(MARKUP)
    expect(page.get_by_role("img", name="Raster: units")).to_be_visible()

    page.get_by_role("link", name="Players").click()
    page.get_by_role("searchbox").fill("<img")
    page.locator("#found").get_by_title(MARKUP).click()
    expect(page.locator(".player h2")).to_contain_text(f"Ann {MARKUP} p")
    expect(page.locator(".player h2 small")).to_have_text(MARKUP)
    expect(page.locator(".boxes")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_no_view_scrolls_sideways_on_a_phone(visit):
    page = visit("live", {"width": 360, "height": 740}, match=MARKUP)
    for view, content in READY.items():
        if view != "live":
            page.get_by_role("link", name=view).click()
        expect(page.locator(content).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view


def test_a_hidden_tab_asks_for_nothing_until_it_is_shown(visit):
    page = visit("live", match="patrol")
    page.clock.install()
    page.add_init_script("""
        Object.defineProperty(document, "hidden", { value: true, writable: true });
        const realFetch = fetch;
        window.asked = 0;
        window.fetch = (...request) => (asked++, realFetch(...request));
    """)
    page.reload()
    page.clock.run_for(60_000)
    expect(page.locator("#map-note")).to_be_visible()
    expect(page.locator("#map-note")).to_have_text("Loading…")
    assert page.evaluate("asked") == 0
    page.evaluate("document.hidden = false; document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator(".squad")).to_have_count(2)


def test_an_empty_gateway_says_what_to_send_and_the_page_outlives_its_restart(embedded, new_page, send, march):
    server = embedded("serve")
    page = new_page(server.url)
    for view, words in (("Styles", "No styles yet"), ("Players", "No player to show"), ("Live", "No live matches")):
        page.get_by_role("link", name=view).click()
        expect(page.get_by_text(words, exact=True)).to_be_visible()

    server.stop(grace_s=0)
    expect(page.locator("#connection")).to_have_text("Disconnected")
    expect(page.get_by_role("alert")).to_contain_text("The gateway does not answer")

    page.get_by_role("link", name="Health").click()
    expect(page.locator("#problems")).to_contain_text("Nothing is known of the workers")
    page.get_by_role("link", name="Live").click()

    server.start()
    server.wait()
    send(server, march("after", "alpha"))
    expect(page.locator(".squad")).to_contain_text("blue alpha")
    expect(page.locator("#connection")).to_have_text("Connected")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_reader_who_gave_the_wrong_key_can_give_another_and_can_sign_out(embedded, new_page):
    read, ingest = "r" * 24, "i" * 24
    url = embedded("serve", SQUADSENSE_KEYS__READ=read, SQUADSENSE_KEYS__INGEST=ingest).url
    page, typed = new_page("about:blank", origin=url), [ingest, read]

    def sign_in(asked):
        """Answer the browser's prompt with the next key, and cancel it when there are no more."""
        answer = (
            {"response": "ProvideCredentials", "username": "me", "password": typed.pop(0)}
            if typed
            else {"response": "CancelAuth"}
        )
        prompts.send("Fetch.continueWithAuth", {"requestId": asked["requestId"], "authChallengeResponse": answer})

    prompts = page.context.new_cdp_session(page)
    prompts.on("Fetch.authRequired", sign_in)
    prompts.on(
        "Fetch.requestPaused", lambda paused: prompts.send("Fetch.continueRequest", {"requestId": paused["requestId"]})
    )
    prompts.send("Fetch.enable", {"handleAuthRequests": True, "patterns": [{"resourceType": "Document"}]})
    page.goto(url)
    expect(page.locator("body")).to_contain_text("This key lacks the read scope.")
    page.get_by_role("link", name="Sign in").click()
    expect(page.locator("#connection")).to_have_text("Connected")
    page.get_by_role("link", name="Sign out").click()
    expect(page.locator("body")).to_contain_text("You are signed out.")
    assert page.goto(url).status == 401
