"""The events that games send: the one schema, which every event passes whatever form it came in.

A clean event decodes straight into these classes, and any other is first respelt by `spelling`. The annotations hold
types and ranges. `checked` holds what depends on the limits or on several values, and gives the event as the stages
take it: its ids as text, its names folded and its dead left out.

A checked event as JSON that needs no profile, mapping or repair to read, and as the models take it.
"""

import math
from typing import TYPE_CHECKING, Annotated, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct

from squadsense_models.events.faults import EventError, FaultCode, Limits, past_limit, shown
from squadsense_models.events.values import LARGEST, LATEST, are_plain, folded_name, identifier, optional_identifier
from squadsense_models.records import Combat, MatchResult
from squadsense_models.ticks import Squad, Tick

FARTHEST_M = 1e9
"""Engines park dead and unspawned units at the largest float, whose square is infinite."""

_NO_VEHICLE_ID = dict.fromkeys(["true", "t", "yes"], True) | dict.fromkeys(
    ["false", "f", "no", "0", "-1", "none", "null", "nil"], False
)

if TYPE_CHECKING:
    Id = str  # as it is once checked
else:
    Id = Annotated[str, Meta(min_length=1)] | int
Time = Annotated[float, Meta(gt=-LATEST, lt=LATEST, description="Seconds, of the match or since 1970.")]
Metres = Annotated[float, Meta(ge=-FARTHEST_M, le=FARTHEST_M)]
Number = Annotated[float, Meta(gt=-LARGEST, lt=LARGEST)]
Duration = Annotated[float, Meta(ge=0, lt=LARGEST)]
Yaw = Annotated[float, Meta(gt=-LARGEST, lt=LARGEST, description="Degrees from +z towards +x.")]


class Schema(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """An unknown field may be another spelling of a known one, so it sends its event through `spelling`."""

    def checked(self, limits: Limits) -> "Event":
        raise NotImplementedError


class Unit(Schema):
    """One member of a squad. `x` and `z` are on the ground, and `y` is height."""

    id: Id
    x: Metres
    z: Metres
    y: Metres | None = None
    yaw: Yaw | None = None
    vehicle: Id | bool | None = None
    alive: bool = True


class TickEvent(Schema, tag="tick", kw_only=True):
    """Where a squad's units stand. `order` is the formation that it was told to take.

    Without `squad_id` the units are a whole team's, among whom groups are found. `label`, `tactic` and `phase` are the
    truth, for training and evaluation.
    """

    match_id: Id
    squad_id: Id | None = None
    team: Id | None = None
    round: Id | None = None
    ts: Time
    units: list[Unit]
    order: str | None = None
    mirrored: bool = False
    label: str | None = None
    tactic: str | None = None
    phase: str | None = None

    def checked(self, limits: Limits) -> Self:
        units, longest = self.units, limits.id_length
        if len(units) > limits.units_per_squad:
            raise too_many_units(len(units), limits)
        on_foot = [unit.id for unit in units if unit.alive and unit.vehicle is None]
        squad_id, team = "" if self.squad_id is None else self.squad_id, "" if self.team is None else self.team
        if len(set(on_foot)) < len(units) or not are_plain([self.match_id, squad_id, team, *on_foot], longest):
            self.units = _living(units, longest)
            _check_ids(self, ("match_id",), ("squad_id", "team"), longest)
        if not (self.round is self.order is self.label is self.tactic is self.phase is None):
            _check_options(self, longest)
        return self


class PositionEvent(Schema, tag="position", kw_only=True):
    """Where one player stands. A squad's positions are assembled into ticks."""

    match_id: Id
    squad_id: Id | None = None
    team: Id | None = None
    round: Id | None = None
    player_id: Id
    ts: Time
    x: Metres
    z: Metres
    y: Metres | None = None
    yaw: Yaw | None = None
    vehicle: Id | bool | None = None
    alive: bool = True
    order: str | None = None
    mirrored: bool = False
    label: str | None = None
    tactic: str | None = None
    phase: str | None = None

    def checked(self, limits: Limits) -> Self:
        longest = limits.id_length
        squad_id, team = "" if self.squad_id is None else self.squad_id, "" if self.team is None else self.team
        if not are_plain((self.match_id, squad_id, self.player_id, team), longest):
            _check_ids(self, ("match_id", "player_id"), ("squad_id", "team"), longest)
        if self.vehicle is not None:
            self.vehicle = _vehicle(self.vehicle, longest)
        if not (self.round is self.order is self.label is self.tactic is self.phase is None):
            _check_options(self, longest)
        return self

    def tick_of(self, units: list[Unit]) -> TickEvent:
        """A tick of this player's squad, at this time."""
        return TickEvent(
            match_id=self.match_id,
            squad_id=self.squad_id,
            team=self.team,
            round=self.round,
            ts=self.ts,
            units=units,
            order=self.order,
            mirrored=self.mirrored,
            label=self.label,
            tactic=self.tactic,
            phase=self.phase,
        )


class ResultEvent(Schema, tag="result"):
    """How one player did in one match. `rank` is a progression level, not a finishing place."""

    match_id: Id
    player_id: Id
    ts: Time
    score: Number
    rank: Number | None = None
    roles: tuple[str, ...] = ()
    mode: str | None = None
    map: str | None = None
    duration_s: Duration | None = None

    def checked(self, limits: Limits) -> MatchResult:
        longest = limits.id_length
        if len(self.roles) > limits.roles:
            raise past_limit("roles", f"The result has {len(self.roles)} roles", "roles", limits.roles)
        if not are_plain((self.match_id, self.player_id), longest):
            _check_ids(self, ("match_id", "player_id"), (), longest)
        return MatchResult(
            self.match_id,
            self.player_id,
            self.ts,
            self.score,
            self.rank,
            tuple({role: None for name in self.roles if (role := folded_name(name, "roles", longest))}),
            folded_name(self.mode, "mode", longest),
            folded_name(self.map, "map", longest),
            self.duration_s,
        )


class CombatEvent(Schema, tag="combat", kw_only=True):
    """A shot, a hit or a kill. `impact` is where a shot landed, as x and z. Events with one `event_id` count once."""

    kind: Literal["shot", "hit", "kill"]
    match_id: Id
    round: Id | None = None
    ts: Time
    attacker: Id | None = None
    victim: Id | None = None
    impact: tuple[Metres, Metres] | None = None
    event_id: Id | None = None

    def checked(self, limits: Limits) -> Self:
        _check_ids(self, ("match_id",), ("round", "attacker", "victim", "event_id"), limits.id_length)
        return self


class EndEvent(Schema, tag="end"):
    """The end of a round if it names one, and otherwise of the match. `winner` is a team."""

    match_id: Id
    round: Id | None = None
    winner: Id | None = None

    def checked(self, limits: Limits) -> Self:
        _check_ids(self, ("match_id",), ("round", "winner"), limits.id_length)
        return self


Event = TickEvent | PositionEvent | CombatEvent | EndEvent | MatchResult

SCHEMAS: dict[str, type[Schema]] = {
    "tick": TickEvent,
    "position": PositionEvent,
    "result": ResultEvent,
    "combat": CombatEvent,
    "end": EndEvent,
}
"""By the `type` that an event states."""


def too_many_units(count: int, limits: Limits) -> EventError:
    return past_limit("units", f"The squad has {count} units", "units_per_squad", limits.units_per_squad)


def _check_options(event: TickEvent | PositionEvent, longest: int) -> None:
    if event.round is not None:
        event.round = optional_identifier(event.round, "round", longest)
    for field in ("order", "label", "tactic", "phase"):
        if (name := getattr(event, field)) is not None:
            setattr(event, field, folded_name(name, field, longest))


def _check_ids(event: Schema, required: tuple[str, ...], optional: tuple[str, ...], longest: int) -> None:
    for field in required:
        setattr(event, field, identifier(getattr(event, field), field, longest))
    for field in optional:
        setattr(event, field, optional_identifier(getattr(event, field), field, longest))


def _vehicle(vehicle: str | bool, longest: int) -> str | bool | None:
    if type(vehicle) is not bool:
        text = optional_identifier(vehicle, "vehicle", longest) or ""
        vehicle = _NO_VEHICLE_ID.get(text.lower(), text)
    return vehicle or None


def _living(units: list[Unit], longest: int) -> list[Unit]:
    """Each living unit, once."""
    living: dict[str, Unit] = {}
    for unit in units:
        if not unit.alive:
            continue
        unit.id = identifier(unit.id, "units.id", longest)
        if unit.vehicle is not None:
            unit.vehicle = _vehicle(unit.vehicle, longest)
        first = living.setdefault(unit.id, unit)
        if first.x != unit.x or first.z != unit.z:
            reason = (
                f"Unit {shown(unit.id)} is in two places at one ts; give each unit an id of its own. "
                "If it has one, the clock is too coarse: send ts with fractions of a second."
            )
            raise EventError(FaultCode.AMBIGUOUS, "units.id", reason)
    return list(living.values())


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
