"""The routes that look up players and styles, and make teams. They read only Redis."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from squadsense.gateway.auth import Authorizer
from squadsense.gateway.errors import AS_IN_EVENTS, Id, Name, error_responses
from squadsense.runtime.system import System
from squadsense.store.connection import Store
from squadsense.store.player_index import EVERYONE, count_members, find_players, list_members, read_names
from squadsense.store.players import ModelReader, read_win_rates
from squadsense_models.styles import (
    ArchetypeSummary,
    Box,
    Coaching,
    Comparison,
    Effect,
    Health,
    Lineup,
    PlayerStyle,
    StyleChange,
    StyleSummary,
    WinRate,
)

LOBBY = 256
PAGE, DASHBOARD_PAGE = 1000, 24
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
    skill: dict[Id, float] | None = Field(None, max_length=LOBBY)
    skill_scale: float = 400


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
    """What each choice is worth to the average player, how that moved, and how often each wins."""

    effects: list[Effect]
    comparison: Comparison | None
    win_rates: list[WinRate]
    warnings: list[str]


@dataclass(frozen=True)
class MembersView:
    """In the order of their bytes. For the next page, give the last as `after`."""

    players: list[str]


@dataclass(frozen=True)
class SearchView:
    player_ids: list[str]
    complete: bool
    names: dict[str, str] = field(default_factory=dict)


def player_routes(system: System, auth: Authorizer) -> APIRouter:
    router = APIRouter(
        dependencies=[auth.require("read")], responses=error_responses(401, 403, 422, 503), tags=["lookups"]
    )
    reader = ModelReader(system.store, system.settings.styles)

    @router.post("/v1/players/lookup", responses=error_responses(400, 413))
    def lobby(lobby: Lobby) -> LobbyView:
        """The styles and archetypes of a whole lobby at once."""
        model = reader.read(lobby.player_ids)
        known = dict(zip(model.players, model.profiles(), strict=True))
        return LobbyView({id_: known.get(id_) for id_ in lobby.player_ids}, lobby.warnings())

    @router.get("/v1/players/{player_id:path}", responses=error_responses(404))
    def player(player_id: Annotated[str, Path(min_length=1), AS_IN_EVENTS]) -> PlayerView:
        """A player's style, memberships, progression, coaching and recent scores."""
        model = reader.read([player_id])
        if player_id not in model.players:
            raise HTTPException(404, "There is no such player. One exists from their first counted result.")
        coaching, box_plots = model.coach(player_id), model.box_plots(player_id)
        return PlayerView(**vars(model.profile(player_id)), player_id=player_id, coaching=coaching, box_plots=box_plots)

    @router.post("/v1/teams", responses=error_responses(400, 413))
    def teams(fixture: Fixture) -> Lineup:
        """Split players into teams with even chances, with parties together, and roles and archetypes spread."""
        model = reader.read(fixture.player_ids)
        try:
            lineup = model.balance(**fixture.model_dump(include=set(Fixture.model_fields), exclude_none=True))
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        return replace(lineup, warnings=fixture.warnings() + lineup.warnings)

    _add_population_routes(router, system.store, reader)
    return router


def _add_population_routes(router: APIRouter, store: Store, reader: ModelReader) -> None:
    @router.get("/v1/styles")
    def styles() -> StylesView:
        """Every style and archetype, with its size and what its name rests on."""
        model = reader.read()
        catalogue, warnings = model.catalogue, model.warnings()
        sizes = count_members(store, catalogue.keys.ids + catalogue.archetypes.keys.ids)
        if catalogue.styles and read_win_rates(store) is None:
            warnings.append("A styles worker has yet to count the stored players, so sizes and members may be short.")
        return StylesView(model.styles(sizes), model.history(), model.archetypes(sizes), model.health(), warnings)

    @router.get("/v1/styles/{id}/players", responses=error_responses(404))
    def members(id: str, limit: Annotated[int, Query(ge=1, le=PAGE)] = PAGE, after: str = "") -> MembersView:
        """A page of the members of a style or an archetype. An id that has merged stands for its successor."""
        if (living := reader.read().resolve(id)) is None:
            raise HTTPException(404, "There is no such style or archetype. `GET /v1/styles` lists them.")
        return MembersView(list_members(store, living, limit, after))

    @router.get("/v1/population")
    def population(since: float | None = None, until: float | None = None) -> PopulationView:
        """The global weights with intervals, how they moved between two values of `ts`, and the win rates."""
        model = reader.read()
        comparison = model.compare(since, until)
        warnings = [] if comparison else [model.explain_no_comparison()]
        return PopulationView(model.population(), comparison, read_win_rates(store) or [], warnings)

    @router.get("/dashboard/players", include_in_schema=False, response_model_exclude_defaults=True)
    def players(containing: str = "", of: str | None = None, after: str = "") -> SearchView:
        """Search for players, or else give a page of them all, or of a style's or an archetype's members."""
        if containing:
            ids, complete = find_players(store, containing, DASHBOARD_PAGE)
        else:
            ids = list_members(store, (reader.read().resolve(of) or "") if of else EVERYONE, DASHBOARD_PAGE + 1, after)
            ids, complete = ids[:DASHBOARD_PAGE], len(ids) <= DASHBOARD_PAGE
        return SearchView(ids, complete, read_names(store, ids))
