"""The controller that writes the status of root Policies and PolicySets. A burst of reports becomes one write."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial

from muster_common import clock
from muster_common.api.heartbeat import Unverified, opaque_name
from muster_common.api.policy import Policy, PolicyStatus
from muster_common.api.policy_set import PolicySet
from muster_common.backlog import EVERYTHING, Unfinished
from muster_common.kube import Client, WorkQueue
from muster_common.kube.events import record_event
from muster_common.kube.status import write_status
from muster_common.objects import Key
from muster_common.tasks import run_all
from muster_hub import metrics
from muster_hub.caches import Caches
from muster_hub.fleet.fleet import Affected
from muster_hub.fleet.replica import Replica
from muster_hub.propagation.controller import Propagator
from muster_hub.rollout.controller import RolloutReconciler
from muster_hub.status.policy_set import policy_set_events, policy_set_status, set_status_without_inputs
from muster_hub.status.root import RootStatusBuilder, status_without_inputs, unreadable_status
from muster_hub.status.throttle import StatusThrottle

# A watch that drops and comes straight back is not worth a write to every policy.
_INPUTS_UNAVAILABLE_AFTER = timedelta(seconds=5)


class StatusController:
    """Keeps the status of every root Policy and PolicySet up to date.

    It is the only writer of a root's status, so it also writes what the RolloutReconciler decides.
    """

    def __init__(
        self,
        client: Client,
        caches: Caches,
        propagator: Propagator,
        rollouts: RolloutReconciler,
        last_seen: Callable[[str], str],
    ) -> None:
        self._client = client
        self._caches = caches
        self._propagator = propagator
        self._rollouts = rollouts
        self._last_seen = last_seen
        self._fleet = propagator.fleet
        self._builders: dict[Key, RootStatusBuilder] = {}
        self._throttle = StatusThrottle()
        self._roots: WorkQueue[Key] = WorkQueue("root status", self._reconcile_root, workers=4)
        self._sets: WorkQueue[Key] = WorkQueue("set status", self._reconcile_set, workers=2)
        self._health: WorkQueue[None] = WorkQueue("input health", self._reconcile_health, workers=1)
        self._failing_since: datetime | None = None
        self._inputs_unavailable: str | None = None
        """The error of a watch that has been failing for long enough to show in status."""
        propagator.on_affected = self._enqueue
        caches.policies.on_change(self._policy_changed)
        for informer in caches.propagation_inputs:
            informer.on_health(lambda: self._health.add(None))

    async def run(self) -> None:
        gauges = metrics.rollout_gauges(self._fleet.roots, self._fleet.sets)
        await run_all(self._roots, self._sets, self._health, *gauges)

    def unfinished(self) -> Iterator[Unfinished]:
        """The failing watches, and the statuses that are out of date. Errors may name objects, so are left out."""
        for informer in self._caches.propagation_inputs:
            if informer.problem:
                cause = f"the hub cannot follow {informer.resource}; see its log"
                yield Unfinished(EVERYTHING, informer.problem_since, cause)
        for resource, queue in ((Policy.resource, self._roots), (PolicySet.resource, self._sets)):
            for key, since, error in queue.unfinished():
                cause = "cannot write its status; see the hub's log" if error else "is behind with its work"
                yield Unfinished(opaque_name(resource, key), since, f"the hub {cause}")

    def observe_heartbeat(self, cluster: str, unverified: Unverified | None) -> None:
        self._enqueue(self._fleet.observe_heartbeat(cluster, unverified))

    def _enqueue(self, affected: Affected) -> None:
        for root, clusters in affected.roots.items():
            if builder := self._builders.get(root):
                for cluster in clusters:
                    builder.touch(cluster)
            self._roots.add(root, delay=self._throttle.root_delay(root, len(self._propagator.results(root))))
        for key in affected.sets:
            policy_set = self._fleet.sets.get(key)
            summary = policy_set.status.summary if policy_set else None
            self._sets.add(key, delay=self._throttle.set_delay(summary.clusters if summary else 0))

    def _policy_changed(self, key: Key, old: Policy | Replica | None, new: Policy | Replica | None) -> None:
        if isinstance(new, Policy):  # Its status may have been edited by someone else.
            self._enqueue(Affected({key: set()}))

    async def _reconcile_health(self, _: None) -> datetime | None:
        """Updates every status when a watch has been failing for a while, and when it works again."""
        failure = next((i.problem for i in self._caches.propagation_inputs if i.problem and i.tried.is_set()), None)
        self._failing_since = (self._failing_since or clock.now()) if failure else None
        if self._failing_since and clock.now() < self._failing_since + _INPUTS_UNAVAILABLE_AFTER:
            return self._failing_since + _INPUTS_UNAVAILABLE_AFTER
        self._inputs_unavailable = failure
        roots = {*self._fleet.roots, *self._caches.policies.unreadable}
        self._enqueue(Affected({root: set() for root in roots}, set(self._fleet.sets)))
        return None

    async def _reconcile_root(self, key: Key) -> datetime | None:
        root = self._fleet.roots.get(key)
        if root is None:
            await self._report_if_unreadable(key)
            self._forget(key)
            return None
        if root.is_being_restored:
            self._forget(key)
            return None
        if not (self._caches.can_propagate() or self._inputs_unavailable):
            return None  # Every root is queued again when the watch returns, or has been failing for a while.
        if problem := self._inputs_unavailable or self._caches.root_problem(key):
            self._forget(key)  # Time in which the hub could not see reports counts against no cluster.
            await self._write_root(root, status_without_inputs(root, problem, now=clock.now()))
            return None

        decision = await self._rollouts.reconcile(root)
        if decision is None:
            return None  # The change that interrupted it queues the root again.
        now, builder = clock.now(), self._builders.setdefault(key, RootStatusBuilder())
        with metrics.ROOT_DURATION.time():
            status = builder.status(
                root,
                self._fleet,
                partial(self._caches.replica, key),
                self._propagator.results(key),
                now=now,
                last_seen=self._last_seen,
                decision=decision,
            )
        is_retry = self._roots.has_failed(key)
        write_at = self._throttle.defer_until(
            key, root.status, status, now, any_cluster_got_worse=builder.any_cluster_got_worse, is_retry=is_retry
        )
        if write_at is None:
            await self._write_root(root, status)
            await self._rollouts.delete_unused_revisions(key)
        elif builder.any_cluster_got_worse or is_retry:
            self._roots.postpone(key, seconds=(write_at - now).total_seconds())
        return min(filter(None, (write_at, decision.recheck_at)), default=None)

    async def _report_if_unreadable(self, key: Key) -> None:
        # A Policy in a cluster's namespace is a replica, whose status belongs to the agent.
        if key in self._caches.policies.unreadable and key.namespace not in self._fleet.members:
            patch = {"status": unreadable_status(self._caches.policies.unreadable[key])}
            await self._client.patch(Policy.resource, key, patch, subresource="status")

    def _forget(self, key: Key) -> None:
        self._rollouts.forget(key)
        self._throttle.forget(key)
        self._builders.pop(key, None)

    async def _write_root(self, root: Policy, status: PolicyStatus) -> None:
        if status == root.status:  # Much cheaper than dumping an entry for each cluster.
            return
        self._throttle.record_write(root.key)
        # A wave or a removal must not start from a Policy that has since been paused or edited.
        holds_decision = any(found.rollout or found.brake for found in (root.status, status))
        if await write_status(
            self._caches.policies,
            root.key,
            uid=root.metadata.uid,
            stored=root.status.dump_compact(),
            wanted=status.dump_compact(),
            version=root.metadata.resource_version if holds_decision else "",
        ):
            await self._rollouts.record_events(root, status)

    async def _reconcile_set(self, key: Key) -> None:
        policy_set = self._fleet.sets.get(key)
        if policy_set is None or not (self._caches.can_propagate() or self._inputs_unavailable):
            return
        if self._inputs_unavailable:
            status = set_status_without_inputs(policy_set, self._inputs_unavailable, now=clock.now())
        else:
            unreadable = self._caches.policies.unreadable
            status = policy_set_status(policy_set, self._fleet, unreadable=unreadable, now=clock.now())
        stored, wanted = policy_set.status.dump_compact(), status.dump_compact()
        if await write_status(self._caches.policy_sets, key, uid=policy_set.metadata.uid, stored=stored, wanted=wanted):
            for reason, message, warning in policy_set_events(policy_set.status, status):
                await record_event(self._client, policy_set.reference, reason, message, warning=warning)
