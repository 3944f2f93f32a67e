"""The archive's files: `TABLE/date=DAY/NAME.parquet`, in a folder or on S3.

A file is written under `.drafts` and then moved into place, so a reader sees all of it or none.
"""

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from posixpath import dirname
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from squadsense.archive.schema import FORMAT, TABLES, TableSpec
from squadsense.errors import Unavailable, UserError

FORMAT_FILE, DRAFTS = "archive.json", ".drafts"
ROW_GROUP_SIZE = 131_072
DRAFT_LIFETIME = timedelta(days=7)
"""A draft older than this was abandoned, and is deleted."""


class NotArchived(UserError):
    """There is no such archive, or no such match in it."""


class Move(NamedTuple):
    """A draft, and the path that publishing moves it to. Both are relative to the archive."""

    draft: str
    path: str


class Archive:
    """Lists, reads and writes the files at `location`, which is a folder or a URL such as s3://bucket/games.

    A failure of the file system raises `Unavailable`.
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
        self._is_local = isinstance(files, fs.LocalFileSystem)
        try:
            self._check_format(create)
        except Unavailable as error:
            raise UserError(str(error)) from error

    def paths(self, table: TableSpec, first: date = date.min, last: date = date.max) -> list[str]:
        """Return the paths of a table's files from the day `first` to the day `last`, oldest first."""
        with self._translate_errors():
            days = [day for day in self._list(table.name) if first <= _parse_day(day.path) <= last]
            files = [info for day in days for info in self._list(self._relative(day))]
        return sorted(self._relative(info) for info in files if info.extension == "parquet")

    def read(
        self, path: str, columns: Sequence[str] | None = None, *, coded: bool = False, **ranges: tuple[Any, Any]
    ) -> pa.Table:
        """Read a file, skipping the row groups whose statistics rule out `ranges`, which are (low, high) by column.

        With `coded`, text columns are dictionary-encoded.
        """
        schema = TABLES[path.partition("/")[0]].schema
        texts = {field.name for field in schema if coded and field.type == pa.string()}

        def read_once() -> pa.Table:
            with self._files.open_input_file(self._absolute(path)) as stream:
                footer = pq.read_metadata(stream)
                file = pq.ParquetFile(stream, metadata=footer, read_dictionary=texts.intersection(footer.schema.names))
                groups = [n for n in range(file.num_row_groups) if _may_overlap(file.metadata.row_group(n), ranges)]
                rows = file.read_row_groups(groups, columns, use_threads=False)
            for name in set(columns or schema.names) - set(rows.column_names):  # an older file has fewer
                rows = rows.append_column(name, pa.nulls(len(rows), schema.field(name).type))
            return rows.select(columns or schema.names)

        with self._translate_errors(path):
            with suppress(OSError, pa.ArrowInvalid):  # on S3, a file may grow between one request and the next
                return read_once()
            return read_once()

    def exists(self, path: str) -> bool:
        with self._translate_errors():
            return bool(self._files.get_file_info(self._absolute(path)).is_file)

    def new_path(self, table: TableSpec, day: date, writer: str) -> str:
        return f"{table.name}/date={day}/{writer}-{datetime.now(UTC):%H%M%S}-{secrets.token_hex(4)}.parquet"

    def write_draft(self, rows: pa.Table, path: str) -> Move:
        """Write a file that stays out of sight until `publish` moves it to `path`."""
        draft, schema = f"{DRAFTS}/{secrets.token_hex(12)}", rows.schema
        floats = [field.name for field in schema if pa.types.is_floating(field.type)]
        options = {
            "compression": "zstd",
            "use_byte_stream_split": floats,
            "use_dictionary": [name for name in schema.names if name not in (*floats, "id")],
            "write_statistics": [name for name in schema.names if name in ("match_id", "ts", "start_ts", "kind")],
            "store_schema": False,  # so that every reader takes dictionaries for plain text
        }
        with self._open_for_writing(draft) as stream, pq.ParquetWriter(stream, schema, **options) as writer:
            writer.write_table(rows, ROW_GROUP_SIZE)
            writer.add_key_value_metadata({"squadsense.format": str(FORMAT)})
        return Move(draft, path)

    def publish(self, moves: Sequence[Move]) -> None:
        """Move drafts into place. It is safe to repeat, since a draft that is gone has been published already."""
        for draft, path in moves:
            with self._translate_errors(), suppress(FileNotFoundError):
                if self.exists(draft):
                    self._make_parent(path)
                    self._files.move(self._absolute(draft), self._absolute(path))
                    self._fsync(dirname(path))

    def delete(self, path: str) -> None:
        with self._translate_errors(), suppress(FileNotFoundError):
            self._files.delete_file(self._absolute(path))

    def discard(self, moves: Sequence[Move]) -> None:
        for draft, _ in moves:
            with suppress(OSError):
                self._files.delete_file(self._absolute(draft))

    def expire(self, days: float | None) -> None:
        """Delete abandoned drafts, and every table's files from before the last `days` days."""
        now = datetime.now(UTC)
        with self._translate_errors(), suppress(FileNotFoundError):  # another process may be deleting them too
            for draft in self._list(DRAFTS):
                if draft.mtime < now - DRAFT_LIFETIME:
                    self._files.delete_file(draft.path)
            for table in TABLES.values() if days else ():
                for day in self._list(table.name):
                    if date.min < _parse_day(day.path) < (now - timedelta(days or 0)).date():
                        self._files.delete_dir(day.path)
        self._fill_empty_tables()

    def _check_format(self, create: bool) -> None:
        if not self.exists(FORMAT_FILE):
            if not create:
                raise NotArchived(f"There is no archive at {self.name}. `squadsense replay --archive` writes one.")
            draft = f"{DRAFTS}/{secrets.token_hex(12)}"
            with self._open_for_writing(draft) as stream:
                stream.write(json.dumps({"format": FORMAT}).encode() + b"\n")
            self.publish([Move(draft, FORMAT_FILE)])
            self._fill_empty_tables()
        try:
            with self._translate_errors(), self._files.open_input_stream(self._absolute(FORMAT_FILE)) as stream:
                found = int(json.loads(stream.read())["format"])
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f'{self.name}/{FORMAT_FILE} is damaged. It should hold {{"format": {FORMAT}}}.') from error
        if found > FORMAT:
            raise UserError(f"The archive {self.name} has format {found}, and this squadsense reads up to {FORMAT}.")

    def _fill_empty_tables(self) -> None:
        """Give each empty table a file with no rows, since a query fails on a folder that has no files."""
        for table in TABLES.values():
            if not self._list(table.name):
                path = f"{table.name}/date={datetime.now(UTC).date()}/empty.parquet"
                self.publish([self.write_draft(table.schema.empty_table(), path)])

    def _list(self, path: str) -> list[Any]:
        return list(self._files.get_file_info(fs.FileSelector(self._absolute(path), allow_not_found=True)))

    @contextmanager
    def _open_for_writing(self, path: str) -> Iterator[Any]:
        with self._translate_errors():
            self._make_parent(path)
            with self._files.open_output_stream(self._absolute(path)) as stream:
                yield stream
            self._fsync(path)

    def _make_parent(self, path: str) -> None:
        if self._is_local:
            self._files.create_dir(dirname(self._absolute(path)))

    def _fsync(self, path: str) -> None:
        if self._is_local and os.name == "posix":
            descriptor = os.open(self._absolute(path), os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def _absolute(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _relative(self, info: Any) -> str:
        return str(info.path).removeprefix(self._root + "/")

    @contextmanager
    def _translate_errors(self, path: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            raise Unavailable(f"The archive {self.name} cannot be used{path and ' at '}{path}: {error}") from error


def day_of(path: str) -> date:
    """Return the day on which one of a table's files was written."""
    return _parse_day(dirname(path))


def _parse_day(folder: str) -> date:
    try:
        return date.fromisoformat(folder.rpartition("/date=")[2])
    except ValueError:
        return date.min


def _may_overlap(group: Any, ranges: dict[str, tuple[Any, Any]]) -> bool:
    for column in map(group.column, range(group.num_columns) if ranges else ()):
        if column.path_in_schema in ranges and column.is_stats_set and column.statistics.has_min_max:
            low, high = ranges[column.path_in_schema]
            if column.statistics.max < low or column.statistics.min > high:
                return False
    return bool(group.num_rows)
