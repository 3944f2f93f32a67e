"""A contact sheet of a model's mistakes."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from squadsense_models.formations.evaluation.scores import Prediction, stretches
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.tracks import Tracks
from squadsense_models.ticks import TickBatch

COLUMNS = 6


def draw_mistakes(predictions: Sequence[Prediction], path: Path, most: int = 36) -> int:
    """Draw one wrong tick from each of the stretches that have the most. Returns how many were drawn."""
    wrong = ([v for v in run if v.tick.label not in (None, v.label)] for run in stretches(predictions))
    worst = sorted(filter(None, wrong), key=len, reverse=True)[:most]
    shown = sorted((run[len(run) // 2] for run in worst), key=lambda v: (v.tick.label, v.label))
    poses = _poses_at(shown, predictions)

    rows = max(1, math.ceil(len(shown) / COLUMNS))
    figure = Figure(figsize=(2.3 * COLUMNS, 2.9 * rows + 0.4), layout="constrained")
    figure.suptitle("Each main body faces up the page. Arrows are velocities." if shown else "No mistakes.")
    for number, (prediction, pose) in enumerate(zip(shown, poses, strict=True), start=1):
        _draw(figure.add_subplot(rows, COLUMNS, number), prediction, pose)
    figure.savefig(path, dpi=90)
    return len(shown)


def _poses_at(shown: Sequence[Prediction], predictions: Sequence[Prediction]) -> list[Poses]:
    """The main body that the model saw at each of `shown`."""
    poses = dict.fromkeys((prediction.tick for prediction in shown), Poses.of([]))
    tracks = Tracks(labels=0)
    for tick, _, _ in predictions:
        tracks.advance(TickBatch.of([tick]))
        if tick in poses:
            poses[tick] = tracks.pose(tick.squad)
    return list(poses.values())


def _draw(axes: Axes, prediction: Prediction, pose: Poses) -> None:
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
