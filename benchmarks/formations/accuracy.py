"""Recall, steadiness and delay from `squadsense replay --every-tick`, beside templates on the same ticks.

python -m benchmarks.formations.accuracy --data FOLDER_OF_REAL_RECORDINGS
"""

import itertools
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import typer

from benchmarks.formations.recordings import drill, labelled_sets, spread_out, write
from benchmarks.formations.results import publish
from benchmarks.formations.templates import Templates
from squadsense_models.chance import Chance
from squadsense_models.formations import Squad, Tick
from squadsense_models.formations.evaluate import Prediction, Scores, predict_labels
from squadsense_models.formations.shapes import SHAPES

SESSIONS = 100


def replayed(ticks: list[Tick]) -> Scores:
    """Score what the command prints with its default settings."""
    with tempfile.TemporaryDirectory() as folder:
        file = write(ticks, Path(folder) / "ticks.jsonl")
        command = [sys.executable, "-m", "squadsense", "replay", "--every-tick", str(file)]
        output = subprocess.run(command, capture_output=True, check=True).stdout
    events = [event for event in map(json.loads, output.splitlines()) if event["type"] == "formation"]
    return Scores.of([Prediction(t, e["label"], e["confidence"]) for t, e in zip(ticks, events, strict=True)])


def tuned_templates(sets: dict[str, list[Tick]]) -> Templates:
    """The rival at its best: its three settings are chosen on the test sets themselves."""
    grid = itertools.starmap(Templates, itertools.product((0.4, 0.5, 0.6), (3.0, 4.0), (0.25, 0.4, 0.5, 0.6)))
    return max(
        grid, key=lambda rival: fmean(Scores.of(predict_labels(rival, t[:20_000])).mean_recall for t in sets.values())
    )


def abrupt_changes() -> list[Tick]:
    """Squads that go from one formation to another between two ticks, so that none of the delay is hidden."""
    ticks, ids = [], tuple("abcdefg")
    for number, pair in enumerate(5 * list(itertools.permutations(SHAPES, 2))):
        chance, squad = Chance(number), Squad(str(number), None, "alpha")
        halves = [(shape, shape.slots(chance, len(ids), 0.3) * (2 if shape.squeezed else 5)) for shape in pair]
        for step in range(200):
            shape, slots = halves[step >= 100 + number % 3]
            xz = (slots - slots.mean() + 0.3 * step).view(np.float64).reshape(-1, 2)
            ticks.append(Tick(squad, step / 10, ids, xz, shape.name))
    return ticks


def main(data: Path | None = None) -> None:
    sets = labelled_sets(data, SESSIONS)
    rival = tuned_templates(sets)
    extras = {
        "gamepad at 1 Hz": [tick for tick in sets["gamepad"] if tick.ts % 1 == 0],
        "gamepad at 0.2 Hz": [tick for tick in sets["gamepad"] if tick.ts % 5 == 0],
        "abrupt changes": abrupt_changes(),
    }
    if data:
        extras["0ad-drill"] = [replace(tick, order=None) for tick in drill(data)]
        extras["0ad-drill, spread out"] = spread_out(extras["0ad-drill"])
    scores = {
        "squadsense": {name: replayed(ticks) for name, ticks in (sets | extras).items()},
        "templates": {name: Scores.of(predict_labels(rival, ticks)) for name, ticks in (sets | extras).items()},
    }
    publish(
        "accuracy",
        {
            "template_settings": repr(rival),
            "mean_recall": {who: fmean(each[name].mean_recall for name in sets) for who, each in scores.items()},
            **{who: {name: score.summary() for name, score in each.items()} for who, each in scores.items()},
        },
    )


if __name__ == "__main__":
    typer.run(main)
