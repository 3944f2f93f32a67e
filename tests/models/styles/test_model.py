"""The contract that the workers rely on."""

import itertools
import json
import math
import re
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.styles.workers import learn_in_shares
from squadsense_models.styles import Assessment, Catalogue, MatchResult, Player, Skip, StyleConfig, StyleModel
from tests.models.styles.lobby import MAPS, Game, names, restarted, result, roster, stored


def test_a_worker_that_holds_only_pending_players_matches_one_that_never_stops(season):
    steady, catalogue, redis, pending = StyleModel(), StyleModel().catalogue.to_bytes(), {}, set()
    for first in range(0, 3000, 37):
        batch = season[first : first + 37]
        worker = StyleModel(None, Catalogue.from_bytes(catalogue), {p: Player.from_bytes(redis[p]) for p in pending})
        worker.players |= {r.player_id: Player.from_bytes(redis[r.player_id]) for r in batch if r.player_id in redis}

        assert worker.learn_many(batch) == steady.learn_many(batch)
        catalogue, changed = stored(worker)
        redis, pending = redis | changed, worker.pending
    assert (catalogue, redis) == stored(steady)
    assert len(steady.styles()) > 1


def test_learning_many_is_learning_each_in_turn(season):
    results = [*season[:1500], *season[1400:1500], result(score=0), result(map="brand new"), *season[1500:2000]]
    together, in_turn = StyleModel(), StyleModel()
    assert together.learn_many(results) == [in_turn.learn_one(each) for each in results]
    assert stored(together) == stored(in_turn)


def test_repeated_and_skipped_results_change_nothing(season):
    clean, noisy = StyleModel(), StyleModel()
    for event in season[:600]:
        assert noisy.learn_one(replace(event, score=100, map="unseen")) is Skip.UNCOUNTED
        assert noisy.learn_one(replace(event, duration_s=300, player_id="unseen")) is Skip.UNCOUNTED
        assert noisy.learn_one(event) == clean.learn_one(event)
        assert noisy.learn_one(replace(event, score=9e9, map="unseen")) is Skip.REPEAT
    assert stored(noisy) == stored(clean)


def test_a_repeat_is_known_200_matches_later():
    model, career = StyleModel(), Game().play({"solo": {}}, 450)
    model.learn_many(career)
    assert model.learn_many(career[-200:]) == [Skip.REPEAT] * 200
    assert model.players["solo"].matches == 450


def test_a_later_result_with_another_score_is_a_new_match_under_an_old_id():
    model, series = StyleModel(), [result(ts=900.0 * n, score=1000 + n * 300) for n in range(3)]
    assert Skip.REPEAT not in model.learn_many(series)
    resent, restamped, corrected = series, replace(series[1], ts=1e6), replace(series[2], score=5000)
    assert [model.learn_one(each) for each in (*resent, restamped, corrected)] == [Skip.REPEAT] * 5


def test_the_revision_rises_exactly_when_the_catalogue_changes(season):
    model, changes = StyleModel(), 0
    for event in season[:500]:
        revision, before = model.catalogue.revision, model.catalogue.to_bytes()
        model.learn_one(event)
        assert (model.catalogue.revision > revision) == (model.catalogue.to_bytes() != before)
        changes += model.catalogue.revision > revision
    assert 10 < changes < 25


def test_a_reassignment_comes_every_n_results_and_touches_only_pending_players(model, game):
    model = StyleModel(StyleConfig(reassign_every=50), model.catalogue, model.players)
    few = dict(list(roster().items())[::6])
    model.learn_many(game.play(few, 1)[:1])
    _, before = stored(model)
    reassignments = model.health().reassignments

    model.learn_many(game.play(few, 20))

    assert (model.health().reassignments, model.pending) == (reassignments + 4, set())
    assert {p for p, record in stored(model)[1].items() if record != before[p]} == set(few)


def test_the_forecast_is_made_before_the_outcome_is_seen(model):
    before, predicted = stored(model), model.predict_one(result(player_id="star-0"))
    assert stored(model) == before
    low, high = (restarted(model).learn_one(result(player_id="star-0", score=score)) for score in (500, 90_000))
    assert low.expected_log_score == high.expected_log_score == predicted.expected_log_score
    assert predicted.expected_log_score == pytest.approx(9.7, abs=0.15)
    assert high.surprise == pytest.approx((math.log(90_000) - 9.7) / 0.5, rel=0.15)


def test_workers_that_share_a_catalogue_find_one_set_of_styles(season):
    model, _ = learn_in_shares(season, 3)
    assert sorted(style.size for style in model.styles()) == [15] * 4
    assert len({(p.split("-")[0], model.profile(p).style_id) for p in model.players}) == 4


def test_players_left_pending_by_another_worker_are_folded_in(model, game):
    one, other = restarted(model), restarted(model)
    for worker, players in ((one, {"a": {}}), (other, {"b": {}})):
        worker.learn_many(game.play(players, 3))
    assert one.catalogue.revision == other.catalogue.revision
    one.players["b"] = other.players["b"]

    one.learn_many(game.play({"b": {}}, 1) + game.play(roster(), 12))

    backlog = sum(player.matches for player in one.players.values()) - one.health().results
    assert backlog == restarted(one)._backlog == one._backlog
    assert one.players["b"].matches == 4


def test_a_forgotten_player_leaves_their_style_and_starts_afresh(model):
    model.learn_one(result(player_id="star-0"))
    revision = model.catalogue.revision
    model.forget("star-0")
    model.forget("never seen")

    assert sorted(style.size for style in model.styles()) == [14, 15, 15, 15]
    assert (model.catalogue.revision, "star-0" in model.pending | model.players.keys()) == (revision + 1, False)
    again = restarted(model).learn_one(result(player_id="star-0"))
    assert model.learn_one(result(player_id="star-0")) == again
    assert (again.style_id, model.players["star-0"].matches) == (None, 1)


def test_another_field_can_be_the_outcome_and_others_features():
    model = StyleModel(StyleConfig(outcome="kills", categorical=("platform",), numeric=("ping",)))
    chance = Game().chance
    for n in range(1500):
        platform, ping = chance.choice(["PC", "pad "]), chance.uniform(10, 110)
        kills = math.exp(2 + 0.5 * (platform == "PC") - ping / 100 + chance.gauss(0, 0.2))
        extras = {"kills": kills, "platform": platform, "ping": ping}
        model.learn_one(result(match_id=str(n), player_id=str(n % 50), extras=extras))

    for platform, ping, truth in (("pc", 20, 2.3), ("PAD", 100, 1.0)):
        forecast = model.predict_one(result(extras={"platform": platform, "ping": ping}))
        assert forecast.expected_log_score == pytest.approx(truth, abs=0.06)
    assert model.learn_one(result()) is model.learn_one(result(extras={"kills": "many"})) is Skip.NO_OUTCOME
    assert model.learn_one(result(extras={"kills": 0.0})).surprise < -3


def test_a_new_map_is_learned_within_its_first_matches(model, game):
    opening = [replace(event, map="volcano", score=event.score * 3) for event in game.play(roster(), 1)]
    plain = [event for event in opening if not event.player_id.startswith("metro")]
    surprises = [assessment.surprise for assessment in model.learn_many(plain)]
    assert abs(sum(surprises[15:]) / len(surprises[15:])) < 0.5


def test_values_past_the_vocabulary_limit_share_a_bucket():
    model = StyleModel(StyleConfig(vocabulary_limit=12))
    model.learn_many(result(match_id=str(n), map=f"map {n}") for n in range(100))
    model.learn_one(result(mode="late"))
    weights = [(weight.kind, weight.name) for weight in model.styles()[0].weights]
    assert len(weights) == 1 + 12 + 1  # a rank that never varies has no weight
    assert {("map", "(other)"), ("mode", "late")} <= set(weights)


def test_a_rank_that_leaves_its_first_range_is_measured_afresh():
    game, model = Game(noise=0.2), StyleModel()
    model.learn_many(replace(event, rank=1 + event.rank % 2) for event in game.play(roster({"p": {}}, 60), 10))
    later = game.play(roster({"p": {}}, 60), 60)
    model.learn_many(replace(event, rank=event.rank * 100, score=event.score * 1.02**event.rank) for event in later)
    low, high = (model.predict_one(result(rank=rank)).expected_log_score for rank in (500, 4500))
    assert high - low == pytest.approx(40 * math.log(1.02), abs=0.1)


@pytest.mark.parametrize("position", [0, 1, 40, 4000])
def test_one_absurd_result_neither_creates_a_style_nor_moves_anyone(season, model, position):
    absurd, poisoned = replace(season[position], score=1e300, rank=-1e300), StyleModel()
    poisoned.learn_many([*season[:position], absurd, *season[position + 1 :]])

    assert len(names(poisoned)) == len({(p.split("-")[0], poisoned.profile(p).style_id) for p in roster()}) == 4
    for place in MAPS:
        ours, theirs = (m.predict_one(result(player_id="weak-1", map=place)) for m in (model, poisoned))
        assert theirs.expected_log_score == pytest.approx(ours.expected_log_score, abs=0.1)


numbers = st.floats(allow_nan=False, allow_infinity=False)
words = st.sampled_from(["a", "b", "(other)", "", "\ud800", "x" * 256]) | st.text(max_size=3)
hostile = st.builds(
    MatchResult,
    st.uuids().map(str),
    st.sampled_from(["p", "q", "r" * 256]),
    numbers,
    st.floats(101, 1.7e308),
    st.none() | numbers,
    st.lists(words, max_size=32).map(tuple),
    st.none() | words,
    st.none() | words,
    extras=st.fixed_dictionaries({}, optional={"gun": words | numbers, "ping": words | numbers}),
)


@settings(max_examples=15)
@given(st.lists(hostile, min_size=12, max_size=30))
def test_no_input_raises_or_poisons_the_state(results):
    model = StyleModel(StyleConfig(categorical=("gun",), numeric=("ping",), reassign_every=4))
    for output in model.learn_many(results):
        assert isinstance(output, Assessment)
        json.dumps(asdict(output), allow_nan=False)
    player_id = results[0].player_id
    views = [model.profile(player_id), model.coach(player_id), model.balance([player_id, "new"]), model.health()]
    json.dumps([asdict(view) for view in (*views, *model.styles(), *model.box_plots(player_id))], allow_nan=False)
    assert stored(restarted(model)) == stored(model)


@pytest.mark.parametrize(
    ("names", "unloaded"),
    [("*", {"sklearn", "scipy.stats", "scipy.linalg", "matplotlib"}), ("StyleConfig, StateError", {"numba"})],
)
def test_the_package_is_light_to_import(names, unloaded):
    code = f"import sys; from squadsense_models.styles import {names}; print({unloaded} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_warming_up_loads_every_kernel():
    code = """
import gc, numba
from squadsense_models.styles import StyleModel
StyleModel.warm_up()
kernels = [each for each in gc.get_objects() if isinstance(each, numba.core.registry.CPUDispatcher)]
ours = [each for each in kernels if ".styles." in each.__module__]
print(len(ours) > 5, [each.__name__ for each in ours if not each.signatures])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "True []\n"


def test_a_long_match_is_expected_to_score_more_and_an_unknown_length_is_typical(game):
    model, lengths = StyleModel(), itertools.cycle((400, 800, 1600, 800, 570, 1130, 800))
    played = zip(game.play(roster(), 60), lengths, strict=False)
    model.learn_many(replace(r, duration_s=s, score=r.score * s / 800) for r, s in played)
    short, usual, long, unknown = (
        model.predict_one(result(player_id="star-0", duration_s=s)).expected_log_score for s in (400, 800, 1600, None)
    )
    assert (long - usual, usual - short, unknown - usual) == pytest.approx((0.69, 0.69, 0), abs=0.06)


def test_a_much_used_role_takes_the_place_of_ones_that_came_first_and_the_limit_is_warned_of(game):
    model, results = StyleModel(StyleConfig(vocabulary_limit=20)), game.play(roster(), 60)
    model.learn_many(replace(r, roles=(f"rare-{n}" if n < 40 else "late",)) for n, r in enumerate(results))
    assert "late" in {effect.name for effect in model.population()}
    assert "vocabulary_limit" in " ".join(model.warnings())


def test_the_manuals_example_runs(capsys):
    manual = (Path(__file__).parents[3] / "docs" / "styles.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert "All-Star" in capsys.readouterr().out
