"""The admin client."""

import secrets
import threading
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from deploy.local.deployment import until
from deploy.local.kafka_tools import KafkaTools
from deploy.local.services import Kafka, free_port, serving
from squadsense.errors import UserError
from squadsense.runtime.admin import TICK_SEGMENT_MS, administer
from squadsense.settings import Settings


def test_a_topic_id_is_spelt_as_in_stored_positions(kafka):
    """Stored positions have the spelling of kafka-python, which wrote the first ones."""
    settings = Settings(kafka=kafka.address, prefix=secrets.token_hex(4), partitions=2)
    with administer(settings) as admin, closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as other:
        admin.create_topics()
        for topic in other.describe_topics([f"{settings.prefix}.{name}" for name in ("ticks", "matches", "labels")]):
            assert admin.identity(topic["name"]) == (str(topic["topic_id"]), 2)


def test_ticks_do_not_outstay_their_retention_even_on_a_topic_that_was_made_with_long_segments(kafka):
    settings = Settings(kafka=kafka.address, prefix=secrets.token_hex(4))
    with administer(settings) as admin:
        admin.create_topics()
        segment_ms = lambda: int(admin.configs(f"{settings.prefix}.ticks")["segment.ms"])  # noqa: E731
        assert segment_ms() == TICK_SEGMENT_MS
        KafkaTools(kafka.address).configure(f"{settings.prefix}.ticks", {"segment.ms": str(7 * 24 * 3600 * 1000)})
        until(lambda: segment_ms() > TICK_SEGMENT_MS)
        admin.shorten_segments()
        until(lambda: segment_ms() == TICK_SEGMENT_MS)


def test_a_group_can_be_asked_about_before_the_broker_has_any(tmp_path, program):
    program("java")
    with serving(Kafka(tmp_path, free_port())) as kafka, administer(Settings(kafka=kafka.address)) as admin:
        assert admin.committed("new") == {}


def test_an_admin_that_cannot_connect_leaves_no_thread_behind(closed_address):
    before = set(threading.enumerate())
    with pytest.raises(UserError, match="Cannot use Kafka"), administer(Settings(kafka=closed_address)):
        pass
    assert not set(threading.enumerate()) - before
