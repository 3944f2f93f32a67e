"""Files as lines of UTF-8. Libraries undo the compression and the encoding, and find a table's delimiter."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from itertools import chain, tee
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from squadsense_models.errors import UserError
from squadsense_models.events.faults import Fault, malformed, past_limit
from squadsense_models.tables import database

STANDARD_INPUT = "standard input"
CHUNK_BYTES, _BLOCK_BYTES = 2**16, 2**18
UNENDED = b"\r"
"""Follows a last line that has no line end. It reads as white space, and `to_utf8` leaves it in no other line."""


class File:
    """A file or standard input. If it breaks off, its content ends early and `damage` says why."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = STANDARD_INPUT if str(path) == "-" else str(path)
        self.is_pipe = str(path) == "-" or not path.is_file()
        self.damage: Fault | None = None
        self._pipe = to_utf8(self.content())

    def content(self) -> Iterator[bytes]:
        """Yield the bytes from the start, decompressed: a file's in blocks, and a pipe's as they arrive."""
        import xopen

        vars(xopen).update(igzip=None, gzip_ng=None)  # unlike Python's own gzip, these lose the end of a cut file
        block = b""
        with self._open() as binary:
            try:
                stream: Any = xopen.xopen(binary, "rb", threads=0)
                for chunk in iter(partial(stream.read1, CHUNK_BYTES), b""):
                    block += chunk
                    if self.is_pipe or len(block) >= _BLOCK_BYTES:
                        yield block
                        block = b""
            except Exception as error:  # each decompressor has errors of its own
                reason = f"The file is cut short or damaged from here on ({error}); copy or export it again."
                self.damage = malformed(reason).fault(b"")
        yield block

    def text(self, *, peek: bool = False) -> Iterator[bytes]:
        """Yield the text from the start, in pieces. To `peek` does not use up a pipe."""
        if not self.is_pipe:
            return to_utf8(self.content())
        self._pipe, ahead = tee(self._pipe) if peek else (iter(()), self._pipe)
        return ahead

    def lines(self, longest: int, *, peek: bool = False) -> Iterator[list[bytes | Fault]]:
        """Yield runs of lines, without their ends. One that is too long is a fault, and is never held whole."""
        too_long = past_limit(None, f"The line is over {longest} bytes long", "body_bytes", longest)
        rest, is_skipping = b"", False
        for chunk in self.text(peek=peek):
            if is_skipping:
                _, line_end, chunk = chunk.partition(b"\n")
                is_skipping = not line_end
            *lines, rest = (rest + chunk).split(b"\n")
            if len(rest) > longest:
                lines, rest, is_skipping = [*lines, rest], b"", True
            if lines:
                yield [line if len(line) <= longest else too_long.fault(line[:CHUNK_BYTES]) for line in lines]
        if last := self.damage or (rest and rest + UNENDED):
            yield [last]

    def _open(self) -> AbstractContextManager[Any]:
        if self.name == STANDARD_INPUT:
            return nullcontext(sys.stdin.buffer)
        try:
            raw = io.FileIO(self.path)
        except OSError as error:
            raise UserError(f"Cannot read {self.name} ({error.strerror}); check the path.") from None
        raw.name = ""  # so that xopen goes by the content: a browser may unpack a download and keep its name
        return io.BufferedReader(raw)


def files_in(folder: Path) -> list[Path]:
    """Return the files under a folder by name, 2 before 10, but for hidden ones. Of an archive, only its input."""
    inputs = ("positions", "combat", "results", "matches") if (folder / "archive.json").exists() else ("",)
    paths = [path for top in inputs for path in (folder / top).rglob("*") if path.name != "empty.parquet"]
    visible = [path for path in paths if not any(part[0] in "._" for part in path.relative_to(folder).parts)]
    if not (files := list(filter(Path.is_file, visible))):
        raise UserError(f"{folder} is a folder with no files; check the path.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def to_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield text in any form of Unicode as UTF-8, with Unix line ends. Bytes that are not UTF-8 stay as they are."""
    first = next(rest := iter(chunks), b"")
    encoding = json.detect_encoding(first)
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if encoding.startswith("utf-8") else "replace")
    decode = io.IncrementalNewlineDecoder(decoder, translate=True).decode
    for chunk in chain([first], rest, [b""]):
        yield decode(chunk, final=not chunk).encode(errors="surrogateescape")


def decode_table_line(line: bytes) -> str:
    """Decode UTF-8, or the code page of Excel's plain CSV. Validity alone decides, as gamer tags look like noise.

    Each line is asked, since the first name that is not ASCII may come after any sample of the file.
    """
    if line.isascii():
        return line.decode()
    from charset_normalizer import from_bytes

    text = from_bytes(line, steps=1, chunk_size=1, cp_isolation=["utf_8", "cp1252"], preemptive_behaviour=False).best()
    return str(text) if text else line.decode(errors="surrogateescape")


@lru_cache(maxsize=64)
def find_delimiter(line: bytes) -> str:
    """Return the delimiter of a line of headings. The rows below would mislead, with their decimal commas and lists."""
    unquoted = re.sub(r'"[^"]*"', "cell", line.decode(errors="replace"))  # DuckDB would refuse a title's stray quote
    with TemporaryDirectory() as folder, database() as connection:
        (path := Path(folder, "header.csv")).write_text(unquoted + "\n", "utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, quote = '', comment = '', ignore_errors = true)"
        return str(connection.execute(query, [str(path)]).fetchone()[0])
