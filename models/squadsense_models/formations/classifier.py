"""A model's folder, and the card in it that says how its networks are built and fed.

The small network that answers before the ensemble is asked. It is distilled from the ensemble.

It reads the aligned raster's dots as a set, as PointNet does (Qi et al. 2017), so nothing has to be drawn:

    (1) first[u]  = relu(unit(features[u]))
    (2) second[u] = relu(again(first[u]) + context(pool(first)))
    (3) logits    = output(relu(narrow(relu(wide(pool(second))))))

Each name is a linear layer, and `pool` is the mean and the maximum over the squad's units.

Trained networks, loaded for serving.
"""

import hashlib
import io
import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled
from squadsense_models.formations.raster import AlignedRaster, Dots, Poses, Raster
from squadsense_models.formations.shapes import SHAPES, Outline, Shape
from squadsense_models.nn import CARD_FILE, Floats, choose_device, damaged, linear, read_card, read_part, relu, softmax

FORMAT = 2
SHIPPED = Path(__file__).parent / "weights"

ONNX_FILE = "ensemble.onnx"
TORCH_FILE = "ensemble.safetensors"
STUDENT_FILE = "student.npz"


class Backbone(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A timm architecture, and the keyword arguments for `timm.create_model`."""

    name: str
    options: dict[str, Any] = {}


class Card(msgspec.Struct, frozen=True):
    """`temperature` divides the mean logits, which calibrates them. `history` has each stage of training, in order.

    `student_threshold` is None for a model that has no student.
    """

    labels: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    raster: Raster
    backbones: tuple[Backbone, ...]
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    history: tuple[dict[str, Any], ...] = ()
    student_threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    format: int = FORMAT

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The card of the model in `folder`."""
        return read_card(folder, cls, FORMAT)

    def shapes(self) -> dict[str, Shape]:
        """The shape of each label but `none`."""
        recipes = [stage["trained"] for stage in self.history if "trained" in stage]
        outlines = msgspec.convert(recipes[-1].get("outlines", ()) if recipes else (), list[Outline])
        shapes = *SHAPES, *(outline.shape() for outline in outlines)
        return {shape.name: shape for shape in shapes if shape.name in self.labels}

    def write(self, folder: Path) -> None:
        """Put the card in `folder`."""
        (folder / CARD_FILE).write_bytes(
            msgspec.json.format(msgspec.json.encode(msgspec.structs.replace(self, format=FORMAT))) + b"\n"
        )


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


CACHE_PIXELS = 32 * 32**2
"""How much a CPU draws and runs at once, so that it stays in a core's cache."""


class Classifier(Protocol):
    """What a `FormationModel` needs of an `Ensemble`."""

    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def raster(self) -> Raster: ...

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Return an array of shape (poses, labels)."""


class Runtime(Protocol):
    """Runs the networks on one device. Both methods give the mean of their logits, of shape (batch, labels)."""

    def logits(self, poses: Poses) -> NDArray[np.float32]: ...

    def forward(self, frames: NDArray[np.float32]) -> NDArray[np.float32]: ...


@dataclass(frozen=True, slots=True)
class Ensemble:
    """Networks whose logits are averaged, the raster that they read, and the student that answers before them.

    `version` is a hash of all their files, whichever device reads them.
    """

    card: Card
    version: str
    device: str
    runtime: Runtime
    student: Student | None = None

    @classmethod
    def load(cls, path: Path | None = None, device: str = "auto", threads: int = 1) -> Self:
        """The model in the folder `path`, or the shipped one. `device` is auto, cpu or cuda."""
        folder = SHIPPED if path is None else Path(path)
        device = choose_device(device)
        card = Card.read(folder)
        student, version = Student.read(folder, card), _version(folder, card)
        if device == "cuda":
            from squadsense_models.formations.networks import GpuRuntime, Networks

            return cls(card, version, device, GpuRuntime(Networks.load(folder), device), student)
        return cls(card, version, device, CpuRuntime(folder, card, threads), student)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.card.labels

    @property
    def raster(self) -> Raster:
        return self.card.raster

    def forward(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """From frames (batch, channels, h, w) to the mean of the networks' logits (batch, labels)."""
        return self.runtime.forward(frames)

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Calibrated, of shape (poses, labels). A row does not depend on the others.

        Live poses go to the student first, and the networks get only those that it is unsure of.
        """
        if self.student is None or poses.seconds is None:
            return self._ask_networks(poses)
        probabilities = self.student.probabilities(poses)
        if len(unsure := self.student.unsure(probabilities, poses.seconds)):
            probabilities[unsure] = self._ask_networks(poses.take(unsure))
        return probabilities

    def _ask_networks(self, poses: Poses) -> NDArray[np.float64]:
        if not len(poses):
            return np.empty((0, len(self.labels)))
        return softmax(self.runtime.logits(poses), self.card.temperature)


class CpuRuntime:
    """The networks in ONNX Runtime."""

    def __init__(self, folder: Path, card: Card, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Spinning threads would burn a core between batches, and a memory plan is kept for every batch size seen.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False
        graph = read_part(folder, ONNX_FILE)
        try:
            session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise damaged(folder / ONNX_FILE, error) from error
        expected = [card.raster.channels, card.raster.pixels, card.raster.pixels], [len(card.labels)]
        if (session.get_inputs()[0].shape[1:], session.get_outputs()[0].shape[1:]) != expected:
            raise damaged(folder / ONNX_FILE, f"it does not match the labels and raster in {CARD_FILE}")
        self._session, self._raster = session, card.raster

    def logits(self, poses: Poses) -> NDArray[np.float32]:
        size = max(1, CACHE_PIXELS // self._raster.pixels**2)
        batches = (poses.part(start, start + size) for start in range(0, len(poses), size))
        return np.concatenate([self.forward(self._raster.draw(batch)) for batch in batches])

    def forward(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        logits: NDArray[np.float32] = self._session.run(None, {"frames": frames})[0]
        return logits


def _version(folder: Path, card: Card) -> str:
    names = [CARD_FILE, ONNX_FILE]
    names += [TORCH_FILE] if (folder / TORCH_FILE).exists() else []  # a CPU can serve a folder without it
    names += [] if card.student_threshold is None else [STUDENT_FILE]
    digest = hashlib.sha256()
    for name in names:
        digest.update(read_part(folder, name))
    return digest.hexdigest()[:12]
