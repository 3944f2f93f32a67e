"""An agent that reads its topic from Kafka, in a consumer group of its own."""

from collections.abc import Collection, Sequence
from typing import Any, cast

import faust
from faust.types import TP

from squadsense.agents import driver
from squadsense.agents.shell import BATCH_RECORDS, app_options
from squadsense.broker.connection import servers, tls_context
from squadsense.broker.topics import Record, group_of
from squadsense.settings import Settings


class KafkaSource:
    def __init__(self, settings: Settings, job: str, topic: str, datadir: str) -> None:
        self.app: faust.App = driver.App(
            group_of(settings.prefix, job),
            **app_options(datadir),
            broker=[f"kafka://{server}" for server in servers(settings)],
            broker_credentials=_credentials(settings),
            broker_session_timeout=settings.session_timeout_s,
            broker_heartbeat_interval=min(settings.session_timeout_s / 4, 1),
            broker_commit_interval=1,
            broker_commit_every=None,
            broker_max_poll_records=BATCH_RECORDS,
            stream_buffer_maxsize=2,  # fetches
            stream_recovery_delay=0,  # the rest switch off what only Faust's tables need
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
        )
        self._topic = topic
        self.channel = self.app.topic(topic)
        self._consumer = cast(driver.Consumer, self.app.consumer)

    def owned(self) -> Collection[int] | None:
        if self.app.rebalancing or not self.app.rebalancing_count:
            return None
        return [tp.partition for tp in self._consumer.assignment()]

    async def lag(self) -> int:
        return await self._consumer.lag() if self.owned() else 0

    def done(self, records: Sequence[Record]) -> None:
        ends = {record.partition: record.offset + 1 for record in records}
        self._consumer.finished.update({TP(self._topic, partition): end for partition, end in ends.items()})


def _credentials(settings: Settings) -> Any:
    context = tls_context(settings)
    if settings.kafka_username is None:
        return context and faust.SSLCredentials(context)
    return faust.SASLCredentials(
        username=settings.kafka_username,
        password=settings.kafka_password.get_secret_value(),
        mechanism=settings.kafka_sasl,
        ssl_context=context,
    )
