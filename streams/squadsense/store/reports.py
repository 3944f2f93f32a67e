"""The workers' latest reports, and what they found lost, for the dashboard and `squadsense status`."""

import time
from dataclasses import dataclass, field

import msgspec

from squadsense.store.connection import Store

FRESH_S = 15
SILENT_S = 2.5
LOSS_TTL_S = 24 * 3600


@dataclass(frozen=True)
class WorkerReport:
    """A worker's figures since its last report. `partitions` is null while its group is rebalancing."""

    name: str
    job: str
    at: float
    partitions: list[int] | None
    lag: int
    records_per_s: float
    batch_size: float | None
    latency_p99_s: float | None
    waiting_for: str | None
    stalled: bool
    model: dict[str, float | str]
    warnings: list[str] = field(default_factory=list)
    """Warnings about the input."""


def save_report(store: Store, report: WorkerReport) -> None:
    store.redis.hset(store.keys.workers, report.name, msgspec.json.encode(report))


def drop_report(store: Store, name: str) -> None:
    store.redis.hdel(store.keys.workers, name)


def read_reports(store: Store, now: float) -> list[WorkerReport]:
    """Return the reports of the workers that are alive, and delete those of the dead."""
    reports = [msgspec.json.decode(data, type=WorkerReport) for data in store.redis.hvals(store.keys.workers)]
    for report in reports:
        if now - report.at > FRESH_S:
            drop_report(store, report.name)
    return sorted((report for report in reports if now - report.at <= FRESH_S), key=lambda report: report.name)


def silent_workers(store: Store, stage: str) -> list[str]:
    """Return the names of a stage's workers that have missed two reports, and so have likely died."""
    now = time.time()
    return [r.name for r in read_reports(store, now) if r.name.startswith(f"{stage}@") and now - r.at > SILENT_S]


def lost_at(store: Store) -> float | None:
    """Return when a worker found Redis empty, unless the styles have been restored since."""
    stored = store.redis.get(store.keys.lost)
    return float(stored) if stored else None


def add_records_lost(store: Store, stage: str, records: int) -> None:
    key = store.keys.records_lost
    store.redis.pipeline().hincrby(key, stage, records).expire(key, LOSS_TTL_S).execute()


def records_lost(store: Store) -> dict[str, int]:
    """Return, by stage, how many records retention dropped unread. The counts expire a day after the last loss."""
    return {stage.decode(): int(records) for stage, records in store.redis.hgetall(store.keys.records_lost).items()}
