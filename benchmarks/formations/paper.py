"""Score a model that the paper's recipe trained: each network alone, and then the ensemble, as in its Table II.

python -m benchmarks.formations.paper MODEL --data FOLDER_OF_REAL_RECORDINGS
"""

from pathlib import Path
from statistics import fmean

import torch
import typer

from benchmarks import publishing
from benchmarks.formations.recordings import labelled_sets
from squadsense_models.formations.evaluate import Scores, predict_labels
from squadsense_models.formations.networks import Networks


def main(model: Path, data: Path | None = None, sessions: int = 10) -> None:
    networks, sets = Networks.load(model), labelled_sets(data, sessions)
    names, members = [backbone.name for backbone in networks.card.backbones], list(networks.members)
    found: dict[str, object] = {"history": networks.card.history, "sessions": sessions}
    for name, chosen in {**{n: [member] for n, member in zip(names, members, strict=True)}, "all": members}.items():
        networks.members = torch.nn.ModuleList(chosen)
        recalls = {test: Scores.of(predict_labels(networks, ticks)).recall for test, ticks in sets.items()}
        found[name] = {test: fmean(r for label, r in each.items() if label != "none") for test, each in recalls.items()}
    publishing.publish("formations-paper", found)


if __name__ == "__main__":
    typer.run(main)
