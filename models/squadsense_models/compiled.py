"""Compile the models' hot loops with numba, and keep the machine code for the next process.

A kernel is marked `@compiled`, and the functions that only kernels call are marked `@inner`. This differs from
`numba.njit(cache=True)` in two ways:

- Only the kernel becomes machine code, with its helpers linked in. numba would also make machine code of each
  helper, and again in every caller up the chain.
- Its code is found by the content of the sources, in folders that may be read-only, and may have been made for a whole
  class of CPUs. So a container image can hold it.

Both reach into numba, which is why it is pinned to one minor release.
"""

import functools
import gc
import hashlib
import inspect
import math
import os
import pickle
import sys
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

PORTABLE_CPUS = {
    "x86-64-v3": {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave", "sse4.2", "popcnt", "cx16"},
    "generic": set(),
}
"""Classes of CPU, the fastest first, with the features that each needs."""

compile_watchers: list[Callable[[str], AbstractContextManager[object]]] = []
"""Each is given the full name of a kernel that has no stored code, and is entered while that is compiled."""

# Sums may be reordered, which lets them use vector instructions. Infinities and NaN keep their meaning, but give
# `math.isfinite` only a stored value: numba computes x - x, which is folded away when x is a product.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Function) -> Function:
    """Make a kernel, which is loaded or compiled when it is first called."""
    return function if numba.config.DISABLE_JIT else cast(Function, _Kernel(function))


def compiled_as_one(function: Function) -> Function:
    """Make a kernel whose helpers in the same file are optimised only as part of it, which compiles much sooner.

    It rounds differently in the last bit. No other kernel may call those helpers.
    """
    return function if numba.config.DISABLE_JIT else cast(Function, _Kernel(function, as_one=True))


def inner(function: Function) -> Function:
    """Let kernels call a function. From Python it stays an ordinary one, which saves compiling an entry."""
    return register_jitable(**_OPTIONS)(function)


@inner
def length(vector: complex) -> float:
    """Return `abs(vector)`. This is several times quicker, but infinite for coordinates past 1e154."""
    return math.sqrt(vector.real * vector.real + vector.imag * vector.imag)


def usable_portable_cpus() -> list[str]:
    """Return the classes of CPU whose code this machine can run, the fastest first."""
    _, _, features = _target()
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return [cpu for cpu, needed in PORTABLE_CPUS.items() if needed <= present]


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], *, as_one: bool = False) -> None:
        super().__init__(function, targetoptions={"nopython": True, **_OPTIONS})
        self._cache, self._as_one = _CodeCache(function), as_one

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, ExitStack() as stack:
            if sig not in self.overloads and not self._cache.find(sig):
                for watcher in compile_watchers:
                    stack.enter_context(watcher(self._cache.name))
                stack.enter_context(_compiling_quickly(self.targetctx, self._own_helpers() if self._as_one else ()))
            return super().compile(sig)

    def _own_helpers(self) -> set[str]:
        functions = filter(inspect.isfunction, self.py_func.__globals__.values())
        return {function.__name__ for function in functions if function.__module__ == self.py_func.__module__}


class _CodeCache(NullCache):  # type: ignore[misc]
    """One kernel's machine code, in a file for each signature and CPU."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__name__}"
        self._function, self._source = function, Path(function.__code__.co_filename)

    def find(self, sig: Any) -> Path | None:
        """Return the file with the best code that this machine can run, if there is one."""
        triple, cpu, _ = target = _target()
        # A process that is aimed at a class of CPU is there to make its code, so it accepts no other.
        targets = [target, *((triple, each, "") for each in usable_portable_cpus() if cpu not in PORTABLE_CPUS)]
        folders = [*filter(None, [self._writable_folder]), self._source.parent / "__pycache__"]
        paths = (folder / self._file_name(sig, each) for each in targets for folder in folders)
        return next((path for path in paths if os.access(path, os.R_OK)), None)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if not (path := self.find(sig)):
            return None
        try:
            payload = pickle.loads(path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        # A refresh imports all of numba's compiler, which takes half a second. Finished code needs only the runtime.
        rtsys.initialize(target_context)
        with _using_library(target_context, JITCodeLibrary):  # another kernel may be compiling
            return CompileResult._rebuild(target_context, *payload)

    def save_overload(self, sig: Any, result: Any) -> None:
        if self._writable_folder and not result.library.has_dynamic_globals:
            path = self._writable_folder / self._file_name(sig, _target())
            draft = path.with_suffix(f".{os.urandom(4).hex()}")
            with suppress(OSError):  # on a full disk, the next process compiles again
                draft.write_bytes(numba.core.serialize.dumps(result._reduce()))
                draft.replace(path)

    @functools.cached_property
    def _writable_folder(self) -> Path | None:
        """Where numba would keep code: under NUMBA_CACHE_DIR, beside the source, or in the user's cache."""
        try:
            return Path(FunctionCache(self._function).cache_path)
        except RuntimeError:
            return None

    def _file_name(self, sig: Any, target: tuple[str, str, str]) -> str:
        key = (
            _hash_kernel_sources(self._source.parent),
            str(sig),
            target,
            numba.__version__,
            sys.implementation.cache_tag,
        )
        return f"{self._function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.nbc"


@functools.cache
def _hash_kernel_sources(folder: Path) -> str:
    """Hash this file, and those in `folder` that import it, since a kernel may call a helper in any of them."""
    sources = (path.read_bytes() for path in (Path(__file__), *sorted(folder.glob("*.py"))))
    return hashlib.sha256(b"".join(text for text in sources if b"squadsense_models.compiled" in text)).hexdigest()


def _target() -> tuple[str, str, str]:
    """Return the platform, the CPU and the CPU's features that numba compiles for."""
    return cast(tuple[str, str, str], CPUDispatcher.targetdescr.target_context.codegen().magic_tuple())


@contextmanager
def _compiling_quickly(target_context: Any, unoptimised: Container[str]) -> Iterator[None]:
    """Use `_LazyLibrary`, and pause the garbage collector, which would take a tenth of the time and find little."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        target_context.refresh()  # first, since numba's own runtime must become machine code at once
        with _using_library(target_context, functools.partial(_LazyLibrary, unoptimised=unoptimised)):
            yield
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def _using_library(target_context: Any, library_class: Any) -> Iterator[None]:
    """Change the class that holds each function's LLVM module. The caller must hold numba's compiler lock."""
    codegen = target_context.codegen()
    before, codegen._library_class = codegen._library_class, library_class
    try:
        yield
    finally:
        codegen._library_class = before


class _LazyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A function's LLVM module, which becomes machine code only if Python asks to call it."""

    def __init__(self, codegen: Any, name: str, unoptimised: Container[str]) -> None:
        super().__init__(codegen, name)
        self._is_optimised, self._has_machine_code = name not in unoptimised, False

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        if not self._has_machine_code:
            if not any(function.name == name for function in self._final_module.functions):
                self._define_environments()
                return 0
            self._has_machine_code = True
            super()._finalize_final_module()
        return cast(int, super().get_pointer_to_function(name))

    def _optimize_functions(self, module: Any) -> None:
        """Do as numba does, but without building its passes for each function that is only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        if self._is_optimised:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def _define_environments(self) -> None:
        """Define just the global variables that numba sets after compiling any function."""
        module, is_defined = self._final_module, self._codegen._engine.is_symbol_defined
        variables = [each for each in module.global_variables if "NumbaEnv" in each.name and not is_defined(each.name)]
        stub = llvm.parse_assembly("\n".join(map(str, variables)))
        stub.triple, stub.data_layout = module.triple, module.data_layout
        self._codegen._add_module(stub)
