"""Streams on one gateway: its memory, its connections to Redis, and how long a POST takes beside them."""

import asyncio
import resource
import statistics
import time
from collections import Counter
from collections.abc import Awaitable
from typing import Annotated, Any

import aiohttp
import orjson
import typer
import uvloop

from benchmarks.publishing import publish
from benchmarks.system.rig import rig
from deploy.local.deployment import Deployment
from deploy.local.services import LOOPBACK, Squadsense
from squadsense.store.feeds import FIELD, MATCH_EVENTS

EVENT = orjson.dumps({"type": "formation", "padding": "x" * 600})
RESULT = {"match_id": "posted", "player_id": "p", "ts": 0, "score": 500}
READERS_PER_MATCH, JOINERS, CONNECTING_AT_ONCE = 10, 1000, 50
EARLIER_EVENTS = 30  # in each match's feed when its readers connect
LIVE_S, EVENT_EVERY_S, POST_EVERY_S = 10, 2, 0.02
LIMIT_S = 600  # for each stretch of load


class Stream(asyncio.Protocol):
    """Reads one stream, and counts its events."""

    def __init__(self, match_id: str) -> None:
        self._match_id, self._tail = match_id, b""
        self.status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.events = 0

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        transport.write(b"GET /v1/matches/%b/stream HTTP/1.1\r\nHost: localhost\r\n\r\n" % self._match_id.encode())

    def data_received(self, data: bytes) -> None:
        if not self.status.done():
            self.status.set_result(int(data.split(maxsplit=2)[1]))
        data = self._tail + data
        self.events, self._tail = self.events + data.count(b"data: "), data[-5:]


class Load:
    def __init__(self, deployment: Deployment, gateway: Squadsense) -> None:
        self._store, self._gateway = deployment.store, gateway
        self._connecting = asyncio.Semaphore(CONNECTING_AT_ONCE)

    def append(self, match_ids: list[str]) -> None:
        pipeline = self._store.redis.pipeline()
        for match_id in match_ids:
            pipeline.xadd(self._store.keys.feed(match_id), {FIELD: EVENT})
        pipeline.execute()

    async def open(self, match_id: str) -> Stream:
        async with self._connecting:
            loop = asyncio.get_running_loop()
            _, stream = await loop.create_connection(lambda: Stream(match_id), LOOPBACK, self._gateway.port)
            await stream.status
        return stream

    async def measure(self, work: Awaitable[object]) -> dict[str, float]:
        """Post one result after another until the work is done."""
        gateway, task = self._gateway, asyncio.ensure_future(asyncio.wait_for(work, LIMIT_S))
        began, cpu_s, waits, memory_mb = time.monotonic(), gateway.cpu_s, [], []
        async with aiohttp.ClientSession(gateway.url, raise_for_status=True) as session:
            while not task.done():
                sent = time.monotonic()
                async with session.post("/v1/events", json=RESULT) as response:
                    await response.read()
                waits.append(time.monotonic() - sent)
                memory_mb.append(gateway.memory_mb)
                await asyncio.sleep(POST_EVERY_S)
        task.result()
        return {
            "seconds": time.monotonic() - began,
            "cpu_s": gateway.cpu_s - cpu_s,
            "posts": len(waits),
            "post_p50_ms": 1000 * statistics.median(waits),
            "post_p99_ms": 1000 * statistics.quantiles(waits, n=100, method="inclusive")[-1],
            "peak_mb": round(max(memory_mb)),
            "redis_connections": self._store.redis.info("clients")["connected_clients"] - 1,
        }


async def received(streams: list[Stream], events: int) -> None:
    while any(stream.events < events for stream in streams):
        await asyncio.sleep(0.1)


async def run(load: Load, readers: int) -> dict[str, object]:
    matches, streams = [f"m{n}" for n in range(readers // READERS_PER_MATCH)], list[Stream]()

    async def join_full_feed() -> None:
        joiners = await asyncio.gather(*(load.open("full") for _ in range(JOINERS)))
        await received(joiners, MATCH_EVENTS)
        for stream in joiners:
            stream.transport.close()

    async def connect() -> None:
        streams.extend(await asyncio.gather(*map(load.open, matches * READERS_PER_MATCH)))

    async def follow() -> None:
        for step in range(10 * LIVE_S):
            await asyncio.to_thread(load.append, matches[step % (10 * EVENT_EVERY_S) :: 10 * EVENT_EVERY_S])
            await asyncio.sleep(0.1)
        await received(streams, EARLIER_EVENTS + LIVE_S // EVENT_EVERY_S)

    load.append(["full"] * MATCH_EVENTS + matches * EARLIER_EVENTS)
    await load.measure(asyncio.sleep(1))  # to warm up
    found: dict[str, object] = {
        "no readers": await load.measure(asyncio.sleep(5)),
        f"{JOINERS:,} join a full feed": await load.measure(join_full_feed()),
        f"{readers:,} connect": await load.measure(connect()),
        f"{readers:,} follow {len(matches):,} matches": await load.measure(follow()),
    }
    streams.append(await load.open("surplus"))
    return found | {"statuses": Counter(stream.status.result() for stream in streams)}


def main(readers: Annotated[int, typer.Option(min=JOINERS, max=15_000)] = 10_000) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (readers + 1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with rig() as deploy, deploy(limits={"readers": readers}) as deployment:
        gateway = deployment.start("gateway")
        gateway.wait()
        publish("system-readers", uvloop.run(run(Load(deployment, gateway), readers)))


if __name__ == "__main__":
    typer.run(main)
