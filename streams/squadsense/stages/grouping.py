"""Turn the ticks of a team that has no squads into a tick for each group that is found in it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from squadsense.events import Fault, encode
from squadsense.settings import Limits
from squadsense.stages.base import Counts
from squadsense.stages.squads import Gone
from squadsense_models.events.faults import too_many_units
from squadsense_models.events.schema import EndEvent, TickEvent
from squadsense_models.formations import Groups, Squad
from squadsense_models.ticks import without_leader

ROUNDS_REMEMBERED = 16
LATE_S = 60.0
"""A part that is further behind than this may be on a clock that has started again, which `Groups` judges."""

ORIGIN_S = 30.0
"""A new group comes `from` those that its members were in this recently."""


class Formed(NamedTuple):
    """A group is new. `origins` are the ids of those that it came out of."""

    squad: Squad
    origins: list[str]


Found = TickEvent | Formed | Gone | Fault


class _Team(msgspec.Struct, array_like=True):
    round: str | None
    groups: Groups
    rounds_over: list[str]
    arrived: float
    """The wall clock at its latest tick, by which only idleness goes."""
    numbers: list[int] = []
    """The numbers of its present groups."""
    ts: float = -math.inf
    roster: list[str] = []
    """Its units in the last tick that was grouped."""
    in_parts: bool = False
    """Whether each of its ticks has only some of its units, as when squads' ticks have lost their ids."""
    parts: list[TickEvent] = []
    last_groups: dict[str, tuple[int, float]] = {}
    """The group that each unit was last in, and when."""


class Grouper:
    """Follows each team's groups. Its output depends only on that team's own ticks and their order."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.matches: dict[str, dict[str | None, _Team]] = {}
        self._teams = 0
        self._late = 0

    def warm_up(self) -> None:
        Groups().observe(0, "a", np.zeros((1, 2)))

    def add(self, tick: TickEvent, now: float, counts: Counts) -> list[Found]:
        """Return the groups' ticks. They are counted as they are labelled, so correct the count to the team's one."""
        found = list(self._add(tick, now))
        counts["in", "tick"] += 1 - sum(type(item) not in (Formed, Gone) for item in found)
        counts["skipped", "late"] += self._late
        self._late = 0
        return found

    def _add(self, tick: TickEvent, now: float) -> Iterator[Found]:
        team = self.matches.get(tick.match_id, {}).get(tick.team)
        if team is None:
            if not self._limits.has_room(in_match := len(self.matches.get(tick.match_id, ())), self._teams):
                yield self._limits.too_many_squads(tick, in_match)
                return
            team = self.matches.setdefault(tick.match_id, {})[tick.team] = _Team(tick.round, Groups(), [], now)
            self._teams += 1
        if tick.round in team.rounds_over:
            self._late += 1
            return
        if tick.round not in (None, team.round):
            yield from self._end_round(tick.match_id, tick.team, team)
            team.round = tick.round
        team.arrived = now
        ids = {unit.id for unit in tick.units}
        team.in_parts |= bool(ids and team.roster) and ids.isdisjoint(team.roster)
        yield from self._gather(team, tick, ids) if team.in_parts else self._group(team, tick)

    def end(self, end: EndEvent) -> Iterator[Found]:
        """Group the parts that have gathered, and disband the groups of a round or a match."""
        for name, team in self.matches.get(end.match_id, {}).items():
            if end.round is None or team.round in (None, end.round):
                yield from self._end_round(end.match_id, name, team)
        if end.round is None:
            self.forget(end.match_id)

    def finish(self) -> Iterator[Found]:
        """Group the parts that have gathered, now that the input is over."""
        for match in self.matches.values():
            for team in match.values():
                yield from self._group_parts(team)

    def forget(self, match_id: str, idle_since: float = math.inf) -> bool:
        """Drop a match's teams, or only the idle ones. Return whether there were any."""
        if (match := self.matches.get(match_id)) is None:
            return False
        idle = [match.pop(name) for name, team in list(match.items()) if team.arrived < idle_since]
        self._teams -= len(idle)
        if not match:
            del self.matches[match_id]
        return bool(idle)

    def erase(self, match_id: str, unit_id: str) -> bool:
        """Take a unit out of a match, and return whether it was there."""
        known = False
        for team in self.matches.get(match_id, {}).values():
            known |= team.groups.forget(unit_id) | (unit_id in team.roster) | bool(team.last_groups.pop(unit_id, None))
            team.roster = [id_ for id_ in team.roster if id_ != unit_id]
            for part in team.parts:
                known |= any(unit.id == unit_id for unit in part.units)
                part.units = [unit for unit in part.units if unit.id != unit_id]
                part.order = without_leader(part.order, unit_id)
        return known

    def snapshot(self, match_id: str) -> bytes:
        return _encode(self.matches[match_id]) if match_id in self.matches else b""

    def restore(self, match_id: str, snapshot: bytes) -> None:
        """Carry on from a snapshot. Raise ValueError or ModelError if it is damaged."""
        if snapshot:
            self.matches[match_id] = _decode(snapshot)
            self._teams += len(self.matches[match_id])

    def _gather(self, team: _Team, part: TickEvent, ids: set[str]) -> Iterator[Found]:
        """Gather parts until one repeats a unit, or the clock moves on from a time that they share."""
        gathered = {unit.id for earlier in team.parts for unit in earlier.units}
        times, repeats = [earlier.ts for earlier in team.parts], not ids.isdisjoint(gathered)
        if 0 <= team.ts - part.ts < LATE_S or (repeats and 0 <= max(times) - part.ts < LATE_S):
            self._late += 1
            return
        if repeats or (len(times) > 1 and min(times) == max(times) != part.ts):
            yield from self._group_parts(team)
        elif len(gathered) + len(ids) > self._limits.units_per_squad:
            yield too_many_units(len(gathered) + len(ids), self._limits).fault(encode(part))
            return
        if ids:
            team.parts.append(part)

    def _group_parts(self, team: _Team) -> Iterator[Found]:
        if parts := team.parts:
            team.parts = []
            order = parts[0].order if all(part.order == parts[0].order for part in parts) else None
            units = [unit for part in parts for unit in part.units]
            yield from self._group(team, replace(parts[0], units=units, order=order))

    def _group(self, team: _Team, tick: TickEvent) -> Iterator[Found]:
        units, ids = tick.units, [unit.id for unit in tick.units]
        groups = team.groups.observe(tick.ts, ids, np.array([(unit.x, unit.z) for unit in units], np.float64))
        if groups is None:
            self._late += 1
            return
        yield from _trace_groups(team, tick, groups)
        team.numbers, team.ts, team.roster = list(groups), tick.ts, ids or team.roster
        for number, members in groups.items():
            team.last_groups |= {ids[n]: (number, tick.ts) for n in members}
            if members:
                squad_id = _group_of(tick.match_id, tick.team, number).squad_id
                yield replace(tick, squad_id=squad_id, round=team.round, units=[units[n] for n in members])

    def _end_round(self, match_id: str, name: str | None, team: _Team) -> Iterator[Found]:
        yield from self._group_parts(team)
        yield from (Gone(_group_of(match_id, name, number), team.ts) for number in team.numbers)
        if team.round is not None:
            team.rounds_over = [*team.rounds_over, team.round][-ROUNDS_REMEMBERED:]
        team.round, team.groups, team.numbers, team.ts, team.roster = None, Groups(), [], -math.inf, []
        team.last_groups = {}


_encode = msgspec.msgpack.Encoder(enc_hook=Groups.snapshot).encode
_decode: Callable[[bytes], dict[str | None, _Team]] = msgspec.msgpack.Decoder(
    dict[str | None, _Team], dec_hook=lambda _, data: Groups.restore(data)
).decode


def _group_of(match_id: str, team: str | None, number: int) -> Squad:
    return Squad(match_id, team, f"group-{number}" if team is None else f"{team}-group-{number}")


def _trace_groups(team: _Team, tick: TickEvent, groups: dict[int, list[int]]) -> Iterator[Formed | Gone]:
    """Say what became of each of the team's groups that this tick lacks, and where each new one came from."""
    group = partial(_group_of, tick.match_id, tick.team)
    last = team.last_groups = {id_: at for id_, at in team.last_groups.items() if 0 <= tick.ts - at[1] <= ORIGIN_S}
    for number in (number for number in team.numbers if number not in groups):
        survivors = {n for n, unit in enumerate(tick.units) if last.get(unit.id) == (number, team.ts)}
        shares = Counter({other: len(survivors.intersection(members)) for other, members in groups.items()})
        host, share = (shares.most_common(1) or [(0, 0)])[0]
        if not 0 <= tick.ts - team.ts <= LATE_S:  # the clock has started again, which is a new round
            yield Gone(group(number), tick.ts)
        elif share and 2 * share >= len(survivors):
            yield Gone(group(number), tick.ts, "merged", group(host).squad_id)
        else:
            yield Gone(group(number), tick.ts, "scattered" if survivors else "wiped_out")
    for number in (number for number in groups if number not in team.numbers):
        origins = {last[id_][0] for n in groups[number] if (id_ := tick.units[n].id) in last}
        yield Formed(group(number), [group(origin).squad_id for origin in sorted(origins)])
