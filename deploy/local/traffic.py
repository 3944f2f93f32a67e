"""Synthetic traffic as a game's own producer writes it, cheap enough to make that it can outrun a worker."""

import heapq
import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import confluent_kafka
import orjson

from deploy.local.kafka_tools import KIND
from squadsense.events import encode
from squadsense.settings import Settings
from squadsense_models.events.schema import as_game_event
from squadsense_models.formations import simulate_match
from squadsense_models.styles import MatchResult, simulate_results
from squadsense_models.tactics.simulate import Telemetry, simulate_fight

HZ = 10
SQUADS_PER_MATCH = 8
MATCH_STEPS = 60 * HZ
BEAT_S = 0.01  # what is due is sent this often
QUEUED_RECORDS = 50_000

# The kinds of record that stay in a topic from one release to the next.
CLEAN, RECORDING, MATCH_END, ERASURE = b"clean", b"recording", b"match-end", b"erasure"

_ID = "@match@"


class Message(NamedTuple):
    """A record to send. Its key chooses its partition, unless `partition` is given."""

    topic: str
    key: bytes | None
    value: bytes
    kind: bytes | None = None
    partition: int | None = None

    @property
    def headers(self) -> list[tuple[str, bytes]]:
        return [(KIND, self.kind)] if self.kind else []


Timed = tuple[float, Message]
"""A message, and the seconds from the start at which it is due."""


def battles(
    settings: Settings,
    squads: int,
    *,
    per_match: int = SQUADS_PER_MATCH,
    packed: bool = True,
    kind: bytes | None = None,
    name: str = "m",
    seed: int = 0,
) -> Iterator[Timed]:
    """Return endless ticks of squads of eight at 10 Hz. A match lasts a minute, and another then takes its place.

    They come in over the first second and a half. Matches that all began on one tick would be looked at on the same
    ticks ever after, in bursts that no game has.
    """
    ticks, matches = f"{settings.prefix}.ticks", f"{settings.prefix}.matches"
    values = [[b"[%b]" % b",".join(step)] if packed else step for step in _simulate_steps(min(squads, per_match), seed)]
    slots = max(squads // per_match, 1)

    def messages() -> Iterator[Timed]:
        for step, slot in ((step, slot) for step in itertools.count() for slot in range(slots) if step >= slot % 15):
            age = (step + slot * MATCH_STEPS // slots) % MATCH_STEPS
            due, began = (step + slot / slots) / HZ, (step - age + slot / slots) / HZ
            key = f"{name}{slot}_{began:.4f}".encode()
            yield from ((due, Message(ticks, key, value.replace(_ID.encode(), key), kind)) for value in values[age])
            if age == MATCH_STEPS - 1:
                end = orjson.dumps({"match_id": key.decode()})
                yield due, Message(ticks, key, end, MATCH_END)
                yield from ((due, Message(matches, key, end, MATCH_END, n)) for n in range(settings.partitions))

    return messages()


def fights(settings: Settings, *, seed: int = 0, at_once: int = 3, speed: float = 8) -> Iterator[Timed]:
    """Return endless simulated fights with their combat, `at_once` at a time and faster than life."""

    def one_after_another(number: int) -> Iterator[Timed]:
        start = 0.0
        for n in itertools.count(1000 * seed + number, at_once):
            key = f"fight-{seed}-{n}"
            for second, events in itertools.groupby(simulate_fight(key, n, Telemetry(hz=2)), lambda e: int(e.ts)):
                value = b"[%b]" % b",".join(encode(as_game_event(event)) for event in events)
                yield start + second / speed, Message(f"{settings.prefix}.ticks", key.encode(), value, RECORDING)
            start += second / speed
            yield start, end_of(settings, key, winner="blue")

    return heapq.merge(*map(one_after_another, range(at_once)), key=lambda timed: timed[0])


def end_of(settings: Settings, match_id: str, **fields: str) -> Message:
    """Return a match's end, as the marker that the formations and archive workers read."""
    end = orjson.dumps({"match_id": match_id, **fields})
    return Message(f"{settings.prefix}.ticks", match_id.encode(), end, MATCH_END)


def due_at(match_id: str, ts: float) -> float:
    """Return when a tick of `battles` was due, in seconds from the start. A match's id says when it began."""
    return float(match_id.rpartition("_")[2]) + ts


def results(
    settings: Settings, per_second: float, *, players: int, seed: int = 0, repeats: float = 0
) -> Iterator[Timed]:
    """Return endless results, of which the share `repeats` are sent twice. Past 500, players are copies."""
    topic, chance = f"{settings.prefix}.matches", random.Random(seed)
    originals = min(players, 500)
    season = _simulate_results(originals, seed)

    def messages() -> Iterator[Timed]:
        for n, result in enumerate(itertools.cycle(season)):
            player_id = f"{result.player_id}-{chance.randrange(players // originals)}"
            match_id = f"{result.match_id}-{seed}-{n // len(season)}"
            message = Message(
                topic, player_id.encode(), encode(replace(result, match_id=match_id, player_id=player_id))
            )
            yield from [(n / per_second, message)] * (2 if chance.random() < repeats else 1)

    return messages()


def lasting(seconds: float, traffic: Iterable[Timed]) -> Iterator[Timed]:
    """Return the first seconds of some traffic."""
    return itertools.takewhile(lambda timed: timed[0] < seconds, traffic)


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.time(), 0))


class Producer:
    """Sends open-loop: each message leaves when it is due, however the earlier ones are faring.

    The client is librdkafka's, since one in Python would take a third of a core from what is being measured.
    """

    def __init__(self, settings: Settings) -> None:
        options = {"partitioner": "murmur2_random", "enable.idempotence": True, "linger.ms": 1, "log_level": 0}
        self._client = confluent_kafka.Producer(
            {"bootstrap.servers": settings.kafka, "reconnect.backoff.max.ms": 500, **options}
        )
        self.started = time.time()
        self.late_s = 0.0
        """The most that it has fallen behind the traffic."""

    def play(self, traffic: Iterable[Timed], started: float = 0, wait: Callable[[float], None] = sleep_until) -> None:
        """Send each message when it is due, counting from the Unix time `started`. By default, all are overdue."""
        self.started = started
        for beat, messages in itertools.groupby(traffic, lambda timed: math.ceil(timed[0] / BEAT_S)):
            wait(due := started + beat * BEAT_S)
            self.late_s = max(self.late_s, time.time() - due)
            for _, m in messages:
                partition = -1 if m.partition is None else m.partition
                self._client.produce(m.topic, m.value, m.key, partition, headers=m.headers)
            while len(self._client) > QUEUED_RECORDS:
                self._client.poll(BEAT_S)
            self._client.poll(0)
        if unsent := self._client.flush(120):
            raise TimeoutError(f"waited 120 s to send the last {unsent} records")


@contextmanager
def playing(settings: Settings, *traffics: Iterable[Timed]) -> Iterator[Producer]:
    """Send in the background for as long as the block runs, and an hour at most."""
    producer, stop = Producer(settings), threading.Event()
    merged = lasting(3600, heapq.merge(*traffics, key=lambda timed: timed[0]))
    traffic = itertools.takewhile(lambda _: not stop.is_set(), merged)
    with ThreadPoolExecutor(1) as thread:
        played = thread.submit(producer.play, traffic, producer.started)
        try:
            yield producer
        finally:
            stop.set()
        played.result()


@cache
def _simulate_steps(squads: int, seed: int) -> list[list[bytes]]:
    """Return the ticks of each step of one match."""
    ticks = simulate_match(_ID, squads=squads, units=8, seconds=MATCH_STEPS / HZ, hz=HZ, seed=seed)
    steps = itertools.groupby(ticks, lambda tick: tick.ts)
    return [[encode(replace(tick, label=None)) for tick in step] for _, step in steps]


@cache
def _simulate_results(players: int, seed: int) -> Sequence[MatchResult]:
    return simulate_results(players=players, results=40_000, styles=4, seed=seed).results
