"""The events that games send: the one schema, which every event passes whatever form it came in.

An event in the clean form decodes straight into these classes, and any other first goes through `normalize`. The
annotations hold the types and ranges. `checked` holds the rules that depend on the limits or on several values. The
classes' docstrings are published in the gateway's JSON Schemas.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from squadsense_models.events import values
from squadsense_models.events.faults import EventError, FaultCode, Limits, past_limit, quote, too_many_units
from squadsense_models.events.values import LARGEST, LATEST, are_plain_ids, parse_id, parse_name, parse_required_id
from squadsense_models.records import Combat, MatchResult
from squadsense_models.ticks import Floats, Order, Squad, Tick, TickBatch, TickHeader, order_name, starts_of

COMBAT_KINDS = ("shot", "hit", "kill")
FARTHEST_M = 1e9
"""Engines park dead and unspawned units at the largest float, whose square is infinite."""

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
    """The base of all events. It forbids unknown fields, since one may be another spelling of a known field."""

    def checked(self, limits: Limits) -> "Event":
        """Return the event as the stages take it: ids as text, names folded, and no dead units. It may be changed."""
        raise NotImplementedError


class Unit(Schema):
    """One member of a squad. `x` and `z` are on the ground, and `y` is height.

    `name` is what to show for the id, and `ai` marks a bot. Each need come only once in a match.
    """

    id: Id
    x: Metres
    z: Metres
    y: Metres | None = None
    yaw: Yaw | None = None
    vehicle: Id | bool | None = None
    alive: bool = True
    name: str | None = None
    ai: bool = False


class SquadEvent(Schema, kw_only=True):
    """What a tick and a position both say of a squad."""

    match_id: Id
    squad_id: Id | None = None
    team: Id | None = None
    round: Id | None = None
    ts: Time
    order: str | Order | None = None
    mirrored: bool = False
    expect_combat: bool = False
    label: str | None = None
    tactic: str | None = None
    phase: str | None = None

    def tick_of(self, units: list[Unit]) -> "TickEvent":
        """Return a tick of this squad, at this time."""
        return TickEvent(units=units, **{name: getattr(self, name) for name in SquadEvent.__struct_fields__})

    def _has_plain_ids(self, unit_ids: list[str], longest: int) -> bool:
        own = self.match_id, self.squad_id, self.team, self.round
        return are_plain_ids([id_ for id_ in own if id_ is not None] + unit_ids, longest)

    def _check_names(self, units: Sequence["Unit | PositionEvent"], longest: int) -> Self:
        for unit in units:
            if unit.vehicle is not None:
                unit.vehicle = values.parse_vehicle(unit.vehicle, "vehicle", longest)
            if unit.name is not None:
                unit.name = values.parse_display_name(unit.name, longest)
        if self.order is self.label is self.tactic is self.phase is None:
            return self
        if isinstance(order := self.order, Order):
            name, leader = parse_name(order.formation, "order", longest), parse_id(order.leader, "order", longest)
            self.order = msgspec.structs.replace(order, formation=name, leader=leader) if name else None
        for field in ("order", "label", "tactic", "phase"):
            if isinstance(name := getattr(self, field), str):
                setattr(self, field, parse_name(name, field, longest))
        return self


class TickEvent(SquadEvent, tag="tick", kw_only=True):
    """Where a squad's units stand. `order` is the formation that it was told to take.

    Without `squad_id` the units are a whole team's, among whom groups are found. `label`, `tactic` and `phase` are the
    truth, for training and evaluation.
    """

    units: list[Unit]

    def checked(self, limits: Limits) -> Self:
        if len(self.units) > limits.units_per_squad:
            raise too_many_units(len(self.units), limits)
        ids = [unit.id for unit in self.units if unit.alive]
        if len(set(ids)) < len(self.units) or not self._has_plain_ids(ids, limits.id_length):
            _check_ids(self, ("match_id", "squad_id", "team", "round"), limits.id_length)
            self.units = _living_units(self.units, limits.id_length)
        return self._check_names(self.units, limits.id_length)


class PositionEvent(SquadEvent, tag="position", kw_only=True):
    """Where one player stands. A squad's positions are assembled into ticks."""

    player_id: Id
    x: Metres
    z: Metres
    y: Metres | None = None
    yaw: Yaw | None = None
    vehicle: Id | bool | None = None
    alive: bool = True
    name: str | None = None
    ai: bool = False

    def checked(self, limits: Limits) -> Self:
        if not self._has_plain_ids([self.player_id], limits.id_length):
            _check_ids(self, ("match_id", "player_id", "squad_id", "team", "round"), limits.id_length)
        return self._check_names((self,), limits.id_length)

    def as_unit(self) -> Unit:
        return Unit(self.player_id, self.x, self.z, self.y, self.yaw, self.vehicle, self.alive, self.name, self.ai)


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
    name: str | None = None

    def checked(self, limits: Limits) -> MatchResult:
        longest = limits.id_length
        if len(self.roles) > limits.roles:
            raise past_limit("roles", f"The result has {len(self.roles)} roles", "roles", limits.roles)
        return MatchResult(
            parse_required_id(self.match_id, "match_id", longest),
            parse_required_id(self.player_id, "player_id", longest),
            self.ts,
            self.score,
            self.rank,
            tuple({role: None for name in self.roles if (role := parse_name(name, "roles", longest))}),
            parse_name(self.mode, "mode", longest) if self.mode else None,
            parse_name(self.map, "map", longest) if self.map else None,
            self.duration_s,
            name=values.parse_display_name(self.name, longest) if self.name else None,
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
    weapon: str | None = None

    def checked(self, limits: Limits) -> Self:
        _check_ids(self, ("match_id", "round", "attacker", "victim", "event_id"), limits.id_length)
        self.attacker, self.victim = (None if id_ in values.NOBODY else id_ for id_ in (self.attacker, self.victim))
        if self.weapon is not None:
            self.weapon = values.parse_display_name(self.weapon, limits.id_length)
        return self


class EndEvent(Schema, tag="end"):
    """The end of a round if it names one, and otherwise of the match. `winner` is a team."""

    match_id: Id
    round: Id | None = None
    winner: Id | None = None

    def checked(self, limits: Limits) -> Self:
        _check_ids(self, ("match_id", "round", "winner"), limits.id_length)
        return self


Event = TickEvent | PositionEvent | CombatEvent | EndEvent | MatchResult
"""A checked event."""

Incoming: TypeAlias = MatchResult | Tick
"""What `read_events` yields, and the models take: a `MatchResult` or a `Tick`."""

SCHEMAS: dict[str, type[Schema]] = {
    "tick": TickEvent,
    "position": PositionEvent,
    "result": ResultEvent,
    "combat": CombatEvent,
    "end": EndEvent,
}
"""Each event's class, by its `type`."""


def _check_ids(event: Schema, fields: tuple[str, ...], longest: int) -> None:
    for field in fields:
        if (id_ := getattr(event, field)) is not None:
            parse = parse_required_id if field in ("match_id", "player_id") else parse_id
            setattr(event, field, parse(id_, field, longest))


def _living_units(units: list[Unit], longest: int) -> list[Unit]:
    """Return each living unit once, with its id parsed."""
    living: dict[str, Unit] = {}
    for unit in (unit for unit in units if unit.alive):
        unit.id = parse_required_id(unit.id, "units.id", longest)
        first = living.setdefault(unit.id, unit)
        if first.x != unit.x or first.z != unit.z:
            reason = (
                f"Unit {quote(unit.id)} is in two places at one ts; give each unit an id of its own. "
                "If it has one, the clock is too coarse: send ts with fractions of a second."
            )
            raise EventError(FaultCode.AMBIGUOUS, "units.id", reason)
    return list(living.values())


_to_json = msgspec.json.Encoder(enc_hook=float).encode  # the hook is for numpy's scalars


def encode(event: Event | Tick) -> bytes:
    """Write an event as one line of JSON in the clean form.

    Args:
        event: A tick, a result, or any other event that a `Reader` gave.

    Returns:
        JSON from which a `Reader` with no options gives back exactly this event. Ticks and results have no `type`.

    >>> encode(MatchResult("m1", "p7", ts=12.5, score=3730.0, extras={"kills": 19.0}))
    b'{"match_id":"m1","player_id":"p7","ts":12.5,"score":3730.0,"kills":19.0}'
    """
    if isinstance(event, Tick):
        event = as_event(event)
    if not isinstance(event, MatchResult):
        return _to_json(event).replace(b'{"type":"tick",', b"{", 1)
    fields = {name: getattr(event, name) for name in ResultEvent.__struct_fields__}
    fields["roles"] = event.roles or None
    fields.update(sorted(event.extras.items()))
    return _to_json({name: value for name, value in fields.items() if value is not None})


def as_tick(event: TickEvent) -> Tick:
    header, units = header_of(event), event.units
    return Tick(
        header.squad,
        event.ts,
        header.unit_ids,
        _ground_positions(units),
        event.label,
        event.round,
        event.order,
        event.mirrored,
        _optional_column([unit.yaw for unit in units]),
        header.vehicles,
        event.tactic,
        event.phase,
    )


def header_of(tick: TickEvent) -> TickHeader:
    squad, units = Squad(tick.match_id, tick.team, tick.squad_id or ""), tick.units
    ids = tuple([unit.id for unit in units])
    columns: Sequence[list[Any]]
    columns = [unit.vehicle for unit in units], [unit.name for unit in units], [unit.ai for unit in units]
    vehicles, names, ai = (tuple(column) if any(column) else None for column in columns)
    order, full_order = order_name(tick.order), tick.order if isinstance(tick.order, Order) else None
    return TickHeader(squad, tick.round, order, tick.mirrored, ids, vehicles, names, ai, full_order, tick.expect_combat)


def as_batch(ticks: Sequence[TickEvent]) -> TickBatch:
    headers, units = list(map(header_of, ticks)), [unit for tick in ticks for unit in tick.units]
    return TickBatch(
        headers,
        np.array([tick.ts for tick in ticks], np.float64),
        starts_of(headers),
        _ground_positions(units),
        _optional_column([unit.y for unit in units]),
        _optional_column([unit.yaw for unit in units]),
    )


def _ground_positions(units: list[Unit]) -> Floats:
    return np.array([axis for unit in units for axis in (unit.x, unit.z)], np.float64).reshape(-1, 2)


def _optional_column(values: list[float | None]) -> Floats | None:
    """Return an array with NaN for each gap, or None if there are only gaps."""
    return np.array(values, np.float64) if values.count(None) < len(values) else None


def as_event(tick: Tick, heights: Floats | None = None) -> TickEvent:
    def with_gaps(column: Floats | None) -> Iterable[float | None]:
        return repeat(None) if column is None else [None if math.isnan(each) else each for each in column.tolist()]

    optional = with_gaps(heights), with_gaps(tick.yaw), tick.vehicles or repeat(None)
    units = list(map(Unit, tick.unit_ids, *tick.xz.T.tolist(), *optional))
    shared = {name: getattr(tick, name) for name in ("round", "ts", "order", "mirrored", "label", "tactic", "phase")}
    match_id, team, squad_id = tick.squad
    return TickEvent(match_id=match_id, squad_id=squad_id or None, team=team, units=units, **shared)


def unpack_tick(ticks: TickBatch, index: int) -> TickEvent:
    return as_event(ticks.tick(index), None if ticks.y is None else ticks.y[slice(*ticks.starts[index : index + 2])])


def as_combat(event: CombatEvent) -> Combat:
    return Combat(
        event.match_id, event.ts, event.kind, event.attacker, event.victim, event.impact, event.round, event.event_id
    )


def as_game_event(event: Tick | Combat) -> TickEvent | CombatEvent:
    """Return a simulator's tick or combat as a game would send it."""
    return as_event(event) if isinstance(event, Tick) else CombatEvent(**event._asdict())
