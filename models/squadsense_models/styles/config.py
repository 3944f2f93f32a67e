"""The styles model's settings, and which results count under them."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum

from squadsense_models.records import MIN_DURATION_S, MIN_SCORE, MatchResult

log = logging.getLogger(__name__)

# A stored result names each feature in one byte, which limits the vocabulary and the extra fields together.
MAX_VOCABULARY = 230
MAX_EXTRAS = 8

_BUILT_IN = {"match_id", "player_id", "ts", "score", "rank", "roles", "role", "mode", "map", "intercept"}
_CONTINUITY_CORRECTION = 0.5
_RESULTS_TO_MISS = 30  # a field may be optional, so it takes this many without it to earn a warning
_WON = dict.fromkeys(["win", "won", "victory", "true", "w", "t", "yes", "y"], True) | dict.fromkeys(
    ["loss", "lose", "lost", "defeat", "fail", "false", "l", "f", "no", "n"], False
)


@dataclass(frozen=True)
class StyleConfig:
    """What the model forecasts, from what, and how often it reassigns players. The number of styles is not a setting.

    Args:
        outcome: The field whose logarithm is modelled: `score`, or any numeric field of the event, such as `kills`.
        min_duration_s: A match counts if it lasted longer than this, or gives no duration.
        min_score: A match counts if `score` is above this, whichever field is the outcome.
        categorical: Further fields to treat as roles, modes and maps are.
        numeric: Further fields to treat as rank is.
        reassign_every: Counted results between reassignments. They come sooner at a cold start.
        vocabulary_limit: How many roles, modes, maps and categories have a weight of their own. The rest share one.
        seed: The same results in the same order, with the same seed, give the same answers.
        habits: Statistics, such as kills and revives, whose mix tells archetypes apart as picks do.

    Raises:
        ValueError: A setting is out of range, or names a field that cannot be used that way.

    >>> StyleConfig(outcome="kills", categorical=["platform"]).categorical
    ('platform',)
    """

    outcome: str = "score"
    min_duration_s: float = MIN_DURATION_S
    min_score: float = MIN_SCORE
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    reassign_every: int = 5000
    vocabulary_limit: int = 200
    seed: int = 0
    habits: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("categorical", "numeric", "habits"):
            fields = getattr(self, name)
            if isinstance(fields, str) or not all(isinstance(field, str) and field for field in fields):
                raise ValueError(f"{name} must be a list of field names, not {fields!r}")
            if len(fields) > MAX_EXTRAS:
                raise ValueError(f"{name} can name {MAX_EXTRAS} fields at most, not {len(fields)}")
            object.__setattr__(self, name, tuple(fields))
        self._check_fields()
        if not (math.isfinite(self.min_duration_s) and math.isfinite(self.min_score)):
            raise ValueError("min_duration_s and min_score must be finite numbers")
        if not 1 <= self.reassign_every <= 100_000:
            raise ValueError(f"reassign_every must be from 1 to 100000, not {self.reassign_every}")
        if not 1 <= self.vocabulary_limit <= MAX_VOCABULARY:
            raise ValueError(f"vocabulary_limit must be from 1 to {MAX_VOCABULARY}, not {self.vocabulary_limit}")
        if self.seed < 0:
            raise ValueError(f"seed cannot be negative, and is {self.seed}")

    def _check_fields(self) -> None:
        if not self.outcome or self.outcome in _BUILT_IN - {"score"}:
            raise ValueError(f"outcome must name a numeric field such as score or kills, not {self.outcome!r}")
        for field in self.habits:
            if field in _BUILT_IN - {"score"} or self.habits.count(field) > 1:
                raise ValueError(f"habits must name statistics such as kills, each once, and {field!r} is not so")
        extras = self.categorical + self.numeric
        for field in extras:
            if field == self.outcome:
                raise ValueError(f"{field!r} is the outcome, so it cannot also be a feature")
            if field in _BUILT_IN:
                raise ValueError(f"{field!r} is built in, so it cannot be an extra feature")
            if extras.count(field) > 1:
                raise ValueError(f"{field!r} is named twice among the categorical and numeric features")


class FieldCheck:
    """Logs a warning, once, for each field that the settings name and the first results do not have."""

    def __init__(self, config: StyleConfig) -> None:
        settings = {"categorical": config.categorical, "numeric": config.numeric, "habits": config.habits}
        self._missing = {field: setting for setting, fields in settings.items() for field in fields}
        self._fields, self._results = {"score", "duration_s"}, 0

    def observe(self, result: MatchResult) -> None:
        if not self._missing:
            return
        self._fields.update(result.extras)
        self._results += 1
        for field, setting in list(self._missing.items()):
            if field in self._fields:
                del self._missing[field]
            elif (hint := suggest(field, self._fields)) or self._results >= _RESULTS_TO_MISS:
                log.warning(f"No result so far has the field `{field}`, which `styles.{setting}` names.{hint}")
                del self._missing[field]


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or nothing if none is near."""
    return "".join(f" Did you mean `{near}`?" for near in get_close_matches(word.casefold(), sorted(known), 1, 0.7))


class Skip(Enum):
    """Why a result left the model as it was.

    >>> from squadsense_models.styles import StyleModel
    >>> StyleModel().learn_one(MatchResult("m1", "ann", ts=0, score=5))
    <Skip.UNCOUNTED: 'uncounted'>
    """

    UNCOUNTED = "uncounted"
    """The match was too short, or the score too low."""
    REPEAT = "repeat"
    """This result is among the player's last 200."""
    NO_OUTCOME = "no_outcome"
    """The field that is set as the outcome is missing, or is not a number."""


def log_outcome(result: MatchResult, config: StyleConfig) -> float | Skip:
    """Return the number that the regression explains, or the reason why this result does not count."""
    if not result.score > config.min_score:
        return Skip.UNCOUNTED
    if result.duration_s is not None and result.duration_s <= config.min_duration_s:
        return Skip.UNCOUNTED
    outcome = read_number(result, config.outcome)
    if outcome is None:
        return Skip.NO_OUTCOME
    # A match with no kills has no logarithm, but leaving it out would flatter the weakest players.
    return math.log(outcome if outcome > 0 else _CONTINUITY_CORRECTION)


def log_length(result: MatchResult, config: StyleConfig) -> float:
    """Return the logarithm of the match's seconds, or NaN if they are not given or are themselves the outcome."""
    seconds = result.duration_s
    return math.log(seconds) if seconds and 0 < seconds < math.inf and config.outcome != "duration_s" else math.nan


def read_number(result: MatchResult, field: str) -> float | None:
    """Return a result's field as a finite number, or None if it is not one."""
    value = getattr(result, field) if field in ("score", "duration_s") else result.extras.get(field)
    try:
        value = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return value if math.isfinite(value) else None


def read_won(result: MatchResult) -> bool | None:
    """Return whether the player won, by the field `won` or else `win`. A draw, such as half a point, gives None."""
    won = result.extras.get("won", result.extras.get("win"))
    if isinstance(won, str):
        return _WON.get(won.lower())
    return None if won is None or not (won <= 0 or won >= 1) else bool(won > 0)
