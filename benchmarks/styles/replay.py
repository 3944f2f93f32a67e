"""The CPU time of `replay` on results, start-up included, beside the last release's. Both run at once on one core."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.publishing import publish
from benchmarks.side_by_side import OURS, RELEASE, compare_with_release


def simulate(file: Path, results: int) -> Path:
    arguments = ["simulate", "--results", str(results), "--players", "600", "--matches", "0", "--out", str(file)]
    subprocess.run([sys.executable, "-m", "squadsense", *arguments], check=True)
    return file


def measure(file: Path) -> dict[str, object]:
    seconds = compare_with_release("replay", file)
    return {"cpu_seconds": seconds, "times_as_fast": round(seconds[RELEASE] / seconds[OURS], 2)}


def main(
    files: Annotated[list[Path] | None, typer.Argument(help="Real results, such as junethack.jsonl.gz.")] = None,
    results: Annotated[int, typer.Option(help="How many to simulate, from 600 players with 12 styles.")] = 120_000,
) -> None:
    with TemporaryDirectory() as folder:
        measure(simulate(Path(folder) / "warm-up.jsonl", 5000))  # compiles
        found = {f"{results:,} simulated": measure(simulate(Path(folder) / "results.jsonl", results))}
    publish("styles-replay", found | {file.name: measure(file) for file in files or ()})


if __name__ == "__main__":
    typer.run(main)
