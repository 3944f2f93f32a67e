"""Small layers on a CPU, whose answer for a row does not depend on the rest of its batch."""

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled

Floats = NDArray[np.float32]

INPUTS_AT_ONCE = 8
"""A layer's inputs must be a multiple of this. Taking them in such groups keeps its sums in registers."""


@compiled
def linear(inputs: Floats, layer: Floats) -> Floats:
    """`layer` has a row of weights for each input, and then a row of biases.

    A library's matrix product would round a row differently in batches of different sizes.
    """
    outputs = np.empty((len(inputs), layer.shape[1]), np.float32)
    for row in range(len(inputs)):
        for j in range(layer.shape[1]):
            outputs[row, j] = layer[-1, j]
        for group in range(inputs.shape[1] // INPUTS_AT_ONCE):
            for j in range(layer.shape[1]):
                total = outputs[row, j]
                for k in range(INPUTS_AT_ONCE):
                    i = group * INPUTS_AT_ONCE + k
                    total += inputs[row, i] * layer[i, j]
                outputs[row, j] = total
    return outputs


def relu(values: Floats) -> Floats:
    return np.maximum(values, 0, out=values)


def softmax(logits: Floats, temperature: float = 1.0) -> NDArray[np.float64]:
    """Of each row. SciPy has one, but takes long to import."""
    odds = np.exp((logits.astype(np.float64) - logits.max(axis=1, keepdims=True)) / temperature)
    probabilities: NDArray[np.float64] = odds / odds.sum(axis=1, keepdims=True)
    return probabilities
