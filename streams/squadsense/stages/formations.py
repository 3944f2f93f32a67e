"""Ticks, positions and combat in; formations, tactics and squads' alerts out. The key is the match.

Positions are assembled into ticks, a team without squads is cut into groups, runs of ticks go through the model, what
is new is announced, and a tick a second goes on to the tactics.
"""

import logging
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count, islice, repeat
from operator import itemgetter
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from squadsense.errors import UserError
from squadsense.events import Fault
from squadsense.events.history import Erased
from squadsense.events.kinds import UnitErasure
from squadsense.events.outgoing import Outgoing
from squadsense.events.packing import PackedTick, TickHeader, pack, tick_columns, unpack
from squadsense.settings import Settings
from squadsense.stages.announcing import Announcer
from squadsense.stages.base import TIMER, Batch, Effects, Input, KeyFilter, Options, Output, Stage
from squadsense.stages.grouping import Disbanded, Found, Grouper
from squadsense.stages.lifetimes import Lifetimes
from squadsense.stages.tactics import TacticStep
from squadsense.store import feeds
from squadsense.store import matches as stored
from squadsense.store.connection import Store
from squadsense.store.matches import LiveSquad
from squadsense.store.transaction import Transaction
from squadsense_models.events.assembler import Assembler
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent
from squadsense_models.formations import Ensemble, FormationModel, ModelError

log = logging.getLogger(__name__)

HEALTH_SAMPLE = 1000  # squads; going through many more each second would hold up the ticks


class _Run(NamedTuple):
    """Ticks that go to the model together, each with its index in the batch and its squad."""

    causes: list[int]
    ticks: list[PackedTick]
    squads: list[LiveSquad]


class FormationStage(Stage):
    name = worker = "formations"
    topic, takes_packed_ticks = "ticks", True

    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        self._settings = settings
        self._every_tick, self._most_squads = options.every_tick, settings.limits.live_squads
        self._ensemble = options.ensemble or load_ensemble(settings)
        self._model = FormationModel(self._ensemble)
        self._announcer = Announcer(self._model, self._ensemble, settings, options.every_tick)
        self._tactics = TacticStep(settings)
        self._sampled: list[tuple[int, PackedTick]] = []
        self._for_tactics: list[tuple[int, CombatEvent | EndEvent | UnitErasure]] = []
        self._live = Lifetimes(self._model, self._ensemble.version)
        self._matches, self._squads = self._live.matches, self._live.squads
        self._assembler = Assembler(settings.limits, settings.limits.live_squads)
        self._grouper = Grouper(settings.limits)
        self._to_erase: list[tuple[UnitErasure, list[str]]] = []

    def warm_up(self) -> None:
        self._model.warm_up()
        self._grouper.warm_up()
        self._tactics.warm_up()

    def process(self, batch: Batch) -> Effects:
        effects = Effects()
        self._take(self._grouped(self._assembled(batch, effects), effects, batch.now), effects, batch.now)
        return self._concluded(effects)

    def finish(self) -> Effects:
        effects = Effects()
        last = self._grouped([(TIMER, tick) for tick in self._assembler.finish()], effects, 0.0)
        self._take(chain(last, zip(repeat(TIMER), self._grouper.finish())), effects, 0.0)
        for match_id, match in list(self._matches.items()):
            for live in match.squads.values():
                self._live.close_spell(live, live.ts, effects)
            self._close(match_id, 0.0, effects)
        return self._concluded(effects)

    def _assembled(self, batch: Batch, effects: Effects) -> Iterator[tuple[int, Input]]:
        """The inputs, each with its index, and with ticks in place of positions."""
        add, now, heard = self._assembler.add, batch.now, []
        for cause, event in enumerate(batch.inputs):
            if type(event) is PositionEvent:
                heard.append(event.match_id)
                if type(tick := add(event, now)) is TickEvent:
                    yield cause, tick
                elif isinstance(tick, Fault):
                    effects.outputs.append(Output(cause, event.match_id, tick))
                continue
            if type(event) is EndEvent:
                yield from ((cause, tick) for tick in self._assembler.end(event))
            yield cause, event
        effects.counts["in", "position"] += len(heard)
        for match_id in self._assembler.matches.keys() & heard:
            self._live.hear(match_id, now, effects)

    def _grouped(
        self, inputs: Iterable[tuple[int, Input]], effects: Effects, now: float
    ) -> Iterator[tuple[int, Input | Found]]:
        """With a tick for each group in place of a team's."""
        for item in inputs:
            cause, event = item
            if type(event) is TickEvent and event.squad_id is None:
                yield from zip(repeat(cause), self._grouper.add(event, now, effects.counts))
                if event.match_id in self._grouper.matches:
                    self._live.hear(event.match_id, now, effects)
                continue
            if type(event) is EndEvent:
                yield from zip(repeat(cause), self._grouper.end(event))
            yield item

    def _take(self, inputs: Iterable[tuple[int, Input | Found]], effects: Effects, now: float) -> None:
        run = _Run([], [], [])
        for cause, event in inputs:
            if type(event) is TickEvent:
                event = pack(event)
            if type(event) is PackedTick:
                live = self._squads.get(event.outline.squad)
                if live is None or live.round != event.outline.round:
                    live = self._admit(cause, event, run, effects, now)
                    if live is None:
                        continue
                live.heard = now
                run.causes.append(cause)
                run.ticks.append(event)
                run.squads.append(live)
            elif type(event) is CombatEvent:
                effects.counts["in", "combat"] += 1
                if self._tactics.is_on and (event.match_id in self._matches or len(self._matches) < self._most_squads):
                    self._live.hear(event.match_id, now, effects)
                    self._for_tactics.append((cause, event))
            elif isinstance(event, Fault):
                effects.outputs.append(Output(cause, "", event))
            else:
                self._label(run, effects)
                self._let_go(cause, event, effects, now)
        self._label(run, effects)

    def _concluded(self, effects: Effects) -> Effects:
        sampled, events, self._sampled, self._for_tactics = self._sampled, self._for_tactics, [], []
        sampled.sort(key=itemgetter(0))
        causes = np.array([cause for cause, _ in sampled], np.int64)
        self._tactics.process(tick_columns([tick for _, tick in sampled]), causes, events, effects)
        effects.outputs.sort(key=itemgetter(0))
        for match_id in effects.changed & self._matches.keys():
            self._matches[match_id].unshown = True
        return effects

    def timer(self, watermark: float) -> Effects:
        effects, since = Effects(), watermark - self._settings.idle_s
        for match_id, match in list(self._matches.items()):
            for live in [live for live in match.squads.values() if live.heard < since]:
                self._live.forget(TIMER, live, effects)
            if self._assembler.forget(match_id, since) | self._grouper.forget(match_id, since):
                effects.urgent.add(match_id)
            if not match.squads and match.heard < since:
                self._close(match_id, match.heard, effects)
            elif match.in_format_1:
                effects.urgent.add(match_id)
        return self._concluded(effects)

    def snapshot(self, keys: Collection[str], write: Transaction) -> None:
        for match_id in keys:
            if match := self._matches.get(match_id):
                match.positions, match.groups = self._assembler.snapshot(match_id), self._grouper.snapshot(match_id)
                stored.save_match(write, match_id, match, self._model.snapshot)
            else:
                stored.drop_match(write, match_id)
        saved = {match_id: self._matches[match_id] for match_id in keys if match_id in self._matches}
        self._tactics.snapshot(keys, write)
        stored.save_views(write, saved, self._place, self._tactics.view)  # so that a view never lags an event
        while self._to_erase:
            erasure, live = self._to_erase.pop()
            feeds.erase_unit(write, erasure.player_id, erasure.covers, live)

    def show(self, write: Transaction) -> None:
        stored.save_views(write, self._matches, self._place, self._tactics.view)

    def _place(self, squads: list[Any]) -> Any:
        return self._model.place(self._model.table.rows_of(squads))

    def restore(self, gained: KeyFilter, store: Store, now: float) -> None:
        match_ids = list(filter(gained, stored.live_matches(store)))
        self._tactics.restore(match_ids, store)
        for match_id, match, windows in stored.read_matches(store, match_ids, now):
            for live, window in windows:
                try:
                    self._model.restore(live.squad, window)
                    if match.in_format_1:  # its windows are from before their latest ticks
                        self._model.observe_one(live.latest_tick())
                except ModelError as error:
                    log.error("a squad starts afresh", extra={"match_id": match_id, "cause": str(error)})
            for what, step in (("positions", self._assembler), ("groups", self._grouper)):
                try:
                    step.restore(match_id, getattr(match, what))
                except (ValueError, ModelError) as error:
                    log.error(f"a match's {what} start afresh", extra={"match_id": match_id, "cause": str(error)})
            self._live.adopt(match_id, match)

    def release(self, lost: KeyFilter) -> None:
        self._to_erase.clear()  # any that is left belongs to a write that failed
        self._sampled, self._for_tactics = [], []
        self._tactics.release(lost)
        for match_id in list(filter(lost, self._matches)):
            self._assembler.forget(match_id)
            self._grouper.forget(match_id)
            self._live.release(match_id)

    def health(self) -> dict[str, Any]:
        matches = islice(self._matches.values(), 0, None, len(self._squads) // HEALTH_SAMPLE + 1)
        sample = [live for match in matches for live in match.squads.values()]
        held, squads = [live.watch.label for live in sample], max(len(sample), 1)
        return {
            "device": self._ensemble.device,
            "model_version": self._ensemble.version,
            "tactics_version": self._tactics.version if self._tactics.is_on else "off",
            "live_squads": len(self._squads),
            "none_share": held.count("none") / squads,
            "mean_confidence": sum(live.confidence for live in sample) / squads,
            "label_shares": {label: held.count(label) / squads for label in self._ensemble.labels},
        }

    def _admit(self, cause: int, tick: PackedTick, run: _Run, effects: Effects, now: float) -> LiveSquad | None:
        """The squad of a tick that begins one, or a round. None if the tick is late or there is no room."""
        squad = tick.outline.squad
        if tick.outline.round is None and squad in self._squads:
            return self._squads[squad]
        if (ended := self._live.ended_by(tick)) is None:
            effects.counts["skipped", "late"] += 1
            return None
        if ended:
            self._label(run, effects)
            self._live.end_round(cause, ended, effects)
        if len(self._squads) >= self._most_squads:
            effects.outputs.append(Output(cause, squad.match_id, self._settings.limits.too_many_squads(unpack(tick))))
            return None
        return self._live.begin(tick, now)

    def _label(self, run: _Run, effects: Effects) -> None:
        """Put a run of ticks through the model, and empty it."""
        if not run.ticks:
            return
        started, columns = perf_counter(), tick_columns(run.ticks)
        rows = self._model.table.rows_of(columns.squads)
        readings, placements = self._model.advance(columns, rows, self._announcer.watches_all)
        effects.timings.append(("inference", perf_counter() - started))
        effects.counts["in", "tick"] += len(run.ticks)
        effects.counts["skipped", "late"] += int(readings.stale.sum())
        if unknown := set(columns.orders or ()) - {None, "none", *self._model.formations}:
            effects.counts["skipped", "unknown_order"] += sum(order in unknown for order in columns.orders or ())
        effects.changed.update(map(itemgetter(0), columns.squads))

        eventful = readings.changed | readings.restarted | placements.squads["news"] | self._every_tick
        told = readings.confidence, readings.stale, readings.mounted, eventful, np.ceil(columns.ts)
        each = zip(count(), run.ticks, run.squads, *(column.tolist() for column in told))
        for n, tick, live, confidence, stale, mounted, news, second in each:
            live.unsaved = True
            if news or tick.ts >= live.watch.due or mounted != live.watch.mounted:
                if readings.changed[n] or readings.restarted[n]:
                    self._live.close_spell(live, live.ts if readings.restarted[n] else tick.ts, effects)
                events = self._announcer.news(tick, live, readings, placements, n, effects.counts)
                self._emit(run.causes[n], tick.outline, events, effects)
            if not stale:
                live.ts, live.unit_ids, live.xz, live.confidence = tick.ts, tick.outline.unit_ids, tick.xz, confidence
                live.confidences, live.ticks = live.confidences + confidence, live.ticks + 1
                if second != live.second:
                    live.second = second
                    self._sampled.append((run.causes[n], tick))
        for column in run:
            column.clear()

    def _emit(self, cause: int, outline: TickHeader, events: list[Outgoing], effects: Effects) -> None:
        if events:
            effects.emit(cause, match_id := outline.squad.match_id, events)
            named = self._matches[match_id].named
            if new := [id_ for id_ in outline.unit_ids if id_ not in named]:
                named.update(new)
                effects.named += zip(repeat(match_id), new)

    def _let_go(self, cause: int, event: Input | Found, effects: Effects, now: float) -> None:
        if type(event) is EndEvent:
            effects.counts["in", "end"] += 1
            self._live.end(cause, event, now, effects)
            self._for_tactics.append((cause, event))
        elif type(event) is UnitErasure:
            self._for_tactics.append((cause, event))
            effects.history.append((event.partition, Erased(event.player_id)))
            found = [id_ for id_ in filter(event.covers, self._matches) if self._erase(id_, event.player_id)]
            self._to_erase.append((event, found))
            effects.urgent.update(found)
        elif type(event) is Disbanded and (match := self._matches.get(event.squad.match_id)):
            match.rounds.over.pop(event.squad[1:], None)  # its id will not come again
            if live := match.squads.get(event.squad[1:]):
                self._live.forget(cause, live, effects)

    def _close(self, match_id: str, now: float, effects: Effects) -> None:
        """A match that has had no `end`."""
        self._live.close_match(match_id, now, effects)
        self._for_tactics.append((TIMER, EndEvent(match_id)))

    def _erase(self, match_id: str, unit_id: str) -> bool:
        """Take a unit out of a match. Returns whether it was there."""
        found = any([step.erase(match_id, unit_id) for step in (self._assembler, self._grouper, self._live)])  # noqa: C419
        self._matches[match_id].rewrite |= found
        return found


def load_ensemble(settings: Settings) -> Ensemble:
    try:
        return Ensemble.load(settings.model, settings.device)
    except ModelError as error:
        raise UserError(str(error)) from error
