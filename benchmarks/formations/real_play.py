"""What real play does to labels: members far away, strafing, and shapes by chance. Templates run beside the model.

python -m benchmarks.formations.real_play --data FOLDER_OF_REAL_RECORDINGS
"""

import dataclasses
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

from benchmarks.formations.recordings import GAMEPAD_SEED, ticks_in
from benchmarks.formations.results import publish
from benchmarks.formations.templates import Templates
from squadsense_models.formations import Ensemble, FormationModel, Reading, Squad, Tick, simulate_match
from squadsense_models.formations.classifier import Classifier
from squadsense_models.formations.evaluate import Scores, predict_labels
from squadsense_models.formations.gamepad import gamepad_sessions

STRAY = "stray-"
YAW_OFF_DEGREES = 20
NEAR_M = 60.0
RECENT_S, SLOWEST, ALIKE = 3.0, 0.5, 0.8


def with_strays(ticks: Iterable[Tick], seed: int) -> Iterator[Tick]:
    """Two or three more members, 60 to 500 m away, who stand, wander, or keep pace with the rest."""
    for rng, run, places in _runs(ticks, seed):
        count, centre = int(rng.integers(2, 4)), places.mean(axis=1, keepdims=True)
        away = np.exp(rng.uniform(np.log(60), np.log(500), count) + 2j * np.pi * rng.random(count))
        seconds = np.array([tick.ts - run[0].ts for tick in run])[:, None]
        wandering = rng.uniform(0, 30, count) * np.exp(1j * seconds * rng.uniform(-0.15, 0.15, count))
        strays = np.where(rng.random(count) < 0.6, centre + wandering, centre[0]) + away * (1 + 30 / abs(away))
        ids = (*run[0].unit_ids, *(f"{STRAY}{i}" for i in range(count)))
        for tick, row in zip(run, np.hstack([places, strays]), strict=True):
            yield dataclasses.replace(tick, unit_ids=ids, xz=_xz(row))


def strafing(ticks: Iterable[Tick], seed: int, off_degrees: float, alike: bool = False) -> Iterator[Tick]:
    """Each squad goes sideways or backwards. Its `yaw` is off by so much: at random, or the same for all if `alike`."""
    for rng, run, places in _runs(ticks, seed):
        centre = places.mean(axis=1, keepdims=True)
        moved = places - centre + centre * rng.choice([1j, -1j, -1])
        shape = places.shape
        at_random = (rng.normal(size=shape[1]) + rng.normal(size=shape)) / np.sqrt(2)
        errors = off_degrees * (np.full(shape, rng.choice([-1, 1])) if alike else at_random)
        for tick, row, error in zip(run, moved, errors, strict=True):
            yield dataclasses.replace(tick, xz=_xz(row), yaw=tick.yaw + error)


def _runs(ticks: Iterable[Tick], seed: int) -> Iterator[tuple[np.random.Generator, list[Tick], NDArray[np.complex128]]]:
    """Each squad's ticks, and its positions as x + iz of shape (ticks, units). Its ticks must come in one run."""
    for number, (_, group) in enumerate(itertools.groupby(ticks, lambda tick: tick.squad)):
        run = list(group)
        yield np.random.default_rng([seed, number]), run, np.array([tick.xz @ [1, 1j] for tick in run])


def _xz(places: NDArray[np.complex128]) -> NDArray[np.float64]:
    return np.column_stack([places.real, places.imag])


def by_chance(ticks: Sequence[Tick], readings: Sequence[Reading]) -> dict[str, object]:
    """How often a formation is held, or announced, among people who are neither near nor moving together."""
    pasts: dict[Squad, deque[Tick]] = defaultdict(deque)
    counts: Counter[str] = Counter()
    for tick, reading in zip(ticks, readings, strict=True):
        past = pasts[tick.squad]
        past.append(tick)
        while tick.ts - past[0].ts > RECENT_S:
            past.popleft()
        if reading.label not in ("none", "cluster"):
            strangers = not (_three_are_near(tick) or _move_together(past[0], tick))
            counts.update(held=1, held_by_chance=strangers)
            counts.update(announced=reading.changed, announced_by_chance=reading.changed and strangers)
    labels = Counter(reading.label for reading in readings)
    return {
        "label_shares": {label: count / len(ticks) for label, count in labels.most_common()},
        "announced": counts["announced"],
        "held_by_chance": counts["held_by_chance"] / counts["held"],
        "announced_by_chance": counts["announced_by_chance"] / counts["announced"],
    }


def _three_are_near(tick: Tick) -> bool:
    places = (tick.xz @ [1, 1j]).tolist()
    return any(max(abs(a - b), abs(b - c), abs(c - a)) <= NEAR_M for a, b, c in itertools.combinations(places, 3))


def _move_together(before: Tick, tick: Tick) -> bool:
    """The whole squad's mean step is brisk, and nearly as long as its members' own steps are."""
    was = dict(zip(before.unit_ids, before.xz @ [1, 1j], strict=True))
    steps = np.array(
        [place - was[unit] for unit, place in zip(tick.unit_ids, tick.xz @ [1, 1j], strict=True) if unit in was]
    )
    return len(steps) > 0 and abs(steps.mean()) > max(SLOWEST * (tick.ts - before.ts), ALIKE * np.abs(steps).mean())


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
