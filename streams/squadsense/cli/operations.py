"""`squadsense status`, `state` and `rejected`: check, back up and repair a running system."""

import sys
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import orjson
import typer
from rich.table import Column, Table
from rich.text import Text

from squadsense.cli import options
from squadsense.cli.recordings import show_progress, stderr, stdout
from squadsense.diagnosis import Diagnosis, diagnose
from squadsense.errors import UserError
from squadsense.events import Fault, LimitExceeded, Reader
from squadsense.events.outputs import RejectedEvent
from squadsense.rebuilding import Bookmark, plan_replay, read_stored_bookmark, replay_topic
from squadsense.records import RECORDING
from squadsense.runtime.admin import administer
from squadsense.runtime.consumer import scan
from squadsense.runtime.producer import kafka_sender
from squadsense.runtime.topics import Topics
from squadsense.settings import AS_CLEAN, ReadingQuery, Settings, load_settings
from squadsense.store.connection import explain_redis_errors, open_store
from squadsense.store.players import move_positions, read_model, replace_styles, styles_paused
from squadsense.store.reports import WorkerReport, lost_at
from squadsense_models.events.schema import Event
from squadsense_models.styles import StyleModel
from squadsense_models.styles.model import read_bookmark

Snapshot = Annotated[Path, typer.Argument(metavar="FILE", help="A snapshot.")]
Hours = Annotated[float, typer.Option(min=0, help="Only those rejected in this many hours past.")]
Ids = Annotated[list[str] | None, typer.Option("--id", help="Only the rejection with this id. Repeat it for more.")]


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


@options.with_settings("redis", "prefix")
@explain_redis_errors()
def export_state(file: Snapshot, settings: Settings) -> None:
    """Write the styles and every player to a file. The workers need not stop."""
    store = open_store(settings)
    if lost_at(store):
        raise UserError("Redis has lost its state, and this would back up the loss. Run `squadsense state rebuild`.")
    # The bookmark comes first: a result that is in the snapshot and after the bookmark is only a repeat.
    reached, model = read_stored_bookmark(store), read_model(store, settings)
    if not model.players:
        raise UserError(f"There are no players under the prefix {settings.prefix}. Check --redis and --prefix.")
    model.save(file, bookmark=reached.offsets, source=reached.topic_id)
    stderr.print(f"Wrote {_describe_size(model)} to {file}.")


@options.with_settings("redis", "prefix")
@explain_redis_errors()
def import_state(
    file: Snapshot,
    settings: Settings,
    replace: Annotated[bool, typer.Option("--replace", help="Discard the styles and players now in Redis.")] = False,
) -> None:
    """Load a file from `state export` or `styles fit --save` into Redis. Running workers wait, then go on from it."""
    model, store = StyleModel.load(file, settings.styles), open_store(settings)
    with styles_paused(store) as token:
        if store.redis.exists(store.keys.catalogue) and not replace:
            raise UserError(f"Redis already has styles under the prefix {settings.prefix}. --replace discards them.")
        replace_styles(store, model, token, time.time())
    stderr.print(f"Loaded {_describe_size(model)}.")


@options.with_settings(*options.SERVICES)
@explain_redis_errors()
def rebuild_state(
    settings: Settings,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The last export. Without one, only the topic is used.")
    ] = None,
    despite_gap: Annotated[
        bool, typer.Option("--despite-gap", help="Go on if the topic has dropped records that the export lacks.")
    ] = False,
) -> None:
    """Replace the styles with an export plus the results and erasures since. Running workers wait meanwhile."""
    model = StyleModel.load(file, settings.styles) if file else StyleModel(settings.styles)
    store = open_store(settings)
    with styles_paused(store) as token, show_progress("Rebuilding") as advance:
        since = Bookmark(*read_bookmark(file)) if file else Bookmark({}, None)
        ranges, ends = plan_replay(store, settings, model, since, despite_gap=despite_gap)
        for events in replay_topic(model, settings, ranges):
            advance(events)
        move_positions(store, ends)
        replace_styles(store, model, token, time.time())
    stderr.print(f"Rebuilt {_describe_size(model)} from {sum(map(len, ranges.values())):,} records.")


def _describe_size(model: StyleModel) -> str:
    return f"{len(model.styles())} styles and {len(model.players):,} players"


@options.with_settings("kafka", "prefix")
def list_rejected(
    settings: Settings,
    hours: Hours = 24,
    ids: Ids = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole events as JSON Lines.")] = False,
    originals: Annotated[
        bool, typer.Option("--originals", help="Print just what was sent, to correct and give to `send`.")
    ] = False,
) -> None:
    """Show what the rejected topic holds."""
    rejections = _read_rejections(settings, hours, ids)
    for event in rejections:
        if originals:
            line = b" ".join(event.original_bytes.splitlines())
        elif as_json:
            line = orjson.dumps(event)
        else:
            source = " ".join(f"{name}={value}" for name, value in event.source.items())
            line = f"{event.id}  {source}\n    {event.reason}".encode()
        sys.stdout.buffer.write(line + b"\n")
    stderr.print(f"{len(rejections):,} rejected in the last {hours:g} hours.")


@options.with_flags("kafka", "prefix", *options.INPUT)
def resend_rejected(flags: dict[str, Any], hours: Hours = 24, ids: Ids = None) -> None:
    """Read rejected events again under today's settings, and send those that can now be read.

    Each is read with the profile and the query that it came with, unless flags say otherwise.
    """
    input_flags = {name: flags.pop(name) for name in options.INPUT if name in flags}
    settings = load_settings(**flags)
    reader = cache(lambda query: settings.reader(**ReadingQuery.parse(query).options() | input_flags))
    rejections = _read_rejections(settings, hours, ids)
    items = [item for event in rejections for item in _read_again(event, reader(_original_query(event, settings)))]
    usable = [item for item in items if item is not None and not isinstance(item, Fault)]
    with kafka_sender(settings) as send:
        send(Topics.under(settings.prefix).pack(usable, RECORDING))
    stderr.print(f"Sent {len(usable):,} events again; {len(items) - len(usable):,} still cannot be read.")


def _original_query(event: RejectedEvent, settings: Settings) -> str:
    """Return the query that an event came with. A worker names a profile only if it had been read once already."""
    source = event.source
    if "topic" in source:
        return AS_CLEAN if "profile" in source else ""
    profile = source.get("profile", settings.profile)
    return str(source.get("query", "" if profile == settings.profile else f"profile={profile}"))


def _read_again(event: RejectedEvent, reader: Reader) -> Sequence[Event | Fault | None]:
    """Return what the reader now makes of an event, or [None] if it was too long to keep whole."""
    try:
        return [None] if event.truncated else reader.events(event.original_bytes)
    except LimitExceeded as error:
        return [error.fault]


def _read_rejections(settings: Settings, hours: float, ids: list[str] | None) -> list[RejectedEvent]:
    topic, since = Topics.under(settings.prefix).rejected, time.time() - hours * 3600
    with administer(settings) as admin:
        offsets = admin.offsets(topic)
    recent = [record for record in scan(settings, topic, offsets) if record.arrived >= since]
    events = (msgspec.json.decode(r.value, type=RejectedEvent) for r in sorted(recent, key=lambda r: r.arrived))
    return list({event.id: event for event in events if not ids or event.id in ids}.values())
