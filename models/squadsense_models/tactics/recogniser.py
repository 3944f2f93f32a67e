"""The trained recogniser, as a folder and as it is served: a small network, together with the rules.

    (1) frames[n] = relu(frame(spans[n]))                        for each span of the minute
    (2) logits    = output(relu(narrow(relu(wide(facts, frames)))))

Each name is a linear layer. A tactic that `rules.possible` rules out for a pair gets no logit.
"""

import hashlib
import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np

from squadsense_models.formations.card import CARD_FILE, damaged, read_card, read_part
from squadsense_models.formations.ensemble import choose_device
from squadsense_models.neural.layers import Floats, linear, relu
from squadsense_models.tactics.labels import TACTICS
from squadsense_models.tactics.rules import VOTES, plain, possible
from squadsense_models.tactics.view.facts import FACTS
from squadsense_models.tactics.view.pairs import SPAN, SPANS, Views

FORMAT = 1
SHIPPED = Path(__file__).parent / "weights"
NETWORK_FILE = "network.npz"

FACT_INPUTS, SPAN_INPUTS = 2 * FACTS.itemsize // 4, SPAN.itemsize // 4
INPUTS = FACT_INPUTS + SPANS * SPAN_INPUTS
FRAME, WIDE, NARROW = 16, 96, 64
SIZES = (SPAN_INPUTS, FRAME), (FACT_INPUTS + SPANS * FRAME, WIDE), (WIDE, NARROW), (NARROW, len(TACTICS) - 1)

OUTLYING = 5.0
"""Standard deviations. An input counts for no more, so that a helicopter is only very fast."""

_VOTES = np.array([VOTES[tactic] for tactic in TACTICS[1:]], np.float32)


class Card(msgspec.Struct, frozen=True):
    """`temperature` divides the logits, which calibrates them. `history` has each stage of training, in order."""

    tactics: tuple[str, ...]
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    history: tuple[dict[str, Any], ...] = ()
    format: int = FORMAT


class Weights(NamedTuple):
    """The first is the mean and the standard deviation of each input. The others are as `linear` takes them."""

    scales: Floats
    frame: Floats
    wide: Floats
    narrow: Floats
    output: Floats

    def forward(self, inputs: Floats) -> Floats:
        spans = np.ascontiguousarray(inputs[:, FACT_INPUTS:]).reshape(-1, SPAN_INPUTS)
        frames = relu(linear(spans, self.frame)).reshape(len(inputs), SPANS * FRAME)  # (1)
        hidden = relu(linear(np.hstack([inputs[:, :FACT_INPUTS], frames]), self.wide))
        return linear(relu(linear(hidden, self.narrow)), self.output)  # (2)


def raw_inputs(numbers: Floats) -> Floats:
    """From `Views.numbers`. Each fact goes in twice: as it is, and on a logarithmic scale, where ratios are sums."""
    return np.hstack([np.arcsinh(np.ascontiguousarray(numbers[:, : FACT_INPUTS // 2])), numbers])


def standardised(numbers: Floats, scales: Floats) -> Floats:
    inputs = raw_inputs(numbers)
    inputs -= scales[0]
    inputs /= scales[1]
    return inputs.clip(-OUTLYING, OUTLYING, out=inputs)


@dataclass(frozen=True)
class TacticNetwork:
    """`version` is a hash of its files. `with_rules` is false only to measure the network alone."""

    card: Card
    weights: Weights
    version: str
    device: str
    forward: Callable[[Floats], Floats]
    with_rules: bool = True

    @classmethod
    def load(cls, path: Path | None = None, device: str = "auto") -> Self:
        """The model in the folder `path`, or the shipped one. `device` is auto, cpu or cuda."""
        folder, device = SHIPPED if path is None else Path(path), choose_device(device)
        card, stored = read_card(folder, Card, FORMAT, "tactics"), read_part(folder, NETWORK_FILE, "tactics")
        try:
            archive = np.load(io.BytesIO(stored))
            weights = Weights._make(np.array(archive[name], np.float32, order="C") for name in Weights._fields)
        except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
            raise damaged(folder / NETWORK_FILE, "it is not an archive of the network's layers") from error
        if [part.shape for part in weights] != [(2, INPUTS), *((1 + rows, width) for rows, width in SIZES)]:
            raise damaged(folder / NETWORK_FILE, "its layers are not of the right sizes")
        version = hashlib.sha256(read_part(folder, CARD_FILE) + stored).hexdigest()[:12]
        if device == "cpu":
            return cls(card, weights, version, device, weights.forward)
        from squadsense_models.tactics.network import served_on

        return cls(card, weights, version, device, served_on(device, weights))

    def logits(self, views: Views) -> Floats:
        allowed = possible(views.pairs) if self.with_rules else np.ones((len(views.pairs), len(TACTICS) - 1), np.bool_)
        logits, asked = np.full(allowed.shape, -np.inf, np.float32), np.flatnonzero(allowed.any(axis=1))
        if len(asked):
            answers = self.forward(standardised(views.numbers[asked], self.weights.scales)) / self.card.temperature
            if self.with_rules:
                answers += _VOTES * plain(views.pairs[asked])
            logits[asked] = np.where(allowed[asked], answers, -np.inf)
        return logits


def save(folder: Path, card: Card, weights: Weights) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / NETWORK_FILE, **weights._asdict())
    (folder / CARD_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(card)) + b"\n")
