"""The events of a file or a table.

`File` gives a file or standard input as UTF-8, whatever its compression and encoding. `Source` tells the layout from
the first lines, since a pipe has no name, and reads it in the quickest way that fits.
"""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from squadsense_models.errors import UserError
from squadsense_models.events.faults import EventError, Fault, NumberedText, malformed, past_limit
from squadsense_models.events.json_events import (
    CHUNK_BYTES,
    OPENS_ARRAY,
    Decoder,
    decode_object,
    is_pretty_printed,
    may_be_tick,
    scan_events,
    split_events,
)
from squadsense_models.events.normalize import Fields
from squadsense_models.events.rows import Header, LocaleResolver, Rows, arrange_rows, read_rows
from squadsense_models.events.schema import Event
from squadsense_models.tables import Table, TableError, headings_of, json_rows
from squadsense_models.ticks import TickBatch

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Not xopen, whose gzip loses up to 64 KB of the text before a cut.
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive; save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"PAR1": "Parquet, which cannot be read through a pipe or further compression; name the file itself",
}
_DAY_NUMBER = re.compile(r"[45]\d{4}([.,]\d+)?")
"""Days since 1900, from 2009 to 2064: what a date is saved as once its cell has lost its format."""
_BLOCK_BYTES = 2**18
_LINES_ABOVE_A_HEADER = 50

ParseTicks = Callable[[Sequence[bytes]], tuple[TickBatch, Sequence[int]]]
"""A quicker parser for clean ticks. It returns those that it can read, and how many came from each text."""


class Run(NamedTuple):
    """Events from consecutive lines, one to a line. Each None stands for the next tick of `ticks`."""

    first_line: int
    events: Sequence[Event | Fault | None]
    ticks: TickBatch | None = None


class File:
    """A file's text as it arrives. If it breaks off, the text ends early and `damage` says why."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.name = "standard input" if str(path) == "-" else str(path)
        self.is_pipe = str(path) == "-" or not self.path.is_file()
        self.damage: Run | None = None

    def is_parquet(self) -> bool:
        with self._open() as binary:
            return bool(binary.read(4) == b"PAR1")

    def chunks(self) -> Generator[bytes, None, None]:
        """Yield as many whole lines as have arrived, or a part of a long one."""
        line, rest = 1, b""
        with self._open() as binary:
            try:
                for text in self._decode(binary):
                    text = rest + text
                    end = text.rfind(b"\n") + 1 or (len(text) if len(text) >= CHUNK_BYTES else 0)
                    line, rest = line + text.count(b"\n"), text[end:]
                    if end:
                        yield text[:end]
            except (EOFError, OSError, UnicodeError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                reason = f"The file is cut short or damaged from here on ({error}); copy or export it again."
                self.damage = Run(line, [malformed(reason).fault(b"")])
                return
        if rest:
            yield rest

    def _decode(self, binary: Any) -> Iterator[bytes]:
        for signature, unpack in _DECOMPRESSORS.items():
            if binary.peek(8).startswith(signature):
                binary = unpack(binary)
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

    def _open(self) -> AbstractContextManager[Any]:
        if self.name == "standard input":
            stdin: Any = sys.stdin.buffer
            return nullcontext(stdin if hasattr(stdin, "peek") else io.BufferedReader(io.BytesIO(stdin.read())))
        try:
            return self.path.open("rb")
        except IsADirectoryError:
            raise UserError(f"{self.name} is a folder; name the files in it.") from None
        except OSError as error:
            raise UserError(f"Cannot read {self.name} ({error.strerror}); check the path.") from None


class Source:
    """Reads one file or table, which messages call `name`. The `categorical` extras are never read as numbers."""

    def __init__(self, name: str, decoder: Decoder, categorical: Sequence[str], warn: Callable[[str], None]) -> None:
        self._name, self._decoder, self._categorical, self._warn = name, decoder, categorical, warn
        self._columns, self._limits = decoder.columns, decoder.limits
        self._first_event_checked = False

    def read_file(self, file: File, parse_ticks: ParseTicks | None = None) -> Iterator[Run]:
        if not file.is_pipe and file.is_parquet():
            yield from self.read_table(file.path)
            return
        with closing(file.chunks()) as opened:
            seen: list[bytes] = []
            layout = self._find_layout(_lines_of(opened, seen))
            chunks, longest = chain(seen, opened), self._limits.body_bytes
            if isinstance(layout, Header):
                yield from self._read_csv(file, layout, chunks)
            elif layout == "lines":
                blocks = _join_tick_chunks(chunks) if parse_ticks and not file.is_pipe else chunks
                for line, block in _whole_lines(blocks, longest):
                    yield from self._read_block(line, block, parse_ticks)
            else:
                for line, text in scan_events(chunks, longest, in_an_array=layout == "array"):
                    yield from self._read_json(line, text)
        if file.damage:
            yield file.damage

    def read_table(self, table: Table) -> Iterator[Run]:
        """Read Parquet, a DataFrame or dicts. A row's line is its place, from 1."""

        def rows() -> Rows:
            for line, text in enumerate(json_rows(table), 1):
                try:
                    yield line, self._columns.fields_of(decode_object(text, self._limits)), text
                except EventError as error:
                    yield line, error.fault(text), text

        try:
            if (headings := headings_of(table)) is None:
                yield from self._read_rows(rows(), pipe=not isinstance(table, Sequence | Mapping))
                return
            self._check_header(Header.of(headings, self._columns))
            dated = any(isinstance(first, dict) and type(first.get("ts")) is str for _, first, _ in islice(rows(), 1))
            yield from self._read_rows(LocaleResolver(rows(), rows).resolve() if dated else rows(), pipe=False)
        except TableError as error:
            raise TableError(f"Cannot read {self._name}: {error}") from error

    def _find_layout(self, lines: Iterator[bytes]) -> Literal["lines", "array", "pretty"] | Header:
        filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        headers = []
        for number, line in islice(filled, _LINES_ABOVE_A_HEADER):
            text = line.strip()
            if OPENS_ARRAY.match(text):
                return "lines" if line.endswith((b"}]\n", b"[]\n")) else "array"
            if text.startswith(b"{"):
                pretty = not text.endswith(b"}") and is_pretty_printed(line, next(filled, (0, b""))[1])
                return "pretty" if pretty else "lines"
            headers.append(Header.read(number, line, self._columns))
            if not headers[-1].missing_fields:
                return headers[-1]
        return max(headers, key=Header.likelihood) if headers else "lines"

    def _read_block(self, first: int, block: bytes | Fault, parse_ticks: ParseTicks | None) -> Iterator[Run]:
        """Read whole lines in the quickest way that fits them. Every way gives the same events."""
        if isinstance(block, Fault):
            return self._read_json(first, block)
        if not self._first_event_checked:
            self._check_first_event(chain.from_iterable(map(_events_on_line, io.BytesIO(block))))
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
                    self._columns.check_result_keys(first, self._name, self._warn)
                return

    def _check_header(self, header: Header) -> None:
        header.check(self._columns, self._name)
        self._columns.check_result_keys(dict.fromkeys(header.headings), self._name, self._warn)

    def _read_csv(self, file: File, header: Header, chunks: Iterator[bytes]) -> Iterator[Run]:
        def rows(chunks: Iterator[bytes]) -> Rows:
            return read_rows(_whole_lines(chunks, self._limits.body_bytes), header, self._columns, self._categorical)

        self._check_header(header)
        reread = None if file.is_pipe else lambda: rows(File(file.path).chunks())
        table = LocaleResolver(rows(chunks), reread, semicolons=header.delimiter == ";").resolve()
        first = list(islice(table, 1))
        for _, fields, _ in first:
            if isinstance(fields, dict) and "score" in fields and _DAY_NUMBER.fullmatch(str(fields["ts"])):
                fix = "If it is a spreadsheet's day number, format the column as a date."
                self._warn(f"{self._name} has ts {fields['ts']}, read as seconds. {fix}")
        return self._read_rows(chain(first, table), pipe=file.is_pipe)

    def _read_rows(self, rows: Rows, *, pipe: bool) -> Iterator[Run]:
        events = ((line, self._read_row(fields, original), original) for line, fields, original in rows)
        for line, event, _ in arrange_rows(events, self._limits, self._warn, pipe=pipe):
            yield Run(line, [event])

    def _read_row(self, fields: Fields | Fault, original: bytes) -> Event | Fault:
        try:
            return fields if isinstance(fields, Fault) else self._decoder.normalizer.to_event(fields, is_row=True)
        except EventError as error:
            return error.fault(original)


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


def _whole_lines(chunks: Iterable[bytes], longest: int) -> Iterator[NumberedText]:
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


def _check_length(line: bytes, longest: int) -> bytes | Fault:
    if len(line) - line.endswith(b"\n") <= longest:
        return line
    return past_limit(None, f"The line is over {longest} bytes long", "body_bytes", longest).fault(line[:CHUNK_BYTES])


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
