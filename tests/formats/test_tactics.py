"""`tactics-1` is a model's folder, with its answers on the day that it was written. It is never written again."""

from pathlib import Path

import numpy as np
import pytest

from squadsense.events import Reader
from squadsense_models.events.schema import as_tick
from squadsense_models.tactics.classifier import TacticClassifier, as_numbers, run_network
from squadsense_models.tactics.model import TacticModel
from tests.game import ambush, as_lines

FOLDER = Path(__file__).parent / "tactics-1"


def answers():
    """From ticks on, since a network is only as good as the meaning of its inputs."""
    model, seen = TacticModel(network := TacticClassifier.load(FOLDER)), []
    model.on_measured = seen.append
    model.add_events(map(as_tick, Reader().events(as_lines(ambush(seconds=39)))))
    model.end_all()
    numbers = np.concatenate([as_numbers(each.pairs) for each in seen[5::10]])
    return np.array(run_network(numbers, network.weights)) / network.card.temperature


def test_a_stored_model_gives_the_answers_that_it_gave():
    assert answers() == pytest.approx(np.loadtxt(FOLDER / "answers.txt"), abs=0.01)
