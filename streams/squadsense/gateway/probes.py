"""The gateway's routes for Prometheus and an orchestrator."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from squadsense.runtime.system import System


@dataclass(frozen=True)
class Probe:
    ok: bool
    problems: list[str]


def probe_routes(system: System) -> APIRouter:
    router = APIRouter(tags=["operations"])
    failing: dict[int | str, dict[str, Any]] = {503: {"model": Probe, "description": "The problems are listed."}}

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @router.get("/healthz", responses=failing)
    async def healthz(response: Response) -> Probe:
        """Fails when a worker in this process has lag and makes no progress."""
        return _probe(response, await system.check_health())

    @router.get("/readyz", responses=failing)
    async def readyz(response: Response) -> Probe:
        """Fails while Kafka or Redis is away, or a worker in this process has yet to join its group."""
        return _probe(response, await system.check_readiness())

    return router


def _probe(response: Response, problems: list[str]) -> Probe:
    response.status_code = 503 if problems else 200
    return Probe(not problems, problems)
