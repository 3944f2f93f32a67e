import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from squadsense_models.styles import StyleConfig, StyleModel
from tests.models.styles.lobby import ROLES, STYLES, Game, restarted, roster


def test_a_view_needs_only_the_catalogue_and_its_player(model):
    alone = restarted(model, ["metro-3"])
    assert (alone.profile("metro-3"), alone.coach("metro-3")) == (model.profile("metro-3"), model.coach("metro-3"))
    assert (alone.population(), alone.history(), alone.health()) == (
        model.population(),
        model.history(),
        model.health(),
    )


def test_weights_are_against_the_average_player(model):
    style = next(style for style in model.styles() if style.style_id == model.profile("medic-0").style_id)
    weight = {(weight.kind, weight.name): weight.weight for weight in style.weights}
    assert weight["role", "medic"] - weight["role", "recon"] == pytest.approx(1.2 - 1.2 / 4, abs=0.15)
    assert f"{abs(math.expm1(weight['role', 'medic'])):.0%} more" in style.description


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


def test_coaching_says_that_it_is_too_early_for_nearly_all_who_have_no_strength(game):
    model = StyleModel()
    model.learn_many(game.play(roster({"plain": {}}, 50), 40) + game.play({"new": {"fjord": 3}}, 4))
    advice = [model.coach(id_) for id_ in model.players]
    assert sum(bool(each.best or each.worst) for each in advice) <= 4
    assert all(("too early" in each.summary) != bool(each.best or each.worst) for each in advice)
    assert "needs 5 matches" in advice[-1].summary


def test_a_spell_of_form_is_not_put_down_to_the_role_that_was_played_in_it(game):
    model, players, results = StyleModel(), roster({"plain": {}}, 40), []
    for _ in range(8):
        form = {id_: {"all": game.chance.gauss(0, 0.5)} for id_ in players}
        roles = {id_: (game.chance.choice(ROLES),) for id_ in players}
        results += (replace(event, roles=roles[event.player_id]) for event in game.play(form, 10))
    model.learn_many(results)
    assert sum(bool(each.best or each.worst) for each in map(model.coach, players)) <= 4


def test_a_strength_too_slight_for_one_career_to_show_is_borne_out_by_the_style(game):
    model = StyleModel()
    model.learn_many(
        game.play(roster({"star": {"all": 0.7, "medic": 0.25}, "weak": {"all": -0.7, "medic": -0.25}}), 50)
    )
    tips = [(id_, edge) for id_ in model.players for edge in model.coach(id_).best + model.coach(id_).worst]
    medic = [(0.25 if id_.startswith("star") else -0.25, edge) for id_, edge in tips if edge.name == "medic"]
    shared = [edge.low < truth < edge.high for truth, edge in medic if edge.with_style]
    assert all(truth * edge.effect > 0 for truth, edge in medic)
    assert sum(shared) >= max(15, 0.9 * len(shared))
    # Their other matches include those as a medic, so another role's true effect is a third of the opposite.
    others = [(id_.startswith("star"), edge) for id_, edge in tips if edge.name != "medic"]
    assert sum(edge.kind != "role" or is_star == (edge.effect > 0) for is_star, edge in others) <= 3


def test_a_tip_is_what_the_raw_rows_say(model, season):
    for player_id in (f"medic-{n}" for n in range(15)):
        (tip,) = (edge for edge in model.coach(player_id).best if edge.kind == "role")
        own = [event for event in season if event.player_id == player_id]
        there = np.array([event.roles == ("medic",) for event in own])
        shared = [0.3 * ((e.mode == "siege") + (e.map in ("metro", "bazaar")) + ("medic" in e.roles)) for e in own]
        scores = np.log([event.score for event in own]) - shared
        assert (tip.name, tip.matches) == ("medic", there.sum())
        assert tip.effect == pytest.approx(scores[there].mean() - scores[~there].mean(), abs=0.1)
        assert tip.median_score == pytest.approx(np.median([e.score for e in own if e.roles == ("medic",)]), rel=0.03)


def test_with_skewed_scores_a_box_is_above_average_only_if_the_player_is(game):
    model, results = StyleModel(), game.play(roster({"good": {"all": 0.2}, "poor": {"all": -0.2}}), 100)
    model.learn_many(
        replace(event, score=event.score / 8) if game.chance.random() < 0.25 else event for event in results
    )
    boxes = {id_: model.box_plots(id_)[0] for id_ in model.players}
    assert all((box.median > box.average) == (box.lead > 0) for box in boxes.values())
    assert sum((box.lead > 0) == id_.startswith("good") for id_, box in boxes.items()) >= 27


def test_sizes_members_and_profiles_agree_though_some_left_before_the_styles_were_found(season):
    model = StyleModel()
    model.learn_many(event for n, event in enumerate(season) if n < 400 or not event.player_id.endswith(("1", "2")))
    profiles = {id_: model.profile(id_) for id_ in model.players}
    groups = {s.style_id: s.size for s in model.styles()} | {a.archetype_id: a.size for a in model.archetypes()}
    assert groups == Counter(filter(None, (id_ for p in profiles.values() for id_ in (p.style_id, p.archetype_id))))
    assert groups == {id_: len(model.members(id_)) for id_ in groups}
    assert not any("All-Star" in (p.style_name or "") for id_, p in profiles.items() if id_.startswith("weak"))


def test_the_headline_and_the_last_stage_follow_the_memberships_even_of_one_who_has_often_swung(model, game):
    veteran = model.players["weak-0"]
    veteran.style = veteran.style._replace(changes=12)
    for event in game.play({"weak-0": STYLES["star"], "new": STYLES["medic"]}, 40):
        assessment, profile = model.learn_one(event), model.profile(event.player_id)
        if assessment.style_id:
            assert assessment.probability == max(assessment.memberships.values())
        if profile.style_id:
            last, likeliest = profile.progression[-1], max(profile.memberships, key=profile.memberships.get)
            assert (last.style_id, last.style_name, likeliest) == (
                profile.style_id,
                profile.style_name,
                profile.style_id,
            )
        else:
            assert max(profile.memberships.values(), default=0) < 0.5
    assert model.profile("weak-0").style_name == model.profile("star-0").style_name


def test_a_progression_has_the_players_own_moves_and_not_the_births_of_styles():
    game, model, alike = Game(), StyleModel(), roster({"steady": {}, "early": {}, "late": {}})
    model.learn_many(game.play(alike, 30))
    (first,) = model.styles()
    stars = roster({"star": {"all": 1.2}}, 10) | roster({"early": {"all": 1.2}}, 5)
    model.learn_many(game.play(alike | stars, 60))
    model.learn_many(game.play(alike | stars | {"late-0": {"all": 1.2}}, 40))
    stages = {id_: [stage.style_name for stage in model.profile(id_).progression] for id_ in model.players}
    assert {len(stages[id_]) for id_ in stages if id_.startswith(("steady", "star"))} == {1}
    assert stages["early-0"] == [first.name, "All-Star"]  # as it was called then
    assert stages["late-0"] == [stages["steady-0"][0], "All-Star"] != stages["early-0"]


def test_two_times_with_no_results_between_them_are_not_compared(model):
    assert model.compare(1e9, 2e9) is model.compare(-2, -1) is model.compare(5000, 1000) is None
    assert model.compare(1000, 5000).moves


def test_a_number_that_no_result_has_gets_no_weight_and_a_misspelt_field_gets_a_warning(season, caplog):
    model = StyleModel(StyleConfig(categorical=("platfrom",), habits=("kills", "heals")))
    model.learn_many(replace(event, rank=None, extras={"platform": "pc", "kills": 3.0}) for event in season[:300])
    assert "rank" not in {weight.kind for weight in model.styles()[0].weights}
    logged = "\n".join(record.message for record in caplog.records)
    assert ("`platfrom`, which `styles.categorical` names. Did you mean `platform`?" in logged, "kills" in logged) == (
        True,
        False,
    )
    assert ["platfrom" in model.warnings()[0], "heals" in model.warnings()[1], "heals" in logged] == [True] * 3


def test_lists_become_tables(model):
    assert model.styles().to_pandas()["size"].tolist() == [15] * 4
    assert model.profiles().to_pandas()["player_id"].tolist() == list(model.players)
    for rows in (
        model.population(),
        model.archetypes(),
        model.history(),
        model.box_plots("star-0"),
        model.compare().moves,
    ):
        assert rows.to_pandas()["name"].tolist() == [row.name for row in rows] != []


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
    assert sum(len(each.best) + len(each.worst) for each in advice) > 30
    assert all(edge.median_score > edge.usual_score for each in advice for edge in each.best)
    assert all(edge.median_score < edge.usual_score for each in advice for edge in each.worst)


def test_a_cut_to_one_roles_score_is_plain_to_see(model, game):
    before = game.play(roster(), 30)
    model.learn_many(before + game.play(roster(), 100, patch={"recon": math.log(0.7)}))
    (move,) = (move for move in model.compare(since=before[-1].ts).moves if move.clear and move.kind != "intercept")
    assert (move.name, math.exp(move.change)) == ("recon", pytest.approx(0.7, abs=0.06))
