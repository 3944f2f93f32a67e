"""Alerts on a squad's members. One fires once a unit has been out of position a while, and clears when it is not."""

import math
from collections.abc import Mapping, Sequence

import msgspec

from squadsense.alerts.lifecycle import clear, cooled_down, fire
from squadsense.alerts.rules import OutOfPosition
from squadsense.alerts.squads import ROUNDING_S
from squadsense.events.outgoing import AlertEvent
from squadsense_models.formations import Slot

Case = tuple[str, str]
"""A rule's name and a unit's id."""


class UnitWatch(msgspec.Struct, array_like=True):
    """What the rules remember of one squad's members, in the squad's own time."""

    out_since: dict[Case, float] = {}
    firing: dict[Case, AlertEvent] = {}
    fired_at: dict[Case, float] = {}
    due: float = math.inf
    """Until this time, `observe` has nothing to say unless those who are out change."""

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
        alerts = [clear(self.firing.pop(case), ts) for case in list(self.firing) if case not in slots]
        self.out_since, self.due = {case: self.out_since.get(case, ts) for case in slots}, math.inf
        for case, slot in slots.items():
            if case in self.firing:
                continue
            rule, since, fired_at = rules[case[0]], self.out_since[case], self.fired_at.get(case)
            if ts - since >= rule.seconds and cooled_down(rule, fired_at, ts):
                news = (
                    f"{slot.id} of squad {subject['squad_id']} is {slot.off_m:.0f} m out of place in its {formation}."
                )
                self.firing[case] = fire(case[0], rule, subject | {"unit_id": slot.id}, ts, f"Unit {news}")
                alerts.append(self.firing[case])
                self._note_firing(case, rule, ts)
            else:
                cooled_at = -math.inf if fired_at is None else fired_at + rule.cooldown_s
                self.due = min(self.due, max(since + rule.seconds, cooled_at) - ROUNDING_S)
        return alerts

    def clear(self, ts: float) -> list[AlertEvent]:
        return self.observe({}, {}, "", [], ts)

    def erase(self, unit_id: str) -> bool:
        """Forget a unit, with no event, since that would name it. Returns whether it was known."""
        cases = [case for case in (*self.out_since, *self.fired_at) if case[1] == unit_id]
        for case in cases:
            for memory in (self.out_since, self.firing, self.fired_at):
                memory.pop(case, None)
        return bool(cases)

    def _note_firing(self, case: Case, rule: OutOfPosition, ts: float) -> None:
        """Members come and go, so those that have cooled down are dropped."""
        cooling = {c: at for c, at in self.fired_at.items() if c[0] != case[0] or not cooled_down(rule, at, ts)}
        self.fired_at = cooling | {case: ts}
