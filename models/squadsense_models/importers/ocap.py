"""OCAP, the recorder for Arma: one JSON object, with each entity's samples and a list of events.

It has no lasting ids, so a person's name is their id. A soldier is under that id while the person controls it, and
under an id of its own while the AI does.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec
from pydantic_core import from_json

from squadsense_models.errors import UserError
from squadsense_models.importers.recording import CleanEvent, Match, Recording, Sighting, plain_id

POINTS_FOR_A_KILL = 600
"""Arma records no score. A second alive earns one point."""

_SIDES = {"WEST", "EAST", "GUER", "INDEPENDENT"}
"""Those that fight. Civilians and game masters are nobody's enemy."""
_SIGNATURE = re.compile(rb'\W*\{(\s*"(Editor)?Markers"\s*:\s*\[|.*"(captureDelay|startFrameNum)"\s*:)', re.DOTALL)
_AROUND_A_ROLE = re.compile(r"^\s*(\d+\s*[.:)]|\w{1,2}:)|[@\[(|].*")  # as in "3. Medic [2]" and "A: Medic@Alpha"
_COMMANDER_WON = re.compile(r"Победа КС: (.+?)\. Поражение")  # noqa: RUF001 (all that the SolidGames fork says)


class _Sample(msgspec.Struct, array_like=True, gc=False):
    """A soldier in one frame. Older versions end it after `in_vehicle`, `is_player` or `role`."""

    position: list[float]
    bearing: float
    alive: int | bool  # 2 is unconscious
    in_vehicle: int | bool = 0
    name: str | None = None
    is_player: int | bool | None = None
    role: str | None = None
    group: str | None = None
    side: str = ""


class _Entity(msgspec.Struct, rename="camel"):
    id: int = -1
    type: str = ""
    name: str = ""
    group: str = ""
    side: str = ""
    is_player: int | bool = 0
    role: str = ""
    description: str = ""
    start_frame_num: int = 0
    positions: list[msgspec.Raw] | None = None  # decoded one at a time, which takes a tenth of the memory
    frames_fired: list[list[Any]] | None = None


class _Mission(msgspec.Struct, rename="camel"):
    world_name: str | None = None
    capture_delay: float = 1.0
    entities: list[_Entity | None] = []
    events: list[list[Any]] = []
    times: list[dict[str, Any]] | None = None


_decode_sample = msgspec.json.Decoder(_Sample, strict=False).decode


def recognises(recording: Recording) -> bool:
    return bool(_SIGNATURE.match(recording.head))


def read(recording: Recording) -> Iterator[CleanEvent]:
    mission = _decode_mission(recording)
    entities = list(filter(None, mission.entities))
    soldiers = [each for each in entities if each.type == "unit"]
    match = Match(recording, mission.world_name, started=_start_time(mission))
    boardings, combat = _boardings_by_frame(entities), _combat_by_frame(soldiers, mission.events)
    frames: dict[int, list[_Entity]] = defaultdict(list)
    for soldier in soldiers:
        for frame, _ in enumerate(soldier.positions or (), soldier.start_frame_num):
            frames[frame].append(soldier)

    ids: dict[int, str] = {}
    vehicles: dict[int, str] = {}
    for frame in sorted(frames.keys() | combat.keys() | boardings.keys()):
        vehicles |= boardings[frame]
        if frame in frames:
            yield from match.ticks(round(frame * mission.capture_delay, 3), _sight(frames[frame], frame, ids, vehicles))
        ts = round((frame + 0.5) * mission.capture_delay, 3)  # it happened before the next frame
        for kind, attacker, victim, fields in combat[frame]:
            if (attacker if kind == "shot" else victim) in ids:
                yield match.combat(kind, ts, ids.get(attacker), ids.get(victim), **fields)
    if not match.players:
        raise UserError("It is an OCAP recording, but has no living soldier on any side that can be read.")
    scores = {id_: round(sum(p.postings.values())) + POINTS_FOR_A_KILL * p.kills for id_, p in match.players.items()}
    yield from match.end(_find_winner(mission.events, match), scores.__getitem__)


def _decode_mission(recording: Recording) -> _Mission:
    text = recording.unpack().decode("utf-8-sig", "replace").encode()
    try:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(text, type=_Mission, strict=False)
        text = msgspec.json.encode(from_json(text, allow_partial=True))
        mission = msgspec.json.decode(text, type=_Mission, strict=False)
    except ValueError as error:
        raise UserError(f"It is not an OCAP recording that can be read ({error}).") from None
    recording.warn_cut_short()
    return mission


def _sight(soldiers: list[_Entity], frame: int, ids: dict[int, str], vehicles: dict[int, str]) -> Iterator[Sighting]:
    """Yield the living, and keep in `ids` the id under which each soldier was last alive."""
    people = set()
    for soldier in soldiers:
        try:
            sample = _decode_sample((soldier.positions or [])[frame - soldier.start_frame_num])
            x, north, *height = sample.position
        except ValueError:  # a unit that the engine had no position for
            continue
        side = sample.side if sample.side in _SIDES else soldier.side
        if not sample.alive or side not in _SIDES:
            continue
        name = plain_id(sample.name or soldier.name)
        if (soldier.is_player if sample.is_player is None else sample.is_player) and name and name not in people:
            unit: dict[str, Any] = {"id": name, "name": name}
            people.add(name)
        else:  # it keeps the name of a person who has left, which must not outlive their erasure
            unit = {"id": f"ai-{soldier.id}", "name": None if soldier.is_player else soldier.name, "ai": True}
        ids[soldier.id], unit["x"], unit["z"], unit["yaw"] = unit["id"], x, north, sample.bearing
        if height:
            unit["y"] = height[0]
        if sample.in_vehicle:
            unit["vehicle"] = vehicles.get(soldier.id, True)
        roles = _roles(sample.role or soldier.role or soldier.description)
        yield side, plain_id(sample.group or soldier.group) or None, unit, roles


@lru_cache(4096)
def _roles(description: str) -> tuple[str, ...]:
    return tuple(filter(None, [plain_id(_AROUND_A_ROLE.sub("", description))]))


def _boardings_by_frame(entities: list[_Entity]) -> defaultdict[int, dict[int, str]]:
    """Return the vehicle that each soldier gets into. Newer versions give one sample for a range of frames."""
    boardings: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for vehicle in (each for each in entities if each.type == "vehicle"):
        before: list[Any] = []
        for frame, sample in enumerate(vehicle.positions or (), vehicle.start_frame_num):
            match msgspec.json.decode(sample):
                case [_, _, _, list(crew), *rest] if crew != before:
                    since = rest[0][0] if rest and rest[0] and isinstance(rest[0], list) else frame
                    boardings[since] |= {id_: f"vehicle-{vehicle.id}" for id_ in crew if isinstance(id_, int)}
                    before = crew
    return boardings


def _combat_by_frame(soldiers: list[_Entity], events: list[list[Any]]) -> defaultdict[int, list[tuple[Any, ...]]]:
    """Return each frame's shots, hits and kills: the kind, the attacker's and victim's numbers, and other fields."""
    combat: defaultdict[int, list[tuple[Any, ...]]] = defaultdict(list)
    for soldier in soldiers:
        for shot in soldier.frames_fired or ():
            match shot:
                case [int(frame), [x, north, *_], *_]:
                    combat[frame].append(("shot", soldier.id, None, {"impact": (x, north)}))
    for event in events:
        match event:
            case [int(frame), "hit" | "killed" as kind, int(victim), [int() | str() | None as attacker, *weapon], *_]:
                fields = {"weapon": weapon[0]} if weapon else {}
                combat[frame].append(("hit" if kind == "hit" else "kill", attacker, victim, fields))
    return combat


def _find_winner(events: list[list[Any]], match: Match) -> str | None:
    for event in reversed(events):
        match event:
            case [_, "endMission", [str(side), *_], *_] | [_, "endMission", str(side), _] if side in _SIDES:
                return side
            case [_, "mission_message", str(message)] if won := _COMMANDER_WON.search(message):
                commander = match.players.get(plain_id(won[1]))
                return commander.team if commander else None
    return None


def _start_time(mission: _Mission) -> float:
    with suppress(LookupError, TypeError, ValueError):
        return datetime.fromisoformat((mission.times or [])[0]["systemTimeUTC"]).replace(tzinfo=UTC).timestamp()
    return 0.0
