"""What `muster backup` and `muster restore` make of the labels of clusters and of their namespaces."""

import json

import pytest

from e2e.harness import FaultProxy, eventually, own_fleet, run_muster
from e2e.harness.configuration import manifest
from muster_common.api import claim, membership
from testing.manifests import CLUSTER_GROUP, policy

pytestmark = pytest.mark.own_sandbox

VERSIONS = ("openshiftVersion", "openshiftVersion-major", "openshiftVersion-major-minor")


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with own_fleet(tmp_path_factory.mktemp("labels"), 0) as running:
        yield running.hub


def in_git(name, /, **labels):
    cluster = manifest(f"{CLUSTER_GROUP}/v1", "ManagedCluster", name, spec={"hubAcceptsClient": True})
    cluster["metadata"]["labels"] = labels
    return cluster


def test_a_root_policy_is_saved_though_a_cluster_is_named_like_its_namespace(hub):
    hub.apply(manifest("v1", "Namespace", "taken"), policy("p", "taken"), in_git("taken"), in_git("joined"))
    eventually(lambda: hub.get("Namespace", "joined"))
    hub.apply(policy("p", "joined"))
    saved = json.loads(run_muster("backup", "--kubeconfig", hub.kubeconfig).stdout)["content"]["objects"]
    assert [obj["metadata"]["namespace"] for obj in saved if obj["kind"] == "Policy"] == ["joined", "taken"]


def test_nothing_is_restored_into_a_namespace_that_a_cluster_gets_during_the_restore(hub):
    hub.apply(manifest("v1", "Namespace", "late"), policy("p", "late"))
    saved = run_muster("backup", "--kubeconfig", hub.kubeconfig).stdout
    hub.delete("Namespace", "late")
    eventually(lambda: hub.get("Namespace", "late") is None)
    hub.apply(in_git("late"))
    eventually(lambda: hub.get("Namespace", "late"))

    with FaultProxy(hub.kubeconfig) as proxy, proxy.failing("GET", "/namespaces/late$", 404, times=1):
        result = run_muster("restore", "--kubeconfig", proxy.kubeconfig, input=saved, exits=1)
        assert proxy.seen("POST", r"/namespaces(\?|$)")
    assert "pass --exclude Namespace/late" in result.stderr
    run_muster("restore", "--kubeconfig", hub.kubeconfig, "--exclude", "Namespace/late", input=saved)
    assert hub.get("Policy", "p", "late") is None


@pytest.mark.parametrize("name", ["alone", "after-git"])
def test_a_restored_cluster_can_change_only_the_labels_that_it_could_before(hub, name):
    def labels():
        return hub.get("ManagedCluster", name)["metadata"]["labels"]

    def report(version):
        claims = [{"name": claim.PRODUCT, "value": "OpenShift"}, {"name": claim.OPENSHIFT_VERSION, "value": version}]
        hub.patch("ManagedCluster", name, {"status": {"clusterClaims": claims}}, subresource="status")
        eventually(lambda: labels()["openshiftVersion-major-minor"] == version.rpartition(".")[0])

    accepted = in_git(name, name="shop")
    accepted["metadata"]["annotations"] = {membership.AGENT: "abcde"}
    hub.create(accepted)
    report("4.16.3")
    pinned = in_git(name, **{"openshiftVersion-major": "4"})
    hub.apply(pinned)
    hub.patch("ManagedCluster", name, {"metadata": {"labels": {"openshiftVersion": "4.1.0"}}})
    before, saved = labels(), run_muster("backup", "--kubeconfig", hub.kubeconfig).stdout

    hub.delete("ManagedCluster", name)
    eventually(lambda: hub.get("ManagedCluster", name) is None and hub.get("Namespace", name) is None)
    if name == "after-git":
        hub.apply(pinned)
        eventually(lambda: labels()["name"] == name)
    run_muster("restore", "--kubeconfig", hub.kubeconfig, input=saved)

    assert labels() == before
    report("5.2.0")
    assert [labels()[key] for key in ("name", *VERSIONS)] == ["shop", "4.1.0", "4", "5.2"]
