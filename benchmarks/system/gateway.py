"""Ticks through one gateway process into Kafka, in batches of 100, beside the last release and a bare server."""

import asyncio
from itertools import islice
from typing import Annotated

import aiohttp
import orjson
import typer
import uvicorn
from fastapi import FastAPI, Request

from benchmarks.publishing import publish
from benchmarks.side_by_side import OURS, RELEASE
from benchmarks.system.rig import pin, rig
from deploy.local import traffic
from deploy.local.release import release
from deploy.local.services import Squadsense

CONNECTIONS, REQUESTS, WARM_UP_REQUESTS, BATCH = 8, 3000, 200, 100


async def measure(server: Squadsense, bodies: list[bytes]) -> int:
    """Post the bodies, and return the ticks that the server accepted for each CPU second."""

    async def post(session: aiohttp.ClientSession, share: list[bytes]) -> int:
        accepted = 0
        for body in share:
            async with session.post(f"{server.url}/v1/events", data=body, raise_for_status=True) as response:
                accepted += (await response.json())["accepted"]
        return accepted

    cpu_s = server.cpu_s
    async with aiohttp.ClientSession() as session:
        ticks = sum(await asyncio.gather(*(post(session, bodies[n::CONNECTIONS]) for n in range(CONNECTIONS))))
    return round(ticks / (server.cpu_s - cpu_s))


async def measure_at_once(servers: dict[str, Squadsense], bodies: list[bytes]) -> dict[str, int]:
    rates = await asyncio.gather(*(measure(server, bodies) for server in servers.values()))
    return dict(zip(servers, rates, strict=True))


def serve_bare(port: int) -> None:
    """Serve the quickest route that this web stack allows, which checks nothing and stores nothing."""
    app = FastAPI()
    app.get("/readyz")(lambda: True)

    @app.post("/v1/events")
    async def events(request: Request) -> dict[str, int]:
        return {"accepted": len(orjson.loads(await request.body()))}

    uvicorn.run(app, port=port, log_level="warning")


def main(
    role: Annotated[str, typer.Argument(hidden=True)] = "", port: Annotated[int, typer.Option(hidden=True)] = 0
) -> None:
    if role == "bare":
        return serve_bare(port)
    with rig() as deploy, deploy() as deployment, deploy() as older:
        ticks = (m.value for _, m in traffic.battles(deployment.settings, 1000, packed=False) if m.kind is None)
        bodies = [b"[%b]" % b",".join(islice(ticks, BATCH)) for _ in range(WARM_UP_REQUESTS + REQUESTS)]
        servers = {
            OURS: deployment.start("gateway"),
            RELEASE: older.start("gateway", env=release()),
            "bare FastAPI": deployment.start("bare", module="benchmarks.system.gateway"),
        }
        for server in servers.values():
            server.wait()
            pin(server)
        asyncio.run(measure_at_once(servers, bodies[:WARM_UP_REQUESTS]))
        rates = asyncio.run(measure_at_once(servers, bodies[WARM_UP_REQUESTS:]))
    return publish("system-gateway", {"ticks_per_cpu_second": rates, "speed_up": rates[OURS] / rates[RELEASE]})


if __name__ == "__main__":
    typer.run(main)
