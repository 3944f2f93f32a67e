"""Assemble ticks from positions that each player sends at their own moments, some of which are lost.

A squad's positions gather until one of its players reports a second time. That closes a tick, stamped with the
earliest time among them. Everyone else then has a position on either side of that time, and is placed between the two.

Before that, `Reorderer` puts a match's positions and combat in time order. Once each player has sent two, nothing
waits until a position has come late. From then on an event waits until every player has reported past its time, or
for twice the lateness that has been seen, and never for more than `LONGEST_WAIT_S` of the match's time.
"""

import math
from collections.abc import Callable
from heapq import heappop, heappush

import msgspec

from squadsense_models.events.faults import Fault, Limits, too_many_squads, too_many_units
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent, Unit, encode
from squadsense_models.ticks import without_leader

SILENCE_S, SILENCE_INTERVALS = 2.0, 3.5
"""A player leaves the squad once they have been silent for this long, and for this many of their own intervals."""
_LONGEST_INTERVAL_S = 20.0
_EXTRAPOLATED_INTERVALS = 2.0
"""A lost position is extrapolated from the player's own velocity for this long, and then from the squad's."""
STRAGGLER_S = 5.0
"""What comes of a round that is over, within this long of its last moment, is late and not the round played again."""
_BACKLOG_S = 2.0
LONGEST_WAIT_S = 30.0
QUIET_S = 6.0
"""By the wall clock: how long a match waits for its players' first uploads, and a backlog for its other parts."""
_LATE_S = 0.2
_LONGEST_STEP_S = 5.0
"""A player's time that is further ahead of their last is believed only once another follows."""
_FORGOTTEN_S = 60.0
_SET_BACK_S = 3.0
"""A clock that goes back a little must keep going for this long to be believed."""
_MOST_HELD, _MOST_SENDERS, _MOST_BEHIND = 50_000, 4096, 500

Timed = PositionEvent | CombatEvent
Assembled = TickEvent | CombatEvent | Fault
SquadKey = tuple[str | None, str | None]


class _Sender(msgspec.Struct, array_like=True):
    """One player's clock. `ts` is their latest time, and `before` the one before, which no stray `ts` can spoil."""

    ts: float = -math.inf
    before: float = -math.inf
    alive: bool = True
    offset: float = 0.0
    """What brings their times to the match's clock, once their own has started again."""
    marks: bytearray = msgspec.field(default_factory=lambda: bytearray(64))
    """A hash of their first position in each recent second, which tells a repeat from a clock that was set back."""
    behind: list[PositionEvent] = []
    behind_since: float = 0.0


class Reorderer(msgspec.Struct, array_like=True):
    """The events of one round of a match that wait for earlier ones."""

    round: str | None = None
    wait_s: float = 0.0
    senders: dict[tuple[SquadKey, str], _Sender] = {}
    held: list[tuple[float, int, Timed]] = []
    count: int = 0
    squad_times: dict[SquadKey, float] = {}
    began: float = math.inf
    newest: float = -math.inf
    late_at: float = -math.inf
    began_at: float = -math.inf
    """By the wall clock, as are the next two."""
    arrived: float = 0.0
    backlog_until: float = -math.inf
    slack_s: float = 0.0
    """How far a player's positions may overtake their own."""

    def add(self, position: PositionEvent) -> bool:
        """Hold a position. Return True if its squad's clock has started again."""
        squad = position.team, position.squad_id
        if (sender := self.senders.get((squad, position.player_id))) is None:
            if len(self.senders) >= _MOST_SENDERS:
                self.senders, self.squad_times = {}, {}
            sender = self.senders[squad, position.player_id] = _Sender()
        if sender.offset and abs(position.ts - self.newest) > abs(position.ts + sender.offset - self.newest):
            position = msgspec.structs.replace(position, ts=position.ts + sender.offset)
        ts, squad_ts = position.ts, self.squad_times.get(squad, -math.inf)
        late_s = (self.newest if squad_ts == -math.inf and self.newest < ts + LONGEST_WAIT_S else squad_ts) - ts
        if 0 <= sender.ts - ts <= _SET_BACK_S:
            if not self.wait_s:  # most likely sent again, which is no reason to begin waiting
                self._hold(position)
                return False
            self.slack_s = max(self.slack_s, min(2 * (sender.ts - ts), _SET_BACK_S))
        else:
            if ts <= sender.before:
                return self._add_behind(sender, position)
            if ts > sender.ts and ts // 1 != sender.ts // 1:
                sender.marks[math.floor(ts) % 64] = _mark(position)
            sender.before = sender.ts if ts > sender.ts else sender.before
            sender.ts, sender.alive, sender.behind = ts, position.alive, []
            if (believed := ts if ts - sender.before <= _LONGEST_STEP_S else sender.before) > squad_ts:
                self.squad_times[squad], self.newest = believed, max(self.newest, believed)
        if late_s > _LATE_S:  # for its squad, or for the match if the squad is new
            self.wait_s, self.late_at = max(self.wait_s, min(2 * late_s + 1, LONGEST_WAIT_S)), self.newest
        self.began = min(self.began, ts)
        self._hold(position)
        return False

    def hold_combat(self, combat: CombatEvent, now: float) -> bool:
        """Hold combat if positions are being held, unless it is on some other clock. Return whether it was held."""
        is_behind_others = bool(self.wait_s or self.held) and combat.ts < self.newest + 2 * LONGEST_WAIT_S
        if is_held := now < self.backlog_until or is_behind_others:
            self._hold(combat)
        return is_held

    def release(self, now: float) -> list[Timed]:
        """Return the events that need wait no longer. With an infinite `now`, that is all."""
        until, events = self._safe_until(now), []
        while self.held and (self.held[0][0] <= until or len(self.held) > _MOST_HELD):
            events.append(heappop(self.held)[2])
        return events

    def take_behind(self) -> list[PositionEvent]:
        """Return the positions so far on a clock that has started again."""
        return sorted((each for sender in self.senders.values() for each in sender.behind), key=lambda each: each.ts)

    def erase(self, player_id: str) -> None:
        """Forget a player's positions, and take their id out of other events."""
        self.senders = {key: sender for key, sender in self.senders.items() if key[1] != player_id}
        self.held = [entry for entry in self.held if getattr(entry[2], "player_id", None) != player_id]
        for event in [*(entry[2] for entry in self.held), *self.take_behind()]:
            if isinstance(event, PositionEvent):
                event.order = without_leader(event.order, player_id)
            else:
                event.attacker = None if event.attacker == player_id else event.attacker
                event.victim = None if event.victim == player_id else event.victim

    def _hold(self, event: Timed) -> None:
        self.count += 1
        heappush(self.held, (event.ts, self.count, event))

    def _safe_until(self, now: float) -> float:
        if now < self.backlog_until:
            return -math.inf
        is_alone = len(self.senders) == 1
        if now < self.began_at + QUIET_S and self.newest < self.began + (LONGEST_WAIT_S if is_alone else QUIET_S):
            if is_alone or self.wait_s or any(each.before == -math.inf for each in self.senders.values()):
                return -math.inf  # these may be only the first of several uploads
            self.began_at = -math.inf
        if self.newest > max(self.late_at, self.began) + _FORGOTTEN_S + self.wait_s:
            self.wait_s = self.slack_s = 0.0
        if not self.wait_s or now > self.arrived + self.wait_s:
            return math.inf
        given_up = self.newest - self.wait_s
        if given_up < self.began:  # some players may not have been heard from yet
            return given_up
        awaited = (each.ts for each in self.senders.values() if each.alive and each.ts > given_up)
        return max(given_up, min(awaited, default=math.inf) - self.slack_s)

    def _add_behind(self, sender: _Sender, position: PositionEvent) -> bool:
        """Drop a repeat. Otherwise keep the position until it is clear whose clock has started again."""
        if sender.marks[math.floor(position.ts) % 64] == _mark(position):
            sender.behind = []
            return False
        squad = [each for (key, _), each in self.senders.items() if key == (position.team, position.squad_id)]
        squad_ts = max(each.ts for each in squad)
        if not sender.behind or position.ts <= sender.behind[-1].ts or len(sender.behind) == _MOST_BEHIND:
            sender.behind, sender.behind_since = [], squad_ts
        sender.behind.append(position)
        first = sender.behind[0].ts
        if position.ts - first < (_SET_BACK_S if sender.ts - first <= _FORGOTTEN_S else 1e-9):
            return False
        present = [each for each in squad if each.alive and each.ts > squad_ts - LONGEST_WAIT_S]
        if 2 * sum(bool(each.behind) for each in present) > len(present):
            return True
        if squad_ts >= sender.behind_since + 1:  # the others go on
            sender.offset += sender.behind_since - first
            for each in sender.behind:
                self.add(msgspec.structs.replace(each, ts=each.ts + sender.behind_since - first))
        return False


def _mark(position: PositionEvent) -> int:
    return hash((position.ts, position.x, position.z)) % 255 + 1


class _Player(msgspec.Struct, array_like=True, gc=False):
    latest: PositionEvent
    before: PositionEvent | None = None
    reported: bool = True
    """Whether they have sent a position since the last tick."""


class _Squad(msgspec.Struct, array_like=True):
    round: str | None
    players: dict[str, _Player]
    ts: float = -math.inf
    units: list[Unit] = []
    """The last tick's units. `ts` is its time."""
    round_before: str | None = None
    arrived: float = 0.0
    """The wall clock at its latest position, by which only idleness goes."""
    ts_before: float = 0.0
    """The time of its last tick in `round_before`."""


class _Match(msgspec.Struct, array_like=True):
    squads: dict[SquadKey, _Squad]
    queue: Reorderer
    left_round: tuple[str | None, float] = (None, 0.0)
    """The round before the queue's, and the time at which it was left."""


class Assembler:
    """Gathers positions into ticks. Combat passes through it too, so as to stay in step with them."""

    def __init__(self, limits: Limits, most_squads: int = 2**63) -> None:
        self._limits, self._most_squads = limits, most_squads
        self.matches: dict[str, _Match] = {}
        self._squads = 0

    def add(self, event: Timed, now: float = 0.0, sent_at: float | None = None) -> list[Assembled]:
        """Return the ticks and combat that are now due, and a fault for each player or squad that is one too many.

        `now` is the wall clock. `sent_at` is when a position reached Kafka, if its match's are on several partitions.
        """
        match = self.matches.get(event.match_id)
        if isinstance(event, CombatEvent):
            return [] if match and match.queue.hold_combat(event, now) else [event]
        if match is None or (event.team, event.squad_id) not in match.squads:
            if fault := self._begin(event, now):
                return [fault]
            match = self.matches[event.match_id]
        made: list[Assembled] = []
        if event.round not in (None, match.queue.round):
            if event.round == match.left_round[0] and abs(event.ts - match.left_round[1]) < LONGEST_WAIT_S:
                return self._assemble([event], now)
            match.left_round = match.queue.round, match.queue.newest
            made = self._restart(match, event.round, now)
        match.queue.arrived = now
        if sent_at is not None and (now > sent_at + _BACKLOG_S or not match.queue.senders):
            match.queue.backlog_until = now + QUIET_S / 2
        if match.queue.add(event):
            behind = match.queue.take_behind()
            made += self._restart(match, match.queue.round, now)
            for position in {(each.team, each.squad_id): each for each in reversed(behind)}.values():
                made += filter(None, [self._begin(position, now)])
            for position in behind:
                match.queue.add(position)
        return made + self.release(event.match_id, now)

    def release(self, match_id: str, now: float) -> list[Assembled]:
        """Return what need wait no longer, by the wall clock `now`."""
        match = self.matches.get(match_id)
        return self._assemble(match.queue.release(now), match.queue.arrived) if match else []

    def is_waiting_alone(self, match_id: str) -> bool:
        """Return whether a match has had only one player, whose positions wait for the others' first uploads."""
        match = self.matches.get(match_id)
        return bool(match and len(match.queue.senders) == 1 and match.queue.held and match.queue.began_at > -math.inf)

    def stop_waiting_alone(self, match_id: str, now: float = 0.0) -> list[Assembled]:
        """Call this if the others come as whole ticks, which never wait. Return what the lone player has sent."""
        if not self.is_waiting_alone(match_id):
            return []
        self.matches[match_id].queue.began_at = -math.inf
        return self.release(match_id, now)

    def end(self, end: EndEvent) -> list[Assembled]:
        """Forget the squads of a match or a round, and give what they were gathering."""
        made = self.release(end.match_id, math.inf)
        ended = self._drop(end.match_id, lambda squad: end.round is None or squad.round in (None, end.round))
        return made + [tick for squad in ended if (tick := _close_tick(squad, math.inf))]

    def finish(self) -> list[Assembled]:
        """Return what was still gathering, now that the input is over."""
        return [item for match_id in list(self.matches) for item in self.end(EndEvent(match_id))]

    def forget(self, match_id: str, idle_since: float = math.inf) -> bool:
        """Drop a match's squads, or only the idle ones. Return whether there were any."""
        return match_id in self.matches and bool(self._drop(match_id, lambda squad: squad.arrived < idle_since))

    def erase(self, match_id: str, player_id: str) -> bool:
        """Take a player out of a match, and return whether they were there."""
        if (match := self.matches.get(match_id)) is None:
            return False
        match.queue.held.sort()  # so that it stays a heap, whatever is taken out
        before = _encode(match)
        match.queue.erase(player_id)
        for squad in match.squads.values():
            squad.players.pop(player_id, None)
            squad.units = [unit for unit in squad.units if unit.id != player_id]
            for position in (each for one in squad.players.values() for each in (one.latest, one.before) if each):
                position.order = without_leader(position.order, player_id)
        return _encode(match) != before

    def snapshot(self, match_id: str) -> bytes:
        return _encode(self.matches[match_id]) if match_id in self.matches else b""

    def restore(self, match_id: str, snapshot: bytes) -> None:
        """Carry on from a snapshot. Raise ValueError if it is damaged."""
        if snapshot:
            stored = _decode(snapshot)
            self.matches[match_id] = stored if isinstance(stored, _Match) else _Match(stored, Reorderer())
            self._squads += len(self.matches[match_id].squads)

    def _restart(self, match: _Match, round_: str | None, now: float) -> list[Assembled]:
        old, made = match.queue, self._assemble(match.queue.release(math.inf), now)
        match.queue = Reorderer(round_, old.wait_s, arrived=now, backlog_until=old.backlog_until)
        return made

    def _assemble(self, events: list[Timed], now: float) -> list[Assembled]:
        made = [each if isinstance(each, CombatEvent) else self._gather(each, now) for each in events]
        return list(filter(None, made))

    def _gather(self, position: PositionEvent, now: float) -> TickEvent | Fault | None:
        """Return the tick that this position closes, if any."""
        squad = self.matches[position.match_id].squads.get((position.team, position.squad_id))
        if squad is None:
            return self._begin(position, now)
        if position.round != squad.round and position.round is not None:
            is_straggler = position.round == squad.round_before and abs(position.ts - squad.ts_before) < STRAGGLER_S
            return None if is_straggler else self._begin(position, now)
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
            return None
        player.latest = position
        if not position.alive and latest.alive and not any(other.latest.alive for other in squad.players.values()):
            squad.ts, tick = position.ts, position.tick_of([])  # nobody is left to close it later
        return tick

    def _begin(self, position: PositionEvent, now: float) -> TickEvent | Fault | None:
        key, match = (position.team, position.squad_id), self.matches.get(position.match_id)
        old, others = (match.squads.get(key), len(match.squads)) if match else (None, 0)
        if old is None and (self._squads >= self._most_squads or others >= self._limits.squads_per_match):
            return too_many_squads(self._most_squads, others, self._limits).fault(encode(position))
        self._squads += old is None
        match = match or self.matches.setdefault(position.match_id, _Match({}, Reorderer(position.round, began_at=now)))
        squad = match.squads[key] = _Squad(position.round, {position.player_id: _Player(position)}, arrived=now)
        if old is None:
            return None
        tick = _close_tick(old, math.inf)
        squad.round_before, squad.ts_before = old.round, old.ts
        return tick

    def _drop(self, match_id: str, is_over: Callable[[_Squad], bool]) -> list[_Squad]:
        squads = self.matches[match_id].squads if match_id in self.matches else {}
        dropped = [squads.pop(key) for key in [key for key, squad in squads.items() if is_over(squad)]]
        self._squads -= len(dropped)
        if not squads:
            self.matches.pop(match_id, None)
        return dropped


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Match | dict[SquadKey, _Squad]).decode  # a stored match may have only its squads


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
