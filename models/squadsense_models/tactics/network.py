"""The recogniser's network in torch, for training and for serving on a GPU."""

from collections.abc import Callable
from typing import Self

import torch

from squadsense_models.neural.batches import BATCH_SIZES, PaddedBatches
from squadsense_models.neural.layers import Floats
from squadsense_models.tactics.recogniser import FACT_INPUTS, INPUTS, SIZES, SPAN_INPUTS, Weights

DROPOUT = 0.1


class Network(torch.nn.Module):
    """As `Weights.forward`."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = [torch.nn.Linear(*size) for size in SIZES]
        self.frame, self.wide, self.narrow, self.output = self.layers
        self.dropout = torch.nn.Dropout(DROPOUT)

    @classmethod
    def of(cls, weights: Weights) -> Self:
        network = cls()
        for layer, stored in zip(network.layers, map(torch.from_numpy, weights[1:]), strict=True):
            layer.load_state_dict({"weight": stored[:-1].T, "bias": stored[-1]})
        return network

    def weights(self, scales: Floats) -> Weights:
        layers = (torch.cat([layer.weight.T, layer.bias[None]]).detach().cpu().numpy() for layer in self.layers)
        return Weights(scales, *layers)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        frames = self.frame(inputs[:, FACT_INPUTS:].unflatten(1, (-1, SPAN_INPUTS))).relu().flatten(1)
        hidden = self.wide(torch.cat([inputs[:, :FACT_INPUTS], self.dropout(frames)], dim=1)).relu()
        logits: torch.Tensor = self.output(self.narrow(hidden).relu())
        return logits


def served_on(device: str, weights: Weights) -> Callable[[Floats], Floats]:
    room = torch.zeros(max(BATCH_SIZES), INPUTS, device=device)
    run = PaddedBatches(Network.of(weights).to(device).eval(), room, BATCH_SIZES)
    return lambda inputs: run(torch.from_numpy(inputs).to(device)).cpu().numpy()
