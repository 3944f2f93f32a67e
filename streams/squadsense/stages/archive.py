"""The two sinks of `worker archive`. One keeps the ticks topic, and the other the history topic.

Each row lands once, by a commit in two phases as in Flink's file sink. Drafts are written; Redis stores their names
together with the partition's position; and only then are they moved into place, by this worker or by the next.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any, ClassVar

import msgspec

from squadsense.archive.storage import Archive
from squadsense.archive.writer import PartitionWriter, WriterState
from squadsense.errors import UserError
from squadsense.events.outputs import Erased, Row
from squadsense.records import UnitErasure
from squadsense.settings import Settings
from squadsense.stages.base import Batch, Counts, Effects, KeyFilter, Options, Stage
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import CombatEvent, PositionEvent, TickEvent, Unit, as_batch

MAX_BUFFERED_ROWS = 4_000_000
"""The limit for all partitions together."""
EXPIRE_EVERY_S = 3600


class Sink(Stage):
    """Keeps a `PartitionWriter` for each partition, under its number as text."""

    tables: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        if settings.archive is None:
            raise UserError("Say where the archive is, with --archive DIR_OR_URL.")
        self._settings, self._archive = settings, Archive(settings.archive, create=True)
        self._writers: dict[str, PartitionWriter] = {}
        self._waiting_since: dict[str, float] = {}
        self._published: Counts = Counter()
        self._now = self._expired_at = 0.0

    @abstractmethod
    def buffer(self, batch: Batch, writer: PartitionWriter) -> None:
        """Give the writer what a batch has for this sink's tables."""

    def process(self, batch: Batch) -> Effects:
        key, self._now = str(batch.partition), batch.now
        writer, effects = self._writer(key), Effects(changed={key})
        self._waiting_since.setdefault(key, batch.now)
        self.buffer(batch, writer)
        if writer.is_full or sum(each.buffered for each in self._writers.values()) > MAX_BUFFERED_ROWS:
            effects.urgent.add(max(self._writers, key=lambda key: self._writers[key].buffered))
        return effects

    def timer(self, watermark: float) -> Effects:
        now = self._now = max(self._now, watermark)
        if "0" in self._writers and self.topic == "history" and now - self._expired_at > EXPIRE_EVERY_S:
            self._archive.expire(self._settings.archive_days)
            self._expired_at = now
        due = {key for key, since in self._waiting_since.items() if self._writers[key].is_due(now - since)}
        counts, self._published = self._published, Counter()
        return Effects(urgent=due, counts=counts)

    def snapshot(self, keys: Collection[str], write: Transaction) -> None:
        for key in keys:
            writer = self._writers[key]
            moves = writer.flush()
            self._waiting_since.pop(key, None)
            write.add("HSET", write.keys.archive_writers(self.name), key, msgspec.msgpack.encode(writer.state))
            write.then(partial(self._publish, writer), on_conflict=partial(self._archive.discard, moves))

    def restore(self, gained: KeyFilter, store: Store, now: float) -> None:
        for key, state in store.redis.hgetall(store.keys.archive_writers(self.name)).items():
            if gained(key.decode()):
                writer = self._writer(key.decode())
                writer.state = msgspec.msgpack.decode(state, type=WriterState)
                self._publish(writer)

    def release(self, lost: KeyFilter) -> None:
        for key in list(filter(lost, self._writers)):
            del self._writers[key]
            self._waiting_since.pop(key, None)

    def health(self) -> dict[str, Any]:
        return {"archive": self._archive.name, "rows_waiting": sum(each.buffered for each in self._writers.values())}

    def keep(self, batch: Batch, *, last: bool = False) -> None:
        """Write a batch without Redis, for `replay`. Matches that the archive has already are skipped."""
        if not self._writers:
            self._writer("0", "replay").skip_known_matches()
        if self.process(batch).urgent or last:
            self._writers["0"].flush()
            self._publish(self._writers["0"])
        if last:
            self._archive.expire(self._settings.archive_days)

    @property
    def skipped_matches(self) -> set[str]:
        return {match_id for writer in self._writers.values() for match_id in writer.skipped_matches}

    def _writer(self, key: str, name: str | None = None) -> PartitionWriter:
        if key not in self._writers:
            every_s = self._settings.archive_every_s
            self._writers[key] = PartitionWriter(self._archive, self.tables, name or f"p{key}", every_s)
        return self._writers[key]

    def _publish(self, writer: PartitionWriter) -> None:
        self._archive.publish(writer.state.moves)
        self._published.update({("archived", table): count for table, count in writer.written.items()})
        writer.written.clear()


class TickSink(Sink):
    name = "archive"
    tables = "positions", "combat"

    def buffer(self, batch: Batch, writer: PartitionWriter) -> None:
        ticks, positions = [], []
        for _, event in batch.events:
            if type(event) is TickEvent:
                ticks.append(event)
            elif type(event) is PositionEvent and event.alive:
                unit = Unit(event.player_id, event.x, event.z, event.y, event.yaw, event.vehicle)
                positions.append(event.tick_of([unit]))
            elif type(event) is CombatEvent:
                writer.add_row(event)
            elif type(event) is UnitErasure:
                writer.erase(event.player_id)
                writer.partition = event.partition, event.partitions
        writer.add_ticks(batch.ticks)
        writer.add_ticks(as_batch(ticks))
        writer.add_ticks(as_batch(positions), alone=True)


class HistorySink(Sink):
    name = "history"
    tables = "matches", "formations", "tactics", "fights", "results", "alerts"

    def buffer(self, batch: Batch, writer: PartitionWriter) -> None:
        for event in batch.inputs:
            if isinstance(event, Row):
                writer.add_row(event)
            elif isinstance(event, Erased):
                writer.erase(event.player_id)
