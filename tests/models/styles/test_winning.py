import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.styles.winning import PEERS, forecast_ours, group_matches, read_real, score_forecasts
from squadsense_models.styles import MatchResult, StyleModel
from tests.models.styles.lobby import restarted


def league(matches, *, fixed_teams, seed=0):
    """Teams of four. The strong like the sniper, which is worth nothing, and anyone may take the tank, which wins."""
    chance = random.Random(seed)
    skill = {f"p{n}": chance.gauss(0, 0.45) for n in range(48)}
    ids, results = list(skill), []
    for match in range(matches):
        teams = [ids[n : n + 4] for n in chance.sample(range(0, 48, 4), 2)]
        lobby = teams[0] + teams[1] if fixed_teams else chance.sample(ids, 8)
        roles = [
            "tank" if chance.random() < 0.2 else "sniper" if chance.gauss(skill[id_], 0.4) > 0.2 else "rifle"
            for id_ in lobby
        ]
        worth = [skill[id_] + 0.7 * (role == "tank") for id_, role in zip(lobby, roles, strict=True)]
        first_wins = chance.random() < 1 / (1 + math.exp(sum(worth[4:]) - sum(worth[:4])))
        for n, (id_, role) in enumerate(zip(lobby, roles, strict=True)):
            side, score = "west" if n < 4 else "east", math.exp(chance.gauss(8, 0.4))
            extras = {"team": side, "won": float(first_wins == (n < 4))}
            results.append(
                MatchResult(f"m{match}", id_, 100.0 * match, score, None, (role,), "duel", side, 600, extras)
            )
    return results, skill


@pytest.fixture(scope="module")
def strangers():
    (results, skill), model = league(900, fixed_teams=False), StyleModel()
    model.learn_many(results)
    return model, results, skill


def chance_of(model, team, other, **options):
    lineup = model.balance([*team, *other], parties=[team, other], **options)
    assert sum(each.win_probability for each in lineup.teams) == pytest.approx(1, abs=1e-3)
    return next(each.win_probability for each in lineup.teams if each.players[0].player_id in team)


@pytest.mark.parametrize("fixed_teams", [False, True])
def test_stated_chances_come_true_whether_or_not_teams_stay_together(fixed_teams):
    (results, _), model = league(700, fixed_teams=fixed_teams), StyleModel()
    model.learn_many(results[:4000])
    matches = group_matches(results[4000:])
    stated = np.array([chance_of(model, *([r.player_id for r in team] for team in match)) for match in matches])
    came_true = np.array([match[0][0].extras["won"] for match in matches]) == (stated > 0.5)
    assert 0.6 < np.maximum(stated, 1 - stated).mean() == pytest.approx(came_true.mean(), abs=0.07)


def test_teams_are_even_in_winning_though_scores_say_nothing_of_it(strangers):
    model, _, skill = strangers
    chance, balanced, drawn = random.Random(1), [], []
    for lobby in (chance.sample(list(skill), 8) for _ in range(20)):
        first, second = ([skill[pick.player_id] for pick in team.players] for team in model.balance(lobby).teams)
        balanced.append(abs(sum(first) - sum(second)))
        drawn.append(abs(sum(skill[id_] for id_ in lobby[:4]) - sum(skill[id_] for id_ in lobby[4:])))
    assert np.mean(balanced) < 0.6 * np.mean(drawn)


def test_a_players_record_does_not_depend_on_their_teammates_results(strangers):
    _, results, _ = strangers
    flipped = [r if r.player_id == "p0" else replace(r, extras={"won": 1 - r.extras["won"]}) for r in results[:800]]
    one, other = StyleModel(), StyleModel()
    one.learn_many(results[:800])
    other.learn_many(flipped)
    assert one.players["p0"] == other.players["p0"]
    assert one.players["p1"] != other.players["p1"]


@pytest.mark.parametrize("scale", [1, 0.001])
def test_the_games_own_skill_decides_the_balance_whatever_its_scale(strangers, scale):
    model, _, _ = strangers
    skill = {f"p{n}": scale * points for n, points in enumerate([2000, 1900, 1500, 1450, 1400, 1350, 1050, 950])}
    totals = [sum(skill[p.player_id] for p in team.players) for team in model.balance(list(skill), skill=skill).teams]
    assert totals[0] == pytest.approx(totals[1])
    skill = {"a": 1900 * scale, "b": 1500 * scale}
    assert chance_of(model, ["a"], ["b"], skill=skill, skill_scale=400 * scale) == pytest.approx(10 / 11, abs=1e-3)


def test_win_rates_are_those_of_the_raw_rows(strangers):
    _, results, _ = strangers
    model, results = StyleModel(), results[:3000]
    model.learn_many([*results, replace(results[0], match_id="drawn", extras={"won": 0.5})])
    archetype = {id_: model.profile(id_).archetype_name for id_ in model.players}
    played, won = Counter(), Counter()
    for r in results:
        for choice in (("role", r.roles[0]), ("mode", r.mode), ("map", r.map), ("archetype", archetype[r.player_id])):
            played[choice] += 1
            won[choice] += r.extras["won"]
    rates = {(each.kind, each.name): each for each in restarted(model).win_rates()}
    assert {key: (each.results, each.wins) for key, each in rates.items()} == {c: (played[c], won[c]) for c in played}
    # The four on one side win or lose as one, so the interval is that of 375 matches, and not of 1,500 results.
    assert rates["map", "west"].high - rates["map", "west"].low == pytest.approx(1.96 / math.sqrt(375), rel=0.15)


def test_a_role_that_good_players_like_is_told_from_one_that_is_too_strong(strangers):
    rates = {each.name: each for each in strangers[0].win_rates()}
    sniper, rifle, tank = rates["sniper"], rates["rifle"], rates["tank"]
    assert sniper.low > rifle.high + 0.03
    assert sniper.adjusted == pytest.approx(rifle.adjusted, abs=0.03)
    assert tank.adjusted_low > sniper.adjusted_high


def test_players_whose_wins_are_all_too_old_to_be_kept_are_balanced_by_score(game):
    model, results = StyleModel(), game.play({"ann": {"all": 1}, "bob": {}}, 260)
    model.learn_many([replace(r, extras={"won": 1.0}) for r in results[:2]] + results[2:])
    assert (chance_of(model, ["ann"], ["bob"]) > 0.6, model.win_rates()) == (True, [])


def test_without_winners_there_are_no_win_rates(model):
    assert model.win_rates() == []


def test_a_real_tournament_is_forecast_as_well_as_by_past_win_rates(real_data):
    matches = group_matches(read_real(real_data / "cwl-champs-2019.csv.gz"))
    ours, theirs = (score_forecasts(matches, each(matches)) for each in (forecast_ours, PEERS["past_win_rates"]))
    assert (ours["auc"] >= theirs["auc"], ours["brier"] <= theirs["brier"]) == (True, True)
