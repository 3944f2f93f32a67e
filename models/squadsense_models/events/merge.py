"""Put the rows of tables in order, however they were sorted and split into files, and make ticks of them.

Each match's rows are sorted by time, within each run of its clock. Matches, results and faults keep their order. The
sort is SQLite's, which stays in memory for a small table and spills to the temporary folder for a large one.
"""

import math
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, pairwise
from typing import Any, get_args

import msgspec

from squadsense_models.errors import UserError
from squadsense_models.events.faults import EventError, Fault, Limits
from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, SquadEvent, TickEvent, encode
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
    CREATE TABLE rows (stretch, ts, mover, match, round, x, z, player, file, line, kind, packed);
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


class _Stretch(msgspec.Struct, frozen=True, gc=False):
    """Rows of a match that share a run of its clock. A `lap` is over when a player's rows go back in time."""

    round: str | None
    lap: int
    is_movement: bool = True


class _Place(msgspec.Struct, gc=False):
    file: int
    stretch: _Stretch
    ts: float
    x: float
    z: float


class _Match(msgspec.Struct):
    """What a match's rows show, in the order of the files. A mover is a player, or the squad of a tick."""

    first_row: int
    stretches: dict[_Stretch, int] = {}
    movers: dict[object, int] = {}
    places: dict[tuple[str | None, int], _Place] = {}
    """Where each mover last was in each round."""
    latest: _Place | None = None
    latest_combat: _Place | None = None
    newest: dict[_Stretch, float] = {}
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
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(_SCHEMA)
            database.executemany(f"INSERT INTO rows VALUES ({'?, ' * 11}?)", _spool(rows, matches))
            is_doubtful = any(match.steps_back or len(match.newest) > 1 for match in matches.values())
            trials = {id_: trial for id_, *trial in database.execute(_IF_SORTED_BY_TIME)} if is_doubtful else {}
            results = database.execute("SELECT player, ts FROM rows WHERE stretch = 0")
            runs = [(0, 2**62, 0)] if _is_by_player(results) else []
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
        stored = getattr(event, "player_id", None), file, line, _KINDS.index(type(event)), _pack(event)
        if isinstance(event, (MatchResult, Fault)):
            yield *((None, 0) if isinstance(event, Fault) else (0, event.ts)), 0, None, None, None, None, *stored
            continue
        match = matches.get(event.match_id) or matches.setdefault(event.match_id, _Match(number))
        if not isinstance(event, SquadEvent):
            stretch, ts = match.follow(file, event)
            last = 2**62 + isinstance(event, EndEvent)
            yield match.stretches.setdefault(stretch, number), ts, last, None, None, None, None, *stored
            continue
        at = next(iter(event.units), None) if isinstance(event, TickEvent) else event
        x, z = (at.x, at.z) if at else (math.nan, math.nan)
        mover = match.movers.setdefault((event.team, stored[0] or event.squad_id), number)
        match.first_row = match.first_row if match.latest else number  # a file of kills may be named first
        stretch_id = match.stretches.setdefault(match.move(file, event.round, mover, event.ts, x, z), number)
        yield stretch_id, event.ts, mover, event.match_id, event.round or "", x, z, *stored


def _is_by_player(rows: Iterable[tuple[str, float]]) -> bool:
    """Return True if rows of a player and a time give each player's whole history in turn."""
    goes_on = Counter(one[0] == other[0] and one[1] < other[1] for one, other in pairwise(rows))
    return goes_on[True] >= max(4, (goes_on.total() + 1) // 3)


def make_ticks(rows: Iterator[Row], limits: Limits, warn: Callable[[str], None], *, pipe: bool) -> Iterator[Row]:
    """Make ticks of rows that share their times. Rows on each player's own clock are left as positions."""
    sample, positions = list[Row](), list[PositionEvent]()
    for row in rows:
        sample.append(row)
        positions += [row[2]] if isinstance(row[2], PositionEvent) else []
        is_enough = not positions or abs(positions[-1].ts - positions[0].ts) > _PIPE_SAMPLE_S  # a pipe may be live
        if len(sample) == _SAMPLE_ROWS or (pipe and is_enough):
            break
    if pipe and _is_by_player((each.player_id, each.ts) for each in positions):
        warn("The rows seem sorted by player, but a pipe is read as it comes. Name the file, or sort the rows by ts.")
    if _count_gaps(positions) >= max(_LOSSY_GAPS, _LOSSY_SHARE * len(sample)):
        return chain(sample, rows)
    return _gather_ticks(chain(sample, rows), limits, PositionEvent if pipe else SquadEvent)


def _count_gaps(positions: list[PositionEvent]) -> int:
    """Count how often a player misses one of their squad's times, as with separate clocks or lost samples."""
    times: dict[object, dict[float, int]] = {}
    last: dict[object, int] = {}
    gaps = 0
    for each in positions:
        turns = times.setdefault(squad := (each.match_id, each.team, each.squad_id), {})
        turn = turns.setdefault(each.ts, len(turns))
        gaps += turn - last.get((squad, each.player_id), turn) > 1
        last[squad, each.player_id] = turn
    return gaps


def _gather_ticks(rows: Iterable[Row], limits: Limits, part: type[SquadEvent]) -> Iterator[Row]:
    """Make a tick of each squad's parts. Squads may take turns within one `ts`, so this waits until `ts` changes."""
    ticks: dict[object, TickEvent] = {}
    waiting: list[Row] = []
    now = None

    def finish() -> Iterator[Row]:
        for file, line, event in waiting:
            try:
                yield file, line, event.checked(limits) if isinstance(event, TickEvent) else event
            except EventError as error:
                yield file, line, error.fault(encode(event))  # type: ignore[arg-type]

    for file, line, event in rows:
        if not isinstance(event, Fault) and (getattr(event, "ts", None) != now or len(waiting) > _SAMPLE_ROWS):
            yield from finish()
            ticks, waiting, now = {}, [], getattr(event, "ts", None)
        if isinstance(event, part):
            tick = ticks.get(squad := (event.match_id, event.round, event.team, event.squad_id))
            units = event.units if isinstance(event, TickEvent) else [event.as_unit()]
            if tick is None or (isinstance(event, TickEvent) and {u.id for u in units} & {u.id for u in tick.units}):
                waiting.append((file, line, tick := event.tick_of([])))
                ticks[squad] = tick
            tick.order = tick.order or event.order
            tick.units += units if len(tick.units) <= limits.units_per_squad else []  # one too many is enough to refuse
        elif waiting and not isinstance(event, Fault):
            waiting.append((file, line, event))
        else:
            yield file, line, event
    yield from finish()
