import random
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import dirichlet_multinomial, multinomial
from sklearn.metrics import adjusted_rand_score

from benchmarks.styles.real import Run
from squadsense_models.styles import StyleConfig, StyleModel, simulate_results
from squadsense_models.styles.archetypes import pick_log_likelihood
from tests.models.styles.lobby import ROLES, Game, restarted, roster

PLAYERS = {f"{role}-{n}": role for role in ROLES for n in range(64)}


def specialists(rounds, seed=0):
    """Each picks one role 85% of the time and scores 0.4 more in it. Skill is spread by 0.3, and the noise is 0.4."""
    chance, game = random.Random(seed), Game(seed, noise=0.4)
    skills = {player: chance.gauss(0, 0.3) for player in PLAYERS}
    for _ in range(rounds):
        for player, main in PLAYERS.items():
            role = main if chance.random() < 0.85 else chance.choice([other for other in ROLES if other != main])
            yield replace(game.match(player, {"all": skills[player] + 0.4 * (role == main)}, {}), roles=(role,))


def agreement(model, field):
    return adjusted_rand_score(list(PLAYERS.values()), [str(getattr(model.profile(id_), field)) for id_ in PLAYERS])


def test_role_specialists_get_archetypes_in_twenty_matches_and_styles_in_time():
    model, results = StyleModel(), list(specialists(250))
    model.learn_many(results[: 20 * len(PLAYERS)])
    assert agreement(model, "archetype_id") >= 0.9
    early = {archetype.archetype_id: archetype.name for archetype in model.archetypes()}
    assert sorted(early.values()) == [f"Plays {role}" for role in sorted(ROLES)]

    model.learn_many(results[20 * len(PLAYERS) :])
    assert agreement(model, "style_id") >= 0.9
    assert {archetype.archetype_id: archetype.name for archetype in model.archetypes()} == early


def test_with_nothing_planted_there_is_one_style_and_one_archetype():
    model = StyleModel()
    model.learn_many(simulate_results(players=200, results=20_000, styles=0).results)
    assert (len(model.styles()), len(model.archetypes())) == (1, 1)


def test_habits_tell_apart_players_who_pick_alike_however_good_they_are():
    chance, model = random.Random(0), StyleModel(StyleConfig(habits=("kills", "revives")))
    usual = {"healer": (5, 9), "killer": (14, 2)}
    players = roster({kind: {} for kind in usual}, each=60)
    skills = {id_: chance.lognormvariate(0, 0.4) for id_ in players}

    def with_statistics(result):
        means = usual[result.player_id.partition("-")[0]]
        kills, revives = (skills[result.player_id] * mean * chance.lognormvariate(0, 0.5) for mean in means)
        return replace(result, extras={"kills": kills, "revives": revives})

    model.learn_many(map(with_statistics, Game().play(players, 30)))
    names = {(id_.partition("-")[0], model.profile(id_).archetype_name.partition(",")[0]) for id_ in players}
    assert names == {("healer", "High revives"), ("killer", "High kills")}


def test_high_and_low_in_a_name_are_true_of_amounts_and_not_only_of_proportions():
    chance, model = random.Random(0), StyleModel(StyleConfig(habits=("kills", "damage")))
    usual = {"tickler": (4, 3000), "finisher": (20, 4000)}  # the first has far more damage for each kill, but less

    def with_statistics(result):
        kills, damage = (mean * chance.uniform(0.6, 1.4) for mean in usual[result.player_id.partition("-")[0]])
        return replace(result, extras={"kills": kills, "damage": damage})

    model.learn_many(map(with_statistics, Game().play(roster({kind: {} for kind in usual}, each=30), 25)))
    assert model.profile("tickler-0").archetype_name == "Low kills"
    description = next(each.description for each in model.archetypes() if each.name == "Low kills")
    figures = [float(figure.replace(",", "")) for figure in re.findall(r"\d[\d,.]*\d|\d", description)]
    assert figures == pytest.approx([4, 20, 3000, 4000], rel=0.05)


def test_a_name_never_leaves_out_the_commonest_pick():
    chance, model = random.Random(0), StyleModel()
    picks = {"duelist": ["sage"] * 4 + ["jett"] * 3 + ["raze"] * 3, "anchor": ["sage"] * 4 + ["viper"] * 6}
    played = Game().play(roster({kind: {} for kind in picks}, each=30), 30)
    model.learn_many(replace(r, roles=(chance.choice(picks[r.player_id.partition("-")[0]]),)) for r in played)
    assert [next(iter(each.picks)) in each.name for each in model.archetypes()] == [True, True]


def test_archetypes_are_stored_and_an_erased_player_leaves_theirs():
    model = StyleModel()
    model.learn_many(specialists(20))
    again, own = restarted(model), model.profile("medic-3").archetype_id
    assert again.archetypes() == model.archetypes()

    again.forget("medic-3")
    before, after = ({a.archetype_id: a.size for a in each.archetypes()}[own] for each in (model, again))
    assert after == before - 1
    assert set(model.members(own)) - set(again.members(own)) == {"medic-3"}


def test_champions_alone_give_the_five_positions(real_data):
    run = Run(real_data / "lol-2018.jsonl.gz")
    assert run.positions()["archetypes"] >= 0.9
    assert run.true_to_name() >= 0.9


def test_what_is_said_of_real_amateurs_is_true_and_steady(real_data):
    run = Run(real_data / "junethack.jsonl.gz")
    assert run.rmse <= 1.848
    assert (run.true_to_name() >= 0.9, run.all_stars() < 0.4, run.most_style_changes() <= 20) == (True, True, True)
    assert len(run.model.archetypes()) <= 12


def test_picks_are_dirichlet_multinomial():
    picks, rates = np.array([7.0, 0, 2, 31]), np.array([0.5, 0.2, 0.05, 0.25])
    orders = multinomial.logpmf(picks, 40, [0.25] * 4) - 40 * np.log(0.25)
    found = pick_log_likelihood(picks[None], rates[None], np.array([10.0]))
    assert found[0, 0] + orders == pytest.approx(dirichlet_multinomial.logpmf(picks, 10 * rates, 40))


def test_a_great_many_picks_do_not_underflow():
    picks, rates = np.full(32, 40.0), np.full(32, 1 / 32)
    orders = multinomial.logpmf(picks, 1280, rates) - 1280 * np.log(1 / 32)
    found = pick_log_likelihood(picks[None], rates[None], np.array([5.0]))
    assert found[0, 0] + orders == pytest.approx(dirichlet_multinomial.logpmf(picks, 5 * rates, 1280))
