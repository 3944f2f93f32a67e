"""The plain records that the models read and write, apart from ticks. They import nothing that is slow to load."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

MIN_DURATION_S, MIN_SCORE = 300.0, 100.0
"""By default, a result counts only if it is above both."""


@dataclass(slots=True)
class MatchResult:
    """How one player did in one match.

    Args:
        match_id: The match.
        player_id: The player. Each pair of match and player is learned once.
        ts: When the match ended, in seconds.
        score: The player's own score.
        rank: A progression level, not a finishing place.
        roles: What the player chose to play as.
        mode: The game mode.
        map: The map.
        duration_s: The length of the match.
        extras: The event's other fields, by their snake_case names. A setting can make one the outcome or a feature.
        name: What to show for the player's id.

    >>> result = MatchResult("m1", "p7", ts=1565803045, score=3730, roles=("assault",), extras={"kills": 19})
    >>> result.extras["kills"]
    19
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
    name: str | None = None


class Combat(NamedTuple):
    """A shot, a hit or a kill.

    Args:
        match_id: The match.
        ts: Seconds, on the same clock as the match's ticks.
        kind: `shot`, `hit` or `kill`.
        attacker: The id of the unit that fired, if it is known.
        victim: The id of the unit that was hit, if it is known.
        impact: Where a shot landed, as x and z in metres.
        round: The round of the match, if it has rounds.
        event_id: An id by which a retry is known, if it has one.

    >>> Combat("m1", 14.0, "kill", attacker="p7", victim="p31").victim
    'p31'
    """

    match_id: str
    ts: float
    kind: str
    attacker: str | None = None
    victim: str | None = None
    impact: tuple[float, float] | None = None
    round: str | None = None
    event_id: str | None = None


@dataclass(slots=True)
class Slot:
    """Where one member of a squad should stand.

    Attributes:
        id: The member.
        x, z: Its slot, in the tick's coordinates.
        off_m: How many metres it is from there.
        out: Whether it is out of position, which is over 1.5 spacings away.

    >>> from squadsense_models.formations import FormationModel, simulate_match
    >>> ticks = simulate_match("m1", squads=1, units=7, seconds=5, hz=10, seed=0)
    >>> slot = FormationModel().observe_many(ticks)[-1].slots[0]
    >>> slot.id, slot.off_m < 2, slot.out
    ('blue-alpha-1', True, False)
    """

    id: str
    x: float
    z: float
    off_m: float
    out: bool


@dataclass(slots=True)
class Heading:
    """A unit vector on the ground."""

    x: float
    z: float


@dataclass(slots=True)
class Place:
    """A point on the ground, in metres."""

    x: float
    z: float


@dataclass(slots=True)
class Side:
    """One of the two squads in a fight. `lost` counts only those whom the other side killed."""

    team: str | None
    squad_id: str
    members: list[str]
    lost: int = 0
