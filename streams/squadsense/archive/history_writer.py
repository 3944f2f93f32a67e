"""Write what the models found, and list each match once its ticks are in the archive too."""

import logging
import math
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from operator import itemgetter

import msgspec
import pyarrow as pa

from squadsense.archive.commit import Commit
from squadsense.archive.index import MAX_ROUNDS, Entry, Receipt, Span, merge_spans, read_entry, summarize
from squadsense.archive.schema import FORMATIONS, RESULTS, TABLES, RowDict
from squadsense.archive.storage import Archive, in_parallel
from squadsense.archive.writer import GIVE_UP_S, PartitionWriter, Sending, Tables
from squadsense.events.outputs import AlertRow, MatchRow, ResultRow, Row, TacticSpell, event_id, style_event_id, to_json
from squadsense.records import nth_match_id

log = logging.getLogger(__name__)

SAME_MATCH_S = 60
"""Results that are this near in `ts` are of one match."""
TACTIC_LAG_S = 2
"""Tactics keep their own clock, which may be this far from a squad's ticks."""
MATCHES_TO_FLUSH = 500
"""A flush takes milliseconds for each match that has results. A worker's backlog in one would outlast `/healthz`."""


class HistoryWriter(PartitionWriter):
    source = "history"

    def __init__(self, archive: Archive, state_path: str | None = None, state: bytes | None = None) -> None:
        super().__init__(archive, state_path, state)
        # Where Redis has lost the state, the formations stage has forgotten these matches and will never close them.
        for sending in () if state else self.open.values():
            sending.closed, sending.last_arrived = True, time.time()

    @property
    def is_full(self) -> bool:
        return super().is_full or (self._state_path is not None and len(self._unplaced) >= MATCHES_TO_FLUSH)

    def add_row(self, row: Row, arrived: float) -> None:
        match_id, values = row.match_id, msgspec.to_builtins(row)
        self.buffered += 10
        if isinstance(row, ResultRow) or (isinstance(row, AlertRow) and row.squad_id is None):
            # These come from the results' topic, so they have no place among the ticks, and wait for none.
            self._unplaced.setdefault(match_id, (arrived, []))[1].append(values)
            return
        sending = self.open.get(match_id) or self.begin(match_id, arrived)
        sending.last_arrived, sending.closed = arrived, isinstance(row, MatchRow)
        if isinstance(row, TacticSpell):
            values["evidence"] = to_json(row.evidence).decode()
        if not isinstance(row, MatchRow):
            self._rows[sending][values["table"]].append(values)
        elif row.ended:
            sending.ended, sending.end_origin, sending.winner = True, row.id if row.id != match_id else None, row.winner
            del self.open[match_id]

    def _restart(self, sendings: list[Sending]) -> None:
        super()._restart(sendings)
        self._unplaced: dict[str, tuple[float, list[RowDict]]] = {}
        """By match, the results and their alerts, and when the first came."""

    def _settle(self, commit: Commit, buffers: dict[Sending, Tables], now: float) -> Iterator[Sending]:
        ticks_of, waiting = cache(partial(read_entry, self._archive, "ticks")), set()
        in_parallel(partial(_entries, commit, ticks_of), {*self._unplaced, *(each.match_id for each in buffers)})
        for match_id, (arrived, rows) in self._unplaced.items():
            _add_results(commit, match_id, rows, arrived)
        for sending, tables in buffers.items():
            entry, ticks = _entries(commit, ticks_of, sending.match_id)
            receipt = _take_receipt(sending, entry, ticks.receipts)
            if receipt or now - sending.last_arrived >= GIVE_UP_S:  # its ticks have been written, or never will be
                _close(commit, sending, self._with_held(sending, tables), receipt, ticks_of)
                continue
            if not (sending.match_id in waiting or entry.summary or ticks.ended):
                sending.target = sending.match_id
            if sending.target:
                _add(commit, sending, sending.target, self._with_held(sending, tables))
            else:
                self._hold(commit, sending, tables)
            waiting.add(sending.match_id)
            yield sending


def _entries(commit: Commit, ticks_of: Callable[[str], Entry], match_id: str) -> tuple[Entry, Entry]:
    """Return a match's entries of history and of ticks. It came with its ticks, which is what an erasure goes by."""
    entry, ticks = commit.entry(match_id), ticks_of(match_id)
    if entry.received_at is None:
        entry.received_at = ticks.received_at
    return entry, ticks


def _add_results(commit: Commit, match_id: str, rows: list[RowDict], arrived: float) -> None:
    """Add results and their alerts. A player's second result under an id, if it is later, begins another match."""
    times, by_match = commit.entry(match_id).result_times, defaultdict(list)
    stored = commit.stored(RESULTS, nth_match_id(match_id, len(times))).to_pylist() if times else ()
    latest_ts = {row["player_id"]: row["ts"] for row in stored}
    for row in sorted((row for row in rows if row["table"] == RESULTS.name), key=itemgetter("ts")):
        last_ts, latest_ts[row["player_id"]] = latest_ts.get(row["player_id"], math.inf), row["ts"]
        if not times or (times[-1] - SAME_MATCH_S <= last_ts and max(last_ts, times[-1]) < row["ts"] - SAME_MATCH_S):
            times.append(row["ts"])
    for row in rows:
        number = max(1, bisect_right(times, row["ts"] + SAME_MATCH_S))
        if row["table"] == RESULTS.name and number > 1:  # as its style event has it, whatever the styles remember
            row = row | {"id": event_id(style_event_id(match_id, row["player_id"]), row["ts"])}
        by_match[nth_match_id(match_id, number), row["table"]].append(row)
    for (target, name), own in by_match.items():
        commit.add(TABLES[name], target, pa.Table.from_pylist(own, TABLES[name].schema), arrived)


def _take_receipt(sending: Sending, entry: Entry, receipts: dict[str, Receipt]) -> Receipt | None:
    """Return the receipt for a closed sending. Without an `end` to go by, that is the latest one before it."""
    if not sending.closed:
        return None
    if not (key := sending.end_origin):
        key = next((key for key in reversed(receipts) if receipts[key].last_arrived <= sending.last_arrived), "")
        if key == entry.last_receipt or not (sending.ended or key.startswith("idle")):
            return None
    entry.last_receipt = key if key in receipts else entry.last_receipt
    return receipts.get(key)


def _close(
    commit: Commit, sending: Sending, tables: Tables, receipt: Receipt | None, ticks_of: Callable[[str], Entry]
) -> None:
    """Add a sending's last rows, and give its match a new row in `matches` if that has changed."""
    match_id = receipt.match_id if receipt else sending.match_id
    entry, ticks = _entries(commit, ticks_of, match_id)
    receipt = receipt or Receipt(match_id, ticks.closed_spans, ticks.ended or sending.ended, sending.winner)
    if (old := entry.summary or {}) and not sending.target:
        added = ticks.spans[entry.closed_spans : receipt.spans]
        # Ticks that first came without their combat gave no fights or tactics.
        lacked = [name for name in tables if receipt.has_first_combat and not entry.paths(TABLES[name])]
        tables = {name: rows if name in lacked else _within(rows, added) for name, rows in tables.items()}
    _add(commit, sending, match_id, tables)
    if receipt.spans < entry.closed_spans:
        return
    entry.closed_spans = receipt.spans
    spells = commit.stored(FORMATIONS, match_id).select(Span._fields).to_pylist()  # all there is, if ticks were lost
    spans = merge_spans([*ticks.spans[: receipt.spans], *(Span(**spell) for spell in spells)])
    receipt = receipt._replace(ended=old.get("ended") or receipt.ended, winner=old.get("winner") or receipt.winner)
    summary = old | summarize(spans, ticks, receipt)
    if summary == old or not (spans or receipt.winner):
        return
    summary.setdefault("began_at", ticks.received_at or math.floor(1000 * sending.first_arrived))
    entry.summary = summary | {"ended_at": max(round(1000 * sending.last_arrived), old.get("ended_at", -1) + 1)}
    commit.list_match(match_id)
    if summary["teams"] and summary["winner"] not in (None, *summary["teams"]):
        log.warning("The winner of %s is %s, which is no team in its ticks.", match_id, summary["winner"])
    if len(summary["rounds"]) == MAX_ROUNDS:
        log.warning("%s lists only its first %s rounds. Give each match an id of its own.", match_id, MAX_ROUNDS)


def _add(commit: Commit, sending: Sending, match_id: str, tables: Tables) -> None:
    for name, rows in tables.items():
        for key in {"id", "fight_id"}.intersection(rows.column_names) if match_id != sending.match_id else ():
            ids = [id_ and event_id(id_, match_id) for id_ in rows[key].to_pylist()]  # as its events' ids differ
            rows = rows.set_column(rows.schema.get_field_index(key), key, pa.array(ids, pa.string()))
        commit.add(TABLES[name], match_id, rows, sending.first_arrived)


def _within(rows: pa.Table, spans: Sequence[Span]) -> pa.Table:
    """Keep what is about the time that a sending added. A spell is cut to it, since the archive has the rest."""
    by_round, kept = defaultdict(list), []
    for span in spans:
        by_round[span.round].append(span)
    for row in rows.to_pylist() if spans else ():
        for _, team, first, last in by_round[row["round"]]:
            if "label" not in row:
                ts = row["ts"] if row.get("start_ts") is None else row["start_ts"]
                kept += [row] * (first <= ts <= last + TACTIC_LAG_S)
            elif team == row["team"] and row["start_ts"] <= last and first <= row["end_ts"]:
                cut = {"id": event_id(row["id"], first), "start_ts": first} if row["start_ts"] < first else {}
                kept.append(row | cut | {"end_ts": min(row["end_ts"], last)})
    return pa.Table.from_pylist(kept, rows.schema)
