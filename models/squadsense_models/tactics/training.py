"""Training the recogniser on simulated fights, and adapting it to recorded ones."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch

from squadsense_models.formations.errors import ModelError
from squadsense_models.formations.simulation.chance import Chance
from squadsense_models.formations.tick import Tick
from squadsense_models.neural.calibration import fit_temperature
from squadsense_models.neural.descent import Descent
from squadsense_models.neural.layers import Floats
from squadsense_models.neural.progress import Progress, silently
from squadsense_models.tactics.corpus import Corpus, recorded, simulated
from squadsense_models.tactics.labels import TACTICS
from squadsense_models.tactics.minute import Combat
from squadsense_models.tactics.model import squad_logits
from squadsense_models.tactics.network import Network
from squadsense_models.tactics.recogniser import Card, TacticNetwork, Weights, raw_inputs, standardised

REAL_SHARE = 0.25
"""The size and weight of a batch of real looks, beside the simulated batch that keeps the other tactics in mind."""

CALIBRATING_FIGHTS = 400


class Recipe(msgspec.Struct, frozen=True):
    """`fights` are simulated once, and their looks then drawn from for `steps` batches."""

    fights: int = 10_000
    steps: int = 30_000
    batch_size: int = 256
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    warmup_share: float = 0.03
    seed: int = 0


def train(
    recipe: Recipe,
    *,
    device: str = "cpu",
    checkpoint: Path | None = None,
    resume: bool = False,
    progress: Progress = silently,
) -> tuple[Card, Weights]:
    torch.manual_seed(recipe.seed)
    descent = Descent(Network(), recipe, device)
    if checkpoint and resume:
        descent.resume(checkpoint)
    corpus = simulated(recipe.fights, Chance(recipe.seed, 0), progress)
    inputs = raw_inputs(corpus.sample(20_000, Chance(recipe.seed, 4)).views.numbers)
    scales = np.stack([inputs.mean(axis=0), inputs.std(axis=0) + 0.05])
    network = descent.networks
    descent.run(lambda chance: _loss(network, corpus.sample(recipe.batch_size, chance), scales), progress, checkpoint)
    card = Card(tuple(map(str, TACTICS)), history=({"trained": msgspec.to_builtins(recipe)},))
    return _calibrated(card, network.weights(scales), recipe)


def adapt(
    parent: TacticNetwork,
    events: Sequence[Tick | Combat],
    *,
    steps: int,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silently,
) -> tuple[Card, Weights]:
    """`parent`, once it has learnt from the ticks that have a `tactic`."""
    real, scales = recorded(events), parent.weights.scales
    if not len(real.targets):
        raise ModelError("There is nothing to learn from. Give ticks with a `tactic`, of two or more who are together.")
    torch.manual_seed(seed)
    recipe = Recipe(fights=min(steps, 2000), steps=steps, learning_rate=5e-4, warmup_share=0.1, seed=seed)
    rehearsal = simulated(recipe.fights, Chance(seed, 3), progress)
    descent = Descent(Network.of(parent.weights), recipe, device)

    def loss(chance: Chance) -> torch.Tensor:
        batches = (
            rehearsal.sample(recipe.batch_size, chance),
            real.sample(round(REAL_SHARE * recipe.batch_size), chance),
        )
        return _loss(descent.networks, batches[0], scales) + REAL_SHARE * _loss(descent.networks, batches[1], scales)

    descent.run(loss, progress)
    stage = {"adapted": {"labelled": len(real.targets), "steps": steps, "seed": seed}}
    card = msgspec.structs.replace(parent.card, history=(*parent.card.history, stage))
    return _calibrated(card, descent.networks.weights(scales), recipe)


def _loss(network: Network, batch: Corpus, scales: Floats) -> torch.Tensor:
    """As in serving, a squad's logit for a tactic is the highest among its pairs, and that of `none` is 0."""
    device, (views, targets) = network.output.weight.device, batch
    logits = network(torch.from_numpy(standardised(views.numbers, scales)).to(device)).float()
    squads = torch.from_numpy(np.arange(len(targets)).repeat(np.diff(views.starts))).to(device)
    highest = logits.new_zeros(len(targets), logits.shape[1])
    highest = highest.scatter_reduce(0, squads[:, None].expand_as(logits), logits, "amax", include_self=False)
    with_none = torch.nn.functional.pad(highest, (1, 0))
    return torch.nn.functional.cross_entropy(with_none, torch.from_numpy(targets).to(device), label_smoothing=0.002)


def _calibrated(card: Card, weights: Weights, recipe: Recipe) -> tuple[Card, Weights]:
    views, targets = simulated(min(recipe.fights, CALIBRATING_FIGHTS), Chance(recipe.seed, 1))
    logits = squad_logits(weights.forward(standardised(views.numbers, weights.scales)), views)
    return msgspec.structs.replace(card, temperature=fit_temperature(logits, targets)), weights
