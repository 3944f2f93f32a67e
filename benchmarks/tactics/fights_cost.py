"""What fights add to the cost of a tick with tactics on, in real battles.

python -m benchmarks.tactics.fights_cost --data FOLDER
"""

import gc
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import typer

from benchmarks.publishing import publish
from squadsense.cli.recordings import read_batches
from squadsense.events.fast_json import TickParser
from squadsense.runtime.pipeline import Pipeline
from squadsense.service import COLLECT_AFTER
from squadsense.settings import load_settings
from squadsense_models.fights import forecast
from squadsense_models.fights.tracker import FightTracker

RECORDINGS = "arma-battles", "pr-squads", "0ad-battle"


def without_fights() -> ExitStack:
    """Leave out the forecasts, and every fight's hits and kills. Who is in which squad stays, as tactics need it."""
    patches = ExitStack()
    patches.enter_context(patch.object(forecast, "EVERY_S", float("nan")))  # so none is ever due
    patches.enter_context(patch.object(FightTracker, "add_blow", lambda *_: True))
    return patches


def measure(file: Path) -> dict[str, float]:
    """Give each batch to both pipelines, which take turns to go first. Reading the file counts for neither."""
    settings, cpu_s, ticks = load_settings(tactics="on", device="cpu"), defaultdict[str, float](float), 0
    turns = [("with", Pipeline(settings), ExitStack), ("without", Pipeline(settings), without_fights)]
    for _, pipeline, _ in turns:
        pipeline.stages["formations"].warm_up()
    gc.freeze()
    for batch in read_batches([file], settings.reader(), TickParser(settings.limits).parse):
        turns.reverse()
        for name, pipeline, context in turns:
            with context():
                started = time.process_time()
                pipeline.run(batch.events, batch.ticks)
                cpu_s[name] += time.process_time() - started
        ticks = turns[0][1].counts["in", "tick"]
    each = {f"us_a_tick_{name}": round(1e6 * seconds / ticks, 1) for name, seconds in sorted(cpu_s.items())}
    return {"ticks": ticks, **each, "added": cpu_s["with"] / cpu_s["without"] - 1}


def main(data: Annotated[Path, typer.Option()]) -> None:
    gc.set_threshold(COLLECT_AFTER)
    publish("fights-cost", {name: measure(data / f"{name}.jsonl.gz") for name in RECORDINGS})


if __name__ == "__main__":
    typer.run(main)
