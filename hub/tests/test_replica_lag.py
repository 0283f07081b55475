"""The lag that the hub reports in its Lease."""

import pytest

from muster_hub.propagation.lag import ReplicaLag, UnreservedFailures

LAGS = {  # For a hub that started at 0: each time, the longest wait then, and the lag.
    "idle": [(100, 0, 0), (200, 0, 0)],
    "keeping up": [(100, 0.9, 0), (101, 0.9, 0)],
    "it outlasts the work": [(100, 40, 40), (102, 0, 42), (114, 0, 54), (115, 0, 0)],
    "a steady lag moves on": [(100, 5, 5), (110, 5, 15), (120, 5, 15), (130, 5, 15)],
    "work from the start has an unknown age": [(10, 11, 3611), (20, 5, 3621), (30, 5, 15)],
}


@pytest.mark.parametrize("steps", LAGS.values(), ids=list(LAGS))
def test_the_lag(steps):
    lag = ReplicaLag()
    lag.started_at = 0
    assert [(now, wait, lag.observe(wait, now)) for now, wait, _ in steps] == steps


def test_a_failure_counts_from_when_it_was_queued_until_it_is_reserved_or_five_minutes_old():
    failures = UnreservedFailures()
    failures.add("reserved", 0, 500)
    failures.add("refusing", 400, 500)
    assert failures.longest_wait(510) == 510
    failures.discard("reserved")
    failures.add("refusing", 590, 600)
    assert [failures.longest_wait(now) for now in (600, 799, 800, 899, 900)] == [200, 399, 210, 309, 0]


def test_failures_that_never_end_hold_the_wait_at_five_minutes():
    failures = UnreservedFailures()
    for now in range(0, 3600, 100):
        failures.add("refusing", now, now)
        assert failures.longest_wait(now + 99) == min(now + 99, 299)
