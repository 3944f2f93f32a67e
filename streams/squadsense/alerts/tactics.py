"""Alerts on tactics. One fires when a squad takes a tactic up, and clears when it changes or the match ends."""

from collections.abc import Mapping

import msgspec

from squadsense.alerts.lifecycle import clear, cooled_down, fire
from squadsense.alerts.rules import TacticRule
from squadsense.alerts.squads import subject_of
from squadsense.events.outgoing import AlertEvent
from squadsense_models.tactics.model import Change

Case = tuple[str, str | None, str]
"""A rule's name, and a squad's team and id."""

_NEWS = {
    "ambush set": "has set an ambush for",
    "ambush sprung": "has sprung an ambush on",
    "lure": "is luring",
    "flank": "is flanking",
    "assault": "is assaulting",
    "withdraw": "is withdrawing from",
    "siege": "has laid siege to",
}


class TacticWatch(msgspec.Struct, array_like=True):
    """What the rules remember of one match's squads."""

    firing: dict[Case, AlertEvent] = {}
    fired_at: dict[Case, float] = {}

    def observe(self, rules: Mapping[str, TacticRule], change: Change) -> list[AlertEvent]:
        squad, ts = change.squad, change.ts
        wanted = [(name, *squad[1:]) for name, rule in rules.items() if rule.covers(*change.tactic)]
        over = [case for case in self.firing if case[1:] == squad[1:] and case not in wanted]
        alerts = [clear(self.firing.pop(case), ts) for case in over]
        for case in wanted:
            rule = rules[case[0]]
            if case not in self.firing and cooled_down(rule, self.fired_at.get(case), ts):
                self.firing[case] = fire(case[0], rule, subject_of(squad, change.round), ts, _news(change))
                self.fired_at[case] = ts
                alerts.append(self.firing[case])
        return alerts


def _news(change: Change) -> str:
    name = str(change.tactic)
    if change.against and name in _NEWS:
        return f"Squad {change.squad.squad_id} {_NEWS[name]} {' '.join(filter(None, change.against))}."
    return f"Squad {change.squad.squad_id} has begun {'to fortify' if name == 'fortify' else name}."
