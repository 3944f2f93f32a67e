"""Erase players from the archive, for good and apart from its writers.

An erasure is first a marker: a hash of the id, with a time. From then on the player is kept out of every match that
had come by that time. Writers take them out of what they write, and `sweep` takes them out of the files that exist.
Each publishes only if the markers are still those that it went by, so neither can bring back what the other removed.
"""

import math
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from squadsense.archive.schema import MARKS, MATCHES, TABLES
from squadsense.archive.storage import DRAFTS, HELD, Archive, Damaged, table_of
from squadsense.errors import Unavailable
from squadsense.events.outputs import event_id

MARKERS_FILE, PROGRESS_FILE = "erasures.json", "sweep.json"
SUBJECTS = "unit_id", "player_id"
"""A row is about the player in these columns, and goes with them."""
MENTIONS = "attacker", "victim", "members", "sides", "slot_times", "extras"
"""A row that names the player in these is about others too, so it only loses the id."""
SAVE_EVERY_S = 2


class Erasures:
    """The archive's markers, as they were when this was made. Their file is noted in `seen`."""

    def __init__(self, archive: Archive, seen: dict[str, bytes] | None = None) -> None:
        self._erased_at = archive.read_json(MARKERS_FILE, dict[str, int], seen)
        self.changes: dict[str, bytes] = {}
        """What to publish, for the markers that were added."""

    @property
    def version(self) -> str:
        return event_id(self._erased_at) if self._erased_at else ""

    def add(self, players: Mapping[str, float]) -> None:
        """Add a marker for each player, given the time of their erasure."""
        markers = {_marker_of(player_id): math.ceil(1000 * at) for player_id, at in players.items()}
        if new := {name: at for name, at in markers.items() if at > self._erased_at.get(name, -1)}:
            self._erased_at |= new
            self.changes = {MARKERS_FILE: msgspec.json.encode(self._erased_at)}

    def apply(self, rows: pa.Table) -> pa.Table:
        """Return the rows without the erased players."""
        if not (hits := self.find(rows)):
            return rows
        others = np.delete(np.arange(len(rows)), list(hits))
        if set(MENTIONS).isdisjoint(rows.column_names):
            return rows.take(others)
        named = zip(hits, rows.take(list(hits)).to_pylist(), strict=True)
        cleaned = {n: kept for n, row in named if (kept := _without(row, hits[n]))}
        both = pa.concat_tables([rows.take(others), pa.Table.from_pylist(list(cleaned.values()), rows.schema)])
        return both.take(np.argsort([*others, *cleaned]))

    def find(self, rows: pa.Table) -> dict[int, set[str]]:
        """Return the erased ids in each row that has any."""
        hits: dict[int, set[str]] = {}
        if not (self._erased_at and len(rows)):
            return hits
        received = np.zeros(len(rows))  # format 1 is from before any marker
        if "received_at" in rows.column_names:
            received = rows["received_at"].cast(pa.int64()).fill_null(0).to_numpy()
        for ids, row_of_id in _ids_in(rows):
            names, codes = ids.dictionary.to_pylist(), ids.indices.fill_null(-1).to_numpy()
            erased_at = np.array([*(self._erased_at.get(_marker_of(name), -1) for name in names), -1])
            is_hit = erased_at[codes] >= received[row_of_id]
            for row, code in zip(row_of_id[is_hit].tolist(), codes[is_hit].tolist(), strict=True):
                hits.setdefault(row, set()).add(names[code])
        return hits


class Progress(msgspec.Struct):
    """How far the sweep has got. `done` and `doing` are versions of the markers."""

    done: str = ""
    doing: str | None = None
    after: str = ""
    """The last file that the sweep under way has been through."""
    unreadable: list[str] = []


def read_progress(archive: Archive) -> Progress:
    try:
        return archive.read_json(PROGRESS_FILE, Progress)
    except Damaged:  # one more sweep does no harm
        return Progress()


def erase(archive: Archive, player_id: str) -> None:
    """Add a player's marker, as of now. A `sweep` must follow."""
    with archive.lock():
        (erasures := Erasures(archive)).add({player_id: time.time()})
        archive.write(erasures.changes)


def sweep(archive: Archive) -> int:
    """Apply the markers to every file, from where the last sweep stopped. Return how many files were rewritten.

    A file that cannot be read is passed over, and tried again by each later sweep.
    """
    progress, erasures, saved_at = read_progress(archive), Erasures(archive), time.monotonic()

    def save() -> None:
        archive.write({PROGRESS_FILE: msgspec.json.encode(progress)})

    def clean(path: str) -> bool:
        columns = [name for name in table_of(path).schema.names if name in (*SUBJECTS, *MENTIONS, "received_at")]
        try:
            if erasures.find(archive.read(path, columns, coded=True)):
                archive.retry(partial(_rewrite, archive, path))
                return True
        except (Unavailable, OSError, pa.ArrowInvalid):
            progress.unreadable = sorted({*progress.unreadable, path})
        return False

    failed, progress.unreadable = progress.unreadable, []
    count = sum(map(clean, failed))
    if failed != progress.unreadable:
        save()
    while progress.done != (erasures := Erasures(archive)).version:
        progress.doing = progress.doing or erasures.version
        with archive.lock():  # a writer that is still at work writes its drafts again
            archive.delete(archive.walk(DRAFTS))
        paths = [path for table in TABLES.values() if table not in (MATCHES, MARKS) for path in archive.paths(table)]
        for path in sorted(path for path in [*archive.walk(HELD), *paths] if path > progress.after):
            count, progress.after = count + clean(path), path
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                save()
                saved_at = time.monotonic()
        progress.done, progress.doing, progress.after = progress.doing, None, ""
        save()
    return count


def _rewrite(archive: Archive, path: str) -> bool:
    """A file keeps its own columns, since DuckDB expects those of a table's first file in all."""
    seen = {path: (stored := archive.read_bytes(path))}
    erasures = Erasures(archive, seen)
    return not stored or archive.publish([{path: erasures.apply(pq.ParquetFile(pa.BufferReader(stored)).read())}], seen)


def _marker_of(player_id: str) -> str:
    return event_id("erased", player_id)


def _ids_in(rows: pa.Table) -> Iterator[tuple[pa.DictionaryArray, NDArray[np.int64]]]:
    """Yield each column of players' ids, flattened, with the row that each id is in."""
    for name in {*SUBJECTS, *MENTIONS}.intersection(rows.column_names):
        ids, row_of_id = rows[name].combine_chunks(), np.arange(len(rows))
        if name == "extras":  # such as `killed_by`
            values = (msgspec.json.decode(text or "{}").values() for text in ids.to_pylist())
            ids = pa.array([[each for each in own if type(each) is str] for own in values], pa.list_(pa.string()))
        while pa.types.is_list(ids.type):
            ids, row_of_id = ids.flatten(), row_of_id[pc.list_parent_indices(ids).to_numpy()]
            ids = ids.field("members" if name == "sides" else "unit_id") if pa.types.is_struct(ids.type) else ids
        yield ids.dictionary_encode(), row_of_id


def _without(value: Any, ids: set[str]) -> Any:
    """Return a row, or a value in it, with none of these players."""
    if isinstance(value, dict):
        if ids.intersection(map(value.get, SUBJECTS)):
            return None
        if "extras" in value:
            extras = {name: each for name, each in msgspec.json.decode(value["extras"]).items() if each not in ids}
            return value | {"extras": msgspec.json.encode(extras).decode()}
        if any(id_ in (value.get("event_id") or "") for id_ in ids):  # a game may make it of its players' ids
            value = value | {"event_id": None}
        return value | {name: _without(value[name], ids) for name in MENTIONS if name in value}
    if isinstance(value, list):
        return [kept for item in value if (kept := _without(item, ids)) is not None]
    return None if value in ids else value
