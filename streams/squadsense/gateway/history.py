"""The routes on past matches, which read the archive. Arrow is loaded only when someone first asks."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from fastapi import APIRouter, HTTPException, Path, Query
from pydantic import BaseModel, ConfigDict, model_validator

from squadsense.errors import Unavailable, UserError
from squadsense.events.outputs import FightEvent, event_id
from squadsense.gateway.auth import Authorizer
from squadsense.gateway.errors import AS_IN_EVENTS, Id, error_responses
from squadsense.settings import Settings
from squadsense_models.formations.classifier import SHIPPED, Card
from squadsense_models.tactics.labels import LABELS

if TYPE_CHECKING:
    from squadsense.archive.reader import ArchivedMatch
    from squadsense.archive.storage import Archive

Cells = dict[str, Any]

CACHE_S = 10
LONGEST_WINDOW_S, MOST_POINTS, MOST_SHOTS = 120, 100_000, 3000
LEAST_CONFIDENT = 20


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


class ArchiveViews:
    """Reads past matches from the archive, in the shapes that the routes answer with."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open_cached: Callable[[str, float], ArchivedMatch] = lru_cache(64)(
            lambda match_id, _: self.open_match(match_id)
        )

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """The labels that a mark may have, by kind."""
        formations = Card.read(self._settings.model or SHIPPED).labels
        return {"formation": list(dict.fromkeys([*formations, "none"])), "tactic": list(LABELS)}

    def matches(self, limit: int, search: str, before: datetime | None, after_id: str | None) -> list[Cells]:
        from squadsense.archive.reader import list_matches

        return list_matches(self._archive, limit, search, before, after_id)

    def match(self, match_id: str) -> Cells:
        """Return a match's summary, spells, kills and marks."""
        from squadsense.archive.review import spells_and_marks
        from squadsense.archive.schema import COMBAT

        match = self.open_match(match_id)
        combat = match.rows(COMBAT).sort_by("ts")
        kills = combat.filter(combat["kind"].to_numpy() == "kill").to_pylist()
        return match.summary | spells_and_marks(match) | {"kills": kills}

    def review(self, match_id: str) -> Cells:
        from squadsense.archive.review import review_match

        return review_match(self.open_match(match_id))

    def tracks(self, match_id: str, round_: int, start: float, end: float) -> Cells:
        """Return each unit's track through a short stretch of the round with this index, and the fire in it."""
        from squadsense.archive.reader import positions_in_round
        from squadsense.archive.review import pack_tracks
        from squadsense.archive.schema import COMBAT, POSITIONS

        match, end = self._open_cached(match_id, time.time() // CACHE_S), min(end, start + LONGEST_WINDOW_S)
        if round_ >= len(rounds := match.summary["rounds"]):
            raise HTTPException(404, "The match has no such round.")
        positions = positions_in_round(match.rows(POSITIONS, start, end), rounds[round_]["round"])
        return pack_tracks(positions, match.rows(COMBAT, start, end), MOST_POINTS, MOST_SHOTS)

    def least_confident(self) -> list[Cells]:
        from squadsense.archive.reader import least_confident_spells

        return least_confident_spells(self._archive, LEAST_CONFIDENT)

    def add_mark(self, mark: Cells) -> Cells:
        from squadsense.archive.reader import write_mark
        from squadsense.archive.schema import FORMATIONS

        if mark["label"] not in (labels := self.labels[mark["kind"]]):
            raise HTTPException(422, f"label: a {mark['kind']} is one of {', '.join(labels)}")
        match, squad = self.open_match(mark["match_id"]), itemgetter("round", "team", "squad_id")
        own = [spell for spell in match.spells(FORMATIONS) if squad(spell) == squad(mark)]
        if not any(spell["start_ts"] <= mark["end_ts"] and mark["start_ts"] <= spell["end_ts"] for spell in own):
            raise HTTPException(422, "The match has no such squad at that time. Check round, team and squad_id.")
        start, end = max(mark["start_ts"], own[0]["start_ts"]), min(mark["end_ts"], own[-1]["end_ts"])
        mark |= {"start_ts": start, "end_ts": end}
        mark["id"] = event_id("mark", mark)
        repeats = [last for last in match.marks()[-1:] if last["id"] == mark["id"]]
        return repeats[0] if repeats else write_mark(self._archive, mark)

    def remove_mark(self, mark_id: str) -> None:
        from squadsense.archive.reader import remove_mark

        if not remove_mark(self._archive, mark_id):
            raise HTTPException(404, "There is no such mark.")

    @cached_property
    def _archive(self) -> "Archive":
        from squadsense.archive.storage import Archive, NotArchived

        if self._settings.archive is None:
            raise HTTPException(404, "This gateway has no archive. Start it with --archive DIR_OR_URL.")
        try:
            return Archive(self._settings.archive)
        except NotArchived as error:
            raise HTTPException(404, str(error)) from error
        except UserError as error:
            raise Unavailable(str(error)) from error

    def open_match(self, match_id: str) -> "ArchivedMatch":
        from squadsense.archive.reader import ArchivedMatch
        from squadsense.archive.storage import NotArchived

        try:
            return ArchivedMatch(self._archive, match_id)
        except NotArchived as error:
            raise HTTPException(404, str(error)) from error


def history_routes(archive: ArchiveViews, auth: Authorizer) -> APIRouter:
    router = APIRouter(responses=error_responses(401, 403, 404, 422, 503), tags=["history"])
    may_read = auth.require("read")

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
        return PastMatchesView.model_validate({"matches": archive.matches(limit, search, before, after_id)})

    @router.get("/dashboard/past", dependencies=[may_read], include_in_schema=False)
    def past_match_by_query(match_id: str) -> PastMatchView:
        return past_match(match_id)

    @router.get("/dashboard/review", dependencies=[may_read], include_in_schema=False)
    def review_by_query(match_id: str) -> ReviewView:
        return review(match_id)

    @router.get("/v1/history/matches/{match_id:path}/review", dependencies=[may_read])
    def review(match_id: Annotated[str, Path(min_length=1), AS_IN_EVENTS]) -> ReviewView:
        """One match's scores by team, squad and player, its kills and fights, and each side's strength over time."""
        return ReviewView.model_validate(archive.review(match_id))

    @router.get("/v1/history/matches/{match_id:path}", dependencies=[may_read])
    def past_match(match_id: Annotated[str, Path(min_length=1), AS_IN_EVENTS]) -> PastMatchView:
        """One match's summary, its spells of formations and tactics, its kills, and any marks."""
        return PastMatchView.model_validate(archive.match(match_id))

    @router.post("/v1/history/marks", dependencies=[auth.require("admin")], responses=error_responses(400, 408, 413))
    def mark(mark: Mark) -> MarkView:
        """Correct a label, for `adapt` and `evaluate`. The spells themselves stay as they were announced."""
        return MarkView.model_validate(archive.add_mark(mark.model_dump()))

    @router.delete("/v1/history/marks/{mark_id}", dependencies=[auth.require("admin")], status_code=204)
    def take_back_mark(mark_id: str) -> None:
        """Take a correction back."""
        archive.remove_mark(mark_id)

    return router
