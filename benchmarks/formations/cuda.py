"""A GPU beside one CPU core, with the shipped ensemble and with the paper's pair: frames and ticks a second.

python -m benchmarks.formations.cuda
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.formations.recordings import GAMEPAD_SEED
from benchmarks.formations.results import best_seconds, publish
from squadsense_models.formations import Ensemble, FormationModel, ModelError, Tick, simulate_match
from squadsense_models.formations.classifier import Card
from squadsense_models.formations.corpus import RECIPES
from squadsense_models.formations.evaluate import predict_labels
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.learning import collect_poses
from squadsense_models.ticks import TickBatch

TICKS_A_BATCH = 1000


def rates(count: int, job: Callable[[Ensemble], object], devices: dict[str, Ensemble]) -> dict[str, float]:
    """Timed by the wall clock, since a CPU's clock misses the wait for a GPU. Drawing and copying are included."""
    jobs = {name: partial(job, ensemble) for name, ensemble in devices.items()}
    return {name: round(count / taken, 1) for name, taken in best_seconds(jobs, 2, time.perf_counter).items()}


def label(ensemble: Ensemble, batches: list[TickBatch]) -> None:
    model = FormationModel(ensemble)
    for batch in batches:
        model.advance(batch, model.table.rows_of(batch.squads))


def compare(devices: dict[str, Ensemble], ticks: list[Tick], frame_counts: tuple[int, ...]) -> dict[str, object]:
    poses = collect_poses(ticks)[0]
    batches = [TickBatch.of(ticks[i : i + TICKS_A_BATCH]) for i in range(0, len(ticks), TICKS_A_BATCH)]
    some = [poses.part(0, count) for count in frame_counts]
    return {
        "frames_a_second_by_batch": {
            len(part): rates(len(part), partial(Ensemble.probabilities, poses=part), devices) for part in some
        },
        "ticks_a_second": rates(len(ticks), partial(label, batches=batches), devices),
    }


def on_each_device(folder: Path | None) -> dict[str, Ensemble]:
    return {device: Ensemble.load(folder, device) for device in ("cuda", "cpu")}


def main() -> None:
    try:
        shipped = on_each_device(None)
    except ModelError as error:
        print(f"Skipped. {error}")
        return
    import torch

    from squadsense_models.formations.networks import Networks

    with tempfile.TemporaryDirectory() as folder:  # random weights cost the same to run
        recipe = RECIPES["paper"]
        Networks(Card(recipe.labels, recipe.raster, recipe.backbones)).save(Path(folder))
        paper = on_each_device(Path(folder))

    sessions = list(gamepad_sessions(25, GAMEPAD_SEED))
    same = [
        a.label == b.label for a, b in zip(*(predict_labels(each, sessions) for each in shipped.values()), strict=True)
    ]
    match = partial(simulate_match, "m1", units=8, seed=0)
    found = {
        "gpu": torch.cuda.get_device_name(),
        "labels_the_same_percent": 100 * sum(same) / len(same),
        "shipped, at 10 Hz": compare(shipped, list(match(squads=100, seconds=40, hz=10)), (8, 128, 1024, 8192)),
        "shipped, at 0.2 Hz": compare(shipped, list(match(squads=200, seconds=200, hz=0.2)), ()),
        "the paper's, at 10 Hz": compare(paper, list(match(squads=8, seconds=5, hz=10)), (4, 41)),
    }
    publish("cuda", found)


if __name__ == "__main__":
    main()
