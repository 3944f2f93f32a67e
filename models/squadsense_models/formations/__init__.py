"""Formations: which shape each squad is in, and where each of its members should stand.

>>> ticks = list(simulate_match("m1", squads=1, units=7, seconds=5, hz=10, seed=0))
>>> FormationModel().observe_many(ticks)[-1].label == ticks[-1].label
True

A batch of ticks goes through `tracking` (with `window`), `ensemble` (with `raster` and `classifier`) and `slots` (with
`ranks` and `fitting`), in that order. `model` drives them, and `state` holds every squad between batches.
"""

from squadsense_models.errors import ModelError
from squadsense_models.formations.ensemble import Ensemble
from squadsense_models.formations.groups import Groups
from squadsense_models.formations.model import FormationModel, Reading
from squadsense_models.formations.simulate import simulate_match
from squadsense_models.records import Slot
from squadsense_models.ticks import Order, Squad, Tick

__all__ = [
    "Ensemble",
    "FormationModel",
    "Groups",
    "ModelError",
    "Order",
    "Reading",
    "Slot",
    "Squad",
    "Tick",
    "simulate_match",
]
