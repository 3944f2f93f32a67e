"""A checked event as JSON that needs no profile, mapping or repair to read, and as the models take it."""

import math

import msgspec
import numpy as np

from squadsense.events.schema import CombatEvent, Event, TickEvent, Unit
from squadsense_models.styles.result import MatchResult
from squadsense_models.tactics.window import Combat
from squadsense_models.ticks import Squad, Tick

Incoming = MatchResult | Tick

_to_json = msgspec.json.Encoder(enc_hook=float).encode  # the hook is for numpy's scalars


def encode(event: Event | Tick) -> bytes:
    """One line of JSON, from which a plain `Reader` gives back the event exactly. Ticks and results need no `type`."""
    if isinstance(event, Tick):
        event = as_event(event)
    if not isinstance(event, MatchResult):
        return _to_json(event).replace(b'{"type":"tick",', b"{", 1)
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


def as_tick(event: TickEvent) -> Tick:
    units = event.units
    yaws, vehicles = [unit.yaw for unit in units], tuple([unit.vehicle for unit in units])
    return Tick(
        Squad(event.match_id, event.team, event.squad_id or ""),
        event.ts,
        tuple([unit.id for unit in units]),
        np.array([axis for unit in units for axis in (unit.x, unit.z)], np.float64).reshape(-1, 2),
        event.label,
        event.round,
        event.order,
        event.mirrored,
        np.array(yaws, np.float64) if yaws.count(None) < len(units) else None,
        vehicles if any(vehicles) else None,
        event.tactic,
        event.phase,
    )


def as_event(tick: Tick) -> TickEvent:
    units = list(map(Unit, tick.unit_ids, *tick.xz.T.tolist()))
    for unit, yaw in zip(units, [] if tick.yaw is None else tick.yaw.tolist(), strict=False):
        unit.yaw = None if math.isnan(yaw) else yaw
    for unit, vehicle in zip(units, tick.vehicles or (), strict=False):
        unit.vehicle = vehicle
    match_id, team, squad_id = tick.squad
    return TickEvent(
        match_id=match_id,
        squad_id=squad_id or None,
        team=team,
        round=tick.round,
        ts=tick.ts,
        units=units,
        order=tick.order,
        mirrored=tick.mirrored,
        label=tick.label,
        tactic=tick.tactic,
        phase=tick.phase,
    )


def as_combat(event: CombatEvent) -> Combat:
    return Combat(event.match_id, event.ts, event.kind, event.attacker, event.victim, event.impact, event.round)


def as_game_event(event: Tick | Combat) -> TickEvent | CombatEvent:
    """What the simulator of fights makes, as a game would send it."""
    return as_event(event) if isinstance(event, Tick) else CombatEvent(**event._asdict())
