"""The events of a file or a table. A file's layout is told from its first lines, since a pipe has no name."""

import io
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from enum import Enum, auto
from itertools import chain, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import numpy as np

from squadsense_models.events.faults import EventError, Fault, Limits
from squadsense_models.events.files import (
    DAY_NUMBER,
    File,
    Header,
    LocaleResolver,
    NumberedText,
    Row,
    Rows,
    read_rows,
    whole_lines,
)
from squadsense_models.events.json_events import (
    OPENS_ARRAY,
    Decoder,
    decode_object,
    is_pretty_printed,
    may_be_tick,
    scan_events,
    split_events,
)
from squadsense_models.events.normalize import Fields
from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, TickEvent, Unit
from squadsense_models.records import MatchResult
from squadsense_models.tables import Table, TableError, database, fetch_rows, headings_of, json_rows
from squadsense_models.ticks import TickBatch

_BLOCK_BYTES = 2**18
_LINES_ABOVE_A_HEADER = 50

ParseTicks = Callable[[Sequence[bytes]], tuple[TickBatch, Sequence[int]]]
"""A quicker parser for clean ticks. It returns those that it can read, and how many came from each text."""


class Run(NamedTuple):
    """Events from consecutive lines, one to a line. Each None stands for the next tick of `ticks`."""

    first_line: int
    events: Sequence[Event | Fault | None]
    ticks: TickBatch | None = None


class _JsonLayout(Enum):
    LINES = auto()
    ARRAY = auto()
    PRETTY_OBJECTS = auto()


class Source:
    """Reads one file or table.

    Args:
        name: What messages call it.
        decoder: Has the options and the limits.
        categorical: The extras that are names, however much they look like numbers.
        warn: Is called with the text of each warning.
    """

    def __init__(self, name: str, decoder: Decoder, categorical: Sequence[str], warn: Callable[[str], None]) -> None:
        self._name, self._decoder, self._categorical, self._warn = name, decoder, categorical, warn
        self._columns, self._limits = decoder.columns, decoder.limits
        self._first_event_checked = False

    def read_file(self, file: File, parse_ticks: ParseTicks | None = None) -> Iterator[Run]:
        if file.is_parquet():
            yield from self.read_table(file.path)
            return
        with closing(file.chunks()) as opened:
            seen: list[bytes] = []
            layout = self._find_layout(_lines_of(opened, seen))
            chunks, longest = chain(seen, opened), self._limits.body_bytes
            if isinstance(layout, Header):
                yield from self._read_csv(file, layout, chunks)
            elif layout is _JsonLayout.LINES:
                blocks = whole_lines(_join_tick_chunks(chunks) if parse_ticks and not file.is_pipe else chunks, longest)
                yield from self._read_json_lines(blocks, parse_ticks)
            else:
                for line, text in scan_events(chunks, longest, in_an_array=layout is _JsonLayout.ARRAY):
                    yield from self._read_json(line, text)
        if file.damage:
            line, fault = file.damage
            yield Run(line, [fault])

    def read_table(self, table: Table) -> Iterator[Run]:
        """Read Parquet, a DataFrame or dicts. A row's line is its place, from 1."""

        def rows() -> Rows:
            for line, text in enumerate(json_rows(table), 1):
                try:
                    yield Row(line, self._columns.fields_of(decode_object(text, self._limits)), text)
                except EventError as error:
                    yield line, error.fault(text)

        try:
            if (headings := headings_of(table)) is None:
                yield from self._read_rows(rows(), pipe=not isinstance(table, Sequence | Mapping))
                return
            self._check_header(Header.of(headings, self._columns))
            dated = any(isinstance(row, Row) and type(row.fields.get("ts")) is str for row in islice(rows(), 1))
            yield from self._read_rows(LocaleResolver(rows(), rows).resolve() if dated else rows(), pipe=False)
        except TableError as error:
            raise TableError(f"Cannot read {self._name}: {error}") from error

    def _find_layout(self, lines: Iterator[bytes]) -> _JsonLayout | Header:
        filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        headers = []
        for number, line in islice(filled, _LINES_ABOVE_A_HEADER):
            text = line.strip()
            if OPENS_ARRAY.match(text):
                return _JsonLayout.LINES if line.endswith((b"}]\n", b"[]\n")) else _JsonLayout.ARRAY
            if text.startswith(b"{"):
                pretty = not text.endswith(b"}") and is_pretty_printed(line, next(filled, (0, b""))[1])
                return _JsonLayout.PRETTY_OBJECTS if pretty else _JsonLayout.LINES
            headers.append(Header.read(number, line, self._columns))
            if not headers[-1].missing_fields:
                return headers[-1]
        return max(headers, key=Header.likelihood) if headers else _JsonLayout.LINES

    def _read_json_lines(self, blocks: Iterator[NumberedText], parse_ticks: ParseTicks | None) -> Iterator[Run]:
        for first, block in blocks:
            if isinstance(block, Fault):
                yield Run(first, [block])
                continue
            if not self._first_event_checked:
                self._check_first_event(chain.from_iterable(map(_events_on_line, io.BytesIO(block))))
            yield from self._read_block(first, block, parse_ticks)

    def _read_block(self, first: int, block: bytes, parse_ticks: ParseTicks | None) -> Iterator[Run]:
        """Read whole lines in the quickest way that fits them. Every way gives the same events."""
        lines = block.removesuffix(b"\n").split(b"\n")
        decoder, has_ticks = self._decoder, b'"units"' in block
        if parse_ticks and has_ticks and len(block) <= decoder.longest_as_is and all(lines):
            ticks, counts = parse_ticks([line if may_be_tick(line) else b"" for line in lines])
            others = iter(decoder.decode_each([line for line, count in zip(lines, counts, strict=True) if not count]))
            return self._split_runs(first, [None if count else next(others) for count in counts], ticks)
        may_be_mixed = has_ticks and b'"type"' in block
        if block[:1] == b"{" and not may_be_mixed and len(events := decoder.decode_clean(block) or ()) == len(lines):
            return iter([Run(first, events)])
        return self._split_runs(first, decoder.decode_each(lines), None)

    def _split_runs(self, first: int, decoded: Sequence[Any], ticks: TickBatch | None) -> Iterator[Run]:
        """Yield the runs between the lines that are still bytes, and read those lines one at a time."""
        odd = [n for n, item in enumerate(decoded) if type(item) is bytes]
        if not odd:
            yield Run(first, decoded, ticks)
            return
        taken = 0
        for before, end in pairwise([-1, *odd, len(decoded)]):
            if events := decoded[before + 1 : end]:
                count = events.count(None) if ticks else 0
                yield Run(first + before + 1, events, ticks.take(np.arange(taken, taken + count)) if ticks else None)
                taken += count
            if end < len(decoded):
                yield from self._read_json(first + end, decoded[end])

    def _read_json(self, line: int, text: bytes | Fault) -> Iterator[Run]:
        for each in [text] if isinstance(text, Fault) else _events_on_line(text):
            if not self._first_event_checked:
                self._check_first_event([each])
            for event in self._decoder.decode_any(each):
                yield Run(line, [event])

    def _check_first_event(self, texts: Iterable[bytes | Fault]) -> None:
        """Check `--column` against the first object, since JSON has no header, but only for its required fields.

        A tick that already has those is left alone: the same command may name a file of results with other keys.
        """
        for text in texts:
            with suppress(EventError):
                if isinstance(text, Fault) or not (first := decode_object(text, self._limits)):
                    continue
                self._first_event_checked, fields = True, self._columns.fields_of(first)
                if "units" in fields:
                    self._columns.require(first, {"match_id", "squad_id", "ts"} - fields.keys(), self._name)
                elif "match_id" in fields and not fields.keys() & {"type", "x", "position"}:
                    self._columns.require(first, {"player_id", "ts", "score"}, self._name)
                if "score" in fields:
                    self._warn_of_result_keys(first)
                return

    def _check_header(self, header: Header) -> None:
        header.check(self._columns, self._name)
        self._warn_of_result_keys(dict.fromkeys(header.headings))

    def _warn_of_result_keys(self, record: Fields) -> None:
        for warning in self._columns.result_key_warnings(record, self._name):
            self._warn(warning)

    def _read_csv(self, file: File, header: Header, chunks: Iterator[bytes]) -> Iterator[Run]:
        def rows(chunks: Iterator[bytes]) -> Rows:
            return read_rows(whole_lines(chunks, self._limits.body_bytes), header, self._columns, self._categorical)

        self._check_header(header)
        reread = None if file.is_pipe else lambda: rows(File(file.path).chunks())
        table = LocaleResolver(rows(chunks), reread, semicolons=header.delimiter == ";").resolve()
        first = list(islice(table, 1))
        for fields in [row.fields for row in first if isinstance(row, Row) and "score" in row.fields]:
            if DAY_NUMBER.fullmatch(str(fields["ts"])):
                fix = "If it is a spreadsheet's day number, format the column as a date."
                self._warn(f"{self._name} has ts {fields['ts']}, read as seconds. {fix}")
        return self._read_rows(chain(first, table), pipe=file.is_pipe)

    def _read_rows(self, rows: Rows, *, pipe: bool) -> Iterator[Run]:
        for line, event, _ in _arrange_rows(map(self._read_row, rows), self._limits, self._warn, pipe=pipe):
            yield Run(line, [event])

    def _read_row(self, row: Row | tuple[int, Fault]) -> "_Entry":
        if not isinstance(row, Row):
            return *row, b""
        try:
            return row.line, self._decoder.normalizer.to_event(row.fields, is_row=True), row.original
        except EventError as error:
            return row.line, error.fault(row.original), b""


def _lines_of(chunks: Iterator[bytes], seen: list[bytes]) -> Iterator[bytes]:
    """Yield the lines of the chunks, and keep in `seen` each chunk that is used up."""
    for chunk in chunks:
        seen.append(chunk)
        yield from io.BytesIO(chunk)


def _join_tick_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Join chunks that hold ticks, since each batch has a fixed cost. Other events are quicker in small chunks."""
    block = b""
    for chunk in chunks:
        if block and (len(block) >= _BLOCK_BYTES or not chunk.endswith(b"\n") or b'"units"' not in chunk):
            yield block
            block = b""
        block += chunk
    if block:
        yield block


def _events_on_line(line: bytes) -> Iterable[bytes | Fault]:
    text = line.strip()
    return split_events(text) if text.startswith(b"[") else filter(None, [text])


# A table has a row for each unit, in any order. What follows turns those rows into ticks in time order.

_Entry = tuple[int, Event | Fault, bytes]
"""A row's line, what it was read as, and its text."""

_SAMPLE_ROWS = 5_000
_PIPE_SAMPLE_S = 2.0
_ROW_BYTES_KEPT = 2**12
_LOSSY_SHARE, _LOSSY_GAPS = 0.02, 10


def _arrange_rows(
    entries: Iterator[_Entry], limits: Limits, warn: Callable[[str], None], *, pipe: bool
) -> Iterator[_Entry]:
    """Put rows in time order, and make ticks of those that share their times. Others are left as positions."""
    sample = _first_rows(entries, pipe)
    entries = chain(sample, entries)
    if _is_sorted_by_player(sample) and pipe:
        warn("The rows seem sorted by player, but a pipe is read as it comes. Name the file, or sort the rows by ts.")
    elif _is_sorted_by_player(sample):
        entries = _sort_by_time(entries, warn)
        sample = _first_rows(entries, pipe)
        entries = chain(sample, entries)
    return entries if _has_gaps(sample) else _gather_ticks(entries, limits)


def _first_rows(entries: Iterator[_Entry], pipe: bool) -> list[_Entry]:
    """Take a sample of rows. From a pipe it takes as few as will do, because the pipe may be live."""
    sample: list[_Entry] = []
    start = None
    for entry in entries:
        sample.append(entry)
        if isinstance(event := entry[1], PositionEvent) and start is None:
            start = event.ts
        enough = start is None or abs(getattr(event, "ts", start) - start) > _PIPE_SAMPLE_S
        if len(sample) == _SAMPLE_ROWS or (pipe and enough):
            break
    return sample


def _is_sorted_by_player(sample: list[_Entry]) -> bool:
    rows = [event for _, event, _ in sample if isinstance(event, PositionEvent | MatchResult)]
    repeats = sum(one.player_id == next_.player_id and one.ts != next_.ts for one, next_ in pairwise(rows))
    return repeats >= max(4, len(rows) // 3)


def _has_gaps(sample: list[_Entry]) -> bool:
    """Return True if players often miss one of their squad's times, as with separate clocks or lost samples."""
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


def _sort_by_time(entries: Iterable[_Entry], warn: Callable[[str], None]) -> Iterator[_Entry]:
    """Sort on disk. A player's clock going back begins a new lap, and laps are never mixed."""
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
                spool.write(f"{part},{lap},{ts!r},{line},{kind},{_pack((event, original[:_ROW_BYTES_KEPT])).hex()}\n")
        if laps:
            warn("A player's ts runs backwards or starts again, which sorting leaves as it is. Send a round with each.")
        columns = "{part: BIGINT, lap: BIGINT, ts: DOUBLE, line: BIGINT, kind: INTEGER, packed: VARCHAR}"
        rows = f"read_csv(?, auto_detect = false, header = false, columns = {columns})"
        query = f"SELECT line, kind, unhex(packed) FROM {rows} ORDER BY part, lap, ts, line"
        with database(folder) as connection:
            for line, kind, packed in fetch_rows(connection.execute(query, [str(path)])):
                yield line, *_UNPACK[kind](packed)


_SPOOLED = (PositionEvent, TickEvent, MatchResult, CombatEvent, EndEvent)
_UNPACK = [msgspec.msgpack.Decoder(tuple[kind, bytes]).decode for kind in _SPOOLED]  # type: ignore[valid-type]
_pack = msgspec.msgpack.Encoder().encode


def _gather_ticks(entries: Iterable[_Entry], limits: Limits) -> Iterator[_Entry]:
    """Make a tick of each squad's rows. Squads may take turns within one `ts`, so this waits until `ts` changes."""
    squads: dict[tuple[str | None, ...], list[tuple[int, PositionEvent, bytes]]] = {}
    others: list[_Entry] = []  # of the same time, which wait for the ticks that began before them
    now = None
    for line, event, original in entries:
        crowded = len(squads) + len(others) > _SAMPLE_ROWS
        if not isinstance(event, Fault) and (getattr(event, "ts", None) != now or crowded):
            yield from [_make_tick(rows, limits) for rows in squads.values()] + others
            squads, others, now = {}, [], getattr(event, "ts", None)
        if isinstance(event, PositionEvent):
            rows = squads.setdefault((event.match_id, event.round, event.team, event.squad_id), [])
            if len(rows) <= limits.units_per_squad:  # one too many is enough for the tick to be refused
                rows.append((line, event, original))
        elif squads and not isinstance(event, Fault):
            others.append((line, event, original))
        else:
            yield line, event, original
    yield from [_make_tick(rows, limits) for rows in squads.values()] + others


def _make_tick(rows: list[tuple[int, PositionEvent, bytes]], limits: Limits) -> _Entry:
    line, first, _ = rows[0]
    units = [Unit(at.player_id, at.x, at.z, at.y, at.yaw, at.vehicle, at.alive) for _, at, _ in rows]
    try:
        return line, first.tick_of(units).checked(limits), b""
    except EventError as error:
        return line, error.fault(b"\n".join(original for _, _, original in rows)), b""
