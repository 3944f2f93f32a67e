"""Temperature scaling (Guo et al. 2017), so that a confidence of 0.8 is right about eight times in ten."""

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from squadsense_models.formations.networks import Networks, logits_of
from squadsense_models.formations.simulation.chance import Chance
from squadsense_models.formations.training.corpus import simulated
from squadsense_models.formations.training.recipe import Recipe

SAMPLES = 10_000


def calibrate(networks: Networks, recipe: Recipe) -> Networks:
    """Set the temperature on the networks' card, from simulated squads that they have not seen."""
    unseen = simulated(recipe, min(recipe.samples, SAMPLES), Chance(recipe.seed, 1))
    temperature = fit_temperature(logits_of(networks, unseen.poses), unseen.targets)
    networks.card = msgspec.structs.replace(networks.card, temperature=temperature)
    return networks


def fit_temperature(logits: NDArray[np.float32], targets: NDArray[np.int64]) -> float:
    """The divisor of `logits` (poses, labels) under which `targets` (poses,) are most likely."""

    def surprise(temperature: float) -> float:
        return -float(log_softmax(logits / temperature, axis=1)[np.arange(len(targets)), targets].mean())

    return round(float(minimize_scalar(surprise, bounds=(0.25, 8.0), method="bounded").x), 3)
