"""Temperature scaling (Guo et al. 2017), so that a confidence of 0.8 is right about eight times in ten."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax


def fit_temperature(logits: NDArray[np.float32], targets: NDArray[np.int64]) -> float:
    """The divisor of `logits` (cases, labels) under which `targets` (cases,) are most likely."""

    def surprise(temperature: float) -> float:
        return -float(log_softmax(logits / temperature, axis=1)[np.arange(len(targets)), targets].mean())

    return round(float(minimize_scalar(surprise, bounds=(0.25, 8.0), method="bounded").x), 3)
