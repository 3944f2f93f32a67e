"""Connect to Kafka, create the topics, and ask how far the workers have got on them."""

import asyncio
import logging
import ssl
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple
from typing import Any

from aiokafka import AIOKafkaClient, errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.commit import OffsetFetchRequest
from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from squadsense.errors import UserError
from squadsense.records import Position
from squadsense.runtime.topics import Topics
from squadsense.settings import Settings

ACL_HINT = "docs/operations.md lists the topics' settings and the least ACLs."
TICK_RETENTION_MS = 6 * 3600 * 1000
TICK_SEGMENT_MS = 10 * 60 * 1000  # retention deletes only whole segments, which by default span a week
CONNECT_TIMEOUT_S = 5
REQUEST_TIMEOUT_S = 30
CLIENT_ERRORS = (KafkaException, errors.KafkaError)

_FORBIDDEN = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.POLICY_VIOLATION)
_NO_SUCH_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED)
_NOT_READY = (
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
)


def _will_pass(error: BaseException) -> bool:
    """A broker that has just started takes a moment to load its groups, and a new topic a moment to get leaders."""
    if isinstance(error, KafkaException):
        return error.args[0].code() in _NOT_READY
    return isinstance(error, errors.KafkaError) and bool(error.retriable)


_retry_until_ready = retry(
    retry=retry_if_exception(_will_pass), wait=wait_fixed(0.1), stop=stop_after_delay(REQUEST_TIMEOUT_S), reraise=True
)


class Admin:
    """A connection for managing one prefix's topics. Its methods raise the clients' own `CLIENT_ERRORS`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = Topics.under(settings.prefix)
        causes: list[KafkaError] = []
        self._client = AdminClient(librdkafka_options(settings) | {"error_cb": causes.append})
        try:
            self._client.list_topics(self._topics.ticks, timeout=CONNECT_TIMEOUT_S)
        except KafkaException as error:
            self._client.poll(0)  # the request only times out, and the callback hears why
            raise KafkaException(causes[0] if causes else error.args[0]) from None

    def missing_topics(self) -> list[str]:
        """Return the topics that do not exist, or that this user may not see. The history topic is optional."""
        return sorted(topic for topic in astuple(self._topics) if not self._exists(topic))

    def has_history(self) -> bool:
        return self._exists(self._topics.history)

    def create_topics(self) -> None:
        """Create the topics that are missing."""
        missing = self.missing_topics()
        for topic in missing:
            if refusal := self._create(topic, self._settings.partitions):
                raise UserError(
                    f"Kafka shows this user no {', '.join(missing)}, and will not let it create them "
                    f"({error_name(refusal)}). Grant it Create, or make them by hand and grant it Describe. {ACL_HINT}"
                )
        if not self.has_history():
            self._create(self._topics.history, 1)

    def shorten_segments(self) -> None:
        """Mend a ticks topic that has squadsense's retention but segments that outlast it, if this user may."""
        configs = self.configs(self._topics.ticks)
        if int(configs.get("retention.ms", 0)) == TICK_RETENTION_MS < int(configs.get("segment.ms", 0)):
            entry = ConfigEntry("segment.ms", str(TICK_SEGMENT_MS), incremental_operation=AlterConfigOpType.SET)
            topic = ConfigResource(ResourceType.TOPIC, self._topics.ticks, incremental_configs=[entry])
            with suppress(KafkaException):  # `status` says so
                self._ask("incremental_alter_configs", [topic])

    def configs(self, topic: str) -> dict[str, str]:
        """Return a topic's settings, or none without the right to DescribeConfigs."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with _ignoring(KafkaError.TOPIC_AUTHORIZATION_FAILED):
            return {name: entry.value for name, entry in self._ask("describe_configs", [resource])[resource].items()}
        return {}

    def brokers(self) -> int:
        return len(self._client.list_topics(self._topics.ticks, timeout=REQUEST_TIMEOUT_S).brokers)

    def replicas(self, topic: str) -> int:
        """Return how many copies there are of the topic's least copied partition."""
        return min(len(partition.replicas) for partition in self._describe(topic).partitions)

    def identity(self, topic: str) -> tuple[str | None, int]:
        """Return a topic's id, which is None on a broker that has no ids, and its number of partitions."""
        described = self._describe(topic)
        high, low = described.topic_id.get_most_significant_bits(), described.topic_id.get_least_significant_bits()
        number = (high % 2**64) << 64 | low % 2**64
        return str(uuid.UUID(int=number)) if number else None, len(described.partitions)

    def offsets(self, topic: str) -> dict[int, range]:
        """Return the offsets that a topic still holds, by partition."""
        partitions = range(len(self._describe(topic).partitions))
        first = self._list_offsets(topic, dict.fromkeys(partitions, OffsetSpec.earliest()))
        end = self._list_offsets(topic, dict.fromkeys(partitions, OffsetSpec.latest()))
        return {n: range(first[n], end[n]) for n in partitions}

    @_retry_until_ready
    def committed(self, group: str) -> dict[int, int]:
        """Return the offset that a consumer group would read next, by partition."""

        async def ask() -> Any:
            # Not librdkafka's admin client, which crashes the process if a group's coordinator is not ready.
            client = AIOKafkaClient(**aiokafka_options(self._settings), request_timeout_ms=1000 * CONNECT_TIMEOUT_S)
            try:
                await client.bootstrap()
                coordinator = await client.coordinator_lookup(CoordinationType.GROUP, group)
                return await client.send(coordinator, OffsetFetchRequest(group, None))
            finally:
                await client.close()

        answer = asyncio.run(ask())
        if answer.error_code:
            raise errors.for_code(answer.error_code)
        return {n: offset for _, partitions in answer.topics for n, offset, *_ in partitions if offset >= 0}

    def lag(self, group: str, topic: str) -> int:
        """Return the number of records whose offsets the group has yet to commit."""
        committed = self.committed(group)
        return sum(
            len(range(max(committed.get(n, 0), held.start), held.stop)) for n, held in self.offsets(topic).items()
        )

    def locate(self, group: str, topic: str, stored: Mapping[int, Position]) -> dict[int, Position]:
        """Return where each partition's reading resumes: at the stored position, or else at the committed offset."""
        (topic_id, _), held = self.identity(topic), self.offsets(topic)
        committed = {} if held.keys() <= stored.keys() else self.committed(group)
        known = {n: at for n, at in stored.items() if n in held and at.topic_id in (None, topic_id)}
        # A partition may have been cut short or made again with no id to show it. Its new records have later times.
        doubtful = {n: at for n, at in known.items() if at.arrived and (not at.topic_id or at.offset > held[n].stop)}
        times = {n: OffsetSpec.for_timestamp(round(1000 * at.arrived) + 1) for n, at in doubtful.items()}
        first_later = {n: offset for n, offset in self._list_offsets(topic, times).items() if offset >= 0}
        located = {}
        for n, offsets in held.items():
            at = known.get(n) or Position(topic_id, 0 if n in stored else committed.get(n, 0))
            offset = max(offsets.start, min(at.offset, first_later.get(n, offsets.stop)))
            located[n] = Position(topic_id, offset, at.arrived)
        return located

    def _create(self, topic: str, partitions: int, replicas: int = 3) -> KafkaError | None:
        """Create a topic, with fewer replicas only if there are fewer brokers. Return the refusal if there is one."""
        configs = {"message.timestamp.type": "LogAppendTime"}  # shedding goes by arrival, and not a producer's clock
        configs["min.insync.replicas"] = str(max(replicas - 1, 1))
        if topic == self._topics.ticks:
            configs |= {"retention.ms": str(TICK_RETENTION_MS), "segment.ms": str(TICK_SEGMENT_MS)}
        try:
            with _ignoring(KafkaError.TOPIC_ALREADY_EXISTS):  # another process is starting too
                self._ask("create_topics", [NewTopic(topic, partitions, replicas, config=configs)])
        except KafkaException as error:
            refusal: KafkaError = error.args[0]
            if refusal.code() == KafkaError.INVALID_REPLICATION_FACTOR and replicas > 1:
                return self._create(topic, partitions, replicas - 1)
            if refusal.code() in _FORBIDDEN:
                return refusal
            raise
        _retry_until_ready(self._ask)("describe_topics", TopicCollection([topic]))
        return None

    def _exists(self, topic: str) -> bool:
        with suppress(UserError):
            return bool(self._describe(topic))
        return False

    def _describe(self, topic: str) -> Any:
        with _ignoring(*_NO_SUCH_TOPIC):
            return self._ask("describe_topics", TopicCollection([topic]))[topic]
        raise UserError(f"There is no topic {topic}. Check --prefix; starting a worker creates the topics.")

    @_retry_until_ready
    def _list_offsets(self, topic: str, specs: Mapping[int, OffsetSpec]) -> dict[int, int]:
        request = {TopicPartition(topic, n): spec for n, spec in specs.items()}
        return {tp.partition: found.offset for tp, found in self._ask("list_offsets", request).items()} if specs else {}

    def _ask(self, method: str, request: object) -> dict[Any, Any]:
        """Call one of the client's methods, and wait for every part of its answer."""
        futures = getattr(self._client, method)(request, request_timeout=REQUEST_TIMEOUT_S)
        self._client.poll(0)  # errors queue up until they are polled
        return {key: future.result() for key, future in futures.items()}


@contextmanager
def administer(settings: Settings) -> Iterator[Admin]:
    """Connect an `Admin`, and turn Kafka's errors inside the block into a `UserError` that names the fix."""
    try:
        yield Admin(settings)
    except CLIENT_ERRORS as error:
        raise explain_error(settings, error) from error


def explain_error(settings: Settings, error: Exception) -> UserError:
    """Return the error to show the user in place of a Kafka client's."""
    name = error_name(error.args[0]) if isinstance(error, KafkaException) else type(error).__name__
    if "AuthorizationFailed" in name:
        return UserError(f"Kafka at {settings.kafka} denies this user a right ({name}). {ACL_HINT}")
    return UserError(
        f"Cannot use Kafka at {settings.kafka} ({name}). Start a broker with `make up`, or name "
        "yours with --kafka HOST:PORT. One that needs TLS or a password takes the kafka_* settings."
    )


def error_name(error: KafkaError) -> str:
    """Return an error's name as Kafka's own documents spell it, such as TopicAuthorizationFailed."""
    return str(error.name().title().replace("_", ""))


def aiokafka_options(settings: Settings) -> dict[str, Any]:
    """Return the options with which aiokafka's consumer reaches the brokers."""
    context = _tls_context(settings)
    options = {
        "bootstrap_servers": _servers(settings),
        "security_protocol": _protocol(settings),
        "ssl_context": context,
    }
    if settings.kafka_username is None:
        return options
    return options | {
        "sasl_mechanism": settings.kafka_sasl,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password.get_secret_value(),
    }


def librdkafka_options(settings: Settings) -> dict[str, Any]:
    """Return the options with which librdkafka's producer and admin client reach the brokers."""
    options: dict[str, Any] = {
        "bootstrap.servers": ",".join(_servers(settings)),
        "security.protocol": _protocol(settings),
        "allow.auto.create.topics": False,  # the broker would make a deleted topic again, with its own defaults
        "reconnect.backoff.max.ms": 1000,
        "socket.nagle.disable": True,
        "enable.metrics.push": False,
        "log_level": 0,
        "logger": logging.Logger("librdkafka", logging.CRITICAL + 1),  # or it writes plain text to standard error
    }
    if _tls_context(settings):
        system = ssl.get_default_verify_paths()  # so that both clients trust the same authorities
        options["ssl.ca.location"] = str(settings.kafka_ca_file or system.cafile or system.capath or "probe")
    if settings.kafka_cert_file:
        options["ssl.certificate.location"] = str(settings.kafka_cert_file)
        options["ssl.key.location"] = str(settings.kafka_key_file or settings.kafka_cert_file)
    if settings.kafka_username is None:
        return options
    return options | {
        "sasl.mechanism": settings.kafka_sasl,
        "sasl.username": settings.kafka_username,
        "sasl.password": settings.kafka_password.get_secret_value(),
    }


def _servers(settings: Settings) -> list[str]:
    return [server.strip().removeprefix("kafka://") for server in settings.kafka.split(",")]


def _uses_tls(settings: Settings) -> bool:
    return bool(settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file)


def _protocol(settings: Settings) -> str:
    transport = "SSL" if _uses_tls(settings) else "PLAINTEXT"
    return transport if settings.kafka_username is None else f"SASL_{transport}"


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Load the TLS files, which also checks them."""
    if not _uses_tls(settings):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    except ssl.SSLError as error:
        raise UserError(f"kafka_ca_file, kafka_cert_file and kafka_key_file must be PEM files: {error}") from None
    return context


@contextmanager
def _ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() not in codes:
            raise
