"""Each game engine's axes and units, and the way from them to metres and seconds on the clean axes.

Which column or key holds each field: `matchId` and `Match id` are `match_id`, and `--column` names any other.

The one step before the schema: from an event's fields, however a game spells them, to the schema's own.

The part of `spelling` that concerns a unit: its id, its life, and its place however its engine writes a vector.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import StrEnum
from functools import lru_cache, partial
from typing import Any, get_args, get_type_hints

import msgspec

from squadsense_models.errors import UserError
from squadsense_models.events.faults import ZEROS, EventError, FaultCode, Limits, invalid, missing, shown
from squadsense_models.events.schema import (
    FARTHEST_M,
    SCHEMAS,
    CombatEvent,
    Event,
    ResultEvent,
    TickEvent,
    too_many_units,
)
from squadsense_models.events.values import (
    LARGEST,
    PADDED,
    TRUTHS,
    as_text,
    checked_text,
    duration,
    flag,
    folded_name,
    number,
    optional_identifier,
    parse_number,
    split_roles,
    timestamp,
)
from squadsense_models.records import MatchResult

_TWO_AXES = re.compile(r"\s*([+-]?)([xyz])\s*,\s*([+-]?)(?!\2)([xyz])\s*")


class Profile(StrEnum):
    """The engine that positions come from. `unity` is also the plain form: `x` and `z` in metres."""

    UNITY = "unity"
    UNREAL = "unreal"
    GODOT = "godot"
    SOURCE = "source"

    @property
    def z_is_up(self) -> bool:
        return _FRAMES[self].axes[2] == "z"

    @property
    def units_per_metre(self) -> float:
        return _FRAMES[self].units_per_metre


@dataclass(frozen=True)
class Frame:
    """How a game measures. The defaults are the clean form's."""

    axes: str = "xzy"
    """The game's names for the clean x, the clean z, and height."""
    units_per_metre: float = 1.0
    mirrored: bool = False
    yaw: Callable[[float], float] = float
    """From the game's yaw to degrees from the clean +z towards +x."""
    tick_rate: float = 1.0


_FRAMES = {
    Profile.UNITY: Frame(),
    Profile.GODOT: Frame(mirrored=True, yaw=lambda radians: (180 + math.degrees(radians)) % 360),
    Profile.UNREAL: Frame("xyz", 100.0, mirrored=True, yaw=lambda degrees: (90 - degrees) % 360),
    Profile.SOURCE: Frame("xyz", 1 / 0.0254, yaw=lambda degrees: (90 - degrees) % 360),
}


def coordinate_system(
    profile: Profile, axes: str | None, units_per_metre: float | None, tick_rate: float | None
) -> Frame:
    """The profile's frame, with whatever else is given in place of its own."""
    for flag, value in (("--units-per-metre", units_per_metre), ("--tick-rate", tick_rate)):
        if value is not None and not 1e-6 <= value <= 1e9:
            raise UserError(f"{flag} is {value:g}, but must be from 0.000001 to a billion.")
    frame = _FRAMES[profile]
    frame = replace(frame, units_per_metre=units_per_metre or frame.units_per_metre, tick_rate=tick_rate or 1.0)
    if axes is None:
        return frame
    if not (named := _TWO_AXES.fullmatch(axes.lower())):
        raise UserError(f"--axes takes the axes to the right and up the map, as in x,y or x,-y, not {axes[:20]!r}.")
    leftwards, right, downwards, up = named[1] == "-", named[2], named[3] == "-", named[4]

    def yaw(degrees: float) -> float:
        """Coordinates keep their signs, so it is the bearing on the map that is reflected."""
        degrees = 180 - degrees if downwards else degrees
        return (-degrees if leftwards else degrees) % 360

    height = "xyz".replace(right, "").replace(up, "")
    return replace(frame, axes=right + up + height, mirrored=leftwards != downwards, yaw=yaw)


Fields = dict[str, Any]

UNIT_IDS = ("id", "unit_id", "unit", "player_id")
VECTORS = ("position", "location", "pos")
UNIT_FIELDS = frozenset({*UNIT_IDS, *VECTORS, "x", "y", "z", "yaw", "facing", "vehicle", "alive", "is_alive", "health"})
FIELDS = UNIT_FIELDS.union({"type"}, *(schema.__struct_fields__ for schema in SCHEMAS.values()))

_LONGEST_NAME = 64
_MOST_LISTED = 24
_ABSENT = object()
_RUN_TOGETHER = {field.replace("_", ""): field for field in FIELDS}
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")


class Columns:
    """`mapped` are (field, column) pairs, and `given` are (field, value) pairs for what the input lacks."""

    def __init__(self, mapped: Sequence[tuple[str, str]] = (), given: Sequence[tuple[str, str]] = ()) -> None:
        self.pairs = list(dict.fromkeys((field_name(field), column.strip()) for field, column in mapped))
        self.fields = [field for field, _ in self.pairs]
        self.given = {field_name(field): value for field, value in given}
        for field, column in self.pairs:
            if not field or not column:
                raise UserError('--column needs a field and a column, as in --column score="player score".')
            if field != "roles" and self.fields.count(field) > 1:
                raise UserError(f"--column gives {field} more than once; only roles can come from several columns.")
        if "" in self.given:
            raise UserError("--set needs a field and a value, as in --set match_id=m1.")

    def fields_of(self, record: Fields) -> Fields:
        """The record by field name, where a mapped column wins over one that merely has the field's name."""
        fields = self.mapped(record)
        for field, value in self.given.items():
            if fields.get(field) in (None, ""):
                fields[field] = value
        return fields

    def mapped(self, record: Fields) -> Fields:
        if not self.pairs:
            return by_field_name(record)
        found = [(field, value) for field, column in self.pairs if (value := _at(column, record)) is not _ABSENT]
        used = {field_name(column) for _, column in self.pairs} - FIELDS
        if "score" in self.fields:
            used.add("score")  # it is some other score, or it would not have been mapped over
        fields = {name: value for name, value in by_field_name(record).items() if name not in used} | dict(found)
        if columns := [value for field, value in found if field == "roles"]:
            fields["roles"] = [role for value in columns for role in roles_in(value)]
        return fields

    def mapped_first(self, fields: Sequence[str]) -> list[str]:
        return sorted(fields, key=lambda field: field not in self.fields)

    def require(self, record: Fields, fields: Collection[str], source: str) -> None:
        """Stop if one of these fields is mapped to a column that the record does not have."""
        for field, column in self.pairs:
            if field in fields and _at(column, record) is _ABSENT:
                close = get_close_matches(column, record, 1)
                hint = f"Did you mean {shown(close[0])}?" if close else f"It has {listed(record)}."
                raise UserError(f"{source} has no column {shown(column)} for --column {field}. {hint}")

    def misspellings(self) -> Iterator[str]:
        for flag, fields in (("--column", self.fields), ("--set", self.given)):
            for field in fields:
                if field not in FIELDS and (close := get_close_matches(field, FIELDS, 1, 0.8)):
                    yield f"{flag} {field}=... makes an extra field; did you mean {close[0]}?"

    def doubts_of_results(self, first: Fields, source: str) -> Iterator[str]:
        for field, column in self.pairs:
            if field not in UNIT_FIELDS | {"squad_id", "units", "team"} and _at(column, first) is _ABSENT:
                yield f"The first result in {source} has no key {column!r} for --column {field}."
        names = {field_name(key): key for key in first}
        if "score" in names and (own := names.get("player_score")) and "score" not in self.fields:
            yield f"""{source} has both 'score' and {own!r}. If the first is the team's, pass --column score="{own}"."""


def field_name(key: str) -> str:
    """The snake_case name for a key or column heading; empty if it has no letter or digit, or is too long."""
    return _snake_case(key) if len(key) <= 2 * _LONGEST_NAME else ""


@lru_cache(maxsize=4096)
def _snake_case(key: str) -> str:
    words = _WORD.findall(_HUMP.sub(" ", key).lower())
    name = _RUN_TOGETHER.get("".join(words)) or "_".join(words)
    return name if len(name) <= _LONGEST_NAME else ""


def by_field_name(record: Fields) -> Fields:
    """The record with its keys in snake_case. Of two spellings of one name, the snake_case one or the first wins."""
    if FIELDS.issuperset(record):
        return record
    fields: Fields = {}
    for key, value in record.items():
        name = key if key in FIELDS else field_name(key)
        if name and (name == key or name not in fields):
            fields[name] = value
    return fields


def roles_in(value: object) -> list[Any]:
    """Lua writes an empty array as `{}`."""
    if type(value) is str:
        return split_roles(value)
    return value if type(value) is list else [] if value in (None, {}) else [value]


def listed(keys: Collection[str]) -> str:
    return ", ".join(map(shown, list(keys)[:_MOST_LISTED])) + (" and more" if len(keys) > _MOST_LISTED else "")


def _at(column: str, record: object) -> object:
    """The value of a column, which may be a dotted path through objects and arrays."""
    if type(record) is list:
        record = {str(index): value for index, value in enumerate(record[:_MOST_LISTED])}
    if type(record) is not dict:
        return _ABSENT if record is not None else None
    if column in record:
        return record[column]
    outer, dot, inner = column.partition(".")
    if dot and (within := _at(outer, record)) is not _ABSENT:
        return _at(inner, within)
    return by_field_name(record).get(field_name(column), _ABSENT)


Respell = Callable[[Any, str], Any]
"""From a value and its field's name to the value as the schema spells it, or None if there is none."""

_REQUIRED = {tag: [f.name for f in msgspec.structs.fields(schema) if f.required] for tag, schema in SCHEMAS.items()}
_NEVER_FATAL = frozenset(
    {"round", "order", "label", "tactic", "phase", "mirrored", "attacker", "victim", "impact", "event_id", "winner"}
)
_COMBAT_KINDS = get_args(get_type_hints(CombatEvent)["kind"])
_STAND_INS = frozenset({"role", "is_alive", "health", "facing"})
_NOT_EXTRAS = frozenset({*ResultEvent.__struct_fields__, "role"})
_OF_A_SQUAD = [name for name in TickEvent.__struct_fields__ if name != "units"]
_ONLY_RESULTS_HAVE = ("rank", "roles", "mode", "map", "duration_s")
_ALSO_WORDS = frozenset({"na", "none"})  # North America; no perk
_FIELD_AT_FAULT = re.compile(r"(.*) - at `\$.*?(\w+)(?:\[\d+])?`")


class Spelling:
    """Makes checked events of records. `ignored` counts the optional values that it could not use."""

    def __init__(self, frame: Frame, limits: Limits, columns: Columns) -> None:
        self.ignored = 0
        self.extras_cut = False
        self.units = Units(frame, limits, columns, self._values)
        self._frame, self._limits = frame, limits
        self._in_clean_terms = frame == Frame() and not columns.pairs
        an_id = partial(optional_identifier, longest=limits.id_length)
        a_name = partial(folded_name, longest=limits.id_length)
        self._respell: dict[str, Respell] = {
            **dict.fromkeys(["match_id", "squad_id", "player_id", "team", "round"], an_id),
            **dict.fromkeys(["attacker", "victim", "event_id", "winner"], an_id),
            **dict.fromkeys(["mode", "map", "order", "label", "tactic", "phase", "kind"], a_name),
            **dict.fromkeys(["mirrored", "alive", "is_alive"], flag),
            **dict.fromkeys(["score", "rank", "health"], number),
            "ts": timestamp,
            "duration_s": duration,
            "roles": lambda value, field: [as_text(role, field) for role in roles_in(value)],
            "vehicle": lambda value, field: value if type(value) is bool else an_id(value, field),
            "yaw": self.units.yaw,
            "facing": self.units.facing,
            "impact": self.units.point,
        }

    def event(self, fields: Fields, *, a_row: bool = False) -> Event:
        """Raises `EventError`."""
        tag = self._tag_of(fields)
        event = self._as_it_stands(tag, fields, a_row) or self._respelt(tag, fields, a_row)
        if isinstance(event, MatchResult) and not _NOT_EXTRAS.issuperset(fields):
            event.extras = self._extras(fields)
        return event

    def _as_it_stands(self, tag: str, fields: Fields, a_row: bool) -> Event | None:
        """Most records need no more than their unknown fields left out, and their numbers read from text."""
        if (tag != "result" and not self._in_clean_terms) or not fields.keys().isdisjoint(_STAND_INS):
            return None
        schema = SCHEMAS[tag]
        known = {name: value for name in schema.__struct_fields__ if (value := fields.get(name)) is not None}
        if tag == "position":
            known["player_id"] = self.units.player_in(fields, a_row=a_row)
        try:
            return msgspec.convert(known, schema, strict=not a_row).checked(self._limits)
        except (ValueError, OverflowError, EventError):
            return None

    def _respelt(self, tag: str, fields: Fields, a_row: bool) -> Event:
        counts = self.ignored, self.units.dropped
        try:
            return msgspec.convert(self._spelt(tag, fields, a_row), SCHEMAS[tag]).checked(self._limits)
        except (EventError, msgspec.ValidationError) as error:
            self.ignored, self.units.dropped = counts
            raise error if isinstance(error, EventError) else _from_schema(error, fields) from None

    def _tag_of(self, fields: Fields) -> str:
        """The type that the event states, if it has that type's fields, and otherwise the one that it looks like."""
        if len(fields) > 1 and all(type(value) in (dict, list) for value in fields.values()):
            reason = 'This looks like a table saved by columns; save it by rows, with orient="records" in pandas.'
            raise EventError(FaultCode.INVALID, None, reason)
        stated = str(fields["type"]).strip().lower() if "type" in fields else ""
        if stated == "position" and self.units.has_coordinates(fields, usable=False):
            return stated
        if stated in _REQUIRED and all(name in fields for name in _REQUIRED[stated]):
            return stated
        if ("attacker" in fields or "victim" in fields) and not fields.get("units"):
            if stated == "combat":
                return stated
            if any(str(said).lower() in _COMBAT_KINDS for said in (stated, *map(fields.get, ("kind", "event")))):
                reason = 'This looks like a combat event; give it "type": "combat", and a kind such as "kill".'
                raise EventError(FaultCode.MISSING, "type", reason)
        if tag := self._guess(fields) or (stated in _REQUIRED and stated):
            return tag
        raise _no_event(fields)

    def _guess(self, fields: Fields) -> str | None:
        """A serializer with one class for every event writes the other types' fields too, but empty."""
        get = fields.get
        if type(units := get("units")) in (list, dict) and units and not _counts(units):
            return "tick"
        if self.units.has_coordinates(fields, usable=True):
            return "position"
        in_squad, a_player = get("squad_id") not in EMPTY, get("player_id") not in EMPTY
        on_the_move = in_squad or "score" not in fields
        if "x" in fields and on_the_move and all(get(name) in EMPTY for name in _ONLY_RESULTS_HAVE):
            return "position" if any(get(name) not in EMPTY for name in UNIT_IDS) else "tick"  # or nobody is left
        if "score" in fields and (a_player or not in_squad or "units" not in fields):
            return "result"
        if "units" in fields:
            return "tick"
        return "position" if on_the_move and self.units.has_coordinates(fields, usable=False) else None

    def _spelt(self, tag: str, fields: Fields, a_row: bool) -> Fields:
        names = SCHEMAS[tag].__struct_fields__
        if tag == "result" and "roles" not in fields:
            fields = fields | {"roles": fields.get("role")}
        spelt = self._values(fields, _OF_A_SQUAD if tag in ("tick", "position") else names)
        if tag == "tick":
            spelt["units"] = self.units.of_tick(fields)
        elif tag == "position":
            spelt |= self.units.of_position(fields, a_row=a_row)
        for name in _REQUIRED[tag]:
            if name not in spelt:
                raise _lacking(name, fields.get(name))
        if "mirrored" in names and self._frame.mirrored:
            spelt["mirrored"] = True
        if "ts" in spelt and tag != "result":
            spelt["ts"] /= self._frame.tick_rate
        return spelt

    def _values(self, fields: Fields, names: Sequence[str]) -> Fields:
        values = {}
        for name in names:
            if (value := fields.get(name)) is None:
                continue
            try:
                if (respell := self._respell.get(name)) is None or (value := respell(value, name)) is not None:
                    values[name] = value
            except EventError:
                if name not in _NEVER_FATAL and name not in OF_A_BODY:
                    raise
                self.ignored += 1
        return values

    def _extras(self, fields: Fields) -> dict[str, str | float]:
        """Numbers and texts. Anything else is left out, since an unknown field never rejects an event."""
        longest = self._limits.id_length
        extras: dict[str, str | float] = {}
        for name, value in fields.items():
            if name in _NOT_EXTRAS or (found := _extra(value, longest)) is None:
                continue
            if len(extras) == self._limits.extras:
                self.extras_cut = True
                break
            extras[name] = found
        if extras.get("type") == "result" and not self.units.has_coordinates(fields, usable=True):
            del extras["type"]  # it is kept only where the result would be taken for a position without it
        return extras


def _counts(units: Any) -> bool:
    """Whether `units` is a result's tally, such as {"tanks": 3}."""
    return type(units) is dict and all(type(count) in (int, float) for count in units.values())


def _extra(value: object, longest: int) -> str | float | None:
    if type(value) is not str and isinstance(value, (int, float)) and abs(value) < LARGEST:
        return float(value)
    text = str(value).strip() if isinstance(value, (str, int)) else ""
    return _extra_from_text(text, longest) if 0 < len(text) <= longest else None


@lru_cache(maxsize=4096)  # a region or a platform comes round again and again
def _extra_from_text(text: str, longest: int) -> str | float | None:
    with suppress(EventError):
        found = None if text.lower() in _ALSO_WORDS or PADDED.fullmatch(text) else parse_number(text, "")
        if found is None or (abs(found) >= LARGEST and text.isdigit()):  # so many digits are an id
            return float(TRUTHS[text.lower()]) if text.lower() in TRUTHS else checked_text(text, "", longest)
        return found if abs(found) < LARGEST else None
    return None


def _lacking(field: str, value: object) -> EventError:
    return missing(field) if not str(value or "").strip() else invalid(field, value, "but must be a finite number")


def _no_event(fields: Fields) -> EventError:
    reason = f"The event has no units (a tick), coordinates (a position) or score (a result): {shown(list(fields))}."
    reason += f" Name the field with --column. {ZEROS}"
    return EventError(FaultCode.MISSING, "units" if "squad_id" in fields else "score", reason)


def _from_schema(error: msgspec.ValidationError, fields: Fields) -> EventError:
    cause, field = found.groups() if (found := _FIELD_AT_FAULT.fullmatch(str(error))) else (str(error), "type")
    if field == "kind":
        cause = f"Expected one of {', '.join(_COMBAT_KINDS)}"
    return invalid(field, fields.get(field), f"which cannot be used ({cause[:100].replace('`', '')})")


EMPTY: tuple[object, ...] = (None, "", [], {})
_SIGNS_OF_LIFE = ("alive", "is_alive", "health")
OF_A_BODY = ("yaw", "facing", "vehicle", *_SIGNS_OF_LIFE)

_LONGEST_VECTOR = 200
_BRACKETED = re.compile(r"(?:\w*[(\[<{])(.*)[)\]>}]")
_LABELLED = re.compile(r"""\b([xyz])["']?\s*[=:]\s*((?:[^\s,;]+|,(?=\d))+)""")
_SEPARATOR = re.compile(r"\s+[,;]\s*|[,;]?\s+|;")
_A_VECTOR = """but must be a vector such as {"x": 1, "y": 2, "z": 3}, [1, 2, 3], "(1, 2, 3)" or "X=1 Y=2 Z=3\""""
_A_UNIT = """such as {"id": "p7", "x": 1.5, "z": 2}"""


class Units:
    """`values` respells some of a record's fields. `dropped` counts the units that had no usable position.

    Where a thing can be said in several fields, one that `--column` names comes first.
    """

    def __init__(
        self, frame: Frame, limits: Limits, columns: Columns, values: Callable[[Fields, Sequence[str]], Fields]
    ) -> None:
        self.dropped = 0
        self._frame, self._limits, self._columns, self._values = frame, limits, columns, values
        self._ids, self._player_ids = columns.mapped_first(UNIT_IDS), columns.mapped_first(("player_id", *UNIT_IDS))
        self._vectors, self._yaws = columns.mapped_first(VECTORS), columns.mapped_first(("yaw", "facing"))
        self._signs_of_life = [name for name in _SIGNS_OF_LIFE if name in columns.fields] or _SIGNS_OF_LIFE
        self._flat_first = self._vectors[0] not in columns.fields

    def has_coordinates(self, fields: Fields, *, usable: bool) -> bool:
        if "x" not in fields and fields.keys().isdisjoint(VECTORS):
            return False
        if type(fields.get("x")) is type(fields.get("z")) is float and math.isfinite(fields["x"] + fields["z"]):
            return True
        with suppress(EventError):
            return not usable or sum(map(_is_number, self._axes(fields).values())) >= 2
        return False

    def player_in(self, fields: Fields, *, a_row: bool) -> object:
        """In a table's row `id` names the unit, whereas in JSON it may well name the message."""
        return _first(fields, self._ids if a_row else self._player_ids)

    def of_position(self, fields: Fields, *, a_row: bool) -> Fields:
        return self._unit(fields, self.player_in(fields, a_row=a_row), "player_id")

    def of_tick(self, fields: Fields) -> list[Fields]:
        """From an array, an object by id, or a serializer's way of writing none. An unset slot is no unit."""
        units = fields.get("units") or []
        if "units" not in fields and "x" not in fields:
            raise missing("units")
        if type(units) not in (list, dict):
            raise invalid("units", units, f"but must be an array of objects {_A_UNIT}; in a table, one unit to a row")
        if len(units) > self._limits.units_per_squad:
            raise too_many_units(len(units), self._limits)
        if isinstance(units, dict):
            units = [_keyed(key, unit) for key, unit in units.items() if unit is not None]
        if stray := [unit for unit in units if unit is not None and type(unit) is not dict]:
            raise invalid("units", stray, f"but each unit must be an object {_A_UNIT}")
        units = [self._columns.mapped(unit) for unit in units if unit]
        named = [(unit, _first(unit, self._ids)) for unit in units]
        return [self._unit(unit, id_, "id") for unit, id_ in named if id_ or not self._is_unset(unit)]

    def point(self, vector: object, field: str) -> tuple[float, float] | None:
        return None if vector in EMPTY else self._ground(self._vector(vector, field))

    def yaw(self, value: object, field: str) -> float | None:
        if (yaw := number(value, field)) is not None and abs(yaw) >= LARGEST:
            raise invalid(field, value, "but must be an angle")
        return None if yaw is None else self._frame.yaw(yaw)

    def facing(self, vector: object, field: str) -> float | None:
        towards = self.point(vector, field)
        return math.degrees(math.atan2(*towards)) % 360 if towards and any(towards) else None

    def _is_unset(self, unit: Fields) -> bool:
        ids = [unit[name] for name in UNIT_IDS if name in unit]
        return bool(ids) and all(id_ in EMPTY for id_ in ids) and not any(self._axes(unit).values())

    def _unit(self, fields: Fields, id_: object, id_field: str) -> Fields:
        """A unit with no usable position is left out as the dead are."""
        field = "units.id" if id_field == "id" else id_field
        if not (unit_id := as_text(id_, field)):
            raise missing(field)
        unit: Fields = {id_field: unit_id, "x": 0.0, "z": 0.0}
        if not fields.keys().isdisjoint(OF_A_BODY):
            body = self._values(fields, OF_A_BODY)
            if any(body.get(sign, 1) <= 0 for sign in self._signs_of_life):
                return unit | {"alive": False}
            unit["yaw"], unit["vehicle"] = _first(body, self._yaws), body.get("vehicle")
        if (ground := self._ground(axes := self._axes(fields))) is None:
            self.dropped += 1
            return unit | {"alive": False}
        unit["x"], unit["z"] = ground
        if (height := self._frame.axes[2]) in axes:
            with suppress(EventError):
                unit["y"] = self._metres(axes, height)
        return unit

    def _axes(self, fields: Fields) -> Fields:
        """A unit's coordinates by the game's names for them, as they were written."""
        flat = {axis: fields[axis] for axis in "xyz" if axis in fields}
        if "x" in flat and len(flat) > 1 and self._flat_first:
            return flat
        for name in self._vectors:
            if name in fields:
                return self._vector(fields[name], name) | {a: flat[a] for a in flat if a in self._columns.fields}
        return flat

    def _vector(self, vector: object, field: str) -> Fields:
        match _components(vector) if type(vector) is str and len(vector) <= _LONGEST_VECTOR else vector:
            case None | []:
                return dict.fromkeys("xyz")
            case dict(parts):
                return {axis: value for axis, value in by_field_name(parts).items() if axis in ("x", "y", "z")}
            case [x, y, z]:
                return {"x": x, "y": y, "z": z}
            case [first, second]:
                return dict(zip(sorted(self._frame.axes[:2]), (first, second), strict=True))
        raise invalid(field, vector, _A_VECTOR)

    def _ground(self, axes: Fields) -> tuple[float, float] | None:
        right, up, height = self._frame.axes[0], self._frame.axes[1], self._frame.axes[2]
        if right not in axes or up not in axes:
            lacked = right if right not in axes else up
            other = "unity or godot profile" if height == "z" else "unreal (centimetres) or source (inches) profile"
            fix = f"give it {right} and {up}, or a vector under position, location or pos"
            if right in axes and height in axes:
                fix = f"{height} is read as height, so use the {other}, or pass --axes {right},{height}"
            raise EventError(FaultCode.MISSING, lacked, f"A unit has no {lacked}; {fix}. {ZEROS}")
        x, z = self._metres(axes, right), self._metres(axes, up)
        return None if x is None or z is None else (x, z)

    def _metres(self, axes: Fields, axis: str) -> float | None:
        value, scale = number(axes[axis], axis), self._frame.units_per_metre
        return value / scale if value is not None and abs(value) <= FARTHEST_M * scale else None


def _first(fields: Fields, names: Sequence[str]) -> object:
    for name in names:
        if name in fields:
            return fields[name]
    return None


def _keyed(key: str, unit: object) -> Fields:
    """The key is the id, unless the unit has its own: then it only numbers the slots."""
    if type(unit) is not dict:
        return {"id": key, "position": unit}
    return unit if by_field_name(unit).keys() & UNIT_IDS else unit | {"id": key}


def _is_number(value: object) -> bool:
    try:
        return number(value, "") is not None
    except EventError as refusal:
        return refusal.code is FaultCode.AMBIGUOUS


def _components(text: str) -> Fields | list[object]:
    """Engines never group thousands in a vector, so a comma inside a number is its decimal mark."""

    def coordinate(part: str) -> object:
        with suppress(ValueError):
            return float(part.replace(",", "."))
        return part

    text = text.strip().lower()
    if bracketed := _BRACKETED.fullmatch(text):
        text = bracketed[1].strip()
    if labelled := _LABELLED.findall(text):
        return {axis: coordinate(value) for axis, value in labelled}
    parts = _SEPARATOR.split(text) if text else []
    return list(map(coordinate, text.split(",") if len(parts) == 1 else parts))
