"""Records that hold several events: a snapshot of several squads, and a match with its players."""

from collections.abc import Iterator

from squadsense_models.events.normalize import Columns, Fields, field_name

_SQUAD_KEYS = ("team", "side", "squad_id")
_PLAYER_LISTS = ("players", "participants")
_NOT_INHERITED = frozenset({"type", "name", "score"})
_API_NAMES = {
    "match_id": ("game_id",),
    "player_id": ("puuid", "account_id"),
    "ts": ("game_end_timestamp", "end_time", "start_time"),
    "duration_s": ("game_duration", "duration"),
    "mode": ("game_mode",),
    "map": ("map_name", "map_id"),
    "team": ("team_id", "team_number"),
}
"""What Riot's and OpenDota's APIs call the fields of a match."""


def split_squads(fields: Fields, columns: Columns) -> list[Fields]:
    """Return a tick for each squad that the units name, or nothing if they leave that to their tick."""
    units = fields.get("units")
    if type(units) is dict and all(type(unit) is dict for unit in units.values()):
        units = [unit if "id" in unit else unit | {"id": key} for key, unit in units.items()]
    lacked = [key for key in _SQUAD_KEYS if fields.get(key) in (None, "")]
    if not (type(units) is list and units and type(units[0]) is dict and columns.rename(units[0]).keys() & lacked):
        return []
    ticks: dict[str, Fields] = {}
    for unit in filter(None, units):
        own = columns.rename(unit) if type(unit) is dict else {}
        squad = {key: own[key] for key in lacked if key in own}
        ticks.setdefault(repr(squad), fields | squad | {"units": []})["units"].append(unit)
    return list(ticks.values())


def split_players(record: Fields, columns: Columns) -> Iterator[Fields]:
    """Yield the fields of each player that a match lists, with what the objects around them say."""
    metadata = record["metadata"] if type(record.get("metadata")) is dict else {}
    for player in _find_players(metadata | record):
        fields = columns.fields_of(player)
        for field, names in _API_NAMES.items():
            if field not in fields and (found := [name for name in names if name in fields]):
                fields = {field: fields.pop(found[0])} | fields  # first, since the number of extras is limited
        yield fields


def _find_players(record: Fields) -> Iterator[Fields]:
    """Look no deeper than a list of players: OpenDota lists them again in each team fight.

    Each player also stands in the place of their list, for a dotted `--column` such as `players.account_id`.
    """
    own = [(key, each) for key in record if field_name(key) in _PLAYER_LISTS for each in _players_in(record[key])]
    deeper = ((key, each) for key in record for child in _objects_in(record[key]) for each in _find_players(child))
    for key, player in own or deeper:
        taken = _NOT_INHERITED.union(map(field_name, player))
        yield player | {name: record[name] for name in record if field_name(name) not in taken} | {key: player}


def _players_in(value: object) -> list[Fields]:
    if type(value) is dict:
        return [{"player_id": id_} | each for id_, each in value.items() if type(each) is dict]
    return _objects_in(value)


def _objects_in(value: object) -> list[Fields]:
    return [each for each in (value if type(value) is list else [value]) if type(each) is dict]
