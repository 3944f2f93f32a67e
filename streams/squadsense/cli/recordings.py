"""Reading the files named on a command line, in batches, with progress.

When to play each event of a recording.
"""

import gzip
import os
import select
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count, repeat
from pathlib import Path
from typing import IO, TypeVar, cast

from rich.console import Console

from squadsense.errors import UserError
from squadsense.events import Fault, Reader
from squadsense.events.outgoing import RejectedEvent, rejection
from squadsense_models.events.schema import CombatEvent, Event, PositionEvent, TickEvent
from squadsense_models.formations import Tick

BATCH, POSITIONS = 1000, 4000  # it takes several positions to make a tick
PLAIN_PROGRESS_S = 5
REJECTIONS_SHOWN = 5

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

Line = tuple[str, int, Event | Fault]


def read_batches(files: Sequence[Path], reader: Reader) -> Iterator[list[Line]]:
    """Each event with its file and line. A missing file is found before any is read."""
    for file in files:
        if str(file) != "-" and not file.exists():
            raise UserError(f"There is no file {file}. Check the path; `squadsense simulate` writes a sample.")
    return _batches(files, reader)


def opened(out: Path | None) -> AbstractContextManager[IO[bytes]]:
    """For writing: a file, which may be .gz, or standard output."""
    if out is None or str(out) == "-":
        return nullcontext(sys.stdout.buffer)
    return (
        cast(IO[bytes], gzip.GzipFile(out, "wb", compresslevel=3, mtime=0)) if out.suffix == ".gz" else out.open("wb")
    )


def rejected_line(file: str, line: int, fault: Fault) -> RejectedEvent:
    return rejection(fault, {"file": file, "line": line})


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each batch's size. A terminal gets a live line, and a log one now and then."""
    started = told = time.monotonic()
    done = 0

    def advance(events: int) -> None:
        nonlocal done, told
        done, now = done + events, time.monotonic()
        text = f"{doing}: {done:,} events, {done / max(now - started, 1e-3):,.0f} a second"
        if live:
            status.update(text)
        elif now - told >= PLAIN_PROGRESS_S:
            stderr.print(text)
            told = now

    live = stderr.is_terminal and not sys.stdout.isatty()  # a live line would tangle with the events
    status = stderr.status(doing)
    if live:
        status.start()
    try:
        yield advance
    finally:
        status.stop()


def _batches(files: Sequence[Path], reader: Reader) -> Iterator[list[Line]]:
    for file in files:
        name = os.fsencode(file).decode(errors="replace")
        batch: list[Line] = []
        for first, items in reader.runs_in_file(file):
            batch += zip(repeat(name), count(first), items)
            if len(batch) >= (POSITIONS if type(items[-1]) is PositionEvent else BATCH) or (
                name == "-" and _stdin_is_quiet()
            ):
                yield batch
                batch = []
        if batch:
            yield batch


def _stdin_is_quiet() -> bool:
    """A live pipe gets its answers at once, not when a batch has filled."""
    try:
        return not select.select([sys.stdin], [], [], 0)[0]
    except (OSError, ValueError):  # Windows cannot ask this of a pipe
        return False


LONGEST_GAP_S = 60
PACED_BATCH = 500

E = TypeVar("E", bound=Event | Tick)


def timetable(events: Iterable[E], speed: float) -> Iterator[tuple[float, list[E]]]:
    """Batches, each with the seconds from the start at which it is due.

    Each match keeps its own time, from when it first appears, and a jump in it is not waited for. A result goes
    with the ticks around it: the days between two matches are no part of their pace.
    """
    began: dict[str, float] = {}
    due, batch = 0.0, list[E]()
    for event in events:
        next_due = due
        if isinstance(event, Tick | TickEvent | PositionEvent | CombatEvent):
            match_id, offset = event.match_id, event.ts / speed
            if match_id not in began or abs(began[match_id] + offset - due) > LONGEST_GAP_S / speed:
                began[match_id] = due - offset
            next_due = max(due, round(began[match_id] + offset, 3))
        if batch and (next_due > due or len(batch) == PACED_BATCH):
            yield due, batch
            batch = []
        due = next_due
        batch.append(event)
    if batch:
        yield due, batch
