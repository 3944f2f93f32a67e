"""Judging a model by the events that it sent, against what was planted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import adjusted_rand_score

from squadsense_models.styles import Assessment, MatchResult, Simulation, Skip


@dataclass(frozen=True)
class Recovery:
    """By each player's last event."""

    adjusted_rand_index: float
    """Of single-style players with 50 or more matches."""
    largest_share: float
    switchers: int
    """Those with 100 or more matches since."""
    switchers_in_new_style: int
    hybrids: int
    """Those with 100 or more matches."""
    hybrids_flagged: int


def assessments(outputs: Sequence[Assessment | Skip]) -> list[Assessment]:
    return [output for output in outputs if isinstance(output, Assessment)]


def rmse(results: Sequence[MatchResult], forecasts: ArrayLike) -> float:
    """Of the log score, leaving out the first tenth as warm-up."""
    errors = np.log([result.score for result in results]) - np.asarray(forecasts)
    return round(float(np.sqrt(np.mean(errors[len(errors) // 10 :] ** 2))), 4)


def recovery(simulation: Simulation, events: Sequence[Assessment]) -> Recovery:
    ids = [result.player_id for result in simulation.results]
    last, truth = dict(zip(ids, events, strict=True)), dict(zip(ids, simulation.true_styles.tolist(), strict=True))
    in_last_style = Counter(
        p for p, style in zip(ids, simulation.true_styles.tolist(), strict=True) if style == truth[p]
    )
    special = simulation.hybrids.keys() | simulation.switchers.keys()
    singles = [p for p in last if in_last_style[p] >= 50 and p not in special]
    found = Counter((truth[p], last[p].style_id) for p in singles)
    commonest = dict(pair for pair, _ in reversed(found.most_common()))
    switchers = [p for p, (_, new) in simulation.switchers.items() if truth[p] == new and in_last_style[p] >= 100]
    hybrids = [p for p in simulation.hybrids if in_last_style[p] >= 100]
    return Recovery(
        round(adjusted_rand_score([truth[p] for p in singles], [str(last[p].style_id) for p in singles]), 3),
        round(max(Counter(event.style_id for event in last.values()).values()) / len(last), 3),
        len(switchers),
        sum(last[p].style_id == commonest.get(truth[p]) for p in switchers),
        len(hybrids),
        sum(last[p].hybrid for p in hybrids),
    )


def calibration(simulation: Simulation, events: Sequence[Assessment]) -> list[dict[str, float]]:
    """How often a stated probability came true, for single-style players, once the styles have been found."""
    special = simulation.hybrids.keys() | simulation.switchers.keys()
    judged = [
        (events[i].style_id, events[i].probability, simulation.true_styles[i])
        for i in range(len(events) // 4, len(events))
        if events[i].style_id and simulation.results[i].player_id not in special
    ]
    meaning = dict(pair for pair, _ in reversed(Counter((said, true) for said, _, true in judged).most_common()))
    stated = np.array([probability for _, probability, _ in judged])
    right = np.array([meaning[said] == true for said, _, true in judged])
    bands = np.digitize(stated, [0.6, 0.8, 0.95])
    return [
        {"stated": round(float(stated[bands == band].mean()), 3), "right": round(float(right[bands == band].mean()), 3)}
        for band in np.unique(bands)
    ]
