"""Tactics: what each squad is doing to its enemies, from a whole match's positions and combat."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from squadsense_models.records import Combat
    from squadsense_models.tactics.classifier import TacticClassifier
    from squadsense_models.tactics.model import TacticChange, TacticModel
    from squadsense_models.tactics.simulate import simulate_fight

__all__ = ["Combat", "TacticChange", "TacticClassifier", "TacticModel", "simulate_fight"]

# These load on first use, so that reading `labels` does not import numba.
_MODULES = {
    "Combat": "records",
    "TacticChange": "tactics.model",
    "TacticClassifier": "tactics.classifier",
    "TacticModel": "tactics.model",
    "simulate_fight": "tactics.simulate",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"squadsense_models.{_MODULES[name]}"), name)
