"""Models' scores, as tables that fit a terminal."""

import math
from collections.abc import Mapping, Sequence

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from squadsense.cli.recordings import stderr
from squadsense_models.formations.evaluate import Comparison, Scores


def print_comparisons(comparisons: Mapping[str, Comparison]) -> None:
    """A row for each label and a column for each test set, and then a warning for each label that has suffered."""
    labels = dict.fromkeys(label for comparison in comparisons.values() for label in comparison.after)
    lines = [(label, *(_change(each, label) for each in comparisons.values())) for label in labels]
    print_table(["Recall", *comparisons], lines)
    for name, (before, after) in comparisons.items():
        for label in comparisons[name].dropped():
            stderr.print(f"warning: {label} fell from {before[label]:.2f} to {after[label]:.2f} ({name}).")
        for label in comparisons[name].poorly_learnt():
            stderr.print(f"warning: {label} reached only {after[label]:.2f} ({name}). Raise --steps.")


def _change(comparison: Comparison, label: str) -> str:
    if label not in comparison.after:
        return "-"
    before = f"{comparison.before[label]:.2f}" if label in comparison.before else "new"
    return f"{before} -> {comparison.after[label]:.2f}"


def print_scores(scores: Scores, known: Sequence[str], what: str) -> None:
    labels = list(dict.fromkeys([*known, *(label for pair in scores.confusion for label in pair)]))
    lines = [
        (truth, *(str(scores.confusion[truth, held] or "") for held in labels), figure(scores.recall[truth]))
        for truth in labels
        if truth in scores.recall
    ]
    print_table(["True \\ held", *labels, "recall"], lines)
    typer.echo(f"Mean recall: {figure(scores.mean_recall)}")
    typer.echo(f"Changes a minute while a {what} is held: {figure(scores.changes_a_minute)}")
    typer.echo(f"True changes of {what}: {len(scores.delays_s):,}, with {scores.missed_changes:,} never reported")
    typer.echo(f"Median seconds to report a change: {figure(scores.median_delay_s)}")
    typer.echo(f"Calibration error of confidence: {figure(scores.calibration_error)}")


def print_table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    columns = (Column(name, justify="right", overflow="fold") for name in headings[1:])
    table = Table(Column(headings[0], overflow="fold"), *columns, box=box.SIMPLE_HEAD, collapse_padding=True)
    for line in lines:
        table.add_row(*line)
    Console(markup=False).print(table)


def print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def figure(value: float | None) -> str:
    return "-" if value is None else "never" if math.isinf(value) else f"{value:.3f}"
