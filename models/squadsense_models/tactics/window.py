"""A match's last minute, as a frame for each second, and the one clock that says when a frame is complete.

A frame has each squad's first tick of that second, and who fired at whom. Nothing in it depends on the order in which
those came, or on repeats. Units are known by a hash of their ids.
"""

import math
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.records import Combat

MINUTE_S = 60
GRACE_S = 1
"""A frame waits this long for slower squads and late fire. What comes later still counts for the next looks."""

LONGEST_GAP_S, VOTES_TO_RESTART = 20, 4
"""A tick that is further ahead of the clock, or over a minute behind it, is a vote to start again from its time.
Any other tick takes a vote back."""

FRAMES = MINUTE_S + GRACE_S + LONGEST_GAP_S + 3
"""No two frames that are kept are this many seconds apart."""

MOST_FIRE = 4096
"""Pairs of attacker and victim in one frame."""

NOBODY = 0
KINDS = ("kill", "hit", "shot")
"""Of combat events, from the rarest. A match's `detail` is the commonest that it has sent, counting from 1."""

ROW = np.dtype(
    [
        ("position", "<c16"),
        ("ts", "<f8"),
        ("key", "<u4"),  # `NOBODY` stands in for a squad that has no units left
        ("squad", "<u4"),
        ("side", "<u4"),
        ("yaw", "<f4"),
        ("mounted", "?"),
    ],
    align=True,
)
FIRE = np.dtype([("second", "<f8"), ("attacker", "<f8"), ("victim", "<f8"), ("impact", "<c16")])

SquadKey = tuple[str | None, str]
"""A squad's team and id."""
Point = tuple[float, float]


class Shot(NamedTuple):
    """Fire as a map shows it. Either end may be unknown."""

    ts: float
    kind: str
    source: Point | None
    target: Point | None


class Sample(msgspec.Struct, array_like=True, gc=False):
    """A squad's tick. `keys` are 32-bit integers, `xz` and `yaw` 64-bit floats, and `mounted` is a byte for each."""

    ts: float
    keys: bytes
    xz: bytes
    yaw: bytes
    mounted: bytes

    @classmethod
    def of(cls, ts: float, unit_ids: Sequence[str], xz: bytes, yaw: bytes, vehicles: Iterable[object] | None) -> Self:
        """`yaw` may be empty."""
        keys = array("I", map(crc32, map(str.encode, unit_ids))).tobytes()
        return cls(ts, keys, xz, yaw, bytes(map(bool, vehicles)) if vehicles else b"")

    def without(self, key: int) -> "Sample":
        if key.to_bytes(4, "little") not in self.keys:
            return self
        kept = np.frombuffer(self.keys, "<u4") != key
        columns = (np.frombuffer(column, np.uint8) for column in (self.keys, self.xz, self.yaw, self.mounted))
        return Sample(self.ts, *(column.reshape(len(kept), -1)[kept].tobytes() for column in columns))


class Frame(msgspec.Struct, array_like=True):
    """What happened after `second - 1`, and up to `second`."""

    second: int
    samples: dict[SquadKey, Sample] = {}
    fire: dict[tuple[int, int, int], Point | None] = {}
    """By the keys of the attacker and the victim, and the kind: where it landed."""


class Clock(msgspec.Struct, array_like=True):
    second: int
    """Of the latest tick."""
    looked: int
    """The frames up to this second have had their turn."""
    votes: int = 0


class Minute:
    def __init__(self, clock: Clock, stored: Iterable[Frame] | None = None) -> None:
        self.clock = clock
        self.frames = {frame.second: frame for frame in stored or () if frame.second >= clock.looked - MINUTE_S}
        self.is_new = stored is None
        """Whatever is stored of the match has no part in it."""
        self._unsaved: set[int] = set()
        self.squads: dict[int, SquadKey] = {}
        """By the numbers that they have in `ROW`."""
        self._arrays: dict[int, tuple[bytes, bytes]] = {}

    @classmethod
    def starting_at(cls, ts: float) -> Self:
        return cls(Clock(math.ceil(ts), math.ceil(ts) - GRACE_S - 2))

    @property
    def is_lost(self) -> bool:
        """Whether the squads have agreed on another time."""
        return self.clock.votes >= VOTES_TO_RESTART

    def lose(self) -> None:
        """The next tick starts again from its own time, whatever that is."""
        self.clock.votes = 2 * VOTES_TO_RESTART

    def add(self, squad: SquadKey, sample: Sample) -> None:
        clock, second = self.clock, math.ceil(sample.ts)
        if frame := self._frame(second):
            frame.samples.setdefault(squad, sample)
            clock.second, clock.votes = max(clock.second, second), max(clock.votes - 1, 0)
        else:
            clock.votes += 1

    def add_fire(self, combat: Combat) -> bool:
        """Whether it fits the clock, and names a unit that has lately been seen on a team."""
        frame = self._frame(math.ceil(combat.ts))
        if not frame or len(frame.fire) >= MOST_FIRE:
            return False
        who = key_of(combat.attacker), key_of(combat.victim), KINDS.index(combat.kind)
        frame.fire[who] = min(filter(None, (combat.impact, frame.fire.get(who))), default=None)
        attacker, victim = (key.to_bytes(4, "little") for key in who[:2])
        return any(
            team is not None and (attacker in sample.keys or victim in sample.keys)
            for recent in filter(None, map(self.frames.get, range(self.clock.second, self.clock.second - 6, -1)))
            for (team, _), sample in recent.samples.items()
        )

    def erase(self, unit_id: str) -> bool:
        """Whether the unit was there."""
        key, found = key_of(unit_id), False
        for second, frame in self.frames.items():
            samples = {squad: sample.without(key) for squad, sample in frame.samples.items()}
            fire = {who: impact for who, impact in frame.fire.items() if key not in who[:2]}
            if Frame(second, samples, fire) != frame:
                frame.samples, frame.fire, found = samples, fire, True
                self._touch(second)
        self.is_new |= found
        return found

    def take_unsaved(self) -> list[Frame]:
        """The frames that have changed since the last call."""
        seconds = list(self.frames) if self.is_new else self._unsaved
        self.is_new, self._unsaved = False, set()
        return [self.frames[second] for second in seconds]

    def fire(self, seconds: int) -> list[Shot]:
        """That of the latest few seconds."""
        recent = [self.frames[n] for n in range(self.clock.second - seconds, self.clock.second + 6) if n in self.frames]
        if not any(frame.fire for frame in recent):
            return []
        places: dict[int, Any] = {}
        for second in sorted(self.frames.keys() & range(self.clock.second - seconds - 6, self.clock.second + 1)):
            for sample in self.frames[second].samples.values():
                places |= zip(array("I", sample.keys), struct.iter_unpack("dd", sample.xz), strict=True)
        return [
            Shot(frame.second, KINDS[kind], places.get(attacker), places.get(victim, impact))
            for frame in recent
            for (attacker, victim, kind), impact in frame.fire.items()
        ]

    def complete(self, *, last: bool = False) -> Iterator[int]:
        """Each second whose turn has come, if anything happened in it. With `last`, there is no more to wait for."""
        clock = self.clock
        while clock.looked < (clock.second if last else clock.second - GRACE_S - 1):
            clock.looked += 1
            self.frames.pop(clock.looked - MINUTE_S - 1, None)
            self._arrays.pop(clock.looked - MINUTE_S - 1, None)
            self._unsaved.discard(clock.looked - MINUTE_S - 1)
            if clock.looked in self.frames:
                yield clock.looked

    def arrays(self, second: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The `ROW`s and the `FIRE` of the minute up to `second`, the newest first."""
        cached, seconds = self._arrays, range(second, second - MINUTE_S - 1, -1)
        rows, fire = zip(*[cached.get(n) or self._convert(n) for n in seconds if n in self.frames], strict=True)
        return np.frombuffer(b"".join(rows), ROW), np.frombuffer(b"".join(fire), FIRE)

    def _frame(self, second: int) -> Frame | None:
        if not self.clock.looked - MINUTE_S < second <= self.clock.second + LONGEST_GAP_S:
            return None
        self._touch(second)
        return self.frames.get(second) or self.frames.setdefault(second, Frame(second))

    def _touch(self, second: int) -> None:
        self._unsaved.add(second)
        self._arrays.pop(second, None)

    def _convert(self, second: int) -> tuple[bytes, bytes]:
        frame = self.frames[second]
        numbered = {key_of(repr(squad)): squad for squad in frame.samples}
        self.squads |= numbered
        fire = [(second, *who[:2], *(impact or _NOWHERE)) for who, impact in frame.fire.items()]
        rows = _rows([(number, frame.samples[squad], squad[0]) for number, squad in sorted(numbered.items())])
        self._arrays[second] = rows, np.array(fire, np.float64).tobytes()
        return self._arrays[second]


def key_of(id_: str | None) -> int:
    return NOBODY if id_ is None else crc32(id_.encode())


_NOWHERE = math.nan, math.nan
_NAN = array("d", [math.nan]).tobytes()


def _rows(squads: list[tuple[int, Sample, str | None]]) -> bytes:
    samples = [s if s.keys else Sample(s.ts, bytes(4), bytes(16), b"", b"") for _, s, _ in squads]
    sizes = [len(sample.keys) // 4 for sample in samples]
    shared = np.array([(sample.ts, number, key_of(team)) for number, sample, team in squads]).reshape(-1, 3)
    rows = np.empty(sum(sizes), ROW)
    rows["ts"], rows["squad"], rows["side"] = shared.repeat(sizes, axis=0).T
    rows["key"] = np.frombuffer(b"".join([sample.keys for sample in samples]), "<u4")
    rows["position"] = np.frombuffer(b"".join([sample.xz for sample in samples]), "<c16")
    rows["yaw"] = np.frombuffer(b"".join([s.yaw or _NAN * n for s, n in zip(samples, sizes, strict=True)]))
    rows["mounted"] = np.frombuffer(b"".join([s.mounted or bytes(n) for s, n in zip(samples, sizes, strict=True)]), "?")
    return rows.tobytes()
