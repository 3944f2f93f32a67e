"""How the models' hot loops are compiled."""

import functools
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them use vector instructions; infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def compiled(function: Function) -> Function:
    """Compile with numba on first use, and keep the machine code for the next process."""
    # numba files the code under the function's name and watches only its own file, so after an upgrade it would go
    # on running the old form of whatever the function calls in other files.
    function.__qualname__ += f"_{_edition(function.__module__.split('.')[1]):08x}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inner(function: Function) -> Function:
    """For a function that `compiled` ones call. It gets no entry from Python, which takes time to compile."""
    return register_jitable(**_OPTIONS)(function)


@functools.cache
def _edition(model: str) -> int:
    """A checksum of the files that hold one model's compiled code."""
    sources = (path.read_bytes() for path in sorted((Path(__file__).parent / model).rglob("*.py")))
    return zlib.crc32(b"".join(source for source in sources if b"numba" in source or b"compiled" in source))


@inner
def length(vector: complex) -> float:
    """Several times quicker than `abs`, but infinite for coordinates past 1e154."""
    return math.sqrt(vector.real * vector.real + vector.imag * vector.imag)
