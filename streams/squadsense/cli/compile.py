"""`squadsense compile`, and what `replay` does while it waits for the compiler."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from subprocess import DEVNULL
from typing import Annotated

import numpy as np
import typer

from squadsense.cli.recordings import stderr
from squadsense.errors import UserError
from squadsense_models import compiled

FIRST_RUN = "Compiling the models for this machine. This happens once, and takes some seconds."


def compile_(
    portable: Annotated[
        bool, typer.Option("--portable", help="Compile for other CPUs too, into the package's folder, for an image.")
    ] = False,
    part: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Compile the models now, so that no later command waits for it."""
    if part is not None:
        if part not in PARTS:
            raise UserError(f"There is no part {part!r}. They are {', '.join(PARTS)}.")
        PARTS[part]()
        return
    environments = [dict(os.environ)]
    if portable:
        ours = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        cpus = compiled.usable_portable_cpus()
        environments = [ours | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""} for cpu in cpus]
    jobs = [(name, environment) for environment in environments for name in PARTS]
    with stderr.status("Compiling"), ThreadPoolExecutor(_count_cores()) as pool:
        statuses = list(pool.map(lambda job: subprocess.call(_command_for(job[0]), env=job[1]), jobs))
    if any(statuses):
        raise UserError("The models could not be compiled. The cause is above.")
    stderr.print("The models are compiled.")


@contextmanager
def show_compiling(*, with_tactics: bool) -> Iterator[None]:
    """Report any compiling inside the block, and spread it over the cores.

    numba compiles one kernel at a time, when it is first called. Ticks go on to need the slots and the tactics, so once
    the formations begin to compile, other processes start on those.
    """
    wanted = {"squadsense_models.formations.slots.seat_ticks": "slots"}
    if with_tactics:
        wanted["squadsense_models.tactics.features.measure_pairs"] = "tactics"
    helpers: dict[str, subprocess.Popen[bytes]] = {}
    is_first = True

    @contextmanager
    def watch(kernel: str) -> Iterator[None]:
        nonlocal is_first
        if is_first:
            is_first = False
            stderr.print(FIRST_RUN)
        if ".formations." in kernel and not helpers and _count_cores() > 1:
            for name in wanted.keys() - {kernel}:
                helpers[name] = subprocess.Popen(
                    _command_for(wanted[name]), stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
                )
        with stderr.status(f"Compiling {kernel.partition('.')[2]}") if stderr.is_terminal else nullcontext():
            if kernel in helpers:
                helpers[kernel].wait()  # if it has failed, the kernel is compiled here
            yield

    compiled.compile_watchers.append(watch)
    try:
        yield
    finally:
        compiled.compile_watchers.remove(watch)
        for helper in helpers.values():
            helper.kill()
            helper.wait()


def _command_for(part: str) -> list[str]:
    return [sys.executable, "-m", "squadsense", "compile", "--part", part]


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# Each part runs its kernels on a little input. It imports only its own model, since it has a process to itself.


def _run_slots() -> None:
    from squadsense_models.formations import FormationModel

    FormationModel().warm_up_slots()


def _run_formations() -> None:
    from squadsense.events import Limits, encode
    from squadsense.events.fast_json import TickParser
    from squadsense.settings import load_settings
    from squadsense.stages.formations import FormationStage
    from squadsense_models.formations import FormationModel, Groups, simulate_match
    from squadsense_models.formations.forest import NODE, Forest, Shapes

    ticks = list(simulate_match("m", squads=2, units=None, seconds=20, hz=5, seed=0))
    TickParser(Limits()).parse(list(map(encode, ticks)))
    groups = Groups()
    for ts in range(3):
        groups.observe(ts, "ab", np.eye(2))
    FormationStage(load_settings(tactics="off", device="cpu")).warm_up()
    model = FormationModel()
    model.observe_many(ticks)
    model.frame(ticks[0].squad)
    Forest(np.array([(0, -1, 0)], NODE), np.zeros(1, np.int64), Shapes()).votes(model.table.pose(0), choices=1)


def _run_tactics() -> None:
    from squadsense_models.tactics import TacticModel

    TacticModel().warm_up()


def _run_styles() -> None:
    from squadsense_models.styles import StyleModel

    StyleModel.warm_up()


# The slots come first, so that their kernel is stored by the time that the formations need it.
PARTS: dict[str, Callable[[], None]] = {
    "slots": _run_slots,
    "styles": _run_styles,
    "formations": _run_formations,
    "tactics": _run_tactics,
}
