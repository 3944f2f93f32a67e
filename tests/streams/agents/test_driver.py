import asyncio
from types import SimpleNamespace

from faust.types import TP

from squadsense.agents.kafka import KafkaSource
from squadsense.settings import load_settings

PARTITION = TP("ticks", 0)


def record(offset):
    return SimpleNamespace(partition=0, offset=offset, timestamp=0, value=b"", headers=())


def test_a_fetch_that_spans_a_rebalance_leaves_no_hole(tmp_path):
    async def scenario():
        source = KafkaSource(load_settings(), "formations", "ticks", str(tmp_path))
        source.app.topics.add(source.channel)
        consumer, fetcher = source.app.consumer, SimpleNamespace(should_stop=False)
        broker = SimpleNamespace(position=0, fetches=0, delivered=[])

        async def seek():
            broker.position = 0  # nothing is ever committed

        async def fetch(partitions, timeout):
            broker.fetches += 1
            fetcher.should_stop = broker.fetches == 4
            if broker.fetches == 2:  # a whole rebalance, Faust's seek included, while this fetch waits
                consumer.stop_flow()
                await seek()
                consumer.resume_flow()
            broker.position += 3
            return {PARTITION: map(record, range(broker.position - 3, broker.position))}

        async def deliver(delivery):
            broker.delivered += [record.offset for record in delivery.records]

        consumer.perform_seek, consumer._getmany, consumer.callback = seek, fetch, deliver
        consumer.assignment = lambda: {PARTITION}
        await consumer._drain_messages(fetcher)
        return broker.delivered

    assert asyncio.run(scenario()) == [0, 1, 2, 0, 1, 2, 3, 4, 5]
