"""How long a newcomer waits: the first `replay` after installing, and a new container until it is ready.

    python -m benchmarks.startup BATTLE.jsonl

No container engine is needed. Each run has a fresh copy of the packages, prepared as `deploy/Dockerfile` prepares them.
The container's copy is then read-only, has lost its mtimes, and is run as for another model of CPU, without root's
privileges. The figures are wall-clock seconds, so the machine should be idle.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import httpx
import psutil
import typer

from benchmarks.publishing import publish
from benchmarks.side_by_side import OURS, RELEASE
from deploy.local.release import FOLDER, ROOT, release
from deploy.local.services import LOOPBACK, free_port
from squadsense_models.compiled import usable_portable_cpus

SQUADSENSE = [sys.executable, "-m", "squadsense"]
OTHER_USER, PATIENCE_S = 10001, 600


@contextmanager
def install_copy(tree: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a folder that holds a tree's packages with no compiled kernels, and the environment that runs them."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "site-packages")
        for part in ("models", "streams"):
            shutil.copytree(tree / part, folder, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
        compileall = [sys.executable, "-m", "compileall", "-q", "--invalidation-mode", "unchecked-hash", str(folder)]
        subprocess.run(compileall, check=True)
        Path(scratch).chmod(0o755)
        env = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "SQUADSENSE_"))}
        yield folder, env | {"PYTHONPATH": str(folder)}


def make_read_only(folder: Path) -> list[str]:
    """Make a folder as an image's is to its user, and return what a command must begin with to see it that way."""
    is_root = os.geteuid() == 0
    for path in [*folder.rglob("*"), folder]:
        os.utime(path, (0, 0))
        path.chmod(path.stat().st_mode & 0o555)
        if is_root:
            os.chown(path, OTHER_USER, OTHER_USER)
    return [shutil.which("setpriv") or "setpriv", "--bounding-set=-all", "--inh-caps=-all"] if is_root else []


def time_first_replay(tree: Path, battle: Path) -> dict[str, float]:
    with install_copy(tree) as (_, env):
        started, cpu_before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*SQUADSENSE, "replay", str(battle)], env=env, check=True, stdout=subprocess.DEVNULL)
        cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before
        return {"seconds": time.monotonic() - started, "cpu_seconds": cpu_s}


def time_new_container(tree: Path, battle: Path) -> dict[str, float]:
    """Also count the kernels that it compiles, up to the end of a battle and some results."""
    with install_copy(tree) as (folder, env), tempfile.TemporaryDirectory() as writable:
        if tree == ROOT:
            subprocess.run([*SQUADSENSE, "compile", "--portable"], env=env, check=True)
        squadsense = [*make_read_only(folder), *SQUADSENSE]
        results = subprocess.check_output([*SQUADSENSE, "simulate", "--results=3000", "--players=50", "--matches=0"])
        env |= {"HOME": "/nonexistent", "NUMBA_CACHE_DIR": writable}
        if "x86-64-v3" in usable_portable_cpus():
            env["NUMBA_CPU_NAME"] = "haswell"
        port = free_port()
        command, started = [*squadsense, "serve", "--host", LOOPBACK, "--port", str(port)], time.monotonic()
        with subprocess.Popen(command, env=env, cwd=writable) as server:
            try:
                _wait_until_ready(server, port)
                found = {"seconds": time.monotonic() - started}
                found["cpu_seconds"] = sum(psutil.Process(server.pid).cpu_times()[:2])
            finally:
                server.terminate()
        events = battle.read_bytes() + results
        replay = [*squadsense, "replay", "-"]
        subprocess.run(replay, input=events, env=env, cwd=writable, check=True, stdout=subprocess.DEVNULL)
        return found | {"kernels_compiled": len(list(Path(writable).rglob("*.nbc")))}


def _wait_until_ready(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + PATIENCE_S
    with httpx.Client(trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"http://{LOOPBACK}:{port}/readyz").is_success:
                    return
            time.sleep(0.05)
    raise RuntimeError("The server did not become ready.")


def main(battle: Annotated[Path, typer.Argument(help="One match's ticks and combat, as plain JSON Lines.")]) -> None:
    release()
    trees = {OURS: ROOT, RELEASE: FOLDER}
    found = {
        "first_replay": {name: time_first_replay(tree, battle) for name, tree in trees.items()},
        "new_container": {name: time_new_container(tree, battle) for name, tree in trees.items()},
    }
    publish("startup", found)


if __name__ == "__main__":
    typer.run(main)
