"""The parts of a trained classifier that need no runtime: the card that describes it, and its student.

The student is a small network that is distilled from the ensemble. It answers first, and passes on the poses that it is
unsure of. It reads the aligned raster's dots as a set, as PointNet does (Qi et al. 2017), so nothing is drawn:

    (1) first[u]  = relu(unit(features[u]))
    (2) second[u] = relu(again(first[u]) + context(pool(first)))
    (3) logits    = output(relu(narrow(relu(wide(pool(second))))))

Each name is a linear layer, and `pool` is the mean and the maximum over the squad's units.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled
from squadsense_models.formations.raster import AlignedRaster, Dots, Poses, Raster
from squadsense_models.nn import CARD_FILE, Floats, damaged, linear, read_card, read_layers, relu, softmax, write_card

FORMAT, FOREST_FORMAT = 2, 3
SHIPPED = Path(__file__).parent / "weights"

ONNX_FILE, TORCH_FILE, STUDENT_FILE = "ensemble.onnx", "ensemble.safetensors", "student.npz"


class Backbone(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A timm architecture, and the keyword arguments for `timm.create_model`."""

    name: str
    options: dict[str, Any] = {}


class Card(msgspec.Struct, frozen=True):
    """The file in a model's folder that says how its networks are built and fed.

    `temperature` divides the mean logits, which calibrates them. `history` has each stage of training, in order.
    `student_threshold` is None for a model that has no student. A model with no `backbones` is a `Forest`, whose
    parent, if it has one, gets `head_start` votes besides those of the trees.
    """

    labels: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    raster: Raster
    backbones: tuple[Backbone, ...]
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    history: tuple[dict[str, Any], ...] = ()
    student_threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    head_start: Annotated[int, msgspec.Meta(ge=0)] = 0
    format: int = FORMAT

    @classmethod
    def read(cls, folder: Path) -> Self:
        return read_card(folder, cls, FOREST_FORMAT)

    def recipe(self) -> dict[str, Any]:
        """Return the fields of the recipe that last trained the networks, or none if the card does not say."""
        return next((stage["trained"] for stage in reversed(self.history) if "trained" in stage), {})

    def write(self, folder: Path) -> None:
        write_card(folder, msgspec.structs.replace(self, format=FORMAT if self.backbones else FOREST_FORMAT))


class Classifier(Protocol):
    """What a `FormationModel` needs of an `Ensemble`."""

    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def raster(self) -> Raster: ...

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Return an array of shape (poses, labels)."""


FEATURES, WIDTH = 16, 64
POSES_AT_ONCE = 128  # so that the layers' outputs stay in a core's cache

BUSY_S, IDLE_S = 0.35, 2.0
"""A squad that is updated every `BUSY_S` has many answers to steady its label, and each must be cheap. From `IDLE_S`
on, one answer decides the label and the CPU has time to spare, so the ensemble gives them all."""


class Layers(NamedTuple):
    """The student's layers. Each has a row of weights for each input, and then a row of biases."""

    unit: Floats
    context: Floats
    again: Floats
    wide: Floats
    narrow: Floats
    output: Floats


def layer_sizes(labels: int) -> list[tuple[int, int]]:
    """Return the inputs and outputs of each of `Layers`."""
    pooled = 2 * WIDTH
    return [(FEATURES, WIDTH), (pooled, WIDTH), (WIDTH, WIDTH), (pooled, pooled), (pooled, WIDTH), (WIDTH, labels)]


@dataclass(frozen=True, slots=True)
class Student:
    """The small network. Its answer for a busy squad stands if it gives one label a probability above `threshold`."""

    layers: Layers
    threshold: float
    handed: bool = False

    @classmethod
    def read(cls, folder: Path, card: Card) -> Self | None:
        """Read the student of the model in `folder`, if its card says that it has one."""
        if card.student_threshold is None:
            return None
        layers = Layers._make(read_layers(folder / STUDENT_FILE, Layers._fields, "student"))
        if [layer.shape for layer in layers] != [(1 + rows, width) for rows, width in layer_sizes(len(card.labels))]:
            raise damaged(folder / STUDENT_FILE, f"it does not match the labels in {CARD_FILE}")
        return cls(layers, card.student_threshold, isinstance(card.raster, AlignedRaster) and card.raster.handed)

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Return an array of shape (poses, labels). A row does not depend on the others."""
        parts = [self._logits(Dots.of(part, self.handed)) for part in poses.split(POSES_AT_ONCE)]
        return softmax(np.concatenate(parts))

    def unsure(self, probabilities: NDArray[np.float64], poses: Poses) -> NDArray[np.int64]:
        """Return which live poses to pass on. No network is sure between two shapes, so twice the doubt will do."""
        assert poses.seconds is not None
        doubt = np.interp(poses.seconds, (BUSY_S, IDLE_S), (1 - self.threshold, 0.0)) * (1 + poses.unsettled)
        return np.flatnonzero(~(probabilities.max(axis=1) > 1 - doubt))

    def _logits(self, dots: Dots) -> Floats:
        unit, context, again, wide, narrow, output = self.layers
        first = relu(linear(features_of(dots), unit))  # (1)
        second = linear(first, again)
        second += linear(_pool(first, dots.starts), context).repeat(dots.starts[1:] - dots.starts[:-1], axis=0)
        squads = _pool(relu(second), dots.starts)  # (2)
        return linear(relu(linear(relu(linear(squads, wide)), narrow)), output)  # (3)


def features_of(dots: Dots) -> Floats:
    """Return the student's input, of shape (dots, `FEATURES`)."""
    features = np.empty((len(dots.values), FEATURES), np.float32)
    _describe_dots(dots.values, dots.starts, features)
    return features


@compiled
def _describe_dots(dots: Floats, starts: NDArray[np.int64], features: Floats) -> None:
    """Write each dot's values, a few terms that a small network is slow to learn, and where its neighbours lie."""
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
    """Return each squad's mean of each column, and then its maximum. None of `units` may be negative."""
    pooled = np.zeros((len(starts) - 1, 2 * WIDTH), np.float32)
    for i in range(len(pooled)):
        squad = units[starts[i] : starts[i + 1]]
        share = np.float32(1 / len(squad))
        for unit in range(len(squad)):
            for j in range(WIDTH):
                pooled[i, j] += share * squad[unit, j]
                pooled[i, WIDTH + j] = max(pooled[i, WIDTH + j], squad[unit, j])
    return pooled
