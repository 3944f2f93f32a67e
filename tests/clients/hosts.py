"""Runs the small games in `games/`, each in its own real host, on loopback. They stop by themselves."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from deploy.local.services import free_port

CLIENTS, GAMES = Path(__file__).parents[2] / "clients", Path(__file__).with_name("games")
LONGEST_S = 120
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/games"])

MINETEST_CONF = """
bind_address = 127.0.0.1
port = {port}
ipv6_server = false
server_announce = false
secure.http_mods = squadsense
mg_name = singlenode
max_forceloaded_blocks = 1000
"""


def python(game, folder):
    return [sys.executable, GAMES / f"{game}.py"]


def csharp(game, folder):
    libraries = "-r:System.Net.Http", "-r:System.Runtime.Serialization"
    sources = GAMES / f"{game.title()}.cs", *(CLIENTS / "csharp").glob("*.cs")
    subprocess.run(["mcs", "-warnaserror", *libraries, f"-out:{folder / 'game.exe'}", *sources], check=True)
    return ["mono", folder / "game.exe"]


def typescript(game, folder):
    """The script gets the package as a user's would, and Colyseus from the package's own tools."""
    (modules := folder / "node_modules").mkdir()
    (modules / "squadsense").symlink_to(CLIENTS / "typescript")
    (modules / "@colyseus").symlink_to(CLIENTS / "typescript" / "node_modules" / "@colyseus")
    return ["node", shutil.copy(GAMES / f"{game}.mjs", folder)]


def godot(game, folder):
    shutil.copytree(CLIENTS / "godot" / "addons", folder / "addons")
    shutil.copy(CLIENTS / "godot" / "godot3" / "host.gd", folder / "addons" / "squadsense")
    shutil.copy(GAMES / f"{game}.gd", folder / "game.gd")
    (folder / "project.godot").write_text("[debug]\nsettings/fps/force_fps=60\n")
    return ["godot3-server", "--path", folder, "--script", "game.gd"]


def luanti(game, folder):
    mods = folder / "world" / "game" / "mods"
    shutil.copytree(CLIENTS / "luanti", mods / "squadsense")
    (mods / "game").mkdir()
    (mods / "game" / "mod.conf").write_text("name = game\ndepends = squadsense\n")
    shutil.copy(GAMES / f"{game}.lua", mods / "game" / "init.lua")
    (mods.parent / "game.conf").write_text("title = Test\n")
    (folder / "world" / "world.mt").write_text("gameid = test\nbackend = dummy\n")
    (folder / "minetest.conf").write_text(MINETEST_CONF.format(port=free_port()))
    server = shutil.which("minetestserver", path=SEARCH_PATH)
    return [server, "--world", folder / "world", "--config", folder / "minetest.conf", "--logfile", ""]


PROGRAMS = {
    python: [],
    csharp: ["mcs", "mono"],
    typescript: ["node"],
    godot: ["godot3-server"],
    luanti: ["minetestserver"],
}


@contextmanager
def playing(host, game, folder, url, key, **environment):
    """Starts a game. Yields a function that waits for its end, and returns the lines that it printed."""
    folder.mkdir(exist_ok=True)
    environment |= {"SQUADSENSE_URL": url, "SQUADSENSE_KEY": key, "HOME": str(folder)}
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(host(game, folder), stdout=output, stderr=output, env=os.environ | environment)

    def finish():
        try:
            process.wait(LONGEST_S)
        finally:
            print(text := (folder / "output").read_text())
        assert process.returncode == 0
        assert "SCRIPT ERROR" not in text
        return text.splitlines()

    try:
        yield finish
    finally:
        process.kill()
        process.wait()
