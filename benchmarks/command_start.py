"""How long the command takes to start, beside the last release: `--help`, and `replay` of a single event."""

import json
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.publishing import publish
from benchmarks.side_by_side import compare_with_release

ROUNDS = 3
EVENTS = {
    "tick": {"match_id": "m", "squad_id": "a", "ts": 0, "units": [{"id": n, "x": 0, "z": 4 * n} for n in range(4)]},
    "result": {"match_id": "m", "player_id": "p", "ts": 0, "score": 500},
}


def measure(*arguments: object) -> dict[str, float]:
    """Return each release's median CPU seconds. The median leaves out a first round that has to compile."""
    rounds = [compare_with_release(*arguments) for _ in range(ROUNDS)]
    return {release: median(each[release] for each in rounds) for release in rounds[0]}


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    cpu_s = {line: measure(*line.split()) for line in ("--help", "--version", "formations --help")}
    with TemporaryDirectory() as folder:
        for name, event in EVENTS.items():
            file = Path(folder, f"{name}.jsonl")
            file.write_text(json.dumps(event))
            cpu_s[f"replay of one {name}"] = measure("replay", file)
    publish("command-start", {"cpu_s": cpu_s})


if __name__ == "__main__":
    main()
