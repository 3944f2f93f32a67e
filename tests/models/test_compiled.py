"""Where a kernel's code is kept and found. A small package stands in for the models, which take long to compile."""

import subprocess
import sys

import pytest

from benchmarks.startup import make_read_only
from squadsense_models.compiled import usable_portable_cpus

KERNEL = """
from squadsense_models.compiled import compiled
from game.helpers import scale

@compiled
def total(count):
    return scale(count) + 1
"""
HELPERS = """
from squadsense_models.compiled import inner

@inner
def scale(count):
    return 2 * count
"""
RUN = """
from contextlib import nullcontext
from squadsense_models.compiled import compile_watchers
from game.kernel import total
compile_watchers.append(lambda name: nullcontext(print("compiled")))
print(total(20))
"""
CALLER = """
from squadsense_models.compiled import compiled
from game.kernel import total
print(compiled(lambda count: 2 * total(count))(20), total(1))
"""


@pytest.fixture
def package(tmp_path):
    (package := tmp_path / "game").mkdir()
    (package / "kernel.py").write_text(KERNEL)
    (package / "helpers.py").write_text(HELPERS)
    return package


def run(package, prefix=(), script=RUN, **env):
    env = {"HOME": "/nonexistent", "PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_LOCATOR_CLASSES": "", **env}
    command = [*prefix, sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=package.parent, env=env, text=True).split()


def test_code_is_kept_until_a_helper_in_another_file_changes(package):
    assert run(package) == ["compiled", "41"]
    assert run(package) == ["41"]
    (package / "helpers.py").write_text(HELPERS.replace("2 *", "3 *"))
    assert run(package) == ["compiled", "61"]


def test_a_new_kernel_can_call_a_stored_one(package):
    run(package)
    (package.parent / "caller.py").write_text(CALLER)
    assert run(package, script="import caller") == ["82", "3"]


def test_a_torn_file_is_compiled_again(package):
    run(package)
    (stored,) = package.glob("__pycache__/*.nbc")
    stored.write_bytes(stored.read_bytes()[:100])
    assert run(package)[-1] == "41"
    assert stored.stat().st_size > 100


def test_portable_code_is_found_as_in_a_container(package):
    """That is on another CPU, by another user, in a folder that has moved, is read-only and has other mtimes."""
    run(package, NUMBA_CPU_NAME=usable_portable_cpus()[0], NUMBA_CPU_FEATURES="")
    (package.parent / "image").mkdir()
    package = package.rename(package.parent / "image" / package.name)
    assert run(package, make_read_only(package)) == ["41"]


@pytest.mark.skipif("x86-64-v3" not in usable_portable_cpus(), reason="this CPU cannot run x86-64-v3")
def test_a_cpu_is_not_given_instructions_that_it_lacks(package):
    run(package, NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="")
    assert run(package, NUMBA_CPU_NAME="nehalem", NUMBA_CPU_FEATURES="+sse4.2,-avx2") == ["compiled", "41"]
