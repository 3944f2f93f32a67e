"""The CPU time and memory of reading a 90-minute OCAP battle of 200 players into an archive, and a folder of battles.

The peer only loads the same file with Python's `json`.
"""

import gzip
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import orjson

from benchmarks.publishing import publish

SQUADS, MEMBERS, SHOTS = 25, 8, 30_000


def write_battle(path: Path, frames: int) -> Path:
    """Two sides close in over 3 km, a frame a second. Squads walk and halt in turns, and the last third is bloody."""
    chance, entities, events = np.random.default_rng(0), list[Any](), list[Any]()
    for squad in range(SQUADS):
        north = 1 - 2 * (squad % 2)
        walking = (chance.random(frames // 60 + 1) < 0.3).repeat(60)[:frames]
        bearing = np.radians(90 - 90 * north + chance.normal(0, 40, frames // 60 + 1).repeat(60)[:frames])
        path_m = (1.2 * walking * np.exp(1j * bearing)).cumsum() + complex(-1500 * north, 80 * squad)
        for id_ in range(squad * MEMBERS, (squad + 1) * MEMBERS):
            at = (path_m + chance.normal(0, 12, 2) @ [1, 1j] + chance.normal(0, 0.1, (frames, 2)) @ [1, 1j]).round(2)
            dies, name = int(frames * chance.uniform(0.66, 1.2)), f"Player {id_}"
            samples = zip(at.imag.tolist(), at.real.tolist(), np.degrees(bearing).round().tolist(), strict=True)
            fired = np.sort(
                chance.integers(frames // 2, min(dies, frames), SHOTS * frames // 5400 // SQUADS // MEMBERS)
            )
            entities.append(
                {"id": id_, "type": "unit", "name": name, "group": f"Alpha {squad}", "isPlayer": 1, "startFrameNum": 0}
                | {"side": "WEST" if north > 0 else "EAST"}
                | {"positions": [[[x, y, 0], yaw, int(n <= dies), 0, name, 1] for n, (x, y, yaw) in enumerate(samples)]}
                | {"framesFired": [[n, [at[n].imag.item(), at[n].real.item() + 200 * north]] for n in fired.tolist()]}
            )
            events += [[dies, "killed", id_, [abs(id_ - MEMBERS), "M4"], 200]] * (dies < frames)
    mission = {"worldName": "Altis", "captureDelay": 1, "entities": entities, "events": sorted(events)}
    path.write_bytes(gzip.compress(orjson.dumps(mission), 1))
    return path


def measure(*arguments: str | Path) -> dict[str, float]:
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return {"cpu_s": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1024}


def main() -> None:
    with TemporaryDirectory() as name:
        folder, season = Path(name), Path(name, "season")

        def replay(path: Path) -> dict[str, float]:
            return measure("-m", "squadsense", "replay", "--archive", folder / f"{path.name}-archive", path)

        season.mkdir()
        for path, frames in ((folder / "long.json.gz", 5400), (folder / "short.json.gz", 120)):
            # A child's peak starts at its parent's, so the files are made elsewhere.
            measure("-c", f"from benchmarks.recordings import *; write_battle(Path({str(path)!r}), {frames})")
        for n in range(100):
            (season / f"{n}.json.gz").symlink_to(folder / "short.json.gz")
        replay(season / "0.json.gz")  # it may have to compile
        load = "import gzip, json, sys; json.load(gzip.open(sys.argv[1]))"
        found = {
            "90 minutes": replay(folder / "long.json.gz"),
            "90 minutes, json.load alone": measure("-c", load, folder / "long.json.gz"),
            "2 minutes": replay(folder / "short.json.gz"),
            "a hundred of 2 minutes": replay(season),
        }
    publish("recordings", found)


if __name__ == "__main__":
    main()
