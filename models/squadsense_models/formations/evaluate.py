"""How well a model does on labelled ticks: its scores, what more training did to them, and a sheet of its mistakes.

It is the labels that a game server would have held that are scored, after steadying.
"""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.formations.classifier import Classifier
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.layouts import LearnedShape
from squadsense_models.formations.model import FormationModel, Reading
from squadsense_models.formations.shapes import NONE, Shape
from squadsense_models.formations.simulate import simulate_match
from squadsense_models.formations.tracking import RESTART_JUMP_S
from squadsense_models.records import Combat
from squadsense_models.ticks import Squad, Tick


class Prediction(NamedTuple):
    """A tick, and the label held after it."""

    tick: Tick
    label: str
    confidence: float
    reading: Reading | None = None


def predict_labels(ensemble: Classifier, ticks: Sequence[Tick]) -> list[Prediction]:
    """Run a recording through a fresh model. Late and repeated ticks are left out."""
    model = FormationModel(ensemble)
    readings = (r for i in range(0, len(ticks), 4096) for r in model.observe_many(ticks[i : i + 4096]))
    return [Prediction(tick, r.label, r.confidence, r) for tick, r in zip(ticks, readings, strict=True) if not r.stale]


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

    def mistakes(self, label: str) -> list[tuple[str, float]]:
        """Return what a true label was held as when it was wrong, commonest first, each with its share of the ticks."""
        held = [(answer, count) for (truth, answer), count in self.confusion.most_common() if truth == label]
        return [(answer, count / sum(count for _, count in held)) for answer, count in held if answer != label]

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
            "missed_changes": self.delays_s.count(math.inf),
            "median_delay_s": None if self.median_delay_s == math.inf else self.median_delay_s,
            "calibration_error": self.calibration_error,
        }


def score(ensemble: Classifier, ticks: Sequence[Tick]) -> Scores:
    return Scores.of(predict_labels(ensemble, ticks))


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


HOLD_OUT_ONE_IN = 4

Event = TypeVar("Event", bound=Tick | Combat)


class Comparison(NamedTuple):
    """Two models' recall by true label. `before` lacks the labels that the earlier model did not know."""

    before: Mapping[str, float]
    after: Mapping[str, float]

    @classmethod
    def on(cls, ticks: Sequence[Tick], before: Classifier, after: Classifier) -> "Comparison":
        was, now = score(before, ticks).recall, score(after, ticks).recall
        return cls({label: was[label] for label in was if label in (*before.labels, NONE)}, now)


def simulated_tests(shapes: Sequence[Shape], sessions: int) -> dict[str, list[Tick]]:
    """Simulate patrols in these shapes, and gamepad players, who are sloppier but know only the built-in ones."""
    sizes = [max(shape.min_units, 4) + number % 5 for number in range(sessions) for shape in shapes]
    patrols = (
        simulate_match(str(number), squads=1, units=size, seconds=45, hz=4, seed=number, shapes=shapes)
        for number, size in enumerate(sizes)
    )
    return {"simulator": [*itertools.chain.from_iterable(patrols)], "gamepad": [*gamepad_sessions(sessions, seed=2)]}


def hold_out(events: Sequence[Event], truth: str = "label") -> tuple[list[Event], list[Event]]:
    """Split events into those to learn from and those to score: one in four of the matches that have the field `truth`.

    More are held out where they add a label to the test. None is if no other would be left to teach one of its labels,
    so the second list may be empty.
    """
    labels: dict[str, set[str]] = {}
    for event in events:
        if label := getattr(event, truth, None):
            labels.setdefault(event.match_id, set()).add(label)
    teachers, held = Counter(label for each in labels.values() for label in each), dict[str, set[str]]()
    matches = list(labels)
    for match in (match for turn in range(HOLD_OUT_ONE_IN) for match in matches[turn::HOLD_OUT_ONE_IN]):
        is_wanted = len(held) < len(matches) // HOLD_OUT_ONE_IN or labels[match].difference(*held.values())
        if is_wanted and all(teachers[label] > 1 for label in labels[match]):
            held[match] = labels[match]
            teachers.subtract(labels[match])
    return [e for e in events if e.match_id not in held], [e for e in events if e.match_id in held]


def hold_out_endings(ticks: Sequence[Tick]) -> tuple[list[Tick], list[Tick]]:
    """Split the labels where no match can be spared: the last quarter of each label's ticks is scored."""
    counts, seen = Counter(tick.label for tick in ticks), Counter[str | None]()
    learnt, scored = [], []
    for tick in ticks:
        seen[tick.label] += 1
        is_scored = counts[tick.label] - seen[tick.label] < counts[tick.label] // HOLD_OUT_ONE_IN
        learnt.append(replace(tick, label=None) if is_scored else tick)
        scored.append(tick if is_scored else replace(tick, label=None))
    return learnt, scored


def blamed_share(predictions: Iterable[Prediction]) -> float | None:
    """Return the share of the ticks that rightly hold a formation in which someone is out of position."""
    good = [p.reading for p in predictions if p.label == p.tick.label and p.reading and p.reading.slots]
    return statistics.fmean(any(slot.out for slot in reading.slots) for reading in good) if good else None


SHEET_COLUMNS, SHAPE_COLUMNS = 6, 4


class Panel(NamedTuple):
    """One picture of a sheet. `places` are forward + i * right, and the units that are `faded` are detached."""

    title: str
    places: Points
    faded: NDArray[np.bool_]
    colour: str = "tab:blue"
    caption: str = ""


def draw_sheet(predictions: Iterable[Prediction], path: Path, shapes: Iterable[LearnedShape] = ()) -> int:
    """Draw a row for each label: any learned layouts at a few sizes, and then its worst mistakes. Count those."""
    from matplotlib.figure import Figure  # slow to import

    rows: dict[str | None, list[Panel]] = defaultdict(list)
    for shape in shapes:
        sizes = sorted({len(layout) for layout in shape.layouts})
        for size in sorted({sizes[round(n)] for n in np.linspace(0, len(sizes) - 1, SHAPE_COLUMNS)}):
            rows[shape.name].append(Panel(f"{shape.name} of {size}", shape.layouts_for(size)[0], np.zeros(size, bool)))
    wrong = ([p for p in run if p.tick.label not in (None, p.label)] for run in split_stretches(predictions))
    for run in sorted(filter(None, wrong), key=len, reverse=True):
        if len(row := rows[run[0].tick.label]) < SHEET_COLUMNS:
            row.append(_picture_mistake(*run[len(run) // 2]))

    figure = Figure(figsize=(2.2 * SHEET_COLUMNS, height := 2.8 * len(rows) + 0.9))
    legend = "Each squad faces up the page. Grey units are detached." if rows else "No mistakes."
    figure.suptitle(legend, y=1 - 0.1 / height)
    figure.subplots_adjust(0.01, 0.1 / height, 0.99, 1 - 0.4 / height, 0.1, 0)
    for number, row in enumerate(rows.values()):
        for column, (title, places, faded, colour, caption) in enumerate(row):
            axes = figure.add_subplot(len(rows), SHEET_COLUMNS, number * SHEET_COLUMNS + column + 1)
            about = places - (places[~faded].mean() if not faded.all() else 0)
            reach = 1.2 * np.abs(about[~faded]).max(initial=5.0)
            axes.scatter(about.imag, about.real, s=16, c=np.where(faded, "grey", colour).tolist())
            axes.set(xticks=[], yticks=[], aspect="equal", xlim=(-reach, reach), ylim=(-reach, reach))
            axes.set_title(title, fontsize=9, parse_math=False)
            axes.set_xlabel(f"{caption}{2 * reach:.0f} m across", fontsize=7, parse_math=False)
    figure.savefig(path, dpi=80)
    return sum(bool(panel.caption) for row in rows.values() for panel in row)


def _picture_mistake(tick: Tick, label: str, confidence: float, reading: Reading | None) -> Panel:
    assert reading
    places = tick.xz @ np.array([1, 1j]) / complex(*reading.heading or (0, 1))
    title, where = f"{tick.label}\nread as {label} ({confidence:.2f})", f"{tick.match_id} {tick.squad.squad_id}"
    faded, caption = np.isin(tick.unit_ids, reading.detached), f"{where[-32:]}\nat {tick.ts:.1f} s, "
    return Panel(title, places if tick.mirrored else places.conj(), faded, "tab:red", caption)
