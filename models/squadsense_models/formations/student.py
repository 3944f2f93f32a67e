"""The small network that answers before the ensemble is asked. It is distilled from the ensemble.

It reads the aligned raster's dots as a set, as PointNet does (Qi et al. 2017), so nothing has to be drawn:

    (1) first[u]  = relu(unit(features[u]))
    (2) second[u] = relu(again(first[u]) + context(pool(first)))
    (3) logits    = output(relu(narrow(relu(wide(pool(second))))))

Each name is a linear layer, and `pool` is the mean and the maximum over the squad's units.
"""

import io
import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled
from squadsense_models.formations.card import STUDENT_FILE, Card
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.raster.aligned import AlignedRaster, Dots
from squadsense_models.nn import CARD_FILE, Floats, damaged, linear, read_part, relu, softmax

FEATURES, WIDTH = 16, 64
POSES_AT_ONCE = 128

BUSY_S, IDLE_S = 0.35, 2.0
"""A squad that is looked at every `BUSY_S` has many answers to steady its label, and each must be cheap. From `IDLE_S`
on, one answer decides the label and the CPU has time to spare, so the ensemble gives them all."""


class Layers(NamedTuple):
    """Each has a row of weights for each input, and then a row of biases."""

    unit: Floats
    context: Floats
    again: Floats
    wide: Floats
    narrow: Floats
    output: Floats


def layer_sizes(labels: int) -> list[tuple[int, int]]:
    """The inputs and outputs of each of `Layers`."""
    pooled = 2 * WIDTH
    return [(FEATURES, WIDTH), (pooled, WIDTH), (WIDTH, WIDTH), (pooled, pooled), (pooled, WIDTH), (WIDTH, labels)]


@dataclass(frozen=True, slots=True)
class Student:
    """Its answer for a busy squad stands if its likeliest label has a probability above `threshold`."""

    layers: Layers
    threshold: float
    handed: bool = False

    @classmethod
    def read(cls, folder: Path, card: Card) -> Self | None:
        """The student of the model in `folder`, if its card says that it has one."""
        if card.student_threshold is None:
            return None
        try:
            stored = np.load(io.BytesIO(read_part(folder, STUDENT_FILE)))
            layers = Layers._make(np.array(stored[name], np.float32, order="C") for name in Layers._fields)
        except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
            raise damaged(folder / STUDENT_FILE, "it is not an archive of the student's layers") from error
        if [layer.shape for layer in layers] != [(1 + rows, width) for rows, width in layer_sizes(len(card.labels))]:
            raise damaged(folder / STUDENT_FILE, f"it does not match the labels in {CARD_FILE}")
        return cls(layers, card.student_threshold, isinstance(card.raster, AlignedRaster) and card.raster.handed)

    def write(self, folder: Path) -> None:
        np.savez(folder / STUDENT_FILE, **self.layers._asdict())

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Shape (poses, labels). A row does not depend on the others."""
        parts = (poses.part(start, start + POSES_AT_ONCE) for start in range(0, max(len(poses), 1), POSES_AT_ONCE))
        return softmax(np.concatenate([self._logits(Dots.of(part, self.handed)) for part in parts]))

    def unsure(self, probabilities: NDArray[np.float64], seconds: NDArray[np.float64]) -> NDArray[np.int64]:
        """The indices of the poses to pass on, given the `seconds` since each squad's last look."""
        needed = np.interp(seconds, (BUSY_S, IDLE_S), (self.threshold, 1.0))
        return np.flatnonzero(~(probabilities.max(axis=1) > needed))

    def _logits(self, dots: Dots) -> Floats:
        unit, context, again, wide, narrow, output = self.layers
        first = relu(linear(features_of(dots), unit))  # (1)
        second = linear(first, again)
        second += linear(_pool(first, dots.starts), context).repeat(dots.starts[1:] - dots.starts[:-1], axis=0)
        squads = _pool(relu(second), dots.starts)  # (2)
        return linear(relu(linear(relu(linear(squads, wide)), narrow)), output)  # (3)


def features_of(dots: Dots) -> Floats:
    """Shape (dots, `FEATURES`)."""
    features = np.empty((len(dots.values), FEATURES), np.float32)
    _describe_all(dots.values, dots.starts, features)
    return features


@compiled
def _describe_all(dots: Floats, starts: NDArray[np.int64], features: Floats) -> None:
    """Each dot's values, a few terms that a small network is slow to learn, and where its neighbours lie."""
    for i in range(len(starts) - 1):
        squad = dots[starts[i] : starts[i + 1]]
        for unit in range(len(squad)):
            x, y = squad[unit, 0], squad[unit, 1]
            weights, towards, axis, gap = 1e-9, 0j, 0j, 0.0
            for other in range(len(squad)):
                if other != unit:
                    offset = complex(x - squad[other, 0], y - squad[other, 1])
                    squared = offset.real**2 + offset.imag**2
                    weight, direction = 1 / (squared + 0.01) ** 2, offset * (1 / math.sqrt(squared + 0.001))
                    weights, gap = weights + weight, gap + weight * 2 * math.sqrt(squared)
                    # Squaring doubles the angle, so that neighbours on opposite sides add up, and do not cancel.
                    towards, axis = towards + weight * direction, axis + weight * direction * direction
            row = features[starts[i] + unit]
            for column in range(6):
                row[column] = squad[unit, column]
            row[6], row[7], row[8], row[9], row[10] = 3 / len(squad), abs(x), abs(y), x * y, x * x + y * y
            row[11], row[12], row[13] = gap / weights, towards.real / weights, towards.imag / weights
            row[14], row[15] = axis.real / weights, axis.imag / weights


@compiled
def _pool(units: Floats, starts: NDArray[np.int64]) -> Floats:
    """For each squad, the mean of each column and then its maximum. None of `units` may be negative."""
    pooled = np.zeros((len(starts) - 1, 2 * WIDTH), np.float32)
    for i in range(len(pooled)):
        squad = units[starts[i] : starts[i + 1]]
        share = np.float32(1 / len(squad))
        for unit in range(len(squad)):
            for j in range(WIDTH):
                pooled[i, j] += share * squad[unit, j]
                pooled[i, WIDTH + j] = max(pooled[i, WIDTH + j], squad[unit, j])
    return pooled
