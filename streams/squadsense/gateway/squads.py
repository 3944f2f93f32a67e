"""The routes that look up live matches and their squads. They read Redis, so watching costs the workers nothing."""

import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Path, Query

from squadsense.events.outgoing import AlertEvent, Target
from squadsense.gateway.access import Access
from squadsense.gateway.ids import AS_IN_EVENTS
from squadsense.gateway.refusals import refusals
from squadsense.runtime.system import System
from squadsense.store.battles import BattleView
from squadsense.store.squads import LiveSquad, live_matches, read_view
from squadsense_models.formations.slots.placements import Heading, Placement, Slot
from squadsense_models.tactics.labels import NONE, TACTICS
from squadsense_models.tactics.model import Held
from squadsense_models.tactics.window import Shot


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
class LiveView(SquadsView):
    """For the dashboard. `silent_s` is how long each squad has sent nothing."""

    silent_s: list[float]
    fire: list[Shot]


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
        """A match's live squads: where they are, the label and tactic that each holds, and their slots."""
        return SquadsView(live(match_id).squads)

    @router.get("/dashboard/live", include_in_schema=False)
    def live(match_id: str) -> LiveView:
        placed, battle = read_view(system.store, match_id)
        placed.sort(key=lambda pair: (pair[0].squad.team or "", pair[0].squad.squad_id))
        silences = [time.time() - live.heard for live, _ in placed]
        return LiveView([_view(*pair, battle) for pair in placed], silences, battle.fire if battle else [])

    return router


def _tactic(held: Held | None) -> TacticView | None:
    if held is None or TACTICS[held.tactic] == NONE:
        return None
    against = Target(*held.against) if held.against else None
    return TacticView(*TACTICS[held.tactic], held.confidence, held.since, against, held.evidence)


def _view(live: LiveSquad, placement: Placement, battle: BattleView | None) -> SquadView:
    squad, watch = live.squad, live.watch
    units = list(map(UnitView, live.unit_ids, *live.latest_tick().xz.T.tolist()))
    firing = [*watch.firing.values(), *(live.strays.firing.values() if live.strays else ())]
    on_tactics = battle.alerts if battle else []
    firing += [alert for alert in on_tactics if (alert.subject.get("team"), alert.subject["squad_id"]) == squad[1:]]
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
        tactic=_tactic(battle.held.get(squad[1:]) if battle else None),
        **placement._asdict(),
    )
