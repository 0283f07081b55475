"""The throttle on status writes. A write costs the API server in proportion to the clusters that it lists."""

from datetime import datetime, timedelta

from muster_common.api.policy import DELIVERING, PolicyStatus
from muster_common.objects import Key
from muster_common.throttle import Throttle

# Rates are in clusters per second.
_ROOT_RECONCILE_RATE = 5000
_SET_RECONCILE_RATE = 2000
_URGENT_WRITE_RATE = 2500  # For each root.
_DETAIL_WRITE_RATE = 500  # Shared by all roots of which only details change.

# Delays are in seconds.
_MIN_RECONCILE_DELAY = 0.05
_DEFERRED_RECONCILE_DELAY = 0.5  # While a root's write is deferred, it is checked this often for an urgent change.
_MAX_WRITE_DELAY = 30
_MAX_RETRY_DELAY = 5  # So that one failed write does not leave the status overdue.


class StatusThrottle:
    """Says when the status of a root Policy or a PolicySet is next computed, and when a root's may be written.

    Delays grow with the number of clusters, so that the cost of each report stays flat as the fleet grows. The first
    change after a quiet spell is written at once.
    """

    def __init__(self) -> None:
        self._writes = Throttle(burst=20, interval=0.5)
        self._written_at: dict[Key, datetime] = {}
        self._deferred: set[Key] = set()
        self._sharing: dict[Key, tuple[datetime, int]] = {}
        """The roots that share the rate for details, with when those last changed and the number of clusters."""

    def root_delay(self, key: Key, clusters: int) -> float:
        """Seconds for which to collect further changes before a root's status is computed."""
        floor = _DEFERRED_RECONCILE_DELAY if key in self._deferred else self._writes.delay(key)
        return max(floor, _MIN_RECONCILE_DELAY + clusters / _ROOT_RECONCILE_RATE)

    def set_delay(self, clusters: int) -> float:
        """Seconds for which to collect further changes before a PolicySet's status is computed."""
        return _MIN_RECONCILE_DELAY + clusters / _SET_RECONCILE_RATE

    def defer_until(
        self,
        key: Key,
        old: PolicyStatus,
        new: PolicyStatus,
        now: datetime,
        *,
        any_cluster_got_worse: bool,
        is_retry: bool,
    ) -> datetime | None:
        """When a root's new status may be written. None means now, and the write is then counted as made."""
        self._deferred.discard(key)
        if new == old:
            return None
        # A PolicySet or an automation may be looking at one cluster alone.
        if any_cluster_got_worse or _urgent_fields(old) != _urgent_fields(new):
            seconds = len(new.status) / _URGENT_WRITE_RATE
        else:
            seconds = self._detail_interval(key, len(new.status), now)
            if is_retry:
                seconds = min(seconds, _MAX_RETRY_DELAY)
            # The end of a delivery changes a condition, which is urgent. Until then, each write slows the delivery.
            elif not any(condition.reason == DELIVERING for condition in new.conditions):
                seconds = min(seconds, _MAX_WRITE_DELAY)
            elif old.summary == new.summary:
                seconds = max(seconds, _MAX_WRITE_DELAY)
        if last := self._written_at.get(key):
            due = last + timedelta(seconds=seconds)
            if last <= now < due:  # `now` is before `last` if the clock was set back.
                self._deferred.add(key)
                return due
        self._written_at[key] = now
        return None

    def record_write(self, key: Key) -> None:
        """Counts a write of a root's status, so that one which flaps is slowed however small it is."""
        self._writes.record(key)

    def forget(self, key: Key) -> None:
        self._written_at.pop(key, None)
        self._deferred.discard(key)

    def _detail_interval(self, key: Key, clusters: int, now: datetime) -> float:
        """Seconds between the writes of a root's details, given the other roots whose details keep changing."""
        # Not only the deferred ones: on a slow server, each root's wait is over by the time that its turn comes.
        since = now - timedelta(seconds=_MAX_WRITE_DELAY)
        self._sharing = {other: change for other, change in self._sharing.items() if since <= change[0] <= now}
        self._sharing[key] = now, clusters
        # A small root does not wait for the size of a large one.
        return sum(min(size, clusters) for _, size in self._sharing.values()) / _DETAIL_WRITE_RATE


def _urgent_fields(status: PolicyStatus) -> object:
    conditions = [(condition.type, condition.status, condition.reason) for condition in status.conditions]
    rollout = status.rollout and status.rollout.model_copy(update={"message": ""})
    bindings = status.last_selection and status.last_selection.bindings
    return status.observed_generation, status.compliant, conditions, rollout, status.brake, bindings
