"""Who a player is now, and who they have been."""

from dataclasses import KW_ONLY, dataclass

from squadsense_models.styles.assessment import Assessment
from squadsense_models.styles.catalogue import Catalogue, style_id
from squadsense_models.styles.player import Player


@dataclass(frozen=True)
class Stage:
    """From `ts` on, the player was almost certainly of this style, which may since have merged or died."""

    ts: float
    style_id: str
    style_name: str | None
    """None once the style has dropped out of the history."""


@dataclass(frozen=True)
class PlayerStyle:
    matches: int
    style_id: str | None
    style_name: str | None
    probability: float
    memberships: dict[str, float]
    sticky: bool
    hybrid: bool
    progression: list[Stage]
    """Their last 32 changes, oldest first."""
    _: KW_ONLY
    archetype_id: str | None = None
    archetype_name: str | None = None
    archetype_probability: float = 0.0


def profile(catalogue: Catalogue, player: Player, now: Assessment) -> PlayerStyle:
    stages = [Stage(ts, style_id(key), catalogue.names.get(style_id(key))) for ts, key in player.progression]
    return PlayerStyle(
        *(player.matches, now.style_id, now.style_name, now.probability, now.memberships, now.sticky, now.hybrid),
        stages,
        archetype_id=now.archetype_id,
        archetype_name=now.archetype_name,
        archetype_probability=now.archetype_probability,
    )
