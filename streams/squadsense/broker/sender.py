"""Writing to the topics from a command that then exits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal

from squadsense.broker.publisher import kafka_publisher
from squadsense.broker.topics import Message
from squadsense.errors import Unavailable, UserError
from squadsense.settings import Settings

PATIENCE_S = 60


@contextmanager
def kafka_sender(settings: Settings) -> Iterator[Callable[[Iterable[Message]], None]]:
    """Yields a function that returns once Kafka has acknowledged its messages, or raises `TooLarge`."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(kafka_publisher(settings, PATIENCE_S)) as publisher,
    ):
        try:
            yield lambda messages: portal.call(publisher.publish, list(messages))
        except Unavailable as error:
            raise UserError(str(error)) from error
