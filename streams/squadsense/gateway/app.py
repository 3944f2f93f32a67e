"""Put the gateway's routes together, with those for Prometheus and an orchestrator."""

import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from starlette.types import ASGIApp, Receive, Scope, Send

from squadsense import __version__
from squadsense.gateway.auth import Authorizer, open_to_any_page_with_a_token, token_routes
from squadsense.gateway.dashboard import dashboard_routes
from squadsense.gateway.errors import ANSWERED_ERRORS, add_error_handlers, answer_error, error_responses
from squadsense.gateway.feeds import EventStream, feed_routes
from squadsense.gateway.history import ArchiveViews, history_routes
from squadsense.gateway.ingest import ingest_routes, json_schema, request_schema
from squadsense.gateway.limits import BodyMiddleware
from squadsense.gateway.lookups import squad_routes
from squadsense.gateway.players import player_routes
from squadsense.runtime.system import System

EventName = Literal[
    "tick", "position", "result", "combat", "end", "formation", "tactic", "fight", "style", "alert", "rejected"
]
NOT_OF_PLAY = re.compile(
    "process_|python_|"
    "squadsense_(archive_expected|consumer_lag|events_rejected|records_lost|requests_refused|state_lost|waiting)"
)
"""The metrics that tell a player nothing of the enemy, even where a gateway has only their match."""


def create_app(system: System, async_redis: Any) -> ASGIApp:
    app = FastAPI(
        title="squadsense",
        version=__version__,
        summary="Send a game's telemetry; get back squad formations, tactics, player styles and alerts.",
        docs_url=None,  # FastAPI's pages load their scripts from the internet
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    auth, archive = Authorizer(system.settings.keys), ArchiveViews(system.settings)
    ingest = ingest_routes(system, auth)
    add_error_handlers(app)

    app.include_router(ingest)
    app.include_router(token_routes(auth))
    app.include_router(feed_routes(system, auth, async_redis))
    app.include_router(player_routes(system, auth))
    app.include_router(squad_routes(system, auth))
    app.include_router(history_routes(archive, auth))
    app.include_router(dashboard_routes(system, auth, archive))
    app.include_router(_probe_routes(system, auth))

    @app.get("/v1/schemas/{event}", responses=error_responses(404, 422), tags=["lookups"])
    def schema(event: EventName) -> dict[str, Any]:
        """The JSON Schema of one type of event."""
        return json_schema(event)

    # The reader, not FastAPI, parses a body of events, so FastAPI has not seen these types.
    app.openapi()["components"]["schemas"] |= request_schema()[1]
    return BodyMiddleware(_Shortcut(app, ingest.routes[0]), system.settings.limits.body_bytes)


class _Shortcut:
    """Calls one POST route directly, since FastAPI's middleware and routing cost as much as checking 100 ticks.

    The route must take only the request and return a response, and it checks the key itself. It also sends
    each `EventStream`.
    """

    def __init__(self, app: ASGIApp, route: Any) -> None:
        self._app, self._path, self._endpoint = app, route.path, route.endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] != self._path:
            streams: list[EventStream] = []
            send = open_to_any_page_with_a_token(scope, send)
            await self._app({**scope, "streams": streams}, receive, send)
            for stream in streams:
                await stream.send_until_closed(receive, send)
            return
        request = Request(scope, receive)
        try:
            response = await self._endpoint(request)
        except ANSWERED_ERRORS as error:
            response = await answer_error(request, error)
        await response(scope, receive, send)


@dataclass(frozen=True)
class Probe:
    ok: bool
    problems: list[str]


def _probe_routes(system: System, auth: Authorizer) -> APIRouter:
    router = APIRouter(tags=["operations"])
    failing: dict[int | str, dict[str, Any]] = {503: {"model": Probe, "description": "The problems are listed."}}

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def metrics(request: Request) -> Response:
        """Prometheus metrics. While a team has a token, those that tell of play need a key that may read."""
        is_trusted = not auth.may_be_a_player(request)
        families = [family for family in REGISTRY.collect() if is_trusted or NOT_OF_PLAY.match(family.name)]
        return Response(generate_latest(SimpleNamespace(collect=lambda: families)), media_type=CONTENT_TYPE_LATEST)

    @router.get("/healthz", responses=failing)
    async def healthz(response: Response) -> Probe:
        """Fails when a worker in this process has lag and makes no progress, unless it waits for Kafka or Redis."""
        return _probe(response, await system.check_health())

    @router.get("/readyz", responses=failing)
    async def readyz(response: Response) -> Probe:
        """Fails while Kafka is away, or a worker in this process is waiting or has yet to join its group."""
        return _probe(response, await system.check_readiness())

    return router


def _probe(response: Response, problems: list[str]) -> Probe:
    response.status_code = 503 if problems else 200
    return Probe(not problems, problems)
