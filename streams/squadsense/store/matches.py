"""Live matches in Redis: each one's checkpoint, and a fresher view of those that someone is watching.

A reader who finds no view asks for one, and the match's worker writes it with its next batch. If that is slow to come,
the reader answers from the checkpoint. A view lasts `WATCH_S`, and its readers ask again before that runs out.
"""

import logging
import math
import time
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from redis import OutOfMemoryError, ReadOnlyError

from squadsense.alerts import SquadAlerts, UnitAlerts
from squadsense.events.outputs import SlotTime, to_json
from squadsense.store.battles import BattleView, read_battles, view_of
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction
from squadsense_models.events.assembler import STRAGGLER_S
from squadsense_models.formations.slots import PLACED_SQUAD, PLACED_UNIT, Placement, Placements
from squadsense_models.formations.tracking import RESTART_JUMP_S
from squadsense_models.records import Slot
from squadsense_models.ticks import Squad, Tick

log = logging.getLogger(__name__)

WATCH_S = 30
NO_EXPIRY = -1
"""The TTL of a view that a worker of version 0.1 keeps up unasked."""
FIRST_VIEW_S, POLL_S = 0.15, 0.01
ROUNDS_REMEMBERED = GONE_REMEMBERED = 256
MOST_TIMED = 2048
"""A spell times about this many units in their slots, so that ever new ids cannot make it grow without end."""
AFTERMATH_S = 15.0
"""How long a game may go on sending ticks of a round after its end."""

SquadKey = tuple[str | None, str]
"""A squad's team and id, which tell it from the others in its match."""

Stance = tuple[int | None, int | None, bool]
"""A squad's ranks and files, and whether it is moving."""

_HEADER = b"match"  # the field beside the squads', whose names are JSON arrays


class SlotTimer(msgspec.Struct, array_like=True):
    """Times a squad's members in their slots, in whole milliseconds so that a restart changes no sum."""

    at_ms: int = 0
    is_out: dict[str, bool] = {}
    """For each member who is being timed."""
    times: dict[str, SlotTime] = {}

    def advance(self, ts: float, slots: Iterable[Slot] = ()) -> None:
        """Count the time up to `ts`, and go on with those who have these slots."""
        elapsed = max((at_ms := round(1000 * ts)) - self.at_ms, 0)
        for unit_id, is_out in self.is_out.items():
            spent = self.times.setdefault(unit_id, SlotTime(unit_id))
            spent.ordered_ms += elapsed
            spent.in_slot_ms += 0 if is_out else elapsed
        has_room = len(self.times) < MOST_TIMED
        self.at_ms, self.is_out = at_ms, {slot.id: slot.out for slot in slots if has_room or slot.id in self.times}

    def stop(self, ts: float) -> list[SlotTime]:
        self.advance(ts)
        return [self.times.pop(unit_id) for unit_id in sorted(self.times)]

    def erase(self, unit_id: str) -> bool:
        """Forget a unit, and return whether it had any time."""
        self.is_out.pop(unit_id, None)
        return self.times.pop(unit_id, None) is not None


class StoredSquad(msgspec.Struct, array_like=True, gc=False):
    """A squad after its latest tick, which reached a worker at the wall-clock time `arrived`."""

    squad: Squad
    round: str | None
    ts: float
    unit_ids: tuple[str, ...]
    xz: bytes
    """Pairs of 64-bit floats."""
    confidence: float
    alerts: SquadAlerts
    arrived: float
    reserved: bool = False
    """Unused, but the fields are stored by their order."""
    order: str | None = None
    mirrored: bool = False
    unit_alerts: UnitAlerts | None = None
    sampled_second: float = -math.inf
    confidence_sum: float = 0.0
    spell_ticks: int = 0
    slots: tuple[bytes, bytes] | None = None
    """From `Placements.packed`, so that a reader needs no model."""
    interval_s: float = 5.0
    stance: Stance = (None, None, False)
    """As of the tick that began its spell."""
    slot_timer: SlotTimer | None = None

    def latest_tick(self) -> Tick:
        return Tick(self.squad, self.ts, self.unit_ids, np.frombuffer(self.xz).reshape(-1, 2))

    def placement(self) -> Placement:
        members = list(self.unit_ids)
        return (
            Placements.unpacked(*self.slots).one(0, members) if self.slots else Placement(members, [], None, None, [])
        )


class RoundSpan(msgspec.Struct, array_like=True):
    """A round's first tick and its last moment, and the latest run of ticks that have come since it was over."""

    opener: SquadKey
    start: float
    checksum: int
    stop: float
    late_since: float = -math.inf
    late_ts: float = -math.inf
    is_resent: bool = False

    def is_played_again(self, tick: Tick) -> bool:
        """Tell a round that is restored or played again from its stragglers, and from its ticks sent again."""
        if tick.squad[1:] == self.opener and tick.ts <= self.start:
            self.is_resent = zlib.crc32(tick.xz.tobytes()) == self.checksum
            if not self.is_resent:
                return True
        follows, is_past = abs(tick.ts - self.late_ts) <= STRAGGLER_S, tick.ts > self.stop + STRAGGLER_S
        self.late_since, self.late_ts = self.late_since if follows else tick.ts, tick.ts
        return (is_past and not follows) or (
            tick.ts > self.late_since + AFTERMATH_S and (is_past or not self.is_resent)
        )


class Ledger(msgspec.Struct, array_like=True):
    """What a match remembers beyond its live squads: first its rounds, and the last that is over for each squad.

    Squads report at different moments, so one may still send a tick of the old round after another has begun the new.
    """

    numbers: dict[str, int] = {}
    """The rounds, numbered as they began."""
    over: dict[SquadKey, int] = {}
    spans: dict[str, RoundSpan] = {}
    names: dict[str, str] = {}
    """What to call each unit that has been given a name."""
    gone: dict[SquadKey, tuple[str | None, float]] = {}
    """The round and the time at which each squad ended during play, unless it has come back."""

    def is_new(self, round_: str) -> bool:
        return round_ not in self.numbers

    def is_over(self, round_: str, tick: Tick) -> bool:
        """Return whether the round is over for the tick's squad. A round that is played again becomes a new one."""
        if self.numbers.get(round_, math.inf) > self.over.get(tick.squad[1:], -1):
            return False
        if round_ in self.spans and self.spans[round_].is_played_again(tick):
            self.numbers[f"{round_}\n"] = self.numbers.pop(round_)  # its number stays taken, under a name that is no id
            del self.spans[round_]
        return round_ in self.numbers

    def name_for_ids(self, round_: str | None) -> str | None:
        """Return a name that differs each time that the round is played, since its clock may repeat itself."""
        return f"{round_}\n{self.numbers.get(round_ or '')}" if f"{round_}\n" in self.numbers else round_

    def enter(self, round_: str, tick: Tick) -> None:
        number = self.numbers.setdefault(round_, max(self.numbers.values(), default=-1) + 1)
        self.over[tick.squad[1:]] = number - 1
        self.spans.setdefault(round_, RoundSpan(tick.squad[1:], tick.ts, zlib.crc32(tick.xz.tobytes()), tick.ts))
        if len(self.numbers) > ROUNDS_REMEMBERED:
            self.spans.pop(oldest := next(iter(self.numbers)), None)
            del self.numbers[oldest]

    def leave(self, round_: str, squad: Squad) -> None:
        self.over[squad[1:]] = self.numbers.get(round_, -1)

    def note_last_tick(self, round_: str | None, ts: float) -> None:
        if span := self.spans.get(round_ or ""):
            span.stop = max(span.stop, ts)

    def note_gone(self, squad: Squad, round_: str | None, ts: float) -> None:
        self.gone[squad[1:]] = round_, ts
        if len(self.gone) > GONE_REMEMBERED:
            del self.gone[next(iter(self.gone))]

    def is_late(self, tick: Tick) -> bool:
        """Return whether a tick is from before its squad was gone, or of a round that is over for it."""
        if tick.round is not None and self.is_over(tick.round, tick):
            return True
        last_round, gone_ts = self.gone.get(tick.squad[1:], (None, -math.inf))
        is_same_round = tick.round is None or (tick.round == last_round and not self.is_new(tick.round))
        return is_same_round and 0 <= gone_ts - tick.ts <= RESTART_JUMP_S


class MatchHeader(msgspec.Struct, array_like=True):
    """All of a match's checkpoint but its squads. The times are by the wall clock.

    Format 2 has just these six fields. New ones go in the ledger, where a release that does not know them skips them.
    """

    began: float
    last_active: float
    """When it last had a position, combat, or a tick of a squad that has since gone."""
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    assembler: bytes = b""
    grouper: bytes = b""
    reserved: Any = ()
    """Unused, but the fields are stored by their order."""


class MatchView(NamedTuple):
    squads: list[StoredSquad]
    battle: BattleView | None


SquadCheckpoint = tuple[StoredSquad, bytes]
"""A squad, and the model's snapshot of it."""

_encode = msgspec.msgpack.Encoder().encode
_decode_header = msgspec.msgpack.Decoder(MatchHeader).decode
_decode_squad = msgspec.msgpack.Decoder(SquadCheckpoint).decode
_decode_stored_view = msgspec.msgpack.Decoder(
    tuple[list[StoredSquad], tuple[bytes, bytes, bytes] | None, BattleView | None]
).decode


def save_match(
    write: Transaction, match_id: str, header: MatchHeader, squads: Iterable[SquadCheckpoint], *, replace: bool
) -> None:
    """Store some of a match's squads. With `replace`, they are all that it has."""
    keys, fields = write.keys, [_HEADER, _encode(header)]
    if replace:
        write.add("DEL", keys.match(match_id))
        write.add("ZADD", keys.matches, header.began, match_id)
    for checkpoint in squads:
        fields += to_json(checkpoint[0].squad[1:]), _encode(checkpoint)
    write.add_each("HSET", keys.match(match_id), fields)


def drop_match(write: Transaction, match_id: str) -> None:
    keys = write.keys
    write.add("DEL", keys.match(match_id), keys.view(match_id))
    write.add("ZREM", keys.matches, match_id)
    write.add("SREM", keys.view_requests, match_id)


def live_matches(store: Store, limit: int | None = None) -> list[str]:
    """Return the live matches' ids, the newest first."""
    return [id_.decode() for id_ in store.redis.zrevrange(store.keys.matches, 0, limit - 1 if limit else -1)]


def read_matches(
    store: Store, match_ids: Sequence[str], now: float
) -> Iterator[tuple[str, MatchHeader, list[SquadCheckpoint]]]:
    """Yield matches' checkpoints. One that is damaged comes back empty, and starts afresh with its next tick."""
    pipeline = store.redis.pipeline(transaction=False)
    for match_id in match_ids:
        pipeline.hgetall(store.keys.match(match_id))
    for match_id, fields in zip(match_ids, pipeline.execute(), strict=True):
        try:
            header = _decode_header(fields.pop(_HEADER)) if fields else MatchHeader(now, now)
            squads = list(map(_decode_squad, fields.values()))
        except (KeyError, ValueError) as error:
            log.error("a damaged match starts afresh", extra={"match_id": match_id, "cause": repr(error)})
            header, squads = MatchHeader(now, now), []
        yield match_id, header, squads


def read_names(store: Store, match_id: str) -> dict[str, str]:
    stored = store.redis.hget(store.keys.match(match_id), _HEADER)
    return _decode_header(stored).ledger.names if stored else {}


def read_model_snapshot(store: Store, squad: Squad) -> bytes | None:
    stored = store.redis.hget(store.keys.match(squad.match_id), to_json(squad[1:]))
    return _decode_squad(stored)[1] if stored else None


def read_view(store: Store, match_id: str) -> MatchView:
    """Return a match as it stands now, and have its worker keep it fresh."""
    redis, key = store.redis, store.keys.view(match_id)
    pipeline = redis.pipeline(transaction=False).get(key).ttl(key).exists(store.keys.match(match_id))
    stored, seconds_left, is_live = pipeline.execute()
    has_asked = is_live and NO_EXPIRY != seconds_left < WATCH_S / 2 and _request_view(store, match_id)
    deadline = time.monotonic() + FIRST_VIEW_S * has_asked
    while not stored and time.monotonic() < deadline:
        time.sleep(POLL_S)
        stored = redis.get(key)
    return _decode_view(stored) if stored else _view_of_checkpoint(store, match_id)


def _decode_view(stored: bytes) -> MatchView:
    """Version 0.1 stored the slots of all the squads together, between the two parts."""
    squads, all_slots, battle = _decode_stored_view(stored)
    if all_slots:
        starts = np.frombuffer(all_slots[2], np.int64)
        placed = np.frombuffer(all_slots[0], PLACED_SQUAD), np.frombuffer(all_slots[1], PLACED_UNIT), starts - starts[0]
        for squad, slots in zip(squads, Placements(*placed).packed(), strict=True):
            squad.slots = slots
    return MatchView(squads, battle)


def _request_view(store: Store, match_id: str) -> bool:
    """Return False if an earlier request is still unanswered, since then there is no use in waiting."""
    try:
        return bool(store.redis.sadd(store.keys.view_requests, match_id))
    except (OutOfMemoryError, ReadOnlyError):  # the worker cannot write either
        return False


def _view_of_checkpoint(store: Store, match_id: str) -> MatchView:
    [(_, _, squads)] = read_matches(store, [match_id], 0.0)
    return MatchView([squad for squad, _ in squads], view_of(dict(read_battles(store, [match_id])).get(match_id)))


def take_view_requests(write: Transaction, match_ids: Container[str]) -> list[str]:
    """Return those of these matches whose views have been asked for, and mark them as answered."""
    requests = write.store.redis.smembers(write.keys.view_requests)
    taken = [match_id for request in requests if (match_id := request.decode()) in match_ids]
    write.add_each("SREM", write.keys.view_requests, taken)
    return taken


def save_view(write: Transaction, match_id: str, view: MatchView, *, renew: bool) -> None:
    """With `renew`, the view lasts `WATCH_S` from now. Otherwise it only replaces one that has not run out."""
    expiry = ("EX", WATCH_S) if renew else ("XX", "KEEPTTL")
    write.add("SET", write.keys.view(match_id), _encode((view.squads, None, view.battle)), *expiry)


def drop_views(store: Store, match_ids: Sequence[str]) -> None:
    """Delete views that nobody is keeping fresh, so that their readers ask again."""
    if match_ids:
        store.redis.delete(*map(store.keys.view, match_ids))
