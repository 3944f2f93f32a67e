"""Forecasts and recovered styles with default settings, beside a tuned ridge regression for each player."""

from dataclasses import asdict
from typing import Any

import typer
from threadpoolctl import threadpool_limits

from benchmarks.publishing import publish
from benchmarks.styles.peers import tuned_ridge
from benchmarks.styles.scoring import assessments, calibration, recovery, rmse
from benchmarks.styles.workers import learn_in_shares
from squadsense_models.styles import simulate_results

SMALL = {"players": 400, "results": 80_000}
# A name, the simulator's settings, and the number of workers.
CASES: list[tuple[str, dict[str, Any], int]] = [
    ("paper size, seed 0", {"seed": 0}, 1),
    ("paper size, seed 1", {"seed": 1}, 1),
    ("small, seed 0", SMALL, 1),
    ("small, seed 1", SMALL | {"seed": 1}, 1),
    ("small, seed 2", SMALL | {"seed": 2}, 1),
    ("small, seed 0, three workers", SMALL, 3),
    ("small, 5 styles", SMALL | {"styles": 5}, 1),
    ("small, noise 0.3", SMALL | {"noise": 0.3}, 1),
    ("small, individuality 0.1", SMALL | {"individuality": 0.1}, 1),
    ("small, no styles, individuality 0.15", SMALL | {"styles": 0, "individuality": 0.15}, 1),
    ("paper size, no styles", {"styles": 0}, 1),
]


def on_planted_styles(settings: dict[str, Any], workers: int) -> dict[str, object]:
    simulation = simulate_results(**settings)
    model, outputs = learn_in_shares(simulation.results, workers)
    events = assessments(outputs)
    error = rmse(simulation.results, [event.expected_log_score for event in events])
    floor = rmse(simulation.results, simulation.true_log_scores)
    found = {"styles": len(model.styles()), "rmse": error, "floor": floor, **asdict(recovery(simulation, events))}
    if settings.get("styles") == 0:
        return {name: found[name] for name in ("styles", "largest_share", "rmse", "floor")}
    if workers > 1:
        return found
    ridge = tuned_ridge(simulation.results)
    closed = round((ridge - error) / (ridge - floor), 2)
    return found | {"ridge_rmse": ridge, "gap_closed": closed, "calibration": calibration(simulation, events)}


def main() -> None:
    found = {}
    with threadpool_limits(1):
        for name, settings, workers in CASES:
            found[name] = on_planted_styles(settings, workers)
            typer.echo(f"{name}: {found[name]}", err=True)
    publish("styles-accuracy", found)


if __name__ == "__main__":
    typer.run(main)
