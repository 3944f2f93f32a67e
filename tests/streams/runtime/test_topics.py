from kafka.partitioner import murmur2

from squadsense.events import Reader, encode
from squadsense.runtime.topics import Topics, partition_of
from tests.game import battles, season

TOPICS = Topics.under("game")


def test_a_matchs_ticks_share_a_record_and_each_result_has_its_own():
    results = season(20)
    messages = TOPICS.pack([*battles(matches=2, seconds=1), *results])
    assert [(message.topic, message.key.decode()) for message in messages] == [
        *(("game.matches", result.player_id) for result in results),
        ("game.ticks", "battle-0"),
        ("game.ticks", "battle-1"),
    ]


def test_many_ticks_are_cut_into_records_that_kafka_takes_and_keep_their_order():
    ticks = battles(matches=1, seconds=200)
    values = [message.value for message in TOPICS.pack(ticks)]
    assert sum(map(len, values)) > 1_000_000 > max(map(len, values))
    assert [encode(tick) for value in values for tick in Reader().read(value)] == list(map(encode, ticks))


def test_keys_are_placed_as_kafkas_own_clients_place_them():
    keys = ["p7", "76561198000000001", "Ærø", "a longer key than the others"]
    assert [partition_of(key, 12) for key in keys] == [(murmur2(key.encode()) & 0x7FFFFFFF) % 12 for key in keys]
