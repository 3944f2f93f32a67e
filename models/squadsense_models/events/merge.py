"""Put the rows of tables in order, however they were sorted and split into files, and make ticks of them.

Each match's rows are sorted by time, within each run of its clock. Matches, results and faults keep their order. The
sort is SQLite's, which stays in memory for a small table and spills to the temporary folder for a large one.
"""

import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, get_args

import msgspec

from squadsense_models.errors import UserError
from squadsense_models.events.faults import EventError, Fault, Limits
from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, TickEvent, encode
from squadsense_models.records import MatchResult

Row = tuple[int, int, Event | Fault]
"""The number of a file, a line in it, and what was read there."""

_SAMPLE_ROWS, _PIPE_SAMPLE_S = 5_000, 2.0
_LOSSY_SHARE, _LOSSY_GAPS = 0.02, 10
_SAME_MOMENT_S = 1.0
_KINDS = (*get_args(Event), Fault)
_UNPACK = [msgspec.msgpack.Decoder(kind).decode for kind in _KINDS]
_pack = msgspec.msgpack.Encoder().encode

_SCHEMA = """
    CREATE TABLE rows (stretch, ts, mover, match, round, x, z, file, line, kind, packed);
    CREATE TABLE stretches (id INTEGER PRIMARY KEY, place, run)"""
_IF_SORTED_BY_TIME = """
    SELECT match, total(same_round * step), total(same_round AND same_ts), total(NOT same_round) FROM (
        SELECT match, round = lag(round) OVER track AS same_round, ts = lag(ts) OVER track AS same_ts,
            abs(x - lag(x) OVER track) + abs(z - lag(z) OVER track) AS step
        FROM rows WHERE match IS NOT NULL WINDOW track AS (PARTITION BY mover ORDER BY ts))
    GROUP BY match"""
_IN_ORDER = """
    SELECT file, line, kind, packed FROM rows LEFT JOIN stretches ON stretch = id
    ORDER BY coalesce(place, rows.rowid), run, ts, mover, rows.rowid"""


class _Stretch(NamedTuple):
    """Rows of a match that share a run of its clock. A `lap` is over when a player's rows go back in time."""

    round: str | None
    lap: int
    is_movement: bool = True


class _Place(NamedTuple):
    file: int
    stretch: _Stretch
    ts: float
    x: float
    z: float


@dataclass
class _Match:
    """What a match's rows show, in the order of the files. A mover is a player, or the squad of a tick."""

    first_row: int
    stretches: dict[_Stretch, int] = field(default_factory=dict)
    movers: dict[object, int] = field(default_factory=dict)
    places: dict[tuple[str | None, int], _Place] = field(default_factory=dict)
    """Where each mover last was in each round."""
    latest: _Place | None = None
    latest_combat: _Place | None = None
    newest: dict[_Stretch, float] = field(default_factory=dict)
    steps: int = 0
    steps_back: int = 0
    travelled: float = 0.0

    def move(self, file: int, round_: str | None, mover: int, ts: float, x: float, z: float) -> _Stretch:
        lap, latest = 0, self.latest
        if was := self.places.get((round_, mover)):
            lap = was.stretch.lap + (ts < was.ts)
            self.steps, self.steps_back = self.steps + 1, self.steps_back + (ts < was.ts)
            self.travelled += 0.0 if math.isnan(step := abs(x - was.x) + abs(z - was.z)) else step
        if latest and latest.stretch.round == round_ and abs(ts - latest.ts) <= _SAME_MOMENT_S:
            lap = max(lap, latest.stretch.lap)  # they may have missed a run
        self.latest = self.places[round_, mover] = _Place(file, stretch := _Stretch(round_, lap), ts, x, z)
        self.newest[stretch] = max(ts, self.newest.get(stretch, ts))
        return stretch

    def follow(self, file: int, event: CombatEvent | EndEvent) -> tuple[_Stretch, float]:
        """Place combat or an end with the movement that it follows in its file, or else by its own clock."""
        latest = self.latest if self.latest and self.latest.file == file else None
        if isinstance(event, EndEvent):
            if latest and event.round in (None, latest.stretch.round):
                return latest.stretch, self.newest[latest.stretch]
            return _Stretch(event.round, 2**31, is_movement=False), math.inf
        if latest and event.round in (None, latest.stretch.round) and abs(event.ts - latest.ts) <= 5 * _SAME_MOMENT_S:
            return latest.stretch, event.ts
        was = self.latest_combat
        goes_on = was and (was.file, was.stretch.round) == (file, event.round)
        lap = was.stretch.lap + (event.ts < was.ts - _SAME_MOMENT_S) if was and goes_on else 0
        self.latest_combat = _Place(file, _Stretch(event.round, lap, is_movement=False), event.ts, 0, 0)
        return self.latest_combat.stretch, event.ts

    def restarts(self, travelled: float, repeats: float) -> bool:
        """Tell a clock that starts again from rows out of order: sorted by time, its players would jump to and fro."""
        return 0 < self.steps_back <= self.steps / 4 and (travelled > 1.01 * self.travelled or repeats > self.steps / 4)

    def runs(self, *, by_lap: bool, by_round: bool) -> Iterator[tuple[int, int, int]]:
        """Yield each stretch's id, the match's place in the output, and the number of the stretch's run."""

        def run_of(stretch: _Stretch) -> tuple[str | None, int]:
            return stretch.round if by_round or by_lap else None, stretch.lap if by_lap else 0

        runs = list(dict.fromkeys(map(run_of, self.newest))) or [(None, 0)]
        if not by_lap and all(round_ and round_.isdecimal() for round_, _ in runs):
            runs.sort(key=lambda run: int(run[0] or 0))
        numbers = {run: number for number, run in enumerate(runs)}
        for stretch, id_ in self.stretches.items():
            fitting = [run_of(stretch)] if stretch.is_movement else [run for run in runs if run[0] == stretch.round]
            yield id_, self.first_row, numbers[(fitting or runs)[: stretch.lap + 1][-1]]


def sort_rows(rows: Iterable[Row], warn: Callable[[str], None]) -> Iterator[Row]:
    matches: dict[str, _Match] = {}
    by_player = _PlayerOrder()
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(_SCHEMA)
            database.executemany(f"INSERT INTO rows VALUES ({'?, ' * 10}?)", _spool(by_player.watch(rows), matches))
            is_doubtful = any(match.steps_back or len(match.newest) > 1 for match in matches.values())
            trials = {id_: trial for id_, *trial in database.execute(_IF_SORTED_BY_TIME)} if is_doubtful else {}
            runs = [(0, 2**62, 0)] if by_player.is_likely else []
            for match_id, match in matches.items():
                travelled, repeats, round_changes = trials.get(match_id, (0, 0, 0))
                if by_lap := match.restarts(travelled, repeats):
                    warn("The clock runs backwards or starts again, so each run is sorted apart. Give each a round.")
                runs += match.runs(by_lap=by_lap, by_round=round_changes > 1.5 * len(match.places))
            database.executemany("INSERT INTO stretches VALUES (?, ?, ?)", runs)
            for file, line, kind, packed in database.execute(_IN_ORDER):
                yield file, line, _UNPACK[kind](packed)
    except sqlite3.OperationalError as error:
        raise UserError(f"Cannot sort the rows ({error}); set TMPDIR to a folder with more room.") from None


def _spool(rows: Iterable[Row], matches: dict[str, _Match]) -> Iterator[tuple[Any, ...]]:
    """Yield the values of the table `rows`. A stretch or a mover is known by the number of its first row."""
    for number, (file, line, event) in enumerate(rows, 1):
        stored = file, line, _KINDS.index(type(event)), _pack(event)
        if isinstance(event, MatchResult | Fault):
            yield *((None, 0) if isinstance(event, Fault) else (0, event.ts)), 0, None, None, None, None, *stored
            continue
        match = matches.get(event.match_id) or matches.setdefault(event.match_id, _Match(number))
        if isinstance(event, CombatEvent | EndEvent):
            stretch, ts = match.follow(file, event)
            last = 2**62 + isinstance(event, EndEvent)
            yield match.stretches.setdefault(stretch, number), ts, last, None, None, None, None, *stored
            continue
        at = next(iter(event.units), None) if isinstance(event, TickEvent) else event
        x, z = (at.x, at.z) if at else (math.nan, math.nan)
        mover = match.movers.setdefault((event.team, getattr(event, "player_id", event.squad_id)), number)
        match.first_row = match.first_row if match.latest else number  # a file of kills may be named first
        stretch_id = match.stretches.setdefault(match.move(file, event.round, mover, event.ts, x, z), number)
        yield stretch_id, event.ts, mover, event.match_id, event.round or "", x, z, *stored


@dataclass
class _PlayerOrder:
    """Notices rows of one type that give each player's whole history in turn."""

    kind: type[MatchResult | PositionEvent] = MatchResult
    rows: int = 0
    continued: int = 0

    def watch(self, rows: Iterable[Row]) -> Iterator[Row]:
        last = None
        for row in rows:
            if isinstance(event := row[2], self.kind):
                self.continued += last is not None and last.player_id == event.player_id and last.ts < event.ts
                self.rows, last = self.rows + 1, event
            yield row

    @property
    def is_likely(self) -> bool:
        return self.continued >= max(4, self.rows // 3)


def make_ticks(rows: Iterator[Row], limits: Limits, warn: Callable[[str], None], *, pipe: bool) -> Iterator[Row]:
    """Make ticks of rows that share their times. Rows on each player's own clock are left as positions."""
    sample, by_player, start = list[Row](), _PlayerOrder(PositionEvent), None
    for row in by_player.watch(rows):
        sample.append(row)
        if isinstance(event := row[2], PositionEvent) and start is None:
            start = event.ts
        enough = start is None or abs(getattr(event, "ts", start) - start) > _PIPE_SAMPLE_S  # a pipe may be live
        if len(sample) == _SAMPLE_ROWS or (pipe and enough):
            break
    if pipe and by_player.is_likely:
        warn("The rows seem sorted by player, but a pipe is read as it comes. Name the file, or sort the rows by ts.")
    return chain(sample, rows) if _has_gaps(sample) else _gather_ticks(chain(sample, rows), limits)


def _has_gaps(sample: list[Row]) -> bool:
    """Return True if players often miss one of their squad's times, as with separate clocks or lost samples."""
    times: dict[tuple[str | None, ...], dict[float, int]] = {}
    last: dict[tuple[object, str], int] = {}
    gaps = 0
    for *_, event in sample:
        if isinstance(event, PositionEvent):
            squad = event.match_id, event.team, event.squad_id
            turns = times.setdefault(squad, {})
            turn = turns.setdefault(event.ts, len(turns))
            gaps += turn - last.get((squad, event.player_id), turn) > 1
            last[squad, event.player_id] = turn
    return gaps >= max(_LOSSY_GAPS, _LOSSY_SHARE * len(sample))


def _gather_ticks(rows: Iterable[Row], limits: Limits) -> Iterator[Row]:
    """Make a tick of each squad's rows. Squads may take turns within one `ts`, so this waits until `ts` changes."""
    squads: dict[tuple[str | None, ...], list[Any]] = {}
    others: list[Row] = []  # of the same time, which wait for the ticks that began before them
    now = None
    for row in rows:
        event, crowded = row[2], len(squads) + len(others) > _SAMPLE_ROWS
        if not isinstance(event, Fault) and (getattr(event, "ts", None) != now or crowded):
            yield from [_make_tick(members, limits) for members in squads.values()] + others
            squads, others, now = {}, [], getattr(event, "ts", None)
        if isinstance(event, PositionEvent):
            members = squads.setdefault((event.match_id, event.round, event.team, event.squad_id), [])
            if len(members) <= limits.units_per_squad:  # one too many is enough for the tick to be refused
                members.append(row)
        elif squads and not isinstance(event, Fault):
            others.append(row)
        else:
            yield row
    yield from [_make_tick(members, limits) for members in squads.values()] + others


def _make_tick(rows: list[tuple[int, int, PositionEvent]], limits: Limits) -> Row:
    file, line, first = rows[0]
    tick = first.tick_of([position.as_unit() for *_, position in rows])
    try:
        return file, line, tick.checked(limits)
    except EventError as error:
        return file, line, error.fault(encode(tick))
