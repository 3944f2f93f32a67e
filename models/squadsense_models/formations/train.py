"""Training the ensemble on simulated squads, and distilling its student.

Distilling follows Hinton et al. 2015. `ablate` rebuilds the paper's two tables with networks that are small enough
for a CPU. All of this needs the `torch` extra.
"""

import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from squadsense_models.chance import Chance
from squadsense_models.errors import ModelError
from squadsense_models.formations.classifier import Backbone, Card, Layers, Student, features_of, layer_sizes
from squadsense_models.formations.corpus import (
    RECIPES,
    SMALL_EFFICIENTNET,
    SMALL_RESNET,
    SQUAD_SIZES,
    Corpus,
    Recipe,
    Variety,
    labels_of,
    simulate_corpus,
)
from squadsense_models.formations.evaluate import Scores, predict_labels
from squadsense_models.formations.learning import collect_poses, vary_poses
from squadsense_models.formations.networks import Networks
from squadsense_models.formations.raster import AlignedRaster, ArrowRaster, Dots, Poses
from squadsense_models.formations.shapes import NONE
from squadsense_models.formations.simulate import simulate_match
from squadsense_models.formations.tracking import Probabilities
from squadsense_models.nn import Progress, silently
from squadsense_models.nn_torch import Descent, cosine_annealing, export_layer, fit_temperature
from squadsense_models.ticks import Tick

CALIBRATION_SAMPLES = 10_000


def train(
    recipe: Recipe,
    *,
    device: str = "cpu",
    checkpoint: Path | None = None,
    resume: bool = False,
    progress: Progress = silently,
) -> Networks:
    """Simulate squads, fit the networks to them, and calibrate."""
    torch.manual_seed(recipe.seed)
    history = ({"trained": msgspec.to_builtins(recipe)},)
    card = Card(labels_of(recipe), recipe.raster, recipe.backbones, history=history)
    networks = Networks(card, pretrained=recipe.pretrained and not resume)
    _check_raster_fits(networks)
    descent = Descent(networks, recipe, device)
    if checkpoint and resume:
        descent.resume(checkpoint)

    corpus = simulate_corpus(recipe, recipe.samples, Chance(recipe.seed, 0), progress)
    networks.train()

    def loss(chance: Chance) -> torch.Tensor:
        return _cross_entropy(networks, corpus.sample(recipe.batch_size, chance), recipe, device, chance)

    descent.run(loss, progress, checkpoint)
    return calibrate(networks, recipe)


def _check_raster_fits(networks: Networks) -> None:
    """Fail now, and not after minutes of simulation."""
    raster = networks.raster
    try:
        with torch.no_grad():
            networks.eval()(torch.zeros(1, raster.channels, raster.pixels, raster.pixels))
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"The networks cannot read {raster.pixels} pixels ({error}). Raise --pixels.") from error


def _cross_entropy(networks: Networks, batch: Corpus, recipe: Recipe, device: str, chance: Chance) -> torch.Tensor:
    """Return the loss on a batch. Each network has its own term, so they learn independently, as in the paper."""
    poses = batch.poses.rotated(chance.uniform(0, 2 * math.pi, len(batch))) if recipe.variety.rotation else batch.poses
    frames = torch.from_numpy(networks.raster.draw(poses)).to(device, memory_format=torch.channels_last)
    targets = torch.from_numpy(batch.targets).to(device)
    return torch.stack([torch.nn.functional.cross_entropy(logits, targets) for logits in networks.each(frames)]).sum()


def calibrate(networks: Networks, recipe: Recipe) -> Networks:
    """Set the temperature on the networks' card, from simulated squads that they have not seen."""
    unseen = simulate_corpus(recipe, min(recipe.samples, CALIBRATION_SAMPLES), Chance(recipe.seed, 1))
    temperature = fit_temperature(networks.logits(unseen.poses), unseen.targets)
    networks.card = replace(networks.card, temperature=temperature)
    return networks


STUDENT_BATCH_POSES, STUDENT_BATCH_UNITS = 256, 3000
STUDENT_LEARNING_RATE = 5e-3
POSES_A_STEP, FEWEST_POSES, MOST_POSES = 16, 600, 400_000
ASKED_AT_ONCE = 2000

THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)
REGRET_ALLOWED = 0.01
"""How much likelier the ensemble may find its own label than the student's, on average over the poses of one label."""


class Distilled(NamedTuple):
    student: Student
    answered: float
    """The share of held-out poses that it does not pass on."""


class TorchStudent(torch.nn.Module):
    """Equations (1) to (3) of `classifier.py`, for training."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.layers = [torch.nn.Linear(*size) for size in layer_sizes(labels)]
        self.registered = torch.nn.ModuleList(self.layers)  # so that `parameters` finds them

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Map features (squads, units, features) to logits (squads, labels)."""
        unit, context, again, wide, narrow, output = self.layers
        first = unit(features).relu()
        second = (again(first) + context(_pool(first))[:, None]).relu()
        logits: torch.Tensor = output(narrow(wide(_pool(second)).relu()).relu())
        return logits

    def export(self) -> Layers:
        return Layers._make(map(export_layer, self.layers))


def distil(
    networks: Networks,
    *,
    steps: int,
    ticks: Sequence[Tick] = (),
    seed: int = 0,
    progress: Progress = silently,
) -> Distilled | None:
    """Train a student of `networks` on simulated squads and any recorded `ticks`.

    Networks that read the paper's raster get none, since the student does not see what they see.
    """
    card, chance = networks.card, Chance(seed, 4)
    if not isinstance(card.raster, AlignedRaster):
        return None
    training_sets, test_sets = [], []
    samples = min(max(FEWEST_POSES, POSES_A_STEP * steps), MOST_POSES)
    sources = list(_gather_poses(card, samples, ticks, chance, progress))
    for poses, answers in zip(sources, _ask_ensemble(networks, sources, progress), strict=True):
        cut = len(poses) * 9 // 10
        training_sets.append((poses.part(0, cut), answers[:cut]))
        test_sets.append((poses.part(cut, len(poses)), answers[cut:]))

    torch.manual_seed(seed)
    network = TorchStudent(len(card.labels))
    _fit_student(network, _group_by_size(training_sets, card.raster.handed), steps, chance, progress)
    untested = Student(network.export(), threshold=1.0, handed=card.raster.handed)
    attempts = [(untested.probabilities(poses), answers) for poses, answers in test_sets]
    threshold = max(lowest_threshold(*attempt) for attempt in attempts)
    confidence = np.concatenate([probabilities.max(axis=1) for probabilities, _ in attempts])
    return Distilled(dataclasses.replace(untested, threshold=threshold), float((confidence > threshold).mean()))


def lowest_threshold(students: Probabilities, ensembles: Probabilities) -> float:
    """Find the lowest threshold at which no label loses more than `REGRET_ALLOWED`. A poor student gets a high one."""
    labels = ensembles.argmax(axis=1)
    regret = ensembles.max(axis=1) - ensembles[np.arange(len(labels)), students.argmax(axis=1)]
    # A rare label is allowed as much as a common one, so that a stray pose or two does not decide.
    allowed = REGRET_ALLOWED * np.maximum(np.bincount(labels), len(labels) / ensembles.shape[1])
    confidence = students.max(axis=1)
    return next(t for t in THRESHOLDS if (np.bincount(labels, weights=regret * (confidence > t)) <= allowed).all())


def _gather_poses(
    card: Card, samples: int, ticks: Sequence[Tick], chance: Chance, progress: Progress
) -> Iterator[Poses]:
    """Yield poses of every kind, whatever the ensemble was trained on; of squads that re-form; and of `ticks`."""
    recipe = replace(Recipe.of(card), variety=Variety())
    yield simulate_corpus(recipe, samples, chance, lambda stage, *n: progress(f"{stage} for the student", *n)).poses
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
    yield collect_poses(list(patrols))[0]
    if len(real := collect_poses(ticks)[0]):
        real = real.take(np.sort(chance.integers(len(real), size=samples // 4)))
        yield from (real, vary_poses(real, chance))


def _ask_ensemble(networks: Networks, sources: Sequence[Poses], progress: Progress) -> Iterator[Probabilities]:
    done, total = 0, sum(map(len, sources))
    for poses in sources:
        answers = []
        for start in range(0, len(poses), ASKED_AT_ONCE):
            answers.append(networks.probabilities(poses.part(start, start + ASKED_AT_ONCE)))
            progress("asking the ensemble", done := done + len(answers[-1]), total)
        yield np.concatenate(answers)


def _group_by_size(
    training_sets: Sequence[tuple[Poses, Probabilities]], handed: bool
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Return features (squads, units, features) and answers for each squad size, so that a batch needs no padding."""
    groups = defaultdict(list)
    for poses, answers in training_sets:
        dots = Dots.of(poses, handed)
        features, sizes = features_of(dots), np.diff(dots.starts)
        for size in np.unique(sizes):
            chosen = np.flatnonzero(sizes == size)
            groups[size].append((features[dots.starts[chosen, None] + np.arange(size)], answers[chosen]))
    joined = (map(np.concatenate, zip(*parts, strict=True)) for parts in groups.values())
    return [(torch.from_numpy(features), torch.from_numpy(answers).float()) for features, answers in joined]


def _fit_student(
    network: TorchStudent,
    groups: Sequence[tuple[torch.Tensor, torch.Tensor]],
    steps: int,
    chance: Chance,
    progress: Progress,
) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.01, fused=True)
    counts = np.array([len(answers) for _, answers in groups])
    for step, group in enumerate(chance.choice(len(groups), steps, p=counts / counts.sum())):
        features, answers = groups[group]
        size = min(STUDENT_BATCH_POSES, STUDENT_BATCH_UNITS // features.shape[1] + 1)
        batch = torch.from_numpy(chance.integers(len(answers), size=size))
        optimiser.param_groups[0]["lr"] = STUDENT_LEARNING_RATE * cosine_annealing(step, steps, warmup_share=0.05)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(features[batch]), answers[batch]).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        progress("distilling", step + 1, steps)


def _pool(units: torch.Tensor) -> torch.Tensor:
    return torch.cat([units.mean(dim=1), units.max(dim=1).values], dim=1)


AUGMENTATIONS, ARCHITECTURES = "augmentations", "architectures"

BACKBONES = (
    SMALL_EFFICIENTNET,
    Backbone(SMALL_EFFICIENTNET.name, {"depth_multiplier": 2.0}),
    SMALL_RESNET,
    Backbone(SMALL_RESNET.name, {**SMALL_RESNET.options, "layers": [1, 2, 2, 1]}),
)
"""Stand-ins for the paper's EfficientNet-B5 and B6, and ResNet-50 and 101."""

AUGMENTATION_STEPS = (
    ("None", Variety(False, False, False, False, False), 6_500, 0.3161),
    ("Rotate", Variety(True, False, False, False, False), 6_500, 0.5210),
    ("+ Space", Variety(True, True, False, False, False), 19_500, 0.6734),
    ("+ Size", Variety(True, True, True, False, False), 39_000, 0.7113),
    ("+ Noise", Variety(True, True, True, True, False), 39_000, 0.8011),
    ("+ Sloppiness", Variety(), 39_000, None),
)
"""Table I: the row, its augmentations, its samples, and the paper's accuracy."""

ENSEMBLES = (
    ("EfficientNet", (0,), 0.8011),
    ("Deeper EfficientNet", (1,), 0.8189),
    ("ResNet", (2,), 0.7381),
    ("Deeper ResNet", (3,), 0.7945),
    ("Both EfficientNets", (0, 1), 0.8187),
    ("EfficientNet + deeper ResNet", (0, 3), 0.8341),
    ("Deeper EfficientNet + deeper ResNet", (1, 3), 0.8507),
)
"""Table II: the row, its members among `BACKBONES`, and the paper's accuracy."""


class AblationRow(NamedTuple):
    """A row of a table. `recall` is each test set's mean over the five formations, and `paper` is the paper's own."""

    table: str
    name: str
    paper: float | None
    recall: dict[str, float]


def ablate(
    tests: Mapping[str, Sequence[Tick]],
    *,
    steps: int,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silently,
) -> Iterator[AblationRow]:
    """Train and score each row of the two tables, on each of `tests`."""
    for name, ticks in tests.items():
        if all(tick.label in (None, NONE) for tick in ticks):
            raise ModelError(f"No tick in {name} is labelled with a formation, so it cannot be a test set.")
    base = replace(RECIPES["shipped"], backbones=BACKBONES[:1], raster=ArrowRaster(pixels=48), steps=steps, seed=seed)

    def fit(name: str, samples: int = 39_000, **changes: object) -> Networks:
        recipe = replace(base, samples=min(samples, 64 * steps), batch_size=64, **changes)
        return train(recipe, device=device, progress=lambda stage, *counts: progress(f"{name}: {stage}", *counts))

    def score(networks: Networks) -> dict[str, float]:
        recalls = {name: Scores.of(predict_labels(networks, ticks)).recall for name, ticks in tests.items()}
        return {name: fmean(r for label, r in each.items() if label != NONE) for name, each in recalls.items()}

    for name, variety, samples, paper in AUGMENTATION_STEPS:
        yield AblationRow(AUGMENTATIONS, name, paper, score(fit(name, samples, variety=variety)))
    name = "+ Aligned raster"
    yield AblationRow(AUGMENTATIONS, name, None, score(fit(name, raster=AlignedRaster())))

    everyone = fit("Architectures", backbones=BACKBONES, variety=Variety(sloppiness=False))
    for name, members, paper in ENSEMBLES:
        networks = copy.deepcopy(everyone)
        networks.members = torch.nn.ModuleList(networks.members[member] for member in members)
        yield AblationRow(ARCHITECTURES, name, paper, score(networks))
