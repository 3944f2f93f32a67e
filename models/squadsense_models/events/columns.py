"""Which key or column holds each field, and the fields of each player that a match lists."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from squadsense_models.errors import UserError
from squadsense_models.events.faults import quote
from squadsense_models.events.schema import SCHEMAS
from squadsense_models.events.values import SIGNS_OF_LIFE, split_roles

Fields = dict[str, Any]

UNIT_IDS = ("id", "unit_id", "unit", "player_id")
VECTORS = ("position", "location", "pos")
UNIT_STATE = ("yaw", "facing", "vehicle", "name", "ai", *SIGNS_OF_LIFE)
UNIT_FIELDS = frozenset({*UNIT_IDS, *VECTORS, "x", "y", "z", *UNIT_STATE})
FIELDS = UNIT_FIELDS.union({"type"}, *(schema.__struct_fields__ for schema in SCHEMAS.values()))

_API_NAMES = {
    "match_id": ("game_id",),
    "player_id": ("puuid", "account_id"),
    "ts": ("game_end_timestamp", "end_time", "start_time", "game_creation"),
    "duration_s": ("game_duration", "duration"),
    "mode": ("game_mode",),
    "map": ("map_name", "map_id"),
    "team": ("team_id", "team_number", "is_radiant"),
    "won": ("win",),
}
"""What Riot's and OpenDota's APIs call the fields of a match."""
_OF_A_MATCH = {name for of in ("match_id", "ts", "duration_s", "mode", "map") for name in (of, *_API_NAMES[of])}
_BY_LETTERS = {field.replace("_", ""): field for field in FIELDS} | {"attackerid": "attacker", "victimid": "victim"}
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")
_LONGEST_NAME, _KEYS_QUOTED = 64, 24
_ABSENT = object()


class Columns:
    """`matchId` and `Match id` are `match_id`, and `--column` names any other key.

    `mapped` are (field, column) pairs, and `given` are (field, value) pairs for what the input lacks.
    """

    def __init__(self, mapped: Sequence[tuple[str, str]] = (), given: Sequence[tuple[str, str]] = ()) -> None:
        self.pairs = list(dict.fromkeys((field_name(field), column.strip()) for field, column in mapped))
        self.fields = [field for field, _ in self.pairs]
        self.given = {field_name(field): value for field, value in given}
        self._used_up = {field_name(column) for _, column in self.pairs} - (FIELDS - {"name", "weapon"})
        self._used_up |= {"score"} & {*self.fields}  # it is some other score, or it would not have been mapped over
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
            return by_field_name(record)
        found = [(field, value) for field, column in self.pairs if (value := _look_up(column, record)) is not _ABSENT]
        fields = {name: value for name, value in by_field_name(record).items() if name not in self._used_up}
        if roles := [value for field, value in found if field == "roles"]:
            found.append(("roles", [role for value in roles for role in split_roles(value)]))
        return fields | dict(found)

    def players_in(self, match: Fields) -> Iterator[Fields]:
        """Yield the fields of each player that a match lists, with what the objects around and beside them say."""
        beside = (pair for part in match.values() if type(part) is dict for pair in part.items())
        match = {key: value for key, value in beside if field_name(key) in _OF_A_MATCH} | match
        own_id = {"match_id": id_} if (id_ := self.rename(match).get("match_id")) else {}  # both may be called id
        return (with_api_names(self.fields_of(player) | own_id) for player in _find_players(match))

    def mapped_first(self, fields: Sequence[str]) -> list[str]:
        """Order the fields that can say one thing, so that any that `--column` names comes first."""
        return sorted(fields, key=lambda field: field not in self.fields)

    def absent_from(self, record: Fields) -> list[tuple[str, str]]:
        return [(field, column) for field, column in self.pairs if _look_up(column, record) is _ABSENT]

    def require(self, record: Fields, fields: Collection[str], source: str) -> None:
        """Raise `UserError` if one of these fields is mapped to a column that the record does not have."""
        for field, column in self.absent_from(record):
            if field in fields:
                close = get_close_matches(column, record, 1)
                hint = f"Did you mean {quote(close[0])}?" if close else f"It has {quote_keys(record)}."
                raise UserError(f"{source} has no column {quote(column)} for --column {field}. {hint}")

    def misspelling_warnings(self) -> Iterator[str]:
        for flag, fields in (("--column", self.fields), ("--set", self.given)):
            for field in fields:
                if field not in FIELDS and (close := get_close_matches(field, FIELDS, 1, 0.8)):
                    yield f"{flag} {field}=... makes an extra field; did you mean {close[0]}?"


def field_name(key: str) -> str:
    """Return the snake_case name for a key or heading. It is empty if it has no letter or digit, or is too long."""
    return _snake_case(key) if len(key) <= 2 * _LONGEST_NAME else ""


@lru_cache(maxsize=4096)
def _snake_case(key: str) -> str:
    words = _WORD.findall(_CAMEL_HUMP.sub(" ", key).lower())
    name = _BY_LETTERS.get("".join(words)) or "_".join(words)
    return name if len(name) <= _LONGEST_NAME else ""


def by_field_name(record: Fields) -> Fields:
    """Return the record with snake_case keys. Of two spellings of one name, the snake_case one or the first wins."""
    if FIELDS.issuperset(record):
        return record
    fields: Fields = {}
    for key, value in record.items():
        name = key if key in FIELDS else field_name(key)
        if name and (name == key or name not in fields):
            fields[name] = value
    return fields


def with_api_names(match: Fields) -> Fields:
    """Rename the fields of a match that has them under an API's names."""
    for field, names in _API_NAMES.items():
        if field not in match and (found := [name for name in names if name in match]):
            match = {field: match.pop(found[0])} | match  # first, since the number of extras is limited
    return match


def quote_keys(keys: Collection[str]) -> str:
    return ", ".join(map(quote, list(keys)[:_KEYS_QUOTED])) + (" and more" if len(keys) > _KEYS_QUOTED else "")


def _look_up(column: str, record: object) -> object:
    """Return the value of a column, which may be a dotted path through objects and the start of arrays."""
    if type(record) is list:
        record = {str(index): value for index, value in enumerate(record[:24])}
    if type(record) is not dict:
        return _ABSENT if record is not None else None
    if column in record:
        return record[column]
    outer, dot, inner = column.partition(".")
    if dot and (within := _look_up(outer, record)) is not _ABSENT:
        return _look_up(inner, within)
    return by_field_name(record).get(field_name(column), _ABSENT)


def _find_players(record: Fields) -> Iterator[Fields]:
    """Look no deeper than a list of players: OpenDota lists them again in each team fight.

    Each player also stands in the place of their list, for a dotted `--column` such as `players.account_id`.
    """
    lists = {key: value for key, value in record.items() if field_name(key) in ("players", "participants")}
    for key, value in lists.items():
        if type(value) is dict:
            lists[key] = [{"player_id": id_} | each for id_, each in value.items() if type(each) is dict]
    own = [(key, player) for key in lists for player in _objects_in(lists[key])]
    deeper = ((key, each) for key in record for child in _objects_in(record[key]) for each in _find_players(child))
    for key, player in own or deeper:
        taken = {"type", "name", "score", *map(field_name, player)}
        yield player | {name: record[name] for name in record if field_name(name) not in taken} | {key: player}


def _objects_in(value: object) -> list[Fields]:
    return [each for each in (value if type(value) is list else [value]) if type(each) is dict]
