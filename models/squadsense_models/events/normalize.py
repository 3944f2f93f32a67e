"""From an event as a game writes it to the clean form.

`CoordinateSystem` describes the game's axes and units. `Normalizer` works out the type of a decoded record, parses its
values, converts them, and passes them through the schema.
"""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from squadsense_models.errors import UserError
from squadsense_models.events import faults, schema, values
from squadsense_models.events.columns import FIELDS, UNIT_IDS, UNIT_STATE, VECTORS, Columns, Fields, by_field_name
from squadsense_models.events.faults import PROTOBUF_HINT, EventError, Fault, FaultCode, Limits, invalid, missing, quote
from squadsense_models.events.schema import SCHEMAS, CombatEvent, EndEvent, Event, PositionEvent, TickEvent
from squadsense_models.events.values import LARGEST, as_text, parse_id, parse_name, parse_number, split_roles
from squadsense_models.records import MatchResult
from squadsense_models.ticks import Order


class Profile(StrEnum):
    """The game engine that positions come from, which settles their axes, their unit of length and `yaw`.

    Attributes:
        UNITY: The ground is x and z, in metres. This is also the clean form.
        UNREAL: The ground is x and y, mirrored, in centimetres.
        GODOT: The ground is x and z, mirrored, in metres. `yaw` is in radians.
        SOURCE: The ground is x and y, in inches.
        LUANTI: The ground is x and z, in metres. `yaw` is in radians, anticlockwise from +z.

    >>> from squadsense.events import Reader
    >>> payload = b'{"match_id": "m1", "squad_id": "a", "ts": 1, "units": [{"id": 1, "location": "X=150 Y=300 Z=90"}]}'
    >>> Reader(Profile.UNREAL).read(payload)[0].xz.tolist()
    [[1.5, 3.0]]
    """

    UNITY = "unity"
    UNREAL = "unreal"
    GODOT = "godot"
    SOURCE = "source"
    LUANTI = "luanti"

    @classmethod
    def _missing_(cls, value: object) -> "Profile | None":
        return cls.__members__.get(str(value).strip().upper())


@dataclass(frozen=True)
class CoordinateSystem:
    """How a game measures space and time. The defaults are the clean form's."""

    axes: str = "xzy"
    """The game's names for the clean x, the clean z, and height."""
    units_per_metre: float = 1.0
    mirrored: bool = False
    yaw_zero: float = 0.0
    """Where the game's yaw of 0 points, in degrees from the clean +z towards +x."""
    yaw_step: float = 1.0
    """The degrees by which a unit of the game's yaw turns that way."""
    tick_rate: float = 1.0


_SYSTEMS = {
    Profile.UNITY: CoordinateSystem(),
    Profile.GODOT: CoordinateSystem(mirrored=True, yaw_zero=180, yaw_step=math.degrees(1)),
    Profile.LUANTI: CoordinateSystem(yaw_step=-math.degrees(1)),
    Profile.UNREAL: CoordinateSystem("xyz", 100.0, mirrored=True, yaw_zero=90, yaw_step=-1),
    Profile.SOURCE: CoordinateSystem("xyz", 1 / 0.0254, yaw_zero=90, yaw_step=-1),
}


def coordinate_system(
    profile: Profile, axes: str | None, units_per_metre: float | None, tick_rate: float | None
) -> CoordinateSystem:
    """Return the profile's system, changed by any of the other arguments that is given. Raises `UserError`."""
    for flag, value in (("--units-per-metre", units_per_metre), ("--tick-rate", tick_rate)):
        if value is not None and not 1e-6 <= value <= 1e9:
            raise UserError(f"{flag} is {value:g}, but must be from 0.000001 to a billion.")
    scale = units_per_metre or _SYSTEMS[profile].units_per_metre
    if axes is None:
        return replace(_SYSTEMS[profile], units_per_metre=scale, tick_rate=tick_rate or 1.0)
    if not (named := re.fullmatch(r"\s*([+-]?)([xyz])\s*,\s*([+-]?)(?!\2)([xyz])\s*", axes.lower())):
        raise UserError(f"--axes takes the axes to the right and up the map, as in x,y or x,-y, not {axes[:20]!r}.")
    leftwards, right, downwards, up = named[1] == "-", named[2], named[3] == "-", named[4]
    height, mirrored = "xyz".replace(right, "").replace(up, ""), leftwards != downwards
    # Coordinates keep their signs, so it is the bearing on the map that is reflected.
    return CoordinateSystem(right + up + height, scale, mirrored, 180 * downwards, (-1) ** mirrored, tick_rate or 1.0)


_NAMES = {tag: frozenset(kind.__struct_fields__) for tag, kind in SCHEMAS.items()}
_REQUIRED = {tag: [f.name for f in msgspec.structs.fields(kind) if f.required] for tag, kind in SCHEMAS.items()}
_IGNORED_IF_BAD = {"round", "order", "label", "tactic", "phase", "mirrored", "expect_combat", *UNIT_STATE}
_IGNORED_IF_BAD |= {"attacker", "victim", "impact", "event_id", "winner"}
_FLAGS = ("mirrored", "expect_combat", "alive", "is_alive", "ai", *values.OUT_OF_PLAY)
_ALIASES = frozenset({"role", "facing", *values.SIGNS_OF_LIFE[1:]})
_NOT_EXTRAS = _NAMES["result"] | {"role"}
_RESULT_ONLY_FIELDS = ("rank", "roles", "mode", "map", "duration_s")
_NOT_IN_A_PLAIN_RESULT = frozenset({"type", "units", "attacker", "victim", "x", *VECTORS})
_NOT_IN_A_PLAIN_POSITION = frozenset({"type", "units", "attacker", "victim", "score", *_RESULT_ONLY_FIELDS})
_READ = FIELDS | {"side", "event", "target", "impact_x", "impact_z", "alone", "received_at"}
_RECORDS_SURVEYED, _FIELDS_NOTED, _LARGE_YAWS = 20_000, 24, 50
_FINEST_FRAME_RATE = 1000  # milliseconds may have fractions, but frames do not
_UNIX_TIMES = 1.4e9, 2.2e9  # from 2014 to 2039
_OF_LIFE = re.compile(
    r"(^|_)(dead|death|killed|kia|eliminated|downed|alive|life|hp|hit_?points|health|spectat\w+|observ\w+)(_|$)"
)
_OF_UNITS = {"team": re.compile(r"(team|side|faction)(_\w+)?"), "vehicle": re.compile(r"\w*in_vehicle|vehicle_id")}
_OF_COMBAT = {"attacker": re.compile(r"(attacker|killer|shooter)(_\w+)?")}
_FIELD_AT_FAULT = re.compile(r"(.*) - at `\$.*?(\w+)(?:\[\d+])?`")
_EMPTY: tuple[object, ...] = (None, "", [], {})

_READ_AS_POSITIONS = 'Events with coordinates and {} are read as positions. If they are not, give them "type": "{}".'
_VECTOR_FIX = """but must be a vector such as {"x": 1, "y": 2, "z": 3}, [1, 2, 3], "(1, 2, 3)" or "X=1 Y=2 Z=3\""""
_UNITS_FIX = 'but must be an array of objects such as {"id": "p7", "x": 1.5, "z": 2}; in a table, one unit to a row'

Warn = Callable[..., None]
"""Takes a warning's text, and perhaps its kind. The user is told once of each kind, or else of each text."""


@dataclass
class Omissions:
    """What was left out of usable events: `units` with no position, optional `values`, and unknown `fields`."""

    units: int = 0
    values: int = 0
    fields: set[str] = field(default_factory=set)


class Normalizer:
    """Turns records into checked events. `converts` says if their positions or times differ from the clean form's."""

    def __init__(self, coordinates: CoordinateSystem, limits: Limits, columns: Columns, warn: Warn) -> None:
        self._coordinates, self.limits, self.columns, self.warn = coordinates, limits, columns, warn
        self.converts, self.omitted = coordinates != CoordinateSystem(), Omissions()
        self._surveyed = self._large_yaws = 0
        self._ids, self._player_ids = columns.mapped_first(UNIT_IDS), columns.mapped_first(("player_id", *UNIT_IDS))
        self._vectors, self._yaws = columns.mapped_first(VECTORS), columns.mapped_first(("yaw", "facing"))
        self._signs_of_life = [name for name in values.SIGNS_OF_LIFE if name in columns.fields] or values.SIGNS_OF_LIFE
        self._flat_first = self._vectors[0] not in columns.fields
        self._parse_id, self._parse_name = (partial(each, longest=limits.id_length) for each in (parse_id, parse_name))
        self._parsers: dict[str, Callable[[Any, str], Any]] = {
            **dict.fromkeys(["match_id", "squad_id", "player_id", "team", "round"], self._parse_id),
            **dict.fromkeys(["attacker", "victim", "event_id", "winner"], self._parse_id),
            **dict.fromkeys(["mode", "map", "label", "tactic", "phase"], self._parse_name),
            **dict.fromkeys(_FLAGS, values.parse_flag),
            **dict.fromkeys(["name", "weapon"], lambda value, _: values.parse_display_name(value, limits.id_length)),
            **dict.fromkeys(["score", "rank", "health"], parse_number),
            "ts": partial(values.parse_clock, from_count=self._to_seconds),
            "duration_s": values.parse_duration,
            "roles": lambda value, field: [as_text(role, field) for role in split_roles(value)],
            "vehicle": self._parse_vehicle,
            "yaw": self._parse_yaw,
            "facing": self._parse_facing,
            "impact": self._parse_point,
            "order": self._parse_order,
        }
        self._result_parsers = self._parsers | {"ts": values.parse_timestamp}

    def to_events(self, fields: Fields, text: bytes, record: Fields | None = None) -> list[Event | Fault]:
        """Return the event of a record's fields, or the squads' ticks or players' results that it holds.

        `record` is the JSON object that the fields came from. Without it, they are a row of a table.
        """
        most, is_row = self.limits.units_per_squad, record is None
        try:
            tag = self._find_type(fields)
            parts = self._split_squads(fields) if tag == "tick" else [fields]
            events = [self._to_event(tag, part, text, is_row) for part in parts[: most + 1]]
        except EventError as error:
            events = [error.fault(text)]
        if isinstance(events[0], Fault | EndEvent) and fields.get("player_id") in (None, fields.get("match_id")):
            end = [each for each in events if isinstance(each, EndEvent)]  # which may bring its scoreboard
            players = (each for each in self.columns.players_in(record or fields) if not end or "score" in each)
            events = [*(self._to_event(None, each, text, False) for each in islice(players, most + 1)), *end] or events
        if len(events) > most:
            return [faults.past_limit(None, f"The event holds over {most} others", "units_per_squad", most).fault(text)]
        return events

    def _to_event(self, tag: str | None, fields: Fields, text: bytes, is_row: bool) -> Event | Fault:
        counts = self.omitted.units, self.omitted.values
        try:
            return self._parse_event(tag or self._find_type(fields), fields, is_row)
        except EventError as error:
            self.omitted.units, self.omitted.values = counts  # a rejected event counts only as a rejection
            if error.code is FaultCode.AMBIGUOUS and (resolved := values.resolve_ambiguous_numbers(fields)):
                return self._to_event(tag, resolved, text, is_row)
            return error.fault(text)

    def _parse_event(self, tag: str, fields: Fields, is_row: bool) -> Event:
        if tag == "combat":
            fields = _with_combat_names(fields)
        elif tag == "position":  # in a table's row `id` names the unit, whereas in JSON it may name the message
            fields = fields | {"player_id": _first_present(fields, self._ids if is_row else self._player_ids)}
        if "side" in fields and "team" not in fields and "team" in _NAMES[tag]:
            fields = fields | {"team": fields["side"]}
            self.warn("There is no team, so side is read as the team. Say so with --column team=side.", "side")
        if tag != "result":
            self._survey(fields, is_combat=tag == "combat")
        try:
            event = self._convert_directly(tag, fields, is_row)
            event = event or msgspec.convert(self._parse_fields(tag, fields), SCHEMAS[tag]).checked(self.limits)
        except msgspec.ValidationError as error:
            cause, name = found.groups() if (found := _FIELD_AT_FAULT.fullmatch(str(error))) else (str(error), "type")
            raise invalid(name, fields.get(name), f"which cannot be used ({cause[:100].replace('`', '')})") from None
        if isinstance(event, MatchResult) and not _NOT_EXTRAS.issuperset(fields):
            event.extras = self._parse_extras(fields)
        return event

    def _survey(self, fields: Fields, *, is_combat: bool = False) -> None:
        """Note the unknown fields of the first records, and warn of any that may say what the record lacks."""
        self._surveyed += 1
        for name in fields.keys() - _READ if self._surveyed < _RECORDS_SURVEYED else ():
            value = fields[name]
            self.omitted.fields.update([name] * (len(self.omitted.fields) < _FIELDS_NOTED))
            for wanted, lookalike in (_OF_COMBAT if is_combat else _OF_UNITS).items():
                if fields.get(wanted) is None and lookalike.fullmatch(name) and value not in _EMPTY:
                    self.warn(f"{name} is ignored. If it is the {wanted}, pass --column {wanted}={name}.", wanted)
            said = _OF_LIFE.search(name) or (type(value) is str and _OF_LIFE.fullmatch(value.lower()))
            is_settled = said and not said[2].startswith(("spec", "obs")) and fields.keys() & values.SIGNS_OF_LIFE
            if (said or name in ("active", "is_active")) and not (is_combat or is_settled):
                self.warn(f"{name} is ignored. If it marks the dead or spectators, send alive: false.", "life")

    def _convert_directly(self, tag: str, fields: Fields, is_row: bool) -> Event | None:
        """Try the shortcut that fits most records: leave out unknown fields, and read a row's numbers from text."""
        if not (self._flat_first and _ALIASES.isdisjoint(fields)):
            return None
        known = {name: value for name in _NAMES[tag].intersection(fields) if (value := fields[name]) is not None}
        if type(known.get("roles")) is str:
            known["roles"] = split_roles(known["roles"])
        try:
            event = msgspec.convert(known, SCHEMAS[tag], strict=not is_row)
            return event.checked(self.limits) if not self.converts or self._convert_coordinates(event) else None
        except (ValueError, OverflowError, EventError):
            return None

    def _convert_coordinates(self, event: schema.Schema) -> bool:
        """Convert an event that fits the schema in the game's terms. Return False if it takes more than arithmetic."""
        if not isinstance(event, TickEvent | PositionEvent):
            return not isinstance(event, CombatEvent)
        system = self._coordinates
        (right, up, height), scale = list(system.axes), system.units_per_metre
        event.ts, event.mirrored = self._to_seconds(event.ts), event.mirrored or system.mirrored
        for unit in event.units if isinstance(event, TickEvent) else (event,):
            x, z, y = getattr(unit, right), getattr(unit, up), getattr(unit, height)
            if x is None or z is None:
                return False
            unit.x, unit.z, unit.y = x / scale, z / scale, y and y / scale
            unit.yaw = None if unit.yaw is None else self._convert_yaw(unit.yaw)
        has_grown = min(scale, system.tick_rate) < 1  # and so may be out of range
        return not (has_grown or isinstance(event.order, Order))

    def _to_seconds(self, count: float) -> float:
        rate = self._coordinates.tick_rate
        if rate != 1 and (_UNIX_TIMES[0] < count < _UNIX_TIMES[1] or (count % 1 and rate < _FINEST_FRAME_RATE)):
            self.warn("ts looks like seconds, but is read as frames. If it is, leave out --tick-rate.", "seconds")
        return count / rate

    def _convert_yaw(self, yaw: float) -> float:
        zero, step = self._coordinates.yaw_zero, self._coordinates.yaw_step
        if abs(step) > 1:
            self._large_yaws = max(self._large_yaws + (1 if abs(yaw) > 2 * math.tau else -1), 0)
            if self._large_yaws == _LARGE_YAWS:
                self.warn("Most yaws are over two turns, so may be degrees. This profile takes radians.", "yaw")
        return (zero + step * yaw) % 360 if zero or step != 1 else yaw

    def _find_type(self, fields: Fields) -> str:
        """Return the type that the event states, if it has that type's fields, or else the one that it looks like."""
        if type(fields.get("score")) in (int, float, str) and _NOT_IN_A_PLAIN_RESULT.isdisjoint(fields):
            return "result"  # as the rules below would find, more slowly
        has_place = type(fields.get("x")) in (int, float, str)
        if has_place and fields.get("id", fields.get("player_id")) and _NOT_IN_A_PLAIN_POSITION.isdisjoint(fields):
            return "position"  # likewise
        if len(fields) > 1 and all(type(value) in (dict, list) for value in fields.values()):
            reason = 'This looks like a table saved by columns; save it by rows, with orient="records" in pandas.'
            raise EventError(FaultCode.INVALID, None, reason)
        stated = str(fields["type"]).strip().lower() if "type" in fields else ""
        if stated == "position" and self._has_coordinates(fields, usable=False):
            return stated
        names_fighter = "attacker" in fields or "victim" in fields
        if stated == "combat" and "type" in self.columns.given and not names_fighter:
            stated = ""  # `--set type=combat` is meant for another of the files
        if stated in _REQUIRED and all(name in fields for name in _REQUIRED[stated]):
            return stated
        is_only_combat = stated == "combat" or fields.keys().isdisjoint({"score", "x", *VECTORS})
        is_only_combat |= bool(fields.get("attacker") and fields.get("victim")) and not any(map(fields.get, UNIT_IDS))
        is_combat = stated in schema.COMBAT_KINDS or (names_fighter and (is_only_combat or find_kind(fields)))
        if is_combat and not fields.get("units"):
            return "combat"
        if tag := self._guess_type(fields) or (stated in _REQUIRED and stated):
            return tag
        lacks = "units (a tick), coordinates (a position) or score (a result)"
        reason = f"The event has no {lacks}: {quote(list(fields))}. Name the field with --column. {PROTOBUF_HINT}"
        raise EventError(FaultCode.MISSING, "units" if "squad_id" in fields else "score", reason)

    def _guess_type(self, fields: Fields) -> str | None:
        """Go by the fields that are filled in, since a serializer with one class writes every type's fields."""
        get = fields.get
        units = get("units")
        is_tally = type(units) is dict and all(type(count) in (int, float) for count in units.values())
        if type(units) in (list, dict) and units and not is_tally:  # a result may have "units": {"tanks": 3}
            return "tick"
        in_squad, has_player = get("squad_id") not in _EMPTY, get("player_id") not in _EMPTY
        has_score, has_outcome = get("score") not in _EMPTY, get("won") not in _EMPTY
        is_over = (get("duration_s") and has_outcome) if in_squad else (get("duration_s") not in _EMPTY or has_outcome)
        if has_score and is_over:
            return "result"  # perhaps with the player's last position
        if self._has_coordinates(fields, usable=True):
            if has_score and any(map(get, ("duration_s", "won") if in_squad else _RESULT_ONLY_FIELDS)):
                self.warn(_READ_AS_POSITIONS.format("a score", "result"), "scored")
            if get("type") and any(get(name) not in _EMPTY for name in ("attacker", "victim", "target", "damage")):
                self.warn(_READ_AS_POSITIONS.format(f"the type {quote(get('type'))}", "combat"), "typed")
            return "position"
        may_be_movement = in_squad or "score" not in fields
        if "x" in fields and may_be_movement and all(get(name) in _EMPTY for name in _RESULT_ONLY_FIELDS):
            return "position" if any(get(name) not in _EMPTY for name in UNIT_IDS) else "tick"  # or nobody is left
        if "score" in fields and (has_player or not in_squad or "units" not in fields):
            return "result"
        if "units" in fields:
            return "tick"
        return "position" if may_be_movement and self._has_coordinates(fields, usable=False) else None

    def _has_coordinates(self, fields: Fields, *, usable: bool) -> bool:
        """Return True if the record has fields for a position. With `usable`, two of them must hold numbers."""
        if "x" not in fields and fields.keys().isdisjoint(VECTORS):
            return False
        with suppress(EventError):
            return not usable or sum(map(values.is_number, self._find_axes(fields).values())) >= 2
        return False

    def _split_squads(self, tick: Fields) -> list[Fields]:
        """Return a tick for each squad that the units name. They may be an array, an object by id, or nothing."""
        units = tick.get("units") or []
        if "units" not in tick and "x" not in tick:
            raise missing("units")
        if type(units) is dict:
            units = [_unit_from_entry(key, unit) for key, unit in units.items() if unit is not None]
        if type(units) is not list or not {dict, type(None)}.issuperset(map(type, units)):
            raise invalid("units", units, _UNITS_FIX)
        lacked = [key for key in ("team", "side", "squad_id") if tick.get(key) in _EMPTY]
        lacked = [key for key in lacked if key != "side" or "team" in lacked]
        squads: dict[str, Fields] = {}
        for unit in map(self.columns.rename, filter(None, units)):
            ids = [] if unit.get("id") else [unit[name] for name in UNIT_IDS if name in unit]
            if ids and all(id_ in _EMPTY for id_ in ids) and not any(self._find_axes(unit).values()):
                continue  # a slot that is not set
            own = {key: unit[key] for key in lacked if key in unit}
            if (key := repr(own)) not in squads:
                squads[key] = tick | own | {"units": []}
            squads[key]["units"].append(unit)
            if "team" not in lacked and unit.get("team") != squads[key]["units"][0].get("team"):
                self.warn("A tick's units have teams of their own, which are ignored while it has one.", "own teams")
        return list(squads.values()) or [tick | {"units": []}]

    def _parse_fields(self, tag: str, fields: Fields) -> Fields:
        kind = schema.SquadEvent if (is_movement := tag in ("tick", "position")) else SCHEMAS[tag]
        if tag == "result":
            fields = {"roles": fields.get("role")} | fields
        parsers = self._result_parsers if tag == "result" else self._parsers
        parsed = self._parse_values(fields, kind.__struct_fields__, parsers)
        if tag == "tick":
            if len(units := fields["units"]) > self.limits.units_per_squad:
                raise faults.too_many_units(len(units), self.limits)
            for unit in units:
                self._survey(unit)
            parsed["units"] = [self._parse_unit(unit, _first_present(unit, self._ids), "id") for unit in units]
        elif tag == "position":
            parsed |= self._parse_unit(fields, fields["player_id"], "player_id")
        for name in _REQUIRED[tag]:
            if name not in parsed:
                is_blank = not str(fields.get(name) or "").strip()
                raise missing(name) if is_blank else invalid(name, fields[name], "but must be a finite number")
        return parsed | {"mirrored": True} if is_movement and self._coordinates.mirrored else parsed

    def _parse_values(self, fields: Fields, names: Sequence[str], parsers: Fields) -> Fields:
        parsed = {}
        for name in names:
            if (value := fields.get(name)) is None:
                continue
            try:
                if (parse := parsers.get(name)) is None or (value := parse(value, name)) is not None:
                    parsed[name] = value
            except EventError as error:
                if name not in _IGNORED_IF_BAD:
                    raise
                self.omitted.values += 1
                self.warn(f"{error.reason} Such values are ignored.", f"unusable {name}")
        return parsed

    def _parse_extras(self, fields: Fields) -> dict[str, str | float]:
        """Keep numbers and texts. Anything else is left out, since an unknown field never rejects an event."""
        longest, most = self.limits.id_length, self.limits.extras
        parsed = ((name, values.parse_extra(fields[name], longest)) for name in fields if name not in _NOT_EXTRAS)
        extras = {name: value for name, value in parsed if value is not None}
        if extras.get("type") == "result" and not self._has_coordinates(fields, usable=True):
            del extras["type"]  # it is kept only where the result would be taken for a position without it
        if len(extras) > most:
            self.warn("A result has more fields than limits.extras, so its last ones are left out.", "extras")
        return dict(islice(extras.items(), most))

    def _parse_order(self, order: object, field: str) -> str | Order | None:
        """Parse a name or an object. A part of it that cannot be used is left out, as is an unset `0`."""
        if type(order) is not dict:
            return self._parse_name(order, field)
        parts, scale = by_field_name(order), self._coordinates.units_per_metre
        parsers: dict[str, Callable[[Any, str], object]] = {
            "spacing": lambda value, field: (parse_number(value, field) or 0) / scale or None,
            "ranks": lambda value, field: parse_number(value, field) or None,
            "facing": self._parse_facing if type(parts.get("facing")) in (dict, list) else self._parse_yaw,
            "leader": self._parse_id,
        }
        if not (formation := self._parse_name(parts.get("formation"), field)):
            self.omitted.values += any(parts.values())
            return None
        parsed = Order(formation)
        for name in parsers.keys() & parts.keys():
            try:
                with_part = msgspec.structs.asdict(parsed) | {name: parsers[name](parts[name], field)}
                parsed = msgspec.convert(with_part, Order, strict=False)
            except (EventError, ValueError, OverflowError):
                self.omitted.values += 1
        return parsed

    def _parse_vehicle(self, vehicle: object, field: str) -> str | bool | None:
        if type(vehicle) is dict:
            parts = by_field_name(vehicle) | {"unnamed": any(vehicle.values())}
            vehicle = _first_present(parts, ("id", "vehicle_id", "name", "unnamed"))
        return vehicle if type(vehicle) is bool else self._parse_id(vehicle, field)

    def _parse_point(self, vector: object, field: str) -> tuple[float, float] | None:
        return None if vector in _EMPTY else self._ground_position(self._parse_vector(vector, field))

    def _parse_yaw(self, value: object, field: str) -> float | None:
        if (yaw := parse_number(value, field)) is not None and abs(yaw) >= LARGEST:
            raise invalid(field, value, "but must be an angle")
        return None if yaw is None else self._convert_yaw(yaw)

    def _parse_facing(self, vector: object, field: str) -> float | None:
        towards = self._parse_point(vector, field)
        return math.degrees(math.atan2(*towards)) % 360 if towards and any(towards) else None

    def _parse_unit(self, fields: Fields, id_: object, id_field: str) -> Fields:
        """Parse one unit. If it has no usable position it is marked as dead, so that the schema leaves it out."""
        field = "units.id" if id_field == "id" else id_field
        if not (unit_id := as_text(id_, field)):
            raise missing(field)
        unit: Fields = {id_field: unit_id, "x": 0.0, "z": 0.0}
        if not fields.keys().isdisjoint(UNIT_STATE):
            body = self._parse_values(fields, UNIT_STATE, self._parsers)
            if any((body[sign] > 0) == (sign in values.OUT_OF_PLAY) for sign in self._signs_of_life if sign in body):
                return unit | {"alive": False}
            unit["yaw"], unit["vehicle"] = _first_present(body, self._yaws), body.get("vehicle")
            unit["name"], unit["ai"] = body.get("name"), body.get("ai", False)
        if (ground := self._ground_position(axes := self._find_axes(fields))) is None:
            self.omitted.units += 1
            return unit | {"alive": False}
        unit["x"], unit["z"] = ground
        if (height := self._coordinates.axes[2]) in axes:
            with suppress(EventError):
                unit["y"] = self._to_metres(axes, height)
        return unit

    def _find_axes(self, fields: Fields) -> Fields:
        """Return a unit's coordinates by the game's names for them, as they were written."""
        flat = {axis: fields[axis] for axis in "xyz" if axis in fields}
        if "x" in flat and len(flat) > 1 and self._flat_first:
            return flat
        for name in self._vectors:
            if name in fields:
                return self._parse_vector(fields[name], name) | {a: flat[a] for a in flat if a in self.columns.fields}
        return flat

    def _parse_vector(self, vector: object, field: str) -> Fields:
        match values.split_vector(vector) if type(vector) is str else vector:
            case None | []:
                return dict.fromkeys("xyz")
            case dict(parts):
                return {axis: value for axis, value in by_field_name(parts).items() if axis in ("x", "y", "z")}
            case [x, y, z]:
                return {"x": x, "y": y, "z": z}
            case [first, second]:
                return dict(zip(sorted(self._coordinates.axes[:2]), (first, second), strict=True))
        raise invalid(field, vector, _VECTOR_FIX)

    def _ground_position(self, axes: Fields) -> tuple[float, float] | None:
        right, up, height = list(self._coordinates.axes)
        if right not in axes or up not in axes:
            lacked = right if right not in axes else up
            other = "unity or godot profile" if height == "z" else "unreal (centimetres) or source (inches) profile"
            fix = f"give it {right} and {up}, or a vector under position, location or pos"
            if right in axes and height in axes:
                fix = f"{height} is read as height, so use the {other}, or pass --axes {right},{height}"
            raise EventError(FaultCode.MISSING, lacked, f"A unit has no {lacked}; {fix}. {PROTOBUF_HINT}")
        x, z = self._to_metres(axes, right), self._to_metres(axes, up)
        return None if x is None or z is None else (x, z)

    def _to_metres(self, axes: Fields, axis: str) -> float | None:
        value, scale = parse_number(axes[axis], axis), self._coordinates.units_per_metre
        return value / scale if value is not None and abs(value) <= schema.FARTHEST_M * scale else None


def find_kind(fields: Fields) -> str | None:
    said = (str(fields.get(name)).strip().lower() for name in ("kind", "type", "event"))
    return next((kind for kind in said if kind in schema.COMBAT_KINDS), None)


def _with_combat_names(fields: Fields) -> Fields:
    """Fill in a combat event's fields from their other names. A kill's lone `player_id` could be either party."""
    kind, victim = find_kind(fields), _first_present(fields, ("victim", "target"))
    if kind is None:
        reason = 'This combat event has no known kind; give it "shot", "hit" or "kill", or pass --set kind=kill.'
        raise EventError(FaultCode.INVALID if fields.get("kind") else FaultCode.MISSING, "kind", reason)
    attacker = _first_present(fields, ("attacker", "player_id") if victim or kind == "shot" else ("attacker",))
    impact = [fields["impact_x"], fields.get("impact_z")] if fields.get("impact_x") is not None else None
    return {"impact": impact} | fields | {"kind": kind, "attacker": attacker, "victim": victim}


def _first_present(fields: Fields, names: Sequence[str]) -> object:
    for name in names:
        if name in fields:
            return fields[name]
    return None


def _unit_from_entry(key: str, unit: object) -> Fields:
    """Take the entry's key as the unit's id, unless it has its own: then the key only numbers the slots."""
    if type(unit) is not dict:
        return {"id": key, "position": unit}
    return unit if by_field_name(unit).keys() & UNIT_IDS else unit | {"id": key}
