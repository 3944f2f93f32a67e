"""From a table's rows, one for each unit, to ticks in time order."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from squadsense.events.faults import Fault, Refusal
from squadsense.events.limits import Limits
from squadsense.events.schema import CombatEvent, EndEvent, Event, PositionEvent, TickEvent, Unit
from squadsense_models.styles.result import MatchResult
from squadsense_models.tables import database, fetched

Entry = tuple[int, Event | Fault, bytes]
"""A row's line, what it was read as, and its text."""

_SAMPLE_ROWS = 5_000
_SAMPLE_OF_A_PIPE_S = 2.0
_KEPT_OF_A_ROW = 2**12
_LOSSY_SHARE, _LOSSY_GAPS = 0.02, 10


def arranged(entries: Iterator[Entry], limits: Limits, warn: Callable[[str], None], *, pipe: bool) -> Iterator[Entry]:
    """Rows that share their times become ticks. Those that do not stay positions, to be assembled as any others are."""
    sample = _sample(entries, pipe)
    entries = chain(sample, entries)
    if _is_by_player(sample) and pipe:
        warn("The rows seem sorted by player, but a pipe is read as it comes. Name the file, or sort the rows by ts.")
    elif _is_by_player(sample):
        entries = _in_time_order(entries, warn)
        sample = _sample(entries, pipe)
        entries = chain(sample, entries)
    return entries if _has_gaps(sample) else _gathered(entries, limits)


def _sample(entries: Iterator[Entry], pipe: bool) -> list[Entry]:
    """The first rows: as few of a pipe's as will do, because it may be live."""
    sample: list[Entry] = []
    start = None
    for entry in entries:
        sample.append(entry)
        if isinstance(event := entry[1], PositionEvent) and start is None:
            start = event.ts
        enough = start is None or abs(getattr(event, "ts", start) - start) > _SAMPLE_OF_A_PIPE_S
        if len(sample) == _SAMPLE_ROWS or (pipe and enough):
            break
    return sample


def _is_by_player(sample: list[Entry]) -> bool:
    rows = [event for _, event, _ in sample if isinstance(event, PositionEvent | MatchResult)]
    runs_on = sum(one.player_id == next_.player_id and one.ts != next_.ts for one, next_ in pairwise(rows))
    return runs_on >= max(4, len(rows) // 3)


def _has_gaps(sample: list[Entry]) -> bool:
    """Whether players often miss one of their squad's times and then come back: own clocks, or lost samples."""
    times: dict[tuple[str | None, ...], dict[float, int]] = {}
    last: dict[tuple[object, str], int] = {}
    gaps = 0
    for _, event, _ in sample:
        if isinstance(event, PositionEvent):
            squad = event.match_id, event.team, event.squad_id
            turns = times.setdefault(squad, {})
            turn = turns.setdefault(event.ts, len(turns))
            gaps += turn - last.get((squad, event.player_id), turn) > 1
            last[squad, event.player_id] = turn
    return gaps >= max(_LOSSY_GAPS, _LOSSY_SHARE * len(sample))


def _in_time_order(entries: Iterable[Entry], warn: Callable[[str], None]) -> Iterator[Entry]:
    """Sorts on disk. Each time that a player's clock goes back begins a lap, and laps are never mixed."""
    parts: dict[tuple[str, str | None], int] = {}
    latest: dict[tuple[int, str], float] = {}
    laps: Counter[tuple[int, str]] = Counter()
    with TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        with path.open("w") as spool:
            for line, event, original in entries:
                if isinstance(event, Fault):
                    yield line, event, original
                    continue
                part = lap = 0
                ts = getattr(event, "ts", math.inf)
                if not isinstance(event, MatchResult):
                    part = parts.setdefault((event.match_id, event.round), len(parts) + 1)
                if isinstance(event, PositionEvent | MatchResult):
                    player = part, event.player_id
                    if ts < latest.get(player, ts):
                        laps[player] += 1
                    latest[player], lap = ts, laps[player]
                kind = _SPOOLED.index(type(event))
                spool.write(f"{part},{lap},{ts!r},{line},{kind},{_pack((event, original[:_KEPT_OF_A_ROW])).hex()}\n")
        if laps:
            warn("A player's ts runs backwards or starts again, which sorting leaves as it is. Send a round with each.")
        columns = "{part: BIGINT, lap: BIGINT, ts: DOUBLE, line: BIGINT, kind: INTEGER, packed: VARCHAR}"
        rows = f"read_csv(?, auto_detect = false, header = false, columns = {columns})"
        query = f"SELECT line, kind, unhex(packed) FROM {rows} ORDER BY part, lap, ts, line"
        with database(folder) as connection:
            for line, kind, packed in fetched(connection.execute(query, [str(path)])):
                yield line, *_UNPACK[kind](packed)


_SPOOLED = (PositionEvent, TickEvent, MatchResult, CombatEvent, EndEvent)
_UNPACK = [msgspec.msgpack.Decoder(tuple[kind, bytes]).decode for kind in _SPOOLED]  # type: ignore[valid-type]
_pack = msgspec.msgpack.Encoder().encode


def _gathered(entries: Iterable[Entry], limits: Limits) -> Iterator[Entry]:
    """Squads may take turns within one `ts`, so their ticks are complete only when it changes."""
    squads: dict[tuple[str | None, ...], list[tuple[int, PositionEvent, bytes]]] = {}
    others: list[Entry] = []  # of the same time, which wait for the ticks that began before them
    now = None
    for line, event, original in entries:
        crowded = len(squads) + len(others) > _SAMPLE_ROWS
        if not isinstance(event, Fault) and (getattr(event, "ts", None) != now or crowded):
            yield from [_tick(rows, limits) for rows in squads.values()] + others
            squads, others, now = {}, [], getattr(event, "ts", None)
        if isinstance(event, PositionEvent):
            rows = squads.setdefault((event.match_id, event.round, event.team, event.squad_id), [])
            if len(rows) <= limits.units_per_squad:  # one too many is enough for the tick to be refused
                rows.append((line, event, original))
        elif squads and not isinstance(event, Fault):
            others.append((line, event, original))
        else:
            yield line, event, original
    yield from [_tick(rows, limits) for rows in squads.values()] + others


def _tick(rows: list[tuple[int, PositionEvent, bytes]], limits: Limits) -> Entry:
    line, first, _ = rows[0]
    units = [Unit(at.player_id, at.x, at.z, at.y, at.yaw, at.vehicle, at.alive) for _, at, _ in rows]
    try:
        return line, first.tick_of(units).checked(limits), b""
    except Refusal as refusal:
        return line, refusal.fault(b"\n".join(original for _, _, original in rows)), b""
