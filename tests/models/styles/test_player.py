from dataclasses import replace

import numpy as np
import pytest

from squadsense_models.styles import Player, StateError, StyleConfig, StyleModel
from squadsense_models.styles.player import Keys, Label, sticky_and_hybrid
from tests.models.styles.lobby import result

KEYS = Keys("s", [1, 2], {})


@pytest.mark.parametrize("roles", [1, 32])
def test_a_player_never_takes_more_than_3500_bytes(roles):
    extras = {f"n{n}": 1.0 for n in range(8)} | {f"c{n}": "x" for n in range(8)}
    model = StyleModel(StyleConfig(numeric=tuple(extras)[:8], categorical=tuple(extras)[8:]))
    for n in range(700):
        event = result(match_id=str(n), score=1000 + n % 7 * 900, roles=tuple(map(str, range(roles))), extras=extras)
        model.learn_one(replace(event, name="名" * 256, extras=extras | {"won": 1.0}))
        player = model.players["someone"]
        player.add_to_progression(n + 1)
        assert len(player.to_bytes()) <= 3500
        assert Player.from_bytes(player.to_bytes()) == player
    assert (player.matches, len(player.progression)) == (700, 32)
    assert model.health().results + model._backlog == 700


def test_a_player_whose_rows_do_not_match_their_count_is_refused():
    with pytest.raises(StateError, match="rows do not match"):
        StyleModel(players={"someone": Player(matches=3, rows=3)}).learn_one(result())


def test_a_label_that_is_pulled_to_and_fro_for_thousands_of_matches_changes_under_twenty_times():
    label, changes = Label(1), 0
    for _ in range(3000):
        shares = [0.0, 1.0] if label.key == 1 else [1.0, 0.0]
        label, before = KEYS.follow_clear_lead(label, 100, shares, [True, True]), label
        changes += label.key != before.key
    assert 10 < changes <= 20


def test_nobody_gets_a_label_whose_name_is_untrue_of_them():
    assert KEYS.follow_clear_lead(Label(), 100, [0.1, 0.9], [True, False]).key == 0
    assert KEYS.follow_clear_lead(Label(1), 100, [0.1, 0.9], [True, False]).key == 1


@pytest.mark.parametrize(
    ("draws", "sticky", "hybrid"),
    [
        ([1, 1, 1, 1, 1, 2, 3, 4, 5, 6], True, False),
        ([1, 1, 1, 1, 2, 2, 2, 3, 3, 3], False, False),
        ([1, 2, 1, 2, 1, 2, 1, 2, 3, 4], False, True),
        ([1, 1, 1, 1, 1, 1, 2, 2, 2, 2], False, True),
        ([-1, -1, -1, -1, -1, -1, 0, 0, 0, 0], False, False),
    ],
)
def test_sticky_and_hybrid_are_the_papers_but_never_both(draws, sticky, hybrid):
    assert [flags[0] for flags in sticky_and_hybrid(np.array([draws]))] == [sticky, hybrid]
