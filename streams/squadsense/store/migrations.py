"""Bring state that was stored in format 1 up to format 2. No other module knows the keys of format 1.

A worker calls `migrate` before it reads its checkpoints, and `adopt_format` when it claims partitions. Several workers
may do so at once, and any may die half-way, so each step can be done again.
"""

import time
from contextlib import suppress

import msgspec

from squadsense.alerts import SquadAlerts
from squadsense.records import Position
from squadsense.store.checkpoints import Checkpoint, read_checkpoints
from squadsense.store.connection import Store
from squadsense.store.keys import FORMAT
from squadsense.store.matches import MatchHeader, StoredSquad, live_matches, save_match
from squadsense.store.transaction import Transaction
from squadsense_models.ticks import Squad


def migrate(store: Store, stage: str) -> None:
    """Convert what a stage's workers stored in format 1, if anything."""
    positions = _key(store, "positions", stage)
    if not store.redis.exists(positions):
        return
    adopt_format(store, stage)
    transaction = Transaction(store)
    for partition, stored in store.redis.hgetall(positions).items():  # or another worker has done it meanwhile
        transaction.only_if(positions, stored, partition)
    for partition, checkpoint in _read_positions(store, stage).items():
        transaction.add("HSETNX", store.keys.checkpoints(stage), partition, msgspec.json.encode(checkpoint))
    for match_id in live_matches(store) if stage == "formations" else ():
        _convert_match(transaction, match_id)
    transaction.add("DEL", positions)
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


class _Squad(msgspec.Struct, array_like=True):
    squad: Squad
    ts: float
    unit_ids: tuple[str, ...]
    xz: bytes
    confidence: float
    alerts: SquadAlerts
    snapshot: bytes


def _convert_match(transaction: Transaction, match_id: str) -> None:
    """Format 1 stored a match as a hash of its squads alone. One that is damaged starts afresh."""
    key, now, squads = _key(transaction.store, "squads", match_id), time.time(), []
    for stored in transaction.store.redis.hvals(key):
        with suppress(msgspec.DecodeError):
            old = msgspec.msgpack.decode(stored, type=_Squad)
            new = StoredSquad(old.squad, None, old.ts, old.unit_ids, old.xz, old.confidence, old.alerts, now)
            squads.append((new, old.snapshot))
    if squads:
        save_match(transaction, match_id, MatchHeader(now, now), squads, replace=False)
    transaction.add("DEL", key)


def _key(store: Store, kind: str, name: str) -> str:
    return f"{store.keys.root}:v1:{kind}:{name}"
