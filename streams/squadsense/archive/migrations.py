"""An archive of format 1 has the same tables, but no index."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec
import pyarrow.compute as pc

from squadsense.archive.index import Entry, Receipt, Source, Span, entry_path, merge_spans, spans_of, summarize
from squadsense.archive.schema import COMBAT, MARKS, MATCHES, POSITIONS, TABLES, RowDict
from squadsense.archive.storage import DRAFTS, FORMAT_FILE, Archive, Damaged, table_of
from squadsense_models.events.values import LATEST

log = logging.getLogger(__name__)

Entries = dict[tuple[Source, str], Entry]


def index_format_1(archive: Archive, only: str | None = None) -> Entries:
    """Make the entries of an archive that has none, for all its matches or for `only` one, by reading every file."""
    paths = [path for table in TABLES.values() if table is not MARKS for path in archive.paths(table)]
    return _add_files(archive, paths, {}, only)


def _add_files(archive: Archive, paths: Iterable[str], known: Entries, only: str | None = None) -> Entries:
    """Return the `known` entries, with what some files of format 1 add to them."""
    entries = defaultdict(lambda: Entry(received_at=0), known)
    wanted = pc.field("match_id") == only if only else None
    listings: list[RowDict] = []
    for path in paths:
        try:
            rows = archive.read(path, None if table_of(path) is MATCHES else ["match_id"], wanted)
        except Damaged as error:  # it must not hold up every writer and erasure
            if only:
                raise
            log.error("%s It is left out of the index.", error)
            continue
        source: Source = "ticks" if table_of(path) in (POSITIONS, COMBAT) else "history"
        for match_id in rows["match_id"].unique().to_pylist():
            entries[source, match_id].files[path] = -LATEST, LATEST
        listings += rows.to_pylist() if table_of(path) is MATCHES else []
    for row in listings:
        ticks, history = entries["ticks", row["match_id"]], entries["history", row["match_id"]]
        for name, start, end, winner in map(dict.values, row["rounds"]):
            ticks.spans += [Span(name, team, start, end) for team in row["teams"] or [None]]
            ticks.round_winners |= {name: winner} if winner else {}
        ticks.ended, ticks.winner = ticks.ended or row["ended"], row["winner"] or ticks.winner
        ticks.mirrored |= row["mirrored"]
        ticks.closed_spans = history.closed_spans = len(ticks.spans)
        began_at, ended_at = (round(1000 * row[name].timestamp()) for name in ("began_at", "ended_at"))
        summary = summarize(ticks.spans, ticks, Receipt(row["match_id"], 0, ticks.ended, ticks.winner))
        history.summary = (history.summary or {"began_at": began_at}) | summary | {"ended_at": ended_at}
    for (_, match_id), ticks in entries.items():
        for path in () if only or ticks.closed_spans else ticks.paths(POSITIONS):  # it was still under way
            rows = archive.read(path, ["match_id", "round", "team", "ts"], pc.field("match_id") == match_id)
            ticks.spans = merge_spans([*ticks.spans, *spans_of(rows)])
    return entries


def migrate(archive: Archive) -> None:
    """Bring an archive of format 1 to format 2. Its tables' files stay as they are."""
    seen: dict[str, bytes] = {}
    if archive.read_json(FORMAT_FILE, dict[str, int], seen)["format"] == 1:
        log.info("indexing the archive, which is done once", extra={"archive": archive.name})
        archive.adopt_format(seen[FORMAT_FILE], _as_files(index_format_1(archive)))


def adopt_drafts(archive: Archive, moves: Mapping[str, str]) -> None:
    """Put in place, and in the index, the drafts that a writer of format 1 had not moved when it died."""
    with archive.lock():
        if not (left := {draft: moves[draft] for draft in archive.walk(DRAFTS) if draft in moves}):
            return
        archive.write({path: archive.read_bytes(draft) for draft, path in left.items()})
        stored = {key: archive.read_json(entry_path(*key), Entry) for key in _add_files(archive, left.values(), {})}
        known = {key: entry for key, entry in stored.items() if entry.received_at is not None}
        archive.write(_as_files(_add_files(archive, left.values(), known)))
        archive.delete(left)  # last, so that a crash before now has it all done again


def _as_files(entries: Entries) -> dict[str, bytes]:
    return {entry_path(*key): msgspec.json.encode(entry) for key, entry in entries.items()}
