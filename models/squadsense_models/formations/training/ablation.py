"""The paper's two tables, rebuilt with networks that are small enough for a CPU."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from msgspec.structs import replace

from squadsense_models.errors import ModelError
from squadsense_models.formations.card import Backbone
from squadsense_models.formations.evaluation.scores import Scores, judge
from squadsense_models.formations.networks import InTorch, Networks
from squadsense_models.formations.raster import AlignedRaster, ArrowRaster
from squadsense_models.formations.steadying import NONE
from squadsense_models.formations.training.recipe import RECIPES, SMALL_EFFICIENTNET, SMALL_RESNET, Recipe, Variety
from squadsense_models.formations.training.train import train
from squadsense_models.nn import Progress, silently
from squadsense_models.ticks import Tick

AUGMENTATIONS, ARCHITECTURES = "augmentations", "architectures"

BACKBONES = (
    SMALL_EFFICIENTNET,
    Backbone(SMALL_EFFICIENTNET.name, {"depth_multiplier": 2.0}),
    SMALL_RESNET,
    Backbone(SMALL_RESNET.name, {**SMALL_RESNET.options, "layers": [1, 2, 2, 1]}),
)
"""Stand-ins for the paper's EfficientNet-B5 and B6, and ResNet-50 and 101."""

VARIETIES = (
    ("None", Variety(False, False, False, False, False), 6_500, 0.3161),
    ("Rotate", Variety(True, False, False, False, False), 6_500, 0.5210),
    ("+ Space", Variety(True, True, False, False, False), 19_500, 0.6734),
    ("+ Size", Variety(True, True, True, False, False), 39_000, 0.7113),
    ("+ Noise", Variety(True, True, True, True, False), 39_000, 0.8011),
    ("+ Sloppiness", Variety(), 39_000, None),
)
"""Table I: the row, its augmentations, its samples, and the paper's accuracy."""

LINE_UPS = (
    ("EfficientNet", (0,), 0.8011),
    ("Deeper EfficientNet", (1,), 0.8189),
    ("ResNet", (2,), 0.7381),
    ("Deeper ResNet", (3,), 0.7945),
    ("Both EfficientNets", (0, 1), 0.8187),
    ("EfficientNet + deeper ResNet", (0, 3), 0.8341),
    ("Deeper EfficientNet + deeper ResNet", (1, 3), 0.8507),
)
"""Table II: the row, its members among `BACKBONES`, and the paper's accuracy."""


class Row(NamedTuple):
    """`recall` is the mean over the paper's five labels, for each test set. `paper` is on the paper's own test set."""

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
) -> Iterator[Row]:
    """Train and score each row."""
    for name, ticks in tests.items():
        if all(tick.label in (None, NONE) for tick in ticks):
            raise ModelError(f"No tick in {name} is labelled with a formation, so it cannot be a test set.")
    base = replace(RECIPES["shipped"], raster=ArrowRaster(pixels=48), steps=steps, batch_size=64, seed=seed)

    def fit(name: str, recipe: Recipe) -> Networks:
        recipe = replace(recipe, samples=min(recipe.samples, steps * recipe.batch_size))
        return train(recipe, device=device, progress=lambda stage, *counts: progress(f"{name}: {stage}", *counts))

    def score(networks: Networks) -> dict[str, float]:
        recalls = {name: Scores.of(judge(InTorch(networks), ticks)).recall for name, ticks in tests.items()}
        return {name: fmean(r for label, r in each.items() if label != NONE) for name, each in recalls.items()}

    single = replace(base, backbones=BACKBONES[:1])
    for name, variety, samples, paper in VARIETIES:
        yield Row(AUGMENTATIONS, name, paper, score(fit(name, replace(single, variety=variety, samples=samples))))
    name = "+ Aligned raster"
    yield Row(AUGMENTATIONS, name, None, score(fit(name, replace(single, raster=AlignedRaster(), samples=39_000))))

    everyone = fit(
        "Architectures", replace(base, backbones=BACKBONES, variety=Variety(sloppiness=False), samples=39_000)
    )
    for name, members, paper in LINE_UPS:
        networks = copy.deepcopy(everyone)
        networks.members = torch.nn.ModuleList(networks.members[member] for member in members)
        yield Row(ARCHITECTURES, name, paper, score(networks))
