"""A squad's clock, which decides whether to believe a tick's `ts`.

A tick that does not follow from the last is ignored, and starts a rival clock. The rival takes over if the next ticks
keep to it, and is dropped as soon as one follows the squad's own clock again.

Hysteresis: turns a flickering run of probabilities into a label that a game can act on.

A label is an index. One past the end of the probabilities is a label that the networks do not know, and counts as 0.

What is remembered of each live squad, in arrays, and when the networks need to be asked about it.
"""

import math
from collections import defaultdict
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.raster import Poses
from squadsense_models.formations.window import (
    DETACHED,
    FORMS_M,
    IN_BODY,
    MIN_UNITS,
    PROSPECTS,
    UNIT,
    Prospects,
    Sights,
    Units,
    Window,
    assess,
    body_size,
    pose_of,
    rides,
    row_of,
    sights_of,
    slide,
)
from squadsense_models.ticks import TickBatch

RESTART_JUMP_S = 60.0
"""A believed jump of more than this, either way, is a new round. A tick that is less far behind is only late."""

SLOWEST_INTERVAL_S = 5.0
"""The interval that is assumed until a squad has shown its own."""

LEEWAY_INTERVALS, LEEWAY_S = 2.5, 1.25
"""A tick follows from the last if it is no further ahead than the longer of these, which allows for a lost tick."""

TICKS_AHEAD = 3
"""How many ticks must agree on a jump ahead."""

TICKS_BEHIND, SECONDS_BEHIND = 6, 3.0
"""A jump back needs more, because a producer that sends some old ticks again looks just like a new round."""

CLOCK = np.dtype(
    [
        ("ts", "<f8"),  # of the latest tick that was believed
        ("interval", "<f8"),  # the longest recent time between looks, or 0 before the second
        ("rival_since", "<f8"),
        ("rival_ts", "<f8"),
        ("rival_interval", "<f8"),
        ("rival_ticks", "<i8"),  # 0 while there is no rival
    ]
)
Clock: TypeAlias = Any
"""A record of `CLOCK`."""


class Timing(IntEnum):
    """What a clock makes of a tick."""

    STALE = 0
    FOLLOWS = 1
    RESTARTS = 2
    CORRECTS = 3
    """The squad's only tick so far had a wild `ts`."""


@inner
def set_clock(clock: Clock, ts: float, interval: float) -> None:
    clock.ts, clock.interval = ts, interval
    clock.rival_since = clock.rival_ts = clock.rival_interval = 0.0
    clock.rival_ticks = 0


@inner
def note_interval(clock: Clock, seconds: float) -> None:
    """Take in the time between two looks. A gap that had to be confirmed says nothing about the squad's rate."""
    if seconds <= _leeway(clock.interval or SLOWEST_INTERVAL_S):
        clock.interval = max(seconds, 0.7 * clock.interval)


@inner
def time_tick(clock: Clock, ts: float, unconfirmed: bool) -> Timing:
    """Move the clock to `ts`, unless the tick is stale. A clock is `unconfirmed` while it rests on one tick."""
    ahead = ts - clock.ts
    if 0 < ahead <= _leeway(clock.interval or SLOWEST_INTERVAL_S):
        set_clock(clock, ts, clock.interval)
        return Timing.RESTARTS if ahead > RESTART_JUMP_S else Timing.FOLLOWS

    step = ts - clock.rival_ts if clock.rival_ticks else -np.inf
    repeats_rival = step <= 0 and clock.rival_ticks > 0 and ts >= clock.rival_since
    if ahead == 0 or repeats_rival:
        return Timing.STALE
    if 0 < step <= _leeway(max(clock.interval, clock.rival_interval, SLOWEST_INTERVAL_S)):
        clock.rival_ticks += 1
    elif -RESTART_JUMP_S <= ahead < 0 and not unconfirmed:
        return Timing.STALE
    else:
        clock.rival_since, clock.rival_ticks = ts, 1
    clock.rival_ts, clock.rival_interval = ts, max(step, 0.0)

    if clock.rival_since > clock.ts or unconfirmed:
        believed = clock.rival_ticks >= TICKS_AHEAD
    else:
        believed = clock.rival_ticks >= TICKS_BEHIND and ts - clock.rival_since >= SECONDS_BEHIND
    if not believed:
        return Timing.STALE
    jump = abs(clock.rival_since - clock.ts)
    set_clock(clock, ts, max(clock.interval, step))
    return Timing.CORRECTS if unconfirmed else Timing.RESTARTS if jump > RESTART_JUMP_S or ahead < 0 else Timing.FOLLOWS


@inner
def _leeway(interval: float) -> float:
    return max(LEEWAY_S, LEEWAY_INTERVALS * interval)


PATIENCE_S = 0.7
"""How long a rival label must be certain before it takes over. A smaller lead takes longer in proportion."""

SLACK = 0.15
"""A lead in probability below this never adds up to a change."""

SURE = 0.7
"""A new squad takes a label that is this probable without waiting."""

NO_LABEL = -1

HELD = np.dtype(
    [
        ("label", "<i4"),
        ("previous", "<i4"),
        ("confidence", "<f8"),
        ("doubt", "<f8"),  # Page's cumulative sum of the best rival's lead, in seconds
        ("settled", "<i8"),  # until then, the label is only a guess
    ]
)
Held: TypeAlias = Any
"""A record of `HELD`: the label that a game server holds for a squad, and the case against it."""

Probabilities: TypeAlias = NDArray[np.float64]


@inner
def guess(held: Held, probabilities: Probabilities, none: int) -> bool:
    """Take a label from a squad's first tick, to be replaced freely. Returns whether the label changed."""
    best = _likeliest(probabilities, NO_LABEL)
    label = best if probabilities[best] >= SURE else none
    held.settled, held.doubt = False, 0.0
    return _hold(held, label, _probability(probabilities, label))


@inner
def weigh(held: Held, probabilities: Probabilities, seconds: float) -> bool:
    """Take in what the networks made of the last `seconds`. Returns whether the label changed."""
    label, best = held.label, _likeliest(probabilities, NO_LABEL)
    if not held.settled and probabilities[best] >= SURE:
        label, held.settled = best, True
    else:
        lead = probabilities[_likeliest(probabilities, label)] - _probability(probabilities, label)
        held.doubt = max(0.0, held.doubt + (lead - SLACK) * seconds)
        if held.doubt >= PATIENCE_S * (1 - SLACK):
            label = best
    return _hold(held, label, _probability(probabilities, label))


@inner
def disband(held: Held, none: int) -> bool:
    """Too few units are left for any formation, which needs no second look. Returns whether the label changed."""
    held.settled, held.doubt = False, 0.0
    return _hold(held, none, 1.0)


@inner
def _hold(held: Held, label: int, confidence: float) -> bool:
    held.confidence = confidence
    if label == held.label:
        return False
    held.previous, held.label, held.doubt = held.label, label, 0.0
    return True


@inner
def _likeliest(probabilities: Probabilities, but_for: int) -> int:
    best = int(but_for == 0)
    for label in range(len(probabilities)):
        if label != but_for and probabilities[label] > probabilities[best]:
            best = label
    return best


@inner
def _probability(probabilities: Probabilities, label: int) -> float:
    return probabilities[label] if 0 <= label < len(probabilities) else 0.0


@inner
def rule_out(
    answer: Probabilities, prospects: Prospects, held: int, fallbacks: tuple[int, int], allowed: Probabilities
) -> None:
    """Fill in `allowed`: the answer, with what the body cannot be in given to `cluster`, `none` or the label `held`."""
    cluster, none = fallbacks
    allowed[:] = 0.0
    if not prospects.has_body:  # the networks were not asked
        allowed[none] = 1.0
        return
    for label in range(len(answer)):
        taken = label
        if not prospects.may_form and label not in fallbacks:
            taken = cluster if prospects.huddled else none
        if taken == cluster and prospects.passing:
            taken = held if held == cluster or (prospects.may_form and 0 <= held < len(answer)) else none
        allowed[taken] += answer[label]


LOOK_EVERY_S = 0.24
"""A look moves a squad's window, four times a second at most. The hundredth allows for rounding in `ts`."""

SECOND_LOOK_S = 0.09
"""A tight file is a `cluster` until it has been seen to move, so a huddle gets its second look this soon."""

CHANGE_ALLOWED = 0.12
ANSWER_LASTS_S = 1.45
"""The networks' answer stands for this long, unless the squad's shape changes first add up to `CHANGE_ALLOWED`."""

JUMP_CHANGE = 0.25
GLITCH_S = 1.3
"""A shape change above `JUMP_CHANGE` in one look is a jump. If the squad is back within `GLITCH_S`, it was a glitch."""

STORED_WINDOW = np.dtype(
    [
        ("ts", "<f8"),
        ("heading", "<c16"),
        ("shape_change", "<f8"),
        ("count", "<i4"),
        ("facing", "<c16"),
        ("journey", "<c16"),
        ("trek", "<f8"),
        ("rivalry_s", "<f8"),
        ("oriented", "?"),
    ]
)
"""A `Window` but for its units, which are in the pool."""

TRACK = np.dtype(
    [
        ("clock", CLOCK),
        ("held", HELD),
        ("window", STORED_WINDOW),
        ("before_jump", STORED_WINDOW),  # has a `ts` of minus infinity, unless a jump may yet prove to be a glitch
        ("staleness", "<f8"),  # how much of the life of the networks' answer is used up; at 1 they are asked again
        ("mirrored", "?"),
        ("mounted", "?"),  # most of the main body rides
        ("huddled", "?"),
    ]
)

BLOCK = np.dtype([("first", "<i8"), ("room", "<i8")])
"""A track's part of the pool of units: `room` rows for its window, and as many for the window before a jump."""

STEP = np.dtype(
    [
        ("row", "<i8"),
        ("timing", "<i8"),
        ("seconds", "<f8"),  # since the last look
        ("heading", "<c16"),  # of length 1, or 0 if it is not known
        ("prospects", PROSPECTS),
        ("looked", "?"),
        ("too_few", "?"),
        ("asked", "?"),
        ("mounted", "?"),
    ],
    align=True,
)
"""What one tick did to its squad's track."""

Table: TypeAlias = NDArray[Any]
Row: TypeAlias = Any
SquadKey: TypeAlias = tuple[str, str | None, str]


class Tracks:
    """Each live squad has one row in `table`, `blocks` and `answers`, and a block of `pool`.

    Nothing here waits for the networks, so their work can be batched.
    """

    def __init__(self, labels: int) -> None:
        self.rows: dict[SquadKey, int] = {}
        self.table: Table = np.zeros(0, TRACK)
        self.blocks: Table = np.zeros(0, BLOCK)
        self.answers = np.zeros((0, labels))
        """The probability of each label when the networks were last asked."""
        self.pool = np.zeros(0, UNIT)
        self._pool_used = 0
        self._free_rows: list[int] = []
        self._free_blocks: dict[int, list[int]] = defaultdict(list)

    def advance(self, ticks: TickBatch, sights: Sights | None = None) -> tuple[Table, Poses, NDArray[np.bool_]]:
        """Take in a batch. Returns a `STEP` for each tick, a pose for each that `asked`, and who is detached."""
        sights, starts = sights_of(ticks) if sights is None else sights, np.array(ticks.starts, np.int64)
        count, sizes = len(ticks), starts[1:] - starts[:-1]
        try:
            rows = np.fromiter(map(self.rows.__getitem__, ticks.squads), np.int64, count)
        except KeyError:
            rows = np.fromiter(map(self.row_of, ticks.squads), np.int64, count)
        for i in (sizes > self.blocks["room"][rows]).nonzero()[0]:
            self.make_room(rows[i], int(sizes[i]))

        steps = np.zeros(count, STEP)
        steps["row"] = rows
        position, velocity = np.empty((2, len(sights)), np.complex128)
        heading, firsts, seconds = np.empty(count, np.complex128), np.zeros(count + 1, np.int64), np.empty(count)
        mirrored = np.zeros(count, np.bool_) if ticks.mirrored is None else np.array(ticks.mirrored, np.bool_)
        seen, detached = (np.array(ticks.ts, np.float64), starts, sights, mirrored), np.empty(len(sights), np.bool_)
        shown = position, velocity, heading, firsts, seconds
        asked = _advance(self.table, self.blocks, self.pool, seen, steps, shown, detached)
        units = firsts[asked]
        poses = Poses(position[:units], velocity[:units], heading[:asked], firsts[: asked + 1], seconds[:asked])
        return steps, poses, detached

    def window(self, squad: SquadKey) -> Window:
        """A copy of the squad's window."""
        row = self.rows[squad]
        ts, heading, shape_change, count, *history = self.table["window"][row].item()
        first = self.blocks["first"][row]
        units = self.pool[first : first + count].copy()
        return Window(ts, heading, shape_change, units, *history)

    def pose(self, squad: SquadKey) -> Poses:
        """The squad's main body at its last look."""
        return Poses.of([self.window(squad)], [bool(self.table["mirrored"][self.rows[squad]])])

    def row_of(self, squad: SquadKey) -> int:
        """The squad's row, which for a new squad is one that has seen no tick."""
        if squad not in self.rows:
            if not self._free_rows:
                full = len(self.table)
                self.table, self.blocks, self.answers = (
                    _grown(array, full + 1) for array in (self.table, self.blocks, self.answers)
                )
                self._free_rows += reversed(range(full, len(self.table)))
            row = self.rows[squad] = self._free_rows.pop()
            self.table[row], self.answers[row] = _UNSEEN, 0
        return self.rows[squad]

    def make_room(self, row: int, units: int) -> None:
        """Move a track to a larger block, if its own does not hold so many units."""
        old, old_room = self.blocks[row].item()
        if units <= old_room:
            return
        room = 1 << (units - 1).bit_length()
        if self._free_blocks[room]:
            first = self._free_blocks[room].pop()
        else:
            first, self._pool_used = self._pool_used, self._pool_used + 2 * room
            self.pool = _grown(self.pool, self._pool_used)
        if old_room:
            self.pool[first : first + old_room] = self.pool[old : old + old_room]
            self.pool[first + room : first + room + old_room] = self.pool[old + old_room : old + 2 * old_room]
            self._free_blocks[old_room].append(old)
        self.blocks[row] = first, room

    def drop(self, squad: SquadKey) -> None:
        """Free the squad's row, if it has one. The next squad to take the row gets its block too."""
        if squad in self.rows:
            self._free_rows.append(self.rows.pop(squad))


_UNSEEN = np.zeros((), TRACK)
_UNSEEN["window"]["ts"] = -math.inf


def _grown(array: Table, rows: int) -> Table:
    if rows <= len(array):
        return array
    grown = np.zeros((2 * rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


@compiled
def _advance(
    table: Table,
    blocks: Table,
    pool: Units,
    ticks: tuple[Table, ...],
    steps: Table,
    poses: tuple[Table, ...],
    detached: NDArray[np.bool_],
) -> int:
    """Fill in `steps`, the columns of `poses`, and `detached`. Returns the number of poses."""
    times, starts, sights, mirrored = ticks
    position, velocity, heading, firsts, seconds = poses
    asked = 0
    for i in range(len(steps)):
        step, ts, seen = steps[i], times[i], sights[starts[i] : starts[i + 1]]
        track, block = table[step.row], blocks[step.row]
        units = pool[block.first : block.first + 2 * block.room]
        if _is_due(track, step, ts, len(seen)):
            window = _look(track, units, ts, seen)
            track.mirrored, track.mounted = mirrored[i], _is_mounted(window.units)
            assess(step.prospects, window.units, window.trek, step.seconds)
            step.asked, track.huddled = _needs_answer(track, step, window), step.prospects.huddled
            if step.asked:
                first = firsts[asked]
                count, heading[asked] = pose_of(window, mirrored[i], position[first:], velocity[first:])
                seconds[asked], firsts[asked + 1] = step.seconds, first + count
                asked += 1
        step.heading, step.mounted = known_heading(track.window), track.mounted
        last_look = units[: track.window.count]
        for unit in range(len(seen)):
            row = row_of(last_look, seen[unit].key, unit)
            detached[starts[i] + unit] = row >= 0 and last_look[row].role == DETACHED
    return asked


@inner
def known_heading(window: Row) -> complex:
    """The direction of a `STORED_WINDOW`'s heading, or 0 if nothing but shuffling has given it one."""
    known = (window.oriented or window.trek >= FORMS_M) and length(window.heading) > 0
    return window.heading * (1 / length(window.heading)) if known else 0j


@inner
def _is_mounted(units: Units) -> bool:
    riders = 0
    for unit in units:
        riders += unit.role == IN_BODY and rides(unit)
    return 2 * riders > body_size(units)


@inner
def _needs_answer(track: Row, step: Row, window: Window) -> bool:
    """Age the networks' last answer by a look, and say whether to ask them again."""
    track.staleness += max(step.seconds / ANSWER_LASTS_S, window.shape_change / CHANGE_ALLOWED)
    if track.staleness < 1 or not step.prospects.has_body:
        return False
    # A jump spoils the velocities, so the answer is good for this look only.
    track.staleness = 1.0 if window.shape_change > JUMP_CHANGE else 0.0
    return True


@inner
def _is_due(track: Row, step: Row, ts: float, count: int) -> bool:
    """Put the tick to the squad's clock, and note in `step` whether it is time for a look."""
    clock, window = track.clock, track.window
    if window.ts == -math.inf:
        timing = Timing.RESTARTS
        set_clock(clock, ts, 0.0)
    else:
        timing = time_tick(clock, ts, clock.interval == 0 and clock.ts == window.ts)
    step.timing, step.too_few = timing.value, count < MIN_UNITS
    if timing == Timing.FOLLOWS:
        step.seconds = ts - window.ts
        wait = SECOND_LOOK_S if clock.interval == 0 and track.huddled else LOOK_EVERY_S
        step.looked = step.seconds >= wait or step.too_few != (window.count < MIN_UNITS)
        if step.looked:
            note_interval(clock, step.seconds)
    elif timing != Timing.STALE:
        _clear(track.window)
        _clear(track.before_jump)
        step.looked = True
    return step.looked  # type: ignore[no-any-return]


@inner
def _look(track: Row, block: Units, ts: float, sights: Sights) -> Window:
    """Slide the track's window. If units that jumped have snapped back, the jump leaves no trace in it."""
    units, units_before_jump = block[: len(block) // 2], block[len(block) // 2 :]
    was = _load(track.window, units)
    window = slide(was, ts, sights)
    if ts - track.before_jump.ts <= GLITCH_S:
        mended = slide(_load(track.before_jump, units_before_jump), ts, sights)
        if mended.shape_change < min(window.shape_change, JUMP_CHANGE):
            window, track.staleness = mended, 1.0
            _clear(track.before_jump)
    elif was.shape_change < JUMP_CHANGE < window.shape_change:
        _store(was, track.before_jump, units_before_jump)
    else:
        _clear(track.before_jump)
    _store(window, track.window, units)
    return window


@inner
def _load(stored: Row, units: Units) -> Window:
    history = stored.facing, stored.journey, stored.trek, stored.rivalry_s, stored.oriented
    return Window(stored.ts, stored.heading, stored.shape_change, units[: stored.count], *history)


@inner
def _store(window: Window, stored: Row, units: Units) -> None:
    stored.ts, stored.heading, stored.shape_change = window.ts, window.heading, window.shape_change
    stored.facing, stored.journey, stored.trek = window.facing, window.journey, window.trek
    stored.count, stored.rivalry_s, stored.oriented = len(window.units), window.rivalry_s, window.oriented
    for i in range(stored.count):
        units[i] = window.units[i]


@inner
def _clear(stored: Row) -> None:
    stored.ts, stored.heading, stored.shape_change, stored.count = -math.inf, 0j, math.inf, 0
    stored.facing, stored.journey, stored.trek, stored.rivalry_s, stored.oriented = 0j, 0j, 0.0, 0.0, False
