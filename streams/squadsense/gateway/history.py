"""The routes on past matches, which read the archive."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, ConfigDict, model_validator

from squadsense.dashboard.past import Past
from squadsense.events.outgoing import event_id
from squadsense.gateway.access import Access
from squadsense.gateway.ids import AS_IN_EVENTS, Id
from squadsense.gateway.refusals import refusals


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


class PastMatchesView(BaseModel):
    """The latest to have ended first."""

    matches: list[PastMatchSummary]


class Mark(BaseModel):
    """The right formation or tactic for a stretch of a squad's time. Where two overlap, the later stands."""

    model_config = ConfigDict(allow_inf_nan=False)

    match_id: Id
    round: Id | None = None
    team: Id | None = None
    squad_id: Id
    kind: Literal["formation", "tactic"]
    label: str
    start_ts: float
    end_ts: float

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.end_ts <= self.start_ts:
            raise ValueError("end_ts must be after start_ts")
        return self


def history_routes(past: Past, access: Access) -> APIRouter:
    router, may_read = APIRouter(responses=refusals(401, 403, 404, 422, 503), tags=["history"]), access.needs("read")

    @router.get("/v1/history/matches", dependencies=[may_read])
    def past_matches(
        search: Annotated[str, Query(max_length=1000, description="Part of a match's id, or of a team's.")] = "",
        before: Annotated[datetime | None, Query(description="Only those whose ended_at is earlier.")] = None,
        after_id: Annotated[
            str | None, Query(max_length=1000, description="Also those that ended at `before` and have a later id.")
        ] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> PastMatchesView:
        """The matches in the archive."""
        before = before and before.replace(tzinfo=before.tzinfo or UTC)
        return PastMatchesView.model_validate({"matches": past.matches(limit, search, before, after_id)})

    @router.get("/dashboard/past", dependencies=[may_read], include_in_schema=False)
    def past_match_by_query(match_id: str) -> PastMatchView:
        return past_match(match_id)

    @router.get("/v1/history/matches/{match_id:path}", dependencies=[may_read])
    def past_match(match_id: Annotated[str, Path(min_length=1), AS_IN_EVENTS]) -> PastMatchView:
        """One match's summary, its spells of formations and tactics, its kills, and any marks."""
        return PastMatchView.model_validate(past.whole(match_id))

    @router.post("/v1/history/marks", dependencies=[access.needs("admin")], responses=refusals(400, 408, 413))
    def mark(mark: Mark) -> MarkView:
        """Correct a label, for `adapt` and `evaluate`. The spells themselves stay as they were announced."""
        cells = mark.model_dump()
        return MarkView.model_validate(past.mark(cells | {"id": event_id("mark", cells)}))

    return router
