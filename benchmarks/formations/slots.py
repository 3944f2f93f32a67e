"""Who is blamed when one unit leaves an ordered formation, beside a least-squares fit, and what slots cost.

python -m benchmarks.formations.slots
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.formations.results import best_seconds, publish
from benchmarks.formations.strays import ORDERS, Out, blame, ordered_runs, out_by
from squadsense_models.formations import Ensemble, FormationModel, Tick, simulate_match
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.shapes import SHAPES
from squadsense_models.formations.slots import OUT_SPACINGS, Layouts
from squadsense_models.ticks import TickBatch

SEED = 100
"""The constants were chosen on lower seeds."""
LAYOUTS = Layouts(ORDERS, {shape.name: shape for shape in SHAPES})


def by_least_squares(run: list[Tick]) -> Out:
    """Each second on its own: Hungarian matching and a Procrustes fit, from every layout and eight bearings."""
    count, order = len(run[0].unit_ids), ORDERS.index(run[0].order or "")
    forms, points = LAYOUTS.table_for(np.array([count]))
    first, layouts = forms[order, count][["first", "layouts"]].item()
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


def main() -> None:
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
    publish("slots", found | {"us_a_tick": microseconds(ensemble)})


if __name__ == "__main__":
    main()
