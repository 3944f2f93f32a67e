"""Assemble ticks from positions that each player sends at their own moments, some of which are lost.

A squad's positions gather until one of its players reports a second time. That closes a tick, stamped with the
earliest time among them. Everyone else then has a position on either side of that time, and is placed between the two.
"""

import math
from collections.abc import Callable

import msgspec

from squadsense_models.events.faults import Fault, Limits, too_many_squads, too_many_units
from squadsense_models.events.schema import EndEvent, PositionEvent, TickEvent, Unit, encode
from squadsense_models.ticks import without_leader

SILENCE_S, SILENCE_INTERVALS = 2.0, 3.5
"""A player leaves the squad once they have been silent for this long, and for this many of their own intervals."""
_LONGEST_INTERVAL_S = 20.0
_EXTRAPOLATED_INTERVALS = 2.0
"""A lost position is extrapolated from the player's own velocity for this long, and then from the squad's."""
_RESTART_S = 60.0


class _Player(msgspec.Struct, array_like=True, gc=False):
    latest: PositionEvent
    before: PositionEvent | None = None
    reported: bool = True
    """Whether they have sent a position since the last tick."""
    far_behind: bool = False
    """Their last position was from long ago: a repeat, unless the next agrees that the clock has started again."""


class _Squad(msgspec.Struct, array_like=True):
    round: str | None
    players: dict[str, _Player]
    ts: float = -math.inf
    units: list[Unit] = []
    """The last tick's units. `ts` is its time."""
    round_before: str | None = None
    arrived: float = 0.0
    """The wall clock at its latest position, by which only idleness goes."""


_Match = dict[tuple[str | None, str | None], _Squad]
"""By team and id."""


class Assembler:
    """Gathers positions into ticks, which depend only on each squad's own positions and their order."""

    def __init__(self, limits: Limits, most_squads: int = 2**63) -> None:
        self._limits, self._most_squads = limits, most_squads
        self.matches: dict[str, _Match] = {}
        self._squads = 0

    def add(self, position: PositionEvent, now: float = 0.0) -> TickEvent | Fault | None:
        """Return the tick that this position closes, if any, or a fault if its player or squad is one too many."""
        match = self.matches.get(position.match_id)
        squad = match.get((position.team, position.squad_id)) if match else None
        if squad is None:
            return self._begin(position, now)
        if position.round != squad.round and position.round is not None:
            return None if position.round == squad.round_before else self._begin(position, now)
        squad.arrived = now
        player = squad.players.get(position.player_id)
        if player is None:
            if len(squad.players) >= self._limits.units_per_squad:
                return too_many_units(len(squad.players) + 1, self._limits).fault(encode(position))
            squad.players[position.player_id] = _Player(position)
            return None
        latest, tick = player.latest, None
        if position.ts > latest.ts:
            if player.reported:
                tick = _close_tick(squad, position.ts)
                squad.players[position.player_id] = player  # even if the tick found them silent
            player.before, player.reported = latest if latest.alive else None, True
        elif position.ts <= (player.before or latest).ts:
            was_far_behind, player.far_behind = player.far_behind, latest.ts - position.ts > _RESTART_S
            return self._begin(position, now) if was_far_behind and player.far_behind else None
        player.latest, player.far_behind = position, False
        if not position.alive and latest.alive and not any(other.latest.alive for other in squad.players.values()):
            squad.ts, tick = position.ts, position.tick_of([])  # nobody is left to close it later
        return tick

    def end(self, end: EndEvent) -> list[TickEvent]:
        """Forget the squads of a match or a round, and give the ticks that they were gathering."""
        ended = self._drop(end.match_id, lambda squad: end.round is None or squad.round in (None, end.round))
        return [tick for squad in ended if (tick := _close_tick(squad, math.inf))]

    def finish(self) -> list[TickEvent]:
        """Return the ticks that were still gathering, now that the input is over."""
        return [tick for match_id in list(self.matches) for tick in self.end(EndEvent(match_id))]

    def forget(self, match_id: str, idle_since: float = math.inf) -> bool:
        """Drop a match's squads, or only the idle ones. Return whether there were any."""
        return match_id in self.matches and bool(self._drop(match_id, lambda squad: squad.arrived < idle_since))

    def erase(self, match_id: str, player_id: str) -> bool:
        """Take a player out of a match, and return whether they were there."""
        led = False
        for squad in self.matches.get(match_id, {}).values():
            for player in squad.players.values():
                order, player.latest.order = player.latest.order, without_leader(player.latest.order, player_id)
                led |= order != player.latest.order
        return led | any([squad.players.pop(player_id, None) for squad in self.matches.get(match_id, {}).values()])  # noqa: C419

    def snapshot(self, match_id: str) -> bytes:
        return _encode(self.matches[match_id]) if match_id in self.matches else b""

    def restore(self, match_id: str, snapshot: bytes) -> None:
        """Carry on from a snapshot. Raise ValueError if it is damaged."""
        if snapshot:
            self.matches[match_id] = _decode(snapshot)
            self._squads += len(self.matches[match_id])

    def _begin(self, position: PositionEvent, now: float) -> TickEvent | Fault | None:
        key = position.team, position.squad_id
        old = (match := self.matches.get(position.match_id, {})).get(key)
        if old is None and (self._squads >= self._most_squads or len(match) >= self._limits.squads_per_match):
            return too_many_squads(self._most_squads, len(match), self._limits).fault(encode(position))
        self._squads += old is None
        players = {position.player_id: _Player(position)}
        squad = _Squad(position.round, players, round_before=old.round if old else None, arrived=now)
        self.matches.setdefault(position.match_id, {})[key] = squad
        return _close_tick(old, math.inf) if old else None

    def _drop(self, match_id: str, is_over: Callable[[_Squad], bool]) -> list[_Squad]:
        match = self.matches.get(match_id, {})
        dropped = [match.pop(key) for key in [key for key, squad in match.items() if is_over(squad)]]
        self._squads -= len(dropped)
        if not match:
            self.matches.pop(match_id, None)
        return dropped


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Match).decode


def _close_tick(squad: _Squad, now: float) -> TickEvent | None:
    """Make a tick of the positions that have gathered. `now` is the time of the one that closes it."""
    first, order, ts, last_ts = None, None, math.inf, squad.ts
    for player in squad.players.values():
        if player.reported:
            player.reported, latest = False, player.latest
            if last_ts < latest.ts:
                order = order or latest.order
                if latest.ts < ts:
                    first, ts = latest, latest.ts
    if first is None:
        return None
    squad.ts, squad.units = ts, _units_at(ts, now, squad)
    tick = first.tick_of(squad.units)
    tick.order = order
    return tick


def _units_at(ts: float, now: float, squad: _Squad) -> list[Unit]:
    units, missing = [], []
    for player in list(squad.players.values()):
        latest, before = player.latest, player.before
        x, z, silence = latest.x, latest.z, ts - latest.ts
        interval = now - ts if before is None else latest.ts - before.ts
        if silence > SILENCE_S and silence > SILENCE_INTERVALS * min(interval, _LONGEST_INTERVAL_S):
            del squad.players[latest.player_id]
            continue
        if before is not None and (share := silence / interval) <= _EXTRAPOLATED_INTERVALS:
            share = share if share > -1.0 else -1.0
            x, z = x + (x - before.x) * share, z + (z - before.z) * share
        elif silence > 0.0:
            missing.append(latest.player_id)
        elif latest.ts >= now:  # not here yet
            continue
        if latest.alive:
            unit = latest.as_unit()
            unit.x, unit.z = x, z
            units.append(unit)
    if missing:
        _move_with_squad(set(missing), units, {unit.id: unit for unit in squad.units})
    return units


def _move_with_squad(missing: set[str], units: list[Unit], were: dict[str, Unit]) -> None:
    """Move those who have not reported as far as the others have gone since the last tick."""
    pairs = [(unit, were[unit.id]) for unit in units if unit.id in were]
    steps = [(unit.x - was.x, unit.z - was.z) for unit, was in pairs if unit.id not in missing] or [(0.0, 0.0)]
    step_x, step_z = (sum(axis) / len(steps) for axis in zip(*steps, strict=True))
    for unit, was in pairs:
        if unit.id in missing:
            unit.x, unit.z = was.x + step_x, was.z + step_z
