"""`squadsense replay` beside the last release: on tidy 10 Hz play, and on any recordings that are named."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.publishing import publish
from benchmarks.side_by_side import OURS, RELEASE, compare_with_release
from deploy.local import traffic
from squadsense.settings import load_settings

SECONDS, WARM_UP_S = 30, 0.5


def record(file: Path, seconds: float) -> int:
    """Write 1,000 squads' ticks, one to a line, and return their number."""
    load = traffic.lasting(seconds, traffic.battles(load_settings(), 1000, packed=False))
    lines = [message.value + b"\n" for _, message in load if message.kind is None]
    file.write_bytes(b"".join(lines))
    return len(lines)


def compare(file: Path) -> dict[str, float]:
    """Return the CPU seconds of the whole command, start-up included, in each release."""
    cpu_s = compare_with_release("replay", "--device", "cpu", file)
    return {f"{who} cpu_s": seconds for who, seconds in cpu_s.items()} | {"speed_up": cpu_s[RELEASE] / cpu_s[OURS]}


def main(
    files: Annotated[list[Path] | None, typer.Argument(exists=True, help="Recordings of battles.")] = None,
) -> None:
    with TemporaryDirectory() as folder:
        tidy, warm_up = Path(folder, "tidy.jsonl"), Path(folder, "warm-up.jsonl")
        record(warm_up, WARM_UP_S)
        compare_with_release("replay", "--device", "cpu", "--tactics", "on", warm_up)  # it may have to compile
        ticks, cost = record(tidy, SECONDS), compare(tidy)
    rates = {f"{who} ticks_per_cpu_second": round(ticks / cost[f"{who} cpu_s"]) for who in (OURS, RELEASE)}
    recordings = {file.name: compare(file) for file in files or ()}
    publish("system-replay", {"tidy play": {"ticks": ticks, **rates, **cost}, **recordings})


if __name__ == "__main__":
    typer.run(main)
