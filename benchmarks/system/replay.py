"""`squadsense replay` on a file of ticks, beside the last release."""

import os
import resource
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.publishing import publish
from benchmarks.system.rig import OURS, RELEASE
from deploy.local import traffic
from deploy.local.release import release
from squadsense.settings import load_settings

SECONDS, FIRST_S, ROUNDS = 30, 0.5, 2


def record(file: Path, seconds: float) -> int:
    """Write 1,000 squads' ticks, one to a line, and return their number."""
    load = traffic.lasting(seconds, traffic.battles(load_settings(), 1000, packed=False))
    lines = [message.value + b"\n" for _, message in load if message.kind is None]
    file.write_bytes(b"".join(lines))
    return len(lines)


def cpu_s(file: Path, env: Mapping[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "squadsense", "replay", "--device", "cpu", str(file)]
    subprocess.run(command, env={**os.environ, **env}, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    envs = {OURS: {}, RELEASE: release()}
    with TemporaryDirectory() as folder:
        whole, first = Path(folder, "whole.jsonl"), Path(folder, "first.jsonl")
        ticks, first_ticks = record(whole, SECONDS), record(first, FIRST_S)
        rounds = [{(who, f): cpu_s(f, env) for f in (first, whole) for who, env in envs.items()} for _ in range(ROUNDS)]
    best = {key: min(each[key] for each in rounds) for key in rounds[0]}  # the first round may have to compile
    rates = {
        who: {
            "ticks_per_cpu_second": round(ticks / best[who, whole]),
            "without_start_up": round((ticks - first_ticks) / (best[who, whole] - best[who, first])),
        }
        for who in envs
    }
    against = {figure: rates[OURS][figure] / rates[RELEASE][figure] for figure in rates[OURS]}
    publish("system-replay", {"ticks": ticks, **rates, f"speed_against_{RELEASE}": against})


if __name__ == "__main__":
    main()
