"""The beginnings and ends of live squads, rounds and matches, and what each leaves for the archive."""

from collections.abc import Iterable

from squadsense.alerts import SquadAlerts
from squadsense.events.packing import PackedTick
from squadsense.stages.base import Effects
from squadsense.stages.chronicle import close_spell, match_row
from squadsense.store.matches import LiveMatch, LiveSquad
from squadsense_models.events.schema import EndEvent
from squadsense_models.formations import FormationModel, Squad


class Lifetimes:
    def __init__(self, model: FormationModel, model_version: str) -> None:
        self.matches: dict[str, LiveMatch] = {}
        self.squads: dict[Squad, LiveSquad] = {}
        """Those of every match, since each tick looks its own up."""
        self._model, self._version = model, model_version

    def hear(self, match_id: str, now: float, effects: Effects) -> None:
        """Keep a match alive by something other than a squad's tick."""
        match = self.matches.get(match_id) or self.matches.setdefault(match_id, LiveMatch(began=now, heard=now))
        match.heard = now
        effects.changed.add(match_id)

    def ended_by(self, tick: PackedTick) -> list[LiveSquad] | None:
        """The squads whose round is over, now that this tick has come. None if it is the tick's own that is over."""
        squad, round_ = tick.outline.squad, tick.outline.round
        match, live = self.matches.get(squad.match_id), self.squads.get(squad)
        if match is None or round_ is None:
            return []
        if match.rounds.is_over(round_, squad[1:]):
            return None
        return list(match.squads.values()) if match.rounds.is_new(round_) else [live] if live else []

    def begin(self, tick: PackedTick, now: float) -> LiveSquad:
        squad, round_ = tick.outline.squad, tick.outline.round
        match = self.matches.setdefault(squad.match_id, LiveMatch(began=now, heard=now))
        live = LiveSquad(squad, round_, tick.ts, tick.outline.unit_ids, tick.xz, 0.0, SquadAlerts("", tick.ts), now)
        self.squads[squad] = match.squads[squad[1:]] = live
        if round_ is not None:
            match.rounds.enter(round_, squad[1:])
        return live

    def adopt(self, match_id: str, match: LiveMatch) -> None:
        self.matches[match_id] = match
        self.squads |= {live.squad: live for live in match.squads.values()}

    def release(self, match_id: str) -> None:
        """With no output."""
        for live in self.matches.pop(match_id).squads.values():
            self._model.forget(live.squad)
            del self.squads[live.squad]

    def close_spell(self, live: LiveSquad, end_ts: float, effects: Effects) -> None:
        if live.watch.label:
            match_id = live.squad.match_id
            effects.record(match_id, close_spell(self.matches[match_id], live, end_ts, self._version))

    def forget(self, cause: int, live: LiveSquad, effects: Effects) -> None:
        """Drop a squad, and clear its alerts."""
        match_id = live.squad.match_id
        self.close_spell(live, live.ts, effects)
        self.matches[match_id].remove(live)
        self._model.forget(live.squad)
        del self.squads[live.squad]
        effects.emit(cause, match_id, live.clear_alerts())
        effects.urgent.add(match_id)

    def end_round(self, cause: int, squads: Iterable[LiveSquad], effects: Effects) -> None:
        for live in squads:
            if live.round is not None:
                self.matches[live.squad.match_id].rounds.leave(live.round, live.squad[1:])
            self.forget(cause, live, effects)

    def end(self, cause: int, end: EndEvent, now: float, effects: Effects) -> None:
        if match := self.matches.get(end.match_id):
            squads = sorted(match.squads.values(), key=lambda live: str(live.squad))
            self.end_round(cause, [s for s in squads if end.round is None or s.round in (None, end.round)], effects)
            effects.urgent.add(end.match_id)
            if end.round in match.summary.rounds:
                match.summary.rounds[end.round].winner = end.winner
        if end.round is None:
            self.close_match(end.match_id, now, effects, ended=True, winner=end.winner)

    def close_match(
        self, match_id: str, now: float, effects: Effects, *, ended: bool = False, winner: str | None = None
    ) -> None:
        """A winner is worth keeping even for a match that had no ticks, or had gone idle."""
        if match := self.matches.pop(match_id, None):
            effects.urgent.add(match_id)
        if winner or (match and match.summary.rounds):
            effects.record(match_id, match_row(match_id, match or LiveMatch(now, now), now, ended=ended, winner=winner))

    def erase(self, match_id: str, unit_id: str) -> bool:
        """Take a unit out of a match's squads. Returns whether it was there."""
        match = self.matches[match_id]
        found = unit_id in match.named
        match.named.discard(unit_id)
        for live in match.squads.values():
            found |= live.strays is not None and live.strays.erase(unit_id)
            if unit_id in live.unit_ids:
                self._model.remove_member(live.squad, live.remove(unit_id))
                found = True
        return found
