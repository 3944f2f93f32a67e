"""A match's last minute, kept as one frame for each second, and the clock that says when a frame is complete.

A frame holds each squad's first tick of that second, and who fired at whom. It does not depend on the order in which
those arrived, or on repeats. Units are known by a hash of their ids.

Most matches never need measuring, so adding to a frame only slices bytes. Arrays are made when they are asked for.
"""

import math
import struct
from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.fights.tracker import SquadKey, hash_id, hash_squad
from squadsense_models.records import Combat
from squadsense_models.ticks import TickBatch, TickHeader

WINDOW_S = 60
GRACE_S = 1
"""A frame waits this long for slower squads and late fire. What arrives later still counts for the next seconds."""

LONGEST_GAP_S, SET_BACK_S, VOTES_TO_RESTART = 20, 3, 4
"""A tick that is further ahead of the clock, or over a minute behind it, or this far behind one of its own squad's, is
a vote to restart from its time. Any other tick takes a vote back."""

MAX_FRAMES = WINDOW_S + GRACE_S + LONGEST_GAP_S + 3
"""No two frames that are kept are this many seconds apart."""

MAX_FIRE = 4096
"""The most pairs of attacker and victim in one frame."""

SILENT_S = 12
"""A squad that has sent nothing for longer is no longer there."""

RECENT_S = 6
"""Fire is matched to the units that were seen in this many of the latest seconds."""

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


class Sample(msgspec.Struct, array_like=True, gc=False):
    """A squad's units in a frame. `keys` are 32-bit, `xz` and `yaw` are 64-bit, and the last two may be empty."""

    ts: float
    keys: bytes = b""
    xz: bytes = b""
    yaw: bytes = b""
    mounted: bytes = b""

    def places(self) -> Iterator[tuple[int, Point]]:
        return zip(array("I", self.keys), struct.iter_unpack("dd", self.xz), strict=True)

    def without(self, key: int) -> "Sample":
        if key.to_bytes(4, "little") not in self.keys:
            return self
        kept = np.frombuffer(self.keys, "<u4") != key
        columns = (np.frombuffer(column, np.uint8) for column in (self.keys, self.xz, self.yaw, self.mounted))
        return Sample(self.ts, *(column.reshape(len(kept), -1)[kept].tobytes() for column in columns))


class Frame(msgspec.Struct, array_like=True, gc=False):
    """What happened after `second - 1`, and up to `second`. It is stored as it is."""

    second: int
    samples: dict[SquadKey, Sample] = {}
    fire: dict[tuple[int, int, int], Point | None] = {}
    """Where the fire landed, by the keys of the attacker and the victim, and the index of its kind."""


class Clock(msgspec.Struct, array_like=True, gc=False):
    second: int
    """The second of the latest tick."""
    completed: int
    """The frames up to this second are complete."""
    votes: int = 0

    @classmethod
    def starting_at(cls, ts: float) -> Self:
        return cls(math.ceil(ts), math.ceil(ts) - GRACE_S - 2)

    @property
    def is_stopped(self) -> bool:
        """Whether its round has ended, so that the next tick starts another, whatever its time is."""
        return self.votes > VOTES_TO_RESTART

    def stop(self) -> None:
        self.votes = 2 * VOTES_TO_RESTART


class Window:
    """The frames of one round of one match."""

    def __init__(self, clock: Clock, stored: Iterable[Frame] | None = None) -> None:
        self.clock = clock
        self.frames = {frame.second: frame for frame in stored or () if frame.second >= clock.completed - WINDOW_S}
        self.unsaved_from = -math.inf if stored is None else math.inf
        """The earliest second that has changed since it was stored. At minus infinity, all that is stored is wrong."""
        self._packed: dict[int, tuple[bytes, ...]] = {}
        self._recent_keys: bytes | None = None

    def add_sample(self, squad: SquadKey, sample: Sample) -> bool:
        """Keep the sample if it is its squad's first of that second. Return False if the clock has been outvoted."""
        clock, second = self.clock, math.ceil(sample.ts)
        is_set_back = second + SET_BACK_S <= clock.second and not self.is_silent(squad, second + SET_BACK_S)
        if is_set_back or (frame := self._open_frame(second)) is None:
            clock.votes += 1
            return clock.votes < VOTES_TO_RESTART
        frame.samples.setdefault(squad, sample)
        self._recent_keys = None
        if second > clock.second or clock.votes:
            clock.second, clock.votes = max(second, clock.second), max(clock.votes - 1, 0)
        return True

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
            recent = self._frames_back(self.clock.second, RECENT_S)
            on_teams = [each.keys for f in recent for (team, _), each in f.samples.items() if team is not None]
            self._recent_keys = b"".join(on_teams)
        seen = attacker.to_bytes(4, "little") in self._recent_keys or victim.to_bytes(4, "little") in self._recent_keys
        return None if seen else "unplaced_combat"

    def opens_fire(self, frame: Frame) -> bool:
        """Return whether anyone fires in a frame who has not in the minute before."""
        earlier = {who[0] for each in self._frames_back(frame.second - 1, WINDOW_S) for who in each.fire}
        return any(attacker not in earlier for attacker, _, _ in frame.fire)

    def is_silent(self, squad: SquadKey, since: int) -> bool:
        frames = self._frames_back(self.clock.second, min(self.clock.second - since, MAX_FRAMES) + 1)
        return not any(squad in frame.samples for frame in frames)

    def hide(self, squad: SquadKey, second: int) -> None:
        """Mark a squad as having nobody left at `second`, or else it would be measured where it was last seen."""
        if frame := self._open_frame(second):
            frame.samples[squad], self._recent_keys = Sample(second), None

    def locate(self, squad: SquadKey, unit_id: str, ts: float) -> complex | None:
        """Return where a squad's unit was last seen, up to the second of `ts`."""
        for frame in self._frames_back(min(math.ceil(ts), self.clock.second), WINDOW_S):
            if squad in frame.samples and (place := dict(frame.samples[squad].places()).get(hash_id(unit_id))):
                return complex(*place)
        return None

    def complete_frames(self, last: int) -> Iterator[Frame]:
        """Count the frames up to the second `last` as complete, and yield each in turn."""
        while self.clock.completed < last:
            self.frames.pop(self.clock.completed - WINDOW_S, None)
            self._packed.pop(self.clock.completed - WINDOW_S, None)
            self.clock.completed += 1
            if frame := self.frames.get(self.clock.completed):
                yield frame

    def columns(self, second: int) -> Columns:
        """Return the minute up to `second`."""
        frames = [self._packed.get(each.second) or self._pack(each) for each in self._frames_back(second, WINDOW_S + 1)]
        return Columns._make(map(np.frombuffer, map(b"".join, zip(*frames, strict=True)), _COLUMN_TYPES))

    def recent_shots(self, seconds: int) -> list[Shot]:
        """Return the fire of the latest few seconds, between the places where its units were last seen."""
        now = self.clock.second
        fired = [frame for frame in self._frames_back(now + RECENT_S - 1, seconds + RECENT_S) if frame.fire]
        seen = [*self._frames_back(now, seconds + RECENT_S + 1)] if fired else []
        places = {key: at for frame in reversed(seen) for each in frame.samples.values() for key, at in each.places()}
        return [
            Shot(frame.second, COMBAT_KINDS[kind], places.get(attacker), places.get(victim, impact))
            for frame in reversed(fired)
            for (attacker, victim, kind), impact in frame.fire.items()
        ]

    def erase(self, unit_id: str) -> bool:
        """Remove a unit from every frame. Return whether it was in any."""
        key, before = hash_id(unit_id), dict(self.frames)
        for second, frame in before.items():
            samples = {squad: sample.without(key) for squad, sample in frame.samples.items()}
            self.frames[second] = Frame(second, samples, {w: at for w, at in frame.fire.items() if key not in w[:2]})
        if found := self.frames != before:
            self.unsaved_from, self._packed, self._recent_keys = -math.inf, {}, None
        return found

    def _open_frame(self, second: int) -> Frame | None:
        """Return the frame of `second`, which is about to change, or None if that is too far from the clock."""
        if not self.clock.completed - WINDOW_S < second <= self.clock.second + LONGEST_GAP_S:
            return None
        if second < self.unsaved_from:
            self.unsaved_from = second
        self._packed.pop(second, None)
        return self.frames.get(second) or self.frames.setdefault(second, Frame(second))

    def _frames_back(self, last: int, seconds: int) -> Iterator[Frame]:
        return filter(None, map(self.frames.get, range(last, last - seconds, -1)))

    def _pack(self, frame: Frame) -> tuple[bytes, ...]:
        """Return the bytes of a frame's `Columns`. Its squads are sorted, so the order of arrival leaves no trace."""
        rows = [(b"",) * 5]
        for numbers, each in sorted({hash_squad(squad): each for squad, each in frame.samples.items()}.items()):
            head = _pack_sample(each.ts, *numbers, size := len(each.keys) // 4)
            rows.append((head, each.keys, each.xz, each.yaw or _NAN * size, each.mounted or bytes(size)))
        fire = [_pack_fire(frame.second, by, on, *(at or _NOWHERE)) for (by, on, _), at in frame.fire.items()]
        packed = self._packed[frame.second] = tuple(map(b"".join, (*zip(*rows, strict=True), fire)))
        return packed


def sample_ticks(ticks: TickBatch) -> list[tuple[TickHeader, Sample]]:
    """Return each tick as a frame would keep it."""
    xz, yaw = ticks.xz.tobytes(), b"" if ticks.yaw is None else ticks.yaw.tobytes()
    columns = ticks.headers, map(_pack_units, ticks.headers), ticks.ts.tolist(), pairwise(ticks.starts.tolist())
    return [
        (header, Sample(ts, keys, xz[16 * start : 16 * end], yaw[8 * start : 8 * end], mounted))
        for header, (keys, mounted), ts, (start, end) in zip(*columns, strict=True)
    ]


@lru_cache(maxsize=4096)
def _pack_units(header: TickHeader) -> tuple[bytes, bytes]:
    return array("I", map(hash_id, header.unit_ids)).tobytes(), bytes(map(bool, header.vehicles or ()))
