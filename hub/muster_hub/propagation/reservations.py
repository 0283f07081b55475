"""Tells each agent which templates and objects are wanted by replicas that await a wave, or that have failed.

The agent prunes none of those. So a Policy can be renamed, or given another's object, however late its wave is, and
even while its replica cannot be rendered or written.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping

from muster_common.api import names, policy_contents, reservations
from muster_common.api.policy import Policy
from muster_common.api.reservations import Reservation, Reserved
from muster_common.kube import Client, WorkQueue
from muster_common.objects import NAMESPACES, Key
from muster_hub.caches import Caches
from muster_hub.fleet.fleet import Affected, Fleet
from muster_hub.fleet.replica import NAMESPACE_NOT_READY, Delivered, DeliveryResult, ReplicaKey, Undelivered
from muster_hub.propagation.lag import UnreservedFailures

_DEBOUNCE_SECONDS = 1  # A wave that comes at once needs no reservation.
_CLOCK_SKEW_SECONDS = 2  # Between the API servers of the hub and of a cluster.


class ReservationController:
    """Keeps the annotation `names.RESERVED` on each cluster's namespace up to date.

    `results_of(root)` says how the last reconcile of each of the root's replicas ended.
    """

    def __init__(
        self, client: Client, caches: Caches, fleet: Fleet, results_of: Callable[[Key], Mapping[str, DeliveryResult]]
    ) -> None:
        self._client = client
        self._caches = caches
        self._fleet = fleet
        self._results_of = results_of
        self._queue: WorkQueue[str] = WorkQueue("reservations", self._reconcile, workers=4)
        self._ids: dict[Key, dict[str, set[str]]] = {}
        """What each revision of a root wants."""
        self._unreserved = UnreservedFailures()
        caches.cluster_namespaces.on_change(lambda key, *_: self._queue.add(key.name))

    async def run(self) -> None:
        await self._queue.run()

    def longest_wait(self) -> float:
        """The seconds for which the oldest reservation has waited, counting from when its replica was queued."""
        return max(self._queue.longest_wait(), self._unreserved.longest_wait(time.monotonic()))

    def enqueue(self, affected: Affected) -> None:
        for root, cluster in affected.replicas:
            if root in self._fleet.revisions.pins or self._has_reservations(cluster):
                self._queue.add(cluster, delay=_DEBOUNCE_SECONDS)
        for root in affected.roots:
            self._ids.pop(root, None)

    def note_result(
        self, cluster: str, previous: DeliveryResult | None, result: DeliveryResult | None, queued_at: float
    ) -> None:
        """Queues the cluster if this result of a replica's reconcile may change its reservations."""
        if _falls_short(result) and not _falls_short(previous):
            self._unreserved.add(cluster, queued_at, time.monotonic())
        if _falls_short(result) or self._has_reservations(cluster):
            self._queue.add(cluster, delay=_DEBOUNCE_SECONDS)

    def _has_reservations(self, cluster: str) -> bool:
        namespace = self._caches.cluster_namespaces.get(Key("", cluster))
        return bool(namespace and namespace.reserved)

    async def _reconcile(self, cluster: str) -> None:
        namespace = self._caches.cluster_namespaces.get(Key("", cluster))
        if namespace is None or namespace.terminating or cluster not in self._fleet.members:
            self._unreserved.discard(cluster)
            return
        lacking = self._lacking_on(cluster, reservations.from_annotation(namespace.reserved))
        wanted = reservations.to_annotation([*self._awaited_by(cluster), *lacking])
        if wanted == namespace.reserved:
            self._unreserved.discard(cluster)
        else:  # The change queues the cluster again.
            patch = {"metadata": {"annotations": {names.RESERVED: wanted or None}}}
            self._caches.cluster_namespaces.remember(await self._client.patch(NAMESPACES, Key("", cluster), patch))

    def _lacking_on(self, cluster: str, reserved: Reserved) -> Iterator[Reservation]:
        """What the cluster's replicas should want, and may not, because they could not be rendered or written."""
        for key in self._fleet.replicas_on(cluster):
            result = self._results_of(key.root).get(cluster)
            if isinstance(result, Delivered):
                yield from map(Reservation, result.lacks)
            elif _falls_short(result):
                yield from map(Reservation, self._wanted_by(key))
            elif reserved:  # It has not been tried yet, as after a restart, so what is reserved stays.
                yield from (Reservation(each, reserved[each]) for each in reserved.keys() & self._wanted_by(key))

    def _wanted_by(self, key: ReplicaKey) -> set[str]:
        content = self._fleet.wanted(key)
        version = content and self._fleet.version(key)
        return self._ids_of(version, content.revision) if content and version else set()

    def _awaited_by(self, cluster: str) -> Iterator[Reservation]:
        """What the staged roots want on the cluster, and the revisions that it has do not."""
        fleet = self._fleet
        for root, pins in fleet.revisions.pins.items():
            key = ReplicaKey(root, cluster)
            if pins.revision_on(cluster) != pins.current and fleet.is_placed(key):
                running = fleet.version(key)
                present = self._ids_of(running, pins.revision_on(cluster)) if running else set()
                made_before = self._start_of(root, pins.current) if pins.is_rolled_back else math.inf
                for wanted in self._ids_of(fleet.roots[root], pins.current) - present:
                    yield Reservation(wanted, made_before)

    def _start_of(self, root: Key, revision: str) -> float:
        """The earliest Unix time at which a revision can have made an object. Infinity if that is not known."""
        times = (found.stored_at for found in self._fleet.revisions.versions(root) if found.revision == revision)
        return min((time.timestamp() - _CLOCK_SKEW_SECONDS for time in times if time), default=math.inf)

    def _ids_of(self, version: Policy, revision: str) -> set[str]:
        by_revision = self._ids.setdefault(version.key, {})
        if revision not in by_revision:
            by_revision[revision] = policy_contents.wanted_ids(version.spec.dump())
        return by_revision[revision]


def _falls_short(result: DeliveryResult | None) -> bool:
    """Whether the replica was tried, and may lack something that its policy wants."""
    if isinstance(result, Delivered):
        return bool(result.lacks)
    return isinstance(result, Undelivered) and result != NAMESPACE_NOT_READY
