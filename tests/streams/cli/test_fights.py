import orjson
import pytest
from typer.testing import CliRunner

from squadsense.cli import app
from squadsense_models.fights.forecast import Forecaster
from tests.game import as_lines, from_lines, of_type


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def duels(match_id, count):
    """Return a game of snipers: of many pairs who stand apart, those at 500 m trade a kill, and those at 30 m never."""
    events = []
    for ts in range(0, 55, 5):
        for n, team in ((n, team) for n in range(2 * count) for team in ("blue", "red")):
            z = (500 if n % 2 else 30) * (team == "red")
            units = [{"id": f"{team}{n}", "x": 2000 * n, "z": z}]
            events.append({"match_id": match_id, "ts": ts, "team": team, "squad_id": str(n), "units": units})
    kill = {"type": "combat", "kind": "kill", "match_id": match_id, "ts": 51}
    return events + [kill | {"attacker": f"blue{n}", "victim": f"red{n}"} for n in range(1, 2 * count, 2)]


def test_a_forecast_is_learned_from_an_archive_and_served(tmp_path):
    game, archive, out = tmp_path / "game.jsonl", tmp_path / "archive", tmp_path / "mine"
    game.write_bytes(as_lines(duels("m1", 25) + duels("m2", 25)))
    assert run("replay", game, "--archive", archive).exit_code == 0
    found = orjson.loads(run("fights", "learn", archive, "--out", out, "--json").stdout)
    assert (found["kept"], found["fights"], found["learned"]["auc"], found["range_alone"]["auc"]) == (
        "learned",
        50,
        1,
        0,
    )
    events = of_type("fight", from_lines(run("replay", game, "--tactics", "on", "--fights-model", out).stdout))
    likely = [event for event in events if event["phase"] == "likely"]
    assert {(event["range_m"], event["model_version"]) for event in likely} == {(500, Forecaster.load(out).version)}
    assert "range alone" in run("fights", "evaluate", game, "--fights-model", out).stdout


def test_files_with_the_same_match_id_are_different_matches(tmp_path):
    for file in (files := [tmp_path / "monday.jsonl", tmp_path / "tuesday.jsonl"]):
        file.write_bytes(as_lines(duels("m1", 1)))
    assert orjson.loads(run("fights", "evaluate", *files, "--json").stdout)["matches"] == 2


@pytest.mark.parametrize("count", [3, 0])
def test_with_too_few_fights_it_says_how_many_it_needs(tmp_path, count):
    (tmp_path / "game.jsonl").write_bytes(as_lines(duels("m1", count) or duels("m1", 1)[:1]))
    error = run("fights", "learn", tmp_path / "game.jsonl", "--out", tmp_path / "mine").exception
    assert "needs 50 fights" in str(error)
    assert f"These have {count}," in str(error)
