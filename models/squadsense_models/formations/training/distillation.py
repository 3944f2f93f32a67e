"""Teaching the student to answer as the ensemble does (Hinton et al. 2015), and finding how far to trust it."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from squadsense_models.chance import Chance
from squadsense_models.formations.card import SHIPPED, Card
from squadsense_models.formations.networks import InTorch, Networks
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.raster.aligned import AlignedRaster, Dots
from squadsense_models.formations.simulation.match import simulate_match
from squadsense_models.formations.student import Layers, Student, features_of, layer_sizes
from squadsense_models.formations.training.corpus import SQUAD_SIZES, recorded, shaken, simulated
from squadsense_models.formations.training.recipe import Recipe, Variety
from squadsense_models.nn import Progress, silently
from squadsense_models.nn_torch import cosine_annealing
from squadsense_models.ticks import Tick

BATCH_SIZE, BATCH_UNITS = 256, 3000
POSES_A_STEP, FEWEST_POSES, MOST_POSES = 16, 600, 400_000
ASKED_AT_ONCE = 2000
LEARNING_RATE, WARM_LEARNING_RATE = 5e-3, 1.5e-3

THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)
REGRET_ALLOWED = 0.01
"""How much likelier the ensemble may find its own label than the student's, on average over the poses of one label."""

Probabilities = NDArray[np.float64]


class Distilled(NamedTuple):
    student: Student
    answered: float
    """The share of held-out poses that it does not pass on."""


class TorchStudent(torch.nn.Module):
    """Equations (1) to (3) of `student.py`, for training."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(*size) for size in layer_sizes(labels))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """From (squads, units, features) to logits (squads, labels)."""
        unit, context, again, wide, narrow, output = self.layers
        first = unit(features).relu()
        second = (again(first) + context(_pool(first))[:, None]).relu()
        logits: torch.Tensor = output(narrow(wide(_pool(second)).relu()).relu())
        return logits

    def export(self) -> Layers:
        weights = [torch.cat([layer.weight.T, layer.bias[None]]) for layer in self._linear()]
        return Layers._make(np.array(each.detach().numpy(), order="C") for each in weights)

    def inherit(self, layers: Layers, theirs: Sequence[str], ours: Sequence[str]) -> Self:
        """Take another student's weights. In the last layer, each label that both know keeps its own."""
        output = self.export().output
        for label in set(ours) & set(theirs):
            output[:, ours.index(label)] = layers.output[:, theirs.index(label)]
        for layer, weights in zip(self._linear(), layers._replace(output=output), strict=True):
            layer.load_state_dict({"weight": torch.tensor(weights[:-1].T), "bias": torch.tensor(weights[-1])})
        return self

    def _linear(self) -> list[torch.nn.Linear]:
        return [layer for layer in self.layers if isinstance(layer, torch.nn.Linear)]


def warm_start(folder: Path | None) -> tuple[Student, Sequence[str]] | None:
    """The student of the model in `folder` and its labels, or the shipped model's if that has none."""
    for source in (folder or SHIPPED, SHIPPED):
        card = Card.read(source)
        if student := Student.read(source, card):
            return student, card.labels
    return None


def distil(
    networks: Networks,
    *,
    steps: int,
    ticks: Sequence[Tick] = (),
    start_from: tuple[Student, Sequence[str]] | None = None,
    seed: int = 0,
    progress: Progress = silently,
) -> Distilled | None:
    """A student of `networks`, from simulated squads and any recorded `ticks`. `start_from` lends its weights.

    Networks that read the paper's raster get none, since the student does not see what they see.
    """
    card, chance = networks.card, Chance(seed, 4)
    if not isinstance(card.raster, AlignedRaster):
        return None
    lessons, exams = [], []
    samples = min(max(FEWEST_POSES, POSES_A_STEP * steps), MOST_POSES)
    sources = list(_sources(card, samples, ticks, chance, progress))
    for poses, answers in zip(sources, _answers(networks, sources, progress), strict=True):
        cut = len(poses) * 9 // 10
        lessons.append((poses.part(0, cut), answers[:cut]))
        exams.append((poses.part(cut, len(poses)), answers[cut:]))

    torch.manual_seed(seed)
    network = TorchStudent(len(card.labels))
    if start_from:
        network.inherit(start_from[0].layers, start_from[1], card.labels)
    groups = _by_size(lessons, card.raster.handed)
    _fit(network, groups, steps, WARM_LEARNING_RATE if start_from else LEARNING_RATE, chance, progress)
    untested = Student(network.export(), threshold=1.0, handed=card.raster.handed)
    attempts = [(untested.probabilities(poses), answers) for poses, answers in exams]
    threshold = max(lowest_threshold(*attempt) for attempt in attempts)
    confidence = np.concatenate([probabilities.max(axis=1) for probabilities, _ in attempts])
    return Distilled(dataclasses.replace(untested, threshold=threshold), float((confidence > threshold).mean()))


def lowest_threshold(students: Probabilities, ensembles: Probabilities) -> float:
    """The lowest at which no label loses more than `REGRET_ALLOWED`. A poor student thus passes more on."""
    labels = ensembles.argmax(axis=1)
    regret = ensembles.max(axis=1) - ensembles[np.arange(len(labels)), students.argmax(axis=1)]
    # A rare label is allowed as much as a common one, so that a stray pose or two does not decide.
    allowed = REGRET_ALLOWED * np.maximum(np.bincount(labels), len(labels) / ensembles.shape[1])
    confidence = students.max(axis=1)
    return next(t for t in THRESHOLDS if (np.bincount(labels, weights=regret * (confidence > t)) <= allowed).all())


def _sources(card: Card, samples: int, ticks: Sequence[Tick], chance: Chance, progress: Progress) -> Iterator[Poses]:
    """Squads of every kind, whatever the ensemble was trained on; squads that re-form; and the studio's own."""
    yield simulated(replace(Recipe.of(card), variety=Variety()), samples, chance, partial(_renamed, progress)).poses
    patrols = (
        tick
        for number in range(math.ceil(samples / 600))
        for tick in simulate_match(
            str(number),
            squads=1,
            units=chance.one_of(SQUAD_SIZES),
            seconds=60,
            hz=chance.one_of((1, 2, 3)),
            seed=int(chance.integers(2**32)),
            shapes=[*card.shapes().values()],
        )
    )
    yield _poses_in(patrols)
    if len(real := _poses_in(ticks)):
        real = real.take(np.sort(chance.integers(len(real), size=samples // 4)))
        yield from (real, shaken(real, chance))


def _renamed(progress: Progress, stage: str, done: int, total: int) -> None:
    progress(f"{stage} for the student", done, total)


def _poses_in(ticks: Iterable[Tick]) -> Poses:
    return recorded((dataclasses.replace(tick, label=None) for tick in ticks), labels=()).poses


def _answers(networks: Networks, sources: Sequence[Poses], progress: Progress) -> Iterator[Probabilities]:
    done, total = 0, sum(map(len, sources))
    for poses in sources:
        answers = []
        for start in range(0, len(poses), ASKED_AT_ONCE):
            answers.append(InTorch(networks).probabilities(poses.part(start, start + ASKED_AT_ONCE)))
            progress("asking the ensemble", done := done + len(answers[-1]), total)
        yield np.concatenate(answers)


def _by_size(lessons: Sequence[tuple[Poses, Probabilities]], handed: bool) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Features (squads, units, features) and answers for each size of squad, so that a batch needs no padding."""
    groups = defaultdict(list)
    for poses, answers in lessons:
        dots = Dots.of(poses, handed)
        features, sizes = features_of(dots), np.diff(dots.starts)
        for size in np.unique(sizes):
            chosen = np.flatnonzero(sizes == size)
            groups[size].append((features[dots.starts[chosen, None] + np.arange(size)], answers[chosen]))
    joined = (map(np.concatenate, zip(*parts, strict=True)) for parts in groups.values())
    return [(torch.from_numpy(features), torch.from_numpy(answers).float()) for features, answers in joined]


def _fit(
    network: TorchStudent,
    groups: Sequence[tuple[torch.Tensor, torch.Tensor]],
    steps: int,
    learning_rate: float,
    chance: Chance,
    progress: Progress,
) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.01, fused=True)
    counts = np.array([len(answers) for _, answers in groups])
    for step, group in enumerate(chance.choice(len(groups), steps, p=counts / counts.sum())):
        features, answers = groups[group]
        size = min(BATCH_SIZE, BATCH_UNITS // features.shape[1] + 1)
        batch = torch.from_numpy(chance.integers(len(answers), size=size))
        optimiser.param_groups[0]["lr"] = learning_rate * cosine_annealing(step, steps, warmup_share=0.05)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(features[batch]), answers[batch]).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        progress("distilling", step + 1, steps)


def _pool(units: torch.Tensor) -> torch.Tensor:
    return torch.cat([units.mean(dim=1), units.max(dim=1).values], dim=1)
