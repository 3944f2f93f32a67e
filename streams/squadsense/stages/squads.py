"""A worker's live squads: from a batch of ticks to formation events, alerts, and spells for the archive.

Each squad has one row in the model's table. A compiled loop carries the row through the squad's ticks, and stops only
at a tick that has news, or at which an alert is due. Python sees no other. News is a change in the squad's label,
order, members or vehicles, or in who is out of position.
"""

import logging
import math
import statistics
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense.alerts import (
    DEFAULT_RULES,
    FormationRule,
    OutOfPosition,
    Situation,
    SquadAlerts,
    SquadRule,
    UnitAlerts,
    subject_of,
)
from squadsense.errors import UserError
from squadsense.events.outputs import AlertEvent, FormationEvent, FormationSpell, GoneReason, Outgoing, event_id
from squadsense.settings import Settings
from squadsense.stages.base import TIMER, Effects, Output
from squadsense.store.matches import MatchHeader, SlotTimer, SquadCheckpoint, Stance, StoredSquad
from squadsense_models.compiled import compiled
from squadsense_models.errors import ModelError
from squadsense_models.events.schema import CombatEvent, EndEvent
from squadsense_models.formations.ensemble import Ensemble
from squadsense_models.formations.model import FormationModel, ReadingColumns
from squadsense_models.formations.slots import Placements
from squadsense_models.formations.tracking import SLOWEST_INTERVAL_S
from squadsense_models.formations.window import MIN_UNITS
from squadsense_models.tactics.model import SPECTATORS
from squadsense_models.ticks import Indices, Squad, Tick, TickBatch, TickHeader

log = logging.getLogger(__name__)

PROGRESS = np.dtype(
    [
        ("ts", "f8"),  # of the latest tick that has been followed; within a batch the model is ahead of it
        ("arrived", "f8"),  # the wall clock at that tick, by which only idleness goes
        ("sampled_second", "f8"),  # tactics have had a tick of the second that ends then
        ("confidence_sum", "f8"),  # over the ticks of the present spell
        ("spell_ticks", "i8"),
        ("interval", "f8"),  # the longest recent time between its ticks
        ("unsaved", "?"),
        # A tick is news if it reaches `due`, or differs in any of the others.
        ("due", "f8"),
        ("header_hash", "i8"),
        ("mounted", "?"),
        ("moving", "?"),
    ],
    align=True,
)
"""The stage's own column in the model's table."""

LABELLED_TICK = np.dtype(
    [
        ("row", "i8"),
        ("ts", "f8"),
        ("confidence", "f8"),
        ("header_hash", "i8"),
        ("mounted", "?"),
        ("moving", "?"),
        ("stale", "?"),
        ("news", "?"),
        ("after_gap", "?"),  # ticks before it were lost, so nothing is known of that time
        ("sampled", "?"),  # it is its squad's first tick of a second, or has other members
    ],
    align=True,
)
"""One tick, and what the model made of it."""

REFUSED = -1

GAP_INTERVALS, SHORTEST_GAP_S = 3.5, 3.0
"""Ticks are missing if the next comes later than both of these."""


class Gone(NamedTuple):
    """A squad has ended. `reason` is None if that was not during play, and then no event says so."""

    squad: Squad
    ts: float
    reason: GoneReason | None = None
    into: str | None = None

    @property
    def match_id(self) -> str:
        return self.squad.match_id


MOST_NAMES = 2048
"""The live views know about this many names in a match."""


@dataclass(slots=True)
class LiveSquad:
    """The part of a squad's state that changes only with news."""

    row: int
    header: TickHeader
    round: str | None
    alerts: SquadAlerts
    unit_alerts: UnitAlerts | None = None
    restored_xz: bytes = b""
    """Its positions until its next tick, if the model's snapshot was damaged or too old to have them."""
    stance: Stance = (None, None, False)
    round_in_ids: str | None = None
    slot_timer: SlotTimer | None = None

    def clear_alerts(self, ts: float) -> list[AlertEvent]:
        return self.alerts.clear(ts) + (self.unit_alerts.clear(ts) if self.unit_alerts else [])


@dataclass(slots=True)
class LiveMatch:
    header: MatchHeader
    squads: dict[Squad, LiveSquad] = field(default_factory=dict)
    must_replace: bool = True
    """Whether Redis may hold something of the match that it no longer has."""
    indexed_units: set[str] = field(default_factory=set)
    """The units that are known to be named in the match's feed."""


class _Labelled(NamedTuple):
    ticks: TickBatch
    causes: Indices
    readings: ReadingColumns
    placements: Placements

    def stance(self, n: int) -> Stance:
        return self.readings.ranks.item(n) or None, self.readings.files.item(n) or None, self.readings.moving.item(n)

    def situation(self, n: int, last_ts: float) -> Situation:
        readings, units = self.readings, slice(*self.ticks.starts[n : n + 2].tolist())
        xs, zs = self.ticks.xz[units].T.tolist()
        place = complex(statistics.median(xs), statistics.median(zs)) if xs else None
        is_split = 2 * np.count_nonzero(readings.detached[units]) >= len(xs)
        return Situation(
            readings.mounted.item(n), readings.moving.item(n), place, len(xs) < MIN_UNITS, bool(is_split), last_ts
        )


class LiveSquads:
    """Labels squads, and follows each squad, round and match from its first tick to its end."""

    def __init__(self, ensemble: Ensemble, settings: Settings, *, every_tick: bool) -> None:
        for name, rule in settings.rules_of(FormationRule).items():
            defaults = DEFAULT_RULES.get(name, {}).get("labels", ())  # a game's own model may have no `cluster`
            if unknown := ", ".join(sorted(set(rule.labels or ()) - {*ensemble.labels, *defaults})):
                raise UserError(f"The rule {name} names {unknown}, which the model has no label for.")
        self.matches: dict[str, LiveMatch] = {}
        self.origins: dict[Squad, list[str]] = {}
        """The groups that a new group came out of, until its first event has named them."""
        self.model = FormationModel(ensemble)
        self._table = self.model.table
        self._table.add_column("progress", np.zeros((), PROGRESS))
        self._usual_rows: dict[int, int] = {}
        """Each squad's row, by the hash of its latest header. A tick with that header needs no further check."""
        self._version, self._limits, self._every_tick = ensemble.version, settings.limits, every_tick
        self._squad_rules, self._unit_rules = settings.rules_of(SquadRule), settings.rules_of(OutOfPosition)
        self._needs_all_slots = every_tick or not all(rule.ordered_only for rule in self._unit_rules.values())

    @property
    def _progress(self) -> NDArray[Any]:
        return self._table["progress"]

    def warm_up(self) -> None:
        self.model.warm_up()
        _follow_until_news(self._progress, np.zeros(0, LABELLED_TICK), 0)

    def label(self, ticks: TickBatch, causes: Indices, now: float, effects: Effects) -> NDArray[np.bool_]:
        """Put ticks through the model, and emit what is new. Return which of them tactics need."""
        sampled, start = np.zeros(len(ticks), np.bool_), 0
        while start < len(ticks):
            rows, ended, emptied = self._admit(ticks.between(start, len(ticks)), causes[start:], now, effects)
            admitted = start + (rows != REFUSED).nonzero()[0]
            if len(admitted):
                run = ticks if len(admitted) == len(ticks) else ticks.take(admitted)
                sampled[admitted] = self._advance(run, causes[admitted], rows[rows != REFUSED], now, effects)
            start += len(rows)
            if ended:
                self._end_round(causes.item(start), ended, effects)
            elif emptied and (ts := ticks.ts.item(start - 1)) > self._progress["ts"][emptied.row]:
                sampled[start - 1] = True
                self.retire(causes.item(start - 1), Gone(emptied.header.squad, ts, "wiped_out"), effects)
        return sampled

    def keep_alive(self, match_id: str, now: float, effects: Effects) -> None:
        """Note that a match has had something other than a squad's tick."""
        self._match(match_id, now).header.last_active = now
        effects.changed.add(match_id)

    def end(self, cause: int, end: EndEvent, effects: Effects) -> None:
        if match := self.matches.get(end.match_id):
            squads = [match.squads[squad] for squad in sorted(match.squads, key=str)]
            self._end_round(cause, [s for s in squads if end.round is None or s.round in (None, end.round)], effects)
            effects.urgent.add(end.match_id)
        if end.round is None:
            self.close_match(end.match_id, effects)

    def disband(self, cause: int, gone: Gone, effects: Effects) -> None:
        """Retire a group, whose id will not come again."""
        self.retire(cause, gone, effects)
        if match := self.matches.get(gone.match_id):
            match.header.ledger.over.pop(gone.squad[1:], None)
            match.header.ledger.gone.pop(gone.squad[1:], None)

    def kill(self, cause: int, kill: CombatEvent, effects: Effects) -> Gone | None:
        """Take a victim out of its squad, unless a later tick has shown it alive. The dead may send no more ticks."""
        match, progress = self.matches.get(kill.match_id), self._progress
        squads = [live for live in match.squads.values() if kill.victim in live.header.unit_ids] if match else []
        live = max(squads, key=lambda live: (progress["ts"][live.row], str(live.header.squad)), default=None)
        if not (live and kill.victim and kill.round in (None, live.round) and kill.ts >= progress["ts"][live.row]):
            return None
        if len(live.header.unit_ids) == 1:
            self.retire(cause, gone := Gone(live.header.squad, kill.ts, "wiped_out"), effects)
            return gone
        self._remove_member(live, kill.victim)
        progress["due"][live.row], progress["unsaved"][live.row] = -math.inf, True
        effects.changed.add(kill.match_id)
        return None

    def retire(self, cause: int, gone: Gone, effects: Effects) -> None:
        """Forget a squad, with a last event if it ended during play. Its ticks from before then are late."""
        self.origins.pop(gone.squad, None)
        match = self.matches.get(gone.match_id)
        if not (match and (live := match.squads.get(gone.squad))):
            return
        if gone.reason:
            event = FormationEvent(
                id=event_id(_formation_id(live, gone.ts, "none"), gone.reason),
                **gone.squad._asdict(),
                round=live.round,
                ts=gone.ts,
                label="none",
                confidence=1.0,
                previous=live.alerts.label,
                model_version=self._version,
                gone=gone.reason,
                into=gone.into,
            )
            effects.emit(cause, gone.match_id, [event])
            self._progress["ts"][live.row] = gone.ts
            match.header.ledger.note_gone(gone.squad, live.round, gone.ts)
        self._forget(cause, live, effects)

    def forget_idle(self, since: float, effects: Effects) -> None:
        arrived = self._progress["arrived"][list(self._table.rows.values())]
        for squad in list(compress(self._table.rows, (arrived < since).tolist())):
            self._forget(TIMER, self.matches[squad.match_id].squads[squad], effects)

    def close_match(self, match_id: str, effects: Effects) -> None:
        """Drop a match, and close its spells."""
        if match := self.matches.get(match_id):
            for live in match.squads.values():
                self._close_spell(live, effects)
            self.release(match_id)
            effects.urgent.add(match_id)

    def release(self, match_id: str) -> None:
        """Drop a match, with no output."""
        for live in self.matches.pop(match_id).squads.values():
            self._free_row(live)

    def erase(self, match_id: str, unit_id: str) -> bool:
        """Take a unit out of a match's squads, and return whether it was there."""
        match = self.matches[match_id]
        found = match.header.ledger.names.pop(unit_id, None) is not None or unit_id in match.indexed_units
        match.indexed_units.discard(unit_id)
        for live in match.squads.values():
            found |= live.unit_alerts is not None and live.unit_alerts.erase(unit_id)
            found |= live.slot_timer is not None and live.slot_timer.erase(unit_id)
            if unit_id in live.header.unit_ids:
                self._remove_member(live, unit_id)
                found = True
        return found

    def pop_unsaved(self, match_ids: Collection[str]) -> dict[str, list[SquadCheckpoint]]:
        """Return the squads of each match that Redis needs, and count them as saved."""
        unsaved = self._progress["unsaved"]
        matches = map(self.matches.__getitem__, match_ids)
        squads = [
            live for match in matches for live in match.squads.values() if match.must_replace or unsaved[live.row]
        ]
        rows = np.array([live.row for live in squads], np.int64)
        unsaved[rows] = False
        by_match: dict[str, list[SquadCheckpoint]] = {match_id: [] for match_id in match_ids}
        for stored, snapshot in zip(self.as_stored(squads), self.model.snapshots(rows), strict=True):
            by_match[stored.squad.match_id].append((stored, snapshot))
        return by_match

    def as_stored(self, squads: Sequence[LiveSquad]) -> list[StoredSquad]:
        table, rows = self._table, np.array([live.row for live in squads], np.int64)
        columns = self._progress[rows].tolist(), table.confidence[rows].tolist(), self.model.place(rows).packed()
        return [
            StoredSquad(
                live.header.squad,
                live.round,
                ts,
                live.header.unit_ids,
                xz or live.restored_xz,
                confidence,
                live.alerts,
                arrived,
                order=self._order_of(live),
                mirrored=live.header.mirrored,
                unit_alerts=live.unit_alerts,
                sampled_second=second,
                confidence_sum=total,
                spell_ticks=ticks,
                interval_s=interval,
                slots=slots,
                stance=live.stance,
                slot_timer=live.slot_timer,
            )
            for live, (ts, arrived, second, total, ticks, interval, *_), confidence, slots, xz in zip(
                squads, *columns, table.positions(rows), strict=True
            )
        ]

    def restore(self, match_id: str, header: MatchHeader, squads: Sequence[SquadCheckpoint]) -> None:
        match = self.matches[match_id] = LiveMatch(header, must_replace=not squads)
        for stored, snapshot in squads:
            try:
                self.model.restore(stored.squad, snapshot)
            except ModelError as error:
                log.error("a squad starts afresh", extra={"match_id": match_id, "cause": str(error)})
            row = self._table.row_of(stored.squad)
            tick = TickHeader(stored.squad, stored.round, stored.order, stored.mirrored, stored.unit_ids, None)
            round_in_ids = header.ledger.name_for_ids(stored.round)
            match.squads[stored.squad] = LiveSquad(
                row, tick, stored.round, stored.alerts, stored.unit_alerts, stored.xz, stored.stance, round_in_ids
            )
            match.squads[stored.squad].slot_timer = stored.slot_timer
            spell = stored.confidence_sum, stored.spell_ticks, stored.interval_s
            at_once = -math.inf, 0, False, False  # since the rules may have changed
            self._progress[row] = stored.ts, stored.arrived, stored.sampled_second, *spell, False, *at_once

    def _remove_member(self, live: LiveSquad, unit_id: str) -> None:
        header = live.header
        self.model.remove_member(header.squad, header.unit_ids.index(unit_id))
        others = tuple(id_ for id_ in header.unit_ids if id_ != unit_id)
        live.header = TickHeader(header.squad, header.round, header.order, header.mirrored, others, None)
        live.restored_xz = b""
        self._schedule(live)

    def _match(self, match_id: str, now: float) -> LiveMatch:
        return self.matches.get(match_id) or self.matches.setdefault(match_id, LiveMatch(MatchHeader(now, now)))

    def _admit(
        self, ticks: TickBatch, causes: Indices, now: float, effects: Effects
    ) -> tuple[Indices, list[LiveSquad], LiveSquad | None]:
        """Return the ticks' rows as far as one that ends squads, and those whose round it ends or that it empties."""
        hashes = ticks.summaries["hash"].tolist()
        rows = np.fromiter(map(self._usual_rows.get, hashes, repeat(REFUSED)), np.int64, len(ticks))
        for n in (rows == REFUSED).nonzero()[0].tolist():
            header = ticks.headers[n]
            squad, round_ = header.squad, header.round
            match = self.matches.get(squad.match_id)
            live = match.squads.get(squad) if match else None
            if live and round_ in (None, live.round):
                if not header.unit_ids:
                    effects.counts["in", "tick"] += 1
                    return rows[: n + 1], [], live
                rows[n] = live.row
            elif SPECTATORS.search(squad.team or ""):
                effects.counts["skipped", "spectator"] += 1
            elif match and match.header.ledger.is_late(ticks.tick(n)):
                effects.counts["skipped", "late"] += 1
            elif match and round_ is not None and match.squads and match.header.ledger.is_new(round_):
                return rows[:n], list(match.squads.values()), None
            elif live:
                return rows[:n], [live], None
            elif not header.unit_ids:
                effects.counts["in", "tick"] += 1
            elif not self._limits.has_room(in_match := len(match.squads) if match else 0, len(self._table.rows)):
                fault = self._limits.too_many_squads(ticks.tick(n), in_match)
                effects.outputs.append(Output(causes.item(n), squad.match_id, fault))
            else:
                rows[n] = self._begin(header, ticks.tick(n), now)
        return rows, [], None

    def _begin(self, header: TickHeader, tick: Tick, now: float) -> int:
        squad, ts = header.squad, tick.ts
        match, row = self._match(squad.match_id, now), self._table.row_of(squad)
        match.squads[squad] = LiveSquad(row, header, header.round, SquadAlerts("", ts))
        self._progress[["ts", "sampled_second", "interval"]][row] = ts, -math.inf, SLOWEST_INTERVAL_S
        match.header.ledger.gone.pop(squad[1:], None)
        if header.round is not None:
            match.header.ledger.enter(header.round, tick)
            match.squads[squad].round_in_ids = match.header.ledger.name_for_ids(header.round)
        return row

    def _advance(
        self, ticks: TickBatch, causes: Indices, rows: Indices, now: float, effects: Effects
    ) -> NDArray[np.bool_]:
        started = perf_counter()
        readings, placements = self.model.advance(ticks, rows, self._needs_all_slots)
        effects.timings.append(("inference", perf_counter() - started))
        effects.counts["in", "tick"] += len(ticks)
        effects.counts["skipped", "late"] += int(readings.stale.sum())
        if unknown := set(ticks.orders or ()) - {None, "none", *self.model.formations}:
            effects.counts["skipped", "unknown_order"] += sum(order in unknown for order in ticks.orders or ())
        effects.changed |= ticks.match_ids

        progress, steps = self._progress, np.zeros(len(ticks), LABELLED_TICK)
        progress["arrived"][rows], progress["unsaved"][rows] = now, True
        steps["row"], steps["ts"], steps["header_hash"] = rows, ticks.ts, ticks.summaries["hash"]
        steps["confidence"], steps["mounted"], steps["stale"] = readings.confidence, readings.mounted, readings.stale
        steps["moving"] = readings.moving
        steps["news"] = readings.changed | readings.restarted | placements.squads["news"] | self._every_tick
        labelled, n = _Labelled(ticks, causes, readings, placements), -1
        while (n := _follow_until_news(progress, steps, n)) < len(steps):
            header = ticks.headers[n]
            listed = self.matches[header.squad.match_id].squads[header.squad].header.unit_ids
            steps["sampled"][n] = header.unit_ids != listed and not readings.stale[n]
            self._announce(labelled, n, steps["after_gap"].item(n), effects)
        return steps["sampled"]

    def _announce(self, labelled: _Labelled, n: int, after_gap: bool, effects: Effects) -> None:
        """Emit the events of the `n`th tick. The squad's progress is still as of its tick before."""
        header, ts, readings = labelled.ticks.headers[n], labelled.ticks.ts.item(n), labelled.readings
        match_id, label = header.squad.match_id, self.model.labels[readings.label[n]]
        match, events = self.matches[match_id], list[Outgoing]()
        live = match.squads[header.squad]
        if header.names and len(names := match.header.ledger.names) < MOST_NAMES:
            names |= {id_: name for id_, name in zip(header.unit_ids, header.names, strict=True) if name}
        is_afresh, last_ts = readings.restarted[n] or after_gap, self._progress["ts"].item(live.row)
        if readings.changed[n] or is_afresh:
            self._close_spell(live, effects, None if is_afresh else ts)
            live.stance = labelled.stance(n)
        if readings.changed[n] or self._every_tick:
            events.append(self._formation_event(live, labelled, n))
        if readings.restarted[n]:
            effects.counts["squads", "restarted" if live.alerts.label else "begun"] += 1
        if is_afresh:
            events += live.clear_alerts(last_ts)
            live.alerts = SquadAlerts(label, ts) if readings.restarted[n] else live.alerts.resumed(label, ts)
            live.unit_alerts = None
        if not readings.stale[n]:
            live.header, live.restored_xz = header, b""
            situation = labelled.situation(n, last_ts)
            events += live.alerts.observe(self._squad_rules, header.squad, label, ts, live.round_in_ids, situation)
            events += self._check_units(live, labelled.placements, n, ts)
            self._schedule(live)
        if events:
            effects.emit(labelled.causes.item(n), match_id, events)
            effects.units_named += [(match_id, id_) for id_ in header.unit_ids if id_ not in match.indexed_units]
            match.indexed_units.update(header.unit_ids)

    def _formation_event(self, live: LiveSquad, labelled: _Labelled, n: int) -> FormationEvent:
        header, ts, readings = labelled.ticks.headers[n], labelled.ticks.ts.item(n), labelled.readings
        (match_id, team, squad_id), labels = header.squad, self.model.labels
        ranks, files, moving = labelled.stance(n)
        return FormationEvent(
            id=_formation_id(live, ts, labels[readings.label[n]]),
            match_id=match_id,
            round=live.round,
            team=team,
            squad_id=squad_id,
            ts=ts,
            label=labels[readings.label[n]],
            confidence=round(readings.confidence.item(n), 4),
            previous=None if readings.previous[n] < 0 else labels[readings.previous[n]],
            model_version=self._version,
            ranks=ranks,
            files=files,
            moving=moving,
            from_=self.origins.pop(header.squad, []),
            **labelled.placements.one(n, list(header.unit_ids))._asdict(),
        )

    def _check_units(self, live: LiveSquad, placements: Placements, n: int, ts: float) -> list[AlertEvent]:
        order, gait = self._order_of(live), (live.alerts.mounted, live.alerts.moving)
        formation, ordered = order or live.alerts.label, order is not None
        rules = {name: rule for name, rule in self._unit_rules.items() if rule.applies(formation, ordered, *gait)}
        if not (ordered or rules or live.unit_alerts or live.slot_timer):
            return []
        slots = placements.one(n, list(live.header.unit_ids)).slots
        live.slot_timer = live.slot_timer or SlotTimer()
        live.slot_timer.advance(ts, slots if ordered and not live.alerts.mounted else ())
        out = [slot for slot in slots if slot.out]
        live.unit_alerts = live.unit_alerts or UnitAlerts()
        return live.unit_alerts.observe(rules, subject_of(live.header.squad, live.round_in_ids), formation, out, ts)

    def _schedule(self, live: LiveSquad) -> None:
        """Tell the compiled loop which of the squad's ticks to stop at next."""
        progress = self._progress[live.row]
        progress["due"] = min(live.alerts.due, live.unit_alerts.due if live.unit_alerts else math.inf)
        self._usual_rows.pop(progress["header_hash"], None)
        self._usual_rows[hash(live.header)] = live.row
        progress["header_hash"], progress["mounted"] = hash(live.header), live.alerts.mounted
        progress["moving"] = live.alerts.moving

    def _order_of(self, live: LiveSquad) -> str | None:
        return live.header.order if live.header.order in self.model.formations else None

    def _close_spell(self, live: LiveSquad, effects: Effects, end_ts: float | None = None) -> None:
        """Give the archive the label that the squad has held until `end_ts`, or else until its latest tick."""
        label, start_ts, progress = live.alerts.label, live.alerts.since, self._progress[live.row]
        if not label:
            return
        (match_id, team, squad_id), end_ts = live.header.squad, progress["ts"].item() if end_ts is None else end_ts
        ticks = progress["spell_ticks"]
        confidence = progress["confidence_sum"] / ticks if ticks else self._table.confidence[live.row]
        progress["confidence_sum"] = progress["spell_ticks"] = 0
        spell = FormationSpell(
            id=_formation_id(live, start_ts, label),
            match_id=match_id,
            round=live.round,
            team=team,
            squad_id=squad_id,
            label=label,
            start_ts=start_ts,
            end_ts=end_ts,
            confidence=round(float(confidence), 4),
            model_version=self._version,
            members=live.header.unit_ids,
            slot_times=live.slot_timer.stop(end_ts) if live.slot_timer else (),
            **dict[str, Any](zip(("ranks", "files", "moving"), live.stance, strict=True)),
        )
        effects.record(match_id, spell)

    def _end_round(self, cause: int, squads: Iterable[LiveSquad], effects: Effects) -> None:
        for live in squads:
            if live.round is not None:
                self.matches[live.header.squad.match_id].header.ledger.leave(live.round, live.header.squad)
            self._forget(cause, live, effects)

    def _forget(self, cause: int, live: LiveSquad, effects: Effects) -> None:
        """Drop a squad, and clear its alerts."""
        squad, (ts, arrived, *_) = live.header.squad, self._progress.item(live.row)
        match = self.matches[squad.match_id]
        self._close_spell(live, effects)
        match.header.ledger.note_last_tick(live.round, ts)
        effects.emit(cause, squad.match_id, live.clear_alerts(ts))
        effects.urgent.add(squad.match_id)
        match.header.last_active, match.must_replace = max(match.header.last_active, arrived), True
        del match.squads[squad]
        self._free_row(live)

    def _free_row(self, live: LiveSquad) -> None:
        self._usual_rows.pop(self._progress["header_hash"][live.row], None)
        self.model.forget(live.header.squad)


def _formation_id(live: LiveSquad, ts: float, label: str) -> str:
    """A spell has the id of the event that began it."""
    return event_id("formation", *live.header.squad, ts, label, *filter(None, [live.round_in_ids]))


@compiled
def _follow_until_news(progress: NDArray[Any], steps: NDArray[Any], handled: int) -> int:
    """Follow the ticks from the one that Python has just `handled`, or from the first if that is -1.

    Return the index of the next tick that Python must handle, or else the number of ticks.
    """
    for n in range(max(handled, 0), len(steps)):
        step = steps[n]
        squad = progress[step.row]
        differs = step.header_hash != squad.header_hash or step.mounted != squad.mounted or step.moving != squad.moving
        seconds = step.ts - squad.ts
        step.after_gap = not step.stale and seconds > max(SHORTEST_GAP_S, GAP_INTERVALS * squad.interval)
        if n > handled and (step.news or step.after_gap or (not step.stale and (differs or step.ts >= squad.due))):
            return n
        if not step.stale:
            # The model believes the third tick after a gap, so this is the interval if the ticks have only slowed.
            squad.interval = max(seconds / 3 if step.after_gap else seconds, 0.7 * squad.interval)
            second = np.ceil(step.ts)
            step.sampled |= second != squad.sampled_second
            squad.ts, squad.sampled_second = step.ts, second
            squad.confidence_sum += step.confidence
            squad.spell_ticks += 1
    return len(steps)
