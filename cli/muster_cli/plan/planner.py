"""The difference between the replicas that two states of a hub lead to."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence, Set
from dataclasses import replace
from datetime import datetime

from muster_cli.plan.applying import Identity, identity
from muster_cli.plan.hub_templates import Replica, Shelf, Templated, has_hub_templates, last_good_versions, may_read
from muster_cli.plan.model import Outcome, Plan
from muster_cli.plan.settling import SettledHub
from muster_cli.plan.withholding import hides_hub_template, redacted, restored
from muster_common.api import names
from muster_common.api.policy import Policy
from muster_common.objects import Key, Object, annotations_of, labels_of
from muster_common.wording import some_of
from muster_hub.propagation import hazards
from muster_hub.propagation.replica import Content, ReplicaKey

_HIDDEN_CHANGE = "A redacted value changes."
_ROUTING_KINDS = ("PolicySet", "PlacementBinding", "Placement", "PlacementRule", "PlacementDecision")


async def plan(before: Sequence[Object], after: Sequence[Object], *, now: datetime) -> Plan:
    old, new = ({identity(obj): obj for obj in objects} for objects in (before, after))
    for which in old.keys() & new.keys():
        if old[which] != new[which]:
            old[which] = restored(old[which], new[which])
    earlier = SettledHub(old, now)
    return await _Comparison(earlier, SettledHub(new, now, earlier)).plan()


class _Side:
    """The replicas of one root in one state of the hub."""

    def __init__(self, hub: SettledHub, shelf: Shelf, root: Key) -> None:
        self._hub, self._shelf, self._root = hub, shelf, root
        self._templated: dict[str, Templated] = {}

    def templated(self, content: Content) -> Templated:
        if content.revision not in self._templated:
            self._templated[content.revision] = Templated(self._hub.fleet.roots[self._root], content, self._shelf)
        return self._templated[content.revision]


class _Comparison:
    def __init__(self, old: SettledHub, new: SettledHub) -> None:
        self._old, self._new = old, new
        self._shelves = Shelf(old.objects), Shelf(new.objects)
        self._changed = _changed(old.objects, new.objects)
        self._reads_changed = {
            (which.group, which.kind, key)
            for which in self._changed
            for key in (which.key, Key(which.key.namespace, ""), Key("", ""))
        }
        self._changed_clusters = {which.key.name for which in self._changed if which.kind == "ManagedCluster"}
        self._has_replicas = any(names.ROOT_POLICY in labels_of(obj) for obj in old.objects.values())
        self._doubts: defaultdict[tuple[Key, str], set[str]] = defaultdict(set)

    async def plan(self) -> Plan:
        outcomes = []
        for root in sorted(self._old.fleet.roots.keys() | self._new.fleet.roots.keys()):
            outcomes += await self._outcomes(root)
        doubts = [f"Policy {root} on {some_of(on)}: {doubt}." for (root, doubt), on in sorted(self._doubts.items())]
        return Plan(outcomes, [*self._new.notes, *doubts])

    async def _outcomes(self, root: Key) -> list[Outcome]:
        by_content: dict[object, Outcome] = {}
        by_appearance: dict[object, Outcome] = {}
        async for cluster, before, after in self._differences(root):
            contents = before and before.content.revision, after and after.content.revision
            if contents not in by_content:
                outcome = _outcome(root, before, after)
                by_content[contents] = by_appearance.setdefault(repr(outcome), outcome)
            by_content[contents].clusters.append(cluster)
        for outcome in by_appearance.values():
            outcome.clusters.sort()
        return sorted(by_appearance.values(), key=lambda outcome: (outcome.action, outcome.clusters[0]))

    async def _differences(self, root: Key) -> AsyncIterator[tuple[str, Replica | None, Replica | None]]:
        old, new = self._old, self._new
        if any(which.model is Policy and which.key == root for which in new.unreadable):
            return
        which = Identity(Policy.resource.group, Policy.resource.kind, root)
        earlier, later = _Side(old, self._shelves[0], root), _Side(new, self._shelves[1], root)
        old_root, new_root = old.fleet.roots.get(root), new.fleet.roots.get(root)
        templated = new_root is not None and has_hub_templates(new.objects[which])
        same_context = not templated or (old_root and new_root and _marks(old_root) == _marks(new_root))
        reads = templated and new_root and may_read(new_root, {changed.kind for changed in self._changed})
        hidden = new_root and self._changed and hides_hub_template(new.objects[which])
        for alike in self._routed_alike(root):
            sample = ReplicaKey(root, min(alike))
            had, wanted = old.fleet.wanted(sample), new.fleet.wanted(sample)
            if wanted is None and had is None:
                continue
            if wanted is None and (hold := self._why_it_stays(sample)):
                self._doubts[root, f"its removal is held, as {hold}"] |= alike
                continue
            if hidden:
                self._doubts[root, "the snapshot withholds a hub template, as it may hold a Secret value"] |= alike
            same = had and wanted and had.revision == wanted.revision and same_context
            edited = alike if not same else alike & self._changed_clusters if templated else set()
            for side, hub, content in ((earlier, old, had), (later, new, wanted)):
                if content:
                    await side.templated(content).prepare([hub.clusters[name] for name in sorted(edited)])
            for cluster in sorted(alike if reads else edited):
                last_good = self._last_good(ReplicaKey(root, cluster)) if self._has_replicas else None
                before = after = await earlier.templated(had).replica(old.clusters[cluster], last_good) if had else None
                # What reads nothing new is not rendered again, or `now` would make a change of it.
                if not had or cluster in edited or earlier.templated(had).read_any(cluster, self._reads_changed):
                    after = await later.templated(wanted).replica(new.clusters[cluster], before) if wanted else None
                    for doubt in (*(before.doubts if before else ()), *(after.doubts if after else ())):
                        self._doubts[root, doubt].add(cluster)
                if not (before and after and before.content.revision == after.content.revision):
                    yield cluster, before, after

    def _routed_alike(self, root: Key) -> list[set[str]]:
        """The root's clusters, in groups whose members neither Fleet can tell apart."""
        fleets = self._old.fleet, self._new.fleet
        groups = [fleets[0].candidates(root) | fleets[1].candidates(root)]
        for fleet in fleets:
            traits: list[Set[str]] = [fleet.members, fleet.emptying]
            for route in fleet.routes(root):
                traits += fleet.listed(route.placement), route.excluded, route.informed
            for trait in traits:
                groups = [part for group in groups for part in (group.intersection(trait), group.difference(trait))]
                groups = [group for group in groups if group]
        return groups

    def _why_it_stays(self, key: ReplicaKey) -> str | None:
        """Why the hub leaves a replica in place that is no longer wanted, if it does."""
        fleet = self._new.fleet
        root = fleet.roots.get(key.root)
        if key.cluster not in fleet.members:
            return "the hub no longer accepts the cluster"
        if root is None or root.spec.disabled or key.cluster in fleet.emptying:
            return None
        unreadable = (
            f"{which} cannot be read"
            for which in self._new.unreadable
            if which.key.namespace == key.root.namespace and which.kind in _ROUTING_KINDS
        )
        questions = (fleet.open_question(route) for route in fleet.routes(key.root) if route.places(key.cluster))
        return next(filter(None, (*unreadable, *questions)), None)

    def _last_good(self, key: ReplicaKey) -> Replica | None:
        objects, resource = self._old.objects, Policy.resource
        stored = objects.get(Identity(resource.group, resource.kind, key.object_key))
        if stored is None:
            return None
        root = objects[Identity(resource.group, resource.kind, key.root)]
        content = Content.of({}, {}, last_good_versions(stored, root)["spec"])
        return Replica(content, content)


def _outcome(root: Key, before: Replica | None, after: Replica | None) -> Outcome:
    old, new = before.content.spec if before else {}, after.content.spec if after else {}
    outcome = Outcome(
        policy=root,
        action="update" if before and after else "add" if after else "remove",
        clusters=[],
        before=_shown(before),
        after=_shown(after),
        starts_enforcing=hazards.starts_enforcing(old, new),
        prunes=hazards.prunes(old, new),
        notes=list(after.notes) if after else [],
    )
    return replace(outcome, notes=[*outcome.notes, _HIDDEN_CHANGE]) if outcome.before == outcome.after else outcome


def _shown(replica: Replica | None) -> Object | None:
    if replica is None:
        return None
    shown = replica.shown
    return dict(redacted({"labels": shown.labels, "annotations": shown.annotations, "spec": shown.spec}))


def _marks(root: Policy) -> object:
    return root.metadata.labels, root.metadata.annotations


def _changed(old: Mapping[Identity, Object], new: Mapping[Identity, Object]) -> set[Identity]:
    def authored(obj: Object) -> object:
        annotations = {name: value for name, value in annotations_of(obj).items() if name != names.LAST_APPLIED}
        return labels_of(obj), annotations, obj | {"metadata": None}

    differing = (which for which in old.keys() & new.keys() if old[which] != new[which])
    return (old.keys() ^ new.keys()) | {which for which in differing if authored(old[which]) != authored(new[which])}
