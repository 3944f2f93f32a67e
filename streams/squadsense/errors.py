"""The errors that are expected, and so are shown without a traceback."""

from squadsense_models.errors import UserError

__all__ = ["UserError"]


class Unavailable(Exception):
    """Kafka, Redis or the archive cannot do it now. Trying again later is safe."""
