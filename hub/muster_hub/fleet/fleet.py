"""The hub's in-memory model of policies, bindings, placements and clusters. It says which replicas should exist."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import cast

from muster_common.api import membership, names, policy_contents
from muster_common.api.base import Kind, find_condition
from muster_common.api.binding import PlacementBinding
from muster_common.api.cluster import ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from muster_common.api.heartbeat import Unverified
from muster_common.api.placement import MISCONFIGURED, Placement, PlacementDecision, PlacementRule
from muster_common.api.policy import Policy
from muster_common.api.policy_set import PolicySet
from muster_common.api.revision import StoredRevision
from muster_common.index import Index
from muster_common.objects import Key
from muster_hub.fleet.decisions import DecisionIndex
from muster_hub.fleet.replica import ReplicaContent, ReplicaKey, content_of, sets_depended_on
from muster_hub.fleet.revisions import Revisions
from muster_hub.fleet.routes import Assignment, DecisionGroup, PlacementKey, Route, assign, routes_of
from muster_hub.fleet.scheduling_inputs import SchedulingInputs


@dataclass
class Affected:
    """The replicas, root Policies and PolicySets that one change may have altered.

    Its size follows the change, not the fleet.
    """

    roots: dict[Key, set[str]] = field(default_factory=dict)
    """Each with the clusters of those of its replicas that are affected, if any are."""
    sets: set[Key] = field(default_factory=set)

    @property
    def replicas(self) -> Iterator[ReplicaKey]:
        return (ReplicaKey(root, cluster) for root, clusters in self.roots.items() for cluster in clusters)

    def add(self, root: Key, clusters: Iterable[str] = ()) -> None:
        self.roots.setdefault(root, set()).update(clusters)


class Fleet:
    """An index of the hub's objects that says which cluster should have which policy. It does no I/O.

    The Propagator feeds it watch events through `observe`. `explain` and `plan` build one from lists.
    """

    def __init__(self, objects: Iterable[Kind] = (), *, now: datetime) -> None:
        self.now = now
        """The time against which exclusions expire. `advance_clock` moves it."""
        self.roots: dict[Key, Policy] = {}
        self.sets: dict[Key, PolicySet] = {}
        self.bindings: dict[Key, PlacementBinding] = {}
        self.members: set[str] = set()
        """The clusters that the hub accepts."""
        self.detaching_with_prune: set[str] = set()
        """Members that `detach --prune` is taking every policy from."""
        self.unreachable: dict[str, str] = {}
        """The clusters that have stopped reporting, each with the time when it was last seen."""
        self.in_outage: set[str] = set()
        """The clusters that are unreachable, or whose API server is not available."""
        self.revisions = Revisions()
        self.scheduling = SchedulingInputs()
        self._decisions = DecisionIndex()
        self._unverified: dict[str, Unverified] = {}
        self._released: dict[Key, frozenset[str]] = {}
        self._routes: dict[Key, tuple[Route, ...]] = {}
        self._contents: dict[Key, dict[tuple[str, str | None], ReplicaContent]] = {}
        self._enforced_selections: dict[Key, set[str]] = {}
        self._policies_by_placement: Index[PlacementKey, Key] = Index()
        self._bindings_by_subject: Index[tuple[str, Key], Key] = Index()
        self._sets_by_member: Index[Key, Key] = Index()
        self._sets_depended_on: dict[Key, set[Key]] = {}
        self._dependents_by_set: Index[Key, Key] = Index()
        for obj in objects:
            self.observe(None, obj)

    def routes(self, policy: Key) -> tuple[Route, ...]:
        """Each binding through which the policy can reach clusters."""
        return self._routes.get(policy, ())

    def cluster(self, name: str) -> ManagedCluster | None:
        return self.scheduling.clusters.get(Key("", name))

    def exists(self, placement: PlacementKey) -> bool:
        return self._decisions.exists(placement)

    def listed(self, placement: PlacementKey) -> Set[str]:
        """The clusters in a placement's decisions, whether or not the hub accepts them."""
        return self._decisions.listed(placement)

    def candidates(self, policy: Key) -> set[str]:
        """The clusters that any of the policy's placements lists."""
        return set().union(*(self.listed(route.placement) for route in self.routes(policy)))

    def sets_containing(self, policy: Key) -> Set[Key]:
        """The PolicySets that have the policy as a member."""
        return self._sets_by_member[policy]

    def bindings_of_set(self, policy_set: Key) -> list[PlacementBinding]:
        return [self.bindings[key] for key in sorted(self._bindings_by_subject["PolicySet", policy_set])]

    def assignment(self, key: ReplicaKey) -> Assignment:
        """What the policy's bindings and exclusions say about one cluster."""
        return assign(key.cluster, (r for r in self.routes(key.root) if key.cluster in self.listed(r.placement)))

    def is_placed(self, key: ReplicaKey) -> bool:
        """Whether the policy is enabled and meant for the cluster, even if a rollout has not reached it yet."""
        root = self.roots.get(key.root)
        if (
            root is None
            or root.spec.disabled
            or key.cluster not in self.members
            or key.cluster in self.detaching_with_prune
        ):
            return False
        return any(r.places(key.cluster) and key.cluster in self.listed(r.placement) for r in self.routes(key.root))

    def placed(self, policy: Key) -> set[str]:
        """The clusters that an enabled policy is placed on."""
        listed = (self.listed(r.placement) - r.excluded for r in self.routes(policy) if not r.restricted)
        return (self.members & set().union(*listed)) - self.detaching_with_prune

    def groups(self, policy: Key) -> list[DecisionGroup]:
        """The decision groups that a rollout goes through.

        A cluster that an exclusion sets to inform is left out, because it cannot show that a revision is safe.
        """
        reachable = self.members - self.detaching_with_prune
        return [
            replace(group, clusters=(group.clusters & reachable) - route.excluded - route.informed)
            for route in self.routes(policy)
            if not route.restricted
            for group in self._decisions.groups(route.placement)
        ]

    def version(self, key: ReplicaKey) -> Policy | None:
        """The version of the root that a cluster should run. None if a rollout has nothing for it yet."""
        root, pins = self.roots[key.root], self.revisions.pins.get(key.root)
        if pins is None:
            return root
        version = self.revisions.version(root, pins.revision_on(key.cluster))
        return root if version is None and self.assignment(key).override == "inform" else version

    def wanted(self, key: ReplicaKey) -> ReplicaContent | None:
        """What the replica should hold, before hub templates are rendered.

        None if the policy is not placed on the cluster, or if a rollout has nothing for it yet. So None alone is no
        reason to remove a replica: see `decide_removal`.
        """
        if not self.is_placed(key) or not (version := self.version(key)):
            return None
        is_current = version is self.roots[key.root]
        revision = "" if is_current else self.revisions.pins[key.root].revision_on(key.cluster)
        contents, override = self._contents.setdefault(key.root, {}), self.assignment(key).override
        if (revision, override) not in contents:
            contents[revision, override] = content_of(version, override, self.sets)
        return contents[revision, override]

    def enforced_selections(self, policy: Key) -> set[str]:
        """The `policy_contents.enforced_selections` of a root."""
        if policy not in self._enforced_selections:
            self._enforced_selections[policy] = policy_contents.enforced_selections(self.roots[policy].spec.dump())
        return self._enforced_selections[policy]

    def leaving(self, policy: Key, holders: Set[str]) -> set[str]:
        """Those of `holders` that an enabled policy is no longer placed on, but were not excluded or detached."""
        if not holders:
            return set()
        unplaced = (self.members & holders) - self.detaching_with_prune - self.placed(policy)
        return unplaced.difference(*(route.excluded for route in self.routes(policy) if not route.restricted))

    def is_released(self, key: ReplicaKey) -> bool:
        """Whether the root's status says that the brake has let the replica's removal through."""
        return key.cluster in self._released.get(key.root, ())

    def bound_to(self, placement: PlacementKey) -> Set[Key]:
        """The root Policies that a binding ties to the placement, directly or through a set."""
        return self._policies_by_placement[placement]

    def unverified_cause(self, key: ReplicaKey) -> str:
        """Why the cluster's last heartbeat did not vouch for the replica's verdict. Empty if it did."""
        unverified = self._unverified.get(key.cluster)
        return unverified.cause_for(names.replica_name(key.root)) if unverified else ""

    def undecided_reason(self, route: Route) -> str | None:
        """Why the route's list of clusters cannot be trusted to be complete, or None if it can."""
        if not route.placement.kind:
            return f"the placementRef of PlacementBinding {route.binding} is not valid; name a Placement"
        if self.exists(route.placement) and not self._decisions.is_decided(route.placement):
            kind, namespace, name = route.placement
            placements = self.scheduling.placements if kind == "Placement" else self.scheduling.rules
            fault = find_condition(placements[Key(namespace, name)].status.conditions, MISCONFIGURED)
            if fault and fault.status == "True":
                return f"{kind} {name} is misconfigured: {fault.message.removesuffix('.')}"
            return f"{kind} {name} has not been scheduled yet"
        return None

    def unsettled_reason(self, policy: Key) -> str | None:
        """Why the policy's clusters are not yet all known, or are about to change."""
        for route in self.routes(policy):
            if not route.restricted and (reason := self.undecided_reason(route)):
                return reason
            if not route.restricted and not self._decisions.is_settled(route.placement):
                return f"Placement {route.placement.name} is being scheduled"
        return None

    def next_expiry(self) -> datetime | None:
        """When the next exclusion expires."""
        exclusions = (exclusion for found in self.sets.values() for exclusion in found.spec.exclusions)
        return min((e.expires for e in exclusions if e.expires and not e.has_expired(self.now)), default=None)

    def advance_clock(self, now: datetime) -> Affected:
        """Moves the Fleet's time, and returns what the exclusions that expire with that affect."""
        affected, earlier, self.now = Affected(), self.now, now
        for key, found in self.sets.items():
            if any(e.has_expired(earlier) != e.has_expired(now) for e in found.spec.exclusions):
                affected.sets.add(key)
                self._update_routes(_member_keys(found), affected)
        return affected

    def replicas_on(self, cluster: str) -> set[ReplicaKey]:
        """A key for each policy whose placements list the cluster."""
        placements = self._decisions.by_cluster[cluster]
        return {ReplicaKey(root, cluster) for p in placements for root in self._policies_by_placement[p]}

    def observe(self, old: Kind | None, new: Kind | None) -> Affected:
        """Takes in the creation, update or deletion of one object, and returns what that affects."""
        affected = Affected()
        self.scheduling.put(old, new)
        match new or old:
            case PlacementDecision():  # First, as one change can rewrite many.
                self._put_page(old, new, affected)
            case Policy(key=key):
                self._put_root(key, new if isinstance(new, Policy) else None, affected)
            case PolicySet(key=key):
                self._put_set(key, new if isinstance(new, PolicySet) else None, affected)
            case PlacementBinding(key=key):
                self._put_binding(key, new if isinstance(new, PlacementBinding) else None, affected)
            case ManagedCluster(key=key):
                self._put_cluster(key.name, new if isinstance(new, ManagedCluster) else None, affected)
            case Placement(key=key):
                self._put_placement(PlacementKey("Placement", *key), new, affected)
            case PlacementRule(key=key):
                self._put_page(old, new, affected)
                self._put_placement(PlacementKey("PlacementRule", *key), new, affected)
            case ManagedClusterSet() | ManagedClusterSetBinding() if _spec_of(old) != _spec_of(new):
                for placement in self.scheduling.placements:
                    self._placement_changed(PlacementKey("Placement", *placement), frozenset(), affected)
            case StoredRevision():
                self._put_revision(cast(StoredRevision | None, old), cast(StoredRevision | None, new), affected)
        return affected

    def observe_heartbeat(self, cluster: str, unverified: Unverified | None) -> Affected:
        """Takes in what a cluster's Lease does not vouch for, and returns the statuses that this affects."""
        affected, before = Affected(), self._unverified.pop(cluster, None)
        if unverified:
            self._unverified[cluster] = unverified
        for key in self.replicas_on(cluster) if unverified != before else ():
            affected.add(key.root, [cluster])
        return affected

    def _put_root(self, key: Key, new: Policy | None, affected: Affected) -> None:
        old, old_pins = self.roots.pop(key, None), self.revisions.pins.get(key)
        if new:
            self.roots[key] = new
        edited = _authored_fields(old) != _authored_fields(new)
        self.revisions.put_root(key, old, new, edited=edited)
        affected.sets.update(self._sets_by_member[key])
        if edited:
            self._content_changed(key, affected)
        elif old_pins and old_pins != (pins := self.revisions.pins[key]):
            moved = (c for c in self.candidates(key) if old_pins.revision_on(c) != pins.revision_on(c))
            affected.add(key, moved if old_pins.is_rolled_back == pins.is_rolled_back else self.candidates(key))
        before = self._released.pop(key, frozenset())
        if released := _released(new):
            self._released[key] = released
            affected.add(key, released - before)

    def _put_revision(self, old: StoredRevision | None, new: StoredRevision | None, affected: Affected) -> None:
        self.revisions.put_stored(old, new)
        for revision in filter(None, (old, new)):
            affected.add(revision.root)
            pins = self.revisions.pins.get(revision.root)
            if pins and revision.data.id in {pins.last_good, *pins.by_cluster.values()} - {pins.current}:
                self._content_changed(revision.root, affected)

    def _content_changed(self, root: Key, affected: Affected) -> None:
        self._contents.pop(root, None)
        self._enforced_selections.pop(root, None)
        stored = (version.root for version in self.revisions.versions(root))
        versions = (self.roots[root], *stored) if root in self.roots else ()
        before = self._sets_depended_on.pop(root, set())
        if after := {key for version in versions for key in sets_depended_on(version)}:
            self._sets_depended_on[root] = after
        self._dependents_by_set.move(root, before, after)
        affected.add(root, self.candidates(root))

    def _put_set(self, key: Key, new: PolicySet | None, affected: Affected) -> None:
        old = self.sets.pop(key, None)
        if new:
            self.sets[key] = new
        affected.sets.add(key)
        if (old and old.spec) == (new and new.spec):
            return
        before, after = _member_keys(old), _member_keys(new)
        self._sets_by_member.move(key, before, after)
        self._update_routes({*before, *after}, affected)
        if before != after or not (old and new):
            for dependent in self._dependents_by_set[key]:
                self._content_changed(dependent, affected)

    def _put_binding(self, key: Key, new: PlacementBinding | None, affected: Affected) -> None:
        old = self.bindings.pop(key, None)
        if new:
            self.bindings[key] = new
        before, after = _subjects(old), _subjects(new)
        self._bindings_by_subject.move(key, before, after)
        policies = set()
        for kind, subject in before | after:
            if kind == "Policy":
                policies.add(subject)
            else:
                affected.sets.add(subject)
                policies.update(_member_keys(self.sets.get(subject)))
        self._update_routes(policies, affected)

    def _update_routes(self, policies: Iterable[Key], affected: Affected) -> None:
        for policy in policies:
            subjects = [("Policy", policy), *(("PolicySet", key) for key in self._sets_by_member[policy])]
            bindings = {key for subject in subjects for key in self._bindings_by_subject[subject]}
            old = self._routes.pop(policy, ())
            new = routes_of(policy, (self.bindings[key] for key in bindings), self.sets, self.now)
            if new:
                self._routes[policy] = new
            if old != new:
                self._policies_by_placement.move(policy, (r.placement for r in old), (r.placement for r in new))
                affected.add(policy, self._clusters_between(old, new))

    def _clusters_between(self, old: Iterable[Route], new: Iterable[Route]) -> set[str]:
        """The clusters that the old and the new routes may treat differently."""

        def without_exclusions(route: Route) -> Route:
            return replace(route, excluded=frozenset(), informed=frozenset())

        before = {without_exclusions(route): route for route in old}
        after = {without_exclusions(route): route for route in new}
        clusters: set[str] = set()
        for route in before.keys() | after.keys():
            if route in before and route in after:  # Only its exclusions differ.
                clusters |= before[route].excluded ^ after[route].excluded
                clusters |= before[route].informed ^ after[route].informed
            else:
                clusters |= self.listed(route.placement)
        return clusters

    def _put_cluster(self, name: str, new: ManagedCluster | None, affected: Affected) -> None:
        before = (name in self.members, name in self.detaching_with_prune, self.unreachable.pop(name, None))
        self.members.discard(name)
        self.detaching_with_prune.discard(name)
        self.in_outage.discard(name)
        if new and new.is_member:
            self.members.add(name)
            if new.is_in_outage:
                self.in_outage.add(name)
            if new.metadata.annotations.get(membership.DETACHING) == "prune":
                self.detaching_with_prune.add(name)
            if new.last_seen:
                self.unreachable[name] = new.last_seen
        if before != (name in self.members, name in self.detaching_with_prune, self.unreachable.get(name)):
            for key in self.replicas_on(name):
                affected.add(key.root, [name])
                affected.sets.update(self._sets_by_member[key.root])

    def _put_placement(self, placement: PlacementKey, new: Kind | None, affected: Affected) -> None:
        self._placement_changed(placement, self._decisions.put_placement(placement, new), affected)

    def _put_page(self, old: Kind | None, new: Kind | None, affected: Affected) -> None:
        for placement, clusters in self._decisions.put_page(old, new):
            self._placement_changed(placement, clusters, affected)

    def _placement_changed(self, placement: PlacementKey, clusters: Set[str], affected: Affected) -> None:
        for policy in self._policies_by_placement[placement]:
            affected.add(policy, clusters)
            affected.sets.update(self._sets_by_member[policy])


def _authored_fields(root: Policy | None) -> object:
    if root is None:
        return None
    # Python takes 1 and true to be equal, and a root that was created anew may have the same generation.
    return root.metadata.uid, root.metadata.generation, root.metadata.labels, root.metadata.annotations, root.spec


def _spec_of(obj: Kind | None) -> object:
    return getattr(obj, "spec", None)


def _member_keys(policy_set: PolicySet | None) -> list[Key]:
    return [Key(policy_set.metadata.namespace, name) for name in policy_set.spec.members] if policy_set else []


def _subjects(binding: PlacementBinding | None) -> set[tuple[str, Key]]:
    return {(s.kind, Key(binding.metadata.namespace, s.name)) for s in binding.subjects} if binding else set()


def _released(root: Policy | None) -> frozenset[str]:
    return root.status.brake.released_clusters if root and root.status.brake else frozenset()
