"""Live matches. Each is kept twice: as a checkpoint for the next worker, and as a view that is fresh but small."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from squadsense.alerts import SquadAlerts, UnitAlerts
from squadsense.events.history import Round
from squadsense.events.outgoing import AlertEvent, to_json
from squadsense.store.battles import BattleView
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction
from squadsense_models.formations.slots import Placement, Placements
from squadsense_models.ticks import Squad, Tick

log = logging.getLogger(__name__)

SquadKey = tuple[str | None, str]
"""A squad's team and id, which tell it from the others in its match."""

ROUNDS_REMEMBERED = 256
_HEADER = b"match"  # the field beside the squads', which are JSON arrays


class LiveSquad(msgspec.Struct, array_like=True, gc=False):
    """A squad as it stood after its latest tick, which reached a worker at the wall-clock time `heard`."""

    squad: Squad
    round: str | None
    ts: float
    unit_ids: tuple[str, ...]
    xz: bytes
    """Pairs of 64-bit floats."""
    confidence: float
    watch: SquadAlerts
    heard: float
    unsaved: bool = False
    order: str | None = None
    mirrored: bool = False
    strays: UnitAlerts | None = None
    second: float = -math.inf
    """Tactics have had a tick of the second that ends then."""
    confidences: float = 0.0
    ticks: int = 0
    """With the sum before it, this gives the mean confidence of its present spell."""

    def clear_alerts(self) -> list[AlertEvent]:
        return self.watch.clear(self.ts) + (self.strays.clear(self.ts) if self.strays else [])

    def latest_tick(self) -> Tick:
        return Tick(self.squad, self.ts, self.unit_ids, np.frombuffer(self.xz).reshape(-1, 2))

    def remove(self, unit_id: str) -> int:
        """Returns the index that the unit had."""
        index = self.unit_ids.index(unit_id)
        self.xz = np.delete(self.latest_tick().xz, index, axis=0).tobytes()
        self.unit_ids = self.unit_ids[:index] + self.unit_ids[index + 1 :]
        return index


class Rounds(msgspec.Struct, array_like=True):
    """A match's rounds, numbered as they began, and the last that is over for each squad.

    Squads report at different moments, so one may still send a tick of the old round after another has begun the new.
    """

    numbers: dict[str, int] = {}
    over: dict[SquadKey, int] = {}

    def is_new(self, round_: str) -> bool:
        return round_ not in self.numbers

    def is_over(self, round_: str, squad: SquadKey) -> bool:
        return self.numbers.get(round_, math.inf) <= self.over.get(squad, -1)

    def enter(self, round_: str, squad: SquadKey) -> None:
        number = self.numbers.setdefault(round_, max(self.numbers.values(), default=-1) + 1)
        self.over[squad] = number - 1
        if len(self.numbers) > ROUNDS_REMEMBERED:
            del self.numbers[next(iter(self.numbers))]

    def leave(self, round_: str, squad: SquadKey) -> None:
        self.over[squad] = self.numbers.get(round_, -1)


class Summary(msgspec.Struct, array_like=True):
    """What the archive will be told of a match. `rounds` are by name, which is empty where the ticks have none."""

    rounds: dict[str, Round] = {}
    teams: set[str] = set()
    mirrored: bool = False


@dataclass(slots=True)
class LiveMatch:
    began: float
    heard: float
    """When it last had a position, or a tick of a squad that has since gone."""
    rounds: Rounds = field(default_factory=Rounds)
    positions: bytes = b""
    groups: bytes = b""
    """The snapshots of the assembler and of the grouper, as last stored."""
    summary: Summary = field(default_factory=Summary)
    squads: dict[SquadKey, LiveSquad] = field(default_factory=dict)
    rewrite: bool = True
    """Whether Redis may hold something of the match that it no longer has."""
    unshown: bool = False
    in_format_1: bool = False
    named: set[str] = field(default_factory=set)
    """The units that this worker has noted as named in the match's feed."""

    def remove(self, live: LiveSquad) -> None:
        del self.squads[live.squad[1:]]
        self.heard, self.rewrite = max(self.heard, live.heard), True


class _Format1(msgspec.Struct, array_like=True):
    squad: Squad
    ts: float
    unit_ids: tuple[str, ...]
    xz: bytes
    confidence: float
    watch: SquadAlerts
    window: bytes


Windows = list[tuple[LiveSquad, bytes]]

_encode = msgspec.msgpack.Encoder().encode
_decode_view = msgspec.msgpack.Decoder(tuple[list[LiveSquad], tuple[bytes, bytes, bytes], BattleView | None]).decode


def save_match(write: Transaction, match_id: str, match: LiveMatch, window_of: Callable[[Squad], bytes]) -> None:
    """Store the squads that have changed, each with the model's snapshot of its window."""
    keys, fields = (
        write.keys,
        [_HEADER, _encode((match.began, match.heard, match.rounds, match.positions, match.groups, match.summary))],
    )
    if match.rewrite:
        write.add("DEL", keys.match(match_id), keys.squads_in_format_1(match_id))
        write.add("ZADD", keys.matches, match.began, match_id)
    for key, live in match.squads.items():
        if live.unsaved or match.rewrite:
            live.unsaved = False
            fields += to_json(key), _encode((live, window_of(live.squad)))
    write.add_each("HSET", keys.match(match_id), fields)
    match.unshown |= match.rewrite
    match.rewrite = match.in_format_1 = False


def save_views(
    write: Transaction,
    matches: Mapping[str, LiveMatch],
    place: Callable[[list[Squad]], Placements],
    battle_of: Callable[[str], BattleView | None],
) -> None:
    """Those that have changed. All their slots are worked out in one call."""
    unshown = {match_id: match for match_id, match in matches.items() if match.unshown}
    if not unshown:
        return
    placements, first = place([live.squad for match in unshown.values() for live in match.squads.values()]), 0
    for match_id, match in unshown.items():
        squads, match.unshown = list(match.squads.values()), False
        view = squads, placements.packed(first, first + len(squads)), battle_of(match_id)
        write.add("SET", write.keys.view(match_id), _encode(view))
        first += len(squads)


def drop_match(write: Transaction, match_id: str) -> None:
    keys = write.keys
    write.add("DEL", keys.match(match_id), keys.view(match_id), keys.squads_in_format_1(match_id))
    write.add("ZREM", keys.matches, match_id)


def live_matches(store: Store, limit: int | None = None) -> list[str]:
    """The newest first."""
    return [id_.decode() for id_ in store.redis.zrevrange(store.keys.matches, 0, limit - 1 if limit else -1)]


def read_squads(store: Store, match_ids: Sequence[str]) -> Iterator[LiveSquad]:
    """From the matches' views."""
    for view in filter(None, store.redis.mget(list(map(store.keys.view, match_ids))) if match_ids else []):
        yield from _decode_view(view)[0]


def read_view(store: Store, match_id: str) -> tuple[list[tuple[LiveSquad, Placement]], BattleView | None]:
    if not (view := store.redis.get(store.keys.view(match_id))):
        return [], None
    squads, packed, battle = _decode_view(view)
    placements = Placements.unpacked(*packed)
    return [(live, placements.one(n, list(live.unit_ids))) for n, live in enumerate(squads)], battle


def read_window(store: Store, squad: Squad) -> bytes | None:
    """The model's snapshot of a squad, from its last checkpoint."""
    stored = store.redis.hget(store.keys.match(squad.match_id), to_json(squad[1:]))
    return _decode_squad(stored)[1] if stored else None


def read_matches(store: Store, match_ids: Iterable[str], now: float) -> Iterator[tuple[str, LiveMatch, Windows]]:
    """From their checkpoints. A match that is damaged comes back empty, and starts afresh with its next tick."""
    match_ids, pipeline = list(match_ids), store.redis.pipeline(transaction=False)
    for match_id in match_ids:
        pipeline.hgetall(store.keys.match(match_id)).hvals(store.keys.squads_in_format_1(match_id))
    answers = pipeline.execute()
    for match_id, fields, older in zip(match_ids, answers[::2], answers[1::2], strict=True):
        try:
            match, windows = _decode_match(fields) if fields else _decode_format_1(older, now)
        except (KeyError, ValueError) as error:
            log.error("a damaged match starts afresh", extra={"match_id": match_id, "cause": repr(error)})
            match, windows = LiveMatch(now, now), []
        for live, _ in windows:
            live.watch.due = -math.inf  # the rules may have changed
            match.squads[live.squad[1:]] = live
        yield match_id, match, windows


def _decode_squad(stored: bytes) -> tuple[LiveSquad, bytes]:
    return msgspec.msgpack.decode(stored, type=tuple[LiveSquad, bytes])


def _decode_match(fields: dict[bytes, bytes]) -> tuple[LiveMatch, Windows]:
    header = msgspec.msgpack.decode(fields.pop(_HEADER), type=tuple[float, float, Rounds, bytes, bytes, Summary])
    return LiveMatch(*header, rewrite=False), list(map(_decode_squad, fields.values()))


def _decode_format_1(squads: list[bytes], now: float) -> tuple[LiveMatch, Windows]:
    windows = []
    for old in (msgspec.msgpack.decode(stored, type=_Format1) for stored in squads):
        live = LiveSquad(old.squad, None, old.ts, old.unit_ids, old.xz, old.confidence, old.watch, now)
        windows.append((live, old.window))
    return LiveMatch(now, now, in_format_1=True), windows
