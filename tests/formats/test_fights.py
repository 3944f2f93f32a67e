"""`fights-1` is a forecast's folder. It is never written again."""

from pathlib import Path

import numpy as np
import pytest

from squadsense_models.events.reader import read_records
from squadsense_models.fights.forecast import Forecaster
from squadsense_models.records import Combat
from squadsense_models.tactics.model import TacticModel
from squadsense_models.ticks import Tick
from tests.game import ambush


def test_a_stored_forecast_gives_the_answers_that_it_gave():
    """From ticks on, since the weights are only as good as the meaning of their inputs."""
    forecaster = Forecaster.load(Path(__file__).parent / "fights-1")
    model, seen = TacticModel(forecaster=forecaster), []
    model.on_measured = seen.append
    model.add_events(read_records(ambush(seconds=39), Tick, Combat))
    scale, contacts = seen[-1].battle.state.fights.scale, [each.contacts for each in seen if len(each.contacts)][-1]
    assert np.sort(forecaster.log_odds(contacts, forecaster.unit_m(scale))[0]) == pytest.approx(
        [-0.647, 0.125], abs=0.01
    )
