"""Check that the docs agree with the code."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from squadsense.cli import app
from squadsense.settings import Limits, Settings, load_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "clients" / "README.md"]
PAGES += sorted(ROOT.glob("clients/*/README.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_flags_that_are_shown_exist(page):
    for line in re.findall(r"(?:^|`|bin/)squadsense ([a-z][^`#|\n]*)", "\n".join(blocks(page, "sh")), re.MULTILINE):
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command = command.load()
        known = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}, line


def test_every_setting_is_explained():
    text = (ROOT / "docs/settings.md").read_text() + (ROOT / "docs/input.md").read_text()
    assert [name for name in (*Settings.model_fields, *vars(Limits())) if not re.search(rf"[`\[.]{name}\b", text)] == []


@pytest.mark.parametrize("page", ["docs/settings.md", "docs/alerts.md"])
def test_the_example_settings_load(page, tmp_path):
    (tmp_path / "example.toml").write_text("\n".join(blocks(page, "toml")))
    assert load_settings(tmp_path / "example.toml") != load_settings()


def test_the_notebook_example_runs():
    (code,) = blocks("docs/python.md", "python")
    names, label = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.splitlines()
    assert names != b"[]"
    assert label in b"wedge line column arrow cluster none".split()


def test_the_first_label_comes_as_the_guide_says(embedded, program):
    url = embedded("serve").url
    _, first_label, match_end, _, token = blocks("docs/game-servers.md", "sh")
    client, *_ = blocks("docs/game-servers.md", "python")

    def said_by(*command, script):
        script = script.replace("http://127.0.0.1:8080", url)
        return subprocess.run([*command, "-c", script], capture_output=True, text=True, check=True).stdout

    program("curl")
    assert re.findall('"label":"(.*?)"', said_by("sh", script=first_label)) == ["none", "wedge"]
    assert '"accepted":1' in said_by("sh", script=match_end)
    assert '"token":"sst.' in said_by("sh", script=token)
    assert "formation" in said_by(sys.executable, script=client)
