"""Text files as people save them: compressed, in any encoding, and as untidy CSV.

`File` gives a file or standard input as UTF-8. `Header` finds a table's delimiter and headings, `read_rows` splits its
cells, and `LocaleResolver` settles its decimal marks and the order of its dates. The standard library splits the cells
because, unlike Arrow's and DuckDB's readers, it keeps up with a live pipe and tells which lines a row came from.
"""

import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from squadsense_models.errors import UserError
from squadsense_models.events.faults import EventError, Fault, ambiguous, malformed, past_limit, quote
from squadsense_models.events.normalize import FIELDS, UNIT_IDS, VECTORS, Columns, Fields, field_name, quote_keys
from squadsense_models.events.values import (
    AMBIGUOUS_NUMBER,
    AMBIGUOUS_NUMBER_FIX,
    YEAR_LAST,
    ZERO_PADDED,
    find_day_first,
    find_decimal_marks,
    number_with_mark,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

NumberedText = tuple[int, bytes | Fault]
"""A line number from 1, and the text that begins there or the reason why it could not be had."""

CHUNK_BYTES = 2**16
_PARQUET = b"PAR1"
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh9": bz2.open,
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive; save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    _PARQUET: "Parquet, which cannot be read through a pipe or further compression; name the file itself",
}


class File:
    """A file's text as it arrives. If it breaks off, the text ends early and `damage` says why."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.name = "standard input" if str(path) == "-" else str(path)
        self.is_pipe = str(path) == "-" or not self.path.is_file()
        self.damage: tuple[int, Fault] | None = None

    def is_parquet(self) -> bool:
        with ExitStack() as stack:
            return not self.is_pipe and self._open(stack).read(4) == _PARQUET

    def chunks(self) -> Generator[bytes, None, None]:
        """Yield as many whole lines as have arrived, or a part of a long one."""
        line, rest = 1, b""
        with ExitStack() as stack:
            try:
                for text in self._decode(self._open(stack), stack):
                    text = rest + text
                    end = text.rfind(b"\n") + 1 or (len(text) if len(text) >= CHUNK_BYTES else 0)
                    line, rest = line + text.count(b"\n"), text[end:]
                    if end:
                        yield text[:end]
            except (EOFError, OSError, UnicodeError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                reason = f"The file is cut short or damaged from here on ({error}); copy or export it again."
                self.damage = line, malformed(reason).fault(b"")
                return
        if rest:
            yield rest

    def _decode(self, binary: Any, stack: ExitStack) -> Iterator[bytes]:
        for signature, unpack in _DECOMPRESSORS.items():
            if binary.peek(8).startswith(signature):
                binary = stack.enter_context(unpack(binary))
        start = binary.peek(512)[:512]
        for signature, what in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise UserError(f"{self.name} is {what}.")
        encoding, errors = _detect_encoding(start)
        if "\0" in start.decode(encoding, "replace").partition("\n")[0] or start.startswith(b"\x89PNG"):
            raise UserError(f"{self.name} is not text; give JSON Lines, a JSON array, CSV, TSV or Parquet.")
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
        while data := binary.read1(CHUNK_BYTES):
            yield decoder.decode(data).encode("utf-8", errors)
        yield decoder.decode(b"", final=True).encode("utf-8", errors)

    def _open(self, stack: ExitStack) -> Any:
        if self.name == "standard input":
            stdin: Any = sys.stdin.buffer
            return stdin if hasattr(stdin, "peek") else io.BufferedReader(io.BytesIO(stdin.read()))
        try:
            return stack.enter_context(self.path.open("rb"))
        except IsADirectoryError:
            raise UserError(f"{self.name} is a folder; name the files in it.") from None
        except OSError as error:
            raise UserError(f"Cannot read {self.name} ({error.strerror}); check the path.") from None


def whole_lines(chunks: Iterable[bytes], longest: int) -> Iterator[NumberedText]:
    """Yield runs of whole lines, none longer than `longest`. A line that is too long is never held in memory whole."""
    number, start = 1, b""
    for chunk in chunks:
        if b"\n" not in chunk:
            start += chunk if len(start) <= longest else b""
            continue
        text, start = start + chunk, b""
        if len(text) <= longest:
            yield number, text
        else:
            yield from enumerate((_check_length(line, longest) for line in io.BytesIO(text)), number)
        number += chunk.count(b"\n")
    if start:
        yield number, _check_length(start, longest)


def as_utf8(payload: bytes) -> bytes:
    encoding, errors = _detect_encoding(payload)
    try:
        return payload if encoding == "utf-8" else payload.decode(encoding, errors).encode("utf-8", errors)
    except UnicodeDecodeError:
        return payload


def _detect_encoding(start: bytes) -> tuple[str, str]:
    """Return the encoding, and an error handler under which invalid text stays invalid, to be refused later."""
    encoding = json.detect_encoding(start[:4])
    return encoding, "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"


def _check_length(line: bytes, longest: int) -> bytes | Fault:
    if len(line) - line.endswith(b"\n") <= longest:
        return line
    return past_limit(None, f"The line is over {longest} bytes long", "body_bytes", longest).fault(line[:CHUNK_BYTES])


T = TypeVar("T")

DAY_NUMBER = re.compile(r"[45]\d{4}([.,]\d+)?")
"""Days since 1900, from 2009 to 2064: what a date is saved as once its cell has lost its format."""

_DELIMITERS = ",;\t|"
_REQUIRED_COLUMNS = (
    frozenset({"match_id", "ts", "id", "x"}),
    frozenset({"match_id", "player_id", "ts", "score"}),
    frozenset({"match_id", "ts", "type", "kind"}),
)
_ROWS_CONSULTED = 1_000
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
        needed = (FIELDS - set(columns.fields)) & {
            *_REQUIRED_COLUMNS[0],
            *_REQUIRED_COLUMNS[1],
            *_TEXTS,
            "y",
            "z",
            "rank",
        }
        for name, heading in zip(names, self.headings, strict=True):
            if name in needed and names.count(name) > 1:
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
        yield from ((number, text) for number, text in taken if isinstance(text, Fault))
        original = b"".join([text for _, text in taken if isinstance(text, bytes)]).rstrip(b"\n")
        if problem:
            yield taken[0][0], malformed(problem).fault(original)
        elif any(cells) and cells != header.headings:  # files that were joined repeat their header
            values = [None if cell in _NULLS else cell for cell in cells] + [None] * (width - len(cells))
            fields = columns.fields_of(dict(zip(header.headings, values, strict=False)))
            yield Row(taken[0][0], _tidy_cells(fields, categorical), original)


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
            if isinstance(row, Row):
                try:
                    self._resolve_numbers(row.fields, consult=row.line <= _ROWS_CONSULTED)
                    self._resolve_date(row.fields)
                except EventError as error:
                    row = row.line, error.fault(row.original)
            yield row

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
        later = (row.fields for row in islice(ahead, None if self._reread else _ROWS_CONSULTED) if isinstance(row, Row))
        return next(filter(None, map(question, later)), set())


def _marks_in(fields: Fields) -> set[str]:
    return find_decimal_marks(cell for name, cell in fields.items() if name not in _TEXTS)


def _order_in(fields: Fields) -> set[bool]:
    return find_day_first(fields.get("ts"))
