"""A proxy on loopback that stands for the network between one process and Kafka or Redis, and can be cut."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Literal, Self, get_args

from deploy.local.services import LOOPBACK, free_port

Cut = Literal["closed", "silent", "delayed"]
"""What a cut does to each connection, both those that are open and those that are made before it is mended.

`closed` resets them. `silent` drops their bytes for good and tells neither end, as a firewall does that has forgotten
them. `delayed` holds their bytes, and delivers them when the link is mended.
"""
CUTS: tuple[Cut, ...] = get_args(Cut)

Read = Callable[[asyncio.StreamReader], Awaitable[bytes]]


class Link:
    """Forwards to `address`, which is one or more HOST:PORT on loopback, for as long as a `with` block runs."""

    def __init__(self, address: str) -> None:
        self._routes = {free_port(): int(server.rpartition(":")[2]) for server in address.split(",")}
        self.address = ",".join(f"{LOOPBACK}:{port}" for port in self._routes)
        self._cut: Cut | None = None
        self._cut_before: bytes | None = None
        self._flowing = asyncio.Event()
        self._open: set[asyncio.StreamWriter] = set()
        self._silenced: set[asyncio.StreamWriter] = set()
        self._ended = asyncio.Event()

    def __enter__(self) -> Self:
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listening)], daemon=True)
        self._thread.start()
        if not listening.wait(30):
            raise TimeoutError(f"cannot listen on {self.address}")
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._ended.set)
        self._thread.join()

    @property
    def is_cut(self) -> bool:
        return self._cut is not None

    def cut(self, how: Cut) -> None:
        self._change_on_loop(how)

    def mend(self) -> None:
        self._change_on_loop(None)

    def cut_before(self, marker: bytes) -> None:
        """Go silent at the first request that holds these bytes, so that the server never has it."""
        self._cut_before = marker

    def redirect(self, port: int) -> None:
        """Send new connections to another server, as a name does that has moved. Open ones stay where they are."""
        self._routes = dict.fromkeys(self._routes, port)

    def _change_on_loop(self, cut: Cut | None) -> None:
        async def change() -> None:
            self._change(cut)

        asyncio.run_coroutine_threadsafe(change(), self._loop).result()

    async def _serve(self, listening: threading.Event) -> None:
        self._loop = asyncio.get_running_loop()
        self._change(None)
        listeners = [
            await asyncio.start_server(partial(self._connect, port), LOOPBACK, port, limit=2**20)
            for port in self._routes
        ]
        listening.set()
        await self._ended.wait()
        for listener in listeners:
            listener.close()
        self._change("closed")
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    def _change(self, cut: Cut | None) -> None:
        self._cut = cut
        if cut == "closed":
            for writer in self._open:
                writer.transport.abort()
        elif cut == "silent":
            self._silenced |= self._open
        (self._flowing.clear if cut == "delayed" else self._flowing.set)()

    async def _connect(self, port: int, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        try:
            replies, server = await asyncio.open_connection(LOOPBACK, self._routes[port], limit=2**20)
        except OSError:
            client.transport.abort()
            return
        self._open |= {client, server}
        self._change(self._cut)
        await asyncio.gather(
            self._pump(self._read_request, requests, server), self._pump(self._read_reply, replies, client)
        )
        for writer in (client, server):
            writer.close()
            self._open.discard(writer)
            self._silenced.discard(writer)

    async def _pump(self, read: Read, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while data := await read(source):
                await self._flowing.wait()
                if sink.is_closing():
                    break
                if sink not in self._silenced:
                    sink.write(data)
                    await sink.drain()
        await self._flowing.wait()
        if sink not in self._silenced:
            sink.close()

    async def _read_request(self, source: asyncio.StreamReader) -> bytes:
        data = await source.read(2**20)
        if self._cut_before and self._cut_before in data:
            self._cut_before = None
            self._change("silent")
        return data

    async def _read_reply(self, source: asyncio.StreamReader) -> bytes:
        return await source.read(2**20)


class KafkaLink(Link):
    """A link that puts its own ports in the brokers' replies, so that a client which follows them stays on it."""

    async def _read_reply(self, source: asyncio.StreamReader) -> bytes:
        size = await source.readexactly(4)
        reply = await source.readexactly(int.from_bytes(size))
        for near, far in self._routes.items():
            reply = reply.replace(LOOPBACK.encode() + far.to_bytes(4), LOOPBACK.encode() + near.to_bytes(4))
        return size + reply
