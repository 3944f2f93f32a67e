"""The limits on input, and what the reader says about input that it cannot use."""

import reprlib
from dataclasses import asdict, dataclass
from enum import StrEnum

PROTOBUF_HINT = "If a serializer leaves out each zero, as protobuf's does, tell it to write them."


@dataclass(frozen=True)
class Limits:
    """Bounds on input, each above what a real game sends. At the defaults an encoded event is under 300 KB.

    Args:
        body_bytes: Bytes in a request or record after decompression, and in a line of a file.
        events_per_request: Events in a request or record.
        nesting: Levels of objects and arrays in one event.
        units_per_squad: Units in a tick.
        id_length: Characters in an id, team, role, mode or map, and in the text of an extra field.
        roles: Roles in a result.
        extras: Extra fields kept with a result. Later ones are left out, and the result is kept.
        squads_per_match: Live squads in one match.
        recording_bytes: Bytes that a compressed recording may unpack to.

    Raises:
        ValueError: If a limit is less than 1.

    >>> from squadsense.events import Reader
    >>> [fault] = Reader(limits=Limits(id_length=4)).read(b'{"type": "end", "match_id": "final"}')
    >>> fault.reason
    "match_id 'final' has 5 characters, but limits.id_length is 4; send less, or raise the limit."
    """

    body_bytes: int = 8 * 2**20
    events_per_request: int = 10_000
    nesting: int = 16
    units_per_squad: int = 256
    id_length: int = 256
    roles: int = 32
    extras: int = 128
    squads_per_match: int = 512
    recording_bytes: int = 512 * 2**20

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 1:
                raise ValueError(f"limits.{name} is {value}; it must be 1 or more")


class FaultCode(StrEnum):
    """The kinds of fault. They are few and fixed, so that they can label a metric.

    Attributes:
        MALFORMED: The text is not a JSON object, or not a row of its table.
        MISSING: A required field is absent or empty.
        INVALID: A field has a value that it cannot have.
        AMBIGUOUS: A value can be read in two ways, as `1,234` can.
        LIMIT: The event is past one of the `Limits`.

    >>> FaultCode.MISSING == "missing"
    True
    """

    MALFORMED = "malformed"
    MISSING = "missing"
    INVALID = "invalid"
    AMBIGUOUS = "ambiguous"
    LIMIT = "limit"


@dataclass(frozen=True, slots=True)
class Fault:
    """An event that could not be read.

    Attributes:
        reason: The cause and the fix.
        field: The field at fault, or None if it is the event as a whole.
        code: The value of a `FaultCode`.
        original: The event as it was sent.

    >>> from squadsense.events import Reader
    >>> [fault] = Reader().read(b'{"match_id": "m1", "player_id": "p7", "ts": 0, "score": "high"}')
    >>> fault.code, fault.field, fault.reason
    ('invalid', 'score', "score is 'high', but must be a number such as 12.5.")
    """

    reason: str
    field: str | None
    code: str
    original: bytes


class LimitExceeded(Exception):
    """Raised when a whole payload is too large, so that none of it was read. Its `fault` names the limit.

    >>> from squadsense.events import Reader
    >>> try:
    ...     Reader(limits=Limits(events_per_request=2)).read(b"[{}, {}, {}]")
    ... except LimitExceeded as error:
    ...     print(error.fault.reason)
    The body has more than 2 events, but limits.events_per_request is 2; send less, or raise the limit.
    """

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.reason)
        self.fault = fault


class EventError(Exception):
    """Raised where a bad value is found. The reader, which has the event's bytes, turns it into a `Fault`."""

    def __init__(self, code: FaultCode, field: str | None, reason: str) -> None:
        super().__init__(reason)
        self.code, self.field, self.reason = code, field, reason

    def fault(self, original: bytes) -> Fault:
        return Fault(self.reason, self.field, self.code.value, original)


def missing(field: str) -> EventError:
    fix = f"send it, or name it with --column {field.removeprefix('units.')}=NAME"
    return EventError(FaultCode.MISSING, field, f"{field} is missing or empty; {fix}. {PROTOBUF_HINT}")


def invalid(field: str, value: object, fix: str) -> EventError:
    return EventError(FaultCode.INVALID, field, f"{field} is {quote(value)}, {fix}.")


def ambiguous(field: str, value: object, fix: str) -> EventError:
    return EventError(FaultCode.AMBIGUOUS, field, f"{field} is {quote(value)}, {fix}.")


def malformed(reason: str) -> EventError:
    return EventError(FaultCode.MALFORMED, None, reason)


def past_limit(field: str | None, excess: str, limit: str, allowed: int) -> EventError:
    reason = f"{excess}, but limits.{limit} is {allowed}; send less, or raise the limit."
    return EventError(FaultCode.LIMIT, field, reason)


def too_many_units(count: int, limits: Limits) -> EventError:
    return past_limit("units", f"The squad has {count} units", "units_per_squad", limits.units_per_squad)


def too_many_squads(live_squads: int, in_match: int, limits: Limits) -> EventError:
    """Name the limit that a new squad is past, given how many its match has."""
    if in_match >= (allowed := limits.squads_per_match):
        return past_limit("squad_id", "This squad would be one too many in its match", "squads_per_match", allowed)
    return past_limit("squad_id", "This squad would be one too many", "live_squads", live_squads)


_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxdict, _BRIEF.maxlist, _BRIEF.maxstring = 1, 3, 4, 48


def quote(value: object) -> str:
    """Return a value as a reason shows it: short, on one line, and with unprintable characters escaped."""
    return _BRIEF.repr(value)
