"""The peer: the same step and the same Redis write, with Quix Streams in the place of Faust."""

import gc
import time
from typing import Annotated, Any

import typer
from prometheus_client import start_http_server
from quixstreams import Application
from quixstreams.sinks import BaseSink
from squadsense.agents.shell import BATCH_RECORDS, batches_of
from squadsense.agents.worker import Worker
from threadpoolctl import threadpool_limits

from squadsense.agents.launch import JOB_TYPES
from squadsense.broker.topics import Record, group_of
from squadsense.service import COLLECT_AFTER
from squadsense.settings import Settings, load_settings
from squadsense.store.connection import open_store

BATCH_S = 0.02  # a little less than squadsense lets the broker gather


class WorkerSink(BaseSink):  # type: ignore[misc]
    """Quix flushes a sink and then commits, which is the same order as squadsense's."""

    def __init__(self, worker: Worker, producer: Any, settings: Settings) -> None:
        super().__init__()
        self._worker, self._producer, self._partitions = worker, producer, settings.partitions
        self._records: list[Record] = []

    def add(self, value: bytes, timestamp: int, headers: Any, partition: int, offset: int, **_: Any) -> None:
        self._records.append(Record.of(partition, offset, timestamp / 1000, value, headers))

    def flush(self) -> None:
        records, self._records = self._records, []
        for batch in batches_of(records):
            for message in self._worker.process(batch, range(self._partitions), self._partitions, time.time()):
                self._producer.produce(message.topic, message.value, message.key, message.headers)
            self._producer.flush()
            self._worker.mark_sent()


def main(job: str, port: Annotated[int, typer.Option()]) -> None:
    settings = load_settings()
    store = open_store(settings)
    worker = Worker(JOB_TYPES[job](store, settings), store, settings)
    app = Application(
        settings.kafka,
        consumer_group=group_of(settings.prefix, job),
        auto_offset_reset="earliest",
        commit_interval=BATCH_S,
        commit_every=BATCH_RECORDS,
        consumer_poll_timeout=BATCH_S,
        loglevel="WARNING",
    )
    topic = app.topic(worker.job.topic, value_deserializer="bytes")
    start_http_server(port, "127.0.0.1")  # answers any path, /readyz too, with the metrics
    with app.get_producer() as producer, threadpool_limits(1):
        app.dataframe(topic).sink(WorkerSink(worker, producer, settings))
        gc.freeze()
        gc.set_threshold(COLLECT_AFTER)
        app.run()


typer.run(main)
