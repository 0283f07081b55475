"""Which clusters get a replica of a policy, and what the replica holds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster_common.api import names
from muster_common.objects import Key
from muster_hub.fleet.replica import Replica, ReplicaKey, content_of, is_replica
from testing.fleets import CLUSTERS, P, binding, cluster, decided, fleet_of, page, placement, policy_set, root, rule

AB, BC = decided("ab", "ab"), decided("bc", "bc")

WHO_GETS_IT = {  # the other objects; the action on each cluster that gets a replica
    "unbound": ([*AB], {}),
    "bound directly": ([*AB, binding("x", "ab", "p")], {"a": "inform", "b": "inform"}),
    "through a set": ([*AB, policy_set("set", "p", "gone"), binding("x", "ab", "set")], {"a": "inform", "b": "inform"}),
    "a missing set is skipped": ([*AB, binding("x", "ab", "set")], {}),
    "decisions without their Placement": ([page("d", "ab", "ab"), binding("x", "ab", "p")], {}),
    "both kinds of placement unite": (
        [*decided("a", "a"), rule("c", "c"), binding("x", "a", "p"), binding("y", "c", "p", kind="PlacementRule")],
        {"a": "inform", "c": "inform"},
    ),
    "a cluster that was not accepted": ([*decided("z", "z"), cluster("z", False), binding("x", "z", "p")], {}),
    "an exclusion": ([*AB, policy_set("set", "p", p="a"), binding("x", "ab", "set")], {"b": "inform"}),
    "another member's exclusion": (
        [*AB, policy_set("set", "p", "q", q="a"), binding("x", "ab", "set")],
        {"a": "inform", "b": "inform"},
    ),
    "an exclusion yields to another binding": (
        [*AB, *BC, policy_set("set", "p", p="ab"), binding("x", "ab", "set"), binding("y", "bc", "p")],
        {"b": "inform", "c": "inform"},
    ),
    "an exclusion yields to another subject": (
        [*AB, policy_set("set", "p", p="a"), binding("x", "ab", "set", "p")],
        {"a": "inform", "b": "inform"},
    ),
    "an override enforces on its own clusters": (
        [*AB, *BC, binding("x", "ab", "p"), binding("y", "bc", "p", enforce=True)],
        {"a": "inform", "b": "enforce", "c": "enforce"},
    ),
    "a restricted binding overrides but never places": (
        [*AB, *BC, binding("x", "ab", "p"), binding("y", "bc", "p", enforce=True, restricted=True)],
        {"a": "inform", "b": "enforce"},
    ),
    "an exclusion also cancels its binding's override": (
        [*AB, policy_set("set", "p", p="a"), binding("x", "ab", "p"), binding("y", "ab", "set", enforce=True)],
        {"a": "inform", "b": "enforce"},
    ),
    "an invalid reference places nothing": ([*AB, binding("x", "ab", "p", kind="Deployment")], {}),
}


@pytest.mark.parametrize(("objects", "actions"), WHO_GETS_IT.values(), ids=list(WHO_GETS_IT))
def test_who_gets_a_replica(objects, actions):
    fleet = fleet_of([root(remediationAction="inform"), *CLUSTERS, *objects])
    wanted = {name: fleet.wanted(ReplicaKey(P, name)) for name in "abcz"}
    assert {name: content.spec["remediationAction"] for name, content in wanted.items() if content} == actions

    fleet.observe(None, root(disabled=True))
    assert not any(fleet.wanted(ReplicaKey(P, name)) for name in "abcz")


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([*AB, binding("x", "ab", "p")], None),
        ([*decided("ab", ""), binding("x", "ab", "p")], None),
        ([binding("x", "ab", "p")], None),
        ([placement("ab"), binding("x", "ab", "p")], "Placement ab has not been scheduled yet"),
        (
            [placement("ab", "one", "two"), page("one", "ab", "a"), binding("x", "ab", "p")],
            "Placement ab has not been scheduled yet",
        ),
        (
            [*AB, binding("x", "ab", "p", kind="Pod")],
            "the placementRef of PlacementBinding x is not valid; name a Placement",
        ),
    ],
    ids=[
        "decided",
        "decided, with no clusters",
        "deleted",
        "not scheduled yet",
        "a page is missing",
        "invalid reference",
    ],
)
def test_an_undecided_placement_is_told_apart_from_an_empty_one(objects, reason):
    fleet = fleet_of(objects)
    assert [fleet.undecided_reason(route) for route in fleet.routes(P)] == [reason]


def depends_on(kind, name, namespace=None):
    version = "v1beta1" if kind == "PolicySet" else "v1"
    dependency = {"apiVersion": f"{names.POLICY_GROUP}/{version}", "kind": kind, "name": name, "compliance": "Pending"}
    return dependency | ({"namespace": namespace} if namespace else {})


DEPENDENCIES = {
    "a Policy beside it": (depends_on("Policy", "q"), [depends_on("Policy", "team.q")]),
    "a Policy elsewhere": (depends_on("Policy", "q.x", "other"), [depends_on("Policy", "other.q.x")]),
    "a qualified name": (depends_on("Policy", "other.q"), [depends_on("Policy", "other.q")]),
    "a set is its members": (
        depends_on("PolicySet", "set"),
        [depends_on("Policy", "team.q"), depends_on("Policy", "team.r")],
    ),
    "a missing set stays": (depends_on("PolicySet", "none"), [depends_on("PolicySet", "none", "team")]),
    "another kind stays": (depends_on("ConfigurationPolicy", "c"), [depends_on("ConfigurationPolicy", "c")]),
}


@pytest.mark.parametrize(("written", "rewritten"), DEPENDENCIES.values(), ids=list(DEPENDENCIES))
def test_dependencies_are_rewritten(written, rewritten):
    template = {"objectDefinition": {}, "extraDependencies": [written]}
    policy = root(dependencies=[written], **{"policy-templates": [template]})
    spec = content_of(policy, None, {Key("team", "set"): policy_set("set", "q", {"name": "r"}, "q")}).spec
    assert spec["dependencies"] == spec["policy-templates"][0]["extraDependencies"] == rewritten


@pytest.mark.parametrize(("copy", "others"), [(None, True), (True, True), (False, False)])
def test_metadata_of_a_replica(copy, others):
    ours, theirs = {f"{names.POLICY_GROUP}/standards": "NIST"}, {"team": "storage"}
    tracking = {
        "app.kubernetes.io/instance": "argo",
        "argocd.argoproj.io/tracking-id": "x",
        "meta.helm.sh/release-name": "y",
    }
    never = {names.LAST_APPLIED: "{}", f"{names.POLICY_GROUP}/trigger-update": "1"}
    meta = {
        "labels": ours | theirs | tracking,
        "annotations": ours | theirs | tracking | never,
        "finalizers": ["a.test/b"],
    }
    content = content_of(root(meta=meta, copyPolicyMetadata=copy), None, {})
    copied = ours | theirs if others else ours
    assert content.addressed_to(ReplicaKey(P, "a"))["metadata"] == {
        "name": "team.p",
        "namespace": "a",
        "labels": copied | {names.ROOT_POLICY: "team.p", names.CLUSTER_NAME: "a", names.CLUSTER_NAMESPACE: "a"},
        "annotations": copied
        | {
            "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            names.REVISION: content.revision,
        },
    }


def test_the_revision_follows_what_the_cluster_gets():
    def revision(policy, override=None):
        return content_of(policy, override, {}).revision

    plain = root(remediationAction="inform")
    assert revision(plain) == revision(root(remediationAction="inform", meta={"generation": 9, "uid": "other"}))
    assert revision(plain) != revision(plain, "enforce") == revision(root(remediationAction="enforce"))


TAMPERING = {
    "spec": lambda r: r["spec"].update(disabled=True),
    "added label": lambda r: r["metadata"]["labels"].update(x="y"),
    "added annotation": lambda r: r["metadata"]["annotations"].update(x="y"),
    "cluster label": lambda r: r["metadata"]["labels"].update({names.CLUSTER_NAME: "b"}),
    "all labels gone": lambda r: r["metadata"].pop("labels"),
    "all annotations gone": lambda r: r["metadata"].pop("annotations"),
}


@pytest.mark.parametrize("tamper", TAMPERING.values(), ids=list(TAMPERING))
def test_an_edited_replica_is_detected(tamper):
    content = content_of(root(), None, {})
    stored = content_of(root(), None, {}).addressed_to(ReplicaKey(P, "a"))
    stored["metadata"] |= {"uid": "u", "generation": 1}
    assert Replica.read(stored).holds(content)
    tamper(stored)
    assert is_replica(stored)
    assert not Replica.read(stored).holds(content)


@pytest.mark.parametrize(("before", "after"), [(1, True), (False, 0), ("a", "b")])
@pytest.mark.parametrize("change", [{"generation": 2}, {"uid": "created anew while the watch was down"}])
def test_a_changed_value_reaches_the_replicas(before, after, change):
    def requiring(value, meta):
        definition = {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "t"}, "spec": {"on": value}}
        return root(meta=meta, **{"policy-templates": [{"objectDefinition": definition}]})

    old, new, key = requiring(before, {}), requiring(after, change), ReplicaKey(P, "a")
    fleet = fleet_of([old, *CLUSTERS, *AB, binding("x", "ab", "p")])
    assert fleet.wanted(key)
    assert key in fleet.observe(old, new).replicas
    (template,) = fleet.wanted(key).addressed_to(key)["spec"]["policy-templates"]
    assert repr(template["objectDefinition"]["spec"]["on"]) == repr(after)


def test_an_event_affects_only_the_replicas_that_it_changes():
    many = [f"c{n}" for n in range(100)]
    first, members = page("all-1", "all", many), policy_set("set", "p", "q")
    fleet = fleet_of([root("p"), root("q"), placement("all"), first, members, binding("x", "all", "set")])

    def affected(old, new):
        return {(key.root.name, key.cluster) for key in fleet.observe(old, new).replicas}

    assert affected(first, page("all-1", "all", [*many, "new"])) == {("p", "new"), ("q", "new")}
    assert affected(None, page("all-2", "all", ["c1"])) == set()
    assert affected(None, cluster("c7")) == {("p", "c7"), ("q", "c7")}
    assert affected(members, policy_set("set", "p", "q", q=["c3"])) == {("q", "c3")}
    assert affected(root("p"), root("p", status={"compliant": "Compliant"})) == set()
    assert affected(None, binding("y", "nowhere", "p")) == set()


def one_of(*values):
    return st.sampled_from(values)


some_clusters = st.sets(one_of(*"abc")).map(sorted)
needs_set = [depends_on("PolicySet", "set1")]
VERSIONS = {  # Each object, and the forms that it may take.
    **{p: st.builds(root, st.just(p), disabled=one_of(0, 0, 1), dependencies=one_of([], needs_set)) for p in "pq"},
    **{c: st.builds(cluster, st.just(c), one_of(True, True, False)) for c in "abc"},
    **{w: st.just(placement(w)) for w in ("w1", "w2")},
    **{d: st.builds(page, st.just(d), one_of("w1", "w2"), some_clusters) for d in ("d1", "d2", "d3")},
    "rule": st.builds(rule, st.just("w1"), some_clusters),
    **{
        s: st.builds(lambda m, p, s=s: policy_set(s, *m, p=p), one_of("", "p", "q", "pq"), some_clusters)
        for s in ("set1", "set2")
    },
    **{
        b: st.builds(
            lambda where, subjects, b=b, **terms: binding(b, where, *subjects, **terms),
            one_of("w1", "w2"),
            st.lists(one_of("p", "q", "set1", "set2"), min_size=1, max_size=3),
            kind=one_of("Placement", "Placement", "PlacementRule"),
            enforce=st.booleans(),
            restricted=one_of(False, False, True),
        )
        for b in ("b1", "b2", "b3")
    },
}
HISTORIES = st.fixed_dictionaries(
    {
        name: st.tuples(st.lists(st.none() | forms, max_size=2), st.integers(0, 7), forms).map(
            lambda drawn: [*drawn[0], None if drawn[1] == 7 else drawn[2]]
        )
        for name, forms in VERSIONS.items()
    }
)


@settings(max_examples=150)
@given(HISTORIES, st.randoms(use_true_random=True))
def test_any_order_of_the_same_events_ends_in_the_same_replicas(histories, random):
    """As in the controller, only the replicas that an event is said to affect are worked out again."""
    from_scratch = fleet_of(history[-1] for history in histories.values() if history[-1])
    keys = [ReplicaKey(Key("team", policy), name) for policy in "pq" for name in "abc"]
    for _ in range(4):
        order = [name for name, history in histories.items() for _ in history]
        random.shuffle(order)
        remaining = {name: iter(history) for name, history in histories.items()}
        fleet, current, replicas = fleet_of(), {}, {}
        for name in order:
            old, current[name] = current.get(name), next(remaining[name])
            replicas |= {key: fleet.wanted(key) for key in fleet.observe(old, current[name]).replicas}
        assert {key: replicas.get(key) for key in keys} == {key: from_scratch.wanted(key) for key in keys}
