"""Groups found in a team, scored over pairs of units, beside a rule on distance and velocity.

python -m benchmarks.formations.groups --data FOLDER_OF_REAL_RECORDINGS
"""

import gzip
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer
from scipy.sparse.csgraph import connected_components

from benchmarks.formations.crossing import Moment, marching, pair_counts, playing
from benchmarks.publishing import publish
from squadsense_models.formations import Groups

Team = list[Moment]

SEEDS = range(100, 112)
"""The constants were chosen on lower seeds."""
RULES = list(itertools.product((2, 4, 8, 15, 30, 60), (0.4, 0.8, 1.5, 3.0)))
SCORED_EVERY = 10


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
