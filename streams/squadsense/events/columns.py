"""Which column or key holds each field: `matchId` and `Match id` are `match_id`, and `--column` names any other."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from squadsense.errors import UserError
from squadsense.events.faults import shown
from squadsense.events.kinds import KINDS
from squadsense_models.names import split_roles

Fields = dict[str, Any]

UNIT_IDS = ("id", "unit_id", "unit", "player_id")
VECTORS = ("position", "location", "pos")
UNIT_FIELDS = frozenset({*UNIT_IDS, *VECTORS, "x", "y", "z", "yaw", "facing", "vehicle", "alive", "is_alive", "health"})
FIELDS = UNIT_FIELDS.union({"type"}, *(kind.schema.__struct_fields__ for kind in KINDS))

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
