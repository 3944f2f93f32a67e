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

from squadsense.archive.tables import FORMAT, TABLES, Table
from squadsense.errors import Unavailable, UserError

CARD, DRAFTS = "archive.json", ".drafts"
GROUP_ROWS = 131_072
DRAFT_LASTS = timedelta(days=7)
"""After this long, nobody is coming back for it."""


class NotArchived(UserError):
    """There is no such archive, or no such match in it."""


class Move(NamedTuple):
    """A draft, and the place that it is to take. Both are relative to the archive."""

    draft: str
    place: str


class Folder:
    def __init__(self, location: str, *, create: bool = False) -> None:
        """`location` is a path, or a URL such as s3://bucket/games."""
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

    def paths(self, table: Table, first: date = date.min, last: date = date.max) -> list[str]:
        """Of a table's files from some days, the oldest first."""
        with self._reaching():
            days = [day for day in self._list(table.name) if first <= _day_of(day.path) <= last]
            files = [info for day in days for info in self._list(self._relative(day))]
        return sorted(self._relative(info) for info in files if info.extension == "parquet")

    def read(
        self, path: str, columns: Sequence[str] | None = None, *, coded: bool = False, **ranges: tuple[Any, Any]
    ) -> pa.Table:
        """A file's row groups that may have values in the `ranges` of some columns. `coded` text is in dictionaries."""
        schema = TABLES[path.partition("/")[0]].schema
        texts = [field.name for field in schema if coded and field.type == pa.string()]
        with self._reaching(path):
            try:
                return self._read(path, columns, texts, ranges)
            except (OSError, pa.ArrowInvalid):  # on S3, a file may grow between one request and the next
                return self._read(path, columns, texts, ranges)

    def exists(self, path: str) -> bool:
        with self._reaching():
            return bool(self._files.get_file_info(self._whole(path)).is_file)

    def new_path(self, table: Table, day: date, writer: str) -> str:
        return f"{table.name}/date={day}/{writer}-{datetime.now(UTC):%H%M%S}-{secrets.token_hex(4)}.parquet"

    def draft(self, rows: pa.Table, place: str) -> Move:
        draft, schema = f"{DRAFTS}/{secrets.token_hex(12)}", rows.schema
        floats = [field.name for field in schema if pa.types.is_floating(field.type)]
        options = {
            "compression": "zstd",
            "use_byte_stream_split": floats,
            "use_dictionary": [name for name in schema.names if name not in (*floats, "id")],
            "write_statistics": [name for name in schema.names if name in ("match_id", "ts", "start_ts", "kind")],
            "store_schema": False,  # so that every reader takes dictionaries for plain text
        }
        with self._writing(draft) as stream, pq.ParquetWriter(stream, schema, **options) as writer:
            writer.write_table(rows, GROUP_ROWS)
            writer.add_key_value_metadata({"squadsense.format": str(FORMAT)})
        return Move(draft, place)

    def publish(self, moves: Sequence[Move]) -> None:
        """A draft that is gone has been published already."""
        for draft, place in moves:
            with self._reaching(), suppress(FileNotFoundError):
                if self.exists(draft):
                    self._make_room(place)
                    self._files.move(self._whole(draft), self._whole(place))
                    self._sync(dirname(place))

    def discard(self, moves: Sequence[Move]) -> None:
        for draft, _ in moves:
            with suppress(OSError):
                self._files.delete_file(self._whole(draft))

    def expire(self, days: float | None) -> None:
        """Delete old drafts, and the days that ended over `days` ago. Marks go when their matches do."""
        now = datetime.now(UTC)
        with self._reaching(), suppress(FileNotFoundError):  # another process may be at it too
            for draft in self._list(DRAFTS):
                if draft.mtime < now - DRAFT_LASTS:
                    self._files.delete_file(draft.path)
            for table in TABLES.values() if days else ():
                for day in self._list(table.name):
                    if date.min < _day_of(day.path) < (now - timedelta(days or 0)).date():
                        self._files.delete_dir(day.path)
        self._give_each_table_a_file()

    def _check_format(self, create: bool) -> None:
        if not self.exists(CARD):
            if not create:
                raise NotArchived(f"There is no archive at {self.name}. `squadsense replay --archive` writes one.")
            draft = f"{DRAFTS}/{secrets.token_hex(12)}"
            with self._writing(draft) as stream:
                stream.write(json.dumps({"format": FORMAT}).encode() + b"\n")
            self.publish([Move(draft, CARD)])
            self._give_each_table_a_file()
        try:
            with self._reaching(), self._files.open_input_stream(self._whole(CARD)) as stream:
                found = int(json.loads(stream.read())["format"])
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f'{self.name}/{CARD} is damaged. It should hold {{"format": {FORMAT}}}.') from error
        if found > FORMAT:
            raise UserError(f"The archive {self.name} has format {found}, and this squadsense reads up to {FORMAT}.")

    def _give_each_table_a_file(self) -> None:
        """A query fails on a folder that has none."""
        for table in TABLES.values():
            if not self._list(table.name):
                place = f"{table.name}/date={datetime.now(UTC).date()}/empty.parquet"
                self.publish([self.draft(table.schema.empty_table(), place)])

    def _read(self, path: str, columns: Sequence[str] | None, texts: list[str], ranges: dict[str, Any]) -> pa.Table:
        with self._files.open_input_file(self._whole(path)) as stream:
            file = pq.ParquetFile(stream, read_dictionary=texts)
            groups = [n for n in range(file.num_row_groups) if _may_hold(file.metadata.row_group(n), ranges)]
            return file.read_row_groups(groups, columns, use_threads=False)

    def _list(self, path: str) -> list[Any]:
        return list(self._files.get_file_info(fs.FileSelector(self._whole(path), allow_not_found=True)))

    @contextmanager
    def _writing(self, path: str) -> Iterator[Any]:
        with self._reaching():
            self._make_room(path)
            with self._files.open_output_stream(self._whole(path)) as stream:
                yield stream
            self._sync(path)

    def _make_room(self, path: str) -> None:
        if self._is_local:
            self._files.create_dir(dirname(self._whole(path)))

    def _sync(self, path: str) -> None:
        if self._is_local and os.name == "posix":
            descriptor = os.open(self._whole(path), os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def _whole(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _relative(self, info: Any) -> str:
        return str(info.path).removeprefix(self._root + "/")

    @contextmanager
    def _reaching(self, path: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            raise Unavailable(f"The archive {self.name} cannot be used{path and ' at '}{path}: {error}") from error


def day_of(path: str) -> date:
    """Of one of a table's files."""
    return _day_of(dirname(path))


def _day_of(folder: str) -> date:
    try:
        return date.fromisoformat(folder.rpartition("/date=")[2])
    except ValueError:
        return date.min


def _may_hold(group: Any, ranges: dict[str, tuple[Any, Any]]) -> bool:
    for column in map(group.column, range(group.num_columns) if ranges else ()):
        if column.path_in_schema in ranges and column.is_stats_set and column.statistics.has_min_max:
            low, high = ranges[column.path_in_schema]
            if column.statistics.max < low or column.statistics.min > high:
                return False
    return bool(group.num_rows)
