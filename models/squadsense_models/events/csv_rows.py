"""CSV and TSV as people save them: titles above the header, ragged rows, decimal commas and dates in any order.

The standard library splits the cells. Unlike Arrow's and DuckDB's readers it keeps up with a live pipe, and tells which
lines a row came from. What is here is the tidying that no library does.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, tee
from typing import NamedTuple, TypeVar

from squadsense_models.errors import UserError
from squadsense_models.events.faults import EventError, Fault, ambiguous, malformed, shown
from squadsense_models.events.files import Lines
from squadsense_models.events.normalize import FIELDS, UNIT_IDS, VECTORS, Columns, Fields, field_name, listed
from squadsense_models.events.values import EITHER_WAY, IN_DOUBT, PADDED, YEAR_LAST, days_first, marks_shown, with_mark

T = TypeVar("T")

DAY_NUMBER = re.compile(r"[45]\d{4}([.,]\d+)?")
"""Days since 1900, from 2009 to 2064: what a date is saved as once its cell has lost its format."""

_DELIMITERS = ",;\t|"
_ROWS_NEED = (
    frozenset({"match_id", "ts", "id", "x"}),
    frozenset({"match_id", "player_id", "ts", "score"}),
    frozenset({"match_id", "ts", "type", "kind"}),
)
_WITNESSES = 1_000
_IDS = frozenset({"match_id", "squad_id", "team", "round", "vehicle", "attacker", "victim", "winner", *UNIT_IDS})
_TEXTS = _IDS | {"roles", "role", "mode", "map", "label", "order", "tactic", "phase"}
_VERSIONS = ("patch", "version", "build")  # where 1.10 is not 1.1
_NULLS = frozenset({"", "NULL", "null", "NaN", "nan", "#N/A", "\\N", "<NA>", "NaT"})
_DISGUISED_ID = re.compile(r'="(.+)"|-?\d+\.0')  # Excel's way to keep digits; pandas' whole number beside a blank


class Row(NamedTuple):
    """An event, or one unit of a tick, with what is needed to report it."""

    line: int
    fields: Fields
    original: bytes


Rows = Iterator[Row | tuple[int, Fault]]


@dataclass(frozen=True)
class Header:
    """A line read as column headings. It is the header only if it `lacks` nothing."""

    line: int
    delimiter: str
    headings: list[str]
    fields: frozenset[str]

    @classmethod
    def read(cls, line: int, text: bytes, columns: Columns) -> "Header":
        """The line split by whichever delimiter finds the most fields in it."""
        readings = []
        for delimiter in _DELIMITERS:
            cells = []
            with suppress(csv.Error):
                cells = next(csv.reader([_text(text)], delimiter=delimiter, skipinitialspace=True), [])
            readings.append(cls.of([cell.strip() for cell in cells], columns, line, delimiter))
        return max(readings, key=cls.likelihood)

    @classmethod
    def of(cls, headings: list[str], columns: Columns, line: int = 1, delimiter: str = ",") -> "Header":
        return cls(line, delimiter, headings, FIELDS.intersection(columns.fields_of(dict.fromkeys(headings))))

    def likelihood(self) -> tuple[int, int]:
        return len(self.fields), len(self.headings)

    @property
    def lacks(self) -> list[str]:
        """For the kind of row that these headings come nearest to."""
        stand_ins = {"id": (*UNIT_IDS, "units"), "x": (*VECTORS, "units")}
        provides = self.fields | {field for field, others in stand_ins.items() if self.fields.intersection(others)}
        return sorted(min(_ROWS_NEED, key=lambda row: (len(row - provides), -len(row & self.fields))) - provides)

    def check(self, columns: Columns, source: str) -> None:
        """Stop, naming the fix, unless rows can be read under this header."""
        if len(self.headings) < 2:
            raise UserError(
                f"{source} is not JSON and has no header that names its columns; "
                "give JSON Lines, a JSON array, or CSV with a header such as match_id,player_id,ts,score."
            )
        columns.require(dict.fromkeys(self.headings), columns.fields, source)
        if self.lacks:
            flags = " ".join(f'--column {field}="..."' for field in self.lacks)
            raise UserError(
                f"{source} has no header with {', '.join(self.lacks)}. Line {self.line} has {listed(self.headings)}. "
                f"Add a header, rename the columns, say which is which with {flags}, or give a value with --set."
                + (" Ticks go one unit to a row." if "x" in self.lacks else "")
            )
        names = [field_name(heading) for heading in self.headings]
        needed = (FIELDS - set(columns.fields)) & {*_ROWS_NEED[0], *_ROWS_NEED[1], *_TEXTS, "y", "z", "rank"}
        for name, heading in zip(names, self.headings, strict=True):
            if name in needed and names.count(name) > 1:
                raise UserError(f"{source} has more than one column called {shown(heading)}; rename all but one.")


def rows_under(lines: Iterable[Lines], header: Header, columns: Columns, categorical: Collection[str]) -> Rows:
    """The fields that each row would have in JSON. `categorical` are the extras that are names, however they look."""
    taken: list[Lines] = []  # the lines of the current row: a quoted cell can span several
    width = len(header.headings)

    def texts() -> Iterator[str]:
        for first, run in lines:
            each: Iterable[bytes | Fault] = [run] if isinstance(run, Fault) else io.BytesIO(run)
            for number, text in enumerate(each, first):
                if number > header.line:
                    taken.append((number, text))
                    yield "\n" if isinstance(text, Fault) else _text(text)

    parser = csv.reader(texts(), delimiter=header.delimiter, skipinitialspace=True)
    while True:
        taken.clear()
        try:
            cells = [cell.strip() for cell in next(parser)]
            problem = _misshapen(cells, header, len(taken))
        except StopIteration:
            return
        except csv.Error as error:
            problem = f"The row cannot be read ({error}); look for a quotation mark that is not closed."
        yield from ((number, text) for number, text in taken if isinstance(text, Fault))
        original = b"".join([text for _, text in taken if isinstance(text, bytes)]).rstrip(b"\n")
        if problem:
            yield taken[0][0], malformed(problem).fault(original)
        elif any(cells) and cells != header.headings:  # files that were joined repeat their header
            values = [None if cell in _NULLS else cell for cell in cells] + [None] * (width - len(cells))
            fields = columns.fields_of(dict(zip(header.headings, values, strict=False)))
            yield Row(taken[0][0], _tidied(fields, categorical), original)


def _text(line: bytes) -> str:
    """Excel's plain "CSV" is in the Windows code page, which is almost never also valid UTF-8."""
    try:
        return line.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return line.decode("cp1252", "surrogateescape")


def _misshapen(cells: list[str], header: Header, lines: int) -> str | None:
    width = len(header.headings)
    if any(cells[width:]):
        return (
            f"The row has {len(cells)} cells and the header {width}; "
            f"put quotation marks round any value that contains {header.delimiter!r}."
        )
    if lines > 1 and any(part.count(header.delimiter) >= width - 1 for cell in cells for part in cell.split("\n")[1:]):
        return f"A quotation mark is not closed, so {lines} lines were read as one row; close it or remove it."
    return None


def _tidied(fields: Fields, categorical: Collection[str]) -> Fields:
    for name, cell in fields.items():
        if type(cell) is list:
            fields[name] = [role for role in cell if role != "NA"]
        elif cell is None:
            continue
        elif name not in FIELDS and name != "role":
            is_a_name = name in categorical or name.endswith(_VERSIONS)
            if not is_a_name and PADDED.fullmatch(cell) and not EITHER_WAY.fullmatch(cell):
                fields[name] = float(cell)
        elif cell == "NA":  # R's empty cell; as an extra it may be North America
            fields[name] = None
        elif name in _IDS and (disguised := _DISGUISED_ID.fullmatch(cell)):
            rounded = disguised[1] is None and f"{float(cell):.1f}" == cell  # or else it was never a double
            fields[name] = float(cell) if rounded else disguised[1] or cell.removesuffix(".0")
    return fields


class Habits:
    """Lets the cells that read one way only (`12,5`, `13/01/2026`) settle the others (`1,234`, `11/01/2026`).

    Later rows are consulted only when the earlier ones are not enough, so that a live pipe is not kept waiting.
    `again` reads the table from its start, where that can be done. Spreadsheets write semicolons in just those
    locales where 1.234 is over a thousand, so there a point is in doubt too.
    """

    def __init__(self, table: Rows, again: Callable[[], Rows] | None, *, semicolons: bool = False) -> None:
        self._table, self._again, self._semicolons = table, again, semicolons
        self._marks: set[str] = set()
        self._days_first: set[bool] = set()
        self._asked: set[object] = set()

    def settled(self) -> Rows:
        while row := next(self._table, None):
            if isinstance(row, Row):
                try:
                    self._settle_numbers(row.fields, witness=row.line <= _WITNESSES)
                    self._settle_date(row.fields)
                except EventError as refusal:
                    row = row.line, refusal.fault(row.original)
            yield row

    def _settle_numbers(self, fields: Fields, *, witness: bool) -> None:
        if witness or not self._marks:
            self._marks |= _marks_in(fields)
        for name, cell in fields.items():
            if type(cell) is str and name not in _TEXTS and EITHER_WAY.fullmatch(cell):
                in_doubt = self._semicolons or "," in cell
                self._marks = self._marks or (self._ask_later_rows(_marks_in) if in_doubt else set())
                if len(self._marks) == 1:
                    fields[name] = with_mark(cell, *self._marks)
                elif in_doubt and name in ("ts", "score", "rank", "duration_s", "x", "y", "z"):
                    raise ambiguous(name, cell, IN_DOUBT)
                else:
                    fields[name] = None if in_doubt else float(cell)

    def _settle_date(self, fields: Fields) -> None:
        if type(ts := fields.get("ts")) is str and (date := YEAR_LAST.match(ts)) and len(date[4]) == 4:
            self._days_first = self._days_first | days_first(ts) or self._ask_later_rows(_order_in)
            if len(self._days_first) == 1:
                day, month = (date[1], date[3]) if True in self._days_first else (date[3], date[1])
                fields["ts"] = f"{date[4]}-{month:0>2}-{day:0>2}{ts[date.end() :]}"

    def _ask_later_rows(self, question: Callable[[Fields], set[T]]) -> set[T]:
        if question in self._asked:
            return set()
        self._asked.add(question)
        self._table, ahead = (self._table, self._again()) if self._again else tee(self._table)
        later = (row.fields for row in islice(ahead, None if self._again else _WITNESSES) if isinstance(row, Row))
        return next(filter(None, map(question, later)), set())


def _marks_in(fields: Fields) -> set[str]:
    return marks_shown(cell for name, cell in fields.items() if name not in _TEXTS)


def _order_in(fields: Fields) -> set[bool]:
    return days_first(fields.get("ts"))
