"""Match results in, style events and alerts on players and styles out."""

from collections.abc import Sequence
from time import perf_counter

from squadsense.alerts.lifecycle import clear, fire
from squadsense.alerts.players import PlayerWatch
from squadsense.alerts.rules import HotStreak, NewStyle, StyleChanged
from squadsense.events import Fault, FaultCode, encode
from squadsense.events.outgoing import AlertEvent, Outgoing, StyleEvent, style_event_id
from squadsense.monitoring import metrics
from squadsense.settings import Settings
from squadsense_models.styles import Assessment, Catalogue, Skip, StyleModel
from squadsense_models.styles.result import MatchResult

Outcome = list[Outgoing] | Skip | Fault


class StyleStep:
    def __init__(self, settings: Settings, model: StyleModel) -> None:
        self.model = model
        self.watches: dict[str, PlayerWatch] = {}
        self.firing: dict[str, dict[str, list[AlertEvent]]] = {}  # by the match and player whose result raised them
        self._outcome = settings.styles.outcome
        self._player_rules: dict[str, StyleChanged | HotStreak] = {
            **settings.rules_of(StyleChanged),
            **settings.rules_of(HotStreak),
        }
        self._birth_rules = settings.rules_of(NewStyle)

    def run(self, results: Sequence[MatchResult]) -> list[Outcome]:
        """For each result: its events, the style event first, or the reason why it has none."""
        outcomes: list[Outcome] = []
        before, started = self.model.catalogue, perf_counter()
        for result, assessment in zip(results, self.model.learning(results), strict=True):
            births = []
            if self.model.catalogue is not before:
                if self.model.catalogue.reassignments != before.reassignments:
                    metrics.REASSIGNMENT.observe(perf_counter() - started)
                    births = self._births(before, result.ts)
                before = self.model.catalogue
            outcomes.append(self._follow(result, assessment, births))
            started = perf_counter()
        return outcomes

    def settle(self, match_id: str, player_id: str) -> list[AlertEvent]:
        """Clear the alerts that a player's result raised, now that its match is over."""
        players = self.firing.get(match_id)
        if players is None:
            return []
        alerts = players.pop(player_id, [])
        if not players:
            del self.firing[match_id]
        return [clear(alert, alert.ts) for alert in alerts]

    def _follow(self, result: MatchResult, assessment: Assessment | Skip, births: list[AlertEvent]) -> Outcome:
        if isinstance(assessment, Skip):
            if assessment is not Skip.NO_OUTCOME:
                return assessment
            reason = f"{self._outcome} is missing or not a number; the setting styles.outcome asks for it."
            return Fault(reason, self._outcome, FaultCode.MISSING, encode(result))

        event = _event(result, assessment)
        watch = self.watches.get(result.player_id) or self.watches.setdefault(result.player_id, PlayerWatch())
        cleared = self.settle(watch.match_id, result.player_id) if watch.match_id in self.firing else ()
        fired = watch.observe(self._player_rules, event, self.model) + births
        if fired:
            self.firing.setdefault(result.match_id, {})[result.player_id] = fired
        return [event, *cleared, *fired]

    def _births(self, before: Catalogue, ts: float) -> list[AlertEvent]:
        if self.model.catalogue.ids == before.ids:
            return []
        return [
            fire(name, rule, {"style_id": style.style_id}, ts, f"A new style appeared: {style.name}.")
            for style in self.model.styles()
            if style.style_id not in before.ids
            for name, rule in self._birth_rules.items()
        ]


def _event(result: MatchResult, assessment: Assessment) -> StyleEvent:
    return StyleEvent(
        style_event_id(result.match_id, result.player_id),
        result.match_id,
        result.player_id,
        result.ts,
        assessment.style_id,
        assessment.style_name,
        assessment.probability,
        assessment.memberships,
        assessment.sticky,
        assessment.hybrid,
        assessment.expected_log_score,
        assessment.surprise,
        assessment.model_version,
    )
