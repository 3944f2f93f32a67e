"""Score each pair for each tactic, with a small network and two sets of rules.

    (1) encoded[n] = relu(frame(spans[n]))                         for each span of the minute
    (2) logits     = output(relu(narrow(relu(wide(facts, encoded)))))

Each name is a linear layer. The loose rules veto what cannot be true, and the strict rules add to a logit where they
hold. The strict rules are also a classifier by themselves: the peer that the network has to beat.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models import nn
from squadsense_models.nn import Floats, linear, relu
from squadsense_models.tactics.features import FACTS, NEVER_S, SPAN, SPANS, PairBatch, Records
from squadsense_models.tactics.labels import (
    ASSAULT,
    BOUNDING,
    FLANK,
    FORTIFY,
    LURE,
    SET,
    SIEGE,
    SPRUNG,
    TACTICS,
    WITHDRAW,
)

FORMAT = 1
SHIPPED = Path(__file__).parent / "weights"
NETWORK_FILE = "network.npz"

FACT_INPUTS, SPAN_INPUTS = 2 * FACTS.itemsize // 4, SPAN.itemsize // 4
INPUTS = FACT_INPUTS + SPANS * SPAN_INPUTS
FRAME, WIDE, NARROW = 16, 96, 64
LAYER_SIZES = (SPAN_INPUTS, FRAME), (FACT_INPUTS + SPANS * FRAME, WIDE), (WIDE, NARROW), (NARROW, len(TACTICS) - 1)

MAX_DEVIATIONS = 5.0
"""Standardised inputs are clipped to this, so that a helicopter is only very fast."""

RULE_BONUS = {SET: 7, SPRUNG: 5, LURE: 2, FLANK: 4, ASSAULT: 5, BOUNDING: 2, WITHDRAW: 4, SIEGE: 1, FORTIFY: 4}
"""What a logit gains where its strict rule holds. The network doubts all that its simulator never showed it, so each
rule gets as much say as it has earned on real battles."""

THREAT, CERTAIN = 0.3, 100.0
"""A squad that lies in wait has set an ambush once its pair's `threat` is this high, and its logit gains this."""

PRECEDENCE = (SIEGE, SPRUNG, BOUNDING, LURE, FLANK, ASSAULT, WITHDRAW, FORTIFY, SET)
"""Where several strict rules hold, `RuleClassifier` takes the first of these."""

_SET = TACTICS.index(SET) - 1
_BONUSES = np.array([RULE_BONUS[tactic] for tactic in TACTICS[1:]], np.float32)
_RANKS = np.array([10 * (len(PRECEDENCE) - PRECEDENCE.index(tactic)) for tactic in TACTICS[1:]], np.float32)


class Classifier(Protocol):
    @property
    def version(self) -> str: ...

    def logits(self, batch: PairBatch) -> Floats:
        """Return shape (pairs, tactics but `none`), whose logit is 0. A row does not depend on the others."""


class Card(msgspec.Struct, frozen=True):
    """A model's `card.json`. `temperature` divides the logits, and `history` has each stage of training, in order."""

    tactics: tuple[str, ...]
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    history: tuple[dict[str, Any], ...] = ()
    format: int = FORMAT


class Weights(NamedTuple):
    """`scales` has the mean and the standard deviation of each input. The layers are as `linear` takes them."""

    scales: Floats
    frame: Floats
    wide: Floats
    narrow: Floats
    output: Floats

    def forward(self, inputs: Floats) -> Floats:
        spans = np.ascontiguousarray(inputs[:, FACT_INPUTS:]).reshape(-1, SPAN_INPUTS)
        encoded = relu(linear(spans, self.frame)).reshape(len(inputs), SPANS * FRAME)  # (1)
        hidden = relu(linear(np.hstack([inputs[:, :FACT_INPUTS], encoded]), self.wide))
        return linear(relu(linear(hidden, self.narrow)), self.output)  # (2)

    def forward_in_torch(self, device: str) -> Callable[[Floats], Floats]:
        """Return a function like `forward` that runs on a torch device."""
        import torch

        from squadsense_models.nn_torch import BATCH_SIZES, PaddedBatches

        frame, wide, narrow, output = (torch.from_numpy(layer).to(device) for layer in self[1:])

        def dense(inputs: torch.Tensor, layer: torch.Tensor) -> torch.Tensor:
            return inputs @ layer[:-1] + layer[-1]

        def network(inputs: torch.Tensor) -> torch.Tensor:
            encoded = dense(inputs[:, FACT_INPUTS:].unflatten(1, (SPANS, SPAN_INPUTS)), frame).relu().flatten(1)
            hidden = dense(torch.cat([inputs[:, :FACT_INPUTS], encoded], dim=1), wide).relu()
            return dense(dense(hidden, narrow).relu(), output)

        run = PaddedBatches(network, torch.zeros(max(BATCH_SIZES), INPUTS, device=device), BATCH_SIZES)
        return lambda inputs: run(torch.from_numpy(inputs).to(device)).cpu().numpy()


@dataclass(frozen=True)
class TacticClassifier:
    """A trained network together with the rules. Make one with `load`, and give it to a `TacticModel`.

    Attributes:
        version: A hash of the model's files, which each event carries as `model_version`.
        device: Where the network runs: "cpu" or "cuda".
        with_rules: False only to measure the network alone.

    >>> TacticClassifier.load(device="cpu").card.tactics[:3]
    ('none', 'ambush set', 'ambush sprung')
    """

    card: Card
    weights: Weights
    version: str
    device: str
    forward: Callable[[Floats], Floats]
    with_rules: bool = True

    @classmethod
    def load(cls, path: Path | str | None = None, device: str = "auto") -> Self:
        """Load a model.

        Args:
            path: A folder from `squadsense tactics train` or `adapt`, or None for the shipped model.
            device: "auto", "cpu" or "cuda".

        Raises:
            ModelError: The folder is missing, damaged or of a newer format, or the device cannot be used.
        """
        folder, device = SHIPPED if path is None else Path(path), nn.choose_device(device)
        card = nn.read_card(folder, Card, FORMAT, "tactics")
        weights = Weights._make(nn.read_layers(folder / NETWORK_FILE, Weights._fields, "network", "tactics"))
        if [part.shape for part in weights] != [(2, INPUTS), *((1 + rows, width) for rows, width in LAYER_SIZES)]:
            raise nn.damaged(folder / NETWORK_FILE, "its layers are not of the right sizes")
        files = [nn.read_part(folder, name, "tactics") for name in (nn.CARD_FILE, NETWORK_FILE)]
        version = hashlib.sha256(b"".join(files)).hexdigest()[:12]
        forward = weights.forward if device == "cpu" else weights.forward_in_torch(device)
        return cls(card, weights, version, device, forward)

    def logits(self, batch: PairBatch) -> Floats:
        logits = np.full((len(batch.pairs), len(TACTICS) - 1), -np.inf, np.float32)
        allowed = loose_rules(batch.pairs) if self.with_rules else np.ones(logits.shape, np.bool_)
        if len(asked := np.flatnonzero(allowed.any(axis=1))):
            answers = self.forward(standardise(batch.numbers[asked], self.weights.scales)) / self.card.temperature
            if self.with_rules:
                answers[:, _SET] += gate_ambushes(pairs := batch.pairs.take(asked), answers[:, _SET])
                answers += _BONUSES * strict_rules(pairs)
            logits[asked] = np.where(allowed[asked], answers, -np.inf)
        return logits


class RuleClassifier:
    """The strict rules alone."""

    version = "rules"

    def logits(self, batch: PairBatch) -> Floats:
        return np.where(strict_rules(batch.pairs), _RANKS, -np.inf)


def save_model(folder: Path, card: Card, weights: Weights) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / NETWORK_FILE, **weights._asdict())
    nn.write_card(folder, card)


def pool_by_squad(logits: Floats, batch: PairBatch) -> Floats:
    """Return shape (squads, tactics). A squad's logit for a tactic is the highest among its pairs."""
    squads = np.zeros((len(batch.starts) - 1, len(TACTICS)), np.float32)
    if len(squads):
        squads[:, 1:] = np.maximum.reduceat(logits, batch.starts[:-1])
    return squads


def raw_inputs(numbers: Floats) -> Floats:
    """Give each fact in `PairBatch.numbers` twice: on a logarithmic scale, where ratios are sums, and as it is."""
    return np.hstack([np.arcsinh(np.ascontiguousarray(numbers[:, : FACT_INPUTS // 2])), numbers])


def standardise(numbers: Floats, scales: Floats) -> Floats:
    inputs = raw_inputs(numbers)
    inputs -= scales[0]
    inputs /= scales[1]
    return inputs.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=inputs)


def gate_ambushes(pairs: Records, logits: Floats) -> Floats:
    """Return what to add to the network's logits of `set`.

    In real battles, most squads that are still as an enemy walks by ambush nobody. So either the network must be sure
    without its rule's help, or the forecast must say that this squad will soon kill one who is walking up to it.
    """
    f = pairs["facts"]
    waits = (f["still_s"] >= 8) & (f["any_fire_s"] > 30)
    is_forecast = waits & (pairs["threat"] >= THREAT) & (f["enemy_closing"] > 0.8) & (f["range_m"] < 200)
    return np.where(is_forecast, CERTAIN, np.where(waits & (logits > 0) & (f["nearest"] > 0.7), 0, -np.inf))


def loose_rules(pairs: Records) -> NDArray[np.bool_]:
    """Return what must be so for each tactic's name to be true at all, with shape (pairs, tactics but `none`)."""
    f = pairs["facts"]
    traded = np.minimum(f["fired_s"], f["fired_on_s"]) < NEVER_S
    engaged = traded | ((f["detail"] == 1) & (f["range_m"] < 250))  # most fire kills nobody
    falls_back = engaged & (np.minimum(f["closing"], f["closing_longer"]) < -0.4)
    in_reach = (f["range_m"] < 620) & (f["nearest"] > 0.35)
    takes_turns = (f["turns"] + (f["people"] > 3) > 1) & (f["left_behind"] < 0.55)
    hemmed_in = (f["arc_deg"] > 172) & (f["enemy_speed"] < 1) & (f["others_about"] <= f["ring_people"] / 3)
    under_fire = traded | (f["friends_fire_s"] < NEVER_S)
    worth_it = under_fire | ((f["enemies"] > 1) & (f["range_m"] < 400))
    tests = {
        SET: in_reach & (f["still_s"] >= 4) & (f["enemy_speed"] > 0.5) & ~traded,
        SPRUNG: (f["opened_s"] < 45) & (f["waited_s"] >= 4) & (f["enemy_speed_then"] > 0.4),
        LURE: traded & falls_back & (f["enemy_closing_longer"] > 0.2),
        FLANK: in_reach & (f["friends_fire_s"] < NEVER_S) & (f["off_friends_deg"] > 48) & (f["swept_deg"] > 8),
        ASSAULT: engaged & (f["closing"] > 0.4),
        BOUNDING: takes_turns & (f["speed_longer"] > 0.3) & ((f["people"] > 3) | (f["range_m"] < 620)),
        WITHDRAW: falls_back,
        SIEGE: in_reach & hemmed_in & worth_it & (f["ring_still"] > 0.5) & (f["speed"] < 1),
        FORTIFY: (f["people"] > 2) & (f["speed"] < 0.7),
    }
    return np.stack([tests[tactic] for tactic in TACTICS[1:]], axis=1)


def strict_rules(pairs: Records) -> NDArray[np.bool_]:
    """Return each tactic's definition, as tight as works best, with shape (pairs, tactics but `none`)."""
    f = pairs["facts"]
    contact_s = np.minimum(f["fired_s"], f["fired_on_s"])
    lately_s = np.where(f["detail"] > 1, 15, 45)  # kills are few and far between
    falls_back = (contact_s < 2 * lately_s) & (f["closing"] < -0.8) & (-f["closing"] > f["crossing"])
    led_on = (f["enemy_closing"] > 0.6) & (f["wait_m"] < 400) & (f["wait_off_deg"] < 45)
    walks_up = (f["enemy_closing"] > 0.4) & (f["enemy_speed"] > 0.8) & (f["miss_m"] < 200) & (f["range_m"] < 500)
    quiet = (f["enemy_opened_s"] == NEVER_S) & (f["any_fire_s"] > 30)
    struck_first = (f["opened_s"] < 20) & ((f["enemy_opened_s"] <= f["opened_s"]) | (f["enemy_opened_s"] == NEVER_S))
    goes_round = (f["off_friends_deg"] > 50) & (f["swept_deg"] > 20) & (f["closing"] > -0.7 * f["speed"] - 0.3)
    a_ring = (f["hollow"] > 0.5) & (f["gap_deg"] < 170) & (f["spread_m"] > 3)
    faces_out = np.where(f["has_yaw"] > 0.5, f["outward"] > 0.6, (f["people"] > 3) & (f["hollow"] > 0.68))
    tests = {
        SET: (f["still_s"] >= 8) & walks_up & quiet,
        SPRUNG: struck_first & (f["waited_s"] >= 8) & (f["enemy_speed_then"] > 0.8),
        LURE: falls_back & led_on,
        FLANK: (f["friends_fire_s"] < lately_s) & goes_round,
        ASSAULT: (contact_s < lately_s) & (f["closing"] > 0.9) & (f["closing"] > 2 * f["crossing"]),
        BOUNDING: (f["turns"] >= 1) & (f["speed_longer"] > 0.4) & (f["left_behind"] < 0.4) & (f["still_s"] < 6),
        WITHDRAW: falls_back,
        SIEGE: (f["arc_deg"] > 180) & (f["enemy_still_s"] >= 8) & (f["ring_still"] > 0.6) & (f["ring_people"] > 3),
        FORTIFY: (f["still_s"] >= 4) & a_ring & faces_out & (f["any_fire_s"] > 20),
    }
    return np.where(loose_rules(pairs), np.stack([tests[tactic] for tactic in TACTICS[1:]], axis=1), False)
