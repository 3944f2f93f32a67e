"""The test sets."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from squadsense.events import encode, read_events
from squadsense.settings import load_settings
from squadsense_models.formations import Tick
from squadsense_models.formations.gamepad import gamepad_sessions

REAL = ("single-file", "arma-labelled")
PLAIN = ("wedge", "line", "column")

GAMEPAD_SEED = 1
"""The simulator and the hysteresis were tuned on other seeds."""


def labelled_sets(data: Path | None, sessions: int) -> dict[str, list[Tick]]:
    """Simulated gamepad players, and the real recordings if their folder is given."""
    sets = {"gamepad": list(gamepad_sessions(sessions, GAMEPAD_SEED))}
    if data is None:
        print("Without --data, only simulated players are scored.", file=sys.stderr)
        return sets
    return sets | {name: ticks_in(data / f"{name}.jsonl.gz") for name in REAL}


def ticks_in(path: Path) -> list[Tick]:
    return [event for event in read_events([path]) if isinstance(event, Tick)]


def drill(data: Path) -> list[Tick]:
    """0 A.D.'s drill, labelled where `plain` gives this product's word. All through such a formation, it is ordered."""
    columns = ["label=plain", "order=engine_order"]
    events = read_events([data / "0ad-drill.jsonl.gz"], load_settings(column=columns).reader())
    ticks, ordered = sorted((e for e in events if isinstance(e, Tick)), key=lambda tick: tick.squad), []
    for _, group in groupby(ticks, lambda tick: (tick.squad, tick.order)):
        run = [replace(tick, label=tick.label if tick.label in PLAIN else None) for tick in group]
        order = next(filter(None, (tick.label for tick in run)), None)
        ordered += [replace(tick, order=order) for tick in run]
    return ordered


def spread_out(ticks: Iterable[Tick], times: float = 3.0, off_m: float = 1.0) -> list[Tick]:
    """Each squad is so many `times` as spread, and each unit keeps off its place by about `off_m` on each axis."""
    rng = np.random.default_rng(0)
    errors = defaultdict[object, NDArray[np.float64]](lambda: rng.normal(0, off_m, (256, 2)))
    return [replace(t, xz=t.xz + (times - 1) * (t.xz - t.xz.mean(0)) + errors[t.squad][: len(t.xz)]) for t in ticks]


def write(ticks: Iterable[Tick], path: Path) -> Path:
    path.write_bytes(b"".join(encode(tick) + b"\n" for tick in ticks))
    return path
