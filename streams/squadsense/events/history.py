"""What the workers tell the archive, on the history topic. Each class but `Erased` is a row of one of its tables.

The workers say these, and not the archive, because only they know when a spell is over and which style a result got.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from squadsense.events.outgoing import AlertEvent


class Row(msgspec.Struct, tag_field="table", gc=False):
    """A row that is sent again has the same `id`."""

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


class FormationSpell(Spell, tag="formations"):
    """`members` are as at its end."""

    members: Sequence[str]


class TacticSpell(Spell, tag="tactics"):
    phase: str | None
    against_team: str | None
    against_squad_id: str | None
    evidence: dict[str, float]


class Round(msgspec.Struct, gc=False):
    round: str | None
    start_ts: float
    end_ts: float
    winner: str | None = None


class MatchRow(Row, tag="matches"):
    """`began_at` and `ended_at` are by the workers' clock. `ended` is false if it went idle, or its file ran out."""

    began_at: float
    ended_at: float
    ended: bool
    winner: str | None
    teams: list[str]
    rounds: list[Round]
    mirrored: bool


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


class Erased(msgspec.Struct, tag_field="table", tag="erased"):
    """All that came before it and names the player must go."""

    player_id: str


History = FormationSpell | TacticSpell | MatchRow | ResultRow | AlertRow | Erased


def alert_row(alert: AlertEvent) -> AlertRow:
    told: dict[str, Any] = {name: getattr(alert, name) for name in ("id", "rule", "state", "severity", "ts", "message")}
    return AlertRow(**{**told, "match_id": "", **alert.subject})


decode_history: Callable[[bytes], list[Any]] = msgspec.json.Decoder(History).decode_lines
