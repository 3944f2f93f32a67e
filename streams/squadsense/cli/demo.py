"""Feeding the game or a recording to the system, each event when it is due.

The simulated game: its matches, its past season, and the results that follow.

What the demo prints as it goes.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import typer
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from squadsense.cli.recordings import timetable
from squadsense.errors import Unavailable
from squadsense.events import Fault
from squadsense.events.outgoing import rejection
from squadsense.records import RECORDING, Message
from squadsense.runtime.system import System
from squadsense.runtime.topics import Topics
from squadsense.store.connection import Store
from squadsense.store.feeds import append_rejections
from squadsense.store.matches import live_matches, read_view
from squadsense.store.players import read_catalogue, save_players, swap_catalogue
from squadsense.store.transaction import Conflict, Transaction
from squadsense_models.events.schema import EndEvent, Event, as_game_event
from squadsense_models.formations import simulate_match
from squadsense_models.styles import MatchResult, StyleConfig, StyleModel, simulate_results
from squadsense_models.tactics.labels import TACTICS
from squadsense_models.tactics.simulate import Telemetry, simulate_fight

Schedule = Iterator[tuple[float, Sequence[Message]]]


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


ARENAS = {"harbour": 420, "quarry": 360, "airfield": 300}  # the seconds that a match lasts, so that they end apart
SQUADS, HZ = 4, 10
HEAD_START_S = 45  # played at once, so that the first look finds a timeline and some alerts

FIGHTS = ("ambush", "flank", "lure", "bounding", "siege", "assault", "withdraw", "fortify")
FIRST_FIGHT, FIGHT_HEAD_START_S = 1, 45

PLAYERS, STYLES = 150, 6
STRENGTH = 1.3  # styles a little plainer than in life, so that a short past is enough to find them
PAST_RESULTS, PAST_S = 20_000, 28 * 24 * 3600
LATER_RESULTS, RESULT_EVERY_S = 4000, 0.5


def past_and_later_results() -> tuple[Sequence[MatchResult], Sequence[MatchResult]]:
    season = simulate_results(players=PLAYERS, results=PAST_RESULTS + LATER_RESULTS, styles=STYLES, strength=STRENGTH)
    return season.results[:PAST_RESULTS], season.results[PAST_RESULTS:]


def learn_past(store: Store, config: StyleConfig, past: Sequence[MatchResult], now: float) -> bool:
    """Store the styles of a season that has just ended, unless there are styles already.

    It is learned in memory: through the agent it would take many times longer, and raise a season's alerts.
    """
    if read_catalogue(store)[1]:
        return False
    model = StyleModel(config)
    model.learn_many(replace(result, ts=now - PAST_S * (1 - n / len(past))) for n, result in enumerate(past, 1))
    write = Transaction(store)
    swap_catalogue(write, model.catalogue, old_tag=b"")
    save_players(write, model.players, model.pending)
    try:
        write.commit()
    except Conflict:
        return False
    return True


def arena(name: str, topics: Topics) -> Schedule:
    """One match after another. The first entry is the whole head start."""
    seconds = ARENAS[name]
    for round_ in itertools.count():
        match_id, start = f"{name}-{round_ + 1}", round_ * seconds - HEAD_START_S
        seed = round_ * len(ARENAS) + list(ARENAS).index(name)
        ticks = simulate_match(match_id, squads=SQUADS, units=None, seconds=seconds, hz=HZ, seed=seed)
        end = topics.pack([EndEvent(match_id)])
        if round_ == 0:
            # An earlier demo on the same Redis may have left this match open. Compiling must not shed its ticks.
            yield 0, end + topics.pack(itertools.islice(ticks, HEAD_START_S * HZ * SQUADS), RECORDING)
        for due, batch in timetable(ticks, 1):
            yield max(start, 0) + due, topics.pack(batch)
        yield start + seconds, end


def skirmishes(topics: Topics) -> Schedule:
    """One fight after another, through all the tactics. The first is an ambush, half a minute from being sprung."""
    start = 0.0
    for n, script in enumerate(itertools.cycle(FIGHTS)):
        match_id = f"skirmish-{n + 1}"
        events = list(
            map(as_game_event, simulate_fight(match_id, FIRST_FIGHT + n, Telemetry(HZ, bystanders=0), script, 70))
        )
        head_start = sum(event.ts < FIGHT_HEAD_START_S for event in events) if n == 0 else 0
        yield start, topics.pack([EndEvent(match_id), *events[:head_start]], RECORDING)
        for due, batch in timetable(events[head_start:], 1):
            yield start + due, topics.pack(batch)
        start += due
        yield start, topics.pack([EndEvent(match_id, winner="blue")])


def endless_results(results: Sequence[MatchResult], topics: Topics) -> Schedule:
    """The same players for ever, in matches that are new each time round."""
    for n, result in enumerate(itertools.cycle(results)):
        played_now = replace(result, match_id=f"{result.match_id}-{n // len(results) + 1}", ts=time.time())
        yield n * RESULT_EVERY_S, topics.pack([played_now])


NARRATE_EVERY_S = 0.5


async def narrate(system: System) -> None:
    """Print what is new since the last look. However fast the game runs, that is a few lines."""
    told: dict[object, str] = {}
    while True:
        news = await asyncio.to_thread(dict, _state_in_words(system))
        for line in (line for fact, line in news.items() if fact not in told):
            typer.echo("".join(filter(str.isprintable, line)))  # a recording's names must not steer the terminal
        told = news
        await asyncio.sleep(NARRATE_EVERY_S)


def _state_in_words(system: System) -> Iterator[tuple[object, str]]:
    """The styles, and the newest matches' labels and alerts: each as a key that lasts while it holds, and a line."""
    store = system.store
    for style in StyleModel(system.settings.styles, read_catalogue(store)[0]).styles():
        yield style.style_id, f"{'style':<12} {style.size:4} players  {style.name}"
    for match_id in live_matches(store, len(ARENAS) + 1):
        placed, battle = read_view(store, match_id)
        alerts = list(battle.alerts) if battle else []
        for live, _ in placed:
            squad, watch = live.squad, live.watch
            name, held = " ".join(filter(None, squad[1:])), battle and battle.held.get(squad[1:])
            labels = [(watch.label, watch.since, live.confidence)]
            labels += [(str(TACTICS[held.tactic]), held.since, held.confidence)] if held and held.tactic else []
            for label, since, confidence in labels:
                yield (squad, label, since), f"{match_id:<12} {since:10.1f} s  {name:<14} {label:<8} {confidence:.0%}"
            alerts += watch.firing.values()
        yield from ((alert.id, f"{match_id:<12} {alert.severity:>12}  {alert.message}") for alert in alerts)
