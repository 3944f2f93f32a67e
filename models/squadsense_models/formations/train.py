"""Training the ensemble on simulated squads, and distilling its student.

Distilling follows Hinton et al. 2015. `ablate` rebuilds the paper's two tables with networks that are small enough
for a CPU. All of this needs the `torch` extra.
"""

import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch.nn.functional import cross_entropy

from squadsense_models.chance import Chance
from squadsense_models.errors import ModelError
from squadsense_models.formations.classifier import Backbone, Card, Layers, Student, features_of, layer_sizes
from squadsense_models.formations.corpus import RECIPES, SQUAD_SIZES, Recipe, Variety, simulate_corpus
from squadsense_models.formations.evaluate import score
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
    device: str = "cpu",
    checkpoint: Path | None = None,
    resume: bool = False,
    progress: Progress = silently,
) -> Networks:
    """Simulate squads, fit the networks to them, and calibrate."""
    torch.manual_seed(recipe.seed)
    history = ({"trained": msgspec.to_builtins(recipe)},)
    card, raster = Card(recipe.labels, recipe.raster, recipe.backbones, history=history), recipe.raster
    networks = Networks(card, pretrained=recipe.pretrained and not resume)
    try:  # now, and not after minutes of simulation
        networks.eval()(torch.zeros(1, raster.channels, raster.pixels, raster.pixels))
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"The networks cannot read {raster.pixels} pixels ({error}). Raise --pixels.") from error
    descent = Descent(networks.train(), recipe, device)
    if checkpoint and resume:
        descent.resume(checkpoint)
    corpus, targets = simulate_corpus(recipe, recipe.samples, Chance(recipe.seed, 0), progress)

    def loss(chance: Chance) -> torch.Tensor:
        """Each network has its own term, so they learn independently, as in the paper."""
        poses = corpus.take(batch := chance.integers(len(corpus), size=recipe.batch_size))
        poses = poses.rotated(chance.uniform(0, 2 * math.pi, len(poses))) if recipe.variety.rotation else poses
        frames = torch.from_numpy(raster.draw(poses)).to(device, memory_format=torch.channels_last)
        wanted = torch.from_numpy(targets[batch]).to(device)
        return torch.stack([cross_entropy(logits, wanted) for logits in networks.each(frames)]).sum()

    descent.run(loss, progress, checkpoint)
    unseen, truths = simulate_corpus(recipe, min(recipe.samples, CALIBRATION_SAMPLES), Chance(recipe.seed, 1))
    networks.card = replace(card, temperature=fit_temperature(networks.logits(unseen), truths))
    return networks


STUDENT_BATCH_POSES, STUDENT_BATCH_UNITS = 256, 3000
STUDENT_LEARNING_RATE = 5e-3
POSES_A_STEP, FEWEST_POSES, MOST_POSES = 16, 600, 400_000
ASKED_AT_ONCE = 2000

THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)
REGRET_ALLOWED = 0.01
"""How much likelier the ensemble may find its own label than the student's, on average over the poses of one label."""

Groups = list[tuple[torch.Tensor, torch.Tensor]]
"""Features (squads, units, features) and answers for each size of squad, so that a batch needs no padding."""


class TorchStudent(torch.nn.ModuleList):
    """Equations (1) to (3) of `classifier.py`, for training."""

    def __init__(self, labels: int) -> None:
        super().__init__(torch.nn.Linear(*size) for size in layer_sizes(labels))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Map features (squads, units, features) to logits (squads, labels)."""
        unit, context, again, wide, narrow, output = self
        first = unit(features).relu()
        second = (again(first) + context(_pool(first))[:, None]).relu()
        logits: torch.Tensor = output(narrow(wide(_pool(second)).relu()).relu())
        return logits

    def export(self) -> Layers:
        return Layers._make(export_layer(layer) for layer in self if isinstance(layer, torch.nn.Linear))


def distil(
    networks: Networks, steps: int, ticks: Sequence[Tick] = (), seed: int = 0, progress: Progress = silently
) -> tuple[Student, float]:
    """Train a student on simulated squads and any recorded `ticks`. Also return the share that it is sure of."""
    card, chance, training_sets, test_sets = networks.card, Chance(seed, 4), [], []
    assert isinstance(card.raster, AlignedRaster), "the student does not see what the paper's raster shows"
    samples = min(max(FEWEST_POSES, POSES_A_STEP * steps), MOST_POSES)
    sources, done = list(_gather_poses(card, samples, ticks, chance, progress)), 0
    for poses in sources:
        parts = []
        for part in poses.split(ASKED_AT_ONCE):
            parts.append(networks.probabilities(part))
            progress("asking the ensemble", done := done + len(part), sum(map(len, sources)))
        answers, cut = np.concatenate(parts), len(poses) * 9 // 10
        training_sets.append((Dots.of(poses.part(0, cut), card.raster.handed), answers[:cut]))
        test_sets.append((poses.part(cut, len(poses)), answers[cut:]))

    torch.manual_seed(seed)
    network = TorchStudent(len(card.labels))
    _fit_student(network, _group_by_size(training_sets), steps, chance, progress)
    untested = Student(network.export(), threshold=1.0, handed=card.raster.handed)
    attempts = [(untested.probabilities(poses), answers) for poses, answers in test_sets]
    threshold = max(lowest_threshold(*attempt) for attempt in attempts)
    confidence = np.concatenate([probabilities.max(axis=1) for probabilities, _ in attempts])
    return dataclasses.replace(untested, threshold=threshold), float((confidence > threshold).mean())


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
    yield simulate_corpus(recipe, samples, chance, lambda stage, *n: progress(f"{stage} for the student", *n))[0]
    patrols, patrol = list[Tick](), partial(simulate_match, squads=1, seconds=60, shapes=recipe.shapes)
    for number in range(math.ceil(samples / 600)):
        units, hz = chance.one_of(SQUAD_SIZES), chance.one_of((1, 2, 3))
        patrols += patrol(str(number), units=units, hz=hz, seed=int(chance.integers(2**32)))
    yield collect_poses(patrols)[0]
    if len(real := collect_poses(ticks)[0]):
        real = real.take(np.sort(chance.integers(len(real), size=samples // 4)))
        yield from (real, vary_poses(real, chance))


def _group_by_size(training_sets: Sequence[tuple[Dots, Probabilities]]) -> Groups:
    groups = defaultdict(list)
    for dots, answers in training_sets:
        features, sizes = features_of(dots), np.diff(dots.starts)
        for size in np.unique(sizes):
            chosen = np.flatnonzero(sizes == size)
            groups[size].append((features[dots.starts[chosen, None] + np.arange(size)], answers[chosen]))
    joined = (map(np.concatenate, zip(*parts, strict=True)) for parts in groups.values())
    return [(torch.from_numpy(features), torch.from_numpy(answers).float()) for features, answers in joined]


def _fit_student(network: TorchStudent, groups: Groups, steps: int, chance: Chance, progress: Progress) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.01, fused=True)
    counts = np.array([len(answers) for _, answers in groups])
    for step, group in enumerate(chance.choice(len(groups), steps, p=counts / counts.sum())):
        features, answers = groups[group]
        size = min(STUDENT_BATCH_POSES, STUDENT_BATCH_UNITS // features.shape[1] + 1)
        batch = torch.from_numpy(chance.integers(len(answers), size=size))
        optimiser.param_groups[0]["lr"] = STUDENT_LEARNING_RATE * cosine_annealing(step, steps, warmup_share=0.05)
        optimiser.zero_grad()
        cross_entropy(network(features[batch]), answers[batch]).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        progress("distilling", step + 1, steps)


def _pool(units: torch.Tensor) -> torch.Tensor:
    return torch.cat([units.mean(dim=1), units.max(dim=1).values], dim=1)


AUGMENTATIONS, ARCHITECTURES = "augmentations", "architectures"

SMALL_EFFICIENTNET, SMALL_RESNET = RECIPES["shipped"].backbones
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
    tests: Mapping[str, Sequence[Tick]], steps: int, seed: int = 0, device: str = "cpu", progress: Progress = silently
) -> Iterator[AblationRow]:
    """Train and score each row of the two tables, on each of `tests`."""
    for name, ticks in tests.items():
        if all(tick.label in (None, NONE) for tick in ticks):
            raise ModelError(f"No tick in {name} is labelled with a formation, so it cannot be a test set.")
    base = replace(RECIPES["shipped"], backbones=BACKBONES[:1], raster=ArrowRaster(pixels=48), steps=steps, seed=seed)

    def fit(name: str, samples: int = 39_000, **changes: object) -> Networks:
        recipe = replace(base, samples=min(samples, 64 * steps), batch_size=64, **changes)
        return train(recipe, device=device, progress=lambda stage, *counts: progress(f"{name}: {stage}", *counts))

    def test(networks: Networks) -> dict[str, float]:
        recalls = {name: score(networks, ticks).recall for name, ticks in tests.items()}
        return {name: fmean(r for label, r in each.items() if label != NONE) for name, each in recalls.items()}

    for name, variety, samples, paper in AUGMENTATION_STEPS:
        yield AblationRow(AUGMENTATIONS, name, paper, test(fit(name, samples, variety=variety)))
    yield AblationRow(AUGMENTATIONS, name := "+ Aligned raster", None, test(fit(name, raster=AlignedRaster())))

    everyone = fit("Architectures", backbones=BACKBONES, variety=Variety(sloppiness=False))
    for name, members, paper in ENSEMBLES:
        networks = copy.deepcopy(everyone)
        networks.members = torch.nn.ModuleList(networks.members[member] for member in members)
        yield AblationRow(ARCHITECTURES, name, paper, test(networks))
