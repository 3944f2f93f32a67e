"""The commands' input and output: files read in batches, events paced as they were played, and the terminal."""

import gzip
import os
import select
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, count
from pathlib import Path
from typing import IO, TypeVar, cast

from rich.console import Console

from squadsense.errors import UserError
from squadsense.events import Fault, Reader
from squadsense_models.events.files import STANDARD_INPUT
from squadsense_models.events.sanity_checks import InputSample
from squadsense_models.events.schema import CombatEvent, Event, SquadEvent, unpack_tick
from squadsense_models.events.sources import ParseTicks, Run, Source
from squadsense_models.records import MatchResult
from squadsense_models.ticks import Tick, TickBatch

BATCH_SIZE = 4000
PACED_BATCH_SIZE = 500
LONGEST_PAUSE_S = 60
LOG_PROGRESS_EVERY_S = 5
REJECTIONS_SHOWN = 5
OVERVIEW_EVENTS, NAMES_SHOWN = 2000, 12
KIND_NAMES = {"matchresult": "result", "fault": "rejection"}

E = TypeVar("E", bound=Event | Tick)

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class LineBatch:
    """What was read from some lines of the files. Each None among the `events` stands for the next of `ticks`."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.events = list(chain.from_iterable(run.events for run in runs))
        self.ticks, self._runs = TickBatch.concatenate([run.ticks for run in runs]), runs

    def __len__(self) -> int:
        return len(self.events)

    @cached_property
    def sources(self) -> list[dict[str, str | int]]:
        """The file and line of each event."""
        names = {run.file: os.fsencode(run.file).decode(errors="replace") for run in self._runs} | {STANDARD_INPUT: "-"}
        return [{"file": names[run.file], "line": line} for run in self._runs for line in run.lines]

    def locate(self, index: int) -> str:
        return "{file}, line {line}".format_map(self.sources[index])


@dataclass
class Rejections:
    """Counts the events that could not be used, and keeps the `first` few reasons. With a `prefix`, it prints those."""

    prefix: str | None = None
    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, reason: str) -> None:
        self.count += 1
        if self.count <= REJECTIONS_SHOWN:
            self.first.append(reason)
            if self.prefix is not None:
                stderr.print(self.prefix + reason)

    def drop_faults(self, batch: LineBatch) -> Iterator[Event]:
        """Yield a batch's usable events, and count the rest."""
        for index, item in enumerate(batch.events):
            if isinstance(item, Fault):
                self.add(f"{batch.locate(index)}: {item.reason}")
            elif item is not None:
                yield item


def read_batches(
    files: Sequence[Path | Source], reader: Reader, parse_ticks: ParseTicks | None = None
) -> Iterator[LineBatch]:
    """Return the files' events in batches. A missing file is refused before any is read."""
    for file in files:
        if isinstance(file, Path) and str(file) != "-" and not file.exists():
            raise UserError(f"There is no file {file}. Check the path; `squadsense simulate` writes a sample.")
    return _gather(reader.runs_in(files, parse_ticks))


def _gather(runs: Iterable[Run]) -> Iterator[LineBatch]:
    held, size = list[Run](), 0
    for run in runs:
        held.append(run)
        size += len(run.events)
        if size >= BATCH_SIZE or (run.file == STANDARD_INPUT and _stdin_is_idle()):  # a live pipe is answered at once
            yield LineBatch(held)
            held, size = [], 0
    if size:
        yield LineBatch(held)


def with_overview(batches: Iterable[LineBatch], reader: Reader) -> Iterator[LineBatch]:
    """Pass the batches on, and say what their first events were taken to mean, so that a misreading shows."""
    opening: list[Event | Fault] = []
    for batch in (rest := iter(batches)):
        ticks = map(partial(unpack_tick, batch.ticks), count())
        opening += [event or next(ticks) for event in batch.events[:OVERVIEW_EVENTS]]
        if len(opening) >= OVERVIEW_EVENTS / 10 or batch.sources[-1]["file"] != "-":  # a live pipe is not kept waiting
            rest = chain([batch], rest)
            break
        yield batch
    if opening:
        stderr.print(describe_input(opening, reader.omitted.fields))
    yield from rest


def describe_input(events: Sequence[Event | Fault], ignored: Iterable[str]) -> str:
    moves = [event for event in events if isinstance(event, SquadEvent)]
    results = [event for event in events if isinstance(event, MatchResult)]
    kinds = Counter(getattr(event, "kind", type(event).__name__.removesuffix("Event").lower()) for event in events)
    (sample := InputSample()).add(moves)
    rate, speed, spacing = sample.motion()
    lines: dict[str, Iterable[str | None]] = {
        "Events": [f"{n:,} {KIND_NAMES.get(kind, kind)}{'s' * (n > 1)}" for kind, n in kinds.items()],
        "Teams": [move.team for move in moves],
        "Squads": ["/".join(filter(None, (move.team, move.squad_id or "(groups to be found)"))) for move in moves],
        "Tick rate": [f"{rate:.3g} a second"] * bool(rate),
        "Usual speed": [f"{speed:,.1f} m/s"] * bool(rate),
        "Usual spacing": [f"{spacing:,.1f} m"] * bool(spacing),
        "Modes and maps": [name for result in results for name in (result.mode, result.map)],
        "Roles": [role for result in results for role in result.roles],
        "Extras of results": [name for result in results for name in result.extras],
        "Fields ignored": sorted(ignored),
    }
    text = f"Understood from the first {len(events):,} events:"
    for title, values in lines.items():
        if names := list(filter(None, dict.fromkeys(values))):
            more = f" and {len(names) - NAMES_SHOWN:,} more" * (len(names) > NAMES_SHOWN)
            text += f"\n  {title}: {', '.join(names[:NAMES_SHOWN])}{more}"
    return text


def _stdin_is_idle() -> bool:
    try:
        return not select.select([sys.stdin], [], [], 0)[0]
    except (OSError, ValueError):  # Windows cannot ask this of a pipe
        return False


def pace_events(events: Iterable[E], speed: float) -> Iterator[tuple[float, list[E]]]:
    """Yield batches of events, each with the time at which it is due, in seconds from the start.

    Each match has its own clock, which starts when the match first appears. A long jump in it is not waited for. A
    result is due with the ticks around it, since results may be days apart.
    """
    began: dict[str, float] = {}
    due, batch = 0.0, list[E]()
    for event in events:
        next_due = due
        if isinstance(event, Tick | SquadEvent | CombatEvent):
            match_id, offset = event.match_id, event.ts / speed
            if match_id not in began or abs(began[match_id] + offset - due) > LONGEST_PAUSE_S / speed:
                began[match_id] = due - offset
            next_due = max(due, round(began[match_id] + offset, 3))
        if batch and (next_due > due or len(batch) == PACED_BATCH_SIZE):
            yield due, batch
            batch = []
        due = next_due
        batch.append(event)
    if batch:
        yield due, batch


def open_output(out: Path | None) -> AbstractContextManager[IO[bytes]]:
    """Open a file for writing, with gzip if its name ends in .gz. None or a dash is standard output."""
    if out is None or str(out) == "-":
        return nullcontext(sys.stdout.buffer)
    if out.suffix == ".gz":
        return cast(IO[bytes], gzip.GzipFile(out, "wb", compresslevel=3, mtime=0))
    return out.open("wb")


@contextmanager
def show_progress(title: str, *, beside_events: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each batch's size. A terminal gets a live line, and a log a line now and then."""
    is_live = stderr.is_terminal and not (beside_events and sys.stdout.isatty())  # a live line would tangle with them
    started = logged = time.monotonic()
    done = 0

    def advance(events: int) -> None:
        nonlocal done, logged
        done, now = done + events, time.monotonic()
        text = f"{title}: {done:,} events, {done / max(now - started, 1e-3):,.0f} a second"
        if status:
            status.update(text)
        elif now - logged >= LOG_PROGRESS_EVERY_S:
            stderr.print(text)
            logged = now

    with stderr.status(title) if is_live else nullcontext() as status:
        yield advance
