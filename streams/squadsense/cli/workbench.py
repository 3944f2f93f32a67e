"""What the commands on models share: their options, torch, a progress display, and somewhere to write."""

import importlib.util
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress, TaskID

from squadsense.cli.recordings import stderr
from squadsense.errors import UserError
from squadsense_models.nn import choose_device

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
