"""Finding past matches, and reading one back. Only the row groups that are needed are read."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from heapq import merge
from itertools import groupby
from operator import attrgetter, itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive.folder import Folder, NotArchived, day_of
from squadsense.archive.rows import one_match
from squadsense.archive.tables import COMBAT, FORMATIONS, MARKS, MATCHES, POSITIONS, TACTICS, Cells, Table
from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, TickEvent, Unit

EXPORT_S = 600
"""How much of a match is in memory at once."""
LAG = timedelta(days=1)
"""How far the day of a match's rows may be from the days of its beginning and its summary."""


def list_matches(
    folder: Folder, limit: int, search: str = "", before: datetime | None = None, after_id: str | None = None
) -> list[Cells]:
    """The latest to have ended first, and then by id. `search` is sought in their ids and teams, in any case."""
    found: dict[str, list[Cells]] = defaultdict(list)
    for _, paths in groupby(reversed(folder.paths(MATCHES)), day_of):
        rows = pa.concat_tables(map(folder.read, paths))
        words = pc.binary_join_element_wise(rows["match_id"], pc.binary_join(rows["teams"], " "), " ")
        rows = rows.filter(pc.match_substring(words, search, ignore_case=True))
        if before:
            tied = after_id is not None and (pc.field("ended_at") == before) & (pc.field("match_id") > after_id)
            rows = rows.filter((pc.field("ended_at") < before) | tied)
        for row in rows.sort_by([("ended_at", "descending"), ("match_id", "ascending")])[: 2 * limit].to_pylist():
            found[row["match_id"]].insert(0, row)
        if len(found) >= limit:
            break
    return [one_match(parts) for parts in found.values()][:limit]


class PastMatch:
    """It remembers which files have its rows, so make another to see any that have been added."""

    def __init__(self, folder: Folder, match_id: str) -> None:
        self.id, self._folder = match_id, folder
        self._days, self._paths = (date.min, date.max), dict[str, list[str]]()
        if not (parts := self.rows(MATCHES).sort_by("ended_at").to_pylist()):
            raise NotArchived(f"The archive has no match {match_id}. One appears a little after it ends or goes idle.")
        self.summary = one_match(parts)
        self._days = self.summary["began_at"].date() - LAG, day_of(self._paths[MATCHES.name][-1]) + LAG

    def rows(self, table: Table, start: float = -math.inf, end: float = math.inf) -> pa.Table:
        """From `start`, and before `end`, for a table with a `ts`."""
        timed, mine = table.time == "ts", pc.field("match_id") == self.id
        wanted = mine & (pc.field("ts") >= start) & (pc.field("ts") < end) if timed else mine
        ranges = {"match_id": (self.id, self.id)} | ({"ts": (start, end)} if timed else {})
        parts = (self._folder.read(path, None, coded=table is POSITIONS, **ranges) for path in self._paths_of(table))
        return pa.concat_tables(
            [table.schema.empty_table(), *(part.filter(wanted).cast(table.schema) for part in parts)]
        )

    def marks(self) -> list[Cells]:
        """The oldest first. Where two overlap, the later stands."""
        return [mark for mark in read_marks(self._folder, self._days[0]) if mark["match_id"] == self.id]

    def spells(self, table: Table) -> list[Cells]:
        return list(self.rows(table).sort_by("start_ts").to_pylist())

    def events(self) -> Iterator[Event]:
        """As a game would send them, round by round and in time order."""
        rounds = self.summary["rounds"]
        for n, round_ in enumerate(rounds):
            inner = range(int(round_["start_ts"]) + EXPORT_S, int(round_["end_ts"]), EXPORT_S)
            for start, end in zip([-math.inf, *inner], [*inner, math.inf], strict=True):
                ticks = _ticks(in_round(self.rows(POSITIONS, start, end), round_["round"]))
                combat = fire_in_round(self.rows(COMBAT, start, end), rounds, n).sort_by("ts").to_pylist()
                yield from merge(ticks, map(_combat, combat), key=attrgetter("ts"))
            if round_["round"] is not None:
                yield EndEvent(self.id, round_["round"], round_["winner"])
        if self.summary["ended"]:
            yield EndEvent(self.id, None, self.summary["winner"])

    def _paths_of(self, table: Table) -> list[str]:
        if table.name not in self._paths:
            folder, mine = self._folder, pc.field("match_id") == self.id
            self._paths[table.name] = [
                path
                for path in folder.paths(table, *self._days)
                if len(folder.read(path, ["match_id"], coded=True, match_id=(self.id, self.id)).filter(mine))
            ]
        return self._paths[table.name]


def in_round(rows: pa.Table, round_: str | None) -> pa.Table:
    return rows.filter(pc.field("round").is_null() if round_ is None else pc.field("round") == round_)


def fire_in_round(rows: pa.Table, rounds: Sequence[Cells], n: int) -> pa.Table:
    """Combat that names no round goes with the first whose times it fits."""
    fits = [(pc.field("ts") >= each["start_ts"]) & (pc.field("ts") <= each["end_ts"]) for each in rounds[: n + 1]]
    unnamed = pc.field("round").is_null() & (fits[n] if len(rounds) > 1 else True)
    for earlier in fits[:n]:
        unnamed &= ~earlier
    named = (pc.field("round") == rounds[n]["round"]) if rounds[n]["round"] else pc.scalar(len(rounds) == 1)
    return rows.filter(unnamed | named)


def read_marks(folder: Folder, since: date = date.min) -> list[Cells]:
    """The oldest first."""
    files = [MARKS.schema.empty_table(), *map(folder.read, folder.paths(MARKS, since))]
    return list(pa.concat_tables(files).sort_by("marked_at").to_pylist())


def write_mark(folder: Folder, mark: Cells) -> Cells:
    now = datetime.now(UTC)
    rows = pa.Table.from_pylist([mark | {"marked_at": now}], MARKS.schema)
    folder.publish([folder.draft(rows, folder.new_path(MARKS, now.date(), "mark"))])
    return dict(rows.to_pylist()[0])


def least_sure(folder: Folder, count: int, files: int = 8, shortest_s: float = 4) -> list[Cells]:
    """Among the spells of the latest `files`, those with the lowest confidence that no mark touches."""
    marks, spells = defaultdict(list), []
    for mark in read_marks(folder):
        marks[mark["kind"], *_squad(mark)].append(mark)
    for kind, table in (("formation", FORMATIONS), ("tactic", TACTICS)):
        for path in folder.paths(table)[-files:]:
            rows = folder.read(path).filter(pc.field("end_ts") - pc.field("start_ts") >= shortest_s)
            spells += [row | {"kind": kind} for row in rows.sort_by("confidence")[: 10 * count].to_pylist()]

    def is_marked(spell: Cells) -> bool:
        own = marks[spell["kind"], *_squad(spell)]
        return any(mark["start_ts"] < spell["end_ts"] and spell["start_ts"] < mark["end_ts"] for mark in own)

    return sorted((spell for spell in spells if not is_marked(spell)), key=itemgetter("confidence"))[:count]


_squad = itemgetter("match_id", "round", "team", "squad_id")


def _ticks(rows: pa.Table) -> Iterator[TickEvent | PositionEvent]:
    rows = rows.sort_by([(name, "ascending") for name in ("ts", "team", "squad_id", "alone", "unit_id")])
    told = "match_id", "round", "team", "squad_id", "ts", "order", "mirrored"
    cells = (row for batch in rows.to_batches(10_000) for row in batch.to_pylist())
    for (*shared, alone), own in groupby(cells, itemgetter(*told, "alone")):
        about, units = dict(zip(told, shared, strict=True)), list(map(_unit, own))
        if not alone:
            yield TickEvent(**about, units=list({unit.id: unit for unit in units}.values()))
        for u in units if alone else ():
            yield PositionEvent(**about, player_id=u.id, x=u.x, z=u.z, y=u.y, yaw=u.yaw, vehicle=u.vehicle)


def _unit(row: Cells) -> Unit:
    y, yaw = (None if row[name] is None else round(row[name], 2) for name in ("y", "yaw"))
    return Unit(
        row["unit_id"], round(row["x"], 3), round(row["z"], 3), y, yaw, row["vehicle"] == "true" or row["vehicle"]
    )


def _combat(row: Cells) -> CombatEvent:
    x, z = row.pop("impact_x"), row.pop("impact_z")
    return CombatEvent(**row, impact=None if x is None else (x, z))
