"""The cost of an event, and memory, as the numbers of players and live squads grow tenfold."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.publishing import publish
from benchmarks.system.rig import Contender, Deploy, compete, memory_mb, rig, start
from deploy.local import traffic
from deploy.local.deployment import Deployment
from squadsense.broker.topics import RECORDING
from squadsense.store.styles import swap_catalogue
from squadsense.store.write import Write
from squadsense_models.styles import StyleModel, simulate_results

ORIGINALS = 500


def populate(deployment: Deployment, players: int) -> None:
    """Store lookalikes of 500 players who have played a season, under the ids that the traffic uses.

    Each has its own draw from the results of the original's style. Exact copies would be found out as styles.
    """
    model, store, chance = StyleModel(), deployment.store, random.Random(0)
    for result in simulate_results(players=ORIGINALS, results=40_000, styles=4).results:
        model.learn_one(result)
        if model.catalogue.results > 30_000:
            break
    write = Write(store)
    swap_catalogue(write, model.catalogue, b"")
    write.commit()
    rows: dict[int, list[bytes]] = defaultdict(list)
    for player in model.players.values():
        rows[player.counted_in] += _rows(player.window)
    for id_, player in model.players.items():
        windows = (
            b"".join(chance.choices(rows[player.counted_in], k=player.rows)) for _ in range(players // ORIGINALS)
        )
        copies = (replace(player, window=window).to_bytes() for window in windows)
        store.redis.mset({store.keys.player(f"{id_}-{n}"): copy for n, copy in enumerate(copies)})


def _rows(window: bytes) -> Iterator[bytes]:
    while window:
        yield window[: window[0]]
        window = window[window[0] :]


def redis_mb(deployment: Deployment) -> float:
    memory = deployment.store.redis.info("memory")
    return float((memory["used_memory"] - memory["used_memory_startup"] - memory["mem_not_counted_for_evict"]) / 2**20)


def with_players(deployment: Deployment, players: int) -> Contender:
    populate(deployment, players)
    load = traffic.results(deployment.settings, 1000, players=players)
    return Contender(deployment, "styles", start(deployment, "styles"), load, 4, 40)


def with_squads(deployment: Deployment, squads: int) -> Contender:
    load = traffic.battles(deployment.settings, squads, kind=RECORDING)
    return Contender(deployment, "formations", start(deployment, "formations"), load, 4, 400_000 / squads / traffic.HZ)


def compare(deploy: Deploy, make: Callable[[Deployment, int], Contender], what: str, *counts: int) -> dict[str, object]:
    with ExitStack() as stack:
        contenders = {f"{count:,} {what}": make(stack.enter_context(deploy()), count) for count in counts}
        compete(contenders.values())
        return {
            name: {**each.rates, "worker_mb": round(memory_mb(*each.workers)), "redis_mb": redis_mb(each.deployment)}
            for name, each in contenders.items()
        }


def main() -> None:
    with rig() as deploy:
        squads = compare(deploy, with_squads, "live squads", 1000, 10_000)
        players = compare(deploy, with_players, "players", 100_000, 1_000_000)
    publish("system-scale", squads | players)


if __name__ == "__main__":
    main()
