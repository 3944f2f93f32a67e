"""Who may write a partition's state, how far into the partition that state is, and what it still has to send."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import msgspec

from squadsense.errors import Unavailable
from squadsense.records import Message, Position
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction

_encode = msgspec.json.Encoder().encode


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
        """Return the checkpoint of a new owner who found `seen`, and reads from `start`."""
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
    """Outputs that Kafka has not acknowledged yet."""
    ahead: dict[str, int]
    """Keys that were stored after the checkpoint, each with the offset that it had reached."""
    unsaved: set[str] = field(default_factory=set)
    """Keys whose state in memory is newer than that in Redis."""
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

    def save(self, transaction: Transaction, keys: Collection[str]) -> None:
        """Record that the transaction stores these keys. If that leaves none unsaved, the checkpoint moves up."""
        names, old, offset = transaction.keys, self.checkpoint, self.position.offset
        self.unsaved.difference_update(keys)
        self.checkpoint = Checkpoint(
            old.epoch, old.position if self.unsaved else self.position, max(old.announced, offset)
        )
        if self.checkpoint != old:
            transaction.add("HSET", names.checkpoints(self.stage), self.partition, _encode(self.checkpoint))
        if self.checkpoint.position.offset < self.checkpoint.announced:
            reached = {key: offset for key in keys if self.ahead.get(key, -1) < offset}
            self.ahead |= reached
            fields: list[str | int] = [part for key in reached for part in (key, offset)]
            transaction.add_each("HSET", names.ahead(self.stage, self.partition), fields)
        elif self.ahead:
            self.ahead = {}
            transaction.add("DEL", names.ahead(self.stage, self.partition))
        if self.outbox_changed:
            self.outbox_changed = False
            transaction.add("HSET", names.outbox(self.stage), self.partition, msgspec.msgpack.encode(self.outbox))


def guard(transaction: Transaction, stage: str, partition: int, checkpoint: Checkpoint | None) -> None:
    """Make the transaction fail unless this is still the partition's checkpoint. None stands for no checkpoint."""
    transaction.only_if(transaction.keys.checkpoints(stage), _encode(checkpoint) if checkpoint else b"", partition)


def read_checkpoints(store: Store, stage: str) -> dict[int, Checkpoint]:
    """Return a stage's checkpoints by partition."""
    stored = store.redis.hgetall(store.keys.checkpoints(stage))
    return {int(n): msgspec.json.decode(checkpoint, type=Checkpoint) for n, checkpoint in stored.items()}


def claim(store: Store, stage: str, seen: Mapping[int, Checkpoint], starts: Mapping[int, Position]) -> dict[int, Lease]:
    """Take partitions over, to be read from `starts`. Raise `Conflict` if their checkpoints are not those `seen`."""
    keys, transaction = store.keys, Transaction(store)
    if store.redis.exists(keys.maintenance(stage)):
        raise Unavailable("the stored state is being replaced")
    transaction.only_if(keys.maintenance(stage), b"")
    checkpoints = {n: advance_epoch(transaction, stage, n, seen.get(n), start) for n, start in starts.items()}
    transaction.commit()

    leases = {}
    for n, checkpoint in checkpoints.items():
        stored = store.redis.hget(keys.outbox(stage), n)
        outbox = msgspec.msgpack.decode(stored, type=list[Message]) if stored else []
        ahead = {key.decode(): int(offset) for key, offset in store.redis.hgetall(keys.ahead(stage, n)).items()}
        leases[n] = Lease(stage, n, checkpoint, checkpoint.position, outbox, ahead)
    return leases


def advance_epoch(
    transaction: Transaction, stage: str, partition: int, seen: Checkpoint | None, start: Position
) -> Checkpoint:
    """End the last owner's lease, and put the partition at `start`."""
    checkpoint = Checkpoint.resuming(seen, start)
    guard(transaction, stage, partition, seen)
    transaction.add("HSET", transaction.keys.checkpoints(stage), partition, _encode(checkpoint))
    if checkpoint.announced == start.offset:
        transaction.add("DEL", transaction.keys.ahead(stage, partition))
    return checkpoint
