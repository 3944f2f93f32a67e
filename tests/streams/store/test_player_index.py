import pytest

from squadsense.store import player_index
from squadsense.store.connection import memory_store
from squadsense.store.player_index import EVERYONE, Listing, count_members, find_players, list_members, update_index
from squadsense.store.transaction import Conflict, Transaction


def index(store, listings):
    transaction = Transaction(store)
    update_index(transaction, listings)
    transaction.commit()
    return store


def store_of(names):
    return index(memory_store("game"), {id_: Listing("s1", None, name) for id_, name in names.items()})


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("p1", ["p1", "p10", "xp1x"]),
        ("*", ["a*b"]),
        ("[X]", ["[x]p"]),
        ("?", []),
        ("s1", []),
        ("STRASSE", ["p10"]),
        ("名", ["a\0b"]),
    ],
)
def test_a_search_takes_its_text_literally_and_in_any_case(text, found):
    store = store_of(dict.fromkeys(["xp1x", "p1", "a*b", "[x]p"]) | {"p10": "Die Straße", "a\0b": "名前"})
    assert find_players(store, text, 5) == (found, True)


def test_in_a_large_game_a_search_finds_how_ids_and_the_words_of_names_begin(monkeypatch):
    monkeypatch.setattr(player_index, "SEARCHED_THROUGH", 10)
    store = store_of({f"p{n:03}": f"[TAG] Silver Fox{n}" for n in range(200)})
    assert find_players(store, "p15", 3) == (["p150", "p151", "p152"], False)
    assert find_players(store, "silver fox199", 3)[0] == find_players(store, "fox199", 3)[0] == ["p199"]


def test_pages_hold_every_member_once_even_if_the_last_of_a_page_leaves():
    store, ids = store_of(dict.fromkeys(["a", "a\0", "b", "é", "\U0001f600"])), []
    while page := list_members(store, "s1", 2, *ids[-1:]):
        ids += page
        index(store, {page[-1]: Listing("s10", "a1", None)})
    assert ids == list_members(store, EVERYONE, 9) == ["a", "a\0", "b", "é", "\U0001f600"]
    assert count_members(store, ["s1", "s10", "a1", "a2"]) == {"s1": 2, "s10": 3, "a1": 3, "a2": 0}


def test_of_two_who_list_a_player_at_once_one_fails_so_no_old_name_is_left():
    store = store_of({"p1": "Old"})
    late = Transaction(store)
    update_index(late, {"p1": None})
    index(store, {"p1": Listing(None, None, "New")})
    with pytest.raises(Conflict):
        late.commit()
    assert (find_players(store, "old", 5)[0], index(store, {"p1": None}).redis.keys()) == ([], [])
