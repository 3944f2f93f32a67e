"""Tactics: what each squad is doing to its enemies, from a whole match's positions and combat."""

from typing import TYPE_CHECKING

from squadsense_models import lazy_exports

if TYPE_CHECKING:
    from squadsense_models.records import Combat as Combat
    from squadsense_models.tactics.classifier import TacticClassifier as TacticClassifier
    from squadsense_models.tactics.model import TacticChange as TacticChange
    from squadsense_models.tactics.model import TacticModel as TacticModel
    from squadsense_models.tactics.simulate import simulate_fight as simulate_fight
else:  # so that reading `labels` does not import numba
    __getattr__, __dir__, __all__ = lazy_exports(__name__)
