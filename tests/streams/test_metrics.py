from squadsense.metrics import STALL_S, HealthState
from squadsense.records import Record


def test_a_worker_is_stalled_only_with_lag_and_no_progress():
    health = HealthState("styles", 0)
    health.observe_lag(0, 1000)
    assert not health.stalled(5000)

    health.observe_lag(7, 1001)
    assert not health.stalled(1000 + STALL_S)
    health.observe_batch([], 1010)
    assert health.stalled(1001 + STALL_S)

    health.observe_batch([Record(0, 0, 1001, b"")], 1040)
    assert not health.stalled(1041)


def test_a_restart_is_asked_for_when_the_archive_cannot_be_written_but_not_when_redis_is_away():
    health, later = HealthState("archive", 0), STALL_S + 2
    health.observe_lag(7, 1)
    assert health.needs_restart(later)
    health.waiting_for = "Redis: Connection refused"
    assert not health.needs_restart(later)
    health.waiting_for = health.cannot_write = "No space left on device"
    health.observe_batch([Record(0, 0, 1, b"")], later)
    assert health.needs_restart(later)


def test_a_report_covers_the_time_since_the_last():
    health = HealthState("styles", 0)
    health.observe_batch([Record(0, n, 0.5, b"") for n in range(10)], 1)
    health.partitions = [2, 0]
    first, second = health.report({}, 2), health.report({}, 3)
    assert (first.records_per_s, first.batch_size, first.latency_p99_s, first.partitions) == (5, 10, 0.5, [0, 2])
    assert (second.records_per_s, second.latency_p99_s) == (0, None)
