"""The peer: the same stage and the same writes to Redis, with Quix Streams in the place of Faust.

Like squadsense it gathers a batch for a moment, or a full one when it is behind, and it commits its offsets as often.
It serves one run of one process, so it takes every partition from the start and never rebalances.
"""

import gc
import time
from typing import Annotated, Any

import typer
from prometheus_client import start_http_server
from quixstreams import Application
from quixstreams.sinks import BaseSink
from threadpoolctl import threadpool_limits

from squadsense.records import Fetch, Position, Record
from squadsense.runtime.faust_app import FLOWING, SURVEY_S
from squadsense.runtime.topics import group_of
from squadsense.runtime.worker import Worker
from squadsense.service import COLLECT_AFTER
from squadsense.settings import load_settings
from squadsense.stages import STAGES
from squadsense.store.connection import open_store

GATHER_S = FLOWING[1] / 1000
BEHIND_S = 0.1


class WorkerSink(BaseSink):  # type: ignore[misc]
    """Quix flushes a sink and then commits, which is the same order as squadsense's."""

    def __init__(self, worker: Worker, producer: Any) -> None:
        super().__init__()
        self._worker, self._producer = worker, producer
        self._records: list[Record] = []
        self._due = 0.0

    def add(self, value: bytes, timestamp: int, headers: Any, partition: int, offset: int, **_: Any) -> None:
        self._records.append(Record.of(partition, offset, timestamp / 1000, value, headers))
        behind = time.time() - timestamp / 1000 > BEHIND_S
        if len(self._records) >= self._worker.stage.batch_records or (time.monotonic() >= self._due and not behind):
            self.flush()

    def flush(self) -> None:
        records, self._records = self._records, []
        messages = self._worker.process(Fetch(records, {r.partition: r.offset + 1 for r in records}), time.time())
        for message in messages:
            self._producer.produce(message.topic, message.value, message.key, message.headers)
        self._producer.flush()
        self._worker.mark_sent(messages)
        self._due = time.monotonic() + GATHER_S


def main(job: str, port: Annotated[int, typer.Option()]) -> None:
    settings = load_settings()
    worker = Worker(STAGES[job](settings), open_store(settings), settings)
    worker.assign({}, dict.fromkeys(range(settings.partitions), Position(None, 0)), settings.partitions, time.time())
    app = Application(
        settings.kafka,
        consumer_group=group_of(settings.prefix, job),
        auto_offset_reset="earliest",
        commit_interval=SURVEY_S,
        consumer_poll_timeout=0.1,
        loglevel="WARNING",
    )
    topic = app.topic(worker.topic, value_deserializer="bytes")
    start_http_server(port, "127.0.0.1")  # answers any path, /readyz too, with the metrics
    with app.get_producer() as producer, threadpool_limits(1):
        app.dataframe(topic).sink(WorkerSink(worker, producer))
        gc.freeze()
        gc.set_threshold(COLLECT_AFTER)
        app.run()


typer.run(main)
