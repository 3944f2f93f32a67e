"""The routes that look up live matches and their squads. They read Redis, so watching costs the workers nothing."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Path, Query

from squadsense.events.outgoing import AlertEvent
from squadsense.gateway.access import Access
from squadsense.gateway.ids import AS_IN_EVENTS
from squadsense.gateway.refusals import refusals
from squadsense.store.squads import LiveSquad, live_matches, read_placed_squads
from squadsense.system import System
from squadsense_models.formations.slots.placements import Heading, Placement, Slot


@dataclass(frozen=True)
class UnitView:
    id: str
    x: float
    z: float


@dataclass(frozen=True)
class SquadView:
    """A squad at its latest tick. It has held `label` from `since`, and `alerts` are those now firing.

    `members`, `units` and any `slots` are in the same order.
    """

    team: str | None
    squad_id: str
    round: str | None
    ts: float
    label: str
    confidence: float
    since: float
    units: list[UnitView]
    alerts: list[AlertEvent]
    order: str | None
    mirrored: bool
    members: list[str]
    detached: list[str]
    heading: Heading | None
    fit: float | None
    slots: list[Slot]


@dataclass(frozen=True)
class SquadsView:
    squads: list[SquadView]


@dataclass(frozen=True)
class MatchesView:
    """The newest first."""

    match_ids: list[str]


def squad_routes(system: System, access: Access) -> APIRouter:
    router = APIRouter(dependencies=[access.needs("read")], responses=refusals(401, 403, 422, 503), tags=["lookups"])

    @router.get("/v1/matches")
    def matches(limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> MatchesView:
        """The matches that have live squads."""
        return MatchesView(live_matches(system.store, limit))

    @router.get("/v1/matches/{match_id:path}/squads", responses=refusals(404))
    def squads(match_id: Annotated[str, Path(min_length=1), AS_IN_EVENTS]) -> SquadsView:
        """A match's live squads: where they are, the label that each holds, and their slots."""
        views = [_view(*placed) for placed in read_placed_squads(system.store, match_id)]
        return SquadsView(sorted(views, key=lambda view: (view.team or "", view.squad_id)))

    return router


def _view(live: LiveSquad, placement: Placement) -> SquadView:
    squad, watch = live.squad, live.watch
    units = list(map(UnitView, live.unit_ids, *live.latest_tick().xz.T.tolist()))
    firing = [*watch.firing.values(), *(live.strays.firing.values() if live.strays else ())]
    return SquadView(
        team=squad.team,
        squad_id=squad.squad_id,
        round=live.round,
        ts=live.ts,
        label=watch.label,
        confidence=live.confidence,
        since=watch.since,
        units=units,
        alerts=firing,
        order=live.order,
        mirrored=live.mirrored,
        **placement._asdict(),
    )
