"""How well a model does on labelled ticks: its scores, what more training did to them, and a sheet of its mistakes.

It is the labels that a game server would have held that are scored, after steadying.
"""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import numpy as np

from squadsense_models.formations.classifier import Card, Classifier
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.model import FormationModel
from squadsense_models.formations.raster import Poses
from squadsense_models.formations.shapes import NONE
from squadsense_models.formations.simulate import simulate_match
from squadsense_models.formations.state import SquadTable
from squadsense_models.formations.tracking import RESTART_JUMP_S
from squadsense_models.records import Combat
from squadsense_models.ticks import Squad, Tick, TickBatch

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Prediction(NamedTuple):
    """A tick, and the label held after it."""

    tick: Tick
    label: str
    confidence: float


def predict_labels(ensemble: Classifier, ticks: Sequence[Tick]) -> list[Prediction]:
    """Run a recording through a fresh model. Late and repeated ticks are left out."""
    model = FormationModel(ensemble)
    readings = (r for i in range(0, len(ticks), 4096) for r in model.observe_many(ticks[i : i + 4096]))
    return [Prediction(tick, r.label, r.confidence) for tick, r in zip(ticks, readings, strict=True) if not r.stale]


def split_stretches(predictions: Iterable[Prediction]) -> Iterator[list[Prediction]]:
    """Yield each unbroken run of one squad's ticks that have the same true label, or none, squad by squad."""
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
        runs = [run for run in split_stretches(predictions) if run[0].tick.label is not None]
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
        """Return all scores as plain data. JSON has no infinity, so the counts of changes say why a delay is null."""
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


def _from_first_report(run: list[Prediction]) -> list[Prediction]:
    return list(itertools.dropwhile(lambda prediction: prediction.label != prediction.tick.label, run))


def _changes_a_minute(runs: list[list[Prediction]]) -> float | None:
    # A stretch that is never reported counts whole, so that being wrong throughout cannot pass for being steady.
    held = [_from_first_report(run) or run for run in runs]
    changes = sum(a.label != b.label for run in held for a, b in itertools.pairwise(run))
    seconds = sum(run[-1].tick.ts - run[0].tick.ts for run in held)
    return 60 * changes / seconds if seconds else None


def _delays(runs: list[list[Prediction]]) -> list[float]:
    delays = []
    for before, run in itertools.pairwise(runs):
        old, new = before[-1].tick, run[0].tick
        if old.squad == new.squad and old.ts < new.ts and old.label != new.label:
            reported = _from_first_report(run)
            delays.append(reported[0].tick.ts - run[0].tick.ts if reported else math.inf)
    return delays


def _calibration_error(labelled: list[Prediction]) -> float:
    confidence = np.array([prediction.confidence for prediction in labelled])
    right = np.array([prediction.label == prediction.tick.label for prediction in labelled])
    bands = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bands, weights=confidence - right)).sum() / len(labelled))


RECALL_DROP, POOR_RECALL = 0.05, 0.8
"""A fall in recall, and a new label's recall, that are worth a warning."""

HOLD_OUT_ONE_IN = 4

Event = TypeVar("Event", bound=Tick | Combat)


class Comparison(NamedTuple):
    """Two models' recall by true label. `before` lacks the labels that the earlier model did not know."""

    before: Mapping[str, float]
    after: Mapping[str, float]

    @classmethod
    def on(cls, ticks: Sequence[Tick], before: Classifier, after: Classifier) -> "Comparison":
        was, now = (Scores.of(predict_labels(model, ticks)).recall for model in (before, after))
        return cls({label: was[label] for label in was if label in (*before.labels, NONE)}, now)

    def dropped(self) -> list[str]:
        return [label for label, recall in self.before.items() if recall - self.after[label] >= RECALL_DROP]

    def poorly_learnt(self) -> list[str]:
        return [label for label, recall in self.after.items() if label not in self.before and recall < POOR_RECALL]


def simulated_tests(card: Card, sessions: int) -> dict[str, list[Tick]]:
    """Simulate patrols in a model's shapes, and gamepad players, who are sloppier but know only the built-in ones."""
    if not sessions:
        return {}
    shapes = [*card.shapes().values()]
    sizes = [max(shape.min_units, 4) + number % 5 for number in range(sessions) for shape in shapes]
    patrols = (
        simulate_match(str(number), squads=1, units=size, seconds=45, hz=4, seed=number, shapes=shapes)
        for number, size in enumerate(sizes)
    )
    return {"simulator": [*itertools.chain.from_iterable(patrols)], "gamepad": [*gamepad_sessions(sessions, seed=2)]}


def hold_out(events: Sequence[Event], truth: str = "label") -> tuple[list[Event], list[Event]]:
    """Split events into those to learn from and those to score: one in four of the matches that have the field `truth`.

    A match is not held out if no other would be left to teach one of its labels, so the second list may be empty.
    """
    labels: dict[str, set[str]] = {}
    for event in events:
        if label := getattr(event, truth, None):
            labels.setdefault(event.match_id, set()).add(label)
    teachers, held = Counter(label for each in labels.values() for label in each), set[str]()
    matches = list(labels)
    for match in (match for turn in range(HOLD_OUT_ONE_IN) for match in matches[turn::HOLD_OUT_ONE_IN]):
        if len(held) < max(1, len(matches) // HOLD_OUT_ONE_IN) and all(teachers[label] > 1 for label in labels[match]):
            held.add(match)
            teachers.subtract(labels[match])
    return [e for e in events if e.match_id not in held], [e for e in events if e.match_id in held]


SHEET_COLUMNS, MOST_MISTAKES = 6, 36


def draw_mistakes(predictions: Sequence[Prediction], path: Path) -> int:
    """Draw one wrong tick from each of the stretches that have the most. Return how many were drawn."""
    from matplotlib.figure import Figure  # slow to import

    wrong = ([p for p in run if p.tick.label not in (None, p.label)] for run in split_stretches(predictions))
    worst = sorted(filter(None, wrong), key=len, reverse=True)[:MOST_MISTAKES]
    shown = sorted((run[len(run) // 2] for run in worst), key=lambda p: (p.tick.label, p.label))
    poses = _poses_at(shown, predictions)

    rows = max(1, math.ceil(len(shown) / SHEET_COLUMNS))
    figure = Figure(figsize=(2.3 * SHEET_COLUMNS, 2.9 * rows + 0.4), layout="constrained")
    figure.suptitle("Each main body faces up the page. Arrows are velocities." if shown else "No mistakes.")
    for number, (prediction, pose) in enumerate(zip(shown, poses, strict=True), start=1):
        _draw_mistake(figure.add_subplot(rows, SHEET_COLUMNS, number), prediction, pose)
    figure.savefig(path, dpi=90)
    return len(shown)


def _poses_at(shown: Sequence[Prediction], predictions: Sequence[Prediction]) -> list[Poses]:
    """Return the main body that the model saw at each of `shown`."""
    poses = dict.fromkeys((prediction.tick for prediction in shown), Poses.of([]))
    table = SquadTable()
    for tick, _, _ in predictions:
        table.update_windows(TickBatch.of([tick]), table.rows_of([tick.squad]))
        if tick in poses:
            poses[tick] = table.pose(table.rows[tick.squad])
    return list(poses.values())


def _draw_mistake(axes: "Axes", prediction: Prediction, pose: Poses) -> None:
    tick, label, confidence = prediction
    axes.set_title(f"{tick.label}, read as {label} ({confidence:.2f})", fontsize=9, parse_math=False)
    axes.set(xticks=[], yticks=[], aspect="equal")
    if not len(pose.position):
        return
    pose = pose.rotated(math.pi / 2 - np.angle(pose.heading))
    place = pose.position - pose.position.mean()
    reach = 1.35 * max(np.abs(place).max(), 1.0)
    arrows = 0.3 * reach * pose.velocity / max(np.abs(pose.velocity).max(), 1.0)
    axes.quiver(place.real, place.imag, arrows.real, arrows.imag, units="xy", scale=1, width=reach / 60, color="grey")
    axes.scatter(place.real, place.imag, s=22, color="tab:red", zorder=2)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    where = f"{tick.squad.match_id} {tick.squad.squad_id} at {tick.ts:.1f} s\n{2 * reach:.0f} m across"
    axes.set_xlabel(where, fontsize=7, parse_math=False)
