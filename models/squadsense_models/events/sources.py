"""From a table's rows, one for each unit, to ticks in time order.

The events of a file or a table. A file's layout is told from its first lines, not its name: a pipe has none.
"""

import io
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from enum import Enum, auto
from itertools import chain, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from squadsense_models.errors import UserError
from squadsense_models.events.csv_rows import DAY_NUMBER, Habits, Header, Row, Rows, rows_under
from squadsense_models.events.faults import EventError, Fault, Limits
from squadsense_models.events.files import File, Lines, whole_lines
from squadsense_models.events.json_events import OPENS_ARRAY, Decoder, across_lines, decode_object, runs_on, split
from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, TickEvent, Unit
from squadsense_models.records import MatchResult
from squadsense_models.tables import Table, TableError, database, fetched, headings_of, json_rows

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
    except EventError as refusal:
        return line, refusal.fault(b"\n".join(original for _, _, original in rows)), b""


Runs = Iterator[tuple[int, Sequence[Event | Fault]]]
"""Events that come one to a line, each run with the number of its first line."""

_LINES_ABOVE_A_HEADER = 50


class Json(Enum):
    LINES = auto()
    ARRAY = auto()
    PRETTY_OBJECTS = auto()


def _lines_of(pieces: Iterator[bytes], seen: list[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        seen.append(piece)
        yield from io.BytesIO(piece)


class Source:
    """One file or table. `categorical` are the extras that are names, and `warn` takes each doubt's text."""

    def __init__(self, name: str, decoder: Decoder, categorical: Sequence[str], warn: Callable[[str], None]) -> None:
        self._name, self._decoder, self._categorical, self._warn = name, decoder, categorical, warn
        self._columns, self._limits = decoder.columns, decoder.limits

    def file(self, file: File) -> Runs:
        if file.is_parquet():
            yield from self.table(file.path)
            return
        with closing(file.pieces()) as opened:
            seen: list[bytes] = []
            layout = self._layout(_lines_of(opened, seen))
            pieces, longest = chain(seen, opened), self._limits.body_bytes
            if isinstance(layout, Header):
                yield from self._spreadsheet(file, layout, pieces)
            elif layout is Json.LINES:
                yield from self._json(whole_lines(pieces, longest))
            else:
                yield from self._json(across_lines(pieces, longest, in_an_array=layout is Json.ARRAY))
        if file.damage:
            yield file.damage[0], file.damage[1:]

    def table(self, table: Table) -> Runs:
        """Parquet, a DataFrame or dicts. A row's line is its place, from 1."""

        def rows() -> Rows:
            for line, text in enumerate(json_rows(table), 1):
                try:
                    yield Row(line, self._columns.fields_of(decode_object(text, self._limits)), text)
                except EventError as refusal:
                    yield line, refusal.fault(text)

        try:
            if (headings := headings_of(table)) is None:
                yield from self._rows(rows(), pipe=not isinstance(table, Sequence))
                return
            self._check(Header.of(headings, self._columns))
            dated = any(isinstance(row, Row) and type(row.fields.get("ts")) is str for row in islice(rows(), 1))
            yield from self._rows(Habits(rows(), rows).settled() if dated else rows(), pipe=False)
        except TableError as error:
            raise UserError(f"Cannot read {self._name}: {error}") from error

    def _layout(self, lines: Iterator[bytes]) -> Json | Header:
        filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        headers = []
        for number, line in islice(filled, _LINES_ABOVE_A_HEADER):
            text = line.strip()
            if OPENS_ARRAY.match(text):
                return Json.LINES if line.endswith((b"}]\n", b"[]\n")) else Json.ARRAY
            if text.startswith(b"{"):
                pretty = not text.endswith(b"}") and runs_on(line, next(filled, (0, b""))[1])
                return Json.PRETTY_OBJECTS if pretty else Json.LINES
            headers.append(Header.read(number, line, self._columns))
            if not headers[-1].lacks:
                return headers[-1]
        return max(headers, key=Header.likelihood) if headers else Json.LINES

    def _json(self, runs: Iterator[Lines]) -> Runs:
        """Each run is whole lines, or else one event however it is laid out."""
        checked = False
        for first, run in runs:
            if isinstance(run, Fault):
                yield first, (run,)
                continue
            lines = run.count(b"\n") if run.endswith(b"\n") else 0
            if lines and run.startswith(b"{") and len(events := self._decoder.clean(run) or ()) == lines:
                yield first, events
                continue
            for number, line in enumerate(map(bytes.strip, io.BytesIO(run)) if lines else [run.strip()], first):
                for text in split(line) if line.startswith(b"[") else filter(None, [line]):
                    checked = checked or self._check_first(text)
                    for event in self._decoder.any(text):
                        yield number, (event,)

    def _check_first(self, text: bytes | Fault) -> bool:
        """JSON has no header, so its first event stands in for one, and only for the fields that it must have.

        A tick that has those already is let be: it may be in the same command as a file of results with other names.
        """
        with suppress(EventError):
            first = decode_object(text, self._limits) if isinstance(text, bytes) else {}
            fields = self._columns.fields_of(first)
            if "units" in fields:
                self._columns.require(first, {"match_id", "squad_id", "ts"} - fields.keys(), self._name)
            elif "match_id" in fields and not fields.keys() & {"type", "x", "position"}:
                self._columns.require(first, {"player_id", "ts", "score"}, self._name)
            if "score" in fields:
                for doubt in self._columns.doubts_of_results(first, self._name):
                    self._warn(doubt)
            return bool(first)
        return False

    def _check(self, header: Header) -> None:
        header.check(self._columns, self._name)
        for doubt in self._columns.doubts_of_results(dict.fromkeys(header.headings), self._name):
            self._warn(doubt)

    def _spreadsheet(self, file: File, header: Header, pieces: Iterator[bytes]) -> Runs:
        def rows(pieces: Iterator[bytes]) -> Rows:
            lines = whole_lines(pieces, self._limits.body_bytes)
            return rows_under(lines, header, self._columns, self._categorical)

        self._check(header)
        again = None if file.is_pipe else lambda: rows(File(file.path).pieces())
        table = Habits(rows(pieces), again, semicolons=header.delimiter == ";").settled()
        first = list(islice(table, 1))
        for fields in [row.fields for row in first if isinstance(row, Row) and "score" in row.fields]:
            if DAY_NUMBER.fullmatch(str(fields["ts"])):
                fix = "If it is a spreadsheet's day number, format the column as a date."
                self._warn(f"{self._name} has ts {fields['ts']}, read as seconds. {fix}")
        return self._rows(chain(first, table), pipe=file.is_pipe)

    def _rows(self, rows: Rows, *, pipe: bool) -> Runs:
        for line, event, _ in arranged(map(self._entry, rows), self._limits, self._warn, pipe=pipe):
            yield line, (event,)

    def _entry(self, row: Row | tuple[int, Fault]) -> Entry:
        if not isinstance(row, Row):
            return *row, b""
        try:
            return row.line, self._decoder.spelling.event(row.fields, a_row=True), row.original
        except EventError as refusal:
            return row.line, refusal.fault(row.original), b""
