import numpy as np
import pytest
from msgspec.structs import replace

from squadsense_models.chance import Chance
from squadsense_models.formations import ModelError
from squadsense_models.formations.corpus import RECIPES, Variety, simulate_corpus
from squadsense_models.formations.shapes import Outline

SHIPPED = RECIPES["shipped"]


def lines(**switches):
    """The units of simulated lines, with only the named augmentations."""
    variety = replace(Variety(False, False, False, False, False), **switches)
    poses, targets = simulate_corpus(replace(SHIPPED, variety=variety), 600, Chance(0))
    poses = poses.take(np.flatnonzero(targets == SHIPPED.labels.index("line")))
    return np.split(poses.position, poses.starts[1:-1])


def gaps(squads):
    return np.array([np.abs(np.diff(squad)) for squad in squads])


def test_with_no_augmentation_every_squad_has_one_size_and_spacing():
    assert np.median(gaps(lines()), axis=1) == pytest.approx(4, abs=0.3)


def test_the_spacing_switch():
    spacings = np.median(gaps(lines(spacing=True)), axis=1)
    assert spacings.min() < 3 < 6 < spacings.max()


def test_the_size_switch():
    assert {len(squad) for squad in lines(size=True)} >= {3, 5, 8}


def test_the_noise_switch():
    assert np.median(gaps(lines()).std(axis=1)) < 0.02 < 0.2 < np.median(gaps(lines(noise=True)).std(axis=1))


def test_sloppy_squads_cover_every_label_and_the_range_of_real_games():
    poses, targets = simulate_corpus(SHIPPED, 4000, Chance(0))
    assert set(targets) == set(range(6))
    assert np.isfinite([*poses.position, *poses.velocity, *poses.heading]).all()
    spreads = [squad.std() for squad in np.split(poses.position, poses.starts[1:-1])]
    assert np.percentile(spreads, 3) < 1 < 150 < np.percentile(spreads, 97)
    assert np.percentile(np.abs(poses.velocity), 10) < 0.2 < 15 < np.percentile(np.abs(poses.velocity), 99)


def test_the_papers_recipe_has_its_five_labels():
    assert RECIPES["paper"].labels == ("wedge", "line", "column", "arrow", "cluster")


@pytest.mark.parametrize("name", ["wedge", "none"])
def test_a_shape_cannot_take_a_label_that_is_in_use(name):
    with pytest.raises(ModelError, match="another name"):
        SHIPPED.with_shapes([Outline(name, (((0, 0), (1, 1)),))])
