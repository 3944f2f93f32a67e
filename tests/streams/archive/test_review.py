"""The scores of a match and of a season, on a game whose answers are known."""

import pytest

from squadsense.archive.reader import ArchivedMatch
from squadsense.archive.review import pack_tracks, review_match, review_season
from squadsense.archive.schema import COMBAT, FORMATIONS, POSITIONS
from squadsense.archive.storage import Archive
from squadsense.errors import UserError
from tests.game import end, march, replay, skirmish, squadsense


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    second = [*skirmish("m2", round="1"), end("m2", round="1", winner="red"), *skirmish("m2", round="2", kills=1)]
    events = [*skirmish("m1"), end("m1", winner="blue"), *second, end("m2", winner="red")]
    announced = replay(events, "--archive", folder, "--tactics", "on")
    return Archive(str(folder)), announced


@pytest.fixture(scope="module")
def review(archive):
    return review_match(ArchivedMatch(archive[0], "m1"))


def scores(rows, key):
    return {row[key]: (row["kills"], row["deaths"], row["team_kills"]) for row in rows}


def test_a_team_kill_a_suicide_and_a_fall_are_deaths_but_nobodys_kills(review):
    players = scores(review["players"], "id")
    assert [players[id_] for id_ in ("b4", "r3", "r4", "b0", "c0")] == [
        (3, 0, 0),
        (0, 1, 1),
        (0, 1, 0),
        (0, 0, 0),
        (0, 1, 0),
    ]
    assert scores(review["teams"], "team") == {"blue": (3, 1, 0), "red": (0, 5, 1)}


def test_a_kill_counts_for_the_squad_that_the_player_was_in_at_that_moment(review):
    assert scores(review["squads"], "squad_id") == {"alpha": (2, 0, 0), "charlie": (1, 1, 0), "bravo": (0, 5, 1)}
    assert [kill["attacker"]["squad_id"] for kill in review["kills"][:3]] == ["alpha", "alpha", "charlie"]


def test_someone_who_has_left_their_squad_dies_in_none(tmp_path):
    ticks, about = march("line", stop=5), {"match_id": "m1", "team": "blue"}
    alone = [about | {"type": "position", "player_id": "u0", "ts": ts, "x": 900, "z": 0} for ts in (6, 7, 8)]
    replay([*ticks, *alone, about | {"type": "combat", "kind": "kill", "ts": 8, "victim": "u0"}], "--archive", tmp_path)
    [kill] = review_match(ArchivedMatch(Archive(str(tmp_path)), "m1"))["kills"]
    assert (kill["victim"]["team"], kill["victim"]["squad_id"]) == ("blue", None)


def test_players_have_their_names_and_kills_their_places(review):
    best = review["players"][0]
    assert (best["name"], best["squad_id"], best["weapon"]) == ("Ada <b>", "alpha", "rifle")
    assert review["kills"][0]["victim"]["at"] == {"x": 0, "z": 140}
    assert review["kills"][0]["range_m"] == 100


def test_time_in_slot_is_only_for_those_under_orders(review):
    in_slot = {player["id"]: player["in_slot"] for player in review["players"]}
    assert in_slot["b0"] == pytest.approx(40 / 60, abs=0.02)
    assert (in_slot["b2"], in_slot["r0"]) == (1, None)


def test_time_in_slot_counts_lapses_that_raise_no_alert_and_goes_with_an_erased_player(tmp_path):
    ticks = [tick | {"order": "line"} for tick in march("line", stop=30)]
    for tick in ticks:
        tick["units"][0]["z"] -= 15 * (tick["ts"] % 3 >= 2)
    del ticks[-1]["units"][0]
    assert "out_of_position" not in str(replay([*ticks, end()], "--archive", tmp_path))

    def in_slot():
        players = review_match(ArchivedMatch(Archive(str(tmp_path)), "m1"))["players"]
        return {player["id"]: player["in_slot"] for player in players}

    before = in_slot()
    assert (before.pop("u0"), before["u2"]) == (pytest.approx(2 / 3, abs=0.02), 1)
    assert squadsense("matches", "erase", tmp_path, "u0").returncode == 0
    assert in_slot() == before
    assert "u0" not in str(ArchivedMatch(Archive(str(tmp_path)), "m1").spells(FORMATIONS))


def test_strength_falls_as_people_do(review):
    in_play = {row["team"]: row["in_play"] for row in review["strength"]}
    assert [(counts[0], counts[-1]) for counts in (in_play["blue"], in_play["red"])] == [(9, 8), (6, 1)]


def test_the_fights_are_the_events_that_ended_them(archive, review):
    ended = [event for event in archive[1] if event.get("phase") == "ended" and event["match_id"] == "m1"]
    assert review["fights"] == ended != []
    first = next(fight for fight in ended if fight["start_ts"] == 20)
    going_in = [row["formation"] for row in review["openings"] if row["fight_id"] == first["fight_id"]]
    assert sorted(going_in) == ["column", "line"]


def test_rounds_that_share_a_clock_keep_their_own_kills(archive):
    review = review_match(ArchivedMatch(archive[0], "m2"))
    assert [kill["round"] for kill in review["kills"]] == ["1"] * 6 + ["2"]
    assert {row["round"]: row["in_play"][-1] for row in review["strength"] if row["team"] == "red"} == {"1": 1, "2": 5}


def test_tracks_are_thinned_to_their_allowance(archive):
    match = ArchivedMatch(archive[0], "m1")
    positions = match.rows(POSITIONS)
    points = [
        sum(len(unit["steps"]) // 3 for unit in pack_tracks(positions, match.rows(COMBAT), most, 1)["units"])
        for most in (10_000, 300)
    ]
    assert points[0] == len(positions)
    assert 200 < points[1] < 330


@pytest.mark.parametrize(
    ("subject", "kills", "fights"),
    [(("BLUE", None, None), [3, 4], 5), ((None, "charlie", None), [1, 1], 2), ((None, None, "ada <b>"), [3, 4], 5)],
)
def test_a_season_has_its_matches_in_order_and_its_fights(archive, subject, kills, fights):
    season = review_season(archive[0], *subject)
    assert [(match["won"], match["kills"]) for match in season["matches"]] == list(
        zip([True, False], kills, strict=True)
    )
    assert [fight["won"] for fight in season["fights"]] == [True] * fights


def test_a_season_of_nobody_says_who_there_is(archive):
    with pytest.raises(UserError, match=r"no team green\. It has: blue, red"):
        review_season(archive[0], "green", None, None)
