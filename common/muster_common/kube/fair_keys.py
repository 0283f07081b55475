"""The order in which a work queue hands out its keys."""

from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterable
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K")
T = TypeVar("T", bound=Hashable)


class Turn(NamedTuple, Generic[K]):
    """A key, with the tenant and the lane that it counts against while it runs."""

    tenant: str
    lane: Hashable
    key: K


class FairKeys(Generic[K]):
    """Waiting keys, in lanes that belong to tenants.

    The next key is from the tenant with the fewest keys running, and from its lane with the fewest. Equals take turns.
    """

    def __init__(self, *, per_tenant: int, per_lane: int) -> None:
        self._per_tenant, self._per_lane = per_tenant, per_lane
        self._waiting: dict[str, dict[Hashable, deque[K]]] = {}
        self._tenants: Counter[str] = Counter()
        self._lanes: dict[str, Counter[Hashable]] = {}

    def put(self, turn: Turn[K]) -> None:
        self._waiting.setdefault(turn.tenant, {}).setdefault(turn.lane, deque()).append(turn.key)

    def waiting_in(self, tenant: str, lane: Hashable) -> Collection[K]:
        return self._waiting.get(tenant, {}).get(lane, ())

    def take(self) -> Turn[K] | None:
        """The next key, which runs until `finish`. None if all that wait have their share running."""
        for tenant in _least_busy(self._waiting, self._tenants, self._per_tenant):
            for lane in _least_busy(self._waiting[tenant], self._lanes.get(tenant, Counter()), self._per_lane):
                return self._start(tenant, lane)
        return None

    def finish(self, turn: Turn[K]) -> None:
        _count_down(self._tenants, turn.tenant)
        _count_down(self._lanes[turn.tenant], turn.lane)
        if turn.tenant not in self._tenants:
            del self._lanes[turn.tenant]

    def _start(self, tenant: str, lane: Hashable) -> Turn[K]:
        lanes = self._waiting.pop(tenant)
        keys = lanes.pop(lane)
        key = keys.popleft()
        # Both go to the back of their round.
        if keys:
            lanes[lane] = keys
        if lanes:
            self._waiting[tenant] = lanes
        self._tenants[tenant] += 1
        self._lanes.setdefault(tenant, Counter())[lane] += 1
        return Turn(tenant, lane, key)


def _least_busy(waiting: Iterable[T], running: Counter[T], limit: int) -> list[T]:
    """Those that are below the limit, the least busy first. The list ends early once it must hold an idle one."""
    first = islice(waiting, len(running) + 1)
    return sorted((name for name in first if running[name] < limit), key=running.__getitem__)


def _count_down(running: Counter[T], name: T) -> None:
    running[name] -= 1
    if not running[name]:
        del running[name]
