"""Files as text. Libraries undo the compression and the encoding, and find a table's delimiter."""

import codecs
import gzip
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from itertools import tee
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from squadsense_models.errors import UserError
from squadsense_models.events.faults import Fault, NumberedText, malformed, past_limit
from squadsense_models.events.json_events import CHUNK_BYTES
from squadsense_models.tables import database

STANDARD_INPUT = "standard input"
PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GZIP = b"\x1f\x8b"
_ARCHIVED_INPUT = ("positions", "combat", "results", "matches")


class File:
    """A file or standard input, as UTF-8. If it breaks off, the text ends early and `damage` says where and why."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = STANDARD_INPUT if str(path) == "-" else str(path)
        self.is_pipe = str(path) == "-" or not path.is_file()
        self.damage: tuple[int, Fault] | None = None
        self._pipe = self._read_lines()

    def signature(self) -> bytes:
        with nullcontext(io.BytesIO()) if self.is_pipe else self._open() as binary:
            return bytes(binary.read(4))

    def chunks(self) -> Iterator[bytes]:
        """Yield the text from its start: as many whole lines as have arrived, or a part of a long one."""
        return self._pipe if self.is_pipe else self._read_lines()

    def first_lines(self) -> Iterator[bytes]:
        """Yield lines from the start, without using up a pipe."""
        self._pipe, ahead = tee(self._pipe) if self.is_pipe else (self._pipe, self.chunks())
        return (line for chunk in ahead for line in io.BytesIO(chunk))

    def _read_lines(self) -> Iterator[bytes]:
        line, rest = 1, b""
        with self._open() as binary:
            try:
                for text in self._decode(_decompress(binary)):
                    text = rest + text
                    end = text.rfind(b"\n") + 1 or (len(text) if len(text) >= CHUNK_BYTES else 0)
                    line, rest = line + text.count(b"\n"), text[end:]
                    if end:
                        yield text[:end]
            except UserError:
                raise
            except Exception as error:  # each decompressor has errors of its own
                reason = f"The file is cut short or damaged from here on ({error}); copy or export it again."
                self.damage = line, malformed(reason).fault(b"")
                return
        if rest:
            yield rest

    def _decode(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        start = next(chunks, b"")
        encoding, errors = _detect_encoding(start)
        if start.startswith((PARQUET, *WORKBOOKS)):
            raise UserError(f"{self.name} is Parquet or a workbook, piped or compressed; name the file itself.")
        if "\0" in start[:512].decode(encoding, "replace").partition("\n")[0] or start.startswith(b"\x89PNG"):
            raise UserError(f"{self.name} is not text; give JSON, CSV, TSV, Parquet, a workbook or a recording.")
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
        while start:
            yield decoder.decode(start).encode("utf-8", errors)
            start = next(chunks, b"")
        yield decoder.decode(b"", final=True).encode("utf-8", errors)

    def _open(self) -> AbstractContextManager[Any]:
        if self.name == STANDARD_INPUT:
            stdin: Any = sys.stdin.buffer
            return nullcontext(stdin if hasattr(stdin, "peek") else io.BufferedReader(io.BytesIO(stdin.read())))
        try:
            raw = io.FileIO(self.path)
        except OSError as error:
            raise UserError(f"Cannot read {self.name} ({error.strerror}); check the path.") from None
        raw.name = ""  # so that xopen goes by the content: a browser may unpack a download and keep its name
        return io.BufferedReader(raw)


def files_in(folder: Path) -> list[Path]:
    """Return the files under a folder by name, 2 before 10, but for hidden ones. Of an archive, only its input."""
    tops = [folder / name for name in _ARCHIVED_INPUT] if (folder / "archive.json").exists() else [folder]
    paths = [path for top in tops for path in top.rglob("*") if path.is_file() and path.name != "empty.parquet"]
    visible = [path for path in paths if not any(part[0] in "._" for part in path.relative_to(folder).parts)]
    if not visible:
        raise UserError(f"{folder} is a folder with no files; check the path.")
    return sorted(visible, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def _decompress(binary: Any) -> Iterator[bytes]:
    """Gzip is left to the standard library, since xopen's quicker reader loses the last piece of a file that is cut."""
    from xopen import xopen

    stream: Any = gzip.open(binary) if binary.peek().startswith(_GZIP) else xopen(binary, "rb", threads=0)  # noqa: SIM115
    return iter(partial(stream.read1, CHUNK_BYTES), b"")


def as_utf8(payload: bytes) -> bytes:
    encoding, errors = _detect_encoding(payload)
    try:
        return payload if encoding == "utf-8" else payload.decode(encoding, errors).encode("utf-8", errors)
    except UnicodeDecodeError:
        return payload


def _detect_encoding(start: bytes) -> tuple[str, str]:
    """Return the form of Unicode, and an error handler under which invalid text stays invalid, to be refused later."""
    encoding = json.detect_encoding(start[:4])
    return encoding, "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"


def decode_table_line(line: bytes) -> str:
    """Decode UTF-8, or the code page of Excel's plain CSV. Validity alone decides, as gamer tags look like noise."""
    if line.isascii():
        return line.decode()
    from charset_normalizer import from_bytes

    text = from_bytes(line, steps=1, chunk_size=1, cp_isolation=["utf_8", "cp1252"], preemptive_behaviour=False).best()
    return str(text) if text else line.decode(errors="surrogateescape")


@lru_cache(maxsize=64)
def find_delimiter(line: str) -> str:
    """Return the delimiter of a line of headings. The rows below would mislead, with their decimal commas and lists."""
    with TemporaryDirectory() as folder, database() as connection:
        (path := Path(folder, "header.csv")).write_bytes(line.encode(errors="replace"))
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, quote = '', comment = '', ignore_errors = true)"
        return str(connection.execute(query, [str(path)]).fetchone()[0])


def whole_lines(chunks: Iterable[bytes], longest: int) -> Iterator[NumberedText]:
    """Yield runs of whole lines, none longer than `longest`. A line that is too long is never held in memory whole."""

    def checked(line: bytes) -> bytes | Fault:
        if len(line) - line.endswith(b"\n") <= longest:
            return line
        error = past_limit(None, f"The line is over {longest} bytes long", "body_bytes", longest)
        return error.fault(line[:CHUNK_BYTES])

    number, start = 1, b""
    for chunk in chunks:
        if b"\n" not in chunk:
            start += chunk if len(start) <= longest else b""
            continue
        text, start = start + chunk, b""
        yield from [(number, text)] if len(text) <= longest else enumerate(map(checked, io.BytesIO(text)), number)
        number += chunk.count(b"\n")
    if start:
        yield number, checked(start)
