"""The archive holds each match whole, and once, however it is sent."""

import shutil
from contextlib import nullcontext
from datetime import timedelta
from itertools import count, pairwise

import pytest

from squadsense.archive import index, storage, writer
from squadsense.archive.reader import ArchivedMatch, list_matches
from squadsense.archive.schema import COMBAT, POSITIONS
from squadsense.archive.storage import Archive, in_parallel
from squadsense.errors import Unavailable
from tests.game import ambush, end, march, result

MATCH = [*ambush(hz=1), end(winner="blue")]
SHOT = {"type": "combat", "kind": "shot", "match_id": "m1", "ts": 1, "attacker": "u1"}


def moved(events, metres=1, after=0):
    shift = lambda unit: unit | {"x": unit["x"] + metres}  # noqa: E731
    return [e | {"units": list(map(shift, e["units"]))} if "units" in e and e["ts"] >= after else e for e in events]


def later(events, seconds):
    return [event | {"ts": event["ts"] + seconds} if "ts" in event else event for event in events]


def winners(archive):
    return {match["match_id"]: match["winner"] for match in list_matches(Archive(str(archive)), 100)}


@pytest.fixture(scope="module")
def whole(keep, tmp_path_factory):
    keep(MATCH, folder := tmp_path_factory.mktemp("whole"))
    return folder


@pytest.fixture
def archive(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "archive")


@pytest.mark.parametrize("again", [MATCH, MATCH * 2, MATCH[:50], MATCH[61:], MATCH[70:110], MATCH[-1:], [end()]])
def test_a_match_or_a_part_that_is_sent_again_changes_no_table(keep, archive, again):
    files = lambda: {path: path.read_bytes() for path in archive.rglob("*.parquet")}  # noqa: E731
    before = files()
    keep(again, archive)
    assert files() == before


def test_what_is_exported_is_a_repeat_too(keep, contents, tmp_path):
    keep(moved(MATCH, 0.12345) + MATCH, tmp_path)
    before = contents(tmp_path)
    for match_id in ("m1", "m1~2"):
        keep(ArchivedMatch(Archive(str(tmp_path)), match_id).events(), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "parts", [(MATCH[:61], MATCH[61:]), (MATCH[61:], MATCH[:61]), (MATCH[:61], MATCH), (MATCH[:101], MATCH[50:])]
)
def test_a_match_in_parts_is_one_whole_match(keep, contents, rows, whole, tmp_path, parts):
    for part in parts:
        keep(part, tmp_path)
    found, due = contents(tmp_path), contents(whole)
    assert all(found[table] == due[table] for table in ("matches", "positions", "combat"))
    for squad in ("alpha", "bravo"):
        spells = sorted((s["start_ts"], s["end_ts"]) for s in rows(tmp_path, "formations") if s["squad_id"] == squad)
        assert (spells[0][0], spells[-1][1]) == (0, 54)
        assert all(0 <= b[0] - a[1] <= 1 for a, b in pairwise(spells))
    keep(MATCH, tmp_path)
    assert contents(tmp_path) == found


def test_ticks_that_come_again_with_their_combat_gain_their_fights_and_tactics(keep, contents, whole, tmp_path):
    keep([event for event in MATCH if "units" in event], tmp_path)
    keep(MATCH, tmp_path)
    found, due = contents(tmp_path), contents(whole)
    assert all(found[table] == due[table] != [] for table in ("positions", "combat", "fights", "tactics"))


def test_a_replay_writes_each_large_match_as_it_ends(keep, tmp_path, monkeypatch):
    monkeypatch.setattr("squadsense.stages.archive.ROWS_TO_END_ON", 0)
    keep(MATCH, tmp_path, finish=False)
    assert winners(tmp_path) == {"m1": "blue"}


def test_an_interrupted_replay_is_completed_by_the_next(keep, contents, whole, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writer.PartitionWriter, "is_full", True)
        keep(MATCH[:100], tmp_path, finish=False)
    assert (len(contents(tmp_path)["positions"]) > 0, winners(tmp_path)) == (True, {})
    keep(MATCH, tmp_path)
    assert contents(tmp_path) == contents(whole)


@pytest.mark.parametrize("moves", [1, 3, 6, 8])
def test_so_is_one_that_died_while_it_moved_its_files(keep, contents, whole, tmp_path, monkeypatch, moves):
    Archive(str(tmp_path), create=True)
    move, allowed = Archive.move, [True] * moves

    def move_or_die(*arguments):
        allowed.pop()
        move(*arguments)

    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(Archive, "move", move_or_die) or keep(MATCH, tmp_path)
    keep(MATCH, tmp_path)
    assert contents(tmp_path) == contents(whole)


@pytest.mark.parametrize("overtaken_at", [1, 2], ids=["ticks", "history"])
def test_two_who_write_one_match_at_once_keep_it_once(keep, contents, whole, tmp_path, monkeypatch, overtaken_at):
    Archive(str(tmp_path), create=True)
    publish, calls = Archive.publish, count(1)

    def publish_after_the_other(*arguments):
        if next(calls) == overtaken_at:
            keep(MATCH, tmp_path)
        return publish(*arguments)

    monkeypatch.setattr(Archive, "publish", publish_after_the_other)
    keep(MATCH, tmp_path)
    assert contents(tmp_path) == contents(whole)


@pytest.mark.parametrize("place", ["tmp_path", "bucket"])
def test_no_change_is_lost_among_writers_who_race(request, place):
    location = str(request.getfixturevalue(place))

    def add_one(archive):
        seen = {}
        total = archive.read_json("total", dict, seen).get("n", 0)
        return archive.publish([{"total": b'{"n": %d}' % (total + 1)}], seen)

    archives = [Archive(location, create=True) for _ in range(4)]
    in_parallel(lambda archive: archive.retry(lambda: add_one(archive)), archives)
    assert archives[0].read_json("total", dict) == {"n": 4}


@pytest.mark.parametrize("frozen_at", ["_seal", "move"])
def test_a_writer_that_wakes_after_its_lease_undoes_nothing(bucket, monkeypatch, frozen_at):
    frozen, other, found = Archive(bucket, create=True), Archive(bucket), []
    step = getattr(frozen, frozen_at)

    def step_after_the_other(*arguments):
        with other.lock():
            found.append(other.read_bytes("file"))
            other.write({"file": b"later"})
        step(*arguments)

    monkeypatch.setattr(storage, "LOCK_WAIT", timedelta(0))
    monkeypatch.setattr(frozen, frozen_at, step_after_the_other)
    with pytest.raises(Unavailable) if frozen_at == "_seal" else nullcontext():
        frozen.write({"file": b"stale"})
    assert (found, other.read_bytes("file")) == ([b"" if frozen_at == "_seal" else b"stale"], b"later")


def test_a_reused_id_names_its_later_match_only_once_that_is_in_the_index(keep, archive, monkeypatch):
    publish, steps = Archive.publish, []
    monkeypatch.setattr(Archive, "publish", lambda *arguments: steps.extend(arguments[1]) or publish(*arguments))
    keep(moved(MATCH), archive)
    step_of = {path: n for n, files in enumerate(steps) for path in files}
    assert step_of[index.entry_path("ticks", "m1~2")] < step_of[index.entry_path("ticks", "m1")]


OTHER_MATCHES = {
    "other places": moved(MATCH),
    "the same until its last tick": moved(MATCH, after=54),
    "another winner": [*MATCH[:-1], end(winner="red")],
    "one more kill": [*MATCH[:40], SHOT | {"kind": "kill", "ts": 19.5, "victim": "r4"}, *MATCH[40:]],
    "a later clock": later(MATCH, 55),
    "an earlier clock": later(MATCH, -55),
    "no end": moved(MATCH[:-1]),
}


@pytest.mark.parametrize("other", OTHER_MATCHES.values(), ids=list(OTHER_MATCHES))
def test_an_ended_id_with_other_content_is_another_match(keep, contents, rows, whole, tmp_path, other):
    events = keep(MATCH + other, tmp_path)
    assert len({event.id for event in events}) == len(events)
    assert {row["id"] for row in rows(tmp_path, "alerts")} == {event.id for event in events if event.type == "alert"}
    assert winners(tmp_path) == {"m1": "blue", "m1~2": other[-1].get("winner")}
    found = contents(tmp_path)
    for table, due in contents(whole).items():
        assert [row for row in found[table] if "m1~2" not in row] == due
    assert len(found["positions"]) == 2 * len(contents(whole)["positions"])
    keep([*other, end(), *MATCH] if "winner" in other[-1] else other, tmp_path)
    assert contents(tmp_path) == found


def test_an_id_that_is_reused_many_times_can_be_replayed(keep, contents, tmp_path):
    season = [event for n in range(12) for event in (*moved(march("line", stop=0.3), n), end())]
    keep(season, tmp_path)
    before = contents(tmp_path)
    keep(season, tmp_path)
    assert (len(before["matches"]), contents(tmp_path)) == (12, before)


def test_results_go_with_their_own_match_of_a_reused_id(keep, rows, tmp_path):
    first = [result(ts=1000), result(player_id="left late", ts=1500)]
    second = [result(player_id="new", ts=4999), result(ts=5000, score=900)]
    for results in (first, second, first + second, second):
        keep(results, tmp_path)
    found = sorted((row["match_id"], row["player_id"]) for row in rows(tmp_path, "results"))
    assert found == [("m1", "left late"), ("m1", "p1"), ("m1~2", "new"), ("m1~2", "p1")]


def test_what_trails_an_end_or_follows_a_stray_one_is_no_other_match(keep, rows, tmp_path):
    keep([end(), *march("line", 0, 3), end(), *march("line", 3, 3.2), SHOT], tmp_path)
    assert (list(winners(tmp_path)), len(rows(tmp_path, "positions")), len(rows(tmp_path, "combat"))) == (
        ["m1"],
        160,
        1,
    )


def test_identical_shots_all_count_until_the_ticks_start_again(keep, rows, tmp_path):
    sending = [*march("line", 0, 1.1), SHOT, *march("line", 1.1, 2), SHOT, SHOT]
    for _ in range(2):
        keep(sending * 2 + sending[8:], tmp_path)
        assert len(rows(tmp_path, "combat")) == 3


@pytest.mark.parametrize("fields", [{}, {"event_id": 7}])
def test_each_round_keeps_its_own_combat(keep, rows, tmp_path, fields):
    rounds = [[*(tick | {"round": n} for tick in march("line", 0, 1.5)), SHOT | fields] for n in (1, 2)]
    for events in (rounds[0] + rounds[1], [rounds[1][-1], *rounds[1][10:-1]], rounds[1][-1:]):
        keep(events, tmp_path)
        assert sorted(row["round"] for row in rows(tmp_path, "combat")) == ["1", "2"]


def test_thinned_positions_tell_a_repeat_from_another_match(keep, rows, tmp_path):
    keep(
        [*march("line", 0, 4), end(), *march("line", 1.5, 4), end(), *march("wedge", 0, 4)], tmp_path, archive_every_s=1
    )
    assert (sorted(winners(tmp_path)), len(rows(tmp_path, "positions"))) == (["m1", "m1~2"], 40)


def test_a_winner_is_spelled_as_its_team_and_a_draw_is_no_win(keep, rows, tmp_path, caplog):
    for winner in ("Blue", "Draw", "green"):
        keep([*march("line", stop=0.2, match_id=winner), end(winner, winner=winner), result(winner, won=0.5)], tmp_path)
    assert winners(tmp_path) == {"Blue": "blue", "Draw": None, "green": "green"}
    assert [record.args for record in caplog.records] == [("green", "green")]
    assert [row["won"] for row in rows(tmp_path, "results")] == [None] * 3


def test_rounds_past_the_limit_and_wild_times_are_kept_and_exported(keep, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_ROUNDS", 3)
    ticks = [tick | {"round": n // 2, "ts": 1.7e9 + n} for n, tick in enumerate(march("line", stop=1))]
    keep([ticks[0] | {"ts": 0}, *ticks, end()], tmp_path)
    match = ArchivedMatch(Archive(str(tmp_path)), "m1")
    assert [each["round"] for each in match.summary["rounds"]] == ["0", "1", "2"]
    assert match.summary["start_ts"] == 1.7e9
    assert [event.ts for event in match.events() if hasattr(event, "ts")] == [0, *(tick["ts"] for tick in ticks)]


def test_opening_a_match_reads_only_its_own_files(keep, archive, monkeypatch):
    for n in range(3):
        keep([*march("line", stop=0.2, match_id=f"other{n}"), SHOT | {"match_id": f"other{n}"}], archive)
    opened, read = [], Archive.read
    monkeypatch.setattr(Archive, "read", lambda self, path, *a, **k: opened.append(path) or read(self, path, *a, **k))
    monkeypatch.delattr(Archive, "walk")
    match = ArchivedMatch(Archive(str(archive)), "m1")
    assert (len(match.rows(POSITIONS)), len(match.rows(COMBAT)), len(opened)) == (538, 15, 2)
