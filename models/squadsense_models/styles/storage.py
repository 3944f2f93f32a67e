"""How a player, a catalogue or a snapshot is stored: MessagePack, behind a tag, a format number and a checksum.

A dataclass is stored with the names of its fields, and a `Player` with their order, so both are part of the format.
An earlier format is upgraded as plain data, so no other module knows of it.
"""

import math
import struct
import zlib
from itertools import accumulate
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from squadsense_models.errors import StateError

FORMAT = 2
HEADER = struct.Struct("<2sHI")
_TAGS = {"player": b"SP", "catalogue": b"SC", "snapshot": b"SS"}
_PLAYER_HEAD = struct.Struct(
    "<QQIII??HH40s3H"
)  # format 1: a player's first ten fields, and the sizes of the next three

Kind = Literal["player", "catalogue", "snapshot"]
T = TypeVar("T")


def pack(kind: Kind, record: object) -> bytes:
    """Encode a tree of dataclasses and float arrays."""
    body = msgspec.msgpack.encode(record, enc_hook=_pack_array)
    return HEADER.pack(_TAGS[kind], FORMAT, zlib.crc32(body)) + body


def unpack(kind: Kind, data: bytes, record_type: type[T]) -> T:
    """Decode what this release or an earlier one packed, or raise `StateError`."""
    if len(data) < HEADER.size or data[:2] != _TAGS[kind]:
        raise StateError(f"this is not a styles {kind}")
    (_, version, checksum), body = HEADER.unpack_from(data), data[HEADER.size :]
    if version > FORMAT:
        raise StateError(
            f"this styles {kind} is in format {version}, newer than format {FORMAT} which this release reads; "
            "upgrade squadsense"
        )
    if zlib.crc32(body) != checksum:
        raise StateError(f"this styles {kind} is damaged or cut short; restore it from a backup")
    try:
        body = _upgrade_format_1(kind, body) if version == 1 else body
        return msgspec.msgpack.decode(body, type=record_type, dec_hook=_unpack_array)
    except msgspec.DecodeError as error:
        raise StateError(f"this styles {kind} is damaged: {error}") from error


def _pack_array(array: Any) -> object:
    if isinstance(array, np.generic):
        return array.item()
    return array.shape, array.astype("<f8", copy=False).tobytes()


def _unpack_array(_: type, packed: Any) -> object:
    shape, data = packed
    return np.frombuffer(data, "<f8").reshape(shape).copy()


def _upgrade_format_1(kind: Kind, body: bytes) -> bytes:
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
        style["pool"]["played"] = _pack_array(np.zeros(features))
    return catalogue | {"lengths": {"sums": _pack_array(np.zeros((2, features)))}}
