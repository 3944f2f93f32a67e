import csv
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from squadsense_models.styles import StyleModel
from squadsense_models.styles.report import render_page, write_tables
from tests.models.styles.lobby import STYLES, Game, roster

SCRIPT = '</svg><script>$\\x$ "名'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def hostile():
    """Two styles, in a game whose ids and names would do harm if they were taken for code."""
    players = roster({"=cmd()": STYLES["metro"], SCRIPT: STYLES["weak"]})
    model, renamed = StyleModel(), {"metro": SCRIPT, "dam": "@sum(a1)", "mine": "<img src=x>"}
    model.learn_many(replace(event, map=renamed.get(event.map, event.map)) for event in Game().play(players, 80))
    return model


def test_the_page_has_every_figure_needs_no_other_file_and_shows_text_as_text(hostile):
    page = Page(render_page(hostile, [f"{SCRIPT}-3"]))
    assert page.tags.count("svg") == 4 + 2 * 2 + 1
    assert not {"script", "img", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert all(text in page.text for text in (f"{SCRIPT}-3", "<img src=x>", "★", hostile.styles()[0].name))


def test_the_tables_hold_every_player_and_weight_and_no_formula(hostile, tmp_path):
    files = write_tables(hostile, tmp_path / "new")
    players, centres = (list(csv.DictReader(path.read_text("utf-8").splitlines())) for path in files)

    first = next(row for row in players if row["player_id"] == "'=cmd()-0")
    profile = hostile.profile("=cmd()-0")
    assert (len(players), first["matches"], float(first[profile.style_id])) == (30, "80", profile.probability)
    assert [float(row["weight"]) for row in centres] == [w.weight for style in hostile.styles() for w in style.weights]
    assert "'@sum(a1)" in {row["feature"] for row in centres}
