"""The gateway's routes, put together."""

from typing import Any, Literal

from fastapi import FastAPI

from squadsense import __version__
from squadsense.gateway.auth import Access
from squadsense.gateway.dashboard import dashboard_routes, past_routes
from squadsense.gateway.errors import answer_errors, refusals
from squadsense.gateway.feeds import following_routes
from squadsense.gateway.history import Past, history_routes
from squadsense.gateway.ingest import ingest_routes, json_schema, request_schema
from squadsense.gateway.limits import Bodies
from squadsense.gateway.lookups import player_routes, squad_routes
from squadsense.gateway.probes import probe_routes
from squadsense.runtime.system import System

EventName = Literal["tick", "position", "result", "combat", "end", "formation", "tactic", "style", "alert", "rejected"]


def create_app(system: System, async_redis: Any) -> FastAPI:
    app = FastAPI(
        title="squadsense",
        version=__version__,
        summary="Send a game's telemetry; get back squad formations, tactics, player styles and alerts.",
        docs_url=None,  # FastAPI's pages load their scripts from the internet
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(Bodies, limit=system.settings.limits.body_bytes)
    answer_errors(app)

    access = Access(system.settings.keys)
    app.include_router(ingest_routes(system, access))
    app.include_router(following_routes(system, access, async_redis))
    app.include_router(player_routes(system, access))
    app.include_router(squad_routes(system, access))
    app.include_router(history_routes(past := Past(system.settings), access))
    app.include_router(dashboard_routes(system, access.needs("read")))
    app.include_router(past_routes(past, access.needs("read")))
    app.include_router(probe_routes(system))

    @app.get("/v1/schemas/{event}", responses=refusals(404, 422), tags=["lookups"])
    def schema(event: EventName) -> dict[str, Any]:
        """The JSON Schema of one type of event."""
        return json_schema(event)

    # The reader, not FastAPI, parses a body of events, so FastAPI has not seen these types.
    app.openapi()["components"]["schemas"] |= request_schema()[1]
    return app
