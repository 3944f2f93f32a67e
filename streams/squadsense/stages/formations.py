"""The formations stage: ticks, positions and combat in; formations, tactics and their alerts out. Its key is the match.

Positions are assembled into ticks, and a team without squads is cut into groups. Those ticks join the batch that was
parsed, which `squads` labels. Each squad's first tick of each second then goes on to `tactics`.
"""

import logging
from collections.abc import Collection, Iterable
from operator import itemgetter
from typing import Any

import numpy as np

from squadsense.errors import UserError
from squadsense.events.outputs import Erased, MatchRow, event_id
from squadsense.records import UnitErasure
from squadsense.settings import Settings
from squadsense.stages.base import TIMER, Batch, Effects, Input, KeyFilter, Options, Output, Stage
from squadsense.stages.grouping import Formed, Found, Grouper
from squadsense.stages.match_ids import MatchNumbers
from squadsense.stages.squads import Gone, LiveSquads
from squadsense.stages.tactics import TacticInput, TacticStep
from squadsense.store import matches as stored
from squadsense.store.connection import Store
from squadsense.store.erasure import erase_unit
from squadsense.store.transaction import Transaction
from squadsense_models.errors import ModelError
from squadsense_models.events.assembler import Assembled, Assembler
from squadsense_models.events.faults import Fault
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent, as_batch
from squadsense_models.formations.ensemble import Ensemble
from squadsense_models.ticks import Indices, TickBatch

log = logging.getLogger(__name__)

VIEW_EVERY_S = 0.4


class _BatchWork:
    """One batch on its way through the stage. Its ticks wait here, so that the model gets many at a time."""

    def __init__(self, batch: Batch) -> None:
        self.now, self.effects, self.origin_of = batch.now, Effects(), batch.origin_of
        self.first_arrived = batch.first_arrived
        self.renumbered = 0
        """How many of the outputs have their final ids."""
        self.made: list[tuple[int, TickEvent]] = []
        """Waiting ticks that the parser did not give, each with its cause."""
        self.samples: list[tuple[TickBatch, Indices]] = []
        self.for_tactics: list[tuple[int, TacticInput]] = []
        self._parsed, self._parsed_causes, self._taken = batch.ticks, batch.tick_causes, 0

    def pop_ticks(self, before: int | None) -> tuple[TickBatch, Indices]:
        """Return the waiting ticks and their causes, in order: all of them, or those `before` an input."""
        start, causes = self._taken, self._parsed_causes
        self._taken = stop = len(causes) if before is None else int(causes.searchsorted(before))
        ticks, causes = self._parsed.between(start, stop), causes[start:stop]
        if not self.made:
            return ticks, causes
        (made_causes, made), self.made = zip(*self.made, strict=True), []
        ticks, causes = TickBatch.concatenate([ticks, as_batch(made)]), np.append(causes, made_causes)
        order = causes.argsort(kind="stable")
        return (ticks, causes) if start == stop else (ticks.take(order), causes[order])


class FormationStage(Stage):
    name = "formations"

    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        self._settings = settings
        self._ensemble = options.ensemble or load_ensemble(settings)
        self._assembler = Assembler(settings.limits, settings.limits.live_squads)
        self._grouper = Grouper(settings.limits)
        self._squads = LiveSquads(self._ensemble, settings, every_tick=options.every_tick)
        self._tactics = TacticStep(settings)
        self._matches, self._numbers = self._squads.matches, MatchNumbers()
        self._watched_until: dict[str, float] = {}
        self._stale_views: set[str] = set()
        self._shown_at = 0.0
        self._to_erase: list[tuple[UnitErasure, list[str]]] = []

    def warm_up(self) -> None:
        self._squads.warm_up()
        self._grouper.warm_up()
        self._tactics.warm_up()

    def process(self, batch: Batch) -> Effects:
        work = _BatchWork(batch)
        for cause, event in batch.events:
            self._handle(cause, event, work)
        return self._conclude(work)

    def prefetch(self, batch: Batch, store: Store) -> None:
        others = filter(None, (getattr(event, "match_id", None) for _, event in batch.events))
        self._numbers.read(batch.ticks.match_ids.union(others), store)

    def finish(self) -> Effects:
        work = _BatchWork(Batch([]))
        self._handle_assembled(TIMER, self._assembler.finish(), work)
        self._handle_groups(TIMER, self._grouper.finish(), work)
        self._label(None, work)
        for match_id in list(self._matches):
            self._close_match(match_id, work)
        return self._conclude(work)

    def timer(self, watermark: float) -> Effects:
        work, since = _BatchWork(Batch([])), watermark - self._settings.idle_s
        self._numbers.keep_only(self._matches)
        for match_id in list(self._assembler.matches):
            if released := self._assembler.release(match_id, watermark):
                work.now = self._assembler.matches[match_id].queue.arrived
                self._handle_assembled(TIMER, released, work)
                self._label(None, work)
                work.effects.urgent.add(match_id)
        self._squads.forget_idle(since, work.effects)
        for step in (self._assembler, self._grouper):
            work.effects.urgent.update([match_id for match_id in list(step.matches) if step.forget(match_id, since)])
        for match_id, match in list(self._matches.items()):
            if not match.squads and match.header.last_active < since:
                self._close_match(match_id, work)
        return self._conclude(work)

    def snapshot(self, keys: Collection[str], write: Transaction) -> None:
        if not (keys or self._to_erase):
            return
        unsaved = self._squads.pop_unsaved([match_id for match_id in keys if match_id in self._matches])
        for match_id in keys:
            if match := self._matches.get(match_id):
                header = match.header
                header.assembler, header.grouper = self._assembler.snapshot(match_id), self._grouper.snapshot(match_id)
                stored.save_match(write, match_id, header, unsaved[match_id], replace=match.must_replace)
                match.must_replace = False
            else:
                stored.drop_match(write, match_id)
                self._watched_until.pop(match_id, None)
        self._tactics.snapshot(keys, write)
        self._numbers.save(write)
        self._save_views(self._stale_views.intersection(keys), write)  # so that a view never lags an event
        while self._to_erase:
            erasure, match_ids = self._to_erase.pop()
            erase_unit(write, erasure.player_id, erasure.covers, match_ids)

    def show(self, write: Transaction, now: float) -> None:
        if requested := stored.take_view_requests(write, self._matches) if self._matches else []:
            self._watched_until |= dict.fromkeys(requested, now + stored.WATCH_S + 1)  # it must outlast the view
            self._save_views(requested, write, renew=True)
        if abs(now - self._shown_at) >= VIEW_EVERY_S:
            self._shown_at = now
            self._watched_until = {match_id: until for match_id, until in self._watched_until.items() if until > now}
            self._save_views(list(self._stale_views), write)

    def restore(self, gained: KeyFilter, store: Store, now: float) -> None:
        match_ids = list(filter(gained, stored.live_matches(store)))
        stored.drop_views(store, match_ids)
        self._tactics.restore(match_ids, store)
        self._numbers.read(match_ids, store)
        for match_id, header, squads in stored.read_matches(store, match_ids, now):
            self._squads.restore(match_id, header, squads)
            self._tactics.restore_members(match_id, (squad for squad, _ in squads))
            steps = ("positions", self._assembler, header.assembler), ("groups", self._grouper, header.grouper)
            for what, step, snapshot in steps:
                try:
                    step.restore(match_id, snapshot)
                except (ValueError, ModelError) as error:
                    log.error(f"a match's {what} start afresh", extra={"match_id": match_id, "cause": str(error)})

    def release(self, lost: KeyFilter) -> None:
        self._to_erase.clear()  # any that is left belongs to a write that failed
        self._tactics.release(lost)
        for match_id in list(filter(lost, self._matches)):
            self._assembler.forget(match_id)
            self._grouper.forget(match_id)
            self._squads.release(match_id)
            self._watched_until.pop(match_id, None)
        self._numbers.release(self._matches)

    def health(self) -> dict[str, Any]:
        table, labels = self._squads.model.table, self._squads.model.labels
        rows = np.fromiter(table.rows.values(), np.int64)
        held, squads = table.label[rows], max(len(rows), 1)
        shares = {label: np.count_nonzero(held == n) / squads for n, label in enumerate(labels)}
        return {
            "device": self._ensemble.device,
            "model_version": self._ensemble.version,
            "tactics_version": self._tactics.version if self._tactics.is_on else "off",
            "live_squads": len(rows),
            "none_share": float(shares["none"]),
            "mean_confidence": float(table.confidence[rows].sum() / squads),
            "label_shares": {label: float(shares[label]) for label in self._ensemble.labels},
        }

    def _handle(self, cause: int, event: Input | Fault, work: _BatchWork) -> None:
        """Handle one input. Whatever ends or erases something must wait for the ticks before it to be labelled."""
        if type(event) is PositionEvent:
            self._handle_position(cause, event, work)
        elif type(event) is TickEvent and event.squad_id is not None:
            work.made.append((cause, event))
        elif type(event) is TickEvent:
            self._handle_team(cause, event, work)
        elif type(event) is CombatEvent:
            work.effects.counts["in", "combat"] += 1
            work.effects.changed.update(self._assembler.matches.keys() & {event.match_id})
            self._handle_assembled(cause, self._assembler.add(event, work.now), work)
        elif type(event) is EndEvent:
            self._end(cause, event, work)
        elif type(event) is UnitErasure:
            self._erase(cause, event, work)
        elif isinstance(event, Fault):
            work.effects.outputs.append(Output(cause, "", event))

    def _handle_position(self, cause: int, position: PositionEvent, work: _BatchWork) -> None:
        work.effects.counts["in", "position"] += 1
        if assembled := self._assembler.add(position, work.now, work.first_arrived.get(cause)):
            self._handle_assembled(cause, assembled, work)
        if position.match_id in self._assembler.matches:
            self._keep_alive(cause, position.match_id, work)
        if self._assembler.is_waiting_alone(position.match_id):
            self._label(cause, work)
            if self._matches[position.match_id].squads:
                self._handle_assembled(cause, self._assembler.stop_waiting_alone(position.match_id, work.now), work)

    def _handle_assembled(self, cause: int, assembled: list[Assembled], work: _BatchWork) -> None:
        for item in assembled:
            if not isinstance(item, CombatEvent):
                self._handle(cause, item, work)
                continue
            self._handle_combat(cause, item, work)
            if item is not assembled[-1]:  # or tactics would take all the ticks of this cause first
                self._run_tactics(cause, work)

    def _handle_team(self, cause: int, tick: TickEvent, work: _BatchWork) -> None:
        self._handle_groups(cause, self._grouper.add(tick, work.now, work.effects.counts), work)
        if tick.match_id in self._grouper.matches:
            self._keep_alive(cause, tick.match_id, work)

    def _handle_groups(self, cause: int, found: Iterable[Found], work: _BatchWork) -> None:
        for item in found:
            if isinstance(item, Gone):
                self._label(cause, work)
                self._squads.disband(cause, item, work.effects)
                work.for_tactics += [(cause, item)] if item.reason else []
            elif isinstance(item, Formed):
                self._squads.origins[item.squad] = item.origins
            else:
                self._handle(cause, item, work)

    def _handle_combat(self, cause: int, combat: CombatEvent, work: _BatchWork) -> None:
        if self._tactics.is_on and combat.match_id not in self._matches:
            self._label(cause, work)  # the ticks before it may begin its match, or take the last room
        has_room = combat.match_id in self._matches or len(self._matches) < self._settings.limits.live_squads
        if self._tactics.is_on and has_room:
            self._keep_alive(cause, combat.match_id, work)
            work.for_tactics.append((cause, combat))
        if combat.kind == "kill":
            self._label(cause, work)
            if gone := self._squads.kill(cause, combat, work.effects):
                work.for_tactics.append((cause, gone))

    def _keep_alive(self, cause: int, match_id: str, work: _BatchWork) -> None:
        if match_id not in self._matches:  # matches must begin in the input's order, as `finish` ends them in it
            self._label(cause, work)
        self._squads.keep_alive(match_id, work.now, work.effects)

    def _end(self, cause: int, end: EndEvent, work: _BatchWork) -> None:
        work.effects.counts["in", "end"] += 1
        self._handle_assembled(cause, self._assembler.end(end), work)
        self._handle_groups(cause, self._grouper.end(end), work)
        work.for_tactics.append((cause, end))
        self._run_tactics(cause, work)
        was_live = end.match_id in self._matches
        self._squads.end(cause, end, work.effects)
        if end.round is None:
            self._record_close(
                MatchRow(event_id(*work.origin_of(cause)), end.match_id, True, end.winner), was_live, work
            )

    def _close_match(self, match_id: str, work: _BatchWork) -> None:
        """End a match that has had no `end`."""
        work.for_tactics.append((TIMER, EndEvent(match_id)))
        self._run_tactics(None, work)
        self._squads.close_match(match_id, work.effects)
        self._record_close(MatchRow(match_id, match_id), True, work)

    def _record_close(self, row: MatchRow, was_live: bool, work: _BatchWork) -> None:
        """Tell the archive that it has had all of a match. What comes under the id after an `end` is another."""
        work.effects.record(row.match_id, row)
        self._renumber(work)
        self._numbers.close(row.match_id, is_live=was_live, ended=row.ended)

    def _renumber(self, work: _BatchWork) -> None:
        outputs = work.effects.outputs
        outputs[work.renumbered :] = map(self._numbers.renumber, outputs[work.renumbered :])
        work.renumbered = len(outputs)

    def _erase(self, cause: int, erasure: UnitErasure, work: _BatchWork) -> None:
        work.for_tactics.append((cause, erasure))
        self._run_tactics(cause, work)
        found = []
        for match_id in filter(erasure.covers, self._matches):
            had_unit = [
                step.erase(match_id, erasure.player_id) for step in (self._assembler, self._grouper, self._squads)
            ]
            if any(had_unit):
                self._matches[match_id].must_replace = True
                found.append(match_id)
        self._to_erase.append((erasure, found))
        work.effects.history.append((erasure.partition, Erased(erasure.player_id)))
        work.effects.urgent.update(found)

    def _label(self, before: int | None, work: _BatchWork) -> None:
        ticks, causes = work.pop_ticks(before)
        sampled = self._squads.label(ticks, causes, work.now, work.effects)
        if self._tactics.is_on and sampled.any():
            work.samples.append((ticks.where(sampled), causes[sampled]))

    def _run_tactics(self, before: int | None, work: _BatchWork) -> None:
        """Give tactics all that waits. Their rows must be archived before their match's, and before an erasure."""
        self._label(before, work)
        samples = TickBatch.concatenate([ticks for ticks, _ in work.samples])
        causes = np.concatenate([np.empty(0, np.int64), *(causes for _, causes in work.samples)])
        self._tactics.process(samples, causes, work.for_tactics, work.effects)
        work.samples, work.for_tactics = [], []

    def _conclude(self, work: _BatchWork) -> Effects:
        self._run_tactics(None, work)
        self._renumber(work)
        effects = work.effects
        effects.outputs.sort(key=itemgetter(0))
        self._stale_views |= self._watched_until.keys() & (effects.changed | effects.urgent)
        return effects

    def _save_views(self, match_ids: Collection[str], write: Transaction, *, renew: bool = False) -> None:
        for match_id in self._watched_until.keys() & match_ids & self._matches.keys():
            squads = self._squads.as_stored(list(self._matches[match_id].squads.values()))
            stored.save_view(write, match_id, stored.MatchView(squads, self._tactics.view(match_id)), renew=renew)
        self._stale_views.difference_update(match_ids)


def load_ensemble(settings: Settings) -> Ensemble:
    try:
        return Ensemble.load(settings.model, settings.device)
    except ModelError as error:
        raise UserError(str(error)) from error
