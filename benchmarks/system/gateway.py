"""Ticks through one gateway process into Kafka, in batches of 100, beside the last release and a bare server."""

import asyncio
import time
from itertools import islice
from operator import itemgetter
from typing import Annotated

import aiohttp
import orjson
import typer
import uvicorn
from fastapi import FastAPI, Request

from benchmarks.publishing import publish
from benchmarks.system.rig import OURS, RELEASE, cpu_seconds, rig
from deploy.local import traffic
from deploy.local.release import release
from deploy.local.services import Squadsense

CONNECTIONS, REQUESTS, BATCH, ROUNDS = 8, 1500, 100, 3
RATE = "ticks_per_cpu_second"


async def ticks_through(server: Squadsense, bodies: list[bytes]) -> dict[str, int]:
    async def post(session: aiohttp.ClientSession, share: list[bytes]) -> int:
        accepted = 0
        for body in share:
            async with session.post(f"{server.url}/v1/events", data=body, raise_for_status=True) as response:
                accepted += (await response.json())["accepted"]
        return accepted

    started, cpu = time.monotonic(), cpu_seconds(server)
    async with aiohttp.ClientSession() as session:
        ticks = sum(await asyncio.gather(*(post(session, bodies[n::CONNECTIONS]) for n in range(CONNECTIONS))))
    return {
        "ticks_per_second": round(ticks / (time.monotonic() - started)),
        RATE: round(ticks / (cpu_seconds(server) - cpu)),
    }


def serve_bare(port: int) -> None:
    """The ceiling for this web stack: it checks nothing and stores nothing."""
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
        bodies = [b"[%b]" % b",".join(islice(ticks, BATCH)) for _ in range(REQUESTS)]
        servers = {
            OURS: deployment.start("gateway"),
            RELEASE: older.start("gateway", env=release()),
            "bare FastAPI": deployment.start("bare", module="benchmarks.system.gateway"),
        }
        for server in servers.values():
            server.wait()
        rounds = [{who: asyncio.run(ticks_through(s, bodies)) for who, s in servers.items()} for _ in range(ROUNDS)]
    best = {who: max((each[who] for each in rounds), key=itemgetter(RATE)) for who in servers}
    return publish("system-gateway", {**best, f"speed_against_{RELEASE}": best[OURS][RATE] / best[RELEASE][RATE]})


if __name__ == "__main__":
    typer.run(main)
