"""Formations: squads drawn as small images and read by an ensemble of networks.

>>> model = FormationModel(Ensemble.load(device="cpu"))
>>> ticks = list(simulate_match("m1", squads=1, units=7, seconds=5, hz=10, seed=0))
>>> model.observe_many(ticks)[-1].label == ticks[-1].label
True
"""

from squadsense_models.errors import ModelError
from squadsense_models.formations.classifier import Ensemble
from squadsense_models.formations.groups import Groups
from squadsense_models.formations.model import FormationModel, Reading
from squadsense_models.formations.simulate import simulate_match
from squadsense_models.formations.slots import Slot
from squadsense_models.ticks import Squad, Tick

__all__ = ["Ensemble", "FormationModel", "Groups", "ModelError", "Reading", "Slot", "Squad", "Tick", "simulate_match"]
