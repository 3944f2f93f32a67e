"""Upgrades of stored styles from earlier formats. They work on plain data, so no other module knows those formats."""

import math
import struct
from itertools import accumulate
from typing import Any

import msgspec

from squadsense_models.errors import StateError

_PLAYER_HEAD = struct.Struct("<QQIII??HH40s3H")  # a player's first ten fields, and the sizes of the next three


def upgrade_format_1(kind: str, body: bytes) -> bytes:
    """Return the body of a record in format 2. Fields that format 1 lacked are left to their defaults."""
    if kind == "player":
        return msgspec.msgpack.encode(_upgrade_player(body))
    if kind == "catalogue":
        return msgspec.msgpack.encode(_upgrade_catalogue(msgspec.msgpack.decode(body)))
    return body  # a snapshot's catalogue and players have their own headers


def _upgrade_player(body: bytes) -> list[object]:
    """Read a fixed head and four byte strings. A pending result had no match length or overflow hash."""
    if len(body) < _PLAYER_HEAD.size:
        raise StateError("this styles player is cut short")
    head = _PLAYER_HEAD.unpack_from(body)
    matches, pooled_at, pooled_in, counted_in, settled_in, sticky, hybrid, rows, pending_size, draws, *sizes = head
    starts = list(accumulate(sizes, initial=_PLAYER_HEAD.size))
    hashes, changes, old_notes, window = (body[a:b] for a, b in zip(starts, [*starts[1:], len(body)], strict=True))
    notes = b"".join(struct.pack("<IhhhfH", *note, math.nan, 0) for note in struct.iter_unpack("<Ihhh", old_notes))
    sticky, edition, style = sticky and not hybrid, 0, (counted_in, 0, 0)
    standing = [matches, pooled_at, pooled_in, counted_in, settled_in, sticky, hybrid]
    return [*standing, rows, pending_size, draws, hashes, changes, notes, window, edition, style]


def _upgrade_catalogue(catalogue: dict[str, Any]) -> dict[str, Any]:
    """Give each style a list of traits in place of its one `claim`, and add the new arrays that span the features."""
    features = len(catalogue["vocabulary"]["features"])
    for style in catalogue["styles"]:
        style["traits"] = [style.pop("claim")]
        style["pool"]["played"] = _zeros(features)
    return catalogue | {"lengths": {"sums": _zeros(2, features)}}


def _zeros(*shape: int) -> tuple[tuple[int, ...], bytes]:
    return shape, bytes(8 * math.prod(shape))
