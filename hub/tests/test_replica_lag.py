"""The lag that the hub reports in its Lease."""

import pytest

from muster_hub.propagation.lag import ReplicaLag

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
