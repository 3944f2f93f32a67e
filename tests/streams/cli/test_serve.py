import pytest

from tests.game import squadsense


@pytest.mark.parametrize(("command", "cause"), [("serve", b"Add --redis"), ("demo", b"must not reach")])
def test_an_embedded_process_does_not_use_up_a_live_games_events(closed_address, command, cause):
    done = squadsense(command, env={"SQUADSENSE_KAFKA": closed_address})
    assert done.returncode == 1
    assert cause in done.stderr


def test_a_kafka_that_is_away_is_reported_with_its_fix(closed_address, redis):
    done = squadsense("serve", "--port", 0, "--kafka", closed_address, "--redis", redis.url, "--prefix", "away")
    assert done.returncode == 1
    assert b"--kafka HOST:PORT" in done.stderr
    assert b"Traceback" not in done.stderr
