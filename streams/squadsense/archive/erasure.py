"""Erase players from the archive, for good and apart from its writers.

An erasure is first a marker: an empty file that is named by a hash of the id and a time. From then on the player is
kept out of every match that had come by that time. Writers take them out of what they write, and `sweep` takes them
out of the files that exist. Whoever replaces a file looks at the markers again afterwards, so that neither can bring
back what the other has removed.
"""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from squadsense.archive.schema import MARKS, MATCHES, TABLES
from squadsense.archive.storage import DRAFTS, Archive, Damaged
from squadsense.errors import Unavailable
from squadsense.events.outputs import event_id

MARKERS, PROGRESS_FILE = "erasures", "erasures.json"
SUBJECTS = "unit_id", "player_id"
"""A row is about the player in these columns, and goes with them."""
MENTIONS = "attacker", "victim", "members", "sides", "slot_times"
"""A row that names the player in these is about others too, so it only loses the id."""
SAVE_EVERY_S = DRAFT_WRITE_S = 2


class Erasures:
    """The archive's markers, as they were when this was made."""

    def __init__(self, archive: Archive) -> None:
        self._archive, markers = archive, list(archive.walk(MARKERS))
        self.version = event_id(*markers) if markers else ""
        self._erased_at = {name: int(at) for name, _, at in (path.partition("-") for path in markers) if at.isdigit()}

    def add(self, player_id: str, at: float) -> None:
        """Write a marker. Only an `Erasures` that is made afterwards applies it."""
        if (at_ms := math.ceil(1000 * at)) > self._erased_at.get(name := _marker_of(player_id), -1):
            self._archive.write(f"{name}-{at_ms:015}", b"")

    def apply(self, rows: pa.Table) -> pa.Table:
        """Return the rows without the erased players."""
        if not (hits := self._find(rows)):
            return rows
        others = np.delete(np.arange(len(rows)), list(hits))
        if set(SUBJECTS).intersection(rows.column_names):
            return rows.take(others)
        cleaned = list(map(_without, rows.take(list(hits)).to_pylist(), hits.values()))
        both = pa.concat_tables([rows.take(others), pa.Table.from_pylist(cleaned, rows.schema)])
        return both.take(np.argsort([*others, *hits]))

    def apply_to_files(self, paths: Iterable[str]) -> int:
        """Rewrite those of some files that name an erased player, and return how many did."""
        archive, columns, count = self._archive, (*SUBJECTS, *MENTIONS, "received_at"), 0
        for path in paths:
            erasures, is_changed = self, False
            while erasures.version and erasures._find(archive.read_parquet(path, columns, coded=True)):
                archive.rewrite(path, erasures.apply)
                erasures, is_changed = Erasures(archive), True
            count += is_changed
        return count

    def _find(self, rows: pa.Table) -> dict[int, set[str]]:
        """Return the erased ids in each row that has any."""
        hits: dict[int, set[str]] = {}
        if not (self.version and len(rows)):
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
        return msgspec.json.decode(archive.read_bytes(PROGRESS_FILE), type=Progress)
    except ValueError:  # there has been no sweep, or else one more does no harm
        return Progress()


def sweep(archive: Archive) -> int:
    """Apply the markers to every file, from where the last sweep stopped. Return how many files were rewritten.

    A file that cannot be read is passed over, and tried again by each later sweep.
    """
    progress, count, saved_at = read_progress(archive), 0, time.monotonic()

    def save() -> None:
        archive.write(PROGRESS_FILE, msgspec.json.encode(progress))

    def clean(path: str) -> int:
        try:
            return (
                erasures.apply_to_files([path])
                if not path.startswith(DRAFTS)
                else _clean_draft(archive, erasures, path)
            )
        except Unavailable:
            progress.unreadable = sorted({*progress.unreadable, path})
            return 0

    erasures, (failed, progress.unreadable) = Erasures(archive), (progress.unreadable, [])
    count += sum(map(clean, failed))
    if failed != progress.unreadable:
        save()
    while progress.done != (erasures := Erasures(archive)).version:
        progress.doing = progress.doing or erasures.version
        # Drafts go first, since they may be published meanwhile.
        count += sum(clean(path) for path in archive.walk(DRAFTS) if "." not in path.removeprefix(DRAFTS))
        tables = (table for table in TABLES.values() if table not in (MATCHES, MARKS))
        for path in sorted(path for table in tables for path in archive.paths(table) if path > progress.after):
            count, progress.after = count + clean(path), path
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                save()
                saved_at = time.monotonic()
        progress.done, progress.doing, progress.after = progress.doing, None, ""
        save()
    return count


def _clean_draft(archive: Archive, erasures: Erasures, path: str) -> int:
    """A draft that is still cut short after a while will never be published, so it is deleted."""
    for wait_s in (DRAFT_WRITE_S, 0):
        try:
            return erasures.apply_to_files([path])
        except Damaged:
            time.sleep(wait_s)
    archive.delete([path])
    return 1


def _marker_of(player_id: str) -> str:
    return f"{MARKERS}/{event_id('erased', player_id)}"


def _ids_in(rows: pa.Table) -> Iterator[tuple[pa.DictionaryArray, NDArray[np.int64]]]:
    """Yield each column of players' ids, flattened, with the row that each id is in."""
    for name in {*SUBJECTS, *MENTIONS}.intersection(rows.column_names):
        ids, row_of_id = rows[name].combine_chunks(), np.arange(len(rows))
        while pa.types.is_list(ids.type):
            ids, row_of_id = ids.flatten(), row_of_id[pc.list_parent_indices(ids).to_numpy()]
            ids = ids.field("members" if name == "sides" else "unit_id") if pa.types.is_struct(ids.type) else ids
        yield ids.dictionary_encode(), row_of_id


def _without(value: Any, ids: set[str]) -> Any:
    """Return a row, or a value in it, with none of these players."""
    if isinstance(value, dict):
        if value.get("unit_id") in ids:
            return None
        if any(id_ in (value.get("event_id") or "") for id_ in ids):  # a game may make it of its players' ids
            value = value | {"event_id": None}
        return value | {name: _without(value[name], ids) for name in MENTIONS if name in value}
    if isinstance(value, list):
        return [kept for item in value if (kept := _without(item, ids)) is not None]
    return None if value in ids else value
