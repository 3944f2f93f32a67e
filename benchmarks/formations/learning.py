"""What `formations learn` and `adapt` make of a game's own ticks, on matches that they did not see.

python -m benchmarks.formations.learning --data FOLDER_OF_REAL_RECORDINGS
"""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from benchmarks.formations.recordings import GAMEPAD_SEED, ticks_in
from benchmarks.formations.results import publish
from squadsense import read_events
from squadsense.settings import load_settings
from squadsense_models.chance import Chance
from squadsense_models.formations import Ensemble, FormationModel, Tick
from squadsense_models.formations.evaluate import Scores, blamed_share, hold_out, predict_labels
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.learning import adapt, label_from_orders, learn, restrain
from squadsense_models.ticks import TickBatch


def keep_labels(ticks: list[Tick], count: int) -> list[Tick]:
    """Return the same ticks with only `count` of each label, chosen at random."""
    kept, seen = set(), Counter[str | None]()
    for n in Chance(0).permutation(len(ticks)).tolist():
        seen[ticks[n].label] += 1
        kept |= {n} if seen[ticks[n].label] <= count else set()
    return [tick if n in kept else replace(tick, label=None) for n, tick in enumerate(ticks)]


def score(model: Ensemble, ticks: list[Tick]) -> dict[str, float | None]:
    predictions = predict_labels(model, ticks)
    scores = Scores.of(predictions)
    found = {"mean_recall": scores.mean_recall, "calibration_error": scores.calibration_error}
    return {**found, "blamed": blamed_share(predictions)}


def cpu_seconds(ensemble: Ensemble, batches: list[TickBatch]) -> float:
    model, began = FormationModel(ensemble), time.process_time()
    for batch in batches:
        model.advance(batch, model.table.rows_of(batch.squads))
    return time.process_time() - began


def measure(ticks: list[Tick], shipped: Ensemble, with_orders: list[Tick] | None = None) -> dict[str, object]:
    learnt, held_out = hold_out(ticks)
    size = int(np.median([len(tick.xz) for tick in ticks if tick.label]))
    model = learn(learnt)
    found: dict[str, object] = {"shipped": score(shipped, held_out), "all": score(model, held_out)}
    found |= {str(count): score(learn(keep_labels(learnt, count)), held_out) for count in (10, 100)}
    of_size = [tick if len(tick.xz) == size else replace(tick, label=None) for tick in ticks]
    taught = {tick.match_id for tick in ticks} - {tick.match_id for tick in of_size if tick.label}
    untaught = learn([tick for tick in ticks if tick.match_id in taught])
    of_size = [tick for tick in of_size if tick.match_id not in taught]
    found["untaught size"] = {"size": size, **score(untaught, of_size), "shipped": score(shipped, of_size)}
    found["adapted"] = score(restrain(adapt(shipped, learnt), held_out) or shipped, held_out)
    if with_orders:
        unseen = {tick.match_id for tick in held_out}
        ordered = [tick for tick in with_orders if tick.match_id not in unseen]
        found["from orders"] = score(learn(label_from_orders(ordered)), held_out)
    batches = [TickBatch.of(held_out[start : start + 200]) for start in range(0, len(held_out), 200)]
    turns = np.array([[cpu_seconds(each, batches) for each in (model, shipped)] for _ in range(3)])
    return found | {"cost over shipped": float(np.divide(*turns.min(axis=0)))}


def main(data: Path | None = None) -> None:
    shipped = Ensemble.load(device="cpu")
    found = {"gamepad": measure(list(gamepad_sessions(40, GAMEPAD_SEED)), shipped)}
    if data:
        drill, reader = data / "0ad-drill.jsonl.gz", load_settings(column=["order=engine_order"]).reader()
        ordered = [event for event in read_events([drill], reader) if isinstance(event, Tick)]
        found["0ad-drill"] = measure([replace(tick, order=None) for tick in ordered], shipped, ordered)
        found["arma-labelled"] = measure(ticks_in(data / "arma-labelled.jsonl.gz"), shipped)
    publish("learning", found)


if __name__ == "__main__":
    typer.run(main)
