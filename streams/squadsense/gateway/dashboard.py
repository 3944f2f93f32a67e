"""The dashboard: its page, its files, and the data that only the page needs. None of this is in the public API."""

import secrets
import time
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from squadsense.errors import Unavailable
from squadsense.events.outputs import AlertEvent
from squadsense.gateway.auth import Authorizer
from squadsense.gateway.errors import refused_requests, sign_in_page
from squadsense.gateway.pages import STATIC
from squadsense.runtime.system import System
from squadsense.store.connection import Store
from squadsense.store.feeds import recent_alerts, rejections_by_cause
from squadsense.store.matches import read_model_snapshot, read_names, read_view
from squadsense.store.reports import lost_at, read_reports
from squadsense_models.formations import Ensemble, FormationModel, ModelError
from squadsense_models.ticks import Squad

REJECTIONS, ALERTS = 20, 100

# Not `mimetypes`, which on Windows asks the registry and may call a module plain text.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # no string can become markup, so neither can a game's ids
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _draw_raster(store: Store, ensemble: Callable[[], Ensemble], squad: Squad) -> dict[str, Any] | None:
    """Draw a squad as the networks see it. Return None if it is not live, or is too small to be shown to them.

    Each channel is base64 of a signed byte for each pixel, row by row, where 127 stands for 1.
    """
    window = read_model_snapshot(store, squad)
    latest = [live.latest_tick() for live in read_view(store, squad.match_id).squads if live.squad == squad]
    if window is None:
        return None
    try:
        model = FormationModel(ensemble())
        model.restore(squad, window)
        model.observe_many(latest)
    except ModelError as error:
        raise Unavailable(str(error)) from error
    if (frame := model.frame(squad)) is None:
        return None
    planes = (127 * frame.clip(-1, 1)).round().astype(np.int8)
    channels = [b64encode(plane.tobytes()).decode() for plane in planes]
    return {"kind": ensemble().raster.__struct_config__.tag, "pixels": planes.shape[-1], "channels": channels}


def dashboard_routes(system: System, auth: Authorizer) -> APIRouter:
    router = APIRouter(dependencies=[auth.require("read")], include_in_schema=False)
    store, settings = system.store, system.settings
    files = {path.relative_to(STATIC).as_posix(): path for path in STATIC.rglob("*") if path.suffix in MEDIA_TYPES}
    ensemble = cache(lambda: Ensemble.load(settings.model, "cpu"))  # only its raster is used, so never a GPU

    @router.get("/")
    @router.get("/dashboard/static/{name:path}")
    async def static(name: str = "index.html") -> Response:
        """The name is looked up, not joined to a path, so it cannot leave the folder."""
        if name not in files:
            raise HTTPException(404, "The dashboard has no such file.")
        return Response(files[name].read_bytes(), media_type=MEDIA_TYPES[files[name].suffix], headers=HEADERS)

    @router.get("/dashboard/health")
    def health() -> dict[str, Any]:
        rejected = sorted([*rejections_by_cause(store), *refused_requests()], key=lambda cause: -cause.at)[:REJECTIONS]
        news = {"workers": read_reports(store, time.time()), "rejected": rejected, "state_lost_at": lost_at(store)}
        return news | {"archived": bool(settings.archive), "has_keys": any(keys for _, keys in settings.keys)}

    @router.get("/dashboard/alerts")
    def alerts() -> list[AlertEvent]:
        return recent_alerts(store, ALERTS)

    @router.get("/dashboard/raster")
    def raster(match_id: str, squad_id: str, team: str | None = None) -> dict[str, Any] | None:
        return _draw_raster(store, ensemble, Squad(match_id, team, squad_id))

    @router.get("/dashboard/names")
    def names(match_id: str) -> dict[str, str]:
        return read_names(store, match_id)

    @router.get("/dashboard/maps")
    def maps() -> list[dict[str, object]]:
        return [{"name": name, "bounds": each.bounds} for name, each in settings.maps.items()]

    @router.get("/dashboard/map")
    def map_picture(name: str) -> Response:
        if name not in settings.maps:
            raise HTTPException(404, "The settings have no such map.")
        return FileResponse(settings.maps[name].picture, media_type=settings.maps[name].media_type, headers=HEADERS)

    return router


def sign_out(request: Request, once: Annotated[str, Query(pattern="^[0-9a-f]{0,16}$")] = "") -> Response:
    """Refuse the browser's key once, which is what makes it forget the key and ask for another."""
    if not once:
        return RedirectResponse(f"?once={secrets.token_hex(8)}")
    if request.cookies.get("signed_out") == once:
        return RedirectResponse("./")
    response = sign_in_page(HTTPException(401, "You are signed out.", {"WWW-Authenticate": 'Basic realm="squadsense"'}))
    response.set_cookie("signed_out", once, httponly=True)
    return response
