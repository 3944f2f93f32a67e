"""The formations stage's last step, which sees whole matches: ticks and combat in, tactic and fight events out."""

from collections.abc import Collection, Iterable
from operator import itemgetter
from typing import Any

import msgspec

from squadsense.alerts import FightRule, TacticAlerts, TacticRule, clear
from squadsense.errors import UserError
from squadsense.events.outputs import FightEvent, FightRow, TacticEvent, TacticSpell, Target, event_id
from squadsense.records import UnitErasure
from squadsense.settings import Settings
from squadsense.stages.base import Effects, KeyFilter
from squadsense.stages.squads import Gone
from squadsense.store import battles as stored
from squadsense.store.battles import BattleView
from squadsense.store.connection import Store
from squadsense.store.matches import StoredSquad
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import CombatEvent, EndEvent, as_combat
from squadsense_models.fights.forecast import Forecaster
from squadsense_models.fights.tracker import FightTracker
from squadsense_models.formations import ModelError
from squadsense_models.tactics.classifier import TacticClassifier
from squadsense_models.tactics.labels import NONE, TACTICS
from squadsense_models.tactics.model import FightNews, TacticChange, TacticModel, Transition
from squadsense_models.tactics.window import SILENT_S
from squadsense_models.ticks import Indices, TickBatch

TacticInput = CombatEvent | EndEvent | Gone | UnitErasure


class TacticStep:
    """Run the tactics model and its alert rules, and store them with the formations stage's matches."""

    def __init__(self, settings: Settings) -> None:
        self.is_on = settings.tactics != "off"
        forecaster = Forecaster.load(settings.fights_model)
        self._model = TacticModel(load_classifier(settings), forecaster, wait_for_combat=settings.tactics != "on")
        self._rules, self._fight_rules = settings.rules_of(TacticRule), settings.rules_of(FightRule)
        self._alerts: dict[str, TacticAlerts] = {}

    @property
    def version(self) -> str:
        return self._model.classifier.version

    def warm_up(self) -> None:
        if self.is_on:
            self._model.warm_up()

    def process(
        self, ticks: TickBatch, causes: Indices, events: list[tuple[int, TacticInput]], effects: Effects
    ) -> None:
        """Add a batch's events, alerts and rows to `effects`.

        `ticks` has each squad's first believed tick of each second, and any with other members. `causes`, which ascend,
        and the events' numbers are places in the batch's input. A tick comes before an event of the same place.
        """
        if not self.is_on:
            return
        model = self._model
        for cause, event in model.interleave(ticks, causes.tolist(), sorted(events, key=itemgetter(0))):
            if type(event) is CombatEvent:
                model.add_combat(as_combat(event), cause)
            elif type(event) is EndEvent:
                model.end(event.match_id, event.round, cause)
            elif type(event) is Gone:
                model.remove_squad(event.squad, event.ts)
            elif type(event) is UnitErasure:
                covered = filter(event.covers, model.battles)
                effects.urgent.update(id_ for id_ in covered if model.battles[id_].erase(event.player_id))
        effects.counts.update({("skipped", reason): count for reason, count in model.skipped.items()})
        for news in model.fight_news:
            self._announce_fight(news, effects)
        model.skipped.clear()
        model.fight_news.clear()
        for transition in model.classify_pending():
            self._announce(transition, effects)
        for match_id in {event.match_id for _, event in events if type(event) is EndEvent} - model.battles.keys():
            self._alerts.pop(match_id, None)

    def snapshot(self, match_ids: Collection[str], write: Transaction) -> None:
        for match_id in match_ids:
            stored.save_battle(write, match_id, self._model.battles.get(match_id), self._alerts.get(match_id))

    def view(self, match_id: str) -> BattleView | None:
        battle = self._model.battles.get(match_id)
        return stored.view_of(battle, self._alerts.get(match_id)) if battle and battle.is_active else None

    def restore(self, match_ids: Iterable[str], store: Store) -> None:
        for battle, alerts in stored.read_battles(store, list(match_ids) if self.is_on else []):
            self._model.battles[battle.match_id] = battle
            if alerts:
                self._alerts[battle.match_id] = alerts

    def restore_members(self, match_id: str, squads: Iterable[StoredSquad]) -> None:
        """Version 0.1 stored no rosters with a battle, and without them its squads would seem to be gone."""
        battle = self._model.battles.get(match_id)
        if battle and battle.state.fights == FightTracker():
            members, since = {each.squad[1:]: each.unit_ids for each in squads}, battle.state.clock.second - SILENT_S
            battle.state.fights.members = {
                squad: ids for squad, ids in members.items() if ids and not battle.window.is_silent(squad, since)
            }

    def release(self, lost: KeyFilter) -> None:
        self._model.pending.clear()  # any that are left belong to a batch that failed
        self._model.fight_news.clear()
        for match_id in list(filter(lost, self._model.battles)):
            self._model.battles.pop(match_id, None)
            self._alerts.pop(match_id, None)

    def _announce(self, transition: Transition, effects: Effects) -> None:
        cause, change, ended, is_round_over = transition
        if TACTICS[ended.tactic] != NONE:
            effects.record(change.match_id, _make_spell(transition, self.version))
        alerts = self._alerts.setdefault(change.match_id, TacticAlerts())
        events = [] if is_round_over else [_make_event(change, self.version)]
        effects.emit(cause, change.match_id, [*events, *alerts.observe(self._rules, change)])
        effects.units_named += [(change.match_id, unit_id) for unit_id in change.members]
        if is_round_over and not alerts.firing:
            del self._alerts[change.match_id]  # a new round has a clock of its own

    def _announce_fight(self, news: FightNews, effects: Effects) -> None:
        cause, (match_id, state, _), fight = news
        fight_id = event_id("fight", match_id, state.round, fight.pair, fight.opened)
        fields = msgspec.to_builtins(fight) | {
            "type": "fight",
            "id": event_id(fight_id, fight.phase),
            "fight_id": fight_id,
            "match_id": match_id,
            "round": state.round,
            "end_ts": fight.end_ts if fight.phase == "ended" else None,
            "model_version": self._model.forecaster.version,
        }
        event, is_scored = msgspec.convert(fields, FightEvent), fight.came_true is not None
        if is_scored:
            effects.counts.update({("forecasts", "expected"): fight.probability})
            effects.counts["forecasts", "came_true"] += fight.kill_ts is not None
        else:
            effects.emit(cause, match_id, [event])
            effects.units_named += [(match_id, unit_id) for side in fight.sides for unit_id in side.members]
        if is_scored or fight.phase == "ended":
            effects.record(match_id, msgspec.convert(fields, FightRow))
        # No alert is stored. One that is to clear is made again from its fight.
        for name, rule in self._fight_rules.items():
            alerts = rule.fire(name, event, fight.phase, fight.ts)
            if is_scored:
                alerts = [clear(alert, fight.end_ts) for alert in alerts]
            elif fight.phase == "ended":
                alerts += [clear(alert, fight.ts) for alert in rule.fire(name, event, "began", fight.start_ts or 0)]
            effects.emit(cause, match_id, alerts)


def load_classifier(settings: Settings) -> TacticClassifier:
    try:
        return TacticClassifier.load(settings.tactics_model, settings.device)
    except ModelError as error:
        raise UserError(str(error)) from error


def _make_event(change: TacticChange, version: str) -> TacticEvent:
    fields: dict[str, Any] = {name: getattr(change, name) for name in change.__slots__}
    fields["members"] = list(change.members)
    fields |= {"confidence": round(change.confidence, 4), "against": change.against and Target(*change.against)}
    id_ = event_id("tactic", *change.squad, change.round, change.ts, *change.tactic)
    return TacticEvent(id=id_, model_version=version, **fields)


def _make_spell(transition: Transition, version: str) -> TacticSpell:
    """Return the archive's row for the tactic that has just ended."""
    change, held = transition.change, transition.ended
    tactic, (against_team, against_squad_id) = TACTICS[held.tactic], held.against or (None, None)
    return TacticSpell(
        id=event_id("tactic", *change.squad, change.round, held.since, *tactic),
        match_id=change.match_id,
        round=change.round,
        team=change.team,
        squad_id=change.squad_id,
        label=tactic.label,
        start_ts=held.since,
        end_ts=change.ts,
        confidence=round(held.confidence_sum / held.updates, 4),
        model_version=version,
        phase=tactic.phase,
        against_team=against_team,
        against_squad_id=against_squad_id,
        evidence=held.evidence,
        members=change.members,
        at=held.at,
    )
