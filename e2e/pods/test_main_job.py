"""The main job, in pods that `muster init` and `muster join` install with their defaults. The last test uninstalls."""

import json

import pytest

from e2e.harness import (
    assert_eventually,
    condition,
    config_map,
    config_policy,
    current,
    eventually,
    place,
    policy,
    policy_set,
)
from e2e.harness.guard import locked_config_map
from e2e.pods import steps, storage
from e2e.pods.steps import CLUSTER, LEASES, PROCESSES, leader, wait_for_state
from e2e.pods.usage import measuring


@pytest.fixture(scope="module", autouse=True)
def usage(cluster, monitor, image):
    storage.add_default_class(cluster)
    storage.add_volume(cluster, image)
    with measuring(cluster) as measured:
        steps.install(cluster, image)
        cluster.apply(steps.guarded_namespace("shop"))
        yield measured


def enforced(name, **data):
    wanted = config_policy(name, config_map(name, "shop", **data), pruneObjectBehavior="DeleteIfCreated")
    return policy(name, "policies", wanted, remediation="enforce")


def test_the_cluster_joins(cluster):
    def available():
        return condition(cluster.get("ManagedCluster", CLUSTER), "ManagedClusterConditionAvailable")["status"] == "True"

    eventually(available)
    assert [len(cluster.pods(process)) for process in PROCESSES] == [2, 2, 2, 2, 1]


def test_a_policy_set_goes_from_violation_to_enforcement_to_repaired_drift(cluster):
    wanted = {name: config_map(name, "shop", mode="safe") for name in ("first", "second")}
    members = [policy(name, "policies", config_policy(name, wanted[name]), remediation="inform") for name in wanted]
    baseline = policy_set("baseline", "policies", *members)
    cluster.apply(*members, baseline, *place(baseline))
    for member in members:
        wait_for_state(cluster, member, "NonCompliant")
    eventually(lambda: current(cluster, baseline)["status"]["compliant"] == "NonCompliant")
    assert "first" in cluster.muster("status", "--namespace=policies", "--set=baseline", exits=2)
    assert current(cluster, wanted["first"]) is None

    for name in wanted:
        cluster.patch("Policy", name, "policies", {"spec": {"remediationAction": "enforce"}})
    eventually(lambda: current(cluster, baseline)["status"]["compliant"] == "Compliant")
    cluster.muster("status", "--namespace=policies", "--set=baseline")

    cluster.patch("ConfigMap", "first", "shop", {"data": {"mode": "drifted"}})
    cluster.kubectl("delete", "configmap", "second", "--namespace=shop", "--wait=false")
    eventually(lambda: [current(cluster, each)["data"] for each in wanted.values()] == [{"mode": "safe"}] * 2)


def test_a_violation_runs_a_playbook(cluster):
    root = policy("audited", "policies", config_policy("audited", config_map("absent", "shop")))
    automation = {
        "apiVersion": "policy.open-cluster-management.io/v1beta1",
        "kind": "PolicyAutomation",
        "metadata": {"name": "notify", "namespace": "policies"},
        "spec": {"policyRef": "audited", "mode": "once", "automationDef": {"name": "notify"}},
    }
    tasks = (
        {"command": "id -u", "register": "user"},
        {"debug": {"msg": "{{ policy_name }} on {{ target_clusters | join }} as {{ user.stdout }}"}},
    )
    cluster.apply(steps.playbook("notify", *tasks), root, *place(root), automation)
    [job] = eventually(lambda: cluster.list("AnsibleJob", "policies"), timeout=180)
    assert f"audited on {CLUSTER} as 65532" in steps.succeeded(cluster, job)


def test_as_many_playbooks_run_at_once_as_the_default_allows(cluster, usage):
    """They all wait in a task until the pod's memory has been measured."""
    wait = {"shell": "touch /tmp/waiting-{{ number }}; until [ -e /tmp/measured ]; do sleep 0.5; done"}
    jobs = [steps.ansible_job(f"together-{number}", "together", number=number) for number in range(4)]
    cluster.apply(steps.playbook("together", wait), *jobs)
    in_leader = ("exec", "--namespace=muster-hub", leader(cluster, "automation"), "--")
    eventually(lambda: cluster.kubectl(*in_leader, "ls", "/tmp").count("waiting-") == 4, timeout=300)
    usage.wait_for_new_sample("automation", leader(cluster, "automation"))
    cluster.kubectl(*in_leader, "touch", "/tmp/measured")
    for job in jobs:
        steps.succeeded(cluster, job)


def test_a_lock_refuses_a_delete_through_the_webhooks_service(cluster):
    cluster.apply(locked_config_map("locked", "shop"))
    steps.assert_lock_holds(cluster, "locked", "shop")
    hooks = [hook for each in cluster.list("ValidatingWebhookConfiguration") for hook in each.get("webhooks", ())]
    assert {hook["clientConfig"]["service"]["name"] for hook in hooks} == {"muster-webhook"}

    cluster.kubectl("label", "configmap", "locked", "--namespace=shop", "deleteLock-")
    cluster.kubectl("delete", "configmap", "locked", "--namespace=shop")


def test_admission_rules_change_and_refuse_through_the_webhooks_service(cluster):
    match = {"any": [{"resources": {"kinds": ["Secret"], "namespaces": ["shop"]}}]}
    # It calls on CEL's extensions for strings, lists, numbers and optional values.
    named_well = "object.metadata.?name.orValue('').lowerAscii().split('-').slice(0, math.least(1, 2)) == ['shop']"
    rules = [
        {"name": "team", "match": match, "mutate": {"patchStrategicMerge": {"metadata": {"labels": {"team": "shop"}}}}},
        {
            "name": "prefix",
            "match": match,
            "validate": {"cel": {"expressions": [{"expression": named_well, "message": "Start it with shop-."}]}},
        },
    ]
    template = {
        "apiVersion": "muster.dev/v1alpha1",
        "kind": "AdmissionPolicy",
        "metadata": {"name": "secrets"},
        "spec": {"rules": rules},
    }
    root = policy("rules", "policies", template, remediation="enforce")
    cluster.apply(root, *place(root))
    wait_for_state(cluster, root, "Compliant")

    def create(name, exits):
        dry_run = ("--dry-run=server", "--output=json")
        return cluster.kubectl("create", "secret", "generic", name, "--namespace=shop", *dry_run, exits=exits)

    eventually(lambda: "Start it with shop-." in create("other", exits=1))
    eventually(lambda: json.loads(create("shop-login", exits=0))["metadata"]["labels"] == {"team": "shop"})


@pytest.mark.parametrize("process", PROCESSES)
def test_the_pods_fit_their_requests(cluster, usage, say, process):
    pods = cluster.pods(process)
    requests = pods[0]["spec"]["containers"][0]["resources"]["requests"]

    def cpu():
        return max(usage.resting_millicores(process, pod["metadata"]["name"]) for pod in pods)

    def has_come_to_rest():
        assert cpu() <= int(requests["cpu"].removesuffix("m")) / 4  # The rest of the request is for work.

    # The earlier tests may have kept a pod busy ever since it started.
    assert_eventually(has_come_to_rest, timeout=120)
    memory = usage.peak_memory_mib(process)
    say(f"{process}: {memory:.0f} MiB at most and {cpu():.0f}m of CPU at rest. It requests {requests}")
    assert memory <= int(requests["memory"].removesuffix("Mi"))


def test_work_goes_on_after_the_leaders_pods_are_killed(cluster):
    killed = {process: leader(cluster, process) for process in LEASES}
    for process, pod in killed.items():
        cluster.kubectl("delete", "pod", pod, f"--namespace={LEASES[process]}", "--force", "--grace-period=0")
    eventually(lambda: all(leader(cluster, process) not in (None, "", pod) for process, pod in killed.items()))

    root, job = enforced("after-failover", mode="safe"), steps.ansible_job("after-failover", "ping")
    cluster.apply(root, *place(root), steps.playbook("ping", {"ping": {}}), job)
    wait_for_state(cluster, root, "Compliant")
    assert cluster.get("ConfigMap", "after-failover", "shop")["data"] == {"mode": "safe"}
    steps.succeeded(cluster, job)
    cluster.wait_for_deployments()


def test_uninstalling_removes_muster_and_leaves_what_policies_made(cluster):
    root = enforced("kept")
    cluster.apply(root, *place(root), locked_config_map("still-locked", "shop"))
    made = eventually(lambda: cluster.get("ConfigMap", "kept", "shop"))

    steps.uninstall(cluster, "--delete-crds", on_hub=["--delete-history"])
    assert cluster.list("CustomResourceDefinition") == []
    assert (cluster.get("Namespace", "muster-hub"), cluster.get("Namespace", "muster-agent")) == (None, None)
    assert current(cluster, made)["metadata"]["uid"] == made["metadata"]["uid"]
    cluster.kubectl("delete", "configmap", "still-locked", "--namespace=shop")
