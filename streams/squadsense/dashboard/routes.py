"""The page, its files, and the data that only the page needs. None of this is in the public API."""

import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Response, params
from pydantic import FiniteFloat

from squadsense.dashboard.files import static_file
from squadsense.dashboard.past import Past
from squadsense.dashboard.rasters import Rasters, RasterView
from squadsense.events.outgoing import AlertEvent, to_json
from squadsense.runtime.system import System
from squadsense.store.browsing import find_players, recent_alerts, some_players
from squadsense.store.feeds import Rejections, rejections_by_cause
from squadsense.store.reports import WorkerReport, lost_at, read_reports
from squadsense.store.styles import read_catalogue, read_players
from squadsense_models.styles import StyleModel
from squadsense_models.ticks import Squad

REJECTIONS, ALERTS, PLAYERS = 20, 100, 24
MEMBERS_SOUGHT_AMONG = 2000


@dataclass(frozen=True)
class HealthView:
    workers: list[WorkerReport]
    rejected: list[Rejections]
    state_lost_at: float | None
    archived: bool


@dataclass(frozen=True)
class SearchView:
    player_ids: list[str]
    complete: bool


def dashboard_routes(system: System, may_read: params.Depends) -> APIRouter:
    router = APIRouter(dependencies=[may_read], include_in_schema=False)
    store = system.store
    rasters = Rasters(store, system.settings)

    @router.get("/")
    def page() -> Response:
        return static_file("index.html")

    @router.get("/dashboard/static/{name:path}")
    def static(name: str) -> Response:
        return static_file(name)

    @router.get("/dashboard/health")
    def health() -> HealthView:
        reports, rejected = read_reports(store, time.time()), rejections_by_cause(store)[:REJECTIONS]
        return HealthView(reports, rejected, lost_at(store), system.settings.archive is not None)

    @router.get("/dashboard/alerts")
    def alerts() -> list[AlertEvent]:
        return recent_alerts(store, ALERTS)

    @router.get("/dashboard/players")
    def players(containing: str = "") -> SearchView:
        if len(containing) > system.settings.limits.id_length:
            return SearchView([], complete=True)
        return SearchView(*find_players(store, containing, PLAYERS))

    @router.get("/dashboard/members")
    def members(of: Annotated[str, Query(max_length=32)]) -> SearchView:
        """Members of a style or an archetype, those with the most matches first."""
        ids, complete = some_players(store, MEMBERS_SOUGHT_AMONG)
        players, _ = read_players(store, ids)
        found = StyleModel(system.settings.styles, read_catalogue(store)[0], players).members(of)
        return SearchView(found[:PLAYERS], complete and len(found) <= PLAYERS)

    @router.get("/dashboard/raster")
    def raster(match_id: str, squad_id: str, team: str | None = None) -> RasterView | None:
        return rasters.of(Squad(match_id, team, squad_id))

    return router


def past_routes(past: Past, may_read: params.Depends) -> APIRouter:
    router = APIRouter(dependencies=[may_read], include_in_schema=False)

    @router.get("/dashboard/window")
    def window(match_id: str, round: Annotated[int, Query(ge=0)], start: FiniteFloat, end: FiniteFloat) -> Response:
        return Response(to_json(past.window(match_id, round, start, end)), media_type="application/json")

    @router.get("/dashboard/doubts")
    def doubts() -> Response:
        return Response(to_json({"spells": past.doubts()}), media_type="application/json")

    @router.get("/dashboard/labels")
    def labels() -> dict[str, list[str]]:
        return past.labels

    return router
