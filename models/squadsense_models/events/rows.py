"""The rows of a table, as people save them.

`Header` says whether a row names the columns that are needed, `split_cells` reads the rows below it, and
`LocaleResolver` settles their decimal marks and the order of their dates. The standard library splits the cells
because, unlike Arrow's and DuckDB's readers, it keeps up with a live pipe and tells which lines a row came from.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, tee
from typing import Any, NamedTuple, TypeVar

from squadsense_models.errors import UserError
from squadsense_models.events import values
from squadsense_models.events.faults import EventError, Fault, NumberedText, ambiguous, malformed, quote
from squadsense_models.events.files import decode_table_line, find_delimiter
from squadsense_models.events.normalize import FIELDS, UNIT_IDS, VECTORS, Columns, Fields, field_name, quote_keys

T = TypeVar("T")

Rows = Iterator[tuple[int, Fields | Fault, bytes]]
"""Each row's line, its fields, and its text."""
Cells = Iterator[tuple[int, Sequence[Any] | Fault, bytes]]
"""The same, before the cells have been given their headings."""

_REQUIRED_COLUMNS = (
    frozenset({"match_id", "ts", "id", "x"}),
    frozenset({"match_id", "player_id", "ts", "score"}),
    frozenset({"match_id", "ts", "attacker"}),
)
_STAND_INS = {"id": (*UNIT_IDS, "units"), "x": (*VECTORS, "units"), "attacker": ("victim", "kind")}
_ROWS_CONSULTED = 1_000
_IDS = frozenset({"match_id", "squad_id", "team", "round", "vehicle", "attacker", "victim", "winner", *UNIT_IDS})
_TEXTS = _IDS | {"roles", "role", "mode", "map", "label", "order", "tactic", "phase", "name", "weapon"}
_NAMED_ONLY_ONCE = (_TEXTS & FIELDS) - {"name", "weapon"} | {"ts", "x", "y", "z", "score", "rank"}
_VERSIONS = ("patch", "version", "build")  # where 1.10 is not 1.1
_NULLS = frozenset({"", "NULL", "null", "NaN", "nan", "#N/A", "\\N", "<NA>", "NaT"})
_DISGUISED_ID = re.compile(r'="(.+)"|-?\d+\.0')  # Excel's way to keep digits; pandas' whole number beside a blank


class Header(NamedTuple):
    """A row read as column headings. `fields` are those that its table has, with any that are given besides."""

    line: int
    headings: list[str]
    fields: frozenset[str]
    delimiter: str = ","

    @classmethod
    def of(cls, line: int, cells: Iterable[object], fields_of: Callable[[Fields], Fields]) -> "Header":
        headings = [str(cell).strip() for cell in cells]
        return cls(line, headings, frozenset(fields_of(dict.fromkeys(headings))))

    @classmethod
    def parse(cls, line: int, text: bytes, fields_of: Callable[[Fields], Fields]) -> "Header":
        decoded, cells = decode_table_line(text), []
        delimiter = find_delimiter(decoded)
        with suppress(csv.Error):
            cells = next(csv.reader([decoded], delimiter=delimiter, skipinitialspace=True), [])
        return cls.of(line, cells, fields_of)._replace(delimiter=delimiter)

    def likelihood(self) -> tuple[int, int]:
        return len(FIELDS & self.fields), len(self.headings)

    @property
    def missing_fields(self) -> list[str]:
        """The required fields that are absent, for the kind of row that these headings come nearest to."""
        if "players" in self.fields or {"match_id", "began_at", "winner"} <= self.fields:
            return []  # whole matches: with their players, or as the archive lists them
        provides = self.fields | {field for field, others in _STAND_INS.items() if self.fields.intersection(others)}
        kinds = _REQUIRED_COLUMNS if "attacker" in provides else _REQUIRED_COLUMNS[:-1]
        return sorted(min(kinds, key=lambda row: (len(row - provides), -len(row & self.fields))) - provides)

    def check(self, columns: Columns, source: str) -> None:
        """Raise `UserError`, naming the fix, unless rows can be read under this header."""
        if len(self.headings) < 2:
            raise UserError(
                f"{source} is not JSON and has no header that names its columns; "
                "give JSON Lines, a JSON array, or CSV with a header such as match_id,player_id,ts,score."
            )
        if missing := self.missing_fields:
            columns.require(dict.fromkeys(self.headings), missing, source)
            flags = " ".join(f'--column {field}="..."' for field in missing)
            raise UserError(
                f"{source} has no header with {', '.join(missing)}. Line {self.line} has {quote_keys(self.headings)}. "
                f"Add a header, rename the columns, say which is which with {flags}, or give a value with --set."
                + (" Ticks go one unit to a row." if "x" in missing else "")
            )
        names = [field_name(heading) for heading in self.headings]
        for name, heading in zip(names, self.headings, strict=True):
            if name in _NAMED_ONLY_ONCE and name not in columns.fields and names.count(name) > 1:
                raise UserError(f"{source} has more than one column called {quote(heading)}; rename all but one.")


def split_cells(lines: Iterable[NumberedText], header: Header) -> Cells:
    """Yield the cells of each row of delimited text below its header."""
    taken: list[NumberedText] = []  # the lines of the current row: a quoted cell can span several

    def texts() -> Iterator[str]:
        for first, run in lines:
            each: Iterable[bytes | Fault] = [run] if isinstance(run, Fault) else io.BytesIO(run)
            for number, text in enumerate(each, first):
                if number > header.line:
                    taken.append((number, text))
                    yield "\n" if isinstance(text, Fault) else decode_table_line(text)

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
        yield taken[0][0], malformed(problem).fault(original) if problem else cells, original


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


def name_cells(
    rows: Cells, header: Header, fields_of: Callable[[Fields], Fields], categorical: Collection[str]
) -> Rows:
    """Yield each row with the fields that it would have in JSON. The `categorical` extras are never numbers."""
    for line, cells, original in rows:
        if isinstance(cells, Fault):
            yield line, cells, original
        elif any(cells) and cells != header.headings:  # files that were joined repeat their header
            filled = [None if cell in _NULLS else cell for cell in cells] + [None] * (len(header.headings) - len(cells))
            yield line, _tidy_cells(fields_of(dict(zip(header.headings, filled, strict=False))), categorical), original


def _tidy_cells(fields: Fields, categorical: Collection[str]) -> Fields:
    for name, cell in fields.items():
        if type(cell) is list:
            fields[name] = [role for role in cell if role != "NA"]
        elif type(cell) is not str:
            continue
        elif name not in FIELDS and name != "role":
            is_a_name = name in categorical or name.endswith(_VERSIONS)
            if not is_a_name and values.ZERO_PADDED.fullmatch(cell) and not values.AMBIGUOUS_NUMBER.fullmatch(cell):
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
            if type(cell) is str and name not in _TEXTS and values.AMBIGUOUS_NUMBER.fullmatch(cell):
                is_ambiguous = self._semicolons or "," in cell
                self._marks = self._marks or (self._ask_later_rows(_marks_in) if is_ambiguous else set())
                if len(self._marks) == 1:
                    fields[name] = values.number_with_mark(cell, *self._marks)
                elif is_ambiguous and name in ("ts", "score", "rank", "duration_s", "x", "y", "z"):
                    raise ambiguous(name, cell, values.AMBIGUOUS_NUMBER_FIX)
                else:
                    fields[name] = None if is_ambiguous else float(cell)

    def _resolve_date(self, fields: Fields) -> None:
        if type(ts := fields.get("ts")) is str and (date := values.YEAR_LAST.match(ts)) and len(date[4]) == 4:
            self._day_first = self._day_first | values.find_day_first(ts) or self._ask_later_rows(_order_in)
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
    return values.find_decimal_marks(cell for name, cell in fields.items() if name not in _TEXTS)


def _order_in(fields: Fields) -> set[bool]:
    return values.find_day_first(fields.get("ts"))
