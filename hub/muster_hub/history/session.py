"""One session of the recorder: a list and a watch of the policies, and the writes that follow from them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from datetime import datetime
from functools import partial
from typing import TypeVar

import orjson
import structlog
from prometheus_client import Counter
from sqlalchemy import Connection

from muster_common import clock
from muster_common.api import names
from muster_common.api.heartbeat import Unverified
from muster_common.api.policy import Policy
from muster_common.errors import KubeError
from muster_common.kube import Client, Informer
from muster_common.kube.hub_lease import read_hub_lease
from muster_common.objects import Object, is_newer, key_of, labels_of, version_of
from muster_hub.history import fence, versions
from muster_hub.history.database import Database
from muster_hub.history.model import Wanted, as_datetime, microseconds
from muster_hub.history.observations import (
    Observation,
    Silence,
    deleted_root,
    observe_policy,
    open_gaps,
)
from muster_hub.history.writer import Writer, vanished_replicas

T = TypeVar("T")

EVENTS = Counter("muster_recorder_events_total", "Events that the recorder has stored.")

HEARTBEAT_SECONDS = 2
_BATCH_BYTES = 2_000_000  # Of policies. Beyond this the watch waits for the database.
_ROOTS_AT_ONCE = 5
_DELETIONS_AT_ONCE = 1000

log = structlog.get_logger()


class Session:
    """One list and watch of the policies.

    It uses no Informer, which would keep a key for each replica, and could not wait for a slow database.
    """

    def __init__(
        self, client: Client, database: Database, sets: Informer[Object], silent: Informer[Silence | None]
    ) -> None:
        self.recorded_until: datetime | None = None
        self._problem: str | None = None
        self._client = client
        self._database = database
        self._sets = sets
        self._silent = silent
        self._unstored: list[Observation] = []
        self._unstored_bytes = 0
        self._woken = asyncio.Event()
        self._waiters: list[asyncio.Event] = []
        self._started = self._history_began = clock.now()
        self._name = ""
        self._recording: int | None = None
        self._written_versions: object = None

    @property
    def has_recorded(self) -> bool:
        return self.recorded_until is not None

    @property
    def problem(self) -> str | None:
        """Why a session that is running cannot vouch for what it stores."""
        until = self.recorded_until
        if not self._problem and until and microseconds(clock.now()) > microseconds(until) + versions.LONGEST_PAUSE:
            return "it is waiting for its database or the API server"
        return self._problem

    @property
    def is_recording(self) -> bool:
        return self.has_recorded and not self.problem

    def wake(self) -> None:
        self._woken.set()

    async def flushed(self) -> None:
        """Waits until a write that starts after this call is done."""
        self._waiters.append(done := asyncio.Event())
        self.wake()
        await done.wait()

    async def run(self) -> None:
        self._name = await self._database.write(fence.take_over)
        if began := await self._write(versions.first_recording):
            self._history_began = as_datetime(began)
        replicas_at, roots_at = await self._list_replicas(), await self._list_roots()
        async with asyncio.TaskGroup() as tasks:
            is_open = asyncio.Event()
            tasks.create_task(self._watch(replicas_at, roots_at, is_open))
            await is_open.wait()
            await self._write_changes()

    async def _list_replicas(self) -> str:
        """Stores how the replicas differ from the database, and returns the version of the list."""
        listed: set[int] = set()
        async for page in self._client.pages(Policy.resource, labels=names.ROOT_POLICY):
            version = version_of(page)
            listed.update(await self._store([observe_policy(replica) for replica in page.pop("items")]))
        vanished = await self._write(partial(vanished_replicas, listed=listed))
        for offset in range(0, len(vanished), _DELETIONS_AT_ONCE):
            await self._store(vanished[offset : offset + _DELETIONS_AT_ONCE])
        return version

    async def _list_roots(self) -> str:
        """The same for the roots. They come a few at a time, as each may list thousands of clusters."""
        unlisted = await self._write(partial(versions.current_keys, kind="Policy"))
        async for page in self._client.pages(Policy.resource, labels=f"!{names.ROOT_POLICY}", limit=_ROOTS_AT_ONCE):
            version = version_of(page)
            unlisted.difference_update(map(key_of, page["items"]))
            await self._store([observe_policy(root) for root in page.pop("items")])
        for key in unlisted:
            await self._store([deleted_root(key)])
        return version

    async def _watch(self, replicas_at: str, roots_at: str, is_open: asyncio.Event) -> None:
        """Follows roots and replicas in one watch, which keeps their changes in order."""
        async with aclosing(self._client.watch(Policy.resource, since=replicas_at)) as events:
            async for event, policy in events:
                is_open.set()
                if event != "BOOKMARK" and (
                    names.ROOT_POLICY in labels_of(policy) or is_newer(version_of(policy), roots_at)
                ):
                    self._unstored.append(observe_policy(policy, deleted=event == "DELETED"))
                    self._unstored_bytes += _size_of(policy)
                    self.wake()
                if self._unstored_bytes > _BATCH_BYTES:
                    await self.flushed()
        raise KubeError("the watch on policies has ended")

    async def _write_changes(self) -> None:
        unverified, lease_read_at, lease_problem = None, -float("inf"), None
        while True:
            self._woken.clear()
            if time.monotonic() >= lease_read_at + HEARTBEAT_SECONDS:
                try:
                    unverified, lease_problem = (await read_hub_lease(self._client)).unverified, None
                except KubeError as error:
                    lease_problem = f"it cannot read the hub's Lease: {error}"
                lease_read_at = time.monotonic()
            waiters, self._waiters = self._waiters, []
            batch, self._unstored, self._unstored_bytes = self._unstored, [], 0
            await self._store(batch)
            self._problem = lease_problem or self._sets.problem or self._silent.problem
            if self._problem:
                self._recording = None
            else:
                await self._store_versions(unverified)
            for waiter in waiters:
                waiter.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), HEARTBEAT_SECONDS)

    async def _write(self, work: Callable[[Connection], T]) -> T:
        def fenced(connection: Connection) -> T:
            fence.check_leader(connection, self._name)
            return work(connection)

        return await self._database.write(fenced)

    async def _store(self, observations: Sequence[Observation]) -> list[int]:
        """Stores observations in one transaction, and returns the ids of the checks whose replicas they are."""

        def write(connection: Connection) -> Writer:
            writer = Writer(connection, history_began=self._history_began, now=clock.now())
            writer.write(observations)
            return writer

        if not observations:
            return []
        writer = await self._write(write)
        EVENTS.inc(writer.events_written)
        return writer.replicas_seen

    async def _store_versions(self, unverified: Unverified | None) -> None:
        """Stores the sets and gaps if they have changed, and notes that all is recorded up to now."""
        sets, silent, now = dict(self._sets.items), {k: v for k, v in self._silent.items.items() if v}, clock.now()
        has_changed = (sets, silent, unverified) != self._written_versions

        def write(connection: Connection) -> int:
            time = microseconds(now)
            if has_changed:
                versions.write_versions(connection, "PolicySet", {key: Wanted(sets[key], time) for key in sets}, time)
                versions.write_versions(connection, "Gap", open_gaps(silent, unverified, now), time)
            listing = 0 if self.has_recorded else time - microseconds(self._started)
            return versions.extend_recording(connection, self._recording, time, listing=listing)

        self._recording = await self._write(write)
        self._written_versions = sets, silent, unverified
        if not self.has_recorded:
            log.info("recording")
        self.recorded_until = now


def _size_of(policy: Object) -> int:
    try:
        return len(orjson.dumps(policy))
    except orjson.JSONEncodeError:  # It is nested too deep, so may have any size.
        return _BATCH_BYTES
