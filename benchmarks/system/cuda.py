"""The whole formations worker on a GPU, with the shipped ensemble and the paper's pair, beside the last release."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.publishing import publish
from benchmarks.side_by_side import OURS, RELEASE
from benchmarks.system.rig import WARM_UP_S, Deploy, play, rig, start
from deploy.local import traffic
from deploy.local.deployment import until
from squadsense_models.formations import Ensemble, ModelError

SHIPPED_S, PAPER_S = 30, 4  # of traffic


def rates(deploy: Deploy, who: str, seconds: float, **settings: object) -> dict[str, int]:
    """Ticks a second by the wall clock too, since a CPU's clock misses the wait for a GPU."""
    with deploy(**settings) as deployment:
        worker = start(deployment, "formations", who)
        battles = traffic.battles(deployment.settings, 1000, kind=traffic.RECORDING)
        load, sent = list(traffic.lasting(WARM_UP_S + seconds, battles)), 0

        def take(stretch: list[traffic.Timed]) -> int:
            nonlocal sent
            ticks = traffic.SQUADS_PER_MATCH * sum(m.kind == traffic.RECORDING for _, m in stretch)
            sent += ticks
            play(deployment, stretch)
            until(lambda: worker.metric("events_in_total", type="tick") >= sent, 600, "the worker to catch up")
            return ticks

        take([timed for timed in load if timed[0] < WARM_UP_S])
        began, cpu_s = time.monotonic(), worker.cpu_s
        ticks = take([timed for timed in load if timed[0] >= WARM_UP_S])
        return {
            "ticks_per_second": round(ticks / (time.monotonic() - began)),
            "ticks_per_cpu_second": round(ticks / (worker.cpu_s - cpu_s)),
        }


def save_papers_pair(folder: Path) -> None:
    """Untrained, which costs the same to run."""
    from squadsense_models.formations.classifier import Card
    from squadsense_models.formations.corpus import RECIPES
    from squadsense_models.formations.networks import Networks

    recipe = RECIPES["paper"]
    Networks(Card(recipe.labels, recipe.raster, recipe.backbones)).save(folder)


def main() -> None:
    try:
        Ensemble.load(device="cuda")
    except ModelError as error:
        print(f"Skipped. {error}")
        return
    import torch

    both = (OURS, RELEASE)
    with rig() as deploy, TemporaryDirectory() as paper:
        save_papers_pair(Path(paper))
        found = {
            "shipped, on the CPU": {who: rates(deploy, who, SHIPPED_S, device="cpu") for who in both},
            "shipped, on CUDA": {who: rates(deploy, who, SHIPPED_S, device="cuda") for who in both},
            "the paper's, on CUDA": {who: rates(deploy, who, PAPER_S, device="cuda", model=paper) for who in both},
        }
    publish("system-cuda", {"gpu": torch.cuda.get_device_name(), **found})


if __name__ == "__main__":
    main()
