"""The styles model's settings."""

import math
from dataclasses import dataclass

# A stored result names each feature in one byte, which bounds these three together.
MAX_VOCABULARY = 230
MAX_EXTRAS = 8

_BUILT_IN = {"match_id", "player_id", "ts", "score", "rank", "roles", "role", "mode", "map", "intercept"}


@dataclass(frozen=True)
class StyleConfig:
    """What the model predicts, from what, and how often it regroups. The number of styles is not a setting."""

    outcome: str = "score"
    """The field whose logarithm is modelled: `score`, or any numeric field of the event, such as `kills`."""
    min_duration_s: float = 300.0
    """A match counts if it lasted longer than this, or gives no duration."""
    min_score: float = 100.0
    """A match counts if `score` is above this, whichever field is the outcome."""
    categorical: tuple[str, ...] = ()
    """Further fields to treat as roles, modes and maps are."""
    numeric: tuple[str, ...] = ()
    """Further fields to treat as rank is."""
    reassign_every: int = 5000
    """Counted results between reassignments. They come sooner at a cold start."""
    vocabulary_limit: int = 200
    """Distinct roles, modes, maps and categories with a weight of their own. The less used share a bucket."""
    seed: int = 0
    habits: tuple[str, ...] = ()
    """Statistics, such as kills and revives, whose mix tells archetypes apart as picks do."""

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
