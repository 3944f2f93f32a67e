"""Train the tactics network on simulated fights, and adapt it to recorded ones. This needs torch.

Examples come through the same model as live ticks, so training sees what serving will.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch

from squadsense_models.chance import Chance
from squadsense_models.errors import ModelError
from squadsense_models.nn import Floats, Progress, silently
from squadsense_models.nn_torch import REAL_SHARE, Descent, export_layer, fit_temperature, import_layer
from squadsense_models.records import Combat
from squadsense_models.tactics import classifier
from squadsense_models.tactics.classifier import FACT_INPUTS, SPAN_INPUTS, Card, TacticClassifier, Weights
from squadsense_models.tactics.evaluate import ticks_by_squad
from squadsense_models.tactics.features import NEVER_S
from squadsense_models.tactics.labels import SET, SPRUNG, TACTICS, Tactic
from squadsense_models.tactics.model import Measurement, TacticModel
from squadsense_models.tactics.simulate import simulate_fight
from squadsense_models.ticks import Squad, Tick

DROPOUT, CALIBRATING_FIGHTS = 0.1, 400

KEPT_SHARE = 0.2
"""The share of a simulated fight's examples that is kept. Neighbours are so alike that more fights teach more."""

Example = tuple[Floats, int]
"""The numbers of a squad's pairs, and an index into `TACTICS`. The network must learn which pair shows it."""


class Recipe(msgspec.Struct, frozen=True):
    """`fights` are simulated once, and their examples are then drawn for `steps` batches."""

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
    """Train a network from the start. With the default recipe, this makes the shipped one."""
    torch.manual_seed(recipe.seed)
    descent = Descent(Network(), recipe, device)
    if checkpoint and resume:
        descent.resume(checkpoint)
    corpus, network = simulate_corpus(recipe.fights, Chance(recipe.seed, 0), progress), descent.networks
    inputs = _raw_inputs(np.concatenate([rows for rows, _ in _draw(corpus, 20_000, Chance(recipe.seed, 4))]))
    scales = np.stack([inputs.mean(axis=0), inputs.std(axis=0) + 0.05])
    descent.run(lambda chance: network.loss(_draw(corpus, recipe.batch_size, chance), scales), progress, checkpoint)
    return _calibrate(network, scales, recipe, {"trained": msgspec.to_builtins(recipe)})


def adapt(
    parent: TacticClassifier,
    events: Sequence[Tick | Combat],
    *,
    steps: int,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silently,
) -> tuple[Card, Weights]:
    """Fine-tune `parent` on the ticks that have a `tactic`, which must be one of `LABELS`."""
    if not (real := list(label_examples(events))):
        raise ModelError("There is nothing to learn from. Give ticks with a `tactic`, of two or more who are together.")
    torch.manual_seed(seed)
    recipe = Recipe(fights=min(steps, 2000), steps=steps, learning_rate=5e-4, warmup_share=0.1, seed=seed)
    rehearsal = simulate_corpus(recipe.fights, Chance(seed, 3), progress)
    descent = Descent(Network.of(parent.weights), recipe, device)
    network, scales = descent.networks, parent.weights.scales

    def loss(chance: Chance) -> torch.Tensor:
        simulated = network.loss(_draw(rehearsal, recipe.batch_size, chance), scales)
        return simulated + REAL_SHARE * network.loss(_draw(real, round(REAL_SHARE * recipe.batch_size), chance), scales)

    descent.run(loss, progress)
    stage = {"adapted": {"labelled": len(real), "steps": steps, "seed": seed}}
    return _calibrate(network, scales, recipe, *parent.card.history, stage)


class Network(torch.nn.Module):
    """The classifier's network with dropout, in a form that can be trained."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = [torch.nn.Linear(*size) for size in classifier.LAYER_SIZES]
        self.frame, self.wide, self.narrow, self.output = self.layers
        self.dropout = torch.nn.Dropout(DROPOUT)

    @classmethod
    def of(cls, weights: Weights) -> Self:
        network = cls()
        for layer, exported in zip(network.layers, weights[1:], strict=True):
            import_layer(layer, exported)
        return network

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        frames = self.frame(inputs[:, FACT_INPUTS:].unflatten(1, (-1, SPAN_INPUTS))).relu().flatten(1)
        hidden = self.wide(torch.cat([inputs[:, :FACT_INPUTS], self.dropout(frames)], dim=1)).relu()
        logits: torch.Tensor = self.output(self.narrow(hidden).relu())
        return logits

    def loss(self, examples: Sequence[Example], scales: Floats) -> torch.Tensor:
        """As in serving, a squad's logit for a tactic is the highest among its pairs, and that of `none` is 0."""
        (numbers, targets), device = zip(*examples, strict=True), self.output.weight.device
        logits = self(standardise(np.concatenate(numbers), scales).to(device)).float()
        squads = torch.from_numpy(np.repeat(range(len(numbers)), list(map(len, numbers)))).to(device)
        highest = logits.new_zeros(len(targets), logits.shape[1])
        highest = highest.scatter_reduce(0, squads[:, None].expand_as(logits), logits, "amax", include_self=False)
        with_none = torch.nn.functional.pad(highest, (1, 0))
        return torch.nn.functional.cross_entropy(with_none, torch.tensor(targets, device=device), label_smoothing=0.002)


def simulate_corpus(fights: int, chance: Chance, progress: Progress = silently) -> list[Example]:
    examples = list[Example]()
    for done in range(1, fights + 1):
        fight = simulate_fight("fight", int(chance.integers(2**62)))
        examples += (each for each in label_examples(fight) if chance.happens(KEPT_SHARE))
        progress("simulating", done, fights)
    return examples


def label_examples(events: Sequence[Tick | Combat]) -> Iterator[Example]:
    """Yield a squad's pairs for each second, with the true tactic of its latest tick."""
    model, ticks, seen = TacticModel(classifier.RuleClassifier()), ticks_by_squad(events), list[Measurement]()
    model.on_measured = seen.append
    model.add_events(events)
    model.end_all()
    for battle, second, squads, pairs, _ in seen:
        for number in filter(squads.__contains__, dict.fromkeys(pairs["squad"].tolist())):
            own, rows = ticks[Squad(battle.match_id, *squads[number]), battle.state.round], pairs["squad"] == number
            before = bisect_right(own, float(second), key=lambda tick: tick.ts)
            if before and (label := own[before - 1].tactic):
                tactic = Tactic(label, own[before - 1].phase if label == SET.label else None)
                if tactic not in TACTICS:  # an ambush with no phase is sprung once the squad has fired
                    tactic = SPRUNG if pairs["facts"]["opened_s"][rows].min() < NEVER_S else SET
                yield classifier.as_numbers(pairs[rows]), TACTICS.index(tactic)


def standardise(numbers: Floats, scales: Floats) -> torch.Tensor:
    deviations = torch.from_numpy((_raw_inputs(numbers) - scales[0]) / scales[1])
    return deviations.clip(-classifier.MAX_DEVIATIONS, classifier.MAX_DEVIATIONS)


def _raw_inputs(numbers: Floats) -> Floats:
    return np.hstack([np.arcsinh(numbers[:, : FACT_INPUTS // 2]), numbers])


def _draw(examples: Sequence[Example], size: int, chance: Chance) -> list[Example]:
    return [examples[n] for n in chance.integers(len(examples), size=size).tolist()]


def _calibrate(network: Network, scales: Floats, recipe: Recipe, *history: dict[str, Any]) -> tuple[Card, Weights]:
    weights = Weights(scales, *map(export_layer, network.layers))
    examples = simulate_corpus(min(recipe.fights, CALIBRATING_FIGHTS), Chance(recipe.seed, 1))
    logits = [[0, *np.max(classifier.run_network(numbers, weights), axis=0)] for numbers, _ in examples]
    temperature = fit_temperature(np.array(logits, np.float32), np.array([target for _, target in examples]))
    return Card(tuple(map(str, TACTICS)), temperature, history), weights
