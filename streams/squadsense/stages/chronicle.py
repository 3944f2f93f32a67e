"""The rows that the stages give the archive."""

from squadsense.events.history import FormationSpell, MatchRow, ResultRow, Round
from squadsense.events.outgoing import StyleEvent, event_id, style_event_id, to_json
from squadsense.store.squads import LiveMatch, LiveSquad
from squadsense_models.styles import MatchResult

_WON = dict.fromkeys(["win", "won", "victory", "w", "t", "yes", "y"], True) | dict.fromkeys(
    ["loss", "lose", "lost", "defeat", "l", "f", "no", "n"], False
)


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


def result_row(result: MatchResult, event: StyleEvent | None) -> ResultRow:
    team, won = result.extras.get("team"), result.extras.get("won")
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
        won=None if won is None else _WON.get(won.lower()) if isinstance(won, str) else won > 0,
        extras=to_json(result.extras).decode(),
    )
    if event:
        row.style_id, row.style_name = event.style_id, event.style_name
        row.archetype_id, row.archetype_name = event.archetype_id, event.archetype_name
        row.expected_log_score, row.surprise = event.expected_log_score, event.surprise
    return row
