"""The archive's index: for each match, a small file from each of the two writers, named by a hash of its id.

It says which files have the match's rows. So opening a match, or finding out what a sending repeats, takes the same
time however large the archive is.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive.schema import COMBAT, MARKS, MATCHES, POSITIONS, TABLES, RowDict, TableSpec
from squadsense.archive.storage import INDEX, Archive, in_parallel
from squadsense.errors import Unavailable
from squadsense.events.outputs import event_id
from squadsense_models.events.values import LATEST

log = logging.getLogger(__name__)

Source = Literal["ticks", "history"]

MAX_ROUNDS = 10_000
"""A match's summary lists no more. The rows of later rounds are kept all the same."""
STRAY_S = 86_400
"""A lone `ts` that is this far from the rest, such as 0 among Unix times, is no part of the match's time."""
DRAWS = {"draw", "tie", "none", "stalemate"}


class Span(NamedTuple):
    """A stretch of one team's time in one round."""

    round: str | None
    team: str | None
    start_ts: float
    end_ts: float


class Receipt(NamedTuple):
    """What became of a sending's ticks: the match that has them, and how it stood then."""

    match_id: str
    spans: int
    ended: bool
    winner: str | None
    last_arrived: float


class Entry(msgspec.Struct, omit_defaults=True):
    """What one writer has of a match. An entry that is new has no `received_at`."""

    received_at: int | None = None
    """When the match first came, in Unix milliseconds."""
    files: dict[str, tuple[float, float]] = {}
    """Each file that has rows of the match, with the first and last `ts` that they may have."""
    closed_spans: int = 0
    """How many of the ticks' `spans` belong to sendings that this writer has closed."""

    # The writer of ticks keeps these.
    spans: list[Span] = []
    """The time that each sending added to the match."""
    ended: bool = False
    winner: str | None = None
    round_winners: dict[str, str] = {}
    mirrored: bool = False
    old_combat: dict[str, float] = {}
    """By round, the last `ts` of its combat in format 1, which has no ids to know a repeat by."""
    later_matches: dict[str, float] = {}
    """The matches that reused its id, each with a checksum of its positions."""
    receipts: dict[str, Receipt] = {}
    """By the origin of the `end` that closed the sending, for the writer of history."""

    # The writer of history keeps these.
    summary: RowDict | None = None
    """Its latest row of `matches`."""
    last_receipt: str | None = None
    result_times: list[float] = []
    """The `ts` of the first result of each match that has had this id."""

    def paths(self, table: TableSpec, start: float = -LATEST, end: float = LATEST) -> list[str]:
        """Return those of a table's files that may have the match's rows from `start` to `end`."""
        own = (path for path in self.files if path.startswith(f"{table.name}/"))
        return [path for path in own if self.files[path][0] <= end and start <= self.files[path][1]]


def entry_path(source: Source, match_id: str) -> str:
    name = event_id(match_id)
    return f"{INDEX}/{source}/{name[:2]}/{name}.json"


def read_entry(archive: Archive, source: Source, match_id: str) -> Entry:
    path = entry_path(source, match_id)
    try:
        return msgspec.json.decode(archive.read_bytes(path) or b"{}", type=Entry)
    except ValueError as error:
        raise Unavailable(f"The archive {archive.name} is damaged at {path}. Restore or delete that file.") from error


def spans_of(rows: pa.Table) -> list[Span]:
    """Return the time that some positions cover, for each round and team in the order that they first come."""
    rows = rows.append_column("stretch", pa.array(rows["ts"].to_numpy() // STRAY_S))
    found = rows.group_by(["round", "team", "stretch"], use_threads=False).aggregate([("ts", "min"), ("ts", "max")])
    return merge_spans(Span(row["round"], row["team"], row["ts_min"], row["ts_max"]) for row in found.to_pylist())


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return one span for each round and team, of the first `MAX_ROUNDS` rounds."""
    rounds: dict[str | None, dict[str | None, Span]] = defaultdict(dict)
    for span in spans:
        if span.round in rounds or len(rounds) < MAX_ROUNDS:
            rounds[span.round][span.team] = _join(rounds[span.round].get(span.team, span), span)
    return [span for teams in rounds.values() for span in teams.values()]


def _join(old: Span, new: Span) -> Span:
    for lone, other in ((old, new), (new, old)):
        if lone.start_ts == lone.end_ts and not other.start_ts - STRAY_S < lone.start_ts < other.end_ts + STRAY_S:
            return other
    return old._replace(start_ts=min(old.start_ts, new.start_ts), end_ts=max(old.end_ts, new.end_ts))


def rounds_of(spans: Iterable[Span]) -> list[Span]:
    return merge_spans(span._replace(team=None) for span in spans)


def summarize(old: RowDict | None, added: Sequence[Span], ticks: Entry, receipt: Receipt) -> RowDict:
    """Return a match's row of `matches` once it has these spans too. Its times by the clock stay as they were."""
    old = old or {"teams": [], "rounds": [], "ended": False, "winner": None}
    teams = sorted({*old["teams"], *(span.team for span in added if span.team)})
    spans = rounds_of(
        [*(Span(each["round"], None, each["start_ts"], each["end_ts"]) for each in old["rounds"]), *added]
    )
    spellings = dict.fromkeys(DRAWS) | {team.casefold(): team for team in teams}

    def as_team(winner: str | None) -> str | None:
        return winner if winner is None or winner in teams else spellings.get(winner.casefold(), winner)

    return old | {
        "match_id": receipt.match_id,
        "start_ts": min((span.start_ts for span in spans), default=None),
        "end_ts": max((span.end_ts for span in spans), default=None),
        "ended": old["ended"] or receipt.ended,
        "winner": old["winner"] or as_team(receipt.winner),
        "teams": teams,
        "rounds": [
            {"round": name, "start_ts": start, "end_ts": end, "winner": as_team(ticks.round_winners.get(name or ""))}
            for name, _, start, end in spans
        ],
        "mirrored": ticks.mirrored,
    }


def index_format_1(archive: Archive, only: str | None = None) -> dict[tuple[Source, str], Entry]:
    """Make the entries of an archive that has none, for all its matches or for `only` one, by reading every file."""
    entries: dict[tuple[Source, str], Entry] = defaultdict(lambda: Entry(received_at=0))
    ranges = {"match_id": (only, only)} if only else {}
    for table in (table for table in TABLES.values() if table is not MARKS):
        for path in archive.paths(table):
            for match_id in archive.read(path, ["match_id"], coded=True, **ranges)["match_id"].unique().to_pylist():
                entries["ticks" if table in (POSITIONS, COMBAT) else "history", match_id].files[path] = -LATEST, LATEST
    for path in [] if only else archive.paths(COMBAT):
        rows = (
            archive.read(path, ["match_id", "round", "ts"]).group_by(["match_id", "round"]).aggregate([("ts", "max")])
        )
        for row in rows.to_pylist():
            until, round_ = entries["ticks", row["match_id"]].old_combat, row["round"] or ""
            until[round_] = max(until.get(round_, -LATEST), row["ts_max"])
    for row in (
        row for path in archive.paths(MATCHES) for row in archive.read(path, None, coded=False, **ranges).to_pylist()
    ):
        ticks, history = entries["ticks", row["match_id"]], entries["history", row["match_id"]]
        for name, start, end, winner in map(dict.values, row["rounds"]):
            ticks.spans += [Span(name, team, start, end) for team in row["teams"] or [None]]
            ticks.round_winners |= {name: winner} if winner else {}
        ticks.ended, ticks.winner = ticks.ended or row["ended"], row["winner"] or ticks.winner
        ticks.mirrored |= row["mirrored"]
        ticks.closed_spans = history.closed_spans = len(ticks.spans)
        began_at, ended_at = (round(1000 * row[name].timestamp()) for name in ("began_at", "ended_at"))
        summary = summarize(
            history.summary, ticks.spans, ticks, Receipt(row["match_id"], 0, ticks.ended, ticks.winner, 0)
        )
        history.summary = {"began_at": began_at} | summary | {"ended_at": ended_at}
    for (_, match_id), ticks in entries.items():
        for path in () if only or ticks.closed_spans else ticks.paths(POSITIONS):  # it was still under way
            rows = archive.read(path, ["match_id", "round", "team", "ts"], match_id=(match_id, match_id))
            ticks.spans = merge_spans([*ticks.spans, *spans_of(rows.filter(pc.field("match_id") == match_id))])
    return entries


def migrate(archive: Archive) -> None:
    """Bring an archive of format 1 to format 2. Its tables' files stay as they are."""

    def write(key: tuple[Source, str], entry: Entry) -> None:
        if not archive.read_bytes(entry_path(*key)):  # another process may have got further
            archive.write(entry_path(*key), msgspec.json.encode(entry))

    if archive.format == 1:
        log.info("indexing the archive, which is done once", extra={"archive": archive.name})
        entries = index_format_1(archive)
        list(in_parallel(write, entries, entries.values()))
        archive.adopt_format()
