"""Setting up the topics, and asking how far the workers have got on them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.errors import KafkaError, PolicyViolationError, TopicAlreadyExistsError, TopicAuthorizationFailedError
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from squadsense.broker.connection import RIGHTS, client_options, unreachable
from squadsense.broker.topics import Topics
from squadsense.errors import UserError
from squadsense.settings import Settings

TICK_RETENTION_MS = 6 * 3600 * 1000


class Admin:
    def __init__(self, client: KafkaAdminClient, settings: Settings) -> None:
        self._client = client
        self._partitions = settings.partitions
        self._topics = Topics.under(settings.prefix)

    def missing_topics(self) -> list[str]:
        return sorted(set(astuple(self._topics)) - set(self._client.list_topics()))

    def create_topics(self) -> None:
        """Create those that are missing, at the broker's default replication."""
        missing = self.missing_topics()
        for topic in missing:
            # Shedding goes by arrival, so no producer's clock may set a record's time.
            configs = {"message.timestamp.type": "LogAppendTime"}
            if topic == self._topics.ticks:
                configs["retention.ms"] = str(TICK_RETENTION_MS)
            try:
                with suppress(TopicAlreadyExistsError):  # another process is starting too
                    self._client.create_topics({topic: {"num_partitions": self._partitions, "configs": configs}})
            except (TopicAuthorizationFailedError, PolicyViolationError) as error:
                raise UserError(
                    f"Kafka shows this user no {', '.join(missing)}, and will not let it create them "
                    f"({type(error).__name__}). Grant it Create, or make them by hand and grant it Describe. {RIGHTS}"
                ) from error
            self._client.wait_for_topics([topic])

    def configs(self, topic: str) -> dict[str, str]:
        """A topic's settings, or none without the right to DescribeConfigs."""
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        configs = self._client.describe_configs([resource], config_filter="all")["topic"][topic]
        return {name: config["value"] for name, config in configs.items()}

    def brokers(self) -> int:
        return len(self._client.describe_cluster()["brokers"])

    def replicas(self, topic: str) -> int:
        """How many copies there are of the topic's least copied partition."""
        (described,) = self._client.describe_topics([topic])
        return min(len(partition["replica_nodes"]) for partition in described["partitions"])

    # A new or restarted broker takes a moment to load its groups.
    @retry(
        retry=retry_if_exception(lambda error: getattr(error, "retriable", False)),
        wait=wait_fixed(0.25),
        stop=stop_after_delay(30),
        reraise=True,
    )
    def committed(self, group: str) -> dict[int, int]:
        """The offset that a consumer group would read next, by partition."""
        offsets = self._client.list_group_offsets(group)[group]
        return {tp.partition: committed.offset for tp, committed in offsets.items() if committed.offset >= 0}

    def lag(self, group: str, topic: str) -> int:
        """Records whose offsets the group has yet to commit."""
        committed = self.committed(group)
        return sum(held.stop - max(committed.get(n, 0), held.start) for n, held in self.offsets(topic).items())

    def offsets(self, topic: str) -> dict[int, range]:
        """The offsets that a topic still holds, by partition."""
        (described,) = self._client.describe_topics([topic])
        if not described["partitions"]:
            raise UserError(f"There is no topic {topic}. Check --prefix; starting a worker creates the topics.")
        partitions = [TopicPartition(topic, n) for n in range(len(described["partitions"]))]
        first = self._client.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.EARLIEST))
        end = self._client.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
        return {tp.partition: range(first[tp].offset, end[tp].offset) for tp in partitions}


@contextmanager
def administer(settings: Settings) -> Iterator[Admin]:
    try:
        with closing(KafkaAdminClient(**client_options(settings), bootstrap_timeout_ms=5000)) as client:
            yield Admin(client, settings)
    except (KafkaError, ValueError) as error:
        raise unreachable(settings, error) from error
