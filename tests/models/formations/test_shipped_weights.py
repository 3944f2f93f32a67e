"""What the shipped model is promised to read correctly."""

import dataclasses

import numpy as np
import pytest

from benchmarks.formations.recordings import drill, spread_out
from benchmarks.formations.slots import blamed_in_drill
from squadsense.events import read_events
from squadsense_models.formations.classifier import SHIPPED
from squadsense_models.formations.corpus import RECIPES, Recipe
from squadsense_models.formations.evaluate import Scores, predict_labels
from squadsense_models.formations.gamepad import gamepad_sessions


def labels_after(model, ticks, seconds=2):
    return {r.label for tick, r in zip(ticks, model.observe_many(ticks), strict=True) if tick.ts >= seconds}


def test_they_come_from_the_shipped_recipe_alone_and_fit_in_five_megabytes(ensemble):
    assert len(ensemble.card.history) == 1
    assert Recipe.of(ensemble.card) == RECIPES["shipped"]
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) <= 5_000_000


@pytest.mark.parametrize("spacing", [2.5, 8, 60])
@pytest.mark.parametrize("units", [5, 7])
@pytest.mark.parametrize("shape", ["wedge", "line", "column", "arrow"])
def test_each_formation_at_any_spacing(model, walk, shape, units, spacing):
    assert labels_after(model, walk(shape, units=units, spacing=spacing)) == {shape}


@pytest.mark.parametrize("spacing", [0.6, 1, 3])
def test_three_abreast_is_a_line_however_close(model, walk, spacing):
    assert labels_after(model, walk("line", units=3, spacing=spacing, path=lambda t: 1.3 * t)) == {"line"}


def test_the_largest_squad(model, walk):
    assert labels_after(model, walk(1j * np.arange(256), spacing=2)) == {"line"}


@pytest.mark.parametrize("shape", ["line", "column"])
def test_a_squad_that_halts_and_fidgets_keeps_its_formation(model, walk, shape):
    rng = np.random.default_rng(0)
    ticks = walk(shape, seconds=180, hz=4, path=lambda t: 3 * min(t, 5) + rng.normal(0, 0.1, 14).view(complex))
    assert labels_after(model, ticks) == {shape}


def test_a_line_that_turns_to_a_flank_becomes_a_column(model, walk):
    ticks = walk("line", seconds=10, path=lambda t: 3 * min(t, 5) + 3j * max(0, t - 5))
    assert labels_after(model, ticks, seconds=8) == {"column"}


@pytest.mark.parametrize("speed", [0, 3, 40])
@pytest.mark.parametrize("spacing", [0, 3])
def test_a_huddle_or_a_vehicle_is_a_cluster(model, walk, spacing, speed):
    assert labels_after(model, walk("cluster", spacing=spacing, path=lambda t: speed * t)) == {"cluster"}


def test_a_wedge_whose_units_go_their_own_ways_is_soon_in_no_formation(model, walk):
    bearings = np.exp(2.4j * np.arange(7))
    assert labels_after(model, walk("wedge", spacing=15, path=lambda t: 3 * t * bearings), seconds=3) == {"none"}


def test_one_who_respawns_far_away_does_not_break_the_formation(model, walk):
    ticks = walk("wedge", seconds=10, path=lambda t: 3 * t + np.array([0] * 6 + [900j * (t > 4)]))
    assert labels_after(model, ticks) == {"wedge"}


def test_deaths_and_joins_do_not_break_the_formation(model, walk):
    ticks = walk("column", units=5) + walk("column", start=5, units=4) + walk("column", start=10, units=7)
    assert labels_after(model, ticks) == {"column"}


def test_positions_that_update_more_slowly_than_ticks_are_sent(model, walk):
    ticks = walk("line", seconds=15, hz=25)
    stale = [dataclasses.replace(tick, xz=ticks[i - i % 20].xz) for i, tick in enumerate(ticks)]
    assert labels_after(model, stale) == {"line"}


def test_simulated_gamepad_players(ensemble):
    scores = Scores.of(predict_labels(ensemble, list(gamepad_sessions(15, seed=7))))
    assert len(scores.recall) == 6
    assert scores.mean_recall >= 0.95
    assert scores.changes_a_minute < 1
    assert scores.median_delay_s <= 1.5
    assert scores.calibration_error < 0.05


@pytest.mark.parametrize(("name", "target"), [("single-file", 0.95), ("arma-labelled", 0.85)])
def test_real_people(ensemble, real_data, name, target):
    scores = Scores.of(predict_labels(ensemble, list(read_events([real_data / f"{name}.jsonl.gz"]))))
    assert scores.mean_recall >= target
    assert scores.changes_a_minute < 1


def test_a_real_engines_ranks_and_files_and_their_slots(ensemble, real_data):
    ticks = [tick for tick in drill(real_data) if tick.order and tick.match_id.endswith(("6", "12"))]
    for ordered in (ticks, spread_out(ticks)):
        assert Scores.of(predict_labels(ensemble, ordered)).mean_recall >= 0.92
        assert blamed_in_drill(ensemble, ordered) < 0.05
