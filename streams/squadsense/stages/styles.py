"""The stage that turns results into style events, and into alerts on players and styles. Its key is the player.

A worker holds only the catalogue and the players who await the next reassignment, so its memory does not grow with
the game. Each batch's players are read before it and stored with it. Any worker may reassign: if two do at once, one
write fails, and that worker reads its batch again.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, fields
from operator import attrgetter
from time import perf_counter, thread_time
from typing import Any

from squadsense.alerts import HotStreak, NewStyle, PlayerAlerts, StyleChanged, clear, fire
from squadsense.events import Fault, FaultCode, encode
from squadsense.events.outputs import AlertEvent, Erased, ResultRow, StyleEvent, event_id, style_event_id, to_json
from squadsense.records import Erasure
from squadsense.settings import Settings
from squadsense.stages.base import TIMER, Batch, Effects, KeyFilter, Options, Output, Repeat, Stage
from squadsense.store import players as stored
from squadsense.store.connection import Store
from squadsense.store.erasure import erased_at
from squadsense.store.players import Firing, pending_players, read_catalogue, read_players, save_players, swap_catalogue
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import EndEvent
from squadsense_models.styles import Assessment, Catalogue, MatchResult, Player, Skip, StyleModel
from squadsense_models.styles.config import read_won

_SURVEY_SLICE_S = 0.2  # of CPU, between batches
_SURVEY_REST = 10  # times as long as a survey took, before the next
_MIN_SURVEY_REST_S = 0.3
_fields_of = attrgetter(*(field.name for field in fields(Assessment)))  # a style event ends with the same, in order


class StyleStage(Stage):
    name = "styles"
    batch_records = 500  # the longer a batch, the likelier that another worker reassigns during it

    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        self._settings, self._keeps_history = settings, options.keeps_history
        self.model = options.styles or StyleModel(settings.styles)
        self._player_rules = settings.rules_of(StyleChanged) | settings.rules_of(HotStreak)
        self._birth_rules = settings.rules_of(NewStyle)
        self._alert_states: dict[str, PlayerAlerts] = {}
        self._firing: dict[str, Firing] = {}
        self._erased_at: dict[str, float] = {}

        # What Redis has, and what the next snapshot must write besides the players.
        self._stored_tag, self._stored_revision = b"", self.model.catalogue.revision
        self._to_erase: dict[str, float] = {}
        self._firing_changed: set[str] = set()

        # One worker surveys all the players, in the time that its own results leave.
        self._surveyor: stored.ModelReader | None = None
        self._survey: Iterator[None] | None = None
        self._survey_due, self._survey_s, self._is_behind = 0.0, 0.0, False

    def warm_up(self) -> None:
        StyleModel.warm_up()

    def process(self, batch: Batch) -> Effects:
        effects, self._is_behind = Effects(), len(batch.inputs) >= self.batch_records
        run: dict[int, MatchResult] = {}
        for cause, event in enumerate(batch.inputs):
            if isinstance(event, MatchResult):
                # A result that was passed on from the wrong partition may land behind an erasure that came after it.
                if batch.first_arrived.get(cause, math.inf) <= self._erased_at.get(event.player_id, 0):
                    effects.counts["skipped", "erased"] += 1
                else:
                    run[cause] = event
            elif isinstance(event, Erasure):
                self._learn(run, batch.now, effects)
                self._erase(cause, event, effects)
            elif isinstance(event, EndEvent) and event.round is None:
                self._learn(run, batch.now, effects)
                for firing in [firing for firing in self._firing.values() if firing.match_id == event.match_id]:
                    effects.emit(cause, firing.player_id, self._clear_alerts(firing.player_id))
        self._learn(run, batch.now, effects)
        return effects

    def timer(self, watermark: float) -> Effects:
        effects, since = Effects(), watermark - self._settings.idle_s
        for firing in [firing for firing in self._firing.values() if firing.raised_at < since]:
            effects.emit(TIMER, firing.player_id, self._clear_alerts(firing.player_id))
        return effects

    def snapshot(self, keys: Collection[str], write: Transaction) -> None:
        model = self.model
        for player_id, arrived in self._to_erase.items():
            stored.erase(write, player_id, arrived)
        if model.catalogue.revision != self._stored_revision:
            self._stored_tag = swap_catalogue(write, model.catalogue, self._stored_tag)
            self._stored_revision = model.catalogue.revision
            keys = list(model.players)  # a reassignment changes all who awaited it
        changed = {id_: model.players[id_] for id_ in keys if id_ in model.players}
        save_players(write, changed, model.pending, self._to_erase)
        for player_id, alert_state in self._alert_states.items():
            stored.save_alert_state(write, player_id, alert_state)
        for player_id in self._firing_changed:
            stored.save_firing(write, player_id, self._firing.get(player_id))

        for player_id in model.players.keys() - model.pending:
            del model.players[player_id]
        self._alert_states, self._to_erase, self._firing_changed = {}, {}, set()

    def show(self, write: Transaction, now: float) -> None:
        """Carry the survey of all players a little further."""
        is_behind, self._is_behind = self._is_behind, False
        if not self._surveyor or is_behind or now < self._survey_due:
            return
        survey, started = self._survey or stored.survey_players(write.store, self._surveyor), thread_time()
        self._survey = None  # one that fails cannot be carried on
        is_done = all(thread_time() - started < _SURVEY_SLICE_S for _ in survey)
        self._survey_s += thread_time() - started
        if is_done:
            self._survey_due, self._survey_s = now + max(_SURVEY_REST * self._survey_s, _MIN_SURVEY_REST_S), 0.0
        else:
            self._survey = survey

    def restore(self, gained: KeyFilter, store: Store, now: float) -> None:
        pending, _ = read_players(store, list(filter(gained, pending_players(store))), set_damaged_aside=True)
        self._adopt_catalogue(store, self.model.players | pending)
        self._firing |= {firing.player_id: firing for firing in stored.read_firing(store) if gained(firing.player_id)}
        if gained(""):  # any key would do, since just one worker has it
            self._surveyor = stored.ModelReader(store, self._settings.styles)
            # Every lost race for the catalogue ends here, so a survey that began again each time might never end.
            self._survey = self._survey or stored.survey_players(store, self._surveyor, afresh=True)

    def release(self, lost: KeyFilter) -> None:
        kept = {id_: player for id_, player in self.model.players.items() if not lost(id_)}
        self.model = StyleModel(self._settings.styles, self.model.catalogue, kept)
        self._firing = {id_: firing for id_, firing in self._firing.items() if not lost(id_)}
        if lost(""):
            self._surveyor = None
        self._alert_states, self._to_erase, self._firing_changed = {}, {}, set()

    def prefetch(self, batch: Batch, store: Store) -> None:
        """Bring the batch's players into memory, and the catalogue too if another worker has changed it."""
        named = {n: event.player_id for n, event in enumerate(batch.inputs) if isinstance(event, MatchResult | Erasure)}
        player_ids = set(named.values())
        players, tag = read_players(store, player_ids - self.model.players.keys(), set_damaged_aside=True)
        if tag != self._stored_tag:
            self._adopt_catalogue(store, self.model.players)
        self.model.players.update(players)
        self._alert_states = stored.read_alert_states(store, player_ids)
        self._erased_at = erased_at(store, {named[n] for n in batch.first_arrived if n in named})

    def health(self) -> dict[str, Any]:
        return asdict(self.model.health())

    def _adopt_catalogue(self, store: Store, pending: dict[str, Player]) -> None:
        """Carry on with these players from the catalogue that is in Redis now."""
        catalogue, self._stored_tag = read_catalogue(store)
        self.model = StyleModel(self._settings.styles, catalogue, pending)
        self._stored_revision = self.model.catalogue.revision

    def _learn(self, run: dict[int, MatchResult], now: float, effects: Effects) -> None:
        """Put a run of results through the model, and empty it."""
        model, results = self.model, list(run.values())
        effects.counts["in", "result"] += len(results)
        before, started = model.catalogue, perf_counter()
        for cause, result, assessment in zip(run, results, model.learn_each(results), strict=True):
            births = []
            if model.catalogue.reassignments != before.reassignments:
                effects.timings.append(("reassignment", perf_counter() - started))
                births, before = self._birth_alerts(before, result.ts), model.catalogue
            if isinstance(assessment, Skip):
                self._handle_skip(cause, result, assessment, effects)
            else:
                event = _style_event(result, assessment, model.players[result.player_id])
                if self._keeps_history:
                    effects.record(result.player_id, _result_row(result, event))
                effects.emit(cause, result.player_id, [event, *self._update_alerts(event, births, now)])
            started = perf_counter()
        run.clear()

    def _handle_skip(self, cause: int, result: MatchResult, skip: Skip, effects: Effects) -> None:
        effects.urgent.add(result.player_id)  # so that they leave memory again
        if skip is Skip.NO_OUTCOME:
            outcome = self._settings.styles.outcome
            reason = f"{outcome} is missing or not a number; the setting styles.outcome asks for it."
            fault = Fault(reason, outcome, FaultCode.MISSING, encode(result))
            effects.outputs.append(Output(cause, result.player_id, fault))
            return
        effects.counts["skipped", skip.name.lower()] += 1
        if skip is Skip.REPEAT:
            repeat = Repeat(result.match_id, style_event_id(result.match_id, result.player_id))
            effects.outputs.append(Output(cause, result.player_id, repeat))
        elif self._keeps_history:
            effects.record(result.player_id, _result_row(result, None))

    def _update_alerts(self, event: StyleEvent, births: list[AlertEvent], now: float) -> list[AlertEvent]:
        """Clear the alerts on the player's last match, and fire those on this one."""
        player_id = event.player_id
        alert_state = self._alert_states.get(player_id) or self._alert_states.setdefault(player_id, PlayerAlerts())
        cleared = self._clear_alerts(player_id) if player_id in self._firing else []
        if fired := alert_state.observe(self._player_rules, event, self.model) + births:
            self._firing[player_id] = Firing(player_id, event.match_id, now, fired)
            self._firing_changed.add(player_id)
        return cleared + fired

    def _clear_alerts(self, player_id: str) -> list[AlertEvent]:
        """Clear the alerts that a player's latest result raised, now that its match is over."""
        self._firing_changed.add(player_id)
        return [clear(alert, alert.ts) for alert in self._firing.pop(player_id).alerts]

    def _birth_alerts(self, before: Catalogue, ts: float) -> list[AlertEvent]:
        """Return an alert for each style that the last reassignment gave birth to."""
        catalogue = self.model.catalogue
        return [
            fire(name, rule, {"style_id": style_id}, ts, f"A new style appeared: {catalogue.names[style_id]}.")
            for style_id in catalogue.keys.ids
            if style_id not in before.keys.ids
            for name, rule in self._birth_rules.items()
        ]

    def _erase(self, cause: int, erasure: Erasure, effects: Effects) -> None:
        player_id = erasure.player_id
        self.model.forget(player_id)
        self._alert_states.pop(player_id, None)
        self._to_erase[player_id] = self._erased_at[player_id] = erasure.arrived
        if player_id in self._firing:  # an alert that names the player is dropped, since clearing it would name them
            effects.emit(cause, player_id, [a for a in self._clear_alerts(player_id) if "player_id" not in a.subject])
        effects.urgent.add(player_id)
        effects.record(player_id, Erased(player_id))
        effects.counts["in", "erasure"] += 1


def _style_event(result: MatchResult, assessment: Assessment, player: Player) -> StyleEvent:
    id_ = style_event_id(result.match_id, result.player_id)
    if player.times_played(result.match_id) > 1:  # another match under the same id
        id_ = event_id(id_, result.ts)
    return StyleEvent(id_, result.match_id, result.player_id, result.ts, *_fields_of(assessment))


def _result_row(result: MatchResult, event: StyleEvent | None) -> ResultRow:
    team = result.extras.get("team")
    row = ResultRow(
        id=event.id if event else style_event_id(result.match_id, result.player_id),
        match_id=result.match_id,
        player_id=result.player_id,
        ts=result.ts,
        score=result.score,
        rank=result.rank,
        roles=result.roles,
        mode=result.mode,
        map=result.map,
        duration_s=result.duration_s,
        team=f"{team:.15g}" if isinstance(team, float) else team,
        won=read_won(result),
        name=result.name,
        extras=to_json(result.extras).decode(),
    )
    if event:
        row.style_id, row.style_name = event.style_id, event.style_name
        row.archetype_id, row.archetype_name = event.archetype_id, event.archetype_name
        row.expected_log_score, row.surprise = event.expected_log_score, event.surprise
    return row
