"""What followed each tactic in real battles, beside a placebo: other pairs of squads at the same range.

python -m benchmarks.tactics.hindsight FILE...
"""

import math
import random
import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import typer

from benchmarks.publishing import publish
from squadsense.cli.training import read_recording
from squadsense.settings import load_settings
from squadsense_models.fights.tracker import SquadKey
from squadsense_models.records import Combat
from squadsense_models.tactics import labels
from squadsense_models.tactics.model import Measurement, TacticModel
from squadsense_models.ticks import Tick

PLACEBOS = 20
"""For each tactic, from pairs whose range is within a quarter of an octave of its own."""


@dataclass
class Past:
    """All that happened in one match."""

    kills: dict[tuple[SquadKey | None, SquadKey | None], list[float]] = field(default_factory=lambda: defaultdict(list))
    ticks: dict[SquadKey | None, list[Tick]] = field(default_factory=lambda: defaultdict(list))

    def places(self, squad: SquadKey | None, ts: float) -> dict[str, complex]:
        n = bisect_left(ticks := self.ticks[squad], ts, key=attrgetter("ts"))
        is_seen = n < len(ticks) and ticks[n].ts < ts + 6
        return dict(zip(ticks[n].unit_ids, ticks[n].xz @ [1, 1j], strict=True)) if is_seen else {}


class Case(NamedTuple):
    """A squad and its enemy at a moment. `at` is where those who act are."""

    past: Past
    ts: float
    squad: SquadKey
    enemy: SquadKey | None
    at: complex
    range_m: float
    confidence: float = 0.0

    def kills(self, *, by_enemy: bool = False) -> list[float]:
        pair = (self.enemy, self.squad) if by_enemy else (self.squad, self.enemy)
        return [ts for ts in self.past.kills[pair] if self.ts < ts <= self.ts + 60]

    def trades_a_kill(self) -> bool:
        return bool(self.kills() or self.kills(by_enemy=True))

    def kills_first(self) -> bool:
        return min(self.kills(), default=math.inf) < min(self.kills(by_enemy=True), default=math.inf)

    def costs_the_enemy(self) -> bool:
        deaths = (ts for (_, on), times in self.past.kills.items() if on == self.enemy for ts in times)
        return any(self.ts < ts <= self.ts + 60 for ts in deaths)

    def moved_m(self, seconds: float) -> float:
        """Return how far the member who was nearest to `at` went, or NaN if they did not last."""
        now, later = (self.past.places(self.squad, self.ts + each) for each in (0, seconds))
        unit = min(now, key=lambda unit: abs(now[unit] - self.at), default="")
        return abs(later[unit] - now[unit]) if unit in later else math.nan


FOLLOWS: dict[labels.Tactic, Callable[[Case], bool]] = {
    labels.SET: Case.trades_a_kill,
    labels.SPRUNG: Case.kills_first,
    labels.LURE: Case.costs_the_enemy,
    labels.FLANK: Case.kills_first,
    labels.ASSAULT: Case.trades_a_kill,
    labels.BOUNDING: lambda case: case.moved_m(30) > 15,
    labels.WITHDRAW: lambda case: not case.trades_a_kill() and case.moved_m(30) > 15,
    labels.SIEGE: Case.costs_the_enemy,
    labels.FORTIFY: lambda case: case.moved_m(30) <= 15,
}


def find_cases(events: Sequence[Tick | Combat]) -> Iterator[tuple[labels.Tactic | None, Case]]:
    """Yield one match's tactics, and with None, a sample of all its pairs."""
    past, squad_of, model = Past(), dict[str | None, SquadKey](), TacticModel()
    for event in events:
        if isinstance(event, Tick):
            past.ticks[event.squad[1:]].append(event)
            squad_of |= dict.fromkeys(event.unit_ids, event.squad[1:])
        elif event.kind == "kill":
            past.kills[squad_of.get(event.attacker), squad_of.get(event.victim)].append(event.ts)
    seen = list[Measurement]()
    model.on_measured = seen.append
    changes = model.observe_many(events) + model.finish()
    for _, second, squads, pairs, _ in seen[::7]:
        for pair in (pair for pair in pairs if int(pair["squad"]) in squads):
            who = squads[int(pair["squad"])], squads.get(int(pair["enemy"]))
            yield None, Case(past, second, *who, complex(pair["at"]), float(pair["facts"]["range_m"]))
    for change in changes:
        if change.tactic != labels.NONE and change.at:
            at, range_m = complex(change.at.x, change.at.z), change.evidence.get("range_m", 1500)
            yield change.tactic, Case(past, change.ts, change.squad[1:], change.against, at, range_m, change.confidence)


def share(flags: Iterable[float]) -> float | None:
    return round(statistics.fmean(flags), 3) if (flags := list(flags)) else None


def measure(matches: Iterable[Sequence[Tick | Combat]]) -> dict[str, object]:
    cases, pool = defaultdict[labels.Tactic, list[Case]](list), defaultdict[int, list[Case]](list)
    chance = random.Random(0)
    for tactic, case in (each for events in matches for each in find_cases(events)):
        (cases[tactic] if tactic else pool[round(4 * math.log2(case.range_m + 1))]).append(case)
    found: dict[str, object] = {}
    for tactic, own in cases.items():
        alike = (pool[round(4 * math.log2(case.range_m + 1))] for case in own)
        placebos = [case for others in alike if others for case in chance.choices(others, k=PLACEBOS)]
        figures = {"cases": len(own), "confidence": share(case.confidence for case in own)}
        figures |= {"followed": share(map(FOLLOWS[tactic], own)), "placebo": share(map(FOLLOWS[tactic], placebos))}
        if tactic == labels.SET:
            for name, group in (("first", own), ("placebo_first", placebos)):
                figures[name] = share(case.kills_first() for case in group if case.trades_a_kill())
            figures["again"] = share(
                any(b.past is a.past and b.squad == a.squad and 0 < b.ts - a.ts <= 60 for b in own) for a in own
            )
        found[str(tactic)] = figures
    return found


def main(files: list[Path]) -> None:
    found = {}
    for file in files:
        by_match = attrgetter("match_id")
        events = sorted(read_recording([str(file)], load_settings(), "tactic"), key=by_match)
        found[file.name] = measure(list(match) for _, match in groupby(events, by_match))
    publish("tactics-hindsight", found)


if __name__ == "__main__":
    typer.run(main)
