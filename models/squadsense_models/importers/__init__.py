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
_to_json_lines = msgspec.json.Encoder().encode_lines


class Importer(Protocol):
    def recognises(self, recording: Recording) -> bool:
        """Return whether the file is of this format, going by its `path` or its `head`."""

    def read(self, recording: Recording) -> Iterator[CleanEvent]:
        """Yield the events in time order. Raise `UserError` if no more can be read."""


def import_as_json(recording: Recording) -> Iterator[bytes] | None:
    """Return a recording's events as blocks of JSON Lines, or None if no importer knows the file."""
    if (importer := find_importer(recording)) is None:
        return None
    events = importer.read(recording)
    return iter(lambda: _to_json_lines(list(islice(events, _EVENTS_IN_A_BLOCK))), b"")


def find_importer(recording: Recording) -> Importer | None:
    return next((importer for importer in _all_importers() if importer.recognises(recording)), None)


@cache
def _all_importers() -> list[Importer]:
    built_in: list[Importer] = [ocap, prdemo, cs2]
    return built_in + [entry.load() for entry in entry_points(group="squadsense.importers")]
