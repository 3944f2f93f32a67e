from squadsense.cli.recordings import pace_events
from squadsense.events import Reader
from tests.game import as_lines, march, result


def dues(events, speed=1):
    return [(round(due, 3), len(batch)) for due, batch in pace_events(Reader().read(as_lines(events)), speed)]


def test_ticks_keep_their_pace_and_results_go_with_them():
    events = [*march("line", 5, 5.2), result(ts=1.6e9), *march("line", 6, 6.1)]
    assert dues(events, speed=2) == [(0, 1), (0.05, 2), (0.5, 1)]


def test_each_match_has_its_own_clock_and_a_jump_is_not_waited_for():
    events = [*march("line", 0, 0.2), *march("line", 900, 900.2, match_id="m2"), *march("line", 500, 500.1)]
    assert dues(events) == [(0, 1), (0.1, 2), (0.2, 2)]
