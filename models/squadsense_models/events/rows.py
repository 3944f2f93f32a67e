"""The rows of a table, as people save them: delimited text, a sheet, Parquet, a DataFrame or dicts.

The standard library splits the cells because, unlike Arrow's and DuckDB's readers, it keeps up with a live pipe and
tells which lines a row came from. The header is known by its fields, since their sniffers take a title for it.
"""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from squadsense_models.errors import UserError
from squadsense_models.events import values
from squadsense_models.events.columns import FIELDS, UNIT_IDS, VECTORS, Fields, field_name, quote_keys
from squadsense_models.events.faults import EventError, Fault, ambiguous, malformed, quote
from squadsense_models.events.files import UNENDED, decode_table_line
from squadsense_models.events.json_events import decode_object
from squadsense_models.events.normalize import Normalizer, find_kind
from squadsense_models.tables import to_json

Rows = Iterator[tuple[int, Fields | Fault, bytes]]
"""Each row's line, its fields, and its text."""

_REQUIRED = {"match_id", "ts", "id", "x"}, {"match_id", "player_id", "ts", "score"}, {"match_id", "ts", "attacker"}
_STAND_INS = {"id": (*UNIT_IDS, "units"), "x": (*VECTORS, "units"), "attacker": ("victim", "kind")}
_IDS = frozenset({"match_id", "squad_id", "team", "round", "vehicle", "attacker", "victim", "winner", *UNIT_IDS})
_TEXTS = _IDS | {"roles", "role", "mode", "map", "label", "order", "tactic", "phase", "name", "weapon"}
_NUMBERS = frozenset({"ts", "x", "y", "z", "score", "rank", "duration_s"})
_NAMED_ONLY_ONCE = (_TEXTS & FIELDS | _NUMBERS) - {"name", "weapon", "duration_s"}
_NULLS = frozenset({"", "NULL", "null", "NaN", "nan", "#N/A", "\\N", "<NA>", "NaT"})
_DISGUISED_ID = re.compile(r'="(.+)"|-?\d+\.0')  # Excel's way to keep digits; pandas' whole number beside a blank
_ARCHIVES_OWN = re.compile(r"id|date|extras|received_at|(style|archetype)_(id|name)|expected_log_score|surprise")
_COMBAT_TABLES = {"kill": "kill|killfeed|killlog|death", "hit": "hit|damage|hurt", "shot": "shot|fire|fired"}
"""Demo parsers write a table for each kind of combat, and only its name says which."""
_ROWS_CONSULTED = 1_000
_CUT_SHORT = "{} seems cut short: line {} has too few cells and no line end, so {} may be only part of a value."


class RowReader:
    """Finds a table's header, and gives each row the fields that it would have in JSON.

    The table's path adds fields: `match_id=m1/` is a column, and `kills` is a kind. The `categorical` extras are never
    read as numbers.
    """

    def __init__(self, normalizer: Normalizer, categorical: Collection[str], path: Path, sheet: str = "") -> None:
        self._limits, self._columns, self._categorical = normalizer.limits, normalizer.columns, categorical
        self._warn, self._path = normalizer.warn, path
        pairs = (part.partition("=") for part in path.parent.parts if "DEFAULT_PARTITION" not in part)
        self._stated = {field_name(key): unquote(value) for key, _, value in pairs if value}
        folder = next((part for part in reversed(path.parent.parts) if "=" not in part), "")
        self._kind = next(filter(None, map(_kind_named_by, (sheet, path.name, folder))), None)
        self.line, self.headings, self.delimiter = 0, list[str](), ","
        self._missing, self._likelihood = list[str](), (False, -1, 0)

    def try_header(self, line: int, cells: Iterable[object], delimiter: str = ",") -> bool:
        """Take a row for the header if it is the likeliest so far. Return True if it names all that rows need."""
        headings = [str(cell).strip() for cell in cells]
        fields = set(self._fields_of(dict.fromkeys(headings)))
        provides = fields | {field for field, others in _STAND_INS.items() if fields.intersection(others)}
        kinds = _REQUIRED if "attacker" in provides or self._kind else _REQUIRED[:-1]
        missing = sorted(min(kinds, key=lambda row: (len(row - provides), -len(row & fields))) - provides)
        if "players" in fields or {"match_id", "began_at", "winner"} <= fields:
            missing = []  # whole matches: with their players, or as the archive lists them
        if (likelihood := (not missing, len(FIELDS & fields), len(headings))) > self._likelihood:
            self.line, self.headings, self.delimiter = line, headings, delimiter
            self._missing, self._likelihood = missing, likelihood
        return not missing

    def check_header(self, source: str) -> None:
        """Raise `UserError`, naming the fix, unless rows can be read under the header."""
        if len(self.headings) < 2:
            raise UserError(
                f"{source} is not JSON and has no header that names its columns; "
                "give JSON Lines, a JSON array, or CSV with a header such as match_id,player_id,ts,score."
            )
        if missing := self._missing:
            self._columns.require(dict.fromkeys(self.headings), missing, source)
            flags = " ".join(f'--column {field}="..."' for field in missing)
            raise UserError(
                f"{source} has no header with {', '.join(missing)}. Line {self.line} has {quote_keys(self.headings)}. "
                f"Add a header, rename the columns, say which is which with {flags}, or give a value with --set."
                + (" Ticks go one unit to a row." if "x" in missing else "")
            )
        names = [field_name(heading) for heading in self.headings]
        for name, heading in zip(names, self.headings, strict=True):
            if name in _NAMED_ONLY_ONCE and name not in self._columns.fields and names.count(name) > 1:
                raise UserError(f"{source} has more than one column called {quote(heading)}; rename all but one.")

    def from_text(self, lines: Iterable[list[bytes | Fault]]) -> Rows:
        """Yield the rows of delimited text below its header."""
        taken: list[tuple[int, bytes | Fault]] = []  # the lines of the current row: a quoted cell can span several

        def texts() -> Iterator[str]:
            for line in islice(enumerate(chain.from_iterable(lines), 1), self.line, None):
                taken.append(line)
                yield "\n" if isinstance(line[1], Fault) else decode_table_line(line[1]) + "\n"

        parser, headings = csv.reader(texts(), delimiter=self.delimiter, skipinitialspace=True), list(self.headings)
        narrowest = len(headings)
        while True:
            try:
                cells = list(map(str.strip, next(parser)))
                problem = self._find_shape_problem(cells, len(taken))
                if len(cells) < narrowest and any(cells):  # some writers leave out the empty cells at a row's end
                    narrowest, (number, last) = len(cells), taken[-1]
                    if isinstance(last, bytes) and last.endswith(UNENDED):
                        self._warn(_CUT_SHORT.format(self._path, number, quote(cells[-1])))
            except StopIteration:
                return
            except csv.Error as error:
                problem = f"The row cannot be read ({error}); look for a quotation mark that is not closed."
            if len(sound := [text for _, text in taken if isinstance(text, bytes)]) < len(taken):
                yield from ((number, text, b"") for number, text in taken if isinstance(text, Fault))
            line, text = taken[0][0], b"\n".join(sound).removesuffix(UNENDED)
            if problem:
                yield line, malformed(problem).fault(text), text
            else:
                yield from self._from_cells(headings, line, cells, text)
            taken.clear()

    def from_sheet(self, rows: Sequence[list[Any]]) -> Rows:
        """Yield the rows of a sheet below its header."""
        headings = list(self.headings)
        for line, cells in enumerate(rows[self.line :], self.line + 1):
            yield from self._from_cells(headings, line, cells, to_json(cells))

    def _from_cells(self, headings: list[str], line: int, cells: list[Any], text: bytes) -> Rows:
        """Yield one row, unless it is empty. Where files were joined, each header puts `headings` in its own order."""
        if cells and cells[0] in headings and set(cells) == set(headings):
            headings[:] = cells
        elif any(cells):
            yield line, self._parse_cells(headings, cells), text

    def _parse_cells(self, headings: list[str], cells: list[Any]) -> Fields:
        if len(cells) < len(headings) or not _NULLS.isdisjoint(cells):
            cells = [None if cell in _NULLS else cell for cell in cells] + [None] * (len(headings) - len(cells))
        fields = self._fields_of(dict(zip(headings, cells, strict=False)))
        for name, cell in fields.items():
            if type(cell) is list:
                fields[name] = [role for role in cell if role != "NA"]
            elif type(cell) is not str:
                continue
            elif name not in FIELDS and name != "role":
                if values.ZERO_PADDED.fullmatch(cell) and not values.AMBIGUOUS_NUMBER.fullmatch(cell):
                    is_a_name = name in self._categorical or name.endswith(("patch", "version", "build"))
                    fields[name] = cell if is_a_name else float(cell)
            elif cell == "NA":  # R's empty cell; as an extra it may be North America
                fields[name] = None
            elif name in _IDS and (disguised := _DISGUISED_ID.fullmatch(cell)):
                rounded = disguised[1] is None and f"{float(cell):.1f}" == cell  # or else it was never a double
                fields[name] = float(cell) if rounded else disguised[1] or cell.removesuffix(".0")
        return fields

    def from_json(self, texts: Iterable[bytes]) -> Rows:
        """Yield rows whose cells have types. Those of the archive's `matches` and `results` become what was sent."""
        for line, text in enumerate(texts, 1):
            try:
                fields = self._fields_of(decode_object(text, self._limits))
                if "began_at" in fields and "winner" in fields:
                    fields = {"type": "end", "match_id": fields.get("match_id"), "winner": fields["winner"]}
                elif "extras" in fields and "style_id" in fields:
                    extras = decode_object(str(fields["extras"]).encode(), self._limits)
                    fields = {key: value for key, value in fields.items() if not _ARCHIVES_OWN.fullmatch(key)} | extras
                yield line, fields, text
            except EventError as error:
                yield line, error.fault(text), text

    def _fields_of(self, record: Fields) -> Fields:
        fields = self._columns.fields_of(self._stated | record if self._stated else record)
        is_combat = self._kind and ("attacker" in fields or "victim" in fields)
        return {"kind": find_kind(fields) or self._kind} | fields if is_combat else fields

    def _find_shape_problem(self, cells: list[str], lines: int) -> str | None:
        width, delimiter = len(self.headings), self.delimiter
        if any(cells[width:]):
            fix = f"put quotation marks round any value that contains {delimiter!r}"
            return f"The row has {len(cells)} cells and the header {width}; {fix}."
        if lines > 1 and any(part.count(delimiter) >= width - 1 for cell in cells for part in cell.split("\n")[1:]):
            return f"A quotation mark is not closed, so {lines} lines were read as one row; close it or remove it."
        return None


def _kind_named_by(title: str) -> str | None:
    words = " ".join(map(field_name, re.findall(r"[A-Za-z]+", title))).replace("_", " ")
    kinds = [kind for kind, names in _COMBAT_TABLES.items() if re.search(rf"\b({names})s?\b", words)]
    return kinds[0] if len(kinds) == 1 else None


class LocaleResolver:
    """Lets the cells that can be read in only one way (`12,5`, `13/01/2026`) settle the others (`1,234`, `11/01/2026`).

    Later rows are consulted only when the earlier ones are not enough, so that a live pipe is not kept waiting.
    Spreadsheets write semicolons in just those locales where 1.234 is over a thousand, so there a point is ambiguous.
    """

    def __init__(self, read: Callable[[], Rows], *, is_pipe: bool, semicolons: bool) -> None:
        self._rows, self._reread, self._semicolons = read(), None if is_pipe else read, semicolons
        self._marks, self._day_first, self._ask_later_rows = set[str](), set[bool](), cache(self._ask)

    def __iter__(self) -> Rows:
        while row := next(self._rows, None):
            line, fields, text = row
            try:
                yield row if isinstance(fields, Fault) else (line, self._resolve(fields, line), text)
            except EventError as error:
                yield line, error.fault(text), text

    def _resolve(self, fields: Fields, line: int) -> Fields:
        if line <= _ROWS_CONSULTED or not self._marks:
            self._marks |= _marks_in(fields)
        for name, cell in fields.items():
            if type(cell) is str and name not in _TEXTS and values.AMBIGUOUS_NUMBER.fullmatch(cell):
                is_ambiguous = self._semicolons or "," in cell
                self._marks = self._marks or (self._ask_later_rows(_marks_in) if is_ambiguous else set())
                if len(self._marks) == 1:
                    fields[name] = values.number_with_mark(cell, *self._marks)
                elif is_ambiguous and name in _NUMBERS:
                    raise ambiguous(name, cell, values.AMBIGUOUS_NUMBER_FIX)
                else:
                    fields[name] = None if is_ambiguous else float(cell)
        if type(ts := fields.get("ts")) is str and (date := values.YEAR_LAST.match(ts)) and len(date[4]) == 4:
            self._day_first = self._day_first | _order_in(fields) or self._ask_later_rows(_order_in)
            if len(self._day_first) == 1:
                day, month = (date[1], date[3]) if True in self._day_first else (date[3], date[1])
                fields["ts"] = f"{date[4]}-{month:0>2}-{day:0>2}{ts[date.end() :]}"
        return fields

    def _ask(self, question: Callable[[Fields], set[Any]]) -> set[Any]:
        self._rows, ahead = (self._rows, self._reread()) if self._reread else tee(self._rows)
        later = islice(ahead, None if self._reread else _ROWS_CONSULTED)
        return next(filter(None, (question(fields) for _, fields, _ in later if not isinstance(fields, Fault))), set())


def _marks_in(fields: Fields) -> set[str]:
    return values.find_decimal_marks([cell for name, cell in fields.items() if name not in _TEXTS])


def _order_in(fields: Fields) -> set[bool]:
    return values.find_day_first(fields.get("ts"))
