"""The events of files and tables.

A file's layout is told from its first lines, since a pipe has no name. `read_sources` reads each in the quickest way
that fits, and merges those that hold parts of the same matches.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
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
from squadsense_models.events.normalize import VECTORS, Columns, CoordinateSystem, Fields, field_name, find_kind
from squadsense_models.events.rows import Header, LocaleResolver, Rows, name_cells, split_cells
from squadsense_models.events.schema import Event
from squadsense_models.tables import Table
from squadsense_models.ticks import NO_TICKS, TickBatch

_DAY_NUMBER = re.compile(r"[45]\d{4}([.,]\d+)?")
"""Days since 1900, from 2009 to 2064: what a date is saved as once its cell has lost its format."""
_COMBAT_TABLES = {"kill": "kill|killfeed|killlog|death", "hit": "hit|damage|hurt", "shot": "shot|fire|fired"}
"""Demo parsers write a table for each kind of combat, and only its name says which."""
_MOVEMENT, _COMBAT = frozenset({"units", "x", *VECTORS}), frozenset({"attacker", "victim", "kind"})
_ARCHIVES_OWN = re.compile(r"id|date|extras|received_at|(style|archetype)_(id|name)|expected_log_score|surprise")
_BLOCK_BYTES, _EVENTS_IN_A_RUN = 2**18, 4096
_LINES_ABOVE_A_HEADER = 50

ParseTicks = Callable[[Sequence[bytes]], tuple[TickBatch, Sequence[int]]]
"""A quicker parser for clean ticks. It returns those that it can read, and how many came from each text."""


class Run(NamedTuple):
    """Some events of a file, and their lines. Each None stands for the next tick of `ticks`."""

    file: str
    lines: Sequence[int]
    events: Sequence[Event | Fault | None]
    ticks: TickBatch = NO_TICKS


class Context(NamedTuple):
    """How sources are read. The `categorical` extras are never read as numbers."""

    decoder: Decoder
    categorical: Sequence[str]
    warn: Callable[[str], None]
    parse_ticks: ParseTicks | None = None


class Source(NamedTuple):
    """A file, a sheet or a table. A table's rows may be in any order, JSON is a stream, and a recording is clean."""

    name: str
    kind: Literal["table", "json", "recording"]
    read: Callable[[ParseTicks | None], Iterator[Run]]
    first: Fields
    """Its first record, or only its headings."""
    is_pipe: bool = False


def read_sources(given: Iterable[str | Path | Table], context: Context) -> Iterator[tuple[Source, Iterator[Run]]]:
    """Yield each source with its events. Those that are merged come together, under the first of them."""
    sources = [source for each in given for source in _open(each, context)]
    _check_columns(sources, context)
    firsts = {n: context.decoder.columns.fields_of(each.first) for n, each in enumerate(sources) if not each.is_pipe}
    parts = [n for n, fields in firsts.items() if fields.keys() & {"winner", *_MOVEMENT, *_COMBAT}]
    streams = [n for n in parts if sources[n].kind == "json" and firsts[n].keys() & _MOVEMENT]
    are_apart = len(parts) < 2 or len({str(firsts[n].get("match_id", n)) for n in streams}) == len(parts)
    merged = set() if are_apart else set(parts)
    for n, source in enumerate(sources):
        if n not in merged:
            yield source, _merge([source], context) if source.kind == "table" else source.read(context.parse_ticks)
        elif n == parts[0]:
            yield source, _merge([sources[part] for part in parts], context)


def _merge(sources: Sequence[Source], context: Context) -> Iterator[Run]:
    runs = ((n, run) for n, source in enumerate(sources) for run in source.read(None))
    rows: Iterator[Row] = ((n, *each) for n, run in runs for each in zip(run.lines, run.events, strict=True))  # type: ignore[misc]
    rows = rows if sources[0].is_pipe else sort_rows(rows, context.warn)
    for n, line, event in make_ticks(rows, context.decoder.limits, context.warn, pipe=sources[0].is_pipe):
        yield Run(sources[n].name, [line], [event])


def _check_columns(sources: Sequence[Source], context: Context) -> None:
    """`--column` applies to the sources that have its column. JSON has no header, so only its results are checked."""
    columns = context.decoder.columns
    if sources and all(source.kind == "table" and source.first for source in sources):
        headings = {heading: None for source in sources for heading in source.first}
        columns.require(headings, columns.fields, sources[0].name if len(sources) == 1 else "The input")
    for source in sources:
        fields = columns.fields_of(source.first).keys()
        if "units" in fields and source.kind == "json":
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
    if file.is_pipe or not (blocks := import_as_json(recording)):
        return [_open_text(file, context)]
    decoder = Decoder(CoordinateSystem(), context.decoder.limits, Columns())
    return [Source(file.name, "recording", partial(_read_recording, file.name, blocks, decoder), {}, is_pipe=True)]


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
    fields_of, headers = _table_fields(file.path, context), []
    for number, line in islice(filled, _LINES_ABOVE_A_HEADER):
        if json_events.OPENS_ARRAY.match(text := line.strip()):
            return _open_json(file, "lines" if line.endswith((b"}]\n", b"[]\n")) else "array", context)
        if text.startswith(b"{"):
            is_pretty = not text.endswith(b"}") and json_events.is_pretty_printed(line, next(filled, (0, b""))[1])
            return _open_json(file, "pretty" if is_pretty else "lines", context)
        headers.append(Header.parse(number, line, fields_of))
        if not headers[-1].missing_fields:
            break
    if not headers:
        return _open_json(file, "lines", context)
    header = _choose_header(headers, file.name, context)

    def read() -> Rows:
        cells = split_cells(whole_lines(file.chunks(), context.decoder.limits.body_bytes), header)
        yield from name_cells(cells, header, fields_of, context.categorical)
        yield from [(*file.damage, b"")] if file.damage else []

    return _open_rows(file.name, header, read, context, is_pipe=file.is_pipe)


def _open_json(file: File, layout: Literal["lines", "array", "pretty"], context: Context) -> Source:
    decoder, longest, first = context.decoder, context.decoder.limits.body_bytes, Fields()
    scan = partial(json_events.scan_events, in_an_array=layout == "array")
    split = whole_lines if layout == "lines" else scan

    def read(parse_ticks: ParseTicks | None) -> Iterator[Run]:
        chunks = _join_tick_chunks(file.chunks()) if parse_ticks and not file.is_pipe else file.chunks()
        for line, text in split(chunks, longest):
            lines = text.removesuffix(b"\n").split(b"\n") if isinstance(text, bytes) and layout == "lines" else [text]
            yield from _read_texts(file.name, line, lines, decoder, parse_ticks if layout == "lines" else None)
        if file.damage:
            yield Run(file.name, file.damage[:1], file.damage[1:])

    texts = (each for _, text in split(file.first_lines(), longest) for each in _split_line(text))
    for text in islice(texts, _LINES_ABOVE_A_HEADER):
        with suppress(EventError):
            if isinstance(text, bytes) and (first := decode_object(text, decoder.limits)):
                break
    return Source(file.name, "json", read, first, file.is_pipe)


def _open_rows(name: str, header: Header, rows: Callable[[], Rows], context: Context, *, is_pipe: bool) -> Source:
    def read(_: object) -> Iterator[Run]:
        resolver = LocaleResolver(rows(), None if is_pipe else rows, semicolons=header.delimiter == ";")
        for n, (line, fields, text) in enumerate(resolver.resolve()):
            if not n and type(fields) is dict and "score" in fields and _DAY_NUMBER.fullmatch(str(fields.get("ts"))):
                fix = "If it is a spreadsheet's day number, format the column as a date."
                context.warn(f"{name} has ts {fields['ts']}, read as seconds. {fix}")
            events = [fields] if isinstance(fields, Fault) else context.decoder.to_events(fields, text, is_row=True)
            yield Run(name, [line] * len(events), events)

    return Source(name, "table", read, dict.fromkeys(header.headings), is_pipe)


def _open_sheet(path: Path, sheet: str, rows: list[list[Any]], context: Context) -> list[Source]:
    name, fields_of = f"{path}, sheet {sheet}", _table_fields(path, context, sheet)
    headers = [Header.of(line, cells, fields_of) for line, cells in enumerate(rows[:_LINES_ABOVE_A_HEADER], 1)]
    header = _choose_header(headers, name, context)

    def read() -> Rows:
        below = enumerate(rows[header.line :], header.line + 1)
        return name_cells(((n, row, tables.to_json(row)) for n, row in below), header, fields_of, context.categorical)

    return [_open_rows(name, header, read, context, is_pipe=False)]


def _open_table(table: Table, name: str, context: Context) -> Source:
    """Open Parquet, a DataFrame or dicts. A row's line is its place, from 1. Dicts of whole ticks are a stream."""
    path = table if isinstance(table, Path) else Path()
    fields_of, headings = _table_fields(path, context), tables.headings_of(table)
    header = Header.of(1, headings or (), fields_of)
    if headings is not None:
        header.check(context.decoder.columns, name)

    def read() -> Rows:
        for line, text in enumerate(tables.json_rows(table), 1):
            try:
                yield line, _from_archive(fields_of(decode_object(text, context.decoder.limits)), context), text
            except EventError as error:
                yield line, error.fault(text), text

    is_stream = headings is None and not isinstance(table, Mapping)
    is_stream = is_stream and (not isinstance(table, Sequence) or any("units" in row for row in table[:100]))
    return _open_rows(name, header, read, context, is_pipe=is_stream)


def _from_archive(fields: Fields, context: Context) -> Fields:
    """Turn a row of the archive's `matches` or `results` back into what was sent. Leave any other as it is."""
    if "began_at" in fields and "winner" in fields:
        return {"type": "end", "match_id": fields.get("match_id"), "winner": fields["winner"]}
    if "extras" in fields and "style_id" in fields:
        extras = decode_object(str(fields["extras"]).encode(), context.decoder.limits)
        return {key: value for key, value in fields.items() if not _ARCHIVES_OWN.fullmatch(key)} | extras
    return fields


def _choose_header(rows: Sequence[Header], name: str, context: Context) -> Header:
    """Return the first row that names the required fields, which may be below a title."""
    header = next((row for row in rows if not row.missing_fields), None) or max(rows, key=Header.likelihood)
    header.check(context.decoder.columns, name)
    return header


def _table_fields(path: Path, context: Context, sheet: str = "") -> Callable[[Fields], Fields]:
    """Return what gives a row's fields, with those that its path states: `match_id=m1/`, or `kills` for the kind."""
    pairs = (part.partition("=") for part in path.parent.parts if "DEFAULT_PARTITION" not in part)
    stated = {field_name(key): unquote(value) for key, _, value in pairs if value}
    folder = next((part for part in reversed(path.parent.parts) if "=" not in part), "")
    kind = next(filter(None, map(_kind_named_by, (sheet, path.name, folder))), None)

    def fields_of(record: Fields) -> Fields:
        fields = context.decoder.columns.fields_of(stated | record if stated else record)
        is_combat = "attacker" in fields or "victim" in fields
        return {"kind": find_kind(fields) or kind} | fields if kind and is_combat else fields

    return fields_of


def _kind_named_by(title: str) -> str | None:
    words = " ".join(map(field_name, re.findall(r"[A-Za-z]+", title))).replace("_", " ")
    kinds = [kind for kind, names in _COMBAT_TABLES.items() if re.search(rf"\b({names})s?\b", words)]
    return kinds[0] if len(kinds) == 1 else None


def _read_recording(
    name: str, blocks: Iterator[bytes], decoder: Decoder, parse_ticks: ParseTicks | None
) -> Iterator[Run]:
    line = 1
    try:
        for block in blocks:
            yield from _read_texts(name, line, block.splitlines(), decoder, parse_ticks)
            line += block.count(b"\n")
    except UserError as error:
        yield Run(name, [line], [malformed(str(error)).fault(b"")])


def _read_texts(
    name: str, first: int, texts: Sequence[Any], decoder: Decoder, parse_ticks: ParseTicks | None
) -> Iterator[Run]:
    """Read consecutive lines in the quickest way that fits them. Every way gives the same events."""
    block, numbers = b"" if isinstance(texts[0], Fault) else b"\n".join(texts), range(first, first + len(texts))
    ticks = NO_TICKS
    counts: Sequence[int] = [0] * len(texts)
    if parse_ticks and b'"units"' in block and len(block) <= decoder.longest_as_is and all(texts):
        ticks, counts = parse_ticks([text if text[:1] == b"{" and text.find(b'"units"') > 0 else b"" for text in texts])
    clean = decoder.decode_clean(block) if block[:1] == b"{" and not ticks else None
    if len(ticks) == len(texts) or len(clean or ()) == len(texts):
        yield Run(name, numbers, clean or [None] * len(ticks), ticks)
        return

    def decode(text: bytes | Fault) -> Iterator[Event | Fault]:
        return chain.from_iterable(map(decoder.decode_any, _split_line(text)))

    lines = zip(numbers, texts, counts, strict=True)
    found, taken = ((n, event) for n, text, count in lines for event in ([None] if count else decode(text))), 0
    while some := list(islice(found, _EVENTS_IN_A_RUN)):
        some_numbers, events = zip(*some, strict=True)
        count = sum(event is None for event in events)
        yield Run(name, some_numbers, events, ticks.between(taken, taken + count))
        taken += count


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


def _split_line(line: bytes | Fault) -> Iterable[bytes | Fault]:
    if isinstance(line, Fault):
        return [line]
    return json_events.split_events(text) if (text := line.strip()).startswith(b"[") else filter(None, [text])
