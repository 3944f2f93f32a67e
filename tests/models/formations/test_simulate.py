import itertools

import numpy as np
import pytest

from squadsense_models.chance import Chance
from squadsense_models.formations import ModelError, simulate_match
from squadsense_models.formations.evaluate import Scores, predict_labels
from squadsense_models.formations.shapes import SHAPES
from squadsense_models.formations.simulate import Followers, march, plan_route


def match(**changes):
    return list(simulate_match("m1", **{"squads": 4, "units": None, "seconds": 60, "hz": 5, "seed": 0} | changes))


def test_a_seed_decides_the_match():
    positions = [np.concatenate([tick.xz for tick in match(units=5, seconds=5, seed=seed)]) for seed in (1, 1, 2)]
    assert (positions[0] == positions[1]).all()
    assert (positions[0] != positions[2]).any()


def test_every_squad_ticks_at_the_rate_and_in_order():
    ticks = match()
    assert [tick.ts for tick in ticks] == [step / 5 for step in range(300) for _ in range(4)]
    assert [tick.squad[1:] for tick in ticks[:4]] == [(t, s) for s in ("alpha", "bravo") for t in ("blue", "red")]


def test_many_squads_and_their_units_all_have_their_own_ids():
    ticks = match(squads=60, units=3, seconds=0.1)
    assert len({tick.squad for tick in ticks}) == 60
    assert len({unit for tick in ticks for unit in tick.unit_ids}) == 180


def test_a_squad_stays_on_the_map_and_re_forms_between_formations_without_jumping():
    ticks = match(squads=1, units=7, seconds=900)
    xz = np.array([tick.xz for tick in ticks])
    assert np.abs(xz).max() < 200
    assert np.linalg.norm(np.diff(xz, axis=0), axis=2).max() * 5 < 8
    runs = [label for label, _ in itertools.groupby(tick.label for tick in ticks)]
    assert set(runs) == {None, "wedge", "line", "column", "arrow", "cluster"}
    assert 900 / 20 <= runs.count(None) <= 900 / 10


def test_its_labels_are_what_the_shipped_model_sees(ensemble):
    assert Scores.of(predict_labels(ensemble, match(squads=8))).mean_recall > 0.95


@pytest.mark.parametrize("units", [1, 2])
def test_too_few_units_are_labelled_none(units):
    assert {tick.label for tick in match(units=units)} - {None} == {"none"}


@pytest.mark.parametrize("bad", [{"hz": 0}, {"units": 0}, {"squads": -1}, {"seconds": float("nan")}, {"seed": -1}])
def test_an_impossible_match_is_refused(bad):
    with pytest.raises(ModelError, match=next(iter(bad))):
        match(**bad)


NOWHERE = np.empty(0, complex)


def marched(slots, goal, *, in_file=False, obstacles=NOWHERE, radius=0.0):
    """A 60 m march at 2 m/s, from the origin along x."""
    route = plan_route(0j, 1 + 0j, np.array([goal]), 60.0, 5.0)
    followers = Followers(np.tile(np.array(slots, complex), (301, 1)), np.full(len(slots), 0.1), 9.0, in_file)
    radii = np.full(len(obstacles), radius)
    return march(route, np.linspace(0, 60, 301), followers, obstacles, radii, NOWHERE, 0.1)


def test_the_leader_reaches_its_goal_and_the_offsets_turn_with_it():
    leader, follower = marched([0, -3 + 3j], goal=50j).T
    assert np.abs(leader - 50j).min() < 1
    forward = (leader[-1] - leader[-2]) / abs(leader[-1] - leader[-2])
    assert (follower[-1] - leader[-1]) / forward == pytest.approx(-3 + 3j, abs=0.05)


def test_a_file_keeps_to_the_leaders_path_round_a_bend():
    leader, follower = marched([0, -8], goal=50j, in_file=True).T
    assert np.abs(follower[50:, None] - leader).min(axis=1).max() < 0.15


def test_each_unit_passes_an_obstacle_on_its_own_side_and_returns_to_its_place():
    positions = marched([1j, -1j], goal=100 + 0j, obstacles=np.array([30 + 0j]), radius=3.0)
    assert np.abs(positions - 30).min() >= 3 - 1e-9
    assert positions[150, 0].imag > 3 > -3 > positions[150, 1].imag
    assert positions[-1].imag == pytest.approx([1, -1])


@pytest.mark.parametrize("sloppy", [0.0, 1.0])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_every_shape_has_a_slot_for_each_unit_of_any_squad(shape, sloppy):
    for units in [*range(shape.min_units, 20), 256]:
        slots = shape.slots(Chance(units), units, sloppy)
        assert np.isfinite(slots).all()
        assert len(set(slots)) == units
