import gzip
import random
import subprocess
import sys

import pytest

from squadsense.events import Reader
from squadsense.runtime.pipeline import Pipeline
from squadsense.settings import load_settings
from squadsense_models.styles import StyleModel
from tests.game import ambush, as_lines, battles, from_lines, march, of_type, replay, result, season, squadsense


def test_real_players_get_styles_and_real_squads_formations(real_data):
    done = squadsense("replay", real_data / "cwl-bo4.jsonl.gz", real_data / "arma-matches.jsonl.gz")
    events = from_lines(done.stdout)

    styles = of_type("style", events)
    assert (done.returncode, len(styles), of_type("rejected", events)) == (0, 19_053, [])
    assert sum(event["style_name"] is not None for event in styles) > 15_000
    assert {"column", "cluster", "none"} <= {event["label"] for event in of_type("formation", events)}
    assert "16 too short or too low" in done.stderr.decode()


def test_output_does_not_depend_on_batches_repeats_or_rejected_input():
    clean = Reader().events(as_lines([*season(600), *battles(2, 20)]))
    chance, (fault,) = random.Random(0), Reader().events(b"nonsense")
    noisy = [item for event in clean for item in (event, *chance.choice([(), (), (event,), (fault,)]))]

    def events(items, batch):
        pipeline = Pipeline(load_settings())
        outputs = [output for n in range(0, len(items), batch) for _, output in pipeline.run(items[n : n + batch])]
        return [output for output in outputs if output is not fault]

    assert events(noisy, 7) == events(clean, len(clean))


def test_every_tick_gets_the_label_that_a_server_would_hold():
    ticks = march("wedge", 0, 4) + march("line", 4, 10)
    events = of_type("formation", replay(ticks, "--every-tick"))
    assert [event["ts"] for event in events] == [tick["ts"] for tick in ticks]
    assert (events[35]["label"], events[-1]["label"], events[-1]["previous"]) == ("wedge", "line", "wedge")


def test_bad_lines_are_reported_by_file_and_line_and_the_rest_are_used(tmp_path):
    file = tmp_path / "mixed.jsonl.gz"
    file.write_bytes(gzip.compress(as_lines([result()]) + b"{oops\n" + as_lines([result("m2", score="lots")])))
    done = squadsense("replay", file)

    style, broken, wrong = from_lines(done.stdout)
    assert (done.returncode, style["type"]) == (0, "style")
    assert (broken["source"], wrong["field"]) == ({"file": str(file), "line": 2}, "score")
    assert "line 3" in done.stderr.decode()


def test_ticks_that_are_ignored_or_timed_in_milliseconds_do_not_pass_in_silence():
    in_milliseconds = [tick | {"ts": tick["ts"] * 1000} for tick in march("line", 0, 6, squad_id="bravo")]
    said = squadsense("replay", "-", input=as_lines(march("wedge") * 2 + in_milliseconds)).stderr.decode()
    assert "late or repeated: 33" in said
    assert said.count("must be in seconds") == 1


def test_it_begins_with_what_it_understood():
    said = squadsense("replay", "-", input=as_lines([tick | {"ping": 20} for tick in march("line")])).stderr.decode()
    assert said.startswith(
        "Understood from the first 30 events:\n  Events: 30 ticks\n  Teams: blue\n  Squads: blue/alpha\n"
        "  Tick rate: 10 a second\n  Usual speed: 3.0 m/s\n  Usual spacing: 5.0 m\n  Fields ignored: ping\n"
    )


def test_an_archive_can_be_replayed(tmp_path):
    first = replay([*ambush(), result(team="blue", kills=3), {"type": "end", "match_id": "m1"}], "--archive", tmp_path)
    again = squadsense("replay", tmp_path)
    assert {event["id"] for event in from_lines(again.stdout)} == {event["id"] for event in first}
    assert b"warning" not in again.stderr


def test_a_warm_start_brings_its_players(tmp_path):
    model = StyleModel()
    model.learn_many(season(300, players=10))
    model.save(tmp_path / "start")
    done = squadsense("replay", "-", "--warm-start", tmp_path / "start", input=as_lines([result(player_id="new")]))
    assert b"Styles of 11 players" in done.stderr


def test_it_fails_if_nothing_could_be_used():
    assert squadsense("replay", "-", input=b'{"score": 1}\n').returncode == 1


def test_a_live_pipe_is_answered_line_by_line():
    command = [sys.executable, "-m", "squadsense", "replay", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for match_id in ("m1", "m2"):
            process.stdin.write(as_lines([result(match_id)]))
            process.stdin.flush()
            assert from_lines(process.stdout.readline())[0]["match_id"] == match_id


@pytest.mark.parametrize(
    ("ticks", "combat", "warned"),
    [
        ({}, {}, False),
        ({}, {"attacker": None}, False),
        ({}, {"attacker": 7, "victim": 8}, True),
        ({}, {"ts": 1.7e9}, True),
        ({"team": None}, {}, True),
    ],
    ids=["joined", "victims alone", "other ids", "another clock", "no teams"],
)
def test_combat_that_cannot_be_joined_to_the_ticks_gets_a_warning(ticks, combat, warned):
    events = [event | (ticks if "units" in event else combat) for event in ambush()]
    assert (b"Most combat events" in squadsense("replay", "-", input=as_lines(events)).stderr) == warned
