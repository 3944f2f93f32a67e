"""Buffer one partition's rows, and write them to Parquet.

A file grows by being written again whole and moved over its old self, until it is large enough or its day is over.
So rows can be read within seconds, files end up large, and no reader ever finds a row in two of them.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from squadsense.archive.schema import (
    COMBAT,
    FORMATIONS,
    MATCHES,
    POSITIONS,
    TABLES,
    RowDict,
    TableSpec,
    merge_match_rows,
)
from squadsense.archive.storage import Archive, Move, day_of
from squadsense.events.outputs import MatchRow, Row, TacticSpell, to_json
from squadsense_models.events.schema import CombatEvent
from squadsense_models.ticks import TickBatch, TickHeader, starts_of

MIN_WAIT_S, MAX_WAIT_S, ROWS_PER_SECOND_WAITED = 2, 60, 10_000
"""Rows wait longer when more must be rewritten with them, which keeps rewriting to a small share of a core."""

SORT_BLOCK_S = 120
"""A match's positions are sorted in blocks of this length, so that a reader can skip to a time."""

STEPS_PER_METRE, STEPS_PER_DEGREE = 4096, 16
"""Positions are rounded to these steps. A power of two leaves the low bytes zero, which compresses well."""

_UNIT_COLUMNS = ("round", "team", "squad_id", "unit_id")


class GrowingFile(msgspec.Struct, array_like=True):
    """A table's latest file. A row that is in it, or in the `previous` file, is not written again."""

    path: str
    rows: int
    previous: str | None = None


class WriterState(msgspec.Struct, array_like=True):
    """What the next owner of a partition needs to carry on. It is stored in Redis."""

    files: dict[str, GrowingFile] = {}
    moves: list[Move] = []
    """The last flush's drafts. The next owner publishes them, in case this one did not."""


class PartitionWriter:
    """Buffers rows and erasures until `flush` writes them as drafts.

    Its files' names begin with `name`. Erasures reach the named `tables`. Positions are thinned to one for each unit in
    `every_s` seconds.
    """

    def __init__(self, archive: Archive, tables: Collection[str], name: str, every_s: float = 0) -> None:
        self.state = WriterState()
        self.partition = 0, 1
        """Its partition, and how many there are. Its erasures apply to the files of that share of the partitions."""
        self.buffered = 0
        """The buffer's size in rows of positions. A row that takes more memory counts as several."""
        self.skipped_matches: set[str] = set()
        """The matches whose rows were dropped because the archive had them already."""
        self.written: Counter[str] = Counter()
        """How many rows have been written to each table."""
        self._archive, self._name, self._every_s = archive, name, every_s
        self._tables = [TABLES[table] for table in tables]
        self._ticks: dict[bool, list[TickBatch]] = {False: [], True: []}  # by `alone`
        self._rows: dict[str, list[Row | CombatEvent]] = defaultdict(list)
        self._erased: set[str] = set()
        self._known_matches: dict[str, pa.Array] = {}

    def add_ticks(self, ticks: TickBatch, *, alone: bool = False) -> None:
        """Buffer ticks' positions. `alone` says that each came as one player's `position` event."""
        if len(ticks.xz):
            self._ticks[alone].append(ticks)
            self.buffered += len(ticks.xz) * (2 if alone else 1)

    def add_row(self, row: Row | CombatEvent) -> None:
        """Buffer a row of any table but `positions`."""
        self._rows[str(row.__struct_config__.tag)].append(row)
        self.buffered += 4 if isinstance(row, CombatEvent) else 10

    def erase(self, player_id: str) -> None:
        """Remove a player at the next flush, from the buffer and from the files."""
        self._erased.add(player_id)

    def skip_known_matches(self) -> None:
        """From now on, drop the rows of any match that their table has at this moment."""
        for table in self._tables:
            files = (self._archive.read(path, ["match_id"], coded=True) for path in self._archive.paths(table))
            known = {match_id for file in files for match_id in file["match_id"].unique().to_pylist()}
            self._known_matches[table.name] = pa.array(list(known), pa.string())

    @property
    def is_full(self) -> bool:
        return self.buffered >= POSITIONS.file_rows

    def is_due(self, waited_s: float) -> bool:
        """Say whether it is time to flush, if the oldest buffered row has waited this long."""
        rewritten = sum(file.rows for name, file in self.state.files.items() if file.rows < TABLES[name].file_rows)
        return waited_s >= min(MAX_WAIT_S, MIN_WAIT_S + (self.buffered + rewritten) / ROWS_PER_SECOND_WAITED)

    def flush(self) -> list[Move]:
        """Write a draft of each file that has changed. Readers see nothing until the drafts are published."""
        grown = dict(self._append(table, rows) for table, rows in self._new_rows())
        self.state.moves = [self._archive.write_draft(rows, path) for path, rows in self._apply_erasures(grown)]
        self._ticks, self._rows, self._erased, self.buffered = {False: [], True: []}, defaultdict(list), set(), 0
        return self.state.moves

    def _new_rows(self) -> Iterator[tuple[TableSpec, pa.Table]]:
        """Yield the buffer table by table, without the matches that are to be skipped."""
        parts = [_to_positions(TickBatch.concatenate(ticks), alone) for alone, ticks in self._ticks.items() if ticks]
        buffer = [(POSITIONS, pa.concat_tables(parts))] if parts else []
        for name, rows in self._rows.items():
            buffer.append((TABLES[name], pa.Table.from_pylist(list(map(_to_dict, rows)), TABLES[name].schema)))
        for table, new in buffer:
            if len(known := self._known_matches.get(table.name, ())):
                is_known = pc.is_in(new["match_id"], known)
                self.skipped_matches.update(new["match_id"].filter(is_known).unique().to_pylist())
                new = new.filter(pc.invert(is_known))
            if len(new):
                yield table, new

    def _append(self, table: TableSpec, new: pa.Table) -> tuple[str, pa.Table]:
        """Return the path of the file that the new rows go in, and all the rows that it will then have."""
        archive, today = self._archive, datetime.now(UTC).date()
        file, old = self.state.files.get(table.name), []
        if file and file.rows < table.file_rows and day_of(file.path) == today and archive.exists(file.path):
            old = [archive.read(file.path, coded=table is POSITIONS).cast(new.schema)]
        else:
            file = GrowingFile(archive.new_path(table, today, self._name), 0, file.path if file else None)

        rows = pa.concat_tables([*old, new])
        if table is POSITIONS:
            rows = _sort_positions(rows, self._every_s)
        else:
            rows = _merge_repeated_matches(rows) if table is MATCHES else self._drop_repeats(table, rows, file.previous)
            rows = rows.sort_by([("match_id", "ascending"), (table.time_column, "ascending")])
        self.written[table.name] += len(rows) - sum(map(len, old))
        self.state.files[table.name] = GrowingFile(file.path, len(rows), file.previous)
        return file.path, rows

    def _drop_repeats(self, table: TableSpec, rows: pa.Table, previous: str | None) -> pa.Table:
        """Keep the first row with each id, unless the `previous` file has it. Combat with no id is all kept."""
        id_columns = ["match_id", "event_id" if table is COMBAT else "id"]

        def ids_of(some: pa.Table) -> pa.Array:
            return pc.binary_join_element_wise(*some.select(id_columns).columns, "\n").combine_chunks()

        ids, is_new = ids_of(rows), np.zeros(len(rows), np.bool_)
        codes = ids.dictionary_encode().indices.fill_null(-1).to_numpy()
        is_new[np.unique(codes, return_index=True)[1]] = True
        if previous and self._archive.exists(previous):
            is_new &= ~pc.is_in(ids, ids_of(self._archive.read(previous, id_columns))).to_numpy(zero_copy_only=False)
        return rows.filter(is_new | (codes < 0))

    def _apply_erasures(self, grown: dict[str, pa.Table]) -> Iterator[tuple[str, pa.Table]]:
        """Yield the files that have grown, and the others that name an erased player, all without those players."""
        if not self._erased:
            yield from grown.items()
            return
        archive, erased, (partition, partitions) = self._archive, self._erased, self.partition
        for path, rows in grown.items():
            yield path, _remove_players(TABLES[path.partition("/")[0]], rows, erased)
        for table in (table for table in self._tables if table.player_columns):
            for path in archive.paths(table):
                is_owned = path not in grown and _partition_of(path) % partitions == partition
                if is_owned and _names_any(table, archive.read(path, table.player_columns, coded=True), erased):
                    yield path, _remove_players(table, archive.read(path), erased)


def _to_dict(row: Row | CombatEvent) -> RowDict:
    values: RowDict = msgspec.to_builtins(row)
    if isinstance(row, CombatEvent) and row.impact:
        values["impact_x"], values["impact_z"] = row.impact
    elif isinstance(row, TacticSpell):
        values["evidence"] = to_json(row.evidence).decode()
    elif isinstance(row, MatchRow):
        values |= {name: datetime.fromtimestamp(values[name] or time.time(), UTC) for name in ("began_at", "ended_at")}
        values["start_ts"] = min((each.start_ts for each in row.rounds), default=None)
        values["end_ts"] = max((each.end_ts for each in row.rounds), default=None)
    return values


def _merge_repeated_matches(rows: pa.Table) -> pa.Table:
    counts = rows["match_id"].value_counts()
    is_repeated = pc.is_in(rows["match_id"], counts.field("values").filter(pc.greater(counts.field("counts"), 1)))
    by_match: dict[str, list[RowDict]] = defaultdict(list)
    for row in rows.filter(is_repeated).to_pylist():
        by_match[row["match_id"]].append(row)
    merged = pa.Table.from_pylist(list(map(merge_match_rows, by_match.values())), rows.schema)
    return pa.concat_tables([rows.filter(pc.invert(is_repeated)), merged])


def _partition_of(path: str) -> int:
    """Return the partition whose writer made a file. What `replay` wrote belongs to the first."""
    found = re.search(r"/p(\d+)-[^/]*$", path)
    return int(found[1]) if found else 0


def _names_any(table: TableSpec, rows: pa.Table, player_ids: Collection[str]) -> bool:
    columns = (pc.list_flatten(rows[name]) if table is FORMATIONS else rows[name] for name in table.player_columns)
    return any(pc.any(_is_among(column, player_ids)).as_py() for column in columns)


def _remove_players(table: TableSpec, rows: pa.Table, player_ids: Collection[str]) -> pa.Table:
    """Drop the rows that are about these players. Combat and spells are about others too, so they only lose the ids."""
    rows = rows.cast(table.schema)  # a dictionary would go on holding the id
    for name in table.player_columns:
        index, column = rows.schema.get_field_index(name), rows[name]
        if table is FORMATIONS:
            kept = [[id_ for id_ in members if id_ not in player_ids] for members in column.to_pylist()]
            rows = rows.set_column(index, name, pa.array(kept, column.type))
        elif table is COMBAT:
            rows = rows.set_column(index, name, pc.if_else(_is_among(column, player_ids), None, column))
        else:
            rows = rows.filter(pc.invert(_is_among(column, player_ids)))
    return rows


def _is_among(column: pa.ChunkedArray, ids: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(list(ids), pa.string()))


def _to_positions(ticks: TickBatch, alone: bool) -> pa.Table:
    """Return a row for each unit of each tick, with its text dictionary-encoded and no Python object per row."""
    numbers: dict[TickHeader, int] = {}
    number_of_tick = np.array([numbers.setdefault(header, len(numbers)) for header in ticks.headers], np.int32)
    headers, sizes = list(numbers), np.diff(ticks.starts)
    # Text is encoded once for each distinct header and each of its members. These say which one a row takes.
    header_of_row = number_of_tick.repeat(sizes)
    member_of_row = np.arange(len(ticks.xz)) + (starts_of(headers)[number_of_tick] - ticks.starts[:-1]).repeat(sizes)
    by_header: dict[str, list[str | None]] = {
        "match_id": [each.squad.match_id for each in headers],
        "round": [each.round for each in headers],
        "team": [each.squad.team for each in headers],
        "squad_id": [each.squad.squad_id or None for each in headers],
        "order": [each.order for each in headers],
    }
    vehicles = (vehicle for each in headers for vehicle in each.vehicles or [None] * len(each.unit_ids))
    by_member: dict[str, list[str | None]] = {
        "unit_id": [id_ for each in headers for id_ in each.unit_ids],
        "vehicle": ["true" if vehicle is True else vehicle or None for vehicle in vehicles],
    }
    columns = {
        **{name: _encode_text(texts).take(header_of_row) for name, texts in by_header.items()},
        **{name: _encode_text(texts).take(member_of_row) for name, texts in by_member.items()},
        "ts": ticks.ts.repeat(sizes),
        "x": _round(ticks.xz[:, 0], STEPS_PER_METRE),
        "z": _round(ticks.xz[:, 1], STEPS_PER_METRE),
        "y": _round_optional(ticks.y, len(ticks.xz), STEPS_PER_METRE // 16),
        "yaw": _round_optional(ticks.yaw, len(ticks.xz), STEPS_PER_DEGREE),
        "mirrored": np.array([each.mirrored for each in headers])[header_of_row],
        "alone": np.full(len(ticks.xz), alone),
    }
    return pa.table({name: columns[name] for name in POSITIONS.schema.names})


def _sort_positions(rows: pa.Table, every_s: float) -> pa.Table:
    """Sort rows, drop exact repeats, and keep no more than one row of a unit in each `every_s`.

    Within a block, each unit's rows follow one another, which is what makes the files small.
    """
    rows = rows.unify_dictionaries().combine_chunks()
    match, ts = rows["match_id"].chunk(0), rows["ts"].to_numpy()
    rank = pc.rank(match.dictionary).to_numpy().astype(np.int64)[match.indices.to_numpy()]
    unit = np.zeros(len(rows), np.int64)
    for column in (rows[name].chunk(0) for name in _UNIT_COLUMNS):
        unit = unit * (len(column.dictionary) + 1) + column.indices.fill_null(-1).to_numpy() + 1
    order = np.lexsort((ts, unit, (rank << 32) + (ts // SORT_BLOCK_S).astype(np.int64)))
    identity = [ts // every_s] if every_s else [ts, rows["x"].to_numpy(), rows["z"].to_numpy()]
    is_new = np.any(
        [np.diff(column[order], prepend=-1 - abs(column[order[0]])) != 0 for column in (rank, unit, *identity)], 0
    )
    return rows.take(order[is_new])


def _encode_text(texts: Sequence[str | None]) -> pa.DictionaryArray:
    return pa.array(texts, pa.string()).dictionary_encode()


def _round(values: NDArray[np.float64], steps: int) -> NDArray[np.float64]:
    return (values * steps).round() / steps


def _round_optional(values: NDArray[np.float64] | None, count: int, steps: int) -> pa.Array:
    if values is None:
        return pa.nulls(count, pa.float32())
    return pa.array(_round(values, steps).astype(np.float32), from_pandas=True)
