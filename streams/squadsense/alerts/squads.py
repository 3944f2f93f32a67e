"""Alerts on a squad. They fire while their condition holds, and clear when it stops or the squad is forgotten."""

import math
from collections.abc import Mapping

import msgspec

from squadsense.alerts.lifecycle import clear, cooled_down, fire
from squadsense.alerts.rules import SquadRule
from squadsense.events.outgoing import AlertEvent
from squadsense_models.ticks import Squad

ROUNDING_S = 0.001


def subject_of(squad: Squad, round_: str | None) -> dict[str, str]:
    return {field: id_ for field, id_ in {**squad._asdict(), "round": round_}.items() if id_ is not None}


class SquadWatch(msgspec.Struct, array_like=True):
    """What the rules remember of one squad, in the squad's own time."""

    label: str
    since: float
    previous: str | None = None
    previous_held_s: float = 0.0
    firing: dict[str, AlertEvent] = {}
    fired_at: dict[str, float] = {}
    due: float = -math.inf
    """Until this time, `observe` has nothing to say unless the label or `mounted` changes."""
    mounted: bool = False
    dismounted_at: float = -math.inf

    def observe(
        self,
        rules: Mapping[str, SquadRule],
        squad: Squad,
        label: str,
        ts: float,
        round_: str | None = None,
        mounted: bool = False,
    ) -> list[AlertEvent]:
        alerts = []
        if label != self.label:
            # No condition outlasts a change of label.
            alerts = self.clear(ts)
            self.previous, self.previous_held_s = self.label, ts - self.since
            self.label, self.since = label, ts
        if mounted:
            alerts += [
                clear(self.firing.pop(name), ts) for name in rules if name in self.firing and rules[name].on_foot
            ]
        elif self.mounted:
            self.dismounted_at = ts
        self.due, self.mounted = math.inf, mounted
        for name, rule in rules.items():
            if name in self.firing or not self._applies(rule):
                continue
            wait_s = rule.seconds if rule.kind == "formation_held" else 0
            since = max(self.since, self.dismounted_at) if rule.on_foot else self.since
            if ts - since >= wait_s and cooled_down(rule, self.fired_at.get(name), ts):
                subject = subject_of(squad, round_)
                self.firing[name] = fire(name, rule, subject, ts, f"Squad {squad.squad_id} {self._news(rule, ts)}.")
                self.fired_at[name] = ts
                alerts.append(self.firing[name])
            else:
                cooled_at = self.fired_at.get(name, -math.inf) + rule.cooldown_s
                self.due = min(self.due, max(since + wait_s, cooled_at) - ROUNDING_S)
        return alerts

    def clear(self, ts: float) -> list[AlertEvent]:
        firing, self.firing = self.firing, {}
        return [clear(alert, ts) for alert in firing.values()]

    def _applies(self, rule: SquadRule) -> bool:
        if rule.on_foot and self.mounted:
            return False
        if rule.kind == "formation_held":
            return rule.covers(self.label)
        return self.label == "none" and self.previous_held_s >= rule.seconds and rule.covers(self.previous)

    def _news(self, rule: SquadRule, ts: float) -> str:
        if rule.kind == "formation_held":
            return f"has held its {self.label} for {ts - self.since:.0f} s"
        return f"broke its {self.previous} after {self.previous_held_s:.0f} s"
