"""The routes that look up live squads. They read only Redis."""

import time
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Response

from squadsense.events.outputs import AlertEvent, Target, to_json
from squadsense.gateway.auth import Authorizer
from squadsense.gateway.errors import error_responses
from squadsense.gateway.viewpoint import Viewpoint, viewpoint_of_request
from squadsense.runtime.system import System
from squadsense.store.battles import BattleView
from squadsense.store.matches import StoredSquad, live_matches, read_view
from squadsense_models.records import Heading, Slot
from squadsense_models.tactics.labels import NONE, TACTICS
from squadsense_models.tactics.model import HeldTactic


@dataclass(frozen=True)
class UnitView:
    id: str
    x: float
    z: float


@dataclass(frozen=True)
class TacticView:
    """As in the `tactic` event that began it at `since`, but for `confidence`, which is the present one."""

    label: str
    phase: str | None
    confidence: float
    since: float
    against: Target | None
    evidence: dict[str, float]


@dataclass(frozen=True)
class SquadView:
    """A squad at its latest tick. It has held `label` from `since`, and `alerts` are those now firing.

    `members`, `units` and any `slots` are in the same order. `tactic` is null for `none`.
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
    moving: bool
    members: list[str]
    detached: list[str]
    heading: Heading | None
    fit: float | None
    slots: list[Slot]
    tactic: TacticView | None


@dataclass(frozen=True)
class SquadsView:
    squads: list[SquadView]


@dataclass(frozen=True)
class MatchesView:
    """The newest first."""

    match_ids: list[str]


def squad_routes(system: System, auth: Authorizer) -> APIRouter:
    router = APIRouter(responses=error_responses(401, 403, 422, 503), tags=["lookups"])
    needs_key = [auth.require("read")]

    @router.get("/v1/matches", dependencies=needs_key)
    def matches(limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> MatchesView:
        """The matches that have live squads."""
        return MatchesView(live_matches(system.store, limit))

    @router.get("/v1/matches/{match_id:path}/squads", responses=error_responses(404), response_model=SquadsView)
    def squads(view: Annotated[Viewpoint, viewpoint_of_request(system.settings, auth)]) -> Response:
        """A match's live squads: where they are, the label and tactic that each holds, and their slots."""
        shown = view.show_squads(msgspec.to_builtins(live(view.match_id)["squads"]))
        return Response(to_json({"squads": shown}), media_type="application/json")

    @router.get("/dashboard/live", dependencies=needs_key, include_in_schema=False)
    def live(match_id: str) -> dict[str, Any]:
        """`silent_s` is how long each squad has sent nothing."""
        squads, battle = read_view(system.store, match_id)
        squads.sort(key=lambda stored: (stored.squad.team or "", stored.squad.squad_id))
        views = [_squad_view(each, battle) for each in squads]
        silences = [time.time() - each.arrived for each in squads]
        return {"squads": views, "silent_s": silences, "fire": battle.fire if battle else []}

    return router


def _tactic_view(held: HeldTactic | None) -> TacticView | None:
    if held is None or TACTICS[held.tactic] == NONE:
        return None
    against = Target(*held.against) if held.against else None
    return TacticView(*TACTICS[held.tactic], held.confidence, held.since, against, held.evidence)


def _squad_view(live: StoredSquad, battle: BattleView | None) -> SquadView:
    squad, alerts = live.squad, live.alerts
    units = list(map(UnitView, live.unit_ids, *live.latest_tick().xz.T.tolist()))
    firing = [*alerts.firing.values(), *(live.unit_alerts.firing.values() if live.unit_alerts else ())]
    on_tactics = battle.alerts if battle else []
    firing += [alert for alert in on_tactics if (alert.subject.get("team"), alert.subject["squad_id"]) == squad[1:]]
    return SquadView(
        team=squad.team,
        squad_id=squad.squad_id,
        round=live.round,
        ts=live.ts,
        label=alerts.label,
        confidence=live.confidence,
        since=alerts.since,
        units=units,
        alerts=firing,
        order=live.order,
        mirrored=live.mirrored,
        moving=alerts.moving,
        tactic=_tactic_view(battle.held.get(squad[1:]) if battle else None),
        **live.placement()._asdict(),
    )
