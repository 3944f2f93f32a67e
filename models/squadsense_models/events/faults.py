"""What the reader says about input that it cannot use.

How much the reader takes at once.
"""

import reprlib
from dataclasses import asdict, dataclass
from enum import StrEnum

ZEROS = "If a serializer leaves out each zero, as protobuf's does, tell it to write them."


class FaultCode(StrEnum):
    """The kinds of fault: few and fixed, so that they can label a metric."""

    MALFORMED = "malformed"
    MISSING = "missing"
    INVALID = "invalid"
    AMBIGUOUS = "ambiguous"
    LIMIT = "limit"


@dataclass(frozen=True, slots=True)
class Fault:
    """An event that could not be read. `reason` gives the cause and the fix, and `code` is a `FaultCode`."""

    reason: str
    field: str | None
    code: str
    original: bytes


class LimitExceeded(Exception):
    """A whole payload is too large, so none of it was read."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.reason)
        self.fault = fault


class EventError(Exception):
    """Carries a reason from the value that is wrong up to the reader, which has the bytes to make a `Fault` of it."""

    def __init__(self, code: FaultCode, field: str | None, reason: str) -> None:
        super().__init__(reason)
        self.code, self.field, self.reason = code, field, reason

    def fault(self, original: bytes) -> Fault:
        return Fault(self.reason, self.field, self.code.value, original)


def missing(field: str) -> EventError:
    fix = f"send it, or name it with --column {field.removeprefix('units.')}=NAME"
    return EventError(FaultCode.MISSING, field, f"{field} is missing or empty; {fix}. {ZEROS}")


def invalid(field: str, value: object, fix: str) -> EventError:
    return EventError(FaultCode.INVALID, field, f"{field} is {shown(value)}, {fix}.")


def ambiguous(field: str, value: object, fix: str) -> EventError:
    return EventError(FaultCode.AMBIGUOUS, field, f"{field} is {shown(value)}, {fix}.")


def malformed(reason: str) -> EventError:
    return EventError(FaultCode.MALFORMED, None, reason)


def past_limit(field: str | None, excess: str, limit: str, allowed: int) -> EventError:
    reason = f"{excess}, but limits.{limit} is {allowed}; send less, or raise the limit."
    return EventError(FaultCode.LIMIT, field, reason)


def too_many_squads(allowed: int) -> EventError:
    return past_limit("squad_id", "This squad would be one too many", "live_squads", allowed)


_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxdict, _BRIEF.maxlist, _BRIEF.maxstring = 1, 3, 4, 48


def shown(value: object) -> str:
    """A value as a reason quotes it: short, on one line, and with unprintable characters escaped."""
    return _BRIEF.repr(value)


@dataclass(frozen=True)
class Limits:
    """Bounds on input, each above what a real game sends. At the defaults an encoded event is under 300 KB."""

    body_bytes: int = 8 * 2**20
    """A request or record after decompression, and a line of a file."""
    events_per_request: int = 10_000
    nesting: int = 16
    """Levels of objects and arrays in one event."""
    units_per_squad: int = 256
    id_length: int = 256
    """Characters in an id, team, role, mode or map, and in the text of an extra field."""
    roles: int = 32
    extras: int = 128
    """Extra fields kept with a result. Later ones are left out, because an unknown field never rejects an event."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 1:
                raise ValueError(f"limits.{name} is {value}; it must be 1 or more")
