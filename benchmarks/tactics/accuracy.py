"""The shipped classifier beside its two halves, on simulated fights and on real battles.

python -m benchmarks.tactics.accuracy --data FOLDER --sheets FOLDER
"""

import gc
import random
import textwrap
from collections import Counter
from dataclasses import replace
from pathlib import Path

import typer

from benchmarks.publishing import publish
from squadsense.cli.training import Recording, read_recording
from squadsense.settings import load_settings
from squadsense_models.formations import Tick
from squadsense_models.tactics.classifier import Classifier, RuleClassifier, TacticClassifier
from squadsense_models.tactics.evaluate import Moment, TacticScores, draw_sheet, predict_tactics
from squadsense_models.tactics.labels import NONE
from squadsense_models.tactics.model import TacticChange
from squadsense_models.tactics.simulate import Telemetry, simulate_fight

CLEAN = Telemetry(hz=1, past_s=30)
CONDITIONS = {
    "clean": CLEAN,
    "0.2 Hz": replace(CLEAN, hz=0.2),
    "kills only": replace(CLEAN, detail="kill"),
    "whole metres, no yaw": replace(CLEAN, whole_metres=True, yaw=False),
    "a fifth of events lost": replace(CLEAN, lost=0.2),
    "crowds": replace(CLEAN, bystanders=5, loners=16),
}
FIRST_SEED = 10_000
"""Lower seeds guided the rules and the simulator."""
ON_A_SHEET = 20


def score_each(classifiers: dict[str, Classifier], play: Recording) -> dict[str, object]:
    found = {}
    for name, classifier in classifiers.items():
        squads = predict_tactics(classifier, play)
        scores = TacticScores.of(squads)
        found[name] = scores.headline() | {"calibration_error": scores.ticks.calibration_error}
    return dict(found)


def moment_of(change: TacticChange) -> Moment:
    facts = textwrap.fill(", ".join(f"{name} {value}" for name, value in change.evidence.items()), 52)
    title = f"{change.tactic} ({change.confidence:.2f})\n{facts}"
    range_m = change.evidence.get("radius_m") or change.evidence.get("range_m", 0)
    return Moment(change.squad, change.ts, title, change.against, range_m)


def on_real_battles(
    classifiers: dict[str, Classifier], play: Recording, sheet: Path | None, seed: int
) -> dict[str, object]:
    found = {}
    for name, classifier in classifiers.items():
        squads = predict_tactics(classifier, play)
        held = [tick for squad in squads for tick in squad if tick.held != NONE]
        begun = list({id(tick.change): tick.change for tick in held if tick.change}.values())
        found[name] = {
            "share_of_ticks": len(held) / sum(isinstance(event, Tick) for event in play),
            "begun": dict(Counter(change.label for change in begun).most_common()),
        }
        if sheet and name == "both":
            drawn = random.Random(seed).sample(begun, ON_A_SHEET)
            draw_sheet([moment_of(change) for change in drawn], play, sheet)
    return dict(found)


def main(data: Path | None = None, sheets: Path | None = None, fights: int = 400, seed: int = 0) -> None:
    gc.disable()
    shipped = TacticClassifier.load(device="cpu")
    classifiers: dict[str, Classifier] = {
        "both": shipped,
        "network": replace(shipped, with_rules=False),
        "rules": RuleClassifier(),
    }
    found: dict[str, object] = {"model_version": shipped.version, "fights": fights}
    for name, telemetry in CONDITIONS.items():
        seeds = range(FIRST_SEED, FIRST_SEED + fights)
        found[name] = score_each(classifiers, [event for n in seeds for event in simulate_fight(str(n), n, telemetry)])
    for name in ("skirmishes-sample", "arma-battles", "pr-squads") if data else ():
        play = read_recording([f"{data}/{name}.jsonl.gz"], load_settings(), "tactic")
        sheet = sheets / f"{name}.png" if sheets else None
        found[name] = (
            score_each(classifiers, play) if "sample" in name else on_real_battles(classifiers, play, sheet, seed)
        )
    publish("tactics-accuracy", found)


if __name__ == "__main__":
    typer.run(main)
