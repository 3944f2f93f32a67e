"""Every Prometheus metric, and the health of each worker. No label holds an id from a game."""

import os
import socket
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from math import nan
from typing import Any

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from squadsense.events import FaultCode
from squadsense.records import KIND_TAGGED, Record
from squadsense.store.reports import WorkerReport

disable_created_metrics()  # type: ignore[no-untyped-call]

STALL_S = 30
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
SKIPS = (
    *("uncounted", "repeat", "redelivered", "shed", "forwarded", "erased", "late", "spectator"),
    *("unit_without_position", "unknown_order", "unusable_value", "unplaced_combat", "excess_units", "excess_fire"),
)
TABLES = ("matches", "positions", "formations", "tactics", "fights", "combat", "results", "alerts")
REFUSALS = ("400", "401", "403", "410", "413", "422", "429", "503")


def _counter(name: str, about: str, label: str, values: Sequence[str]) -> Counter:
    """Make a counter whose series start at zero, since `rate` misses the first step of one that appears later."""
    counter = Counter(f"squadsense_{name}", about, [label])
    for value in values:
        counter.labels(value)
    return counter


EVENTS = {
    "accepted": _counter("events_accepted", "Events that the gateway passed on.", "type", list(KIND_TAGGED)),
    "in": _counter("events_in", "Events that reached a model.", "type", [*KIND_TAGGED, "erasure"]),
    "out": _counter(
        "events_out", "Events sent.", "type", ("formation", "tactic", "fight", "style", "alert", "rejected")
    ),
    "archived": _counter("rows_archived", "Rows that were written to the archive.", "table", TABLES),
    "rejected": _counter("events_rejected", "Input that could not be used.", "reason", list(FaultCode)),
    "skipped": _counter("events_skipped", "Input that was passed over, though no error.", "reason", SKIPS),
}
REFUSED = _counter("requests_refused", "Requests refused whole.", "status", REFUSALS)
SQUADS = {
    "begun": Counter("squadsense_squads_begun", "Squads heard from for the first time, or in a new round."),
    "restarted": Counter("squadsense_squad_restarts", "Squads begun afresh by a jump in their ts."),
}
FORECASTS = {
    "expected": Counter("squadsense_fights_expected", "The sum of the probabilities of the forecasts that are over."),
    "came_true": Counter("squadsense_fights_came_true", "Forecasts that a kill followed in time."),
}
RECORDS_LOST = Counter("squadsense_records_lost", "Records that retention dropped before they were read.", ["worker"])
WEBHOOKS = Counter("squadsense_webhook_deliveries", "Attempts to deliver an alert.", ["webhook", "outcome"])

LAG = Gauge("squadsense_consumer_lag", "Records waiting in this worker's partitions.", ["worker"])
WAITING = Gauge("squadsense_waiting", "1 while the worker waits for Kafka, Redis or the archive.", ["worker"])
ARCHIVE_EXPECTED = Gauge("squadsense_archive_expected", "1 if this process's settings name an archive.")
STATE_LOST = Gauge("squadsense_state_lost", "1 from when Redis is found empty until the styles are restored.")
LATENCY = Histogram(
    "squadsense_label_latency_seconds",
    "From a record's arrival until its outputs are safe.",
    ["worker"],
    buckets=SECONDS,
)
BATCH_SIZE = Histogram(
    "squadsense_batch_size", "Records in a batch.", ["worker"], buckets=(1, 3, 10, 30, 100, 300, 500)
)
INFERENCE = Histogram("squadsense_inference_seconds", "Rasterising and classifying a batch.", buckets=SECONDS)
REASSIGNMENT = Histogram("squadsense_reassignment_seconds", "Reassigning a batch of players.", buckets=SECONDS)

LIVE_SQUADS = Gauge("squadsense_live_squads", "Squads that this worker follows.")
LABEL_SHARE = Gauge("squadsense_label_ratio", "Share of live squads that hold each label.", ["label"])
CONFIDENCE = Gauge("squadsense_mean_confidence", "Mean confidence of the live squads' labels.", ["worker"])
STYLES = Gauge("squadsense_styles", "Living styles.")
ERROR = Gauge("squadsense_prediction_rmse", "Rolling error of the expected log score.", ["model"])
REASSIGNED = Gauge("squadsense_reassigned_ratio", "Share of its players that the last reassignment moved.", ["worker"])


_TIMINGS = {"inference": INFERENCE, "reassignment": REASSIGNMENT}

# The gauge for each figure of a stage's health that has one, given the stage's name.
_GAUGES: dict[str, Callable[[str], Gauge]] = {
    "live_squads": lambda _: LIVE_SQUADS,
    "mean_confidence": CONFIDENCE.labels,
    "styles": lambda _: STYLES,
    "moved_share": REASSIGNED.labels,
    "rmse": lambda _: ERROR.labels("styles"),
    "baseline_rmse": lambda _: ERROR.labels("global"),
}


def add_counts(counts: Mapping[tuple[str, str], int]) -> None:
    """Add counts that are keyed by a family in `EVENTS`, or "squads" or "forecasts", and a label."""
    for (family, label), n in counts.items():
        (EVENTS[family].labels(label) if family in EVENTS else (SQUADS | FORECASTS)[label]).inc(n)


def observe_timings(timings: Iterable[tuple[str, float]]) -> None:
    for name, seconds in timings:
        _TIMINGS[name].observe(seconds)


def _set_model_gauges(stage: str, health: Mapping[str, Any]) -> None:
    for name in health.keys() & _GAUGES.keys():
        _GAUGES[name](stage).set(nan if health[name] is None else health[name])
    for label, share in health.get("label_shares", {}).items():
        LABEL_SHARE.labels(label).set(share)


class HealthState:
    """How one worker is getting on, for its probes, its metrics and its reports."""

    def __init__(self, stage: str, now: float) -> None:
        self.name = f"{stage}@{socket.gethostname()}:{os.getpid()}"
        self.waiting_for: str | None = None
        """Why the worker waits, while it does."""
        self.cannot_write: str | None = None
        """Why a sink's rows cannot be stored, while they cannot."""
        self.partitions: Collection[int] | None = None
        """None while the worker is joining its group."""
        self.stage = stage
        self.lag = 0
        self._kept_up_at = self._reported_at = now
        self._batches = 0
        self._latencies: list[float] = []
        self._latency_metric = LATENCY.labels(stage)
        self._batch_metric = BATCH_SIZE.labels(stage)
        RECORDS_LOST.labels(stage)  # from zero, so that its first step shows

    def observe_batch(self, records: Sequence[Record], now: float) -> None:
        if not records or self.cannot_write:  # what it reads then is read again
            return
        self._kept_up_at = now
        self._batches += 1
        self._batch_metric.observe(len(records))
        for record in records:
            self._latencies.append(now - record.arrived)
            self._latency_metric.observe(now - record.arrived)

    def observe_lag(self, lag: int, now: float) -> None:
        self.lag = lag
        if not lag:
            self._kept_up_at = now

    def stalled(self, now: float) -> bool:
        """Return whether records are waiting and none has been finished for `STALL_S`."""
        return self.lag > 0 and now - self._kept_up_at > STALL_S

    def needs_restart(self, now: float) -> bool:
        """A restart may mount the archive's disk again. It does not bring back Kafka or Redis, and delays recovery."""
        return self.stalled(now) and (self.cannot_write is not None or self.waiting_for is None)

    def report(self, health: dict[str, Any], now: float) -> WorkerReport:
        """Update the gauges, and sum up the time since the last report. `health` is the stage's own figures."""
        _set_model_gauges(self.stage, health)
        LAG.labels(self.stage).set(self.lag)
        WAITING.labels(self.stage).set(self.waiting_for is not None)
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
