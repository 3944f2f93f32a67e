"""PRdemo, the recorder for Project Reality: a stream of messages, each a length, a kind and a body, usually in zlib.

A player's name is their id. Their address and key hash are passed over.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cache
from typing import Any

from squadsense_models.errors import UserError
from squadsense_models.importers.recording import CleanEvent, Match, Recording, Sighting, plain_id

SECONDS_A_COUNT = 0.04


class _Kind(IntEnum):
    SERVER = 0x00
    UPDATE = 0x10
    JOIN = 0x11
    LEAVE = 0x12
    NEW_VEHICLE = 0x21
    KILL = 0x50
    TICKETS_1 = 0x52
    TICKETS_2 = 0x53
    ROUND_END = 0xF0
    TICK = 0xF1


_SERVER = re.compile(rb".{8}[^\0]*\0[^\0]*\0.{5}([^\0]*)\0([^\0]*)\0.([^\0]*)\0([^\0]*)\0(.{8})", re.DOTALL)
"""Keeps the map, the mode, the two teams, and the start time with each team's tickets."""
_JOIN = re.compile(rb"(.)([^\0]*)\0[^\0]*\0[^\0]*\0", re.DOTALL)
_CLIMBED = (b"ladder", b"grapplinghook")  # the engine calls these vehicles
_LEADER = 0x80

# An update has the fields whose bits are set, in this order. A seat follows a vehicle, and a kit comes last.
_VEHICLE, _KIT = 0x0004, 0x8000
_BEFORE_SEAT = (0x0001, "b", "team"), (0x0002, "B", "squad"), (_VEHICLE, "h", "vehicle")
_AFTER_SEAT = (
    (0x0008, "x", ""),  # health
    (0x0010, "h", "score"),
    *((bit, "xx", "") for bit in (0x0020, 0x0040, 0x0100, 0x0200)),  # teamwork, kills, deaths and ping
    (0x0800, "?", "alive"),
    (0x1000, "x", ""),  # joining
    (0x2000, "hhh", "x y z"),
    (0x4000, "h", "yaw"),
)
_NEW_PLAYER = {"team": 0, "squad": 0, "vehicle": -1, "score": 0, "alive": False, "x": None, "yaw": 0, "kit": ""}


def recognises(recording: Recording) -> bool:
    """Go by the first message too, since the file may have been renamed."""
    with suppress(zlib.error):
        first = zlib.decompressobj().decompress(recording.head, 1024)
        return first[2:3] == b"\0" and bool(_SERVER.match(first, 3))
    return recording.path.suffix.lower() == ".prdemo"


def read(recording: Recording) -> Iterator[CleanEvent]:
    is_zlib = recording.head[:1] == b"\x78" and int.from_bytes(recording.head[:2], "big") % 31 == 0
    messages = _split_messages(recording.unpack(_inflate(recording) if is_zlib else None))
    kind, body = next(messages, (None, b""))
    if kind != _Kind.SERVER or not (server := _SERVER.match(body)):
        raise UserError("It is not a PRdemo recording, or it is damaged from the start.")
    map_, mode, *teams = (plain_id(text.decode("latin-1")) for text in server.groups()[:4])
    started, *tickets = struct.unpack("<Ihh", server[5])
    teams = teams if len(set(filter(None, teams))) == 2 else ["team 1", "team 2"]
    match, roster, counts = Match(recording, map_, mode.removeprefix("gpm_"), started), _Roster(), 0
    winner, is_whole = None, False
    with suppress(struct.error, LookupError, ValueError):  # what came before the damage is kept
        for kind, body in messages:
            if kind == _Kind.TICK:
                counts += body[0]
                yield from match.ticks(round(counts * SECONDS_A_COUNT, 2), roster.sight(teams))
            elif kind == _Kind.KILL:
                weapon = body[2:].partition(b"\0")[0].decode("latin-1").strip("?") or None
                yield match.combat(
                    "kill", round(counts * SECONDS_A_COUNT, 2), *map(roster.name, body[:2]), weapon=weapon
                )
            elif kind in (_Kind.TICKETS_1, _Kind.TICKETS_2):
                [tickets[kind - _Kind.TICKETS_1]] = struct.unpack_from("<h", body)
            elif kind == _Kind.ROUND_END:
                winner, is_whole = _find_winner(mode, teams, tickets), True
                break
            else:
                roster.apply(kind, body)
    if not is_whole:
        recording.warn_cut_short()
    yield from match.end(winner, lambda name: roster.by_name[name]["score"])


def _inflate(recording: Recording) -> Iterator[bytes]:
    with suppress(zlib.error):
        yield from map(zlib.decompressobj().decompress, recording.chunks())


def _split_messages(content: bytearray) -> Iterator[tuple[int, bytes]]:
    start = 2
    while start < (end := start + int.from_bytes(content[start - 2 : start], "little")) <= len(content):
        yield content[start], bytes(content[start + 1 : end])
        start = end + 2


def _find_winner(mode: str, teams: list[str], tickets: list[int]) -> str | None:
    """The recording names none. Insurgents have no tickets, so only the other team's running out is sure."""
    if "insurgency" in mode:
        return teams[0] if tickets[1] <= 0 else None
    return None if tickets[0] == tickets[1] else teams[tickets[1] > tickets[0]]


class _Roster:
    """Who is on the server, by slot. A slot is used again once its player has left."""

    def __init__(self) -> None:
        self.by_name: dict[str, dict[str, Any]] = {}
        self._by_slot: dict[int, dict[str, Any]] = {}
        self._climbed: set[int] = set()

    def name(self, slot: int) -> str | None:
        return self._by_slot[slot]["name"] if slot in self._by_slot else None

    def apply(self, kind: int, body: bytes) -> None:
        if kind == _Kind.UPDATE:
            self._update(body)
        elif kind == _Kind.JOIN:
            for slot, text in _JOIN.findall(body):
                name = plain_id(text.decode("latin-1")) or f"slot {slot[0]}"
                self._by_slot = {n: player for n, player in self._by_slot.items() if player["name"] != name}
                self._by_slot[slot[0]] = self.by_name[name] = _NEW_PLAYER | {"name": name}
        elif kind == _Kind.LEAVE:
            self._by_slot = {slot: player for slot, player in self._by_slot.items() if slot not in body}
        elif kind == _Kind.NEW_VEHICLE and body[2:].lower().startswith(_CLIMBED):
            self._climbed.add(int.from_bytes(body[:2], "little"))

    def sight(self, teams: list[str]) -> Iterator[Sighting]:
        for player in self._by_slot.values():
            if player["alive"] and player["x"] is not None and player["team"] in (1, 2):
                name, vehicle, squad = player["name"], player["vehicle"], player["squad"] & ~_LEADER
                unit = {"id": name, "name": name, "x": player["x"], "y": player["y"], "z": player["z"]}
                unit["yaw"] = player["yaw"] % 360
                if vehicle >= 0 and vehicle not in self._climbed:
                    unit["vehicle"] = f"vehicle-{vehicle}"
                yield teams[player["team"] - 1], f"Squad {squad}" if squad else None, unit, _roles(player["kit"])

    def _update(self, body: bytes) -> None:
        at = 0
        while at < len(body):
            bits, slot = struct.unpack_from("<HB", body, at)
            player = self._by_slot.get(slot, {})
            (head, head_names), (tail, tail_names) = _layouts(bits)
            player.update(zip(head_names, head.unpack_from(body, at + 3), strict=True))
            at += 3 + head.size
            if bits & _VEHICLE and player["vehicle"] >= 0:
                at = body.index(0, at) + 2  # the seat's name and number
            player.update(zip(tail_names, tail.unpack_from(body, at), strict=True))
            at += tail.size
            if bits & _KIT:
                end = body.index(0, at)
                player["kit"], at = body[at:end].decode("latin-1"), end + 1


@cache
def _layouts(bits: int) -> list[tuple[struct.Struct, list[str]]]:
    """Return the layout and the names of an update's fields before the seat, and after it."""
    parts = ([field for field in part if field[0] & bits] for part in (_BEFORE_SEAT, _AFTER_SEAT))
    return [
        (struct.Struct("<" + "".join(code for _, code, _ in part)), " ".join(names for *_, names in part).split())
        for part in parts
    ]


@cache
def _roles(kit: str) -> tuple[str, ...]:
    """Return the medic of `mec_medic_alt`."""
    return tuple(map(plain_id, kit.split("_")[1:2]))
