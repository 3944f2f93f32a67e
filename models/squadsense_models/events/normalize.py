"""From an event as a game writes it to the clean form.

`CoordinateSystem` describes the game's axes and units, and `Columns` says which key holds each field. `Normalizer`
applies both to a decoded record, works out its type, parses its values, and passes it through the schema.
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
from squadsense_models.events import faults, values
from squadsense_models.events.faults import PROTOBUF_HINT, EventError, FaultCode, Limits, invalid, missing, quote
from squadsense_models.events.schema import FARTHEST_M, SCHEMAS, CombatEvent, Event, ResultEvent, TickEvent
from squadsense_models.events.values import LARGEST, as_text, parse_id, parse_name, parse_number, split_roles
from squadsense_models.records import MatchResult
from squadsense_models.ticks import Order

_TWO_AXES = re.compile(r"\s*([+-]?)([xyz])\s*,\s*([+-]?)(?!\2)([xyz])\s*")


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
    yaw: Callable[[float], float] = float
    """Converts the game's yaw to degrees from the clean +z towards +x."""
    tick_rate: float = 1.0
    in_radians: bool = False


_SYSTEMS = {
    Profile.UNITY: CoordinateSystem(),
    Profile.GODOT: CoordinateSystem(
        mirrored=True, yaw=lambda radians: (180 + math.degrees(radians)) % 360, in_radians=True
    ),
    Profile.LUANTI: CoordinateSystem(yaw=lambda radians: -math.degrees(radians) % 360, in_radians=True),
    Profile.UNREAL: CoordinateSystem("xyz", 100.0, mirrored=True, yaw=lambda degrees: (90 - degrees) % 360),
    Profile.SOURCE: CoordinateSystem("xyz", 1 / 0.0254, yaw=lambda degrees: (90 - degrees) % 360),
}


def coordinate_system(
    profile: Profile, axes: str | None, units_per_metre: float | None, tick_rate: float | None
) -> CoordinateSystem:
    """Return the profile's system, changed by any of the other arguments that is given. Raises `UserError`."""
    for flag, value in (("--units-per-metre", units_per_metre), ("--tick-rate", tick_rate)):
        if value is not None and not 1e-6 <= value <= 1e9:
            raise UserError(f"{flag} is {value:g}, but must be from 0.000001 to a billion.")
    scale = units_per_metre or _SYSTEMS[profile].units_per_metre
    coordinates = replace(_SYSTEMS[profile], units_per_metre=scale, tick_rate=tick_rate or 1.0)
    if axes is None:
        return coordinates
    if not (named := _TWO_AXES.fullmatch(axes.lower())):
        raise UserError(f"--axes takes the axes to the right and up the map, as in x,y or x,-y, not {axes[:20]!r}.")
    leftwards, right, downwards, up = named[1] == "-", named[2], named[3] == "-", named[4]

    def yaw(degrees: float) -> float:
        """Coordinates keep their signs, so it is the bearing on the map that is reflected."""
        degrees = 180 - degrees if downwards else degrees
        return (-degrees if leftwards else degrees) % 360

    height = "xyz".replace(right, "").replace(up, "")
    return replace(coordinates, axes=right + up + height, mirrored=leftwards != downwards, yaw=yaw, in_radians=False)


Fields = dict[str, Any]

UNIT_IDS = ("id", "unit_id", "unit", "player_id")
VECTORS = ("position", "location", "pos")
_OUT_OF_PLAY = ("dead", "is_dead", "spectator", "is_spectator")
_ALIVE_FIELDS = ("alive", "is_alive", "health", *_OUT_OF_PLAY)
_UNIT_STATE_FIELDS = ("yaw", "facing", "vehicle", "name", "ai", *_ALIVE_FIELDS)
UNIT_FIELDS = frozenset({*UNIT_IDS, *VECTORS, "x", "y", "z", *_UNIT_STATE_FIELDS})
FIELDS = UNIT_FIELDS.union({"type"}, *(schema.__struct_fields__ for schema in SCHEMAS.values()))

_LONGEST_NAME = 64
_MOST_KEYS_REMEMBERED = 4096
_KEYS_QUOTED = 24
_LONGEST_ARRAY = 24  # that a dotted path can reach into
_ABSENT = object()
_FIELD_BY_LETTERS = {field.replace("_", ""): field for field in FIELDS} | {
    "attackerid": "attacker",
    "victimid": "victim",
}
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")
_known_snake_case = set(FIELDS)  # grows by the extra fields that are seen, so that their records need no copy


class Columns:
    """Which column or key holds each field: `matchId` and `Match id` are `match_id`, and `--column` names any other.

    `mapped` are (field, column) pairs, and `given` are (field, value) pairs for what the input lacks.
    """

    def __init__(self, mapped: Sequence[tuple[str, str]] = (), given: Sequence[tuple[str, str]] = ()) -> None:
        self.pairs = list(dict.fromkeys((field_name(field), column.strip()) for field, column in mapped))
        self.fields = [field for field, _ in self.pairs]
        self.given = {field_name(field): value for field, value in given}
        for field, column in self.pairs:
            if not field or not column:
                raise UserError('--column needs a field and a column, as in --column score="player score".')
            if field not in ("roles", "match_id", "round", "ts") and self.fields.count(field) > 1:
                raise UserError(f"--column gives {field} more than once; only roles can come from several columns.")
        if "" in self.given:
            raise UserError("--set needs a field and a value, as in --set match_id=m1.")

    def fields_of(self, record: Fields) -> Fields:
        """Return the record by field name, with the given values in place of any that it lacks."""
        fields = self.rename(record)
        for field, value in self.given.items():
            if fields.get(field) in (None, ""):
                fields[field] = value
        return fields

    def rename(self, record: Fields) -> Fields:
        """Return the record by field name. A mapped column wins over one that merely has the field's name."""
        if not self.pairs:
            return _by_field_name(record)
        found = [(field, value) for field, column in self.pairs if (value := _look_up(column, record)) is not _ABSENT]
        used = {field_name(column) for _, column in self.pairs} - (FIELDS - {"name", "weapon"})
        if "score" in self.fields:
            used.add("score")  # it is some other score, or it would not have been mapped over
        fields = {name: value for name, value in _by_field_name(record).items() if name not in used} | dict(found)
        if columns := [value for field, value in found if field == "roles"]:
            fields["roles"] = [role for value in columns for role in split_roles(value)]
        return fields

    def mapped_first(self, fields: Sequence[str]) -> list[str]:
        """Order the fields that can say one thing, so that any that `--column` names comes first."""
        return sorted(fields, key=lambda field: field not in self.fields)

    def require(self, record: Fields, fields: Collection[str], source: str) -> None:
        """Raise `UserError` if one of these fields is mapped to a column that the record does not have."""
        for field, column in self.pairs:
            if field in fields and _look_up(column, record) is _ABSENT:
                close = get_close_matches(column, record, 1)
                hint = f"Did you mean {quote(close[0])}?" if close else f"It has {quote_keys(record)}."
                raise UserError(f"{source} has no column {quote(column)} for --column {field}. {hint}")

    def misspelling_warnings(self) -> Iterator[str]:
        for flag, fields in (("--column", self.fields), ("--set", self.given)):
            for field in fields:
                if field not in FIELDS and (close := get_close_matches(field, FIELDS, 1, 0.8)):
                    yield f"{flag} {field}=... makes an extra field; did you mean {close[0]}?"

    def check_result_keys(self, first: Fields, source: str, warn: Callable[[str], None]) -> None:
        """Warn if the first result lacks a mapped column, or if its `score` may be the team's."""
        for field, column in self.pairs:
            if field not in UNIT_FIELDS | {"squad_id", "units", "team"} and _look_up(column, first) is _ABSENT:
                warn(f"The first result in {source} has no key {column!r} for --column {field}.")
        names = {field_name(key): key for key in first}
        if "score" in names and (own := names.get("player_score")) and "score" not in self.fields:
            warn(f"""{source} has both 'score' and {own!r}. If the first is the team's, pass --column score="{own}".""")


def field_name(key: str) -> str:
    """Return the snake_case name for a key or heading. It is empty if it has no letter or digit, or is too long."""
    return _snake_case(key) if len(key) <= 2 * _LONGEST_NAME else ""


@lru_cache(maxsize=4096)
def _snake_case(key: str) -> str:
    words = _WORD.findall(_CAMEL_HUMP.sub(" ", key).lower())
    name = _FIELD_BY_LETTERS.get("".join(words)) or "_".join(words)
    return name if len(name) <= _LONGEST_NAME else ""


def _by_field_name(record: Fields) -> Fields:
    """Return the record with snake_case keys. Of two spellings of one name, the snake_case one or the first wins."""
    if _known_snake_case.issuperset(record):
        return record
    fields: Fields = {}
    for key, value in record.items():
        name = key if key in FIELDS else field_name(key)
        if name and (name == key or name not in fields):
            fields[name] = value
            if name == key and len(_known_snake_case) < _MOST_KEYS_REMEMBERED:
                _known_snake_case.add(key)
    return fields


def quote_keys(keys: Collection[str]) -> str:
    return ", ".join(map(quote, list(keys)[:_KEYS_QUOTED])) + (" and more" if len(keys) > _KEYS_QUOTED else "")


def _look_up(column: str, record: object) -> object:
    """Return the value of a column, which may be a dotted path through objects and arrays."""
    if type(record) is list:
        record = {str(index): value for index, value in enumerate(record[:_LONGEST_ARRAY])}
    if type(record) is not dict:
        return _ABSENT if record is not None else None
    if column in record:
        return record[column]
    outer, dot, inner = column.partition(".")
    if dot and (within := _look_up(outer, record)) is not _ABSENT:
        return _look_up(inner, within)
    return _by_field_name(record).get(field_name(column), _ABSENT)


_REQUIRED = {tag: [f.name for f in msgspec.structs.fields(schema) if f.required] for tag, schema in SCHEMAS.items()}
_IGNORED_IF_BAD = frozenset(
    {"round", "order", "label", "tactic", "phase", "mirrored", "attacker", "victim", "impact", "event_id", "winner"}
)
_COMBAT_KINDS = get_args(get_type_hints(CombatEvent)["kind"])
_ALIASES = frozenset({"role", "facing", *_ALIVE_FIELDS[1:]})
_NOT_EXTRAS = frozenset({*ResultEvent.__struct_fields__, "role"})
_SQUAD_FIELDS = [name for name in TickEvent.__struct_fields__ if name != "units"]
_READ = FIELDS | {"side", "event", "target", "impact_x", "impact_z", "alone", "received_at"}
_RECORDS_SURVEYED, _LARGE_YAWS = 20_000, 50
_OF_LIFE = re.compile(r"(^|_)(dead|alive|life|hp|spectat\w+|observ\w+)(_|$)")
_OF_TEAM = re.compile(r"(team|side|faction)(_\w+)?")
_WORDS_OF_LIFE = ("dead", "killed", "spectator", "spectating")
_RESULT_ONLY_FIELDS = ("rank", "roles", "mode", "map", "duration_s")
_OTHER_TYPES_FIELDS = frozenset({"type", "units", "x", *VECTORS, "attacker", "victim"})
_WORDS_NOT_NULLS = frozenset({"na", "none"})  # North America; no perk
_FIELD_AT_FAULT = re.compile(r"(.*) - at `\$.*?(\w+)(?:\[\d+])?`")
_READ_AS_POSITIONS = "Events with coordinates and {} are read as positions. If they are not, give them {}."
_EMPTY: tuple[object, ...] = (None, "", [], {})

_LONGEST_VECTOR = 200
_BRACKETED = re.compile(r"(?:\w*[(\[<{])(.*)[)\]>}]")
_LABELLED = re.compile(r"""\b([xyz])["']?\s*[=:]\s*((?:[^\s,;]+|,(?=\d))+)""")
_SEPARATOR = re.compile(r"\s+[,;]\s*|[,;]?\s+|;")
_VECTOR_FIX = """but must be a vector such as {"x": 1, "y": 2, "z": 3}, [1, 2, 3], "(1, 2, 3)" or "X=1 Y=2 Z=3\""""
_EXAMPLE_UNIT = """such as {"id": "p7", "x": 1.5, "z": 2}"""


class Normalizer:
    """Turns records into checked events.

    Attributes:
        dropped: How many units had no usable position.
        ignored: How many optional values could not be used.
        unknown_fields: The keys of the first ticks, positions and combat events that mean nothing here.
        warnings: Doubts about single events, by kind.
    """

    def __init__(self, coordinates: CoordinateSystem, limits: Limits, columns: Columns) -> None:
        self.dropped = self.ignored = 0
        self.unknown_fields: set[str] = set()
        self.warnings: dict[str, str] = {}
        self._surveyed = self._large_yaws = 0
        self._coordinates, self._limits, self._columns = coordinates, limits, columns
        self._ids, self._player_ids = columns.mapped_first(UNIT_IDS), columns.mapped_first(("player_id", *UNIT_IDS))
        self._vectors, self._yaws = columns.mapped_first(VECTORS), columns.mapped_first(("yaw", "facing"))
        self._alive_fields = [name for name in _ALIVE_FIELDS if name in columns.fields] or _ALIVE_FIELDS
        self._flat_first = self._vectors[0] not in columns.fields
        self._needs_no_mapping = coordinates == CoordinateSystem() and not columns.pairs
        id_parser = partial(parse_id, longest=limits.id_length)
        name_parser = partial(parse_name, longest=limits.id_length)
        self._parsers: dict[str, Callable[[Any, str], Any]] = {
            **dict.fromkeys(["match_id", "squad_id", "player_id", "team", "round"], id_parser),
            **dict.fromkeys(["attacker", "victim", "event_id", "winner"], id_parser),
            **dict.fromkeys(["mode", "map", "label", "tactic", "phase", "kind"], name_parser),
            **dict.fromkeys(["mirrored", "alive", "is_alive", "ai", *_OUT_OF_PLAY], values.parse_flag),
            **dict.fromkeys(["name", "weapon"], lambda value, _: values.parse_display_name(value, limits.id_length)),
            **dict.fromkeys(["score", "rank", "health"], parse_number),
            "ts": partial(values.parse_clock, tick_rate=coordinates.tick_rate),
            "duration_s": values.parse_duration,
            "roles": lambda value, field: [as_text(role, field) for role in split_roles(value)],
            "vehicle": self._parse_vehicle,
            "yaw": self._parse_yaw,
            "facing": self._parse_facing,
            "impact": self._parse_point,
            "order": self._parse_order,
        }
        self._result_parsers = self._parsers | {"ts": values.parse_timestamp}

    def to_event(self, fields: Fields, *, is_row: bool = False) -> Event:
        """Return the checked event, or raise `EventError`. `is_row` says that the record comes from a table."""
        tag = self._find_type(fields)
        if tag != "result":
            self._survey(fields)
            fields = _with_combat_names(fields) if tag == "combat" else fields
            if "side" in fields and "team" not in fields and tag in ("tick", "position"):
                fields = fields | {"team": fields["side"]}
                self.warnings["side"] = "There is no team, so side is read as the team. Say so with --column team=side."
        event = self._convert_directly(tag, fields, is_row) or self._parse_and_convert(tag, fields, is_row)
        if isinstance(event, MatchResult) and not _NOT_EXTRAS.issuperset(fields):
            event.extras = self._parse_extras(fields)
        return event

    def convert_yaw(self, yaw: float) -> float:
        if self._coordinates.in_radians:
            self._large_yaws = max(self._large_yaws + (1 if abs(yaw) > 2 * math.tau else -1), 0)
            if self._large_yaws == _LARGE_YAWS:
                self.warnings["yaw"] = "Most yaws are over two turns, so may be degrees. This profile takes radians."
        return self._coordinates.yaw(yaw)

    def _survey(self, fields: Fields) -> None:
        """Note the unknown fields of the first records, and warn of any that may say who is in play, and for whom."""
        self._surveyed += 1
        for name in fields.keys() - _READ if self._surveyed < _RECORDS_SURVEYED else ():
            self.unknown_fields.update([name] * (len(self.unknown_fields) < _KEYS_QUOTED))
            if "attacker" in fields or "victim" in fields:
                continue
            if _OF_LIFE.search(name) or (type(fields[name]) is str and fields[name].lower() in _WORDS_OF_LIFE):
                self.warnings["life"] = f"{name} is ignored. If it marks the dead or spectators, send alive: false."
            if _OF_TEAM.fullmatch(name) and fields.keys().isdisjoint(("team", "side")):
                self.warnings["team"] = f"{name} is ignored. If it is the team, pass --column team={name}."

    def _convert_directly(self, tag: str, fields: Fields, is_row: bool) -> Event | None:
        """Try the shortcut that fits most records: leave out unknown fields, and read a row's numbers from text."""
        if (tag != "result" and not self._needs_no_mapping) or not fields.keys().isdisjoint(_ALIASES):
            return None
        schema = SCHEMAS[tag]
        known = {name: value for name in schema.__struct_fields__ if (value := fields.get(name)) is not None}
        if tag == "position":
            known["player_id"] = self._find_player_id(fields, is_row=is_row)
        try:
            return msgspec.convert(known, schema, strict=not is_row).checked(self._limits)
        except (ValueError, OverflowError, EventError):
            return None

    def _parse_and_convert(self, tag: str, fields: Fields, is_row: bool) -> Event:
        counts = self.ignored, self.dropped
        try:
            return msgspec.convert(self._parse_fields(tag, fields, is_row), SCHEMAS[tag]).checked(self._limits)
        except (EventError, msgspec.ValidationError) as error:
            self.ignored, self.dropped = counts  # a rejected event counts only as a rejection
            raise error if isinstance(error, EventError) else _explain_validation_error(error, fields) from None

    def _find_type(self, fields: Fields) -> str:
        """Return the type that the event states, if it has that type's fields, or else the one that it looks like."""
        if type(fields.get("score")) in (int, float) and fields.keys().isdisjoint(_OTHER_TYPES_FIELDS):
            return "result"  # as the rules below would find, more slowly
        if len(fields) > 1 and all(type(value) in (dict, list) for value in fields.values()):
            reason = 'This looks like a table saved by columns; save it by rows, with orient="records" in pandas.'
            raise EventError(FaultCode.INVALID, None, reason)
        stated = str(fields["type"]).strip().lower() if "type" in fields else ""
        if stated == "position" and self._has_coordinates(fields, usable=False):
            return stated
        names_fighter = "attacker" in fields or "victim" in fields
        if stated == "combat" and "type" in self._columns.given and not names_fighter:
            stated = ""  # `--set type=combat` is meant for another of the files
        if stated in _REQUIRED and all(name in fields for name in _REQUIRED[stated]):
            return stated
        is_only_combat = stated == "combat" or fields.keys().isdisjoint({"score", "x", *VECTORS})
        is_combat = stated in _COMBAT_KINDS or (names_fighter and (is_only_combat or find_kind(fields)))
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
        if type(units := get("units")) in (list, dict) and units and not _is_tally(units):
            return "tick"
        in_squad, has_player = get("squad_id") not in _EMPTY, get("player_id") not in _EMPTY
        may_be_result = not in_squad and get("score") not in _EMPTY
        if may_be_result and (get("duration_s") not in _EMPTY or get("won") not in _EMPTY):
            return "result"  # perhaps with the player's last position
        if self._has_coordinates(fields, usable=True):
            if may_be_result and any(get(name) not in _EMPTY for name in _RESULT_ONLY_FIELDS):
                self.warnings["scored"] = _READ_AS_POSITIONS.format("a score", '"type": "result"')
            if get("type") and any(get(name) not in _EMPTY for name in ("attacker", "victim", "target", "damage")):
                self.warnings["typed"] = _READ_AS_POSITIONS.format(f"the type {quote(get('type'))}", '"type": "combat"')
            return "position"
        may_be_movement = in_squad or "score" not in fields
        if "x" in fields and may_be_movement and all(get(name) in _EMPTY for name in _RESULT_ONLY_FIELDS):
            return "position" if any(get(name) not in _EMPTY for name in UNIT_IDS) else "tick"  # or nobody is left
        if "score" in fields and (has_player or not in_squad or "units" not in fields):
            return "result"
        if "units" in fields:
            return "tick"
        return "position" if may_be_movement and self._has_coordinates(fields, usable=False) else None

    def _parse_fields(self, tag: str, fields: Fields, is_row: bool) -> Fields:
        names = SCHEMAS[tag].__struct_fields__
        if tag == "result" and "roles" not in fields:
            fields = fields | {"roles": fields.get("role")}
        parsers = self._result_parsers if tag == "result" else self._parsers
        parsed = self._parse_values(fields, _SQUAD_FIELDS if tag in ("tick", "position") else names, parsers)
        if tag == "tick":
            parsed["units"] = self._parse_units(fields)
        elif tag == "position":
            parsed |= self._parse_unit(fields, self._find_player_id(fields, is_row=is_row), "player_id")
        for name in _REQUIRED[tag]:
            if name not in parsed:
                is_blank = not str(fields.get(name) or "").strip()
                raise missing(name) if is_blank else invalid(name, fields[name], "but must be a finite number")
        if "mirrored" in names and self._coordinates.mirrored:
            parsed["mirrored"] = True
        return parsed

    def _parse_values(self, fields: Fields, names: Sequence[str], parsers: Fields) -> Fields:
        parsed = {}
        for name in names:
            if (value := fields.get(name)) is None:
                continue
            try:
                if (parse := parsers.get(name)) is None or (value := parse(value, name)) is not None:
                    parsed[name] = value
            except EventError as error:
                if name not in _IGNORED_IF_BAD and name not in _UNIT_STATE_FIELDS:
                    raise
                self.ignored += 1
                self.warnings[f"unusable {name}"] = f"{error.reason} Such values are ignored."
        return parsed

    def _parse_extras(self, fields: Fields) -> dict[str, str | float]:
        """Keep numbers and texts. Anything else is left out, since an unknown field never rejects an event."""
        longest = self._limits.id_length
        extras: dict[str, str | float] = {}
        for name, value in fields.items():
            if name in _NOT_EXTRAS or (found := _parse_extra(value, longest)) is None:
                continue
            if len(extras) == self._limits.extras:
                self.warnings["extras"] = "A result has more fields than limits.extras, so its last ones are left out."
                break
            extras[name] = found
        if extras.get("type") == "result" and not self._has_coordinates(fields, usable=True):
            del extras["type"]  # it is kept only where the result would be taken for a position without it
        return extras

    def _has_coordinates(self, fields: Fields, *, usable: bool) -> bool:
        """Return True if the record has fields for a position. With `usable`, two of them must hold numbers."""
        if "x" not in fields and fields.keys().isdisjoint(VECTORS):
            return False
        with suppress(KeyError, TypeError, ValueError, OverflowError):  # the usual case, quickly
            if math.isfinite(float(fields["x"]) + float(fields["z" if "z" in fields else "y"])):
                return True
        with suppress(EventError):
            return not usable or sum(map(_is_number, self._find_axes(fields).values())) >= 2
        return False

    def _find_player_id(self, fields: Fields, *, is_row: bool) -> object:
        """Return the player's id. In a table's row `id` names the unit, whereas in JSON it may name the message."""
        return _first_present(fields, self._ids if is_row else self._player_ids)

    def _parse_units(self, fields: Fields) -> list[Fields]:
        """Parse a tick's units from an array, an object by id, or an empty value. Unset slots are skipped."""
        units = fields.get("units") or []
        if "units" not in fields and "x" not in fields:
            raise missing("units")
        if type(units) not in (list, dict):
            fix = f"but must be an array of objects {_EXAMPLE_UNIT}; in a table, one unit to a row"
            raise invalid("units", units, fix)
        if len(units) > self._limits.units_per_squad:
            raise faults.too_many_units(len(units), self._limits)
        if isinstance(units, dict):
            units = [_unit_from_entry(key, unit) for key, unit in units.items() if unit is not None]
        if stray := [unit for unit in units if unit is not None and type(unit) is not dict]:
            raise invalid("units", stray, f"but each unit must be an object {_EXAMPLE_UNIT}")
        units = [self._columns.rename(unit) for unit in units if unit]
        for unit in units:
            self._survey(unit)
        named = [(unit, _first_present(unit, self._ids)) for unit in units]
        return [self._parse_unit(unit, id_, "id") for unit, id_ in named if id_ or not self._is_unset(unit)]

    def _parse_order(self, order: object, field: str) -> str | Order | None:
        """Parse a name or an object. A part of it that cannot be used is left out, as is an unset `0`."""
        longest, scale = self._limits.id_length, self._coordinates.units_per_metre
        if type(order) is not dict:
            return parse_name(order, field, longest)
        parts = _by_field_name(order)
        parsers: dict[str, Callable[[Any, str], object]] = {
            "spacing": lambda value, field: (parse_number(value, field) or 0) / scale or None,
            "ranks": lambda value, field: parse_number(value, field) or None,
            "facing": self._parse_facing if type(parts.get("facing")) in (dict, list) else self._parse_yaw,
            "leader": partial(parse_id, longest=longest),
        }
        parsed: Fields = {"formation": parse_name(parts.get("formation"), field, longest)}
        if not parsed["formation"]:
            self.ignored += any(parts.values())
            return None
        for name in parsers.keys() & parts.keys():
            try:
                with_part = parsed | {name: parsers[name](parts[name], field)}
                msgspec.convert(with_part, Order, strict=False)
                parsed = with_part
            except (EventError, ValueError, OverflowError):
                self.ignored += 1
        return msgspec.convert(parsed, Order, strict=False)

    def _parse_vehicle(self, vehicle: object, field: str) -> str | bool | None:
        if type(vehicle) is dict:
            parts = _by_field_name(vehicle) | {"unnamed": any(vehicle.values())}
            vehicle = _first_present(parts, ("id", "vehicle_id", "name", "unnamed"))
        return vehicle if type(vehicle) is bool else parse_id(vehicle, field, self._limits.id_length)

    def _parse_point(self, vector: object, field: str) -> tuple[float, float] | None:
        return None if vector in _EMPTY else self._ground_position(self._parse_vector(vector, field))

    def _parse_yaw(self, value: object, field: str) -> float | None:
        if (yaw := parse_number(value, field)) is not None and abs(yaw) >= LARGEST:
            raise invalid(field, value, "but must be an angle")
        return None if yaw is None else self.convert_yaw(yaw)

    def _parse_facing(self, vector: object, field: str) -> float | None:
        towards = self._parse_point(vector, field)
        return math.degrees(math.atan2(*towards)) % 360 if towards and any(towards) else None

    def _is_unset(self, unit: Fields) -> bool:
        ids = [unit[name] for name in UNIT_IDS if name in unit]
        return bool(ids) and all(id_ in _EMPTY for id_ in ids) and not any(self._find_axes(unit).values())

    def _parse_unit(self, fields: Fields, id_: object, id_field: str) -> Fields:
        """Parse one unit. If it has no usable position it is marked as dead, so that the schema leaves it out."""
        field = "units.id" if id_field == "id" else id_field
        if not (unit_id := as_text(id_, field)):
            raise missing(field)
        unit: Fields = {id_field: unit_id, "x": 0.0, "z": 0.0}
        if not fields.keys().isdisjoint(_UNIT_STATE_FIELDS):
            body = self._parse_values(fields, _UNIT_STATE_FIELDS, self._parsers)
            if any((body[sign] > 0) == (sign in _OUT_OF_PLAY) for sign in self._alive_fields if sign in body):
                return unit | {"alive": False}
            unit["yaw"], unit["vehicle"] = _first_present(body, self._yaws), body.get("vehicle")
            unit["name"], unit["ai"] = body.get("name"), body.get("ai", False)
        if (ground := self._ground_position(axes := self._find_axes(fields))) is None:
            self.dropped += 1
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
                return self._parse_vector(fields[name], name) | {a: flat[a] for a in flat if a in self._columns.fields}
        return flat

    def _parse_vector(self, vector: object, field: str) -> Fields:
        match _split_vector(vector) if type(vector) is str and len(vector) <= _LONGEST_VECTOR else vector:
            case None | []:
                return dict.fromkeys("xyz")
            case dict(parts):
                return {axis: value for axis, value in _by_field_name(parts).items() if axis in ("x", "y", "z")}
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
        return value / scale if value is not None and abs(value) <= FARTHEST_M * scale else None


def find_kind(fields: Fields) -> str | None:
    said = (str(fields.get(name)).strip().lower() for name in ("kind", "type", "event"))
    return next((kind for kind in said if kind in _COMBAT_KINDS), None)


def _with_combat_names(fields: Fields) -> Fields:
    """Fill in a combat event's fields from their other names. A kill's lone `player_id` could be either party."""
    kind, victim = find_kind(fields) or fields.get("kind"), _first_present(fields, ("victim", "target"))
    if kind is None:
        reason = 'This combat event has no kind; give it "shot", "hit" or "kill", or pass --set kind=kill.'
        raise EventError(FaultCode.MISSING, "kind", reason)
    attacker = _first_present(fields, ("attacker", "player_id") if victim or kind == "shot" else ("attacker",))
    impact = [fields["impact_x"], fields.get("impact_z")] if fields.get("impact_x") is not None else None
    return {"impact": impact} | fields | {"kind": kind, "attacker": attacker, "victim": victim}


def _is_tally(units: Any) -> bool:
    """Return True if `units` is a result's tally, such as {"tanks": 3}."""
    return type(units) is dict and all(type(count) in (int, float) for count in units.values())


def _parse_extra(value: object, longest: int) -> str | float | None:
    if type(value) is not str and isinstance(value, (int, float)) and abs(value) < LARGEST:
        return float(value)
    text = str(value).strip() if isinstance(value, (str, int)) else ""
    return _extra_from_text(text, longest) if 0 < len(text) <= longest else None


@lru_cache(maxsize=4096)  # a region or a platform comes round again and again
def _extra_from_text(text: str, longest: int) -> str | float | None:
    if (word := text.lower()) in values.BOOLEANS:
        return float(values.BOOLEANS[word])
    with suppress(EventError):
        is_a_name = word in _WORDS_NOT_NULLS or values.ZERO_PADDED.fullmatch(text)
        found = None if is_a_name else values.number_from_text(text, "")
        if found is None or (abs(found) >= LARGEST and text.isdigit()):  # so many digits are an id
            return values.check_text(text, "", longest)
        return found if abs(found) < LARGEST else None
    return None


def _explain_validation_error(error: msgspec.ValidationError, fields: Fields) -> EventError:
    cause, field = found.groups() if (found := _FIELD_AT_FAULT.fullmatch(str(error))) else (str(error), "type")
    if field == "kind":
        cause = f"Expected one of {', '.join(_COMBAT_KINDS)}"
    return invalid(field, fields.get(field), f"which cannot be used ({cause[:100].replace('`', '')})")


def _first_present(fields: Fields, names: Sequence[str]) -> object:
    for name in names:
        if name in fields:
            return fields[name]
    return None


def _unit_from_entry(key: str, unit: object) -> Fields:
    """Take the entry's key as the unit's id, unless it has its own: then the key only numbers the slots."""
    if type(unit) is not dict:
        return {"id": key, "position": unit}
    return unit if _by_field_name(unit).keys() & UNIT_IDS else unit | {"id": key}


def _is_number(value: object) -> bool:
    try:
        return parse_number(value, "") is not None
    except EventError as error:
        return error.code is FaultCode.AMBIGUOUS


def _split_vector(text: str) -> Fields | list[object]:
    """Split a printed vector. Engines never group thousands, so a comma inside a number is its decimal mark."""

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
