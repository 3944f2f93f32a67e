"""Which partition a key belongs on, and so which worker has its state.

That is where Kafka's clients put the key, until partitions are added. A match that is under way then stays where it
was, and its new ticks are passed on to there, behind those that wait. Were it to move, they would overtake them.
"""

import math

from squadsense.runtime.admin import TICK_RETENTION_MS
from squadsense.runtime.topics import partition_of
from squadsense.store.connection import Store

SWITCH_S = 30
"""Producers move to added partitions within this time, so a match that is first heard of later has nothing waiting."""
CACHED_MATCHES = 100_000


class Partitioner:
    """Gives each key its partition. Workers agree on a match's through Redis, where the first to meet it pins it."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._first_seen: dict[int, float] = {}  # by number of partitions
        self._pins: dict[str, int] = {}
        self._pinning_until = -math.inf

    def keep_matches_in_place(self, store: Store, topic_id: str | None, now: float) -> None:
        self._redis, self._key, counts = store.redis, store.keys.pins(topic_id), store.keys.partition_counts(topic_id)
        _, seen = store.redis.pipeline().hsetnx(counts, self.count, now).hgetall(counts).execute()
        self._first_seen = {int(count): float(at) for count, at in seen.items() if int(count) <= self.count}
        self._pinning_until = self._first_seen[self.count] + TICK_RETENTION_MS / 1000  # no reader is further behind

    def of_record(self, key: str, arrived: float) -> int:
        """Return the partition for an event with this key, which reached Kafka at the time `arrived`."""
        if len(self._first_seen) < 2:
            return partition_of(key, self.count)
        if key in self._pins:
            return self._pins[key]
        if arrived < self._pinning_until:
            in_use = [count for count, at in self._first_seen.items() if at + SWITCH_S < arrived]
            self._redis.hsetnx(self._key, key, partition_of(key, max(in_use, default=min(self._first_seen))))
        if len(self._pins) > CACHED_MATCHES:
            self._pins.clear()
        self._pins[key] = self.of(key)
        return self._pins[key]

    def of_stored(self, key: str, now: float) -> int:
        """Return the partition for a match that is live in Redis, and so may have ticks waiting where it began."""
        return self.of_record(key, 0 if now < self._pinning_until else now)

    def of(self, key: str) -> int:
        """Return a key's partition as it stands, and pin nothing."""
        if key in self._pins:
            return self._pins[key]
        pinned = self._redis.hget(self._key, key) if len(self._first_seen) > 1 else None
        return int(pinned) % self.count if pinned else partition_of(key, self.count)
