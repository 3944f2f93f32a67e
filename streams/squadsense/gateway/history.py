"""The routes on past matches, which read the archive. A gateway that has none never loads Arrow for them."""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, cast

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, FiniteFloat, NonNegativeInt

from squadsense import archive
from squadsense.errors import Unavailable, UserError
from squadsense.events.outputs import FightEvent, to_json
from squadsense.gateway.errors import AS_IN_EVENTS, Id, error_responses
from squadsense.gateway.ingest import formation_labels
from squadsense.gateway.pages import review_page
from squadsense.settings import Settings
from squadsense_models.tactics.labels import LABELS

Cells = dict[str, Any]
MatchId = Annotated[str, AS_IN_EVENTS]

LONGEST_WINDOW_S, LEAST_CONFIDENT = 120, 20


class RoundView(BaseModel):
    round: str | None
    start_ts: float
    end_ts: float
    winner: str | None


class PastMatchSummary(BaseModel):
    """`began_at` and `ended_at` are by the workers' clock. `ended` is false for a match that only went idle."""

    match_id: str
    began_at: datetime
    ended_at: datetime
    start_ts: float | None
    end_ts: float | None
    ended: bool
    winner: str | None
    teams: list[str]
    rounds: list[RoundView]
    mirrored: bool


class Stretch(BaseModel):
    round: str | None
    team: str | None
    squad_id: str
    label: str
    start_ts: float
    end_ts: float


class FormationSpellView(Stretch):
    confidence: float
    members: list[str]


class TacticSpellView(Stretch):
    confidence: float
    phase: str | None
    against_team: str | None
    against_squad_id: str | None
    evidence: dict[str, float]


class MarkView(Stretch):
    id: str
    kind: Literal["formation", "tactic"]
    marked_at: datetime


class KillView(BaseModel):
    round: str | None
    ts: float
    attacker: str | None
    victim: str | None


class PastMatchView(PastMatchSummary):
    formations: list[FormationSpellView]
    tactics: list[TacticSpellView]
    kills: list[KillView]
    marks: list[MarkView]


class Score(BaseModel):
    """`kills` leaves out `team_kills`. Each counts for the squad that the player was in at that moment."""

    team: str | None
    kills: int
    deaths: int
    team_kills: int


class TeamScore(Score):
    players: int


class SquadScore(TeamScore):
    squad_id: str


class PlayerScore(Score):
    """`team` and `squad_id` are where they spent longest. `in_slot` is a share of their time under orders."""

    id: str
    name: str | None
    ai: bool
    squad_id: str | None
    in_slot: float | None
    longest_m: float | None
    weapon: str | None


class ReviewView(PastMatchSummary):
    """`openings` has each side's formation and tactic as a fight began, and `strength` each team's units in play."""

    map: str | None
    teams: list[TeamScore]  # type: ignore[assignment]
    squads: list[SquadScore]
    players: list[PlayerScore]
    fights: list[FightEvent]
    openings: list[Cells]
    kills: list[Cells]
    strength: list[Cells]


class PastMatchesView(BaseModel):
    """The latest to have ended first."""

    matches: list[PastMatchSummary]


class Mark(BaseModel):
    """The right formation or tactic for a stretch of a squad's time. Where two overlap, the later stands."""

    match_id: Id
    round: Id | None = None
    team: Id | None = None
    squad_id: Id
    kind: Literal["formation", "tactic"]
    label: str
    start_ts: FiniteFloat
    end_ts: FiniteFloat


async def _settings(request: Request) -> Settings:
    return cast(Settings, request.app.state.settings)


AppSettings = Annotated[Settings, Depends(_settings)]


@cache
def _open_archive(location: str | None) -> "archive.storage.Archive":
    if location is None:
        raise HTTPException(404, "This gateway has no archive. Start it with --archive DIR_OR_URL.")
    try:
        return archive.storage.Archive(location)
    except archive.storage.NotArchived as error:
        raise HTTPException(404, str(error)) from error
    except UserError as error:
        raise Unavailable(str(error)) from error


def _open_match(settings: Settings, match_id: str) -> "archive.reader.ArchivedMatch":
    try:
        return archive.reader.ArchivedMatch(_open_archive(settings.archive), match_id)
    except archive.storage.NotArchived as error:
        raise HTTPException(404, str(error)) from error


reading = APIRouter(responses=error_responses(401, 403, 404, 422, 503), tags=["history"])
marking = APIRouter(responses=reading.responses, tags=["history"])
for_dashboard = APIRouter(prefix="/dashboard", include_in_schema=False)
"""These take a match's id in the query, since a browser would tidy one called `..` out of a path."""


@reading.get("/v1/history/matches", response_model=PastMatchesView)
def past_matches(
    settings: AppSettings,
    search: Annotated[str, Query(max_length=1000, description="Part of a match's id, or of a team's.")] = "",
    before: Annotated[datetime | None, Query(description="Only those whose ended_at is earlier.")] = None,
    after_id: Annotated[
        str | None, Query(max_length=1000, description="Also those that ended at `before` and have a later id.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Cells:
    """The matches in the archive."""
    files, before = _open_archive(settings.archive), before and before.replace(tzinfo=before.tzinfo or UTC)
    return {"matches": archive.reader.list_matches(files, limit, search, before, after_id)}


@for_dashboard.get("/review", response_model=ReviewView)
@reading.get("/v1/history/matches/{match_id:path}/review", response_model=ReviewView)
def review(settings: AppSettings, match_id: MatchId) -> Cells:
    """One match's scores by team, squad and player, its kills and fights, and each side's strength over time."""
    return archive.review.review_match(_open_match(settings, match_id))


@for_dashboard.get("/past", response_model=PastMatchView)
@reading.get("/v1/history/matches/{match_id:path}", response_model=PastMatchView)
def past_match(settings: AppSettings, match_id: MatchId) -> Cells:
    """One match's summary, its spells of formations and tactics, its kills, and any marks."""
    match = _open_match(settings, match_id)
    return match.summary | archive.review.spells_and_marks(match) | {"kills": archive.review.list_kills(match)}


@for_dashboard.get("/review.html")
def review_file(settings: AppSettings, match_id: str) -> Response:
    page = review_page(_open_match(settings, match_id), settings.maps)
    return HTMLResponse(page, headers={"Content-Disposition": "attachment"})


@for_dashboard.get("/window")
def window(
    settings: AppSettings, match_id: str, round: NonNegativeInt, start: FiniteFloat, end: FiniteFloat
) -> Response:
    match = _open_match(settings, match_id)
    if round >= len(rounds := match.summary["rounds"]):
        raise HTTPException(404, "The match has no such round.")
    tracks = archive.review.pack_window(match, rounds[round]["round"], start, min(end, start + LONGEST_WINDOW_S))
    return Response(to_json(tracks), media_type="application/json")


@for_dashboard.get("/doubts")
def least_sure_spells(settings: AppSettings) -> Cells:
    return {"spells": archive.reader.least_confident_spells(_open_archive(settings.archive), LEAST_CONFIDENT)}


@for_dashboard.get("/labels")
def labels(settings: AppSettings) -> dict[str, list[str]]:
    return {"formation": [*formation_labels(settings.model), "none"], "tactic": list(LABELS)}


@marking.post("/v1/history/marks", responses=error_responses(400, 408, 413))
def mark(settings: AppSettings, mark: Mark) -> MarkView:
    """Correct a label, for `adapt` and `evaluate`. The spells themselves stay as they were announced."""
    if mark.end_ts <= mark.start_ts:
        raise HTTPException(422, "end_ts must be after start_ts")
    if mark.label not in (known := labels(settings)[mark.kind]):
        raise HTTPException(422, f"label: a {mark.kind} is one of {', '.join(known)}")
    if not (kept := _open_match(settings, mark.match_id).add_mark(mark.model_dump())):
        raise HTTPException(422, "The match has no such squad at that time. Check round, team and squad_id.")
    return MarkView.model_validate(kept)


@marking.delete("/v1/history/marks/{mark_id}", status_code=204)
def take_back_mark(settings: AppSettings, mark_id: str) -> None:
    """Take a correction back."""
    if not archive.reader.remove_mark(_open_archive(settings.archive), mark_id):
        raise HTTPException(404, "There is no such mark.")
