"""Train the tactics network on simulated fights, and adapt it to recorded ones. This needs torch.

Examples come through the same model as live ticks, so training sees what serving will.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from squadsense_models.chance import Chance
from squadsense_models.errors import ModelError
from squadsense_models.nn import Floats, Progress, silently
from squadsense_models.nn_torch import REAL_SHARE, Descent, export_layer, fit_temperature, import_layer
from squadsense_models.records import Combat
from squadsense_models.tactics.classifier import (
    FACT_INPUTS,
    LAYER_SIZES,
    SPAN_INPUTS,
    Card,
    RuleClassifier,
    TacticClassifier,
    Weights,
    pool_by_squad,
    raw_inputs,
    standardise,
)
from squadsense_models.tactics.features import NEVER_S, PairBatch, Records
from squadsense_models.tactics.labels import SET, SPRUNG, TACTICS, Tactic
from squadsense_models.tactics.model import TacticModel
from squadsense_models.tactics.simulate import simulate_fight
from squadsense_models.ticks import Tick

DROPOUT = 0.1

KEPT_SHARE = 0.2
"""The share of a simulated fight's examples that is kept. Neighbours are so alike that more fights teach more."""

CALIBRATING_FIGHTS = 400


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
    corpus = simulate_corpus(recipe.fights, Chance(recipe.seed, 0), progress)
    inputs = raw_inputs(corpus.sample(20_000, Chance(recipe.seed, 4)).batch.numbers)
    scales = np.stack([inputs.mean(axis=0), inputs.std(axis=0) + 0.05])
    network = descent.networks
    descent.run(lambda chance: _loss(network, corpus.sample(recipe.batch_size, chance), scales), progress, checkpoint)
    card = Card(tuple(map(str, TACTICS)), history=({"trained": msgspec.to_builtins(recipe)},))
    return _calibrate(card, network.weights(scales), recipe)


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
    real, scales = Corpus.of(list(_label_examples(events))), parent.weights.scales
    if not len(real.targets):
        raise ModelError("There is nothing to learn from. Give ticks with a `tactic`, of two or more who are together.")
    torch.manual_seed(seed)
    recipe = Recipe(fights=min(steps, 2000), steps=steps, learning_rate=5e-4, warmup_share=0.1, seed=seed)
    rehearsal = simulate_corpus(recipe.fights, Chance(seed, 3), progress)
    descent = Descent(Network.of(parent.weights), recipe, device)

    def loss(chance: Chance) -> torch.Tensor:
        simulated = rehearsal.sample(recipe.batch_size, chance)
        recorded = real.sample(round(REAL_SHARE * recipe.batch_size), chance)
        return _loss(descent.networks, simulated, scales) + REAL_SHARE * _loss(descent.networks, recorded, scales)

    descent.run(loss, progress)
    stage = {"adapted": {"labelled": len(real.targets), "steps": steps, "seed": seed}}
    card = msgspec.structs.replace(parent.card, history=(*parent.card.history, stage))
    return _calibrate(card, descent.networks.weights(scales), recipe)


class Network(torch.nn.Module):
    """`Weights.forward` with dropout, in a form that can be trained."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = [torch.nn.Linear(*size) for size in LAYER_SIZES]
        self.frame, self.wide, self.narrow, self.output = self.layers
        self.dropout = torch.nn.Dropout(DROPOUT)

    @classmethod
    def of(cls, weights: Weights) -> Self:
        network = cls()
        for layer, exported in zip(network.layers, weights[1:], strict=True):
            import_layer(layer, exported)
        return network

    def weights(self, scales: Floats) -> Weights:
        return Weights(scales, *map(export_layer, self.layers))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        frames = self.frame(inputs[:, FACT_INPUTS:].unflatten(1, (-1, SPAN_INPUTS))).relu().flatten(1)
        hidden = self.wide(torch.cat([inputs[:, :FACT_INPUTS], self.dropout(frames)], dim=1)).relu()
        logits: torch.Tensor = self.output(self.narrow(hidden).relu())
        return logits


class Corpus(NamedTuple):
    """`targets` has an index into `TACTICS` for each squad of `batch`. The network must learn which pair shows it."""

    batch: PairBatch
    targets: NDArray[np.int64]

    @classmethod
    def of(cls, examples: Sequence[tuple[Records, int]]) -> Self:
        targets = np.array([target for _, target in examples], np.int64)
        return cls(PairBatch.of([pairs for pairs, _ in examples]), targets)

    def sample(self, size: int, chance: Chance) -> "Corpus":
        chosen, starts = chance.integers(len(self.targets), size=size), self.batch.starts
        sizes = starts[chosen + 1] - starts[chosen]
        firsts = np.append(0, sizes.cumsum())
        rows = np.arange(firsts[-1]) + (starts[chosen] - firsts[:-1]).repeat(sizes)
        return Corpus(PairBatch(self.batch.pairs.take(rows), firsts), self.targets[chosen])


def simulate_corpus(fights: int, chance: Chance, progress: Progress = silently) -> Corpus:
    examples = list[tuple[Records, int]]()
    for done in range(1, fights + 1):
        fight = simulate_fight("fight", int(chance.integers(2**62)))
        examples += ((pairs.copy(), target) for pairs, target in _label_examples(fight) if chance.happens(KEPT_SHARE))
        progress("simulating", done, fights)
    return Corpus.of(examples)


def _label_examples(events: Sequence[Tick | Combat]) -> Iterator[tuple[Records, int]]:
    """Yield a squad's pairs for each second, with the true tactic of its latest tick."""
    ticks: dict[object, list[Tick]] = defaultdict(list)
    for tick in sorted((event for event in events if isinstance(event, Tick)), key=lambda tick: tick.ts):
        ticks[tick.squad, tick.round].append(tick)
    model = TacticModel(RuleClassifier())
    model.add_events(events)
    model.end_all()
    for _, (match_id, state, window), second, measured, *_ in model.pending:
        if measured is None:
            continue
        for start, end in pairwise(PairBatch.of([measured]).starts.tolist()):
            pairs = measured[start:end]
            own = ticks[(match_id, *window.squads[int(pairs["squad"][0])]), state.round]
            before = bisect_right(own, float(second), key=lambda tick: tick.ts)
            if before and (label := own[before - 1].tactic):
                yield pairs, TACTICS.index(_true_tactic(label, own[before - 1].phase, pairs))


def _true_tactic(label: str, phase: str | None, pairs: Records) -> Tactic:
    """An ambush that is labelled without a phase is sprung once the squad has fired."""
    if label != SET.label:
        return Tactic(label)
    if phase in (SET.phase, SPRUNG.phase):
        return Tactic(label, phase)
    return SPRUNG if pairs["facts"]["opened_s"].min() < NEVER_S else SET


def _loss(network: Network, corpus: Corpus, scales: Floats) -> torch.Tensor:
    """As in serving, a squad's logit for a tactic is the highest among its pairs, and that of `none` is 0."""
    device, (batch, targets) = network.output.weight.device, corpus
    logits = network(torch.from_numpy(standardise(batch.numbers, scales)).to(device)).float()
    squads = torch.from_numpy(np.arange(len(targets)).repeat(np.diff(batch.starts))).to(device)
    highest = logits.new_zeros(len(targets), logits.shape[1])
    highest = highest.scatter_reduce(0, squads[:, None].expand_as(logits), logits, "amax", include_self=False)
    with_none = torch.nn.functional.pad(highest, (1, 0))
    return torch.nn.functional.cross_entropy(with_none, torch.from_numpy(targets).to(device), label_smoothing=0.002)


def _calibrate(card: Card, weights: Weights, recipe: Recipe) -> tuple[Card, Weights]:
    batch, targets = simulate_corpus(min(recipe.fights, CALIBRATING_FIGHTS), Chance(recipe.seed, 1))
    logits = pool_by_squad(weights.forward(standardise(batch.numbers, weights.scales)), batch)
    return msgspec.structs.replace(card, temperature=fit_temperature(logits, targets)), weights
