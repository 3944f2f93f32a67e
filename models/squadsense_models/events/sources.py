"""The events of files and tables.

A file's layout is told from its first lines, since a pipe has no name. `Opener` makes a `Source` of each file, sheet or
table, and `read_sources` merges those that hold parts of the same matches.
"""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby, islice
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from squadsense_models import tables
from squadsense_models.errors import UserError
from squadsense_models.events import json_events
from squadsense_models.events.columns import UNIT_FIELDS, VECTORS, Columns, Fields, field_name
from squadsense_models.events.faults import EventError, Fault, malformed
from squadsense_models.events.files import CHUNK_BYTES, File, decode_table_line, files_in, find_delimiter
from squadsense_models.events.json_events import Decoder, decode_object, split_events
from squadsense_models.events.merge import Row, make_ticks, sort_rows
from squadsense_models.events.normalize import CoordinateSystem
from squadsense_models.events.rows import LocaleResolver, RowReader, Rows
from squadsense_models.events.schema import Event
from squadsense_models.records import MatchResult
from squadsense_models.ticks import NO_TICKS, TickBatch

_MOVEMENT = frozenset({"units", "x", *VECTORS})
_PART_OF_A_MATCH = _MOVEMENT | {"attacker", "victim", "kind", "winner"}
_EVENTS_IN_A_RUN, _OPENING_LINES = 4096, 50

ParseTicks = Callable[[Sequence[bytes]], tuple[TickBatch, Sequence[int]]]
"""A quicker parser for clean ticks. It returns those that it can read, and how many came from each text."""


class Run(NamedTuple):
    """Some events of a file, and their lines. Each None stands for the next tick of `ticks`."""

    file: str
    lines: Sequence[int]
    events: Sequence[Event | Fault | None]
    ticks: TickBatch = NO_TICKS


@dataclass
class Source:
    """A file, a sheet or a table. `first` is its first record, or only its headings.

    A table's rows may be in any order. JSON is a stream, unless its ticks come in packets. A recording is clean.
    """

    name: str
    path: Path
    kind: Literal["table", "json", "packets", "recording"]
    read: Callable[[ParseTicks | None], Iterator[Run]]
    first: Fields
    is_pipe: bool = False


def read_sources(
    sources: Sequence[Source], decoder: Decoder, parse_ticks: ParseTicks | None
) -> Iterator[tuple[Source, Iterator[Run]]]:
    """Yield each source with its events. Those that are merged come together, under the first of them."""
    _check_columns(sources, decoder)
    firsts = {n: decoder.columns.fields_of(each.first) for n, each in enumerate(sources) if not each.is_pipe}
    parts = [n for n, fields in firsts.items() if fields.keys() & _PART_OF_A_MATCH]
    streams = [n for n in parts if sources[n].kind == "json" and firsts[n].keys() & _MOVEMENT]
    are_apart = len(parts) < 2 or len({str(firsts[n].get("match_id", n)) for n in streams}) == len(parts)
    merged = set() if are_apart else set(parts)
    for n, source in enumerate(sources):
        if n not in merged:
            yield source, _merge([source], decoder) if source.kind in ("table", "packets") else source.read(parse_ticks)
        elif n == parts[0]:
            yield source, _merge([sources[part] for part in parts], decoder)


def _merge(sources: Sequence[Source], decoder: Decoder) -> Iterator[Run]:
    runs = ((n, run) for n, source in enumerate(sources) for run in source.read(None))
    rows: Iterator[Row] = ((n, *each) for n, run in runs for each in zip(run.lines, run.events, strict=True))  # type: ignore[misc]
    rows = rows if sources[0].is_pipe else sort_rows(rows, decoder.warn)
    for n, line, event in make_ticks(rows, decoder.limits, decoder.warn, pipe=sources[0].is_pipe):
        yield Run(sources[n].name, [line], [event])


def _check_columns(sources: Sequence[Source], decoder: Decoder) -> None:
    """`--column` applies to the sources that have its column. JSON has no header, so only its start is checked."""
    columns, warn = decoder.columns, decoder.warn
    if sources and all(source.kind == "table" and source.first for source in sources):
        headings = {heading: None for source in sources for heading in source.first}
        columns.require(headings, columns.fields, sources[0].name if len(sources) == 1 else "The input")
    for name, first, kind in ((source.name, source.first, source.kind) for source in sources):
        fields, keys = columns.fields_of(first).keys(), {field_name(key): key for key in first}
        if "units" in fields and kind != "table":
            columns.require(first, {"match_id", "ts"} - fields, name)  # the units may have their own squad_id
        elif "match_id" in fields and not fields & {"type", "players", *_PART_OF_A_MATCH}:
            columns.require(first, {"player_id", "ts", "score"} - fields, name)
        for field, column in columns.absent_from(first) if "score" in fields else ():
            if field not in UNIT_FIELDS | {"squad_id", "units", "team"}:
                warn(f"The first result in {name} has no key {column!r} for --column {field}.")
        if "score" in keys and (own := keys.get("player_score")) and "score" not in columns.fields:
            warn(f"""{name} has both 'score' and {own!r}. If the first is the team's, pass --column score="{own}".""")


@dataclass
class Opener:
    """Tells what each file is. The `categorical` extras of tables are never read as numbers."""

    decoder: Decoder
    categorical: Sequence[str]

    def open(self, given: Source | str | Path | tables.Table) -> list[Source]:
        if not isinstance(given, str | PathLike):
            return [given if isinstance(given, Source) else self._open_frame(given, Path(), "the table")]
        if (path := Path(given)).is_dir() and str(path) != "-":
            return self._open_each(self.open, files_in(path))
        if (file := File(path)).is_pipe:
            return [self._open_text(file)]
        head = next(file.content())[: 2**14]
        if head.startswith(b"PAR1"):
            return [self._open_frame(path, path, file.name)]
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return self._open_each(lambda sheet: [self._open_sheet(path, *sheet)], tables.read_workbook(path).items())
        return [self._open_recording(file, head) or self._open_text(file)]

    def _open_each(self, open_one: Callable[[Any], list[Source]], parts: Iterable[Any]) -> list[Source]:
        """Open a folder's files or a workbook's sheets. Some may be of no use, such as notes, but not all."""
        sources, errors = list[Source](), list[UserError]()
        for part in parts:
            try:
                sources += open_one(part)
            except UserError as error:
                errors.append(error)
        if errors and not sources:
            raise errors[0]
        if errors:
            self.decoder.warn(f"Files or sheets that are passed over: {len(errors):,}. {errors[0]}")
        return sources

    def _open_recording(self, file: File, head: bytes) -> Source | None:
        from squadsense_models.importers import import_as_json
        from squadsense_models.importers.recording import Recording

        recording = Recording(file.path, head, file.content, self.decoder.limits.recording_bytes, self.decoder.warn)
        if (blocks := import_as_json(recording)) is None:
            return None
        decoder = Decoder(CoordinateSystem(), self.decoder.limits, Columns(), self.decoder.warn)

        def read(parse_ticks: ParseTicks | None) -> Iterator[Run]:
            line = 1
            try:
                for texts in blocks:
                    yield from _read_texts(file.name, line, texts, decoder, parse_ticks)
                    line += len(texts)
            except UserError as error:
                yield Run(file.name, [line], [malformed(str(error)).fault(b"")])
            if file.damage:
                recording.warn_cut_short()

        return Source(file.name, file.path, "recording", read, {})

    def _open_text(self, file: File) -> Source:
        """Look for JSON, or for a header, which may be below a title."""
        table, longest = RowReader(self.decoder, self.categorical, file.path), self.decoder.limits.body_bytes
        lines = enumerate(chain.from_iterable(file.lines(min(longest, CHUNK_BYTES), peek=True)), 1)
        starts = ((number, line, line.original if isinstance(line, Fault) else line) for number, line in lines)
        filled = ((number, line, start) for number, line, start in starts if start.strip())
        for number, line, start in islice(filled, _OPENING_LINES):
            if json_events.OPENS_ARRAY.match(text := start.strip()):
                return self._open_json(file, "lines" if line is start and text.endswith((b"}]", b"[]")) else "array")
            if text.startswith(b"{"):
                is_pretty = not text.endswith(b"}") and json_events.is_pretty_printed(text, next(filled, [b""])[-1])
                return self._open_json(file, "pretty" if is_pretty else "lines")
            if b"\0" in text or text.startswith(b"PAR1"):
                raise UserError(f"{file.name} is not text; name a file of JSON, a table or a recording.")
            delimiter = find_delimiter(start)
            cells = next(csv.reader([decode_table_line(start)], delimiter=delimiter, skipinitialspace=True))
            if table.try_header(number, cells, delimiter):
                break
        if not table.line:
            return self._open_json(file, "lines")
        table.check_header(file.name)
        return self._open_rows(file.name, file.path, table, lambda: table.from_text(file.lines(longest)), file.is_pipe)

    def _open_json(self, file: File, layout: Literal["lines", "array", "pretty"]) -> Source:
        decoder, longest = self.decoder, self.decoder.limits.body_bytes

        def split(*, peek: bool = False) -> Iterator[tuple[int, list[bytes | Fault]]]:
            line = 1
            if layout == "lines":
                for texts in file.lines(longest, peek=peek):
                    yield line, texts
                    line += len(texts)
                return
            for line, text in json_events.scan_events(file.text(peek=peek), longest, in_an_array=layout == "array"):
                yield line, [text]
            if file.damage:
                yield line, [file.damage]

        def read(parse_ticks: ParseTicks | None) -> Iterator[Run]:
            for line, texts in split():
                yield from _read_texts(file.name, line, texts, decoder, parse_ticks if layout == "lines" else None)

        def decode_opening() -> Iterator[Fields]:
            texts = (text for _, lines in split(peek=True) for line in lines for text in _split_line(line))
            for text in islice(texts, _OPENING_LINES):
                with suppress(EventError):
                    yield {} if isinstance(text, Fault) else decode_object(text, decoder.limits)

        records = list(islice(filter(None, decode_opening()), 1 if file.is_pipe else None))
        ticks = (fields for fields in map(decoder.columns.fields_of, records) if "units" in fields)
        kind: Any = "packets" if _has_split_tick(ticks) else "json"
        return Source(file.name, file.path, kind, read, records[0] if records else {}, file.is_pipe)

    def _open_sheet(self, path: Path, sheet: str, cells: list[list[Any]]) -> Source:
        name, table = f"{path}, sheet {sheet}", RowReader(self.decoder, self.categorical, path, sheet)
        any(table.try_header(*row) for row in enumerate(cells[:_OPENING_LINES], 1))
        table.check_header(name)
        return self._open_rows(name, path, table, lambda: table.from_sheet(cells), False)

    def _open_frame(self, frame: tables.Table, path: Path, name: str) -> Source:
        """Open Parquet, a DataFrame or dicts. A row's line is its place, from 1. Dicts of whole ticks are a stream."""
        table = RowReader(self.decoder, self.categorical, path)
        if (headings := tables.headings_of(frame)) is not None:
            table.try_header(1, headings)
            table.check_header(name)
        is_stream = headings is None and not isinstance(frame, Mapping)
        is_stream = is_stream and (not isinstance(frame, Sequence) or any("units" in row for row in frame[:100]))
        return self._open_rows(name, path, table, lambda: table.from_json(tables.json_rows(frame)), is_stream)

    def _open_rows(self, name: str, path: Path, table: RowReader, rows: Callable[[], Rows], is_pipe: bool) -> Source:
        def read(_: object) -> Iterator[Run]:
            resolved = LocaleResolver(rows, is_pipe=is_pipe, semicolons=table.delimiter == ";")
            for n, (line, fields, text) in enumerate(resolved):
                events = [fields] if isinstance(fields, Fault) else self.decoder.to_events(fields, text)
                if not n and isinstance(first := events[0], MatchResult) and 40_000 <= first.ts < 60_000:
                    fix = "If it is a spreadsheet's day number, format the column as a date."  # from 2009 to 2064
                    self.decoder.warn(f"{name} has ts {first.ts:g}, read as seconds. {fix}")
                yield Run(name, [line] * len(events), events)

        return Source(name, path, "table", read, dict.fromkeys(table.headings), is_pipe)


def _has_split_tick(ticks: Iterable[Fields]) -> bool:
    """Return True if a squad has two ticks at one moment, perhaps with other squads' between them."""
    moments = groupby(ticks, key=lambda tick: (tick.get("match_id"), tick.get("ts")))
    squads = ([str([tick.get(key) for key in ("team", "side", "squad_id")]) for tick in each] for _, each in moments)
    return any(len(set(each)) < len(each) for each in squads)


def _read_texts(
    name: str, first: int, texts: Sequence[Any], decoder: Decoder, parse_ticks: ParseTicks | None
) -> Iterator[Run]:
    """Read consecutive lines in the quickest way that fits them. Every way gives the same events."""
    block, numbers = b"" if Fault in map(type, texts) else b"\n".join(texts), range(first, first + len(texts))
    ticks = NO_TICKS
    counts: Sequence[int] = [0] * len(texts)
    if parse_ticks and b'"units"' in block and len(block) <= decoder.longest_as_is and all(texts):
        ticks, counts = parse_ticks([text if text[:1] == b"{" and text.find(b'"units"') > 0 else b"" for text in texts])
    clean = decoder.decode_clean(block) if block[:1] == b"{" and not ticks else None
    if len(ticks) == len(texts) or len(clean or ()) == len(texts):
        yield Run(name, numbers, clean or [None] * len(ticks), ticks)
        return

    def decode(line: bytes | Fault) -> Iterator[Event | Fault]:
        return (event for text in _split_line(line) for event in decoder.decode_any(text))

    lines = zip(numbers, texts, counts, strict=True)
    found, taken = ((n, event) for n, text, count in lines for event in ([None] if count else decode(text))), 0
    while some := list(islice(found, _EVENTS_IN_A_RUN)):
        some_numbers, events = zip(*some, strict=True)
        count = sum(event is None for event in events)
        yield Run(name, some_numbers, events, ticks.between(taken, taken + count))
        taken += count


def _split_line(line: bytes | Fault) -> Iterable[bytes | Fault]:
    if isinstance(line, Fault):
        return [line]
    return split_events(text) if (text := line.strip()).startswith(b"[") else filter(None, [text])
