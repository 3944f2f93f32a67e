"""Importers turn a game's own recording of a match into events in the clean form.

Each is a module with the two functions of `Importer`. Other packages add theirs to the entry point group
`squadsense.importers`.
"""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from itertools import islice
from typing import Protocol

import msgspec

from squadsense_models.importers import cs2, ocap, prdemo
from squadsense_models.importers.recording import CleanEvent, Recording

_EVENTS_IN_A_BLOCK = 500


class Importer(Protocol):
    def recognises(self, recording: Recording) -> bool:
        """Return whether the file is of this format, going by its `path` or its `head`."""

    def read(self, recording: Recording) -> Iterator[CleanEvent]:
        """Yield the events in time order. Raise `UserError` if no more can be read."""


def import_as_json(recording: Recording) -> Iterator[list[bytes]] | None:
    """Return a recording's events as blocks of JSON texts, or None if no importer knows the file."""
    if (importer := next((each for each in _all_importers() if each.recognises(recording)), None)) is None:
        return None
    texts = map(msgspec.json.Encoder().encode, importer.read(recording))
    return iter(lambda: list(islice(texts, _EVENTS_IN_A_BLOCK)), [])


@cache
def _all_importers() -> list[Importer]:
    built_in: list[Importer] = [ocap, prdemo, cs2]
    return built_in + [entry.load() for entry in entry_points(group="squadsense.importers")]
