"""The last release, taken from the repository's history, to upgrade from and to measure against."""

import compileall
import io
import os
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from deploy.local.services import CannotStart

COMMIT = "79ceb2f"
ROOT = Path(__file__).parents[2]
FOLDER = ROOT / ".local" / f"release-{COMMIT}"


def release() -> dict[str, str]:
    """Return the environment in which `python -m squadsense` is that release."""
    if not FOLDER.exists():
        archive = subprocess.run(["git", "archive", COMMIT, "models", "streams"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise CannotStart(f"This checkout lacks commit {COMMIT}. `git fetch --unshallow` fetches it.")
        FOLDER.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
                tar.extractall(Path(scratch, COMMIT))
            compileall.compile_dir(scratch, quiet=1)  # as an installer would
            with suppress(OSError):  # another run got there first
                Path(scratch, COMMIT).rename(FOLDER)
    return {"PYTHONPATH": os.pathsep.join(str(FOLDER / part) for part in ("models", "streams"))}
