"""What the model costs for each tick, beside its ensemble alone and templates; and for each frame, beside the paper's.

python -m benchmarks.formations.speed
"""

import dataclasses
import gc
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks.formations.results import best_seconds, publish
from benchmarks.formations.templates import Templates
from squadsense_models.formations import Ensemble, FormationModel, Tick, simulate_match
from squadsense_models.formations.classifier import Card, Classifier
from squadsense_models.formations.corpus import RECIPES
from squadsense_models.formations.ensemble import load_onnx
from squadsense_models.formations.learning import collect_poses
from squadsense_models.formations.networks import Networks
from squadsense_models.ticks import TickBatch, TickHeader

SIMULATED_SQUADS = 200
LOADS = ((1_000, 100), (1_000, 1_000), (1_000, 4_000), (10_000, 1_000))
"""Live squads, and ticks in a batch."""

WARM_UP_S = 0.8
PAPER_FRAMES = 4


def batches(ticks: list[Tick], squads: int, size: int) -> Iterator[TickBatch]:
    """The ticks, played in as many matches as make up `squads`. As in a worker, a squad keeps one header."""
    waiting: list[Tick] = []
    headers: dict[TickHeader, TickHeader] = {}
    for start in range(0, len(ticks), SIMULATED_SQUADS):
        for match in range(squads // SIMULATED_SQUADS):
            for tick in ticks[start : start + SIMULATED_SQUADS]:
                waiting.append(Tick(tick.squad._replace(match_id=f"m{match}"), tick.ts, tick.unit_ids, tick.xz))
                if len(waiting) == size:
                    batch, waiting = TickBatch.of(waiting), []
                    batch.headers = [headers.setdefault(header, header) for header in batch.headers]
                    yield batch


def tick_microseconds(
    classifiers: dict[str, Classifier], ticks: list[Tick], squads: int, size: int
) -> dict[str, float]:
    """The best of two runs, in which the models take turns at each batch."""
    best = dict.fromkeys(classifiers, math.inf)
    for _ in range(2):
        models = {name: FormationModel(classifier) for name, classifier in classifiers.items()}
        seconds, timed = dict.fromkeys(models, 0.0), 0
        for batch in batches(ticks, squads, size):
            counts = bool(batch.ts[0] >= ticks[0].ts + WARM_UP_S)
            timed += counts * size
            for name, model in models.items():
                start = time.process_time()
                model.advance(batch, model.table.rows_of(batch.squads))
                seconds[name] += counts * (time.process_time() - start)
        best = {name: min(best[name], round(1e6 * seconds[name] / timed, 2)) for name in best}
    return best


def frames_a_second(ensemble: Ensemble, ticks: list[Tick], folder: Path) -> dict[str, float]:
    """Ours include drawing the frames. The paper's networks have random weights, which cost the same to run."""
    recipe, student = RECIPES["paper"], ensemble.student
    assert student is not None
    networks = Networks(Card(recipe.labels, recipe.raster, recipe.backbones)).eval()
    networks.save(folder / "paper")
    poses = collect_poses(ticks)[0].part(0, 10_000)
    frames = recipe.raster.draw(poses.part(0, PAPER_FRAMES))
    jobs: dict[str, Callable[[], object]] = {
        "the student": partial(student.probabilities, poses),
        "the ensemble": partial(ensemble.probabilities, poses),
        "the paper's, in ONNX Runtime": partial(load_onnx(folder / "paper", networks.card, 1).forward, frames),
        "the paper's, in torch": partial(torch.no_grad()(networks), torch.from_numpy(frames)),
    }
    counts = dict.fromkeys(jobs, PAPER_FRAMES) | {"the student": len(poses), "the ensemble": len(poses)}
    return {name: counts[name] / seconds for name, seconds in best_seconds(jobs, rounds=2).items()}


def snapshot_microseconds(ensemble: Ensemble, ticks: list[Tick]) -> float:
    formations = FormationModel(ensemble)
    formations.observe_many(ticks)
    seconds = best_seconds({"all": lambda: [formations.snapshot(tick.squad) for tick in ticks]}, rounds=3)["all"]
    return 1e6 * seconds / len(ticks)


def main() -> None:
    torch.set_num_threads(1)
    ensemble = Ensemble.load(device="cpu")
    match = simulate_match("m1", squads=SIMULATED_SQUADS, units=8, seconds=60, hz=10, seed=0)
    ticks = [tick for tick in match if tick.ts >= 54]  # by then, squads no longer re-form in step with each other
    rivals: dict[str, Classifier] = {
        "squadsense": ensemble,
        "without its student": dataclasses.replace(ensemble, student=None),
        "templates": Templates(),
    }
    gc.freeze()  # a worker holds neither torch nor these ticks, so it does not pay to sweep them
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        found = {
            "microseconds_a_tick": {
                f"{squads} squads, batches of {size}": tick_microseconds(rivals, ticks, squads, size)
                for squads, size in LOADS
            },
            "frames_a_second": frames_a_second(ensemble, ticks, Path(folder)),
            "snapshot_microseconds": snapshot_microseconds(ensemble, ticks),
        }
    gc.unfreeze()
    publish("speed", found)


if __name__ == "__main__":
    main()
