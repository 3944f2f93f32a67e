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

from squadsense.alerts.squads import SquadWatch
from squadsense.errors import UserError
from squadsense.events import Fault
from squadsense.events.assembler import Assembler
from squadsense.events.history import Erased
from squadsense.events.kinds import UnitErasure
from squadsense.events.outgoing import Outgoing
from squadsense.events.packing import Outline, PackedTick, pack, tick_columns, unpack
from squadsense.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent
from squadsense.settings import Settings
from squadsense.stages.announcing import Announcer
from squadsense.stages.chronicle import close_spell, match_row
from squadsense.stages.contract import TIMER, Batch, Effects, Input, KeyFilter, Options, Output, Stage
from squadsense.stages.grouping import Disbanded, Found, Grouper
from squadsense.stages.tactics import TacticStep
from squadsense.store import feeds
from squadsense.store import squads as stored
from squadsense.store.connection import Store
from squadsense.store.squads import LiveMatch, LiveSquad
from squadsense.store.write import Write
from squadsense_models.formations import Ensemble, FormationModel, ModelError, Squad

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
        self._matches: dict[str, LiveMatch] = {}
        self._squads: dict[Squad, LiveSquad] = {}
        """Those of every match, since each tick looks its own up."""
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
                self._close_spell(live, live.ts, effects)
            self._close_match(TIMER, match_id, 0.0, effects)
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
            self._hear(match_id, now, effects)

    def _grouped(
        self, inputs: Iterable[tuple[int, Input]], effects: Effects, now: float
    ) -> Iterator[tuple[int, Input | Found]]:
        """With a tick for each group in place of a team's."""
        for item in inputs:
            cause, event = item
            if type(event) is TickEvent and event.squad_id is None:
                yield from zip(repeat(cause), self._grouper.add(event, now, effects.counts))
                if event.match_id in self._grouper.matches:
                    self._hear(event.match_id, now, effects)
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
                    self._hear(event.match_id, now, effects)
                    self._tactics.inputs.append((cause, event))
            elif isinstance(event, Fault):
                effects.outputs.append(Output(cause, "", event))
            else:
                self._label(run, effects)
                self._let_go(cause, event, effects, now)
        self._label(run, effects)

    def _hear(self, match_id: str, now: float, effects: Effects) -> None:
        match = self._matches.get(match_id) or self._matches.setdefault(match_id, LiveMatch(began=now, heard=now))
        match.heard = now
        effects.changed.add(match_id)

    def _concluded(self, effects: Effects) -> Effects:
        self._tactics.process(effects)
        effects.outputs.sort(key=itemgetter(0))
        for match_id in effects.changed & self._matches.keys():
            self._matches[match_id].unshown = True
        return effects

    def timer(self, watermark: float) -> Effects:
        effects, since = Effects(), watermark - self._settings.idle_s
        for match_id, match in list(self._matches.items()):
            for live in [live for live in match.squads.values() if live.heard < since]:
                self._forget(TIMER, live, effects)
            if self._assembler.forget(match_id, since) | self._grouper.forget(match_id, since):
                effects.urgent.add(match_id)
            if not match.squads and match.heard < since:
                self._close_match(TIMER, match_id, match.heard, effects)
            elif match.in_format_1:
                effects.urgent.add(match_id)
        return self._concluded(effects)

    def snapshot(self, keys: Collection[str], write: Write) -> None:
        for match_id in keys:
            if match := self._matches.get(match_id):
                match.positions, match.groups = self._assembler.snapshot(match_id), self._grouper.snapshot(match_id)
                stored.save_match(write, match_id, match, self._model.snapshot)
            else:
                stored.drop_match(write, match_id)
        saved = {match_id: self._matches[match_id] for match_id in keys if match_id in self._matches}
        self._tactics.snapshot(keys, write)
        stored.save_views(write, saved, self._model.place, self._tactics.view)  # so that a view never lags an event
        while self._to_erase:
            erasure, live = self._to_erase.pop()
            feeds.erase_unit(write, erasure.player_id, erasure.covers, live)

    def show(self, write: Write) -> None:
        stored.save_views(write, self._matches, self._model.place, self._tactics.view)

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
            self._matches[match_id] = match
            self._squads |= {live.squad: live for live in match.squads.values()}

    def release(self, lost: KeyFilter) -> None:
        self._to_erase.clear()  # any that is left belongs to a write that failed
        self._tactics.release(lost)
        for match_id in list(filter(lost, self._matches)):
            self._assembler.forget(match_id)
            self._grouper.forget(match_id)
            for live in self._matches.pop(match_id).squads.values():
                self._model.forget(live.squad)
                del self._squads[live.squad]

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
        squad, round_ = tick.outline.squad, tick.outline.round
        match = self._matches.get(squad.match_id) or LiveMatch(began=now, heard=now)
        live = match.squads.get(key := squad[1:])
        if live is not None and round_ is None:
            return live
        if round_ is not None:
            if match.rounds.is_over(round_, key):
                effects.counts["skipped", "late"] += 1
                return None
            ended = list(match.squads.values()) if match.rounds.is_new(round_) else [live] if live else []
            if ended:
                self._label(run, effects)
                self._end_round(cause, match, ended, effects)
        if len(self._squads) >= self._most_squads:
            effects.outputs.append(Output(cause, squad.match_id, self._settings.limits.too_many_squads(unpack(tick))))
            return None
        self._matches[squad.match_id] = match
        live = LiveSquad(squad, round_, tick.ts, tick.outline.unit_ids, tick.xz, 0.0, SquadWatch("", tick.ts), now)
        self._squads[squad] = match.squads[key] = live
        if round_ is not None:
            match.rounds.enter(round_, key)
        return live

    def _label(self, run: _Run, effects: Effects) -> None:
        """Put a run of ticks through the model, and empty it."""
        if not run.ticks:
            return
        started, columns = perf_counter(), tick_columns(run.ticks)
        readings, placements = self._model.advance(columns, self._announcer.watches_all)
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
                    self._close_spell(live, live.ts if readings.restarted[n] else tick.ts, effects)
                events = self._announcer.news(tick, live, readings, placements, n, effects.counts)
                self._emit(run.causes[n], tick.outline, events, effects)
            if not stale:
                live.ts, live.unit_ids, live.xz, live.confidence = tick.ts, tick.outline.unit_ids, tick.xz, confidence
                live.confidences, live.ticks = live.confidences + confidence, live.ticks + 1
                if second != live.second:
                    live.second = second
                    self._tactics.inputs.append((run.causes[n], tick))
        for column in run:
            column.clear()

    def _emit(self, cause: int, outline: Outline, events: list[Outgoing], effects: Effects) -> None:
        if events:
            effects.emit(cause, match_id := outline.squad.match_id, events)
            named = self._matches[match_id].named
            if new := [id_ for id_ in outline.unit_ids if id_ not in named]:
                named.update(new)
                effects.named += zip(repeat(match_id), new)

    def _let_go(self, cause: int, event: Input | Found, effects: Effects, now: float) -> None:
        if type(event) is EndEvent:
            self._end(cause, event, effects, now)
        elif type(event) is UnitErasure:
            self._tactics.inputs.append((cause, event))
            effects.history.append((event.partition, Erased(event.player_id)))
            found = [id_ for id_ in filter(event.covers, self._matches) if self._erase(id_, event.player_id)]
            self._to_erase.append((event, found))
            effects.urgent.update(found)
        elif type(event) is Disbanded and (match := self._matches.get(event.squad.match_id)):
            match.rounds.over.pop(event.squad[1:], None)  # its id will not come again
            if live := match.squads.get(event.squad[1:]):
                self._forget(cause, live, effects)

    def _erase(self, match_id: str, unit_id: str) -> bool:
        """Take a unit out of a match. Returns whether it was there."""
        match = self._matches[match_id]
        found = self._assembler.erase(match_id, unit_id) | self._grouper.erase(match_id, unit_id)
        found |= unit_id in match.named
        match.named.discard(unit_id)
        for live in match.squads.values():
            found |= live.strays is not None and live.strays.erase(unit_id)
            if unit_id in live.unit_ids:
                self._model.remove_member(live.squad, live.remove(unit_id))
                found = True
        match.rewrite |= found
        return found

    def _end(self, cause: int, end: EndEvent, effects: Effects, now: float) -> None:
        effects.counts["in", "end"] += 1
        match = self._matches.get(end.match_id)
        if match is None:
            if end.round is None and end.winner:  # a game may have no ticks, or end a match that has gone idle
                row = match_row(end.match_id, LiveMatch(now, now), now, ended=True, winner=end.winner)
                effects.record(end.match_id, row)
            return
        squads = sorted(match.squads.values(), key=lambda live: str(live.squad))
        ended = [live for live in squads if end.round is None or live.round in (None, end.round)]
        self._end_round(cause, match, ended, effects)
        if end.round is None:
            self._close_match(cause, end.match_id, now, effects, end)
            return
        self._tactics.inputs.append((cause, end))
        effects.urgent.add(end.match_id)
        if span := match.summary.rounds.get(end.round):
            span.winner = end.winner

    def _close_match(
        self, cause: int, match_id: str, now: float, effects: Effects, end: EndEvent | None = None
    ) -> None:
        match = self._matches.pop(match_id)
        self._tactics.inputs.append((cause, EndEvent(match_id)))
        effects.urgent.add(match_id)
        if match.summary.rounds or (end and end.winner):
            effects.record(match_id, match_row(match_id, match, now, ended=bool(end), winner=end and end.winner))

    def _close_spell(self, live: LiveSquad, end_ts: float, effects: Effects) -> None:
        if live.watch.label:
            match_id = live.squad.match_id
            effects.record(match_id, close_spell(self._matches[match_id], live, end_ts, self._ensemble.version))

    def _end_round(self, cause: int, match: LiveMatch, squads: list[LiveSquad], effects: Effects) -> None:
        for live in squads:
            if live.round is not None:
                match.rounds.leave(live.round, live.squad[1:])
            self._forget(cause, live, effects)

    def _forget(self, cause: int, live: LiveSquad, effects: Effects) -> None:
        """Drop a squad, and clear its alerts."""
        match_id = live.squad.match_id
        self._close_spell(live, live.ts, effects)
        self._matches[match_id].remove(live)
        self._model.forget(live.squad)
        del self._squads[live.squad]
        effects.emit(cause, match_id, live.clear_alerts())
        effects.urgent.add(match_id)


def load_ensemble(settings: Settings) -> Ensemble:
    try:
        return Ensemble.load(settings.model, settings.device)
    except ModelError as error:
        raise UserError(str(error)) from error
