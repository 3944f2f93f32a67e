"""The envelope round everything that is stored: what it is, its format version, and a checksum."""

import struct
import zlib
from typing import Any, TypeVar

import msgspec
import numpy as np

FORMAT = 2
_ENVELOPE = struct.Struct("<2sHI")
ENVELOPE_SIZE = _ENVELOPE.size
_TAGS = {"player": b"SP", "catalogue": b"SC", "snapshot": b"SS"}

T = TypeVar("T")


class StateError(ValueError):
    """Stored state that cannot be used: it is damaged, too new, or was learned with other settings."""


def seal(what: str, body: bytes) -> bytes:
    return _ENVELOPE.pack(_TAGS[what], FORMAT, zlib.crc32(body)) + body


def format_of(data: bytes) -> int:
    """The version that the envelope gives, unchecked."""
    return int.from_bytes(data[2:4], "little")


def unseal(what: str, data: bytes) -> bytes:
    if len(data) < ENVELOPE_SIZE or data[:2] != _TAGS[what]:
        raise StateError(f"this is not a styles {what}")
    _, version, checksum = _ENVELOPE.unpack_from(data)
    if version > FORMAT:
        raise StateError(
            f"this styles {what} is in format {version}, newer than format {FORMAT} which this release reads; "
            "upgrade squadsense"
        )
    body = data[ENVELOPE_SIZE:]
    if zlib.crc32(body) != checksum:
        raise StateError(f"this styles {what} is damaged or cut short; restore it from a backup")
    return body


def pack(what: str, record: object) -> bytes:
    """Seal a tree of dataclasses and float arrays, as MessagePack."""
    return seal(what, msgspec.msgpack.encode(record, enc_hook=_pack_array))


def unpack(what: str, data: bytes, record_type: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(unseal(what, data), type=record_type, dec_hook=_unpack_array)
    except msgspec.DecodeError as error:
        raise StateError(f"this styles {what} is damaged: {error}") from error


def _pack_array(array: Any) -> object:
    if isinstance(array, np.generic):
        return array.item()
    return array.shape, array.astype("<f8", copy=False).tobytes()


def _unpack_array(_: type, packed: Any) -> object:
    shape, data = packed
    return np.frombuffer(data, "<f8").reshape(shape).copy()
