"""Live squad formations, tactics and player styles from a multiplayer game's telemetry.

`docs/python.md` lists what programs may import. Everything else here is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["Client", "FormationModel", "StyleModel", "TacticModel", "__version__", "read_events"]

# Each is imported on first use, because every command loads this file, and the models take a second to load.
_MODULE_OF = {
    "Client": "squadsense.client",
    "FormationModel": "squadsense_models.formations",
    "StyleModel": "squadsense_models.styles",
    "TacticModel": "squadsense_models.tactics",
    "read_events": "squadsense.events",
}

if TYPE_CHECKING:
    from squadsense.client import Client
    from squadsense.events import read_events
    from squadsense_models.formations import FormationModel
    from squadsense_models.styles import StyleModel
    from squadsense_models.tactics import TacticModel
else:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
