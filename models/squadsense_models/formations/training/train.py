"""From a recipe to a model that can be served."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import torch

from squadsense_models.chance import Chance
from squadsense_models.errors import ModelError
from squadsense_models.formations.card import Card
from squadsense_models.formations.networks import Networks
from squadsense_models.formations.simulation.outline import Outline
from squadsense_models.formations.training.calibration import calibrate
from squadsense_models.formations.training.corpus import labels_of, simulated
from squadsense_models.formations.training.descent import PoseDescent
from squadsense_models.formations.training.recipe import Recipe
from squadsense_models.nn import Progress, silently


def train(
    recipe: Recipe,
    *,
    device: str = "cpu",
    start_from: Networks | None = None,
    checkpoint: Path | None = None,
    resume: bool = False,
    progress: Progress = silently,
) -> Networks:
    """Simulate squads, fit the networks to them, and calibrate. `start_from` lends its weights."""
    torch.manual_seed(recipe.seed)
    history = (*(start_from.card.history if start_from else ()), {"trained": msgspec.to_builtins(recipe)})
    card = Card(labels_of(recipe), recipe.raster, recipe.backbones, history=history)
    networks = Networks(card, pretrained=recipe.pretrained and not resume)
    _check_raster_fits(networks)
    if start_from:
        _inherit(networks, start_from)
    descent = PoseDescent(networks, recipe, device)
    if checkpoint and resume:
        descent.resume(checkpoint)

    corpus = simulated(recipe, recipe.samples, Chance(recipe.seed, 0), progress)
    networks.train()
    descent.run(
        lambda chance: descent.cross_entropy(corpus.sample(recipe.batch_size, chance), chance), progress, checkpoint
    )
    return calibrate(networks, recipe)


def add_shapes(
    parent: Networks,
    outlines: Sequence[Outline],
    *,
    steps: int,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silently,
) -> Networks:
    """A model that knows `outlines` as well as all of its parent's labels."""
    recipe = Recipe.of(parent.card).shortened(steps, rate_share=0.4, seed=seed).with_shapes(outlines)
    return train(recipe, device=device, start_from=parent, progress=progress)


def _check_raster_fits(networks: Networks) -> None:
    """Fail now, and not after minutes of simulation."""
    raster = networks.card.raster
    try:
        with torch.no_grad():
            networks.eval()(torch.zeros(1, raster.channels, raster.pixels, raster.pixels))
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"The networks cannot read {raster.pixels} pixels ({error}). Raise --pixels.") from error


def _inherit(networks: Networks, parent: Networks) -> None:
    """Copy the parent's weights. In the last layer, each label that both know keeps its own row."""
    shared = [label for label in networks.card.labels if label in parent.card.labels]
    rows, parent_rows = ([each.card.labels.index(label) for label in shared] for each in (networks, parent))
    heads = {p.data_ptr() for member in networks.members for p in member.get_classifier().parameters()}  # type: ignore[operator]
    theirs = parent.state_dict()
    for name, tensor in networks.state_dict().items():
        if tensor.data_ptr() in heads:
            tensor[rows] = theirs[name][parent_rows]
        else:
            tensor.copy_(theirs[name])
