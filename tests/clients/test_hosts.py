"""Each plug-in in its real host, against a real gateway."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from deploy.local import hosts
from deploy.local.hosts import CLIENTS
from tests.clients.conftest import GAMES

PATROLS = {
    "godot 3D": (hosts.godot, {}, "label wedge -1"),
    "godot 2D": (hosts.godot, {"FLAT": "1"}, "label wedge -1"),
    "luanti": (hosts.luanti, {}, "label wedge 1"),
    "colyseus": (hosts.typescript, {}, "label wedge 1"),
}


@pytest.fixture(scope="module")
def patrols(require, gateway, tmp_path_factory):
    """The games run side by side, since they keep real time."""
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(
                hosts.playing(
                    require(host), GAMES / "patrol", tmp_path_factory.mktemp("game"), gateway.url, gateway.key, **env
                )
            )
            for name, (host, env, _) in PATROLS.items()
        }


@pytest.mark.parametrize("name", PATROLS)
def test_a_label_comes_back_a_bot_is_steered_to_its_slot_and_a_kill_gives_a_fight(patrols, name):
    lines = patrols[name]()
    assert lines.index(PATROLS[name][2]) < lines.index("steered") < lines.index("fight")
    assert [line for line in lines if line.startswith("problem")] == []


def test_csharp_plays_a_match_with_a_death_and_a_bad_event(require, gateway, tmp_path):
    with hosts.playing(require(hosts.csharp), GAMES / "check", tmp_path, gateway.url, gateway.key) as finish:
        lines = finish()
    heard = [line.split()[1:] for line in lines if line.startswith("heard")]
    assert {("formation", "wedge"), ("style", "u0")} <= {tuple(words) for _, *words in heard}
    assert {"flushed True", "slots u0,u1,u2,u3"} <= set(lines)
    assert ["Rejected: player_id" in line for line in lines if line.startswith("problem")] == [True]


@pytest.mark.parametrize("defines", [[], ["-define:UNITY_SERVER"]])
def test_the_unity_component_is_only_in_a_server_build_and_has_no_field_for_a_key(require, tmp_path, defines):
    require(hosts.csharp)
    sources = GAMES / "UnityEngine.cs", CLIENTS / "unity" / "SquadsenseSquad.cs", *(CLIENTS / "csharp").glob("*.cs")
    libraries, built = ("-r:System.Net.Http", "-r:System.Runtime.Serialization"), tmp_path / "game.dll"
    subprocess.run(["mcs", "-target:library", f"-out:{built}", *defines, *libraries, *sources], check=True)
    assert (b"SquadsenseSquad" in built.read_bytes(), b"apiKey" in built.read_bytes()) == (bool(defines), False)
    assert ("SQUADSENSE_KEY".encode("utf-16-le") in built.read_bytes()) == bool(defines)


def test_the_godot_4_form_passes_gdtoolkit_and_has_what_the_godot_3_form_has():
    addon = CLIENTS / "godot" / "addons" / "squadsense"
    subprocess.run([Path(sys.executable).with_name("gdlint"), addon], check=True)

    def declared(path):
        lines = [line.removeprefix("@") for line in path.read_text().splitlines()]
        return [line.replace(":=", "=") for line in lines if line.startswith(("func ", "export "))]

    assert declared(addon / "host.gd") == declared(CLIENTS / "godot" / "godot3" / "host.gd") != []


def test_the_typescript_types_are_those_of_the_gateways_schemas(require, gateway):
    require(hosts.typescript)
    package = CLIENTS / "typescript"
    made = subprocess.run(["node", package / "scripts" / "types.mjs", gateway.url], capture_output=True, check=True)
    assert made.stdout == (package / "src" / "schema.ts").read_bytes(), "run `npm run types` beside `squadsense serve`"
