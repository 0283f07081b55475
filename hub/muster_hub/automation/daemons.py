"""A kopf daemon for each object of a kind, which reconciles that object until it is deleted."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Set
from contextlib import suppress
from datetime import datetime
from typing import Any

import kopf
import structlog

from muster_common import clock
from muster_common.backoff import backoff
from muster_common.errors import Conflict, MusterError
from muster_common.kube import Client
from muster_common.kube.queue import QUEUE_DEPTH, RECONCILE_SECONDS, RECONCILES
from muster_common.objects import Key, Object, Resource
from muster_common.text import some_of
from muster_hub.automation.kopf_operator import selector_of

_CONCURRENT_RECONCILES = 4
_QUIET_CONFLICTS = 2  # A conflict or two is normal, and kopf logs each of its retries as an error.
_LONGEST_RETRY_SECONDS = 10  # A change to the object does not shorten kopf's wait.

log = structlog.get_logger()


@dataclasses.dataclass
class _Daemon:
    task: asyncio.Task[Any]
    changed: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)


class ReconcileDaemons:
    """The kopf handlers that call `reconcile` for an object: at the start, on each change, and at the time it returns.

    kopf starts and stops the daemons, and retries one that fails. It calls the `_on_*` handlers on its own thread.
    Everything else runs on the process's main loop, to which the Client and its leader fence belong.
    """

    def __init__(
        self,
        name: str,
        client: Client,
        resource: Resource,
        *,
        reconcile: Callable[[Object], Awaitable[datetime | None]],
        forget: Callable[[str], None],
        is_in_progress: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """`forget` is called with the UID of an object that is deleted.

        `is_in_progress` says whether a reconcile has left work running for a UID. That work may yet fail, so such a
        reconcile does not reset the backoff.
        """
        self._name = name
        self._client = client
        self._resource = resource
        self._reconcile = reconcile
        self._forget = forget
        self._is_in_progress = is_in_progress
        self._loop = asyncio.get_running_loop()
        self._limit = asyncio.Semaphore(_CONCURRENT_RECONCILES)
        self._is_stopped = False
        # All by UID.
        self._known: set[str] = set()
        """The objects that have had a daemon, and are not known to be deleted."""
        self._daemons: dict[str, _Daemon] = {}
        self._failures: dict[str, int] = {}
        self._crashing: dict[str, Key] = {}
        self._successes, self._errors = RECONCILES.labels(name, "success"), RECONCILES.labels(name, "error")
        self._seconds = RECONCILE_SECONDS.labels(name)
        QUEUE_DEPTH.labels(name).set_function(lambda: sum(d.changed.is_set() for d in list(self._daemons.values())))

    def register(self, registry: kopf.OperatorRegistry) -> None:
        selector = selector_of(self._resource)
        kopf.on.event(*selector, id="changed", registry=registry)(self._on_event)
        kopf.daemon(*selector, id=self._resource.plural, cancellation_timeout=5, registry=registry)(self._on_daemon)
        # kopf puts a finalizer on each object that has a daemon, and has no setting against that. It would block
        # deletions whenever the operator is down or uninstalled, and we may not patch AnsibleJobs.
        handlers = registry._spawning._handlers
        handlers[:] = [dataclasses.replace(handler, requires_finalizer=False) for handler in handlers]

    def wake(self, uid: str) -> None:
        """Has an object reconciled again."""
        if daemon := self._daemons.get(uid):
            daemon.changed.set()

    def keep_only(self, uids: Set[str]) -> None:
        """Takes in a list of all objects. kopf does not report those that were deleted while its watch was down."""
        for uid in self._known - uids:
            self._deleted(uid)

    def warnings(self) -> list[str]:
        """A line for /readyz, if the last reconcile of some object ended in an unexpected error."""
        keys = [str(key) for key in self._crashing.values()]
        return [f"the {self._name} controller fails for {some_of(keys)}; see the log"] if keys else []

    async def run(self) -> None:
        """Waits until cancelled, and then ends all reconciles at once. kopf's thread takes longer to stop."""
        try:
            await asyncio.Event().wait()
        finally:
            self._is_stopped = True
            tasks = [daemon.task for daemon in self._daemons.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _on_event(self, **kwargs: Any) -> None:
        memo, uid = kwargs["memo"], kwargs["uid"]
        if kwargs["type"] != "DELETED" and "deletionTimestamp" not in kwargs["meta"]:
            self._loop.call_soon_threadsafe(self.wake, uid)
            return
        # With no finalizer, kopf does not stop the daemon of a deleted object.
        memo["is_deleted"] = True
        self._loop.call_soon_threadsafe(self._deleted, uid)

    async def _on_daemon(self, **kwargs: Any) -> None:
        memo = kwargs["memo"]
        if "is_deleted" in memo:
            return
        work = self._keep_reconciled(Key(kwargs["namespace"], kwargs["name"]), kwargs["uid"])
        with suppress(asyncio.CancelledError):  # Every daemon ends this way, and kopf would warn of it.
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def _deleted(self, uid: str) -> None:
        if daemon := self._daemons.get(uid):
            daemon.task.cancel()  # On this loop, so that a reconcile cannot take up again what is forgotten here.
        self._known.discard(uid)
        self._failures.pop(uid, None)
        self._crashing.pop(uid, None)
        self._forget(uid)

    async def _keep_reconciled(self, key: Key, uid: str) -> None:
        task = asyncio.current_task()
        assert task
        daemon = self._daemons[uid] = _Daemon(task)
        self._known.add(uid)
        try:
            while not self._is_stopped:
                daemon.changed.set()  # It counts as queued while it waits for its turn.
                async with self._limit:
                    daemon.changed.clear()
                    recheck_at = await self._reconcile_or_ask_for_retry(key, uid)
                with suppress(TimeoutError):
                    async with asyncio.timeout((recheck_at - clock.now()).total_seconds() if recheck_at else None):
                        await daemon.changed.wait()
        finally:
            del self._daemons[uid]

    async def _reconcile_or_ask_for_retry(self, key: Key, uid: str) -> datetime | None:
        try:
            with self._seconds.time():
                recheck_at = await self._reconcile_live(key, uid)
        except Exception as error:
            self._errors.inc()
            self._crashing.pop(uid, None)
            # kopf's own count of a daemon's retries never goes back to zero.
            failures = self._failures[uid] = self._failures.get(uid, 0) + 1
            delay = backoff(failures - 1, error, longest=_LONGEST_RETRY_SECONDS)
            if isinstance(error, Conflict) and failures <= _QUIET_CONFLICTS:
                return clock.after(delay)
            if isinstance(error, MusterError):
                raise kopf.TemporaryError(f"{key}: {error}", delay=delay) from None
            log.exception("unexpected error", controller=self._name, key=str(key))
            self._crashing[uid] = key
            raise kopf.TemporaryError(f"{key}: {type(error).__name__}", delay=delay) from None
        self._successes.inc()
        if not self._is_in_progress(uid):
            self._failures.pop(uid, None)
            self._crashing.pop(uid, None)
        return recheck_at

    async def _reconcile_live(self, key: Key, uid: str) -> datetime | None:
        # kopf's copy may be older than our last write, and acting on that could start a job again.
        stored = await self._client.get(self._resource, key)
        if stored and stored["metadata"]["uid"] == uid and "deletionTimestamp" not in stored["metadata"]:
            return await self._reconcile(stored)
        self._deleted(uid)  # This also ends the daemon.
        return None
