"""The archive's files: `TABLE/date=DAY/NAME.parquet`, in a folder or on S3.

A file is written under `.drafts` and then moved into place, so a reader sees all of it or none.
"""

import json
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from pathlib import Path
from posixpath import dirname
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from pyarrow import fs

from squadsense.archive.schema import FORMAT, TABLES, TableSpec
from squadsense.errors import Unavailable, UserError

FORMAT_FILE, DRAFTS, INDEX = "archive.json", ".drafts", "index"
POSITIONS_PER_GROUP, ROWS_PER_GROUP = 131_072, 16_384
"""A reader of one match must decode each row group that the match is in."""
DRAFT_LIFETIME = timedelta(days=7)
"""A draft older than this was abandoned, and is deleted."""
LOCK_WAIT_S = 20

in_parallel = ThreadPoolExecutor(16, "archive").map
"""Small files mostly wait, for S3 or for the disk."""


class NotArchived(UserError):
    """There is no such archive, or no such match in it."""


class Damaged(Unavailable):
    """A file is there, but is not Parquet."""


class Move(NamedTuple):
    """A draft, and the path that publishing moves it to. Both are relative to the archive."""

    draft: str
    path: str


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
        self.is_local = isinstance(files, fs.LocalFileSystem)
        try:
            if create and not self.read_bytes(FORMAT_FILE):
                self.adopt_format()
            self.format = self._read_format()
        except Unavailable as error:
            raise UserError(str(error)) from error

    def paths(self, table: TableSpec) -> list[str]:
        """Return the paths of a table's files, oldest first."""
        return [path for path in self.walk(table.name) if path.endswith(".parquet")]

    def walk(self, folder: str) -> dict[str, datetime]:
        """Return when each file under a folder was last written, in the order of their paths."""
        with self._translate_errors():
            found = self._files.get_file_info(fs.FileSelector(self._absolute(folder), True, recursive=True))
        return dict(sorted((info.path.removeprefix(self._root + "/"), info.mtime) for info in found if info.is_file))

    def read(
        self, path: str, columns: Sequence[str] | None = None, *, coded: bool = False, **ranges: tuple[Any, Any]
    ) -> pa.Table:
        """Read one of a table's files as `read_parquet` does, with nulls for the columns that an older file lacks."""
        schema, rows = TABLES[path.partition("/")[0]].schema, self.read_parquet(path, columns, coded=coded, **ranges)
        for name in set(columns or schema.names) - set(rows.column_names):
            column = pa.nulls(len(rows), schema.field(name).type)
            rows = rows.append_column(name, column) if rows.num_columns else pa.table({name: column})
        return rows.select(columns or schema.names)

    def read_parquet(
        self, path: str, columns: Collection[str] | None = None, *, coded: bool = False, **ranges: tuple[Any, Any]
    ) -> pa.Table:
        """Read a file, skipping the row groups whose statistics rule out `ranges`, which are (low, high) by column.

        With `coded`, text columns are dictionary-encoded.
        """

        def read_once() -> pa.Table:
            with self._files.open_input_file(self._absolute(path)) as stream:
                footer = pq.read_metadata(stream)
                fields = [field for field in footer.schema.to_arrow_schema() if not columns or field.name in columns]
                texts = [field.name for field in fields if coded and field.type == pa.string()]
                file = pq.ParquetFile(stream, metadata=footer, read_dictionary=texts, pre_buffer=not self.is_local)
                groups = [n for n in range(file.num_row_groups) if _may_overlap(footer.row_group(n), ranges)]
                return file.read_row_groups(groups, [field.name for field in fields], use_threads=False)

        with self._translate_errors(path), suppress(FileNotFoundError):
            with suppress(OSError, pa.ArrowInvalid):  # on S3, an erasure may replace it between two requests
                return read_once()
            return read_once()
        return pa.table({})

    def read_bytes(self, path: str) -> bytes:
        with (
            self._translate_errors(path),
            suppress(FileNotFoundError),
            self._files.open_input_stream(self._absolute(path)) as stream,
        ):
            return bytes(stream.read())
        return b""

    def new_path(self, table: TableSpec) -> str:
        """Name a file. It sorts after those of format 1, since DuckDB expects the first file's columns in all."""
        return f"{table.name}/date={datetime.now(UTC):%Y-%m-%d/v{FORMAT}-%H%M%S}-{secrets.token_hex(4)}.parquet"

    def write_draft(self, content: pa.Table | bytes) -> str:
        """Write a file that stays out of sight until it is moved, and return its path. Only Parquet has no suffix."""
        draft = f"{DRAFTS}/{secrets.token_hex(12)}{'.meta' if isinstance(content, bytes) else ''}"
        data = content if isinstance(content, bytes) else _to_parquet(content)
        try:
            with self._translate_errors():
                self._make_parent(draft)
                with self._files.open_output_stream(self._absolute(draft)) as stream:
                    stream.write(data)
                self._fsync(draft)
        except Unavailable:
            self.delete([draft])  # it would take up the room that a full disk needs
            raise
        return draft

    def write(self, path: str, content: pa.Table | bytes) -> None:
        self._move(Move(self.write_draft(content), path))

    def rewrite(self, path: str, change: Callable[[pa.Table], pa.Table]) -> None:
        """Replace a file's rows, without losing any that its writer adds meanwhile."""
        with self._translate_errors(), self._lock():
            if len(rows := self.read_parquet(path)):
                self.write(path, change(rows))

    def publish(self, moves: Sequence[Move]) -> None:
        """Move drafts into place, in order. If this is cut short, `recover` does the rest. It is safe to repeat."""
        if moves:
            journal = f"{DRAFTS}/{secrets.token_hex(12)}.journal"
            self.write(journal, json.dumps(moves).encode())
            self._finish(journal, moves)

    def recover(self) -> None:
        for journal in (path for path in self.walk(DRAFTS) if path.endswith(".journal")):
            self._finish(journal, [Move(*move) for move in json.loads(self.read_bytes(journal) or b"[]")])

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._translate_errors(), suppress(FileNotFoundError):
                self._files.delete_file(self._absolute(path))

    def expire(self, days: float | None) -> None:
        """Delete abandoned drafts, and all that is from before the last `days` days."""
        now = datetime.now(UTC)
        self.delete(path for path, written in self.walk(DRAFTS).items() if written < now - DRAFT_LIFETIME)
        first = (now - timedelta(days)).date() if days else date.min
        paths = (path for table in TABLES.values() if days for path in self.paths(table))
        if old := {dirname(path) for path in paths if date.min < day_of(path) < first}:
            self.delete(path for path, written in self.walk(INDEX).items() if written.date() < first)
            for day in old:
                with self._translate_errors(), suppress(FileNotFoundError):  # another process may be deleting it too
                    self._files.delete_dir(self._absolute(day))
            self._fill_empty_tables()

    def adopt_format(self) -> None:
        self._fill_empty_tables()
        self.write(FORMAT_FILE, json.dumps({"format": FORMAT}).encode() + b"\n")
        self.format = FORMAT

    def _read_format(self) -> int:
        if not (stored := self.read_bytes(FORMAT_FILE)):
            raise NotArchived(f"There is no archive at {self.name}. `squadsense replay --archive` writes one.")
        try:
            found = int(json.loads(stored)["format"])
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f'{self.name}/{FORMAT_FILE} is damaged. It should hold {{"format": 1}}.') from error
        if found > FORMAT:
            raise UserError(f"The archive {self.name} has format {found}, and this squadsense reads up to {FORMAT}.")
        return found

    def _fill_empty_tables(self) -> None:
        """Give each empty table a file with no rows, since a query fails on a folder that has no files."""
        for table in TABLES.values():
            if not self.paths(table):
                self.write(f"{dirname(self.new_path(table))}/empty.parquet", table.schema.empty_table())

    def _finish(self, journal: str, moves: Sequence[Move]) -> None:
        for is_table, run in groupby(moves, lambda move: move.path.endswith(".parquet")):
            with self._translate_errors(), self._lock() if is_table else nullcontext():
                list(in_parallel(self._move, run))
        self.delete([journal])

    def _move(self, move: Move) -> None:
        """A draft that is gone has been moved already."""
        with self._translate_errors(), suppress(FileNotFoundError):
            if self._files.get_file_info(self._absolute(move.draft)).is_file:
                self._make_parent(move.path)
                self._files.move(*map(self._absolute, move))
                self._fsync(dirname(move.path))

    def _lock(self) -> AbstractContextManager[object]:
        """Only in a folder do files grow, so only there can a writer and an erasure replace the same one."""
        return FileLock(self._absolute(".lock"), LOCK_WAIT_S) if self.is_local else nullcontext()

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
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            is_damage = isinstance(error, pa.ArrowInvalid) or (path and self.is_local and error.errno is None)
            kind = Damaged if is_damage else Unavailable
            raise kind(f"The archive {self.name} cannot be used{path and ' at '}{path}: {error}") from error


def day_of(path: str) -> date:
    """Return the day on which one of a table's files was written."""
    try:
        return date.fromisoformat(dirname(path).rpartition("/date=")[2])
    except ValueError:
        return date.min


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


def _may_overlap(group: Any, ranges: dict[str, tuple[Any, Any]]) -> bool:
    for column in map(group.column, range(group.num_columns) if ranges else ()):
        if column.path_in_schema in ranges and column.is_stats_set and column.statistics.has_min_max:
            low, high = ranges[column.path_in_schema]
            if column.statistics.max < low or column.statistics.min > high:
                return False
    return bool(group.num_rows)
