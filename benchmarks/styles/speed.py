"""CPU time at the paper's size: the commands whole, and the model alone beside its peers.

`benchmarks.styles.replay` compares `replay` with the last release.
"""

import resource
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_limits

from benchmarks.publishing import publish
from benchmarks.styles.peers import player_ridge, river_regression
from squadsense_models.styles import Catalogue, MatchResult, Player, StyleModel, simulate_results
from squadsense_models.styles.paper import fit_paper


def seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def command_seconds(*arguments: object) -> float:
    """From start to exit, imports and JSON included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "squadsense", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def best_in_turn(**jobs: Callable[[], float]) -> dict[str, float]:
    """The lowest of three times for each. They take turns, so that a busy spell of the machine slows them all alike."""
    turns = [{name: job() for name, job in jobs.items()} for _ in range(3)]
    return {name: min(turn[name] for turn in turns) for name in jobs}


def learned(results: list[MatchResult]) -> None:
    model = StyleModel()
    for start in range(0, len(results), 1000):
        model.learn_many(results[start : start + 1000])


def worker_costs(model: StyleModel) -> dict[str, float]:
    """What a worker pays besides learning."""
    player = max(model.players.values(), key=lambda player: player.matches)
    stored, pending = model.catalogue.to_bytes(), {player_id: model.players[player_id] for player_id in model.pending}
    round_trips = seconds(lambda: [Player.from_bytes(player.to_bytes()) for _ in range(10_000)])
    rebuilds = seconds(lambda: [StyleModel(None, Catalogue.from_bytes(stored), pending) for _ in range(100)])
    return {
        "player_to_and_from_bytes_us": round(round_trips * 100, 1),
        "rebuild_ms": round(rebuilds * 10, 1),
        "pending_players": len(pending),
        "catalogue_kb": round(len(stored) / 1000),
    }


def main() -> None:
    results, model = simulate_results().results, StyleModel()
    StyleModel().learn_many(results[:1000])  # compiles
    with threadpool_limits(1), TemporaryDirectory() as folder:
        file = Path(folder) / "results.jsonl"
        command_seconds("simulate", "--paper", "--matches", 0, "--out", file)
        spent = best_in_turn(
            replay=lambda: command_seconds("replay", file),
            learn_many=lambda: seconds(lambda: learned(results)),
            player_ridge_in_numpy=lambda: seconds(lambda: player_ridge(results, 20)),
            river_linear_regression=lambda: seconds(lambda: river_regression(results)),
        )
        spent["learn_one"] = seconds(lambda: deque(map(model.learn_one, results), maxlen=0))
        fit = best_in_turn(
            styles_fit=lambda: command_seconds("styles", "fit", file),
            fit_paper_alone=lambda: seconds(lambda: fit_paper(results)),
        )
        found = {
            "results_a_cpu_second": {name: round(len(results) / cpu) for name, cpu in spent.items()},
            "cpu_seconds": {name: round(cpu, 1) for name, cpu in fit.items()},
            "worker": worker_costs(model),
        }
    publish("styles-speed", found)


if __name__ == "__main__":
    main()
