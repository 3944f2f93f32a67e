import numpy as np
import pytest

from squadsense_models.formations import Squad, Tick
from squadsense_models.formations.state import SquadTable
from squadsense_models.ticks import TickBatch

ABREAST = np.array([[0.0, -4], [0, 0], [0, 4]])
IDS = ("a", "b", "c")


def slid(table, ts, ids, xz):
    batch = TickBatch.of([Tick(Squad("m", None, "s"), ts, ids, xz)])
    table.update_windows(batch, table.rows_of(batch.squads))
    return table


def velocities(table):
    return table.pools.units["velocity"][:3].tolist()


def walked(steps, table=None, dt=0.25):
    """A table of one squad, after each of `steps`, which are (x, z) for the whole squad or for each unit."""
    table = table or slid(SquadTable(), 0.0, IDS, ABREAST)
    for step in steps:
        xz = table.pools.units["position"][:3].copy().view(float).reshape(-1, 2)
        slid(table, table["track"]["window"]["ts"][0] + dt, IDS, xz + step)
    return table


def degrees(table):
    return np.angle(table["track"]["window"]["heading"][0], deg=True)


def test_the_first_sight_has_no_velocity_and_does_not_slow_the_second():
    assert np.isnan(velocities(walked([]))).all()
    assert velocities(walked([(1, 0)])) == [4] * 3


def test_velocity_settles_in_the_same_time_at_any_rate():
    slowly, quickly = walked([(0, 0)], walked([(1, 0)]), dt=1), walked([(0, 0)] * 4, walked([(1, 0)]))
    assert velocities(quickly) == pytest.approx(velocities(slowly))
    assert 0 < velocities(slowly)[0].real < 1


def test_units_are_followed_by_id_as_they_leave_join_and_change_places():
    window = slid(walked([]), 1.0, ("c", "new", "a"), np.array([[2.0, 4], [9, 9], [1, -4]]))
    np.testing.assert_array_equal(np.real(velocities(window)), [2, np.nan, 1])


@pytest.mark.parametrize("metres", [5, 500])
def test_a_teleport_leaves_no_trace_in_velocity_or_heading(metres):
    window = walked([(1, 0)] * 8 + [(0, metres), (1, 0)])
    assert (degrees(window), velocities(window)) == (0, [4] * 3)


def test_the_heading_follows_a_turn():
    assert degrees(walked([(1, 0)] * 8 + [(0, 1)] * 16)) == pytest.approx(90, abs=6)


def test_stepping_back_after_a_halt_does_not_turn_the_squad_round():
    assert degrees(walked([(1, 0)] * 8 + [(0, 0)] * 400 + [(-0.2, 0)] * 10)) == 0


def test_one_unit_walking_off_does_not_turn_a_halted_squad():
    alone = np.array([[0, 0], [0, 0], [0, 1.0]])
    assert degrees(walked([(1, 0)] * 8 + [(0, 0)] * 20 + [alone] * 40)) == 0
