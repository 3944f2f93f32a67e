import numpy as np
import pytest

from squadsense_models.formations.tracking import HELD, NO_LABEL, guess_label, weigh_label

LINE, WEDGE, COLUMN, NONE = range(4)


def holding(label):
    return np.rec.array([(label, NO_LABEL, 0.0, 0.0, label != NO_LABEL)], HELD)[0]


def odds(line=0.0, wedge=0.0, column=0.0):
    return np.array([line, wedge, column], float)


def seconds_to_change(probabilities, dt):
    held = holding(LINE)
    return next((dt * look for look in range(1, 1000) if weigh_label(held, probabilities, dt)), None)


@pytest.mark.parametrize("dt", [0.01, 0.1, 0.25])
def test_patience_is_in_seconds_and_not_in_looks(dt):
    assert seconds_to_change(odds(wedge=1), dt) == pytest.approx(0.7, abs=dt + 1e-9)


def test_a_smaller_lead_takes_longer_and_a_slight_one_never_wins():
    assert 2 < seconds_to_change(odds(line=0.3, wedge=0.7), 0.25) < 3
    assert seconds_to_change(odds(line=0.45, wedge=0.55), 0.25) is None


def test_doubts_do_not_add_up_across_reassurances():
    held = holding(LINE)
    assert not any(weigh_label(held, look, 0.25) for look in [odds(wedge=1), odds(line=1)] * 100)


def test_a_first_guess_is_replaced_without_waiting_but_only_once():
    held = holding(NO_LABEL)
    assert guess_label(held, odds(wedge=0.9, column=0.1), NONE)
    assert weigh_label(held, odds(wedge=0.1, column=0.9), 0.25)
    assert not weigh_label(held, odds(column=0.2, line=0.8), 0.25)
    assert (held.label, held.previous, held.confidence) == (COLUMN, WEDGE, 0.2)
