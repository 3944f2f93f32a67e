import pytest
from redis import OutOfMemoryError, ResponseError

from deploy.local.services import Redis, free_port
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense.store.connection import open_store
from squadsense.store.transaction import Conflict, Transaction


@pytest.fixture
def server(tmp_path, program):
    program("redis-server")
    server = Redis(tmp_path, free_port())
    server.start()
    server.wait()
    yield server
    server.stop(grace_s=0)


@pytest.fixture
def store(server):
    return open_store(load_settings(redis=server.url))


def test_a_failed_guard_changes_nothing(store):
    store.redis.set("owner", "them")
    write = Transaction(store)
    write.add("SET", "state", "ours")
    write.only_if("absent", b"")
    write.only_if("owner", b"us")
    with pytest.raises(Conflict, match="owner"):
        write.commit()
    assert store.redis.get("state") is None


def test_a_full_redis_refuses_the_whole_write(store):
    store.redis.set("old", "kept")
    store.redis.config_set("maxmemory", 1)
    write = Transaction(store)
    write.add("DEL", "old")
    write.add("SET", "new", "refused")
    with pytest.raises(OutOfMemoryError):
        write.commit()
    assert store.redis.mget("old", "new") == [b"kept", None]


def test_a_command_may_have_more_arguments_than_lua_can_unpack(store):
    write = Transaction(store)
    write.add_each("HSET", "big", [part for n in range(10_001) for part in (f"field{n}", n)])
    write.commit()
    assert (store.redis.hlen("big"), store.redis.hget("big", "field10000")) == (10_001, b"10000")


def test_state_of_a_newer_format_is_refused(store, server):
    store.redis.set(store.keys.format, 3)
    with pytest.raises(UserError, match=r"format 3.*Upgrade"):
        open_store(load_settings(redis=server.url))


def test_a_key_of_the_wrong_type_is_set_aside_and_named_and_the_whole_write_is_made(store, caplog):
    store.redis.set("feed", "not a stream")
    write = Transaction(store)
    write.add("XADD", "before", "*", "event", 1)
    write.add("XADD", "feed", "*", "event", 2)
    write.add("SET", "after", 3)
    write.commit()

    assert (store.redis.xlen("before"), store.redis.xlen("feed"), store.redis.get("after")) == (1, 1, b"3")
    assert store.redis.get(store.keys.set_aside("feed")) == b"not a stream"
    assert [record.key for record in caplog.records] == ["feed"]


def test_a_key_of_the_wrong_type_is_named_when_it_is_read(store):
    store.redis.set("owners", "not a hash")
    write = Transaction(store)
    write.only_if("owners", b"", "3")
    with pytest.raises(ResponseError, match="owners"):
        write.commit()
    with pytest.raises(ResponseError, match="owners holds the wrong type"):
        store.redis.hgetall("owners")


def test_the_script_is_sent_whole_only_when_redis_lacks_it_and_an_expiry_is_set_once(store):
    for _ in range(3):
        transaction = Transaction(store)
        for event in "abcd":
            transaction.add("XADD", "feed", "*", "event", event)
            transaction.add_once("EXPIRE", "feed", 60)
        transaction.commit()
    calls = {name.removeprefix("cmdstat_"): stat["calls"] for name, stat in store.redis.info("commandstats").items()}
    assert (calls["eval"], calls["xadd"], calls["expire"], store.redis.ttl("feed") > 0) == (1, 12, 3, True)
    assert not store.redis.exists(store.keys.absent)
