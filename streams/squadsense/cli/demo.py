"""`squadsense demo`: run `serve`, feed it a simulated game or a recording, and print what it finds."""

import asyncio
import heapq
import itertools
import math
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
import uvicorn
from starlette.responses import HTMLResponse
from starlette.types import Receive, Scope, Send
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from squadsense.cli import options
from squadsense.cli.compile import PARTS, show_compiling
from squadsense.cli.recordings import pace_events, read_batches
from squadsense.cli.simulate import as_match
from squadsense.errors import Unavailable, UserError
from squadsense.events import Fault
from squadsense.events.outputs import rejection
from squadsense.records import RECORDING, Message
from squadsense.runtime.system import System
from squadsense.runtime.topics import Topics
from squadsense.service import Service, listen, run, url_of
from squadsense.settings import Settings
from squadsense.stages import stages_for
from squadsense.store.connection import Store
from squadsense.store.feeds import append_rejections
from squadsense.store.matches import live_matches, read_view
from squadsense.store.player_index import count_members
from squadsense.store.players import read_catalogue, store_styles
from squadsense_models.events.schema import EndEvent, Event
from squadsense_models.formations import simulate_match
from squadsense_models.styles import MatchResult, StyleConfig, StyleModel, simulate_results
from squadsense_models.tactics.labels import TACTICS
from squadsense_models.tactics.simulate import Telemetry, simulate_fight
from squadsense_models.ticks import Tick

ARENAS = {"harbour": 420, "quarry": 360, "airfield": 300}  # a match's seconds, which differ so that they end apart
SQUADS, HZ = 4, 10
HEAD_START_S = 45  # played at once, so that the first look finds a timeline and some alerts
WANDER_M, WANDER_EVERY_S = 14, 40
FIGHTS = ("ambush", "flank", "lure", "bounding", "siege", "assault", "withdraw", "fortify")

PLAYERS, STYLES = 150, 6
STRENGTH = 1.3  # a little plainer than in life, so that a short past is enough to find the styles
PAST_RESULTS, PAST_S = 20_000, 28 * 24 * 3600
LATER_RESULTS, RESULT_EVERY_S = 4000, 0.5

PRINT_EVERY_S = 0.5
STARTING_PAGE = Path(__file__).parents[1] / "gateway" / "static" / "starting.html"

Recording = Iterable[Event | Fault | None]
Season = tuple[StyleModel, Sequence[MatchResult]]
"""A model that has learned the past, and the results that are yet to come."""
Schedule = Iterator[tuple[float, Sequence[Message]]]
"""Messages to publish, with the time at which they are due, in seconds from the start."""


@options.with_settings("host", "port", "redis", *options.MODELS, "archive", *options.INPUT)
def demo(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="A recording to play in place of the simulation.")
    ] = None,
    speed: Annotated[float, typer.Option(min=0.001, help="How many times faster than life to play.")] = 1,
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long, not at Ctrl-C.")] = None,
    *,
    settings: Settings,
) -> None:
    """Run `serve` on simulated matches, and show the labels here and on the dashboard."""
    if settings.given("kafka"):
        raise UserError("The settings name a Kafka, which the demo's matches must not reach. Run it without them.")
    if not settings.given("log_level"):
        settings.log_level = "warning"  # logs would bury the labels
    if not settings.given("tactics"):
        settings.tactics = "on"
    recording = (item for batch in read_batches(files, settings.reader()) for item in batch.events) if files else None
    clean_up = None
    if not settings.archive:
        scratch = TemporaryDirectory(prefix="squadsense-demo-")
        settings.archive, clean_up = scratch.name, scratch.cleanup
    season: list[Season] = []

    async def play(system: System, _url: str) -> None:
        if recording is None:
            game = _publish(system, _schedule_game(system.store, *season[0], topics), speed)
        else:
            game = _publish(system, _schedule_recording(recording, speed, system.store, topics), 1)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(game, _print_news(system))

    service = Service(list(stages_for(settings)), gateway=True, embedded=True, companion=play, at_exit=clean_up)
    listener, topics = listen(service, settings), Topics.under(settings.prefix)
    typer.echo(f"\n  The dashboard is at {url_of(listener)}  (Ctrl-C stops the demo)\n")
    # All that is slow comes first, so that the game's clock starts only when it can be watched.
    steps = {f"Loading the models for {name}": part for name, part in PARTS.items()}
    if recording is None:
        steps["Setting up the game"] = lambda: season.append(simulate_season(settings.styles))
    with show_compiling(with_tactics=True):
        _run_with_progress_page(steps, listener)
    run(service, settings, listener)


def _run_with_progress_page(steps: dict[str, Callable[[], None]], listener: socket.socket) -> None:
    """Run the steps, and meanwhile answer on the gateway's socket with a page that says which is under way."""
    started, done, template = time.monotonic(), 0, STARTING_PAGE.read_text("utf-8")

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        page = template.format(step=list(steps)[done], done=done, steps=len(steps), seconds=time.monotonic() - started)
        await HTMLResponse(page, 200 if scope["path"] == "/" else 503, {"Retry-After": "1"})(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(answer, log_config=None, lifespan="off", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=[[listener.dup()]], daemon=True)
    thread.start()
    for done, step in enumerate(steps.values()):  # noqa: B007
        step()
    server.should_exit = True
    thread.join()


async def _print_news(system: System) -> None:
    """Print whatever is new at each look. However fast the game runs, that is a few lines."""
    printed: dict[object, str] = {}
    while True:
        lines = await asyncio.to_thread(dict, _describe_state(system))
        for line in (line for key, line in lines.items() if key not in printed):
            typer.echo("".join(filter(str.isprintable, line)))  # a recording's names must not steer the terminal
        printed = lines
        await asyncio.sleep(PRINT_EVERY_S)


async def _publish(system: System, schedule: Schedule, speed: float) -> None:
    retrying = AsyncRetrying(retry=retry_if_exception_type(Unavailable), wait=wait_fixed(0.1))
    started = time.monotonic()
    while entry := await asyncio.to_thread(next, schedule, None):
        due, messages = entry
        await asyncio.sleep(started + due / speed - time.monotonic())
        await retrying(system.publisher.publish, messages)


def _schedule_recording(recording: Recording, speed: float, store: Store, topics: Topics) -> Schedule:
    def drop_faults() -> Iterator[Event]:
        for index, item in enumerate(recording):
            if isinstance(item, Fault):
                append_rejections(store, [rejection(item, {"index": index})])
            elif item is not None:
                yield item

    return ((due, topics.pack(batch, RECORDING)) for due, batch in pace_events(drop_faults(), speed))


def _schedule_game(store: Store, past: StyleModel, later: Sequence[MatchResult], topics: Topics) -> Schedule:
    schedules = [*(schedule_matches(patrols(each), topics) for each in ARENAS), schedule_matches(_skirmishes(), topics)]
    if store_styles(store, past):
        schedules.append(schedule_results(later, topics))
    else:
        typer.echo("Redis already holds styles, so no results are simulated: they would change them.")
    return heapq.merge(*schedules, key=itemgetter(0))


def schedule_matches(matches: Iterable[Sequence[Event | Tick]], topics: Topics) -> Schedule:
    """Schedule one match after another. The first entry is the whole head start."""
    start = 0.0
    for n, events in enumerate(matches):
        head_start = sum(getattr(event, "ts", math.inf) < HEAD_START_S for event in events) if n == 0 else 0
        # An earlier demo on the same Redis may have left this match open, so it is ended first.
        yield start, topics.pack([EndEvent(events[0].match_id), *events[:head_start]], RECORDING)
        for due, batch in pace_events(events[head_start:], 1):
            yield start + due, topics.pack(batch)
        start += due


def patrols(arena: str) -> Iterator[list[Event | Tick]]:
    for n in itertools.count():
        match_id, seed = f"{arena}-{n + 1}", n * len(ARENAS) + list(ARENAS).index(arena)
        ticks = simulate_match(match_id, squads=SQUADS, units=None, seconds=ARENAS[arena], hz=HZ, seed=seed)
        yield [*map(_give_order, ticks), EndEvent(match_id)]


def _give_order(tick: Tick) -> Tick:
    """Put a squad under orders once it has formed up. Now and then its last member wanders off, and comes back."""
    swing = math.sin(2 * math.pi * (tick.ts / WANDER_EVERY_S + len(tick.unit_ids) / 4))
    tick.xz[-1] += WANDER_M * max(swing, 0)
    return tick if tick.label in (None, "none", "cluster") else replace(tick, order=tick.label)


def _skirmishes() -> Iterator[list[Event]]:
    """Go through all the tactics. The first is an ambush that will soon be sprung."""
    for n, script in enumerate(itertools.cycle(FIGHTS), start=1):
        yield as_match(simulate_fight(f"skirmish-{n}", n, Telemetry(HZ, bystanders=0), script, 70))


def schedule_results(results: Sequence[MatchResult], topics: Topics) -> Schedule:
    """Schedule the results over and over, under new match ids each time, so that none is a repeat."""
    for n, result in enumerate(itertools.cycle(results)):
        played_now = replace(result, match_id=f"{result.match_id}-{n // len(results) + 1}", ts=time.time())
        yield n * RESULT_EVERY_S, topics.pack([played_now])


def simulate_season(config: StyleConfig) -> Season:
    """Learn the past here, since through the worker it would take far longer, and raise a season's alerts."""
    season = simulate_results(players=PLAYERS, results=PAST_RESULTS + LATER_RESULTS, styles=STYLES, strength=STRENGTH)
    model, now, past = StyleModel(config), time.time(), season.results[:PAST_RESULTS]
    model.learn_many(replace(result, ts=now - PAST_S * (1 - n / len(past))) for n, result in enumerate(past, 1))
    return model, season.results[PAST_RESULTS:]


def _describe_state(system: System) -> Iterator[tuple[object, str]]:
    """Yield a line for each style, and each label and alert of the newest matches, keyed by the fact that it states."""
    store = system.store
    if catalogue := read_catalogue(store)[0]:
        for style_id, size in count_members(store, catalogue.keys.ids).items():
            yield style_id, f"{'style':<12} {size:4} players  {catalogue.names[style_id]}"
    for match_id in live_matches(store, len(ARENAS) + 1):
        squads, battle = read_view(store, match_id)
        alerts = list(battle.alerts) if battle else []
        for live in squads:
            squad, watch = live.squad, live.alerts
            name, held = " ".join(filter(None, squad[1:])), battle and battle.held.get(squad[1:])
            labels = [(watch.label, watch.since, live.confidence)]
            labels += [(str(TACTICS[held.tactic]), held.since, held.confidence)] if held and held.tactic else []
            for label, since, confidence in labels:
                yield (squad, label, since), f"{match_id:<12} {since:10.1f} s  {name:<14} {label:<8} {confidence:.0%}"
            alerts += watch.firing.values()
        yield from ((alert.id, f"{match_id:<12} {alert.severity:>12}  {alert.message}") for alert in alerts)
