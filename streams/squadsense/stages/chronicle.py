"""The rows that the stages give the archive."""

from squadsense.events.history import FormationSpell, MatchRow, Round
from squadsense.events.outgoing import event_id
from squadsense.store.matches import LiveMatch, LiveSquad


def close_spell(match: LiveMatch, live: LiveSquad, end_ts: float, version: str) -> FormationSpell:
    """The squad's present spell, which also goes into its match's summary."""
    (match_id, team, squad_id), watch, summary = live.squad, live.watch, match.summary
    span = summary.rounds.setdefault(live.round or "", Round(live.round, watch.since, end_ts))
    span.start_ts, span.end_ts = min(span.start_ts, watch.since), max(span.end_ts, end_ts)
    summary.teams |= {team} if team else set()
    summary.mirrored |= live.mirrored
    confidence = live.confidences / live.ticks if live.ticks else live.confidence
    live.confidences, live.ticks = 0.0, 0
    return FormationSpell(
        id=event_id("formation", *live.squad, watch.since, watch.label, *filter(None, [live.round])),
        match_id=match_id,
        round=live.round,
        team=team,
        squad_id=squad_id,
        label=watch.label,
        start_ts=watch.since,
        end_ts=end_ts,
        confidence=round(confidence, 4),
        model_version=version,
        members=live.unit_ids,
    )


def match_row(match_id: str, match: LiveMatch, now: float, *, ended: bool, winner: str | None = None) -> MatchRow:
    summary = match.summary
    rounds, teams = list(summary.rounds.values()), sorted(summary.teams)
    return MatchRow(match_id, match_id, match.began, now, ended, winner, teams, rounds, summary.mirrored)
