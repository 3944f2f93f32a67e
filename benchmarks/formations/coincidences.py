"""How often a formation is reported in real matches among people who are neither near nor moving together."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

import numpy as np

from squadsense_models.formations import Reading, Squad, Tick

NEAR_M = 60.0
RECENT_S, SLOWEST, ALIKE = 3.0, 0.5, 0.8


def by_chance(ticks: Sequence[Tick], readings: Sequence[Reading]) -> dict[str, object]:
    """Of the ticks that hold a formation other than `cluster`, and of those that announce one."""
    pasts: dict[Squad, deque[Tick]] = defaultdict(deque)
    counts: Counter[str] = Counter()
    for tick, reading in zip(ticks, readings, strict=True):
        past = pasts[tick.squad]
        past.append(tick)
        while tick.ts - past[0].ts > RECENT_S:
            past.popleft()
        if reading.label not in ("none", "cluster"):
            strangers = not (_three_are_near(tick) or _move_together(past[0], tick))
            counts.update(held=1, held_by_chance=strangers)
            counts.update(announced=reading.changed, announced_by_chance=reading.changed and strangers)
    labels = Counter(reading.label for reading in readings)
    return {
        "label_shares": {label: count / len(ticks) for label, count in labels.most_common()},
        "announced": counts["announced"],
        "held_by_chance": counts["held_by_chance"] / counts["held"],
        "announced_by_chance": counts["announced_by_chance"] / counts["announced"],
    }


def _three_are_near(tick: Tick) -> bool:
    places = (tick.xz @ [1, 1j]).tolist()
    return any(max(abs(a - b), abs(b - c), abs(c - a)) <= NEAR_M for a, b, c in itertools.combinations(places, 3))


def _move_together(before: Tick, tick: Tick) -> bool:
    """The whole squad's mean step is brisk, and nearly as long as its members' own steps are."""
    was = dict(zip(before.unit_ids, before.xz @ [1, 1j], strict=True))
    steps = np.array(
        [place - was[unit] for unit, place in zip(tick.unit_ids, tick.xz @ [1, 1j], strict=True) if unit in was]
    )
    return len(steps) > 0 and abs(steps.mean()) > max(SLOWEST * (tick.ts - before.ts), ALIKE * np.abs(steps).mean())
