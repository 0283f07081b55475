"""The deletion guard, through a real API server."""

import json
import ssl
import urllib.request
from base64 import b64decode

import pytest

from e2e.harness import config_map, config_policy, eventually, metrics, place, policy, replicas, states, unique
from e2e.harness.configuration import manifest
from e2e.harness.guard import (
    LOCK,
    WEBHOOK,
    dry_delete,
    guard_namespace,
    locked_config_map,
    refusal,
    unlock,
    with_metadata,
)
from testing.reviews import review_body, stored

CONFIGURATION = ("ValidatingWebhookConfiguration", "muster-guard")


@pytest.fixture
def guarded(cluster1, namespace):
    """A namespace of cluster1 that has opted in. It opts out again, so that it can be deleted."""
    guard_namespace(cluster1, namespace)
    yield namespace
    cluster1.patch("Namespace", namespace, {"metadata": {"labels": {"webhook": None}}})
    # The next test may read the configuration, and expect it to stay as it is.
    eventually(lambda: namespace not in json.dumps(cluster1.get(*CONFIGURATION)["webhooks"]))


def pod(name, namespace, labels=None):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [{"name": "c", "image": "x"}]},
    }


def owned_by(owner):
    return [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **{k: owner["metadata"][k] for k in ("name", "uid")}}
    ]


def widgets(group):
    schema = {"openAPIV3Schema": {"type": "object"}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_a_lock_holds_in_a_namespace_that_opted_in_and_on_cluster_scoped_objects(sandbox, cluster1, namespace):
    for name in ("early", "nginx"):
        cluster1.kubectl("create", "deployment", name, "--image=nginx", "-n", namespace)
        cluster1.kubectl("label", "deployment", name, "deleteLock=enabled", "-n", namespace)
    cluster1.kubectl("delete", "deployment", "early", "-n", namespace)
    guard_namespace(cluster1, namespace)
    assert "cannot be deleted" in eventually(lambda: dry_delete(cluster1, "Deployment", "nginx", namespace))
    assert not cluster1.list("Event", namespace)

    message = cluster1.kubectl("delete", "deployment", "nginx", "-n", namespace, exits=1)
    assert f"Deployment {namespace}/nginx cannot be deleted, as it is locked by the label deleteLock=enabled" in message
    [event] = eventually(lambda: cluster1.list("Event", namespace))
    assert (event["reason"], event["involvedObject"]["name"]) == ("DeletionRefused", "nginx")
    cluster1.kubectl(*message.split("`")[1].split()[1:])
    cluster1.kubectl("delete", "deployment", "nginx", "-n", namespace)

    for kind, version in (("ClusterRole", "rbac.authorization.k8s.io/v1"), ("Namespace", "v1")):
        name = unique("locked")
        cluster1.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": LOCK}})
        assert "is locked" in refusal(cluster1.delete, kind, name)
        unlock(cluster1, kind, name)
        cluster1.delete(kind, name)


def test_a_locked_object_cannot_be_deleted_indirectly(sandbox, cluster1, guarded):
    cluster1.apply(locked_config_map("data", guarded))
    cluster1.kubectl("create", "rolebinding", "team", "--clusterrole=view", "--group=team", "-n", guarded)
    eventually(lambda: dry_delete(cluster1, "ConfigMap", "data", guarded))
    collection = f"/api/v1/namespaces/{guarded}/configmaps"
    assert f"ConfigMap {guarded}/data cannot be deleted" in cluster1.kubectl("delete", "--raw", collection, exits=1)
    assert f"it holds ConfigMap {guarded}/data" in refusal(cluster1.delete, "Namespace", guarded)
    assert cluster1.get("RoleBinding", "team", guarded)

    top = cluster1.apply(config_map("top", guarded))
    middle = cluster1.apply(with_metadata(config_map("middle", guarded), ownerReferences=owned_by(top)))
    cluster1.apply(locked_config_map("leaf", guarded, ownerReferences=owned_by(middle)))
    eventually(lambda: dry_delete(cluster1, "ConfigMap", "middle", guarded))
    assert f"it owns ConfigMap {guarded}/leaf" in refusal(cluster1.delete, "ConfigMap", "top", guarded)
    cluster1.kubectl("delete", "configmap", "top", "-n", guarded, "--cascade=orphan")

    group = f"{guarded}.example.com"
    widget = {
        "apiVersion": f"{group}/v1",
        "kind": "Widget",
        "metadata": {"name": "w", "namespace": guarded, "labels": LOCK},
    }
    cluster1.apply(widgets(group), widget)
    crd = ("CustomResourceDefinition", f"widgets.{group}")
    assert f"it defines Widget {guarded}/w" in refusal(cluster1.delete, *crd)
    unlock(cluster1, f"Widget.{group}", "w", guarded)
    cluster1.delete(*crd)

    eventually(lambda: cluster1.get("ServiceAccount", "default", guarded))
    cluster1.apply(pod("kept", guarded, LOCK), pod("free", guarded))

    def evict(name, **options):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
        return refusal(cluster1.request, "POST", f"/api/v1/namespaces/{guarded}/pods/{name}/eviction", eviction)

    def counted():
        return sum(metrics(sandbox, WEBHOOK, "muster_guard_refusals_total", check="eviction", action="refused"))

    before = counted()
    assert "cannot be deleted or evicted" in evict("kept", dryRun=["All"])
    assert "cannot be deleted or evicted" in evict("kept")
    assert counted() == before + 1
    assert not evict("free")

    cluster1.kubectl("create", "role", "reporter", "--verb=get,patch", "--resource=pods/status", "-n", guarded)
    cluster1.kubectl("create", "rolebinding", "reporter", "--role=reporter", "--user=reporter", "-n", guarded)
    through_status = ["patch", "pod", "kept", "-n", guarded, "--subresource=status", "--as=reporter", "--type=merge"]
    message = cluster1.kubectl(*through_status, "-p", json.dumps({"metadata": {"labels": None}}), exits=1)
    assert "only someone who may update it may unlock it" in message


def test_a_deletion_policy_goes_to_the_clusters_and_reports_back(sandbox, hub, cluster1, cluster2, namespace):
    def guarding(action):
        spec = {"lock": {"key": "keep", "value": namespace}, "namespaces": [namespace], "kinds": ["ConfigMap"]}
        spec |= {"unlockers": {"groups": ["dbas"]}, "exempt": {"users": ["backup"]}, "message": "Ask the DBAs."}
        spec |= {"namespaceSelector": {"matchLabels": {"tier": "prod"}}}
        template = {"apiVersion": "muster.dev/v1alpha1", "kind": "DeletionPolicy", "metadata": {"name": namespace}}
        return policy("p", namespace, template | {"spec": spec}, remediation=action)

    def kubectl(*args, **options):
        return cluster1.kubectl(*args, "-n", namespace, **options)

    lock, root, both = {"keep": namespace}, guarding("inform"), dict.fromkeys(["cluster1", "cluster2"], "Compliant")
    for cluster in (cluster1, cluster2):
        cluster.patch("Namespace", namespace, {"metadata": {"labels": {"tier": "prod"}}})
        cluster.apply([locked_config_map(name, namespace, lock) for name in "abcd"])
    hub.apply(root, place(root, list(both)))
    eventually(lambda: states(hub, root) == both)
    assert "would be refused" in kubectl("delete", "configmap", "a", "--warnings-as-errors", exits=1)
    assert not cluster1.get("ConfigMap", "a", namespace)

    hub.apply(guarding("enforce"))
    eventually(lambda: states(hub, root) == both)
    assert refusal(cluster2.delete, "ConfigMap", "b", namespace).endswith("Ask the DBAs.")
    assert "only the group dbas may unlock it" in refusal(unlock, cluster1, "ConfigMap", "b", namespace, lock)
    assert "would unlock every object" in kubectl("label", "namespace", namespace, "tier-", exits=1)
    kubectl("label", "configmap", "b", "keep-", "--as=dba", "--as-group=dbas", "--as-group=system:masters")
    kubectl("delete", "configmap", "c", "--as=backup", "--as-group=system:masters")

    purge = config_policy(f"{namespace}-purge", config_map("d", namespace), compliance="mustnothave")
    purging = policy("purge", namespace, purge, remediation="enforce")
    hub.apply(purging, place(purging, ["cluster1"]))
    eventually(lambda: states(hub, purging) == {"cluster1": "NonCompliant"})
    eventually(
        lambda: "as it is locked" in replicas(hub, purging)["cluster1"]["status"]["details"][0]["history"][0]["message"]
    )

    with sandbox.stopped(WEBHOOK):
        eventually(lambda: states(hub, root) == both | {"cluster1": "NonCompliant"})
    eventually(lambda: states(hub, root) == both)
    hub.delete("Policy", "p", namespace)
    for cluster in (cluster1, cluster2):
        eventually(lambda cluster=cluster: namespace not in json.dumps(cluster.get(*CONFIGURATION)["webhooks"]))


def test_a_policy_that_cannot_delete_a_locked_object_says_why(cluster1, guarded, new_policy):
    objects = [
        with_metadata(manifest("v1", kind, kind.lower(), guarded), labels=LOCK) for kind in ("Secret", "ConfigMap")
    ]
    pruning = new_policy(*objects, remediation="enforce", pruneObjectBehavior="DeleteAll")
    pruning.reports("Compliant")
    eventually(lambda: dry_delete(cluster1, "Secret", "secret", guarded))
    purge = new_policy(objects[0], remediation="enforce", compliance="mustnothave")
    purge.reports("NonCompliant", "LockedAgainstDeletion")
    purge.delete()
    eventually(lambda: not purge.get())

    pruning.apply(objects[0], remediation="enforce", pruneObjectBehavior="DeleteAll")
    pruning.reports("NonCompliant", "could not be pruned: admission webhook")
    pruning.delete()
    eventually(lambda: "violation - Failed to delete objects" in pruning.messages[0])
    assert "as it is locked" in pruning.messages[0]
    eventually(lambda: "as it is locked" in pruning.related["configmap"]["reason"])
    eventually(lambda: "LockedAgainstDeletion" in pruning.related["secret"]["reason"])
    for kind in ("Secret", "ConfigMap"):
        unlock(cluster1, kind, kind.lower(), guarded)
    eventually(lambda: not (pruning.get() or cluster1.get("Secret", "secret", guarded)))


def test_a_webhook_outage_blocks_deleting_and_unlocking_locked_objects_but_not_others(sandbox, cluster1, guarded):
    eventually(lambda: cluster1.get("ServiceAccount", "default", guarded))
    cluster1.apply(locked_config_map("data", guarded), pod("free", guarded))
    eventually(lambda: dry_delete(cluster1, "ConfigMap", "data", guarded))
    template = cluster1.get("Deployment", "muster-webhook", "muster-agent")["spec"]["template"]
    copied = LOCK | {"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"}
    endpoints = manifest("discovery.k8s.io/v1", "EndpointSlice", "of-a-locked-service", guarded, addressType="IPv4")
    cluster1.apply(with_metadata(endpoints, labels=copied))
    sandbox.terminate(WEBHOOK)
    assert not cluster1.get("Lease", "muster-webhook", "muster-agent")["spec"].get("holderIdentity")
    with sandbox.stopped(WEBHOOK):
        cluster1.delete("EndpointSlice", "of-a-locked-service", guarded)
        cluster1.create(
            {"apiVersion": "v1", "kind": "Pod", **with_metadata(template, name=guarded, namespace="muster-agent")}
        )
        cluster1.delete("Pod", guarded, "muster-agent")
        cluster1.delete("Pod", "free", guarded)
        cluster1.patch("ConfigMap", "data", guarded, {"data": {"a": "b"}, "metadata": {"labels": {"more": "x"}}})
        assert "failed calling webhook" in refusal(cluster1.delete, "ConfigMap", "data", guarded)
        assert "failed calling webhook" in refusal(unlock, cluster1, "ConfigMap", "data", guarded)


def test_the_claim_of_a_locked_volume_cannot_be_deleted_unless_the_data_is_retained(sandbox, cluster1, guarded):
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volumes = {"kept": (LOCK, "Delete"), "retained": (LOCK, "Retain"), "free": ({"a": "b"}, "Delete")}

    def refusals():
        return {
            name: said for name in volumes if (said := dry_delete(cluster1, "PersistentVolumeClaim", name, guarded))
        }

    for name, (labels, reclaim) in volumes.items():
        wanted = storage | {"volumeName": f"{guarded}-{name}", "resources": {"requests": {"storage": "1Gi"}}}
        claim = cluster1.apply(manifest("v1", "PersistentVolumeClaim", name, guarded, spec=wanted))
        spec = storage | {"capacity": {"storage": "1Gi"}, "csi": {"driver": "none.example.com", "volumeHandle": name}}
        spec["claimRef"] = {"namespace": guarded, "name": name, "uid": claim["metadata"]["uid"]}
        spec["persistentVolumeReclaimPolicy"] = reclaim
        cluster1.apply(with_metadata(manifest("v1", "PersistentVolume", f"{guarded}-{name}", spec=spec), labels=labels))
    try:
        assert f"keeps the data of PersistentVolume {guarded}-kept" in eventually(refusals)["kept"]
        assert "holds the claim of PersistentVolume" in dry_delete(cluster1, "Namespace", guarded)
        sandbox.terminate(WEBHOOK)
        with sandbox.stopped(WEBHOOK):
            assert list(refusals()) == ["kept"]
    finally:
        for name in volumes:
            unlock(cluster1, "PersistentVolume", f"{guarded}-{name}")
            cluster1.delete("PersistentVolume", f"{guarded}-{name}")
    eventually(lambda: not refusals())


def test_the_configuration_is_restored_and_settings_apply_without_a_restart(cluster1, guarded):
    def setting(**data):
        cluster1.patch("ConfigMap", "muster-webhook", "muster-agent", {"data": data})

    cluster1.apply(locked_config_map("data", guarded))
    webhooks = cluster1.get(*CONFIGURATION)["webhooks"]
    cluster1.patch(*CONFIGURATION, [{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}])
    eventually(lambda: cluster1.get(*CONFIGURATION)["webhooks"] == webhooks)
    cluster1.delete(*CONFIGURATION)
    eventually(lambda: cluster1.get(*CONFIGURATION)["webhooks"] == webhooks)

    original = cluster1.get("ConfigMap", "muster-webhook", "muster-agent")["data"]
    try:
        setting(guard="enabled: false")
        eventually(lambda: not cluster1.get(*CONFIGURATION))
        setting(guard="{remediationAction: enforce, message: Live.}", resourceFilters="[*,*,*]", excludeUsernames="*")
        eventually(lambda: dry_delete(cluster1, "ConfigMap", "data", guarded).endswith("Live."))
    finally:
        setting(**original)
    eventually(lambda: cluster1.get(*CONFIGURATION)["webhooks"] == webhooks)


def test_malformed_requests_get_well_formed_responses(cluster1):
    where = cluster1.get(*CONFIGURATION)["webhooks"][0]["clientConfig"]
    trust = ssl.create_default_context(cadata=b64decode(where["caBundle"]).decode())
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def response_to(data):
        with urllib.request.urlopen(where["url"], data, context=trust) as response:
            review = json.load(response)
        assert (review["apiVersion"], review["kind"]) == ("admission.k8s.io/v1", "AdmissionReview")
        return (
            review["response"]["uid"],
            review["response"]["allowed"],
            review["response"].get("status", {}).get("code"),
        )

    for old, expected in ((stored(labels=LOCK), (False, 403)), (stored(), (True, None)), (None, (True, None))):
        assert response_to(json.dumps(review_body("DELETE", old, name="", dryRun=True)).encode()) == ("1", *expected)
    assert response_to(json.dumps(review_body("DELETE", "text")).encode()) == ("1", False, 400)
    for garbage in (b"", b"[]", b"{", b"\xff", b"[" * 100_000):
        assert response_to(garbage) == ("", False, 400)
    assert response_to(b" " * (8 * 2**20 + 1)) == ("", False, 413)
