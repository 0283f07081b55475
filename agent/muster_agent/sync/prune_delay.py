"""The wait before pruning, in which an object or a template's name can pass to the policy that now wants it."""

import math
from collections.abc import Mapping, Set
from datetime import datetime, timedelta
from typing import NamedTuple

from muster_agent.sync.caches import Caches
from muster_common import clock
from muster_common.api import names, policy_contents, reservations
from muster_common.api.base import Metadata
from muster_common.api.reservations import Reserved
from muster_common.errors import KubeError
from muster_common.kube import Client
from muster_common.kube.hub_lease import read_hub_lease
from muster_common.objects import NAMESPACES, Key, annotations_of

Timers = dict[str, datetime]
"""Since when nothing has been known to want each object. They are not stored, so a restart begins the wait anew."""


class Wait(NamedTuple):
    """Why something is not pruned yet, and when the delay ends if it is running."""

    reason: str
    until: datetime | None = None


class Incoming(NamedTuple):
    """What the policies that are on their way to this cluster want, as read between two times."""

    read_from: datetime
    read_until: datetime
    hub_lag: timedelta
    """A successor that the hub learned of this long before, or later, may not show yet."""
    reserved: Reserved | None
    """None if the hub cannot say."""
    undelivered: Mapping[str, Set[str]]


class PruneDelay:
    """Says whether something that its policy no longer wants may be deleted yet."""

    def __init__(self, hub: Client, caches: Caches, seconds: float) -> None:
        self.length = timedelta(seconds=seconds)
        self._hub = hub
        self._caches = caches
        self._undelivered: dict[str, Set[str]] = {}
        self._hub_seen_since = clock.now()
        caches.replicas.on_health(self._hub_health_changed)

    def set_undelivered(self, policy: str, ids: Set[str]) -> None:
        """Records the `policy_contents` ids of a local Policy's templates that could not be applied yet."""
        self._undelivered.pop(policy, None)
        if ids:
            self._undelivered[policy] = ids

    async def read_incoming(self, timers: Timers, *, ask_hub: bool) -> Incoming:
        """What is on its way to this cluster. If the hub fails to answer, it resets `timers` and raises KubeError.

        A successor is first reserved, then a replica, then undelivered, then applied. The reads follow that order, so
        as not to miss one that moves on meanwhile. The caller then lists the applied policies, or deletes by version.
        """
        read_from = clock.now()
        try:
            hub_lag, reserved = await self._read_hub() if ask_hub else (timedelta(), {})
        except KubeError:
            timers.clear()
            raise
        return Incoming(read_from, clock.now(), hub_lag, reserved, dict(self._undelivered))

    async def _read_hub(self) -> tuple[timedelta, Reserved | None]:
        if self._caches.replicas.problem:
            return timedelta(), None
        hub = await read_hub_lease(self._hub)
        is_down = hub.unverified and hub.unverified.all  # A successor may be waiting there for its replica.
        return hub.replica_lag, None if is_down else await self._reserved()

    async def _reserved(self) -> Reserved | None:
        """What the hub, and replicas that are not applied yet, are going to bring to this cluster."""
        namespace = await self._hub.get(NAMESPACES, Key("", self._caches.cluster_name))
        if namespace is None:
            return None
        reserved = reservations.from_annotation(annotations_of(namespace).get(names.RESERVED, ""))
        for key, replica in self._caches.replicas.items.items():
            local = self._caches.policy(key.name)
            if local is None or local.metadata.deletion_timestamp or local.status.revision != replica.revision:
                reserved |= dict.fromkeys(policy_contents.wanted_ids(replica.spec.dump()), math.inf)
        return reserved

    def wait(self, timers: Timers, obj: Metadata, ids: Set[str], incoming: Incoming) -> Wait | None:
        """What keeps the object with this metadata and these ids from being deleted, if anything. It updates `timers`.

        The delay begins again after the object was blocked, since the policy that ended that may be just arriving.
        It begins after one read and ends before another, so that slow reads never shorten it.
        """
        if reason := self._blocked(obj, ids, incoming):
            timers.pop(obj.uid, None)
            return Wait(reason)
        until = max(timers.setdefault(obj.uid, incoming.read_until), self._hub_seen_since) + self.length
        if not self.length or incoming.read_from >= until + incoming.hub_lag:
            return None
        if incoming.read_from < until:
            return Wait("another policy may yet take it over", until)
        return Wait("the hub is behind, and may have a policy that wants it", until + incoming.hub_lag)

    def _blocked(self, obj: Metadata, ids: Set[str], incoming: Incoming) -> str | None:
        if incoming.reserved is None:
            return "the hub is down or cannot be reached, and may have a policy that wants it"
        if reservations.is_reserved(incoming.reserved, ids, obj.creation_timestamp):
            return "a policy that has not reached this cluster yet wants it"
        undelivered = [*incoming.undelivered.items(), *self._undelivered.items()]  # Also any that has arrived since.
        policy = min((name for name, wanted in undelivered if not ids.isdisjoint(wanted)), default=None)
        return policy and f"Policy {policy} wants it, and has a template that could not be applied yet"

    def _hub_health_changed(self) -> None:
        if not self._caches.replicas.problem:
            self._hub_seen_since = clock.now()
