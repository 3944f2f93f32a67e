"""The peer: the same stage and the same writes to Redis, with Quix Streams in the place of Faust.

Like squadsense it has the broker gather for `gather_ms`, makes a batch of each fetch, and commits its offsets as often.
It checks the records' checksums and keeps the same metrics, but it has no probes and sends no reports to Redis.
It serves one run of one process, so it takes every partition from the start and never rebalances.
"""

import threading
import time
from typing import Annotated, Any

import typer
from confluent_kafka import TopicPartition
from prometheus_client import start_http_server
from quixstreams import Application
from quixstreams.sinks import BaseSink

from squadsense.metrics import HealthState
from squadsense.records import Fetch, Position, Record
from squadsense.runtime.consumer import FETCH_BYTES
from squadsense.runtime.faust_app import COMMIT_S, REPORT_S
from squadsense.runtime.topics import group_of
from squadsense.runtime.worker import TIMER_S, Worker
from squadsense.service import tune_for_batches
from squadsense.settings import load_settings
from squadsense.stages import STAGES
from squadsense.store.connection import open_store


class WorkerSink(BaseSink):  # type: ignore[misc]
    """Quix flushes a sink and then commits, which is the same order as squadsense's."""

    def __init__(self, worker: Worker, producer: Any, consumer: Any, partitions: int) -> None:
        super().__init__()
        self._worker, self._producer, self._consumer = worker, producer, consumer
        self._next_offsets = dict.fromkeys(range(partitions), 0)
        self._records: list[Record] = []
        self._batch_size = 0
        self._lock, self._processed_at = threading.Lock(), 0.0
        self._health, self._reported_at = HealthState(worker.stage.name, time.time()), time.time()

    def add(self, value: bytes, timestamp: int, headers: Any, partition: int, offset: int, **_: Any) -> None:
        if not self._records:
            self._batch_size = min(self._count_waiting(), self._worker.stage.batch_records)
        self._records.append(Record.of(partition, offset, timestamp / 1000, value, headers))
        if len(self._records) >= self._batch_size:
            self.flush()

    def _count_waiting(self) -> int:
        """Return how many records the broker had at the latest fetch that are not yet in a batch."""
        return sum(
            max(self._consumer.get_watermark_offsets(TopicPartition(self._worker.topic, n), cached=True)[1] - offset, 0)
            for n, offset in self._next_offsets.items()
        )

    def flush(self) -> None:
        records, self._records = self._records, []
        with self._lock:
            self._process(records)

    def run_timer(self) -> None:
        """Quix calls a sink only when records come, and the worker's checkpoints must go on without them."""
        while True:
            time.sleep(TIMER_S)
            if time.time() - self._processed_at > TIMER_S:
                with self._lock:
                    self._process([])

    def _process(self, records: list[Record]) -> None:
        self._processed_at = time.time()
        ends = {record.partition: record.offset + 1 for record in records}
        self._next_offsets |= ends
        messages = self._worker.process(Fetch(records, ends), time.time())
        for message in messages:
            self._producer.produce(message.topic, message.value, message.key, message.headers)
        self._producer.flush()
        self._worker.mark_sent(messages)
        self._health.observe_batch(records, now := time.time())
        if now - self._reported_at > REPORT_S:
            self._reported_at = self._health.report(self._worker.health(), now).at


def main(job: str, port: Annotated[int, typer.Option()]) -> None:
    settings = load_settings()
    worker = Worker(STAGES[job].load()(settings), open_store(settings), settings, keeps_history=True)
    worker.stage.warm_up()
    worker.assign({}, dict.fromkeys(range(settings.partitions), Position(None, 0)), settings.partitions, time.time())
    gathering = {"fetch.min.bytes": FETCH_BYTES, "fetch.wait.max.ms": settings.gather_ms}
    app = Application(
        settings.kafka,
        consumer_group=group_of(settings.prefix, job),
        auto_offset_reset="earliest",
        commit_interval=COMMIT_S,
        consumer_poll_timeout=0.1,
        consumer_extra_config={"check.crcs": True} | gathering,
        loglevel="WARNING",
    )
    topic = app.topic(worker.topic, value_deserializer="bytes")
    start_http_server(port, "127.0.0.1")  # answers any path, /readyz too, with the metrics
    with app.get_producer() as producer:
        sink = WorkerSink(worker, producer, app._consumer, settings.partitions)
        app.dataframe(topic).sink(sink)
        threading.Thread(target=sink.run_timer, daemon=True).start()
        tune_for_batches()
        app.run()


typer.run(main)
