import dataclasses
import importlib.util
import json
import re
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from squadsense.cli import app
from squadsense.errors import UserError
from squadsense.events import encode
from squadsense_models.formations import Ensemble, FormationModel, ModelError, learning, simulate_match
from squadsense_models.formations.corpus import Recipe, Variety
from squadsense_models.formations.evaluate import Comparison
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.raster import ArrowRaster
from tests.game import as_lines, march

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="the `torch` extra is not installed")

ECHELON = Path(__file__).parents[3] / "examples" / "formations" / "echelon.toml"


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def recording(path, *, seconds=30, relabel=lambda label: label):
    ticks = list(simulate_match("m1", squads=4, units=7, seconds=seconds, hz=2, seed=0))
    for tick in ticks:
        tick.label = relabel(tick.label)
    path.write_bytes(b"\n".join(map(encode, ticks)))
    return path


def served(model, ticks):
    """The model version and labels of `replay`, which runs the worker's own step."""
    events = [json.loads(line) for line in run("replay", "--model", model, ticks).stdout.splitlines()]
    formations = [event for event in events if event["type"] == "formation"]
    return {event["model_version"] for event in formations}, {event["label"] for event in formations}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ticks(tmp_path):
    return recording(tmp_path / "ticks.jsonl")


def test_evaluate_prints_recall_and_confusion_and_draws_the_mistakes(tmp_path):
    swapped = recording(tmp_path / "swapped.jsonl", relabel=lambda label: "box" if label == "line" else label)
    result = run("formations", "evaluate", swapped)
    [row] = [line.split() for line in result.stdout.splitlines() if line.split()[:1] == ["box"]]
    assert row[-1] == "0.000"
    assert "Mean recall" in result.stdout
    assert "never answers box" in result.stderr
    assert Path("mistakes.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_scores_each_file_from_a_fresh_start(ticks):
    once, twice = (json.loads(run("formations", "evaluate", "--json", *[ticks] * n).stdout) for n in (1, 2))
    assert once["mean_recall"] == twice["mean_recall"] > 0.9
    assert twice["confusion"]["line"]["line"] == 2 * once["confusion"]["line"]["line"]


def test_evaluate_names_what_is_missing(tmp_path, ticks):
    with pytest.raises(UserError, match="No tick has a true label"):
        run("formations", "evaluate", recording(tmp_path / "bare.jsonl", relabel=lambda label: None))
    (tmp_path / "results.jsonl").write_text('{"match_id": "m", "player_id": "p", "ts": 1, "score": 500}')
    with pytest.raises(UserError, match="no ticks in"):
        run("formations", "evaluate", "results.jsonl")
    with pytest.raises(UserError, match=r"ends in \.png"):
        run("formations", "evaluate", ticks, "--sheet", "sheet.doc")
    with pytest.raises(ModelError, match=r"nowhere.card\.json"):
        run("formations", "evaluate", ticks, "--model", "nowhere")


@pytest.mark.parametrize("command", [["train", "--out", "m"], ["distil", "--out", "m"], ["ablate"]])
def test_without_torch_the_error_names_the_extra(monkeypatch, command):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"squadsense\[torch\]"):
        run("formations", *command)


@needs_torch
def test_train_checks_where_it_will_write_before_it_starts(ticks):
    with pytest.raises(UserError, match="Cannot write in"):
        run("formations", "train", "--out", ticks)
    with pytest.raises(UserError, match="to resume from"):
        run("formations", "train", "--out", "model", "--resume")


@needs_torch
def test_train_follows_its_flags_and_shows_progress():
    flags = "--backbone test_resnet --raster arrows --pixels 32 --steps 2 --batch-size 4 --no-noise --no-sloppiness"
    result = run("formations", "train", "--out", "model", "--shape", ECHELON, *flags.split())
    assert "training: 2 of 2" in result.stderr
    card = Ensemble.load(Path("model"), "cpu").card
    assert ([b.name for b in card.backbones], card.raster) == (["test_resnet"], ArrowRaster(pixels=32))
    assert Recipe.of(card).variety == Variety(noise=False, sloppiness=False)
    assert card.labels[-1] == "echelon"


@needs_torch
def test_the_papers_recipe_trains_and_can_be_served(tmp_path):
    run(
        "formations", "train", "--recipe", "paper", "--no-pretrained", "--steps", 2, "--batch-size", 2, "--out", "paper"
    )
    ensemble = Ensemble.load(Path("paper"), "cpu")
    assert [backbone.name for backbone in ensemble.card.backbones] == ["tf_efficientnet_b6", "resnet101"]
    assert (ensemble.raster, Recipe.of(ensemble.card).learning_rate) == (ArrowRaster(pixels=224), 1e-4)
    versions, labels = served("paper", recording(tmp_path / "short.jsonl", seconds=1))
    assert versions == {ensemble.version}
    assert labels <= {*ensemble.labels, "none"}


def test_learn_names_what_it_cannot_learn_and_its_model_is_served_without_torch(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(learning, "COPIES_A_STEP", 2)
    ticks = []
    for match in range(4):
        for shape, label in (("wedge", "Spear [b]head"), ("column", "file"), ("line", "left"), ("line", "right")):
            ticks += [tick | {"label": label} for tick in march(shape, 0, 4, f"m{match}", squad_id=label)]
    ticks[0]["label"] = "typo"
    Path("ticks.jsonl").write_bytes(as_lines(ticks))
    result = run("formations", "learn", "ticks.jsonl", "--out", "mine")
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert re.search(r"spear \[b\]head +\d+ .* 0\.000 +1\.000", result.stdout)
    told = " ".join(result.stderr.split())
    assert "typo is left out" in told
    assert re.search("(left|right) cannot be told from (right|left)", told)
    assert Path("mine/shapes.png").read_bytes().startswith(b"\x89PNG")
    assert {"spear [b]head", "file"} < served("mine", "ticks.jsonl")[1]

    with pytest.raises(ModelError, match="only 'file'"):
        run(
            "formations",
            "learn",
            "ticks.jsonl",
            "--out",
            "m",
            *(f"--map={n}=file" for n in ("left", "right", "spear [b]head")),
        )
    with pytest.raises(UserError, match="No tick has an `order`"):
        run("formations", "learn", "ticks.jsonl", "--out", "m", "--from-orders")


def test_learn_takes_the_orders_of_an_archive_that_has_no_marks(monkeypatch):
    monkeypatch.setattr(learning, "COPIES_A_STEP", 2)
    orders = (("wedge", "spear"), ("column", "file"))
    ticks = [t | {"order": order} for m in "ab" for shape, order in orders for t in march(shape, 0, 6, m, order)]
    Path("ticks.jsonl").write_bytes(as_lines(ticks))
    run("replay", "ticks.jsonl", "--archive", "past")
    assert "Mean recall: 1.000" in run("formations", "learn", "past", "--from-orders", "--out", "mine").stdout
    assert Ensemble.load(Path("mine")).labels == ("file", "spear", "none")


def test_evaluate_maps_a_games_names_to_the_models(tmp_path):
    theirs = recording(tmp_path / "theirs.jsonl", relabel=lambda label: "Abreast" if label == "line" else label)
    assert (
        json.loads(run("formations", "evaluate", theirs, "--json", "--map", "Abreast=line").stdout)["recall"]["line"]
        > 0.9
    )
    with pytest.raises(UserError, match="one of abreast"):
        run("formations", "evaluate", theirs, "--map", "box=line")


def test_adapt_writes_the_model_as_it_was_if_the_labels_make_it_worse(tmp_path, ticks):
    wrong = recording(tmp_path / "wrong.jsonl", relabel=lambda label: "column" if label == "line" else label)
    result = run("formations", "adapt", wrong, "--test", ticks, "--steps", 5, "--sessions", 0, "--out", "model")
    assert "as it was" in " ".join(result.stderr.split())
    assert Ensemble.load(Path("model")).version == Ensemble.load().version


def test_with_no_test_ticks_a_new_shape_does_not_take_the_columns_of_simulated_players():
    run("formations", "add-shape", ECHELON, "--steps", 20, "--sessions", 0, "--out", "mine")
    players = list(gamepad_sessions(8, seed=2))
    before, after = Comparison.on(players, Ensemble.load(), Ensemble.load(Path("mine")))
    assert after["column"] > before["column"] - 0.03


def test_a_shape_is_added_and_the_result_adapted_and_served(ticks):
    run("formations", "add-shape", ECHELON, "--steps", 2, "--sessions", 1, "--out", "mine")
    result = run("formations", "adapt", ticks, "--model", "mine", "--steps", 2, "--sessions", 1, "--out", "adapted")
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert re.search(r"wedge +\d\.\d\d -> \d\.\d\d", result.stdout)
    assert "labelled poses" in result.stderr
    ensemble = Ensemble.load(Path("adapted"), "cpu")
    assert "echelon" in ensemble.labels
    assert served("adapted", ticks)[0] == {ensemble.version}


@needs_torch
def test_a_student_that_has_learnt_nothing_is_reported_and_changes_no_label(ticks):
    result = run("formations", "distil", ticks, "--steps", 1, "--out", "model")
    assert "slow to serve" in result.stderr
    ensemble_alone = dataclasses.replace(Ensemble.load(), student=None)
    match = list(simulate_match("m1", squads=2, units=7, seconds=20, hz=10, seed=0))
    ours, theirs = (FormationModel(e).observe_many(match) for e in (Ensemble.load(Path("model")), ensemble_alone))
    assert [reading.label for reading in ours] == [reading.label for reading in theirs]


@needs_torch
def test_ablate_rebuilds_both_tables_with_a_column_for_each_test_set(tmp_path):
    short = recording(tmp_path / "mine.jsonl", seconds=3)
    rows = json.loads(run("formations", "ablate", short, "--steps", 1, "--sessions", 0, "--json").stdout)["rows"]
    assert [row["table"] for row in rows] == ["augmentations"] * 7 + ["architectures"] * 7
    assert [row["paper"] for row in rows][::13] == [0.3161, 0.8507]
    assert all(list(row["recall"]) == ["mine"] and 0 <= row["recall"]["mine"] <= 1 for row in rows)
