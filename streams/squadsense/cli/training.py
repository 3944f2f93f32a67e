"""What the `formations` and `tactics` commands share: getting ready to train, labelled recordings, and scores.

A labelled recording is a file, or the stretches of an archive that someone has marked.
"""

import importlib.util
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Column, Table

from squadsense.cli.recordings import Rejections, read_batches, stderr
from squadsense.errors import UserError
from squadsense.settings import Settings
from squadsense.stages.grouping import Grouper
from squadsense_models.events.assembler import Assembler
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent, as_combat, as_tick
from squadsense_models.formations import Tick
from squadsense_models.formations.evaluate import Comparison, Scores
from squadsense_models.nn import choose_device
from squadsense_models.records import Combat
from squadsense_models.tactics.window import WINDOW_S

Kind = Literal["formation", "tactic", "order"]
Recording = list[Tick | Combat]

CONTEXT_S = {"formation": 15, "tactic": WINDOW_S + 10}
"""How much of the play before a mark each model needs to see."""

LATEST_MATCHES = 100
"""How many of an archive's matches are read for their orders."""

RECALL_DROP, POOR_RECALL = 0.05, 0.8
"""A fall in recall, and a new label's recall, that are worth a warning."""


def start_torch(device: str, threads: int | None) -> str:
    """Check that training can run, and return "cpu" or "cuda". Import training code only after this."""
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
    """Yield a function that takes a step's name, the work done and the total. A log gets a line at each tenth."""
    tasks: dict[str, TaskID] = {}
    tenths: dict[str, int] = {}

    def report(step: str, done: int, total: int) -> None:
        if stderr.is_terminal:
            if step not in tasks:
                tasks[step] = bars.add_task(step, total=total)
            bars.update(tasks[step], completed=done)
        elif 10 * done // total > tenths.get(step, 0):
            tenths[step] = 10 * done // total
            stderr.print(f"{step}: {done:,} of {total:,}")

    with Progress(console=stderr, disable=not stderr.is_terminal, transient=True) as bars:
        yield report


@contextmanager
def checkpoint_in(out: Path, resume: bool) -> Iterator[Path]:
    """Yield the path of the checkpoint in a model's folder, and delete it once the work is done."""
    checkpoint = out / "checkpoint.pt"
    if resume and not checkpoint.is_file():
        raise UserError(f"There is no {checkpoint} to resume from. Leave out --resume to start over.")
    make_writable(out)
    yield checkpoint
    checkpoint.unlink(missing_ok=True)


def make_writable(folder: Path) -> None:
    """Make a folder and try writing in it, so that a bad one is refused before the long work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error


def check_sheet(sheet: Path) -> None:
    if sheet.suffix.lower() not in (".png", ".svg", ".pdf") or sheet.is_dir():
        raise UserError(f"Cannot draw {sheet}. Give --sheet a file name that ends in .png, .svg or .pdf.")
    make_writable(sheet.parent)


def list_sources(files: Sequence[str] | None, archive: str | None) -> list[str]:
    if not (files or archive):
        raise typer.BadParameter("Give a file of ticks, or an archive that has marks.", param_hint="FILE")
    return [*(files or ()), *filter(None, [archive])]


def _is_archive(source: str) -> bool:
    return "://" in source or Path(source, "archive.json").exists()


def read_recording(sources: Sequence[str], settings: Settings, kind: Kind) -> Recording:
    """Read the ticks and combat of files and archives. An archive gives its marks of `kind`, or else its orders."""
    recording = Recording()
    for number, source in enumerate(sources, start=1):
        is_marked = _is_archive(source) and kind != "order"
        events = _read_marked(source, settings, kind) if is_marked else chain.from_iterable(read_play(source, settings))
        # Two recordings may well use the same ids and times.
        recording += (_prefix_match_id(event, f"{number}:") for event in events) if len(sources) > 1 else events
    if not any(isinstance(event, Tick) for event in recording):
        raise UserError(f"There are no ticks in {', '.join(sources)}. A tick is an event with `units`.")
    return recording


def read_ticks(sources: Sequence[str], settings: Settings, kind: Kind = "formation") -> list[Tick]:
    ticks = [event for event in read_recording(sources, settings, kind) if isinstance(event, Tick)]
    for tick in (tick for tick in ticks if tick.round is not None):  # a new round starts a squad afresh
        tick.squad = tick.squad._replace(squad_id=f"{tick.squad.squad_id} in round {tick.round}")
    return ticks


def read_play(source: str, settings: Settings, matches: int = LATEST_MATCHES) -> Iterator[Iterator[Tick | Combat]]:
    """Yield the ticks and combat of a file, or of each of an archive's latest `matches`."""
    if _is_archive(source):
        from squadsense.archive.reader import ArchivedMatch, list_matches  # Arrow is slow to load
        from squadsense.archive.storage import Archive

        for match in list_matches(archive := Archive(source), matches):
            yield _assemble_squads(ArchivedMatch(archive, match["match_id"]).events(), settings)
        return
    rejections, batches = Rejections(prefix="warning: "), read_batches([Path(source)], settings.reader())
    yield _assemble_squads(chain.from_iterable(map(rejections.drop_faults, batches)), settings)
    if rejections.count:
        stderr.print(f"warning: Events skipped because they could not be read: {rejections.count:,}")


def _assemble_squads(events: Iterable[object], settings: Settings) -> Iterator[Tick | Combat]:
    """Assemble positions into ticks, and split teams into groups, as the formations stage does."""
    assembler, grouper = Assembler(settings.limits), Grouper(settings.limits)

    def assembled() -> Iterator[object]:
        for event in events:
            if isinstance(event, EndEvent):
                yield from assembler.end(event)
            yield from assembler.add(event) if isinstance(event, PositionEvent | CombatEvent) else [event]
        yield from assembler.finish()

    def grouped() -> Iterator[object]:
        for event in assembled():
            if isinstance(event, TickEvent) and event.squad_id is None:
                yield from grouper.add(event, 0, Counter())
            else:
                yield from grouper.end(event) if isinstance(event, EndEvent) else [event]
        yield from grouper.finish()

    for event in grouped():
        if isinstance(event, TickEvent | CombatEvent):
            yield as_tick(event) if isinstance(event, TickEvent) else as_combat(event)


def _read_marked(location: str, settings: Settings, kind: Kind) -> Iterator[Tick | Combat]:
    from squadsense.archive.reader import ArchivedMatch, read_marks  # Arrow is slow to load
    from squadsense.archive.storage import Archive, NotArchived

    archive, marks_by_match = Archive(location), defaultdict(list)
    for mark in (mark for mark in read_marks(archive) if mark["kind"] == kind):
        marks_by_match[mark["match_id"]].append(mark)
    if not marks_by_match:
        raise UserError(f"The archive {archive.name} has no marked {kind}. Mark some in the dashboard's Matches view.")
    for match_id, marks in marks_by_match.items():
        try:
            events = _assemble_squads(ArchivedMatch(archive, match_id).events(), settings)
        except NotArchived:
            stderr.print(f"warning: The marked match {match_id} has passed archive_days, and is gone.")
        else:
            yield from (event for event in events if _apply_marks(marks, event, kind))


def _apply_marks(marks: Sequence[dict[str, Any]], event: Tick | Combat, kind: Kind) -> bool:
    """Give a tick the label of its latest mark, and return whether any mark needs the event."""
    is_needed = False
    for mark in marks:
        if event.round in (None, mark["round"]) and mark["start_ts"] - CONTEXT_S[kind] <= event.ts <= mark["end_ts"]:
            is_marked_squad = isinstance(event, Tick) and event.squad[1:] == (mark["team"], mark["squad_id"])
            is_needed |= is_marked_squad or kind == "tactic"
            if is_marked_squad and event.ts >= mark["start_ts"]:
                setattr(event, "label" if kind == "formation" else "tactic", mark["label"])
    return is_needed


def _prefix_match_id(event: Tick | Combat, prefix: str) -> Tick | Combat:
    if isinstance(event, Combat):
        return event._replace(match_id=prefix + event.match_id)
    event.squad = event.squad._replace(match_id=prefix + event.squad.match_id)
    return event


def print_comparisons(comparisons: Mapping[str, Comparison]) -> None:
    """Print each label's recall before and after on each test set, and warn of those that fell or stayed low."""
    labels = dict.fromkeys(label for comparison in comparisons.values() for label in comparison.after)
    lines = [(label, *(_format_change(label, *each) for each in comparisons.values())) for label in labels]
    print_table(["Recall", *comparisons], lines)
    for name, (before, after) in comparisons.items():
        for label, recall in after.items():
            if before.get(label, 0) - recall >= RECALL_DROP:
                stderr.print(f"warning: {label} fell from {before[label]:.2f} to {recall:.2f} ({name}).")
            elif label not in before and recall < POOR_RECALL:
                stderr.print(f"warning: {label} reached only {recall:.2f} ({name}). Raise --steps.")


def _format_change(label: str, before: Mapping[str, float], after: Mapping[str, float]) -> str:
    was = f"{before[label]:.2f}" if label in before else "new"
    return f"{was} -> {after[label]:.2f}" if label in after else "-"


def print_recall(scores: Scores, known: Sequence[str], shipped: Scores | None = None) -> None:
    """Print each true label's recall and what else it was held as, in 80 columns however many labels there are."""
    ticks, recalls = scores.ticks, [each.recall for each in (shipped, scores) if each]

    def line(label: str) -> list[str]:
        mistakes = [f"{held}\N{NO-BREAK SPACE}{share:.0%}" for held, share in scores.mistakes(label) if share > 0.005]
        return [label, f"{ticks[label]:,}", ", ".join(mistakes), *(format_score(recall[label]) for recall in recalls)]

    lines = [line(label) for label in dict.fromkeys([*known, *ticks]) if label in ticks]
    print_table(["True label", "Ticks", "Confused with", *["Shipped"] * bool(shipped), "Recall"], lines)
    beside = f" (the shipped model: {format_score(shipped.mean_recall)})" if shipped else ""
    typer.echo(f"Mean recall: {format_score(scores.mean_recall)}{beside}")


def print_scores(scores: Scores, known: Sequence[str], subject: str) -> None:
    print_recall(scores, known)
    missed = scores.delays_s.count(math.inf)
    typer.echo(f"Changes a minute while a {subject} is held: {format_score(scores.changes_a_minute)}")
    typer.echo(f"True changes of {subject}: {len(scores.delays_s):,}, with {missed:,} never reported")
    typer.echo(f"Median seconds to report a change: {format_score(scores.median_delay_s)}")
    typer.echo(f"Calibration error of confidence: {format_score(scores.calibration_error)}")


def print_table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    columns = (Column(name, justify="right", overflow="fold") for name in headings[1:])
    table = Table(Column(headings[0], overflow="fold"), *columns, box=box.SIMPLE_HEAD, collapse_padding=True)
    for line in lines:
        table.add_row(*line)
    Console(markup=False, emoji=False, width=80).print(table)


def print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def format_score(value: float | None) -> str:
    return "-" if value is None else "never" if math.isinf(value) else f"{value:.3f}"
