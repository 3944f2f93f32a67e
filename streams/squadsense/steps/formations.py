"""Ticks in, formation events and squad alerts out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from squadsense.alerts.rules import SquadRule
from squadsense.alerts.squads import SquadWatch
from squadsense.errors import UserError
from squadsense.events.outgoing import AlertEvent, FormationEvent, Outgoing, event_id
from squadsense.settings import Settings
from squadsense_models.formations import Ensemble, FormationModel, ModelError, Reading
from squadsense_models.formations.tick import Squad, Tick

log = logging.getLogger(__name__)

RESTARTS_TO_WARN = 50


@dataclass(slots=True)
class LiveSquad:
    """A squad as it stood after its latest tick."""

    tick: Tick
    confidence: float
    watch: SquadWatch
    window: bytes = b""
    """The model's snapshot, if one has been taken since the window last moved."""


class FormationStep:
    def __init__(self, settings: Settings, ensemble: Ensemble, *, every_tick: bool = False) -> None:
        self.model = FormationModel(ensemble)
        self.squads: dict[Squad, LiveSquad] = {}
        self.late = self.restarts = 0
        self._restarts_running = 0
        self._version = ensemble.version
        self._rules = settings.rules_of(SquadRule)
        self._every_tick = every_tick
        for name, rule in self._rules.items():
            if unknown := set(rule.labels or ()) - set(ensemble.labels):
                raise UserError(
                    f"The rule {name} names {', '.join(sorted(unknown))}, which the model has no label for."
                )

    def run(self, ticks: Sequence[Tick]) -> list[list[Outgoing]]:
        """The events that each tick gives rise to."""
        readings = self.model.observe_many(ticks)
        return [self._follow(tick, reading) for tick, reading in zip(ticks, readings, strict=True)]

    def restore(self, live: LiveSquad) -> None:
        """Carry on from what `snapshot` gave."""
        self.squads[live.tick.squad] = live
        self.model.restore(live.tick.squad, live.window)
        self.model.observe_one(live.tick)

    def snapshot(self, squad: Squad) -> LiveSquad:
        live = self.squads[squad]
        live.window = live.window or self.model.snapshot(squad)
        return live

    def forget(self, squad: Squad) -> list[AlertEvent]:
        """Drop a squad, and clear its alerts."""
        self.model.forget(squad)
        live = self.squads.pop(squad)
        return live.watch.clear(live.tick.ts)

    def _follow(self, tick: Tick, reading: Reading) -> list[Outgoing]:
        events: list[Outgoing] = [self._event(tick, reading)] if reading.changed or self._every_tick else []
        if reading.stale:
            self.late += 1
            return events
        live = self.squads.get(tick.squad)
        if live is not None:
            self._count_restart(reading.restarted)
        if live is None or reading.restarted:
            if live is not None:
                events += live.watch.clear(live.tick.ts)
            live = self.squads[tick.squad] = LiveSquad(tick, reading.confidence, SquadWatch(reading.label, tick.ts))
        live.tick = tick
        if reading.moved:
            live.confidence, live.window = reading.confidence, b""
        events += live.watch.observe(self._rules, tick.squad, reading.label, tick.ts)
        return events

    def _count_restart(self, restarted: bool) -> None:
        self.restarts += restarted
        self._restarts_running = self._restarts_running + 1 if restarted else 0
        if self._restarts_running == RESTARTS_TO_WARN:
            log.warning("Every tick's ts jumps by over 60, which restarts its squad. Match time must be in seconds.")

    def _event(self, tick: Tick, reading: Reading) -> FormationEvent:
        match_id, team, squad_id = tick.squad
        return FormationEvent(
            id=event_id("formation", match_id, team, squad_id, tick.ts, reading.label),
            match_id=match_id,
            team=team,
            squad_id=squad_id,
            ts=tick.ts,
            label=reading.label,
            confidence=round(reading.confidence, 4),
            previous=reading.previous,
            model_version=self._version,
        )


def load_ensemble(settings: Settings) -> Ensemble:
    try:
        return Ensemble.load(settings.model, settings.device)
    except ModelError as error:
        raise UserError(str(error)) from error
