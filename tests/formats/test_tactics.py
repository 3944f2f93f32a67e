"""`tactics-1` is a model's folder, with its answers on the day that it was written. It is never written again."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from squadsense.events import Reader
from squadsense_models.events.schema import as_tick
from squadsense_models.tactics.classifier import TacticClassifier
from squadsense_models.tactics.features import PairBatch
from squadsense_models.tactics.model import TacticModel
from tests.game import ambush, as_lines

FOLDER = Path(__file__).parent / "tactics-1"


def answers():
    """From ticks on, since a network is only as good as the meaning of its inputs."""
    model = TacticModel(network := TacticClassifier.load(FOLDER, "cpu"))
    model.add_events(map(as_tick, Reader().events(as_lines(ambush(seconds=39)))))
    model.end_all()
    batch = PairBatch.of([each.pairs for each in model.pending[5::10] if each.pairs is not None])
    return replace(network, with_rules=False).logits(batch)


def test_a_stored_model_gives_the_answers_that_it_gave():
    assert answers() == pytest.approx(np.loadtxt(FOLDER / "answers.txt"), abs=0.01)
