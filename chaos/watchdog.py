"""Catches a process that is stuck while it tells its orchestrator that all is well."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import httpx
from kafka.errors import KafkaError

from chaos.verifier import require
from deploy.local.services import Squadsense

PATIENCE_S = 60
PROGRESS_AT_WORK = ("events_in_total", "events_accepted_total", "rows_archived_total")
PROGRESS = (*PROGRESS_AT_WORK, "events_skipped_total", "batch_size_sum")  # an archive writes rows once a minute


class Watchdog:
    """Follows each process through its restarts, until `stop`."""

    def __init__(self, patience_s: float = PATIENCE_S) -> None:
        self._patience_s = patience_s
        self._stopped = threading.Event()
        self._excused_at: dict[str, float] = {}
        self.stuck: set[str] = set()

    def watch(self, process: Squadsense, has_work: Callable[[], bool]) -> None:
        """Asking Kafka for work can take minutes in an outage, so it must not come between two looks at the probes."""
        self._excuse(process)
        threading.Thread(target=self._follow_probes, args=[process], daemon=True).start()
        threading.Thread(target=self._follow_work, args=[process, has_work], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def check(self) -> None:
        stuck = " and ".join(sorted(self.stuck))
        require(not stuck, f"{stuck} had work and made no progress for {self._patience_s:g} s with both probes green")

    def _follow_probes(self, process: Squadsense) -> None:
        last = None
        while not self._stopped.wait(self._patience_s / 30):
            done = _progress_if_green(process)
            if done is None or done != last:
                last = done
                self._excuse(process)
            elif time.monotonic() - self._excused_at[process.name] >= self._patience_s:
                self.stuck.add(process.name)

    def _follow_work(self, process: Squadsense, has_work: Callable[[], bool]) -> None:
        while not self._stopped.wait(self._patience_s / 10):
            if time.monotonic() - self._excused_at[process.name] > self._patience_s / 10 and not _may_be(has_work):
                self._excuse(process)

    def _excuse(self, process: Squadsense) -> None:
        self._excused_at[process.name] = time.monotonic()


def _progress_if_green(process: Squadsense) -> float | None:
    with suppress(httpx.TransportError):
        if process.passes("healthz") and process.passes("readyz"):
            return process.metric(*PROGRESS)
    return None


def _may_be(condition: Callable[[], bool]) -> bool:
    """A Kafka that cannot say how much waits is no excuse: the probes should be saying that it is away."""
    try:
        return condition()
    except KafkaError:
        return True
