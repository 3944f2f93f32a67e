"""The kinds of rule that a settings file can hold."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from squadsense.events.outputs import Severity
from squadsense_models.tactics.labels import LABELS

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Rule(BaseModel):
    """What every rule has. `cooldown_s` is the least time between two firings for one subject."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    enabled: bool = True
    severity: Severity = "info"
    cooldown_s: Seconds = 60
    expires_s: Seconds = 30


class FormationRule(Rule):
    kind: str
    labels: frozenset[str] | None = None
    seconds: Seconds
    on_foot: bool = False
    """The rule passes over a squad that rides, and counts its `seconds` from when the squad dismounts."""


class SquadRule(FormationRule):
    def covers(self, label: str | None) -> bool:
        """With no `labels` given, a rule covers every formation that a squad takes up to move in."""
        return label not in (None, "none", "cluster") if self.labels is None else label in self.labels


class FormationHeld(SquadRule):
    """A squad has kept one formation for `seconds`."""

    kind: Literal["formation_held"]
    seconds: Seconds = 30


class FormationBroken(SquadRule):
    """A squad that had kept a formation for `seconds` is now in none."""

    kind: Literal["formation_broken"]
    severity: Severity = "warning"
    seconds: Seconds = 10


class OutOfPosition(FormationRule):
    """A unit has been out of position for `seconds`. `labels` are the formations whose slots count."""

    kind: Literal["out_of_position"]
    severity: Severity = "warning"
    seconds: Seconds = 2
    cooldown_s: Seconds = 10
    on_foot: bool = True
    ordered_only: bool = True

    def applies(self, formation: str, ordered: bool, mounted: bool) -> bool:
        exempt = (self.ordered_only and not ordered) or (self.on_foot and mounted)
        return not exempt and (self.labels is None or formation in self.labels)


class TacticRule(Rule):
    """A squad has taken up one of `labels`, or any tactic. `phase` narrows that to one phase of an ambush."""

    kind: Literal["tactic"]
    cooldown_s: Seconds = 10
    labels: frozenset[str] | None = None
    phase: Literal["set", "sprung"] | None = None

    @field_validator("labels")
    @classmethod
    def _are_tactics(cls, labels: frozenset[str] | None) -> frozenset[str] | None:
        if unknown := ", ".join(sorted(set(labels or ()) - set(LABELS[1:]))):
            raise ValueError(f"there is no tactic {unknown}. They are {', '.join(LABELS[1:])}")
        return labels

    def covers(self, label: str, phase: str | None) -> bool:
        return label in (self.labels or LABELS[1:]) and self.phase in (None, phase)


class ResultRule(Rule):
    cooldown_s: Seconds = 3600
    expires_s: Seconds = 600


class StyleChanged(ResultRule):
    """A player who was in one style with at least `probability` is now as surely in another."""

    kind: Literal["style_changed"]
    probability: Annotated[float, Field(gt=0, le=1)] = 0.8


class HotStreak(ResultRule):
    """A player has beaten expectation by `surprise` standard deviations in `matches` matches running."""

    kind: Literal["hot_streak"]
    severity: Severity = "warning"
    matches: Annotated[int, Field(ge=1)] = 3
    surprise: float = 1.5


class NewStyle(ResultRule):
    """A style was born."""

    kind: Literal["new_style"]


AnyRule = Annotated[
    FormationHeld | FormationBroken | OutOfPosition | TacticRule | StyleChanged | HotStreak | NewStyle,
    Field(discriminator="kind"),
]

DEFAULT_RULES: dict[str, dict[str, Any]] = {
    "formation_held": {"kind": "formation_held"},
    "formation_broken": {"kind": "formation_broken"},
    "bunched_up": {
        "kind": "formation_held",
        "labels": ["cluster"],
        "seconds": 10,
        "on_foot": True,
        "severity": "warning",
    },
    "out_of_position": {"kind": "out_of_position"},
    "ambush_set": {"kind": "tactic", "labels": ["ambush"], "phase": "set", "severity": "warning"},
    "style_changed": {"kind": "style_changed"},
    "hot_streak": {"kind": "hot_streak"},
    "new_style": {"kind": "new_style"},
}
