import csv
import math
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from squadsense_models.styles import StyleModel
from squadsense_models.styles.report import _trace_moves, render_page, write_tables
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
    model.learn_many(
        replace(
            event, map=renamed.get(event.map, event.map), name=f"<img>{event.player_id}", extras={"won": event.ts % 3}
        )
        for event in Game().play(players, 80)
    )
    return model


def test_the_page_has_every_figure_needs_no_other_file_and_shows_text_as_text(hostile):
    page = Page(render_page(hostile, [f"{SCRIPT}-3"]))
    assert page.tags.count("svg") > sum(len(style.weights) for style in hostile.styles())
    assert not {"script", "img", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert all(
        text in page.text
        for text in (f"{SCRIPT}-3", "<img src=x>", "<img>=cmd()-1", "What wins", "▼★", hostile.styles()[0].name)
    )


def test_the_tables_hold_every_player_and_weight_and_no_formula(hostile, tmp_path):
    files = write_tables(hostile, tmp_path / "new")
    players, centres = (list(csv.DictReader(path.read_text("utf-8").splitlines())) for path in files)

    first = next(row for row in players if row["player_id"] == "'=cmd()-0")
    profile = hostile.profile("=cmd()-0")
    assert (len(players), first["matches"], float(first[profile.style_id])) == (30, "80", profile.probability)
    assert [float(row["weight"]) for row in centres] == [w.weight for style in hostile.styles() for w in style.weights]
    assert "'@sum(a1)" in {row["feature"] for row in centres}


def test_with_one_style_and_no_rank_the_page_says_so_and_shows_a_middling_member_and_every_map():
    game, model = Game(noise=0.2), StyleModel()
    levels = {f"p{n}": {"all": game.chance.gauss(0, 0.3)} for n in range(41)}
    model.learn_many(replace(r, rank=None, map=f"map-{n % 89}") for n, r in enumerate(game.play(levels, 40)))
    text = render_page(model)
    assert ("have one style" in text, "igher rank" in text, "on top of the bar" in text) == (True, False, False)
    assert len(set(re.findall(r">map-\d+<", text))) == 89
    typical = levels[re.search(r"A typical member: (p\d+)", text)[1]]["all"]
    assert 0.25 < np.mean([each["all"] < typical for each in levels.values()]) < 0.75


def test_what_moved_is_the_same_in_the_table_and_along_its_path(model, game):
    model.learn_many(game.play(roster(), 60, patch={"recon": math.log(0.6)}))
    comparison = model.compare()
    paths = _trace_moves(model, comparison)
    assert comparison.moves[0].name == "recon"
    assert all(paths[move.kind, move.name][-1] == (1, move.change) for move in comparison.moves)
