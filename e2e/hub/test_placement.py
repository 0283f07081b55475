"""Placements and PlacementRules on a real hub, with ManagedClusters that have no agent."""

import asyncio
from contextlib import aclosing

import pytest

from e2e.harness import assert_eventually, eventually, metrics, placement, proxied, unique
from e2e.harness.background import wait_for
from muster_common.api import names
from muster_common.api.placement import GROUP_NAME, MISCONFIGURED, SATISFIED, PlacementDecision
from muster_common.kube import connect
from muster_common.objects import labels_of, version_of

GROUP = names.CLUSTER_GROUP


class Clusters:
    """The ManagedClusters of one test, which refers to them by short names."""

    def __init__(self, hub, namespace):
        self.hub, self.namespace = hub, namespace
        self.labels = {"fleet": namespace}
        self.created = set()

    def name(self, short):
        return f"{self.namespace}-{short}"

    def add(self, short, *, accepted=True, **labels):
        self.created.add(self.name(short))
        metadata = {"name": self.name(short), "labels": self.labels | labels}
        spec = {"hubAcceptsClient": accepted}
        self.hub.apply({"apiVersion": f"{GROUP}/v1", "kind": "ManagedCluster", "metadata": metadata, "spec": spec})

    def patch(self, short, patch, **options):
        self.hub.patch("ManagedCluster", self.name(short), patch, **options)

    def place(self, name, **spec):
        self.hub.apply(placement(name, self.namespace, labels=self.labels, **spec))

    def pages(self, name):
        return self.hub.list("PlacementDecision", self.namespace, labels=f"{names.PLACEMENT}={name}")

    def listed(self, page):
        return [entry["clusterName"].removeprefix(self.name("")) for entry in page["status"]["decisions"]]

    def expect(self, name, *pages):
        """Waits until the Placement has these PlacementDecisions, each given as its clusters' short names."""

        def decided():
            assert ["".join(self.listed(page)) for page in self.pages(name)] == list(pages)

        assert_eventually(decided)

    def condition(self, kind, name, type_, reason):
        """Waits for a condition with this type and reason, and returns it."""

        def reported():
            conditions = self.hub.get(kind, name, self.namespace)["status"]["conditions"]
            return next((c for c in conditions if (c["type"], c["reason"]) == (type_, reason)), None)

        return eventually(reported)


@pytest.fixture
def fleet(hub, namespace):
    fleet = Clusters(hub, namespace)
    yield fleet
    for name in fleet.created:
        hub.delete("ManagedCluster", name)
        hub.delete("Namespace", name)


def test_a_placement_follows_clusters_and_recovers_from_bad_edits(hub, namespace, fleet):
    fleet.add("a")
    fleet.add("b")
    fleet.add("c", accepted=False)
    fleet.place("p", tolerations=[{"key": "down", "operator": "Exists", "tolerationSeconds": 2}])
    fleet.expect("p", "ab")
    fleet.condition("Placement", "p", SATISFIED, "AllDecisionsScheduled")
    assert hub.kubectl("get", "placement", "p", "-n", namespace).split()[6:9] == ["True", "AllDecisionsScheduled", "2"]

    fleet.add("c")
    fleet.patch("a", {"spec": {"taints": [{"key": "down", "effect": "NoSelect"}]}})
    fleet.expect("p", "bc")  # No event causes this: the toleration expires.

    def select_by(expression):
        selector = {"labelSelector": {"matchLabels": fleet.labels}, "celSelector": {"celExpressions": [expression]}}
        hub.patch("Placement", "p", namespace, {"spec": {"predicates": [{"requiredClusterSelector": selector}]}})

    before = fleet.pages("p")
    select_by("managedCluster.status.version.kubernetes ==")
    assert "does not compile" in fleet.condition("Placement", "p", MISCONFIGURED, "Misconfigured")["message"]
    assert fleet.pages("p") == before

    select_by("semver(managedCluster.status.version.kubernetes, true).minor() > 30")
    fleet.expect("p", "")
    fleet.patch("c", {"status": {"version": {"kubernetes": "v1.34.1"}}}, subresource="status")
    fleet.expect("p", "c")

    hub.patch("PlacementDecision", "p-decision-1", namespace, {"status": {"decisions": []}}, subresource="status")
    fleet.expect("p", "c")
    hub.delete("PlacementDecision", "p-decision-1", namespace)
    fleet.expect("p", "c")
    assert fleet.pages("p")[0]["metadata"]["ownerReferences"][0]["name"] == "p"
    hub.delete("Placement", "p", namespace)
    fleet.expect("p")


def test_deleting_the_namespace_of_a_placement_causes_no_warning(sandbox, hub, namespace, fleet):
    def failures():
        return sum(
            metrics(sandbox, "hub", "controller_runtime_reconcile_total", controller="placement", result="error")
        )

    fleet.place("p")
    fleet.expect("p", "")
    before = failures()
    hub.delete("Namespace", namespace)
    hub.delete("PlacementDecision", "p-decision-1", namespace)  # Kubernetes may delete it before the Placement.
    eventually(lambda: failures() > before + 1)
    assert f"{namespace} because it is being terminated" not in sandbox.processes.tail("hub", 100)


def test_a_placement_selects_only_from_bound_sets(hub, namespace, fleet):
    name = unique("set")
    fleet.add("a", **{names.CLUSTER_SET: name})
    fleet.add("b")
    hub.delete("ManagedClusterSetBinding", "global", namespace)
    fleet.place("p")
    advice = fleet.condition("Placement", "p", SATISFIED, "NoManagedClusterSetBindings")["message"]
    assert "Create a ManagedClusterSetBinding" in advice
    fleet.expect("p", "")

    def bind(set_name):
        metadata = {"name": set_name, "namespace": namespace}
        header = {"apiVersion": f"{GROUP}/v1beta2", "kind": "ManagedClusterSetBinding"}
        hub.apply(header | {"metadata": metadata, "spec": {"clusterSet": set_name}})

    bind(name)
    fleet.condition("ManagedClusterSetBinding", name, "Bound", "ClusterSetNotFound")
    hub.apply({"apiVersion": f"{GROUP}/v1beta2", "kind": "ManagedClusterSet", "metadata": {"name": name}})
    try:
        fleet.condition("ManagedClusterSetBinding", name, "Bound", "ClusterSetBound")
        fleet.condition("ManagedClusterSet", name, "ClusterSetEmpty", "ClustersSelected")
        hub.patch("ManagedClusterSet", name, {"status": {"conditions": []}}, subresource="status")
        fleet.condition("ManagedClusterSet", name, "ClusterSetEmpty", "ClustersSelected")
        bind("default")
        fleet.expect("p", "ab")

        before = fleet.pages("p")
        bad = {"selectorType": "LabelSelector", "labelSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}
        hub.patch("ManagedClusterSet", name, {"spec": {"clusterSelector": bad}})
        assert name in fleet.condition("Placement", "p", MISCONFIGURED, "Misconfigured")["message"]
        hub.delete("ManagedClusterSet", "default")
        eventually(lambda: hub.get("ManagedClusterSet", "default"))
        assert fleet.pages("p") == before
    finally:
        hub.delete("ManagedClusterSet", name)
    fleet.expect("p", "b")


def test_repaging_never_unlists_a_cluster(sandbox, hub, namespace, fleet):
    for short in "bcd":
        fleet.add(short)
    fleet.place("p", decisionStrategy={"groupStrategy": {"clustersPerDecisionGroup": 1}})
    fleet.expect("p", "b", "c", "d")
    pages = {page["metadata"]["name"]: page for page in fleet.pages("p")}
    since = max(map(version_of, pages.values()), key=int)

    fleet.add("a")
    fleet.expect("p", "a", "b", "c", "d")
    fleet.add("d", canary="yes")
    canary = {"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": {"canary": "yes"}}}}
    fleet.place("p", decisionStrategy={"groupStrategy": {"clustersPerDecisionGroup": 1, "decisionGroups": [canary]}})
    fleet.expect("p", "d", "a", "b", "c")  # Every cluster moves to the next page, so no page can be written first.
    assert [labels_of(page)[GROUP_NAME] for page in fleet.pages("p")] == ["canary", "", "", ""]
    last = max(int(version_of(page)) for page in fleet.pages("p"))

    async def replay():
        async with asyncio.timeout(30), connect(sandbox.kubeconfig()) as client:
            events = client.watch(PlacementDecision.resource, namespace, since=since, labels=f"{names.PLACEMENT}=p")
            async with aclosing(events):
                async for event, page in events:
                    if event == "DELETED":
                        del pages[page["metadata"]["name"]]
                    elif event != "BOOKMARK":
                        pages[page["metadata"]["name"]] = page
                    assert set("bcd") <= {short for page in pages.values() for short in fleet.listed(page)}
                    if int(version_of(page)) >= last:
                        return

    wait_for(replay())


def test_balancing_placement_rules_a_restart_and_a_failing_watch(sandbox, hub, namespace, fleet):
    for short in "abc":
        fleet.add(short)
    for name in ("p", "q", "r"):
        fleet.place(name, numberOfClusters=1)

    def spread():
        assert sorted(short for name in "pqr" for page in fleet.pages(name) for short in fleet.listed(page)) == [*"abc"]

    assert_eventually(spread)
    fleet.place("all")
    hub.apply(
        {
            "apiVersion": f"{names.APPS_GROUP}/v1",
            "kind": "PlacementRule",
            "metadata": {"name": "rule", "namespace": namespace},
            "spec": {"clusterSelector": {"matchLabels": fleet.labels}},
        }
    )

    def rule_lists(expected):
        eventually(lambda: "".join(fleet.listed(hub.get("PlacementRule", "rule", namespace))) == expected)

    rule_lists("abc")
    for name in ("p", "q", "r", "all"):
        fleet.condition("Placement", name, SATISFIED, "AllDecisionsScheduled")

    with proxied(sandbox, "hub") as proxy:
        fleet.patch("a", {"status": {"allocatable": {"cpu": "4"}}}, subresource="status")
        fleet.place("marker")  # Queued behind the others, so they have been reconciled once it has a status.
        fleet.condition("Placement", "marker", SATISFIED, "AllDecisionsScheduled")
        ours = [write.path for write in proxy.writes if f"/namespaces/{namespace}/" in write.path]
        assert [path for path in ours if "marker" not in path and "placementdecisions?" not in path] == []

        with proxy.failing("GET", "managedclustersetbindings", 500) as fault:
            proxy.cut_watches("managedclustersetbindings")
            eventually(lambda: fault.hits)
            fleet.patch("c", {"metadata": {"labels": {"fleet": None}}})
            fleet.add("d")
            assert "cannot follow" in fleet.condition("Placement", "all", SATISFIED, "InputsInDoubt")["message"]
            fleet.expect("all", "abcd")
        fleet.expect("all", "abd")

    rule_lists("abd")
    bad = {"matchExpressions": [{"key": "a", "operator": "Is"}]}
    hub.patch("PlacementRule", "rule", namespace, {"spec": {"clusterSelector": bad}})
    fleet.condition("PlacementRule", "rule", MISCONFIGURED, "Misconfigured")
    rule_lists("abd")
