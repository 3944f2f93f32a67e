"""Bring state that was stored in format 1 up to format 2. No other module knows the keys of format 1.

A worker calls `migrate` before it reads its checkpoints, and `adopt_format` when it claims partitions. Several workers
may do so at once, and any may die half-way, so each step can be done again.
"""

import msgspec

from squadsense.records import Position
from squadsense.store.checkpoints import Checkpoint, read_checkpoints
from squadsense.store.connection import Store
from squadsense.store.keys import FORMAT
from squadsense.store.transaction import Transaction


def migrate(store: Store, stage: str) -> None:
    """Convert what a stage's workers stored in format 1, if anything."""
    if not store.redis.exists(_key(store, "positions", stage)):
        return
    adopt_format(store, stage)
    # The positions go last, since they are the sign that there is still something to convert.
    transaction = Transaction(store)
    for partition, checkpoint in _read_positions(store, stage).items():
        transaction.add("HSETNX", store.keys.checkpoints(stage), partition, msgspec.json.encode(checkpoint))
    transaction.add("DEL", _key(store, "positions", stage))
    transaction.commit()


def adopt_format(store: Store, stage: str) -> bool:
    """Mark the state as format 2, shut out the stage's workers of format 1, and return whether Redis was empty.

    Those write while they hold their tokens, and take new ones unless their maintenance lock is held. So it stays held.
    """
    was_empty, transaction = store.read_format() is None, Transaction(store)
    transaction.add("SET", store.keys.format, FORMAT)
    transaction.add("SET", _key(store, "maintenance", stage), f"format {FORMAT}")
    for partition in _read_positions(store, stage):
        transaction.add("DEL", _key(store, "owner", f"{stage}:{partition}"))
    transaction.commit()
    return was_empty


def read_checkpoints_of_any_format(store: Store, stage: str) -> dict[int, Checkpoint]:
    """Return the checkpoints that `migrate` would leave, for a command that must change nothing."""
    return _read_positions(store, stage) | read_checkpoints(store, stage)


def _read_positions(store: Store, stage: str) -> dict[int, Checkpoint]:
    """Format 1 stored the offset and timestamp of each partition's last record."""
    checkpoints = {}
    for partition, stored in store.redis.hgetall(_key(store, "positions", stage)).items():
        last, arrived = msgspec.json.decode(stored, type=tuple[int, float])
        checkpoints[int(partition)] = Checkpoint(0, Position(None, last + 1, arrived), last + 1)
    return checkpoints


def _key(store: Store, kind: str, name: str) -> str:
    return f"{store.keys.root}:v1:{kind}:{name}"
