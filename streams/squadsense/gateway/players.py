"""The routes that look up players and styles, and make teams. They read only Redis."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from squadsense.gateway.auth import Authorizer
from squadsense.gateway.errors import AS_IN_EVENTS, Id, Name, error_responses
from squadsense.runtime.system import System
from squadsense.store.players import find_players, read_catalogue, read_players, sample_players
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

LOBBY = 256
PLAYERS, MEMBERS_SOUGHT_AMONG = 24, 2000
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


@dataclass(frozen=True)
class SearchView:
    player_ids: list[str]
    complete: bool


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

    router.include_router(_search_routes(system))
    return router


def _search_routes(system: System) -> APIRouter:
    router = APIRouter()

    @router.get("/dashboard/players", include_in_schema=False)
    def players(containing: str = "") -> SearchView:
        if len(containing) > system.settings.limits.id_length:
            return SearchView([], complete=True)
        return SearchView(*find_players(system.store, containing, PLAYERS))

    @router.get("/dashboard/members", include_in_schema=False)
    def members(of: Annotated[str, Query(max_length=32)]) -> SearchView:
        """Members of a style or an archetype, those with the most matches first."""
        ids, complete = sample_players(system.store, MEMBERS_SOUGHT_AMONG)
        players, _ = read_players(system.store, ids)
        found = StyleModel(system.settings.styles, read_catalogue(system.store)[0], players).members(of)
        return SearchView(found[:PLAYERS], complete and len(found) <= PLAYERS)

    return router
