"""A snapshot with players' names and win records, and styles' former names. `python -m` on this file wrote it."""

import sys
from dataclasses import replace
from pathlib import Path

from squadsense_models.styles import StyleModel
from tests.models.styles.lobby import STYLES, Game, roster

SNAPSHOT = Path(__file__).with_name("styles-wins") / "styles.snapshot"
RESULTS = [
    replace(result, name=result.player_id.title(), extras={"won": float(result.score > 8000)})
    for result in Game().play(roster({name: STYLES[name] for name in ("star", "weak")}, 5), 30)
]


def test_names_and_win_records_open_whole():
    model = StyleModel.load(SNAPSHOT)
    assert [profile.name for profile in model.profiles()] == [id_.title() for id_ in model.players]
    wins = sum(each.wins for each in model.win_rates() if each.kind == "mode")
    assert wins == sum(result.extras["won"] for result in RESULTS)
    assert [name for _, _, name in model.catalogue.former_names] == ["All-rounder"]
    assert max(team.win_probability for team in model.balance(["star-0", "weak-0"]).teams) > 0.9


def test_players_who_were_stored_without_wins_begin_a_record():
    model = StyleModel.load(SNAPSHOT.parents[1] / "v2" / "styles.snapshot")
    model.learn_many(replace(result, player_id="p6") for result in RESULTS[:60])
    assert sum(each.results for each in model.win_rates() if each.kind == "mode") == 60
    assert model.profile("p6").matches == 193 + 60


if __name__ == "__main__":
    model = StyleModel()
    model.learn_many(RESULTS)
    model.save(sys.argv[1])
