"""Live squad formations and player styles from a multiplayer game's telemetry.

`docs/python.md` lists what programs may import. Everything else here is internal.
"""

__version__ = "0.2.0"
__all__ = ["__version__"]
