"""A squad's clock, which decides whether to believe a tick's `ts`.

A tick that does not follow from the last is ignored, and starts a rival clock. The rival takes over if the next ticks
keep to it, and is dropped as soon as one follows the squad's own clock again.
"""

from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from squadsense_models.compiled import inner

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
