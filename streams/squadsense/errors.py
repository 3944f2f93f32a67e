"""The expected errors, which are shown without a traceback."""

from squadsense_models.errors import UserError

__all__ = ["UserError"]


class Unavailable(Exception):
    """Kafka, Redis or the archive cannot take the request now. It is safe to try again later."""
