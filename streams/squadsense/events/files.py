"""Opens a file or standard input as UTF-8 text, whatever its compression, encoding and line endings."""

import gzip
import io
import sys
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from squadsense.errors import UserError
from squadsense.events.charsets import encoding_of, error_handler
from squadsense.events.faults import Fault, FaultCode, past_limit

Line = tuple[int, bytes | Fault]
"""A line number from 1, and the text that begins there or the reason why it could not be had."""

_PIECE = 2**16
_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive; save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"PAR1": "a Parquet file; export it as CSV or JSON Lines",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"BZh9": "compressed with bzip2; unpack it, or use gzip",
}


class TextFile:
    """A file's text as it arrives. If it breaks off, the text ends early and `damage` says why."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        self.name = "standard input" if str(path) == "-" else str(path)
        self.damage: tuple[int, Fault] | None = None

    def pieces(self) -> Generator[bytes, None, None]:
        """Lines with their endings, a long one in several pieces."""
        line = 1
        with ExitStack() as stack:
            try:
                text = self._open(stack)
                errors = error_handler(text.encoding)
                while piece := text.readline(_PIECE):
                    yield piece.encode("utf-8", errors)
                    line += piece.endswith("\n")
            except (EOFError, OSError, UnicodeError, zlib.error) as error:
                reason = f"The file is cut short or damaged from here on ({error}); copy or export it again."
                self.damage = line, Fault(reason, None, FaultCode.MALFORMED.value, b"")

    def _open(self, stack: ExitStack) -> io.TextIOWrapper:
        binary = self._open_binary(stack)
        if binary.peek(2).startswith(_GZIP):
            binary = stack.enter_context(gzip.GzipFile(fileobj=binary))
        start = binary.peek(512)[:512]
        for signature, what in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise UserError(f"{self.name} is {what}.")
        encoding = encoding_of(start)
        if "\0" in start.decode(encoding, "replace").partition("\n")[0] or start.startswith(b"\x89PNG"):
            raise UserError(f"{self.name} is not text; give JSON Lines, a JSON array, CSV or TSV, gzipped or not.")
        text = io.TextIOWrapper(binary, encoding, error_handler(encoding))
        stack.callback(text.detach)  # otherwise it would close standard input
        return text

    def _open_binary(self, stack: ExitStack) -> Any:
        if str(self._path) == "-":
            stdin: Any = sys.stdin.buffer
            return stdin if hasattr(stdin, "peek") else io.BufferedReader(io.BytesIO(stdin.read()))
        try:
            return stack.enter_context(Path(self._path).open("rb"))
        except IsADirectoryError:
            raise UserError(f"{self.name} is a folder; name the files in it.") from None
        except FileNotFoundError:
            raise UserError(f"There is no file {self.name}; check the path.") from None
        except OSError as error:
            raise UserError(
                f"Cannot read {self.name} ({error.strerror}); check the path and its permissions."
            ) from None


def whole_lines(pieces: Iterable[bytes], longest: int) -> Iterator[Line]:
    """Numbered lines. One that is too long is never held in memory whole."""
    number, line = 1, b""
    for piece in pieces:
        if len(line) <= longest:
            line += piece
        if piece.endswith(b"\n"):
            yield number, line if len(line) <= longest else _within(line, longest)
            number, line = number + 1, b""
    if line:
        yield number, _within(line, longest)


def _within(line: bytes, longest: int) -> bytes | Fault:
    if len(line) - line.endswith(b"\n") <= longest:
        return line
    return past_limit(None, f"The line is over {longest} bytes long", "body_bytes", longest).fault(line[:_PIECE])
