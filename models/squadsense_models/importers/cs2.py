"""Counter-Strike 2 demos, through awpy.

A team is one squad, and keeps its name when the sides swap. A person's id is their Steam id, and a bot's is made of
its name. The score is the damage done to enemies.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

from squadsense_models.errors import UserError
from squadsense_models.importers.recording import CleanEvent, Match, Recording, Sighting, plain_id

if TYPE_CHECKING:
    from awpy import Demo

METRES_A_UNIT = 0.0254
SAMPLE_S = 0.125

_MAGIC, _HEADER_BYTES = b"PBDEMS2\0", 16
_COMMAND = re.compile(rb"(?:[\x80-\xff]{0,4}[\0-\x7f]){2}([\x80-\xff]{0,4}[\0-\x7f])")
"""Three varints: a command's kind, its tick, and the length of its body."""
_SIDES = "counter-terrorist", "terrorist"
_SAMPLED = "tick", "steamid", "name", "side", "health", "x", "y", "z", "yaw", "primary_weapon"

Row = dict[str, Any]


class _Round(NamedTuple):
    name: str | None
    first_tick: float
    last_tick: float
    winning_side: str | None


def recognises(recording: Recording) -> bool:
    return recording.head.startswith((_MAGIC, b"HL2DEMO\0"))


def read(recording: Recording) -> Iterator[CleanEvent]:
    if not recording.head.startswith(_MAGIC):
        raise UserError("It is a demo of CS:GO or another older game. Only those of Counter-Strike 2 can be read.")
    try:
        from awpy import Demo, InvalidDemoError
    except ImportError:
        raise UserError("Counter-Strike 2 demos need the extra cs2: pip install '.[cs2]'") from None
    with TemporaryDirectory() as folder:
        path, is_whole = _whole_commands(recording, Path(folder))
        try:
            yield from _read_demo(recording, Demo(path), is_whole)
        except InvalidDemoError as error:
            raise UserError(f"awpy cannot read this demo ({error}). A newer awpy may.") from None


def _read_demo(recording: Recording, demo: "Demo", is_whole: bool) -> Iterator[CleanEvent]:
    match, rate = Match(recording, demo.header.get("map_name")), demo.tick_rate
    tables = {"frame": demo.snapshots(seconds=SAMPLE_S).select(_SAMPLED)}
    tables |= {"shot": demo.shots, "hit": demo.damages, "kill": demo.kills}
    teams, damage, wins = _Teams(demo), Counter[str | None](), Counter[str | None]()
    for round_ in _find_rounds(recording, demo, is_whole):
        match.round = round_.name
        rows = (_rows_of(kind, table, round_) for kind, table in tables.items())
        for (tick, kind), group in groupby(merge(*rows, key=itemgetter("tick")), itemgetter("tick", "kind")):
            ts = round(tick / rate, 3)
            if kind == "frame":
                yield from match.ticks(ts, teams.sight(list(group)))
                continue
            for row in group:
                attacker, victim = _id_of(row, "" if kind == "shot" else "attacker_"), _id_of(row, "victim_")
                if kind == "hit" and row["attacker_side"] != row["victim_side"]:
                    damage[attacker] += row["health_pre"] - row["health_post"]
                yield match.combat(kind, ts, attacker, victim, weapon=(row["weapon"] or "").removeprefix("weapon_"))
        if winner := teams.on_side.get(round_.winning_side or ""):
            wins[winner] += 1
        if round_.name:
            yield match.end_round(winner)
    (winner, most), (_, fewer) = [*wins.most_common(), (None, 0), (None, 0)][:2]
    yield from match.end(winner if is_whole and most > fewer else None, damage.__getitem__)


def _find_rounds(recording: Recording, demo: "Demo", is_whole: bool) -> list[_Round]:
    """Return the rounds that counted: not the warm-up, a knife round, or one that was played again."""
    from awpy import InvalidDemoError

    rounds: list[Row] = []
    try:
        for row in demo.rounds.iter_rows(named=True):
            rounds = [earlier for earlier in rounds if earlier["round_num"] < row["round_num"]]
            rounds += [] if row["is_knife_round"] else [row]
    except InvalidDemoError:
        recording.warn(f"awpy cannot find the rounds of {recording.path}, so it has none, and no winner.")
    found = [
        _Round(
            str(row["round_num"]),
            row["freeze_end_tick"] or row["start_tick"] or 0,
            (row["official_end_tick"] or row["end_tick"] + 1) - 1,
            row["winner_side"],
        )
        for row in rounds
    ]
    if found and not is_whole:  # awpy lists only those that were decided
        found.append(_Round(str(rounds[-1]["round_num"] + 1), found[-1].last_tick + 1, math.inf, None))
    return found or [_Round(None, 0, math.inf, None)]


def _rows_of(kind: str, table: Any, round_: _Round) -> Iterator[Row]:
    within = table.filter(table["tick"].is_between(round_.first_tick, round_.last_tick))
    return (row | {"kind": kind} for row in within.sort("tick", maintain_order=True).iter_rows(named=True))


def _id_of(row: Row, prefix: str = "") -> str | None:
    """Every bot has the Steam id 0."""
    steam_id, name = row.get(f"{prefix}steamid"), row.get(f"{prefix}name")
    return str(steam_id) if steam_id else f"bot-{plain_id(name)}" if name else None


class _Teams:
    """Follows which team is on each side, by where most of its players are."""

    def __init__(self, demo: "Demo") -> None:
        self.on_side: dict[str, str] = {}
        self._clans = {_id_of(row): row["team_clan_name"] for row in demo.players.iter_rows(named=True)}
        self._team_of: dict[str | None, str] = {}

    def sight(self, rows: list[Row]) -> Iterator[Sighting]:
        playing = {id_: row for row in rows if row["side"] in _SIDES and (id_ := _id_of(row))}
        if not self.on_side:
            clans = {row["side"]: plain_id(clan) for id_, row in playing.items() if (clan := self._clans.get(id_))}
            self.on_side = (
                clans if len(set(clans.values())) == 2 else dict(zip(_SIDES, ("Team A", "Team B"), strict=True))
            )
        stayed = [
            self._team_of[id_] == self.on_side[row["side"]] for id_, row in playing.items() if id_ in self._team_of
        ]
        if stayed.count(False) > stayed.count(True):
            self.on_side = dict(zip(self.on_side, reversed(self.on_side.values()), strict=True))
        for id_, row in playing.items():
            team = self._team_of[id_] = self.on_side[row["side"]]
            if row["health"] and row["x"] is not None:
                x, north, height = (round(row[axis] * METRES_A_UNIT, 2) for axis in "xyz")
                unit = {"id": id_, "name": row["name"], "x": x, "y": height, "z": north}
                unit |= {} if row["yaw"] is None else {"yaw": round((90 - row["yaw"]) % 360, 1)}
                unit |= {} if row["steamid"] else {"ai": True}
                yield team, team, unit, (row["primary_weapon"] or "pistol",)


def _whole_commands(recording: Recording, folder: Path) -> tuple[Path, bool]:
    """Return a file that awpy can open, and whether it is whole. awpy refuses one that is compressed or cut short.

    The header has the offset of a summary, which is written last.
    """
    summary = int.from_bytes(recording.head[8:12], "little")
    with recording.path.open("rb") as file:
        if file.read(len(_MAGIC)) == _MAGIC and 0 < summary < recording.path.stat().st_size:
            return recording.path, True
    content = recording.unpack()
    if not (is_whole := 0 < summary < len(content)):
        recording.warn_cut_short()
        end = _HEADER_BYTES
        while (command := _COMMAND.match(content, end)) and command.end() + _varint(command[1]) <= len(content):
            end = command.end() + _varint(command[1])
        content[8:_HEADER_BYTES], content[end:] = bytes(8), b""
    (copy := folder / "match.dem").write_bytes(content)
    return copy, is_whole


def _varint(groups: bytes) -> int:
    return sum((byte & 0x7F) << 7 * n for n, byte in enumerate(groups))
