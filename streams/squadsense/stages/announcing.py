"""What a tick gives a squad to announce: a formation event, and alerts on the squad and its members."""

from squadsense.alerts import SquadAlerts, UnitAlerts, subject_of
from squadsense.errors import UserError
from squadsense.events.outgoing import AlertEvent, FormationEvent, Outgoing, event_id
from squadsense.events.packing import PackedTick
from squadsense.rules import FormationRule, OutOfPosition, SquadRule
from squadsense.settings import Settings
from squadsense.stages.base import Counts
from squadsense.store.matches import LiveSquad
from squadsense_models.formations import Ensemble, FormationModel
from squadsense_models.formations.model import ReadingColumns
from squadsense_models.formations.slots import Placements


class Announcer:
    def __init__(self, model: FormationModel, ensemble: Ensemble, settings: Settings, every_tick: bool) -> None:
        self._model, self._version, self._every_tick = model, ensemble.version, every_tick
        for name, rule in settings.rules_of(FormationRule).items():
            if unknown := ", ".join(sorted(set(rule.labels or ()) - set(ensemble.labels))):
                raise UserError(f"The rule {name} names {unknown}, which the model has no label for.")
        self._squad_rules, self._unit_rules = settings.rules_of(SquadRule), settings.rules_of(OutOfPosition)
        self.watches_all = every_tick or not all(rule.ordered_only for rule in self._unit_rules.values())
        """Whether it needs the slots of every tick."""

    def news(
        self,
        tick: PackedTick,
        live: LiveSquad,
        readings: ReadingColumns,
        placements: Placements,
        n: int,
        counts: Counts,
    ) -> list[Outgoing]:
        """After the `n`th tick of a run. `live` is still as of the tick before."""
        label, events = self._model.labels[readings.label[n]], list[Outgoing]()
        if readings.changed[n] or self._every_tick:
            events.append(self._formation(tick, live, label, readings, placements, n))
        if readings.stale[n]:
            return events
        if readings.restarted[n]:
            counts["squads", "restarted" if live.watch.label else "begun"] += 1
            events += live.clear_alerts()
            live.watch, live.strays = SquadAlerts(label, tick.ts), None
        order, live.mirrored = tick.outline.order, tick.outline.mirrored
        live.order = order if order in self._model.formations else None
        mounted = bool(readings.mounted[n])
        events += live.watch.observe(self._squad_rules, live.squad, label, tick.ts, live.round, mounted)
        return [*events, *self._on_members(tick, live, placements, n)]

    def _formation(
        self, tick: PackedTick, live: LiveSquad, label: str, readings: ReadingColumns, placements: Placements, n: int
    ) -> FormationEvent:
        match_id, team, squad_id = live.squad
        in_round = () if live.round is None else (live.round,)
        members, detached, heading, fit, slots = placements.one(n, list(tick.outline.unit_ids))
        return FormationEvent(
            id=event_id("formation", match_id, team, squad_id, tick.ts, label, *in_round),
            match_id=match_id,
            round=live.round,
            team=team,
            squad_id=squad_id,
            ts=tick.ts,
            label=label,
            confidence=round(float(readings.confidence[n]), 4),
            previous=None if readings.previous[n] < 0 else self._model.labels[readings.previous[n]],
            model_version=self._version,
            members=members,
            detached=detached,
            heading=heading,
            fit=fit,
            slots=slots,
        )

    def _on_members(self, tick: PackedTick, live: LiveSquad, placements: Placements, n: int) -> list[AlertEvent]:
        formation, ordered, mounted = live.order or live.watch.label, live.order is not None, live.watch.mounted
        rules = {name: rule for name, rule in self._unit_rules.items() if rule.applies(formation, ordered, mounted)}
        if not (rules or live.strays):
            return []
        out = [slot for slot in placements.one(n, list(tick.outline.unit_ids)).slots if slot.out]
        live.strays = live.strays or UnitAlerts()
        alerts = live.strays.observe(rules, subject_of(live.squad, live.round), formation, out, tick.ts)
        live.watch.due = min(live.watch.due, live.strays.due)
        return alerts
