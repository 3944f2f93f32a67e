"""What one reader is shown of a match: only what its token allows, and in its own coordinates."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Query, Request

from squadsense.alerts import FormationRule
from squadsense.errors import UserError
from squadsense.events import Profile
from squadsense.gateway.auth import BEARER, Authorizer
from squadsense.gateway.errors import AS_IN_EVENTS
from squadsense.settings import Settings
from squadsense_models.events.normalize import coordinate_system

Json = dict[str, Any]


@dataclass(frozen=True)
class Viewpoint:
    """`axes` are the reader's names for x and z. With a `team`, it sees the alerts of `own_rules` alone."""

    match_id: str = ""
    axes: str = "xz"
    units_per_metre: float = 1.0
    team: str | None = None
    own_rules: frozenset[str] = frozenset()
    expires_at: float = math.inf

    def show_event(self, event: Json) -> Json | None:
        """Only what is known to be harmless gets past a team's token, so a new type of event does not."""
        if event["type"] == "alert":
            is_own = event["subject"].get("team") == self.team and event["rule"] in self.own_rules
        else:
            is_own = event["type"] == "formation" and event["team"] == self.team
        return self._convert_places(event) if is_own or self.team is None else None

    def show_squads(self, squads: list[Json]) -> list[Json]:
        if self.team is not None:
            squads = [squad | {"tactic": None} for squad in squads if squad["team"] == self.team]
        for squad in squads:
            squad["alerts"] = list(filter(self.show_event, squad["alerts"]))
        return list(map(self._convert_places, squads))

    def _convert_places(self, fields: Json) -> Json:
        def convert(point: Json, scale: float) -> Json:
            x, z = point.pop("x"), point.pop("z")
            return point | {self.axes[0]: x * scale, self.axes[1]: z * scale}

        for name in fields.keys() & {"slots", "units"}:
            fields[name] = [convert(point, self.units_per_metre) for point in fields[name]]
        for name, scale in (("at", self.units_per_metre), ("heading", 1)):
            if fields.get(name):
                fields[name] = convert(fields[name], scale)
        return fields


def viewpoint_of_request(settings: Settings, auth: Authorizer) -> Any:
    """Return a dependency that checks the key or token of a request for one match, and gives its `Viewpoint`."""
    own_rules = frozenset(settings.rules_of(FormationRule))

    async def viewpoint(
        request: Request,
        _: Annotated[object, Depends(BEARER)],
        match_id: Annotated[str, Path(min_length=1, max_length=settings.limits.id_length), AS_IN_EVENTS],
        profile: Annotated[Profile | None, Query(description="Answer in this engine's axes and units.")] = None,
        axes: Annotated[str | None, Query(description="The ground axes to answer in, as in x,y.")] = None,
        units_per_metre: Annotated[float | None, Query(description="In place of the profile's.")] = None,
        token: Annotated[str | None, Query(description="A token from `/v1/tokens`, in place of a key.")] = None,
    ) -> Viewpoint:
        grant = auth.check_for_match(request, match_id, token)
        try:
            system = coordinate_system(profile or Profile.UNITY, axes, units_per_metre, None)
        except UserError as error:
            raise HTTPException(422, str(error)) from None
        view = Viewpoint(match_id, system.axes[:2], system.units_per_metre)
        return replace(view, team=grant.team, own_rules=own_rules, expires_at=grant.expires_at) if grant else view

    return Depends(viewpoint)
