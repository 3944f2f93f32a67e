"""The compiled loops that take each squad from a tick to a steady label.

`update_tracks` checks each tick against its squad's clock, slides the window, and lists the poses that need
classifying. Nothing in it waits for the classifier, so a whole batch's poses are classified together. `steady_labels`
then turns the probabilities into labels that do not flicker. Both fill in one `STEP` record for each tick.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations import window as windows
from squadsense_models.formations.arrays import Record, Records, centroid, clamp, copy_rows, distances_from
from squadsense_models.formations.window import FORMING_MARCH_M, MIN_UNITS, WINDOW, Body, relative_speed, slide

Probabilities = NDArray[np.float64]

NO_LABEL = -1
"""A label is an index. One past the end of the probabilities is unknown to the classifier, and has probability 0."""

CLOCK = np.dtype(
    [
        ("ts", "<f8"),  # of the latest tick that was believed
        ("interval", "<f8"),  # the longest recent time between updates, or 0 before the second
        ("rival_since", "<f8"),
        ("rival_ts", "<f8"),
        ("rival_interval", "<f8"),
        ("rival_ticks", "<i8"),  # 0 while there is no rival
    ]
)
MARKS = np.dtype(("u1", 64))
"""Beside a clock, a hash of a tick of each recent second, or 0."""

HELD = np.dtype(
    [
        ("label", "<i4"),
        ("previous", "<i4"),
        ("confidence", "<f8"),
        ("cusum", "<f8"),  # Page's cumulative sum of the best rival's lead, in seconds
        ("settled", "<i8"),  # until then, the label is only a guess
    ]
)
"""The label that a game server holds for a squad, and the evidence against it."""

TRACK = np.dtype(
    [
        ("clock", CLOCK),
        ("held", HELD),
        ("window", WINDOW),
        ("before_jump", WINDOW),  # has a `ts` of minus infinity, unless a jump may yet prove to be a glitch
        ("staleness", "<f8"),  # the share of the classifier's last answer that is used up; at 1 it is asked again
        ("mirrored", "?"),
        ("mounted", "?"),  # most of the main body rides
        ("huddled", "?"),
        ("moving", "?"),
        ("aspect", "<f8"),  # the log of its depth over its width
        ("marks", MARKS),
    ]
)
"""What is remembered of one squad from tick to tick."""

TERMS = np.dtype([("spacing", "<f8"), ("ranks", "<i8"), ("facing", "<c16"), ("leader", "<u8")])
"""What an order gives besides its formation. Each is 0 if it is not given, and `leader` is a unit's key."""

STEP = np.dtype(
    [
        # From the tick
        ("row", "<i8"),
        ("ts", "<f8"),
        ("start", "<i8"),  # of its sightings
        ("count", "<i8"),
        ("order", "<i8"),
        ("terms", TERMS),
        ("mirrored", "?"),
        # From `update_tracks`
        ("timing", "<i8"),
        ("seconds", "<f8"),  # since the last update of the window
        ("heading", "<c16"),  # of length 1, or 0 if it is not known
        ("stale", "?"),
        ("restarted", "?"),
        ("moved", "?"),  # the window was updated, or later, the seats were reviewed
        ("pose_size", "<i8"),  # 0 unless the classifier is to be asked
        ("pose_heading", "<c16"),
        ("mounted", "?"),
        ("moving", "?"),
        ("reforming", "<f8"),  # the share a second by which the proportions of its body change
        ("has_body", "?"),
        ("may_form", "?"),  # the body has marched far enough to be in a formation
        ("setting_out", "?"),  # it is new, and has yet to show whether it is in step
        ("huddled", "?"),
        ("passing", "?"),  # its units are only passing each other
        # From `steady_labels`
        ("label", "<i4"),
        ("previous", "<i4"),
        ("confidence", "<f8"),
        ("changed", "?"),
        # From `seat_ticks`
        ("ranks", "<i4"),
        ("files", "<i4"),
    ],
    align=True,
)
"""One tick, and what it did to its squad."""


class Pools(NamedTuple):
    """The members of all squads. Each row of `blocks` has `room` entries of the other three, from its `start`."""

    blocks: Records
    units: Records
    units_before_jump: Records
    seats: Records


UPDATE_EVERY_S = 0.24
"""A squad's window is updated four times a second at most. The hundredth allows for rounding in `ts`."""

SECOND_UPDATE_S = 0.09
"""A tight file is a `cluster` until it has been seen to move, so a huddle gets its second update this soon."""

ANSWER_LASTS_S, CHANGE_ALLOWED = 1.45, 0.12
"""The classifier's answer stands for this long, unless the squad's shape changes first add up to `CHANGE_ALLOWED`."""

JUMP_CHANGE, GLITCH_S = 0.25, 1.3
"""A larger shape change in one update is a jump. If the squad is back within `GLITCH_S`, it was a glitch."""

PASSING_SPEED = 1.0
"""Metres a second. Units that keep moving this fast relative to each other are not staying together."""

MOVING_SPEED = (0.3, 0.2)
"""Metres a second. A body is travelling once its centre moves faster than the first, and until under the second."""

THINNING_WEIGHT = 2.5
"""A squad that settles into a row slows down as it gets there, so growing thinner counts for this much more."""

PASSING_SEEN_S = 1.5
"""With updates further apart, those who have just gathered cannot be told from those who pass."""


@compiled
def update_tracks(
    tracks: Records, pools: Pools, steps: Records, sightings: Records, rules: tuple[float, bool], poses: Points
) -> None:
    """Apply each tick to its squad's track. `poses` gets the positions and the velocities that need classifying."""
    (blocks, units, units_before_jump, _), (close_m, needs_march) = pools, rules
    written, spare = 0, np.empty(1, WINDOW)
    for step in steps:
        track, first, place = tracks[step.row], blocks[step.row].start, 0j
        for n in range(step.start, step.start + step.count):
            place += sightings[n].position
        _schedule_update(track, step, place)
        if step.moved:
            seen = sightings[step.start : step.start + step.count]
            now, body = _update_window(track, units[first:], units_before_jump[first:], spare, step.ts, seen, close_m)
            _assess_body(track, step, body, needs_march)
            if _age_answer(track, step, track.window.shape_change):
                pose = windows.write_pose(track.window, now, step.mirrored, poses[0, written:], poses[1, written:])
                (step.pose_size, step.pose_heading), written = pose, written + pose[0]
        window = track.window
        if (window.oriented or window.marched_m >= FORMING_MARCH_M) and length(window.heading) > 0:
            step.heading = window.heading * (1 / length(window.heading))  # otherwise it is only from shuffling
        step.mounted, step.moving, remembered = track.mounted, track.moving, units[first : first + window.count]
        for n in range(step.count):
            row = windows.find_unit(remembered, sightings[step.start + n].key, n)
            sightings[step.start + n].detached = row >= 0 and remembered[row].role == windows.DETACHED


@inner
def _schedule_update(track: Record, step: Record, place: complex) -> None:
    """Check the tick against the squad's clock, and set `step.moved` if the window is due for an update."""
    window, timing = track.window, advance_clock(track, step.ts, track.window.ts, place)
    step.timing, step.stale = timing.value, timing == Timing.STALE
    if timing == Timing.FOLLOWS:
        step.seconds = step.ts - window.ts
        wait = SECOND_UPDATE_S if track.clock.interval == 0 and track.huddled else UPDATE_EVERY_S
        step.moved = step.seconds >= wait or (step.count < MIN_UNITS) != (window.count < MIN_UNITS)
        if step.moved:
            record_interval(track.clock, step.seconds)
    elif timing != Timing.STALE:
        window.ts = track.before_jump.ts = -math.inf
        window.count = track.before_jump.count = 0
        step.moved = step.restarted = True


@inner
def _update_window(
    track: Record, units: Records, units_before_jump: Records, spare: Records, ts: float, seen: Records, close_m: float
) -> tuple[Records, Body]:
    """Slide the track's window. If units that jumped have snapped back, the jump leaves no trace in it."""
    window, before_jump, spare[0] = track.window, track.before_jump, track.window
    now = slide(window, units[: window.count], ts, seen, close_m)
    if ts - before_jump.ts <= GLITCH_S:
        spare[0] = before_jump
        without_jump = slide(spare[0], units_before_jump[: before_jump.count], ts, seen, close_m)
        if spare[0].shape_change < min(window.shape_change, JUMP_CHANGE):
            now, track.window, track.staleness = without_jump, spare[0], 1.0
            before_jump.ts, before_jump.count = -math.inf, 0
    elif spare[0].shape_change < JUMP_CHANGE < window.shape_change:
        track.before_jump = spare[0]
        copy_rows(units[: spare[0].count], units_before_jump)
    else:
        before_jump.ts, before_jump.count = -math.inf, 0
    copy_rows(now[0], units)
    return now


@inner
def _assess_body(track: Record, step: Record, body: Body, needs_march: bool) -> None:
    """Note whether the main body rides and travels, and which kinds of label it may take."""
    size, centre, marched_m = len(body.positions), centroid(body.positions), track.window.marched_m
    step.has_body, step.may_form = size >= MIN_UNITS, marched_m >= FORMING_MARCH_M or not needs_march
    step.setting_out = windows.HEAD_START_M <= marched_m < FORMING_MARCH_M
    step.huddled = size > 0 and distances_from(centre, body.positions)[2] <= windows.HUDDLE_RADIUS_M * math.sqrt(size)
    depth = width = 1e-30
    for position in body.positions:
        place = (position - centre) * track.window.heading.conjugate()
        depth, width = depth + place.real**2, width + place.imag**2
    aspect = math.log((depth + width / 1000) / (width + depth / 1000)) / 2
    if step.seconds <= PASSING_SEEN_S:
        change = abs(aspect - track.aspect) * (THINNING_WEIGHT if abs(aspect) > abs(track.aspect) else 1.0)
        step.reforming = change / max(step.seconds, SECOND_UPDATE_S)
        step.passing = min(relative_speed(body.velocities), relative_speed(body.drifts)) > PASSING_SPEED
    # The lesser speed, so that neither a twitch nor a march that is over counts.
    speed = min(length(centroid(body.velocities)), length(centroid(body.drifts))) * len(body.steps) / max(size, 1)
    track.moving, track.mounted = speed > MOVING_SPEED[1 if track.moving else 0], 2 * body.riders > size
    track.aspect, track.mirrored, track.huddled = aspect, step.mirrored, step.huddled


@inner
def _age_answer(track: Record, step: Record, shape_change: float) -> bool:
    """Age the classifier's last answer by one update. Return whether to ask it again."""
    track.staleness += max(step.seconds / ANSWER_LASTS_S, shape_change / CHANGE_ALLOWED)
    if track.staleness < 1 or not step.has_body:
        return False
    # A jump spoils the velocities, so the new answer is good for this update only.
    track.staleness = 1.0 if shape_change > JUMP_CHANGE else 0.0
    return True


# The clock, which decides whether to believe a tick's `ts`.
#
# A tick that does not follow from the last is ignored, and starts a rival clock. The rival takes over if the next ticks
# keep to it, and is dropped as soon as one follows the squad's own clock again.

RESTART_JUMP_S = 60.0
"""A believed jump ahead of more than this is a new round, as is any jump back. Repeats are known for this long."""

SLOWEST_INTERVAL_S = 5.0
"""The interval that is assumed until a squad has shown its own."""

LEEWAY_INTERVALS, LEEWAY_S = 2.5, 1.25
"""A tick follows from the last if it is no further ahead than the longer of these, which allows for a lost tick."""

TICKS_AHEAD = 3
"""How many ticks must agree on a jump ahead."""

TICKS_BEHIND, SECONDS_BEHIND = 6, 3.0
"""A jump back needs more, because a producer that sends some old ticks again looks just like a new round."""


class Timing(IntEnum):
    """What a clock makes of a tick."""

    STALE = 0
    FOLLOWS = 1
    RESTARTS = 2
    CORRECTS = 3
    """The squad's only tick so far had a wild `ts`."""


@inner
def advance_clock(owner: Record, ts: float, updated_ts: float, place: complex) -> Timing:
    """Move a record's `clock` to `ts`, unless the tick is stale. `updated_ts` is minus infinity before any update.

    `place` is the sum of the tick's positions. The record's `marks` have a hash of each recent second's last update,
    which tells ticks that are sent again from a clock that was set back.
    """
    second, mark = math.floor(ts) % 64, int(ts % 1 * 9973 + place.real * 1009 + place.imag * 7919) % 255 + 1
    timing = _judge_time(owner.clock, ts, updated_ts, owner.marks[second] == 0 or owner.marks[second] == mark)
    if ts - updated_ts >= UPDATE_EVERY_S and timing != Timing.STALE:
        owner.marks[second] = mark
    return timing


@inner
def _judge_time(clock: Record, ts: float, updated_ts: float, may_be_repeat: bool) -> Timing:
    if updated_ts == -math.inf:
        _set_clock(clock, ts, 0.0)
        return Timing.RESTARTS
    ahead = ts - clock.ts
    if 0 < ahead <= _leeway(clock.interval or SLOWEST_INTERVAL_S):
        _set_clock(clock, ts, clock.interval)
        return Timing.RESTARTS if ahead > RESTART_JUMP_S else Timing.FOLLOWS

    unconfirmed = clock.interval == 0 and clock.ts == updated_ts  # the clock rests on a single tick
    is_rival_far_behind = clock.rival_ticks > 0 and clock.rival_since < clock.ts - RESTART_JUMP_S
    if -RESTART_JUMP_S <= ahead < 0 and may_be_repeat and not (unconfirmed or is_rival_far_behind):
        if clock.rival_since < clock.ts:  # what seemed a clock set back is only being sent again
            clock.rival_ticks = 0
        return Timing.STALE
    step = ts - clock.rival_ts if clock.rival_ticks else -math.inf
    repeats_rival = step <= 0 and clock.rival_ticks > 0 and ts >= clock.rival_since
    if ahead == 0 or repeats_rival:
        return Timing.STALE
    if 0 < step <= _leeway(max(max(clock.interval, clock.rival_interval), SLOWEST_INTERVAL_S)):
        clock.rival_ticks += 1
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
    _set_clock(clock, ts, max(clock.interval, step))
    return Timing.CORRECTS if unconfirmed else Timing.RESTARTS if jump > RESTART_JUMP_S or ahead < 0 else Timing.FOLLOWS


@inner
def record_interval(clock: Record, seconds: float) -> None:
    """Take in the time between two updates. A gap that had to be confirmed says nothing about the squad's rate."""
    if seconds <= _leeway(clock.interval or SLOWEST_INTERVAL_S):
        clock.interval = max(seconds, 0.7 * clock.interval)


@inner
def _set_clock(clock: Record, ts: float, interval: float) -> None:
    clock.ts, clock.interval = ts, interval
    clock.rival_since = clock.rival_ts = clock.rival_interval = 0.0
    clock.rival_ticks = 0


@inner
def _leeway(interval: float) -> float:
    return max(LEEWAY_S, LEEWAY_INTERVALS * interval)


PATIENCE_S = 0.7
"""How long a rival label must be certain before it takes over. A smaller lead takes longer in proportion."""

LEAST_LEAD = 0.15
"""A lead in probability below this never adds up to a change."""

REFORMING_RATE, UNSETTLED_RATE = 0.24, 0.12
"""Between line and column a squad passes through other shapes. It takes none of them while it re-forms faster than the
first. Above the second, its shape is too brief to be worth much work."""

HUDDLE_PATIENCE = 3.0
"""A huddle often looks like a small wedge or arrow for a moment, so a cluster waits this much longer to become one."""

CLEAR_PROBABILITY = 0.7
"""A new squad takes a label that is this probable without waiting."""


@compiled
def steady_labels(
    tracks: Records,
    answers: Probabilities,
    steps: Records,
    new_answers: Probabilities,
    cluster: int,
    none: int,
    is_row: NDArray[np.bool_],
) -> None:
    """Apply each step to its squad's label, taking the next row of `new_answers` for each that was classified.

    `is_row` says which labels are a line or a column.
    """
    taken, allowed = 0, np.empty(max(answers.shape[1], none + 1))
    for step in steps:
        held, answer = tracks[step.row].held, answers[step.row]
        if step.timing == Timing.RESTARTS.value:
            held.label = held.previous = NO_LABEL
        if step.pose_size:
            copy_rows(new_answers[taken], answer)
            taken += 1
        if step.moved and step.count < MIN_UNITS:  # that needs no second opinion
            held.settled, held.cusum = False, 0.0
            step.changed = _hold_label(held, none, 1.0)
        elif step.moved:
            _rule_out_labels(answer, step, held.label, cluster, none, allowed)
            if step.restarted or (step.setting_out and not held.settled):
                step.changed = guess_label(held, allowed, none)
            else:
                best, left = _find_likeliest(allowed, len(allowed)), held.previous if held.label == none else held.label
                is_thick = best != none and not is_row[best]
                is_on_the_way = is_thick and 0 <= left < len(is_row) and is_row[left]
                is_by_chance = is_thick and step.huddled and held.label == cluster != none and best != cluster
                seconds = step.seconds / HUDDLE_PATIENCE if is_by_chance else step.seconds
                step.changed = weigh_label(held, allowed, seconds, not is_on_the_way or step.reforming < REFORMING_RATE)
        step.label, step.previous, step.confidence = held.label, held.previous, held.confidence


@inner
def _rule_out_labels(
    answer: Probabilities, step: Record, held: int, cluster: int, none: int, allowed: Probabilities
) -> None:
    """Copy the answer to `allowed`, giving what the body could have only by chance to `cluster`, `none` or `held`."""
    allowed[:] = 0.0
    if not step.has_body:  # the classifier was not asked
        allowed[none] = 1.0
        return
    for label in range(len(answer)):
        given_to = label
        if not step.may_form and label != cluster and label != none:
            given_to = cluster if step.huddled else none
        if given_to == cluster and step.passing:
            given_to = held if held == cluster or (step.may_form and 0 <= held < len(answer)) else none
        allowed[given_to] += answer[label]


@inner
def guess_label(held: Record, probabilities: Probabilities, none: int) -> bool:
    """Take a label from a squad's first tick, to be replaced freely. Return whether the label changed."""
    best = _find_likeliest(probabilities, len(probabilities))
    label = best if probabilities[best] >= CLEAR_PROBABILITY else none
    held.settled, held.cusum = False, 0.0
    return _hold_label(held, label, _probability_of(probabilities, label))


@inner
def weigh_label(held: Record, probabilities: Probabilities, seconds: float, may_change: bool = True) -> bool:
    """Take in the probabilities of the last `seconds`. Return whether the label changed."""
    label, best = held.label, _find_likeliest(probabilities, len(probabilities))
    if not held.settled and probabilities[best] >= CLEAR_PROBABILITY:
        label, held.settled = best, True
    else:
        lead = probabilities[_find_likeliest(probabilities, label)] - _probability_of(probabilities, label)
        enough = PATIENCE_S * (1 - LEAST_LEAD)
        held.cusum = clamp(held.cusum + (lead - LEAST_LEAD) * seconds, 0.0, enough)
        if held.cusum == enough and may_change:
            label = best
    return _hold_label(held, label, _probability_of(probabilities, label))


@inner
def _hold_label(held: Record, label: int, confidence: float) -> bool:
    held.confidence = confidence
    if label == held.label:
        return False
    held.previous, held.label, held.cusum = held.label, label, 0.0
    return True


@inner
def _find_likeliest(probabilities: Probabilities, excluded: int) -> int:
    best = 1 if excluded == 0 else 0
    for label in range(len(probabilities)):
        if label != excluded and probabilities[label] > probabilities[best]:
            best = label
    return best


@inner
def _probability_of(probabilities: Probabilities, label: int) -> float:
    return probabilities[label] if 0 <= label < len(probabilities) else 0.0
