"""The controller that creates and updates the replicas of root Policies, as the Fleet says they should be."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from muster_common import clock
from muster_common.api.base import Kind
from muster_common.api.heartbeat import opaque_name
from muster_common.api.policy import Policy
from muster_common.api.policy_set import PolicySet
from muster_common.api.removal import RemovalOrder
from muster_common.backlog import Unfinished
from muster_common.errors import KubeError
from muster_common.index import Index
from muster_common.kube import Client, WorkQueue
from muster_common.objects import Key
from muster_common.tasks import run_all
from muster_common.workers import WorkerLost
from muster_hub import metrics
from muster_hub.caches import Caches
from muster_hub.caches.records import ClusterNamespace
from muster_hub.fleet.fleet import Affected, Fleet
from muster_hub.fleet.replica import (
    NAMESPACE_NOT_READY,
    Delivered,
    DeliveryResult,
    Replica,
    ReplicaContent,
    ReplicaKey,
    Undelivered,
    created_at,
)
from muster_hub.propagation.events import EventRecorder
from muster_hub.propagation.lag import ReplicaLag
from muster_hub.propagation.removals import ReplicaRemover
from muster_hub.propagation.reservations import ReservationController
from muster_hub.propagation.templates.controller import HubTemplateRenderer
from muster_hub.propagation.templates.rendering import lacking_ids
from muster_hub.removal.causes import RemovalCauses

# More concurrent writes would only queue in the API server, where they hold up its watches and other requests.
_WRITES_IN_FLIGHT = 8
_CLOCK_CHECK = 60  # Seconds. Timers do not notice when the wall clock is changed, so expiry is checked this often.


class Propagator:
    """Feeds watch events into the Fleet, and reconciles each replica that they affect.

    `is_queued` says whether the placement controllers still have work queued for a Placement or PlacementRule.
    """

    def __init__(
        self, client: Client, caches: Caches, is_queued: Callable[[str, Key], bool], *, key_lifetime: timedelta
    ) -> None:
        self.fleet = Fleet(now=clock.now())
        self.pruning: Index[Key, str] = Index()
        """For each root, the clusters whose replica would prune if it were removed."""
        self.on_affected: Callable[[Affected], None] = lambda _: None
        """Called with whatever may need a new status."""
        self._client = client
        self._caches = caches
        self._is_queued = is_queued
        self._reservations = ReservationController(client, caches, self.fleet, self.results)
        self._results: dict[Key, dict[str, DeliveryResult]] = {}
        self._lag = ReplicaLag()
        self._writing = asyncio.Semaphore(_WRITES_IN_FLIGHT)
        self._events = EventRecorder(
            client, self.fleet.roots, lambda root: self._queue.has_waiting(root.namespace, root)
        )
        self._remover = ReplicaRemover(
            client,
            caches,
            self.fleet,
            self._events,
            scheduling_reason=self.scheduling_reason,
            record_result=self._record,
        )
        self._queue: WorkQueue[ReplicaKey] = WorkQueue(
            "replicas",
            self._reconcile,
            workers=64,
            lane_of=lambda key: key.root,
            tenant_of=lambda key: key.root.namespace,
        )
        self._expiry: WorkQueue[None] = WorkQueue("exclusion expiry", self._expire_exclusions, workers=1)
        self._templates = HubTemplateRenderer(
            client, caches, self._queue, self._events.note_failure, key_lifetime=key_lifetime
        )
        self._replicas_by_cluster = caches.policies.index(lambda p: [p.cluster] if isinstance(p, Replica) else [])
        caches.policies.on_change(self._policy_changed)
        for informer in (*caches.routing, caches.clusters, caches.scores, caches.revisions):
            informer.on_change(self._input_changed)
        caches.policy_sets.on_change(lambda *_: self._expiry.add(None))
        caches.cluster_namespaces.on_change(self._namespace_changed)
        caches.clusters.on_change(lambda key, *_: self.cluster_changed(key.name))
        caches.orders.on_change(self._order_changed)

    def results(self, root: Key) -> Mapping[str, DeliveryResult]:
        """For each cluster, how the last reconcile of the root's replica ended."""
        return self._results.get(root, {})

    def unfinished(self) -> Iterator[Unfinished]:
        """The roots whose hub templates wait to be rendered. Any other wait, and any failure, shows in status."""
        oldest: dict[Key, float] = {}
        for key, since, error in self._queue.unfinished((root.namespace, root) for root in self._templates.roots):
            if not error and self._templates.follows(key):
                oldest[key.root] = min(since, oldest.get(key.root, since))
        for root, since in oldest.items():
            yield Unfinished(opaque_name(Policy.resource, root), since, "the hub is behind with its hub templates")

    def lag(self) -> float:
        """The seconds by which the hub is behind with writing replicas, and with reserving for those that fail."""
        now = time.monotonic()
        return self._lag.observe(max(self._queue.longest_wait(), self._reservations.longest_wait()), now)

    def scheduling_reason(self, root: Key) -> str | None:
        """Names one of the root's placements whose decisions may be about to change, if there is one."""
        for kind, namespace, name in (route.placement for route in self.fleet.routes(root) if not route.restricted):
            if self._is_queued(kind, Key(namespace, name)):
                return f"{kind} {name} is being scheduled"
        return None

    async def run(self) -> None:
        # Before everything has been listed once, a replica would seem to have no root or no binding.
        for informer in self._caches.propagation_inputs:
            await informer.synced.wait()
        self._lag.started_at = time.monotonic()
        await run_all(self._queue, self._expiry, self._events, self._templates, self._reservations)

    def _input_changed(self, key: Key, old: Kind | None, new: Kind | None) -> None:
        was_member, was_detaching = key.name in self.fleet.members, key.name in self.fleet.detaching_with_prune
        if isinstance(new, PolicySet):  # An exclusion that arrives expired must not apply even for a moment.
            self._enqueue(self.fleet.advance_clock(clock.now()))
        self._enqueue(self.fleet.observe(old, new))
        is_member, is_detaching = key.name in self.fleet.members, key.name in self.fleet.detaching_with_prune
        if is_member and (not was_member or is_detaching != was_detaching):
            self._enqueue_cluster(key.name)

    def _enqueue(self, affected: Affected) -> None:
        for replica in affected.replicas:
            self._queue.add(replica)
        for root in affected.roots:
            # No placement lists these clusters, so the Fleet does not report them as affected.
            for cluster in self._remover.unwanted(root):
                self._queue.add(ReplicaKey(root, cluster))
        self._reservations.enqueue(affected)
        self.on_affected(affected)

    def cluster_changed(self, cluster: str) -> None:
        """Queues the cluster's unwanted replicas, as its labels and taints decide whether they stay."""
        replicas = map(ReplicaKey.of, self._replicas_by_cluster[cluster])
        if unwanted := {key for key in replicas if cluster in self._remover.unwanted(key.root)}:
            for key in unwanted:
                self._queue.add(key)
            self.on_affected(Affected({key.root: {cluster} for key in unwanted}))

    def _namespace_changed(self, key: Key, old: ClusterNamespace | None, new: ClusterNamespace | None) -> None:
        if not (old and new and replace(old, reserved=new.reserved) == new):
            self._enqueue_cluster(key.name)

    def _order_changed(self, key: Key, _: RemovalOrder | None, new: RemovalOrder | None) -> None:
        if new and self.fleet.is_placed(replica := ReplicaKey.of(Key(key.namespace, new.spec.policy))):
            self._queue.add(replica)

    async def _expire_exclusions(self, _: None) -> datetime | None:
        self._enqueue(self.fleet.advance_clock(clock.now()))
        expiry = self.fleet.next_expiry()
        return expiry and min(expiry, clock.after(_CLOCK_CHECK))

    def _policy_changed(self, key: Key, old: Policy | Replica | None, new: Policy | Replica | None) -> None:
        if isinstance(old, Policy) or isinstance(new, Policy):
            self._input_changed(key, *(root if isinstance(root, Policy) else None for root in (old, new)))
            if isinstance(old, Policy) and new is None:
                self._remover.root_deleted(old, self.pruning[key])
                metrics.PROPAGATION_FAILURES.remove_by_labels({"name": key.name, "namespace": key.namespace})
        # A deleted Policy that the hub did not make may have been in the way of a replica.
        frees_replica_name = new is None and key.namespace in self.fleet.members
        if isinstance(old, Replica) or isinstance(new, Replica) or frees_replica_name:
            replica = ReplicaKey.of(key)
            self.pruning.move(replica.cluster, _pruning_root(replica, old), _pruning_root(replica, new))
            only_status_changed = isinstance(old, Replica) and isinstance(new, Replica) and old.same_content(new)
            if not only_status_changed:
                self._queue.add(replica)
            self.on_affected(Affected({replica.root: {replica.cluster}}))

    def _enqueue_cluster(self, cluster: str) -> None:
        for key in {*self.fleet.replicas_on(cluster), *map(ReplicaKey.of, self._replicas_by_cluster[cluster])}:
            self._queue.add(key)

    async def _reconcile(self, key: ReplicaKey) -> datetime | None:
        actual, wanted = self._caches.policies.get(key.object_key), self.fleet.wanted(key)
        if wanted is None:
            self._templates.forget(key)
            if isinstance(actual, Replica) and actual.made_by_hub:
                return await self._remover.reconcile(key, actual)
        self._remover.forget(key)
        if wanted and self.fleet.roots[key.root].is_being_restored:
            return None
        try:
            self._record(key, await self._deliver(key, wanted, actual) if wanted else None)
        except (KubeError, WorkerLost) as error:
            self._record(key, Undelivered(str(error)))
            if key.root in self.fleet.roots:
                metrics.PROPAGATION_FAILURES.labels(key.root.name, key.root.namespace).inc()
            raise
        return None

    async def _deliver(
        self, key: ReplicaKey, wanted: ReplicaContent, actual: Policy | Replica | None
    ) -> DeliveryResult:
        """Creates or updates a replica, unless it already holds what is wanted."""
        namespace = self._caches.cluster_namespaces.get(Key("", key.cluster))
        if namespace is None or namespace.terminating or namespace.cluster != key.cluster:
            return NAMESPACE_NOT_READY
        if isinstance(actual, Policy):
            return Undelivered(f"Policy {key} exists, and the hub did not make it; delete or rename it")
        if actual and actual.terminating:
            return Undelivered(f"Policy {key} is being deleted; remove its finalizers")
        current, made_for = self.fleet.roots[key.root], self._made_for(key, actual)
        rendered = await self._templates.render(key, self.fleet.version(key) or current, wanted, actual)
        delivered = Delivered(wanted.revision, rendered.revision, lacking_ids(wanted, rendered))
        if actual:
            await self._remover.cancel_orders(actual)
        if actual and actual.holds(rendered) and made_for == actual.root_created:
            return delivered
        replica = rendered.addressed_to(key, made_for)
        if actual is None:
            write = partial(self._client.create, Policy.resource, replica)
        else:
            # A patch, unlike an update, does not conflict with the status that the agent is writing.
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": actual.uid},
                {"op": "add", "path": "/metadata/labels", "value": replica["metadata"]["labels"]},
                {"op": "add", "path": "/metadata/annotations", "value": replica["metadata"]["annotations"]},
                {"op": "add", "path": "/spec", "value": replica["spec"]},
            ]
            write = partial(self._client.patch, Policy.resource, key.object_key, patch, style="json")
        async with self._writing:
            self._caches.policies.remember(await write())
        self._events.note(key, "updated for" if actual else "propagated to")
        return delivered

    def _made_for(self, key: ReplicaKey, actual: Replica | None) -> str:
        """The `root_created` that the replica is to have. It moves on only where the cluster still qualifies."""
        root, cluster = self.fleet.roots[key.root], self.fleet.cluster(key.cluster)
        # The decisions that place it may be from before the root or the cluster was created anew.
        if actual and not (actual.predates(root, cluster) and RemovalCauses(self.fleet, root).eligible_in(key.cluster)):
            return actual.root_created
        return created_at(root, cluster)

    def _record(self, key: ReplicaKey, result: DeliveryResult | None) -> None:
        """Keeps the result of a replica's reconcile for the status controller. None clears it."""
        results = self._results.setdefault(key.root, {})
        previous = results.pop(key.cluster, None)
        if result:
            results[key.cluster] = result
        elif not results:
            del self._results[key.root]
        self._reservations.note_result(key.cluster, previous, result, self._queue.pending_since(key))
        if result != previous:
            self.on_affected(Affected({key.root: {key.cluster}}))


def _pruning_root(key: ReplicaKey, found: Policy | Replica | None) -> list[Key]:
    return [key.root] if isinstance(found, Replica) and found.removal_would_prune else []
