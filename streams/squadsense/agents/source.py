"""Where an agent's records come from, and what Kafka and memory share of Faust."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Protocol

import faust
from faust.tables import TableManager
from faust.types import Message

from squadsense.broker.topics import Fetch, Position
from squadsense.store.checkpoints import Checkpoint


class Delivery(Message):
    """A whole fetch as one of Faust's messages, since Faust costs more for each message than a tick does to label."""

    def __init__(self, app: faust.App, topic: str, partition: int, fetch: Fetch) -> None:
        super().__init__(topic, partition, 0, 0.0, 1, None, None, b"", None)
        self.generation_id = app.consumer_generation_id
        self.fetch = fetch
        self.handled: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class Source(Protocol):
    """A topic, as a channel of a Faust app. Any call may raise `Unavailable`."""

    app: faust.App
    channel: Any
    on_rebalance: Callable[[], Awaitable[None]]
    """Set by the agent, and awaited before the partitions may go to another worker."""

    async def assignment(self) -> Collection[int]:
        """This worker's partitions, once that is settled."""

    async def locate(self, stored: Mapping[int, Position]) -> dict[int, Position]:
        """Where reading resumes in each partition of the topic, given the positions stored with the state."""

    async def commit(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        """Tell the topic how far the worker is. This fails unless the partitions are still the worker's."""

    async def seek(self, offsets: Mapping[int, int]) -> None: ...

    async def fetch(self, wait_s: float) -> Fetch: ...

    async def deliver(self, fetch: Fetch) -> Delivery:
        """Put a fetch on the channel."""

    async def ends(self) -> dict[int, int]:
        """The offset after the last record in each of this worker's partitions. Raises `Moved`."""


class Moved(Exception):
    """The topic is not as it was, so the worker must find its place in it again."""


class NoTables(TableManager):
    """Faust's recovery would only seek to the committed offsets, since the state is in Redis and not in tables."""

    async def on_start(self) -> None: ...

    async def on_stop(self) -> None: ...

    async def wait_until_tables_registered(self) -> None: ...

    async def wait_until_recovery_completed(self) -> bool:
        return False

    def on_partitions_revoked(self, *_: Any) -> None: ...

    async def on_rebalance(self, *_: Any, **__: Any) -> None: ...


def app_options(datadir: str) -> dict[str, Any]:
    return {
        "key_serializer": "raw",
        "value_serializer": "raw",
        "web_enabled": False,  # it would listen on every interface
        "TableManager": NoTables,
        "datadir": datadir,
        "loop": asyncio.get_running_loop(),
    }
