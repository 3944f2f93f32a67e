"""What an operator does with Kafka's own tools. It shares no code with squadsense, so it can be used to judge it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing
from typing import NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ConfigResource,
    ConfigResourceType,
    OffsetSpec,
    ResourcePattern,
    ResourceType,
)
from kafka.errors import KafkaError
from kafka.structs import OffsetAndMetadata
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

KIND, FIRST_ARRIVED = "squadsense-kind", "squadsense-first-arrived"

# A new or restarted broker takes a moment to load its groups, and to lead its partitions.
_retrying = retry(
    retry=retry_if_exception_type(KafkaError), wait=wait_fixed(0.25), stop=stop_after_delay(60), reraise=True
)


class Record(NamedTuple):
    """A record on a topic. `arrived` is the broker's timestamp, in Unix seconds, and `kind` is squadsense's header."""

    partition: int
    offset: int
    arrived: float
    value: bytes
    kind: bytes | None
    forwarded: bool = False
    """Whether it is a copy that a worker has passed on."""


class KafkaTools:
    """Each call connects afresh, so it works whatever has been done to the brokers since the last."""

    def __init__(self, address: str) -> None:
        self._servers = address.split(",")

    @_retrying
    def offsets(self, topic: str) -> dict[int, range]:
        """Return the offsets that a topic holds, by partition."""
        with self._admin() as admin:
            return _offsets(admin, topic)

    @_retrying
    def lag(self, group: str, topic: str) -> int:
        """Return how far a group's committed offsets are from the ends. One that is past its end counts too."""
        with self._admin() as admin:
            committed = {tp: at.offset for tp, at in admin.list_group_offsets(group)[group].items()}
            return sum(
                abs(held.stop - max(committed.get(TopicPartition(topic, n), 0), held.start))
                for n, held in _offsets(admin, topic).items()
            )

    @_retrying
    def leaders(self, topic: str) -> list[int]:
        """Return the id of the broker that leads each partition."""
        with self._admin() as admin:
            return [partition["leader_id"] for partition in admin.describe_topics([topic])[0]["partitions"]]

    @_retrying
    def is_in_sync(self, brokers: int) -> bool:
        """Return whether so many brokers are up, and every replica is in sync."""
        with self._admin() as admin:
            partitions = [partition for topic in admin.describe_topics() for partition in topic["partitions"]]
            in_sync = all(len(p["isr_nodes"]) == len(p["replica_nodes"]) and p["leader_id"] > 0 for p in partitions)
            return in_sync and len(admin.describe_cluster()["brokers"]) == brokers

    def records(self, topic: str) -> Iterator[Record]:
        """Yield the committed records that the topic holds now, in order within each partition."""
        ends = {TopicPartition(topic, n): held.stop for n, held in self.offsets(topic).items() if held}
        options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "max_poll_records": 5000}
        deadline = time.monotonic() + 120
        with closing(KafkaConsumer(bootstrap_servers=self._servers, fetch_max_wait_ms=20, **options)) as consumer:
            consumer.assign(list(ends))
            while any(consumer.position(tp) < end for tp, end in ends.items()):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"waited 120 s to read {topic}")
                for tp, records in consumer.poll(500).items():
                    for r in (r for r in records if r.offset < ends[tp]):
                        headers = dict(r.headers)
                        about = headers.get(KIND), FIRST_ARRIVED in headers
                        yield Record(r.partition, r.offset, r.timestamp / 1000, r.value or b"", *about)

    @_retrying
    def create_topic(self, topic: str, partitions: int, replicas: int) -> None:
        configs = {"message.timestamp.type": "LogAppendTime"}
        with self._admin() as admin:
            admin.create_topics(
                {topic: {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}}
            )

    def delete_topic(self, topic: str) -> None:
        with self._admin() as admin:
            admin.delete_topics([topic])

    def add_partitions(self, topic: str, total: int) -> None:
        with self._admin() as admin:
            admin.create_partitions({topic: total})
            while len(admin.describe_topics([topic])[0]["partitions"]) < total:
                time.sleep(0.1)

    def expire(self, topic: str) -> None:
        """Move each partition's start up to its end, which is what retention does."""
        with self._admin() as admin:
            admin.delete_records({TopicPartition(topic, n): held.stop for n, held in _offsets(admin, topic).items()})

    def configure(self, topic: str, configs: Mapping[str, str]) -> None:
        with self._admin() as admin:
            admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, dict(configs))])

    @_retrying
    def skip_to_end(self, group: str, topic: str) -> None:
        """Commit every partition's end, for a group that has no members."""
        with self._admin() as admin:
            ends = {TopicPartition(topic, n): held.stop for n, held in _offsets(admin, topic).items()}
            admin.alter_group_offsets(group, {tp: OffsetAndMetadata(end, "", -1) for tp, end in ends.items()})

    def allow(self, group: str, operation: str) -> None:
        """Grant everyone an operation on a group. Once a group has any ACL, all that is not granted is denied."""
        pattern = ResourcePattern(ResourceType.GROUP, group)
        with self._admin() as admin:
            admin.create_acls([ACL("User:*", "*", ACLOperation[operation], ACLPermissionType.ALLOW, pattern)])

    def _admin(self) -> AbstractContextManager[KafkaAdminClient]:
        return closing(KafkaAdminClient(bootstrap_servers=self._servers, request_timeout_ms=10_000))


def _offsets(admin: KafkaAdminClient, topic: str) -> dict[int, range]:
    admin.wait_for_topics([topic])
    partitions = [TopicPartition(topic, n) for n in range(len(admin.describe_topics([topic])[0]["partitions"]))]
    first = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.EARLIEST))
    end = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
    return {tp.partition: range(first[tp].offset, end[tp].offset) for tp in partitions}
