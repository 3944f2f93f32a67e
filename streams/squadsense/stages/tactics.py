"""The formations stage's last step, which sees whole matches: ticks and combat in, tactic events and alerts out."""

import logging
from collections.abc import Collection, Iterable
from operator import itemgetter

from squadsense.alerts import TacticAlerts
from squadsense.errors import UserError
from squadsense.events.history import TacticSpell
from squadsense.events.kinds import UnitErasure
from squadsense.events.outgoing import TacticEvent, Target, event_id
from squadsense.events.packing import PackedTick
from squadsense.rules import TacticRule
from squadsense.settings import Settings
from squadsense.stages.base import Effects, KeyFilter
from squadsense.store import battles as stored
from squadsense.store.battles import BattleView
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import CombatEvent, EndEvent, as_combat
from squadsense_models.formations import ModelError
from squadsense_models.tactics.classifier import TacticNetwork
from squadsense_models.tactics.labels import NONE, TACTICS
from squadsense_models.tactics.model import Change, TacticModel
from squadsense_models.tactics.window import Sample

log = logging.getLogger(__name__)

Seen = PackedTick | CombatEvent | EndEvent | UnitErasure


class TacticStep:
    """The stage puts in `inputs` each squad's first believed tick of each second, and all else that concerns it."""

    def __init__(self, settings: Settings) -> None:
        self.is_on = settings.tactics != "off"
        self.inputs: list[tuple[int, Seen]] = []
        self._model = TacticModel(load_recogniser(settings), always_on=settings.tactics == "on")
        self._rules = settings.rules_of(TacticRule)
        self._watches: dict[str, TacticAlerts] = {}

    @property
    def version(self) -> str:
        return self._model.recogniser.version

    def warm_up(self) -> None:
        if self.is_on:
            self._model.warm_up()

    def process(self, effects: Effects) -> None:
        """Take the `inputs`, in the order in which they came."""
        model, inputs, self.inputs = self._model, self.inputs, []
        for cause, seen in sorted(inputs, key=itemgetter(0)) if self.is_on else ():
            if type(seen) is PackedTick:
                outline = seen.outline
                sample = Sample.of(seen.ts, outline.unit_ids, seen.xz, seen.yaw, outline.vehicles)
                model.see(outline.squad, outline.round, sample, cause)
            elif type(seen) is CombatEvent:
                effects.counts["skipped", "unplaced_combat"] += not model.hear(as_combat(seen), cause)
            elif type(seen) is EndEvent:
                model.end(seen.match_id, seen.round, cause)
            elif type(seen) is UnitErasure:
                effects.urgent.update(model.erase(filter(seen.covers, model.battles), seen.player_id))
        if model.looks:
            for change in model.changes():
                self._announce(change, effects)
        for match_id in self._watches.keys() - model.battles.keys():
            del self._watches[match_id]

    def snapshot(self, match_ids: Collection[str], write: Transaction) -> None:
        for match_id in match_ids:
            stored.save_battle(write, match_id, self._model.battles.get(match_id), self._watches.get(match_id))

    def view(self, match_id: str) -> BattleView | None:
        battle = self._model.battles.get(match_id)
        return stored.view_of(battle, self._watches.get(match_id)) if battle and battle.is_awake else None

    def restore(self, match_ids: Iterable[str], store: Store) -> None:
        for match_id, battle, watch in stored.read_battles(store, list(match_ids) if self.is_on else []):
            self._model.battles[match_id] = battle
            self._watches |= {match_id: watch} if watch else {}

    def release(self, lost: KeyFilter) -> None:
        self.inputs, self._model.looks = [], []  # any that are left belong to a batch that failed
        for match_id in list(filter(lost, self._model.battles)):
            self._model.battles.pop(match_id, None)
            self._watches.pop(match_id, None)

    def _announce(self, change: Change, effects: Effects) -> None:
        match_id = change.squad.match_id
        if TACTICS[change.ended.tactic] != NONE:
            effects.record(match_id, _spell(change, self.version))
        watch = self._watches.setdefault(match_id, TacticAlerts())
        event = [] if change.is_over else [_event(change, self.version)]
        effects.emit(change.cause, match_id, [*event, *watch.observe(self._rules, change)])
        if change.is_over and not watch.firing:
            del self._watches[match_id]  # a new round has a clock of its own


def load_recogniser(settings: Settings) -> TacticNetwork:
    try:
        return TacticNetwork.load(settings.tactics_model, settings.device)
    except ModelError as error:
        raise UserError(str(error)) from error


def _event(change: Change, version: str) -> TacticEvent:
    match_id, team, squad_id = change.squad
    return TacticEvent(
        id=event_id("tactic", *change.squad, change.round, change.ts, *change.tactic),
        match_id=match_id,
        round=change.round,
        team=team,
        squad_id=squad_id,
        ts=change.ts,
        label=change.tactic.label,
        phase=change.tactic.phase,
        confidence=round(change.confidence, 4),
        previous=TACTICS[change.ended.tactic].label,
        against=Target(*change.against) if change.against else None,
        evidence=change.evidence,
        model_version=version,
    )


def _spell(change: Change, version: str) -> TacticSpell:
    (match_id, team, squad_id), held = change.squad, change.ended
    tactic, (against_team, against_squad_id) = TACTICS[held.tactic], held.against or (None, None)
    return TacticSpell(
        id=event_id("tactic", *change.squad, change.round, held.since, *tactic),
        match_id=match_id,
        round=change.round,
        team=team,
        squad_id=squad_id,
        label=tactic.label,
        start_ts=held.since,
        end_ts=change.ts,
        confidence=round(held.confidences / held.looks, 4),
        model_version=version,
        phase=tactic.phase,
        against_team=against_team,
        against_squad_id=against_squad_id,
        evidence=held.evidence,
    )
