"""What the adapter does with no broker. tests/system has the rest."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.client import ConnectionGroup
from aiokafka.errors import RequestTimedOutError

from squadsense.agents.kafka import PRIVATE, KafkaSource, _mend_timeouts
from squadsense.errors import UserError
from squadsense.settings import Settings


@pytest.mark.parametrize(("owner", "name"), [(owner, name) for owner, names in PRIVATE.items() for name in names])
def test_a_faust_that_lacks_a_private_name_is_refused_at_start(owner, name, monkeypatch, tmp_path):
    for ancestor in owner.__mro__:
        if name in vars(ancestor):
            monkeypatch.delattr(ancestor, name)
    with pytest.raises(UserError, match=f"has no {name}.*pins"):
        KafkaSource(Settings(), "styles", "topic", 1, str(tmp_path), "worker", list)


def test_a_request_that_times_out_after_its_connection_was_dropped_is_only_a_timeout():
    """As when a frozen worker wakes. aiokafka's fetcher retries after a timeout, and ends after any other error."""

    async def ask():
        async def dropped_and_late(*_, **__):
            client._conns.clear()
            raise TimeoutError

        client = AIOKafkaClient()
        client._conns[1, ConnectionGroup.DEFAULT] = SimpleNamespace(connected=lambda: True, send=dropped_and_late)
        _mend_timeouts(client)
        await client.send(1, object())

    with pytest.raises(RequestTimedOutError):
        asyncio.run(ask())
