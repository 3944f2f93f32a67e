"""Small recordings in the games' own formats."""

import gzip
import json
import struct
import zlib


def ocap(frames=12, *, usual=True):
    """Ann and an AI rifleman hold still. Cat and Dee walk north at them, and Ann kills Cat in frame 8."""

    def soldier(id_, name, side, x, z, step, *, human=1, dies=frames):
        samples = [
            [[x, z + step * min(n, dies), 2], 180 * (not step), int(n <= dies), 0, name * (n <= dies), human]
            + (["MG"] if usual else [])
            for n in range(frames)
        ]
        header = {"id": id_, "type": "unit", "name": name, "side": side, "group": "Alpha 1-1", "isPlayer": human}
        role = {"role": "Gunner@Alpha"} if usual else {"description": "2. Gunner [1]"}
        return header | role | {"startFrameNum": 0, "positions": samples, "framesFired": []}

    entities = [
        soldier(0, "Ann", "WEST", 100, 300, 0),
        soldier(1, "Miller", "WEST", 104, 300, 0, human=0),
        soldier(2, "Cat", "EAST", 100, 200, 3, dies=8),
        soldier(3, "Dee", "EAST", 105, 200, 3),
        soldier(4, "Farmer", "CIV", 0, 0, 0, human=0),
    ]
    entities[0]["framesFired"] = [[7, [100.5, 221, 0]], [8, [100, 224, 0]]]
    last = ["endMission", ["WEST", "Held"]] if usual else ["mission_message", "Победа КС: Ann. Поражение КС: Cat"]  # noqa: RUF001
    events = [[0, "connected", "Ann"], [7, "hit", 2, [0, "M240"], 79], [8, "killed", 2, [0, "M240"], 76], [11, *last]]
    return {"worldName": "Altis", "captureDelay": 2, "endFrame": frames, "entities": entities, "events": events}


def save_ocap(path, mission):
    path.write_bytes(gzip.compress(json.dumps(mission, ensure_ascii=False).encode()))
    return path


ADDRESS, KEY_HASH = "203.0.113.9", "5ec2e75ec2e75ec2e75ec2e75ec2e7ff"


def pr_join(slot, name):
    return 0x11, bytes([slot]) + f"{name}\0{KEY_HASH}\0{ADDRESS}\0".encode()


def pr_spawn(slot, team, squad, x, z, *, vehicle=-1, score=0, kit="mec_medic_alt"):
    """An update with every field."""
    seat = b"driver\0\0" if vehicle >= 0 else b""
    rest = struct.pack("<b5h??4h", 100, score, 0, 0, 0, 40, True, False, x, 7, z, -90)
    return 0x10, struct.pack("<HBbBh", 0xFFFF, slot, team, squad, vehicle) + seat + rest + kit.encode() + b"\0"


def pr_move(slot, x, z):
    return 0x10, struct.pack("<HB3h", 0x2000, slot, x, 7, z)


PR_TICK, PR_END = (0xF1, bytes([25])), (0xF0, b"")


def prdemo(messages, mode="gpm_cq"):
    server = struct.pack("<if", 3, 0.3) + f"{ADDRESS}:16567\0Server\0".encode() + struct.pack("<Bhh", 100, 7200, 300)
    server += f"muttrah\0{mode}\0@MEC\0US\0".encode() + struct.pack("<Ihh", 1_600_000_000, 500, 500)
    packed = (struct.pack("<HB", len(body) + 1, kind) + body for kind, body in [(0, server), *messages])
    return zlib.compress(b"".join(packed))
