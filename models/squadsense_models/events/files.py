"""Opens a file or standard input as UTF-8 text, whatever its compression, encoding and line endings."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from squadsense_models.errors import UserError
from squadsense_models.events.faults import Fault, malformed, past_limit

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Lines = tuple[int, bytes | Fault]
"""A line number from 1, and the text that begins there or the reason why it could not be had."""

PIECE = 2**16
_PARQUET = b"PAR1"
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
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

    def pieces(self) -> Generator[bytes, None, None]:
        """As many whole lines as have arrived, or a part of a long one."""
        line, rest = 1, b""
        with ExitStack() as stack:
            try:
                for text in self._decoded(self._open(stack), stack):
                    text = rest + text
                    end = text.rfind(b"\n") + 1 or (len(text) if len(text) >= PIECE else 0)
                    line, rest = line + text.count(b"\n"), text[end:]
                    if end:
                        yield text[:end]
            except (EOFError, OSError, UnicodeError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                reason = f"The file is cut short or damaged from here on ({error}); copy or export it again."
                self.damage = line, malformed(reason).fault(b"")
                return
        if rest:
            yield rest

    def _decoded(self, binary: Any, stack: ExitStack) -> Iterator[bytes]:
        for signature, unpack in _UNPACKERS.items():
            if binary.peek(8).startswith(signature):
                binary = stack.enter_context(unpack(binary))
        start = binary.peek(512)[:512]
        for signature, what in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise UserError(f"{self.name} is {what}.")
        encoding, errors = _encoding_of(start)
        if "\0" in start.decode(encoding, "replace").partition("\n")[0] or start.startswith(b"\x89PNG"):
            raise UserError(f"{self.name} is not text; give JSON Lines, a JSON array, CSV, TSV or Parquet.")
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
        while data := binary.read1(PIECE):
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


def whole_lines(pieces: Iterable[bytes], longest: int) -> Iterator[Lines]:
    """Runs of whole lines, none longer than `longest`. A line that is too long is never held in memory whole."""
    number, start = 1, b""
    for piece in pieces:
        if b"\n" not in piece:
            start += piece if len(start) <= longest else b""
            continue
        text, start = start + piece, b""
        if len(text) <= longest:
            yield number, text
        else:
            yield from enumerate((_within(line, longest) for line in io.BytesIO(text)), number)
        number += piece.count(b"\n")
    if start:
        yield number, _within(start, longest)


def as_utf8(payload: bytes) -> bytes:
    encoding, errors = _encoding_of(payload)
    try:
        return payload if encoding == "utf-8" else payload.decode(encoding, errors).encode("utf-8", errors)
    except UnicodeDecodeError:
        return payload


def _encoding_of(start: bytes) -> tuple[str, str]:
    """With an error handler under which what was not valid stays invalid, to be refused rather than altered."""
    encoding = json.detect_encoding(start[:4])
    return encoding, "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"


def _within(line: bytes, longest: int) -> bytes | Fault:
    if len(line) - line.endswith(b"\n") <= longest:
        return line
    return past_limit(None, f"The line is over {longest} bytes long", "body_bytes", longest).fault(line[:PIECE])
