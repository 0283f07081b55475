"""The work queue between watch events and a reconciler. It holds keys, never events."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar

import structlog
from prometheus_client import Counter, Gauge, Histogram

from muster_common import clock
from muster_common.backoff import backoff
from muster_common.errors import Conflict, MusterError, NamespaceTerminating
from muster_common.kube.fair_keys import FairKeys, Turn
from muster_common.tenant import TENANT
from muster_common.text import some_of

K = TypeVar("K", bound=Hashable)

# Named as controller-runtime names them, so that its dashboards work.
QUEUE_DEPTH = Gauge("workqueue_depth", "Keys that are waiting.", ["name"])
RECONCILES = Counter("controller_runtime_reconcile_total", "Passes of a reconciler.", ["controller", "result"])
RECONCILE_SECONDS = Histogram("controller_runtime_reconcile_time_seconds", "The time that a pass took.", ["controller"])

# These pass by themselves: a cache catches up, or the object being reconciled goes with its namespace.
_QUIET_FAILURES: dict[type[Exception], int] = {Conflict: 2, NamespaceTerminating: 8}

_active_queues: set["WorkQueue[Any]"] = set()

log = structlog.get_logger()


def failing_queues() -> list[str]:
    """A line for each running queue whose reconciler last ended in an unexpected error for some key."""
    return sorted(
        f"the {queue.name} controller fails for {some_of([str(key) for key in queue.crashing])}; see the log"
        for queue in _active_queues
        if queue.crashing
    )


class WorkQueue(Generic[K]):
    """A queue of keys that calls `reconcile(key)`, which returns when to call it again, if ever.

    An exception is retried with backoff. A key is queued once however often it is added, and only one worker has it
    at a time. `lane_of` sorts keys into lanes that take turns, so that a flood of keys in one lane does not hold up
    the others. Where a pass can be slow, `tenant_of` groups the lanes too, and sets `TENANT` for the pass. A tenant
    then gets at most half of the workers, and a lane a quarter, so that some are free for the others.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[datetime | None]],
        *,
        workers: int,
        lane_of: Callable[[K], Hashable] = lambda _: None,
        tenant_of: Callable[[K], str] | None = None,
    ) -> None:
        self.name = name
        self.crashing: set[K] = set()
        """The keys whose last pass ended in an unexpected error."""
        self._reconcile = reconcile
        self._workers = workers
        self._lane_of = lane_of
        self._tenant_of = tenant_of or (lambda _: "")
        per_tenant, per_lane = (workers // 2, workers // 4) if tenant_of else (workers, workers)
        self._offered: FairKeys[K] = FairKeys(per_tenant=per_tenant, per_lane=per_lane)
        self._available = asyncio.Semaphore(0)
        self._held_back = 0
        """How many offered keys `_available` does not count, as their tenant or lane has its share running."""
        self._waiting: dict[K, float] = {}
        """When each key was queued."""
        self._running: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._delayed: dict[K, float] = {}
        """When each key that was added with a delay is due."""
        self._postponed: set[K] = set()
        """The keys whose last pass left its work for a later one."""
        self._failures: dict[K, int] = {}
        self._started: dict[K, tuple[float, str]] = {}
        """For each key that is running, has failed or is postponed: when it was first queued, and its last error."""
        self._successes, self._errors = RECONCILES.labels(name, "success"), RECONCILES.labels(name, "error")
        self._seconds = RECONCILE_SECONDS.labels(name)
        self._depth = QUEUE_DEPTH.labels(name)

    def __len__(self) -> int:
        return len(self._waiting.keys() | self._running)

    def is_pending(self, key: K) -> bool:
        """Whether a reconcile of this key is queued, is running, or has failed or been postponed."""
        return key in self._waiting or key in self._started

    def has_failed(self, key: K) -> bool:
        """Whether a pass of this key has failed, and no later one has done its work."""
        return key in self._failures

    def has_waiting(self, tenant: str, lane: Hashable) -> bool:
        """Whether a key of this lane waits for a worker."""
        return bool(self._offered.waiting_in(tenant, lane))

    def unfinished(self, lanes: Iterable[tuple[str, Hashable]] | None = None) -> Iterator[tuple[K, float, str]]:
        """Each pending key, with the monotonic time since which it has been, and its last error if it has failed.

        A key that was added with a delay has the time at which it is due. With `lanes`, each after its tenant, it
        skips those keys, and the keys of other lanes that have not started.
        """
        yield from ((key, since, error) for key, (since, error) in self._started.items())
        waiting = self._waiting if lanes is None else (key for lane in lanes for key in self._offered.waiting_in(*lane))
        yield from ((key, self._waiting[key], "") for key in waiting if key not in self._started)
        if lanes is None:
            yield from ((key, due, "") for key, due in self._delayed.items())

    def pending_since(self, key: K) -> float:
        """The monotonic time at which a running key was first queued."""
        return self._started[key][0]

    def longest_wait(self) -> float:
        """The seconds for which the oldest key that has not failed has been queued or running."""
        now = time.monotonic()
        return now - min([now, *(since for _, since, error in self.unfinished() if not error)])

    def add(self, key: K, *, delay: float = 0) -> None:
        """Queues a key. Of several delays the earliest wins, which merges a burst of changes into one reconcile."""
        if key in self._waiting:
            return
        if delay > 0:
            self._delayed[key] = min(self._delayed.get(key, math.inf), time.monotonic() + delay)
            self.requeue_after(key, delay)
            return
        self._delayed.pop(key, None)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._waiting[key] = time.monotonic()
        if key not in self._running:
            self._offer(key)

    def postpone(self, key: K, *, seconds: float) -> None:
        """Says that the running pass leaves its work for later. The key stays unfinished, and keeps its failures."""
        self._postponed.add(key)
        self.requeue_after(key, seconds)

    def requeue_after(self, key: K, seconds: float) -> None:
        """Has a key looked at again later. Unlike one that is added with a delay, it is not unfinished meanwhile."""
        if seconds <= 0 or key in self._waiting:
            self.add(key)
            return
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(seconds, self.add, key)

    async def run(self) -> None:
        _active_queues.add(self)
        self._depth.set_function(lambda: len(self._waiting))
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers):
                    tasks.create_task(self._work())
        finally:
            _active_queues.discard(self)
            # The gauge and the timers outlive a leader's term, and would keep all that the reconciler refers to.
            self._depth.set_function(lambda: 0)
            while self._timers:
                key, timer = self._timers.popitem()
                timer.cancel()
                self.add(key)
            # So that the queue can run again, as it does when a process leads for another term.
            for key in list(self._running):
                self._running.remove(key)
                self._waiting[key] = time.monotonic()
                self._offer(key)

    def _offer(self, key: K) -> None:
        self._offered.put(Turn(self._tenant_of(key), self._lane_of(key), key))
        self._available.release()

    async def _take(self) -> Turn[K]:
        while True:
            await self._available.acquire()
            if turn := self._offered.take():
                self._started.setdefault(turn.key, (self._waiting.pop(turn.key), ""))
                self._running.add(turn.key)
                return turn
            self._held_back += 1

    def _finish(self, turn: Turn[K]) -> None:
        self._offered.finish(turn)
        if self._held_back:
            self._held_back -= 1
            self._available.release()

    async def _work(self) -> None:
        while True:
            turn = await self._take()
            key = turn.key
            TENANT.set(turn.tenant)
            try:
                delay = await self._process(key)
            finally:
                self._finish(turn)
            self._running.remove(key)
            if key in self._waiting:
                self._offer(key)
            elif delay is not None:
                self.requeue_after(key, delay)
            await asyncio.sleep(0)  # Passes that need no I/O must not starve the watches.

    async def _process(self, key: K) -> float | None:
        self._postponed.discard(key)
        try:
            with self._seconds.time():
                again = await self._reconcile(key)
        except Exception as error:
            self._errors.inc()
            self.crashing.discard(key)
            # The text of an unexpected error may quote an object, which may be secret.
            said = str(error) if isinstance(error, MusterError) else f"{type(error).__name__}; see the log"
            self._started[key] = self._started[key][0], said
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            if failures <= _QUIET_FAILURES.get(type(error), 0):
                log.debug("will retry", queue=self.name, key=str(key), error=error, failures=failures)
            elif isinstance(error, MusterError):
                log.warning("will retry", queue=self.name, key=str(key), error=error, failures=failures)
            else:
                log.exception("unexpected error", queue=self.name, key=str(key))
                self.crashing.add(key)
            return backoff(failures - 1, error, longest=30)
        self._successes.inc()
        if key not in self._postponed:
            del self._started[key]
            self._failures.pop(key, None)
            self.crashing.discard(key)
        return None if again is None else (again - clock.now()).total_seconds()
