import pytest

from tests.game import squadsense


@pytest.mark.parametrize(("command", "cause"), [("serve", b"Add --redis"), ("demo", b"must not reach")])
def test_an_embedded_process_does_not_use_up_a_live_games_events(closed_address, command, cause):
    done = squadsense(command, env={"SQUADSENSE_KAFKA": closed_address})
    assert done.returncode == 1
    assert cause in done.stderr
