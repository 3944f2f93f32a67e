"""Buffer one partition's rows, and add to the archive those that it lacks.

Rows come in sendings. A sending is what comes under one match's id until an `end`, idleness or the end of the input.
Every row has an identity that depends on its content alone, and is written only if the match's files, which the index
names, do not have it. So it is always safe to send anything again, or to read a topic again.

A sending whose match is not yet clear is held in drafts. `TickWriter` decides which match it is, and leaves a receipt
in the index. `HistoryWriter` follows the receipt and lists the match, so a match is whole by the time it is listed.

In a folder, a file grows by being written again whole and moved over its old self, until it is large enough or its day
is over. So rows can be read within seconds, and files end up large. On S3 each flush makes new files.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive import positions
from squadsense.archive.erasure import Erasures
from squadsense.archive.index import Entry, Source, Span, entry_path, read_entry
from squadsense.archive.schema import MATCHES, POSITIONS, TABLES, RowDict, TableSpec
from squadsense.archive.storage import Archive, Damaged, Move, day_of, in_parallel
from squadsense_models.events.values import LATEST

log = logging.getLogger(__name__)

MIN_WAIT_S, MAX_WAIT_S, ROWS_PER_SECOND_WAITED = 2, 60, 10_000
"""Rows wait longer when more must be rewritten with them, which keeps rewriting to a small share of a core."""
S3_WAIT_S = 300
GIVE_UP_S = 6 * 3600
"""History waits this long for its ticks, which is as long as their topic keeps them."""


class Closing(msgspec.Struct):
    """How a sending was closed. `end` is the origin of its `end` event, which both writers know."""

    end: str | None = None
    ended: bool = False
    winner: str | None = None


class Sending(msgspec.Struct, omit_defaults=True):
    match_id: str
    """As the game gave it."""
    first_arrived: float
    last_arrived: float
    target: str | None = None
    """The match in the archive that it belongs to, once that is known."""
    closing: Closing | None = None
    rows: dict[str, list[RowDict]] = {}
    """By table, the rows since the last flush, except for positions."""
    held: list[tuple[str, str]] = []
    """The table and draft of the rows from earlier flushes that wait for the `target`."""

    # The writer of ticks keeps these.
    held_positions: int = 0
    round: str | None = None
    times: dict[str, list[float]] = {}
    """The first and last `ts` of its latest rounds."""
    round_winners: dict[str, str] = {}
    combat_counts: dict[str, int] = {}
    """How often each of its latest combat events has come."""

    # The writer of history keeps this.
    spans: list[Span] = []
    """The time that its spells cover, which is all there is to list if its ticks were lost."""


class GrowingFile(msgspec.Struct, array_like=True):
    path: str
    rows: int


class WriterState(msgspec.Struct, array_like=True):
    """What the next owner of a partition needs to carry on. It names no player."""

    files: dict[str, GrowingFile] = {}
    moves: list[Move] = []
    """The last flush's drafts. The next owner publishes them, in case this one did not."""
    sendings: list[Sending] = []

    @property
    def drafts(self) -> set[str]:
        return {move.draft for move in self.moves} | {draft for each in self.sendings for _, draft in each.held}


class PartitionWriter(ABC):
    """Buffers rows until `flush` writes them as drafts, which `publish` then moves into place.

    With a `state_path`, it keeps a copy of its state in the archive, and begins from that if it is given none.
    """

    source: ClassVar[Source]

    def __init__(self, archive: Archive, state_path: str | None = None, state: WriterState | None = None) -> None:
        self._archive, self._state_path = archive, state_path
        archive.recover()
        if not state and state_path and (copy := archive.read_bytes(state_path)):
            state = msgspec.msgpack.decode(copy, type=WriterState)
        self.state = state or WriterState()
        self.open = {each.match_id: each for each in self.state.sendings if not (each.closing and each.closing.ended)}
        self.buffered = 0
        """The buffer's size in rows of positions. A row that takes more memory counts as several."""
        self.erased: dict[str, float] = {}
        """The players to erase at the next flush, each with the time of the request."""
        self.written: Counter[str] = Counter()
        self.repeated: set[str] = set()
        """The matches that already had all the positions that the last flush brought for them."""
        self.drafts: list[str] = []
        """Those that it has written since it last published."""
        self._spent: list[str] = []
        self._erasures: Erasures | None = None
        self._entries: dict[tuple[Source, str], tuple[Entry, bytes]] = {}
        self._new_rows: dict[str, list[RowDict]] = defaultdict(list)
        self._new_positions: dict[str, pa.Table] = {}

    def begin(self, match_id: str, arrived: float) -> Sending:
        self.open[match_id] = sending = Sending(match_id, arrived, arrived)
        self.state.sendings.append(sending)
        return sending

    @property
    def is_full(self) -> bool:
        return self.buffered >= POSITIONS.file_rows

    def close_idle(self, since: float) -> None:  # noqa: B027
        """Close the sendings that have had nothing since a time, if that is this writer's to decide."""

    def is_waiting(self, now: float) -> bool:
        """Say whether a sending is over but not settled, which takes a flush even if nothing more comes."""
        return any(each.closing or now - each.last_arrived >= GIVE_UP_S for each in self.state.sendings)

    def is_due(self, waited_s: float) -> bool:
        """Say whether it is time to flush, if the oldest buffered row has waited this long."""
        rewritten = sum(file.rows for name, file in self.state.files.items() if file.rows < TABLES[name].file_rows)
        wait_s = min(MAX_WAIT_S, MIN_WAIT_S + (self.buffered + rewritten) / ROWS_PER_SECOND_WAITED)
        return waited_s >= (MIN_WAIT_S if self.erased else wait_s if self._archive.is_local else S3_WAIT_S)

    def flush(self, now: float) -> None:
        """Write a draft of each file that has changed. Readers see nothing until the drafts are published."""
        archive, state = self._archive, self.state
        archive.recover()
        self._erasures = Erasures(archive)
        if self.erased:
            list(map(self._erasures.add, self.erased, self.erased.values()))
            self._erasures = Erasures(archive)
        self._read_entries({each.match_id for each in state.sendings}, self.source)
        state.sendings = list(self._settle(now))
        self.open = {each.match_id: each for each in state.sendings if self.open.get(each.match_id) is each}

        moves = [self._append(table, rows) for table, rows in self._drain_tables() if len(rows)]
        entries = {
            entry_path(*key): new for key, (entry, old) in self._entries.items() if (new := _encode(entry)) != old
        }
        moves += map(Move, in_parallel(self._write_draft, entries.values()), entries)
        if self._state_path:
            # Whoever needs the copy may read some combat again, which must not count as more of the same.
            sendings = [msgspec.structs.replace(each, combat_counts={}) for each in state.sendings]
            copy = msgspec.msgpack.encode(WriterState(sendings=sendings))
            moves.append(Move(self._write_draft(copy), self._state_path))
        # The index names only files that are in place, and a match is listed only once it can be opened.
        state.moves = sorted(moves, key=lambda move: move.path.startswith(MATCHES.name))
        self.buffered, self.erased, self._entries = 0, {}, {}

    def publish(self) -> None:
        self._archive.publish(self.state.moves)
        erasures = Erasures(self._archive)
        if not self._erasures or erasures.version != self._erasures.version:
            erasures.apply_to_files(path for _, path in self.state.moves if path.endswith(".parquet"))
            erasures.apply_to_files(draft for each in self.state.sendings for _, draft in each.held)
        self._archive.delete(self._spent)
        self.drafts, self._spent = [], []

    @abstractmethod
    def _settle(self, now: float) -> Iterator[Sending]:
        """Add or hold each sending's rows, and yield the sendings that are not finished with."""

    def _entry(self, match_id: str, source: Source | None = None) -> Entry:
        """Return a match's entry in the index. The flush stores any change that is made to it."""
        if (key := (source or self.source, match_id)) not in self._entries:
            entry = read_entry(self._archive, *key)
            self._entries[key] = entry, _encode(entry)
        return self._entries[key][0]

    def _read_entries(self, match_ids: Iterable[str], source: Source) -> None:
        list(in_parallel(partial(self._entry, source=source), match_ids))

    def _read(self, path: str, columns: list[str] | None = None, **options: Any) -> pa.Table:
        """Read one of a table's files. A damaged one counts as empty, or it would hold up every match."""
        try:
            return self._archive.read(path, columns, **options)
        except Damaged as error:
            log.error("%s", error)
            return TABLES[path.partition("/")[0]].schema.empty_table()

    def _target(self, sending: Sending, match_id: str) -> Entry:
        """Return the entry of a match that a sending adds to."""
        if (entry := self._entry(match_id)).received_at is None:
            entry.received_at = math.floor(1000 * sending.first_arrived)
        return entry

    def _hold(self, sending: Sending, tables: Iterable[tuple[TableSpec, pa.Table]] = ()) -> None:
        others = [
            (TABLES[name], pa.Table.from_pylist(rows, TABLES[name].schema)) for name, rows in sending.rows.items()
        ]
        for table, rows in [*tables, *others]:
            received_at = pa.repeat(
                pa.scalar(math.floor(1000 * sending.first_arrived), rows.schema[-1].type), len(rows)
            )
            rows = self._without_erased(rows.set_column(rows.num_columns - 1, "received_at", received_at))
            sending.held += [(table.name, self._write_draft(rows))] if len(rows) else []
        sending.rows = {}

    def _take_rows(self, sending: Sending) -> tuple[dict[str, list[RowDict]], list[pa.Table]]:
        """Take all of a sending's rows: those of each table, and the positions that were held."""
        rows, held_positions = defaultdict[str, list[RowDict]](list), []
        for name, draft in sending.held:
            if name == POSITIONS.name:
                held_positions.append(self._archive.read_parquet(draft, coded=True))
            else:
                rows[name] += self._archive.read_parquet(draft).to_pylist()
            self._spent.append(draft)
        for name, new in sending.rows.items():
            rows[name] += new
        sending.rows, sending.held = {}, []
        return rows, held_positions

    def _add_rows(self, sending: Sending, match_id: str, name: str, rows: Iterable[RowDict]) -> None:
        about = {"match_id": match_id, "received_at": self._target(sending, match_id).received_at}
        self._new_rows[name] += [row | about for row in rows]

    def _unknown(self, table: TableSpec, ids: pa.Array, match_ids: Iterable[str]) -> pa.Array:
        """Say which ids are in none of these matches' files."""
        is_new = pa.repeat(True, len(ids))
        for path in {path for match_id in match_ids for path in self._entry(match_id).paths(table)}:
            is_new = pc.and_not(is_new, pc.is_in(ids, self._read(path, ["id"])["id"].combine_chunks()))
        return is_new

    def _drain_tables(self) -> Iterator[tuple[TableSpec, pa.Table]]:
        """Yield the rows that the archive lacks, table by table."""
        new_rows, self._new_rows = self._new_rows, defaultdict(list)
        new_positions, self._new_positions = self._new_positions, {}
        yield POSITIONS, positions.join(list(new_positions.values()))
        for name, dicts in filter(itemgetter(1), new_rows.items()):
            table = TABLES[name]
            rows = pa.Table.from_pylist(dicts, table.schema)
            if table is not MATCHES:
                ids = rows["id"].combine_chunks()
                is_first = np.zeros(len(rows), np.bool_)
                is_first[np.unique(ids.dictionary_encode().indices, return_index=True)[1]] = True
                rows = rows.filter(pc.and_(is_first, self._unknown(table, ids, {row["match_id"] for row in dicts})))
            yield table, self._without_erased(rows)

    def _append(self, table: TableSpec, new: pa.Table) -> Move:
        """Write the draft of the file that new rows go in, and note it in their matches' entries."""
        archive, file = self._archive, self.state.files.get(table.name)
        path, parts = archive.new_path(table), [new]
        may_grow = archive.is_local and file and file.rows < table.file_rows and day_of(file.path) == day_of(path)
        if file and may_grow and len(old := self._read(file.path, coded=table is POSITIONS)):
            path, parts = file.path, [self._without_erased(old), new]
        if table is POSITIONS:
            rows = positions.sort_for_file(positions.join(parts))
            found = new.group_by("match_id").aggregate([("ts", "min"), ("ts", "max")]).to_pylist()
        else:
            rows = pa.concat_tables(part.cast(table.schema) for part in parts)
            rows = rows.sort_by([("match_id", "ascending"), (table.time_column, "ascending")])
            found = [
                {"match_id": id_, "ts_min": -LATEST, "ts_max": LATEST} for id_ in new["match_id"].unique().to_pylist()
            ]
        for each in found:
            files = self._entry(each["match_id"]).files
            first, last = files.get(path, (math.inf, -math.inf))
            files[path] = min(first, each["ts_min"]), max(last, each["ts_max"])
        self.written[table.name] += len(new)
        self.state.files[table.name] = GrowingFile(path, len(rows))
        return Move(self._write_draft(rows), path)

    def _without_erased(self, rows: pa.Table) -> pa.Table:
        return self._erasures.apply(rows) if self._erasures else rows

    def _write_draft(self, content: pa.Table | bytes) -> str:
        self.drafts.append(draft := self._archive.write_draft(content))
        return draft


_encode = msgspec.json.Encoder().encode
