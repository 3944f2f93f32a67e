"""The base install, outside the checkout, with no torch, Java or Redis to be found."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.game import as_lines, from_lines, march, result

REPOSITORY = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("newcomer")
    subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
    return home


def install(home, requirement):
    pip = [home / "venv/bin/pip", "--quiet"]
    subprocess.run([*pip, "uninstall", "--yes", "squadsense"], check=True)
    subprocess.run(
        [*pip, "install", "--no-compile", "--constraint", REPOSITORY / "constraints.txt", requirement], check=True
    )


def run(home, *arguments, input=b""):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env["PATH"] = str(home / "venv/bin")
    return subprocess.run(arguments, input=input, cwd=home, env=env, capture_output=True, timeout=300)


def assert_replay_and_demo_work(home):
    assert b"No module named 'torch'" in run(home, "python", "-c", "import torch").stderr
    replayed = run(home, "squadsense", "replay", "-", input=as_lines([result(), *march("wedge")]))
    assert [event.get("label", event["type"]) for event in from_lines(replayed.stdout)] == ["style", "none", "wedge"]

    demo = run(home, "squadsense", "demo", "--port", "0", "--seconds", "8")
    assert demo.returncode == 0, demo.stderr.decode()
    assert b"http://127.0.0.1:" in demo.stdout
    assert b"alpha" in demo.stdout


def test_from_a_wheel(home):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", home, REPOSITORY], check=True, capture_output=True
    )
    (wheel,) = home.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert 0 < sum(entry.file_size for entry in archive.infolist() if "/weights/" in entry.filename) <= 5_000_000

    install(home, wheel)
    assert_replay_and_demo_work(home)
    training = run(home, "squadsense", "formations", "train", "--out", "model")
    assert (training.returncode, b"torch" in training.stderr, b"Traceback" in training.stderr) == (1, True, False)


def test_from_a_git_url(home):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this is not a git checkout")
    install(home, f"git+{REPOSITORY.as_uri()}")
    (installed,) = (home / "venv").glob("lib/*/site-packages")
    tracked = subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD", "models", "streams"], cwd=REPOSITORY
    )
    assert [name for name in tracked.decode().split() if not (installed / name.partition("/")[2]).exists()] == []
    assert run(home, "squadsense", "--version").returncode == 0
