"""Leader election on a Lease. Only our own clock is used, so skew between machines does not matter."""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import structlog

from muster_common import clock
from muster_common.api.heartbeat import LEASE_SECONDS
from muster_common.errors import Conflict, KubeError
from muster_common.kube.client import Client
from muster_common.objects import LEASES, Key, Object

# Seconds. A leader stops well before a standby may start, and a standby starts within LEASE_SECONDS + RETRY
# of a kill.
_LEAD_FOR = 10
_RENEW_EVERY = 2.5
_RETRY_EVERY = 1.5

log = structlog.get_logger()


class Election:
    """Leader election among the replicas of one process, on one Lease."""

    def __init__(self, client: Client, lease: Key, annotate: Callable[[Object], Object] = lambda lease: lease) -> None:
        """Each renewal of the Lease passes through `annotate`."""
        self._annotate = annotate
        self.problem: str | None = "the leader's Lease has not been read yet"
        self._client = client
        self._key = lease
        self._identity = os.environ.get("POD_NAME") or f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._lease: Object | None = None
        self._seen_at = 0.0
        self._leads_until = 0.0

    def is_leader(self) -> bool:
        """Whether we hold the Lease. It is asked before every write, so that a paused leader does not write on
        waking.
        """
        return time.monotonic() < self._leads_until

    async def lead(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` from the start each time that we become the leader, until cancelled."""
        try:
            while True:
                while not await self._claim():  # noqa: ASYNC110 - a Lease expires without any event.
                    await asyncio.sleep(_RETRY_EVERY)
                log.info("leading", lease=str(self._key), identity=self._identity)
                async with asyncio.TaskGroup() as tasks:
                    term = tasks.create_task(work())
                    await self._hold()
                    term.cancel()
                log.warning("no longer leading", lease=str(self._key), error=self.problem)
        finally:
            await self._resign()

    async def renew_without_leading(self) -> None:
        """Holds the Lease whenever it is free, until cancelled, only to show that this process is running."""
        try:
            while True:
                await self._claim()
                await asyncio.sleep(_RENEW_EVERY)
        finally:
            await self._resign()

    async def _hold(self) -> None:
        while self.is_leader():
            await asyncio.sleep(_RENEW_EVERY)
            if self.is_leader():
                await self._claim(within=self._leads_until - time.monotonic())

    async def _claim(self, within: float = _LEAD_FOR) -> bool:
        started = time.monotonic()
        try:
            async with asyncio.timeout(within):
                if await self._take_or_renew():
                    self._leads_until = started + _LEAD_FOR
                else:
                    self._leads_until = 0
            self.problem = None
        except (KubeError, TimeoutError) as error:
            problem = f"cannot use the Lease {self._key}: {str(error) or 'no answer in time'}"
            if problem != self.problem:
                log.warning("election failed", error=problem)
            self.problem = problem
        return self.is_leader()

    async def _take_or_renew(self) -> bool:
        if self.is_leader():
            with suppress(Conflict):
                return await self._write(self._identity)
        found = await self._client.get(LEASES, self._key)
        if (found and found["spec"]) != (self._lease and self._lease["spec"]):
            self._seen_at = time.monotonic()
        self._lease = found
        spec = found["spec"] if found else {}
        expired = time.monotonic() > self._seen_at + spec.get("leaseDurationSeconds", LEASE_SECONDS)
        # Our own name is there when this pod's container has restarted.
        if spec.get("holderIdentity", "") in ("", self._identity) or expired:
            with suppress(Conflict):
                return await self._write(self._identity)
        return False

    async def _write(self, holder: str) -> bool:
        now = clock.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = self._lease or {"metadata": {"name": self._key.name, "namespace": self._key.namespace}, "spec": {}}
        spec = lease["spec"] | {"holderIdentity": holder, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        if lease["spec"].get("holderIdentity") != holder:
            spec["acquireTime"] = now
        write = self._client.update if self._lease else self._client.create
        wanted = self._annotate(lease | {"spec": spec})
        self._lease, self._seen_at = await write(LEASES, wanted), time.monotonic()
        return True

    async def _resign(self) -> None:
        """Releases the Lease, so that after a clean stop the standby need not wait for it to expire."""
        was_leader, self._leads_until = self.is_leader(), 0
        if was_leader:
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._write("")
