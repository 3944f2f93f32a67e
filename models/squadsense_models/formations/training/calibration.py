"""Setting a model's temperature."""

import msgspec

from squadsense_models.chance import Chance
from squadsense_models.formations.networks import Networks, logits_of
from squadsense_models.formations.training.corpus import simulated
from squadsense_models.formations.training.recipe import Recipe
from squadsense_models.nn_torch import fit_temperature

SAMPLES = 10_000


def calibrate(networks: Networks, recipe: Recipe) -> Networks:
    """Set the temperature on the networks' card, from simulated squads that they have not seen."""
    unseen = simulated(recipe, min(recipe.samples, SAMPLES), Chance(recipe.seed, 1))
    temperature = fit_temperature(logits_of(networks, unseen.poses), unseen.targets)
    networks.card = msgspec.structs.replace(networks.card, temperature=temperature)
    return networks
