"""The publisher on a real broker, which refuses, loses and outgrows what it is sent."""

import asyncio
import secrets
from contextlib import closing

import orjson
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from deploy.local.links import KafkaLink
from squadsense.errors import Unavailable
from squadsense.records import CLEAN, Message
from squadsense.runtime import producer
from squadsense.runtime.admin import administer
from squadsense.runtime.producer import TooLarge, kafka_publisher, kafka_sender
from squadsense.runtime.topics import Topics, partition_of
from squadsense.settings import load_settings

LIMIT = 5000


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(producer, "REFRESH_S", 0.2)


@pytest.fixture
def settings(kafka):
    return load_settings(kafka=kafka.address, prefix=secrets.token_hex(4), partitions=2)


@pytest.fixture
def operator(kafka):
    with closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as client:
        yield client


@pytest.fixture
def topic(settings, operator):
    """One made by hand, with a low limit."""
    name = Topics.under(settings.prefix).ticks
    options = {"num_partitions": 2, "configs": {"max.message.bytes": str(LIMIT)}}
    operator.create_topics({name: options}, wait_for_metadata=True)
    return name


def written(settings, topic, partition):
    place, values = TopicPartition(topic, partition), []
    with closing(KafkaConsumer(bootstrap_servers=settings.kafka, auto_offset_reset="earliest")) as consumer:
        consumer.assign([place])
        end = consumer.end_offsets([place])[place]
        while len(values) < end:
            values += [record.value for record in consumer.poll(200).get(place, ())]
    return values


async def eventually(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.05)


def test_a_refusal_for_size_harms_no_other_message_and_no_later_one(settings, topic):
    def numbered(caller, count=60):
        return [Message(topic, b"k", b"%b %d" % (caller, n) + b" " * 200) for n in range(count)]

    for_the_broker, for_the_client = (Message(topic, b"k", b"x" * size) for size in (LIMIT, 2**20 + 1))
    mixed = [*numbered(b"a")[:30], for_the_broker, for_the_client, *numbered(b"a")[30:]]
    elsewhere = Message(topic, None, b"elsewhere", partition=1 - partition_of("k", 2))

    async def scenario():
        async with kafka_publisher(settings) as publisher:
            await publisher.publish(numbered(b"first", 1))  # now the broker checks this producer's sequence numbers
            calls = map(publisher.publish, (mixed, numbered(b"b"), [elsewhere]))
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            await publisher.publish(numbered(b"last", 1))
            return outcomes

    refusal, *others = asyncio.run(scenario())
    assert (type(refusal), others) == (TooLarge, [None, None])
    assert set(refusal.messages) == {for_the_broker, for_the_client}
    in_order = [*numbered(b"first", 1), *numbered(b"a"), *numbered(b"b"), *numbered(b"last", 1)]
    assert written(settings, topic, partition_of("k", 2)) == [message.value for message in in_order]
    assert written(settings, topic, elsewhere.partition) == [b"elsewhere"]


def test_a_packed_record_is_cut_to_fit_and_only_the_event_that_cannot_is_refused(settings, topic, capfd):
    events = [{"n": n, "padding": "x" * (LIMIT if n == 17 else 300)} for n in range(50)]
    with pytest.raises(TooLarge, match=r"max\.message\.bytes") as refusal, kafka_sender(settings) as send:
        send([Message(topic, b"k", orjson.dumps(events), CLEAN)])

    assert [orjson.loads(message.value) for message in refusal.value.messages] == [events.pop(17)]
    records = map(orjson.loads, written(settings, topic, partition_of("k", 2)))
    assert [event for record in records for event in (record if isinstance(record, list) else [record])] == events
    assert capfd.readouterr().err == ""  # librdkafka would say there that it has stopped


def test_added_partitions_are_used_and_a_deleted_topic_is_made_again(settings, topic, operator, caplog):
    key = next(key for key in map(str, range(99)) if partition_of(key, 5) == 4)

    async def scenario():
        async with kafka_publisher(settings) as publisher:

            async def sees(partitions):
                return publisher.partitions[topic] == partitions

            operator.create_partitions({topic: 5})
            await eventually(lambda: sees(5))
            await publisher.publish([Message(topic, key.encode(), b"before")])
            assert written(settings, topic, 4) == [b"before"]

            operator.delete_topics([topic])
            await eventually(lambda: sees(2))
            await publisher.publish(
                [Message(topic, None, b"stored", partition=4), Message(topic, None, b"after", None, 0)]
            )

    asyncio.run(scenario())
    assert written(settings, topic, 0) == [b"stored", b"after"]
    with administer(settings) as admin:
        assert admin.configs(topic)["message.timestamp.type"] == "LogAppendTime"
    assert any(topic in getattr(record, "cause", "") for record in caplog.records)


def test_a_broker_that_answers_but_takes_no_writes_fails_readiness_until_it_takes_one(
    settings, operator, monkeypatch, caplog
):
    monkeypatch.setattr("squadsense.runtime.producer.STUCK_S", 0.3)
    topic = Topics.under(settings.prefix).rejected
    operator.create_topics({topic: {"configs": {"cleanup.policy": "compact"}}}, wait_for_metadata=True)

    async def scenario():
        async with kafka_publisher(settings) as publisher:

            async def is_unready():
                with pytest.raises(Unavailable, match=topic):
                    await publisher.publish([Message(topic, None, b"a compacted topic wants a key")])
                return not await publisher.reachable()

            assert not await is_unready()
            await eventually(is_unready)
            await publisher.publish([Message(topic, b"k", b"{}")])
            assert await publisher.reachable()

    asyncio.run(scenario())
    assert "writes to Kafka are failing" in caplog.text


def test_connections_that_go_silent_are_noticed_named_and_replaced(settings, topic, monkeypatch, caplog):
    monkeypatch.setattr(producer, "REQUEST_TIMEOUT_S", 1)

    async def scenario(link):
        async with kafka_publisher(settings.model_copy(update={"kafka": link.address}), timeout_s=30) as publisher:

            async def is_away():
                return not await publisher.reachable()

            link.cut("silent")
            await eventually(is_away)
            waiting = asyncio.create_task(publisher.publish([Message(topic, None, b"patient", partition=0)]))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(publisher.publish([Message(topic, None, b"given up", partition=0)]), 0.1)
            link.mend()
            await waiting
            await eventually(publisher.reachable)

    with KafkaLink(settings.kafka) as link:
        asyncio.run(scenario(link))
    assert written(settings, topic, 0) == [b"patient"]
    assert "reconnecting to Kafka" in caplog.text
