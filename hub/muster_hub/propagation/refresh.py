"""Reads what a removal depends on from the API server, just before a replica is removed.

Each kind has a watch of its own, and one can fall behind with no error. The hub could then see the edit that takes a
policy off a cluster, but not an earlier edit that keeps it there through another binding.
"""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar

from muster_common import clock
from muster_common.api.policy import Policy
from muster_common.kube import Client
from muster_common.objects import CRDS, NAMESPACES, Key, Object
from muster_hub.caches import Caches

_SCHEDULER_REACTION = timedelta(seconds=0.1)  # Time for the placement controllers to queue what was read.
_KEEP_READ_FOR = 60  # Seconds.

T = TypeVar("T")


class _Read(NamedTuple):
    started: datetime
    done: asyncio.Task[Any]


class CacheRefresher:
    """Lists a namespace's routing objects and gets a cluster into the caches. Removals share the reads."""

    def __init__(self, client: Client, caches: Caches) -> None:
        self._client = client
        self._caches = caches
        self._reads: dict[tuple[str, str], _Read] = {}

    async def refresh(self, namespace: str, cluster: str, since: datetime) -> datetime:
        """Returns the time from which the Fleet will reflect everything that was written before `since`."""
        routing = await self._shared_read(("routing", namespace), since, partial(self._read_routing, namespace))
        labels = await self._shared_read(("cluster", cluster), since, partial(self._read_cluster, cluster))
        return (
            max(routing, labels) + _SCHEDULER_REACTION + timedelta(seconds=self._caches.cluster_throttle.delay(cluster))
        )

    async def containers(self, namespace: str, since: datetime) -> list[Object | None]:
        """The metadata of a namespace and of the Policy CRD, which hold roots, as read at `since` or later."""
        return await self._shared_read(("containers", namespace), since, partial(self._read_containers, namespace))

    async def _shared_read(self, key: tuple[str, str], since: datetime, read: Callable[[], Awaitable[T]]) -> T:
        """Runs `read`, or joins one that started at `since` or later."""

        async def remembered() -> T:
            try:
                result = await read()
            except BaseException:
                _forget(self._reads, key, started)
                raise
            # The timer may outlast this leader's term, so it must not refer to the caches.
            asyncio.get_running_loop().call_later(_KEEP_READ_FOR, _forget, self._reads, key, started)
            return result

        if key not in self._reads or self._reads[key].started < since:
            started = clock.now()
            self._reads[key] = _Read(started, asyncio.create_task(remembered()))
        result: T = await self._reads[key].done
        return result

    async def _read_routing(self, namespace: str) -> datetime:
        for informer in self._caches.routing:
            for stored in await self._client.list(informer.resource, namespace):
                informer.remember(stored)
        return clock.now()

    async def _read_cluster(self, name: str) -> datetime:
        if stored := await self._client.get(self._caches.clusters.resource, Key("", name)):
            self._caches.clusters.remember(stored)
        return clock.now()

    async def _read_containers(self, namespace: str) -> list[Object | None]:
        wanted = (NAMESPACES, namespace), (CRDS, str(Policy.resource))
        found = [await self._client.get(resource, Key("", name)) for resource, name in wanted]
        return [obj and {"metadata": obj["metadata"]} for obj in found]


def _forget(reads: dict[tuple[str, str], _Read], key: tuple[str, str], started: datetime) -> None:
    if key in reads and reads[key].started == started:
        del reads[key]
