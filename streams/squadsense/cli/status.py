"""`squadsense status`: check a deployment, and say how to put right whatever is wrong."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

import orjson
import typer
from redis import RedisError, ResponseError
from rich.table import Column, Table
from rich.text import Text

from squadsense import archive
from squadsense.cli import options
from squadsense.cli.recordings import stdout
from squadsense.errors import Unavailable, UserError
from squadsense.events.outputs import RejectedEvent
from squadsense.runtime.admin import ACL_HINT, TICK_SEGMENT_MS, Admin, administer
from squadsense.runtime.topics import Topics, group_of
from squadsense.settings import Settings
from squadsense.stages import stages_for
from squadsense.stages.formations import load_ensemble
from squadsense.store.connection import Store, open_store
from squadsense.store.feeds import recent_rejections
from squadsense.store.players import read_catalogue
from squadsense.store.reports import WorkerReport, lost_at, read_reports, records_lost
from squadsense_models.errors import ModelError
from squadsense_models.styles import StateError, StyleModel
from squadsense_models.tactics.classifier import TacticClassifier

DURABLE_SETTINGS = "It needs appendonly yes, appendfsync always and maxmemory-policy noeviction."
MEMORY_NEARLY_FULL = 0.9


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. A `warning` is a risk, or something that could not be checked, and is still `ok`."""

    about: str
    text: str
    ok: bool = True
    warning: bool = False


_ok, _warning, _wrong = Finding, partial(Finding, warning=True), partial(Finding, ok=False)


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    workers: list[WorkerReport]
    rejected: list[RejectedEvent]


@options.with_settings(*options.SERVICES, "model", "device", "archive")
def status(
    settings: Settings, as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False
) -> None:
    """Show how the workers and models are doing, and what is wrong with the set-up. Exits 1 if anything is."""
    diagnosis = diagnose(settings)
    if as_json:
        typer.echo(orjson.dumps(diagnosis))
    else:
        _print_diagnosis(diagnosis)
    if not all(finding.ok for finding in diagnosis.findings):
        raise typer.Exit(1)


def diagnose(settings: Settings) -> Diagnosis:
    findings = [*_check_kafka(settings), *_check_models(settings), *_check_archive(settings)]
    try:
        store = open_store(settings)
        workers = read_reports(store, time.time())
        findings += [*_check_redis(store), *_check_state(store, settings), *_check_workers(workers, settings)]
        return Diagnosis(findings, workers, recent_rejections(store, 5))
    except (UserError, RedisError) as error:
        return Diagnosis([*findings, _wrong("Redis", str(error))], [], [])


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    findings = Table.grid(padding=(0, 2))
    for finding in diagnosis.findings:
        mark = Text("warning", "yellow") if finding.warning else Text("ok", "green")
        findings.add_row(mark if finding.ok else Text("WRONG", "bold red"), finding.about, finding.text)
    stdout.print(findings)
    if diagnosis.workers:
        stdout.print("", _tabulate_workers(diagnosis.workers), "")
    for report in diagnosis.workers:
        figures = (f"{name.replace('_', ' ')} {_format_figure(value)}" for name, value in report.model.items())
        stdout.print(f"{report.name}: {', '.join(figures)}")
    if diagnosis.rejected:
        stdout.print("\nLatest rejections (`squadsense rejected list` has them all):")
        stdout.print("\n".join(f"  {event.reason}" for event in diagnosis.rejected))


def _tabulate_workers(reports: list[WorkerReport]) -> Table:
    numbers = (Column(name, justify="right") for name in ("Partitions", "Lag", "Records/s", "Batch", "p99 s"))
    table = Table(Column("Worker", overflow="fold"), *numbers, box=None, pad_edge=False)
    for r in reports:
        partitions = None if r.partitions is None else len(r.partitions)
        table.add_row(r.name, *map(_format_figure, (partitions, r.lag, r.records_per_s, r.batch_size, r.latency_p99_s)))
    return table


def _format_figure(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _utc(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def _check_kafka(settings: Settings) -> Iterator[Finding]:
    try:
        with administer(settings) as admin:
            yield _ok("Kafka", f"at {settings.kafka}")
            if missing := admin.missing_topics():
                fix = "Starting a worker creates them. If they exist, this user needs the right to Describe them."
                yield _wrong("Topics", f"{', '.join(missing)} missing. {fix}")
                return
            topics = Topics.under(settings.prefix)
            yield from _check_topics(admin, topics)
            if settings.archive and not admin.has_history():
                yield _wrong("Topics", f"{topics.history} missing, which the archive needs. Restart the workers.")
                return
            read = {name: topics.named(stage.topic) for name, stage in stages_for(settings).items()}
            lags = {name: admin.lag(group_of(settings.prefix, name), topic) for name, topic in read.items()}
            yield _ok("Topics", "; ".join(f"{lag:,} records wait for {name}" for name, lag in lags.items()))
    except UserError as error:
        yield _wrong("Kafka", str(error))


def _check_topics(admin: Admin, topics: Topics) -> Iterator[Finding]:
    configs = {topic: admin.configs(topic) for topic in (topics.matches, topics.ticks)}
    if not all(configs.values()):
        yield _warning("Topics", f"Their settings cannot be checked without the right to DescribeConfigs. {ACL_HINT}")
    if configs[topics.ticks].get("message.timestamp.type") == "CreateTime":
        fix = "Set message.timestamp.type=LogAppendTime, or a producer's slow clock gets its ticks shed."
        yield _wrong("Topics", f"{topics.ticks} takes its times from producers. {fix}")
    if 0 < int(configs[topics.ticks].get("retention.ms", 0)) < int(configs[topics.ticks].get("segment.ms", 0)):
        fix = f"Set segment.ms={TICK_SEGMENT_MS}."
        yield _warning("Topics", f"{topics.ticks} keeps ticks past its retention, until their segment is over. {fix}")
    for topic, config in configs.items():
        if "compact" in config.get("cleanup.policy", ""):
            yield _wrong("Topics", f"{topic} is compacted, which drops events. Set cleanup.policy=delete.")
    if admin.replicas(topics.matches) == 1 and (brokers := admin.brokers()) > 1:
        fix = "Raise its replication factor, and that of the other topics."
        risk = "so its results are away while that one is, and lost with its disk."
        yield _warning("Topics", f"{topics.matches} has one replica among {brokers} brokers, {risk} {fix}")


def _check_models(settings: Settings) -> Iterator[Finding]:
    try:
        model = load_ensemble(settings)
        yield _ok("Model", f"{model.version} loads here, on {model.device}: {', '.join(model.labels)}")
    except UserError as error:
        yield _wrong("Model", str(error))
    try:
        yield _ok("Tactics", f"{settings.tactics}; {TacticClassifier.load(settings.tactics_model).version} loads here")
    except (UserError, ModelError) as error:
        yield _wrong("Tactics", str(error))


def _check_archive(settings: Settings) -> Iterator[Finding]:
    if settings.archive is None:
        return
    try:
        latest = archive.reader.list_matches(files := archive.storage.Archive(settings.archive), 1)
        markers, progress = archive.erasure.Erasures(files).version, archive.erasure.read_progress(files)
    except (UserError, Unavailable) as error:
        yield _wrong("Archive", str(error))
        return
    news = f"its latest match ended at {latest[0]['ended_at']:%Y-%m-%d %H:%M} UTC" if latest else "it has no match yet"
    yield _ok("Archive", f"at {files.name}; {news}")
    if progress.unreadable:
        fix = "Restore or delete them, since they may name an erased player."
        yield _wrong("Erasures", f"In the archive, {', '.join(progress.unreadable)} cannot be read. {fix}")
    if markers != progress.done:
        yield _warning("Erasures", "The archive's worker has not yet been through every file.")
    if markers and not files.is_local:
        fix = "Expire them with a lifecycle rule that has NoncurrentVersionExpiration."
        yield _ok("Erasures", f"If the bucket keeps versions, the old ones still name erased players. {fix}")


def _check_redis(store: Store) -> Iterator[Finding]:
    """Check Redis's set-up, from INFO where possible, because managed services withhold CONFIG."""
    try:
        info = store.redis.info()
    except ResponseError:
        yield _warning("Redis", f"This user may not run INFO, so nothing was checked. {DURABLE_SETTINGS}")
        return
    version, used, limit = str(info["redis_version"]), info["used_memory"], info.get("maxmemory")
    yield _ok("Redis", f"{version}, using {used / 2**20:,.0f} MiB")
    if int(version.partition(".")[0]) < 7:
        yield _wrong("Redis", "Cursors need Redis 7 or later.")
    if store.keys.clustered:
        store.redis.exists(store.keys.absent)  # refused while the slot is being moved
        yield _ok("Redis", f"a cluster; this prefix is on the primary at port {info.get('tcp_port')}")
        if not info.get("connected_slaves"):
            yield _warning("Redis", "That primary has no replica, so nothing can take over from it.")
    if info.get("role") == "slave":
        yield _wrong("Redis", "This is a replica, which takes no writes. Name the primary with --redis.")
    if limit and used > MEMORY_NEARLY_FULL * limit:
        yield _wrong("Redis", f"{used / limit:.0%} of maxmemory is used. Raise it: when full, workers wait.")
    if erased := store.redis.get(store.keys.last_erasure):
        fix = "Run BGREWRITEAOF and BGSAVE on each server, and delete older copies and snapshots."
        yield _ok("Erasures", f"Redis's files from before {_utc(float(erased))} still name an erased player. {fix}")
    yield from _check_durability(store, info)


def _check_durability(store: Store, info: dict[str, Any]) -> Iterator[Finding]:
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield _wrong("Redis", f"maxmemory-policy is {policy}, which drops state unseen. Set it to noeviction.")
    if not info.get("aof_enabled"):
        fix = "Set it to yes. Where that cannot be, docs/operations.md says what a managed Redis can promise."
        yield _wrong("Redis", f"appendonly is no, so a crash or failover loses the latest writes. {fix}")
        return
    try:
        syncs = store.redis.config_get("appendfsync")["appendfsync"]
    except (ResponseError, KeyError):
        yield _warning("Redis", "appendfsync cannot be read from here. Check that it is always.")
    else:
        if syncs != "always":
            yield _wrong("Redis", f"appendfsync is {syncs}, which can lose the latest writes. Set it to always.")


def _check_state(store: Store, settings: Settings) -> Iterator[Finding]:
    if lost := lost_at(store):
        yield _wrong("Styles", f"Redis lost its state at {_utc(lost)}. Run `squadsense state rebuild SNAPSHOT`.")
    else:
        try:
            health = StyleModel(settings.styles, read_catalogue(store)[0]).health()
            yield _ok("Styles", f"{health.styles}, from {health.results:,} results")
        except StateError as error:
            yield _wrong("Styles", str(error))
    for name in sorted(store.redis.smembers(store.keys.webhooks_gone)):
        fix = "Mend it and restart a gateway, or take it out of the settings."
        yield _wrong("Webhooks", f"{name.decode()} answered 410, so no gateway posts to it. {fix}")
    for stage, records in records_lost(store).items():
        fix = "Raise the topic's retention, and send any erasures again. This shows for a day."
        yield _wrong("Topics", f"Retention dropped {records:,} records before {stage} had read them. {fix}")


def _check_workers(reports: list[WorkerReport], settings: Settings) -> Iterator[Finding]:
    running = {report.job for report in reports}
    for kind in dict.fromkeys(stage.worker for name, stage in stages_for(settings).items() if name not in running):
        yield _wrong("Workers", f"No {kind} worker is running. Start `squadsense worker {kind}`.")
    for report in reports:
        if report.waiting_for:
            yield _wrong("Workers", f"{report.name} is waiting. {report.waiting_for}")
        elif report.stalled:
            yield _wrong("Workers", f"{report.name} has lag and makes no progress. Restart it.")
