"""Write what the models found, and list each match once its ticks are in the archive too."""

import logging
import math
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive.index import MAX_ROUNDS, Entry, Receipt, Span, merge_spans, read_entry, summarize
from squadsense.archive.schema import FORMATIONS, MATCHES, RESULTS, RowDict
from squadsense.archive.storage import Archive
from squadsense.archive.writer import GIVE_UP_S, Closing, PartitionWriter, Sending, WriterState
from squadsense.events.outputs import AlertRow, MatchRow, ResultRow, Row, TacticSpell, event_id, style_event_id, to_json
from squadsense.records import nth_match_id

log = logging.getLogger(__name__)

SAME_MATCH_S = 60
"""Results that are this near in `ts` are of one match."""
TACTIC_LAG_S = 2
"""Tactics keep their own clock, which may be this far from a squad's ticks."""


class HistoryWriter(PartitionWriter):
    source = "history"

    def __init__(self, archive: Archive, state_path: str | None = None, state: WriterState | None = None) -> None:
        super().__init__(archive, state_path, state)
        self._of_players: dict[str, Sending] = {}
        self._relisted: dict[str, list[str]] = defaultdict(list)
        # Where Redis has lost the state, the formations stage has forgotten these matches and will never close them.
        for sending in () if state else self.open.values():
            sending.closing, sending.last_arrived = sending.closing or Closing(), time.time()

    def add_row(self, row: Row, arrived: float) -> None:
        match_id, values = row.match_id, msgspec.to_builtins(row)
        self.buffered += 10
        if isinstance(row, ResultRow) or (isinstance(row, AlertRow) and row.squad_id is None):
            # These come from the results' topic, so they have no place among the ticks, and wait for none.
            sending = self._of_players.setdefault(match_id, Sending(match_id, arrived, arrived))
        else:
            sending = self.open.get(match_id) or self.begin(match_id, arrived)
            sending.last_arrived, sending.closing = arrived, None
        if isinstance(row, MatchRow):
            sending.closing = Closing(row.id if row.id != match_id else None, row.ended, row.winner)
            if row.ended:
                del self.open[match_id]
            return
        if isinstance(row, TacticSpell):
            values["evidence"] = to_json(row.evidence).decode()
        sending.rows.setdefault(values["table"], []).append(values)

    def publish(self) -> None:
        super().publish()
        while self._relisted:
            self._drop_earlier_summaries(*self._relisted.popitem())

    def _settle(self, now: float) -> Iterator[Sending]:
        of_players, self._of_players = self._of_players, {}
        self._read_entries(of_players, "history")
        self._read_entries({each.match_id for each in self.state.sendings}, "ticks")
        for sending in of_players.values():
            self._add_results(sending)
        waiting = set()
        for sending in self.state.sendings:
            spells = sending.rows.get(FORMATIONS.name, ())
            spans = (Span(*(spell[field] for field in Span._fields)) for spell in spells)
            sending.spans = merge_spans([*sending.spans, *spans])
            if not self._try_to_close(sending, now):
                match_id = sending.match_id
                if not (match_id in waiting or self._entry(match_id).summary or self._entry(match_id, "ticks").ended):
                    sending.target = match_id
                if sending.target:
                    self._add(sending, sending.target, self._take_rows(sending)[0])
                self._hold(sending)
                waiting.add(match_id)
                yield sending

    def _add_results(self, sending: Sending) -> None:
        """Add results and their alerts. A player's second result under an id, if it is later, begins another match."""
        match_id, times = sending.match_id, self._entry(sending.match_id).result_times
        earlier: dict[str, float] | None = None  # each player's latest ts. It is read only if need be.
        results = sorted(sending.rows.get(RESULTS.name, ()), key=itemgetter("ts"))
        for n, row in enumerate(results):
            if times and row["ts"] > times[-1] + SAME_MATCH_S and earlier is None:
                earlier = {r["player_id"]: r["ts"] for r in [*self._stored_results(match_id, len(times)), *results[:n]]}
            last_ts = (earlier or {}).get(row["player_id"], math.inf)
            if not times or times[-1] - SAME_MATCH_S <= last_ts < row["ts"] - SAME_MATCH_S:
                times.append(row["ts"])
            if earlier is not None:
                earlier[row["player_id"]] = row["ts"]
        for name, rows in sending.rows.items():
            for row in rows:
                number = max(1, bisect_right(times, row["ts"] + SAME_MATCH_S))
                if name == RESULTS.name and number > 1:  # as its style event has it, whatever the styles remember
                    row["id"] = event_id(style_event_id(match_id, row["player_id"]), row["ts"])
                self._add_rows(sending, nth_match_id(match_id, number), name, [row])

    def _stored_results(self, match_id: str, number: int) -> Iterator[RowDict]:
        match_id = nth_match_id(match_id, number)
        for path in self._entry(match_id).paths(RESULTS):
            rows = self._read(path, ["match_id", "player_id", "ts"], match_id=(match_id, match_id))
            yield from rows.filter(pc.field("match_id") == match_id).to_pylist()

    def _try_to_close(self, sending: Sending, now: float) -> bool:
        """Add a sending's rows and list its match, if its ticks have been written or never will be."""
        receipt, closing = self._take_receipt(sending), sending.closing or Closing()
        if not receipt and now - sending.last_arrived < GIVE_UP_S:
            return False
        match_id = receipt.match_id if receipt else sending.match_id
        entry, ticks, (rows, _) = self._entry(match_id), self._entry(match_id, "ticks"), self._take_rows(sending)
        receipt = receipt or Receipt(match_id, ticks.closed_spans, ticks.ended or closing.ended, closing.winner, 0)
        added = ticks.spans[entry.closed_spans : receipt.spans]
        if entry.summary and not sending.target:
            rows = {name: _within(its_rows, added) for name, its_rows in rows.items()}
        self._add(sending, match_id, rows)
        if receipt.spans >= entry.closed_spans:
            entry.closed_spans = receipt.spans
            self._list(sending, receipt, ticks, added if entry.summary else [*added, *sending.spans])
        return True

    def _take_receipt(self, sending: Sending) -> Receipt | None:
        """Return the receipt for a closed sending. Without an `end` to go by, that is the latest one before it."""
        if not (closing := sending.closing):
            return None
        entry, receipts = self._entry(sending.match_id), self._entry(sending.match_id, "ticks").receipts
        if not (key := closing.end):
            key = next((key for key in reversed(receipts) if receipts[key].last_arrived <= sending.last_arrived), "")
            if key == entry.last_receipt or not (closing.ended or key.startswith("idle")):
                return None
        entry.last_receipt = key if key in receipts else entry.last_receipt
        return receipts.get(key)

    def _add(self, sending: Sending, match_id: str, rows: dict[str, list[RowDict]]) -> None:
        for name, its_rows in rows.items():
            for row in its_rows if match_id != sending.match_id else ():  # as its events' ids differ
                row |= {key: event_id(row[key], match_id) for key in ("id", "fight_id") if key in row}
            self._add_rows(sending, match_id, name, its_rows)

    def _list(self, sending: Sending, receipt: Receipt, ticks: Entry, spans: Sequence[Span]) -> None:
        """Give a match a new row in `matches`, if it has changed."""
        match_id, entry = receipt.match_id, self._entry(receipt.match_id)
        old, summary = entry.summary, summarize(entry.summary, spans, ticks, receipt)
        if summary == old or not (summary["rounds"] or receipt.winner):
            return
        received_at = self._target(sending, match_id).received_at
        summary["began_at"] = old["began_at"] if old else ticks.received_at or received_at
        summary["ended_at"] = max(round(1000 * sending.last_arrived), old["ended_at"] + 1 if old else 0)
        entry.summary = summary
        if old and old in self._new_rows[MATCHES.name]:
            self._new_rows[MATCHES.name].remove(old)
        self._new_rows[MATCHES.name].append(summary)
        for path in entry.paths(MATCHES) if self._archive.is_local else ():
            self._relisted[path].append(match_id)
        if summary["teams"] and summary["winner"] not in (None, *summary["teams"]):
            log.warning("The winner of %s is %s, which is no team in its ticks.", match_id, summary["winner"])
        if len(summary["rounds"]) == MAX_ROUNDS:
            log.warning("%s lists only its first %s rounds. Give each match an id of its own.", match_id, MAX_ROUNDS)

    def _drop_earlier_summaries(self, path: str, match_ids: list[str]) -> None:
        latest = {id_: read_entry(self._archive, "history", id_).summary for id_ in match_ids}

        def keep_latest(rows: pa.Table) -> pa.Table:
            pairs = zip(rows["match_id"].to_pylist(), rows["ended_at"].cast(pa.int64()).to_pylist(), strict=True)
            return rows.filter([not (row := latest.get(id_)) or row["ended_at"] <= ended_at for id_, ended_at in pairs])

        self._archive.rewrite(path, keep_latest)


def _within(rows: Sequence[RowDict], spans: Sequence[Span]) -> list[RowDict]:
    """Keep what is about the time that a sending added. A spell is cut to it, since the archive has the rest."""
    by_round, kept = defaultdict(list), []
    for span in spans:
        by_round[span.round].append(span)
    for row in rows:
        for _, team, first, last in by_round[row["round"]]:
            if "label" not in row:
                ts = row["ts"] if row.get("start_ts") is None else row["start_ts"]
                kept += [row] * (first <= ts <= last + TACTIC_LAG_S)
            elif team == row["team"] and row["start_ts"] <= last and first <= row["end_ts"]:
                cut = {"id": event_id(row["id"], first), "start_ts": first} if row["start_ts"] < first else {}
                kept.append(row | cut | {"end_ts": min(row["end_ts"], last)})
    return kept
