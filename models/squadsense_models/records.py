"""The records that the models read, apart from ticks: match results and combat."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

MIN_DURATION_S = 300.0
"""By default, a match must last longer than this for its results to count."""


@dataclass(slots=True)
class MatchResult:
    """How one player did in one match.

    `rank` is a progression level, not a finishing place. `extras` holds the event's other fields by their
    snake_case names; settings can make one of them the outcome or a feature.
    """

    match_id: str
    player_id: str
    ts: float
    score: float
    rank: float | None = None
    roles: tuple[str, ...] = ()
    mode: str | None = None
    map: str | None = None
    duration_s: float | None = None
    extras: Mapping[str, str | float] = field(default_factory=dict)


class Combat(NamedTuple):
    """A shot, a hit or a kill."""

    match_id: str
    ts: float
    kind: str
    attacker: str | None = None
    victim: str | None = None
    impact: tuple[float, float] | None = None
    round: str | None = None
