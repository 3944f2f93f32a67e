"""Live squad formations, tactics and player styles from a multiplayer game's telemetry.

`docs/python.md` lists what programs may import. Everything else here is internal.
"""

from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["Client", "FormationModel", "StyleModel", "TacticModel", "__version__", "read_events"]

if TYPE_CHECKING:
    from squadsense.client import Client
    from squadsense.events import read_events
    from squadsense_models.formations import FormationModel
    from squadsense_models.styles import StyleModel
    from squadsense_models.tactics import TacticModel
else:  # every command loads this file, and the models take a second to load

    def __getattr__(name: str) -> object:
        from squadsense_models import lazy_exports

        load, _, _ = lazy_exports(__name__)
        return load(name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
