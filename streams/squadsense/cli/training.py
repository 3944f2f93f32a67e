"""What the commands on models share: their options, torch, a progress display, and somewhere to write.

Recorded play for training and evaluation: from files, or the stretches of an archive that someone has marked.

Models' scores, as tables that fit a terminal.
"""

import importlib.util
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Column, Table

from squadsense.cli.recordings import REJECTIONS_SHOWN, read_batches, stderr
from squadsense.errors import UserError
from squadsense.events import Fault
from squadsense.settings import Settings
from squadsense.stages.grouping import Grouper
from squadsense_models.events.assembler import Assembler
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent, as_combat, as_tick
from squadsense_models.formations import Tick
from squadsense_models.formations.evaluate import Comparison, Scores
from squadsense_models.nn import choose_device
from squadsense_models.tactics.window import WINDOW_S, Combat

CHECKPOINT_FILE = "checkpoint.pt"

Out = Annotated[Path, typer.Option(help="The folder to write the model to.")]
Test = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Labelled ticks to score before and after, and not learn from. Repeat for more."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Carry on from the checkpoint in --out.")]
Sheet = Annotated[Path, typer.Option(help="Where to draw the mistakes: a PNG, SVG or PDF.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads for torch.", show_default="every core")]
Seed = Annotated[int, typer.Option(min=0, max=2**32, help="The same seed gives the same result on one machine.")]
Steps = Annotated[int, typer.Option(min=1, help="Batches to train on.")]


def start_torch(device: str, threads: int | None) -> str:
    """Check that training can run, and return cpu or cuda."""
    missing = [name for name in ("torch", "timm", "onnx", "onnxscript") if importlib.util.find_spec(name) is None]
    if missing:
        raise UserError(
            f"Training needs {', '.join(missing)}. Install the `torch` extra: pip install 'squadsense[torch]'"
        )
    import torch

    if threads:
        torch.set_num_threads(threads)
    return choose_device(device)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage on a terminal. In a log, a line at each tenth."""
    tasks: dict[str, TaskID] = {}
    tenths: dict[str, int] = {}

    def report(stage: str, done: int, total: int) -> None:
        if stderr.is_terminal:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done)
        elif 10 * done // total > tenths.get(stage, 0):
            tenths[stage] = 10 * done // total
            stderr.print(f"{stage}: {done:,} of {total:,}")

    with Progress(console=stderr, disable=not stderr.is_terminal, transient=True) as bars:
        yield report


def sources_of(files: Sequence[str] | None, archive: str | None) -> list[str]:
    if not (files or archive):
        raise typer.BadParameter("Give a file of ticks, or an archive that has marks.", param_hint="FILE")
    return [*(files or ()), *filter(None, [archive])]


def check_sheet(sheet: Path) -> None:
    if sheet.suffix.lower() not in (".png", ".svg", ".pdf") or sheet.is_dir():
        raise UserError(f"Cannot draw {sheet}. Give --sheet a file name that ends in .png, .svg or .pdf.")
    make_writable(sheet.parent)


@contextmanager
def checkpoint_in(out: Path, resume: bool) -> Iterator[Path]:
    """It is deleted once the work is done."""
    checkpoint = out / CHECKPOINT_FILE
    if resume and not checkpoint.is_file():
        raise UserError(f"There is no {checkpoint} to resume from. Leave out --resume to start over.")
    make_writable(out)
    yield checkpoint
    checkpoint.unlink(missing_ok=True)


def make_writable(folder: Path) -> None:
    """Find out now, and not after the work is done, that its result cannot be kept."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error


Kind = Literal["formation", "tactic"]
Play = list[Tick | Combat]

LEAD_S = {"formation": 15, "tactic": WINDOW_S + 10}
"""How much of what came before a mark the model needs to see."""


def is_archive(source: str) -> bool:
    return "://" in source or Path(source).is_dir()


def read_play(sources: Sequence[str], settings: Settings, kind: Kind) -> Play:
    """There must be some ticks."""
    play = Play()
    for number, source in enumerate(sources, start=1):
        own = (
            _marked(source, settings, kind)
            if is_archive(source)
            else _as_labelled(_in_file(source, settings), settings)
        )
        # Two recordings may well use the same ids and times.
        play += (_renamed(event, f"{number}:") for event in own) if len(sources) > 1 else own
    if not any(isinstance(event, Tick) for event in play):
        raise UserError(f"There are no ticks in {', '.join(sources)}. A tick is an event with `units`.")
    return play


def read_ticks(sources: Sequence[str], settings: Settings) -> list[Tick]:
    return [event for event in read_play(sources, settings, "formation") if isinstance(event, Tick)]


def _in_file(file: str, settings: Settings) -> Iterator[object]:
    faults = 0
    for name, line, item in (line for batch in read_batches([Path(file)], settings.reader()) for line in batch):
        if isinstance(item, Fault) and (faults := faults + 1) <= REJECTIONS_SHOWN:
            stderr.print(f"warning: {name}, line {line}: {item.reason}")
        yield item
    if faults:
        stderr.print(f"warning: Events skipped because they could not be read: {faults:,}")


def _as_labelled(events: Iterable[object], settings: Settings) -> Iterator[Tick | Combat]:
    """With positions assembled and groups found, as the formations stage has them."""
    assembler, grouper = Assembler(settings.limits), Grouper(settings.limits)

    def grouped(ticks: Iterable[object]) -> Iterator[object]:
        for tick in ticks:
            is_team = isinstance(tick, TickEvent) and tick.squad_id is None
            yield from grouper.add(tick, 0, Counter()) if is_team else [tick]  # type: ignore[arg-type]

    def each() -> Iterator[object]:
        for event in events:
            yield from grouped([assembler.add(event) if isinstance(event, PositionEvent) else event])
            if isinstance(event, EndEvent):
                yield from (*grouped(assembler.end(event)), *grouper.end(event))
        yield from (*grouped(assembler.finish()), *grouper.finish())

    for event in each():
        if isinstance(event, TickEvent | CombatEvent):
            yield as_tick(event) if isinstance(event, TickEvent) else as_combat(event)


def _marked(location: str, settings: Settings, kind: Kind) -> Iterator[Tick | Combat]:
    from squadsense.archive.reader import ArchivedMatch, read_marks
    from squadsense.archive.storage import Archive, NotArchived

    folder, marks = Archive(location), defaultdict(list)
    for mark in (mark for mark in read_marks(folder) if mark["kind"] == kind):
        marks[mark["match_id"]].append(mark)
    if not marks:
        raise UserError(f"The archive {folder.name} has no marked {kind}. Mark some in the dashboard's Matches view.")
    for match_id, own in marks.items():
        try:
            events = _as_labelled(ArchivedMatch(folder, match_id).events(), settings)
        except NotArchived:
            stderr.print(f"warning: The marked match {match_id} has passed archive_days, and is gone.")
        else:
            yield from (event for event in events if _apply(own, event, kind))


def _apply(marks: Sequence[dict[str, Any]], event: Tick | Combat, kind: Kind) -> bool:
    """Give a tick the label of its latest mark. Returns whether the event is needed at all."""
    needed = False
    for mark in marks:
        if event.round in (None, mark["round"]) and mark["start_ts"] - LEAD_S[kind] <= event.ts <= mark["end_ts"]:
            is_own = isinstance(event, Tick) and event.squad[1:] == (mark["team"], mark["squad_id"])
            needed |= is_own or kind == "tactic"
            if is_own and event.ts >= mark["start_ts"]:
                setattr(event, "label" if kind == "formation" else "tactic", mark["label"])
    return needed


def _renamed(event: Tick | Combat, prefix: str) -> Tick | Combat:
    if isinstance(event, Combat):
        return event._replace(match_id=prefix + event.match_id)
    event.squad = event.squad._replace(match_id=prefix + event.squad.match_id)
    return event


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
