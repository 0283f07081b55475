"""Compliant counts only while the agent and the hub vouch for it."""

import json
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest

from e2e.harness import (
    MUSTER,
    config_map,
    config_policy,
    current,
    eventually,
    metrics,
    own_fleet,
    place,
    policy,
    policy_set,
    proxied,
    replicas,
    run_muster,
    states,
    unique,
)
from e2e.harness.outages import AGENT_BINDINGS, HUB_BINDINGS, frozen, frozen_workers, read_only, without_bindings
from e2e.harness.proxy import proxy_for
from e2e.harness.viewers import viewer_of
from muster_common.api.heartbeat import Unverified, opaque_name
from muster_common.api.policy_set import PolicySet
from muster_common.objects import key_of
from testing.admission import admission_policy, refusing, resources
from testing.manifests import global_binding, secret_grants

pytestmark = pytest.mark.own_sandbox
BOTH = ("cluster1", "cluster2")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with own_fleet(tmp_path_factory.mktemp("heartbeat"), clusters=2) as running:
        yield running


@pytest.fixture
def team(fleet):
    """A namespace with three inform policies. `drifting` and `steady` comply, and `violated` does not."""
    namespace = unique("team")
    for server in (fleet.hub, *fleet.clusters.values()):
        server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    for cluster in fleet.clusters.values():
        cluster.apply(config_map("drifting", namespace), config_map("steady", namespace))
    roots = {
        name: policy(name, namespace, config_policy(f"{namespace}-{name}", config_map(name, namespace)))
        for name in ("drifting", "steady", "violated")
    }
    fleet.hub.apply(global_binding(namespace), *([root, *place(root)] for root in roots.values()))
    for name, root in roots.items():
        wanted = dict.fromkeys(BOTH, "NonCompliant" if name == "violated" else "Compliant")
        eventually(lambda root=root, wanted=wanted: states(fleet.hub, root) == wanted)

    def muster(*args, kubeconfig=fleet.hub.kubeconfig, **options):
        return run_muster(*args, "-n", namespace, env={"KUBECONFIG": str(kubeconfig)}, **options)

    def shown(**options):
        """What `muster status` shows, by policy and cluster."""
        policies = json.loads(muster("status", "-o", "json", exits=None, **options).stdout)["policies"]
        return {p["name"]: [cluster["compliant"] for cluster in p["clusters"]] for p in policies}

    yield SimpleNamespace(namespace=namespace, muster=muster, shown=shown, **roots)
    fleet.hub.delete("Namespace", namespace)


def causes(hub, root):
    return {entry["clustername"]: entry.get("message") for entry in current(hub, root)["status"]["status"]}


def renewed_at(hub, cluster):
    return hub.get("Lease", "managed-cluster-lease", cluster)["spec"]["renewTime"]


def test_an_agent_that_cannot_pass_on_a_change_does_not_vouch_for_the_old_verdict(fleet, team):
    hub, cluster1 = fleet.hub, fleet.clusters["cluster1"]
    with proxied(fleet.sandbox, "agent/cluster2", "--hub-kubeconfig") as to_hub:
        with without_bindings(cluster1, AGENT_BINDINGS), to_hub.failing("PATCH|PUT", "/policies/.*/status", 403):
            for cluster in fleet.clusters.values():
                cluster.delete("ConfigMap", "drifting", team.namespace)
            eventually(lambda: states(hub, team.drifting) == dict.fromkeys(BOTH, "Unverified"))
            assert "forbidden" in causes(hub, team.drifting)["cluster1"]
            assert "has not sent its status to the hub" in causes(hub, team.drifting)["cluster2"]
            assert "compliant" not in current(hub, team.drifting)["status"]
            assert states(hub, team.steady)["cluster2"] == "Compliant"
            assert states(hub, team.violated) == dict.fromkeys(BOTH, "NonCompliant")
            assert "forbidden" in team.muster("status", exits=2).stdout
            assert "Verdicts from cluster1 are unverified" in team.muster("clusters").stderr

            with fleet.sandbox.stopped("hub"):
                pass
            assert team.shown()["drifting"] == ["Unknown", "Unknown"]

        def has_recovered():
            found = states(hub, team.drifting)
            if "Compliant" in found.values():
                raise RuntimeError(f"the old verdict came back: {found}")
            return found == dict.fromkeys(BOTH, "NonCompliant")

        eventually(has_recovered)
        eventually(lambda: states(hub, team.steady) == dict.fromkeys(BOTH, "Compliant"))


def test_an_agent_does_not_vouch_for_the_old_verdict_while_it_puts_off_the_new_one(fleet, team):
    def state():
        return states(fleet.hub, team.drifting)["cluster1"]

    def read_errors():
        return sum(metrics(fleet.sandbox, "agent/cluster1", "policy_system_errors_total", template=template))

    cluster, template = fleet.clusters["cluster1"], f"{team.namespace}-drifting"
    before = renewed_at(fleet.hub, "cluster1")
    with proxied(fleet.sandbox, "agent/cluster1", "--kubeconfig") as local:
        eventually(lambda: renewed_at(fleet.hub, "cluster1") != before)
        with local.failing("PATCH|PUT", "/configurationpolicies/.*/status", 403):
            cluster.delete("ConfigMap", "drifting", team.namespace)
            eventually(lambda: state() == "Unverified")
            # A Policy whose template cannot be read says so only after some seconds.
            with local.failing("GET", "/configurationpolicies", 403):
                local.cut_watches("/configurationpolicies")
                eventually(lambda: read_errors() > 0)
        # An edit of its status has the engine catch up at once, without its backoff.
        edit = {"status": {"relatedObjects": None}}
        cluster.patch("ConfigurationPolicy", template, "cluster1", edit, subresource="status")
        assert eventually(lambda: (found := state()) != "Unverified" and found) != "Compliant"
        eventually(lambda: state() == "NonCompliant")


def test_an_agent_does_not_vouch_for_rules_that_it_has_not_audited_since_it_started(fleet, team):
    cluster, namespace = fleet.clusters["cluster1"], team.namespace
    rule = refusing("named", resources("ConfigMap", namespaces=[namespace], names=["forbidden"]))
    audited = policy("audited", namespace, admission_policy(namespace, rules=[rule], admission=False))
    fleet.hub.apply(audited, place(audited, ["cluster1"]))
    eventually(lambda: states(fleet.hub, audited) == {"cluster1": "Compliant"})
    with proxy_for(fleet.sandbox, "agent/cluster1", "--kubeconfig") as local, fleet.sandbox.stopped("agent/cluster1"):
        cluster.apply(config_map("forbidden", namespace))
        before = renewed_at(fleet.hub, "cluster1")
        local.fail("GET", "^/apis/batch/v1$", 500)  # At its start, the agent waits some seconds for such a group.
        try:
            fleet.sandbox.start("agent/cluster1", flags={"--kubeconfig": str(local.kubeconfig)})
            eventually(lambda: renewed_at(fleet.hub, "cluster1") != before)
            assert replicas(fleet.hub, audited)["cluster1"]["status"]["compliant"] == "NonCompliant"
        finally:
            fleet.sandbox.stop("agent/cluster1")


def test_an_agent_that_loses_its_api_server_says_so_and_one_that_restarts_changes_nothing(fleet, team):
    before, version = renewed_at(fleet.hub, "cluster2"), current(fleet.hub, team.steady)["metadata"]["resourceVersion"]
    with fleet.sandbox.stopped("agent/cluster2"):
        pass
    eventually(lambda: renewed_at(fleet.hub, "cluster2") != before)
    assert current(fleet.hub, team.steady)["metadata"]["resourceVersion"] == version

    with frozen(fleet.sandbox, "apiserver/cluster1"):
        eventually(lambda: states(fleet.hub, team.steady) == {"cluster1": "Unverified", "cluster2": "Compliant"})
        assert "check that API server" in causes(fleet.hub, team.steady)["cluster1"]
        assert states(fleet.hub, team.violated) == dict.fromkeys(BOTH, "NonCompliant")
    eventually(lambda: states(fleet.hub, team.steady) == dict.fromkeys(BOTH, "Compliant"))


def test_the_commands_notice_a_frozen_hub(fleet, team, tmp_path):
    viewer = viewer_of(fleet.hub, team.namespace, tmp_path)
    assert team.shown(kubeconfig=viewer)["steady"] == ["Compliant", "Compliant"]
    with frozen(fleet.sandbox, "hub"):
        fleet.clusters["cluster1"].delete("ConfigMap", "drifting", team.namespace)
        eventually(lambda: replicas(fleet.hub, team.drifting)["cluster1"]["status"]["compliant"] == "NonCompliant")
        expected = {
            "drifting": ["NonCompliant", "Unknown"],
            "steady": ["Unknown"] * 2,
            "violated": ["NonCompliant"] * 2,
        }
        eventually(lambda: team.shown() == expected)
        assert team.shown(kubeconfig=viewer)["drifting"] == ["Unknown", "Unknown"]
        assert team.muster("status", "steady", exits=2).stdout.count("the hub is down") == 1
        assert "the hub is down" in team.muster("explain", "steady").stdout
        assert "the hub is down" in team.muster("clusters").stderr
        report = json.loads(team.muster("report", "-o", "json").stdout)
        assert (report["counts"]["Compliant"], report["counts"]["NonCompliant"]) == (0, 3)
        assert "the hub is down" in team.muster("report").stdout
        fleet.hub.apply(policy("unseen", team.namespace))
        for flag in ("--no-watch", "--timeout=4s"):
            assert team.muster("rollout", "status", "unseen", flag, exits=2).stderr.count("the hub is down") == 1
    eventually(lambda: team.muster("status", "steady", exits=None).returncode == 0)


def test_a_hub_that_cannot_write_a_status_does_not_vouch_for_it(fleet, team):
    with without_bindings(fleet.hub, HUB_BINDINGS):
        fleet.clusters["cluster1"].delete("ConfigMap", "drifting", team.namespace)
        eventually(lambda: team.shown()["drifting"] == ["NonCompliant", "Unknown"])
        assert states(fleet.hub, team.drifting)["cluster1"] == "Compliant"
        assert "cannot write its status" in team.muster("status", "drifting", exits=2).stdout
        gauge = partial(metrics, fleet.sandbox, "hub", "policy_governance_info", policy_namespace=team.namespace)
        assert (gauge(policy="drifting"), gauge(policy="violated")) == ([-1] * 3, [1] * 3)
        assert team.namespace not in json.dumps(fleet.hub.get("Lease", "muster-hub", "muster-hub"))
    eventually(lambda: team.shown()["drifting"] == ["NonCompliant", "Compliant"])


def test_a_hub_that_cannot_schedule_render_or_sum_up_vouches_only_for_the_other_policies(fleet, team):
    hub, namespace = fleet.hub, team.namespace
    wanted = config_map('{{hub fromConfigMap "" "source" "k" hub}}', namespace)
    rendered = policy("rendered", namespace, config_policy(f"{namespace}-rendered", wanted))
    growing = policy("growing", namespace, config_policy(f"{namespace}-growing", config_map("steady", namespace)))
    members = policy_set("members", namespace, team.drifting)
    hub.apply(secret_grants(namespace), config_map("source", namespace, k="steady"))
    hub.apply(rendered, place(rendered), growing, place(growing, ["cluster1"]), members, place(members))
    eventually(lambda: (team.shown()["rendered"], team.shown()["growing"]) == (["Compliant"] * 2, ["Compliant"]))
    eventually(lambda: current(hub, members)["status"]["compliant"] == "Compliant")

    unwritable = ("placementdecisions", "placementdecisions/status", "policysets/status")
    with read_only(hub, "muster:hub", *unwritable), frozen_workers(fleet.sandbox, "hub"):
        as_hub = "--as=system:serviceaccount:muster-hub:muster-hub"
        eventually(lambda: hub.kubectl("auth", "can-i", "patch", "placementdecisions", as_hub, exits=1) is not None)
        hub.apply(place(growing, BOTH), config_map("source", namespace, k="violated"))
        fleet.clusters["cluster1"].delete("ConfigMap", "drifting", namespace)

        def taken_back():
            shown, unverified = team.shown(), Unverified.on_lease(hub.get("Lease", "muster-hub", "muster-hub"))
            of_set = unverified and unverified.cause_for(opaque_name(PolicySet.resource, key_of(members)))
            assert (shown["growing"], shown["rendered"], bool(of_set)) == (["Unknown"], ["Unknown"] * 2, True)
            return shown

        assert eventually(taken_back)["steady"] == ["Compliant"] * 2
        assert "cannot schedule its Placement" in team.muster("status", "growing", exits=2).stdout
    eventually(lambda: (team.shown()["rendered"], team.shown()["growing"]) == (["NonCompliant"] * 2, ["Compliant"] * 2))


def test_a_cluster_that_went_silent_while_the_hub_was_down_is_not_compliant_on_its_return(fleet, team):
    hub = fleet.hub
    with fleet.sandbox.stopped("agent/cluster1"):
        with fleet.sandbox.stopped("hub"):
            # Without managedFields, the hub goes by renewTime.
            for patch in (
                {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}},
                {"metadata": {"managedFields": [{}]}},
            ):
                hub.patch("Lease", "managed-cluster-lease", "cluster1", patch)
        eventually(lambda: states(hub, team.steady) == {"cluster1": "Unverified", "cluster2": "Compliant"})
        assert not hub.get("ManagedCluster", "cluster1")["spec"].get("taints")
    eventually(lambda: states(hub, team.steady) == dict.fromkeys(BOTH, "Compliant"))


def test_a_hub_without_leader_election_still_shows_that_it_runs(fleet, team):
    with fleet.sandbox.stopped("hub"):
        fleet.hub.delete("Lease", "muster-hub", "muster-hub")
        assert "the hub is down" in team.muster("status", "steady", exits=2).stdout
        kubeconfig = fleet.sandbox.processes.program("hub").flags["--kubeconfig"]
        flags = ["--no-leader-elect", f"--kubeconfig={kubeconfig}", "--health-address=127.0.0.1:0"]
        with subprocess.Popen([*MUSTER, "hub", *flags], stderr=subprocess.DEVNULL) as alone:
            try:
                eventually(lambda: team.muster("status", "steady", exits=None).returncode == 0)
            finally:
                alone.terminate()
        assert "the hub is down" in team.muster("status", "steady", exits=2).stdout
