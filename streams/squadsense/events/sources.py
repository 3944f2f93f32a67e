"""The events of a file or a table. A file's layout is told from its first lines, not its name: a pipe has none."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from enum import Enum, auto
from itertools import chain, islice

from squadsense.errors import UserError
from squadsense.events import json_text, spreadsheets, tables
from squadsense.events.decoder import Decoder
from squadsense.events.faults import Fault, Refusal
from squadsense.events.files import File, Lines, whole_lines
from squadsense.events.schema import Event
from squadsense.events.spreadsheets import Habits, Header, Row, Rows
from squadsense_models.tables import Table, TableError, headings_of, json_rows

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
                yield from self._json(json_text.across_lines(pieces, longest, in_an_array=layout is Json.ARRAY))
        if file.damage:
            yield file.damage[0], file.damage[1:]

    def table(self, table: Table) -> Runs:
        """Parquet, a DataFrame or dicts. A row's line is its place, from 1."""

        def rows() -> Rows:
            for line, text in enumerate(json_rows(table), 1):
                try:
                    yield Row(line, self._columns.fields_of(json_text.decode_object(text, self._limits)), text)
                except Refusal as refusal:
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
            if json_text.OPENS_ARRAY.match(text):
                return Json.LINES if line.endswith((b"}]\n", b"[]\n")) else Json.ARRAY
            if text.startswith(b"{"):
                pretty = not text.endswith(b"}") and json_text.runs_on(line, next(filled, (0, b""))[1])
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
                for text in json_text.split(line) if line.startswith(b"[") else filter(None, [line]):
                    checked = checked or self._check_first(text)
                    for event in self._decoder.any(text):
                        yield number, (event,)

    def _check_first(self, text: bytes | Fault) -> bool:
        """JSON has no header, so its first event stands in for one, and only for the fields that it must have.

        A tick that has those already is let be: it may be in the same command as a file of results with other names.
        """
        with suppress(Refusal):
            first = json_text.decode_object(text, self._limits) if isinstance(text, bytes) else {}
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
            return spreadsheets.rows(lines, header, self._columns, self._categorical)

        self._check(header)
        again = None if file.is_pipe else lambda: rows(File(file.path).pieces())
        table = Habits(rows(pieces), again, semicolons=header.delimiter == ";").settled()
        first = list(islice(table, 1))
        for fields in [row.fields for row in first if isinstance(row, Row) and "score" in row.fields]:
            if spreadsheets.DAY_NUMBER.fullmatch(str(fields["ts"])):
                fix = "If it is a spreadsheet's day number, format the column as a date."
                self._warn(f"{self._name} has ts {fields['ts']}, read as seconds. {fix}")
        return self._rows(chain(first, table), pipe=file.is_pipe)

    def _rows(self, rows: Rows, *, pipe: bool) -> Runs:
        for line, event, _ in tables.arranged(map(self._entry, rows), self._limits, self._warn, pipe=pipe):
            yield line, (event,)

    def _entry(self, row: Row | tuple[int, Fault]) -> tables.Entry:
        if not isinstance(row, Row):
            return *row, b""
        try:
            return row.line, self._decoder.spelling.event(row.fields, a_row=True), row.original
        except Refusal as refusal:
            return row.line, refusal.fault(row.original), b""
