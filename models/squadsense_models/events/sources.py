"""The events of files and tables.

A `Source` tells its layout from its first lines, since a pipe has no name, and reads it in the quickest way that fits.
`read_sources` reads several, and merges those that hold parts of the same matches.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from squadsense_models import tables
from squadsense_models.errors import UserError
from squadsense_models.events import json_events
from squadsense_models.events.faults import EventError, Fault, malformed
from squadsense_models.events.files import PARQUET, WORKBOOKS, File, files_in, whole_lines
from squadsense_models.events.json_events import Decoder, decode_object
from squadsense_models.events.merge import Row, make_ticks, sort_rows
from squadsense_models.events.normalize import VECTORS, Columns, CoordinateSystem, Fields, field_name
from squadsense_models.events.rows import Header, LocaleResolver, Rows, name_cells, split_cells
from squadsense_models.events.schema import Event
from squadsense_models.tables import Table
from squadsense_models.ticks import TickBatch

_DAY_NUMBER = re.compile(r"[45]\d{4}([.,]\d+)?")
"""Days since 1900, from 2009 to 2064: what a date is saved as once its cell has lost its format."""
_COMBAT_TABLES = {"kill": "kill|death", "hit": "hit|damage|hurt", "shot": "shot|fire"}
"""Demo parsers write a table for each kind of combat, and only its name says which."""
_MOVEMENT, _COMBAT = frozenset({"units", "x", *VECTORS}), frozenset({"attacker", "victim", "kind"})
_ARCHIVES_OWN = re.compile(r"id|extras|(style|archetype)_(id|name)|expected_log_score|surprise")
_BLOCK_BYTES = 2**18
_LINES_ABOVE_A_HEADER = 50

ParseTicks = Callable[[Sequence[bytes]], tuple[TickBatch, Sequence[int]]]
"""A quicker parser for clean ticks. It returns those that it can read, and how many came from each text."""


class Run(NamedTuple):
    """Events from consecutive lines of a file, one to a line. Each None stands for the next tick of `ticks`."""

    file: str
    first_line: int
    events: Sequence[Event | Fault | None]
    ticks: TickBatch | None = None


class Context(NamedTuple):
    """How sources are read. The `categorical` extras are never read as numbers."""

    decoder: Decoder
    categorical: Sequence[str]
    warn: Callable[[str], None]
    parse_ticks: ParseTicks | None = None


class Source:
    """A file, a sheet or a table, which messages call `name`. `first` is its first record, or only its headings."""

    def __init__(self, name: str, first: Fields, context: Context, *, is_pipe: bool) -> None:
        self.name, self.first, self.is_pipe, self._context = name, first, is_pipe, context
        self.fields = context.decoder.columns.fields_of(first)

    def runs(self) -> Iterator[Run]:
        """Yield the events, as this source alone gives them."""
        raise NotImplementedError

    def events(self) -> Iterator[tuple[int, Event | Fault]]:
        """Yield each event with its line, in the order of the lines."""
        raise NotImplementedError


class TableSource(Source):
    """Rows, which may be in any order. `read` yields them from the start."""

    def __init__(self, name: str, header: Header, read: Callable[[], Rows], context: Context, *, is_pipe: bool) -> None:
        super().__init__(name, dict.fromkeys(header.headings), context, is_pipe=is_pipe)
        self._read, self._semicolons = read, header.delimiter == ";"

    def runs(self) -> Iterator[Run]:
        return _merge([self], self._context)

    def events(self) -> Iterator[tuple[int, Event | Fault]]:
        rows = LocaleResolver(self._read(), None if self.is_pipe else self._read, semicolons=self._semicolons).resolve()
        for number, (line, fields, original) in enumerate(rows):
            if isinstance(fields, Fault):
                yield line, fields
                continue
            if not number and "score" in fields and _DAY_NUMBER.fullmatch(str(fields.get("ts"))):
                fix = "If it is a spreadsheet's day number, format the column as a date."
                self._context.warn(f"{self.name} has ts {fields['ts']}, read as seconds. {fix}")
            for event in self._context.decoder.to_events(fields, original, is_row=True):
                yield line, event


class JsonSource(Source):
    """JSON, which is a stream: it is read as it comes, unless it is one of several parts of a match."""

    def __init__(self, file: File, layout: Literal["lines", "array", "pretty"], context: Context) -> None:
        self._file, self._layout, self._decoder = file, layout, context.decoder
        first: Fields = {}
        for _, text in islice(self._texts(file.first_lines()), _LINES_ABOVE_A_HEADER):
            with suppress(EventError, StopIteration):
                if isinstance(text, bytes) and isinstance(each := next(iter(_events_on_line(text))), bytes):
                    first = decode_object(each, self._decoder.limits)
                    break
        super().__init__(file.name, first, context, is_pipe=file.is_pipe)

    def runs(self) -> Iterator[Run]:
        return self._read(self._context.parse_ticks)

    def events(self) -> Iterator[tuple[int, Event | Fault]]:
        return ((n, event) for run in self._read(None) for n, event in enumerate(run.events, run.first_line) if event)

    def _texts(self, chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes | Fault]]:
        longest = self._decoder.limits.body_bytes
        if self._layout == "lines":
            return whole_lines(chunks, longest)
        return json_events.scan_events(chunks, longest, in_an_array=self._layout == "array")

    def _read(self, parse_ticks: ParseTicks | None) -> Iterator[Run]:
        chunks, in_lines = self._file.chunks(), self._layout == "lines"
        for line, text in self._texts(_join_tick_chunks(chunks) if parse_ticks and not self.is_pipe else chunks):
            is_block = in_lines and isinstance(text, bytes)
            yield from self._read_block(line, text, parse_ticks) if is_block else self._read_text(line, text)
        if self._file.damage:
            yield Run(self.name, self._file.damage[0], self._file.damage[1:])

    def _read_block(self, first: int, block: Any, parse_ticks: ParseTicks | None) -> Iterator[Run]:
        """Read whole lines in the quickest way that fits them. Every way gives the same events."""
        lines = block.removesuffix(b"\n").split(b"\n")
        decoder, has_ticks = self._decoder, b'"units"' in block
        if parse_ticks and has_ticks and len(block) <= decoder.longest_as_is and all(lines):
            ticks, counts = parse_ticks([line if json_events.may_be_tick(line) else b"" for line in lines])
            others = iter(decoder.decode_each([line for line, count in zip(lines, counts, strict=True) if not count]))
            return self._split_runs(first, [None if count else next(others) for count in counts], ticks)
        may_be_mixed = has_ticks and b'"type"' in block
        if block[:1] == b"{" and not may_be_mixed and len(events := decoder.decode_clean(block) or ()) == len(lines):
            return iter([Run(self.name, first, events)])
        return self._split_runs(first, decoder.decode_each(lines), None)

    def _split_runs(self, first: int, decoded: Sequence[Any], ticks: TickBatch | None) -> Iterator[Run]:
        """Yield the runs between the lines that are still bytes, and read those lines one at a time."""
        odd, taken = [n for n, item in enumerate(decoded) if type(item) is bytes], 0
        for before, end in pairwise([-1, *odd, len(decoded)]):
            if events := decoded[before + 1 : end]:
                count = events.count(None) if ticks and odd else len(ticks or ())
                yield Run(self.name, first + before + 1, events, ticks and ticks.between(taken, taken + count))
                taken += count
            if end < len(decoded):
                yield from self._read_text(first + end, decoded[end])

    def _read_text(self, line: int, text: bytes | Fault) -> Iterator[Run]:
        for each in [text] if isinstance(text, Fault) else _events_on_line(text):
            yield from (Run(self.name, line, [event]) for event in self._decoder.decode_any(each))


class RecordingSource(JsonSource):
    """What an importer makes of a game's own recording. It is clean and in order, so no option applies to it."""

    def __init__(self, name: str, blocks: Iterator[bytes], context: Context) -> None:
        Source.__init__(self, name, {}, context, is_pipe=True)
        self._blocks, self._decoder = blocks, Decoder(CoordinateSystem(), context.decoder.limits, Columns())

    def runs(self) -> Iterator[Run]:
        line = 1
        try:
            for block in self._blocks:
                yield from self._read_block(line, block, self._context.parse_ticks)
                line += block.count(b"\n")
        except UserError as error:
            yield Run(self.name, line, [malformed(str(error)).fault(b"")])


def read_sources(given: Iterable[str | Path | Table], context: Context) -> Iterator[tuple[Source, Iterator[Run]]]:
    """Yield each source with its events. Those that are merged come together, under the first of them."""
    sources = [source for each in given for source in _open(each, context)]
    _check_columns(sources, context)
    parts = [each for each in sources if not each.is_pipe and each.fields.keys() & {"winner", *_MOVEMENT, *_COMBAT}]
    openings = {str(part.fields.get("match_id", part.name)) for part in parts}
    are_streams = all(isinstance(part, JsonSource) and part.fields.keys() & _MOVEMENT for part in parts)
    merged = set() if len(parts) < 2 or (are_streams and len(openings) == len(parts)) else set(parts)
    for source in sources:
        if source not in merged:
            yield source, source.runs()
        elif source is parts[0]:
            yield source, _merge(parts, context)


def _merge(sources: Sequence[Source], context: Context) -> Iterator[Run]:
    rows: Iterator[Row] = ((n, line, event) for n, source in enumerate(sources) for line, event in source.events())
    is_pipe = sources[0].is_pipe
    rows = make_ticks(
        rows if is_pipe else sort_rows(rows, context.warn), context.decoder.limits, context.warn, pipe=is_pipe
    )
    return (Run(sources[n].name, line, [event]) for n, line, event in rows)


def _check_columns(sources: Sequence[Source], context: Context) -> None:
    """`--column` applies to the sources that have its column. JSON has no header, so only its results are checked."""
    columns = context.decoder.columns
    if sources and all(isinstance(source, TableSource) and source.first for source in sources):
        headings = {heading: None for source in sources for heading in source.first}
        columns.require(headings, columns.fields, sources[0].name if len(sources) == 1 else "The input")
    for source in sources:
        fields = source.fields.keys()
        if "units" in fields and isinstance(source, JsonSource):
            columns.require(source.first, {"match_id", "squad_id", "ts"} - fields, source.name)
        elif "match_id" in fields and not fields & {"type", "players", "winner", *_MOVEMENT, *_COMBAT}:
            columns.require(source.first, {"player_id", "ts", "score"} - fields, source.name)
        if "score" in fields:
            columns.check_result_keys(source.first, source.name, context.warn)


def _open(given: str | Path | Table, context: Context) -> Sequence[Source]:
    if not isinstance(given, str | PathLike):
        return [_open_table(given, "the table", context)]
    if (path := Path(given)).is_dir() and str(path) != "-":
        return _open_each([partial(_open, each, context) for each in files_in(path)], context)
    signature = (file := File(path)).signature()
    if signature == PARQUET:
        return [_open_table(path, file.name, context)]
    if signature in WORKBOOKS:
        sheets = tables.read_workbook(path)
        return _open_each([partial(_open_sheet, path, sheet, sheets[sheet], context) for sheet in sheets], context)
    from squadsense_models.importers import import_as_json
    from squadsense_models.importers.recording import Recording

    recording = Recording(path, context.decoder.limits.recording_bytes, context.warn)
    blocks = None if file.is_pipe else import_as_json(recording)
    return [RecordingSource(file.name, blocks, context) if blocks else _open_text(file, context)]


def _open_each(openers: Sequence[Callable[[], Sequence[Source]]], context: Context) -> list[Source]:
    """Open a folder's files or a workbook's sheets. Some may be of no use, such as notes, but not all."""
    sources, errors = list[Source](), list[UserError]()
    for open_one in openers:
        try:
            sources += open_one()
        except UserError as error:
            errors.append(error)
    if errors and not sources:
        raise errors[0]
    if errors:
        context.warn(f"Files or sheets that are passed over: {len(errors):,}. {errors[0]}")
    return sources


def _open_text(file: File, context: Context) -> Source:
    filled = ((number, line) for number, line in enumerate(file.first_lines(), 1) if line.strip())
    fields_of, headers = _table_fields(file.path, file.path.name, context), []
    for number, line in islice(filled, _LINES_ABOVE_A_HEADER):
        if json_events.OPENS_ARRAY.match(text := line.strip()):
            return JsonSource(file, "lines" if line.endswith((b"}]\n", b"[]\n")) else "array", context)
        if text.startswith(b"{"):
            is_pretty = not text.endswith(b"}") and json_events.is_pretty_printed(line, next(filled, (0, b""))[1])
            return JsonSource(file, "pretty" if is_pretty else "lines", context)
        headers.append(Header.parse(number, line, fields_of))
        if not headers[-1].missing_fields:
            break
    if not headers:
        return JsonSource(file, "lines", context)
    header = _choose_header(headers, file.name, context)

    def read() -> Rows:
        cells = split_cells(whole_lines(file.chunks(), context.decoder.limits.body_bytes), header)
        yield from name_cells(cells, header, fields_of, context.categorical)
        yield from [(*file.damage, b"")] if file.damage else []

    return TableSource(file.name, header, read, context, is_pipe=file.is_pipe)


def _open_sheet(path: Path, sheet: str, rows: list[list[Any]], context: Context) -> list[Source]:
    name, fields_of = f"{path}, sheet {sheet}", _table_fields(path, f"{sheet} {path.name}", context)
    headers = [Header.of(line, cells, fields_of) for line, cells in enumerate(rows[:_LINES_ABOVE_A_HEADER], 1)]
    header = _choose_header(headers, name, context)

    def read() -> Rows:
        below = enumerate(rows[header.line :], header.line + 1)
        return name_cells(((n, row, tables.to_json(row)) for n, row in below), header, fields_of, context.categorical)

    return [TableSource(name, header, read, context, is_pipe=False)]


def _open_table(table: Table, name: str, context: Context) -> Source:
    """Open Parquet, a DataFrame or dicts. A row's line is its place, from 1. Dicts of whole ticks are a stream."""
    path = table if isinstance(table, Path) else Path()
    fields_of, headings = _table_fields(path, path.name, context), tables.headings_of(table)
    header = Header.of(1, headings or (), fields_of)
    if headings is not None:
        header.check(context.decoder.columns, name)

    def read() -> Rows:
        for line, text in enumerate(tables.json_rows(table), 1):
            try:
                record = decode_object(text, context.decoder.limits)
                if "extras" in record and "style_id" in record:  # a row of the archive's results
                    extras = decode_object(str(record["extras"]).encode(), context.decoder.limits)
                    record = {key: value for key, value in record.items() if not _ARCHIVES_OWN.fullmatch(key)} | extras
                yield line, fields_of(record), text
            except EventError as error:
                yield line, error.fault(text), text

    is_stream = headings is None and not isinstance(table, Mapping)
    is_stream = is_stream and (not isinstance(table, Sequence) or any("units" in row for row in table[:100]))
    return TableSource(name, header, read, context, is_pipe=is_stream)


def _choose_header(rows: Sequence[Header], name: str, context: Context) -> Header:
    """Return the first row that names the required fields, which may be below a title."""
    header = next((row for row in rows if not row.missing_fields), None) or max(rows, key=Header.likelihood)
    header.check(context.decoder.columns, name)
    return header


def _table_fields(path: Path, title: str, context: Context) -> Callable[[Fields], Fields]:
    """Return what gives a row's fields, with those that its path states: `match_id=m1/`, or `kills` for the kind."""
    folders = (part.partition("=") for part in path.parent.parts)
    stated = {
        field_name(key): unquote(value) for key, _, value in folders if value and "DEFAULT_PARTITION" not in value
    }
    titles = [title.lower(), *reversed(path.parent.parts)]
    kinds = [
        kind for each in titles for kind, words in _COMBAT_TABLES.items() if re.search(f"(?<![a-z])({words})", each)
    ]

    def fields_of(record: Fields) -> Fields:
        fields = context.decoder.columns.fields_of(stated | record if stated else record)
        return {"kind": kinds[0]} | fields if kinds and ("attacker" in fields or "victim" in fields) else fields

    return fields_of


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
    return json_events.split_events(text) if text.startswith(b"[") else filter(None, [text])
