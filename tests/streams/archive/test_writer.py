"""What `replay --archive` writes, and the commands that work on it."""

import re
import shutil
import subprocess
import sys
from datetime import date, timedelta
from itertools import pairwise

import pytest

from squadsense.archive.reader import ArchivedMatch, list_matches
from squadsense.archive.schema import POSITIONS
from squadsense.archive.storage import Archive
from squadsense.cli.status import _check_archive
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense_models.formations import simulate_match
from tests.game import ambush, as_lines, from_lines, march, of_type, replay, squadsense
from tests.test_docs import blocks


def test_paging_reaches_every_match_of_those_that_ended_together(tmp_path):
    ids = [f"m{n}" for n in range(40)]
    replay([tick for id_ in ids for tick in march("line", stop=1, match_id=id_)], "--archive", tmp_path)
    archive = Archive(str(tmp_path))
    found = list_matches(archive, 3)
    while page := list_matches(archive, 3, before=found[-1]["ended_at"], after_id=found[-1]["match_id"]):
        found += page
    assert sorted(match["match_id"] for match in found) == sorted(ids)
    assert len({match["ended_at"] for match in found}) < len(ids)


def test_every_unit_of_every_tick_is_kept_to_the_millimetre(archived, game, rows):
    sent = {(e["match_id"], e["ts"], u["id"]): (u["x"], u["z"], u["yaw"]) for e in game for u in e.get("units", ())}
    found = rows(archived[0], "positions")
    assert len(found) == len(sent)
    for row in found:
        assert (row["x"], row["z"], row["yaw"]) == pytest.approx(
            sent[row["match_id"], row["ts"], row["unit_id"]], abs=1e-3
        )


def test_spells_are_closed_and_follow_the_events(archived, rows):
    archive, events = archived
    spells = [s for s in rows(archive, "formations") if (s["match_id"], s["squad_id"]) == ("m1", "bravo")]
    announced = [e for e in of_type("formation", events) if (e["match_id"], e["squad_id"]) == ("m1", "bravo")]
    assert [(s["label"], s["start_ts"]) for s in spells] == [(e["label"], e["ts"]) for e in announced]
    assert all(a["end_ts"] == b["start_ts"] for a, b in pairwise(spells))
    assert spells[-1]["end_ts"] == 54.5
    waiting, sprung = (s for s in rows(archive, "tactics") if (s["match_id"], s["squad_id"]) == ("m1", "alpha"))
    assert (waiting["phase"], waiting["end_ts"], sprung["against_squad_id"]) == ("set", sprung["start_ts"], "bravo")


def test_the_other_tables_have_what_was_sent_and_said(archived, game, rows):
    archive, events = archived
    assert [(m["match_id"], m["ended"], m["winner"]) for m in rows(archive, "matches")] == [
        ("m1", True, "blue"),
        ("m2", False, None),
    ]
    assert len(rows(archive, "combat")) == sum("kind" in event for event in game)
    assert {(r["player_id"], r["won"]) for r in rows(archive, "results")} == {
        *(("b1", True), ("b2", True)),
        *(("r1", False), ("r2", False)),
    }
    assert {row["id"] for row in rows(archive, "alerts")} == {event["id"] for event in of_type("alert", events)}


def test_an_archive_changes_no_event(archived, game):
    assert replay(game, "--tactics", "on") == archived[1]


def test_a_position_takes_under_twelve_bytes(tmp_path):
    replay(simulate_match("m", squads=8, units=8, seconds=120, hz=10, seed=0), "--archive", tmp_path)
    size = sum(file.stat().st_size for file in (tmp_path / "positions").rglob("*.parquet"))
    assert size / (8 * 8 * 1200) < 12


def test_a_setting_thins_the_positions(tmp_path, rows):
    ticks = as_lines(march("wedge", 0, 10))
    squadsense("replay", "-", "--archive", tmp_path, input=ticks, env={"SQUADSENSE_ARCHIVE_EVERY_S": "1"})
    assert [row["ts"] for row in rows(tmp_path, "positions") if row["unit_id"] == "u0"] == list(range(10))


def test_replaying_a_file_twice_keeps_it_once_and_says_so(tmp_path, rows):
    *_, again = (squadsense("replay", "-", "--archive", tmp_path, input=as_lines(march("wedge"))) for _ in range(2))
    assert b"warning:" in again.stderr
    assert (len(rows(tmp_path, "positions")), len(rows(tmp_path, "matches"))) == (150, 1)


def test_an_exported_match_replays_to_the_same_events(archived):
    archive, events = archived
    again = replay(from_lines(squadsense("matches", "export", archive, "m1").stdout), "--tactics", "on")
    announced = [e for e in events if e["type"] != "style" and e.get("subject", e)["match_id"] == "m1"]
    assert [event["id"] for event in again] == [event["id"] for event in announced]


def test_a_match_that_is_not_there_is_named(archived):
    done = squadsense("matches", "export", archived[0], "m9")
    assert (done.returncode, b"no match m9" in done.stderr) == (1, True)


def test_days_past_retention_go(archived, tmp_path):
    archive = shutil.copytree(archived[0], tmp_path / "copy")
    (today,) = (archive / "positions").iterdir()
    days = {age: f"date={date.fromisoformat(today.name[5:]) - timedelta(age)}" for age in (2, 9)}
    for day in days.values():
        shutil.copytree(today, today.with_name(day))
    Archive(str(archive)).expire(7)
    assert {day.name for day in (archive / "positions").iterdir()} == {today.name, days[2]}


def test_names_and_bots_are_kept_and_exported_once(archived):
    match = ArchivedMatch(Archive(str(archived[0])), "m1")
    assert match.players() == {"b1": {"name": "Bea Eins", "ai": False}, "r2": {"name": None, "ai": True}}
    units = [unit for event in match.events() for unit in getattr(event, "units", ())]
    assert [unit.id for unit in units if unit.name or unit.ai] == ["b1", "r2"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "archive.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="format 99"):
        Archive(str(tmp_path), create=True)


def test_the_queries_in_the_docs_run(archived):
    import duckdb

    for query in blocks("docs/archive.md", "sql"):
        assert duckdb.sql(query.replace("'archive/", f"'{archived[0]}/")).fetchall(), query
    (code,) = blocks("docs/archive.md", "python")
    code = code.replace('"archive/', f'"{archived[0]}/')
    assert re.search(rb"ambush +\d", subprocess.run([sys.executable, "-c", code], capture_output=True).stdout)


def test_it_all_works_on_s3(bucket, archived, game, tmp_path):
    replay(game, "--archive", bucket, "--tactics", "on")
    exports = [squadsense("matches", "export", archive, "m1").stdout for archive in (bucket, archived[0])]
    assert exports[0] == exports[1] != b""
    assert squadsense("matches", "report", bucket, "-o", tmp_path / "page.html").returncode == 0

    squadsense("matches", "erase", bucket, "b1")
    archive = Archive(bucket)
    units = {id_ for path in archive.paths(POSITIONS) for id_ in archive.read(path)["unit_id"].to_pylist()}
    assert ("b1" in units, "b2" in units) == (False, True)
    assert "NoncurrentVersionExpiration" in list(_check_archive(load_settings(archive=bucket)))[1].text


def test_on_s3_a_published_file_never_changes(bucket, bench):
    sink, sizes = bench("archive", archive=bucket), []
    for start in range(2):
        sink.process(march("wedge", start, start + 1))
        sink.wait(301)
        archive = Archive(bucket)
        sizes.append({path: len(archive.read(path)) for path in archive.paths(POSITIONS)})
    assert (sizes[0].items() < sizes[1].items(), sum(sizes[1].values())) == (True, 100)


def test_a_bucket_that_is_not_there_is_named_without_its_secret(bucket):
    done = squadsense("replay", "-", "--archive", bucket.replace("games", "nothing"), input=as_lines(ambush(seconds=1)))
    assert (done.returncode, b"nothing/past" in done.stderr, b"hush" in done.stderr) == (1, True, False)
