"""How far the hub is behind with its replicas. Its Lease says so, and agents add it to the prune delay."""

import math
from typing import NamedTuple

_LEAST_SECONDS = 1  # A hub that is busy, and keeps up, has no lag.
_HOLD_SECONDS = 15  # For the agents' watches to bring what has just been written.
_UNKNOWN_AGE_SECONDS = 3600
_UNRESERVED_SECONDS = 300  # Or one namespace that refuses its reservations would stop all pruning for good.


class ReplicaLag:
    """The age of the oldest work that was waiting lately. Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self.started_at = math.inf
        """When the hub began to write. Work from before that may have waited for an earlier hub too."""
        self._seen: list[tuple[float, float]] = []
        """Each recent time at which work was waiting, and since when it had been."""

    def observe(self, longest_wait: float, now: float) -> float:
        """Takes in the present longest wait, and returns the lag in seconds."""
        self._seen = [(seen_at, since) for seen_at, since in self._seen if now < seen_at + _HOLD_SECONDS]
        if longest_wait >= _LEAST_SECONDS:
            since = now - longest_wait
            self._seen.append((now, since - _UNKNOWN_AGE_SECONDS if since <= self.started_at else since))
        return now - min((since for _, since in self._seen), default=now)


class _Failure(NamedTuple):
    queued_at: float
    failed_at: float


class UnreservedFailures:
    """The replicas that have failed lately, on clusters where what they lack is not reserved yet."""

    def __init__(self) -> None:
        self._by_cluster: dict[str, list[_Failure]] = {}

    def add(self, cluster: str, queued_at: float, now: float) -> None:
        self._by_cluster.setdefault(cluster, []).append(_Failure(queued_at, now))

    def discard(self, cluster: str) -> None:
        self._by_cluster.pop(cluster, None)

    def longest_wait(self, now: float) -> float:
        """The seconds since the oldest of those replicas was queued. It forgets those that failed long ago."""
        self._by_cluster = {
            cluster: recent
            for cluster, failures in self._by_cluster.items()
            if (recent := [each for each in failures if now < each.failed_at + _UNRESERVED_SECONDS])
        }
        return now - min((each.queued_at for failures in self._by_cluster.values() for each in failures), default=now)
