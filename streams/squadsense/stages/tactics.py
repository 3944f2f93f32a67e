"""The formations stage's last step, which sees whole matches: ticks and combat in, tactic and fight events out."""

from collections.abc import Collection, Iterable
from operator import itemgetter
from typing import Any

import msgspec

from squadsense.alerts import FightRule, TacticAlerts, TacticRule, clear
from squadsense.events.outputs import FightEvent, FightRow, TacticEvent, TacticSpell, Target, event_id
from squadsense.records import UnitErasure
from squadsense.settings import Settings
from squadsense.stages.base import Effects, KeyFilter
from squadsense.stages.squads import Gone
from squadsense.store import battles as stored
from squadsense.store.connection import Store
from squadsense.store.matches import StoredSquad
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import CombatEvent, EndEvent, as_combat
from squadsense_models.fights.forecast import Forecaster
from squadsense_models.fights.tracker import Fight, FightTracker
from squadsense_models.tactics.classifier import TacticClassifier
from squadsense_models.tactics.labels import NONE, TACTICS
from squadsense_models.tactics.model import Battle, TacticModel, Transition
from squadsense_models.tactics.window import SILENT_S, sample_ticks
from squadsense_models.ticks import Indices, TickBatch

TacticInput = CombatEvent | EndEvent | Gone | UnitErasure


class TacticStep:
    """Run the tactics model and its alert rules, and store them with the formations stage's matches."""

    def __init__(self, settings: Settings) -> None:
        models = TacticClassifier.load(settings.tactics_model), Forecaster.load(settings.fights_model)
        self._model = TacticModel(*models, wait_for_combat=settings.tactics != "on")
        self._rules, self._fight_rules = settings.rules_of(TacticRule), settings.rules_of(FightRule)
        self.is_on, self.version = settings.tactics != "off", models[0].version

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
        model, samples = self._model, zip(causes.tolist(), sample_ticks(ticks), strict=True)
        for cause, event in sorted([*samples, *events], key=itemgetter(0)):
            if type(event) is tuple:
                model.add_tick(*event)
            elif type(event) is CombatEvent:
                model.add_combat(as_combat(event))
            elif type(event) is EndEvent:
                model.end(event.match_id, event.round)
            elif type(event) is Gone:
                model.remove_squad(event.squad, event.ts)
            elif type(event) is UnitErasure:
                covered = filter(event.covers, model.battles)
                effects.urgent.update(id_ for id_ in covered if model.battles[id_].erase(event.player_id))
            while model.news:
                battle, news = model.news.pop(0)
                if isinstance(news, Fight):
                    self._announce_fight(cause, battle, news, effects)
                else:
                    self._announce_tactic(cause, battle, news, effects)
        effects.counts.update({("skipped", reason): count for reason, count in model.skipped.items()})
        model.skipped.clear()

    def snapshot(self, match_ids: Collection[str], write: Transaction) -> None:
        for match_id in match_ids:
            stored.save_battle(write, match_id, self._model.battles.get(match_id))

    def view(self, match_id: str) -> stored.BattleView | None:
        return stored.view_of(self._model.battles.get(match_id))

    def restore(self, match_ids: Iterable[str], store: Store) -> None:
        self._model.battles |= stored.read_battles(store, list(match_ids) if self.is_on else [])

    def restore_members(self, match_id: str, squads: Iterable[StoredSquad]) -> None:
        """Version 0.1 stored no rosters with a battle, and without them its squads would seem to be gone."""
        battle = self._model.battles.get(match_id)
        if battle and battle.state.fights == FightTracker():
            members, since = {each.squad[1:]: each.unit_ids for each in squads}, battle.state.clock.second - SILENT_S
            battle.state.fights.members = {
                squad: ids for squad, ids in members.items() if ids and not battle.window.is_silent(squad, since)
            }

    def release(self, lost: KeyFilter) -> None:
        self._model.news.clear()  # any that is left belongs to a batch that failed
        for match_id in list(filter(lost, self._model.battles)):
            del self._model.battles[match_id]

    def _announce_tactic(self, cause: int, battle: Battle, transition: Transition, effects: Effects) -> None:
        (change, ended, is_round_over), match_id = transition, battle.match_id
        fields: dict[str, Any] = {"model_version": self.version} | {n: getattr(change, n) for n in change.__slots__}
        if (tactic := TACTICS[ended.tactic]) != NONE:
            spell: dict[str, Any] = fields | {
                **tactic._asdict(),
                "id": event_id("tactic", *change.squad, battle.round_in_ids, ended.since, *tactic),
                "start_ts": ended.since,
                "end_ts": change.ts,
                "confidence": round(ended.confidence_sum / ended.updates, 4),
                "against_team": ended.against and ended.against[0],
                "against_squad_id": ended.against and ended.against[1],
                "evidence": ended.evidence,
                "at": ended.at,
            }
            effects.record(match_id, TacticSpell(**{name: spell[name] for name in TacticSpell.__struct_fields__}))
        if not is_round_over:
            fields["id"] = event_id("tactic", *change.squad, battle.round_in_ids, change.ts, *change.tactic)
            fields["members"], fields["against"] = list(change.members), change.against and Target(*change.against)
            fields["confidence"] = round(change.confidence, 4)
            effects.emit(cause, match_id, [TacticEvent(**fields)])
        battle.alerts = battle.alerts or TacticAlerts()
        effects.emit(cause, match_id, battle.alerts.observe(self._rules, change, battle.round_in_ids))
        effects.units_named += [(match_id, unit_id) for unit_id in change.members]

    def _announce_fight(self, cause: int, battle: Battle, fight: Fight, effects: Effects) -> None:
        match_id = battle.match_id
        fight_id = event_id("fight", match_id, battle.round_in_ids, fight.pair, fight.opened)
        fields = msgspec.to_builtins(fight) | {
            "type": "fight",
            "id": event_id(fight_id, fight.phase),
            "fight_id": fight_id,
            "match_id": match_id,
            "round": battle.state.round,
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
