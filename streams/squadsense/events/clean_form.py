"""Writes an event in the form that needs no profile, mapping or repair to read."""

import msgspec

from squadsense_models.formations.tick import Tick
from squadsense_models.styles.result import MatchResult

Incoming = MatchResult | Tick


class _Unit(msgspec.Struct, gc=False):
    id: str
    x: float
    z: float


class _Tick(msgspec.Struct, kw_only=True, omit_defaults=True):
    match_id: str
    squad_id: str
    team: str | None = None
    ts: float
    units: list[_Unit]
    label: str | None = None


_to_json = msgspec.json.Encoder(enc_hook=float).encode  # the hook is for numpy's scalars


def encode(event: Incoming) -> bytes:
    """One line of JSON, from which a plain `Reader` gives back the event exactly."""
    if isinstance(event, Tick):
        match_id, team, squad_id = event.squad
        units = list(map(_Unit, event.unit_ids, *event.xz.T.tolist()))
        return _to_json(
            _Tick(match_id=match_id, squad_id=squad_id, team=team, ts=event.ts, units=units, label=event.label)
        )
    fields = {
        "match_id": event.match_id,
        "player_id": event.player_id,
        "ts": event.ts,
        "score": event.score,
        "rank": event.rank,
        "roles": event.roles or None,
        "mode": event.mode,
        "map": event.map,
        "duration_s": event.duration_s,
        **dict(sorted(event.extras.items())),
    }
    return _to_json({name: value for name, value in fields.items() if value is not None})
