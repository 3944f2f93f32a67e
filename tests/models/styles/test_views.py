import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from squadsense_models.styles import StyleModel
from tests.models.styles.lobby import ROLES, restarted, roster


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


@pytest.mark.parametrize("teams", [2, 3])
def test_teams_are_even(model, teams):
    lobby = [f"{style}-{n}" for style in ("star", "weak") for n in range(6)]
    lineup = model.balance(lobby, mode="Rush", map="dam", teams=teams)
    assert lineup.gap < 0.1
    for team in lineup.teams:
        assert Counter(pick.player_id[:4] for pick in team.players) == {"star": 6 // teams, "weak": 6 // teams}


def test_the_map_decides_who_is_strong_and_a_stranger_is_average(model):
    def expected(place):
        lineup = model.balance(["metro-0", "stranger"], mode="rush", map=place)
        return {pick.player_id: math.log(pick.expected_score) for team in lineup.teams for pick in team.players}

    assert expected("metro") == pytest.approx({"metro-0": 9.8, "stranger": 9.2}, abs=0.15)
    assert expected("dam") == pytest.approx({"metro-0": 8.6, "stranger": 8.9}, abs=0.15)


def test_each_team_gets_one_of_each_role(game):
    model, lobby = StyleModel(), roster({role: {} for role in ROLES}, 2)
    model.learn_many(replace(event, roles=(event.player_id[:-2],)) for event in game.play(lobby, 60))
    for team in model.balance(list(lobby), mode="rush", map="dam").teams:
        assert sorted(pick.role for pick in team.players) == sorted(ROLES)


@pytest.mark.parametrize(("lobby", "teams"), [(["a", "a"], 2), (["a"], 2), ([], 2), (["a", "b"], 1)])
def test_an_impossible_lobby_is_refused(model, lobby, teams):
    with pytest.raises(ValueError, match=r"twice|cannot make"):
        model.balance(lobby, teams=teams)


def test_parties_stay_together_and_a_rating_stands_in_for_a_newcomers_record(model):
    lobby = ["star-0", "star-1", "weak-0", "weak-1", "ace", "novice"]
    lineup = model.balance(lobby, parties=[["star-0", "star-1"]], ratings={"ace": 50_000, "novice": 1000})
    team_of = {pick.player_id: n for n, team in enumerate(lineup.teams) for pick in team.players}
    assert team_of["star-0"] == team_of["star-1"] != team_of["ace"] == team_of["novice"]


def test_with_too_few_results_a_lineup_says_so():
    assert "Too few results" in " ".join(StyleModel().balance(["a", "b"]).warnings)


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
