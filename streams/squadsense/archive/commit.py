"""One attempt to add rows to the archive, which takes effect whole or not at all.

In a folder, a worker's file grows by being written again whole and moved over its old self, until it is large enough
or its day is over. So rows can be read within seconds, and files end up large. On S3 each commit makes new files.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive import positions
from squadsense.archive.erasure import Erasures
from squadsense.archive.index import Entry, Source, entry_path
from squadsense.archive.schema import MATCHES, POSITIONS, TABLES, TableSpec
from squadsense.archive.storage import Archive, Damaged, day_of, new_path, table_of
from squadsense_models.events.values import LATEST

log = logging.getLogger(__name__)


class GrowingFile(NamedTuple):
    path: str
    rows: int


class Commit:
    """Reads what one writer needs of the archive, and gathers its changes. Nothing shows until `publish`."""

    def __init__(self, archive: Archive, source: Source, growing: Mapping[str, GrowingFile]) -> None:
        self._archive, self._source, self._seen = archive, source, dict[str, bytes]()
        self.erasures = Erasures(archive, self._seen)
        self.growing = dict(growing)
        """By table, the file that new rows go in."""
        self.counts: Counter[str] = Counter()
        """How many rows each table has gained."""
        self.repeated: set[str] = set()
        """The matches that already had all the positions that came for them."""
        self._added: dict[str, dict[str, list[pa.Table]]] = defaultdict(lambda: defaultdict(list))
        self.files: dict[str, pa.Table | bytes] = {}
        self._entries: dict[str, Entry] = {}
        read = partial(read_or_skip, archive)
        self._read_small, self._read_large = cache(read), lru_cache(2)(read)

    def entry(self, match_id: str) -> Entry:
        """Return this writer's entry for a match. Any change that is made to it is published."""
        if match_id not in self._entries:
            self._entries[match_id] = self._archive.read_json(entry_path(self._source, match_id), Entry, self._seen)
        return self._entries[match_id]

    def stored(self, table: TableSpec, match_id: str, start: float = -LATEST, end: float = LATEST) -> pa.Table:
        """Return a match's rows, with those added here. Of its files' positions, only those from `start` to `end`."""
        paths = self.entry(match_id).paths(table, start, end)
        in_time = (pc.field("ts") >= start) & (pc.field("ts") <= end)
        files = (
            self._read_large(path).filter(in_time) if table is POSITIONS else self._read_small(path) for path in paths
        )
        own = [rows.filter(pc.equal(rows["match_id"], match_id)) for rows in files]
        return concat(table, [*own, *self._added[table.name].get(match_id, ())])

    def file_under(self, rows: pa.Table, match_id: str | None, arrived: float) -> pa.Table:
        """Return rows as those of a match, or of one not yet known, without the players who were erased from it."""
        first = None if match_id is None else self.entry(match_id).received_at
        values = {"match_id": match_id, "received_at": math.floor(1000 * arrived) if first is None else first}
        for name, value in values.items():
            column = pa.array([value], rows.schema.field(name).type).take(np.zeros(len(rows), np.int8))
            rows = rows.set_column(rows.schema.get_field_index(name), name, column)
        return self.erasures.apply(rows)

    def add(self, table: TableSpec, match_id: str, rows: pa.Table, arrived: float) -> None:
        """Add rows to a match. If they have ids, add only the first of each that it lacks."""
        entry, rows = self.entry(match_id), self.file_under(rows, match_id, arrived)
        if entry.received_at is None:
            entry.received_at = math.floor(1000 * arrived)
        if len(rows) and "id" in rows.column_names:
            is_first = pc.index_in(rows["id"], rows["id"]).to_numpy() == np.arange(len(rows))
            rows = rows.filter(pc.and_not(is_first, pc.is_in(rows["id"], self.stored(table, match_id)["id"])))
        if len(rows):
            self._added[table.name][match_id].append(rows)
            entry.rows += len(rows)

    def list_match(self, match_id: str) -> None:
        """Put a match's summary in `matches`, in place of any earlier one that may be replaced."""
        entry = self.entry(match_id)
        self._added[MATCHES.name][match_id] = [pa.Table.from_pylist([entry.summary], MATCHES.schema)]
        for path in entry.paths(MATCHES) if self._archive.is_local else ():
            if len(rows := self._read_to_replace(path)):
                self.files[path] = rows.filter(pc.not_equal(rows["match_id"], match_id))

    def publish(self) -> bool:
        """Return False, and change nothing, if another writer or an erasure has changed what this was based on."""
        for name, by_match in self._added.items():
            if by_match:
                self._append(TABLES[name], by_match)
        # An entry names only files and later matches that are in place, and a match is listed once it can be opened.
        index, reused = dict[str, bytes](), dict[str, bytes]()
        for match_id, entry in self._entries.items():
            path, encoded = entry_path(self._source, match_id), msgspec.json.encode(entry)
            if encoded != (self._seen[path] or b"{}"):
                (reused if entry.later_matches else index)[path] = encoded
        listing = {path: self.files.pop(path) for path in list(self.files) if path.startswith(MATCHES.name)}
        return self._archive.publish([self.erasures.changes, self.files, index, reused, listing], self._seen)

    def _append(self, table: TableSpec, by_match: Mapping[str, list[pa.Table]]) -> None:
        """Add rows to a table's growing file or to a new one, and note that in their matches' entries."""
        path, parts = new_path(table), [part for parts in by_match.values() for part in parts]
        self.counts[table.name], file = sum(map(len, parts)), self.growing.pop(table.name, None)
        if file and day_of(file.path) == day_of(path) and len(old := self._read_to_replace(file.path)):
            path, parts = file.path, [self.erasures.apply(old), *parts]
        rows, order = concat(table, parts), [("match_id", "ascending"), (table.time_column, "ascending")]
        self.files[path] = positions.sort_for_file(rows) if table is POSITIONS else rows.sort_by(order)
        if self._archive.is_local and len(rows) < table.file_rows:
            self.growing[table.name] = GrowingFile(path, len(rows))
        for match_id, parts in by_match.items():
            files, times = self.entry(match_id).files, [-LATEST, LATEST]
            if table is POSITIONS:
                times = [ts for part in parts for ts in pc.min_max(part["ts"]).as_py().values()]
            times += files.get(path, ())
            files[path] = min(times), max(times)

    def _read_to_replace(self, path: str) -> pa.Table:
        self._seen.setdefault(path, self._archive.read_bytes(path))
        return self.files[path] if path in self.files else read_or_skip(self._archive, path)


def concat(table: TableSpec, parts: list[pa.Table]) -> pa.Table:
    """Join a table's rows. The text of positions stays dictionary-encoded, with one dictionary for each column."""
    schema = positions.CODED if table is POSITIONS else table.schema
    parts = [part if part.schema == schema else part.cast(schema) for part in parts if len(part)]
    return pa.concat_tables(parts or [schema.empty_table()]).combine_chunks()


def read_or_skip(archive: Archive, path: str) -> pa.Table:
    """Read one of a table's files. A damaged one counts as empty, or it would hold up every match."""
    try:
        return archive.read(path, coded=table_of(path) is POSITIONS)
    except Damaged as error:
        log.error("%s", error)
        return concat(table_of(path), [])
