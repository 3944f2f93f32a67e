"""What a studio's own ticks add, on a split by match: learn from every other match, and score the rest.

    python -m benchmarks.formations.adaptation --data FOLDER_OF_REAL_RECORDINGS

It is measured from the shipped model, and from one whose simulator is as narrow as the paper's, which stands for a
game that is unlike the simulator.
"""

import dataclasses
from pathlib import Path

import torch
import typer
from msgspec.structs import replace

from benchmarks.formations.recordings import labelled_sets
from benchmarks.formations.results import publish
from squadsense_models.formations import Tick
from squadsense_models.formations.corpus import RECIPES, Variety
from squadsense_models.formations.evaluate import Scores, predict_labels
from squadsense_models.formations.networks import Networks
from squadsense_models.formations.train import adapt, train

LABELLED_TICKS = 100


def split(ticks: list[Tick]) -> tuple[list[Tick], list[Tick]]:
    learnt = set(list(dict.fromkeys(tick.squad.match_id for tick in ticks))[::2])
    return [t for t in ticks if t.squad.match_id in learnt], [t for t in ticks if t.squad.match_id not in learnt]


def keeping_labels(ticks: list[Tick], count: int) -> list[Tick]:
    """The same ticks with only `count` of their labels, evenly spread."""
    labelled = [tick for tick in ticks if tick.label is not None]
    kept = {labelled[i * len(labelled) // count] for i in range(count)}
    return [tick if tick in kept else dataclasses.replace(tick, label=None) for tick in ticks]


def gains(parent: Networks, ticks: list[Tick]) -> dict[str, float]:
    """Mean recall on the held-out matches, over the labels that the parent has."""
    known = [t if t.label in parent.card.labels else dataclasses.replace(t, label=None) for t in ticks]
    learnt, held_out = split(known)
    models = {
        "before": parent,
        "labelled": adapt(parent, keeping_labels(learnt, LABELLED_TICKS), consistency=False),
        "unlabelled": adapt(parent, keeping_labels(learnt, 0)),
    }
    return {name: Scores.of(predict_labels(networks, held_out)).mean_recall for name, networks in models.items()}


def main(data: Path | None = None, threads: int = 1) -> None:
    torch.set_num_threads(threads)
    narrow = replace(RECIPES["shipped"], variety=Variety(sloppiness=False), samples=20_000, steps=300, batch_size=64)
    parents = {"shipped": Networks.load(), "narrow": train(narrow)}
    sets = labelled_sets(data, sessions=20)
    found = {who: {name: gains(parent, ticks) for name, ticks in sets.items()} for who, parent in parents.items()}
    publish("adaptation", {"labelled_ticks": LABELLED_TICKS, **found})


if __name__ == "__main__":
    typer.run(main)
