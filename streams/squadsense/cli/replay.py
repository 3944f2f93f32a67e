"""`squadsense replay`: run files through the models, with no services."""

import sys
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from threadpoolctl import threadpool_limits

from squadsense.cli import options
from squadsense.cli.compile import show_compiling
from squadsense.cli.recordings import LineBatch, Rejections, read_batches, show_progress, stderr, with_overview
from squadsense.events import Fault, Reader
from squadsense.events.fast_json import TickParser
from squadsense.events.outputs import FightEvent, FormationEvent, Outgoing, TacticEvent, rejection, to_json_lines
from squadsense.runtime.pipeline import Pipeline, keep_freed_memory
from squadsense.settings import Settings
from squadsense.stages.base import Counts, Options
from squadsense_models import styles
from squadsense_models.records import MatchResult

if TYPE_CHECKING:
    from squadsense.stages.styles import StyleStage

UNPLACED_COMBAT = (
    "warning: Most combat events name no unit that is in play at their time, so tactics miss them. Their attacker and "
    "victim must be the ids of units whose ticks have a team, and they must be on the ticks' clock. "
    "Name other fields with --column attacker=NAME, victim=NAME or team=NAME."
)


@options.with_settings(*options.MODELS, "archive", *options.INPUT)
def replay(
    files: options.Files,
    every_tick: Annotated[
        bool, typer.Option("--every-tick", help="Print each tick's label, not only the changes.")
    ] = False,
    warm_start: Annotated[
        Path | None, typer.Option(help="Begin from the styles of `styles fit --save` or `state export`.")
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Run files through the models and print the events as JSON Lines. Needs no Kafka or Redis."""
    keep_freed_memory()
    reader = settings.reader()
    batches = with_overview(read_batches(files, reader, TickParser(settings.limits).parse), reader)
    warm_styles = styles.StyleModel.load(warm_start, settings.styles) if warm_start else None
    pipeline, summary = Pipeline(settings, Options(every_tick, styles=warm_styles)), Summary()

    def write(batch: LineBatch, outputs: Iterable[tuple[int, Outgoing | Fault]]) -> None:
        sys.stdout.buffer.write(to_json_lines([summary.record(batch, n, output) for n, output in outputs]))
        sys.stdout.buffer.flush()

    batch = LineBatch([])
    with (
        show_progress("Replaying") as advance,
        show_compiling(with_tactics=settings.tactics != "off"),
        threadpool_limits(1),
    ):
        for batch in batches:
            write(batch, pipeline.run(batch.events, batch.ticks))
            advance(len(batch))
        write(batch, [(-1, output) for output in pipeline.finish()])

    stderr.print(summary.describe(pipeline, reader))
    if pipeline.counts["skipped", "unplaced_combat"] > pipeline.counts["in", "combat"] / 2:
        stderr.print(UNPLACED_COMBAT)
    if known := sorted({match_id for sink in pipeline.sinks for match_id in sink.skipped_matches}):
        stderr.print(
            f"warning: --archive has {len(known):,} of these matches already, such as {known[0]}, and keeps its own."
        )
    if summary.rejections.count and not any(summary.count_usable(pipeline.counts)):
        raise typer.Exit(1)


class Summary:
    """Counts the outputs, for the summary that is printed at the end."""

    def __init__(self) -> None:
        self.rejections = Rejections()
        self._started = time.monotonic()
        self._rejected_results = 0
        self._labels, self._tactics, self._fights = Counter[str](), Counter[str](), Counter[str]()

    def record(self, batch: LineBatch, index: int, output: Outgoing | Fault) -> Outgoing:
        """Count an output of one of a batch's lines, and return what to print for it."""
        if isinstance(output, FormationEvent):
            self._labels[output.label] += 1
        if isinstance(output, TacticEvent) and output.label != "none":
            self._tactics[" ".join(filter(None, (output.label, output.phase)))] += 1
        if isinstance(output, FightEvent):
            self._fights[output.phase] += 1
        if not isinstance(output, Fault):
            return output
        self._rejected_results += isinstance(batch.events[index], MatchResult)
        event = rejection(output, batch.sources[index])
        self.rejections.add(f"  {batch.locate(index)}: {event.reason}")
        return event

    def count_usable(self, counts: Counts) -> tuple[int, int]:
        """Return how many results and ticks could be used."""
        return counts["in", "result"] - self._rejected_results, counts["in", "tick"]

    def describe(self, pipeline: Pipeline, reader: Reader) -> str:
        counts = pipeline.counts
        (results, ticks), seconds = self.count_usable(counts), time.monotonic() - self._started
        lines = [f"Read {results:,} results and {ticks:,} ticks in {seconds:.1f} s."]
        if results:
            model = cast("StyleStage", pipeline.stages["styles"]).model
            uncounted, repeated = counts["skipped", "uncounted"], counts["skipped", "repeat"]
            lines.append(
                f"Results: {results - uncounted - repeated:,} counted, {uncounted:,} too short or too low "
                f"to count, {repeated:,} repeated. Styles of {len(model.players):,} players:"
            )
            lines += [f"{style.size:>9,}  {style.name}" for style in model.styles()] or ["  too few results to tell"]
        if positions := counts["in", "position"]:
            lines.append(f"Positions assembled into those ticks: {positions:,}.")
        if combat := counts["in", "combat"]:
            lines.append(f"Combat events: {combat:,}.")
        if ticks:
            lines.append(f"Formation events of {counts['squads', 'begun']:,} squads:")
            lines += [f"{count:>9,}  {label}" for label, count in self._labels.most_common()]
        if self._tactics:
            lines += ["Tactics:", *(f"{count:>9,}  {label}" for label, count in self._tactics.most_common())]
        if self._fights:
            said, came_true = self._fights["likely"], counts["forecasts", "came_true"]
            lines.append(f"Fights: {self._fights['ended']:,}. Forecasts: {said:,}, of which {came_true:,} came true.")
        ignored = {
            "Ticks ignored as late or repeated": counts["skipped", "late"],
            "Ticks of spectators": counts["skipped", "spectator"],
            "Squads begun afresh by a jump in ts, which must be in seconds": counts["squads", "restarted"],
            "Ticks whose order is ignored, as none of the model's formations": counts["skipped", "unknown_order"],
            "Units past the limit of tactics, summed over the seconds": counts["skipped", "excess_units"],
            "Combat events past the limit of tactics for one second": counts["skipped", "excess_fire"],
            "Units left out for want of a position": reader.omitted.units,
            "Unusable values ignored in optional fields, such as yaw": reader.omitted.values,
        }
        lines += [f"{what}: {count:,}." for what, count in ignored.items() if count]
        if rejected := self.rejections.count:
            reasons = self.rejections.first
            lines += [f"Rejected: {rejected:,}{', first these:' if rejected > len(reasons) else ''}", *reasons]
        return "\n".join(lines)
