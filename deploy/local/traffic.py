"""Synthetic traffic, cheap enough to make that it can outrun a worker on the same machine."""

import heapq
import itertools
import random
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from kafka import KafkaProducer

from squadsense.broker.topics import Message, Topics
from squadsense.events import encode
from squadsense.events.schema import EndEvent
from squadsense.settings import Settings
from squadsense_models.formations import simulate_match
from squadsense_models.styles import simulate_results

HZ = 10
SQUADS_PER_MATCH = 10
MATCH_STEPS = 60 * HZ

Timed = tuple[float, Message]
"""A message, and the seconds from the start at which it is due."""

_ID = "@match@"


@cache
def _film(squads: int) -> list[list[bytes]]:
    """One match of squads of eight: the ticks of each step."""
    ticks = simulate_match(_ID, squads=squads, units=8, seconds=MATCH_STEPS / HZ, hz=HZ, seed=0)
    steps = itertools.groupby(ticks, lambda tick: tick.ts)
    return [[encode(replace(tick, label=None)) for tick in step] for _, step in steps]


def battles(
    settings: Settings, squads: int, *, packed: bool = True, kind: bytes | None = None, name: str = "m"
) -> Iterator[Timed]:
    """So many live squads at 10 Hz, without end. A match lasts a minute, and another then takes its place.

    They come in over the first second and a half. Matches that all began on one tick would be looked at on the same
    ticks ever after, in bursts that no game has.
    """
    topics, film = Topics.under(settings.prefix), _film(min(squads, SQUADS_PER_MATCH))
    reels = [[b"[%b]" % b",".join(ticks)] if packed else ticks for ticks in film]
    slots = max(squads // SQUADS_PER_MATCH, 1)

    def messages() -> Iterator[Timed]:
        for step, slot in ((step, slot) for step in itertools.count() for slot in range(slots) if step >= slot % 15):
            round_, age = divmod(step + slot * MATCH_STEPS // slots, MATCH_STEPS)
            due, match_id = (step + slot / slots) / HZ, f"{name}{slot}-{round_}"
            key = match_id.encode()
            yield from ((due, Message(topics.ticks, key, reel.replace(_ID.encode(), key), kind)) for reel in reels[age])
            if age == MATCH_STEPS - 1:
                yield from ((due, marker) for marker in topics.pack([EndEvent(match_id)]))

    return messages()


def results(
    settings: Settings, per_second: float, *, players: int, seed: int = 0, repeats: float = 0
) -> Iterator[Timed]:
    """Results without end, of which a share are sent twice. Past 500, players are copies of one another."""
    topics, chance = Topics.under(settings.prefix), random.Random(seed)
    originals = min(players, 500)
    season = simulate_results(players=originals, results=40_000, styles=4, seed=seed).results

    def messages() -> Iterator[Timed]:
        for n, result in enumerate(itertools.cycle(season)):
            player_id = f"{result.player_id}-{chance.randrange(players // originals)}"
            (message,) = topics.pack(
                [replace(result, match_id=f"{result.match_id}-{seed}-{n // len(season)}", player_id=player_id)]
            )
            yield from [(n / per_second, message._replace(kind=None))] * (2 if chance.random() < repeats else 1)

    return messages()


def lasting(seconds: float, traffic: Iterable[Timed]) -> Iterator[Timed]:
    return itertools.takewhile(lambda timed: timed[0] < seconds, traffic)


class Producer:
    """Sends open-loop: each message leaves when it is due, however the earlier ones are faring."""

    def __init__(self, settings: Settings) -> None:
        options = {"batch_size": 2**19, "linger_ms": 5, "metrics_enabled": False, "reconnect_backoff_max_ms": 500}
        self._producer = KafkaProducer(bootstrap_servers=settings.kafka, **options)

    def play(self, traffic: Iterable[Timed], speed: float = 1, stop: threading.Event | None = None) -> None:
        self.started = time.time()
        for due, m in traffic:
            if stop and stop.is_set():
                break
            if (early := self.started + due / speed - time.time()) > 0:
                time.sleep(max(early, 0.005))  # waking for each message would cost more than sending it
            self._producer.send(m.topic, m.value, m.key, m.headers, m.partition)
        self._producer.flush(120)
        self._producer.close()


@contextmanager
def playing(settings: Settings, *traffics: Iterable[Timed]) -> Iterator[Producer]:
    """Send in the background for as long as the block runs, and an hour at most."""
    producer, stop = Producer(settings), threading.Event()
    traffic = lasting(3600, heapq.merge(*traffics, key=lambda timed: timed[0]))
    with ThreadPoolExecutor(1) as thread:
        played = thread.submit(producer.play, traffic, stop=stop)
        try:
            yield producer
        finally:
            stop.set()
        played.result()
