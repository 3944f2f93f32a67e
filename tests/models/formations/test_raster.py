import numpy as np
import pytest

from squadsense_models.formations.raster import AlignedRaster, ArrowRaster, Poses


def pose(positions, velocity=2 + 0j):
    positions = np.array(positions, complex)
    return Poses(positions, np.full(len(positions), velocity), np.array([velocity]), np.array([0, len(positions)]))


def extent(plane):
    """The first and last inked row, and column."""
    rows, columns = np.nonzero(plane > 0.3)
    return rows.min(), rows.max(), columns.min(), columns.max()


def test_a_squad_travels_up_the_aligned_raster_and_fills_it():
    presence, right, forward, *_ = AlignedRaster().draw(pose([0, 10 + 10j, 20 + 20j], velocity=1 + 1j))[0]
    assert extent(presence) == (1, 22, 11, 12)
    assert (forward[presence > 0] > 0).all()
    assert right == pytest.approx(0, abs=1e-6)


def test_spacing_shows_only_in_the_size_channel():
    near, far = (AlignedRaster().draw(pose(np.array([0, -3 + 2j, -4 - 3j]) * scale))[0] for scale in (1, 20))
    assert np.delete(near, 3, axis=0) == pytest.approx(np.delete(far, 3, axis=0), abs=1e-5)
    assert near[3].sum() < 0 < far[3].sum()


def test_one_straggler_in_five_is_left_out_but_not_one_in_four():
    four = [0, -3 + 3j, -3 - 3j, -6 + 7j]
    draw = AlignedRaster().draw
    assert draw(pose([*four, 400j])) == pytest.approx(draw(pose(four)), abs=1e-5)
    assert draw(pose([*four[:3], 400j])) != pytest.approx(draw(pose(four[:3])), abs=0.1)


def test_a_crowd_is_no_brighter_than_one_unit():
    assert AlignedRaster().draw(pose(np.zeros(200)))[0, 0].max() == 1


def test_the_papers_raster_is_centred_on_the_centroid_with_an_arrow_from_each_unit():
    units, shafts, heads = ArrowRaster(pixels=65, metres=65).draw(pose([990 + 500j, 1010 + 500j], velocity=8j))[0]
    assert extent(units) == (32, 32, 22, 42)
    assert extent(shafts) == (24, 32, 22, 42)
    assert extent(heads)[0] == 24


@pytest.mark.parametrize("raster", [AlignedRaster(), ArrowRaster(pixels=32)])
def test_a_pose_is_drawn_the_same_alone_or_among_others(raster):
    rng = np.random.default_rng(0)
    position, velocity = rng.normal(0, 30, (2, 24)).view(complex)
    poses = Poses(position, velocity, velocity[:3].copy(), np.array([0, 3, 8, 12]))
    together = raster.draw(poses)
    np.testing.assert_array_equal(raster.draw(poses.take(np.array([2, 0]))), together[[2, 0]])
    np.testing.assert_array_equal(raster.draw(poses.part(1, 9)), together[1:])
