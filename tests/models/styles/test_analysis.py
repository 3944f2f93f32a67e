import math

import numpy as np
import pytest

from squadsense_models.styles import StyleModel
from tests.models.styles.lobby import restarted, roster


def test_a_view_needs_only_the_catalogue_and_its_player(model):
    alone = restarted(model, ["metro-3"])
    assert (alone.profile("metro-3"), alone.coach("metro-3")) == (model.profile("metro-3"), model.coach("metro-3"))
    assert (alone.styles(), alone.history(), alone.health()) == (model.styles(), model.history(), model.health())


def test_weights_are_against_the_average_player(model):
    style = next(style for style in model.styles() if style.style_id == model.profile("medic-0").style_id)
    weight = {(weight.kind, weight.name): weight.weight for weight in style.weights}
    assert weight["role", "medic"] - weight["role", "recon"] == pytest.approx(1.2 - 1.2 / 4, abs=0.15)


def test_health_sets_the_model_beside_the_global_fit_alone(model):
    health = model.health()
    assert (health.rmse, health.baseline_rmse) == pytest.approx((0.5, 0.8), abs=0.05)
    assert (health.styles, health.moved_share, StyleModel().health().rmse) == (4, 0, None)


def test_coaching_finds_a_strength_and_a_weakness_that_nobody_else_has(model, game):
    model.learn_many(game.play(roster() | {"odd": {"all": 0.7, "fjord": 0.9, "pilot": -0.9}}, 100))
    coaching = model.coach("odd")
    best, worst = coaching.best[0], coaching.worst[0]
    assert (best.kind, best.name, best.clear, worst.name, worst.clear) == ("map", "fjord", True, "pilot", True)
    assert best.low < best.effect < best.high


def test_coaching_is_unsure_after_a_few_matches(model, game):
    model.learn_many(game.play({"new": {"all": 0.7}}, 4))
    edges = model.coach("new").best + model.coach("new").worst
    assert edges
    assert not any(edge.clear for edge in edges)


def test_box_plots_hold_the_players_quartiles_and_star_real_differences(model, season):
    boxes = {box.name: box for box in model.box_plots("metro-0")}
    scores = np.log([event.score for event in season if event.player_id == "metro-0" and event.map == "metro"])
    metro = boxes["metro"]
    assert (metro.q1, metro.median, metro.q3) == pytest.approx(tuple(np.percentile(scores, [25, 50, 75])), abs=0.002)
    assert (metro.matches, metro.stars >= 1, boxes["overall"].matches, boxes["overall"].stars) == (
        len(scores),
        True,
        100,
        0,
    )


def test_coaching_never_contradicts_a_players_own_scores(model):
    advice = [model.coach(player_id) for player_id in model.players]
    assert sum(len(each.best) + len(each.worst) for each in advice) > 100
    assert all(edge.median_score > edge.usual_score for each in advice for edge in each.best)
    assert all(edge.median_score < edge.usual_score for each in advice for edge in each.worst)


def test_a_cut_to_one_roles_score_is_plain_to_see(model, game):
    before = game.play(roster(), 30)
    model.learn_many(before + game.play(roster(), 100, patch={"recon": math.log(0.7)}))
    (move,) = (move for move in model.compare(since=before[-1].ts).moves if move.clear and move.kind != "intercept")
    assert (move.name, math.exp(move.change)) == ("recon", pytest.approx(0.7, abs=0.06))
