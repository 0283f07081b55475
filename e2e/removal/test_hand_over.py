"""Objects and template names pass from one policy to another, and keep their UIDs."""

import pytest
import yaml

from e2e.harness import (
    assert_eventually,
    binding,
    config_map,
    config_policy,
    current,
    eventually,
    place,
    policy,
    proxied,
    states,
    unique,
)
from e2e.removal.scenario import BOTH, without
from testing.manifests import secret_grants

pytestmark = pytest.mark.own_sandbox

PRUNE_DELAY = "8s"


def is_reserved(scenario):
    return "muster.dev/reserved" in scenario.hub.get("Namespace", "cluster1")["metadata"]["annotations"]


def is_unwanted(template):
    return "muster.dev/unwanted" in template["metadata"]["annotations"]


def test_a_renamed_policy_keeps_its_template_and_objects_in_either_order(scenario):
    s = scenario
    old = {name: s.policy(name) for name in ("old-first", "new-first", "unbound")}
    new = {name: s.policy(f"{name}-v2", s.template(name, name)) for name in old}
    before = s.deploy(*old.values())
    templates = {name: s.delivered(name)["metadata"]["uid"] for name in old}

    s.hub.apply(new["new-first"], place(new["new-first"]))
    eventually(lambda: s.clusters["cluster1"].get("Policy", f"{s.namespace}.new-first-v2", "cluster1"))
    s.delete(old["new-first"])
    s.delete(old["old-first"])
    eventually(lambda: not s.clusters["cluster1"].get("Policy", f"{s.namespace}.old-first", "cluster1"))
    s.hub.apply(new["old-first"], place(new["old-first"]))
    # As `kubectl apply` without --prune does it: the old Policy stays on the hub.
    s.hub.apply(new["unbound"], binding("unbound", s.namespace, "unbound", new["unbound"]))
    for root in new.values():
        s.await_compliant(root)
    s.outlast_pruning()
    assert s.uids() == before
    assert {name: s.delivered(name)["metadata"]["uid"] for name in old} == templates

    for root in new.values():
        s.delete(root)
    eventually(lambda: not s.uids() and not any(map(s.delivered, old)))


def test_moving_splitting_merging_and_replacing_keep_every_uid_across_a_restart(scenario):
    s = scenario
    source, target = s.policy("source", s.template("source", "stays", "moves")), s.policy("target")
    whole, left, right = (
        s.policy("whole", s.template("whole", "a", "b", "dropped")),
        s.policy("left"),
        s.policy("right"),
    )
    renamed, replaced = s.policy("renamed"), s.policy("replaced")
    before = s.deploy(source, target, whole, left, right, renamed, replaced)

    s.hub.apply(s.policy("source", s.template("source", "stays")))
    s.hub.apply(s.policy("renamed", s.template("new-name", "renamed")))
    for root in (whole, left, right, replaced):
        s.delete(root)
    eventually(lambda: all(is_unwanted(s.delivered("replaced", cluster)) for cluster in BOTH))
    with s.sandbox.stopped("agent/cluster1"):
        successors = [
            s.policy("target", s.template("target", "target", "moves")),
            s.policy("a"),
            s.policy("b"),
            s.policy("merged", s.template("merged", "left", "right")),
            replaced,
        ]
        for root in successors:
            s.hub.apply(root, place(root, BOTH))
    for root in successors:
        s.await_compliant(root)

    eventually(lambda: not any(s.delivered(name, c) for name in ("whole", "left", "right", "renamed") for c in BOTH))
    assert s.uids() == without(before, "dropped")
    for cluster in BOTH:
        owned = {name: s.created_by(name, cluster) for name in ("target", "a", "merged", "new-name", "replaced")}
        assert owned == {
            "target": {"target", "moves"},
            "a": {"a"},
            "merged": {"left", "right"},
            "new-name": {"renamed"},
            "replaced": {"replaced"},
        }


def test_two_policies_can_swap_their_templates(scenario):
    s = scenario
    before = s.deploy(s.policy("a"), s.policy("b"))
    assert s.deploy(s.policy("a", s.template("b", "b")), s.policy("b", s.template("a", "a"))) == before
    s.hub.delete("Policy", "a", s.namespace)
    eventually(lambda: s.uids() == without(before, "b"))


def test_objects_and_their_records_pass_between_policies_that_only_inform_for_now(scenario):
    s = scenario
    entry = {"complianceType": "musthave", "objectDefinition": config_map('r{{ "aw" }}', s.namespace, owner="muster")}

    def versions(suffix):
        raw = s.template(f"raw{suffix}")
        raw["spec"]["object-templates-raw"] = yaml.safe_dump([entry], width=1000)
        del raw["spec"]["object-templates"]
        named = (s.policy(f"{name}{suffix}", s.template(f"{name}{suffix}", name)) for name in ("both", "new-only"))
        return [*named, s.policy(f"raw{suffix}", raw)]

    def informing(root):
        return root | {"spec": root["spec"] | {"remediationAction": "inform"}}

    old, new = versions(""), versions("-v2")
    before = s.deploy(*old)
    s.deploy(informing(old[0]))
    for root in old:
        s.delete(root)
    s.deploy(*map(informing, new))
    eventually(lambda: not any(s.delivered(name, c) for name in ("both", "new-only", "raw") for c in BOTH))
    assert s.uids() == before

    s.deploy(*new)
    for root in new:
        s.delete(root)
    eventually(lambda: not s.uids())


def test_a_successor_that_awaits_its_wave_or_a_dependency_is_waited_for(scenario):
    s = scenario
    staged, waiting = s.policy("staged"), s.policy("waiting")
    before = s.deploy(staged, waiting)

    waves = {"type": "Progressive", "progressive": {"maxConcurrency": 1}}
    new_staged = s.policy("staged-v2", s.template("other-name", "staged"), rolloutStrategy=waves)
    new_staged["metadata"]["annotations"] = {"muster.dev/rollout-paused": "true"}
    gate = policy("gate", s.namespace, config_policy(f"{s.namespace}-gate", config_map("gate", s.namespace)))
    needs = {"apiVersion": gate["apiVersion"], "kind": "Policy", "name": "gate", "compliance": "Compliant"}
    new_waiting = s.policy("waiting-v2", s.template("waiting", "waiting"), dependencies=[needs])
    s.delete(staged)
    s.delete(waiting)
    for root in (gate, new_staged, new_waiting):
        s.hub.apply(root, place(root))
    eventually(lambda: set(states(s.hub, new_waiting).values()) == {"Pending"})
    s.outlast_pruning()
    assert s.uids() == before
    [kept] = s.delivered("staged")["status"]["relatedObjects"]
    assert "has not reached this cluster" in kept["reason"]

    s.muster("rollout", "resume", "staged-v2")
    for cluster in s.clusters.values():
        cluster.apply(config_map("gate", s.namespace, open="yes"))
    s.await_compliant(new_staged)
    s.await_compliant(new_waiting)
    eventually(lambda: not any(s.delivered("staged", cluster) for cluster in BOTH))
    assert s.uids() == before
    assert (s.created_by("other-name"), s.created_by("waiting")) == ({"staged"}, {"waiting"})
    eventually(lambda: not is_reserved(s))


def test_an_object_that_moves_to_a_failing_hub_template_is_waited_for_across_a_restart(scenario):
    s = scenario
    before = s.deploy(s.policy("giver", s.template("giver", "giver", "moved")), s.policy("taker"))
    template = s.template("taker", "taker", "moved")
    moved = template["spec"]["object-templates"][1]["objectDefinition"]
    moved["data"]["value"] = '{{hub fromConfigMap "" "input" "value" hub}}'
    taker = s.policy("taker", template)
    s.hub.apply(*secret_grants(s.namespace), taker, s.policy("giver"))
    s.outlast_pruning()
    s.outlast_pruning()
    assert s.uids() == before

    reserved = s.hub.get("Namespace", "cluster1")
    with s.sandbox.stopped("hub"):
        pass
    s.outlast_pruning()
    assert current(s.hub, reserved) == reserved

    s.hub.apply(config_map("input", s.namespace, value="here"))
    s.await_compliant(taker)
    eventually(lambda: s.created_by("taker") == {"taker", "moved"} and not is_reserved(s))
    assert s.uids() == before


def test_an_object_that_a_failing_edit_adds_by_its_namespace_selector_is_waited_for(scenario):
    s, other = scenario, unique("other")
    for cluster in s.clusters.values():
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}})

    def taker(*namespaces, **data):
        wanted = config_map("settings", other, **data)
        del wanted["metadata"]["namespace"]
        return s.policy("taker", config_policy(other, wanted, namespaceSelector={"include": list(namespaces)}))

    giver = s.policy("giver", s.template("giver", "settings"))
    before = s.deploy(giver, taker(other, value="first"))
    s.hub.apply(taker(other, s.namespace, value='{{hub fromConfigMap "" "input" "value" hub}}'))
    s.delete(giver)
    s.outlast_pruning()
    s.outlast_pruning()
    assert s.uids() == before

    s.hub.apply(taker(other, value="first"))
    eventually(lambda: not s.uids())


@pytest.mark.parametrize("where", ["hub", "cluster1"])
def test_a_policy_that_a_finalizer_keeps_from_being_copied_again_is_waited_for(scenario, where):
    s, root = scenario, scenario.policy("p")
    server, copy = {"hub": s.hub, **s.clusters}[where], ("Policy", f"{s.namespace}.p", "cluster1")
    before = s.deploy(root, clusters=["cluster1"])
    server.patch(*copy, {"metadata": {"finalizers": ["example.com/hold"]}})
    s.delete(root)
    eventually(lambda: is_unwanted(s.delivered("p")) and "deletionTimestamp" in server.get(*copy)["metadata"])
    s.hub.apply(root)
    eventually(lambda: is_reserved(s) == (where == "hub"))
    s.outlast_pruning()
    s.outlast_pruning()
    assert s.uids() == before

    server.patch(*copy, {"metadata": {"finalizers": None}})
    s.await_compliant(root, ["cluster1"])
    eventually(lambda: not is_unwanted(s.delivered("p")) and not is_reserved(s))
    assert s.uids() == before


def test_a_successor_whose_replica_cannot_be_written_is_waited_for(scenario):
    s = scenario
    old, new = s.policy("old"), s.policy("new", s.template("new", "old"))
    before = s.deploy(old, clusters=["cluster1"])
    with proxied(s.sandbox, "hub") as proxy, proxy.failing("POST", "/namespaces/cluster1/policies", 403):
        s.delete(old)
        s.hub.apply(new, place(new, ["cluster1"]))
        s.outlast_pruning(["cluster2"])
        s.outlast_pruning(["cluster2"])
        assert s.uids() == before
    s.await_compliant(new, ["cluster1"])
    eventually(lambda: not s.delivered("old") and not is_reserved(s))
    assert s.uids() == before


def test_the_delay_lasts_longer_while_the_hub_is_behind_with_a_successor(scenario):
    s = scenario
    old, new = s.policy("old"), s.policy("new", s.template("new", "old"))
    before = s.deploy(old, clusters=["cluster1"])
    replicas = "/namespaces/cluster1/policies"
    with proxied(s.sandbox, "hub") as proxy:
        with proxy.failing("POST", replicas, 429, retry_after=10):
            s.delete(old)
            s.hub.apply(new, place(new, ["cluster1"]))
            eventually(lambda: s.uids() != before or "the hub is behind" in str(s.delivered("old")))
            assert s.uids() == before
        s.await_compliant(new, ["cluster1"])
        eventually(lambda: not s.delivered("old"))
    assert s.uids() == before


def test_the_hubs_lag_lasts_until_a_replica_that_failed_is_reserved(scenario):
    s, root = scenario, scenario.policy("p")

    def lag():
        lease = s.hub.get("Lease", "muster-hub", "muster-hub")
        return int(lease["metadata"].get("annotations", {}).get("muster.dev/replica-lag", 0))

    with proxied(s.sandbox, "hub") as proxy, proxy.failing("POST", "/namespaces/cluster1/policies", 403):
        eventually(lambda: lag() == 0)
        with proxy.failing("PATCH", "/namespaces/cluster1($|[?])", 403):
            s.hub.apply(root, place(root, ["cluster1"]))
            eventually(lambda: lag() >= 5)
        eventually(lambda: is_reserved(s) and lag() == 0)
    s.await_compliant(root, ["cluster1"])
    eventually(lambda: not is_reserved(s))


def test_a_rollback_prunes_what_the_failed_revision_made_and_not_what_it_took_over(scenario):
    s, rollback = scenario, {"type": "All", "all": {"onFailure": "Rollback", "progressDeadline": "15s"}}
    giver, staged = s.policy("giver"), s.policy("staged", rolloutStrategy=rollback)
    before = s.deploy(giver, staged)
    s.outlast_pruning()  # So that the objects are older than the edit by more than clocks may differ.
    templates = s.template("staged", "staged", "giver", "made"), s.template("added", "made-too")
    impossible = config_policy(f"{s.namespace}-impossible", config_map("impossible", "no-such-namespace"))
    s.hub.apply(s.policy("staged", *templates, impossible, rolloutStrategy=rollback))
    s.delete(giver)
    eventually(lambda: len(s.uids()) == len(before) + 4)
    eventually(lambda: current(s.hub, staged)["status"]["rollout"]["phase"] == "RolledBack")
    eventually(lambda: s.uids() == before and not any(s.delivered("added", cluster) for cluster in BOTH))
    s.outlast_pruning()
    assert s.uids() == before


def test_a_removed_policy_is_not_delivered_again_from_a_cache_that_is_behind(scenario):
    s, cluster, root = scenario, scenario.clusters["cluster1"], scenario.policy("p")
    with proxied(s.sandbox, "agent/cluster1") as proxy:
        s.deploy(root, clusters=["cluster1"])
        copy = cluster.get("Policy", f"{s.namespace}.p", "cluster1")
        with proxy.stalling(r"/policies\?"):
            s.delete(root)
            eventually(lambda: not current(cluster, copy) and not s.hub.list("RemovalOrder", "cluster1"))
            # An engine's Event makes the agent look at the Policy again.
            about = {field: copy[field] for field in ("apiVersion", "kind")}
            about |= {field: copy["metadata"][field] for field in ("name", "namespace", "uid")}
            event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": s.namespace, "namespace": "cluster1"}}
            report = {"reason": f"policy: cluster1/{s.namespace}-p", "message": "Compliant; as it was"}
            cluster.create(event | report | {"involvedObject": about})
            eventually(lambda: not s.uids() and not s.delivered("p"))


def test_a_removed_policy_stops_enforcing_at_once_and_prunes_only_when_the_hub_is_in_reach(scenario):
    s, cluster = scenario, scenario.clusters["cluster1"]
    root = s.policy("p")
    before = s.deploy(root, clusters=["cluster1"])
    s.delete(root)
    eventually(lambda: s.delivered("p")["status"]["compliant"] == "Terminating")
    cluster.patch("ConfigMap", "p", s.namespace, {"data": {"owner": "someone"}})

    def says_why():
        [kept] = s.delivered("p")["status"]["relatedObjects"]
        assert "hub" in kept["reason"]

    with s.sandbox.stopped("apiserver/hub"):
        assert_eventually(says_why)
        assert (s.uids(), cluster.get("ConfigMap", "p", s.namespace)["data"]) == (before, {"owner": "someone"})
    eventually(lambda: not s.uids())
    assert current(s.hub, root) is None


def test_pruning_waits_for_a_hub_that_stops_between_the_halves_of_a_rename(scenario):
    s = scenario
    old, new = s.policy("old"), s.policy("new", s.template("new", "old"))
    before = s.deploy(old)
    s.delete(old)
    eventually(lambda: all(is_unwanted(s.delivered("old", cluster)) for cluster in BOTH))
    s.sandbox.terminate("hub")
    with s.sandbox.stopped("hub"):
        s.hub.apply(new, place(new))
        eventually(lambda: all("the hub is down" in str(s.delivered("old", cluster)["status"]) for cluster in BOTH))
    s.await_compliant(new)
    eventually(lambda: not any(s.delivered("old", cluster) for cluster in BOTH))
    assert s.uids() == before
