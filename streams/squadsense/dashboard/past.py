"""Past matches as the gateway serves them. Arrow is loaded when someone first asks."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from fastapi import HTTPException

from squadsense.errors import Unavailable, UserError
from squadsense.settings import Settings
from squadsense_models.formations.card import SHIPPED, Card
from squadsense_models.tactics.labels import LABELS

if TYPE_CHECKING:
    from squadsense.archive.folder import Folder
    from squadsense.archive.reading import PastMatch

Cells = dict[str, Any]

REMEMBERED_S = 10
LONGEST_WINDOW_S, FINEST_S, MOST_FIRE = 120, 0.25, 3000
DOUBTS = 20


class Past:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._recent: Callable[[str, float], PastMatch] = lru_cache(64)(lambda match_id, _: self._match(match_id))

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """Those that a mark may have."""
        formations = Card.read(self._settings.model or SHIPPED).labels
        return {"formation": list(dict.fromkeys([*formations, "none"])), "tactic": list(LABELS)}

    def matches(self, limit: int, search: str, before: datetime | None, after_id: str | None) -> list[Cells]:
        from squadsense.archive.reading import list_matches

        return list_matches(self._folder, limit, search, before, after_id)

    def whole(self, match_id: str) -> Cells:
        from squadsense.archive.tables import COMBAT, FORMATIONS, TACTICS

        match = self._match(match_id)
        combat = match.rows(COMBAT).sort_by("ts")
        kills = combat.filter(combat["kind"].to_numpy() == "kill").to_pylist()
        tactics = [spell | {"evidence": json.loads(spell["evidence"])} for spell in match.spells(TACTICS)]
        spells = {"formations": match.spells(FORMATIONS), "tactics": tactics}
        return match.summary | spells | {"kills": kills, "marks": match.marks()}

    def window(self, match_id: str, round_: int, start: float, end: float) -> Cells:
        """Each unit's track through a short stretch of the match's `round_`th round, and the fire in it."""
        from squadsense.archive.reading import fire_in_round, in_round
        from squadsense.archive.tables import COMBAT, POSITIONS

        match, end = self._recent(match_id, time.time() // REMEMBERED_S), min(end, start + LONGEST_WINDOW_S)
        if round_ >= len(rounds := match.summary["rounds"]):
            raise HTTPException(404, "The match has no such round.")
        rows = in_round(match.rows(POSITIONS, start, end), rounds[round_]["round"]).sort_by("ts")
        tracks: dict[tuple[Any, ...], list[tuple[float, ...]]] = defaultdict(list)
        columns = (rows[name].to_pylist() for name in ("unit_id", "team", "squad_id", "ts", "x", "z"))
        for *unit, ts, x, z in zip(*columns, strict=True):
            track = tracks[tuple(unit)]
            if not track or math.floor(ts / FINEST_S) > math.floor(track[-1][0] / FINEST_S):
                track.append((ts, round(x, 2), round(z, 2)))
        fire = fire_in_round(match.rows(COMBAT, start, end), rounds, round_).to_pylist()
        step = len(fire) // MOST_FIRE + 1
        return {
            "units": [
                {"id": id_, "team": team, "squad_id": squad, "track": t} for (id_, team, squad), t in tracks.items()
            ],
            "fire": [shot for n, shot in enumerate(fire) if n % step == 0 or shot["kind"] == "kill"],
        }

    def doubts(self) -> list[Cells]:
        from squadsense.archive.reading import least_sure

        return least_sure(self._folder, DOUBTS)

    def mark(self, mark: Cells) -> Cells:
        from squadsense.archive.reading import write_mark
        from squadsense.archive.tables import FORMATIONS

        if mark["label"] not in (labels := self.labels[mark["kind"]]):
            raise HTTPException(422, f"label: a {mark['kind']} is one of {', '.join(labels)}")
        if not any(
            all(spell[name] == mark[name] for name in ("round", "team", "squad_id"))
            and spell["start_ts"] <= mark["end_ts"]
            and mark["start_ts"] <= spell["end_ts"]
            for spell in self._match(mark["match_id"]).spells(FORMATIONS)
        ):
            raise HTTPException(422, "The match has no such squad at that time. Check round, team and squad_id.")
        return write_mark(self._folder, mark)

    @cached_property
    def _folder(self) -> "Folder":
        from squadsense.archive.folder import Folder, NotArchived

        if self._settings.archive is None:
            raise HTTPException(404, "This gateway has no archive. Start it with --archive DIR_OR_URL.")
        try:
            return Folder(self._settings.archive)
        except NotArchived as error:
            raise HTTPException(404, str(error)) from error
        except UserError as error:
            raise Unavailable(str(error)) from error

    def _match(self, match_id: str) -> "PastMatch":
        from squadsense.archive.folder import NotArchived
        from squadsense.archive.reading import PastMatch

        try:
            return PastMatch(self._folder, match_id)
        except NotArchived as error:
            raise HTTPException(404, str(error)) from error
