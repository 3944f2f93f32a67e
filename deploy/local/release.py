"""The last release, taken from the repository's history, to upgrade from and to measure against."""

import compileall
import fcntl
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from deploy.local.services import CannotStart

COMMIT = "79ceb2f"
ROOT = Path(__file__).parents[2]
FOLDER = ROOT / ".local" / f"release-{COMMIT}"
PARTS = ("models", "streams")
WARM_UP_FORMATIONS = """
from squadsense.settings import load_settings
from squadsense.stages import FormationStage
FormationStage(load_settings()).warm_up()
"""


def release() -> dict[str, str]:
    """Return the environment in which `python -m squadsense` is that release. The first call takes minutes."""
    FOLDER.parent.mkdir(exist_ok=True)
    with (FOLDER.parent / "release.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not FOLDER.exists():
            with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:
                draft = Path(scratch, COMMIT)
                _extract(draft)
                _compile(draft)
                draft.rename(FOLDER)
    return _environment(FOLDER)


def _extract(folder: Path) -> None:
    archive = subprocess.run(["git", "archive", COMMIT, *PARTS], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise CannotStart(f"This checkout lacks commit {COMMIT}. `git fetch --unshallow` fetches it.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder)


def _compile(folder: Path) -> None:
    """Compile its kernels. Otherwise its styles worker says that it is ready, and then compiles for a minute."""
    compileall.compile_dir(folder, quiet=1)
    run = partial(subprocess.run, env=os.environ | _environment(folder), stdout=subprocess.PIPE, check=True)
    run([sys.executable, "-c", WARM_UP_FORMATIONS])
    results = run([sys.executable, "-m", "squadsense", "simulate", "--results=6000", "--players=40", "--matches=0"])
    run([sys.executable, "-m", "squadsense", "replay", "-"], input=results.stdout)


def _environment(folder: Path) -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in PARTS)}


if __name__ == "__main__":
    try:
        release()
    except CannotStart as error:
        print(error)  # the tests that need it skip
