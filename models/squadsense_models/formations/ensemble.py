"""A model as it is loaded from its folder: image networks in ONNX Runtime or on a GPU, or a game's own forest."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.classifier import ONNX_FILE, SHIPPED, STUDENT_FILE, TORCH_FILE, Card, Student
from squadsense_models.formations.forest import SHAPES_FILE, TREES_FILE, Forest
from squadsense_models.formations.layouts import LearnedShape
from squadsense_models.formations.raster import ImageRuntime, Poses, Raster
from squadsense_models.formations.shapes import SHAPES, Outline, Shape
from squadsense_models.nn import CARD_FILE, choose_device, damaged, read_part, softmax

MODEL_FILES = CARD_FILE, ONNX_FILE, TORCH_FILE, STUDENT_FILE, TREES_FILE, SHAPES_FILE
PARENT_FOLDER = "parent"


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
    runtime: ImageRuntime | Forest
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
        folder, device = SHIPPED if path is None else Path(path), choose_device(device)
        card = Card.read(folder)
        if not card.backbones:
            parent = cls.load(folder / PARENT_FOLDER, device, threads) if len(card.history) > 1 else None
            if parent and card.labels[: len(parent.labels)] != parent.labels:
                raise damaged(folder / PARENT_FOLDER, f"it does not match the labels in {CARD_FILE}")
            forest, version = Forest.read(folder, len(card.labels) + bool(parent)), _hash_files(folder, card, parent)
            return cls(card, version, parent.device if parent else "cpu", forest, parent=parent)
        student, version = Student.read(folder, card), _hash_files(folder, card)
        if device == "cuda":
            from squadsense_models.formations.networks import Networks

            return cls(card, version, device, Networks.load(folder).serve_on(device), student)
        return cls(card, version, device, load_onnx(folder, card, threads), student)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.card.labels

    @property
    def raster(self) -> Raster:
        return self.card.raster

    def body_rules(self) -> tuple[float, bool]:
        """Return the widest gap that is part of a formation, and whether a body must travel before it is in one."""
        if not isinstance(self.runtime, Forest):
            return 0.0, True
        # A forest alone has learned what chance looks like.
        return self.runtime.shapes.close_m, self.parent is not None and self.parent.body_rules()[1]

    def outlines(self) -> tuple[Outline, ...]:
        """Return the drawn shapes that the model and its parents know."""
        if not isinstance(self.runtime, Forest):
            return msgspec.convert(self.card.recipe().get("outlines", ()), tuple[Outline, ...])
        return *(self.parent.outlines() if self.parent else ()), *self.runtime.shapes.outlines

    def shapes(self) -> dict[str, Shape | LearnedShape]:
        """Return the shape of each label that has slots."""
        drawn = {outline.name: outline.shape() for outline in self.outlines()}
        own = self.runtime.shapes.learned if isinstance(self.runtime, Forest) else SHAPES
        return {**(self.parent.shapes() if self.parent else {}), **drawn, **{shape.name: shape for shape in own}}

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Return calibrated probabilities of shape (poses, labels). A row does not depend on the others.

        Live poses go to the student first, and the networks get only those that it is unsure of.
        """
        if not len(poses):
            return np.empty((0, len(self.labels)))
        if isinstance(self.runtime, Forest):
            return self._ask_forest(self.runtime, poses)
        if self.student is None or poses.seconds is None:
            return softmax(self.runtime.logits(poses), self.card.temperature)
        probabilities = self.student.probabilities(poses)
        if len(unsure := self.student.unsure(probabilities, poses)):
            probabilities[unsure] = softmax(self.runtime.logits(poses.take(unsure)), self.card.temperature)
        return probabilities

    def _ask_forest(self, forest: Forest, poses: Poses) -> NDArray[np.float64]:
        votes = forest.votes(poses, len(self.labels) + bool(self.parent))
        votes[:, -1] += self.card.head_start
        shares = votes ** (1 / self.card.temperature)
        shares /= shares.sum(axis=1, keepdims=True)
        if self.parent:
            shares[:, : len(self.parent.labels)] += shares[:, -1:] * self.parent.probabilities(poses)
        return shares[:, : len(self.labels)]


def load_onnx(folder: Path, card: Card, threads: int) -> ImageRuntime:
    """Load a model's networks into ONNX Runtime, on the CPU."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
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
    return ImageRuntime(card.raster, lambda frames: session.run(None, {"frames": frames})[0])


def _hash_files(folder: Path, card: Card, parent: Ensemble | None = None) -> str:
    names = [CARD_FILE, ONNX_FILE] if card.backbones else [CARD_FILE, TREES_FILE, SHAPES_FILE]
    if card.backbones and (folder / TORCH_FILE).exists():  # a CPU can serve a folder without it
        names.append(TORCH_FILE)
    names += [] if card.student_threshold is None else [STUDENT_FILE]
    parts = [*(read_part(folder, name) for name in names), parent.version.encode() if parent else b""]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
