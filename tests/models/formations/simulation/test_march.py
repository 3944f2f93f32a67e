import numpy as np
import pytest

from squadsense_models.chance import Chance
from squadsense_models.formations.shapes import SHAPES
from squadsense_models.formations.simulate import Followers, march, plan_route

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
