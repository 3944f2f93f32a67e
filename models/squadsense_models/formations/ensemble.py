"""A model as it is loaded from its folder: image networks in ONNX Runtime or on a GPU, or a game's own forest."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.classifier import IDLE_S, ONNX_FILE, SHIPPED, STUDENT_FILE, TORCH_FILE, Card, Student
from squadsense_models.formations.forest import SHAPES_FILE, TREES_FILE, Forest, LearnedShape
from squadsense_models.formations.raster import AlignedRaster, Dots, Poses, Raster
from squadsense_models.formations.shapes import Outline, Shape
from squadsense_models.nn import CARD_FILE, choose_device, damaged, read_part, softmax

if TYPE_CHECKING:
    from squadsense_models.formations.networks import GpuRuntime

MODEL_FILES = CARD_FILE, ONNX_FILE, TORCH_FILE, STUDENT_FILE, TREES_FILE, SHAPES_FILE
PARENT_FOLDER = "parent"

BATCH_PIXELS = 128 * 24**2
"""How much a CPU draws and runs at once. Smaller batches cost more for each frame, and larger ones only more memory."""


@dataclass(frozen=True, slots=True)
class Ensemble:
    """Networks whose logits are averaged, the raster that they read, and the student that answers before them.

    A model that was learned from a game's ticks has a forest in their place. Make one with `load`, and give it to
    any number of `FormationModel`s.

    Attributes:
        card: The labels, the raster and the networks, and how they were trained.
        version: A hash of all the model's files, whichever device reads them.
        device: `cpu` or `cuda`.
        parent: The model that a forest was grown over, which answers for the poses that the forest leaves to it.

    >>> Ensemble.load(device="cpu").labels
    ('wedge', 'line', 'column', 'arrow', 'cluster', 'none')
    """

    card: Card
    version: str
    device: str
    runtime: "CpuRuntime | GpuRuntime | Forest"
    student: Student | None = None
    parent: "Ensemble | None" = None

    @classmethod
    def load(cls, path: Path | None = None, device: str = "auto", threads: int = 1) -> Self:
        """Load a model, or raise ModelError with the cause and the fix.

        Args:
            path: A folder that a `squadsense formations` command wrote. By default it is the shipped model.
            device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
            threads: How many threads ONNX Runtime may use on a CPU.
        """
        folder = SHIPPED if path is None else Path(path)
        device = choose_device(device)
        card = Card.read(folder)
        if not card.backbones:
            parent = cls.load(folder / PARENT_FOLDER, device, threads) if len(card.history) > 1 else None
            if parent and card.labels[: len(parent.labels)] != parent.labels:
                raise damaged(folder / PARENT_FOLDER, f"it does not match the labels in {CARD_FILE}")
            forest, version = Forest.read(folder, len(card.labels) + bool(parent)), _hash_files(folder, card, parent)
            return cls(card, version, parent.device if parent else "cpu", forest, parent=parent)
        student, version = Student.read(folder, card), _hash_files(folder, card)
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

    @property
    def close_m(self) -> float:
        """No gap of up to this divides a squad, since one of the model's formations has such a gap."""
        return self.runtime.shapes.close_m if isinstance(self.runtime, Forest) else 0.0

    @property
    def needs_march(self) -> bool:
        """Whether a body must travel before it is in a formation. A forest alone has learned what chance looks like."""
        return self.parent.needs_march if self.parent else not isinstance(self.runtime, Forest)

    def shapes(self) -> dict[str, Shape]:
        """Return the shape of each label that has slots."""
        if not isinstance(self.runtime, Forest):
            return self.card.shapes()
        own: list[Outline | LearnedShape] = [*self.runtime.shapes.outlines, *self.runtime.shapes.learned]
        return (self.parent.shapes() if self.parent else {}) | {each.name: each.shape() for each in own}

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Return calibrated probabilities of shape (poses, labels). A row does not depend on the others.

        Live poses go to the student first, and the networks get only those that it is unsure of.
        """
        if self.student is None or poses.seconds is None:
            return self._ask_networks(poses)
        if len(busy := (poses.seconds < IDLE_S).nonzero()[0]) == len(poses):
            probabilities = self.student.probabilities(poses)
        else:  # the student's answers to the others would never stand
            probabilities = np.zeros((len(poses), len(self.labels)))
            probabilities[busy] = self.student.probabilities(poses.take(busy))
        if len(unsure := self.student.unsure(probabilities, poses.seconds)):
            probabilities[unsure] = self._ask_networks(poses.take(unsure))
        return probabilities

    def _ask_networks(self, poses: Poses) -> NDArray[np.float64]:
        if not len(poses):
            return np.empty((0, len(self.labels)))
        if isinstance(self.runtime, Forest):
            return self._ask_forest(self.runtime, poses)
        return softmax(self.runtime.logits(poses), self.card.temperature)

    def _ask_forest(self, forest: Forest, poses: Poses) -> NDArray[np.float64]:
        votes = forest.votes(poses, len(self.labels) + bool(self.parent))
        votes[:, -1] += self.card.head_start
        shares = votes ** (1 / self.card.temperature)
        if self.parent:
            shares[:, : len(self.parent.labels)] += shares[:, -1:] * self.parent.probabilities(poses)
        known = shares[:, : len(self.labels)]
        return known / known.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]


class CpuRuntime:
    """Runs the networks in ONNX Runtime."""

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
        """Return the mean of the networks' logits, of shape (poses, labels)."""
        if isinstance(self._raster, AlignedRaster) and len(poses) > 1:
            # A squad that stands still makes the same picture again and again: one in eight, in real battles.
            distinct, place_of = Dots.of(poses, self._raster.handed).find_distinct()
            if len(distinct) < len(poses):
                return self._draw_and_run(poses.take(distinct))[place_of]
        return self._draw_and_run(poses)

    def _draw_and_run(self, poses: Poses) -> NDArray[np.float32]:
        size = max(1, BATCH_PIXELS // self._raster.pixels**2)
        batches = (poses.part(start, start + size) for start in range(0, len(poses), size))
        return np.concatenate([self.forward(self._raster.draw(batch)) for batch in batches])

    def forward(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        logits: NDArray[np.float32] = self._session.run(None, {"frames": frames})[0]
        return logits


def _hash_files(folder: Path, card: Card, parent: Ensemble | None = None) -> str:
    names = [CARD_FILE, ONNX_FILE] if card.backbones else [CARD_FILE, TREES_FILE, SHAPES_FILE]
    if card.backbones and (folder / TORCH_FILE).exists():  # a CPU can serve a folder without it
        names.append(TORCH_FILE)
    names += [] if card.student_threshold is None else [STUDENT_FILE]
    parts = [*(read_part(folder, name) for name in names), parent.version.encode() if parent else b""]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
