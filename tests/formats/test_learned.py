"""A model from `formations learn`. The files in `learned-3/` are never written again."""

from pathlib import Path

import numpy as np
import pytest

from squadsense_models.formations import Ensemble
from squadsense_models.formations.raster import Poses

FOLDER = Path(__file__).parent / "learned-3"


def poses():
    """Twenty squads of eight, from two tidy files to a scatter, marching along x."""
    n, disorder = np.arange(8), np.linspace(0, 5, 20)[:, None]
    places = -2 * (n // 2) + 2j * (n % 2) + disorder * np.exp(2.4j * n) * n / 4
    return Poses(places.ravel(), np.full(160, 3 + 0j), np.full(20, 3 + 0j), np.arange(0, 161, 8))


def test_a_learned_model_gives_the_answers_and_the_layouts_that_it_gave_when_it_was_written():
    model = Ensemble.load(FOLDER)
    assert model.labels == ("file", "pincers", "none")
    assert model.probabilities(poses()) == pytest.approx(np.loadtxt(FOLDER / "answers.txt"), abs=0.05)
    layout = model.runtime.shapes.learned[0].layouts_for(8)[0]
    assert (np.ptp(layout.real), np.ptp(layout.imag)) == pytest.approx((6, 2), abs=0.3)
