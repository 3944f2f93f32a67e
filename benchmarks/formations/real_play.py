"""What real play does to labels: members far away, strafing, and shapes by chance. Templates run beside the model.

python -m benchmarks.formations.real_play --data FOLDER_OF_REAL_RECORDINGS
"""

from pathlib import Path

import typer

from benchmarks.formations.coincidences import by_chance
from benchmarks.formations.perturbations import strafing, with_strays
from benchmarks.formations.recordings import GAMEPAD_SEED, ticks_in
from benchmarks.formations.results import publish
from benchmarks.formations.templates import Templates
from squadsense_models.formations import Ensemble, FormationModel, Tick, simulate_match
from squadsense_models.formations.classifier import Classifier
from squadsense_models.formations.evaluate import Scores, predict_labels
from squadsense_models.formations.gamepad import gamepad_sessions

YAW_OFF_DEGREES = 20


def hard_sets(sessions: int) -> dict[str, list[Tick]]:
    looking = list(gamepad_sessions(sessions, GAMEPAD_SEED, yaw=True))
    blind = [Tick(tick.squad, tick.ts, tick.unit_ids, tick.xz, tick.label) for tick in looking]
    patrols = sorted(simulate_match("m1", squads=sessions, units=None, seconds=90, hz=5, seed=1), key=lambda t: t.squad)
    return {
        "gamepad": blind,
        "gamepad, with members far away": list(with_strays(blind, seed=1)),
        "patrols": patrols,
        "patrols, with members far away": list(with_strays(patrols, seed=1)),
        "gamepad, with yaw": looking,
        "strafing, each yaw off at random": list(strafing(looking, 1, YAW_OFF_DEGREES)),
        "strafing, every yaw off alike": list(strafing(looking, 1, YAW_OFF_DEGREES, alike=True)),
    }


def main(data: Path | None = None, sessions: int = 50) -> None:
    ensemble = Ensemble.load(device="cpu")
    rivals: dict[str, Classifier] = {"squadsense": ensemble, "templates": Templates()}
    found: dict[str, object] = {"sessions": sessions}
    for name, ticks in hard_sets(sessions).items():
        scores = {who: Scores.of(predict_labels(rival, ticks)) for who, rival in rivals.items()}
        found[name] = {
            "mean_recall": {who: each.mean_recall for who, each in scores.items()},
            "recall": scores["squadsense"].recall,
            "changes_a_minute": scores["squadsense"].changes_a_minute,
        }
    if data:
        ticks = ticks_in(data / "pr-squads.jsonl.gz")
        found["pr-squads"] = by_chance(ticks, FormationModel(ensemble).observe_many(ticks))
    publish("real-play", found)


if __name__ == "__main__":
    typer.run(main)
