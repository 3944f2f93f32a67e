"""Work out the review of one match, and the season of a team, a squad or a player.

DuckDB does the work, within a fixed amount of memory. `scores.sql` says whom each kill and fight counts for, and
`review.sql`, `season.sql` and `report.sql` each go on from there.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive.reader import ArchivedMatch
from squadsense.archive.schema import COMBAT, FORMATIONS, POSITIONS, TABLES, TACTICS, RowDict, TableSpec
from squadsense.archive.storage import Archive
from squadsense.errors import UserError
from squadsense_models.tables import database

FINEST_STEP_S = 0.25
"""A track has a point this often at most."""
WINDOW_POINTS, WINDOW_SHOTS = 100_000, 3000

_FIRE = ["round", "ts", "kind", "attacker", "victim", "impact_x", "impact_z"]
_SPELL = "match_id round team squad_id label start_ts end_ts"
_COLUMNS = {
    "matches": "match_id winner rounds end_ts ended_at",
    "players": "player_id name",
    "formations": f"{_SPELL} members slot_times",
    "tactics": f"{_SPELL} phase",
    "fights": " ".join(TABLES["fights"].schema.names),
    "combat": "match_id round ts kind attacker victim weapon",
    "results": "match_id player_id name ts team won map mode extras style_id style_name archetype_id archetype_name",
    "positions": "match_id round team squad_id unit_id ts",
}

# A stint is a run of a unit's positions in one squad. Grouping them by ten seconds first spares sorting them all.
_STINTS = """
    SELECT match_id, round, unit_id, team, squad_id, min(since) AS start_ts, max(until) AS end_ts, sum(ticks) AS ticks
    FROM (
        SELECT *, row_number() OVER (PARTITION BY match_id, round, unit_id ORDER BY since)
            - row_number() OVER (PARTITION BY match_id, round, unit_id, team, squad_id ORDER BY since) AS run
        FROM (
            SELECT match_id, round, unit_id, team, squad_id, min(ts) AS since, max(ts) AS until, count(*) AS ticks
            FROM part GROUP BY match_id, round, unit_id, team, squad_id, floor(ts / 10)
        )
    ) GROUP BY match_id, round, unit_id, team, squad_id, run"""

# Each point is given as its distance from the last, in whole milliseconds and decimetres, which compresses well.
_TRACKS = """
    SELECT round, unit_id AS id, team, squad_id, flatten(list(step ORDER BY ms)) AS steps FROM (
        SELECT *, [ms - lag(ms, 1, 0) OVER unit, x - lag(x, 1, 0) OVER unit, z - lag(z, 1, 0) OVER unit] AS step
        FROM (
            SELECT round, unit_id, team, squad_id, (1000 * min(ts))::BIGINT AS ms,
                (10 * arg_min(x, ts))::BIGINT AS x, (10 * arg_min(z, ts))::BIGINT AS z
            FROM positions GROUP BY round, unit_id, team, squad_id, floor(ts / $step)
        ) WINDOW unit AS (PARTITION BY round, unit_id, team, squad_id ORDER BY ms)
    ) GROUP BY ALL ORDER BY round, id, team, squad_id"""


@contextmanager
def scored_tables(read: Callable[[TableSpec, Sequence[str]], Iterable[pa.Table]]) -> Iterator[Any]:
    """Open a database of the rows that `read` gives, and run `scores.sql`. Positions are kept only as `stints`."""
    with TemporaryDirectory() as spill, database(spill) as db:
        for name, columns in _COLUMNS.items():
            target, query = ("stints", _STINTS) if name == "positions" else (name, "FROM part")
            query += " WHERE kind = 'kill'" * (name == "combat")
            db.register("part", TABLES[name].schema.empty_table().select(columns.split()))
            db.execute(f"CREATE TABLE {target} AS {query}")
            for part in read(TABLES[name], columns.split()):
                db.register("part", part).execute(f"INSERT INTO {target} BY NAME {query}")
        run_script(db, "scores")
        yield db


def warm_up() -> None:
    """Load what a review needs, which takes longer than working out the largest."""
    with scored_tables(lambda *_: ()):
        pass


def scored_archive(archive: Archive) -> Any:
    """Do as `scored_tables` for every match, one file at a time."""
    return scored_tables(lambda table, columns: (archive.read(path, columns) for path in archive.paths(table)))


def run_script(db: Any, name: str) -> dict[str, list[RowDict]]:
    """Run `NAME.sql`, and return the rows of each view that it names `NAME_PART`, by part."""
    db.execute(Path(__file__).with_name(f"{name}.sql").read_text())
    views = db.execute("SELECT view_name FROM duckdb_views WHERE view_name ^@ ?", [f"{name}_"]).fetchall()
    return {view.removeprefix(f"{name}_"): db.table(view).to_arrow_table().to_pylist() for (view,) in views}


def review_match(match: ArchivedMatch) -> RowDict:
    """Return a match's summary with its teams, squads, players, kills, fights, and each side's strength over time."""
    positions, known = match.rows(POSITIONS, columns=[*_COLUMNS["positions"].split(), "x", "z"]), match.players()
    with scored_tables(lambda spec, names: [positions if spec is POSITIONS else match.rows(spec, columns=names)]) as db:
        db.register("positions", positions)
        parts, [(winner, map_)] = run_script(db, "review"), db.sql("SELECT winner, map FROM winners").fetchall()
    players = [player | known.get(player["id"], {"name": None, "ai": False}) for player in parts["players"]]
    return match.summary | parts | {"players": players, "winner": winner, "map": map_}


def spells_and_marks(match: ArchivedMatch) -> RowDict:
    tactics = [spell | {"evidence": json.loads(spell["evidence"])} for spell in match.spells(TACTICS)]
    return {"formations": match.spells(FORMATIONS), "tactics": tactics, "marks": match.marks()}


def list_kills(match: ArchivedMatch) -> list[RowDict]:
    return list(match.rows(COMBAT).filter(pc.field("kind") == "kill").sort_by("ts").to_pylist())


def pack_window(match: ArchivedMatch, round_: str | None, start: float, end: float) -> RowDict:
    """Do as `pack_tracks` for a stretch of one round."""
    in_round = pc.field("round").is_null() if round_ is None else pc.field("round") == round_
    positions, combat = match.rows(POSITIONS, start, end).filter(in_round), match.rows(COMBAT, start, end)
    return pack_tracks(positions, combat, WINDOW_POINTS, WINDOW_SHOTS)


def pack_tracks(positions: pa.Table, combat: pa.Table, most_points: int, most_shots: int) -> RowDict:
    """Return each unit's track, and the shots and hits, thinned evenly to about so many."""
    with database() as db:
        db.register("positions", positions)
        [(tens,)] = db.sql("SELECT count(DISTINCT (round, unit_id, floor(ts / 10))) FROM positions").fetchall()
        step = 10 * tens / most_points if len(positions) > most_points else 0
        units = db.sql(_TRACKS, params={"step": max(step, FINEST_STEP_S)}).to_arrow_table().to_pylist()
    fire = combat.filter(pc.field("kind") != "kill").select(_FIRE)
    return {"units": units, "fire": fire[:: math.ceil(len(fire) / most_shots) or 1].to_pylist()}


def review_season(archive: Archive, team: str | None, squad: str | None, player: str | None) -> RowDict:
    """Return the matches and the fights of whoever fits all that is given. `player` is an id, or else a name."""
    with scored_archive(archive) as db:
        player, name = _find_player(db, player) if player else (None, None)
        for variable, value in {"team": team, "squad": squad, "player": player}.items():
            db.execute(f"SET VARIABLE {variable} = ?::TEXT", [value])
        parts = run_script(db, "season")
        kind, column = ("player", "unit_id") if player else ("squad", "squad_id") if squad else ("team", "team")
        name = name or " ".join(filter(None, (team, squad)))
        if not parts["matches"]:
            some = db.sql(f"SELECT {column} FROM roster GROUP BY 1 ORDER BY count({column}) DESC, 1 LIMIT 5").fetchall()
            raise UserError(f"The archive has no {kind} {name}. It has: {', '.join(str(id_) for (id_,) in some)}.")
    return parts | {"kind": kind, "name": parts["matches"][0]["team"] if kind == "team" else name}


def _find_player(db: Any, words: str) -> tuple[str, str]:
    """Return the id and the name of the player who has these words as one or the other."""
    query = """
        SELECT player_id, coalesce(mode(name), player_id) FROM (FROM players UNION ALL BY NAME FROM results)
        GROUP BY player_id HAVING player_id = $1 OR bool_or(lower(name) = lower($1))"""
    names: dict[str, str] = dict(db.execute(query, [words]).fetchall())
    if words not in names and len(names) > 1:
        raise UserError(f"Several players are called {words}. Give one of their ids: {', '.join(sorted(names))}.")
    return (words, names.get(words, words)) if words in names or not names else names.popitem()
