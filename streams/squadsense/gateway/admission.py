"""The limits on a whole gateway process, as opposed to one request."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from squadsense.gateway.refusals import too_busy


class Rate:
    """A token bucket that holds `saved_s` seconds' events. A request may overdraw it, so that any size can pass."""

    def __init__(self, per_second: int, saved_s: float = 1) -> None:
        self._per_second, self._saved_s = per_second, saved_s
        self._paid_until = -math.inf

    def has_room(self, now: float) -> bool:
        return self._paid_until <= now

    def check(self, now: float) -> None:
        if not self.has_room(now):
            reason = f"Events are coming faster than limits.events_per_second, which is {self._per_second}."
            raise too_busy(reason, math.ceil(self._paid_until - now))

    def spend(self, events: int, now: float) -> None:
        self._paid_until = max(self._paid_until, now - self._saved_s) + events / self._per_second


class Capacity:
    """Room for so much at once. Whoever finds it full is refused rather than queued."""

    def __init__(self, room: int, reason: str) -> None:
        self._room = room
        self._reason = reason

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def check(self) -> None:
        if self.is_full:
            raise too_busy(self._reason)

    @contextmanager
    def taking(self, amount: int = 1) -> Iterator[None]:
        self._room -= amount
        try:
            yield
        finally:
            self._room += amount
