"""Assembles ticks from positions that each player sends at their own moments, some of which are lost.

A squad's positions gather until one of its players is heard from a second time. That closes a tick, stamped with the
earliest time among them. Everyone else then has a position on either side of that time, and is placed between the two.
"""

import math
from collections.abc import Iterable

import msgspec

from squadsense.events.clean_form import encode
from squadsense.events.faults import Fault
from squadsense.events.limits import Limits
from squadsense.events.schema import EndEvent, PositionEvent, TickEvent, Unit, too_many_units

SquadKey = tuple[str, str | None, str]

SILENCE_S, SILENCE_INTERVALS = 2.0, 3.5
"""A player leaves the squad once they have been silent for this long, and for this many of their own intervals."""
_LONGEST_INTERVAL_S = 20.0
_RECKONED_INTERVALS = 2.0
"""A lost position is reckoned from the player's own velocity for this long. After that they move with the squad."""
_RESTART_S = 60.0


class _Player(msgspec.Struct, array_like=True, gc=False):
    latest: PositionEvent
    before: PositionEvent | None
    x: float
    z: float
    """Where the last tick put them."""
    heard: bool = True
    """Since the last tick."""
    far_behind: bool = False
    """Their last position was from long ago: a repeat, unless the next agrees that the clock has started again."""


class _Squad(msgspec.Struct, array_like=True):
    round: str | None
    players: dict[str, _Player]
    ts: float = -math.inf
    """Of the last tick."""


class Assembler:
    """Its ticks depend on each squad's own positions and their order, and on nothing else."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.squads: dict[SquadKey, _Squad] = {}

    def add(self, position: PositionEvent) -> TickEvent | Fault | None:
        """The tick that this position closes, if any, or a fault if its player is one too many."""
        key = position.match_id, position.team, position.squad_id
        squad = self.squads.get(key)
        if squad is None or squad.round != position.round:
            return self._begin(key, position)
        player = squad.players.get(position.player_id)
        if player is None:
            if len(squad.players) >= self._limits.units_per_squad:
                return too_many_units(len(squad.players) + 1, self._limits).fault(encode(position))
            squad.players[position.player_id] = _Player(position, None, position.x, position.z)
            return None
        latest, tick = player.latest, None
        if position.ts > latest.ts:
            tick = _close(squad, position.ts) if player.heard else None
            player.before, player.heard = latest if latest.alive else None, True
            squad.players[position.player_id] = player  # even if the tick found them silent
        elif position.ts <= (player.before or latest).ts:
            was_far_behind, player.far_behind = player.far_behind, latest.ts - position.ts > _RESTART_S
            return self._begin(key, position) if was_far_behind and player.far_behind else None
        player.latest, player.far_behind = position, False
        if not position.alive and latest.alive and not any(other.latest.alive for other in squad.players.values()):
            squad.ts, tick = position.ts, position.tick_of([])  # nobody is left to close it later
        return tick

    def finish(self, keys: Iterable[SquadKey]) -> list[TickEvent]:
        """Forget these squads, and give the ticks that they were gathering."""
        squads = [self.squads.pop(key) for key in keys if key in self.squads]
        return [tick for squad in squads if (tick := _close(squad, math.inf))]

    def ended_by(self, end: EndEvent) -> list[SquadKey]:
        return [
            key for key, squad in self.squads.items() if key[0] == end.match_id and end.round in (None, squad.round)
        ]

    def snapshot(self, key: SquadKey) -> bytes | None:
        return _encode(self.squads[key]) if key in self.squads else None

    def restore(self, key: SquadKey, data: bytes) -> None:
        """Raises ValueError if the snapshot is damaged."""
        self.squads[key] = _decode(data)

    def _begin(self, key: SquadKey, position: PositionEvent) -> TickEvent | None:
        last = self.finish([key])
        self.squads[key] = _Squad(position.round, {position.player_id: _Player(position, None, position.x, position.z)})
        return last[0] if last else None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Squad).decode


def _close(squad: _Squad, now: float) -> TickEvent | None:
    """`now` is the time of the position that closes the tick."""
    first, order = None, None
    for player in squad.players.values():
        if player.heard and squad.ts < player.latest.ts:
            order = order or player.latest.order
            if first is None or player.latest.ts < first.ts:
                first = player.latest
        player.heard = False
    if first is None:
        return None
    squad.ts = first.ts
    tick = first.tick_of(_units_at(first.ts, now, squad.players))
    tick.order = order
    return tick


def _units_at(ts: float, now: float, players: dict[str, _Player]) -> list[Unit]:
    units, carried = [], []
    moved_x = moved_z = 0.0
    for player in list(players.values()):
        latest, before = player.latest, player.before
        silence, interval = ts - latest.ts, latest.ts - before.ts if before else now - ts
        if silence > SILENCE_S and silence > SILENCE_INTERVALS * min(interval, _LONGEST_INTERVAL_S):
            del players[latest.player_id]
            continue
        if not latest.alive or (before is None and latest.ts >= now):  # gone, or not here yet
            continue
        unit = Unit(latest.player_id, latest.x, latest.z, latest.y, latest.yaw, latest.vehicle)
        units.append(unit)
        if silence > (_RECKONED_INTERVALS * interval if before else 0):
            carried.append((player, unit))
            continue
        if before and silence:
            share = silence / interval if silence > -interval else -1.0
            unit.x += (latest.x - before.x) * share
            unit.z += (latest.z - before.z) * share
        moved_x, moved_z = moved_x + unit.x - player.x, moved_z + unit.z - player.z
        player.x, player.z = unit.x, unit.z
    placed = max(len(units) - len(carried), 1)
    for player, unit in carried:
        unit.x, unit.z = player.x, player.z = player.x + moved_x / placed, player.z + moved_z / placed
    return units
