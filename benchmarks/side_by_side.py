"""Compare the CPU time of programs by running them at once on one core.

A shared machine's cores change speed by a third within seconds, so programs that take turns cannot be compared.
Programs that share a core meet the same changes, and their CPU times compare to about 1%.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from deploy.local.release import COMMIT, release

OURS, RELEASE = "squadsense", COMMIT
SHARED_CORE = max(os.sched_getaffinity(0))


@contextmanager
def on_one_core() -> Iterator[None]:
    """Pin every process and thread that is started inside the block to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {SHARED_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def compare_cpu(
    commands: Mapping[str, Sequence[object]], envs: Mapping[str, Mapping[str, str]] | None = None
) -> dict[str, float]:
    """Run the named commands at once on one core, and return the CPU seconds of each.

    `envs` adds to the environment of the commands that it names. Their standard output is discarded.
    """
    with on_one_core(), ThreadPoolExecutor(len(commands)) as pool:
        runs = {name: pool.submit(_time_cpu, line, (envs or {}).get(name, {})) for name, line in commands.items()}
        return {name: run.result() for name, run in runs.items()}


def compare_with_release(*arguments: object) -> dict[str, float]:
    """Return the CPU seconds of `squadsense ARGUMENTS` in this tree and in the last release.

    The first run of each compiles its kernels, so call this once on a small input beforehand.
    """
    command = [sys.executable, "-m", "squadsense", *arguments]
    return compare_cpu({OURS: command, RELEASE: command}, {RELEASE: release()})


def _time_cpu(command: Sequence[object], env: Mapping[str, str]) -> float:
    process = subprocess.Popen(list(map(str, command)), env={**os.environ, **env}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return usage.ru_utime + usage.ru_stime
