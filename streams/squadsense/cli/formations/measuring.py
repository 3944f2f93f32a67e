"""The commands that score models on labelled ticks."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from squadsense.cli import options
from squadsense.cli.formations.workbench import (
    Seed,
    Steps,
    Threads,
    make_writable,
    progress_bars,
    read_ticks,
    start_torch,
)
from squadsense.cli.recordings import stderr
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense_models.formations import Ensemble
from squadsense_models.formations.evaluation.comparison import Comparison
from squadsense_models.formations.evaluation.scores import Scores, judge

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]


@options.reads_input
def evaluate(
    files: Annotated[list[Path], typer.Argument(help="Ticks, of which some have a `label`.")],
    model: options.Model = None,
    sheet: Annotated[Path, typer.Option(help="Where to draw the mistakes: a PNG, SVG or PDF.")] = Path("mistakes.png"),
    device: options.OnDevice = None,
    as_json: AsJson = False,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Score the labels that a game server would have held: recall, confusion, and a sheet of the mistakes."""
    from squadsense_models.formations.evaluation.sheet import draw_mistakes

    if sheet.suffix.lower() not in (".png", ".svg", ".pdf") or sheet.is_dir():
        raise UserError(f"Cannot draw {sheet}. Give --sheet a file name that ends in .png, .svg or .pdf.")
    settings = load_settings(config, model=model, device=device, **reading)
    ensemble, reader = Ensemble.load(settings.model, settings.device), settings.reader()
    make_writable(sheet.parent)
    with stderr.status("Labelling"):
        ticks = read_ticks(files, reader)
        predictions = judge(ensemble, ticks)
    if late := len(ticks) - len(predictions):
        stderr.print(f"Left out as late, repeated or mistimed: {late:,} of {len(ticks):,} ticks.")
    if all(prediction.tick.label is None for prediction in predictions):
        raise UserError('No tick has a true label. Add one, such as "label": "wedge", or try `squadsense simulate`.')
    scores = Scores.of(predictions)
    if unknown := sorted(set(scores.ticks) - {*ensemble.labels, "none"}):
        stderr.print(f"The model never answers {', '.join(unknown)}. It knows {', '.join(ensemble.labels)}.")

    if as_json:
        _print_json({"model_version": ensemble.version, **scores.summary()})
    else:
        _print_scores(scores, ensemble.labels)
    stderr.print(f"Mistakes drawn in {sheet}: {draw_mistakes(predictions, sheet)}")


@options.reads_input
def ablate(
    files: Annotated[list[Path] | None, typer.Argument(help="Labelled ticks. Each file is one more test set.")] = None,
    steps: Steps = 600,
    sessions: Annotated[int, typer.Option(min=0, help="Sessions of simulated gamepad players to test on.")] = 20,
    device: options.OnDevice = None,
    threads: Threads = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Rebuild the paper's two tables with small networks: augmentations one by one, and ensembles."""
    settings = load_settings(config, device=device, **reading)
    target = start_torch(settings.device, threads)
    from squadsense_models.formations.evaluation.gamepad import gamepad_sessions
    from squadsense_models.formations.training import ablation

    if not sessions and not files:
        raise UserError("There is nothing to test on. Give a file of labelled ticks, or --sessions above 0.")
    tests = {"gamepad": list(gamepad_sessions(sessions, seed))} if sessions else {}
    for file in files or ():
        name = file.name.partition(".")[0]
        tests[str(file) if name in tests else name] = read_ticks([file], settings.reader())
    with progress_bars() as progress:
        rows = list(ablation.ablate(tests, steps=steps, seed=seed, device=target, progress=progress))
    if as_json:
        _print_json({"steps": steps, "seed": seed, "rows": [row._asdict() for row in rows]})
        return
    for title in (ablation.AUGMENTATIONS, ablation.ARCHITECTURES):
        lines = [(r.name, *map(_figure, (*r.recall.values(), r.paper))) for r in rows if r.table == title]
        _print_table([title.capitalize(), *tests, "paper"], lines)
    typer.echo("Mean recall over the five formations. The paper's figure is accuracy on its own, different, test set.")


def print_comparisons(comparisons: Mapping[str, Comparison]) -> None:
    """A row for each label and a column for each test set, and then a warning for each label that has suffered."""
    labels = dict.fromkeys(label for comparison in comparisons.values() for label in comparison.after)
    lines = [(label, *(_change(each, label) for each in comparisons.values())) for label in labels]
    _print_table(["Recall", *comparisons], lines)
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


def _print_scores(scores: Scores, known: Sequence[str]) -> None:
    labels = list(dict.fromkeys([*known, *(label for pair in scores.confusion for label in pair)]))
    lines = [
        (truth, *(str(scores.confusion[truth, held] or "") for held in labels), _figure(scores.recall[truth]))
        for truth in labels
        if truth in scores.recall
    ]
    _print_table(["True \\ held", *labels, "recall"], lines)
    typer.echo(f"Mean recall: {_figure(scores.mean_recall)}")
    typer.echo(f"Changes a minute while a formation is held: {_figure(scores.changes_a_minute)}")
    typer.echo(f"True changes of formation: {len(scores.delays_s):,}, with {scores.missed_changes:,} never reported")
    typer.echo(f"Median seconds to report a change: {_figure(scores.median_delay_s)}")
    typer.echo(f"Calibration error of confidence: {_figure(scores.calibration_error)}")


def _print_table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    columns = (Column(name, justify="right", overflow="fold") for name in headings[1:])
    table = Table(Column(headings[0], overflow="fold"), *columns, box=box.SIMPLE_HEAD, collapse_padding=True)
    for line in lines:
        table.add_row(*line)
    Console(markup=False).print(table)


def _print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def _figure(value: float | None) -> str:
    return "-" if value is None else "never" if math.isinf(value) else f"{value:.3f}"
