"""The formations job: runs the step on ticks, keeps live squads in Redis and forgets those that stop."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from operator import attrgetter
from typing import cast

from squadsense.agents.batch import Arrival, Batch, Item
from squadsense.agents.decoding import MatchEnd
from squadsense.agents.roster import Roster
from squadsense.broker.topics import MATCH_END, RECORDING, Record, Topics
from squadsense.monitoring import metrics
from squadsense.settings import Settings
from squadsense.steps.formations import FormationStep, load_ensemble
from squadsense.store import squads as stored
from squadsense.store.connection import Store
from squadsense_models.formations import FormationModel, Squad, Tick, simulate_match

FRESH_S = 1.0
HEALTH_SAMPLE = 1000  # squads; going through many more each second would hold up the ticks


class FormationsJob:
    name = "formations"

    def __init__(self, store: Store, settings: Settings) -> None:
        self.topic = Topics.under(settings.prefix).ticks
        self._store = store
        self._settings = settings
        self._ensemble = load_ensemble(settings)
        self._shed_at = -math.inf
        # The first ticks compile the rasteriser, and live ones would go stale meanwhile.
        FormationModel(self._ensemble).observe_many(
            list(simulate_match("", squads=1, units=5, seconds=2, hz=10, seed=0))
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._step = FormationStep(self._settings, self._ensemble)
        self._roster = Roster(self._settings)

    def load(self, owns: Callable[[str], bool], now: float) -> None:
        self._start_afresh()
        for live in stored.read_squads(self._store, list(filter(owns, stored.live_matches(self._store)))):
            self._step.restore(live)
            self._roster.hear(live.tick.squad, now)

    def too_old(self, record: Record, now: float) -> bool:
        """A backlog is worked through if it is short. Once it is not, only fresh ticks count until the rush is over."""
        patience_s = self._settings.shed_after_s
        allowed_s = min(FRESH_S, patience_s) if now - self._shed_at < patience_s else patience_s
        if now - record.arrived <= allowed_s or record.kind in (RECORDING, MATCH_END):
            return False
        self._shed_at = now
        return True

    def run(self, items: Sequence[Item], batch: Batch) -> None:
        for kind, run in groupby(items, type):
            if kind is Arrival:
                self._label(cast(list[Arrival], list(run)), batch)
            elif kind is MatchEnd:
                for (match_id,) in cast(list[MatchEnd], run):
                    self._forget(self._roster.end(match_id), batch)
        self._forget(self._roster.expire(batch.now), batch)

    def health(self) -> dict[str, float | str]:
        squads = self._step.squads
        sample = islice(squads.values(), 0, None, len(squads) // HEALTH_SAMPLE + 1)
        readings = [(live.watch.label, live.confidence) for live in sample]
        about = {"device": self._ensemble.device, "model_version": self._ensemble.version}
        return {**about, **metrics.formations_health(self._ensemble.labels, len(squads), readings)}

    def _label(self, arrivals: list[Arrival], batch: Batch) -> None:
        ticks = [cast(Tick, arrival.event) for arrival in arrivals if self._admit(arrival, batch)]
        batch.counts["in", "tick"] += len(ticks)
        late, restarts = self._step.late, self._step.restarts
        with metrics.INFERENCE.time():
            outputs = self._step.run(ticks)
        batch.counts["skipped", "late"] += self._step.late - late
        metrics.RESTARTS.inc(self._step.restarts - restarts)
        for tick, events in zip(ticks, outputs, strict=True):
            for event in events:
                batch.emit(tick.squad.match_id, event)
        heard = dict.fromkeys([tick.squad for tick in ticks])
        for match_id, squads in groupby(heard, attrgetter("match_id")):
            stored.save_squads(batch.write, match_id, map(self._step.snapshot, squads))

    def _admit(self, arrival: Arrival, batch: Batch) -> bool:
        squad = cast(Tick, arrival.event).squad
        if not self._roster.has_room_for(squad):
            batch.reject(self._settings.limits.too_many_squads(arrival.event), arrival.record, arrival.place)
            return False
        if squad.match_id not in self._roster.matches:
            stored.open_match(batch.write, squad.match_id, batch.now)
        self._roster.hear(squad, batch.now)
        return True

    def _forget(self, squads: list[Squad], batch: Batch) -> None:
        for squad in squads:
            for alert in self._step.forget(squad):
                batch.emit(squad.match_id, alert)
            stored.drop_squad(batch.write, squad)
            if squad.match_id not in self._roster.matches:
                stored.close_match(batch.write, squad.match_id)
