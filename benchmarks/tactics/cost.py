"""What tactics add to the cost of a tick: in the worker, and in matches of more and more squads."""

import time
from contextlib import ExitStack
from typing import Any

from benchmarks.publishing import publish
from benchmarks.system.rig import Contender, compete, rig, start
from deploy.local import traffic
from squadsense.settings import load_settings
from squadsense.stages.base import Batch
from squadsense.stages.formations import FormationStage
from squadsense_models.events.schema import CombatEvent, Event, as_game_event
from squadsense_models.formations import simulate_match

MODES = ("off", "auto", "on")
SECONDS, BATCH = 120, 1000


def in_the_worker() -> dict[str, object]:
    """Every squad has enemies in range, and there is no combat, so `auto` waits throughout."""
    with rig() as deploy, ExitStack() as stack:
        contenders = {}
        for mode in MODES:
            deployment = stack.enter_context(deploy(tactics=mode))
            load = traffic.battles(deployment.settings, 1000, kind=traffic.RECORDING)
            contenders[mode] = Contender(deployment, "formations", [start(deployment, "formations")], load, 20)
        compete(contenders.values(), turns=3)
    cost = contenders["on"].cpu_s / contenders["off"].cpu_s
    return {**{mode: each.rates for mode, each in contenders.items()}, "cost_of_on_against_off": cost}


def melee(squads: int) -> list[Event]:
    """All on one small map, and each squad fires at the next once a second."""
    ticks = list(simulate_match("m", squads=squads, units=8, seconds=SECONDS, hz=traffic.HZ, seed=0))
    events: list[Event] = []
    for tick, enemy in zip(ticks, [*ticks[1:], ticks[0]], strict=True):
        events.append(as_game_event(tick))
        if tick.ts.is_integer():
            who: dict[str, Any] = {"attacker": tick.unit_ids[0], "victim": enemy.unit_ids[0]}
            events.append(CombatEvent(kind="hit", match_id="m", ts=tick.ts, **who))
    return events


def cpu_s(mode: str, events: list[Event]) -> float:
    stage = FormationStage(load_settings(tactics=mode, device="cpu"))
    stage.warm_up()
    started = time.process_time()
    for first in range(0, len(events), BATCH):
        stage.process(Batch(events[first : first + BATCH]))
    return time.process_time() - started


def added_us_a_tick(squads: int) -> float:
    events = melee(squads)
    rounds = [{mode: cpu_s(mode, events) for mode in ("off", "on")} for _ in range(3)]
    off, on = (min(each[mode] for each in rounds) for mode in ("off", "on"))
    return 1e6 * (on - off) / (squads * SECONDS * traffic.HZ)


def main() -> None:
    by_size = {f"{squads} squads": round(added_us_a_tick(squads), 1) for squads in (6, 12, 25, 50)}
    publish("tactics-cost", {"worker": in_the_worker(), "added_us_for_each_tick": by_size})


if __name__ == "__main__":
    main()
