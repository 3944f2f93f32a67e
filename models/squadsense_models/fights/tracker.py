"""Follow who is in which squad, and the fights between the squads, through one round of a match.

Hits, kills and changes of members wait until their second is complete, and then take effect in the order of their
times. So a kill goes to the squads that its players were in at that moment, whichever message came first.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import ClassVar, Literal
from zlib import crc32

import msgspec
from msgspec.structs import replace

from squadsense_models.fights.forecast import Scale
from squadsense_models.records import Place, Side

QUIET_S = 60
"""A fight is over once it has had no hit or kill for this long."""

WITHIN_S = 60
"""A forecast comes true if the two squads trade a kill within this time."""

UNLISTED_S = 12
"""Someone who has dropped out of their squad's ticks counts as in it for this long, since their death may be late."""

MAX_FORMER = 1024
"""The dead stay in their squad, as a mine may yet kill for it. Only this many of the latest are remembered."""

MAX_WAITING = 16_384
"""The most kills that wait for their second to be complete. Hits may take half of the room."""

NOBODY = 0

SquadKey = tuple[str | None, str]
"""A squad's team and id."""
Pair = tuple[SquadKey, SquadKey]
Locate = Callable[[SquadKey, str, float], complex | None]
"""Returns where a squad's unit was last seen up to a time, as x + iz."""


class Roster(msgspec.Struct, array_like=True, tag=0, gc=False):
    """A squad's living members from `ts` on. With none, the squad is gone."""

    rank: ClassVar = 0
    ts: float
    squad: SquadKey
    unit_ids: tuple[str, ...]


class Blow(msgspec.Struct, array_like=True, tag=1, gc=False, frozen=True):
    """A hit or a kill."""

    rank: ClassVar = 1
    ts: float
    attacker: str
    victim: str
    is_kill: bool
    event_id: str | None = None

    @property
    def names(self) -> list[tuple[str, float | str]]:
        """A retry has the same victim, and the same time or, though its time may be later, the same id."""
        return [(self.victim, self.ts), (self.victim, self.event_id or self.ts)]


class Fight(msgspec.Struct, kw_only=True):
    """A fight or a forecast of one, with the fields of its event."""

    phase: Literal["likely", "began", "ended"]
    ts: float
    sides: list[Side]
    opened: tuple[float, int]
    """The time of the pair's first event, and the second that settled it. They make the fight's id."""
    probability: float | None = None
    within_s: int | None = None
    start_ts: float | None = None
    end_ts: float = -math.inf
    """The time of the last blow, or at which a forecast was scored."""
    at: Place | None = None
    range_m: float | None = None
    first_blood: int | None = None
    winner: int | None = None
    kill_ts: float | None = None
    """The time of the first kill."""
    came_true: bool | None = None
    """None until a forecast's time is up."""
    placed: int = 0
    """`at` and `range_m` are the means of this many blows."""
    wiped_out: set[int] = set()
    """The sides whose last member the other killed."""

    @property
    def pair(self) -> Pair:
        one, other = self.sides
        return (one.team, one.squad_id), (other.team, other.squad_id)

    def add_place(self, one: complex, other: complex) -> None:
        """Take in the places of two enemies."""
        self.placed += 1
        middle, range_m = complex(self.at.x, self.at.z) if self.at else 0j, self.range_m or 0.0
        middle += ((one + other) / 2 - middle) / self.placed
        self.at = Place(round(middle.real, 2), round(middle.imag, 2))
        self.range_m = round(range_m + (abs(one - other) - range_m) / self.placed, 1)

    def choose_winner(self) -> int | None:
        """Return the side that lost fewer, or on a tie the one left standing. A side that was wiped out cannot win."""
        standing = [n for n in (0, 1) if n not in self.wiped_out and self.sides[n].lost <= self.sides[1 - n].lost]
        return standing[0] if len(standing) == 1 else None


class FightTracker(msgspec.Struct, array_like=True):
    """It is stored as it is. Its methods yield each `Fight` that has news."""

    scale: Scale = Scale()
    members: dict[SquadKey, tuple[str, ...]] = {}
    """The squads that have anyone alive, with the one that changed last at the end."""
    former: dict[str, tuple[SquadKey, float]] = {}
    """The squad that a unit has left, and when. That is never for the dead."""
    waiting: list[Roster | Blow] = []
    recent_kills: dict[tuple[str, float | str], float] = {}
    """Their times, by each of their `names`, to know a kill that is sent twice."""
    fights: dict[Pair, Fight] = {}
    forecasts: dict[Pair, Fight] = {}
    changing: set[SquadKey] = set()
    """The squads with a change that waits. A roster that equals their `members` undoes it, and so is news."""

    def add_roster(self, ts: float, squad: SquadKey, unit_ids: tuple[str, ...]) -> None:
        if unit_ids != self.members.get(squad) or squad in self.changing:
            self.waiting.append(Roster(ts, squad, unit_ids))
            self.changing.add(squad)

    def add_blow(self, blow: Blow) -> bool:
        """Return whether there was room for it."""
        if has_room := len(self.waiting) < (MAX_WAITING if blow.is_kill else MAX_WAITING // 2):
            self.waiting.append(blow)
        return has_room

    def in_play(self) -> set[SquadKey]:
        """Return the living squads, without those that are already known to go in the seconds that wait."""
        return self.members.keys() - {each.squad for each in self._rosters() if not each.unit_ids}

    def drop_silent(self, squad: SquadKey) -> None:
        """Count a squad that has stopped sending as gone. Nobody was seen to leave it, so its kills still count."""
        self.former |= dict.fromkeys(self.members.pop(squad), (squad, math.inf))

    def settle(self, second: int, locate: Locate, *, is_last: bool = False) -> Iterator[Fight]:
        """Apply what waits up to `second`. If that `is_last` of the round, apply all, and end every fight."""
        self.waiting.sort(key=attrgetter("ts", "rank"))
        count = len(self.waiting) if is_last else bisect_right(self.waiting, second, key=attrgetter("ts"))
        due, self.waiting = self.waiting[:count], self.waiting[count:]
        squad_of: dict[str, SquadKey] = {}
        for each in due:
            if isinstance(each, Roster):
                self._change_members(each)
                squad_of = {}
            elif not each.is_kill or self.recent_kills.keys().isdisjoint(each.names):
                squad_of = squad_of or {unit: squad for squad, units in self.members.items() for unit in units}
                yield from self._strike(each, squad_of, second, locate)
        for pair, fight in list(self.fights.items()):
            if is_last or second - fight.end_ts > QUIET_S or pair[0] not in self.members or pair[1] not in self.members:
                yield self._end(pair, second)
        for pair, forecast in list(self.forecasts.items()):
            if is_last or second >= forecast.ts + WITHIN_S:
                forecast.end_ts, forecast.came_true = float(second), forecast.kill_ts is not None
                yield self.forecasts.pop(pair)
        if due:
            self.recent_kills = {kill: ts for kill, ts in self.recent_kills.items() if second - ts < 2 * QUIET_S}
            self.changing = {each.squad for each in self._rosters() if each.unit_ids != self.members.get(each.squad)}
        if len(self.former) > MAX_FORMER:
            self.former = dict(list(self.former.items())[-MAX_FORMER:])

    def warn(self, second: int, places: dict[SquadKey, complex], probability: float) -> Iterator[Fight]:
        """Forecast a fight between two squads, unless they are in one or have a forecast that stands."""
        pair = pair_of(*places)
        if pair not in self.fights and pair not in self.forecasts and self.members.keys() >= places.keys():
            sides = [Side(*squad, list(self.members[squad])) for squad in pair]
            forecast = Fight(phase="likely", ts=float(second), sides=sides, opened=(float(second), second))
            forecast.probability, forecast.within_s = round(probability, 3), WITHIN_S
            forecast.add_place(*places.values())
            self.forecasts[pair] = forecast
            yield replace(forecast)

    def erase(self, unit_id: str) -> bool:
        """Forget a unit. Return whether it was known."""
        before = msgspec.msgpack.encode(self)
        self.former.pop(unit_id, None)
        self.recent_kills = {kill: ts for kill, ts in self.recent_kills.items() if kill[0] != unit_id}
        self.waiting = [w for w in self.waiting if isinstance(w, Roster) or unit_id not in (w.attacker, w.victim)]
        for roster in self._rosters():
            roster.unit_ids = _without(roster.unit_ids, unit_id)
        self.members = {squad: rest for squad, ids in self.members.items() if (rest := _without(ids, unit_id))}
        for side in (side for fight in (*self.fights.values(), *self.forecasts.values()) for side in fight.sides):
            side.members = list(_without(tuple(side.members), unit_id))
        return msgspec.msgpack.encode(self) != before

    def _rosters(self) -> list[Roster]:
        return [each for each in self.waiting if type(each) is Roster]

    def _change_members(self, roster: Roster) -> None:
        for unit in self.members.pop(roster.squad, ()):
            if unit not in roster.unit_ids:
                self.former[unit] = roster.squad, roster.ts
        if roster.unit_ids:
            self.members[roster.squad] = roster.unit_ids

    def _remove_member(self, squad: SquadKey, unit_id: str) -> None:
        self.members[squad] = _without(self.members.get(squad, ()), unit_id)
        if not self.members[squad]:
            del self.members[squad]

    def _squad_at(self, ts: float, unit: str, squad_of: dict[str, SquadKey]) -> SquadKey | None:
        former, left_ts = self.former.get(unit, (None, math.inf))
        if unit in squad_of and not ts < left_ts < math.inf:
            return squad_of[unit]
        return former if ts <= left_ts + UNLISTED_S else None

    def _strike(self, blow: Blow, squad_of: dict[str, SquadKey], second: int, locate: Locate) -> Iterator[Fight]:
        """Apply a hit or a kill. A fall or a team kill takes a life, and is in no fight."""
        by, on = self._squad_at(blow.ts, blow.attacker, squad_of), self._squad_at(blow.ts, blow.victim, squad_of)
        if on and blow.is_kill:
            self.recent_kills |= dict.fromkeys(blow.names, blow.ts)
            self.former[blow.victim] = on, math.inf
            self._remove_member(on, blow.victim)
        if not (by and on) or by[0] == on[0]:
            return
        pair = pair_of(by, on)
        if pair in self.fights and blow.ts - self.fights[pair].end_ts > QUIET_S:
            yield self._end(pair, second)
        is_first = pair not in self.fights
        fight = self._begin(pair, blow.ts, second) if is_first else self.fights[pair]
        fight.end_ts = max(blow.ts, fight.end_ts)
        for squad, unit in ((by, blow.attacker), (on, blow.victim)):
            known, present = fight.sides[pair.index(squad)].members, self.members.get(squad, ())
            if unit not in known or blow.is_kill:
                known += [each for each in dict.fromkeys((*present, unit)) if each not in known]
        if (is_first or blow.is_kill) and (target := locate(on, blow.victim, blow.ts)) is not None:
            source = locate(by, blow.attacker, blow.ts)
            fight.add_place(target if source is None else source, target)
            if blow.is_kill and source is not None:
                self.scale = self.scale.with_kill(abs(source - target))
        if blow.is_kill:
            self._count_kill(fight, pair.index(on), blow.ts)
        if is_first:
            yield replace(fight, sides=[Side(s.team, s.squad_id, [*s.members], s.lost) for s in fight.sides])

    def _begin(self, pair: Pair, ts: float, second: int) -> Fight:
        """A fight takes the id of its forecast, unless an earlier fight has."""
        opened = ts, second
        if (forecast := self.forecasts.get(pair)) and forecast.start_ts is None:
            opened, forecast.start_ts = forecast.opened, ts
        sides = [Side(*squad, []) for squad in pair]
        return self.fights.setdefault(pair, Fight(phase="began", ts=ts, sides=sides, opened=opened, start_ts=ts))

    def _count_kill(self, fight: Fight, loser: int, ts: float) -> None:
        fight.sides[loser].lost += 1
        if fight.kill_ts is None:
            fight.first_blood, fight.kill_ts = 1 - loser, ts
        if fight.pair[loser] not in self.members:
            fight.wiped_out.add(loser)
        forecast = self.forecasts.get(fight.pair)
        if forecast and forecast.kill_ts is None and forecast.ts < ts <= forecast.ts + WITHIN_S:
            forecast.kill_ts = ts

    def _end(self, pair: Pair, second: int) -> Fight:
        fight = self.fights.pop(pair)
        fight.phase, fight.ts, fight.winner = "ended", max(float(second), fight.end_ts), fight.choose_winner()
        return fight


def hash_id(id_: str | None) -> int:
    return NOBODY if id_ is None else crc32(id_.encode())


@lru_cache(maxsize=4096)
def hash_squad(squad: SquadKey) -> tuple[int, int]:
    """Return the numbers that a squad and its team have in arrays."""
    return hash_id(repr(squad)), hash_id(squad[0])


def pair_of(one: SquadKey, other: SquadKey) -> Pair:
    """Return two enemy squads in the order of a fight's sides."""
    return (one, other) if (one[0] or "") < (other[0] or "") else (other, one)


def _without(unit_ids: tuple[str, ...], unit_id: str) -> tuple[str, ...]:
    return tuple(each for each in unit_ids if each != unit_id)
