"""The rows of a table, as people save them.

`Header` finds the delimiter and headings of a CSV file, `read_rows` splits its cells, and `LocaleResolver` settles its
decimal marks and the order of its dates. The standard library splits the cells because, unlike Arrow's and DuckDB's
readers, it keeps up with a live pipe and tells which lines a row came from. A table has a row for each unit, in any
order, so `arrange_rows` then makes ticks of them in time order.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise, tee
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar, get_args

import msgspec

from squadsense_models.errors import UserError
from squadsense_models.events.faults import EventError, Fault, Limits, NumberedText, ambiguous, malformed, quote
from squadsense_models.events.normalize import FIELDS, UNIT_IDS, VECTORS, Columns, Fields, field_name, quote_keys
from squadsense_models.events.schema import Event, PositionEvent
from squadsense_models.events.values import (
    AMBIGUOUS_NUMBER,
    AMBIGUOUS_NUMBER_FIX,
    YEAR_LAST,
    ZERO_PADDED,
    find_day_first,
    find_decimal_marks,
    number_with_mark,
)
from squadsense_models.records import MatchResult
from squadsense_models.tables import database, fetch_rows

T = TypeVar("T")

Rows = Iterator[tuple[int, Fields | Fault, bytes]]
"""Each row's line, its fields, and its text."""
_EventRow = tuple[int, Event | Fault, bytes]
"""A row once its fields have been read as an event."""

_DELIMITERS = ",;\t|"
_REQUIRED_COLUMNS = (
    frozenset({"match_id", "ts", "id", "x"}),
    frozenset({"match_id", "player_id", "ts", "score"}),
    frozenset({"match_id", "ts", "type", "kind"}),
)
_ROWS_CONSULTED = 1_000
_IDS = frozenset({"match_id", "squad_id", "team", "round", "vehicle", "attacker", "victim", "winner", *UNIT_IDS})
_TEXTS = _IDS | {"roles", "role", "mode", "map", "label", "order", "tactic", "phase"}
_NAMED_ONLY_ONCE = (_TEXTS & FIELDS) | {"ts", "x", "y", "z", "score", "rank"}
_VERSIONS = ("patch", "version", "build")  # where 1.10 is not 1.1
_NULLS = frozenset({"", "NULL", "null", "NaN", "nan", "#N/A", "\\N", "<NA>", "NaT"})
_DISGUISED_ID = re.compile(r'="(.+)"|-?\d+\.0')  # Excel's way to keep digits; pandas' whole number beside a blank

_SAMPLE_ROWS = 5_000
_PIPE_SAMPLE_S = 2.0
_ROW_BYTES_KEPT = 2**12
_LOSSY_SHARE, _LOSSY_GAPS = 0.02, 10
_SPOOLED = get_args(Event)
_UNPACK = [msgspec.msgpack.Decoder(tuple[kind, bytes]).decode for kind in _SPOOLED]  # type: ignore[valid-type]
_pack = msgspec.msgpack.Encoder().encode


@dataclass(frozen=True)
class Header:
    """A line read as column headings. It is the header only if it has no `missing_fields`."""

    line: int
    delimiter: str
    headings: list[str]
    fields: frozenset[str]

    @classmethod
    def read(cls, line: int, text: bytes, columns: Columns) -> "Header":
        """Split the line by whichever delimiter finds the most fields in it."""
        readings = []
        for delimiter in _DELIMITERS:
            cells = []
            with suppress(csv.Error):
                cells = next(csv.reader([_decode_line(text)], delimiter=delimiter, skipinitialspace=True), [])
            readings.append(cls.of([cell.strip() for cell in cells], columns, line, delimiter))
        return max(readings, key=cls.likelihood)

    @classmethod
    def of(cls, headings: list[str], columns: Columns, line: int = 1, delimiter: str = ",") -> "Header":
        return cls(line, delimiter, headings, FIELDS.intersection(columns.fields_of(dict.fromkeys(headings))))

    def likelihood(self) -> tuple[int, int]:
        return len(self.fields), len(self.headings)

    @property
    def missing_fields(self) -> list[str]:
        """The required fields that are absent, for the kind of row that these headings come nearest to."""
        aliases = {"id": (*UNIT_IDS, "units"), "x": (*VECTORS, "units")}
        provides = self.fields | {field for field, others in aliases.items() if self.fields.intersection(others)}
        return sorted(min(_REQUIRED_COLUMNS, key=lambda row: (len(row - provides), -len(row & self.fields))) - provides)

    def check(self, columns: Columns, source: str) -> None:
        """Raise `UserError`, naming the fix, unless rows can be read under this header."""
        if len(self.headings) < 2:
            raise UserError(
                f"{source} is not JSON and has no header that names its columns; "
                "give JSON Lines, a JSON array, or CSV with a header such as match_id,player_id,ts,score."
            )
        columns.require(dict.fromkeys(self.headings), columns.fields, source)
        if self.missing_fields:
            flags = " ".join(f'--column {field}="..."' for field in self.missing_fields)
            raise UserError(
                f"{source} has no header with {', '.join(self.missing_fields)}. "
                f"Line {self.line} has {quote_keys(self.headings)}. "
                f"Add a header, rename the columns, say which is which with {flags}, or give a value with --set."
                + (" Ticks go one unit to a row." if "x" in self.missing_fields else "")
            )
        names = [field_name(heading) for heading in self.headings]
        for name, heading in zip(names, self.headings, strict=True):
            if name in _NAMED_ONLY_ONCE and name not in columns.fields and names.count(name) > 1:
                raise UserError(f"{source} has more than one column called {quote(heading)}; rename all but one.")


def read_rows(lines: Iterable[NumberedText], header: Header, columns: Columns, categorical: Collection[str]) -> Rows:
    """Yield each row with the fields that it would have in JSON. The `categorical` extras are never numbers."""
    taken: list[NumberedText] = []  # the lines of the current row: a quoted cell can span several
    width = len(header.headings)

    def texts() -> Iterator[str]:
        for first, run in lines:
            each: Iterable[bytes | Fault] = [run] if isinstance(run, Fault) else io.BytesIO(run)
            for number, text in enumerate(each, first):
                if number > header.line:
                    taken.append((number, text))
                    yield "\n" if isinstance(text, Fault) else _decode_line(text)

    parser = csv.reader(texts(), delimiter=header.delimiter, skipinitialspace=True)
    while True:
        taken.clear()
        try:
            cells = [cell.strip() for cell in next(parser)]
            problem = _find_shape_problem(cells, header, len(taken))
        except StopIteration:
            return
        except csv.Error as error:
            problem = f"The row cannot be read ({error}); look for a quotation mark that is not closed."
        yield from ((number, text, b"") for number, text in taken if isinstance(text, Fault))
        original = b"".join([text for _, text in taken if isinstance(text, bytes)]).rstrip(b"\n")
        if problem:
            yield taken[0][0], malformed(problem).fault(original), original
        elif any(cells) and cells != header.headings:  # files that were joined repeat their header
            values = [None if cell in _NULLS else cell for cell in cells] + [None] * (width - len(cells))
            fields = columns.fields_of(dict(zip(header.headings, values, strict=False)))
            yield taken[0][0], _tidy_cells(fields, categorical), original


def _decode_line(line: bytes) -> str:
    """Excel's plain "CSV" is in the Windows code page, which is almost never also valid UTF-8."""
    try:
        return line.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return line.decode("cp1252", "surrogateescape")


def _find_shape_problem(cells: list[str], header: Header, lines: int) -> str | None:
    width = len(header.headings)
    if any(cells[width:]):
        return (
            f"The row has {len(cells)} cells and the header {width}; "
            f"put quotation marks round any value that contains {header.delimiter!r}."
        )
    if lines > 1 and any(part.count(header.delimiter) >= width - 1 for cell in cells for part in cell.split("\n")[1:]):
        return f"A quotation mark is not closed, so {lines} lines were read as one row; close it or remove it."
    return None


def _tidy_cells(fields: Fields, categorical: Collection[str]) -> Fields:
    for name, cell in fields.items():
        if type(cell) is list:
            fields[name] = [role for role in cell if role != "NA"]
        elif cell is None:
            continue
        elif name not in FIELDS and name != "role":
            is_a_name = name in categorical or name.endswith(_VERSIONS)
            if not is_a_name and ZERO_PADDED.fullmatch(cell) and not AMBIGUOUS_NUMBER.fullmatch(cell):
                fields[name] = float(cell)
        elif cell == "NA":  # R's empty cell; as an extra it may be North America
            fields[name] = None
        elif name in _IDS and (disguised := _DISGUISED_ID.fullmatch(cell)):
            rounded = disguised[1] is None and f"{float(cell):.1f}" == cell  # or else it was never a double
            fields[name] = float(cell) if rounded else disguised[1] or cell.removesuffix(".0")
    return fields


class LocaleResolver:
    """Lets the cells that can be read in only one way (`12,5`, `13/01/2026`) settle the others (`1,234`, `11/01/2026`).

    Later rows are consulted only when the earlier ones are not enough, so that a live pipe is not kept waiting.
    `reread` reads the table from its start, where that can be done. Spreadsheets write semicolons in just those
    locales where 1.234 is over a thousand, so there a point is ambiguous too.
    """

    def __init__(self, table: Rows, reread: Callable[[], Rows] | None, *, semicolons: bool = False) -> None:
        self._table, self._reread, self._semicolons = table, reread, semicolons
        self._marks: set[str] = set()
        self._day_first: set[bool] = set()
        self._asked: set[object] = set()

    def resolve(self) -> Rows:
        while row := next(self._table, None):
            line, fields, original = row
            if not isinstance(fields, Fault):
                try:
                    self._resolve_numbers(fields, consult=line <= _ROWS_CONSULTED)
                    self._resolve_date(fields)
                except EventError as error:
                    fields = error.fault(original)
            yield line, fields, original

    def _resolve_numbers(self, fields: Fields, *, consult: bool) -> None:
        if consult or not self._marks:
            self._marks |= _marks_in(fields)
        for name, cell in fields.items():
            if type(cell) is str and name not in _TEXTS and AMBIGUOUS_NUMBER.fullmatch(cell):
                is_ambiguous = self._semicolons or "," in cell
                self._marks = self._marks or (self._ask_later_rows(_marks_in) if is_ambiguous else set())
                if len(self._marks) == 1:
                    fields[name] = number_with_mark(cell, *self._marks)
                elif is_ambiguous and name in ("ts", "score", "rank", "duration_s", "x", "y", "z"):
                    raise ambiguous(name, cell, AMBIGUOUS_NUMBER_FIX)
                else:
                    fields[name] = None if is_ambiguous else float(cell)

    def _resolve_date(self, fields: Fields) -> None:
        if type(ts := fields.get("ts")) is str and (date := YEAR_LAST.match(ts)) and len(date[4]) == 4:
            self._day_first = self._day_first | find_day_first(ts) or self._ask_later_rows(_order_in)
            if len(self._day_first) == 1:
                day, month = (date[1], date[3]) if True in self._day_first else (date[3], date[1])
                fields["ts"] = f"{date[4]}-{month:0>2}-{day:0>2}{ts[date.end() :]}"

    def _ask_later_rows(self, question: Callable[[Fields], set[T]]) -> set[T]:
        if question in self._asked:
            return set()
        self._asked.add(question)
        self._table, ahead = (self._table, self._reread()) if self._reread else tee(self._table)
        later = islice(ahead, None if self._reread else _ROWS_CONSULTED)
        return next(filter(None, (question(fields) for _, fields, _ in later if not isinstance(fields, Fault))), set())


def _marks_in(fields: Fields) -> set[str]:
    return find_decimal_marks(cell for name, cell in fields.items() if name not in _TEXTS)


def _order_in(fields: Fields) -> set[bool]:
    return find_day_first(fields.get("ts"))


def arrange_rows(
    rows: Iterator[_EventRow], limits: Limits, warn: Callable[[str], None], *, pipe: bool
) -> Iterator[_EventRow]:
    """Put rows in time order, and make ticks of those that share their times. Others are left as positions."""
    sample = _first_rows(rows, pipe)
    if _is_sorted_by_player(sample) and pipe:
        warn("The rows seem sorted by player, but a pipe is read as it comes. Name the file, or sort the rows by ts.")
    elif _is_sorted_by_player(sample):
        rows = _sort_by_time(chain(sample, rows), warn)
        sample = _first_rows(rows, pipe)
    return chain(sample, rows) if _has_gaps(sample) else _gather_ticks(chain(sample, rows), limits)


def _first_rows(rows: Iterator[_EventRow], pipe: bool) -> list[_EventRow]:
    """Take a sample of rows. From a pipe it takes as few as will do, because the pipe may be live."""
    sample: list[_EventRow] = []
    start = None
    for row in rows:
        sample.append(row)
        if isinstance(event := row[1], PositionEvent) and start is None:
            start = event.ts
        enough = start is None or abs(getattr(event, "ts", start) - start) > _PIPE_SAMPLE_S
        if len(sample) == _SAMPLE_ROWS or (pipe and enough):
            break
    return sample


def _is_sorted_by_player(sample: list[_EventRow]) -> bool:
    rows = [event for _, event, _ in sample if isinstance(event, PositionEvent | MatchResult)]
    repeats = sum(one.player_id == next_.player_id and one.ts != next_.ts for one, next_ in pairwise(rows))
    return repeats >= max(4, len(rows) // 3)


def _has_gaps(sample: list[_EventRow]) -> bool:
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


def _sort_by_time(rows: Iterable[_EventRow], warn: Callable[[str], None]) -> Iterator[_EventRow]:
    """Sort on disk. A player's clock going back begins a new lap, and laps are never mixed."""
    parts: dict[tuple[str, str | None], int] = {}
    latest: dict[tuple[int, str], float] = {}
    laps: Counter[tuple[int, str]] = Counter()
    with TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        with path.open("w") as spool:
            for line, event, original in rows:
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
        spooled = f"read_csv(?, auto_detect = false, header = false, columns = {columns})"
        query = f"SELECT line, kind, unhex(packed) FROM {spooled} ORDER BY part, lap, ts, line"
        with database(folder) as connection:
            for line, kind, packed in fetch_rows(connection.execute(query, [str(path)])):
                yield line, *_UNPACK[kind](packed)


def _gather_ticks(rows: Iterable[_EventRow], limits: Limits) -> Iterator[_EventRow]:
    """Make a tick of each squad's rows. Squads may take turns within one `ts`, so this waits until `ts` changes."""
    squads: dict[tuple[str | None, ...], list[tuple[int, PositionEvent, bytes]]] = {}
    others: list[_EventRow] = []  # of the same time, which wait for the ticks that began before them
    now = None
    for line, event, original in rows:
        crowded = len(squads) + len(others) > _SAMPLE_ROWS
        if not isinstance(event, Fault) and (getattr(event, "ts", None) != now or crowded):
            yield from [_make_tick(members, limits) for members in squads.values()] + others
            squads, others, now = {}, [], getattr(event, "ts", None)
        if isinstance(event, PositionEvent):
            members = squads.setdefault((event.match_id, event.round, event.team, event.squad_id), [])
            if len(members) <= limits.units_per_squad:  # one too many is enough for the tick to be refused
                members.append((line, event, original))
        elif squads and not isinstance(event, Fault):
            others.append((line, event, original))
        else:
            yield line, event, original
    yield from [_make_tick(members, limits) for members in squads.values()] + others


def _make_tick(rows: list[tuple[int, PositionEvent, bytes]], limits: Limits) -> _EventRow:
    line, first, _ = rows[0]
    units = [at.as_unit() for _, at, _ in rows]
    try:
        return line, first.tick_of(units).checked(limits), b""
    except EventError as error:
        return line, error.fault(b"\n".join(original for _, _, original in rows)), b""
