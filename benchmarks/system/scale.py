"""The cost of a tick, and memory, among 1,000 live squads and among 10,000, beside the last release."""

from contextlib import ExitStack
from itertools import product

from benchmarks.publishing import publish
from benchmarks.side_by_side import OURS, RELEASE
from benchmarks.system.rig import Contender, compete, rig, start
from deploy.local import traffic

FEW, MANY = 1000, 10_000
TICKS_A_TURN = 200_000


def main() -> None:
    with rig() as deploy, ExitStack() as stack:
        contenders = {}
        for who, squads in product((OURS, RELEASE), (FEW, MANY)):
            deployment = stack.enter_context(deploy(idle_s=3600))  # none is forgotten while it waits for its turn
            load = traffic.battles(deployment.settings, squads, kind=traffic.RECORDING)
            workers, turn_s = [start(deployment, "formations", who)], TICKS_A_TURN / squads / traffic.HZ
            contenders[who, squads] = Contender(deployment, "formations", workers, load, turn_s)
        compete(contenders.values())

        found = {}
        for who in (OURS, RELEASE):
            few, many = (contenders[who, squads].rates["events_per_cpu_second"] for squads in (FEW, MANY))
            found[who] = {
                **{f"{n:,} live squads": contenders[who, n].rates | contenders[who, n].memory for n in (FEW, MANY)},
                "extra_cost_of_a_tick_percent": round(100 * (few / many - 1)),
            }
    publish("system-scale", found)


if __name__ == "__main__":
    main()
