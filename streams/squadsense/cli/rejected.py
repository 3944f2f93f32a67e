"""`squadsense rejected`."""

import sys
import time
from collections.abc import Sequence
from functools import cache
from typing import Annotated

import msgspec
import orjson
import typer

from squadsense.cli import options
from squadsense.cli.recordings import stderr
from squadsense.events import Fault, LimitExceeded, Reader
from squadsense.events.outgoing import RejectedEvent
from squadsense.settings import AS_CLEAN, ReadingQuery, Settings, load_settings
from squadsense_models.events.schema import Event

app = typer.Typer(no_args_is_help=True, help="List the events that could not be used, and send them again.")

Hours = Annotated[float, typer.Option(min=0, help="Only those rejected in this many hours past.")]
Ids = Annotated[list[str] | None, typer.Option("--id", help="Only the rejection with this id. Repeat it for more.")]


@app.command("list")
def list_(
    hours: Hours = 24,
    ids: Ids = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole events as JSON Lines.")] = False,
    originals: Annotated[
        bool, typer.Option("--originals", help="Print just what was sent, to correct and give to `send`.")
    ] = False,
    kafka: options.Kafka = None,
    prefix: options.Prefix = None,
    config: options.Config = None,
) -> None:
    """Show what the rejected topic holds."""
    found = 0
    for event in _rejections(load_settings(config, kafka=kafka, prefix=prefix), hours, ids):
        found += 1
        if originals:
            line = b" ".join(event.original_bytes.splitlines())
        elif as_json:
            line = orjson.dumps(event)
        else:
            source = " ".join(f"{name}={value}" for name, value in event.source.items())
            line = f"{event.id}  {source}\n    {event.reason}".encode()
        sys.stdout.buffer.write(line + b"\n")
    stderr.print(f"{found:,} rejected in the last {hours:g} hours.")


@app.command()
@options.reads_input
def resend(
    hours: Hours = 24,
    ids: Ids = None,
    kafka: options.Kafka = None,
    prefix: options.Prefix = None,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Read rejected events again under today's settings, and send those that can now be read.

    Each is read with the profile and the query that it came with, unless flags say otherwise.
    """
    from squadsense.records import RECORDING
    from squadsense.runtime.producer import kafka_sender
    from squadsense.runtime.topics import Topics

    settings = load_settings(config, kafka=kafka, prefix=prefix)
    flags = {name: flag for name, flag in reading.items() if flag is not None}
    reader = cache(lambda query: settings.reader(**ReadingQuery.parse(query).options() | flags))
    rejections = _rejections(settings, hours, ids)
    items = [item for event in rejections for item in _read_again(event, reader(_query_of(event, settings)))]
    usable = [item for item in items if item is not None and not isinstance(item, Fault)]
    with kafka_sender(settings) as send:
        send(Topics.under(settings.prefix).pack(usable, RECORDING))
    stderr.print(f"Sent {len(usable):,} events again; {len(items) - len(usable):,} still cannot be read.")


def _query_of(event: RejectedEvent, settings: Settings) -> str:
    """A worker names a profile only for an event that had been read once already."""
    source = event.source
    if "topic" in source:
        return AS_CLEAN if "profile" in source else ""
    profile = source.get("profile", settings.profile)
    return str(source.get("query", "" if profile == settings.profile else f"profile={profile}"))


def _read_again(event: RejectedEvent, reader: Reader) -> Sequence[Event | Fault | None]:
    """None for an event that was too long to keep whole."""
    try:
        return [None] if event.truncated else reader.events(event.original_bytes)
    except LimitExceeded as error:
        return [error.fault]


def _rejections(settings: Settings, hours: float, ids: list[str] | None) -> list[RejectedEvent]:
    from squadsense.runtime.admin import administer
    from squadsense.runtime.consumer import scan
    from squadsense.runtime.topics import Topics

    topic, since = Topics.under(settings.prefix).rejected, time.time() - hours * 3600
    with administer(settings) as admin:
        offsets = admin.offsets(topic)
    recent = [record for record in scan(settings, topic, offsets) if record.arrived >= since]
    events = (msgspec.json.decode(r.value, type=RejectedEvent) for r in sorted(recent, key=lambda r: r.arrived))
    return list({event.id: event for event in events if not ids or event.id in ids}.values())
