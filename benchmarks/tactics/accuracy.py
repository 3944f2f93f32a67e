"""The shipped classifier beside its two halves, on simulated fights.

python -m benchmarks.tactics.accuracy --data FOLDER
"""

import gc
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from benchmarks.publishing import publish
from squadsense.cli.training import Recording, read_recording
from squadsense.settings import load_settings
from squadsense_models.nn import Floats
from squadsense_models.tactics.classifier import Classifier, RuleClassifier, TacticClassifier, as_numbers, run_network
from squadsense_models.tactics.evaluate import headline, predict_episodes
from squadsense_models.tactics.features import Records
from squadsense_models.tactics.simulate import Telemetry, simulate_fight

CLEAN = Telemetry(hz=1, past_s=30)
CONDITIONS = {
    "clean": CLEAN,
    "0.2 Hz": replace(CLEAN, hz=0.2),
    "kills only": replace(CLEAN, detail="kill"),
    "whole metres, no yaw": replace(CLEAN, whole_metres=True, yaw=False),
    "a fifth of events lost": replace(CLEAN, lost=0.2),
    "crowds": replace(CLEAN, bystanders=5, loners=16),
    "a mix": None,  # each fight draws its own
}
FIRST_SEED = 10_000
"""Lower seeds guided the rules and the simulator."""


class NetworkAlone(TacticClassifier):
    def logits(self, pairs: Records) -> Floats:
        logits = np.array([[0, *row] for row in run_network(as_numbers(pairs), self.weights)], np.float32)
        return logits.reshape(-1, len(self.card.tactics)) / self.card.temperature


def score_each(classifiers: dict[str, Classifier], play: Recording) -> dict[str, object]:
    return {name: headline(predict_episodes(each, play)) for name, each in classifiers.items()}


def main(data: Path | None = None, fights: int = 400) -> None:
    gc.disable()
    shipped = TacticClassifier.load()
    classifiers: dict[str, Classifier] = {
        "both": shipped,
        "network": NetworkAlone.load(),
        "rules": RuleClassifier(),
    }
    found: dict[str, object] = {"model_version": shipped.version, "fights": fights}
    for name, telemetry in CONDITIONS.items():
        seeds = range(FIRST_SEED, FIRST_SEED + fights)
        found[name] = score_each(classifiers, [event for n in seeds for event in simulate_fight(str(n), n, telemetry)])
    if data:
        play = read_recording([f"{data}/skirmishes-sample.jsonl.gz"], load_settings(), "tactic")
        found["skirmishes-sample"] = score_each(classifiers, play)
    publish("tactics-accuracy", found)


if __name__ == "__main__":
    typer.run(main)
