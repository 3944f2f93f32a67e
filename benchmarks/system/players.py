"""The cost of a result, and memory, among 100,000 players and among a million."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.publishing import publish
from benchmarks.system.rig import Contender, compete, rig, start
from deploy.local import traffic
from deploy.local.deployment import Deployment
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
    model.save(snapshot := deployment.folder / "originals.snapshot")
    deployment.run("state", "import", snapshot).check_returncode()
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


def main() -> None:
    with rig() as deploy, ExitStack() as stack:
        contenders = {}
        for players in (100_000, 1_000_000):
            deployment = stack.enter_context(deploy())
            populate(deployment, players)
            load = traffic.results(deployment.settings, 1000, players=players)
            contenders[players] = Contender(deployment, "styles", [start(deployment, "styles")], load, 10)
        compete(contenders.values(), turns=4)
        publish("system-players", {f"{n:,} players": each.rates | each.memory for n, each in contenders.items()})


if __name__ == "__main__":
    main()
