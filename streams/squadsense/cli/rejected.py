"""`squadsense rejected`: list the events that could not be used, and send them again."""

import sys
import time
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any

import msgspec
import orjson
import typer

from squadsense.cli import options
from squadsense.cli.recordings import stderr
from squadsense.events import Fault, LimitExceeded, Reader
from squadsense.events.outputs import RejectedEvent
from squadsense.records import RESENT
from squadsense.runtime.admin import administer
from squadsense.runtime.consumer import scan
from squadsense.runtime.producer import kafka_sender
from squadsense.runtime.topics import Topics
from squadsense.settings import AS_CLEAN, ReadingQuery, Settings, load_settings
from squadsense_models.events.schema import Event

Hours = Annotated[float, typer.Option(min=0, help="Only those rejected in this many hours past.")]
Ids = Annotated[list[str] | None, typer.Option("--id", help="Only the rejection with this id. Repeat it for more.")]


@options.with_settings("kafka", "prefix")
def list_(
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
    for event, _ in rejections:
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
def resend(flags: dict[str, Any], hours: Hours = 24, ids: Ids = None) -> None:
    """Read rejected events again under today's settings, and send those that can now be read.

    Each is read with the profile and the query that it came with, unless flags say otherwise. The workers leave out
    any player who has been erased since.
    """
    input_flags = {name: flags.pop(name) for name in options.INPUT if name in flags}
    settings = load_settings(**flags)
    reader = cache(lambda query: settings.reader(**ReadingQuery.parse(query).options() | input_flags))
    rejections = _read_rejections(settings, hours, ids)
    messages, sent, unreadable = [], 0, 0
    for event, arrived in rejections:
        items = _read_again(event, reader(_original_query(event, settings)))
        usable = [item for item in items if item is not None and not isinstance(item, Fault)]
        messages += [
            each._replace(first_arrived=arrived) for each in Topics.under(settings.prefix).pack(usable, RESENT)
        ]
        sent, unreadable = sent + len(usable), unreadable + len(items) - len(usable)
    with kafka_sender(settings) as send:
        send(messages)
    stderr.print(f"Sent {sent:,} events again; {unreadable:,} still cannot be read.")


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


def _read_rejections(settings: Settings, hours: float, ids: list[str] | None) -> list[tuple[RejectedEvent, float]]:
    """Return each rejection once, with the time at which it was first made."""
    topic, since = Topics.under(settings.prefix).rejected, time.time() - hours * 3600
    with administer(settings) as admin:
        offsets = admin.offsets(topic)
    recent = [record for record in scan(settings, topic, offsets) if record.arrived >= since]
    found: dict[str, tuple[RejectedEvent, float]] = {}
    for record in sorted(recent, key=lambda record: record.arrived):
        event = msgspec.json.decode(record.value, type=RejectedEvent)
        found.setdefault(event.id, (event, record.arrived))
    return [found[id_] for id_ in found if not ids or id_ in ids]
