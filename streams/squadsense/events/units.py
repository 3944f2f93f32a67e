"""The part of `spelling` that concerns a unit: its id, its life, and its place however its engine writes a vector."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from squadsense.events.columns import UNIT_IDS, VECTORS, Columns, Fields, by_field_name
from squadsense.events.faults import ZEROS, FaultCode, Refusal, invalid, missing
from squadsense.events.limits import Limits
from squadsense.events.names import as_text
from squadsense.events.numerals import LARGEST, number
from squadsense.events.profiles import Frame
from squadsense.events.schema import FARTHEST_M, too_many_units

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
        with suppress(Refusal):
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
            with suppress(Refusal):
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
            raise Refusal(FaultCode.MISSING, lacked, f"A unit has no {lacked}; {fix}. {ZEROS}")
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
    except Refusal as refusal:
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
