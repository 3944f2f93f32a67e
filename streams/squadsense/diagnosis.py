"""What is wrong with a set-up, and how to put it right."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from redis import RedisError, ResponseError

from squadsense.broker.admin import administer
from squadsense.broker.topics import JOBS, Topics, group_of
from squadsense.errors import UserError
from squadsense.events.outgoing import RejectedEvent
from squadsense.monitoring.vitals import WorkerReport
from squadsense.settings import Settings
from squadsense.steps.formations import load_ensemble
from squadsense.store.connection import Store, open_store
from squadsense.store.feeds import recent_rejections
from squadsense.store.reports import lost_at, read_reports
from squadsense.store.styles import read_catalogue
from squadsense_models.styles import StateError, StyleModel

DURABLE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
MEMORY_FULL = 0.9


@dataclass(frozen=True)
class Finding:
    about: str
    ok: bool
    text: str


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    workers: list[WorkerReport]
    rejected: list[RejectedEvent]


def diagnose(settings: Settings) -> Diagnosis:
    findings = [*_kafka(settings), _model(settings)]
    try:
        store = open_store(settings)
        workers = read_reports(store, time.time())
        findings += [*_redis(store), _styles(store, settings), *_workers(workers)]
        return Diagnosis(findings, workers, recent_rejections(store, 5))
    except (UserError, RedisError) as error:
        return Diagnosis([*findings, Finding("Redis", False, str(error))], [], [])


def _kafka(settings: Settings) -> Iterator[Finding]:
    topics = Topics.under(settings.prefix)
    try:
        with administer(settings) as admin:
            yield Finding("Kafka", True, f"at {settings.kafka}")
            if missing := admin.missing_topics():
                yield Finding("Topics", False, f"{', '.join(missing)} missing. Starting a worker creates them.")
                return
            lags = [
                f"{admin.lag(group_of(settings.prefix, job), topics.read_by(job)):,} records wait for {job}"
                for job in JOBS
            ]
            yield Finding("Topics", True, "; ".join(lags))
            if admin.configs(topics.ticks).get("message.timestamp.type") == "CreateTime":
                fix = "Set message.timestamp.type=LogAppendTime, or a producer's slow clock gets its ticks shed."
                yield Finding("Topics", False, f"{topics.ticks} takes its times from producers. {fix}")
    except UserError as error:
        yield Finding("Kafka", False, str(error))


def _model(settings: Settings) -> Finding:
    try:
        ensemble = load_ensemble(settings)
    except UserError as error:
        return Finding("Model", False, str(error))
    return Finding("Model", True, f"{ensemble.version} loads here, on {ensemble.device}: {', '.join(ensemble.labels)}")


def _redis(store: Store) -> Iterator[Finding]:
    info = store.redis.info()
    version, used, limit = str(info["redis_version"]), info["used_memory"], info.get("maxmemory")
    yield Finding("Redis", True, f"{version}, using {used / 2**20:,.0f} MiB")
    if int(version.partition(".")[0]) < 7:
        yield Finding("Redis", False, "Cursors need Redis 7 or later.")
    if limit and used > MEMORY_FULL * limit:
        yield Finding("Redis", False, f"{used / limit:.0%} of maxmemory is used. Raise it: when full, workers wait.")
    try:
        config = store.redis.config_get(*DURABLE)
    except ResponseError:  # hosted services often withhold CONFIG
        yield Finding("Redis", True, f"Its settings cannot be read from here. Check them yourself: {DURABLE}.")
        return
    for name, needed in DURABLE.items():
        if config.get(name) != needed:
            yield Finding("Redis", False, f"{name} is {config.get(name)}, which can lose results. Set it to {needed}.")


def _styles(store: Store, settings: Settings) -> Finding:
    if lost := lost_at(store):
        when = f"{datetime.fromtimestamp(lost, UTC):%Y-%m-%d %H:%M} UTC"
        return Finding("Styles", False, f"Redis lost its state at {when}. Run `squadsense state rebuild SNAPSHOT`.")
    try:
        health = StyleModel(settings.styles, read_catalogue(store)[0]).health()
    except StateError as error:
        return Finding("Styles", False, str(error))
    return Finding("Styles", True, f"{health.styles}, from {health.results:,} results")


def _workers(reports: list[WorkerReport]) -> Iterator[Finding]:
    for job in JOBS:
        if not any(report.job == job for report in reports):
            yield Finding("Workers", False, f"No {job} worker is running. Start `squadsense worker {job}`.")
    for report in reports:
        if report.waiting_for:
            yield Finding("Workers", False, f"{report.name} is waiting. {report.waiting_for}")
        elif report.stalled:
            yield Finding("Workers", False, f"{report.name} has lag and makes no progress. Restart it.")
