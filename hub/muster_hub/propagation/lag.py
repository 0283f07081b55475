"""How far the hub is behind with its replicas. Its Lease says so, and agents add it to the prune delay."""

import math

_LEAST_SECONDS = 1  # A hub that is busy, and keeps up, has no lag.
_HOLD_SECONDS = 15  # For the agents' watches to bring what has just been written.
_UNKNOWN_AGE_SECONDS = 3600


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
