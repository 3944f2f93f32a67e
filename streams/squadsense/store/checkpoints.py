"""Who may write a partition's state, how far into the partition that state is, and what it still has to send."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from squadsense.errors import Unavailable
from squadsense.records import Message, Position
from squadsense.store.connection import Store, stored_format
from squadsense.store.keys import FORMAT
from squadsense.store.transaction import Transaction


class Checkpoint(msgspec.Struct, frozen=True):
    """What Redis says of a partition. Every write of the partition's state is guarded on all of it."""

    epoch: int
    """Rises with each new owner."""
    position: Position
    """The state reflects every record before this one, which is where a new owner starts to read."""
    announced: int
    """The records before this offset have had their outputs. Those from `position` on are read again for the state."""

    @classmethod
    def resuming(cls, seen: "Checkpoint | None", start: Position) -> "Checkpoint":
        """The checkpoint of a new owner who found `seen`, and reads from `start`."""
        announced = seen.announced if seen and seen.position.leads_to(start) else 0
        return cls(seen.epoch + 1 if seen else 1, start, max(announced, start.offset))


@dataclass
class Lease:
    """A worker's hold on a partition, which lasts until anyone else changes its checkpoint."""

    stage: str
    partition: int
    checkpoint: Checkpoint
    position: Position
    """The next record for the state in memory."""
    outbox: list[Message]
    ahead: dict[str, int]
    """Keys that were stored after the checkpoint, each with the offset that it had reached."""
    unsaved: set[str] = field(default_factory=set)
    outbox_changed: bool = False

    @property
    def is_saved(self) -> bool:
        return not (self.unsaved or self.outbox_changed) and self.position == self.checkpoint.position

    def post(self, message: Message) -> None:
        self.outbox.append(message)
        self.outbox_changed = True

    def mark_sent(self, sent: Collection[Message]) -> None:
        if self.outbox:
            self.outbox = [message for message in self.outbox if message not in sent]
            self.outbox_changed = True

    def save(self, write: Transaction, keys: Collection[str]) -> None:
        """Note that `write` has the state of these keys. With no other left unsaved, that is a checkpoint."""
        names, old, offset = write.keys, self.checkpoint, self.position.offset
        self.unsaved.difference_update(keys)
        self.checkpoint = Checkpoint(
            old.epoch, old.position if self.unsaved else self.position, max(old.announced, offset)
        )
        if self.checkpoint != old:
            write.add("HSET", names.checkpoints(self.stage), self.partition, _encode(self.checkpoint))
        if self.checkpoint.position.offset < self.checkpoint.announced:
            reached = {key: offset for key in keys if self.ahead.get(key, -1) < offset}
            self.ahead |= reached
            write.add_each("HSET", names.ahead(self.stage, self.partition), _flat(reached.items()))
        elif self.ahead:
            self.ahead = {}
            write.add("DEL", names.ahead(self.stage, self.partition))
        if self.outbox_changed:
            self.outbox_changed = False
            write.add("HSET", names.outbox(self.stage), self.partition, msgspec.msgpack.encode(self.outbox))


def guard(write: Transaction, stage: str, partition: int, checkpoint: Checkpoint | None) -> None:
    write.only_if(write.keys.checkpoints(stage), _encode(checkpoint) if checkpoint else b"", partition)


def read_checkpoints(store: Store, stage: str) -> dict[int, Checkpoint]:
    """By partition. Positions in format 1 are given as checkpoints of epoch 0, though they are not stored as such."""
    older = store.redis.hgetall(store.keys.in_format_1("positions", stage))
    checkpoints = {}
    for partition, stored in older.items():
        last, arrived = msgspec.json.decode(stored, type=tuple[int, float])
        checkpoints[int(partition)] = Checkpoint(0, Position(None, last + 1, arrived), last + 1)
    newer = store.redis.hgetall(store.keys.checkpoints(stage))
    return checkpoints | {int(n): msgspec.json.decode(stored, type=Checkpoint) for n, stored in newer.items()}


def claim(store: Store, stage: str, seen: Mapping[int, Checkpoint], starts: Mapping[int, Position]) -> dict[int, Lease]:
    """Take partitions over, to be read from `starts`, unless their checkpoints are no longer those `seen`."""
    keys, write = store.keys, Transaction(store)
    if store.redis.exists(keys.maintenance(stage)):
        raise Unavailable("the stored state is being replaced")
    write.only_if(keys.maintenance(stage), b"")
    checkpoints = {n: advance_epoch(write, stage, n, seen.get(n), start) for n, start in starts.items()}
    write.commit()

    leases = {}
    for n, checkpoint in checkpoints.items():
        outbox = msgspec.msgpack.decode(store.redis.hget(keys.outbox(stage), n) or b"\x90", type=list[Message])
        ahead = {key.decode(): int(offset) for key, offset in store.redis.hgetall(keys.ahead(stage, n)).items()}
        leases[n] = Lease(stage, n, checkpoint, checkpoint.position, outbox, ahead)
    return leases


def advance_epoch(
    write: Transaction, stage: str, partition: int, seen: Checkpoint | None, start: Position
) -> Checkpoint:
    """End the last owner's lease, and put the partition at `start`."""
    checkpoint = Checkpoint.resuming(seen, start)
    guard(write, stage, partition, seen if seen and seen.epoch else None)
    write.add("HSET", write.keys.checkpoints(stage), partition, _encode(checkpoint))
    write.add("HDEL", write.keys.in_format_1("positions", stage), partition)
    if checkpoint.announced == start.offset:
        write.add("DEL", write.keys.ahead(stage, partition))
    return checkpoint


def adopt_format(store: Store, stage: str) -> bool:
    """Shut out a stage's workers of format 1, and say whether Redis was empty.

    They write while they hold their tokens, and take new ones unless their maintenance lock is held. So it stays held.
    """
    keys, found = store.keys, stored_format(store.redis, store.keys)
    with store.redis.pipeline() as transaction:
        transaction.set(keys.format, FORMAT).set(keys.in_format_1("maintenance", stage), f"format {FORMAT}")
        for partition in store.redis.hkeys(keys.in_format_1("positions", stage)):
            transaction.delete(f"{keys.in_format_1('owner', stage)}:{int(partition)}")
        transaction.execute()
    return found is None


_encode = msgspec.json.Encoder().encode


def _flat(pairs: Iterable[tuple[str, int]]) -> list[str | int]:
    return [part for pair in pairs for part in pair]
