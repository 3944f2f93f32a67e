"""What the stages make: the events that leave squadsense, and the rows that they give the archive.

Each has an `id` that is the same whenever it is sent again. The rows come from the stages, on the history topic,
because only they know when a spell is over and which style a result got.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal

import msgspec
import pydantic

from squadsense_models.events.faults import Fault
from squadsense_models.records import Heading, Place, Side, Slot

Severity = Literal["info", "warning", "critical"]
GoneReason = Literal["wiped_out", "merged", "scattered"]
Source = dict[str, str | int]

# Escaping can make JSON text six times longer, and the event must still fit in a Kafka record.
ORIGINAL_BYTES = 128 * 1024


class FormationEvent(msgspec.Struct, kw_only=True):  # not a dataclass, which could have no field called `from`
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
    members: list[str] = []
    detached: list[str] = []
    heading: Heading | None = None
    fit: float | None = None
    slots: list[Slot] = []
    ranks: int | None = None
    files: int | None = None
    moving: bool = False
    gone: GoneReason | None = None
    from_: list[str] = msgspec.field(default_factory=list, name="from")
    into: str | None = None

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, handler: Callable[[Any], object]) -> object:
        """Describe the event for the API's documents."""
        infos = msgspec.structs.fields(cls)
        fields: dict[str, Any] = {
            f.encode_name: (f.type, ... if f.required else [] if f.default is msgspec.NODEFAULT else f.default)
            for f in infos
        }
        return handler(pydantic.create_model(cls.__name__, __doc__=cls.__doc__, **fields))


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
    members: list[str] = field(default_factory=list)
    at: Place | None = None


@dataclass(kw_only=True)
class FightEvent:
    """Two enemy squads will probably fight, have begun to, or have stopped. Keep it from players' clients."""

    type: Literal["fight"] = "fight"
    id: str
    fight_id: str
    match_id: str
    round: str | None
    ts: float
    phase: Literal["likely", "began", "ended"]
    probability: float | None
    within_s: int | None
    start_ts: float | None
    end_ts: float | None
    at: Place | None
    range_m: float | None
    first_blood: int | None
    winner: int | None
    sides: list[Side]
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


Outgoing = FormationEvent | TacticEvent | FightEvent | StyleEvent | AlertEvent | RejectedEvent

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


class Row(msgspec.Struct, tag_field="table", gc=False):
    """A row of one of the archive's tables."""

    id: str
    match_id: str


class Spell(Row):
    """A stretch in which a squad held one label. `confidence` is the mean over it."""

    round: str | None
    team: str | None
    squad_id: str
    label: str
    start_ts: float
    end_ts: float
    confidence: float
    model_version: str


class SlotTime(msgspec.Struct, gc=False):
    """How long a unit was on foot under an order, and for how much of that it was not out of position."""

    unit_id: str
    ordered_ms: int = 0
    in_slot_ms: int = 0


class FormationSpell(Spell, tag="formations"):
    """`members` are those of the spell's last tick, and its stance is as in the event that began it."""

    members: Sequence[str]
    ranks: int | None = None
    files: int | None = None
    moving: bool | None = None
    slot_times: Sequence[SlotTime] = ()


class TacticSpell(Spell, tag="tactics"):
    phase: str | None
    against_team: str | None
    against_squad_id: str | None
    evidence: dict[str, float]
    members: Sequence[str] = ()
    at: Place | None = None


class FightRow(Row, tag="fights"):
    """An `ended` event, or a `likely` one with whether a kill then came in time, and when."""

    fight_id: str
    round: str | None
    ts: float
    phase: str
    probability: float | None
    within_s: int | None
    start_ts: float | None
    end_ts: float | None
    at: Place | None
    range_m: float | None
    first_blood: int | None
    winner: int | None
    sides: list[Side]
    model_version: str
    came_true: bool | None
    kill_ts: float | None


class MatchRow(Row, tag="matches"):
    """All of a match's rows have been sent. `ended` is false if it went idle, or its file ran out.

    `id` is made from the origin of its `end`, which the archive has read too. Without one, it is the `match_id`.
    """

    ended: bool = False
    winner: str | None = None


class ResultRow(Row, tag="results"):
    """A result that did not count has no style and no forecast. `extras` is JSON."""

    player_id: str
    ts: float
    score: float
    rank: float | None
    roles: Sequence[str]
    mode: str | None
    map: str | None
    duration_s: float | None
    team: str | None
    won: bool | None
    extras: str
    style_id: str | None = None
    style_name: str | None = None
    archetype_id: str | None = None
    archetype_name: str | None = None
    expected_log_score: float | None = None
    surprise: float | None = None
    name: str | None = None


class AlertRow(Row, tag="alerts"):
    """`match_id` is empty for an alert on a style."""

    rule: str
    state: str
    severity: str
    ts: float
    message: str
    round: str | None = None
    team: str | None = None
    squad_id: str | None = None
    unit_id: str | None = None
    player_id: str | None = None
    style_id: str | None = None
    fight_id: str | None = None


class Erased(msgspec.Struct, tag_field="table", tag="erased"):
    """All that came before it and names the player must go."""

    player_id: str


History = FormationSpell | TacticSpell | FightRow | MatchRow | ResultRow | AlertRow | Erased


def alert_row(alert: AlertEvent) -> AlertRow:
    subject: dict[str, Any] = {"match_id": "", **alert.subject}
    return AlertRow(
        alert.id,
        **subject,
        rule=alert.rule,
        state=alert.state,
        severity=alert.severity,
        ts=alert.ts,
        message=alert.message,
    )


decode_history: Callable[[bytes], list[Any]] = msgspec.json.Decoder(History).decode_lines
