import secrets
import time

import pytest

from squadsense.settings import load_settings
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


def test_a_pause_whose_lock_has_passed_to_another_neither_renews_nor_releases_it(redis, monkeypatch):
    store = connection.open_store(load_settings(redis=redis.url, prefix=secrets.token_hex(4)))
    lock = store.keys.maintenance("styles")
    with players.styles_paused(store):
        assert store.redis.exists(lock)
    assert not store.redis.exists(lock)

    monkeypatch.setattr(players, "LOCK_TTL_S", 1)
    with players.styles_paused(store):
        store.redis.set(lock, "another's", ex=100)
        time.sleep(0.4)
    assert store.redis.ttl(lock) > 50
