"""Read the archive: list matches, read one back as events, and keep the marks that correct labels."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from heapq import merge
from itertools import groupby, islice
from operator import attrgetter, itemgetter

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict

from squadsense.archive.index import Entry, read_entry
from squadsense.archive.migrations import index_format_1
from squadsense.archive.positions import STEPS_PER_METRE
from squadsense.archive.schema import COMBAT, MARKS, MATCHES, PLAYERS, POSITIONS, RESULTS, TABLES, RowDict, TableSpec
from squadsense.archive.storage import Archive, NotArchived, day_of, new_path
from squadsense.events.outputs import event_id
from squadsense_models.events.schema import CombatEvent, EndEvent, Event, PositionEvent, TickEvent, Unit

RECENT_FILES, SHORTEST_SPELL_S = 8, 4
"""`least_confident_spells` looks in this many files of each table, for spells that are at least this long."""

_TICK_ORDER = "round", "ts", "team", "squad_id", "alone", "unit_id"
_squad_key = itemgetter("match_id", "round", "team", "squad_id")


def list_matches(
    archive: Archive, limit: int, search: str = "", before: datetime | None = None, after_id: str | None = None
) -> list[RowDict]:
    """Return matches' summaries, the latest to end first, and then by id.

    `search` is looked for in their ids and teams, ignoring case. `before` and `after_id` continue from an earlier page.
    """
    found: dict[str, RowDict] = {}
    for _, paths in groupby(reversed(archive.paths(MATCHES)), day_of):
        rows = pa.concat_tables(map(archive.read, paths))
        words = pc.binary_join_element_wise(rows["match_id"], pc.binary_join(rows["teams"], " "), " ")
        rows = rows.filter(pc.match_substring(words, search, ignore_case=True))
        if before:
            tied = after_id is not None and (pc.field("ended_at") == before) & (pc.field("match_id") > after_id)
            rows = rows.filter((pc.field("ended_at") < before) | tied)
        for row in rows.sort_by([("ended_at", "descending"), ("match_id", "ascending")])[: 2 * limit].to_pylist():
            found.setdefault(row["match_id"], row)  # on S3, a match that came in parts has a row for each
        if len(found) >= limit:
            break
    return list(found.values())[:limit]


class ArchivedMatch:
    """One match in the archive. It remembers which files have its rows, so make another to see newer files."""

    def __init__(self, archive: Archive, match_id: str) -> None:
        self.id, self._archive = match_id, archive
        # In this order, since the ticks of a match that has a summary are all in place.
        history, ticks = read_entry(archive, "history", match_id), read_entry(archive, "ticks", match_id)
        if archive.format == 1 and not history.summary:
            entries = index_format_1(archive, match_id)
            ticks, history = entries["ticks", match_id], entries["history", match_id]
        if not history.summary:
            raise NotArchived(f"The archive has no match {match_id}. One appears a little after it ends or goes idle.")
        self.summary: RowDict = pa.Table.from_pylist([history.summary], MATCHES.schema).to_pylist()[0]
        self._files = Entry(files=ticks.files | history.files)

    def rows(
        self, table: TableSpec, start: float = -math.inf, end: float = math.inf, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """Return the match's rows of a table. If it is ordered by `ts`, only those from `start` and before `end`."""
        wanted = pc.field("match_id") == self.id
        if table.time_column == "ts":
            wanted &= (pc.field("ts") >= start) & (pc.field("ts") < end)
        parts = (self._archive.read(path, columns, wanted) for path in self._files.paths(table, start, end))
        return pa.concat_tables([table.schema.empty_table().select(columns or table.schema.names), *parts])

    def marks(self) -> list[RowDict]:
        """Return the match's marks, oldest first. Where two overlap, the later stands."""
        return read_marks(self._archive, self.id)

    def add_mark(self, mark: RowDict) -> RowDict | None:
        """Keep a mark, cut to its squad's own time, unless it repeats the last. Return None if it has none of that."""
        own = [spell for spell in self.spells(TABLES["formations"]) if _squad_key(spell) == _squad_key(mark)]
        start, end = mark["start_ts"], mark["end_ts"]
        if not any(spell["start_ts"] <= end and start <= spell["end_ts"] for spell in own):
            return None
        mark |= {"start_ts": max(start, own[0]["start_ts"]), "end_ts": min(end, own[-1]["end_ts"])}
        mark |= {"id": event_id("mark", mark), "marked_at": datetime.now(UTC)}
        if repeats := [last for last in self.marks()[-1:] if last["id"] == mark["id"]]:
            return repeats[0]
        (day, name), rows = posixpath.split(new_path(MARKS)), pa.Table.from_pylist([mark], MARKS.schema)
        self._archive.write({f"{day}/match-{event_id(self.id)}-{name}": rows})
        return dict(rows.to_pylist()[0])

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
        rounds, players = self.summary["rounds"], self.players()
        winners, combat = {each["round"]: each["winner"] for each in rounds}, defaultdict(list)
        for row in self.rows(COMBAT).sort_by("ts").to_pylist():
            fitting = (each["round"] for each in rounds if each["start_ts"] <= row["ts"] <= each["end_ts"])
            combat[row["round"] or next(fitting, rounds[-1]["round"] if rounds else None)].append(_to_combat(row))
        rows, by_round = self.rows(POSITIONS).sort_by([(name, "ascending") for name in _TICK_ORDER]), {}
        for each in rows["round"].value_counts().to_pylist():
            by_round[each["values"]], rows = rows[: each["counts"]], rows[each["counts"] :]
        for round_ in winners | by_round | combat:
            ticks = _to_ticks(by_round[round_], players) if round_ in by_round else ()
            yield from merge(ticks, combat.get(round_, ()), key=attrgetter("ts"))
            if round_ is not None:
                yield EndEvent(self.id, round_, winners.get(round_))
        if self.summary["ended"]:
            yield EndEvent(self.id, None, self.summary["winner"])


def read_marks(archive: Archive, match_id: str | None = None) -> list[RowDict]:
    """Return all the marks, or one match's, oldest first. A mark's file has a hash of its match's id in its name."""
    own = f"match-{event_id(match_id)}"
    paths = (path for path in archive.paths(MARKS) if not match_id or own in path or "/match-" not in path)
    rows = pa.concat_tables([MARKS.schema.empty_table(), *map(archive.read, paths)]).sort_by("marked_at")
    latest = {mark["id"]: mark for mark in rows.to_pylist() if match_id in (None, mark["match_id"])}
    return sorted(latest.values(), key=itemgetter("marked_at"))


def remove_mark(archive: Archive, mark_id: str) -> bool:
    """Take a mark back, and return whether there was one. Each is a file of its own."""
    paths = [path for path in archive.paths(MARKS) if mark_id in archive.read(path, ["id"])["id"].to_pylist()]
    archive.delete(paths)
    return bool(paths)


def least_confident_spells(archive: Archive, count: int) -> list[RowDict]:
    """Return the unmarked spells with the lowest confidence, from each table's latest files."""
    marks, spells = defaultdict(list), []
    for mark in read_marks(archive):
        marks[mark["kind"], *_squad_key(mark)].append(mark)
    for kind in ("formation", "tactic"):
        for path in archive.paths(TABLES[f"{kind}s"])[-RECENT_FILES:]:
            rows = archive.read(path, None, pc.field("end_ts") - pc.field("start_ts") >= SHORTEST_SPELL_S)
            spells += [row | {"kind": kind} for row in rows.sort_by("confidence")[: 10 * count].to_pylist()]

    def is_marked(spell: RowDict) -> bool:
        own = marks[spell["kind"], *_squad_key(spell)]
        return any(mark["start_ts"] < spell["end_ts"] and spell["start_ts"] < mark["end_ts"] for mark in own)

    is_listed = cache(lambda match_id: archive.format == 1 or read_entry(archive, "history", match_id).summary)
    spells.sort(key=itemgetter("confidence"))
    return list(islice((spell for spell in spells if not is_marked(spell) and is_listed(spell["match_id"])), count))


def _to_ticks(rows: pa.Table, players: dict[str, RowDict]) -> Iterator[TickEvent | PositionEvent]:
    """Each of `players` is taken out and given to their first unit."""
    header_columns = "match_id", "round", "team", "squad_id", "ts", "order", "mirrored"
    dicts = (row for batch in rows.drop_columns("received_at").to_batches(10_000) for row in batch.to_pylist())
    for (*values, alone), group in groupby(dicts, itemgetter(*header_columns, "alone")):
        header = dict(zip(header_columns, values, strict=True))
        units = [_to_unit(row, players.pop(row["unit_id"], {})) for row in group]
        if not alone:
            yield TickEvent(**header, units=list({unit.id: unit for unit in units}.values()))
        for fields in map(asdict, units if alone else ()):
            yield PositionEvent(**header, player_id=fields.pop("id"), **fields)


def _to_unit(row: RowDict, player: RowDict) -> Unit:
    y, yaw = (None if row[name] is None else round(row[name], 2) for name in ("y", "yaw"))
    x, z = _shorten(row["x"]), _shorten(row["z"])
    return Unit(row["unit_id"], x, z, y, yaw, row["vehicle"] == "true" or row["vehicle"], **player)


def _shorten(metres: float) -> float:
    """Round to a millimetre, unless the archive would then take it for another place."""
    return short if abs((short := round(metres, 3)) - metres) < 0.5 / STEPS_PER_METRE else round(metres, 4)


def _to_combat(row: RowDict) -> CombatEvent:
    fields = {name: row[name] for name in CombatEvent.__struct_fields__ if name in row}
    return CombatEvent(**fields, impact=None if row["impact_x"] is None else (row["impact_x"], row["impact_z"]))
