"""Accuracy, steadiness and calibration of the labels that a game server would have held."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.formations.clock import RESTART_JUMP_S
from squadsense_models.formations.model import Classifier, FormationModel
from squadsense_models.ticks import Squad, Tick


class Prediction(NamedTuple):
    """A tick, and the label held after it."""

    tick: Tick
    label: str
    confidence: float


def judge(ensemble: Classifier, ticks: Sequence[Tick]) -> list[Prediction]:
    """Run a recording through a fresh model. Late and repeated ticks are left out."""
    model = FormationModel(ensemble)
    readings = (r for i in range(0, len(ticks), 4096) for r in model.observe_many(ticks[i : i + 4096]))
    return [Prediction(tick, r.label, r.confidence) for tick, r in zip(ticks, readings, strict=True) if not r.stale]


def stretches(predictions: Iterable[Prediction]) -> Iterator[list[Prediction]]:
    """Each unbroken run of one squad's ticks that have the same true label, or none, squad by squad."""
    squads: dict[Squad, list[list[Prediction]]] = defaultdict(list)
    for prediction in predictions:
        runs, tick = squads[prediction.tick.squad], prediction.tick
        last = runs[-1][-1].tick if runs else None
        if last is None or last.label != tick.label or abs(tick.ts - last.ts) > RESTART_JUMP_S:
            runs.append([])
        runs[-1].append(prediction)
    return itertools.chain.from_iterable(squads.values())


@dataclass(frozen=True, slots=True)
class Scores:
    """What is measured on the labelled ticks of a recording."""

    confusion: Counter[tuple[str, str]]
    """Ticks, by true label and held label."""
    changes_a_minute: float | None
    """Changes while the true label stays the same, counted from when it was first reported."""
    delays_s: Sequence[float]
    """For each change of a squad's true label, the time until it was reported. A miss counts as infinite."""
    calibration_error: float
    """The gap between confidence and accuracy, averaged over ten bands of confidence."""

    @classmethod
    def of(cls, predictions: Iterable[Prediction]) -> Self:
        """Score predictions, of which at least one must be labelled."""
        runs = [run for run in stretches(predictions) if run[0].tick.label is not None]
        labelled = list(itertools.chain.from_iterable(runs))
        confusion = Counter((str(prediction.tick.label), prediction.label) for prediction in labelled)
        return cls(confusion, _changes_a_minute(runs), _delays(runs), _calibration_error(labelled))

    @property
    def ticks(self) -> Counter[str]:
        """How many ticks have each true label."""
        return Counter(truth for truth, _ in self.confusion.elements())

    @property
    def recall(self) -> dict[str, float]:
        return {label: self.confusion[label, label] / count for label, count in sorted(self.ticks.items())}

    @property
    def mean_recall(self) -> float:
        return statistics.fmean(self.recall.values())

    @property
    def missed_changes(self) -> int:
        return self.delays_s.count(math.inf)

    @property
    def median_delay_s(self) -> float | None:
        """None if no true label changes, and infinite if half of the changes or more are missed."""
        return statistics.median(self.delays_s) if self.delays_s else None

    def summary(self) -> dict[str, object]:
        """Everything, as plain data. JSON has no infinity, so the counts of changes say why a delay is null."""
        confusion: dict[str, dict[str, int]] = defaultdict(dict)
        for (truth, held), count in sorted(self.confusion.items()):
            confusion[truth][held] = count
        return {
            "mean_recall": self.mean_recall,
            "recall": self.recall,
            "confusion": dict(confusion),
            "changes_a_minute": self.changes_a_minute,
            "true_changes": len(self.delays_s),
            "missed_changes": self.missed_changes,
            "median_delay_s": None if self.median_delay_s == math.inf else self.median_delay_s,
            "calibration_error": self.calibration_error,
        }


def _once_reported(run: list[Prediction]) -> list[Prediction]:
    return list(itertools.dropwhile(lambda prediction: prediction.label != prediction.tick.label, run))


def _changes_a_minute(runs: list[list[Prediction]]) -> float | None:
    # A stretch that is never reported counts whole, so that being wrong throughout cannot pass for being steady.
    held = [_once_reported(run) or run for run in runs]
    changes = sum(a.label != b.label for run in held for a, b in itertools.pairwise(run))
    seconds = sum(run[-1].tick.ts - run[0].tick.ts for run in held)
    return 60 * changes / seconds if seconds else None


def _delays(runs: list[list[Prediction]]) -> list[float]:
    delays = []
    for before, run in itertools.pairwise(runs):
        old, new = before[-1].tick, run[0].tick
        if old.squad == new.squad and old.ts < new.ts and old.label != new.label:
            reported = _once_reported(run)
            delays.append(reported[0].tick.ts - run[0].tick.ts if reported else math.inf)
    return delays


def _calibration_error(labelled: list[Prediction]) -> float:
    confidence = np.array([prediction.confidence for prediction in labelled])
    right = np.array([prediction.label == prediction.tick.label for prediction in labelled])
    bands = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bands, weights=confidence - right)).sum() / len(labelled))
