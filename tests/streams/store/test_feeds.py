import asyncio
import secrets

import pytest

from squadsense.settings import load_settings
from squadsense.store.connection import open_store
from squadsense.store.feeds import FIELD, MATCH_TTL_S, START, Feed, Trimmed


class ShortFeed:
    def __init__(self, redis):
        self.store, self.key = open_store(load_settings(redis=redis.url)), secrets.token_hex(4)

    def add(self, *events, id_="*"):
        add = self.store.redis.xadd
        return [add(self.key, {FIELD: event}, id_, maxlen=3, approximate=False).decode() for event in events]

    def read(self, cursor):
        async def read():
            async with self.store.new_async_client() as redis:
                return await Feed(redis, self.key, 3).read(cursor)

        return [event.decode() for _, event in asyncio.run(read())]


@pytest.fixture
def feed(redis):
    return ShortFeed(redis)


def test_a_cursor_gives_what_came_after_it(feed):
    assert feed.read(None) == feed.read(START) == []
    first, _, last = feed.add("a", "b", "c")
    assert (feed.read(START), feed.read(first), feed.read(last)) == (["a", "b", "c"], ["b", "c"], [])


def test_a_cursor_that_was_trimmed_away_is_told_so(feed):
    first, *_ = feed.add("a", "b", "c", "d", "e")
    assert feed.read(None) == ["c", "d", "e"]
    for cursor in (START, first):
        with pytest.raises(Trimmed):
            feed.read(cursor)


def test_a_cursor_into_a_feed_that_expired_is_told_so(feed):
    with pytest.raises(Trimmed):
        feed.read("1-0")
    feed.add("later", id_=f"{MATCH_TTL_S * 1000 + 5}-0")
    with pytest.raises(Trimmed):
        feed.read("1-0")


def test_an_erased_entry_does_not_spoil_its_cursor(feed):
    first, _ = feed.add("erased", "b")
    feed.store.redis.xdel(feed.key, first)
    assert feed.read(first) == ["b"]
