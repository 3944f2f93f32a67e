"""Recordings in the games' own formats become clean events."""

import gzip
import json
import struct
import sys
import zlib
from itertools import chain
from types import SimpleNamespace

import polars as pl
import pytest

from squadsense_models import importers
from squadsense_models.errors import UserError
from squadsense_models.events.files import File
from squadsense_models.importers.recording import Recording
from tests.recordings import (
    ADDRESS,
    KEY_HASH,
    PR_END,
    PR_TICK,
    ocap,
    pr_join,
    pr_move,
    pr_spawn,
    prdemo,
    save_ocap,
)


def import_file(path, most_bytes, warn):
    file = File(path)
    return importers.import_as_json(Recording(path, next(file.content()), file.content, most_bytes, warn))


def imported(path, most_bytes=2**29):
    warnings = []
    text = b"\n".join(chain.from_iterable(import_file(path, most_bytes, warnings.append)))
    events = [json.loads(line) for line in text.splitlines()]
    return SimpleNamespace(
        text=text.decode(),
        warnings=warnings,
        ticks=[event for event in events if "units" in event],
        combat=[(e["kind"], e["ts"], e["attacker"], e["victim"], e.get("weapon")) for e in events if "kind" in e],
        results={event["player_id"]: event for event in events if "score" in event},
        ends=[(event.get("round"), event["winner"]) for event in events if event.get("type") == "end"],
    )


def ids_at(match, ts):
    return {(t["team"], t["squad_id"]): [unit["id"] for unit in t["units"]] for t in match.ticks if t["ts"] == ts}


@pytest.mark.parametrize("usual", [True, False])
def test_an_ocap_recording_gives_the_whole_match(tmp_path, usual):
    match = imported(save_ocap(tmp_path / "2024_03_09__night.op.json.gz", ocap(usual=usual)))
    assert {tick["match_id"] for tick in match.ticks} == {"2024_03_09__night"}
    assert match.ticks[0]["units"] == [
        {"id": "Ann", "name": "Ann", "x": 100, "z": 300, "y": 2, "yaw": 180},
        {"id": "ai-1", "name": "Miller", "ai": True, "x": 104, "z": 300, "y": 2, "yaw": 180},
    ]
    assert ids_at(match, 18) == {("WEST", "Alpha 1-1"): ["Ann", "ai-1"], ("EAST", "Alpha 1-1"): ["Dee"]}
    assert match.combat == [
        ("shot", 15, "Ann", None, None),
        ("hit", 15, "Ann", "Cat", "M240"),
        ("shot", 17, "Ann", None, None),
        ("kill", 17, "Ann", "Cat", "M240"),
    ]
    ann, cat, _ = match.results.values()
    assert (ann["score"], ann["won"], ann["map"], ann["ts"]) == (622, True, "Altis", 1709942400 + 22)
    assert (cat["score"], cat["won"], cat["deaths"], cat["roles"]) == (16, False, 1, ["MG" if usual else "Gunner"])
    assert (match.ends, match.warnings) == ([(None, "WEST")], [])


def test_a_soldier_is_the_person_who_controls_it_and_the_ai_does_not_keep_their_name(tmp_path):
    mission = ocap()
    _, miller, cat, dee, _ = mission["entities"]
    for sample in cat["positions"][5:]:
        sample[5] = 0
    for sample in miller["positions"][6:]:
        sample[4:6] = "Eve", 1
    del dee["positions"][4:]
    match = imported(save_ocap(tmp_path / "m.json.gz", mission))
    assert ids_at(match, 12) == {("WEST", "Alpha 1-1"): ["Ann", "Eve"], ("EAST", "Alpha 1-1"): ["ai-2"]}
    assert [tick["units"][0]["name"] for tick in match.ticks if tick["ts"] == 10 and tick["team"] == "EAST"] == [None]
    assert match.combat[-1] == ("kill", 17, "Ann", "ai-2", "M240")
    assert (ids_at(match, 18)["EAST", "Alpha 1-1"], len(ids_at(match, 20))) == ([], 1)


def test_ocap_vehicles_regroupings_and_deaths_with_no_killer(tmp_path):
    mission = ocap()
    dee = mission["entities"][3]
    dee["startFrameNum"] = 2
    for sample in dee["positions"][3:]:
        sample[3] = 1
        sample += ["Bravo", "EAST"]
    ranges = [[[0, 0, 0], 0, 1, [], [0, 4]], [[0, 0, 0], 0, 1, [3], [5, 10**12]]]
    mission["entities"].append({"id": 9, "type": "vehicle", "startFrameNum": 0, "positions": ranges})
    mission["events"] = [[3, "killed", 9, [0, "AT4"], 5], [4, "killed", 1, ["null"], -1], [5, "killed", 0, [0, ""], 0]]
    match = imported(save_ocap(tmp_path / "m.json.gz", mission))
    seen = [(t["ts"], t["squad_id"], u.get("vehicle")) for t in match.ticks for u in t["units"] if u["id"] == "Dee"]
    assert (seen[0], seen[2], seen[3]) == ((4, "Alpha 1-1", None), (8, "Alpha 1-1", None), (10, "Bravo", "vehicle-9"))
    assert [blow[2:4] for blow in match.combat if blow[0] == "kill"] == [(None, "ai-1"), (None, "Ann")]
    assert (match.ends, "won" in match.results["Ann"]) == ([(None, None)], False)


def test_ocap_with_unused_numbers_flags_and_a_soldier_who_joins_a_side_later(tmp_path):
    mission = ocap()
    _, _, cat, dee, _ = mission["entities"]
    mission["entities"].append({"id": 0, "name": "", "side": "", "type": "", "positions": None, "framesFired": None})
    cat["isPlayer"], dee["side"] = True, "CIV"
    for sample in cat["positions"]:
        sample[2:] = bool(sample[2]), False, None, True
    for sample in dee["positions"][3:]:
        sample += ["Alpha 1-1", "EAST"]
    match = imported(save_ocap(tmp_path / "m.json.gz", mission))
    assert [ids_at(match, ts)["EAST", "Alpha 1-1"] for ts in (4, 6)] == [["Cat"], ["Cat", "Dee"]]
    assert (match.combat[-1], match.warnings) == (("kill", 17, "Ann", "Cat", "M240"), [])


def test_ocap_whose_samples_cannot_be_read_says_so(tmp_path):
    mission = ocap()
    for entity in mission["entities"]:
        entity["positions"] = [{"at": sample[0]} for sample in entity["positions"]]
    with pytest.raises(UserError, match="no living soldier"):
        imported(save_ocap(tmp_path / "m.json.gz", mission))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_ocap_recording_that_is_cut_anywhere_gives_what_it_has(tmp_path, pack):
    text, path = json.dumps(ocap(400)).encode(), tmp_path / "m.json"
    for cut in range(text.index(b"Cat"), text.index(b"Cat") + 400, 37):
        path.write_bytes(pack(text[:cut]))
        match = imported(path)
        assert sum("Ann" in [unit["id"] for unit in tick["units"]] for tick in match.ticks) == 400
        assert ["cut short" in warning for warning in match.warnings] == [True]


@pytest.mark.parametrize(
    "content", [gzip.compress(b'{"captureDelay": 1' + b" " * 10**6), prdemo([(0x51, bytes(60_000))] * 20)]
)
def test_a_recording_that_unpacks_too_far_is_refused(tmp_path, content):
    (path := tmp_path / "m").write_bytes(content)
    with pytest.raises(UserError, match=r"over 500,000 bytes.*limits.recording_bytes"):
        imported(path, most_bytes=500_000)


@pytest.mark.parametrize("text", [b'{"match_id": "m", "worldName": "Altis", "score": 1}', b"x,y\n1,2", b"x\x9c", b""])
def test_other_files_are_left_to_the_reader(tmp_path, text):
    (path := tmp_path / "m.json").write_bytes(text)
    assert import_file(path, 1000, print) is None


def test_another_package_adds_an_importer_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "chess_importer.py").write_text(
        "def recognises(recording): return recording.head.startswith(b'[Event')\n"
        "def read(recording): yield {'type': 'end', 'match_id': recording.match_id, 'winner': 'white'}\n"
    )
    (info := tmp_path / "chess-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: chess\n")
    (info / "entry_points.txt").write_text("[squadsense.importers]\nchess = chess_importer\n")
    (tmp_path / "game.pgn").write_text('[Event "Final"]')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(importers, "_all_importers", importers._all_importers.__wrapped__)
    assert imported(tmp_path / "game.pgn").ends == [(None, "white")]


PR_MATCH = [
    (0x21, struct.pack("<h", 4) + b"ladder_10m\0\0\0"),
    *(pr_join(slot, name) for slot, name in enumerate([" Ann", "=TAG= Bob", "Cat", "Idle"])),
    pr_spawn(0, 1, 0x81, 10, 20, score=350),
    pr_spawn(1, 1, 1, 12, 20, vehicle=4),
    pr_spawn(2, 2, 0, 90, -20, vehicle=7, kit="us_tanker"),
    PR_TICK,
    pr_move(0, 11, 25),
    (0x50, b"\x00\x02M16\0"),
    (0x50, b"\x01\x01?\0"),
    (0x12, b"\x01"),
    pr_join(1, "Dee"),
    pr_spawn(1, 2, 3, 0, 0),
    (0x53, struct.pack("<h", -2)),
    PR_TICK,
]


def test_a_prdemo_gives_the_whole_match_without_addresses_or_key_hashes(tmp_path):
    (path := tmp_path / "tracker_1.PRdemo").write_bytes(prdemo([*PR_MATCH, PR_END]))
    match = imported(path)
    assert ids_at(match, 1) == {("MEC", "Squad 1"): ["Ann", "=TAG= Bob"], ("US", None): ["Cat"]}
    assert ids_at(match, 2) == {("MEC", "Squad 1"): ["Ann"], ("US", None): ["Cat"], ("US", "Squad 3"): ["Dee"]}
    assert [unit.get("vehicle") for tick in match.ticks[:2] for unit in tick["units"]] == [None, None, "vehicle-7"]
    assert match.ticks[2]["units"] == [{"id": "Ann", "x": 11, "y": 7, "z": 25, "yaw": 270}]
    assert match.combat == [("kill", 1, "Ann", "Cat", "M16"), ("kill", 1, None, "=TAG= Bob", None)]
    ann = match.results["Ann"]
    assert [ann[field] for field in ("score", "roles", "map", "mode", "kills")] == [350, ["medic"], "muttrah", "cq", 1]
    assert (match.ends, match.warnings, ann["ts"]) == ([(None, "MEC")], [], 1_600_000_002)
    assert ADDRESS not in match.text
    assert KEY_HASH not in match.text


@pytest.mark.parametrize(
    ("name", "save"), [("m.PRdemo", zlib.decompress), ("m.PRdemo.gz", gzip.compress), ("m", bytes)]
)
def test_a_prdemo_may_be_uncompressed_compressed_again_or_renamed(tmp_path, name, save):
    (usual := tmp_path / "m.usual.PRdemo").write_bytes(prdemo([*PR_MATCH, PR_END]))
    (path := tmp_path / name).write_bytes(save(usual.read_bytes()))
    assert imported(path) == imported(usual)


def test_a_prdemo_that_is_cut_anywhere_gives_what_it_has_and_no_winner(tmp_path):
    whole, path = zlib.decompress(prdemo([*PR_MATCH, PR_END])), tmp_path / "m.PRdemo"
    for cut in range(whole.index(b"M16"), len(whole)):
        path.write_bytes(zlib.compress(whole[:cut])[:-4])
        match = imported(path)
        assert (len(ids_at(match, 1)), match.ends, len(match.warnings)) == (2, [(None, None)], 1)


class SwappingDemo:
    """awpy's tables for a warm-up and three rounds, of which the second is played twice. Sides swap after the first."""

    header, tick_rate = {"map_name": "de_nuke"}, 64.0
    roster = (7, "Ann"), (0, "Rex"), (0, "Zed"), (9, "Cat")
    players = pl.DataFrame([{"steamid": id_, "name": name, "team_clan_name": None} for id_, name in roster])
    rounds = pl.DataFrame(
        {
            "round_num": [1, 2, 2, 3],
            "start_tick": [64, 128, 192, 256],
            "freeze_end_tick": [64, 128, 192, 256],
            "end_tick": [100, 170, 230, 290],
            "official_end_tick": [128, 192, 256, None],
            "winner_side": ["counter-terrorist", "counter-terrorist", "terrorist", "counter-terrorist"],
            "is_knife_round": [False] * 4,
        }
    )
    blow = {"attacker_steamid": 7, "attacker_name": "Ann", "victim_steamid": 0, "victim_name": "Zed", "weapon": "awp"}  # noqa: RUF012
    kills = pl.DataFrame([blow | {"tick": 10}, blow | {"tick": 96}])
    damages = kills.with_columns(attacker_side=1, victim_side=2, health_pre=80, health_post=0)
    shots = pl.DataFrame([{"tick": 96, "steamid": 7, "name": "Ann", "weapon": "weapon_awp"}])

    def __init__(self, path):
        pass

    def snapshots(self, seconds):
        sides = "counter-terrorist", "terrorist"
        place = {"health": 100, "x": 1000.0, "y": -500.0, "z": 100.0, "yaw": 0.0, "primary_weapon": "awp"}
        rows = [
            {"tick": tick, "steamid": id_, "name": name, "side": sides[(n >= 2) ^ (tick >= 128)]} | place
            for tick in range(0, 320, 32)
            for n, (id_, name) in enumerate(self.roster)
        ]
        return pl.DataFrame([*rows, rows[2 * 4] | {"steamid": 1, "name": "Caster", "side": "spectator"}])


@pytest.fixture
def dem(tmp_path):
    (path := tmp_path / "final.dem").write_bytes(b"PBDEMS2\0" + struct.pack("<ii", 16, 16) + bytes(8))
    return path


def test_a_cs2_team_keeps_its_name_when_the_sides_swap(dem, monkeypatch):
    monkeypatch.setattr("awpy.Demo", SwappingDemo)
    match = imported(dem)
    lineup = {("Team A", "Team A"): ["7", "bot-Rex"], ("Team B", "Team B"): ["bot-Zed", "9"]}
    assert [ids_at(match, ts) for ts in (0, 1, 2, 3)] == [{}, lineup, {}, lineup]
    assert match.ticks[0]["units"][0] == {"id": "7", "name": "Ann", "x": 25.4, "y": 2.54, "z": -12.7, "yaw": 90}
    assert match.combat == [
        ("shot", 1.5, "7", None, "awp"),
        *((kind, 1.5, "7", "bot-Zed", "awp") for kind in ("hit", "kill")),
    ]
    assert match.ends == [("1", "Team A"), ("2", "Team A"), ("3", "Team B"), (None, "Team A")]
    assert {id_: (result["score"], result["won"]) for id_, result in match.results.items()} == {
        "7": (80, True),
        "9": (0, False),
    }


def test_a_cut_demo_keeps_the_round_that_was_under_way(dem, monkeypatch):
    monkeypatch.setattr(SwappingDemo, "rounds", SwappingDemo.rounds.head(1))
    monkeypatch.setattr("awpy.Demo", SwappingDemo)
    dem.write_bytes(b"PBDEMS2\0" + bytes(16))
    match = imported(dem)
    assert (match.ticks[-1]["round"], match.ticks[-1]["ts"], len(match.warnings)) == ("2", 4.5, 1)
    assert match.ends == [("1", "Team A"), ("2", None), (None, None)]


def test_a_demo_that_cannot_be_read_names_the_cause(dem, monkeypatch):
    dem.write_bytes(dem.read_bytes()[:16] + b"\xff" * 64)
    with pytest.raises(UserError, match="awpy cannot read"):
        imported(dem)
    monkeypatch.setitem(sys.modules, "awpy", None)
    with pytest.raises(UserError, match=r"pip install '.\[cs2\]'"):
        imported(dem)


def test_a_real_demo_is_read_whole_compressed_or_cut(real_data, tmp_path):
    content = (real_data / "recordings" / "bots.dem").read_bytes()
    (tmp_path / "bots.dem.gz").write_bytes(gzip.compress(content, 1))
    (tmp_path / "cut.dem").write_bytes(content[:700_000])
    whole, cut = imported(real_data / "recordings" / "bots.dem"), imported(tmp_path / "cut.dem")
    assert [blow[0] for blow in whole.combat].count("shot") == 15
    assert imported(tmp_path / "bots.dem.gz").text == whole.text
    assert cut.combat == whole.combat[:13]
    assert "cut short" in cut.warnings[0]
