"""How far the hub is behind with its replicas. Its Lease says so, and agents add it to the prune delay."""

import math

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


class UnreservedFailures:
    """The clusters on which a replica has failed lately, and what it lacks is not reserved yet."""

    def __init__(self) -> None:
        self._by_cluster: dict[str, tuple[float, float]] = {}
        """When the first such replica was queued, and when it failed."""

    def add(self, cluster: str, queued_at: float, now: float) -> None:
        first_queued_at, failed_at = self._by_cluster.get(cluster, (queued_at, now))
        self._by_cluster[cluster] = min(first_queued_at, queued_at), failed_at

    def discard(self, cluster: str) -> None:
        self._by_cluster.pop(cluster, None)

    def longest_wait(self, now: float) -> float:
        """The seconds since the oldest of those replicas was queued. It forgets those that failed long ago."""
        for cluster, (_, failed_at) in list(self._by_cluster.items()):
            if now >= failed_at + _UNRESERVED_SECONDS:
                self.discard(cluster)
        return now - min((queued_at for queued_at, _ in self._by_cluster.values()), default=now)
