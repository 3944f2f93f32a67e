"""`make chaos`."""

import shutil
import signal
import tempfile
from concurrent.futures import as_completed
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from chaos.rows import ROWS, Row, Run, running, three_brokers
from chaos.storm import storm
from squadsense.logs import log_plainly


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Only these, of: {', '.join(ROWS)}.")] = None,
    seeds: Annotated[
        list[int] | None,
        typer.Option("--seed", min=0, help="Chooses the traffic, the victims and the pauses. Repeat it for more runs."),
    ] = None,
    faults: Annotated[
        int | None, typer.Option(min=1, help="In place of the rows, draw so many overlapping faults at random.")
    ] = None,
    lanes: Annotated[int, typer.Option(min=1, help="How many rows run at a time.")] = 3,
    short: Annotated[bool, typer.Option("--short", help="Do each row's fault only once or twice.")] = False,
) -> None:
    """Do each fault to real processes on a Kafka and Redis of their own, and print what held."""
    if unknown := set(names or ()) - ROWS.keys():
        raise typer.BadParameter(f"there is no row called {', '.join(sorted(unknown))}")
    rows = {name: ROWS[name] for name in names or (() if faults else ROWS)}
    if faults:
        rows["storm"] = Row(partial(storm, count=faults), three_brokers, alone=True)
    runs = [Run(name, row, seed, short) for seed in dict.fromkeys(seeds or [0]) for name, row in rows.items()]

    log_plainly()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    console, folder = Console(markup=False, highlight=False), Path(tempfile.mkdtemp(prefix="squadsense-chaos-"))
    with running(runs, folder, lanes) as futures:
        for future in as_completed(futures):
            seen, error, seconds, logs = future.result()
            console.print(f"{logs.name}: {'NO' if error else 'yes'}, in {seconds:.0f} s: {seen}", soft_wrap=True)

    outcomes, table = [future.result() for future in futures], Table("Row", "Seed", "Held", "Seen", show_lines=True)
    for run, outcome in zip(runs, outcomes, strict=True):
        table.add_row(run.name, str(run.seed), "NO" if outcome.error else "yes", outcome.seen)
    console.print(table)
    if any(outcome.error for outcome in outcomes):
        raise SystemExit(f"The logs are in {folder}.")
    shutil.rmtree(folder)


typer.run(main)
