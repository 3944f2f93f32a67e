"""All that is kept about one player, in 3,500 bytes however long they play, and the rules that label them.

A style or an archetype is known by a key, a 32-bit number that it keeps for life. Its id is that key as text.
"""

import struct
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple, Self

import msgspec
import numpy as np

from squadsense_models.records import MatchResult
from squadsense_models.styles import storage
from squadsense_models.styles.features import LONGEST_ROW, Flags, Ints, Scales, Windows, decode_rows, have_outcome

MAX_BYTES = 3500
DRAWS_KEPT = 10
MIN_MATCHES = 5
"""A player with fewer has no style or archetype."""
NO_KEY = 0

NOTE = np.dtype(
    [("turn", "<u4"), ("target", "<i2"), ("error", "<i2"), ("surprise", "<i2"), ("length", "<f4"), ("overflow", "<u2")]
)
"""What a reassignment needs to know of a pending result, besides its row."""

_NOTE = struct.Struct("<IhhhfH")
_CHANGE = struct.Struct("<dI")
_CHANGES_KEPT, _HASHES_KEPT, _HASH_SIZE = 32, 200, 5
_LONGEST_HEAD = 210  # the fields of fixed size, the habits, and MessagePack's own marks
_LONGEST_NAME = 96  # bytes
REPEAT_S = 60  # a result that is no later than this after the player's latest is never a match played again
_ROOM = MAX_BYTES - storage.HEADER.size - _LONGEST_HEAD
_ROOM_FOR_ROWS = _ROOM - _HASHES_KEPT * _HASH_SIZE - _CHANGES_KEPT * _CHANGE.size - _LONGEST_NAME
_ROOM_FOR_PENDING = _ROOM_FOR_ROWS - LONGEST_ROW - _NOTE.size - 1

_CLEAR_LEAD = 1.5  # times as likely as the archetype that the player has
_PATIENCE = [min(round(1.7 ** (changes - 4)), 1000) for changes in range(19)]  # matches that such a lead must last
_SEASONED = 40  # matches, before which a change of style is only the evidence coming in
_LOYALTY = [1 << min(max(changes - 2, 0), 8) for changes in range(19)]


class Label(NamedTuple):
    """The style, or the archetype, that a player is said to have."""

    key: int = NO_KEY
    outvoted: int = 0
    """Matches in a row after which another archetype has been clearly likelier."""
    changes: int = 0

    @property
    def loyalty(self) -> int:
        """Equation 6: the prior odds for the style that they have. Swings of one who often swings seldom last."""
        return _LOYALTY[self.changes]


class Player(msgspec.Struct, array_like=True):
    """One player's recent results and labels. Only `matches`, `to_bytes` and `from_bytes` are public.

    >>> from squadsense_models.styles import MatchResult, StyleModel
    >>> model = StyleModel()
    >>> _ = model.learn_one(MatchResult("m1", "ann", ts=0, score=900))
    >>> Player.from_bytes(model.players["ann"].to_bytes()).matches
    1
    """

    # The sequences stay packed, because a worker loads and stores a player for every result.
    matches: int = 0
    """Counted results, ever."""
    pooled_at: int = 0
    """The catalogue's count of results when this player was last reassigned."""
    pooled_in: int = NO_KEY
    """The style whose statistics they then joined."""
    counted_in: int = NO_KEY
    """The style that they had then."""
    settled_in: int = NO_KEY
    """The last style in their progression."""
    sticky: bool = False
    hybrid: bool = False
    rows: int = 0
    pending_size: int = 0
    """Bytes at the end of `window` that no reassignment has seen."""
    draws: bytes = bytes(4 * DRAWS_KEPT)
    """The keys of the styles drawn for them at their last ten reassignments."""
    match_hashes: bytes = b""
    changes: bytes = b""
    notes: bytes = b""
    """A `NOTE` for each pending row."""
    window: bytes = b""
    """Their latest rows, oldest first: as many as fit."""
    edition: int = 0
    """Of the vocabulary whose columns `window` uses."""
    style: Label = Label()
    archetype: Label = Label()
    archetype_pooled_in: int = NO_KEY
    unused: int = 0
    """It holds a place, since a player is stored by the order of these fields."""
    habits: bytes = b""
    """Running means of the statistics that the settings name."""
    name: str | None = None
    ts: float = 0.0
    """Of their latest result."""
    outcomes: bytes = b""
    """Whether they won, in a byte for each of the latest rows. It is empty in a game that does not say."""
    settled_at: int = 0
    """Their count of matches when they last entered a style."""
    confirmed_at: int = 0
    """The catalogue's count of reassignments when they were last clearly of that style."""

    def to_bytes(self) -> bytes:
        """Encode the player in 3,500 bytes at most."""
        return storage.pack("player", self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Decode what `to_bytes` gave, in this release or an earlier one. Raises `StateError` if it is unusable."""
        return storage.unpack("player", data, cls)

    def times_played(self, match_id: str) -> int:
        """Return how many of their last 200 matches had this id."""
        return self.match_hashes.count(_hash_match_id(match_id))

    def has_played(self, match_id: str, ts: float, log_outcome: float) -> bool:
        """Return whether a result is a repeat. A later one with another outcome is a new match under an old id."""
        if not self.times_played(match_id):
            return False
        same_id = self.match_numbers() == int.from_bytes(_hash_match_id(match_id), "little")
        return ts <= self.ts + REPEAT_S or bool((same_id & have_outcome(self.window, log_outcome)).any())

    def match_numbers(self) -> Ints:
        """Return the hash of each row's match, or 0 where it is no longer kept."""
        size = self.rows * _HASH_SIZE
        digits = np.frombuffer(self.match_hashes[-size:].rjust(size, b"\0"), np.uint8).reshape(-1, _HASH_SIZE)
        return digits @ 256 ** np.arange(_HASH_SIZE)

    def add_row(self, result: MatchResult, row: bytes, outcome: int, note: tuple[float, ...] = ()) -> None:
        """Add a result. One that the catalogue does not know of yet has a `note`, with the fields of `NOTE`."""
        if note:
            self.pending_size += len(row)
            self.notes += _NOTE.pack(*note)
        self.matches += 1
        self.rows += 1
        self.match_hashes = self.match_hashes[-(_HASHES_KEPT - 1) * _HASH_SIZE :] + _hash_match_id(result.match_id)
        self.window += row
        self.ts = max(self.ts, float(result.ts))
        if outcome or self.outcomes:
            self.outcomes += bytes((outcome,))
        if result.name:
            self.name = result.name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")
        self._trim_window()

    def add_to_progression(self, style: int, *, replacing_last: bool = False) -> None:
        earlier = self.changes[: -_CHANGE.size] if replacing_last else self.changes
        self.changes = earlier[-(_CHANGES_KEPT - 1) * _CHANGE.size :] + _CHANGE.pack(self.ts, style)
        self.settled_in, self.settled_at = style, self.matches
        self._trim_window()

    @property
    def progression(self) -> list[tuple[float, int]]:
        """The time and the key of each style that they have settled in, oldest first."""
        return list(_CHANGE.iter_unpack(self.changes))

    @property
    def pending_count(self) -> int:
        return len(self.notes) // _NOTE.size

    @property
    def is_full(self) -> bool:
        """Whether one more result could push out a row that no reassignment has seen."""
        return self.pending_size + len(self.notes) + len(self.outcomes) > _ROOM_FOR_PENDING

    def _trim_window(self) -> None:
        room = _ROOM - len(self.match_hashes) - len(self.changes) - len(self.notes) - _LONGEST_NAME * bool(self.name)
        while len(self.window) + len(self.outcomes) > room:
            self.window = self.window[self.window[0] :]
            self.rows -= 1
            self.outcomes = self.outcomes[-self.rows :]


def read_windows(players: Sequence[Player], scales: Scales) -> Windows:
    rows = decode_rows(b"".join([player.window for player in players]), scales)
    bounds = np.cumsum([0, *(player.rows for player in players)]).clip(max=len(rows.noise))
    return Windows(rows, bounds[:-1], bounds[1:])


@lru_cache(maxsize=256)  # a match's results come together
def _hash_match_id(match_id: str) -> bytes:
    return blake2b(match_id.encode(errors="surrogatepass"), digest_size=_HASH_SIZE).digest()


class Keys:
    """The keys of the living styles, or of the living archetypes, and where the keys of former ones lead.

    `successors` gives the living key that took each former one's members, or `NO_KEY` if it died.
    """

    def __init__(self, prefix: str, living: Sequence[int], successors: Mapping[int, int]) -> None:
        self.living, self._prefix = living, prefix
        self.ids = [self.id_of(key) for key in living]
        index = {key: k for k, key in enumerate(living)}
        self.index = index | {key: index[heir] for key, heir in successors.items() if heir != NO_KEY}
        """By key, an index among the living, for them and for those merged into them."""

    def id_of(self, key: int) -> str:
        return f"{self._prefix}{key:08x}"

    def find(self, key: int) -> int:
        """Return a key's index, or -1 if it leads nowhere."""
        return self.index.get(key, -1)

    def indices(self, keys: Iterable[int]) -> Ints:
        return np.fromiter(map(self.find, keys), np.int64)

    def follow_likeliest(self, label: Label, matches: int, probabilities: list[float]) -> Label:
        """Return the label of the likeliest, once there is evidence enough. A tie goes to the one that they have."""
        top, held = max(probabilities), self.index.get(label.key)
        if held is not None and probabilities[held] == top:
            return label if label.key == self.living[held] else Label(self.living[held], 0, label.changes)
        if not self.living or (held is None and not _is_evident(matches, top)):
            return Label(NO_KEY, 0, label.changes)
        changes = min(label.changes + (held is not None and matches > _SEASONED), len(_LOYALTY) - 1)
        return Label(self.living[probabilities.index(top)], 0, changes)

    def follow_clear_lead(self, label: Label, matches: int, probabilities: list[float], eligible: list[bool]) -> Label:
        """Return a label that changes only for a clear lead, and only to one whose name fits, as `eligible` says.

        The more often it has changed, the longer that lead must last. So a newcomer moves at once, and a veteran whose
        picks swing is not renamed with every swing.
        """
        if not self.living:
            return label
        best, held = probabilities.index(max(probabilities)), self.index.get(label.key)
        if best == held and eligible[best] and label.key == self.living[best] and not label.outvoted:
            return label
        ready = eligible[best] and _is_evident(matches, probabilities[best])
        changes = min(label.changes + 1, len(_PATIENCE) - 1)
        if held is None or not eligible[held]:
            return Label(self.living[best] if ready else NO_KEY, 0, label.changes if label.key == NO_KEY else changes)
        if not ready or probabilities[best] <= _CLEAR_LEAD * probabilities[held]:
            return Label(self.living[held], 0, label.changes)
        if label.outvoted + 1 < _PATIENCE[label.changes]:
            return Label(self.living[held], label.outvoted + 1, label.changes)
        return Label(self.living[best], 0, changes)


def _is_evident(matches: int, probability: float) -> bool:
    return matches >= 20 or (matches >= MIN_MATCHES and probability >= 0.5)


def id_of(prefix: str, key: int) -> str | None:
    """Return the id of a style or an archetype, which begins with `s` or `a`."""
    return None if key == NO_KEY else f"{prefix}{key:08x}"


def new_key(used: Container[int], results: int, ts: float) -> int:
    """Return a key that is not among those used, and that a model with another past is most unlikely to have."""
    key = NO_KEY
    while key == NO_KEY or key in used:
        key = int.from_bytes(blake2b(repr((key, results, float(ts))).encode(), digest_size=4).digest())
    return key


def add_successor(successors: Mapping[int, int], gone: int, heir: int) -> dict[int, int]:
    return {key: heir if old == gone else old for key, old in successors.items()} | {gone: heir}


def sticky_and_hybrid(draws: Ints) -> tuple[Flags, Flags]:
    """Apply the paper's tests to draws (J, 10), where -1 is none: one style five times, and two styles four times each.

    A player who passes both is a hybrid only.
    """
    repeats = (draws[:, :, None] == draws[:, None, :]).sum(axis=2) * (draws >= 0)
    most = repeats.max(axis=1)
    hybrid = (repeats >= 4).sum(axis=1) > most
    return np.asarray((most >= 5) & ~hybrid), np.asarray(hybrid)
