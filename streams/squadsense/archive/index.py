"""The archive's index: for each match, a small file from each of the two writers, named by a hash of its id.

It says which files have the match's rows. So opening a match, or finding out what a sending repeats, takes the same
time however large the archive is.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec
import pyarrow as pa

from squadsense.archive.schema import RowDict, TableSpec
from squadsense.archive.storage import INDEX, Archive, table_of
from squadsense.events.outputs import event_id
from squadsense_models.events.values import LATEST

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
    last_arrived: float = 0
    has_first_combat: bool = False


class Entry(msgspec.Struct, omit_defaults=True):
    """What one writer has of a match. An entry that is new has no `received_at`."""

    received_at: int | None = None
    """When the match first came, in Unix milliseconds."""
    files: dict[str, tuple[float, float]] = {}
    """Each file that has rows of the match, with the first and last `ts` that they may have."""
    rows: int = 0
    """How many have been added. It changes the entry with every addition, so that two at once are noticed."""
    closed_spans: int = 0
    """How many of the ticks' `spans` belong to sendings that this writer has closed."""

    # The writer of ticks keeps these.
    spans: list[Span] = []
    """The time that each sending added to the match."""
    ended: bool = False
    winner: str | None = None
    round_winners: dict[str, str] = {}
    mirrored: bool = False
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
        in_time = (path for path, (first, last) in self.files.items() if first <= end and start <= last)
        return [path for path in in_time if table_of(path) is table]


def entry_path(source: Source, match_id: str) -> str:
    name = event_id(match_id)
    return f"{INDEX}/{source}/{name[:2]}/{name}.json"


def read_entry(archive: Archive, source: Source, match_id: str) -> Entry:
    return archive.read_json(entry_path(source, match_id), Entry)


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


def rounds_of(spans: Iterable[Span]) -> dict[str | None, tuple[float, float]]:
    """Return each round's first and last `ts`."""
    return {name: (first, last) for name, _, first, last in merge_spans(each._replace(team=None) for each in spans)}


def summarize(spans: Sequence[Span], ticks: Entry, receipt: Receipt) -> RowDict:
    """Return a match's row of `matches`, without its times by the clock."""
    teams, rounds = sorted({span.team for span in spans if span.team}), rounds_of(spans)
    spellings = dict.fromkeys(DRAWS) | {team.casefold(): team for team in teams}

    def as_team(winner: str | None) -> str | None:
        return winner if winner is None or winner in teams else spellings.get(winner.casefold(), winner)

    return {
        "match_id": receipt.match_id,
        "start_ts": min((first for first, _ in rounds.values()), default=None),
        "end_ts": max((last for _, last in rounds.values()), default=None),
        "ended": receipt.ended,
        "winner": as_team(receipt.winner),
        "teams": teams,
        "rounds": [
            {"round": name, "start_ts": first, "end_ts": last, "winner": as_team(ticks.round_winners.get(name or ""))}
            for name, (first, last) in rounds.items()
        ],
        "mirrored": ticks.mirrored,
    }
