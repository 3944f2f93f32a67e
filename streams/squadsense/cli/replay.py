"""`squadsense replay`."""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from threadpoolctl import threadpool_limits

from squadsense.cli import options
from squadsense.cli.recordings import REJECTIONS_SHOWN, Line, progress, read_batches, rejected_line, stderr
from squadsense.events import Fault
from squadsense.events.outgoing import FormationEvent, Outgoing, RejectedEvent, to_json_lines
from squadsense.settings import load_settings
from squadsense.steps.both import BothSteps
from squadsense.steps.styles import Outcome
from squadsense_models.formations import Tick
from squadsense_models.styles import Skip, StyleModel


def replay(
    files: options.Files,
    every_tick: Annotated[
        bool, typer.Option("--every-tick", help="Print each tick's label, not only the changes.")
    ] = False,
    warm_start: Annotated[
        Path | None, typer.Option(help="Begin from the styles of `styles fit --save` or `state export`.")
    ] = None,
    profile: options.EngineProfile = None,
    column: options.Columns = None,
    model: options.Model = None,
    device: options.OnDevice = None,
    config: options.Config = None,
) -> None:
    """Run files through both models and print the events as JSON Lines. Needs no Kafka or Redis."""
    settings = load_settings(config, profile=profile, model=model, device=device)
    reader = options.reader_for(settings, column)
    batches = read_batches(files, reader)
    styles = StyleModel.load(warm_start, settings.styles) if warm_start else None
    steps, summary = BothSteps(settings, styles, every_tick=every_tick), Summary()

    with progress("Replaying") as advance, threadpool_limits(1):
        for batch in batches:
            outcomes = steps.run([item for _, _, item in batch])
            events = [event for pair in zip(batch, outcomes, strict=True) for event in summary.events_of(*pair)]
            sys.stdout.buffer.write(to_json_lines(events))
            sys.stdout.buffer.flush()
            advance(len(batch))

    stderr.print(summary.text(steps, reader.units_dropped))
    if summary.rejected and not (summary.ticks or summary.results):
        raise typer.Exit(1)


class Summary:
    def __init__(self) -> None:
        self.ticks = self.results = self.rejected = 0
        self._started = time.monotonic()
        self._skips: Counter[Skip] = Counter()
        self._labels: Counter[str] = Counter()
        self._rejections: list[RejectedEvent] = []

    def events_of(self, line: Line, outcome: Outcome) -> list[Outgoing]:
        """Count one line's outcome, and return what to print for it."""
        file, number, item = line
        if isinstance(outcome, Fault):
            self.rejected += 1
            event = rejected_line(file, number, outcome)
            if self.rejected <= REJECTIONS_SHOWN:
                self._rejections.append(event)
            return [event]
        if isinstance(item, Tick):
            self.ticks += 1
        else:
            self.results += 1
        if isinstance(outcome, Skip):
            self._skips[outcome] += 1
            return []
        if outcome and isinstance(outcome[0], FormationEvent):
            self._labels[outcome[0].label] += 1
        return outcome

    def text(self, steps: BothSteps, units_dropped: int) -> str:
        seconds = time.monotonic() - self._started
        lines = [f"Read {self.results:,} results and {self.ticks:,} ticks in {seconds:.1f} s."]
        if self.results:
            model, skips = steps.styles.model, self._skips
            lines.append(
                f"Results: {self.results - skips.total():,} counted, {skips[Skip.UNCOUNTED]:,} too short or too low "
                f"to count, {skips[Skip.REPEAT]:,} repeated. Styles of {len(model.players):,} players:"
            )
            lines += [f"{style.size:>9,}  {style.name}" for style in model.styles()] or ["  too few results to tell"]
        if self.ticks:
            lines.append(f"Formation events of {len(steps.formations.squads):,} squads:")
            lines += [f"{count:>9,}  {label}" for label, count in self._labels.most_common()]
        if late := steps.formations.late:
            lines.append(f"Ticks ignored as late or repeated: {late:,}.")
        if restarts := steps.formations.restarts:
            lines.append(f"Squads begun afresh by a jump of over a minute in ts: {restarts:,}.")
        if units_dropped:
            lines.append(f"Units left out for want of a position: {units_dropped:,}.")
        if self.rejected:
            lines.append(
                f"Rejected: {self.rejected:,}" + (", first these:" if self.rejected > REJECTIONS_SHOWN else "")
            )
            lines += [f"  {e.source['file']}, line {e.source['line']}: {e.reason}" for e in self._rejections]
        return "\n".join(lines)
