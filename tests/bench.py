"""Workers on a real Redis, with lists for a topic's partitions and a clock that the test moves."""

import secrets
from contextlib import suppress

import orjson

from squadsense.events import encode
from squadsense.records import Fetch, Position, Record
from squadsense.runtime.routing import BEHIND_RECORDS
from squadsense.runtime.topics import Topics, partition_of
from squadsense.runtime.worker import TIMER_S, Worker
from squadsense.settings import load_settings
from squadsense.stages import STAGES
from squadsense.store.connection import open_store
from squadsense.store.transaction import Conflict


class Bench:
    """Drives one stage's worker by hand: append records, `process` them, and `wait` to move the clock."""

    def __init__(self, redis, stage, partitions=1, prefix=None, **settings):
        self.settings = load_settings(redis=redis.url, prefix=prefix or secrets.token_hex(4), **settings)
        self.store = open_store(self.settings)
        self.topics = Topics.under(self.settings.prefix)
        self.stage = stage
        self.now = 1_000_000.0
        self.make_topic(partitions)
        self.worker = self.another_worker()

    def make_topic(self, partitions):
        self.topic_id, self.log, self.log_start = secrets.token_hex(4), [[] for _ in range(partitions)], 0

    def another_worker(self, **options):
        worker = Worker(STAGES[self.stage].load()(self.settings), self.store, self.settings, **options)
        worker.reached = {}
        return worker

    def append(self, *values, kind=None, partition=0, first_arrived=None):
        log = self.log[partition]
        for value in values:
            value = value if isinstance(value, bytes) else orjson.dumps(value)
            log.append(Record(partition, len(log), self.now, value, kind, first_arrived))

    def append_results(self, results):
        for result in results:
            self.append(encode(result), partition=partition_of(result.player_id, len(self.log)))

    def overload(self):
        """Leave the worker with a backlog that has not shrunk for `shed_after_s`."""
        for _ in range(3):
            self.wait(self.settings.shed_after_s / 2, behind=1)

    def append_message(self, message, partition=0):
        self.append(message.value, kind=message.kind, partition=partition, first_arrived=message.first_arrived)

    def assign(self, worker, owned=None):
        """Do what an agent does when it is given partitions."""
        with suppress(Conflict):
            worker.checkpoint(self.now)
        seen, starts = worker.stored_checkpoints(), {}
        for n in range(len(self.log)) if owned is None else owned:
            stored = seen[n].position if n in seen else Position(None, 0)
            known = stored.topic_id in (None, self.topic_id)
            starts[n] = Position(self.topic_id, max(stored.offset * known, self.log_start), stored.arrived * known)
        worker.assign(seen, starts, len(self.log), self.now)
        worker.reached = {n: start.offset for n, start in starts.items()}

    def fetch(self, worker, behind=0):
        ends = {n: len(self.log[n]) for n in worker.reached}
        records = [record for n, start in worker.reached.items() for record in self.log[n][start:]]
        worker.reached = ends
        return Fetch(records, ends, behind and BEHIND_RECORDS + behind)

    def process(self, *values, worker=None, owned=None, sent=True, behind=0):
        """Append values, and return what the worker would send for all that it has yet to read.

        Without `sent`, it dies before Kafka has that. It is `behind` by so many more records than are usual.
        """
        self.append(*values)
        worker = worker or self.worker
        if not worker.checkpoints:
            self.assign(worker, owned)
        self.messages = worker.process(self.fetch(worker, behind), self.now, self.now)
        if sent:
            worker.mark_sent(self.messages)
        return [orjson.loads(message.value) for message in self.messages]

    def wait(self, seconds=2 * TIMER_S, **options):
        self.now += seconds
        return self.process(**options)

    def stored_keys(self):
        return sorted(key.decode() for key in self.store.redis.scan_iter(f"{self.settings.prefix}:*"))

    def dump(self):
        return {key: self.store.redis.dump(key) for key in self.stored_keys()}

    def load(self, dump):
        """Restore the keys that `dump` returned."""
        self.store.redis.delete(self.store.keys.format, *self.stored_keys())
        for key, value in dump.items():
            self.store.redis.restore(key, 0, value)
