"""Who is blamed when one unit leaves an ordered formation, beside a least-squares fit, and what slots cost.

python -m benchmarks.formations.slots --data FOLDER_OF_REAL_RECORDINGS
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from scipy.optimize import linear_sum_assignment

from benchmarks.formations.recordings import drill, spread_out
from benchmarks.formations.results import best_seconds, publish
from squadsense_models.chance import Chance
from squadsense_models.formations import Ensemble, FormationModel, Squad, Tick, simulate_match
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.shapes import OUT_SPACINGS, SHAPES
from squadsense_models.formations.slots import Layouts
from squadsense_models.ticks import TickBatch

ORDERS = ("wedge", "line", "column", "arrow")
SPACINGS = 3.0
SHORTEST_RUN_S, SETTLING_S, LEAVES_AT_S = 10.0, 2.0, 4.0
"""Good ticks count from when the squad has had time to show its heading."""

SEED = 100
"""The constants were chosen on lower seeds."""
LAYOUTS = Layouts(ORDERS, {shape.name: shape for shape in SHAPES})

Out = dict[float, set[str]]
"""Who is out of position, by `ts`."""


class Blame(NamedTuple):
    stray_alone: float
    """The share of the ticks with a stray in which it, and nobody else, is out."""
    good_ticks_blamed: float


def blame(runs: Iterable[list[Tick]], judge: Callable[[list[Tick]], Out], seed: int) -> Blame:
    chance, alone, blamed = Chance(seed), list[bool](), list[bool]()
    for run in runs:
        moved, stray = with_stray(run, chance, LEAVES_AT_S)
        alone += [out == {stray} for ts, out in judge(moved).items() if ts >= run[0].ts + LEAVES_AT_S]
        blamed += [bool(out) for ts, out in judge(run).items() if ts >= run[0].ts + SETTLING_S]
    return Blame(float(np.mean(alone)), float(np.mean(blamed)))


def out_by(ensemble: Ensemble, run: list[Tick]) -> Out:
    readings = FormationModel(ensemble).observe_many(run)
    return {tick.ts: {slot.id for slot in read.slots if slot.out} for tick, read in zip(run, readings, strict=True)}


def ordered_runs(ticks: Iterable[Tick], shortest_s: float = SHORTEST_RUN_S) -> Iterator[list[Tick]]:
    """Each stretch in which a squad holds a formation, as a squad of its own that has been told to."""
    by_squad = sorted(ticks, key=lambda tick: str(tick.squad))
    for number, ((_, label), run) in enumerate(groupby(by_squad, lambda tick: (tick.squad, tick.label))):
        ordered = [replace(tick, squad=Squad(str(number), None, "alpha"), order=label) for tick in run]
        if label in ORDERS and ordered[-1].ts - ordered[0].ts >= shortest_s:
            yield ordered


def with_stray(run: list[Tick], chance: Chance, after_s: float) -> tuple[list[Tick], str]:
    """From `after_s` on, one member stands `SPACINGS` from their place, in any direction. Also gives their id."""
    unit, way = int(chance.integers(len(run[0].unit_ids))), chance.direction()
    points = np.array([tick.xz for tick in run]) @ [1, 1j]
    gaps = np.sort(np.abs(points[:, :, None] - points[:, None]), axis=2)[:, :, 1]
    away = SPACINGS * gaps.mean() * np.outer(np.arange(points.shape[1]) == unit, [way.real, way.imag])
    moved = [replace(tick, xz=tick.xz + away) if tick.ts >= run[0].ts + after_s else tick for tick in run]
    return moved, run[0].unit_ids[unit]


def by_least_squares(run: list[Tick]) -> Out:
    """Each second on its own: Hungarian matching and a Procrustes fit, from every layout and eight bearings."""
    count, order = len(run[0].unit_ids), ORDERS.index(run[0].order or "")
    forms, points = LAYOUTS.table_for(np.array([count]))
    first, layouts = forms[count, order][["first", "layouts"]].item()
    starts = list(product(points[first : first + layouts * count].reshape(-1, count), 1j ** np.arange(0, 4, 0.5)))

    def out(tick: Tick) -> set[str]:
        places, fits = (tick.xz - tick.xz.mean(0)) @ [1, 1j], []
        for layout, bearing in starts:
            seated = layout[linear_sum_assignment(abs(places[:, None] - bearing * layout) ** 2)[1]]
            scale = np.vdot(seated, places) / np.vdot(seated, seated)
            fits.append((abs(places - scale * seated), abs(scale)))
        misses, spacing = min(fits, key=lambda fit: fit[0] @ fit[0])
        return {id_ for id_, miss in zip(tick.unit_ids, misses, strict=True) if miss > OUT_SPACINGS * spacing}

    return {tick.ts: out(tick) for tick in run[::10]}


def swaps_a_minute(ensemble: Ensemble, runs: list[list[Tick]]) -> float:
    """Ticks at which somebody's slot jumps by over half the gap between slots, relative to the others'."""
    swaps = 0
    for run in runs:
        readings = FormationModel(ensemble).observe_many(run)[30:]
        slots = np.array([[complex(slot.x, slot.z) for slot in reading.slots] for reading in readings])
        gap = np.median(np.sort(abs(slots[:, :, None] - slots[:, None]), axis=2)[:, :, 1])
        steps = np.diff(slots - slots.mean(1, keepdims=True), axis=0)
        swaps += int((abs(steps).max(1) > gap / 2).sum())
    return 60 * swaps / sum(run[-1].ts - run[30].ts for run in runs)


def microseconds(ensemble: Ensemble) -> dict[str, float]:
    """The whole model's CPU time for a tick of eight units at 10 Hz, in batches of 2,000."""
    ticks = list(simulate_match("m", squads=50, units=8, seconds=40, hz=10, seed=SEED))
    ordered = [replace(tick, order=tick.label if tick.label in ORDERS else "wedge") for tick in ticks]

    def job(ticks: list[Tick], watch_all: bool = False) -> Callable[[], object]:
        batches = [TickBatch.of(ticks[first : first + 2000]) for first in range(0, len(ticks), 2000)]

        def run() -> None:
            model = FormationModel(ensemble)
            for batch in batches:
                model.advance(batch, model.table.rows_of(batch.squads), watch_all)

        return run

    jobs = {"no order": job(ticks), "every tick watched": job(ticks, True), "all under orders": job(ordered)}
    return {name: 1e6 * seconds / len(ticks) for name, seconds in best_seconds(jobs, 3).items()}


def large_squads(ensemble: Ensemble) -> dict[str, float]:
    """The model's microseconds for a tick of a squad that is told to form a line, whether it stands in one or not."""
    chance, jobs = Chance(SEED), {}
    for units, way in product((80, 256), ("in line", "in four ranks", "scattered")):
        index, ids = np.arange(units), tuple(map(str, range(units)))
        places = {"in line": 1j * index, "in four ranks": index % 4 + 1j * (index // 4)}.get(
            way, 20 * chance.disc(units)
        )
        path = (3 * (places + 0.1 * chance.blob(units)) + 0.3 * np.arange(400)[:, None]).view(float).reshape(400, -1, 2)
        batch = TickBatch.of([Tick(Squad("m", None, "a"), n / 10, ids, xz, order="line") for n, xz in enumerate(path)])

        def run(batch: TickBatch = batch) -> None:
            model = FormationModel(ensemble)
            model.advance(batch, model.table.rows_of(batch.squads))

        jobs[f"{units} {way}"] = run
    return {name: 1e6 * seconds / 400 for name, seconds in best_seconds(jobs, 2).items()}


def blamed_in_drill(ensemble: Ensemble, ticks: list[Tick]) -> float:
    """The share of labelled ticks with someone out, when each order stands from the moment that the engine gave it."""
    readings = zip(ticks, FormationModel(ensemble).observe_many(ticks), strict=True)
    return float(np.mean([any(slot.out for slot in reading.slots) for tick, reading in readings if tick.label]))


def main(data: Path | None = None) -> None:
    ensemble = Ensemble.load(device="cpu")
    sets = {
        "gamepad": gamepad_sessions(25, SEED),
        "gamepad with yaw": gamepad_sessions(25, SEED, yaw=True),
        "simulator": simulate_match("m", squads=16, units=None, seconds=180, hz=10, seed=SEED),
    }
    found: dict[str, object] = {}
    for name, ticks in sets.items():
        runs = list(ordered_runs(ticks))
        found[name] = {
            "runs": len(runs),
            "squadsense": blame(runs, partial(out_by, ensemble), SEED)._asdict(),
            "least squares": blame(runs, by_least_squares, SEED)._asdict(),
            "swaps_a_minute": swaps_a_minute(ensemble, runs),
        }
    drills = {"0ad-drill": drill(data), "0ad-drill, spread out": spread_out(drill(data))} if data else {}
    for name, ordered in drills.items():
        runs = list(ordered_runs(ordered, shortest_s=6.0))
        found[name] = {
            "runs": len(runs),
            "squadsense": blame(runs, partial(out_by, ensemble), SEED)._asdict(),
            "least squares": blame(runs, by_least_squares, SEED)._asdict(),
            "blamed_under_the_engines_orders": blamed_in_drill(ensemble, [tick for tick in ordered if tick.order]),
        }
    publish("slots", found | {"us_a_tick": microseconds(ensemble), "us_a_large_tick": large_squads(ensemble)})


if __name__ == "__main__":
    typer.run(main)
