"""Put the gateway's routes together, with those for Prometheus and an orchestrator."""

import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from starlette.types import ASGIApp, Receive, Scope, Send

from squadsense import __version__, archive
from squadsense.gateway import history
from squadsense.gateway.auth import Authorizer, open_to_any_page_with_a_token, token_routes
from squadsense.gateway.dashboard import dashboard_routes, sign_out
from squadsense.gateway.errors import ANSWERED_ERRORS, answer_error, error_responses
from squadsense.gateway.feeds import EventStream, feed_routes
from squadsense.gateway.ingest import Ingester, ingest_routes, json_schema, request_schema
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
        exception_handlers=dict.fromkeys(ANSWERED_ERRORS, answer_error),
    )
    app.state.settings, ingester = system.settings, Ingester(system)
    auth = Authorizer(system.settings.keys, has_workers=bool(system.workers))
    app.include_router(ingest_routes(ingester, system, auth))
    app.include_router(token_routes(auth))
    app.include_router(feed_routes(system, auth, async_redis))
    app.include_router(history.reading, dependencies=[auth.require("read")])
    app.include_router(history.for_dashboard, dependencies=[auth.require("read")])
    app.include_router(history.marking, dependencies=[auth.require("admin")])
    for routes in (player_routes, squad_routes, dashboard_routes, _probe_routes):
        app.include_router(routes(system, auth))
    app.add_api_route("/sign-out", sign_out, include_in_schema=False)
    if system.settings.archive:
        archive.review.warm_up()

    @app.get("/v1/schemas/{event}", responses=error_responses(404, 422), tags=["lookups"])
    def schema(event: EventName) -> dict[str, Any]:
        """The JSON Schema of one type of event."""
        return json_schema(event)

    # The reader, not FastAPI, parses a body of events, so FastAPI has not seen these types.
    app.openapi()["components"]["schemas"] |= request_schema()[1]

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] != "/v1/events":
            streams, send = list[EventStream](), open_to_any_page_with_a_token(scope, send)
            await app({**scope, "streams": streams}, receive, send)
            for stream in streams:
                await stream.send_until_closed(receive, send)
            return
        request = Request(scope, receive)
        try:  # the same as the route does, since FastAPI's middleware and routing cost as much as checking 100 ticks
            auth.check(request, "ingest")
            response = await ingester.ingest(request)
        except ANSWERED_ERRORS as error:
            response = await answer_error(request, error)
        await response(scope, receive, send)

    return BodyMiddleware(serve, system.settings.limits.body_bytes)


@dataclass(frozen=True)
class Probe:
    ok: bool
    problems: list[str]


def _probe_routes(system: System, auth: Authorizer) -> APIRouter:
    router = APIRouter(tags=["operations"])
    failing: dict[int | str, dict[str, Any]] = {503: {"model": Probe, "description": "The problems are listed."}}

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def metrics(request: Request) -> Response:
        """Prometheus metrics. Where a team may hold a token, those that tell of play need a key that may read."""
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
