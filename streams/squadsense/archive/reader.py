"""Read the archive: list matches, read one back as events, and keep the marks that correct labels."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from heapq import merge
from itertools import groupby
from operator import attrgetter, itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive.schema import (
    COMBAT,
    FORMATIONS,
    MARKS,
    MATCHES,
    PLAYERS,
    POSITIONS,
    RESULTS,
    TACTICS,
    RowDict,
    TableSpec,
    merge_match_rows,
)
from squadsense.archive.storage import Archive, NotArchived, day_of
from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, TickEvent, Unit

EXPORT_CHUNK_S = 600
"""An export holds this much of a match in memory at once."""
DAY_MARGIN = timedelta(days=1)
"""A match's rows may be filed this long before its beginning, or after its summary."""
RECENT_FILES, SHORTEST_SPELL_S = 8, 4
"""`least_confident_spells` looks in this many files of each table, for spells that are at least this long."""

_squad_key = itemgetter("match_id", "round", "team", "squad_id")


def list_matches(
    archive: Archive, limit: int, search: str = "", before: datetime | None = None, after_id: str | None = None
) -> list[RowDict]:
    """Return matches' summaries, the latest to end first, and then by id.

    `search` is looked for in their ids and teams, ignoring case. `before` and `after_id` continue from an earlier page.
    """
    found: dict[str, list[RowDict]] = defaultdict(list)
    for _, paths in groupby(reversed(archive.paths(MATCHES)), day_of):
        rows = pa.concat_tables(map(archive.read, paths))
        words = pc.binary_join_element_wise(rows["match_id"], pc.binary_join(rows["teams"], " "), " ")
        rows = rows.filter(pc.match_substring(words, search, ignore_case=True))
        if before:
            tied = after_id is not None and (pc.field("ended_at") == before) & (pc.field("match_id") > after_id)
            rows = rows.filter((pc.field("ended_at") < before) | tied)
        for row in rows.sort_by([("ended_at", "descending"), ("match_id", "ascending")])[: 2 * limit].to_pylist():
            found[row["match_id"]].insert(0, row)
        if len(found) >= limit:
            break
    return [merge_match_rows(parts) for parts in found.values()][:limit]


class ArchivedMatch:
    """One match in the archive. It remembers which files have its rows, so make another to see newer files."""

    def __init__(self, archive: Archive, match_id: str) -> None:
        self.id, self._archive = match_id, archive
        self._days, self._paths = (date.min, date.max), dict[str, list[str]]()
        if not (parts := self.rows(MATCHES).sort_by("ended_at").to_pylist()):
            raise NotArchived(f"The archive has no match {match_id}. One appears a little after it ends or goes idle.")
        self.summary = merge_match_rows(parts)
        self._days = self.summary["began_at"].date() - DAY_MARGIN, day_of(self._paths[MATCHES.name][-1]) + DAY_MARGIN

    def rows(self, table: TableSpec, start: float = -math.inf, end: float = math.inf) -> pa.Table:
        """Return the match's rows of a table. If it is ordered by `ts`, only those from `start` and before `end`."""
        timed, is_this_match = table.time_column == "ts", pc.field("match_id") == self.id
        wanted = is_this_match & (pc.field("ts") >= start) & (pc.field("ts") < end) if timed else is_this_match
        ranges = {"match_id": (self.id, self.id)} | ({"ts": (start, end)} if timed else {})
        parts = (self._archive.read(path, None, coded=table is POSITIONS, **ranges) for path in self._paths_of(table))
        return pa.concat_tables(
            [table.schema.empty_table(), *(part.filter(wanted).cast(table.schema) for part in parts)]
        )

    def marks(self) -> list[RowDict]:
        """Return the match's marks, oldest first. Where two overlap, the later stands."""
        return [mark for mark in read_marks(self._archive, self._days[0]) if mark["match_id"] == self.id]

    def players(self) -> dict[str, RowDict]:
        """Return `name` and `ai` by id, for each player who was given either."""
        players: dict[str, RowDict] = defaultdict(lambda: {"name": None, "ai": False})
        for row in [*self.rows(RESULTS).to_pylist(), *self.rows(PLAYERS).to_pylist()]:
            for column in filter(row.get, ("name", "ai")):
                players[row["player_id"]][column] = row[column]
        return dict(players)

    def spells(self, table: TableSpec) -> list[RowDict]:
        return list(self.rows(table).sort_by("start_ts").to_pylist())

    def events(self) -> Iterator[Event]:
        """Yield the match as a game would send it, round by round and in time order."""
        rounds = self.summary["rounds"]
        for n, round_ in enumerate(rounds):
            inner = range(int(round_["start_ts"]) + EXPORT_CHUNK_S, int(round_["end_ts"]), EXPORT_CHUNK_S)
            for start, end in zip([-math.inf, *inner], [*inner, math.inf], strict=True):
                ticks = _to_ticks(positions_in_round(self.rows(POSITIONS, start, end), round_["round"]))
                combat = combat_in_round(self.rows(COMBAT, start, end), rounds, n).sort_by("ts").to_pylist()
                yield from merge(ticks, map(_to_combat, combat), key=attrgetter("ts"))
            if round_["round"] is not None:
                yield EndEvent(self.id, round_["round"], round_["winner"])
        if self.summary["ended"]:
            yield EndEvent(self.id, None, self.summary["winner"])

    def _paths_of(self, table: TableSpec) -> list[str]:
        if table.name not in self._paths:
            archive, is_this_match = self._archive, pc.field("match_id") == self.id
            self._paths[table.name] = [
                path
                for path in archive.paths(table, *self._days)
                if len(archive.read(path, ["match_id"], coded=True, match_id=(self.id, self.id)).filter(is_this_match))
            ]
        return self._paths[table.name]


def positions_in_round(rows: pa.Table, round_: str | None) -> pa.Table:
    return rows.filter(pc.field("round").is_null() if round_ is None else pc.field("round") == round_)


def combat_in_round(rows: pa.Table, rounds: Sequence[RowDict], n: int) -> pa.Table:
    """Keep the combat of the `n`th round. An event that names no round belongs to the first whose times it fits."""
    fits = [(pc.field("ts") >= each["start_ts"]) & (pc.field("ts") <= each["end_ts"]) for each in rounds[: n + 1]]
    unnamed = pc.field("round").is_null() & (fits[n] if len(rounds) > 1 else True)
    for earlier in fits[:n]:
        unnamed &= ~earlier
    named = (pc.field("round") == rounds[n]["round"]) if rounds[n]["round"] else pc.scalar(len(rounds) == 1)
    return rows.filter(unnamed | named)


def read_marks(archive: Archive, since: date = date.min) -> list[RowDict]:
    """Return the marks made since a day, oldest first."""
    files = [MARKS.schema.empty_table(), *map(archive.read, archive.paths(MARKS, since))]
    latest = {mark["id"]: mark for mark in pa.concat_tables(files).sort_by("marked_at").to_pylist()}
    return sorted(latest.values(), key=itemgetter("marked_at"))


def write_mark(archive: Archive, mark: RowDict) -> RowDict:
    now = datetime.now(UTC)
    rows = pa.Table.from_pylist([mark | {"marked_at": now}], MARKS.schema)
    archive.publish([archive.write_draft(rows, archive.new_path(MARKS, now.date(), "mark"))])
    return dict(rows.to_pylist()[0])


def remove_mark(archive: Archive, mark_id: str) -> bool:
    """Take a mark back, and return whether there was one. Each is a file of its own."""
    paths = [path for path in archive.paths(MARKS) if mark_id in archive.read(path, ["id"])["id"].to_pylist()]
    for path in paths:
        archive.delete(path)
    return bool(paths)


def least_confident_spells(archive: Archive, count: int) -> list[RowDict]:
    """Return the unmarked spells with the lowest confidence, from each table's latest files."""
    marks, spells = defaultdict(list), []
    for mark in read_marks(archive):
        marks[mark["kind"], *_squad_key(mark)].append(mark)
    for kind, table in (("formation", FORMATIONS), ("tactic", TACTICS)):
        for path in archive.paths(table)[-RECENT_FILES:]:
            rows = archive.read(path).filter(pc.field("end_ts") - pc.field("start_ts") >= SHORTEST_SPELL_S)
            spells += [row | {"kind": kind} for row in rows.sort_by("confidence")[: 10 * count].to_pylist()]

    def is_marked(spell: RowDict) -> bool:
        own = marks[spell["kind"], *_squad_key(spell)]
        return any(mark["start_ts"] < spell["end_ts"] and spell["start_ts"] < mark["end_ts"] for mark in own)

    return sorted((spell for spell in spells if not is_marked(spell)), key=itemgetter("confidence"))[:count]


def _to_ticks(rows: pa.Table) -> Iterator[TickEvent | PositionEvent]:
    rows = rows.sort_by([(name, "ascending") for name in ("ts", "team", "squad_id", "alone", "unit_id")])
    header_columns = "match_id", "round", "team", "squad_id", "ts", "order", "mirrored"
    dicts = (row for batch in rows.to_batches(10_000) for row in batch.to_pylist())
    for (*values, alone), group in groupby(dicts, itemgetter(*header_columns, "alone")):
        header, units = dict(zip(header_columns, values, strict=True)), list(map(_to_unit, group))
        if not alone:
            yield TickEvent(**header, units=list({unit.id: unit for unit in units}.values()))
        for u in units if alone else ():
            yield PositionEvent(**header, player_id=u.id, x=u.x, z=u.z, y=u.y, yaw=u.yaw, vehicle=u.vehicle)


def _to_unit(row: RowDict) -> Unit:
    y, yaw = (None if row[name] is None else round(row[name], 2) for name in ("y", "yaw"))
    return Unit(
        row["unit_id"], round(row["x"], 3), round(row["z"], 3), y, yaw, row["vehicle"] == "true" or row["vehicle"]
    )


def _to_combat(row: RowDict) -> CombatEvent:
    x, z = row.pop("impact_x"), row.pop("impact_z")
    return CombatEvent(**row, impact=None if x is None else (x, z))
