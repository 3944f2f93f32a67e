"""From probabilities and draws to what is said of a player: their style or archetype, and whether they are sticky.

Keys that last: how a style or an archetype gets one, and where it leads once its owner has gone.

All that is kept about one player, in 3,500 bytes however long they play.

What the styles model says of a result.
"""

import struct
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple, Self

import msgspec
import numpy as np

from squadsense_models.styles.features import LONGEST_ROW, Flags, Ints, encode_row
from squadsense_models.styles.storage import ENVELOPE_SIZE, StateError, format_of, pack, unpack, unseal

NO_KEY = 0
"""In place of the key of a style or an archetype."""
FEWEST_MATCHES = 5

_CLEAR_LEAD = 1.5  # times as likely as what the player holds
_PATIENCE = [min(round(1.7 ** (changes - 4)), 1000) for changes in range(19)]


class Label(NamedTuple):
    """The style, or the archetype, that a player is said to have."""

    key: int = NO_KEY
    doubts: int = 0
    """Matches in a row after which another has been clearly likelier."""
    changes: int = 0


def relabel(
    label: Label, matches: int, shares: list[float], fits: list[bool], keys: Sequence[int], places: Mapping[int, int]
) -> Label:
    """The label after one more look at the probabilities. `fits` says whose names are true of this player.

    A label changes only for a clear lead, and the more often it has changed, the longer that lead must last. So a
    newcomer moves at once, and a veteran whose form swings is not renamed with every swing.
    """
    if not keys:
        return label
    best, held = shares.index(max(shares)), places.get(label.key)
    ready = fits[best] and (matches >= 20 or (matches >= FEWEST_MATCHES and shares[best] >= 0.5))
    changes = min(label.changes + 1, len(_PATIENCE) - 1)
    if held is None or not fits[held]:
        return Label(keys[best] if ready else NO_KEY, 0, label.changes if label.key == NO_KEY else changes)
    if not ready or shares[best] <= _CLEAR_LEAD * shares[held]:
        return Label(keys[held], 0, label.changes)
    if label.doubts + 1 < _PATIENCE[label.changes]:
        return Label(keys[held], label.doubts + 1, label.changes)
    return Label(keys[best], 0, changes)


def has_settled(tenure: int, probability: float) -> bool:
    """Whether a style enters a player's progression. Just after a change, a mix of old and new can pass for a third."""
    return tenure >= 16 and probability >= 0.95


def sticky_and_hybrid(draws: Ints) -> tuple[Flags, Flags]:
    """The paper's tests on draws (J, 10), where -1 is none: one style five times, and two styles four times each.

    A player who passes both is a hybrid only.
    """
    repeats = (draws[:, :, None] == draws[:, None, :]).sum(axis=2) * (draws >= 0)
    most = repeats.max(axis=1)
    hybrid = (repeats >= 4).sum(axis=1) > most
    return np.asarray((most >= 5) & ~hybrid), np.asarray(hybrid)


def new_key(used: Container[int], results: int, ts: float) -> int:
    """A key that is not among those used, and that a model with another past is most unlikely to have."""
    key = NO_KEY
    while key == NO_KEY or key in used:
        key = int.from_bytes(blake2b(repr((key, results, float(ts))).encode(), digest_size=4).digest())
    return key


def places_of(keys: Sequence[int], successors: Mapping[int, int]) -> dict[int, int]:
    """Where among the living each key leads, for them and for those merged into them."""
    living = {key: k for k, key in enumerate(keys)}
    return living | {key: living[heir] for key, heir in successors.items() if heir != NO_KEY}


def succeeded(successors: Mapping[int, int], gone: int, heir: int) -> dict[int, int]:
    return {key: heir if old == gone else old for key, old in successors.items()} | {gone: heir}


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


@dataclass(slots=True)
class Assessment:
    """The forecast that was made before the result was seen, and the player's style now that it has been."""

    style_id: str | None
    """None until there is evidence."""
    style_name: str | None
    probability: float
    """Of `style_id`, or 0 if there is none."""
    memberships: dict[str, float]
    """Probabilities by style id, leaving out those under a thousandth."""
    sticky: bool
    hybrid: bool
    expected_log_score: float
    surprise: float
    """The miss, in standard deviations."""
    model_version: str
    archetype_id: str | None = None
    """None until there is evidence."""
    archetype_name: str | None = None
    archetype_probability: float = 0.0
