"""The events that leave squadsense. Each has an `id` that is the same whenever it is sent again."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Literal

import msgspec

from squadsense_models.events.faults import Fault
from squadsense_models.formations.slots import Heading, Slot

Severity = Literal["info", "warning", "critical"]
Source = dict[str, str | int]

# Escaping can make JSON text six times longer, and the event must still fit in a Kafka record.
ORIGINAL_BYTES = 128 * 1024


@dataclass(kw_only=True)
class FormationEvent:
    """A squad's label changed, or it got its first. The label describes its `members` who are not `detached`."""

    type: Literal["formation"] = "formation"
    id: str
    match_id: str
    round: str | None = None
    team: str | None
    squad_id: str
    ts: float
    label: str
    confidence: float
    previous: str | None
    model_version: str
    members: list[str] = field(default_factory=list)
    detached: list[str] = field(default_factory=list)
    heading: Heading | None = None
    fit: float | None = None
    slots: list[Slot] = field(default_factory=list)


@dataclass
class Target:
    team: str | None
    squad_id: str


@dataclass(kw_only=True)
class TacticEvent:
    """A squad's tactic, or its phase, changed. This gives the enemy away, so keep it from players' clients."""

    type: Literal["tactic"] = "tactic"
    id: str
    match_id: str
    round: str | None
    team: str | None
    squad_id: str
    ts: float
    label: str
    phase: str | None
    confidence: float
    previous: str
    against: Target | None
    evidence: dict[str, float]
    model_version: str


@dataclass  # one is made for every result, and keywords would double the cost
class StyleEvent:
    """A player's style after a match, and how the match compared with what the model expected."""

    type: Literal["style"] = field(default="style", kw_only=True)
    id: str
    match_id: str
    player_id: str
    ts: float
    style_id: str | None
    style_name: str | None
    probability: float
    memberships: dict[str, float]
    sticky: bool
    hybrid: bool
    expected_log_score: float
    surprise: float
    model_version: str
    archetype_id: str | None = None
    archetype_name: str | None = None
    archetype_probability: float = 0.0


@dataclass(kw_only=True)
class AlertEvent:
    """A rule fired or cleared. `ts` and `expires_at` are in the subject's time base."""

    type: Literal["alert"] = "alert"
    id: str
    rule: str
    state: Literal["firing", "cleared"]
    severity: Severity
    ts: float
    expires_at: float
    subject: dict[str, str]
    message: str


@dataclass(kw_only=True)
class RejectedEvent:
    """An input that could not be used, with its original bytes."""

    type: Literal["rejected"] = "rejected"
    id: str
    reason: str
    field: str | None
    code: str
    source: Source
    original: str
    encoding: Literal["utf-8", "base64"]
    truncated: bool

    @property
    def original_bytes(self) -> bytes:
        return b64decode(self.original) if self.encoding == "base64" else self.original.encode()


Outgoing = FormationEvent | TacticEvent | StyleEvent | AlertEvent | RejectedEvent

_encoder = msgspec.json.Encoder()
to_json, to_json_lines = _encoder.encode, _encoder.encode_lines


def event_id(*parts: object) -> str:
    """Hash an event's type and subject. They go through JSON so that no id's text can run into the next."""
    return blake2b(to_json(parts), digest_size=12).hexdigest()


def style_event_id(match_id: str, player_id: str) -> str:
    return event_id("style", match_id, player_id)


def rejection(fault: Fault, source: Source) -> RejectedEvent:
    kept = fault.original[:ORIGINAL_BYTES]
    encoding: Literal["utf-8", "base64"]
    try:
        original, encoding = kept.decode(), "utf-8"
    except UnicodeDecodeError:
        original, encoding = b64encode(kept).decode(), "base64"
    return RejectedEvent(
        id=event_id("rejected", source, original),
        reason=fault.reason,
        field=fault.field,
        code=fault.code,
        source=source,
        original=original,
        encoding=encoding,
        truncated=len(kept) < len(fault.original),
    )
