"""Which results count, and the number that the model explains."""

import math
from enum import Enum

from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.result import MatchResult

_NOTHING = 0.5  # the customary stand-in for a count of zero


class Skip(Enum):
    """Why a result left the model as it was."""

    UNCOUNTED = "uncounted"
    """The match was too short, or the score too low."""
    REPEAT = "repeat"
    """This match is among the player's last 200."""
    NO_OUTCOME = "no_outcome"
    """The field that is set as the outcome is missing, or is not a number."""


def number(result: MatchResult, field: str) -> float | None:
    """A result's field as a finite number, if it is one."""
    value = getattr(result, field) if field in ("score", "duration_s") else result.extras.get(field)
    try:
        value = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return value if math.isfinite(value) else None


def log_length(result: MatchResult, config: StyleConfig) -> float:
    """The logarithm of the match's seconds, or NaN if they are not given or are themselves the outcome."""
    seconds = result.duration_s
    return math.log(seconds) if seconds and 0 < seconds < math.inf and config.outcome != "duration_s" else math.nan


def log_outcome(result: MatchResult, config: StyleConfig) -> float | Skip:
    """What the regression is to explain, or why this result has nothing to teach it."""
    if not result.score > config.min_score:
        return Skip.UNCOUNTED
    if result.duration_s is not None and result.duration_s <= config.min_duration_s:
        return Skip.UNCOUNTED
    outcome = number(result, config.outcome)
    if outcome is None:
        return Skip.NO_OUTCOME
    # A match with no kills has no logarithm, but leaving it out would flatter the weakest players.
    return math.log(outcome if outcome > 0 else _NOTHING)
