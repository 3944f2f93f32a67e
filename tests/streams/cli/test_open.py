"""`squadsense open`, and recordings in the other commands."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import duckdb
import httpx
import pytest

from tests.game import from_lines, squadsense
from tests.recordings import ocap, save_ocap


@pytest.fixture
def home(tmp_path):
    """A user's folders, and a browser that only notes the address."""
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path / "visited"}\n')
    browser.chmod(0o755)
    return {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / "config"), "BROWSER": str(browser)}


@contextmanager
def opened(home, *files):
    """Yields the review's address, and what was printed before it."""
    command = [sys.executable, "-m", "squadsense", "open", *files]
    with subprocess.Popen(command, env=os.environ | home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            printed = ""
            while not (address := re.search(r"http://\S+", printed)):
                printed += (line := process.stdout.readline().decode())
                assert line, printed
            yield address[0], printed
        finally:
            process.terminate()


def test_a_folder_opens_on_its_first_review_and_opens_again_without_being_read(tmp_path, home):
    (folder := tmp_path / "ops").mkdir()
    for name in ("op 2.json.gz", "op 10.json.gz"):
        save_ocap(folder / name, ocap(200))
    (folder / "op 3.PRdemo").write_text("not what its name says")
    for is_first_time in (True, False):
        with opened(home | {"SQUADSENSE_REDIS": "redis://127.0.0.1:1"}, folder) as (address, printed):
            url, _, page = address.partition("/#")
            review = httpx.get(f"{url}/v1/history/matches/op 2/review", timeout=60).json()
            player = httpx.get(f"{url}/v1/players/Ann", timeout=60)
            if not is_first_time:
                httpx.delete(f"{url}/v1/players/Ann", timeout=60).raise_for_status()
        assert (page, (tmp_path / "visited").read_text().strip()) == ("matches?match=op%202", address)
        assert ("Read op 10.json.gz" in printed, "not a PRdemo" in printed) == (is_first_time, True)
        assert {each["name"]: each["kills"] for each in review["players"]} == {
            "Ann": 1,
            "Miller": 0,
            "Cat": 0,
            "Dee": 0,
        }
        assert ([fight["first_blood"] is not None for fight in review["fights"]], player.status_code) == ([True], 200)
        combat = next(tmp_path.glob("**/squadsense/archive")) / "combat" / "**" / "*.parquet"
        assert duckdb.sql(f"select count(*) from '{combat}' where kind = 'kill'").fetchall() == [(2,)]
        killers = duckdb.sql(f"select attacker from '{combat}'").fetchall()
        assert (("Ann",) in killers) == is_first_time  # the erasure came just before it was stopped


def test_files_with_no_match_in_them_say_so(tmp_path, home):
    (tmp_path / "notes.jsonl").write_text('{"hello": 1}\n')
    done = squadsense("open", tmp_path / "notes.jsonl", env=home)
    assert (done.returncode, b"no match to review" in done.stderr, (tmp_path / "visited").exists()) == (1, True, False)


def test_a_recording_is_read_as_it_is_whatever_the_flags_and_its_tactics_start_at_once(tmp_path):
    mission = ocap(40)
    mission["events"], mission["entities"][0]["framesFired"] = [], []
    path = save_ocap(tmp_path / "quiet.json.gz", mission)
    plain, flagged = (
        from_lines(squadsense("replay", path, *flags).stdout)
        for flags in ([], ["--profile", "unreal", "--tactics", "on"])
    )
    assert plain == flagged
    assert {"tactic", "fight"} & {event["type"] for event in plain}
