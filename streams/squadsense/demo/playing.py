"""Feeding the game or a recording to the system, each event when it is due."""

import asyncio
import heapq
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import typer
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from squadsense.demo.game import (
    ARENAS,
    Schedule,
    arena,
    endless_results,
    learn_past,
    past_and_later_results,
    skirmishes,
)
from squadsense.demo.narration import narrate
from squadsense.errors import Unavailable
from squadsense.events import Fault
from squadsense.events.outgoing import rejection
from squadsense.pacing import timetable
from squadsense.records import RECORDING
from squadsense.runtime.system import System
from squadsense.runtime.topics import Topics
from squadsense.store.connection import Store
from squadsense.store.feeds import append_rejections
from squadsense.store.squads import live_matches
from squadsense_models.events.schema import Event


class Demo:
    def __init__(self, recording: Iterable[Event | Fault] | None, speed: float, seconds: float | None) -> None:
        self._recording = recording
        self._speed = speed
        self._seconds = seconds

    async def run(self, system: System, url: str) -> None:
        topics = Topics.under(system.settings.prefix)
        ready = asyncio.Event()  # set when there is something to see
        if self._recording is None:
            game = _simulate(system, topics, self._speed, ready)
        else:
            game = _play(_playback(self._recording, self._speed, system.store, topics), 1, system)
            ready.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await asyncio.gather(game, self._present(system, url, ready, limit))

    async def _present(self, system: System, url: str, ready: asyncio.Event, limit: asyncio.Timeout) -> None:
        await ready.wait()
        typer.echo(f"\n  The dashboard is at {url}  (Ctrl-C stops the demo)\n")
        if self._seconds is not None:
            limit.reschedule(asyncio.get_running_loop().time() + self._seconds)
        await narrate(system)


async def _play(schedule: Schedule, speed: float, system: System) -> None:
    patiently = AsyncRetrying(retry=retry_if_exception_type(Unavailable), wait=wait_fixed(0.1))
    started = time.monotonic()
    while entry := await asyncio.to_thread(next, schedule, None):
        due, messages = entry
        await asyncio.sleep(started + due / speed - time.monotonic())
        await patiently(system.publisher.publish, messages)


async def _simulate(system: System, topics: Topics, speed: float, ready: asyncio.Event) -> None:
    typer.echo("Setting up a simulated game. The first run compiles the models, which can take a minute.")
    matches = heapq.merge(*(arena(name, topics) for name in ARENAS), skirmishes(topics), key=lambda entry: entry[0])
    await asyncio.gather(_play(matches, speed, system), _season(system, topics, speed, ready))


async def _season(system: System, topics: Topics, speed: float, ready: asyncio.Event) -> None:
    """The past at once, then a trickle of results."""
    # numba compiles one function at a time, so the squads go first.
    while not await asyncio.to_thread(live_matches, system.store, 1):
        await asyncio.sleep(0.1)
    past, later = await asyncio.to_thread(past_and_later_results)
    learned = await asyncio.to_thread(learn_past, system.store, system.settings.styles, past, time.time())
    ready.set()
    if learned:
        await _play(endless_results(later, topics), speed, system)
    else:
        typer.echo("Redis already holds styles, so no results are simulated: they would change them.")


def _playback(recording: Iterable[Event | Fault], speed: float, store: Store, topics: Topics) -> Schedule:
    def usable() -> Iterator[Event]:
        for index, item in enumerate(recording):
            if isinstance(item, Fault):
                append_rejections(store, [rejection(item, {"index": index})])
            else:
                yield item

    return ((due, topics.pack(batch, RECORDING)) for due, batch in timetable(usable(), speed))
