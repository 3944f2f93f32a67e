"""Put a match's positions and combat in time order, where they come late or in bunches.

Nothing waits until a position has come late. From then on an event waits until every player has reported past its
time, or for twice the lateness that has been seen, and never for more than `LONGEST_WAIT_S` of the match's time.
"""

import math
from heapq import heappop, heappush

import msgspec

from squadsense_models.events.schema import CombatEvent, PositionEvent
from squadsense_models.ticks import without_leader

LONGEST_WAIT_S = 30.0
QUIET_S = 6.0
"""By the wall clock: how long a lone player waits for the others' first uploads, and a backlog for its other parts."""
_LATE_S = 0.2
_LONGEST_STEP_S = 5.0
"""A player's time that is further ahead of their last is believed only once another follows."""
_FORGOTTEN_S = 60.0
_SET_BACK_S = 3.0
"""A clock that goes back a little must keep going for this long to be believed."""
_MOST_HELD, _MOST_SENDERS, _MOST_BEHIND = 50_000, 4096, 500

Timed = PositionEvent | CombatEvent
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
        if squad_ts - ts > _LATE_S:
            self.wait_s, self.late_at = max(self.wait_s, min(2 * (squad_ts - ts) + 1, LONGEST_WAIT_S)), self.newest
        self.began = min(self.began, ts)
        self._hold(position)
        return False

    def hold_combat(self, combat: CombatEvent, now: float) -> bool:
        """Hold combat if positions are being held, unless it is on some other clock. Return whether it was held."""
        if is_held := now < self.backlog_until or (self.wait_s > 0 and combat.ts < self.newest + 2 * LONGEST_WAIT_S):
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

    def erase(self, player_id: str) -> bool:
        """Forget a player's positions, and take their id out of other events. Return whether there was anything."""
        self.held.sort()  # so that it stays a heap, whatever is taken out
        before = msgspec.msgpack.encode(self)
        self.senders = {key: sender for key, sender in self.senders.items() if key[1] != player_id}
        self.held = [entry for entry in self.held if getattr(entry[2], "player_id", None) != player_id]
        for event in [*(entry[2] for entry in self.held), *self.take_behind()]:
            if isinstance(event, PositionEvent):
                event.order = without_leader(event.order, player_id)
            else:
                event.attacker, event.victim = (
                    None if id_ == player_id else id_ for id_ in (event.attacker, event.victim)
                )
        return msgspec.msgpack.encode(self) != before

    def _hold(self, event: Timed) -> None:
        self.count += 1
        heappush(self.held, (event.ts, self.count, event))

    def _safe_until(self, now: float) -> float:
        if now < self.backlog_until:
            return -math.inf
        if len(self.senders) == 1 and now < self.began_at + QUIET_S and self.newest < self.began + LONGEST_WAIT_S:
            return -math.inf  # this may be only the first of several uploads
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
