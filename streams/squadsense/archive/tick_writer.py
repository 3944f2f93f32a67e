"""Write positions, players and combat, and decide which match each sending is."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from itertools import count, islice, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive import positions
from squadsense.archive.commit import Commit, concat
from squadsense.archive.index import MAX_ROUNDS, Entry, Receipt, merge_spans, rounds_of, spans_of
from squadsense.archive.schema import COMBAT, PLAYERS, POSITIONS
from squadsense.archive.storage import Archive
from squadsense.archive.writer import PartitionWriter, Sending, Tables
from squadsense.events.outputs import event_id
from squadsense.records import nth_match_id
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent, as_batch
from squadsense_models.ticks import TickBatch

REMEMBERED = 1000
"""A sending remembers this many rounds, and this many combat events that have no `event_id`."""
SKEW_S = 5
"""Events that belong together may be this far apart in `ts`."""
MAX_HELD_POSITIONS = 4_000_000
"""A sending that is this long is told from the earlier matches by what has come of it."""
RECENT_MATCHES = 8
"""A part of a match is looked for in this many of the latest with its id, and in the first. A whole one, in all."""


class Difference(NamedTuple):
    """The rows of a sending that a match lacks, and how the rest compare with the match's."""

    positions: pa.Table
    combat: pa.Table
    shares_rows: bool
    is_elsewhere: bool
    """Whether the two have some unit in different places at one moment."""


class TickWriter(PartitionWriter):
    source = "ticks"

    def __init__(self, archive: Archive, state_path: str | None = None, state: bytes | None = None) -> None:
        super().__init__(archive, state_path, state)
        self.every_s = 0.0
        """Positions are thinned to one for each unit in this many seconds."""
        self._ticks: list[TickBatch] = []
        self._events: list[tuple[TickEvent, Sending, bool]] = []
        self._alone: list[bool] = []
        """Whether each of the ticks came as one player's `position` event."""
        self._places: dict[Sending, list[int]] = defaultdict(list)
        """Where each sending's own are among the ticks."""
        self._clocks: dict[str, dict[Hashable, float]] = defaultdict(dict)
        """By match, the last `ts` of each squad or player. It is not stored, since it may name players."""

    def note_time(self, sending: Sending, round_: str | None, who: Hashable, ts: float) -> None:
        """Follow a sending's clock through a tick of a squad or a player."""
        sending.round, times = round_, sending.times.get(round_ or "")
        if times is None:
            sending.times = _latest(sending.times)
            sending.times[round_ or ""] = times = [ts, ts]
        clocks, key = self._clocks[sending.match_id], (round_, who)
        if ts < clocks.get(key, times[1] if ts <= times[0] else ts):
            sending.combat_counts.clear()  # it has gone back, so the combat that follows comes again too
        clocks[key] = ts
        if not times[0] <= ts <= times[1]:
            times[ts > times[1]] = ts

    def add_ticks(self, parsed: TickBatch, senders: list[Sending]) -> None:
        """Buffer a batch's parsed ticks, given each one's sending, and pack those that came as events with them."""
        events, self._events = self._events, []
        for place, sending in enumerate(senders + [sending for _, sending, _ in events], len(self._alone)):
            self._places[sending].append(place)
        self._alone += [False] * len(senders) + [alone for _, _, alone in events]
        self._ticks += [parsed, as_batch([tick for tick, _, _ in events])] if events else [parsed]
        self.buffered += len(parsed.xz) + sum(len(tick.units) for tick, _, _ in events)

    def add_event(self, sending: Sending, event: TickEvent | PositionEvent | CombatEvent) -> None:
        if isinstance(event, CombatEvent):
            self._add_combat(sending, event)
        elif isinstance(event, TickEvent) or event.alive:
            who = event.match_id, event.team, getattr(event, "player_id", event.squad_id)
            self.note_time(sending, event.round, who, event.ts)
            tick = event if isinstance(event, TickEvent) else event.tick_of([event.as_unit()])
            self._events.append((tick, sending, tick is not event))

    def _add_combat(self, sending: Sending, event: CombatEvent) -> None:
        round_, (x, z), nth = event.round or _round_at(sending, event.ts), event.impact or (None, None), 1
        row = {"round": round_, "ts": event.ts, "kind": event.kind, "attacker": event.attacker, "victim": event.victim}
        if event.event_id is None:
            key = event_id(row, x, z)
            nth = sending.combat_counts[key] = sending.combat_counts.get(key, 0) + 1
        row.update(impact_x=x, impact_z=z, event_id=event.event_id, weapon=event.weapon, nth=nth)
        self._rows[sending][COMBAT.name].append(row)
        self.buffered += 8

    def end(self, sending: Sending, end: EndEvent, origin: str) -> None:
        if end.round is None:
            sending.ended, sending.end_origin, sending.winner = True, origin, end.winner
            self._close(end.match_id)
        elif end.winner and len(sending.round_winners) < MAX_ROUNDS:
            sending.round_winners[end.round] = end.winner

    def close_idle(self, since: float) -> None:
        for match_id in [match_id for match_id, sending in self.open.items() if sending.last_arrived < since]:
            self._close(match_id)

    def _close(self, match_id: str) -> None:
        self.open.pop(match_id).closed = True
        self._clocks.pop(match_id, None)

    def _drain(self) -> dict[Sending, Tables]:
        """Also give each sending its positions, and a row for each player whom they describe."""
        all_ticks, alone, tables = TickBatch.concatenate(self._ticks), np.array(self._alone, np.bool_), {}
        for sending, places in self._places.items():
            ticks = all_ticks.take(np.array(places))
            tables[sending] = {POSITIONS.name: positions.to_positions(ticks, alone[places])}
            for header in (header for header in dict.fromkeys(ticks.headers) if header.names or header.ai):
                described = zip(header.unit_ids, header.names or repeat(None), header.ai or repeat(False), strict=False)
                self._rows[sending][PLAYERS.name] += [
                    {"id": event_id(player, name, ai), "player_id": player, "name": name, "ai": ai}
                    for player, name, ai in described
                    if name or ai
                ]
        self._ticks, self._alone, self._places = [], [], defaultdict(list)
        return {sending: others | tables.get(sending, {}) for sending, others in super()._drain().items()}

    def _settle(self, commit: Commit, buffers: dict[Sending, Tables], now: float) -> Iterator[Sending]:
        for sending, tables in buffers.items():
            if not ((first := commit.entry(sending.match_id)).ended and first.spans):
                sending.target = sending.target or sending.match_id
            sending.held_positions += 0 if sending.target else len(tables.get(POSITIONS.name, ()))
            if sending.target or sending.closed or sending.held_positions > MAX_HELD_POSITIONS:
                self._add(commit, sending, self._with_held(sending, tables))
            else:
                self._hold(commit, sending, tables)
            if not sending.closed:
                sending.combat_counts = _latest(sending.combat_counts)
                yield sending

    def _add(self, commit: Commit, sending: Sending, tables: Tables) -> None:
        sent, combat, players = (tables.get(each.name) or concat(each, []) for each in (POSITIONS, COMBAT, PLAYERS))
        compare = cache(partial(self._compare, commit, sending, sent, combat))
        sending.target = match_id = sending.target or _identify(commit, sending, sent, compare)
        entry, new = commit.entry(match_id), compare(match_id)
        sending.has_first_combat |= len(new.combat) > 0 and not entry.paths(COMBAT)
        for table, rows in ((POSITIONS, new.positions), (COMBAT, new.combat), (PLAYERS, players)):
            commit.add(table, match_id, rows, sending.first_arrived)
        if len(new.positions):
            added = [*entry.spans[entry.closed_spans :], *spans_of(new.positions)]
            entry.spans[entry.closed_spans :] = merge_spans(added)
            entry.mirrored |= pc.any(new.positions["mirrored"]).as_py()
        elif len(sent) and new.shares_rows and not len(new.combat):
            commit.repeated.add(match_id)
        entry.round_winners = sending.round_winners | entry.round_winners
        if sending.closed:
            entry.winner = entry.winner or sending.winner
            entry.ended |= sending.ended and bool(entry.spans or entry.winner)  # an `end` alone is not a match
            entry.closed_spans = len(entry.spans)
            receipt = Receipt(
                match_id, len(entry.spans), entry.ended, entry.winner, sending.last_arrived, sending.has_first_combat
            )
            key = sending.end_origin or f"idle {sending.last_arrived}"
            commit.entry(sending.match_id).receipts.setdefault(key, receipt)

    def _compare(self, commit: Commit, sending: Sending, sent: pa.Table, combat: pa.Table, match_id: str) -> Difference:
        sent, combat = (commit.file_under(rows, match_id, sending.first_arrived) for rows in (sent, combat))
        new_combat = _new_combat(commit, sending, match_id, combat) if len(combat) else combat
        if not len(sent):
            return Difference(sent, new_combat, len(new_combat) < len(combat), False)
        ts, every_s = sent["ts"].to_numpy(), self.every_s
        stored = commit.stored(POSITIONS, match_id, ts.min() - every_s, ts.max() + every_s)
        (moments, exact), (old_moments, old_exact) = (positions.identify(rows, every_s) for rows in (sent, stored))
        keys, old_keys = (moments, old_moments) if every_s else (exact, old_exact)
        # Each row's place is that of the first with its key, and it is negative if that one is stored.
        places = pc.index_in(keys, pa.array(np.concatenate([old_keys, keys]))).to_numpy() - len(stored)
        is_new, is_same = places == np.arange(len(sent)), places < 0
        is_doubtful = ~is_same
        if every_s:  # a moment keeps its first tick, which for a part that begins within the moment is another
            is_same = np.isin(exact, old_exact)
            is_doubtful = ~np.isin(moments, moments[is_same]) & (ts >= ts.min() + every_s)
        is_elsewhere = is_doubtful.any() and pc.any(pc.is_in(old_moments, pa.array(moments[is_doubtful]))).as_py()
        return Difference(sent if is_new.all() else sent.filter(is_new), new_combat, is_same.any(), is_elsewhere)


def _identify(commit: Commit, sending: Sending, sent: pa.Table, compare: Callable[[str], Difference]) -> str:
    """Return the match that a sending repeats or continues, or else a new id, given that its own has ended."""
    later, checksum = commit.entry(sending.match_id).later_matches, pc.sum(sent["x"]).as_py()
    known = [sending.match_id, *later]
    alike = [match_id for match_id, other in later.items() if other == checksum]
    for match_id in dict.fromkeys([*known[: -RECENT_MATCHES - 1 : -1], *alike, known[0]]):
        if compare(match_id).shares_rows and _agrees(sending, commit.entry(match_id), compare(match_id), sent):
            return match_id
    latest = commit.entry(known[-1])
    if not len(sent) or (latest.ended and not sending.ended and _adjoins(sent, latest)):
        return known[-1]
    if not latest.ended and _agrees(sending, latest, compare(known[-1]), sent):
        return known[-1]
    ids = (nth_match_id(sending.match_id, n) for n in count(len(known) + 1))
    match_id = next(id_ for id_ in ids if commit.entry(id_).received_at is None)
    later[match_id] = checksum
    return match_id


def _agrees(sending: Sending, match: Entry, new: Difference, sent: pa.Table) -> bool:
    """Say whether a sending agrees with a match wherever both have something."""
    winners = [
        (sending.winner, match.winner),
        *((w, match.round_winners.get(r)) for r, w in sending.round_winners.items()),
    ]
    if new.is_elsewhere or any(one and other and one.casefold() != other.casefold() for one, other in winners):
        return False
    return not len(sent) or not (_any_within(match, new.combat, 0) or _any_within(match, new.positions, SKEW_S))


def _any_within(match: Entry, rows: pa.Table, margin_s: float) -> bool:
    """Say whether any of these rows is within the time that a match has of its round."""
    rounds, moments = rounds_of(match.spans), zip(rows["round"].to_pylist(), rows["ts"].to_pylist(), strict=True)
    return any(name in rounds and rounds[name][0] + margin_s < ts < rounds[name][1] - margin_s for name, ts in moments)


def _adjoins(sent: pa.Table, match: Entry) -> bool:
    """Say whether these ticks were still on their way when a match ended, or stop where its own begin."""
    rounds, spans = rounds_of(match.spans), spans_of(sent)
    shared = [(first, last, *rounds[name]) for name, _, first, last in spans if name in rounds]
    trailing = sum(max(start, end - SKEW_S) < first <= last < end + SKEW_S for first, last, start, end in shared)
    leads_up = any(first < start - SKEW_S <= last for first, last, start, _ in shared)
    return trailing == len(spans) or (leads_up and all(last <= start + SKEW_S for _, last, start, _ in shared))


def _round_at(sending: Sending, ts: float) -> str | None:
    """Return the round of combat that names none: the one in play, unless only another has that time."""
    first, last = sending.times.get(sending.round or "", (-math.inf, math.inf))
    if first <= ts <= last + SKEW_S:
        return sending.round
    fitting = (name or None for name, times in reversed(sending.times.items()) if times[0] <= ts <= times[1])
    return next(fitting, sending.round)


def _new_combat(commit: Commit, sending: Sending, match_id: str, sent: pa.Table) -> pa.Table:
    """Return the combat that a match lacks: the `nth` of some identical events is new if the match has fewer."""
    times: list[tuple[Any, Any]] = [*sending.times.items(), *reversed(rounds_of(commit.entry(match_id).spans).items())]
    if sent["round"].null_count and (rounds := [(name, first, last) for name, (first, last) in times if name]):
        named = [  # it came before any tick
            round_ or next((name for name, first, last in rounds if first - SKEW_S <= ts <= last + SKEW_S), None)
            for round_, ts in zip(sent["round"].to_pylist(), sent["ts"].to_pylist(), strict=True)
        ]
        sent = sent.set_column(COMBAT.schema.get_field_index("round"), "round", pa.array(named, pa.string()))
    stored, is_new = commit.stored(COMBAT, match_id), []
    has_same_id = pc.is_in(stored["event_id"], sent["event_id"], skip_nulls=True)
    stored = stored.filter(pc.or_(has_same_id, pc.greater_equal(stored["ts"], pc.min(sent["ts"]))))
    counts = Counter(_combat_keys(commit.erasures.apply(stored)))
    for key, nth in zip(_combat_keys(sent), sent["nth"].to_pylist(), strict=True):
        # Format 1 has no round where the game named none.
        is_new.append(nth > counts.get(key, 0) + (counts.get((None, key[1]), 0) if key[0] else 0))
        counts[key] = counts.get(key, 0) + is_new[-1]
    return sent.filter(is_new)


def _combat_keys(rows: pa.Table) -> Iterator[tuple[str | None, Hashable]]:
    """Yield each event's round, with its `event_id` or else its content."""
    names = "round", "event_id", "ts", "kind", "attacker", "victim", "impact_x", "impact_z"
    rounds, ids, *content = (rows[name].to_pylist() for name in names)
    return zip(rounds, (id_ or same for id_, same in zip(ids, zip(*content, strict=True), strict=True)), strict=True)


def _latest(items: dict[str, Any]) -> dict[str, Any]:
    return dict(islice(items.items(), len(items) - REMEMBERED, None)) if len(items) > 2 * REMEMBERED else items
