"""The two sinks of `worker archive`. One keeps the ticks topic, and the other the history topic.

Rows go into the archive before Redis stores the partition's position. So a crash, or a worker that has lost its
partition, can only have some records written twice, and the second time adds nothing.
"""

import logging
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import msgspec

from squadsense.archive.erasure import sweep
from squadsense.archive.history_writer import HistoryWriter
from squadsense.archive.migrations import adopt_drafts, migrate
from squadsense.archive.storage import Archive
from squadsense.archive.tick_writer import TickWriter
from squadsense.archive.writer import PartitionWriter, Sending
from squadsense.errors import Unavailable, UserError
from squadsense.events.outputs import Erased, Row, event_id
from squadsense.records import UnitErasure
from squadsense.settings import Settings
from squadsense.stages.base import Batch, Counts, Effects, KeyFilter, Options, Stage
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent

log = logging.getLogger(__name__)

W = TypeVar("W", bound=PartitionWriter)

MAX_BUFFERED_ROWS = 4_000_000
"""The limit for all partitions together."""
ROWS_TO_END_ON = 50_000
"""`replay` writes so many once a match has ended, so that many recordings take no more memory than one."""
SWEEP_EVERY_S, EXPIRE_EVERY_S = 5, 3600
STATES = "writers"
"""The archive's folder for a copy of each writer's state, which is read if Redis has none."""

_in_background = ThreadPoolExecutor(1, "chores").submit


class Sink(Stage, Generic[W]):
    """Keeps a writer for each partition, under its number as text."""

    writer_class: type[W]

    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        if settings.archive is None:
            raise UserError("Say where the archive is, with --archive DIR_OR_URL.")
        self._settings, self._archive = settings, Archive(settings.archive, create=True)
        migrate(self._archive)
        self._copies = f"{STATES}/{settings.prefix}.{self.name}."
        self.skipped_matches: set[str] = set()
        """For `replay`: the matches that the archive had already."""
        self._writers: dict[str, W] = {}
        self._waiting_since: dict[str, float] = {}
        self._written: Counts = Counter()
        self._now = 0.0

    @abstractmethod
    def buffer(self, batch: Batch, writer: W) -> None:
        """Give the writer what a batch has for this sink's tables."""

    def process(self, batch: Batch) -> Effects:
        key, self._now = str(batch.partition), batch.now
        writer, effects = self._writers.get(key) or self._start(key), Effects(changed={key})
        self._waiting_since.setdefault(key, batch.now)
        self.buffer(batch, writer)
        if writer.is_full or sum(each.buffered for each in self._writers.values()) > MAX_BUFFERED_ROWS:
            effects.urgent.add(max(self._writers, key=lambda key: self._writers[key].buffered))
        return effects

    def timer(self, watermark: float) -> Effects:
        now = max(self._now, watermark)
        self._now = now if now < math.inf else self._now
        for key, writer in self._writers.items():
            writer.close_idle(watermark - self._settings.idle_s)
            if writer.is_waiting(self._now):
                self._waiting_since.setdefault(key, self._now)
        due = {key for key, since in self._waiting_since.items() if self._writers[key].is_due(now - since)}
        counts, self._written = self._written, Counter()
        return Effects(changed=set(self._waiting_since), urgent=due, counts=counts)

    def snapshot(self, keys: Collection[str], write: Transaction) -> None:
        for key in keys:
            counts = self._writers[key].flush(self._now).counts
            self._written.update({("archived", table): rows for table, rows in counts.items()})
            self._waiting_since.pop(key, None)
            state = msgspec.json.encode(self._writers[key].sendings)
            write.add("HSET", write.keys.archive_writers(self.name), key, state)

    def restore(self, gained: KeyFilter, store: Store, now: float) -> None:
        stored = store.redis.hgetall(store.keys.archive_writers(self.name))
        old_states = map(msgspec.msgpack.decode, store.redis.hvals(store.keys.format_1_archive_writers(self.name)))
        adopt_drafts(self._archive, {draft: path for state in old_states for draft, path in state[1]})
        copies = (path.removeprefix(self._copies) for path in self._archive.walk(STATES))
        for key in filter(gained, {"0", *map(bytes.decode, stored), *filter(str.isdigit, copies)}):
            self._start(key, stored.get(key.encode()))

    def release(self, lost: KeyFilter) -> None:
        for key in list(filter(lost, self._writers)):
            del self._writers[key]
            self._waiting_since.pop(key, None)

    def health(self) -> dict[str, Any]:
        return {"archive": self._archive.name, "rows_waiting": sum(each.buffered for each in self._writers.values())}

    def keep(self, batch: Batch, *, last: bool = False) -> None:
        """Write a batch without Redis, for `replay`."""
        writer = self._writers.get("0") or self._writers.setdefault("0", self.writer_class(self._archive))
        is_full = self.process(batch).urgent
        if last or is_full or (writer.buffered > ROWS_TO_END_ON and any(each.ended for each in writer.sendings)):
            writer.close_idle(math.inf if last else -math.inf)
            self.skipped_matches |= writer.flush(0).repeated
        if last:
            self._archive.expire(self._settings.archive_days)

    def _start(self, key: str, state: bytes | None = None) -> W:
        self._writers[key] = self.writer_class(self._archive, self._copies + key, state)
        return self._writers[key]


class TickSink(Sink[TickWriter]):
    name, writer_class = "archive", TickWriter

    def buffer(self, batch: Batch, writer: TickWriter) -> None:
        writer.every_s = self._settings.archive_every_s
        parsed, senders, latest = zip(batch.ticks.headers, batch.ticks.ts.tolist(), strict=True), [], {}

        def begin(match_id: str, n: int) -> Sending:
            return writer.begin(match_id, batch.first_arrived.get(n) or batch.origin_of(n).arrived)

        for n, event in enumerate(batch.inputs):
            if event is None:
                header, ts = next(parsed)
                senders.append(sending := writer.open.get(header.squad.match_id) or begin(header.squad.match_id, n))
                writer.note_time(sending, header.round, header.squad, ts)
                latest[sending] = n
            elif isinstance(event, (TickEvent, PositionEvent, CombatEvent, EndEvent)):
                latest[sending := writer.open.get(event.match_id) or begin(event.match_id, n)] = n
                if isinstance(event, EndEvent):
                    writer.end(sending, event, event_id(*batch.origin_of(n)))
                else:
                    writer.add_event(sending, event)
            elif isinstance(event, UnitErasure):
                writer.erased[event.player_id] = batch.origin_of(n).arrived
        for sending, n in latest.items():
            sending.last_arrived = batch.origin_of(n).arrived
        writer.add_ticks(batch.ticks, senders)


class HistorySink(Sink[HistoryWriter]):
    """Its topic has one partition, so its owner also does the archive's chores, on a thread of their own."""

    name, writer_class = "history", HistoryWriter
    batch_records = 10  # each may hold a whole batch of results
    _chores: Future[None] | None = None
    _swept_at = _expired_at = -math.inf

    def buffer(self, batch: Batch, writer: HistoryWriter) -> None:
        for n, event in enumerate(batch.inputs):
            if isinstance(event, Row):
                writer.add_row(event, batch.origin_of(n).arrived)
            elif isinstance(event, Erased):
                writer.erased[event.player_id] = batch.origin_of(n).arrived

    def timer(self, watermark: float) -> Effects:
        if self._chores and self._chores.done():
            self._chores = self._chores.result()
        if self._writers and not self._chores and self._now - self._swept_at > SWEEP_EVERY_S:
            self._swept_at, self._chores = self._now, _in_background(self._do_chores)
        return super().timer(watermark)

    def _do_chores(self) -> None:
        try:
            sweep(self._archive)
            if self._now - self._expired_at > EXPIRE_EVERY_S:
                self._archive.expire(self._settings.archive_days)
                self._expired_at = self._now
        except Unavailable as error:
            log.warning("erasures and expiry wait", extra={"cause": str(error)})
