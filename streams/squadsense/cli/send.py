"""`squadsense send`: send files to Kafka or to a gateway."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Annotated
from urllib.parse import parse_qs

import orjson
import typer
from httpx import InvalidURL

from squadsense.cli import options
from squadsense.cli.recordings import PACED_BATCH_SIZE, Rejections, pace_events, read_batches, show_progress, stderr
from squadsense.client import Client, GatewayError
from squadsense.errors import UserError
from squadsense.events import encode
from squadsense.records import CLEAN, RECORDING
from squadsense.runtime.producer import TooLarge, kafka_sender, why_refused
from squadsense.runtime.topics import Topics
from squadsense.settings import AS_CLEAN, Settings
from squadsense_models.events.schema import Event

Deliver = Callable[[Sequence[Event]], list[str]]
"""Sends a batch, and returns the reason for each event that was refused."""


@options.with_settings("kafka", "prefix", *options.INPUT)
def send(
    files: options.Files,
    gateway: Annotated[str | None, typer.Option(metavar="URL", help="Send to this gateway, not to Kafka.")] = None,
    key: Annotated[str | None, typer.Option(envvar="SQUADSENSE_KEY", help="The gateway's API key.")] = None,
    speed: Annotated[
        float | None, typer.Option(min=0.001, help="Send ticks at this many times their own pace, not flat out.")
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Send files to Kafka or to a gateway."""
    sent, rejections = 0, Rejections(prefix="")
    batches = map(rejections.drop_faults, read_batches(files, settings.reader()))
    destination = _to_gateway(gateway, key, live=bool(speed)) if gateway else _to_kafka(settings, live=bool(speed))
    with destination as deliver, show_progress("Sending") as advance:
        started = time.monotonic()
        schedule = pace_events(chain.from_iterable(batches), speed) if speed else ((0.0, [*each]) for each in batches)
        for due, events in schedule:
            time.sleep(max(started + due - time.monotonic(), 0))
            reasons = deliver(events)
            for reason in reasons:
                rejections.add(reason)
            sent += len(events) - len(reasons)
            advance(len(events))

    stderr.print(f"Sent {sent:,} events in {time.monotonic() - started:.1f} s; {rejections.count:,} rejected.")
    if rejections.count and not sent:
        raise typer.Exit(1)


@contextmanager
def _to_kafka(settings: Settings, *, live: bool) -> Iterator[Deliver]:
    def deliver(events: Sequence[Event]) -> list[str]:
        try:
            produce(Topics.under(settings.prefix).pack(events, CLEAN if live else RECORDING))
        except TooLarge as refusal:
            return list(map(why_refused, refusal.messages))
        return []

    with kafka_sender(settings) as produce:
        yield deliver


@contextmanager
def _to_gateway(url: str, key: str | None, *, live: bool) -> Iterator[Deliver]:
    def deliver(events: Sequence[Event]) -> list[str]:
        rejections = [rejection for event in events for rejection in client.send(orjson.loads(encode(event)))]
        return [rejection.reason for rejection in rejections + client.flush()]

    logging.getLogger("squadsense.client").setLevel(logging.ERROR)  # the reader has given the same warnings
    url = url if "://" in url else f"http://{url}"
    reading = parse_qs(AS_CLEAN, keep_blank_values=True)  # the reader has converted the axes and units already
    try:
        client = Client(url, key=key, reading=reading, recording=not live, batch_size=PACED_BATCH_SIZE, retry_s=10)
        with client:
            yield deliver
    except InvalidURL as error:
        raise UserError(f"--gateway takes a URL such as http://127.0.0.1:8080 ({error}).") from error
    except GatewayError as error:
        if error.status == 401:
            raise UserError("The gateway needs an API key that it knows. Give --key, or set SQUADSENSE_KEY.") from error
        hint = " Start one with `squadsense serve`, or check --gateway." if error.status is None else ""
        raise UserError(f"{error}{hint}") from error
