"""Write positions, players and combat, and decide which match each sending is."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import compress, count, pairwise, repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive import positions
from squadsense.archive.index import MAX_ROUNDS, Entry, Receipt, merge_spans, rounds_of, spans_of
from squadsense.archive.schema import COMBAT, PLAYERS, POSITIONS, RowDict
from squadsense.archive.storage import Archive
from squadsense.archive.writer import Closing, PartitionWriter, Sending, WriterState
from squadsense.events.outputs import event_id
from squadsense.records import nth_match_id
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent, as_batch
from squadsense_models.ticks import NO_TICKS, TickBatch

REMEMBERED = 1000
"""A sending remembers this many rounds, and this many combat events that have no `event_id`."""
COMBAT_CONTENT = "ts", "kind", "attacker", "victim", "impact_x", "impact_z", "weapon"
SKEW_S = 5
"""Events that belong together may be this far apart in `ts`."""
MAX_HELD_POSITIONS = 4_000_000
"""A sending that is this long is told from the earlier matches by what has come of it."""
RECENT_MATCHES = 8
"""A part of a match is looked for in this many of the latest with its id, and in the first. A whole one, in all."""


class TickWriter(PartitionWriter):
    source = "ticks"

    def __init__(self, archive: Archive, state_path: str | None = None, state: WriterState | None = None) -> None:
        super().__init__(archive, state_path, state)
        self.every_s = 0.0
        """Positions are thinned to one for each unit in this many seconds."""
        self._ticks: list[TickBatch] = []
        self._senders: list[Sending] = []
        self._alone: list[bool] = []
        """Whether each tick came as one player's `position` event."""
        self._clocks: dict[str, dict[Hashable, float]] = defaultdict(dict)
        """By match, the last `ts` of each squad or player. It is not stored, since it may name players."""
        self._events: list[tuple[TickEvent, Sending, bool]] = []

    def note_time(self, sending: Sending, round_: str | None, who: Hashable, ts: float) -> None:
        """Follow a sending's clock through a tick of a squad or a player."""
        sending.round, times = round_, sending.times.get(round_ or "")
        if times is None:
            _remember(sending.times, round_ or "", times := [ts, ts])
        clocks = self._clocks[sending.match_id]
        if ts < clocks.get((round_, who), times[1] if ts <= times[0] else ts):
            sending.combat_counts.clear()  # it has gone back, so the combat that follows comes again too
        clocks[round_, who] = ts
        if not times[0] <= ts <= times[1]:
            times[:] = min(times[0], ts), max(times[1], ts)

    def add_ticks(self, parsed: TickBatch, senders: Sequence[Sending]) -> None:
        """Buffer a batch's parsed ticks, given each one's sending, and pack those that came as events with them."""
        events, self._events = self._events, []
        for ticks in filter(len, (parsed, as_batch([tick for tick, _, _ in events]) if events else NO_TICKS)):
            self._ticks.append(ticks)
            self.buffered += len(ticks.xz)
        self._senders += [*senders, *(sending for _, sending, _ in events)]
        self._alone += [False] * len(senders) + [alone for _, _, alone in events]

    def add_event(self, sending: Sending, event: TickEvent | PositionEvent | CombatEvent) -> None:
        if isinstance(event, CombatEvent):
            self._add_combat(sending, event)
        elif isinstance(event, TickEvent) or event.alive:
            who = event.match_id, event.team, getattr(event, "player_id", event.squad_id)
            self.note_time(sending, event.round, who, event.ts)
            tick = event if isinstance(event, TickEvent) else event.tick_of([event.as_unit()])
            self._events.append((tick, sending, tick is not event))
            self.buffered += 1

    def _add_combat(self, sending: Sending, event: CombatEvent) -> None:
        row = msgspec.structs.asdict(event)
        row["impact_x"], row["impact_z"] = row.pop("impact") or (None, None)
        row["round"] = event.round or _round_at(sending, event.ts)
        if event.event_id is None:
            content = event_id(*(row[name] for name in COMBAT_CONTENT))
            key = f"{content} {row['round']}"
            _remember(sending.combat_counts, key, nth := sending.combat_counts.get(key, 0) + 1)
            row["id"] = f"{content} {nth}"
        else:
            row["id"] = event_id(event.event_id)
        sending.rows.setdefault(COMBAT.name, []).append(row)
        self.buffered += 8

    def end(self, sending: Sending, end: EndEvent, origin: str) -> None:
        if end.round is None:
            self._close(end.match_id, Closing(origin, True, end.winner))
        elif end.winner and len(sending.round_winners) < MAX_ROUNDS:
            sending.round_winners[end.round] = end.winner

    def close_idle(self, since: float) -> None:
        for match_id in [match_id for match_id, sending in self.open.items() if sending.last_arrived < since]:
            self._close(match_id, Closing())

    def _close(self, match_id: str, closing: Closing) -> None:
        self.open.pop(match_id).closing = closing
        self._clocks.pop(match_id, None)

    def _settle(self, now: float) -> Iterator[Sending]:
        self.repeated = set()
        for sending, new in zip(self.state.sendings, self._drain_ticks(), strict=True):
            if not ((first := self._entry(sending.match_id)).ended and first.spans):
                sending.target = sending.target or sending.match_id
            if sending.target or sending.closing or sending.held_positions + len(new) > MAX_HELD_POSITIONS:
                rows, held = self._take_rows(sending)
                new = positions.join([*held, new])
                sending.target = sending.target or self._identify(sending, new, rows[COMBAT.name])
                self._add(sending, sending.target, new, rows)
            else:
                sending.held_positions += len(new)
                self._hold(sending, [(POSITIONS, new)])
            if not sending.closing:
                yield sending

    def _drain_ticks(self) -> list[pa.Table]:
        """Return each sending's buffered positions, and give it the rows of the players whom they describe."""
        ticks, sendings = TickBatch.concatenate(self._ticks), self.state.sendings
        rows = positions.to_positions(ticks, np.array(self._alone, np.bool_))
        numbers = {id(sending): n for n, sending in enumerate(sendings)}
        owners = [numbers[id(sending)] for sending in self._senders]
        self._ticks, self._senders, self._alone = [], [], []
        for owner, header in dict.fromkeys(zip(owners, ticks.headers, strict=True)):
            described = zip(header.unit_ids, header.names or repeat(None), header.ai or repeat(False), strict=False)
            for player, name, ai in described if header.names or header.ai else ():
                if name or ai:
                    row = {"id": event_id(player, name, ai), "player_id": player, "name": name, "ai": ai}
                    sendings[owner].rows.setdefault(PLAYERS.name, []).append(row)
        owner_of_row = np.array(owners, np.int32).repeat(np.diff(ticks.starts))
        order = owner_of_row.argsort(kind="stable")
        rows, starts = rows.take(order), owner_of_row[order].searchsorted(np.arange(len(sendings) + 1))
        return [rows[start:stop] for start, stop in pairwise(starts.tolist())]

    def _add(self, sending: Sending, match_id: str, sent: pa.Table, rows: dict[str, list[RowDict]]) -> None:
        entry = self._target(sending, match_id)
        sent = self._without_erased(positions.file_under(sent, match_id, entry.received_at))
        if len(new := positions.drop_repeats(sent, self._stored_beside(match_id, sent), self.every_s)):
            self._new_positions[match_id] = positions.join([self._new_positions.get(match_id, new[:0]), new])
            entry.spans[entry.closed_spans :] = merge_spans([*entry.spans[entry.closed_spans :], *spans_of(new)])
            entry.mirrored |= pc.any(new["mirrored"]).as_py()
        elif len(sent):
            self.repeated.add(match_id)
        players = [row | {"id": event_id(row["id"], match_id)} for row in rows[PLAYERS.name]]
        self._add_rows(sending, match_id, PLAYERS.name, players)
        self._add_rows(sending, match_id, COMBAT.name, _as_of_match(rows[COMBAT.name], sending, match_id, entry))
        entry.round_winners = sending.round_winners | entry.round_winners
        if closing := sending.closing:
            entry.winner = entry.winner or closing.winner
            entry.ended |= closing.ended and bool(entry.spans or entry.winner)  # an `end` alone is not a match
            entry.closed_spans = len(entry.spans)
            receipt = Receipt(match_id, len(entry.spans), entry.ended, entry.winner, sending.last_arrived)
            self._entry(sending.match_id).receipts[closing.end or f"idle {sending.last_arrived}"] = receipt

    def _identify(self, sending: Sending, sent: pa.Table, combat: list[RowDict]) -> str:
        """Return the match that a sending repeats or continues, or else a new id, given that its own has ended."""
        later, checksum = self._entry(sending.match_id).later_matches, pc.sum(sent["x"]).as_py()
        known = [sending.match_id, *later]
        alike = [match_id for match_id, other in later.items() if other == checksum]
        agreeing = []
        for match_id in dict.fromkeys([*known[: -RECENT_MATCHES - 1 : -1], *alike, known[0]]):
            agrees, overlaps = self._compare(sending, match_id, sent, combat)
            if agrees and overlaps:
                return match_id
            agreeing += [match_id] * agrees
        latest = self._entry(known[-1])
        if not len(sent) or (_is_straggler(sending, sent, latest) if latest.ended else known[-1] in agreeing):
            return known[-1]
        ids = (nth_match_id(sending.match_id, n) for n in count(len(known) + 1))
        match_id = next(id_ for id_ in ids if self._entry(id_).received_at is None)
        later[match_id] = checksum
        return match_id

    def _compare(self, sending: Sending, match_id: str, sent: pa.Table, combat: list[RowDict]) -> tuple[bool, bool]:
        """Say whether a sending agrees with a match wherever both have something, and whether they share any row."""
        entry, winner = self._entry(match_id), sending.closing and sending.closing.winner
        winners = [(winner, entry.winner), *((w, entry.round_winners.get(r)) for r, w in sending.round_winners.items())]
        if any(one and other and one.casefold() != other.casefold() for one, other in winners):
            return False, False
        combat = _as_of_match(combat, sending, match_id, entry)
        new_combat = self._new_combat(match_id, combat)
        if not len(sent):
            return True, len(new_combat) < len(combat)

        sent = self._without_erased(positions.file_under(sent, match_id, entry.received_at))
        stored, sent = self._stored_beside(match_id, sent), positions.drop_repeats(sent, sent[:0], self.every_s)
        if self.every_s and len(sent):  # a part that begins within a step keeps another of its ticks
            sent = sent.filter(pc.field("ts") >= pc.min(sent["ts"]).as_py() + self.every_s)
        new = positions.drop_repeats(sent, stored)
        moments = positions.drop_repeats(new, new[:0], by_place=False)
        differs = (
            len(positions.drop_repeats(moments, stored, by_place=False)) < len(moments)  # someone is elsewhere
            or _any_within(entry, ((row["round"], row["ts"]) for row in new_combat), 0)
            or _any_within(entry, zip(*new.select(["round", "ts"]).to_pydict().values(), strict=True), SKEW_S)
        )
        return not differs, len(new) < len(sent)

    def _new_combat(self, match_id: str, combat: list[RowDict]) -> list[RowDict]:
        waiting = {row["id"] for row in self._new_rows[COMBAT.name]}
        is_new = self._unknown(COMBAT, pa.array([row["id"] for row in combat], pa.string()), [match_id]).to_pylist()
        return [row for row in compress(combat, is_new) if row["id"] not in waiting]

    def _stored_beside(self, match_id: str, sent: pa.Table) -> pa.Table:
        """Return what the match has of positions in the time that some others cover."""
        if not len(sent):
            return sent
        first, last = pc.min(sent["ts"]).as_py() - self.every_s, pc.max(sent["ts"]).as_py() + self.every_s
        entry, wanted = self._entry(match_id), (pc.field("ts") >= first) & (pc.field("ts") <= last)
        paths = entry.paths(POSITIONS, first, last)
        files = (self._read(path, coded=True, match_id=(match_id, match_id), ts=(first, last)) for path in paths)
        stored = [rows.filter(wanted & (pc.field("match_id") == match_id)) for rows in files if len(rows)]
        return positions.join([*stored, self._new_positions.get(match_id, sent[:0])])


def _round_at(sending: Sending, ts: float) -> str | None:
    """Return the round of combat that names none: the one in play, unless only another has that time."""
    first, last = sending.times.get(sending.round or "", (-math.inf, math.inf))
    fitting = (name or None for name, times in reversed(sending.times.items()) if times[0] <= ts <= times[1])
    return sending.round if first <= ts <= last + SKEW_S else next(fitting, sending.round)


def _as_of_match(combat: list[RowDict], sending: Sending, match_id: str, match: Entry) -> list[RowDict]:
    """Give combat its ids in a match, and a round if it came before any tick. Drop what format 1 had of it."""
    spans = [*sending.times.items(), *((span.round, span[2:]) for span in reversed(rounds_of(match.spans)))]
    rounds, until, rows = [span for span in spans if span[0]], match.old_combat, []
    for row in combat:
        fitting = (name for name, (first, last) in rounds if first - SKEW_S <= row["ts"] <= last + SKEW_S)
        round_ = row["round"] or next(fitting, None)
        if row["ts"] > until.get(round_ or "", until.get("", -math.inf)):
            rows.append(row | {"round": round_, "id": event_id(row["id"], round_, match_id)})
    return rows


def _any_within(match: Entry, times: Iterable[tuple[str | None, float]], margin_s: float) -> bool:
    """Say whether any of these moments, each a round and a `ts`, is within the time that a match has."""
    rounds = {name: (first + margin_s, last - margin_s) for name, _, first, last in rounds_of(match.spans)}
    return any(name in rounds and rounds[name][0] < ts < rounds[name][1] for name, ts in times)


def _is_straggler(sending: Sending, sent: pa.Table, match: Entry) -> bool:
    """Say whether these are only the ticks that were still on their way when a match ended."""
    ends = {name: (max(first, last - SKEW_S), last + SKEW_S) for name, _, first, last in rounds_of(match.spans)}
    spans = spans_of(sent)
    is_near = all(name in ends and ends[name][0] < first <= last < ends[name][1] for name, _, first, last in spans)
    return is_near and not (sending.closing and sending.closing.ended)


def _remember(latest: dict[str, Any], key: str, value: object) -> None:
    latest[key] = value
    if len(latest) > REMEMBERED:
        del latest[next(iter(latest))]
