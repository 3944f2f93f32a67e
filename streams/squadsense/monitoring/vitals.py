"""How an agent is getting on."""

import os
import socket
from collections.abc import Collection, Sequence
from typing import Any

from squadsense.broker.topics import Record
from squadsense.monitoring import metrics
from squadsense.store.reports import WorkerReport

STALL_S = 30


class Vitals:
    def __init__(self, stage: str, now: float) -> None:
        self.name = f"{stage}@{socket.gethostname()}:{os.getpid()}"
        self.waiting_for: str | None = None
        self.partitions: Collection[int] | None = None
        """None while the worker is joining its group."""
        self.stage = stage
        self.lag = 0
        self._kept_up_at = self._reported_at = now
        self._batches = 0
        self._latencies: list[float] = []
        self._latency_metric = metrics.LATENCY.labels(stage)
        self._batch_metric = metrics.BATCH_SIZE.labels(stage)
        metrics.RECORDS_LOST.labels(stage)  # from zero, so that its first step shows

    def note_batch(self, records: Sequence[Record], now: float) -> None:
        if not records:
            return
        self._kept_up_at = now
        self._batches += 1
        self._batch_metric.observe(len(records))
        for record in records:
            self._latencies.append(now - record.arrived)
            self._latency_metric.observe(now - record.arrived)

    def note_lag(self, lag: int, now: float) -> None:
        self.lag = lag
        if not lag:
            self._kept_up_at = now

    def stalled(self, now: float) -> bool:
        """Records are waiting and none has been finished for a while."""
        return self.lag > 0 and now - self._kept_up_at > STALL_S

    def report(self, health: dict[str, Any], now: float) -> WorkerReport:
        metrics.show_health(self.stage, health)
        metrics.LAG.labels(self.stage).set(self.lag)
        metrics.WAITING.labels(self.stage).set(self.waiting_for is not None)
        latencies, batches, seconds = sorted(self._latencies), self._batches, now - self._reported_at
        self._latencies, self._batches, self._reported_at = [], 0, now
        return WorkerReport(
            name=self.name,
            job=self.stage,
            at=now,
            partitions=None if self.partitions is None else sorted(self.partitions),
            lag=self.lag,
            records_per_s=len(latencies) / max(seconds, 1e-3),
            batch_size=len(latencies) / batches if batches else None,
            latency_p99_s=latencies[int(0.99 * len(latencies))] if latencies else None,
            waiting_for=self.waiting_for,
            stalled=self.stalled(now),
            model={name: figure for name, figure in health.items() if isinstance(figure, int | float | str)},
            warnings=health.get("warnings", []),
        )
