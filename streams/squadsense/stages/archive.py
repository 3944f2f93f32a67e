"""The two sinks of `worker archive`. One keeps the ticks topic, and the other the history topic.

Each row lands once, by a commit in two phases as in Flink's file sink. Drafts are written; Redis stores their names
together with the partition's position; and only then are they moved into place, by this worker or by the next.
"""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from squadsense.errors import UserError
from squadsense.events.history import Erased, Row
from squadsense.events.kinds import UnitErasure
from squadsense.events.packing import PackedTick, pack
from squadsense.settings import Settings
from squadsense.stages.base import Batch, Counts, Effects, Input, KeyFilter, Options, Stage
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import CombatEvent, PositionEvent, TickEvent, Unit

if TYPE_CHECKING:
    from squadsense.archive.writer import PartitionWriter

MOST_WAITING = 4_000_000
"""Rows in memory, of all partitions together."""
EXPIRE_EVERY_S = 3600


class Sink(Stage):
    worker, is_sink = "archive", True
    tables: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        from squadsense.archive.storage import Archive

        if settings.archive is None:
            raise UserError("Say where the archive is, with --archive DIR_OR_URL.")
        self._settings, self._folder = settings, Archive(settings.archive, create=True)
        self._shelves: dict[str, PartitionWriter] = {}
        self._waiting_since: dict[str, float] = {}
        self._published: Counts = Counter()
        self._now = self._expired_at = 0.0

    def shelve(self, event: Input, shelf: "PartitionWriter") -> None:
        raise NotImplementedError

    def process(self, batch: Batch) -> Effects:
        key, self._now = str(batch.partition), batch.now
        shelf, effects = self._shelf(key), Effects(changed={key})
        self._waiting_since.setdefault(key, batch.now)
        for event in batch.inputs:
            self.shelve(event, shelf)
        if shelf.is_full or sum(each.buffered for each in self._shelves.values()) > MOST_WAITING:
            effects.urgent.add(max(self._shelves, key=lambda key: self._shelves[key].buffered))
        return effects

    def timer(self, watermark: float) -> Effects:
        now = self._now = max(self._now, watermark)
        if "0" in self._shelves and self.topic == "history" and now - self._expired_at > EXPIRE_EVERY_S:
            self._folder.expire(self._settings.archive_days)
            self._expired_at = now
        due = {key for key, since in self._waiting_since.items() if self._shelves[key].is_due(now - since)}
        counts, self._published = self._published, Counter()
        return Effects(urgent=due, counts=counts)

    def snapshot(self, keys: Collection[str], write: Transaction) -> None:
        for key in keys:
            shelf = self._shelves[key]
            moves = shelf.flush()
            self._waiting_since.pop(key, None)
            write.add("HSET", write.keys.shelves(self.name), key, msgspec.msgpack.encode(shelf.state))
            write.then(partial(self._publish, shelf), on_conflict=partial(self._folder.discard, moves))

    def restore(self, gained: KeyFilter, store: Store, now: float) -> None:
        from squadsense.archive.writer import WriterState

        for key, state in store.redis.hgetall(store.keys.shelves(self.name)).items():
            if gained(key.decode()):
                shelf = self._shelf(key.decode())
                shelf.state = msgspec.msgpack.decode(state, type=WriterState)
                self._publish(shelf)

    def release(self, lost: KeyFilter) -> None:
        for key in list(filter(lost, self._shelves)):
            del self._shelves[key]
            self._waiting_since.pop(key, None)

    def health(self) -> dict[str, Any]:
        return {"archive": self._folder.name, "rows_waiting": sum(shelf.buffered for shelf in self._shelves.values())}

    def keep(self, batch: Batch, *, last: bool = False) -> None:
        """In place of all the above, for `replay`, which has no Redis. It passes over matches that are kept already."""
        if not self._shelves:
            self._shelves["0"] = shelf = self._new_shelf("replay")
            shelf.skip_known_matches()
        if self.process(batch).urgent or last:
            self._shelves["0"].flush()
            self._publish(self._shelves["0"])
        if last:
            self._folder.expire(self._settings.archive_days)

    @property
    def passed_over(self) -> set[str]:
        return {match_id for shelf in self._shelves.values() for match_id in shelf.skipped_matches}

    def _shelf(self, key: str) -> "PartitionWriter":
        return self._shelves.get(key) or self._shelves.setdefault(key, self._new_shelf(f"p{key}"))

    def _new_shelf(self, writer: str) -> "PartitionWriter":
        from squadsense.archive.writer import PartitionWriter

        return PartitionWriter(self._folder, self.tables, writer, self._settings.archive_every_s)

    def _publish(self, shelf: "PartitionWriter") -> None:
        self._folder.publish(shelf.state.moves)
        self._published.update({("archived", table): count for table, count in shelf.written.items()})
        shelf.written.clear()


class TickSink(Sink):
    name, topic, takes_packed_ticks = "archive", "ticks", True
    tables = "positions", "combat"

    def shelve(self, event: Input, shelf: "PartitionWriter") -> None:
        if type(event) is TickEvent:
            event = pack(event)
        if type(event) is PackedTick:
            shelf.add_tick(event)
        elif type(event) is PositionEvent and event.alive:
            unit = Unit(event.player_id, event.x, event.z, event.y, event.yaw, event.vehicle)
            shelf.add_tick(pack(event.tick_of([unit])), alone=True)
        elif type(event) is CombatEvent:
            shelf.add_row(event)
        elif type(event) is UnitErasure:
            shelf.owns = lambda partition: partition % event.partitions == event.partition
            shelf.erase(event.player_id)


class HistorySink(Sink):
    name = topic = "history"
    tables = "matches", "formations", "tactics", "results", "alerts"

    def shelve(self, event: Input, shelf: "PartitionWriter") -> None:
        if isinstance(event, Row):
            shelf.add_row(event)
        elif isinstance(event, Erased):
            shelf.erase(event.player_id)
