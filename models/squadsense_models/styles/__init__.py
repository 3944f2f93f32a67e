"""Play styles: players clustered by how their choices bear on their scores."""

from squadsense_models.styles.assessment import Assessment
from squadsense_models.styles.catalogue import Catalogue, StyleChange
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.outcome import Skip
from squadsense_models.styles.player import Player
from squadsense_models.styles.result import MatchResult
from squadsense_models.styles.simulation import Simulation, simulate_results
from squadsense_models.styles.state import StateError
from squadsense_models.styles.views.box_plots import Box
from squadsense_models.styles.views.coaching import Coaching
from squadsense_models.styles.views.matchmaking import Lineup
from squadsense_models.styles.views.population import Comparison, Effect
from squadsense_models.styles.views.profile import PlayerStyle
from squadsense_models.styles.views.summaries import ArchetypeSummary, Health, StyleSummary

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
