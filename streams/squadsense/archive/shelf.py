"""One writer's part of the archive: the rows that it has gathered, and the files that it adds them to.

A file grows by being written again whole and moved over its old self, until it is large enough or its day is over.
So rows can be read within seconds, files end up large, and no reader ever finds a row in two of them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive import positions, rows
from squadsense.archive.folder import Folder, Move, day_of
from squadsense.archive.tables import MATCHES, POSITIONS, TABLES, Table
from squadsense.events.packing import PackedTick

QUICKEST_S, SLOWEST_S, ROWS_A_SECOND = 2, 60, 10_000
"""Rows wait longer the more must be written again with them, so that costs a small share of a core at most."""


class Growing(msgspec.Struct, array_like=True):
    """A table's latest file, and the one before, whose rows are not taken again."""

    path: str
    rows: int
    before: str | None = None


class ShelfState(msgspec.Struct, array_like=True):
    files: dict[str, Growing] = {}
    moves: list[Move] = []
    """Those of the last flush. Whoever takes the shelf over makes sure of them."""


class Shelf:
    def __init__(self, folder: Folder, tables: Collection[str], writer: str, every_s: float = 0) -> None:
        """`writer` begins the names of its files. Positions are thinned to one in `every_s`."""
        self.state = ShelfState()
        self.owns: Callable[[int], bool] = lambda _: True
        """Picks the partitions whose files its erasures reach."""
        self.waiting: dict[str, list[Any]] = defaultdict(list)
        """By table. Besides those, `alone` has positions that came one by one."""
        self.count = 0
        """Of the rows that wait, where one that takes more memory than a position counts as several."""
        self.passed_over: set[str] = set()
        """Matches whose rows were not kept, because the archive had them already."""
        self.counts: Counter[str] = Counter()
        """By table, the rows that have been written."""
        self._folder, self._writer, self._every_s = folder, writer, every_s
        self._tables = [TABLES[name] for name in tables]
        self._known: dict[str, pa.Array] = {}
        self._erased: set[str] = set()

    @property
    def is_full(self) -> bool:
        return self.count >= POSITIONS.file_rows

    def is_due(self, waited_s: float) -> bool:
        growing = sum(file.rows for name, file in self.state.files.items() if file.rows < TABLES[name].file_rows)
        patience_s = min(SLOWEST_S, QUICKEST_S + (self.count + growing) / ROWS_A_SECOND)
        return waited_s >= patience_s

    def pass_over_known_matches(self) -> None:
        """In each table, those that have rows there now."""
        for table in self._tables:
            files = (self._folder.read(path, ["match_id"], coded=True) for path in self._folder.paths(table))
            known = {id_ for file in files for id_ in file["match_id"].unique().to_pylist()}
            self._known[table.name] = pa.array(list(known), pa.string())

    def erase(self, player_id: str) -> None:
        """With the next flush, from what waits and from what has been written."""
        self._erased.add(player_id)

    def flush(self) -> list[Move]:
        """Write drafts of all that has changed. Nothing shows until they are published."""
        grown = dict(self._grown(*gathered) for gathered in self._gathered())
        self.state.moves = [self._folder.draft(table, path) for path, table in self._changed(grown)]
        self.waiting.clear()
        self.count, self._erased = 0, set()
        return self.state.moves

    def _gathered(self) -> Iterator[tuple[Table, pa.Table]]:
        ticks: dict[str, list[PackedTick]] = {name: self.waiting.pop(name, []) for name in (POSITIONS.name, "alone")}
        parts = [positions.positions_of(some, name == "alone") for name, some in ticks.items() if some]
        found = [(POSITIONS, pa.concat_tables(parts))] if parts else []
        found += [(TABLES[name], rows.rows_of(TABLES[name], some)) for name, some in self.waiting.items()]
        for table, new in found:
            if len(self._known.get(table.name, ())):
                is_known = pc.is_in(new["match_id"], self._known[table.name])
                self.passed_over.update(new["match_id"].filter(is_known).unique().to_pylist())
                new = new.filter(pc.invert(is_known))
            if len(new):
                yield table, new

    def _grown(self, table: Table, new: pa.Table) -> tuple[str, pa.Table]:
        folder, today = self._folder, datetime.now(UTC).date()
        file, old = self.state.files.get(table.name), []
        if file and file.rows < table.file_rows and day_of(file.path) == today and folder.exists(file.path):
            old = [folder.read(file.path, coded=table is POSITIONS).cast(new.schema)]
        else:
            file = Growing(folder.new_path(table, today, self._writer), 0, file.path if file else None)
        whole = pa.concat_tables([*old, new])
        if table is POSITIONS:
            whole = positions.in_order(whole, self._every_s)
        else:
            earlier = None
            if table is not MATCHES and file.before and folder.exists(file.before):
                earlier = folder.read(file.before, rows.identity_columns(table))
            whole = rows.in_order(table, whole, earlier)
        self.counts[table.name] += len(whole) - sum(map(len, old))
        self.state.files[table.name] = Growing(file.path, len(whole), file.before)
        return file.path, whole

    def _changed(self, grown: dict[str, pa.Table]) -> Iterator[tuple[str, pa.Table]]:
        """Each file that has grown, or that names someone who is erased, as it is to be."""
        folder, erased = self._folder, self._erased
        for path, whole in grown.items():
            yield path, rows.without(TABLES[path.partition("/")[0]], whole, erased) if erased else whole
        for table in (table for table in self._tables if table.people and erased):
            for path in folder.paths(table):
                is_mine = path not in grown and self.owns(_partition_of(path))
                if is_mine and rows.names_any(table, folder.read(path, table.people, coded=True), erased):
                    yield path, rows.without(table, folder.read(path), erased)


def _partition_of(path: str) -> int:
    """What `replay` has written counts as the first partition's."""
    found = re.search(r"/p(\d+)-[^/]*$", path)
    return int(found[1]) if found else 0
