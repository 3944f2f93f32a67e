"""Ids and names in a request. They are read as those in events are, so that a game finds what it sent."""

import sys
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from squadsense.events.faults import Refusal
from squadsense.events.names import folded_name, identifier


def _validator(read: Callable[[object, str, int], str | None]) -> Callable[[object, ValidationInfo], str | None]:
    def validate(value: object, info: ValidationInfo) -> str | None:
        try:
            return read(value, info.field_name or "The id", sys.maxsize)  # one that is too long is just not found
        except Refusal as refusal:
            raise ValueError(refusal.reason) from None

    return validate


AS_IN_EVENTS = AfterValidator(_validator(identifier))
"""For an id in a path."""

Id = Annotated[str, BeforeValidator(_validator(identifier), json_schema_input_type=str | int)]
Name = Annotated[str | None, BeforeValidator(_validator(folded_name), json_schema_input_type=str | int | None)]
