"""Buffer one partition's rows, and add to the archive those that it lacks.

Rows come in sendings. A sending is what comes under one match's id until an `end`, idleness or the end of the input.
Every row has an identity that depends on its content alone, and is written only if its match does not have it. So it
is always safe to send anything again, or to read a topic again.

A sending whose match is not yet clear is held apart. `TickWriter` decides which match it is, and leaves a receipt in
the index. `HistoryWriter` follows the receipt and lists the match, so a match is whole by the time it is listed.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import ClassVar

import msgspec
import pyarrow as pa

from squadsense.archive.commit import Commit, GrowingFile, concat, read_or_skip
from squadsense.archive.index import Source
from squadsense.archive.schema import POSITIONS, TABLES, RowDict
from squadsense.archive.storage import HELD, Archive, in_parallel, new_path, table_of

MIN_WAIT_S, MAX_WAIT_S, ROWS_PER_SECOND_WAITED = 2, 60, 10_000
"""Rows wait longer when more must be rewritten with them, which keeps rewriting to a small share of a core."""
S3_WAIT_S = 300
GIVE_UP_S = 6 * 3600
"""History waits this long for its ticks, which is as long as their topic keeps them."""

Tables = dict[str, pa.Table]


class Sending(msgspec.Struct, omit_defaults=True, eq=False):
    """What the next owner of a partition needs to carry on with a match. As it is stored, it names no player."""

    match_id: str
    """As the game gave it."""
    first_arrived: float
    last_arrived: float
    target: str | None = None
    """The match in the archive that it belongs to, once that is known."""
    held: tuple[str, ...] = ()
    """The files of the rows that wait for the `target`."""
    closed: bool = False
    ended: bool = False
    """Whether it was closed by an `end`, whose `end_origin` both writers know."""
    end_origin: str | None = None
    winner: str | None = None

    # The writer of ticks keeps these.
    held_positions: int = 0
    has_first_combat: bool = False
    """Whether its match had no combat before it."""
    round: str | None = None
    times: dict[str, list[float]] = {}
    """The first and last `ts` of its latest rounds."""
    round_winners: dict[str, str] = {}
    combat_counts: dict[str, int] = {}
    """How often each of its latest combat events has come."""


class PartitionWriter(ABC):
    """Buffers rows until `flush` adds them to the archive.

    A worker's has a `state_path`. It keeps a copy of its `sendings` there, and begins from that if it is given no
    `state`. Only a worker's files grow, since `replay` can wait until it has enough rows.
    """

    source: ClassVar[Source]

    def __init__(self, archive: Archive, state_path: str | None = None, state: bytes | None = None) -> None:
        self._archive, self._state_path = archive, state_path
        state = state or (archive.read_bytes(state_path) if state_path else None)
        self._growing: dict[str, GrowingFile] = {}
        self._restart(msgspec.json.decode(state or b"[]", type=list[Sending]))

    def _restart(self, sendings: list[Sending]) -> None:
        """Go on with these sendings, and nothing buffered."""
        self.sendings = sendings
        self.open = {each.match_id: each for each in sendings if not each.ended}
        self.buffered = 0
        """The buffer's size in rows of positions. A row that takes more memory counts as several."""
        self.erased: dict[str, float] = {}
        """The players to erase at the next flush, each with the time of the request."""
        self._rows: dict[Sending, dict[str, list[RowDict]]] = defaultdict(partial(defaultdict, list))

    def begin(self, match_id: str, arrived: float) -> Sending:
        self.open[match_id] = sending = Sending(match_id, arrived, arrived)
        self.sendings.append(sending)
        return sending

    @property
    def is_full(self) -> bool:
        return self.buffered >= POSITIONS.file_rows

    def close_idle(self, since: float) -> None:  # noqa: B027
        """Close the sendings that have had nothing since a time, if that is this writer's to decide."""

    def is_waiting(self, now: float) -> bool:
        """Say whether a sending is over but not settled, which takes a flush even if nothing more comes."""
        return any(each.closed or now - each.last_arrived >= GIVE_UP_S for each in self.sendings)

    def is_due(self, waited_s: float) -> bool:
        """Say whether it is time to flush, if the oldest buffered row has waited this long."""
        rows = self.buffered + sum(file.rows for file in self._growing.values())
        wait_s = min(MAX_WAIT_S, MIN_WAIT_S + rows / ROWS_PER_SECOND_WAITED) if self._archive.is_local else S3_WAIT_S
        return waited_s >= (MIN_WAIT_S if self.erased else wait_s)

    def flush(self, now: float) -> Commit:
        """Add what is buffered to the archive, and return the commit that did."""
        return self._archive.retry(partial(self._try_to_commit, self._drain(), now))

    def _try_to_commit(self, buffers: dict[Sending, Tables], now: float) -> Commit | None:
        commit = Commit(self._archive, self.source, self._growing)
        commit.erasures.add(self.erased)
        in_parallel(commit.entry, {each.match_id for each in buffers})
        sendings = list(self._settle(commit, {copy(each): tables for each, tables in buffers.items()}, now))
        if self._state_path:
            # Whoever needs the copy may read some combat again, which must not count as more of the same.
            copies = [msgspec.structs.replace(each, combat_counts={}) for each in sendings]
            commit.files[self._state_path] = msgspec.json.encode(copies)
        if not commit.publish():
            return None
        held, still_held = ({path for each in some for path in each.held} for some in (self.sendings, sendings))
        self._archive.delete(held - still_held)
        self._growing = commit.growing if self._state_path else {}
        self._restart(sendings)
        return commit

    @abstractmethod
    def _settle(self, commit: Commit, buffers: dict[Sending, Tables], now: float) -> Iterator[Sending]:
        """Add or hold each sending's rows, and yield those that are not finished with. It may have to be repeated."""

    def _drain(self) -> dict[Sending, Tables]:
        return {
            each: {name: pa.Table.from_pylist(rows, TABLES[name].schema) for name, rows in self._rows[each].items()}
            for each in self.sendings
        }

    def _hold(self, commit: Commit, sending: Sending, tables: Tables) -> None:
        for name, rows in tables.items():
            path = f"{HELD}/{new_path(TABLES[name])}"
            commit.files[path] = commit.file_under(rows, None, sending.first_arrived)
            sending.held += (path,)

    def _with_held(self, sending: Sending, tables: Tables) -> Tables:
        """Return all of a sending's rows, which then are held no longer."""
        parts, paths, sending.held = defaultdict(list), sending.held, ()
        for path in paths:
            parts[table_of(path).name].append(read_or_skip(self._archive, path))
        for name, rows in tables.items():
            parts[name].append(rows)
        return {name: concat(TABLES[name], its_parts) for name, its_parts in parts.items()}
