"""The archive's files: `TABLE/date=DAY/NAME.parquet`, in a folder or on S3.

Every change is one compare-and-swap. Its files are written under `.drafts`, with a journal that lists their moves.
Then, under the archive's lock, what it was based on is checked, the journal is sealed, and the drafts are moved into
place. So a reader sees all of a file or none, no writer undoes or doubles another's work, and whoever takes the lock
next finishes a sealed journal that a crash cut short.
"""

import json
import os
import random
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from posixpath import dirname
from threading import get_ident
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from filelock import FileLock
from pyarrow import fs

from squadsense.archive.schema import FORMAT, TABLES, TableSpec
from squadsense.errors import Unavailable, UserError

T = TypeVar("T")
Files = Mapping[str, pa.Table | bytes]
"""Contents by path. Every path is relative to the archive."""

FORMAT_FILE, DRAFTS, HELD, INDEX, LEASES = "archive.json", ".drafts", ".held", "index", ".leases"
POSITIONS_PER_GROUP, ROWS_PER_GROUP = 131_072, 16_384
"""A reader of one match must decode each row group that the match is in."""
ABANDONED_AFTER = timedelta(days=7)
SEAL = ".sealed"
LOCK_WAIT = timedelta(seconds=20)
"""After this long a waiter gives up on a folder's lock, or breaks a lease on S3. `/healthz` allows 30 s."""


class NotArchived(UserError):
    """There is no such archive, or no such match in it."""


class Damaged(Unavailable):
    """A file is there, but cannot be decoded."""


class Archive:
    """Lists, reads and writes the files at `location`, which is a folder or a URL such as s3://bucket/games.

    A failure of the file system raises `Unavailable`. A file that is not there reads as empty.
    """

    def __init__(self, location: str, *, create: bool = False) -> None:
        self.name = location.partition("?")[0].rpartition("@")[2]  # without any secrets
        try:
            files, root = fs.FileSystem.from_uri(location if "://" in location else Path(location).resolve())
        except (ValueError, OSError) as error:
            cause = str(error).replace(location, self.name)
            raise UserError(
                f"Cannot use the archive {self.name} ({cause}). Give a folder, or s3://BUCKET/PATH."
            ) from None
        self._files, self._root = files, root.rstrip("/")
        self._locks: dict[int, Any] = {}
        """By thread, the lock that it has taken: on S3, the path of its lease."""
        self.is_local = isinstance(files, fs.LocalFileSystem)
        try:
            if create and not self.read_bytes(FORMAT_FILE):
                self.adopt_format(b"", {})
            self.format = self.read_json(FORMAT_FILE, dict[str, int]).get("format", 0)
        except Unavailable as error:
            raise UserError(str(error)) from error
        if not self.format:
            raise NotArchived(f"There is no archive at {self.name}. `squadsense replay --archive` writes one.")
        if self.format > FORMAT:
            raise UserError(f"The archive {self.name} has format {self.format}; this squadsense reads up to {FORMAT}.")

    def paths(self, table: TableSpec) -> list[str]:
        """Return the paths of a table's files, oldest first."""
        return [path for path in self.walk(table.name) if path.endswith(".parquet")]

    def walk(self, folder: str) -> dict[str, datetime]:
        """Return when each file under a folder was last written, in the order of their paths."""
        with self._translate_errors():
            found = self._files.get_file_info(fs.FileSelector(self._absolute(folder), True, recursive=True))
        return dict(sorted((info.path.removeprefix(self._root + "/"), info.mtime) for info in found if info.is_file))

    def read(
        self, path: str, columns: Sequence[str] | None = None, where: pc.Expression = None, *, coded: bool = False
    ) -> pa.Table:
        """Read one of a table's files, with nulls for the columns that an older file lacks.

        `where` also skips row groups by their statistics, unless it tests text that is `coded` as a dictionary.
        """
        schema = table_of(path).coded if coded else table_of(path).schema
        parquet = ds.ParquetFileFormat(dictionary_columns=schema.names if coded else None)

        def read_once() -> pa.Table:
            file = parquet.make_fragment(self._absolute(path), self._files)
            return file.to_table(schema, columns, where, use_threads=False)

        with self._translate_errors(path):
            with suppress(OSError, pa.ArrowInvalid):  # on S3, an erasure may replace it between two requests
                return read_once()
            return read_once()
        return schema.empty_table().select(columns or schema.names)

    def read_bytes(self, path: str) -> bytes:
        with self._translate_errors(path), self._files.open_input_stream(self._absolute(path)) as stream:
            return bytes(stream.read())
        return b""

    def read_json(self, path: str, type_: type[T], seen: dict[str, bytes] | None = None) -> T:
        """Decode a file that holds one object. Its bytes are noted in `seen`, for `publish` to check."""
        stored = ({} if seen is None else seen).setdefault(path, self.read_bytes(path))
        try:
            return msgspec.json.decode(stored or b"{}", type=type_)
        except ValueError as error:
            raise Damaged(f"The archive {self.name} is damaged at {path}. Restore that file from a copy.") from error

    def publish(self, steps: Sequence[Files], seen: Mapping[str, bytes]) -> bool:
        """Put files in place, one step's after another's. If a file is no longer as `seen`, only return False."""
        moves = [{_new_draft(): path for path in files} for files in steps]
        drafts = {draft: files[path] for files, step in zip(steps, moves, strict=True) for draft, path in step.items()}
        drafts[journal := _new_draft()] = json.dumps(moves).encode()
        try:
            in_parallel(self._write, drafts, drafts.values())
            with self.lock():
                is_swept = not drafts.keys() <= self.walk(DRAFTS).keys()  # an erasure deletes every draft
                if is_swept or in_parallel(self.read_bytes, seen) != list(seen.values()):
                    return False
                drafts = {}  # from here on they are the journal's
                self._seal(journal)
                self._finish(journal)
                return True
        finally:
            self.delete(drafts)  # they would take up the room that a full disk needs

    def retry(self, attempt: Callable[[], T | None]) -> T:
        """Call something that ends in `publish`. If it was overtaken, call it again while no one else can publish."""
        result = attempt()
        while not result:
            with self.lock():
                result = attempt()
        return result

    def write(self, files: Files) -> None:
        self.retry(lambda: self.publish([files], {}))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep every other thread and process from publishing, and first finish what any of them left half done."""
        with ExitStack() as stack:
            if (thread := get_ident()) not in self._locks:
                lock = FileLock(self._absolute(".lock"), LOCK_WAIT.total_seconds()) if self.is_local else self._lease()
                with self._translate_errors():
                    self._locks[thread] = stack.enter_context(lock)
                stack.callback(self._locks.pop, thread)
                for seal in (path for path in self.walk(DRAFTS) if path.endswith(SEAL)):
                    self._finish(seal.removesuffix(SEAL))
            yield

    def move(self, draft: str, path: str) -> None:
        """Put a draft in place. One that is gone has been moved already."""
        with self._translate_errors(draft):
            if self._files.get_file_info(self._absolute(draft)).is_file:
                self._make_parent(path)
                self._files.move(self._absolute(draft), self._absolute(path))
                self._fsync(dirname(path))

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._translate_errors(path):
                self._files.delete_file(self._absolute(path))

    def expire(self, days: float | None) -> None:
        """Delete what writers have abandoned, and all that is from before the last `days` days."""
        now = datetime.now(UTC)
        self.delete(path for path, at in (self.walk(DRAFTS) | self.walk(HELD)).items() if at < now - ABANDONED_AFTER)
        first = (now - timedelta(days)).date() if days else date.min
        paths = (path for table in TABLES.values() if days for path in self.paths(table))
        if old := {dirname(path) for path in paths if date.min < day_of(path) < first}:
            self.delete(path for path, written in self.walk(INDEX).items() if written.date() < first)
            for day in old:
                with self._translate_errors(day):
                    self._files.delete_dir(self._absolute(day))
            self.write(self._placeholders())

    def adopt_format(self, old_format_file: bytes, index: Files) -> None:
        """Give the archive today's format, unless another process has done so first."""
        steps: list[Files] = [index, self._placeholders(), {FORMAT_FILE: b'{"format": %d}\n' % FORMAT}]
        self.publish(steps, {FORMAT_FILE: old_format_file})
        self.format = FORMAT

    def _placeholders(self) -> Files:
        """Return a file with no rows for each empty table, since a query fails on a folder that has no files."""
        empty = (table for table in TABLES.values() if not self.paths(table))
        return {f"{dirname(new_path(table))}/empty.parquet": table.schema.empty_table() for table in empty}

    @contextmanager
    def _lease(self) -> Iterator[str]:
        """S3 has no locks, but lists every file that has been written. So whoever then sees only their own has one."""
        own = f"{LEASES}/{secrets.token_hex(12)}"
        while True:
            self._write(own, b"")
            try:
                leases = self.walk(LEASES)
                self.delete(dead := [path for path, at in leases.items() if at < max(leases.values()) - LOCK_WAIT])
                if leases.keys() - dead == {own}:
                    yield own
                    return
            finally:
                self.delete([own])
            time.sleep(random.uniform(0, 0.25 * len(leases)))

    def _seal(self, journal: str) -> None:
        """Commit to a journal. On S3 the seal is a copy of the lease, so one whose lease was broken can make none."""
        with self._translate_errors():
            if self.is_local:
                self._write(journal + SEAL, b"")
                self._fsync(DRAFTS)
            else:
                self._files.copy_file(self._absolute(self._locks[get_ident()]), self._absolute(journal + SEAL))

    def _finish(self, journal: str) -> None:
        for step in json.loads(self.read_bytes(journal) or b"[]"):
            in_parallel(self.move, step, step.values())
        self.delete([journal, journal + SEAL])

    def _write(self, path: str, content: pa.Table | bytes) -> None:
        data = content if isinstance(content, bytes) else _to_parquet(content)
        with self._translate_errors():
            self._make_parent(path)
            with self._files.open_output_stream(self._absolute(path)) as stream:
                stream.write(data)
        with self._translate_errors(path):
            self._fsync(path)

    def _make_parent(self, path: str) -> None:
        if self.is_local:
            self._files.create_dir(dirname(self._absolute(path)))

    def _fsync(self, path: str) -> None:
        if self.is_local and os.name == "posix":
            descriptor = os.open(self._absolute(path), os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def _absolute(self, path: str) -> str:
        return f"{self._root}/{path}"

    @contextmanager
    def _translate_errors(self, path: str = "") -> Iterator[None]:
        """Given a file's path, pass over its absence, since another process may have moved or deleted it."""
        try:
            with suppress(FileNotFoundError) if path else nullcontext():
                yield
        except (OSError, pa.ArrowInvalid) as error:
            is_damage = isinstance(error, pa.ArrowInvalid) or (path and self.is_local and error.errno is None)
            kind = Damaged if is_damage else Unavailable
            raise kind(f"The archive {self.name} cannot be used{path and ' at '}{path}: {error}") from error


def in_parallel(work: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """Do as `map` on several threads, since small files mostly wait, for S3 or for the disk."""
    with ThreadPoolExecutor(16, "archive") as threads:
        return list(threads.map(work, *arguments))


def new_path(table: TableSpec) -> str:
    """Name a file. It sorts after those of format 1, since DuckDB expects the first file's columns in all."""
    return f"{table.name}/date={datetime.now(UTC):%Y-%m-%d/v{FORMAT}-%H%M%S}-{secrets.token_hex(4)}.parquet"


def table_of(path: str) -> TableSpec:
    return TABLES[path.removeprefix(f"{HELD}/").partition("/")[0]]


def day_of(path: str) -> date:
    """Return the day on which one of a table's files was written."""
    with suppress(ValueError):
        return date.fromisoformat(dirname(path).rpartition("/date=")[2])
    return date.min


def _new_draft() -> str:
    return f"{DRAFTS}/{secrets.token_hex(12)}"


def _to_parquet(rows: pa.Table) -> pa.Buffer:
    if (index := rows.schema.get_field_index("unit_id")) >= 0:  # a dictionary goes on holding ids that no row has
        rows = rows.set_column(index, "unit_id", rows["unit_id"].cast(pa.string()))
    schema, sink = rows.schema, pa.BufferOutputStream()
    floats = [field.name for field in schema if pa.types.is_floating(field.type)]
    options = {
        "compression": "zstd",
        "use_byte_stream_split": floats,
        "use_dictionary": [name for name in schema.names if name not in (*floats, "id")],
        "write_statistics": [name for name in schema.names if name in ("match_id", "ts", "start_ts", "kind")],
        "store_schema": False,  # so that every reader takes dictionaries for plain text
    }
    with pq.ParquetWriter(sink, schema, **options) as writer:
        writer.write_table(rows, POSITIONS_PER_GROUP if "alone" in schema.names else ROWS_PER_GROUP)
        writer.add_key_value_metadata({"squadsense.format": str(FORMAT)})
    return sink.getvalue()
