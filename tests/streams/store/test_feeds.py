import asyncio
import secrets

import pytest

from squadsense.settings import load_settings
from squadsense.store.connection import open_store
from squadsense.store.feeds import CONNECTIONS, FIELD, MATCH_TTL_S, START, Feed, FeedReader, Trimmed


class ShortFeed:
    def __init__(self, redis):
        self.store, self.key = open_store(load_settings(redis=redis.url)), secrets.token_hex(4)

    def add(self, *events, id_="*"):
        add = self.store.redis.xadd
        return [add(self.key, {FIELD: event}, id_, maxlen=3, approximate=False).decode() for event in events]

    def read(self, cursor):
        async def read():
            async with self.store.new_async_client() as redis:
                return await FeedReader(redis).read(Feed(self.key, 3), cursor, 10)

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


def with_reader(feed, scenario):
    """Run `scenario(reader)`. Return its result, how many pages it read from Redis, and on how many connections."""

    def counts():
        stats = feed.store.redis.info("all")
        return stats.get("cmdstat_xrange", {"calls": 0})["calls"], stats["total_connections_received"]

    async def run():
        async with feed.store.new_async_client() as redis:
            return await scenario(FeedReader(redis))

    before = counts()
    return asyncio.run(run()), *(now - then for now, then in zip(counts(), before, strict=True))


def test_clients_share_their_reads_and_a_few_connections(feed):
    *_, last = feed.add("a", "b")

    async def scenario(reader):
        joined = await asyncio.gather(*(reader.read(Feed(feed.key, 3), None, 10) for _ in range(300)))
        quiet = asyncio.gather(*(reader.wait(Feed(f"{feed.key}{n}", 3), None, 10, 0.3) for n in range(300)))
        waiting = asyncio.gather(*(reader.wait(Feed(feed.key, 3), last, 10, 30) for _ in range(300)))
        await asyncio.sleep(0.05)
        feed.add("c")
        return {tuple(event for _, event in page) for page in [*joined, *await waiting, *await quiet]}

    pages, reads, connections = with_reader(feed, scenario)
    assert (pages, reads) == ({(b"a", b"b"), (b"c",), ()}, 1)
    assert connections <= CONNECTIONS


def test_waiters_with_other_cursors_or_a_damaged_feed_do_not_mislead_each_other(feed):
    first, second, _ = feed.add("a", "b", "c")
    feed.store.redis.set(f"{feed.key}-damaged", "not a stream")

    async def scenario(reader):
        waits = [reader.wait(Feed(feed.key, 3), cursor, 10, 30) for cursor in (second, first)]
        ahead = reader.wait(Feed(feed.key, 3), f"{10**15}-0", 10, 0.2)
        damaged = reader.wait(Feed(f"{feed.key}-damaged", 3), None, 10, 30)
        return await asyncio.gather(*waits, ahead, damaged, return_exceptions=True)

    *pages, error = with_reader(feed, scenario)[0]
    assert [[event for _, event in page] for page in pages] == [[b"c"], [b"b", b"c"], []]
    assert "WRONGTYPE" in str(error)


def test_a_waiter_whom_a_burst_has_trimmed_past_is_told_so(feed):
    (cursor,) = feed.add("read")

    async def scenario(reader):
        waiting = asyncio.create_task(reader.wait(Feed(feed.key, 200), cursor, 10, 30))
        await asyncio.sleep(0.05)
        burst = feed.store.redis.pipeline()
        for _ in range(300):
            burst.xadd(feed.key, {FIELD: "burst"}, maxlen=200, approximate=False)
        burst.execute()
        return await waiting

    with pytest.raises(Trimmed):
        with_reader(feed, scenario)
