"""The simulated game: its matches, its past season, and the results that follow."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from squadsense.pacing import timetable
from squadsense.records import RECORDING, Message
from squadsense.runtime.topics import Topics
from squadsense.store.connection import Store
from squadsense.store.players import read_catalogue, save_players, swap_catalogue
from squadsense.store.transaction import Conflict, Transaction
from squadsense_models.events.schema import EndEvent, as_game_event
from squadsense_models.formations import simulate_match
from squadsense_models.styles import MatchResult, StyleConfig, StyleModel, simulate_results
from squadsense_models.tactics.simulate import Telemetry, simulate_fight

ARENAS = {"harbour": 420, "quarry": 360, "airfield": 300}  # the seconds that a match lasts, so that they end apart
SQUADS, HZ = 4, 10
HEAD_START_S = 45  # played at once, so that the first look finds a timeline and some alerts

FIGHTS = ("ambush", "flank", "lure", "bounding", "siege", "assault", "withdraw", "fortify")
FIRST_FIGHT, FIGHT_HEAD_START_S = 1, 45

PLAYERS, STYLES = 150, 6
STRENGTH = 1.3  # styles a little plainer than in life, so that a short past is enough to find them
PAST_RESULTS, PAST_S = 20_000, 28 * 24 * 3600
LATER_RESULTS, RESULT_EVERY_S = 4000, 0.5

Schedule = Iterator[tuple[float, Sequence[Message]]]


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
