"""Ticks and positions in, formation events and squad alerts out. The key is the match."""

import logging
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

from squadsense.alerts.rules import SquadRule
from squadsense.alerts.squads import SquadWatch
from squadsense.errors import UserError
from squadsense.events import Fault, encode
from squadsense.events.assembler import Assembler
from squadsense.events.clean_form import tick_columns
from squadsense.events.faults import missing
from squadsense.events.outgoing import FormationEvent, event_id
from squadsense.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent
from squadsense.settings import Settings
from squadsense.stages.contract import TIMER, Batch, Effects, Input, KeyFilter, Options, Output, Stage
from squadsense.store import squads as stored
from squadsense.store.connection import Store
from squadsense.store.squads import LiveMatch, LiveSquad
from squadsense.store.write import Write
from squadsense_models.formations import Ensemble, FormationModel, ModelError, Squad
from squadsense_models.formations.model import ReadingColumns

log = logging.getLogger(__name__)

HEALTH_SAMPLE = 1000  # squads; going through many more each second would hold up the ticks


class _Run(NamedTuple):
    """Ticks that go to the model together, each with its index in the batch and its squad."""

    causes: list[int]
    ticks: list[TickEvent]
    squads: list[LiveSquad]


class FormationStage(Stage):
    name, topic = "formations", "ticks"

    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        self._settings = settings
        self._every_tick = options.every_tick
        self._ensemble = options.ensemble or load_ensemble(settings)
        self._rules = _rules_for(self._ensemble, settings)
        self._model = FormationModel(self._ensemble)
        self._model.warm_up()  # live ticks would go stale meanwhile
        self._matches: dict[str, LiveMatch] = {}
        self._live_squads = 0
        self._assembler = Assembler(settings.limits, settings.limits.live_squads)

    def process(self, batch: Batch) -> Effects:
        effects = Effects()
        return self._take(self._assembled(batch, effects), effects, batch.now)

    def finish(self) -> Effects:
        return self._take([(TIMER, tick) for tick in self._assembler.finish()], Effects(), 0.0)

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
            self._matches.setdefault(match_id, LiveMatch(began=now, heard=now)).heard = now
            effects.changed.add(match_id)

    def _take(self, inputs: Iterable[tuple[int, Input]], effects: Effects, now: float) -> Effects:
        run = _Run([], [], [])
        for cause, event in inputs:
            if type(event) is TickEvent:
                if event.squad_id is None:
                    effects.outputs.append(Output(cause, event.match_id, missing("squad_id").fault(encode(event))))
                    continue
                match = self._matches.get(event.match_id)
                live = match.squads.get((event.team, event.squad_id)) if match else None
                if live is None or live.round != event.round:
                    live = self._admit(cause, event, run, effects, now)
                    if live is None:
                        continue
                live.heard = now
                run.causes.append(cause)
                run.ticks.append(event)
                run.squads.append(live)
            elif type(event) is EndEvent:
                self._label(run, effects)
                self._end(cause, event, effects)
            elif type(event) is CombatEvent:
                effects.counts["in", "combat"] += 1
        self._label(run, effects)
        for match_id in effects.changed & self._matches.keys():
            self._matches[match_id].unshown = True
        return effects

    def timer(self, watermark: float) -> Effects:
        effects, since = Effects(), watermark - self._settings.idle_s
        for match_id, match in list(self._matches.items()):
            for live in [live for live in match.squads.values() if live.heard < since]:
                self._forget(TIMER, live, effects)
            if self._assembler.forget(match_id, since):
                effects.urgent.add(match_id)
            if not match.squads and match.heard < since:
                del self._matches[match_id]
                effects.urgent.add(match_id)
            elif match.in_format_1:
                effects.urgent.add(match_id)
        return effects

    def snapshot(self, keys: Collection[str], write: Write) -> None:
        for match_id in keys:
            if match := self._matches.get(match_id):
                match.positions = self._assembler.snapshot(match_id)
                stored.save_match(write, match_id, match, self._model.snapshot)
            else:
                stored.drop_match(write, match_id)

    def show(self, write: Write) -> None:
        for match_id, match in self._matches.items():
            stored.save_view(write, match_id, match)

    def restore(self, gained: KeyFilter, store: Store, now: float) -> None:
        for match_id, match, windows in stored.read_matches(store, filter(gained, stored.live_matches(store)), now):
            for live, window in windows:
                try:
                    self._model.restore(live.squad, window)
                    if match.in_format_1:  # its windows are from before their latest ticks
                        self._model.observe_one(live.latest_tick())
                except ModelError as error:
                    log.error("a squad starts afresh", extra={"match_id": match_id, "cause": str(error)})
            try:
                self._assembler.restore(match_id, match.positions)
            except ValueError as error:
                log.error("a match's positions start afresh", extra={"match_id": match_id, "cause": str(error)})
            self._matches[match_id] = match
            self._live_squads += len(match.squads)

    def release(self, lost: KeyFilter) -> None:
        for match_id in list(filter(lost, self._matches)):
            self._assembler.forget(match_id)
            for live in self._matches.pop(match_id).squads.values():
                self._model.forget(live.squad)
                self._live_squads -= 1

    def health(self) -> dict[str, Any]:
        matches = islice(self._matches.values(), 0, None, self._live_squads // HEALTH_SAMPLE + 1)
        sample = [live for match in matches for live in match.squads.values()]
        held, squads = [live.watch.label for live in sample], max(len(sample), 1)
        return {
            "device": self._ensemble.device,
            "model_version": self._ensemble.version,
            "live_squads": self._live_squads,
            "none_share": held.count("none") / squads,
            "mean_confidence": sum(live.confidence for live in sample) / squads,
            "label_shares": {label: held.count(label) / squads for label in self._ensemble.labels},
        }

    def _admit(self, cause: int, tick: TickEvent, run: _Run, effects: Effects, now: float) -> LiveSquad | None:
        """The squad of a tick that begins one, or a round. None if the tick is late or there is no room."""
        match = self._matches.get(tick.match_id) or LiveMatch(began=now, heard=now)
        key = (tick.team, tick.squad_id or "")
        live = match.squads.get(key)
        if live is not None and tick.round is None:
            return live
        if tick.round is not None:
            if match.rounds.is_over(tick.round, key):
                effects.counts["skipped", "late"] += 1
                return None
            self._label(run, effects)
            ended = list(match.squads.values()) if match.rounds.is_new(tick.round) else [live] if live else []
            self._end_round(cause, match, ended, effects)
        if self._live_squads >= self._settings.limits.live_squads:
            effects.outputs.append(Output(cause, tick.match_id, self._settings.limits.too_many_squads(tick)))
            return None
        self._matches[tick.match_id] = match
        squad = Squad(tick.match_id, *key)
        live = match.squads[key] = LiveSquad(squad, tick.round, tick.ts, tick.units, 0.0, SquadWatch("", tick.ts), now)
        if tick.round is not None:
            match.rounds.enter(tick.round, key)
        self._live_squads += 1
        return live

    def _label(self, run: _Run, effects: Effects) -> None:
        """Put a run of ticks through the model, and empty it."""
        if not run.ticks:
            return
        started = perf_counter()
        readings = self._model.advance(tick_columns(run.ticks))
        effects.timings.append(("inference", perf_counter() - started))
        effects.counts["in", "tick"] += len(run.ticks)
        effects.counts["skipped", "late"] += int(readings.stale.sum())
        effects.changed.update([tick.match_id for tick in run.ticks])

        eventful = (readings.changed | readings.restarted | self._every_tick).tolist()
        columns = run.ticks, run.squads, readings.confidence.tolist(), readings.stale.tolist(), eventful
        mounted = readings.mounted.tolist()
        for n, (tick, live, confidence, stale, news) in enumerate(zip(*columns, strict=True)):
            live.unsaved = True
            if news or tick.ts >= live.watch.due or mounted[n] != live.watch.mounted:
                self._announce(run.causes[n], tick, live, readings, n, effects)
            if not stale:
                live.ts, live.units, live.confidence = tick.ts, tick.units, confidence
        for column in run:
            column.clear()

    def _announce(
        self, cause: int, tick: TickEvent, live: LiveSquad, readings: ReadingColumns, n: int, effects: Effects
    ) -> None:
        """Send what is new of a squad after the `n`th tick of a run."""
        label = self._model.labels[readings.label[n]]
        if readings.changed[n] or self._every_tick:
            previous = None if readings.previous[n] < 0 else self._model.labels[readings.previous[n]]
            event = self._event(live, tick.ts, label, float(readings.confidence[n]), previous)
            effects.emit(cause, tick.match_id, [event])
        if readings.stale[n]:
            return
        if readings.restarted[n]:
            effects.counts["squads", "restarted" if live.watch.label else "begun"] += 1
            effects.emit(cause, tick.match_id, live.watch.clear(live.ts))
            live.watch = SquadWatch(label, tick.ts)
        alerts = live.watch.observe(self._rules, live.squad, label, tick.ts, live.round, bool(readings.mounted[n]))
        effects.emit(cause, tick.match_id, alerts)

    def _event(self, live: LiveSquad, ts: float, label: str, confidence: float, previous: str | None) -> FormationEvent:
        match_id, team, squad_id = live.squad
        in_round = () if live.round is None else (live.round,)
        return FormationEvent(
            id=event_id("formation", match_id, team, squad_id, ts, label, *in_round),
            match_id=match_id,
            round=live.round,
            team=team,
            squad_id=squad_id,
            ts=ts,
            label=label,
            confidence=round(confidence, 4),
            previous=previous,
            model_version=self._ensemble.version,
        )

    def _end(self, cause: int, end: EndEvent, effects: Effects) -> None:
        effects.counts["in", "end"] += 1
        match = self._matches.get(end.match_id)
        if match is None:
            return
        squads = sorted(match.squads.values(), key=lambda live: str(live.squad))
        ended = [live for live in squads if end.round is None or live.round in (None, end.round)]
        self._end_round(cause, match, ended, effects)
        if end.round is None:
            del self._matches[end.match_id]
            effects.urgent.add(end.match_id)

    def _end_round(self, cause: int, match: LiveMatch, squads: list[LiveSquad], effects: Effects) -> None:
        for live in squads:
            if live.round is not None:
                match.rounds.leave(live.round, live.squad[1:])
            self._forget(cause, live, effects)

    def _forget(self, cause: int, live: LiveSquad, effects: Effects) -> None:
        """Drop a squad, and clear its alerts."""
        match_id = live.squad.match_id
        self._matches[match_id].remove(live)
        self._model.forget(live.squad)
        self._live_squads -= 1
        effects.emit(cause, match_id, live.watch.clear(live.ts))
        effects.urgent.add(match_id)


def load_ensemble(settings: Settings) -> Ensemble:
    try:
        return Ensemble.load(settings.model, settings.device)
    except ModelError as error:
        raise UserError(str(error)) from error


def _rules_for(ensemble: Ensemble, settings: Settings) -> dict[str, SquadRule]:
    rules = settings.rules_of(SquadRule)
    for name, rule in rules.items():
        if unknown := set(rule.labels or ()) - set(ensemble.labels):
            raise UserError(f"The rule {name} names {', '.join(sorted(unknown))}, which the model has no label for.")
    return rules
