"""The mathematics of squadsense: seeded, with no Kafka, Redis, network or wall clock."""

import ast
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

# ONNX Runtime reports to its maker unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def lazy_exports(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Return a package's `__getattr__`, `__dir__` and `__all__`, so that each name is imported on first use.

    The names are those that it imports under `if TYPE_CHECKING`. `lazy_loader` cannot export another package's names.
    """
    source = ast.parse(Path(sys.modules[package].__path__[0], "__init__.py").read_bytes())
    [block] = [node.body for node in source.body if isinstance(node, ast.If)]
    modules = {name.name: str(node.module) for node in block if isinstance(node, ast.ImportFrom) for name in node.names}

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)

    return load, lambda: sorted(modules), sorted(modules)
