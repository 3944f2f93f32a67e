"""The errors that are expected, and so are shown without a traceback."""

__all__ = ["UserError"]


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class Unavailable(Exception):
    """Kafka, Redis or the archive cannot do it now. Trying again later is safe."""
