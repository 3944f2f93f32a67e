"""How a player, a catalogue or a snapshot is stored: MessagePack, behind a tag, a format number and a checksum.

A dataclass is stored with the names of its fields, and a `Player` with their order, so both are part of the format.
"""

import struct
import zlib
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from squadsense_models.errors import StateError
from squadsense_models.styles.migrations import upgrade_format_1

FORMAT = 2
HEADER = struct.Struct("<2sHI")
_TAGS = {"player": b"SP", "catalogue": b"SC", "snapshot": b"SS"}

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
        body = upgrade_format_1(kind, body) if version == 1 else body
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
