"""Check a deployment for `squadsense status`, and say how to put right whatever is wrong."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from redis import RedisError, ResponseError

from squadsense.errors import Unavailable, UserError
from squadsense.events.outputs import RejectedEvent
from squadsense.runtime.admin import ACL_HINT, Admin, administer
from squadsense.runtime.topics import Topics, group_of
from squadsense.settings import Settings
from squadsense.stages import stages_for
from squadsense.stages.formations import load_ensemble
from squadsense.stages.tactics import load_classifier
from squadsense.store.connection import Store, open_store
from squadsense.store.feeds import recent_rejections
from squadsense.store.players import read_catalogue
from squadsense.store.reports import WorkerReport, lost_at, read_reports, records_lost
from squadsense_models.styles import StateError, StyleModel

DURABLE_SETTINGS = "It needs appendonly yes, appendfsync always and maxmemory-policy noeviction."
MEMORY_NEARLY_FULL = 0.9


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. A `warning` is a risk, or something that could not be checked, and is still `ok`."""

    about: str
    ok: bool
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    workers: list[WorkerReport]
    rejected: list[RejectedEvent]


def diagnose(settings: Settings) -> Diagnosis:
    findings = [*_check_kafka(settings), _check_model(settings), *_check_tactics(settings), *_check_archive(settings)]
    try:
        store = open_store(settings)
        workers = read_reports(store, time.time())
        findings += [
            *_check_redis(store),
            _check_styles(store, settings),
            *_check_losses(store),
            *_check_workers(workers, settings),
        ]
        return Diagnosis(findings, workers, recent_rejections(store, 5))
    except (UserError, RedisError) as error:
        return Diagnosis([*findings, Finding("Redis", False, str(error))], [], [])


def _warning(about: str, text: str) -> Finding:
    return Finding(about, True, text, warning=True)


def _check_kafka(settings: Settings) -> Iterator[Finding]:
    try:
        with administer(settings) as admin:
            yield Finding("Kafka", True, f"at {settings.kafka}")
            if missing := admin.missing_topics():
                fix = "Starting a worker creates them. If they exist, this user needs the right to Describe them."
                yield Finding("Topics", False, f"{', '.join(missing)} missing. {fix}")
                return
            topics = Topics.under(settings.prefix)
            yield from _check_topics(admin, topics)
            if settings.archive and not admin.has_history():
                yield Finding(
                    "Topics", False, f"{topics.history} missing, which the archive needs. Restart the workers."
                )
                return
            read = {name: topics.named(stage.topic) for name, stage in stages_for(settings).items()}
            lags = {name: admin.lag(group_of(settings.prefix, name), topic) for name, topic in read.items()}
            yield Finding("Topics", True, "; ".join(f"{lag:,} records wait for {name}" for name, lag in lags.items()))
    except UserError as error:
        yield Finding("Kafka", False, str(error))


def _check_topics(admin: Admin, topics: Topics) -> Iterator[Finding]:
    configs = {topic: admin.configs(topic) for topic in (topics.matches, topics.ticks)}
    if not all(configs.values()):
        yield _warning("Topics", f"Their settings cannot be checked without the right to DescribeConfigs. {ACL_HINT}")
    if configs[topics.ticks].get("message.timestamp.type") == "CreateTime":
        fix = "Set message.timestamp.type=LogAppendTime, or a producer's slow clock gets its ticks shed."
        yield Finding("Topics", False, f"{topics.ticks} takes its times from producers. {fix}")
    for topic, config in configs.items():
        if "compact" in config.get("cleanup.policy", ""):
            yield Finding("Topics", False, f"{topic} is compacted, which drops events. Set cleanup.policy=delete.")
    if admin.replicas(topics.matches) == 1 and (brokers := admin.brokers()) > 1:
        fix = "Raise its replication factor, and the brokers' default.replication.factor."
        risk = "so its results are away while that one is, and lost with its disk."
        yield _warning("Topics", f"{topics.matches} has one replica among {brokers} brokers, {risk} {fix}")


def _check_model(settings: Settings) -> Finding:
    try:
        ensemble = load_ensemble(settings)
    except UserError as error:
        return Finding("Model", False, str(error))
    return Finding("Model", True, f"{ensemble.version} loads here, on {ensemble.device}: {', '.join(ensemble.labels)}")


def _check_tactics(settings: Settings) -> Iterator[Finding]:
    try:
        yield Finding("Tactics", True, f"{settings.tactics}; {load_classifier(settings).version} loads here")
    except UserError as error:
        yield Finding("Tactics", False, str(error))


def _check_archive(settings: Settings) -> Iterator[Finding]:
    if settings.archive is None:
        return
    from squadsense.archive.reader import list_matches
    from squadsense.archive.storage import Archive

    try:
        latest = list_matches(folder := Archive(settings.archive), 1)
    except (UserError, Unavailable) as error:
        yield Finding("Archive", False, str(error))
    else:
        news = (
            f"its latest match ended at {latest[0]['ended_at']:%Y-%m-%d %H:%M} UTC" if latest else "it has no match yet"
        )
        yield Finding("Archive", True, f"at {folder.name}; {news}")


def _check_redis(store: Store) -> Iterator[Finding]:
    """Check Redis's set-up, from INFO where possible, because managed services withhold CONFIG."""
    try:
        info = store.redis.info()
    except ResponseError:
        yield _warning("Redis", f"This user may not run INFO, so nothing was checked. {DURABLE_SETTINGS}")
        return
    version, used, limit = str(info["redis_version"]), info["used_memory"], info.get("maxmemory")
    yield Finding("Redis", True, f"{version}, using {used / 2**20:,.0f} MiB")
    if int(version.partition(".")[0]) < 7:
        yield Finding("Redis", False, "Cursors need Redis 7 or later.")
    if store.keys.clustered:
        store.redis.exists(store.keys.absent)  # refused while the slot is being moved
        yield Finding("Redis", True, f"a cluster; this prefix is on the primary at port {info.get('tcp_port')}")
        if not info.get("connected_slaves"):
            yield _warning("Redis", "That primary has no replica, so nothing can take over from it.")
    if info.get("role") == "slave":
        yield Finding("Redis", False, "This is a replica, which takes no writes. Name the primary with --redis.")
    if limit and used > MEMORY_NEARLY_FULL * limit:
        yield Finding("Redis", False, f"{used / limit:.0%} of maxmemory is used. Raise it: when full, workers wait.")
    yield from _check_durability(store, info)


def _check_durability(store: Store, info: dict[str, Any]) -> Iterator[Finding]:
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield Finding("Redis", False, f"maxmemory-policy is {policy}, which drops state unseen. Set it to noeviction.")
    if not info.get("aof_enabled"):
        fix = "Set it to yes. Where that cannot be, docs/operations.md says what a managed Redis can promise."
        yield Finding("Redis", False, f"appendonly is no, so a crash or failover loses the latest writes. {fix}")
        return
    try:
        syncs = store.redis.config_get("appendfsync")["appendfsync"]
    except (ResponseError, KeyError):
        yield _warning("Redis", "appendfsync cannot be read from here. Check that it is always.")
    else:
        if syncs != "always":
            yield Finding(
                "Redis", False, f"appendfsync is {syncs}, which can lose the latest writes. Set it to always."
            )


def _check_styles(store: Store, settings: Settings) -> Finding:
    if lost := lost_at(store):
        when = f"{datetime.fromtimestamp(lost, UTC):%Y-%m-%d %H:%M} UTC"
        return Finding("Styles", False, f"Redis lost its state at {when}. Run `squadsense state rebuild SNAPSHOT`.")
    try:
        health = StyleModel(settings.styles, read_catalogue(store)[0]).health()
    except StateError as error:
        return Finding("Styles", False, str(error))
    return Finding("Styles", True, f"{health.styles}, from {health.results:,} results")


def _check_losses(store: Store) -> Iterator[Finding]:
    for stage, records in records_lost(store).items():
        fix = "Raise the topic's retention, and send any erasures again. This shows for a day."
        yield Finding("Topics", False, f"Retention dropped {records:,} records before {stage} had read them. {fix}")


def _check_workers(reports: list[WorkerReport], settings: Settings) -> Iterator[Finding]:
    running = {report.job for report in reports}
    for kind in dict.fromkeys(stage.worker for name, stage in stages_for(settings).items() if name not in running):
        yield Finding("Workers", False, f"No {kind} worker is running. Start `squadsense worker {kind}`.")
    for report in reports:
        if report.waiting_for:
            yield Finding("Workers", False, f"{report.name} is waiting. {report.waiting_for}")
        elif report.stalled:
            yield Finding("Workers", False, f"{report.name} has lag and makes no progress. Restart it.")
