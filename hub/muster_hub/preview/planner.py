"""Compares the replicas that two states of a hub lead to, and returns the difference as a Plan."""

from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

import orjson

from muster_common.api import names, policy_contents
from muster_common.api.policy import Policy
from muster_common.api.rollout import Brake
from muster_common.digest import same_json
from muster_common.objects import Key, Object, annotations_of, labels_of
from muster_common.text import some_of
from muster_hub.fleet.replica import ReplicaContent, ReplicaKey
from muster_hub.preview.apply import ObjectId, object_id
from muster_hub.preview.exclusions import exclusion_notes
from muster_hub.preview.hub_templates import RenderedReplica, ReplicaRenderer, last_good_versions, may_look_up
from muster_hub.preview.lookups import ObjectStore
from muster_hub.preview.model import Outcome, Plan
from muster_hub.preview.redaction import hides_hub_template, redacted, stand_ins
from muster_hub.preview.revisions import load_rollout_state
from muster_hub.preview.rollout import ReplicaVersion, RolloutPreview
from muster_hub.preview.simulation import SimulatedHub
from muster_hub.propagation.templates.rendering import has_hub_template
from muster_hub.removal.decision import Hold, Keep, KeepOrphaned, decide_removal
from muster_hub.removal.orphans import Orphan, find_orphans, group_orphans

_HIDDEN_CHANGE = "A redacted value changes."
_WITHHELD = (
    "The snapshot withholds a value that these clusters have now, so the plan takes it to change. "
    "With --base, it compares the files with each other."
)
_UNKNOWN_REVISION = (
    "The plan could not read the revision that these clusters run, so it compares with the hub's present spec."
)
_TAKEN_OVER = "Its objects pass to another policy, and are not pruned."
_ROUTING_KINDS = ("PolicySet", "PlacementBinding", "Placement", "PlacementRule", "PlacementDecision")


async def plan(before: Sequence[Object], after: Sequence[Object], *, now: datetime) -> Plan:
    """What changes on the clusters if the hub's objects go from `before` to `after`."""
    old, new = ({object_id(obj): obj for obj in objects} for objects in (before, after))
    earlier = SimulatedHub(old, now)
    later = SimulatedHub(new, now, earlier)
    load_rollout_state(earlier, later)
    return await _Comparison(earlier, later).plan()


class _Renderers:
    """The ReplicaRenderer for each version of one root Policy, in one state of the hub."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._by_version: dict[tuple[int, str], ReplicaRenderer] = {}

    def of(self, version: ReplicaVersion) -> ReplicaRenderer:
        id_ = id(version.root), version.content.revision
        if id_ not in self._by_version:
            self._by_version[id_] = ReplicaRenderer(version.root, version.content, self._store)
        return self._by_version[id_]


class _ClusterGroup(NamedTuple):
    """Clusters that have the same replica now and will have the same, before hub templates are rendered."""

    clusters: set[str]
    current: ReplicaVersion | None
    wanted: ReplicaVersion | None
    held: bool = False
    """The brake holds their removal."""
    held_for: str = ""
    """The mistake that it is held for, if there is one."""
    taken_over: bool = False
    """Other policies there want all the objects that the change would prune."""

    @property
    def leaves_unknown_revision(self) -> bool:
        """Whether the clusters move from a revision that the plan could not read to one that it could."""
        return bool(self.current and self.current.revision_unknown and self.wanted and not self.wanted.revision_unknown)


class _Comparison:
    """Compares two simulated hubs, one root Policy at a time."""

    def __init__(self, old: SimulatedHub, new: SimulatedHub) -> None:
        self._old, self._new = old, new
        self._stores = ObjectStore(old.objects), ObjectStore(new.objects)
        self._changed = _changed(old.objects, new.objects)
        # A changed object affects a get of it, a list of its namespace, and a list of all namespaces.
        self._changed_lookups = {
            ObjectId(id_.group, id_.kind, key)
            for id_ in self._changed
            for key in (id_.key, Key(id_.key.namespace, ""), Key("", ""))
        }
        self._changed_clusters = {id_.key.name for id_ in self._changed if id_.kind == "ManagedCluster"}
        self._with_last_good: defaultdict[Key, set[str]] = defaultdict(set)
        for id_, obj in old.objects.items():
            if id_.model is Policy and names.ROOT_POLICY in labels_of(obj):
                replica = ReplicaKey.of(id_.key)
                self._with_last_good[replica.root].add(replica.cluster)
        self._caveats: defaultdict[tuple[Key, str], set[str]] = defaultdict(set)

    async def plan(self) -> Plan:
        old, new = self._old.fleet, self._new.fleet
        outcomes, rollouts = [], []
        for root in sorted(old.roots.keys() | new.roots.keys()):
            id_ = ObjectId(Policy.resource.group, Policy.resource.kind, root)
            if id_ in self._new.unreadable:
                continue
            rollout = RolloutPreview(root, old, new)
            own = await self._outcomes(root, rollout)
            outcomes += own
            regrouped = root in new.revisions.pins and self._decision_groups_change(root)
            if (own or id_ in self._changed or regrouped) and (forecast := rollout.forecast()):
                rollouts.append(forecast)
        caveats = [f"Policy {root} on {some_of(on)}: {caveat}." for (root, caveat), on in sorted(self._caveats.items())]
        return Plan(outcomes, [*self._new.notes, *caveats, *self._orphan_notes(), *exclusion_notes(old, new)], rollouts)

    def _orphan_notes(self) -> list[str]:
        """A note for each policy that is orphaned on some clusters, and that the files do not bring back there."""
        old, new = self._old, self._new.fleet
        labelled = [Policy.read(obj) for obj in old.objects.values() if names.ORPHANED in labels_of(obj)]

        def stays(orphan: Orphan) -> bool:
            if orphan.reason == "ReplicaOlder":
                return ObjectId(Policy.resource.group, Policy.resource.kind, orphan.root) not in self._changed
            return not new.is_placed(ReplicaKey(orphan.root, orphan.cluster))

        orphans = filter(stays, find_orphans(old.clusters.values(), labelled, old.fleet.roots.values()))
        return [f"Policy {group.root}: {group.line()}" for group in group_orphans(orphans)]

    def _decision_groups_change(self, root: Key) -> bool:
        return self._old.fleet.groups(root) != self._new.fleet.groups(root)

    async def _outcomes(self, root: Key, rollout: RolloutPreview) -> list[Outcome]:
        """The root's outcomes. Clusters whose changes look the same after redaction share one."""
        by_content: dict[object, Outcome] = {}
        by_appearance: dict[object, Outcome] = {}
        renderers = _Renderers(self._stores[0]), _Renderers(self._stores[1])
        for group in self._groups(root, rollout):
            flags = group.held, group.taken_over, group.leaves_unknown_revision
            async for clusters, before, after in self._differences(root, group, *renderers):
                contents = before and before.content.revision, after and after.content.revision, flags
                if contents not in by_content:
                    outcome = _outcome(root, before, after, group)
                    by_content[contents] = by_appearance.setdefault(_appearance(outcome), outcome)
                by_content[contents].clusters.extend(clusters)
        for outcome in by_appearance.values():
            outcome.clusters.sort()
        return sorted(by_appearance.values(), key=lambda outcome: (outcome.action, outcome.clusters[0]))

    def _groups(self, root: Key, rollout: RolloutPreview) -> Iterator[_ClusterGroup]:
        """The groups of clusters whose replica may change. A removal that the hub would not make becomes a caveat."""
        groups = [
            _ClusterGroup(clusters, rollout.before(min(clusters)), rollout.after(min(clusters)))
            for clusters in self._equivalent_clusters(root, rollout)
        ]
        pruning = (g.clusters for g in groups if g.current and policy_contents.prunes(g.current.content.spec, {}))
        brake = rollout.brake(set().union(*pruning))
        for group in groups:
            for part in [group] if group.wanted else self._removals(root, group, rollout, brake):
                yield from _split_by_takeover(part, rollout)

    def _removals(self, root: Key, group: _ClusterGroup, rollout: RolloutPreview, brake: Brake) -> list[_ClusterGroup]:
        """Splits clusters that no longer want the policy into those that lose it and those that the brake holds."""
        if group.current is None:
            return []
        approve = f"`muster rollout approve {root.name} -n {root.namespace}`"
        namespace = ObjectId("", "Namespace", Key("", root.namespace))
        decide = partial(
            decide_removal,
            prunes=policy_contents.prunes(group.current.content.spec, {}),
            containers_intact=namespace in self._new.objects or namespace not in self._old.objects,
            routing_problem=self._unreadable_routing(root.namespace),
            causes=rollout.causes,
        )
        removed, held = set(), set(brake.held)
        for cluster in group.clusters:
            match decide(self._new.fleet, ReplicaKey(root, cluster)):
                case Keep() if cluster in rollout.already_kept:
                    pass
                case Keep(reason) | Hold(reason):
                    self._caveats[root, f"its removal is held, as {reason}"].add(cluster)
                case KeepOrphaned():
                    self._caveats[root, f"it is deleted with its namespace, and so orphaned until {approve}"].add(
                        cluster
                    )
                case _ if cluster in held and cluster in rollout.already_held:
                    self._caveats[root, f"its removal is already held, until {approve}"].add(cluster)
                case _:
                    removed.add(cluster)
        return [
            group._replace(clusters=removed - held),
            group._replace(clusters=removed & held, held=True, held_for=brake.cause),
        ]

    async def _differences(
        self, root: Key, group: _ClusterGroup, earlier: _Renderers, later: _Renderers
    ) -> AsyncIterator[tuple[list[str], RenderedReplica | None, RenderedReplica | None]]:
        """Yields the clusters of the group whose rendered replica changes, with the replica before and after."""
        old, new = self._old, self._new
        clusters, current, wanted, *_ = group
        if wanted and self._changed and hides_hub_template(wanted.content.spec):
            self._caveats[root, "the snapshot withholds a hub template, as it may hold a Secret value"] |= clusters
        edited = self._clusters_with_new_inputs(group)
        first, second = current and earlier.of(current), wanted and later.of(wanted)
        with_last_good = self._with_last_good[root]
        alike: defaultdict[object, list[str]] = defaultdict(list)
        for cluster in sorted(clusters if self._lookups_may_change(wanted) else edited):
            inputs = (
                first and first.inputs_of(old.clusters[cluster]),
                second and second.inputs_of(new.clusters[cluster]),
            )
            alike[cluster if cluster in with_last_good else (cluster in edited, inputs)].append(cluster)
        if first:
            await first.prerender([old.clusters[same[0]] for same in alike.values()])
        if second:
            await second.prerender([new.clusters[same[0]] for same in alike.values() if same[0] in edited])
        pending = deque(alike.values())
        while pending:
            cluster, *others = pending.popleft()
            last_good = self._last_good(ReplicaKey(root, cluster)) if cluster in with_last_good else None
            before = await first.replica(old.clusters[cluster], last_good) if first else None
            # A replica whose inputs are the same is not rendered again, or a call of `now` would look like a change.
            after, caveats = before, []
            if not first or cluster in edited or first.read_any(cluster, self._changed_lookups):
                after = await second.replica(new.clusters[cluster], before) if second else None
                caveats = [caveat for replica in (before, after) if replica for caveat in replica.caveats]
            if others and any(renderer and renderer.is_only_for(cluster) for renderer in (first, second)):
                pending.extend([other] for other in others)
                others = []
            for caveat in caveats:
                self._caveats[root, caveat].update([cluster], others)
            unchanged = before and after and before.content.revision == after.content.revision
            if group.leaves_unknown_revision or not unchanged:
                yield [cluster, *others], before, after

    def _clusters_with_new_inputs(self, group: _ClusterGroup) -> set[str]:
        """The clusters for which the policy's content changes, or the variables that its hub templates get."""
        clusters, current, wanted, *_ = group
        if not (current and wanted) or group.leaves_unknown_revision:
            return clusters
        if current.content.revision != wanted.content.revision:
            return clusters
        if not has_hub_template(wanted.content.spec):
            return set()
        if _labels_and_annotations(current.root) != _labels_and_annotations(wanted.root):
            return clusters
        return clusters & self._changed_clusters

    def _lookups_may_change(self, version: ReplicaVersion | None) -> bool:
        """Whether a hub template of this version may look up an object of a kind that has changed."""
        if not (version and has_hub_template(version.content.spec)):
            return False
        return may_look_up(version.root, {changed.kind for changed in self._changed})

    def _equivalent_clusters(self, root: Key, rollout: RolloutPreview) -> list[set[str]]:
        """The root's clusters, in groups whose members are treated alike by both Fleets."""
        fleets = self._old.fleet, self._new.fleet
        groups = [fleets[0].candidates(root) | fleets[1].candidates(root) | rollout.already_kept]
        partitions: list[Set[str]] = [*rollout.partitions()]
        for fleet in fleets:
            partitions += fleet.members, fleet.detaching_with_prune
            for route in fleet.routes(root):
                partitions += fleet.listed(route.placement), route.excluded, route.informed
        for partition in filter(None, partitions):
            groups = [part for group in groups for part in _split(group, partition)]
        return [group for group in groups if group]

    def _unreadable_routing(self, namespace: str) -> str | None:
        """Names an invalid object that could place the namespace's policies on more clusters, if there is one."""
        for id_ in self._new.unreadable:
            if id_.key.namespace == namespace and id_.kind in _ROUTING_KINDS:
                return f"{id_} cannot be read"
        return None

    def _last_good(self, key: ReplicaKey) -> RenderedReplica | None:
        """The last good templates of a replica, if the snapshot recorded any."""
        objects, resource = self._old.objects, Policy.resource
        stored = objects.get(ObjectId(resource.group, resource.kind, key.object_key))
        if stored is None or names.ORPHANED in labels_of(stored):
            return None
        root = objects[ObjectId(resource.group, resource.kind, key.root)]
        content = ReplicaContent.of({}, {}, last_good_versions(stored, root)["spec"])
        return RenderedReplica(content, content)


def _split(clusters: set[str], partition: Set[str]) -> list[set[str]]:
    """The clusters that are in the partition and those that are not, leaving out an empty part."""
    if clusters <= partition:
        return [clusters]
    inside = clusters.intersection(partition)
    return [inside, clusters - inside] if inside else [clusters]


def _split_by_takeover(group: _ClusterGroup, rollout: RolloutPreview) -> list[_ClusterGroup]:
    """Sets apart the clusters on which other policies want all that the change would prune."""
    before, after = (version.content.spec if version else {} for version in (group.current, group.wanted))
    if before is after or not (lost := policy_contents.pruned_selections(before, after)):
        return [group]
    taken = {cluster for cluster in group.clusters if rollout.causes.is_taken_over(cluster, lost)}
    return [group._replace(clusters=group.clusters - taken), group._replace(clusters=taken, taken_over=True)]


def _outcome(root: Key, before: RenderedReplica | None, after: RenderedReplica | None, group: _ClusterGroup) -> Outcome:
    old = before.content.spec if before else {}
    new = after.content.spec if after else {}
    outcome = Outcome(
        policy=root,
        action="update" if before and after else "add" if after else "remove",
        clusters=[],
        before=_redacted_replica(before),
        after=_redacted_replica(after),
        starts_enforcing=policy_contents.starts_enforcing(old, new),
        prunes=policy_contents.prunes(old, new) and not group.taken_over,
        notes=[
            *(after.notes if after else ()),
            *([_TAKEN_OVER] if group.taken_over else ()),
            *([f"The cause may be a mistake: {group.held_for}."] if group.held_for else ()),
        ],
        held=group.held,
    )
    if group.leaves_unknown_revision:
        return replace(outcome, notes=[*outcome.notes, _UNKNOWN_REVISION])
    if after and stand_ins(old) - stand_ins(new):
        return replace(outcome, notes=[*outcome.notes, _WITHHELD])
    if same_json(outcome.before, outcome.after):
        return replace(outcome, notes=[*outcome.notes, _HIDDEN_CHANGE])
    return outcome


def _appearance(outcome: Outcome) -> bytes:
    """Equal for the outcomes of one policy that look the same."""
    return orjson.dumps(vars(outcome) | {"policy": None})


def _redacted_replica(replica: RenderedReplica | None) -> Object | None:
    if replica is None:
        return None
    shown = replica.shown
    return dict(redacted({"labels": shown.labels, "annotations": shown.annotations, "spec": shown.spec}))


def _labels_and_annotations(root: Policy) -> object:
    return root.metadata.labels, root.metadata.annotations


def _changed(old: Mapping[ObjectId, Object], new: Mapping[ObjectId, Object]) -> set[ObjectId]:
    """The objects that were added, removed or edited. Metadata that the server maintains is ignored."""

    def authored(obj: Object) -> object:
        annotations = {name: value for name, value in annotations_of(obj).items() if name != names.LAST_APPLIED}
        return labels_of(obj), annotations, obj | {"metadata": None}

    applied = (id_ for id_ in old.keys() & new.keys() if old[id_] is not new[id_])
    return (old.keys() ^ new.keys()) | {id_ for id_ in applied if not same_json(authored(old[id_]), authored(new[id_]))}
