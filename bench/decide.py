"""Times the hub's decisions in memory, for 3,500 clusters by 50 policies and for a tenth of the clusters."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import orjson

from bench import manifests
from bench.figures import Figure, Options, percentile
from muster_common import clock
from muster_common.api.base import Kind
from muster_common.api.binding import PlacementBinding
from muster_common.api.cluster import ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from muster_common.api.names import REVISION
from muster_common.api.placement import Placement, PlacementDecision
from muster_common.api.policy import Policy
from muster_common.objects import Key, Object
from muster_hub.fleet.fleet import Affected, Fleet
from muster_hub.fleet.replica import Delivered, DeliveryResult, Replica, ReplicaKey, ReplicaStatus
from muster_hub.placement.candidates import PlacementCandidates
from muster_hub.placement.cluster_sets import bound_sets
from muster_hub.placement.criteria import Criteria
from muster_hub.placement.decision_pages import Page, pages_of, plan_writes
from muster_hub.placement.scheduling import InputErrors, schedule
from muster_hub.status.root import RootStatusBuilder

_PLACEMENTS = 10
_POLICIES_EACH = 5
_CHANGES = 21
# The last two go with the writes of PlacementDecisions, of which ten times the clusters need nine times as many.
_STEPS = ("placement", "replicas", "roll-up", "ordering writes", "reading pages")
_NO_ERRORS = InputErrors(watch_error=None, clusters={}, scores={}, sets={}, set_bindings={}, readable_set_bindings=())


class _Hub:
    """Calls the decisions as the controllers do, and keeps the time that each step takes. Every replica complies."""

    def __init__(self, clusters: list[ManagedCluster]) -> None:
        self.spent: Counter[str] = Counter()
        self._now = clock.now()
        self._fleet = Fleet(now=self._now)
        self._objects: dict[tuple[type[Kind], Key], Kind] = {}
        self._replicas: defaultdict[Key, dict[str, Replica]] = defaultdict(dict)
        self._outcomes: defaultdict[Key, dict[str, DeliveryResult]] = defaultdict(dict)
        self._roll_ups: defaultdict[Key, RootStatusBuilder] = defaultdict(RootStatusBuilder)
        self._touched = Affected()
        self._placements: list[tuple[Placement, PlacementCandidates, dict[str, PlacementDecision]]] = []
        self._observe(*clusters)
        everything = {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}}
        sets = [ManagedClusterSet.read({"metadata": {"name": "global"}, "spec": everything})]
        bindings = [ManagedClusterSetBinding.read(manifests.manifest("", "", "global", spec={"clusterSet": "global"}))]
        for group in range(_PLACEMENTS):
            names = [f"p{group}-{number}" for number in range(_POLICIES_EACH)]
            where, binding = manifests.placed(f"g{group}", names, {"matchLabels": {"vendor": "Kubernetes"}})
            placement = Placement.read(where)
            self._observe(*(Policy.read(manifests.policy(name, [manifests.config_map(name)])) for name in names))
            self._observe(PlacementBinding.read(binding))
            with self._timed("placement"):
                criteria = Criteria(placement, bound_sets(manifests.NAMESPACE, sets, bindings))
                self._placements.append((placement, PlacementCandidates(criteria, clusters, {}), {}))
            self._schedule(*self._placements[-1])
        self._settle()

    def change_cluster(self, cluster: ManagedCluster) -> None:
        self._observe(cluster)
        for placement, candidates, stored in self._placements:
            with self._timed("placement"):
                changed = candidates.update(cluster.metadata.name, cluster, {})
            if changed:
                self._schedule(placement, candidates, stored)
        self._settle()

    def _schedule(
        self, placement: Placement, candidates: PlacementCandidates, stored: dict[str, PlacementDecision]
    ) -> None:
        with self._timed("reading pages"):
            existing = pages_of(stored.values())
        with self._timed("placement"):
            result = schedule(placement, candidates, existing, usage={}, errors=_NO_ERRORS, now=self._now)
        with self._timed("ordering writes"):
            writes = plan_writes(placement, existing, result.pages)
        events = [_event(placement, name, page) for name, page in writes if page]
        with self._timed("reading pages"):
            decisions = list(map(PlacementDecision.read, events))
        stored.update((decision.metadata.name, decision) for decision in decisions)
        self._observe(*decisions)
        with self._timed("replicas"):
            for gone in [stored.pop(name) for name, page in writes if not page]:
                self._note(self._fleet.observe(self._objects.pop((PlacementDecision, gone.key)), None))
        self._observe(placement.model_copy(update={"status": result.status}))

    def _observe(self, *objects: Kind) -> None:
        with self._timed("replicas"):
            for obj in objects:
                key = type(obj), obj.key
                self._note(self._fleet.observe(self._objects.get(key), obj))
                self._objects[key] = obj

    def _note(self, touched: Affected) -> None:
        for root, clusters in touched.roots.items():
            self._touched.add(root, clusters)

    def _settle(self) -> None:
        touched, self._touched = self._touched, Affected()
        with self._timed("replicas"):
            for key in touched.replicas:
                self._deliver(key)
                self._roll_ups[key.root].touch(key.cluster)
        with self._timed("roll-up"):
            for root in touched.roots:
                policy, replica_on = self._fleet.roots[root], self._replicas[root].get
                self._roll_ups[root].status(policy, self._fleet, replica_on, self._outcomes[root], now=self._now)

    def _deliver(self, key: ReplicaKey) -> None:
        self._replicas[key.root].pop(key.cluster, None)
        self._outcomes[key.root].pop(key.cluster, None)
        if wanted := self._fleet.wanted(key):
            revision = wanted.addressed_to(key)["metadata"]["annotations"][REVISION]
            report = ReplicaStatus(revision, True, "Compliant", "")
            self._replicas[key.root][key.cluster] = Replica(
                key.cluster, "", "", "", revision, revision, "", True, False, False, False, report
            )
            self._outcomes[key.root][key.cluster] = Delivered(revision, revision)

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        started = time.process_time_ns()
        yield
        self.spent[step] += time.process_time_ns() - started


def _event(placement: Placement, name: str, page: Page) -> Object:
    """A page as it comes from the API server: through JSON, as new strings are slower to hash and compare."""
    owners = [placement.owner_reference]
    metadata = {"name": name, "namespace": manifests.NAMESPACE, "labels": page.labels, "ownerReferences": owners}
    decisions = [{"clusterName": cluster, "reason": ""} for cluster in page.clusters]
    return dict(orjson.loads(orjson.dumps({"metadata": metadata, "status": {"decisions": decisions}})))


def _changes(hubs: dict[int, _Hub], label: str, values: tuple[str, str]) -> list[dict[str, float]]:
    """For each hub, the median milliseconds of each step, as one cluster's label goes back and forth.

    The hubs take turns, so that other load on the machine slows both alike.
    """
    samples: dict[int, list[Counter[str]]] = {size: [] for size in hubs}
    for turn in range(_CHANGES):
        for size, hub in hubs.items():
            cluster = manifests.managed_cluster(size // 2)
            cluster["metadata"]["labels"][label] = values[turn % 2]
            hub.spent.clear()
            hub.change_cluster(ManagedCluster.read(cluster))
            samples[size].append(hub.spent.copy())
    return [{step: percentile([one[step] for one in own], 50) / 1e6 for step in _STEPS} for own in samples.values()]


async def measure(options: Options) -> AsyncIterator[Figure]:
    sizes = options.sized(350), options.sized(3500)
    # Models are built on first use, which is not to be timed.
    _Hub([ManagedCluster.read(manifests.managed_cluster(0))])
    hubs = {size: _Hub([ManagedCluster.read(manifests.managed_cluster(n)) for n in range(size)]) for size in sizes}
    whole = [hub.spent.total() / 1e9 for hub in hubs.values()]
    harmless = [sum(spent.values()) for spent in _changes(hubs, "region", ("east", "west"))]
    leaving = _changes(hubs, "vendor", ("Other", "Kubernetes"))
    together = [sum(spent.values()) for spent in leaving]
    for index, size in enumerate(sizes):
        yield Figure(f"{size} clusters: from nothing", whole[index], "s CPU")
        yield Figure(f"{size} clusters: a label that moves no policy", harmless[index], "ms CPU")
        for step, spent in leaving[index].items():
            yield Figure(f"{size} clusters: one leaves or joins 50 policies, {step}", spent, "ms CPU")
        yield Figure("Together", together[index], "ms CPU")
    # "Linear" and "the same" get the margin that `scale` has.
    yield Figure("From nothing, large over small, for each cluster", whole[1] / whole[0] / 10, at_most=1.3)
    yield Figure("A label that moves no policy, large over small", harmless[1] / harmless[0], at_most=1.3)
    yield Figure("Leaving or joining, large over small", together[1] / together[0], at_most=2)
