"""The kinds of alert rule that a settings file can hold, and when their alerts fire and clear.

Each `...Alerts` class remembers what the rules need of one subject, and is stored with it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from squadsense.events.outputs import AlertEvent, FightEvent, Severity, StyleEvent, event_id
from squadsense_models.records import Slot
from squadsense_models.tactics.labels import LABELS
from squadsense_models.ticks import Squad

if TYPE_CHECKING:  # the settings import this file, and must not load the models
    from squadsense_models.styles import StyleModel
    from squadsense_models.tactics.model import TacticChange

ROUNDING_S = 0.001
"""An alert is due this much early, so that rounding cannot make it a tick late."""

SPAWN_M, SETTING_OUT_SPEED = 40.0, 0.5
"""A squad has set out once it is this far from where it was first seen, or has left at this mean speed."""

SETTLING_MATCHES = 25
"""A player must have been in a style for this many matches before leaving it is news."""

UnitKey = tuple[str, str]
"""A rule's name and a unit's id."""
SquadKey = tuple[str, str | None, str]
"""A rule's name, and a squad's team and id."""

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Rule(BaseModel):
    """What every rule has. `cooldown_s` is the least time between two firings for one subject."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    enabled: bool = True
    severity: Severity = "info"
    cooldown_s: Seconds = 60
    expires_s: Seconds = 30


class FormationRule(Rule):
    """A rule on a squad's formation, or on its members' places in it."""

    kind: str
    labels: frozenset[str] | None = None
    seconds: Seconds
    on_foot: bool = False
    """The rule ignores a squad in vehicles, and counts its `seconds` from when the squad dismounts."""
    moving: bool | None = None
    """The rule is only for a squad that is travelling, or with False that is not, and counts from when that began."""

    def suits(self, mounted: bool, moving: bool) -> bool:
        return not (self.on_foot and mounted) and self.moving in (None, moving)


class SquadRule(FormationRule):
    def covers(self, label: str | None) -> bool:
        """With no `labels` given, a rule covers every formation that a squad takes up to move in."""
        return label not in (None, "none", "cluster") if self.labels is None else label in self.labels


class FormationHeld(SquadRule):
    """A squad has kept one formation for `seconds`."""

    kind: Literal["formation_held"]
    seconds: Seconds = 30
    at_spawn: bool = True
    """Whether it fires for a squad that has yet to set out."""


class FormationBroken(SquadRule):
    """A squad that had kept a formation for `seconds` has been in none for `lapse_s`, and not for want of members."""

    kind: Literal["formation_broken"]
    severity: Severity = "warning"
    seconds: Seconds = 10
    lapse_s: Seconds = 6


class OutOfPosition(FormationRule):
    """A unit has been out of position for `seconds`. `labels` are the formations whose slots count."""

    kind: Literal["out_of_position"]
    severity: Severity = "warning"
    seconds: Seconds = 2
    cooldown_s: Seconds = 10
    on_foot: bool = True
    ordered_only: bool = True

    def applies(self, formation: str, ordered: bool, mounted: bool, moving: bool) -> bool:
        exempt = (self.ordered_only and not ordered) or not self.suits(mounted, moving)
        return not exempt and (self.labels is None or formation in self.labels)


class TacticRule(Rule):
    """A squad has taken up one of `labels`, or any tactic. `phase` narrows that to one phase of an ambush."""

    kind: Literal["tactic"]
    cooldown_s: Seconds = 10
    labels: frozenset[Literal[LABELS[1:]]] | None = None  # type: ignore[valid-type]
    phase: Literal["set", "sprung"] | None = None

    def covers(self, label: str, phase: str | None) -> bool:
        return label in (self.labels or LABELS[1:]) and self.phase in (None, phase)


class FightRule(Rule):
    """A fight has reached `phase`. A forecast must also have at least `probability`."""

    kind: Literal["fight"]
    phase: Literal["likely", "began", "ended"] | None = None
    """By default `began`, or `likely` if a probability is given."""
    probability: Annotated[float, Field(ge=0, le=1)] | None = None

    def fire(self, name: str, fight: FightEvent, phase: str, ts: float) -> list[AlertEvent]:
        """Return the alert for a phase of a fight, if there is one. The same fight always gives the same alert."""
        wanted = self.phase or ("began" if self.probability is None else "likely")
        if phase != wanted or (fight.probability or 1) < (self.probability or 0):
            return []
        subject = {key: id_ for key in ("match_id", "round", "fight_id") if (id_ := getattr(fight, key))}
        squads = " and ".join(" ".join(filter(None, (side.team, side.squad_id))) for side in fight.sides)
        news = {"likely": "are likely to fight", "began": "are fighting", "ended": "have stopped fighting"}[phase]
        return [fire(name, self, subject, ts, f"Squads {squads} {news}.")]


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
    FormationHeld | FormationBroken | OutOfPosition | TacticRule | FightRule | StyleChanged | HotStreak | NewStyle,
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
        "at_spawn": False,
        "severity": "warning",
    },
    "out_of_position": {"kind": "out_of_position"},
    "ambush_set": {"kind": "tactic", "labels": ["ambush"], "phase": "set", "severity": "warning"},
    "style_changed": {"kind": "style_changed"},
    "hot_streak": {"kind": "hot_streak"},
    "new_style": {"kind": "new_style"},
}


def _has_cooled_down(rule: Rule, fired_at: float | None, ts: float) -> bool:
    # The distance counts either way, so that one wild timestamp cannot silence a rule for good.
    return fired_at is None or abs(ts - fired_at) >= rule.cooldown_s


def fire(name: str, rule: Rule, subject: dict[str, str], ts: float, message: str) -> AlertEvent:
    """Return the event with which an alert begins. The subject's `round` may be its name for ids."""
    return AlertEvent(
        id=event_id("alert", subject, name, "firing", ts),
        rule=name,
        state="firing",
        severity=rule.severity,
        ts=ts,
        expires_at=ts + rule.expires_s,
        subject={key: id_.partition("\n")[0] if key == "round" else id_ for key, id_ in subject.items()},
        message=message,
    )


def clear(firing: AlertEvent, ts: float) -> AlertEvent:
    """Return the event with which an alert ends."""
    about, expires_at = ("alert", firing.subject, firing.rule), ts + (firing.expires_at - firing.ts)
    is_played_again = "round" in firing.subject and firing.id != event_id(*about, "firing", firing.ts)
    id_ = event_id(*about, "cleared", ts, *[firing.id] * is_played_again)
    return replace(firing, id=id_, state="cleared", ts=ts, expires_at=expires_at, message=f"Cleared: {firing.message}")


def subject_of(squad: Squad, round_: str | None) -> dict[str, str]:
    return {field: id_ for field, id_ in {**squad._asdict(), "round": round_}.items() if id_ is not None}


class Situation(NamedTuple):
    """What the rules know of a squad at a tick, besides its label."""

    mounted: bool = False
    moving: bool = False
    place: complex | None = None
    """The middle of the squad, as x + iz."""
    too_few: bool = False
    is_split: bool = False
    """Its main body, which is what the label describes, is half of it or less."""
    last_ts: float = math.inf
    """The time of its tick before."""


class SquadAlerts(msgspec.Struct, array_like=True):
    """Alerts on one squad, in its own time. They fire while their condition holds, and clear when it stops."""

    label: str
    since: float
    previous: str | None = None
    previous_held_s: float = 0.0
    firing: dict[str, AlertEvent] = {}
    fired_at: dict[str, float] = {}
    due: float = -math.inf
    """Until this time, `observe` returns no alerts unless the label, `mounted` or `moving` changes."""
    mounted: bool = False
    dismounted_at: float = -math.inf
    moving: bool = False
    moving_changed_at: float = -math.inf
    spawn: tuple[float, float, float] | None = None
    """When the squad was first seen, and its x and z then."""
    was_split: bool = False
    """The label was taken by half of the squad or less, so the squad has no formation to break."""

    def observe(
        self,
        rules: Mapping[str, SquadRule],
        squad: Squad,
        label: str,
        ts: float,
        round_: str | None = None,
        now: Situation = Situation(),  # noqa: B008 (immutable)
    ) -> list[AlertEvent]:
        alerts = []
        if label != self.label:
            # No condition outlasts a change of label.
            alerts = self.clear(ts)
            self.previous = None if self.was_split else self.label
            self.previous_held_s = min(ts, now.last_ts) - self.since
            self.label, self.since, self.was_split = label, ts, now.is_split
        self.dismounted_at = ts if self.mounted and not now.mounted else self.dismounted_at
        self.moving_changed_at = ts if self.moving != now.moving else self.moving_changed_at
        self.due, self.mounted, self.moving, at_spawn = math.inf, now.mounted, now.moving, self._is_at_spawn(now, ts)
        if now.too_few or (at_spawn and self.since == ts):  # what it had was not broken, or was there by chance
            self.previous = None
        for name, rule in rules.items():
            if not rule.suits(self.mounted, self.moving):
                alerts += [clear(self.firing.pop(name), ts)] if name in self.firing else []
            elif name not in self.firing and self._applies(rule):
                due = self._find_due(rule, self.fired_at.get(name), ts, now.last_ts, at_spawn)
                if ts >= due:
                    message = f"Squad {squad.squad_id} {self._describe(rule, ts)}."
                    self.firing[name] = fire(name, rule, subject_of(squad, round_), ts, message)
                    self.fired_at[name] = ts
                    alerts.append(self.firing[name])
                else:
                    self.due = min(self.due, due)
        return alerts

    def resumed(self, label: str, ts: float) -> "SquadAlerts":
        """Return what is left after ticks were lost: the cool-downs and the spawn, and nothing of what it held."""
        return SquadAlerts(label, ts, fired_at=self.fired_at, spawn=self.spawn)

    def clear(self, ts: float) -> list[AlertEvent]:
        firing, self.firing = self.firing, {}
        return [clear(alert, ts) for alert in firing.values()]

    def _is_at_spawn(self, now: Situation, ts: float) -> bool:
        if now.place is None:
            return False
        since, x, z = self.spawn = self.spawn or (ts, now.place.real, now.place.imag)
        return abs(now.place - complex(x, z)) < min(SPAWN_M, SETTING_OUT_SPEED * (ts - since))

    def _applies(self, rule: SquadRule) -> bool:
        if rule.kind == "formation_held":
            return rule.covers(self.label)
        return self.label == "none" and self.previous_held_s + ROUNDING_S >= rule.seconds and rule.covers(self.previous)

    def _find_due(self, rule: SquadRule, fired_at: float | None, ts: float, last_ts: float, at_spawn: bool) -> float:
        """Return when a rule that applies may fire. A squad at its spawn is looked at again on each whole second."""
        since = max(self.since, self.dismounted_at) if rule.on_foot else self.since
        since = since if rule.moving is None else max(since, self.moving_changed_at)
        due = since + (rule.lapse_s if isinstance(rule, FormationBroken) else rule.seconds)
        if fired_at is not None and not _has_cooled_down(rule, fired_at, due):
            # A formation that is held is still news after the cool-down, and a break is not.
            due = math.inf if isinstance(rule, FormationBroken) else fired_at + rule.cooldown_s
        if isinstance(rule, FormationHeld) and not rule.at_spawn:
            second = (ts + ROUNDING_S) // 1
            # An extra look, such as a new worker takes, must not fire it sooner.
            is_between_looks = last_ts + ROUNDING_S >= due and (last_ts + ROUNDING_S) // 1 == second
            due = max(due, second + 1) if at_spawn or is_between_looks else due
        return due - ROUNDING_S

    def _describe(self, rule: SquadRule, ts: float) -> str:
        if rule.kind == "formation_held":
            return f"has held its {self.label} for {ts - self.since:.0f} s"
        return f"broke its {self.previous} after {self.previous_held_s:.0f} s"


class UnitAlerts(msgspec.Struct, array_like=True):
    """Alerts on one squad's members. One fires when a unit stays out of position, and clears on its return."""

    out_since: dict[UnitKey, float] = {}
    firing: dict[UnitKey, AlertEvent] = {}
    fired_at: dict[UnitKey, float] = {}
    due: float = math.inf
    """Until this time, `observe` returns no alerts unless the set of units that are out of position changes."""

    def observe(
        self,
        rules: Mapping[str, OutOfPosition],
        subject: dict[str, str],
        formation: str,
        out: Sequence[Slot],
        ts: float,
    ) -> list[AlertEvent]:
        """`rules` are those that apply to the squad now, and `out` has the slots of those who are out of position."""
        slots = {(name, slot.id): slot for name in rules for slot in out}
        alerts = [clear(self.firing.pop(key), ts) for key in list(self.firing) if key not in slots]
        self.out_since, self.due = {key: self.out_since.get(key, ts) for key in slots}, math.inf
        for key, slot in slots.items():
            if key in self.firing:
                continue
            rule, since, fired_at = rules[key[0]], self.out_since[key], self.fired_at.get(key)
            if ts - since >= rule.seconds and _has_cooled_down(rule, fired_at, ts):
                unit = f"Unit {slot.id} of squad {subject['squad_id']}"
                message = f"{unit} is {slot.off_m:.0f} m out of place in its {formation}."
                self.firing[key] = fire(key[0], rule, subject | {"unit_id": slot.id}, ts, message)
                alerts.append(self.firing[key])
                # Members come and go, so those that have cooled down are dropped.
                cooled = {k for k, at in self.fired_at.items() if k[0] == key[0] and _has_cooled_down(rule, at, ts)}
                self.fired_at = {k: at for k, at in self.fired_at.items() if k not in cooled} | {key: ts}
            else:
                cooled_at = -math.inf if fired_at is None else fired_at + rule.cooldown_s
                self.due = min(self.due, max(since + rule.seconds, cooled_at) - ROUNDING_S)
        return alerts

    def clear(self, ts: float) -> list[AlertEvent]:
        return self.observe({}, {}, "", [], ts)

    def erase(self, unit_id: str) -> bool:
        """Forget a unit, with no event, since that would name it. Returns whether it was known."""
        keys = [key for key in (*self.out_since, *self.fired_at) if key[1] == unit_id]
        for key in keys:
            for memory in (self.out_since, self.firing, self.fired_at):
                memory.pop(key, None)
        return bool(keys)


_TACTIC_PHRASES = {
    "ambush set": "has set an ambush for",
    "ambush sprung": "has sprung an ambush on",
    "lure": "is luring",
    "flank": "is flanking",
    "assault": "is assaulting",
    "withdraw": "is withdrawing from",
    "siege": "has laid siege to",
}


class TacticAlerts(msgspec.Struct, array_like=True):
    """Alerts on one match's tactics. One fires when a squad takes a tactic up, and clears when the tactic changes."""

    firing: dict[SquadKey, AlertEvent] = {}
    fired_at: dict[SquadKey, float] = {}

    def observe(self, rules: Mapping[str, TacticRule], change: "TacticChange", round_: str | None) -> list[AlertEvent]:
        squad, ts = change.squad, change.ts
        wanted = [(name, *squad[1:]) for name, rule in rules.items() if rule.covers(*change.tactic)]
        over = [key for key in self.firing if key[1:] == squad[1:] and key not in wanted]
        alerts = [clear(self.firing.pop(key), ts) for key in over]
        for key in wanted:
            rule = rules[key[0]]
            if key not in self.firing and _has_cooled_down(rule, self.fired_at.get(key), ts):
                self.firing[key] = fire(key[0], rule, subject_of(squad, round_), ts, _describe_tactic(change))
                self.fired_at[key] = ts
                alerts.append(self.firing[key])
        return alerts


def _describe_tactic(change: "TacticChange") -> str:
    name = str(change.tactic)
    if change.against and name in _TACTIC_PHRASES:
        return f"Squad {change.squad.squad_id} {_TACTIC_PHRASES[name]} {' '.join(filter(None, change.against))}."
    return f"Squad {change.squad.squad_id} has begun {'to fortify' if name == 'fortify' else name}."


class PlayerAlerts(msgspec.Struct, array_like=True):
    """Alerts on one player. Each is about one match, and stands until that is over. Mappings are by rule name."""

    match_id: str = ""
    sure_of: dict[str, tuple[str, int]] = {}
    """Their style, and for how many matches the model has been sure of it."""
    streak: dict[str, int] = {}
    fired_at: dict[str, float] = {}
    matches: int = 0
    milestones: tuple[float, float] = (0.0, 0.0)
    """The times of their last two matches whose number is a multiple of `SETTLING_MATCHES`."""

    def observe(
        self, rules: Mapping[str, StyleChanged | HotStreak], event: StyleEvent, model: "StyleModel"
    ) -> list[AlertEvent]:
        """Follow one result, which the model has just learned."""
        self.match_id = event.match_id
        self.matches += 1
        if self.matches % SETTLING_MATCHES == 0:
            self.milestones = (self.milestones[1], event.ts)
        alerts = []
        for name, rule in rules.items():
            if rule.kind == "hot_streak":
                message = self._check_streak(name, rule, event)
            else:
                message = self._check_style(name, rule, event, model)
            if message and _has_cooled_down(rule, self.fired_at.get(name), event.ts):
                subject = {"match_id": event.match_id, "player_id": event.player_id}
                alerts.append(fire(name, rule, subject, event.ts, f"Player {event.player_id} {message}."))
                self.fired_at[name] = event.ts
        return alerts

    def _check_streak(self, name: str, rule: HotStreak, event: StyleEvent) -> str | None:
        run = self.streak[name] = self.streak.get(name, 0) + 1 if event.surprise >= rule.surprise else 0
        return f"scored far above expectation in {run} matches running" if run == rule.matches else None

    def _check_style(self, name: str, rule: StyleChanged, event: StyleEvent, model: "StyleModel") -> str | None:
        if event.style_id is None or event.probability < rule.probability:
            return None
        before, matches = self.sure_of.get(name, (event.style_id, 0))
        successor = before if before == event.style_id else model.resolve(before)
        same = successor == event.style_id
        self.sure_of[name] = (event.style_id, matches + 1 if same else 1)
        if same or matches < SETTLING_MATCHES:
            return None
        # It is the styles that changed, not the player, if the old one has died or the new one has only just come.
        births = (change for change in model.history() if change.kind == "birth" and change.style_id == event.style_id)
        if successor is None or any(birth.ts > self.milestones[0] for birth in births):
            return None
        return f"changed style, to {event.style_name}"
