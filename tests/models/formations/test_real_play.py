"""What real squads do: split up, strafe, ride, and fall into shapes by chance."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from benchmarks.formations.real_play import by_chance, strafing, with_strays
from squadsense.events import read_events
from squadsense_models.formations import FormationModel, Tick, simulate_match
from squadsense_models.formations.evaluate import Scores, predict_labels
from squadsense_models.formations.gamepad import gamepad_sessions

WEDGE = [0, -1 + 1j, -1 - 1j, -2 + 2j, -2 - 2j]
DIE = [0, 1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j]
ALONG_X = 90.0  # as a yaw


def looking(ticks, yaw):
    return [replace(tick, yaw=np.zeros(len(tick.unit_ids)) + yaw) for tick in ticks]


def test_the_main_body_is_labelled_and_the_rest_are_listed(model, walk):
    last = model.observe_many(walk([*WEDGE, 40j, 42j, -60]))[-1]
    assert (last.label, last.detached, len(last.members)) == ("wedge", ("p5", "p6", "p7"), 8)


def test_one_straggler_of_four_leaves_a_formation_of_three(model, walk):
    last = model.observe_many(walk([0, -1, -2, 30j]))[-1]
    assert (last.label, last.detached) == ("column", ("p3",))


def test_the_label_does_not_flap_between_two_parts_that_take_turns_to_be_the_larger(model, walk):
    parts = [0, -1, -2, -3, 50j, 51j, 52j, 53j]
    ticks = [t for n in range(20) for t in walk([*parts, 54j if n % 2 else -4], start=n, seconds=1)]
    assert {reading.label for reading in model.observe_many(ticks)[10:]} == {"column"}


def test_recall_with_members_far_away(ensemble):
    patrols = sorted(simulate_match("m", squads=10, units=None, seconds=90, hz=5, seed=4), key=lambda tick: tick.squad)
    assert Scores.of(predict_labels(ensemble, list(with_strays(patrols, seed=4)))).mean_recall > 0.95


@pytest.mark.parametrize("yaw", [None, ALONG_X])
@pytest.mark.parametrize("shape", [DIE, "wedge", "line", "column"], ids=["die", "wedge", "line", "column"])
def test_a_squad_that_has_never_travelled_is_in_no_formation(model, walk, shape, yaw):
    ticks = walk(shape, seconds=20, path=lambda t: 0.1 * np.sin(t))
    assert {r.label for r in model.observe_many(ticks if yaw is None else looking(ticks, yaw))} <= {"none", "cluster"}


def test_strangers_who_pass_each_other_are_no_cluster(model, walk):
    ways = np.exp(2j * np.pi * np.arange(5) / 5)
    ticks = walk(0.2j * ways, seconds=20, path=lambda t: 3 * (t - 10) * ways)
    assert {reading.label for reading in model.observe_many(ticks)} == {"none"}


def test_few_formations_in_real_matches_are_by_chance(model, real_data):
    ticks = [e for e in islice(read_events(real_data / "pr-squads.jsonl.gz"), 150_000) if isinstance(e, Tick)]
    found = by_chance(ticks, model.observe_many(ticks))
    assert found["announced"] > 100
    assert max(found["held_by_chance"], found["announced_by_chance"]) < 0.05


@pytest.mark.parametrize("way", [1j, -1j, -1], ids=["one side", "the other", "backwards"])
@pytest.mark.parametrize("shape", ["wedge", "line"])
def test_with_yaw_a_formation_is_relative_to_where_the_squad_faces(model, walk, shape, way):
    last = model.observe_many(looking(walk(shape, path=lambda t: 3 * t * way), ALONG_X))[-1]
    assert (last.label, last.heading) == (shape, pytest.approx((1, 0), abs=0.05))


def test_a_halted_line_that_turns_to_a_flank_is_a_column(model, walk):
    halted = walk("line", start=5, path=lambda _: 15)
    assert model.observe_many(looking(walk("line"), ALONG_X) + looking(halted, 0))[-1].label == "column"


@pytest.mark.parametrize("seconds", [4, 8, 16])
@pytest.mark.parametrize("labels", [("line", "column"), ("column", "line")], ids="-".join)
def test_a_squad_that_re_forms_is_in_no_third_formation_on_the_way(model, walk, labels, seconds):
    first, last = (walk(label)[0].xz @ [1, 1j] for label in labels)
    ticks = walk(first, spacing=1, seconds=30, path=lambda t: 3 * t + (last - first) * np.clip((t - 5) / seconds, 0, 1))
    assert tuple(r.label for r in model.observe_many(ticks) if r.changed and r.label != "none") == labels


def test_recall_when_strafing_with_yaw_that_is_off(ensemble):
    ticks = list(strafing(gamepad_sessions(12, 5, yaw=True), 5, 20))
    assert Scores.of(predict_labels(ensemble, ticks)).mean_recall > 0.92


@pytest.mark.parametrize(("speed", "vehicle", "mounted"), [(15, None, True), (2, "truck", True), (5, None, False)])
def test_a_squad_rides_if_the_game_says_so_or_it_is_too_fast_to_walk(ensemble, walk, speed, vehicle, mounted):
    ticks = [replace(t, vehicles=(vehicle,) * 7) for t in walk("cluster", seconds=8, path=lambda t: speed * t)]
    assert FormationModel(ensemble).observe_many(ticks)[-1].mounted == mounted
