"""The test sets."""

import sys
from collections.abc import Iterable
from pathlib import Path

from squadsense.events import encode, read_events
from squadsense_models.formations import Tick
from squadsense_models.formations.gamepad import gamepad_sessions

REAL = ("single-file", "arma-labelled")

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


def write(ticks: Iterable[Tick], path: Path) -> Path:
    path.write_bytes(b"".join(encode(tick) + b"\n" for tick in ticks))
    return path
