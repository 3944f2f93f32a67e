"""Play styles: players clustered by how their choices bear on their scores."""

from squadsense_models.records import MatchResult
from squadsense_models.styles.analysis import (
    ArchetypeSummary,
    Box,
    Coaching,
    Comparison,
    Effect,
    Health,
    PlayerStyle,
    StyleSummary,
)
from squadsense_models.styles.catalogue import Catalogue, StyleChange
from squadsense_models.styles.config import Skip, StyleConfig
from squadsense_models.styles.matchmaking import Lineup
from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.player import Assessment, Player
from squadsense_models.styles.simulate import Simulation, simulate_results
from squadsense_models.styles.storage import StateError

__all__ = [
    "ArchetypeSummary",
    "Assessment",
    "Box",
    "Catalogue",
    "Coaching",
    "Comparison",
    "Effect",
    "Health",
    "Lineup",
    "MatchResult",
    "Player",
    "PlayerStyle",
    "Simulation",
    "Skip",
    "StateError",
    "StyleChange",
    "StyleConfig",
    "StyleModel",
    "StyleSummary",
    "simulate_results",
]
