"""How to reach Kafka. aiokafka and kafka-python take the same options.

Setting up the topics, and asking how far the workers have got on them.
"""

import ssl
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import astuple
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, MemberToRemove, OffsetSpec
from kafka.errors import KafkaError, PolicyViolationError, TopicAlreadyExistsError, TopicAuthorizationFailedError
from kafka.net.compat import KafkaNetClient
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from squadsense.errors import UserError
from squadsense.records import Position
from squadsense.runtime.topics import Topics
from squadsense.settings import Settings

RIGHTS = "docs/operations.md lists the topics' settings and the least ACLs."


def servers(settings: Settings) -> list[str]:
    return [server.strip().removeprefix("kafka://") for server in settings.kafka.split(",")]


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    except ssl.SSLError as error:
        raise UserError(f"kafka_ca_file, kafka_cert_file and kafka_key_file must be PEM files: {error}") from None
    return context


def client_options(settings: Settings) -> dict[str, Any]:
    context = tls_context(settings)
    protocol = "SSL" if context else "PLAINTEXT"
    options = {"bootstrap_servers": servers(settings), "ssl_context": context, "security_protocol": protocol}
    if settings.kafka_username is None:
        return options
    return options | {
        "security_protocol": f"SASL_{protocol}",
        "sasl_mechanism": settings.kafka_sasl,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password.get_secret_value(),
    }


def unreachable(settings: Settings, error: Exception) -> UserError:
    if "AuthorizationFailed" in type(error).__name__:  # each library has classes of its own, with the same names
        return UserError(f"Kafka at {settings.kafka} denies this user a right ({type(error).__name__}). {RIGHTS}")
    return UserError(
        f"Cannot use Kafka at {settings.kafka} ({type(error).__name__}). Start a broker with `make up`, or name "
        "yours with --kafka HOST:PORT. One that needs TLS or a password takes the kafka_* settings."
    )


TICK_RETENTION_MS = 6 * 3600 * 1000
_FORBIDDEN = (TopicAuthorizationFailedError, PolicyViolationError)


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
        try:
            for topic in missing:
                self._create(topic, self._partitions)
        except _FORBIDDEN as error:
            raise UserError(
                f"Kafka shows this user no {', '.join(missing)}, and will not let it create them "
                f"({type(error).__name__}). Grant it Create, or make them by hand and grant it Describe. {RIGHTS}"
            ) from error
        if not self.has_history():
            with suppress(*_FORBIDDEN):
                self._create(self._topics.history, 1)

    def has_history(self) -> bool:
        return self._topics.history in self._client.list_topics()

    def _create(self, topic: str, partitions: int) -> None:
        configs = {"message.timestamp.type": "LogAppendTime"}  # shedding goes by arrival, and not a producer's clock
        if topic == self._topics.ticks:
            configs["retention.ms"] = str(TICK_RETENTION_MS)
        with suppress(TopicAlreadyExistsError):  # another process is starting too
            self._client.create_topics({topic: {"num_partitions": partitions, "configs": configs}})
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
        return sum(
            len(range(max(committed.get(n, 0), held.start), held.stop)) for n, held in self.offsets(topic).items()
        )

    def identity(self, topic: str) -> tuple[str | None, int]:
        """A topic's id, which is None on a broker that has none, and how many partitions it has."""
        (described,) = self._client.describe_topics([topic])
        if not described["partitions"]:
            raise UserError(f"There is no topic {topic}. Check --prefix; starting a worker creates the topics.")
        return str(described["topic_id"]) if described.get("topic_id") else None, len(described["partitions"])

    def locate(self, group: str, topic: str, stored: Mapping[int, Position]) -> dict[int, Position]:
        """Where reading resumes in each partition: at the stored position, or without one at the committed offset."""
        (topic_id, _), held = self.identity(topic), self.offsets(topic)
        committed = {} if held.keys() <= stored.keys() else self.committed(group)
        known = {n: at for n, at in stored.items() if n in held and at.topic_id in (None, topic_id)}
        # Offsets that were used again, where no id shows it, have later times than the stored one.
        doubtful = {n: at for n, at in known.items() if at.topic_id is None or at.offset > held[n].stop}
        times = {TopicPartition(topic, n): round(1000 * at.arrived) + 1 for n, at in doubtful.items() if at.arrived}
        later = self._client.list_partition_offsets(times) if times else {}
        first_later = {tp.partition: found.offset for tp, found in later.items() if found.offset >= 0}
        located = {}
        for n, offsets in held.items():
            at = known.get(n) or Position(topic_id, 0 if n in stored else committed.get(n, 0))
            offset = max(offsets.start, min(at.offset, first_later.get(n, offsets.stop)))
            located[n] = Position(topic_id, offset, at.arrived)
        return located

    def evict(self, group: str, client_ids: Collection[str]) -> None:
        """Take members out of a group. One that is alive after all joins again."""
        members = self._client.describe_groups([group])[group]["members"]
        if gone := [MemberToRemove(member["member_id"]) for member in members if member["client_id"] in client_ids]:
            self._client.remove_group_members(group, gone)

    def offsets(self, topic: str) -> dict[int, range]:
        """The offsets that a topic still holds, by partition."""
        partitions = [TopicPartition(topic, n) for n in range(self.identity(topic)[1])]
        first = self._client.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.EARLIEST))
        end = self._client.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
        return {tp.partition: range(first[tp].offset, end[tp].offset) for tp in partitions}


@contextmanager
def administer(settings: Settings) -> Iterator[Admin]:
    def network(**options: Any) -> KafkaNetClient:
        """Closed from here, because a client that fails to connect leaves its thread running."""
        return stack.enter_context(closing(KafkaNetClient(**options)))

    try:
        with ExitStack() as stack:
            client = KafkaAdminClient(**client_options(settings), kafka_client=network, bootstrap_timeout_ms=5000)
            yield Admin(stack.enter_context(closing(client)), settings)
    except (KafkaError, ValueError) as error:
        raise unreachable(settings, error) from error
