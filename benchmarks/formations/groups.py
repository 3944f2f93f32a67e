"""Groups found in a team, scored over pairs of units, beside a rule on distance and velocity.

    python -m benchmarks.formations.groups --data FOLDER_OF_REAL_RECORDINGS

Each simulated team is four squads that pass through the same place at the same moment.
"""

import gzip
import itertools
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from benchmarks.publishing import publish
from squadsense_models.chance import Chance, Points
from squadsense_models.formations import Groups
from squadsense_models.formations.gamepad import DT, gamepad_sessions
from squadsense_models.formations.shapes import SHAPES
from squadsense_models.formations.simulate import drift

SQUADS = 4
SEEDS = range(100, 112)
"""The constants were chosen on lower seeds."""
RULES = list(itertools.product((2, 4, 8, 15, 30, 60), (0.4, 0.8, 1.5, 3.0)))
SCORED_EVERY = 10


class Moment(NamedTuple):
    """One tick of a whole team. `squads` has each unit's true squad."""

    ts: float
    unit_ids: tuple[str, ...]
    xz: NDArray[np.float64]
    squads: Sequence[object]


Team = list[Moment]


def marching(seed: int, spacing_m: float, speed: float, hz: float = 10, seconds: float = 60) -> Team:
    """Sloppy formations on straight paths, whose bearings differ by 30 degrees or more."""
    chance, clock = Chance(seed), np.arange(0, seconds, 1 / hz)
    bearings = chance.direction() * np.exp(1j * np.radians(30) * chance.choice(12, SQUADS, replace=False))
    squads = []
    for bearing in bearings:
        units = int(chance.integers(3, 9))
        shape = chance.one_of([shape for shape in SHAPES if shape.min_units <= units])
        slots = shape.slots(chance, units, 0.4) * spacing_m * chance.uniform(0.8, 1.25)
        wandering = drift(chance, clock, units, 0.1 * spacing_m, 0.15 * speed)
        travel = (clock - seconds / 2) * speed * chance.uniform(0.8, 1.25)
        squads.append((slots - slots.mean() + wandering + travel[:, None]) * bearing)
    return _moments(clock, squads)


def playing(seed: int, seconds: float = 60) -> Team:
    """Simulated gamepad players, who turn, halt and change formation as they cross."""
    steps, squads = round(seconds / DT), list[Points]()
    for session in range(100 * seed, 100 * seed + 100):
        ticks = list(gamepad_sessions(1, session))
        first = next(n for n, tick in enumerate(ticks) if tick.label not in (None, "none"))
        if len(run := ticks[first : first + steps]) == steps and all(tick.label != "none" for tick in run):
            positions = np.array([tick.xz for tick in run]) @ [1, 1j]
            squads.append(positions - positions[steps // 2].mean())
        if len(squads) == SQUADS:
            break
    return _moments(DT * np.arange(steps, dtype=np.float64), squads)


def pair_counts(truth: Sequence[object], groups: Iterable[Sequence[int]]) -> NDArray[np.int64]:
    """How many pairs of units are rightly in one group, how many are in one group, and how many in one squad."""

    def pairs(labels: Iterable[object]) -> int:
        return sum(size * (size - 1) // 2 for size in Counter(labels).values())

    members = [(number, truth[unit]) for number, group in enumerate(groups) for unit in group]
    return np.array([pairs(members), pairs(number for number, _ in members), pairs(truth)])


def _moments(clock: NDArray[np.float64], squads: list[Points]) -> Team:
    truth = [number for number, squad in enumerate(squads) for _ in range(squad.shape[1])]
    ids, xz = tuple(f"p{n}" for n in range(len(truth))), np.hstack(squads).view(np.float64)
    return [
        Moment(round(ts, 3), ids, at.reshape(-1, 2).round(2), truth) for ts, at in zip(clock.tolist(), xz, strict=True)
    ]


def by_rule(team: Team, metres: float, speed: float) -> Iterator[list[list[int]]]:
    """Links units that are within `metres`, if their velocities over the last second are within `speed`."""
    times = [moment.ts for moment in team]
    for now in team[::SCORED_EVERY]:
        then = team[max(0, int(np.searchsorted(times, now.ts - 1, "right")) - 1)]
        was, at = dict(zip(then.unit_ids, then.xz @ [1, 1j], strict=True)), now.xz @ [1, 1j]
        velocity = (at - [was.get(*unit) for unit in zip(now.unit_ids, at, strict=True)]) / max(now.ts - then.ts, 1)
        linked = (abs(at - at[:, None]) <= metres) & (abs(velocity - velocity[:, None]) <= speed)
        count, parts = connected_components(linked)
        yield [np.flatnonzero(parts == part).tolist() for part in range(count)]


def scores(teams: list[Team], found: list[list[list[list[int]]]]) -> dict[str, float]:
    counts = [
        pair_counts(moment.squads, groups)
        for team, each in zip(teams, found, strict=True)
        for moment, groups in zip(team[::SCORED_EVERY], each, strict=True)
    ]
    right, grouped, true = np.sum(counts, axis=0)
    return {"f1": 2 * right / (grouped + true), "precision": right / max(grouped, 1), "recall": right / true}


def ours(teams: list[Team]) -> dict[str, float]:
    Groups().observe(0, "a", np.zeros((1, 2)))
    began, found = time.process_time(), []
    for team in teams:
        groups = Groups()
        found.append([groups.observe(*moment[:3]) or {} for moment in team])
    spent = time.process_time() - began
    return scores(teams, [[list(groups.values()) for groups in team[::SCORED_EVERY]] for team in found]) | {
        "ids_a_team": float(np.mean([len(set().union(*team)) for team in found])),
        "us_a_tick": 1e6 * spent / sum(map(len, teams)),
    }


def real_teams(path: Path, seconds: float) -> list[Team]:
    """Each team's ticks as one, for the first `seconds` of each recording."""
    units: dict[tuple[str, str], dict[float, list[Any]]] = defaultdict(lambda: defaultdict(list))
    with gzip.open(path) as lines:
        for tick in (event for event in map(json.loads, lines) if "units" in event):
            team = units[tick["match_id"], tick["team"]]
            if tick["ts"] < next(iter(team), tick["ts"]) + seconds:
                team[tick["ts"]] += [(unit["id"], (unit["x"], unit["z"]), tick["squad_id"]) for unit in tick["units"]]
    return [[_moment(ts, found) for ts, found in team.items() if found] for team in units.values()]


def _moment(ts: float, units: list[Any]) -> Moment:
    ids, xz, squads = zip(*units, strict=True)
    return Moment(ts, ids, np.array(xz, float), squads)


def main(data: Path | None = None) -> None:
    sets = {
        "1 m apart at 1 m/s": [marching(seed, 1, 1) for seed in SEEDS],
        "5 m apart at 3 m/s": [marching(seed, 5, 3) for seed in SEEDS],
        "25 m apart at 4 m/s": [marching(seed, 25, 4, seconds=120) for seed in SEEDS],
        "gamepad": [playing(seed) for seed in SEEDS],
    }
    simulated = list(sets)
    if data:
        sets["pr-squads"] = real_teams(data / "pr-squads.jsonl.gz", 300)
    rules = {
        name: {rule: scores(teams, [list(by_rule(team, *rule)) for team in teams]) for rule in RULES}
        for name, teams in sets.items()
    }
    overall = max(RULES, key=lambda rule: sum(rules[name][rule]["f1"] for name in simulated))
    found = {
        name: {
            "squadsense": ours(teams),
            "one rule for all": rules[name][overall],
            "rule tuned on this set": max(rules[name].values(), key=lambda score: score["f1"]),
        }
        for name, teams in sets.items()
    }
    publish("formations-groups", {"one_rule": {"metres": overall[0], "metres_a_second": overall[1]}, **found})


if __name__ == "__main__":
    typer.run(main)
