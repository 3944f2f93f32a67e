"""The routes that look up players, styles and live squads. They read only Redis."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from squadsense.events.outputs import AlertEvent, Target
from squadsense.gateway.auth import Authorizer
from squadsense.gateway.errors import AS_IN_EVENTS, Id, Name, error_responses
from squadsense.runtime.system import System
from squadsense.store.battles import BattleView
from squadsense.store.matches import StoredSquad, live_matches, read_view
from squadsense.store.players import read_catalogue, read_players
from squadsense_models.records import Heading, Slot
from squadsense_models.styles import (
    ArchetypeSummary,
    Box,
    Catalogue,
    Coaching,
    Comparison,
    Effect,
    Health,
    Lineup,
    PlayerStyle,
    StyleChange,
    StyleModel,
    StyleSummary,
)
from squadsense_models.tactics.labels import NONE, TACTICS
from squadsense_models.tactics.model import HeldTactic
from squadsense_models.tactics.window import Shot

LOBBY = 256
_WARNED_OF = 10  # unknown fields


class Lobby(BaseModel):
    model_config = ConfigDict(extra="allow")

    player_ids: list[Id] = Field(
        max_length=LOBBY, validation_alias=AliasChoices("player_ids", "playerIds", "PlayerIds")
    )

    def warnings(self) -> list[str]:
        known = ", ".join(type(self).model_fields)
        unknown = list(self.model_extra or ())[:_WARNED_OF]
        return [f"The field `{name[:64]}` is unknown, and was ignored. The fields are {known}." for name in unknown]


class Fixture(Lobby):
    mode: Name = None
    map: Name = None
    teams: int = Field(2, ge=2, le=LOBBY)
    parties: list[Annotated[list[Id], Field(max_length=LOBBY)]] | None = Field(None, max_length=LOBBY)
    ratings: dict[Id, float] | None = Field(None, max_length=LOBBY)


@dataclass(frozen=True)
class PlayerView(PlayerStyle):
    player_id: str
    coaching: Coaching
    box_plots: list[Box]


@dataclass(frozen=True)
class LobbyView:
    """By player id. A player with no counted result is null."""

    players: dict[str, PlayerStyle | None]
    warnings: list[str]


@dataclass(frozen=True)
class StylesView:
    """The living styles and archetypes, largest first, and the births, merges and deaths that led to the styles."""

    styles: list[StyleSummary]
    history: list[StyleChange]
    archetypes: list[ArchetypeSummary]
    health: Health
    warnings: list[str]


@dataclass(frozen=True)
class PopulationView:
    """What each choice is worth to the average player, and how that moved."""

    effects: list[Effect]
    comparison: Comparison | None


def player_routes(system: System, auth: Authorizer) -> APIRouter:
    router = APIRouter(
        dependencies=[auth.require("read")], responses=error_responses(401, 403, 422, 503), tags=["lookups"]
    )
    cached: tuple[Catalogue | None, bytes] = None, b""

    def model_of(player_ids: Collection[str]) -> StyleModel:
        """Make a model of just these players. The catalogue is read again only when its tag has changed."""
        nonlocal cached
        players, tag = read_players(system.store, player_ids)
        catalogue, _ = cached = cached if tag == cached[1] else read_catalogue(system.store)
        model = StyleModel(system.settings.styles, catalogue)
        model.players.update(players)  # the constructor would replay their pending results, as a worker needs
        return model

    @router.post("/v1/players/lookup", responses=error_responses(400, 413))
    def lobby(lobby: Lobby) -> LobbyView:
        """The styles and archetypes of a whole lobby at once."""
        model = model_of(lobby.player_ids)
        known = {id_: model.profile(id_) for id_ in model.players}
        return LobbyView({id_: known.get(id_) for id_ in lobby.player_ids}, lobby.warnings())

    @router.get("/v1/players/{player_id:path}", responses=error_responses(404))
    def player(player_id: Annotated[str, Path(min_length=1), AS_IN_EVENTS]) -> PlayerView:
        """A player's style, memberships, progression, coaching and recent scores."""
        model = model_of([player_id])
        if player_id not in model.players:
            raise HTTPException(404, "There is no such player. One exists from their first counted result.")
        coaching, box_plots = model.coach(player_id), model.box_plots(player_id)
        return PlayerView(**vars(model.profile(player_id)), player_id=player_id, coaching=coaching, box_plots=box_plots)

    @router.post("/v1/teams", responses=error_responses(400, 413))
    def teams(fixture: Fixture) -> Lineup:
        """Split players into teams of even expected score, with parties together, and roles and archetypes spread."""
        model = model_of(fixture.player_ids)
        try:
            lineup = model.balance(
                fixture.player_ids,
                mode=fixture.mode,
                map=fixture.map,
                teams=fixture.teams,
                parties=fixture.parties or (),
                ratings=fixture.ratings,
            )
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        return replace(lineup, warnings=fixture.warnings() + lineup.warnings)

    @router.get("/v1/styles")
    def styles() -> StylesView:
        """Every style and archetype, with its size and what its name rests on."""
        model = model_of([])
        return StylesView(model.styles(), model.history(), model.archetypes(), model.health(), model.warnings())

    @router.get("/v1/population")
    def population(since: float | None = None, until: float | None = None) -> PopulationView:
        """The global weights with intervals, and how they moved between two values of `ts`."""
        model = model_of([])
        return PopulationView(model.population(), model.compare(since, until))

    return router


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


def squad_routes(system: System, auth: Authorizer) -> APIRouter:
    router = APIRouter(
        dependencies=[auth.require("read")], responses=error_responses(401, 403, 422, 503), tags=["lookups"]
    )

    @router.get("/v1/matches")
    def matches(limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> MatchesView:
        """The matches that have live squads."""
        return MatchesView(live_matches(system.store, limit))

    @router.get("/v1/matches/{match_id:path}/squads", responses=error_responses(404))
    def squads(match_id: Annotated[str, Path(min_length=1), AS_IN_EVENTS]) -> SquadsView:
        """A match's live squads: where they are, the label and tactic that each holds, and their slots."""
        return SquadsView(live(match_id).squads)

    @router.get("/dashboard/live", include_in_schema=False)
    def live(match_id: str) -> LiveView:
        squads, battle = read_view(system.store, match_id)
        squads.sort(key=lambda stored: (stored.squad.team or "", stored.squad.squad_id))
        silences = [time.time() - stored.arrived for stored in squads]
        return LiveView([_squad_view(stored, battle) for stored in squads], silences, battle.fire if battle else [])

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
        tactic=_tactic_view(battle.held.get(squad[1:]) if battle else None),
        **live.placement()._asdict(),
    )
