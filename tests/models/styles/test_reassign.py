"""Styles over time."""

from collections import defaultdict

import numpy as np
import pytest

from benchmarks.styles.scoring import calibration, recovery, rmse
from squadsense.events import read_events
from squadsense_models.styles import MatchResult, Skip, StyleModel, simulate_results
from squadsense_models.styles.catalogue import MEMORY
from squadsense_models.styles.features import decode_rows
from tests.models.styles.lobby import MAPS, MODES, ROLES, STYLES, Game, names, restarted, result, roster


def test_styles_are_found_and_named_for_what_they_are(model):
    called = {p.split("-")[0]: model.profile(p).style_name for p in roster()}
    assert called["star"].startswith("All-Star")
    assert called["weak"].startswith("Underdog")
    assert called["medic"].startswith("Role specialist: medic")
    assert called["metro"].startswith(("Map specialist: Metro, Bazaar", "Map specialist: Bazaar, Metro"))
    assert [style.size for style in model.styles()] == [15] * 4


def test_every_id_ever_sent_is_in_the_history_under_its_latest_name(season):
    model = StyleModel()
    sent = {event.style_id: event.style_name for event in model.learn_many(season) if event.style_id}
    assert len(sent) == len(set(sent.values())) == 4
    assert sent == {change.style_id: change.name for change in model.history() if change.kind == "birth"}


@pytest.mark.parametrize("spread", [0.0, 0.2])
def test_players_who_differ_only_by_degrees_are_one_style(spread):
    game, model = Game(), StyleModel()
    quirks = ("all", *ROLES, *MODES, *MAPS)
    model.learn_many(game.play({str(p): {q: game.chance.gauss(0, spread) for q in quirks} for p in range(150)}, 80))
    assert [style.size for style in model.styles()] == [150]


def test_tiers_of_skill_are_styles():
    model = StyleModel()
    model.learn_many(Game().play(roster({"low": {"all": -0.6}, "mid": {}, "top": {"all": 0.6}}, 30), 80))
    assert len({(p[:3], model.profile(p).style_id) for p in model.players}) == len(model.styles()) == 3


def test_a_newcomer_is_uncertain_and_then_sure(model, game):
    events = model.learn_many(game.play({"new": STYLES["medic"]}, 60))
    assert (events[2].style_id, events[2].probability, events[2].sticky) == (None, 0.0, False)
    assert max(events[2].memberships.values()) < 0.95
    assert sum(events[2].memberships.values()) == pytest.approx(1, abs=0.005)
    assert (events[-1].style_id, events[-1].probability > 0.95) == (model.profile("medic-0").style_id, True)


def test_a_player_who_changes_moves_and_their_progression_says_so(model, game):
    weak, star = (model.profile(p).style_id for p in ("weak-0", "star-0"))
    model.learn_many(game.play(roster() | {"weak-0": STYLES["star"]}, 30))
    profile = model.profile("weak-0")
    stages = [model.resolve(stage.style_id) for stage in profile.progression]  # a stage keeps the id that it had then
    assert (profile.style_id, stages[-2:]) == (star, [weak, star])
    assert {style.style_id: style.size for style in model.styles()}.items() >= {(weak, 14), (star, 16)}


def test_a_player_between_two_styles_is_a_hybrid(model, game):
    between = {"metro": 0.6, "bazaar": 0.6, "medic": 0.6, "all": -0.35}
    model.learn_many(game.play(roster() | {"both": between}, 170))
    both, plain = model.profile("both"), model.profile("medic-0")
    assert (both.hybrid, plain.hybrid, plain.sticky) == (True, False, True)
    halves = {plain.style_id: 0.5, model.profile("metro-0").style_id: 0.5}
    assert {style: both.memberships[style] for style in halves} == pytest.approx(halves, abs=0.1)


@pytest.mark.parametrize("patch", [{"all": 0.7}, {"medic": -0.8, "dam": 0.6}])
def test_a_balance_patch_moves_the_global_fit_and_renames_nobody(model, game, patch):
    before, styles = {p: model.profile(p).style_id for p in roster()}, names(model)
    events = model.learn_many(game.play(roster(), 40, patch))
    assert ({p: model.profile(p).style_id for p in roster()}, names(model)) == (before, styles)
    assert sum(event.surprise**2 for event in events[-600:]) / 600 < 1.15


def test_a_style_is_born_when_new_players_play_a_new_way(model, game):
    styles = names(model)
    model.learn_many(game.play(roster(STYLES | {"duel": {"duel": 1.2, "all": -0.4}}), 60))
    newest = model.profile("duel-0")
    assert newest.style_name.startswith("Mode specialist: duel")
    assert names(model) == styles | {newest.style_id: newest.style_name}


def test_styles_that_become_alike_merge_and_the_old_id_leads_to_the_new(model, game):
    metro, medic = (model.profile(p).style_id for p in ("metro-0", "medic-0"))
    for step in range(1, 11):
        drifting = {"metro": 1.2 - 0.12 * step, "bazaar": 1.2 - 0.12 * step, "medic": 0.12 * step, "all": -0.3}
        players = roster(STYLES | {"metro": drifting})
        del players["metro-0"]
        model.learn_many(game.play(players, 60 if step < 10 else 240))

    assert model.resolve(metro) == model.resolve(medic) == model.profile("medic-0").style_id
    assert model.history()[-1].kind == "merge"
    model.forget("metro-0")
    assert sorted(style.size for style in model.styles()) == [15, 15, 29]


def test_a_style_outlasts_a_night_when_none_of_its_players_are_on(model, game):
    styles = names(model)
    model.learn_many(game.play({p: weights for p, weights in roster().items() if not p.startswith("star")}, 150))
    assert names(model) == styles
    assert model.predict_one(result(player_id="star-0")).expected_log_score == pytest.approx(9.7, abs=0.15)


def test_a_style_dies_when_its_players_have_gone(model, game, monkeypatch):
    monkeypatch.setattr("squadsense_models.styles.catalogue.MEMORY", MEMORY / 40)
    gone = model.profile("metro-0").style_id
    model.learn_many(game.play({p: weights for p, weights in roster().items() if not p.startswith("metro")}, 120))
    assert gone not in names(restarted(model))
    assert [change.kind for change in model.history() if change.style_id == gone] == ["birth", "death"]
    assert model.resolve(gone) is model.resolve("never issued") is None


def tips_that_hold(simulation, model):
    """The share of coaching's intervals that hold what the player's matches would have shown without the noise."""
    careers, held = defaultdict(list), []
    for event, truth in zip(simulation.results, simulation.true_log_scores, strict=True):
        careers[event.player_id].append((event, np.log(event.score) - truth))
    for player_id, player in model.players.items():
        events, luck = zip(*careers[player_id][-player.rows :], strict=True)
        edges, coaching = decode_rows(player.window, model.catalogue.scales).residual - luck, model.coach(player_id)
        for tip in coaching.best + coaching.worst:
            there = np.array([tip.name in (*event.roles, event.mode, event.map) for event in events])
            held.append(tip.low < edges[there].mean() - edges[~there].mean() < tip.high)
    return np.mean(held)


def test_planted_styles_are_recovered_with_honest_probabilities():
    simulation, model = simulate_results(players=200, results=40_000, styles=6, switchers=0.1), StyleModel()
    events = model.learn_many(simulation.results)
    found = recovery(simulation, events)
    assert found.adjusted_rand_index >= 0.93
    assert len(model.styles()) <= 9
    assert found.switchers_in_new_style >= 0.8 * found.switchers > 0
    # Only single-style players can be judged, and the model rightly keeps some doubt that each is a hybrid.
    assert all(-0.05 < band["right"] - band["stated"] < 0.15 for band in calibration(simulation, events))
    assert tips_that_hold(simulation, model) >= 0.93
    floor = rmse(simulation.results, simulation.true_log_scores)
    assert rmse(simulation.results, [event.expected_log_score for event in events]) < floor + 0.025


def test_a_player_who_never_picks_what_their_style_is_named_for_is_still_given_it(model, game):
    played = game.play({"shy": STYLES["metro"]}, 200)
    model.learn_many(event for event in played if event.map not in ("metro", "bazaar"))
    assert "Metro" in model.profile("shy").style_name


def test_real_results_are_forecast_as_well_as_by_a_tuned_ridge(real_data):
    results = list(read_events([real_data / "cwl-bo4.jsonl.gz"]))
    counted = [
        pair for pair in zip(results, StyleModel().learn_many(results), strict=True) if pair[1] not in list(Skip)
    ]
    assert rmse([result for result, _ in counted], [event.expected_log_score for _, event in counted]) <= 1.003 * 0.376


@pytest.mark.parametrize("seed", [0, 1])
def test_a_smooth_spread_of_skill_stays_one_style_even_when_it_is_wider_than_the_noise(seed):
    rng, model = np.random.default_rng(seed), StyleModel()
    skills = rng.normal(7, 0.5, 100)
    for match in range(60):
        for player, score in enumerate(np.exp(rng.normal(skills, 0.3))):
            model.learn_one(MatchResult(f"m{match}", f"p{player}", match, float(score)))
    assert [style.name for style in model.styles()] == ["All-rounder"]
