"""`squadsense status`."""

from typing import Annotated

import orjson
import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from squadsense.cli import options
from squadsense.settings import load_settings
from squadsense.store.reports import WorkerReport


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    model: options.Model = None,
    device: options.OnDevice = None,
    archive: options.Archive = None,
    config: options.Config = None,
) -> None:
    """Show how the workers and models are doing, and what is wrong with the set-up. Exits 1 if anything is."""
    from squadsense.diagnosis import diagnose

    services = {"kafka": kafka, "redis": redis, "prefix": prefix, "archive": archive}
    diagnosis = diagnose(load_settings(config, model=model, device=device, **services))
    if as_json:
        typer.echo(orjson.dumps(diagnosis))
    else:
        console = Console(markup=False, highlight=False, emoji=False)
        findings = Table.grid(padding=(0, 2))
        for finding in diagnosis.findings:
            mark = Text("warning", "yellow") if finding.warning else Text("ok", "green")
            findings.add_row(mark if finding.ok else Text("WRONG", "bold red"), finding.about, finding.text)
        console.print(findings)
        if diagnosis.workers:
            console.print("", _workers(diagnosis.workers), "")
        for report in diagnosis.workers:
            figures = (f"{name.replace('_', ' ')} {_figure(value)}" for name, value in report.model.items())
            console.print(f"{report.name}: {', '.join(figures)}")
        if diagnosis.rejected:
            console.print("\nLatest rejections (`squadsense rejected list` has them all):")
            console.print("\n".join(f"  {event.reason}" for event in diagnosis.rejected))
    if not all(finding.ok for finding in diagnosis.findings):
        raise typer.Exit(1)


def _workers(reports: list[WorkerReport]) -> Table:
    numbers = (Column(name, justify="right") for name in ("Partitions", "Lag", "Records/s", "Batch", "p99 s"))
    table = Table(Column("Worker", overflow="fold"), *numbers, box=None, pad_edge=False)
    for r in reports:
        partitions = None if r.partitions is None else len(r.partitions)
        table.add_row(r.name, *map(_figure, (partitions, r.lag, r.records_per_s, r.batch_size, r.latency_p99_s)))
    return table


def _figure(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
