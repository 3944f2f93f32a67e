"""What the importers share: the file that they read, and the match that they make of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from squadsense_models.errors import UserError

CleanEvent = dict[str, Any]
"""An event as it would be written in JSON."""
Sighting = tuple[str, str | None, dict[str, Any], tuple[str, ...]]
"""A living unit in one frame: its team, its squad, its fields in the tick, and its roles."""

_UNIX_TIME = re.compile(r"(?<!\d)1\d{9}(?!\d)")
_DATE = re.compile(r"(20\d\d)[-_]?(0[1-9]|1[0-2])[-_]?(0[1-9]|[12]\d|3[01])")


@dataclass
class Recording:
    """A file that may be a recording.

    Attributes:
        path: The file.
        head: The first bytes of its content.
        chunks: Yields its content, decompressed, as far as it is sound.
        most_bytes: The most that it may unpack to.
        warn: Tells the user of something that could not be read.
    """

    path: Path
    head: bytes
    chunks: Callable[[], Iterator[bytes]]
    most_bytes: int
    warn: Callable[[str], None]

    @property
    def match_id(self) -> str:
        return plain_id(self.path.name.lstrip(".").partition(".")[0])

    def unpack(self, chunks: Iterable[bytes] | None = None) -> bytearray:
        """Return the whole content, or these chunks joined. Raise `UserError` as soon as it is too large."""
        content, most = bytearray(), max(self.most_bytes, self.path.stat().st_size)
        for chunk in chunks or self.chunks():
            content += chunk
            if len(content) > most:
                raise UserError(f"It unpacks to over {most:,} bytes. To read it, raise limits.recording_bytes.")
        return content

    def warn_cut_short(self) -> None:
        self.warn(f"{self.path} is cut short or damaged. What it has was read, but not who won.")

    def time_in_name(self) -> float:
        """Return the Unix time or the date in the file's name, or 0."""
        if unix := _UNIX_TIME.search(self.path.name):
            return float(unix[0])
        if date := _DATE.search(self.path.name):
            year, month, day = map(int, date.groups())
            return datetime(year, month, 1, tzinfo=UTC).timestamp() + 86_400 * (day - 1)
        return 0.0


@dataclass
class Player:
    """What one unit has done so far. Its `postings` are the seconds that it lived in each team and set of roles."""

    name: str | None
    is_ai: bool
    team: str
    postings: defaultdict[tuple[str, tuple[str, ...]], float] = field(default_factory=lambda: defaultdict(float))
    kills: int = 0
    deaths: int = 0


class Match:
    """Makes one match's events, and keeps the tally for its results. `started` is its Unix time, if that is known."""

    def __init__(self, recording: Recording, map_: str | None, mode: str | None = None, started: float = 0.0) -> None:
        self.players: dict[str, Player] = {}
        self.round: str | None = None
        self._id, self._map, self._mode = recording.match_id, map_, mode
        self._started = started or recording.time_in_name()
        self._ts = 0.0
        self._squads: list[tuple[str, str | None]] = []

    def ticks(self, ts: float, sightings: Iterable[Sighting]) -> Iterator[CleanEvent]:
        """Yield one frame's ticks. A squad that has just lost its last member gets an empty one."""
        squads: dict[tuple[str, str | None], list[dict[str, Any]]] = {squad: [] for squad in self._squads}
        elapsed = ts - self._ts if squads else 0.0
        for team, squad_id, unit, roles in sightings:
            squads.setdefault((team, squad_id), []).append(unit)
            if (player := self.players.get(unit["id"])) is None:
                player = self.players[unit["id"]] = Player(unit.get("name"), "ai" in unit, team)
            else:
                unit.pop("name", None)  # once is enough
            player.team = team
            player.postings[team, roles] += elapsed
        self._ts, self._squads = ts, [squad for squad, units in squads.items() if units]
        frame = {"match_id": self._id, "round": self.round, "ts": ts, "expect_combat": True}
        for (team, squad_id), units in squads.items():
            yield frame | {"team": team, "squad_id": squad_id, "units": units}

    def combat(self, kind: str, ts: float, attacker: str | None, victim: str | None, **fields: object) -> CleanEvent:
        """Return a shot, a hit or a kill. Games blame a fall or bleeding on the victim, but it has no attacker."""
        attacker = None if attacker == victim else attacker
        if kind == "kill" and (dead := self.players.get(victim or "")):
            dead.deaths += 1
            if (killer := self.players.get(attacker or "")) and killer.team != dead.team:
                killer.kills += 1
        who = {"attacker": attacker, "victim": victim}
        return {"type": "combat", "kind": kind, "match_id": self._id, "round": self.round, "ts": ts} | who | fields

    def end_round(self, winner: str | None) -> CleanEvent:
        self._squads = []
        return {"type": "end", "match_id": self._id, "round": self.round, "winner": winner}

    def end(self, winner: str | None, score: Callable[[str], float]) -> Iterator[CleanEvent]:
        """Yield each human's result, with the team and roles that they had the longest, and then the end."""
        for id_, player in self.players.items():
            if not player.is_ai:
                [((team, roles), _)] = Counter(player.postings).most_common(1)
                yield {
                    "match_id": self._id,
                    "player_id": id_,
                    "name": player.name,
                    "ts": round(self._started + self._ts, 3),
                    "score": score(id_),
                    "roles": roles,
                    "mode": self._mode,
                    "map": self._map,
                    "duration_s": self._ts,
                    "team": team,
                    "kills": player.kills,
                    "deaths": player.deaths,
                } | ({"won": team == winner} if winner else {})
        yield {"type": "end", "match_id": self._id, "winner": winner}


@lru_cache(4096)
def plain_id(name: str) -> str:
    """Return a name as it can serve for an id."""
    return "".join(filter(str.isprintable, name)).strip()[:128]
