"""Score each pair for each tactic, with a small network and two sets of rules.

    (1) encoded[n] = relu(frame(spans[n]))                         for each span of the minute
    (2) logits     = output(relu(narrow(relu(wide(facts, encoded)))))

Each name is a linear layer. The loose rules veto what cannot be true, and the strict rules add to a logit where they
hold. The strict rules are also a classifier by themselves: the peer that the network has to beat.
"""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np

from squadsense_models import nn
from squadsense_models.compiled import compiled, inner
from squadsense_models.nn import Floats
from squadsense_models.tactics.features import FACTS, NEVER_S, PAIR, SPAN, SPANS, Record, Records
from squadsense_models.tactics.labels import SET, TACTICS

FORMAT = 1
SHIPPED = Path(__file__).parent / "weights"
NETWORK_FILE = "network.npz"

FACT_INPUTS, SPAN_INPUTS = 2 * FACTS.itemsize // 4, SPAN.itemsize // 4
INPUTS = FACT_INPUTS + SPANS * SPAN_INPUTS
FRAME, WIDE, NARROW = SPAN_INPUTS, 96, 64
LAYER_SIZES = (SPAN_INPUTS, FRAME), (FACT_INPUTS + SPANS * FRAME, WIDE), (WIDE, NARROW), (NARROW, len(TACTICS) - 1)

MAX_DEVIATIONS = 5.0
"""Standardised inputs are clipped to this, so that a helicopter is only very fast."""

THREAT, CERTAIN = 0.3, 100.0
"""A squad that lies in wait has set an ambush once its pair's `threat` is this high, and its logit gains this."""

RULE_BONUSES = np.array([7, 5, 2, 4, 5, 2, 4, 1, 4], np.float32)
"""What a logit gains where its strict rule holds, for each of `TACTICS` but `none`. The network doubts all that its
simulator never showed it, so each rule gets as much say as it has earned on real battles."""

RULE_RANKS = np.array([10, 80, 60, 50, 40, 70, 30, 90, 20], np.float32)
"""Where several strict rules hold, `RuleClassifier` takes the highest."""

_SET = TACTICS.index(SET)


class Card(msgspec.Struct, frozen=True):
    """A model's `card.json`. `temperature` divides the logits, and `history` has each stage of training, in order."""

    tactics: tuple[str, ...]
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    history: tuple[dict[str, Any], ...] = ()
    format: int = FORMAT


class Weights(NamedTuple):
    """`scales` has the mean and the standard deviation of each input. The layers are as `nn.linear` takes them."""

    scales: Floats
    frame: Floats
    wide: Floats
    narrow: Floats
    output: Floats


@dataclass(frozen=True)
class TacticClassifier:
    """A trained network together with the rules. Make one with `load`, and give it to a `TacticModel`.

    Attributes:
        version: A hash of the model's files, which each event carries as `model_version`.

    >>> TacticClassifier.load().card.tactics[:3]
    ('none', 'ambush set', 'ambush sprung')
    """

    card: Card
    weights: Weights
    version: str

    @classmethod
    def load(cls, path: Path | str | None = None) -> Self:
        """Load a folder from `squadsense tactics train` or `adapt`, or with no `path` the shipped model.

        Raises:
            ModelError: The folder is missing, damaged or of a newer format.
        """
        folder = Path(path or SHIPPED)
        card = nn.read_card(folder, Card, FORMAT, "tactics")
        weights = Weights._make(nn.read_layers(folder / NETWORK_FILE, Weights._fields, "network", "tactics"))
        if [part.shape for part in weights] != [(2, INPUTS), *((1 + rows, width) for rows, width in LAYER_SIZES)]:
            raise nn.damaged(folder / NETWORK_FILE, "its layers are not of the right sizes")
        files = [nn.read_part(folder, name, "tactics") for name in (nn.CARD_FILE, NETWORK_FILE)]
        return cls(card, weights, hashlib.sha256(b"".join(files)).hexdigest()[:12])

    def logits(self, pairs: Records) -> Floats:
        """Return shape (pairs, tactics), where the logit of `none` is 0. A row does not depend on the others."""
        logits = apply_rules(pairs, RULE_BONUSES, 0.0)
        add_network(logits, pairs, as_numbers(pairs), self.weights, self.card.temperature)
        return logits


class RuleClassifier:
    """The strict rules alone."""

    def logits(self, pairs: Records) -> Floats:
        return apply_rules(pairs, RULE_RANKS, -np.inf)


Classifier = TacticClassifier | RuleClassifier


def save_model(folder: Path, card: Card, weights: Weights) -> None:
    np.savez(folder / NETWORK_FILE, **weights._asdict())
    nn.write_card(folder, card)


def as_numbers(pairs: Records) -> Floats:
    """Return a row for each pair: its facts, and then its spans."""
    return np.ascontiguousarray(pairs.view(np.float32).reshape(-1, PAIR.itemsize // 4)[:, FACT_INPUTS // 2 - INPUTS :])


@compiled
def apply_rules(pairs: Records, bonuses: Floats, otherwise: float) -> Floats:
    """Return logits: a bonus where both rules hold, `otherwise` where only the loose one does, or minus infinity."""
    logits = np.zeros((len(pairs), 1 + len(bonuses)), np.float32)
    for row in range(len(pairs)):
        may, does = _loose_rules(pairs[row].facts), _strict_rules(pairs[row].facts)
        for n in range(len(bonuses)):
            logits[row, 1 + n] = -np.inf if not may[n] else bonuses[n] if does[n] else otherwise
    return logits


@compiled
def add_network(logits: Floats, pairs: Records, numbers: Floats, weights: Weights, temperature: float) -> None:
    """Add the network's answers to the logits of each pair that the rules leave open, and gate ambushes.

    In real battles, most squads that are still as an enemy walks by ambush nobody. So either the network must be sure
    without its rule's help, or the forecast must say that this squad will soon kill one who is walking up to it.
    """
    for row, pair in enumerate(pairs):
        if max(logits[row, 1:]) < 0:
            continue
        f, answers = pair.facts, _forward(numbers[row], weights)
        waits, is_sure = (f.still_s >= 8) & (f.any_fire_s > 30), (answers[_SET - 1] > 0) & (f.nearest > 0.7)
        is_forecast = (pair.threat >= THREAT) & (f.enemy_closing > 0.8) & (f.range_m < 200)
        logits[row, _SET] += CERTAIN if waits & is_forecast else 0 if waits & is_sure else -np.inf
        for n, answer in enumerate(answers):
            logits[row, 1 + n] += answer / temperature


@compiled
def run_network(numbers: Floats, weights: Weights) -> list[Floats]:
    """Return the network's own logits for each row of `as_numbers`, for each tactic but `none`."""
    return [_forward(numbers[row], weights) for row in range(len(numbers))]


@inner
def _forward(numbers: Floats, weights: Weights) -> Floats:
    """Each fact goes in twice: on a logarithmic scale, where ratios are sums, and as it is."""
    inputs, facts = np.empty(INPUTS, np.float32), FACT_INPUTS // 2
    for i in range(INPUTS):
        deviation = (math.asinh(numbers[i]) if i < facts else numbers[i - facts]) - weights.scales[0, i]
        inputs[i] = min(max(deviation / weights.scales[1, i], -MAX_DEVIATIONS), MAX_DEVIATIONS)
    for start in range(FACT_INPUTS, INPUTS, FRAME):  # (1), in place, as a span and its code are of one size
        for i, encoded in enumerate(_apply_layer(inputs[start : start + FRAME], weights.frame, 0.0)):
            inputs[start + i] = encoded
    hidden = _apply_layer(_apply_layer(inputs, weights.wide, 0.0), weights.narrow, 0.0)
    return _apply_layer(hidden, weights.output, -np.inf)  # (2)


@inner
def _apply_layer(inputs: Floats, layer: Floats, floor: float) -> Floats:
    outputs = np.zeros(layer.shape[1], np.float32)
    for i, value in enumerate(inputs):
        for j in range(len(outputs)):
            outputs[j] += value * layer[i, j]
    for j in range(len(outputs)):
        outputs[j] = max(outputs[j] + layer[-1, j], floor)
    return outputs


@inner
def _loose_rules(f: Record) -> tuple[bool, ...]:
    """Return what must be so for each tactic's name to be true at all."""
    traded, friends_traded = min(f.fired_s, f.fired_on_s) < NEVER_S, f.friends_fire_s < NEVER_S
    engaged = traded | ((f.detail == 1) & (f.range_m < 250))  # most fire kills nobody
    in_reach = (f.range_m < 620) & (f.nearest > 0.35)
    takes_turns = (f.turns + (f.people > 3) > 1) & (f.left_behind < 0.55)
    hemmed_in = (f.arc_deg > 172) & (f.enemy_speed < 1) & (f.others_about <= f.ring_people / 3)
    worth_it = traded | friends_traded | ((f.enemies > 1) & (f.range_m < 400))

    set_ = in_reach & (f.still_s >= 4) & (f.enemy_speed > 0.5) & (not traded)
    sprung = (f.opened_s < 45) & (f.waited_s >= 4) & (f.enemy_speed_then > 0.4)
    withdraw = engaged & (min(f.closing, f.closing_longer) < -0.4)
    lure = traded & withdraw & (f.enemy_closing_longer > 0.2)
    flank = in_reach & friends_traded & (f.off_friends_deg > 48) & (f.swept_deg > 8)
    assault = engaged & (f.closing > 0.4)
    bounding = takes_turns & (f.speed_longer > 0.3) & ((f.people > 3) | (f.range_m < 620))
    siege = in_reach & hemmed_in & worth_it & (f.ring_still > 0.5) & (f.speed < 1)
    fortify = (f.people > 2) & (f.speed < 0.7) & ((f.outward > 0.2) | (f.has_yaw <= 0.5))
    return set_, sprung, lure, flank, assault, bounding, withdraw, siege, fortify


@inner
def _strict_rules(f: Record) -> tuple[bool, ...]:
    """Return each tactic's definition, as tight as works best."""
    contact_s, lately_s = min(f.fired_s, f.fired_on_s), 15 if f.detail > 1 else 45  # kills are few and far between
    walks_up = (f.enemy_closing > 0.4) & (f.enemy_speed > 0.8) & (f.miss_m < 200) & (f.range_m < 500)
    struck_first = (f.opened_s < 20) & ((f.enemy_opened_s <= f.opened_s) | (f.enemy_opened_s == NEVER_S))
    goes_round = (f.off_friends_deg > 50) & (f.swept_deg > 20) & (f.closing > -0.7 * f.speed - 0.3)
    a_ring = (f.hollow > 0.5) & (f.gap_deg < 170) & (f.spread_m > 3)
    faces_out = f.outward > 0.6 if f.has_yaw > 0.5 else (f.people > 3) & (f.hollow > 0.68)

    set_ = (f.still_s >= 8) & walks_up & (f.enemy_opened_s == NEVER_S) & (f.any_fire_s > 30)
    sprung = struck_first & (f.waited_s >= 8) & (f.enemy_speed_then > 0.8)
    withdraw = (contact_s < 2 * lately_s) & (f.closing < -0.8) & (-f.closing > f.crossing)
    lure = withdraw & (f.enemy_closing > 0.6) & (f.wait_m < 400) & (f.wait_off_deg < 45)
    flank = (f.friends_fire_s < lately_s) & goes_round
    assault = (contact_s < lately_s) & (f.closing > 0.9) & (f.closing > 2 * f.crossing)
    bounding = (f.turns >= 1) & (f.speed_longer > 0.4) & (f.left_behind < 0.4) & (f.still_s < 6)
    siege = (f.arc_deg > 180) & (f.enemy_still_s >= 8) & (f.ring_still > 0.601) & (f.ring_people > 3)
    fortify = (f.still_s >= 4) & a_ring & faces_out & (f.any_fire_s > 20)
    return set_, sprung, lure, flank, assault, bounding, withdraw, siege, fortify
