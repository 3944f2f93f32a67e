import math
from collections import Counter
from dataclasses import replace

import pytest

from squadsense_models.styles import StyleModel
from tests.models.styles.lobby import ROLES, roster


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


def test_a_misspelt_mode_or_map_gets_a_warning(model):
    assert model.balance(["star-0", "weak-0"], mode="Rush", map="metro").warnings == []
    mode, place = model.balance(["star-0", "weak-0"], mode="rsuh", map="moon").warnings
    assert ("Did you mean `rush`?" in mode, "`moon`" in place) == (True, True)
