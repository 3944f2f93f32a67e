"""The queues that stand in for Kafka."""

import asyncio
import time

from squadsense.records import Message
from squadsense.runtime.memory import MemorySource

MESSAGE = Message("ticks", b"m", b"{}")


def test_a_batch_gathers_from_the_last_one_unless_it_is_full():
    async def scenario():
        source, began = MemorySource("ticks", batch_records=4, gather_ms=1000), time.monotonic()
        source.append([MESSAGE] * 9, 0)
        sizes = [len((await source.fetch(0.1)).records) for _ in range(2)]
        assert time.monotonic() - began < 1
        asyncio.get_running_loop().call_later(0.05, source.append, [MESSAGE], 0)
        return [*sizes, len((await source.fetch(0.1)).records)]

    assert asyncio.run(scenario()) == [4, 4, 2]
