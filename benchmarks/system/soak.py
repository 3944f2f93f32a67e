"""Memory over twenty minutes of matches that start and end."""

import time

from benchmarks.publishing import publish
from benchmarks.system.rig import rig, start
from deploy.local import traffic
from deploy.local.deployment import Deployment

MINUTES, SQUADS, RESULTS_PER_S = 20, 100, 50


def redis_kb(deployment: Deployment, pattern: str) -> int:
    redis = deployment.store.redis
    return round(sum(redis.memory_usage(key, 0) or 0 for key in redis.scan_iter(pattern, 10_000)) / 1024)


def main() -> None:
    with rig() as deploy, deploy() as deployment:
        settings, keys = deployment.settings, deployment.store.keys
        formations, styles = start(deployment, "formations"), start(deployment, "styles")
        load = traffic.battles(settings, SQUADS), traffic.results(settings, RESULTS_PER_S, players=500)
        live = keys.match("*"), keys.view("*"), keys.matches
        by_minute: dict[str, list[int]] = {}
        with traffic.playing(settings, *load):
            for _ in range(MINUTES):
                time.sleep(60)
                now = {
                    "formations_worker_mb": round(formations.memory_mb),
                    "styles_worker_mb": round(styles.memory_mb),
                    "live_match_keys_kb": sum(redis_kb(deployment, each) for each in live),
                    "feeds_kb": redis_kb(deployment, keys.feed("*")),
                }
                for name, figure in now.items():
                    by_minute.setdefault(name, []).append(figure)
    publish("system-soak", {"live_squads": SQUADS, "results_a_second": RESULTS_PER_S, "by_minute": by_minute})


if __name__ == "__main__":
    main()
