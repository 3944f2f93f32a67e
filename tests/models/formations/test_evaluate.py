import math

import numpy as np
import pytest

from squadsense_models.formations import Squad, Tick
from squadsense_models.formations.evaluate import Prediction, Scores

NAMES = {"w": "wedge", "l": "line", ".": None}


def predictions(true, held, confidence=1.0, squad="alpha"):
    """One tick a second, a letter for each."""
    return [
        Prediction(Tick(Squad("m", None, squad), float(ts), (), np.empty((0, 2)), NAMES[t]), NAMES[h], confidence)
        for ts, (t, h) in enumerate(zip(true, held, strict=True))
    ]


def test_each_label_counts_alike_and_unlabelled_ticks_do_not_count():
    scores = Scores.of(predictions("wwww..ll", "wwwwllwl"))
    assert (scores.recall, scores.mean_recall) == ({"line": 0.5, "wedge": 1.0}, 0.75)


def test_catching_up_with_a_change_is_delay_and_leaving_it_again_is_unsteadiness():
    scores = Scores.of(predictions("www..llllllll", "wwwwwwwllwlll"))
    assert scores.median_delay_s == 2
    assert scores.changes_a_minute == pytest.approx(60 * 2 / (2 + 5))


def test_a_change_that_is_never_reported_has_no_end_to_its_delay():
    assert Scores.of(predictions("wwll", "wwww")).median_delay_s == math.inf


@pytest.mark.parametrize(
    ("true", "held", "expected"),
    [("wwww", "wwww", [0, 0, None]), ("wwll", "wwww", [1, 1, None]), ("wllwwl", "wwlwww", [3, 1, 1])],
)
def test_the_summary_tells_no_changes_from_changes_never_reported(true, held, expected):
    summary = Scores.of(predictions(true, held)).summary()
    assert [summary[name] for name in ("true_changes", "missed_changes", "median_delay_s")] == expected


def test_squads_are_scored_apart():
    wedges, lines = predictions("www", "www"), predictions("lll", "lll", squad="bravo")
    interleaved = [prediction for pair in zip(wedges, lines, strict=True) for prediction in pair]
    scores = Scores.of(interleaved)
    assert (scores.changes_a_minute, scores.median_delay_s) == (0, None)


@pytest.mark.parametrize(("confidence", "error"), [(0.75, 0.0), (1.0, 0.25)])
def test_calibration_error_is_the_gap_between_confidence_and_accuracy(confidence, error):
    assert Scores.of(predictions("wwww", "wwwl", confidence)).calibration_error == pytest.approx(error)
