"""A match's last minute, kept as one frame for each second, and the clock that says when a frame is complete.

A frame holds each squad's first tick of that second, and who fired at whom. It does not depend on the order in which
those arrived, or on repeats. Units are known by a hash of their ids.

Most matches never need measuring, so adding to a frame only slices bytes. Arrays are made when they are asked for.
"""

import math
import struct
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, Self
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.fights.tracker import SquadKey as SquadKey
from squadsense_models.records import Combat
from squadsense_models.ticks import Squad, TickHeader

WINDOW_S = 60
GRACE_S = 1
"""A frame waits this long for slower squads and late fire. What arrives later still counts for the next seconds."""

LONGEST_GAP_S, VOTES_TO_RESTART = 20, 4
"""A tick that is further ahead of the clock, or over a minute behind it, is a vote to restart from its time.
Any other tick takes a vote back."""

SET_BACK_S = 3
"""So is a tick that is this far behind one of its own squad's."""

MAX_FRAMES = WINDOW_S + GRACE_S + LONGEST_GAP_S + 3
"""No two frames that are kept are this many seconds apart."""

MAX_FIRE = 4096
"""The most pairs of attacker and victim in one frame."""

SILENT_S = 12
"""A squad that has sent nothing for longer is no longer there."""

RECENT_S = 6
"""Fire is matched to the units that were seen in this many of the latest seconds."""

NOBODY = 0
COMBAT_KINDS = ("kill", "hit", "shot")
"""From the rarest to the commonest."""

SAMPLE = np.dtype([("ts", "<f8"), ("squad", "<u4"), ("side", "<u4"), ("size", "<i8")])
FIRE = np.dtype([("second", "<i8"), ("attacker", "<u4"), ("victim", "<u4"), ("impact", "<c16")])
_pack_sample, _pack_fire = struct.Struct("<dIIq").pack, struct.Struct("<qIIdd").pack
_NAN, _NOWHERE = struct.pack("<d", math.nan), (math.nan, math.nan)

Point = tuple[float, float]
Skip = Literal["unplaced_combat", "excess_fire", "excess_units"]


class Shot(NamedTuple):
    """Fire as a map shows it. Either end may be unknown."""

    ts: float
    kind: str
    source: Point | None
    target: Point | None


class Columns(NamedTuple):
    """Some frames as arrays, the newest first. Each `SAMPLE` owns the next `size` rows of the four unit columns."""

    samples: NDArray[Any]
    keys: NDArray[np.uint32]
    positions: NDArray[np.complex128]
    yaw: NDArray[np.float64]
    mounted: NDArray[np.bool_]
    fire: NDArray[Any]


_COLUMN_TYPES = SAMPLE, np.dtype("<u4"), np.dtype("<c16"), np.dtype("<f8"), np.dtype("?"), FIRE


class _Sample(msgspec.Struct, array_like=True, gc=False):
    """A squad's units in a frame. `keys` are 32-bit, `xz` and `yaw` are 64-bit, and the last two may be empty."""

    ts: float
    keys: bytes
    xz: bytes
    yaw: bytes
    mounted: bytes

    def without(self, key: int) -> "_Sample":
        if key.to_bytes(4, "little") not in self.keys:
            return self
        kept = np.frombuffer(self.keys, "<u4") != key
        columns = (np.frombuffer(column, np.uint8) for column in (self.keys, self.xz, self.yaw, self.mounted))
        return _Sample(self.ts, *(column.reshape(len(kept), -1)[kept].tobytes() for column in columns))


class Frame(msgspec.Struct, array_like=True, gc=False):
    """What happened after `second - 1`, and up to `second`. It is stored as it is."""

    second: int
    samples: dict[SquadKey, _Sample] = {}
    fire: dict[tuple[int, int, int], Point | None] = {}
    """Where the fire landed, by the keys of the attacker and the victim, and the index of its kind."""


class Clock(msgspec.Struct, array_like=True, gc=False):
    second: int
    """The second of the latest tick."""
    completed: int
    """The frames up to this second are complete."""
    votes: int = 0


class Window:
    """The frames of one round of one match."""

    def __init__(self, clock: Clock, stored: Iterable[Frame] | None = None) -> None:
        self.clock = clock
        self.frames = {frame.second: frame for frame in stored or () if frame.second >= clock.completed - WINDOW_S}
        self.replaces_stored = stored is None
        """Whether what is stored of the match must be deleted when this is saved."""
        self.squads: dict[int, SquadKey] = {}
        """The squads, by the numbers that they have in `Columns`."""
        self._unsaved: set[int] = set()
        # The rest are caches.
        self._numbers: dict[SquadKey, tuple[int, int]] = {}
        self._rosters: dict[Squad, tuple[TickHeader, SquadKey, bytes, bytes]] = {}
        self._packed: dict[int, tuple[bytes, ...]] = {}
        self._recent_keys: bytes | None = None

    @classmethod
    def starting_at(cls, ts: float) -> Self:
        return cls(Clock(math.ceil(ts), math.ceil(ts) - GRACE_S - 2))

    @property
    def is_closed(self) -> bool:
        """Whether its round has ended, or the squads have agreed on another time."""
        return self.clock.votes >= VOTES_TO_RESTART

    def close(self) -> None:
        """Make the next tick start a new window, whatever its time is."""
        self.clock.votes = 2 * VOTES_TO_RESTART

    def add_tick(self, header: TickHeader, ts: float, xz: bytes, yaw: bytes) -> bool:
        """Keep the tick if it is its squad's first of that second. Return whether the window is still open."""
        clock, second = self.clock, math.ceil(ts)
        is_set_back = second + SET_BACK_S <= clock.second and not self.is_silent(header.squad[1:], second + SET_BACK_S)
        if is_set_back or (frame := self._open_frame(second)) is None:
            clock.votes += 1
            return not self.is_closed
        roster = self._rosters.get(header.squad)
        if roster is None or (roster[0] is not header and roster[0] != header):
            roster = self._rosters[header.squad] = header, header.squad[1:], *_pack_units(header)
        _, squad, keys, mounted = roster
        frame.samples.setdefault(squad, _Sample(ts, keys, xz, yaw, mounted))
        self._recent_keys = None
        if second > clock.second:
            clock.second = second
        if clock.votes:
            clock.votes -= 1
        return clock.votes < VOTES_TO_RESTART

    def add_fire(self, combat: Combat) -> Skip | None:
        """Keep the fire if it fits the clock and its frame. Return why it will not count, if it will not."""
        if (frame := self._open_frame(math.ceil(combat.ts))) is None:
            return "unplaced_combat"
        attacker, victim = hash_id(combat.attacker), hash_id(combat.victim)
        who = attacker, victim, COMBAT_KINDS.index(combat.kind)
        if len(frame.fire) >= MAX_FIRE and who not in frame.fire:
            return "excess_fire"
        # Of several impacts the least is kept, so that their order does not matter.
        if (earlier := frame.fire.get(who)) is None or (combat.impact and combat.impact < earlier):
            frame.fire[who] = combat.impact
        if self._recent_keys is None:
            frames = self._frames_between(self.clock.second - RECENT_S + 1, self.clock.second)
            on_teams = [each.keys for f in frames for (team, _), each in f.samples.items() if team is not None]
            self._recent_keys = b"".join(on_teams)
        seen = attacker.to_bytes(4, "little") in self._recent_keys or victim.to_bytes(4, "little") in self._recent_keys
        return None if seen else "unplaced_combat"

    def is_silent(self, squad: SquadKey, since: int) -> bool:
        seconds = range(self.clock.second, max(since, self.clock.second - MAX_FRAMES) - 1, -1)
        return not any(n in self.frames and squad in self.frames[n].samples for n in seconds)

    def hide(self, squad: SquadKey, second: int) -> None:
        """Mark a squad as having nobody left at `second`, or else it would be measured where it was last seen."""
        if frame := self._open_frame(second):
            frame.samples[squad] = _Sample(second, b"", b"", b"", b"")

    def locate(self, squad: SquadKey, unit_id: str, ts: float) -> complex | None:
        """Return where a squad's unit was last seen, up to the second of `ts`."""
        key, last = hash_id(unit_id), min(math.ceil(ts), self.clock.second)
        for frame in filter(None, map(self.frames.get, range(last, last - WINDOW_S, -1))):
            if (sample := frame.samples.get(squad)) and key in (keys := array("I", sample.keys)):
                return complex(*struct.unpack_from("dd", sample.xz, 16 * keys.index(key)))
        return None

    def complete_frames(self, *, wait: bool = True) -> Iterator[int]:
        """Yield the second of each frame that is now complete. Without `wait`, all up to the latest tick are."""
        clock = self.clock
        while clock.completed < (clock.second - GRACE_S - 1 if wait else clock.second):
            expired, clock.completed = clock.completed - WINDOW_S, clock.completed + 1
            if self.frames.pop(expired, None):
                self._packed.pop(expired, None)
                self._unsaved.discard(expired)
            if clock.completed in self.frames:
                yield clock.completed

    def columns(self, second: int) -> Columns:
        """Return the minute up to `second`."""
        packed, seconds = self._packed, range(second, second - WINDOW_S - 1, -1)
        frames = [packed.get(n) or self._pack_frame(n) for n in seconds if n in self.frames]
        return Columns._make(map(np.frombuffer, map(b"".join, zip(*frames, strict=True)), _COLUMN_TYPES))

    def recent_shots(self, seconds: int) -> list[Shot]:
        """Return the fire of the latest few seconds, between the places where its units were last seen."""
        now = self.clock.second
        frames = self._frames_between(now - seconds, now + RECENT_S - 1)
        if not any(frame.fire for frame in frames):
            return []
        places: dict[int, Any] = {}
        for frame in self._frames_between(now - seconds - RECENT_S, now):
            for sample in frame.samples.values():
                places |= zip(array("I", sample.keys), struct.iter_unpack("dd", sample.xz), strict=True)
        return [
            Shot(frame.second, COMBAT_KINDS[kind], places.get(attacker), places.get(victim, impact))
            for frame in frames
            for (attacker, victim, kind), impact in frame.fire.items()
        ]

    def erase(self, unit_id: str) -> bool:
        """Remove a unit from every frame. Return whether it was in any."""
        key, found = hash_id(unit_id), False
        for second, frame in self.frames.items():
            samples = {squad: sample.without(key) for squad, sample in frame.samples.items()}
            fire = {who: impact for who, impact in frame.fire.items() if key not in who[:2]}
            if Frame(second, samples, fire) != frame:
                frame.samples, frame.fire, found = samples, fire, True
        if found:
            self.replaces_stored, self._rosters, self._packed, self._recent_keys = True, {}, {}, None
        return found

    def take_unsaved(self) -> list[Frame]:
        """Return the frames that have changed since the last call."""
        seconds = list(self.frames) if self.replaces_stored else self._unsaved
        self.replaces_stored, self._unsaved = False, set()
        return [self.frames[second] for second in seconds]

    def _open_frame(self, second: int) -> Frame | None:
        """Return the frame of `second`, which is about to change, or None if that is too far from the clock."""
        if not self.clock.completed - WINDOW_S < second <= self.clock.second + LONGEST_GAP_S:
            return None
        self._unsaved.add(second)
        if second in self._packed:
            del self._packed[second]
        return self.frames.get(second) or self.frames.setdefault(second, Frame(second))

    def _frames_between(self, first: int, last: int) -> list[Frame]:
        return [self.frames[second] for second in range(first, last + 1) if second in self.frames]

    def _pack_frame(self, second: int) -> tuple[bytes, ...]:
        """Return the bytes of a frame's `Columns`. Its squads are sorted, so the order of arrival leaves no trace."""
        frame, numbers = self.frames[second], self._numbers
        numbered = {numbers.get(squad) or self._number_squad(squad): each for squad, each in frame.samples.items()}
        rows = [
            (
                _pack_sample(sample.ts, *number, size := len(sample.keys) // 4),
                sample.keys,
                sample.xz,
                sample.yaw or _NAN * size,
                sample.mounted or bytes(size),
            )
            for number, sample in sorted(numbered.items())
        ]
        fire = [_pack_fire(second, by, at, *(impact or _NOWHERE)) for (by, at, _), impact in frame.fire.items()]
        units = map(b"".join, zip(*rows, strict=True)) if rows else [b""] * 5
        packed = self._packed[second] = *units, b"".join(fire)
        return packed

    def _number_squad(self, squad: SquadKey) -> tuple[int, int]:
        """Return the numbers of a squad and of its team."""
        numbers = self._numbers[squad] = hash_id(repr(squad)), hash_id(squad[0])
        self.squads[numbers[0]] = squad
        return numbers


def hash_id(id_: str | None) -> int:
    return NOBODY if id_ is None else crc32(id_.encode())


def _pack_units(header: TickHeader) -> tuple[bytes, bytes]:
    """Return the `keys` and `mounted` of a sample."""
    keys = array("I", map(crc32, map(str.encode, header.unit_ids))).tobytes()
    return keys, bytes(map(bool, header.vehicles or ()))
