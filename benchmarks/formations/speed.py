"""Ticks a CPU second from JSON to labels, beside templates; and frames a CPU second, beside the paper's networks.

python -m benchmarks.formations.speed
"""

import gc
import itertools
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import cast
from unittest import mock

import orjson
import torch
from threadpoolctl import threadpool_limits

from benchmarks.formations.recordings import write
from benchmarks.formations.results import best_seconds, publish
from benchmarks.formations.templates import Templates
from squadsense.events import Fault, Reader
from squadsense.settings import load_settings
from squadsense.stages.contract import Batch, Options
from squadsense.stages.formations import FormationStage
from squadsense_models.formations import Ensemble, FormationModel, Tick, simulate_match, tracks
from squadsense_models.formations.card import Card
from squadsense_models.formations.networks import Networks
from squadsense_models.formations.training.corpus import labels_of, recorded
from squadsense_models.formations.training.recipe import RECIPES

BATCH = 1000
PAPER_FRAMES = 4


def json_to_labels(ensemble: Ensemble, file: Path, *, print_all: bool, classify_all: bool) -> None:
    """What `replay` does once it has started: read, check, label, watch for alerts, and encode.

    `print_all` is its --every-tick. With `classify_all`, the window moves and the classifier is asked at every tick.
    """
    stage = FormationStage(load_settings(None), Options(print_all, ensemble=ensemble))
    events = (event for _, event in Reader().events_in_file(file) if not isinstance(event, Fault))
    with mock.patch.multiple(tracks, LOOK_EVERY_S=0, VERDICT_LASTS_S=1e-9) if classify_all else nullcontext():
        while batch := list(itertools.islice(events, BATCH)):
            b"\n".join(orjson.dumps(output.event) for output in stage.process(Batch(batch)).outputs)


def ticks_a_second(ensemble: Ensemble, ticks: list[Tick], folder: Path, print_all: bool) -> dict[str, float]:
    run = partial(json_to_labels, file=write(ticks, folder / "ticks.jsonl"), print_all=print_all)
    rival = cast(Ensemble, Templates())
    jobs = {
        "squadsense": partial(run, ensemble, classify_all=False),
        "templates, on every tick": partial(run, rival, classify_all=True),
        "templates, as seldom as squadsense": partial(run, rival, classify_all=False),
    }
    return {name: round(len(ticks) / seconds) for name, seconds in best_seconds(jobs, rounds=3).items()}


def frames_a_second(ensemble: Ensemble, ticks: list[Tick], folder: Path) -> dict[str, float]:
    """Ours includes drawing the frames. The paper's networks have random weights, which cost the same to run."""
    recipe = RECIPES["paper"]
    networks = Networks(Card(labels_of(recipe), recipe.raster, recipe.backbones)).eval()
    networks.save(folder / "paper")
    poses = recorded(ticks, ensemble.labels).poses.part(0, 10_000)
    frames = recipe.raster.draw(poses.part(0, PAPER_FRAMES))
    jobs: dict[str, Callable[[], object]] = {
        "squadsense": partial(ensemble.probabilities, poses),
        "the paper's, in ONNX Runtime": partial(Ensemble.load(folder / "paper", "cpu").forward, frames),
        "the paper's, in torch": partial(torch.no_grad()(networks), torch.from_numpy(frames)),
    }
    counts = dict.fromkeys(jobs, PAPER_FRAMES) | {"squadsense": len(poses)}
    return {name: counts[name] / seconds for name, seconds in best_seconds(jobs, rounds=2).items()}


def snapshot_microseconds(ensemble: Ensemble, ticks: list[Tick]) -> float:
    formations = FormationModel(ensemble)
    formations.observe_many(ticks)
    seconds = best_seconds({"all": lambda: [formations.snapshot(tick.squad) for tick in ticks]}, rounds=3)["all"]
    return 1e6 * seconds / len(ticks)


def main() -> None:
    torch.set_num_threads(1)
    ensemble = Ensemble.load(device="cpu")
    ticks = list(simulate_match("m1", squads=50, units=8, seconds=40, hz=10, seed=0))
    gc.freeze()  # a worker holds neither torch nor these ticks, so it does not pay to sweep them
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        found = {
            "ticks_a_second_printing_changes": ticks_a_second(ensemble, ticks, Path(folder), print_all=False),
            "ticks_a_second_printing_all": ticks_a_second(ensemble, ticks, Path(folder), print_all=True),
            "frames_a_second": frames_a_second(ensemble, ticks, Path(folder)),
            "snapshot_microseconds": snapshot_microseconds(ensemble, ticks),
        }
    gc.unfreeze()
    publish("speed", found)


if __name__ == "__main__":
    main()
