"""Run one stage on some partitions: from records to one atomic write, and the messages that must then reach Kafka.

Outputs are stored in the same write as the keys that they are about. Other keys wait for their partition's checkpoint,
every few seconds. After a crash the next owner reads again from the checkpoint, and skips what it finds stored.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from squadsense import metrics
from squadsense.errors import Unavailable
from squadsense.events import Fault, Profile, encode
from squadsense.events.outputs import History, Outgoing, Source, rejection
from squadsense.records import ERASURE, RECORDING, RESENT, UNIT_ERASURE, UNREADABLE, Fetch, Message, Position, Record
from squadsense.runtime.partitions import Partitioner
from squadsense.runtime.routing import Routed, Router, Shedder
from squadsense.runtime.topics import Topics
from squadsense.settings import Settings
from squadsense.stages.base import Counts, Effects, Repeat, Stage
from squadsense.store import feeds, reports
from squadsense.store.checkpoints import Checkpoint, Lease, claim, guard, read_checkpoints
from squadsense.store.connection import Store
from squadsense.store.erasure import without_erased
from squadsense.store.migrations import adopt_format, migrate
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import Event

log = logging.getLogger(__name__)

TIMER_S = 0.4
CHECKPOINT_S = 4.0


@dataclass
class _PendingWrite:
    """One write as it is gathered. None of it happens unless all of it does."""

    write: Transaction
    now: float
    urgent: set[str] = field(default_factory=set)
    counts: Counts = field(default_factory=Counter)


class Worker:
    """It knows nothing of Faust, and of Kafka only through its arguments. After any error it holds no partitions."""

    def __init__(
        self, stage: Stage, store: Store, settings: Settings, *, has_run: bool = False, keeps_history: bool = False
    ) -> None:
        """`has_run` says that an empty Redis is a loss and not a beginning. `keeps_history` is for an archive."""
        self.stage = stage
        self.cannot_write: str | None = None
        """Why a sink failed to store its rows. It stands until they are stored, though it reads on meanwhile."""
        self._failed_at: dict[int, int] = {}
        self._store = store
        self._topics = Topics.under(settings.prefix)
        self.topic = self._topics.named(stage.topic)
        self._router = Router(settings, stage.topic)
        self._shedder = Shedder(settings.shed_after_s)
        self._has_run, self._keeps_history = has_run, keeps_history
        self._leases: dict[int, Lease] = {}
        self._sent: set[Message] = set()
        self._timer_at = 0.0
        self._checkpointed_at: dict[int, float] = {}

    @property
    def checkpoints(self) -> dict[int, Checkpoint]:
        """The checkpoints of the partitions that this worker holds."""
        return {n: lease.checkpoint for n, lease in self._leases.items()}

    def stored_checkpoints(self) -> dict[int, Checkpoint]:
        self._store.redis.connection_pool.disconnect(inuse_connections=False)  # the primary may have moved
        migrate(self._store, self.stage.name)
        return read_checkpoints(self._store, self.stage.name)

    def assign(
        self, seen: Mapping[int, Checkpoint], starts: Mapping[int, Position], partitions: int, now: float
    ) -> None:
        """Hold just the partitions in `starts`, of the topic's `partitions`. Call `checkpoint` first.

        One that nobody has touched since stays in memory. The rest are claimed, if they are still as `seen`.
        """
        with self._all_or_nothing():
            kept = {
                n: lease
                for n, lease in self._leases.items()
                if partitions == self._router.partitions.count
                and seen.get(n) == lease.checkpoint
                and starts.get(n) == lease.position
            }
            self._leases = kept
            self.stage.release(lambda key: not kept or self._partition_of(key) not in kept)
            gained = {n: start for n, start in starts.items() if n not in kept}
            if not gained:
                return
            if adopt_format(self._store, self.stage.name) and self._has_run:
                log.error("Redis has lost its state. Carrying on afresh; `squadsense state rebuild` restores styles")
                self._store.redis.set(self._store.keys.lost, now)
            self._has_run = True
            self._leases = kept | claim(self._store, self.stage.name, seen, gained)
            self._router.partitions = partitioner = Partitioner(partitions)
            if self.stage.topic == "ticks":
                partitioner.keep_matches_in_place(self._store, next(iter(gained.values())).topic_id, now)
            partition_of = int if self.stage.is_sink else partial(partitioner.of_stored, now=now)
            self.stage.restore(lambda key: partition_of(key) in gained, self._store, now)
            for n, start in gained.items():
                self._leases[n].mark_sent(self._sent)  # Redis learns what was sent only with the next write
                self._checkpointed_at[n] = now - CHECKPOINT_S * n / partitions  # so that they take turns
                self._report_loss(n, seen.get(n), start)

    def process(self, fetch: Fetch, now: float, watermark: float = 0.0) -> list[Message]:
        """Apply the partitions' next records, and return all that waits to be sent. Then call `mark_sent`.

        Every record that had arrived by the time `watermark` is among these or earlier ones.
        """
        with self._all_or_nothing():
            cutoff = self._shedder.cutoff(fetch.waiting, now)
            *earlier, last = _cut_at_erasures(fetch.records)
            for records in earlier:
                # Read again after a crash, a unit's erasure would reach what came after it in matches that are ahead.
                save_all = records[0].kind == UNIT_ERASURE
                self._write(self._apply(records, cutoff, now), self._leases if save_all else (), verify=save_all)
            pending = self._apply(last, cutoff, now)
            for n, offset in fetch.ends.items():  # transactions and compaction leave offsets that hold no record
                self._leases[n].position = self._leases[n].position._replace(offset=offset)
            if abs(now - self._timer_at) < TIMER_S and watermark < math.inf:
                self._write(pending)
            else:
                self._timer_at = now
                self._record_effects(self.stage.timer(watermark), pending)
                due = [n for n in self._leases if abs(now - self._checkpointed_at[n]) >= CHECKPOINT_S]
                self._checkpointed_at |= dict.fromkeys(due, now)
                self._write(pending, checkpoint=due if self.cannot_write or not self.stage.is_sink else (), verify=True)
                if all(at.position.offset >= self._failed_at.get(n, 0) for n, at in self.checkpoints.items()):
                    self.cannot_write, self._failed_at = None, {}
        return [message for lease in self._leases.values() for message in lease.outbox]

    def mark_sent(self, messages: Collection[Message]) -> None:
        if messages:
            self._sent = set(messages)
            for lease in self._leases.values():
                lease.mark_sent(self._sent)

    def checkpoint(self, now: float) -> None:
        """Store everything, so that whoever comes next has nothing to read again."""
        if not all(lease.is_saved for lease in self._leases.values()):
            with self._all_or_nothing():
                self._write(_PendingWrite(Transaction(self._store), now), checkpoint=self._leases, verify=True)

    def health(self) -> dict[str, Any]:
        return self.stage.health() | {"warnings": [] if self.stage.is_sink else self._router.warnings(self._timer_at)}

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # memory is ahead of Redis
            if self.stage.is_sink and isinstance(error, Unavailable):
                self.cannot_write = str(error)
                self._failed_at |= {n: lease.position.offset for n, lease in self._leases.items()}
            self._leases = {}
            self.stage.release(lambda _: True)
            raise

    def _apply(self, records: Sequence[Record], cutoff: float, now: float) -> _PendingWrite:
        """Run records through the stage, and move the positions past them."""
        pending = _PendingWrite(Transaction(self._store), now)
        records = [self._without_erased(record) if record.kind == RESENT else record for record in records]
        by_partition = [(n, list(run)) for n, run in groupby(records, attrgetter("partition"))]
        if self.stage.is_sink:  # faults and strays are left to the stage that they are meant for
            for n, run in by_partition:
                routed = self._router.route(run, {})
                self._record_effects(self.stage.process(routed.as_batch(now, n)), pending)
        elif records:
            self._run_stage(self._router.route(records, self._leases, cutoff), pending)
            if pending.counts["skipped", "shed"]:
                self._shedder.last_shed_at = now
        for n, run in by_partition:
            topic_id, _, arrived = self._leases[n].position
            self._leases[n].position = Position(topic_id, run[-1].offset + 1, max(arrived, *(r.arrived for r in run)))
        return pending

    def _without_erased(self, record: Record) -> Record:
        events = [item for item in self._router.decode(record) if isinstance(item, Event)]
        kept = without_erased(self._store, events, record.first_arrived or record.arrived)
        return replace(record, value=b"[%b]" % b",".join(map(encode, kept)), kind=RECORDING)

    def _run_stage(self, routed: Routed, pending: _PendingWrite) -> None:
        pending.counts += routed.counts
        for record, message in routed.onward:
            self._leases[record.partition].post(message)
        for record, place, fault in routed.faults:
            self._reject(fault, record, place, pending, clean=record.kind not in (None, UNREADABLE))
        if not routed.inputs:
            return
        batch = routed.as_batch(pending.now)
        self.stage.prefetch(batch, self._store)
        effects = self.stage.process(batch)
        for cause, _, event in effects.outputs:
            if isinstance(event, Fault):
                record, place = routed.origin_of(cause)
                if record.offset >= self._leases[record.partition].checkpoint.announced:
                    self._reject(event, record, place, pending)
        self._record_effects(effects, pending)

    def _record_effects(self, effects: Effects, pending: _PendingWrite) -> None:
        """Put a stage's outputs in the outboxes and feeds, and note what it changed."""
        repeats = []
        for _, key, event in effects.outputs:
            if isinstance(event, Repeat):
                repeats.append((key, event))
            elif not isinstance(event, Fault):
                self._send(self._lease_of(key), event, pending)
        stored = feeds.read_outputs(self._store, [repeat.event_id for _, repeat in repeats])
        for (key, repeat), value in zip(repeats, stored, strict=True):
            if value:
                self._lease_of(key).post(Message(self._topics.labels, repeat.match_id.encode(), value))
        if effects.history and self._keeps_history:
            self._send_history(effects.history)
        for match_id, unit_id in effects.units_named:
            feeds.index_unit_match(pending.write, match_id, unit_id, pending.now)
        for key in effects.changed.difference(*(lease.unsaved for lease in self._leases.values())):
            self._lease_of(key).unsaved.add(key)
        pending.urgent |= effects.urgent
        pending.counts += effects.counts
        metrics.observe_timings(effects.timings)

    def _send_history(self, history: Sequence[tuple[str | int, History]]) -> None:
        rows = defaultdict(list)
        for key, row in history:
            rows[self._partition_of(key)].append(row)
        for partition, its_rows in rows.items():
            for message in self._topics.encode_history(its_rows):
                self._leases[partition].post(message)

    def _write(self, pending: _PendingWrite, checkpoint: Collection[int] = (), *, verify: bool = False) -> None:
        """Write the outputs with their keys, and every key of the partitions to `checkpoint`.

        With nothing to write, it goes to Redis only to `verify` that the leases still hold.
        """
        write = pending.write
        keys: dict[int, set[str]] = defaultdict(set, {n: set(self._leases[n].unsaved) for n in checkpoint})
        for key in pending.urgent:
            keys[self._partition_of(key)].add(key)
        self.stage.show(write, pending.now)
        if verify or write or pending.urgent or any(lease.outbox for lease in self._leases.values()):
            self.stage.snapshot(set().union(*keys.values()), write)
            for n, lease in self._leases.items():
                guard(write, lease.stage, n, lease.checkpoint)
                # A sink has no outputs, so its checkpoint, and the offset that it commits, move only with its rows.
                if keys[n] or lease.outbox or (verify and not (self.stage.is_sink and lease.unsaved)):
                    lease.save(write, keys[n])
            write.commit()
        metrics.add_counts(pending.counts)

    def _lease_of(self, key: str) -> Lease:
        return self._leases[self._partition_of(key)]

    def _partition_of(self, key: str | int) -> int:
        return int(key) if self.stage.is_sink or isinstance(key, int) else self._router.partitions.of(key)

    def _send(self, lease: Lease, event: Outgoing, pending: _PendingWrite) -> None:
        message = self._topics.outgoing(event)
        lease.post(message)
        feeds.append(pending.write, event, message.value, pending.now)
        pending.counts["out", event.type] += 1

    def _reject(self, fault: Fault, record: Record, place: int, pending: _PendingWrite, *, clean: bool = True) -> None:
        """`clean` says that the fault's original is in the plain axes and units, whatever the workers' profile."""
        source: Source = {"topic": self.topic, "partition": record.partition, "offset": record.offset, "index": place}
        if clean:
            source["profile"] = Profile.UNITY
        pending.counts["rejected", fault.code] += 1
        self._send(self._leases[record.partition], rejection(fault, source), pending)

    def _report_loss(self, partition: int, seen: Checkpoint | None, start: Position) -> None:
        if seen is None:
            return
        about = {"topic": self.topic, "partition": partition}
        if not seen.position.leads_to(start):
            log.warning("the topic has been made again or cut short, so all that is new in it is read", extra=about)
        elif (lost := start.offset - seen.announced) > 0:
            log.error("records lost to retention", extra={**about, "records": lost})
            metrics.RECORDS_LOST.labels(self.stage.name).inc(lost)
            reports.add_records_lost(self._store, self.stage.name, lost)


def _cut_at_erasures(records: Sequence[Record]) -> list[Sequence[Record]]:
    """Cut records into writes. An erasure reads Redis, so it must not share a write with what it might find there."""
    runs = [list(run) for _, run in groupby(records, lambda r: r.kind in (ERASURE, UNIT_ERASURE) and r.kind)]
    return [*runs] if runs and runs[-1][0].kind != UNIT_ERASURE else [*runs, []]
