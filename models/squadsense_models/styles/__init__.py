"""Play styles: players clustered by how their choices bear on their scores.

Start at `model.py`. docs/styles.md has the equations, which the code cites by number, and a map of the files.

Shapes in docstrings use F for features, Q for a player's random effects, K for styles or archetypes, H for habits,
J for players and M for results. The indices f, k, j and i run over features, styles, players and results.
"""

from typing import TYPE_CHECKING

from squadsense_models import lazy_exports

if TYPE_CHECKING:
    from squadsense_models.errors import StateError as StateError
    from squadsense_models.records import MatchResult as MatchResult
    from squadsense_models.styles.analysis import ArchetypeSummary as ArchetypeSummary
    from squadsense_models.styles.analysis import Box as Box
    from squadsense_models.styles.analysis import Coaching as Coaching
    from squadsense_models.styles.analysis import Comparison as Comparison
    from squadsense_models.styles.analysis import Effect as Effect
    from squadsense_models.styles.analysis import Health as Health
    from squadsense_models.styles.analysis import PlayerStyle as PlayerStyle
    from squadsense_models.styles.analysis import StyleSummary as StyleSummary
    from squadsense_models.styles.catalogue import Catalogue as Catalogue
    from squadsense_models.styles.catalogue import StyleChange as StyleChange
    from squadsense_models.styles.config import Skip as Skip
    from squadsense_models.styles.config import StyleConfig as StyleConfig
    from squadsense_models.styles.forecast import Assessment as Assessment
    from squadsense_models.styles.matchmaking import Lineup as Lineup
    from squadsense_models.styles.model import StyleModel as StyleModel
    from squadsense_models.styles.player import Player as Player
    from squadsense_models.styles.simulate import Simulation as Simulation
    from squadsense_models.styles.simulate import simulate_results as simulate_results
    from squadsense_models.styles.win_rates import WinRate as WinRate
else:  # so that reading the settings does not load the whole model
    __getattr__, __dir__, __all__ = lazy_exports(__name__)
