"""Run a small game in a real host, with its client, on loopback. Each game stops by itself.

A host is a function that sets a game up in a folder, and returns its command. `game` is a path without its suffix.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deploy.local.services import free_port

Command = list[str | Path]
Host = Callable[[Path, Path], Command]

CLIENTS = Path(__file__).parents[2] / "clients"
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


def python(game: Path, folder: Path) -> Command:
    return [sys.executable, game.with_suffix(".py")]


def csharp(game: Path, folder: Path) -> Command:
    libraries = "-r:System.Net.Http", "-r:System.Runtime.Serialization"
    sources = game.with_name(f"{game.name.title()}.cs"), *(CLIENTS / "csharp").glob("*.cs")
    subprocess.run(["mcs", "-warnaserror", *libraries, f"-out:{folder / 'game.exe'}", *sources], check=True)
    return ["mono", folder / "game.exe"]


def typescript(game: Path, folder: Path) -> Command:
    """The script gets the package as a user's would, and Colyseus from the package's own tools."""
    (modules := folder / "node_modules").mkdir()
    (modules / "squadsense").symlink_to(CLIENTS / "typescript")
    (modules / "@colyseus").symlink_to(CLIENTS / "typescript" / "node_modules" / "@colyseus")
    return ["node", shutil.copy(game.with_suffix(".mjs"), folder)]


def godot(game: Path, folder: Path) -> Command:
    shutil.copytree(CLIENTS / "godot" / "addons", folder / "addons")
    shutil.copy(CLIENTS / "godot" / "godot3" / "host.gd", folder / "addons" / "squadsense")
    shutil.copy(game.with_suffix(".gd"), folder / "game.gd")
    (folder / "project.godot").write_text("[debug]\nsettings/fps/force_fps=60\n")
    return ["godot3-server", "--path", folder, "--script", "game.gd"]


def luanti(game: Path, folder: Path) -> Command:
    mods = folder / "world" / "game" / "mods"
    shutil.copytree(CLIENTS / "luanti", mods / "squadsense")
    (mods / "game").mkdir()
    (mods / "game" / "mod.conf").write_text("name = game\ndepends = squadsense\n")
    shutil.copy(game.with_suffix(".lua"), mods / "game" / "init.lua")
    (mods.parent / "game.conf").write_text("title = Test\n")
    (folder / "world" / "world.mt").write_text("gameid = test\nbackend = dummy\n")
    (folder / "minetest.conf").write_text(MINETEST_CONF.format(port=free_port()))
    server = shutil.which("minetestserver", path=SEARCH_PATH) or "minetestserver"
    return [server, "--world", f"{folder}/world/", "--config", folder / "minetest.conf", "--logfile", ""]


PROGRAMS: dict[Host, list[str]] = {
    python: [],
    csharp: ["mcs", "mono"],
    typescript: ["node"],
    godot: ["godot3-server"],
    luanti: ["minetestserver"],
}


@contextmanager
def playing(host: Host, game: Path, folder: Path, url: str, key: str, **env: str) -> Iterator[Callable[[], list[str]]]:
    """Start a game. Yield a function that waits for its end, and returns the lines that it printed."""
    env |= {"SQUADSENSE_URL": url, "SQUADSENSE_KEY": key, "HOME": str(folder)}
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(host(game, folder), stdout=output, stderr=output, env=os.environ | env)

    def finish() -> list[str]:
        with suppress(subprocess.TimeoutExpired):
            process.wait(LONGEST_S)
        text = (folder / "output").read_text()
        if process.returncode != 0 or "SCRIPT ERROR" in text:
            raise RuntimeError(f"The game failed, with status {process.returncode}:\n{text}")
        return text.splitlines()

    try:
        yield finish
    finally:
        process.kill()
        process.wait()
