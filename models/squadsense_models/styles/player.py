"""All that is kept about one player, in 3,500 bytes however long they play."""

import struct
from functools import lru_cache
from hashlib import blake2b
from typing import Self

import msgspec
import numpy as np

from squadsense_models.styles.rows import LONGEST_ROW, encode_row
from squadsense_models.styles.standing import NO_KEY, Label
from squadsense_models.styles.state import ENVELOPE_SIZE, StateError, format_of, pack, unpack, unseal

MAX_BYTES = 3500
REPEATS_KEPT = 200
CHANGES_KEPT = 32
DRAWS_KEPT = 10

NOTE = np.dtype(
    [("turn", "<u4"), ("target", "<i2"), ("error", "<i2"), ("surprise", "<i2"), ("length", "<f4"), ("waiting", "<u2")]
)
"""What a reassignment needs to know of a fresh result, besides its row."""

_NOTE = struct.Struct("<IhhhfH")
_CHANGE = struct.Struct("<dI")
_DIGEST_SIZE = 5
_LONGEST_HEAD = 180  # the fields of fixed size, the habits, and MessagePack's own marks
_ROOM = MAX_BYTES - ENVELOPE_SIZE - _LONGEST_HEAD
_ROOM_FOR_FRESH = _ROOM - REPEATS_KEPT * _DIGEST_SIZE - CHANGES_KEPT * _CHANGE.size - LONGEST_ROW - _NOTE.size


@lru_cache(maxsize=256)  # a match's results come together
def digest(match_id: str) -> bytes:
    return blake2b(match_id.encode(errors="surrogatepass"), digest_size=_DIGEST_SIZE).digest()


class Player(msgspec.Struct, array_like=True):
    """A player's recent results and standing. Only `matches` and the byte forms are public.

    The sequences stay packed, because a worker loads and stores a player for every result.
    """

    matches: int = 0
    """Counted results, ever."""
    pooled_at: int = 0
    """The catalogue's count of results when this player was last reassigned."""
    pooled_in: int = NO_KEY
    """The style whose statistics they then joined."""
    counted_in: int = NO_KEY
    """The style whose size includes them."""
    settled_in: int = NO_KEY
    """The last style in their progression."""
    sticky: bool = False
    hybrid: bool = False
    rows: int = 0
    fresh_size: int = 0
    """Bytes at the end of `window` that no reassignment has seen."""
    draws: bytes = bytes(4 * DRAWS_KEPT)
    """The styles drawn for them at their last ten reassignments."""
    digests: bytes = b""
    changes: bytes = b""
    notes: bytes = b""
    """A `NOTE` for each fresh row."""
    window: bytes = b""
    """Their latest rows, oldest first: as many as fit."""
    edition: int = 0
    """Of the vocabulary whose columns `window` uses."""
    style: Label = Label()
    archetype: Label = Label()
    archetype_pooled_in: int = NO_KEY
    archetype_counted_in: int = NO_KEY
    habits: bytes = b""
    """Running means of the statistics that the settings name."""

    def has_played(self, match: bytes) -> bool:
        at = self.digests.find(match)
        while at > 0 and at % _DIGEST_SIZE:
            at = self.digests.find(match, at + 1)
        return at >= 0

    def record(self, match: bytes, choices: bytes, outcome: int, residual: int, note: tuple[float, ...]) -> None:
        """Remember a result that the catalogue does not know of yet. `note` has the fields of `NOTE`."""
        row = encode_row(choices, outcome, residual)
        self.fresh_size += len(row)
        self.notes += _NOTE.pack(*note)
        self.remember(match, row)

    def remember(self, match: bytes, row: bytes) -> None:
        self.matches += 1
        self.rows += 1
        self.digests = self.digests[-(REPEATS_KEPT - 1) * _DIGEST_SIZE :] + match
        self.window += row
        self._trim()

    def settle(self, style: int, ts: float) -> None:
        self.settled_in = style
        self.changes = self.changes[-(CHANGES_KEPT - 1) * _CHANGE.size :] + _CHANGE.pack(ts, style)
        self._trim()

    @property
    def progression(self) -> list[tuple[float, int]]:
        return list(_CHANGE.iter_unpack(self.changes))

    @property
    def latest_draw(self) -> int:
        return int.from_bytes(self.draws[-4:], "little")

    @property
    def fresh(self) -> int:
        """How many of their results no reassignment has seen."""
        return len(self.notes) // _NOTE.size

    @property
    def fresh_rows(self) -> bytes:
        return self.window[len(self.window) - self.fresh_size :]

    @property
    def full(self) -> bool:
        """Whether one more result could push out a row that no reassignment has seen."""
        return self.fresh_size + len(self.notes) > _ROOM_FOR_FRESH

    def _trim(self) -> None:
        room = _ROOM - len(self.digests) - len(self.changes) - len(self.notes)
        window = self.window
        while len(window) > room:
            window = window[window[0] :]
            self.rows -= 1
        self.window = window

    def to_bytes(self) -> bytes:
        return pack("player", self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls._from_format_1(unseal("player", data)) if format_of(data) == 1 else unpack("player", data, cls)

    @classmethod
    def _from_format_1(cls, body: bytes) -> Self:
        """A head with the first ten fields and three sizes, then four sequences. A note had no length or waiting."""
        head = struct.Struct(f"<QQIII??HH{4 * DRAWS_KEPT}s3H")
        if len(body) < head.size:
            raise StateError("this styles player is cut short")
        fields = head.unpack_from(body)
        player = cls(*fields[:-3])
        digests, changes, notes, window = np.cumsum([head.size, *fields[-3:]])
        player.digests, player.changes, player.window = body[digests:changes], body[changes:notes], body[window:]
        player.notes = b"".join(_NOTE.pack(*old, np.nan, 0) for old in struct.iter_unpack("<Ihhh", body[notes:window]))
        player.style, player.sticky = Label(player.counted_in), player.sticky and not player.hybrid
        return player
