import pytest

from squadsense.store import connection, players
from squadsense.store.connection import memory_store


def store_of(player_ids):
    store = memory_store("game")
    store.redis.mset({store.keys.player(id_): "" for id_ in player_ids} | {store.keys.alert_state("p1"): ""})
    return store


@pytest.mark.parametrize(
    ("text", "found"),
    [("p1", ["p1", "p10", "xp1x"]), ("*", ["a*b"]), ("[x]", ["[x]p"]), ("?", []), ("\\", ["a\\b"]), ("game", [])],
)
def test_a_search_takes_its_text_literally(text, found):
    store = store_of(["xp1x", "p10", "p1", "a*b", "[x]p", "a\\b"])
    assert players.find_players(store, text, 5) == (found, True)


def test_a_search_that_gives_up_says_so_and_still_finds_a_whole_id(monkeypatch):
    monkeypatch.setattr(connection, "SCAN_KEYS", 2)
    monkeypatch.setattr(players, "SEARCHED_PAGES", 2)
    store = store_of(f"p{n:03}" for n in range(200))
    assert players.find_players(store, "p150", 5) == (["p150"], False)
    assert len(players.find_players(store, "p", 100)[0]) <= 4
