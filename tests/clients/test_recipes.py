"""The example game, and the recipes in docs/game-servers.md."""

import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from squadsense.client import Client
from tests.game import march, replay
from tests.test_docs import blocks


@pytest.fixture(scope="module")
def recipes():
    names = {}
    for code in blocks("docs/game-servers.md", "python")[1:]:
        exec(code, names)
    return names


def test_the_example_games_director_turns_its_patrol_back_from_an_ambush(gateway):
    script = Path(__file__).parents[2] / "examples" / "game_loop.py"
    command = [sys.executable, script, gateway.url, "--key", gateway.key, "--speed", "8"]
    story = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert story.index("is column") < story.index("is line") < story.index("the patrol turns back")


def test_the_bonus_is_given_each_time_that_the_formation_is_held(recipes, tmp_path):
    (tmp_path / "bonus.toml").write_text("\n".join(blocks("docs/game-servers.md", "toml")))
    ticks = march("wedge", 0, 10) + march("cluster", 10, 15) + march("wedge", 15, 25) + march("cluster", 25, 30)
    bonuses, held = set(), []
    for event in replay(ticks, "--config", tmp_path / "bonus.toml"):
        recipes["apply_bonus"](event, bonuses)
        held += [bool(bonuses)] * (event.get("rule") == "bonus")
    assert held == [True, False, True, False]


def test_a_squad_that_walks_briefly_and_then_stands_idle_gets_no_bonus(tmp_path):
    (tmp_path / "bonus.toml").write_text("\n".join(blocks("docs/game-servers.md", "toml")))
    walk = march("wedge", 0, 3)
    events = replay(
        walk + [walk[-1] | {"ts": 3 + step / 10} for step in range(300)], "--config", tmp_path / "bonus.toml"
    )
    assert [event.get("label") or event["rule"] for event in events if event.get("rule") != "formation_held"][
        -1
    ] == "wedge"


def test_scattered_bots_that_are_steered_form_a_wedge(recipes, gateway):
    chance = random.Random(0)
    bots = {f"bot{n}": [chance.uniform(-20, 20), chance.uniform(-20, 20)] for n in range(5)}
    with Client(gateway.url, key=gateway.key) as client:
        for step in range(60):
            units = [{"id": id_, "x": x, "z": z} for id_, (x, z) in bots.items()]
            client.send({"match_id": "bots", "squad_id": "alpha", "ts": step / 2, "order": "wedge", "units": units})
            client.flush()
            time.sleep(0.15)  # so the live view is over a second old in the game's time
            squads = client.squads("bots")
            velocities = recipes["steer"](squads[0], (0, 2)) if squads else dict.fromkeys(bots, (0, 2))
            bots = {id_: [at + v / 2 for at, v in zip(bots[id_], velocities[id_], strict=True)] for id_ in bots}
    assert (squads[0]["label"], squads[0]["fit"] > 0.8) == ("wedge", True)
