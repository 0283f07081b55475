"""The status of root Policies and PolicySets, computed from what the clusters report."""

import random
from datetime import UTC, datetime, timedelta

import orjson
import pytest

from muster_common.api.base import Metadata, find_condition
from muster_common.api.cluster import LAST_SEEN, ManagedCluster
from muster_common.api.heartbeat import Unverified
from muster_common.api.membership import UNREACHABLE
from muster_hub.fleet.replica import Delivered, RemovalHeld, Replica, ReplicaKey, Undelivered
from muster_hub.status.policy_set import policy_set_status
from muster_hub.status.root import RootStatusBuilder, status_without_inputs
from testing.fleets import CLUSTERS, binding, cluster, decided, fleet_of, placement, policy_set, root

NOW = datetime(2030, 1, 1, tzinfo=UTC)
AB = decided("ab", "ab")
DIRECT = [*CLUSTERS, *AB, binding("x", "ab", "p")]
OK, BAD, WAIT = "Compliant", "NonCompliant", "Pending"


def root_status(policy, objects, reports, *, results=None, now=NOW, heard="never", unverified=None, builder=None):
    """The policy's status, given a verdict or a replica status for each cluster that has reported."""
    fleet = fleet_of([policy, *objects])
    for name, heartbeat in (unverified or {}).items():
        fleet.observe_heartbeat(name, heartbeat)
    wanted = {name: content for name in fleet.members if (content := fleet.wanted(ReplicaKey(policy.key, name)))}

    def replica_on(name):
        if name not in wanted:
            return None
        stored = wanted[name].addressed_to(ReplicaKey(policy.key, name))
        stored["metadata"] |= {"uid": "u", "generation": 2}
        if report := reports.get(name):
            given = {"compliant": report} if isinstance(report, str) else report
            stored["status"] = {"revision": wanted[name].revision, "observedGeneration": 2} | given
        return Replica.read(stored)

    delivered = {name: Delivered(content.revision, content.revision) for name, content in wanted.items()}
    return (builder or RootStatusBuilder()).status(
        policy, fleet, replica_on, delivered if results is None else results, now=now, last_seen=lambda _: heard
    )


def entries(status):
    return {entry.clustername: entry.reason or entry.compliant for entry in status.status}


def condition(status, type_="Compliant"):
    found = find_condition(status.conditions, type_)
    return found.status, found.reason


ROOT_STATUSES = {  # reports; overall verdict, ratio, condition
    "all comply": ({"a": OK, "b": OK}, OK, "2/2", ("True", OK)),
    "one violates": ({"a": OK, "b": BAD}, BAD, "1/2", ("False", BAD)),
    "a violation beats pending": ({"a": WAIT, "b": BAD}, BAD, "0/2", ("False", BAD)),
    "pending beats compliant": ({"a": WAIT, "b": OK}, WAIT, "1/2", ("Unknown", WAIT)),
    "no report is not Compliant": ({"a": OK}, None, "1/2", ("Unknown", "AwaitingReports")),
    "a missing report hides no violation": ({"a": BAD}, BAD, "0/2", ("False", BAD)),
    "a verdict on another revision": (
        {"a": OK, "b": {"compliant": OK, "revision": "old"}},
        None,
        "1/2",
        ("Unknown", "AwaitingReports"),
    ),
    "a verdict on a tampered generation": (
        {"a": OK, "b": {"compliant": OK, "observedGeneration": 1}},
        None,
        "1/2",
        ("Unknown", "AwaitingReports"),
    ),
}


@pytest.mark.parametrize(("reports", "verdict", "ratio", "compliant"), ROOT_STATUSES.values(), ids=list(ROOT_STATUSES))
def test_root_status(reports, verdict, ratio, compliant):
    status = root_status(root(), DIRECT, reports)
    assert (status.compliant, status.summary.ratio, condition(status)) == (verdict, ratio, compliant)


def test_a_stale_cluster_says_what_it_judged_and_when():
    reports = {"a": {"compliant": OK, "revision": "old"}}
    status = root_status(root(), DIRECT, reports, heard="T1")
    assert (status.status[0].reason, status.status[0].message) == (
        "Stale",
        "stale: judged revision old, last seen at T1",
    )
    assert (
        root_status(root().model_copy(update={"status": status}), DIRECT, reports, heard="T2").status == status.status
    )


UNREACHABLE_CLUSTERS = {  # b's last report; its entry, the root's condition
    "compliant": (OK, ("Unknown", "Unreachable", "last seen at T"), "Unreachable"),
    "pending": (WAIT, ("Unknown", "Unreachable", "last seen at T"), "Unreachable"),
    "a violation": (BAD, (BAD, "", ""), BAD),
    "stale": ({"revision": "old"}, ("Unknown", "Stale", "stale: judged revision old, last seen at T"), "Unreachable"),
}


@pytest.mark.parametrize(
    ("report", "expected", "reason"), UNREACHABLE_CLUSTERS.values(), ids=list(UNREACHABLE_CLUSTERS)
)
def test_an_unreachable_cluster_is_never_compliant(report, expected, reason):
    unreachable = cluster("b").model_copy(update={"metadata": Metadata(name="b", annotations={LAST_SEEN: "T"})})
    status = root_status(root(), [*DIRECT, unreachable], {"a": OK, "b": report})
    entry = status.status[1]
    assert ((entry.compliant, entry.reason, entry.message), condition(status)[1]) == (expected, reason)


def test_an_exclusion_is_listed_and_does_not_count():
    objects = [*CLUSTERS, *AB, policy_set("set", "p", p="bz"), binding("x", "ab", "set")]
    status = root_status(root(), objects, {"a": OK})
    assert (status.compliant, status.summary.excluded, entries(status)) == (OK, 1, {"a": OK, "b": "Excluded"})
    assert status.status[1].compliant == "Unknown"
    exclusions = [{"clusterName": "b"}, {"clusterName": "z"}]
    assert [entry.dump_compact() for entry in status.placement] == [
        {"placementBinding": "x", "placement": "ab", "policySet": "set", "exclusions": exclusions}
    ]

    status = root_status(root(), [*objects, binding("y", "ab", "p")], {"a": OK, "b": BAD})
    assert entries(status) == {"a": OK, "b": BAD}
    assert [[b.placement_binding for b in entry.remaining_bindings] for entry in status.status] == [[], ["y"]]


def test_missing_placements_and_restricted_bindings():
    others = [*decided("c", "c"), binding("far", "c", "p", restricted=True), binding("lost", "none", "p")]
    status = root_status(root(), [*DIRECT, *others, binding("near", "ab", "p", restricted=True)], {"a": OK, "b": OK})
    assert [(e.placement_binding, e.placement) for e in status.placement] == [("lost", ""), ("near", "ab"), ("x", "ab")]
    assert (status.compliant, entries(status)) == (OK, {"a": OK, "b": OK})


def test_a_disabled_root_keeps_only_its_placement():
    status = root_status(root(disabled=True), DIRECT, {})
    assert (status.compliant, status.status, len(status.placement)) == (None, [], 1)
    assert condition(status) == ("Unknown", "Disabled")


def test_delivery_problems_show():
    status = root_status(
        root(), DIRECT, {"a": OK, "b": OK}, results={"a": Undelivered("no"), "b": Delivered("old", "old")}
    )
    assert entries(status) == {"a": "NotDelivered", "b": "Delivering"}
    assert condition(status, "Propagated") == ("False", "NotDelivered")
    held = root_status(root(), DIRECT, {}, results={"c": RemovalHeld("cannot list")})
    assert find_condition(held.conditions, "Propagated").message == "Not removed from c: cannot list"


def test_a_restart_changes_nothing_but_an_edit_discards_the_verdicts():
    settled = root_status(root(), DIRECT, {"a": OK, "b": OK})
    later = {"results": {}, "now": NOW + timedelta(days=1)}
    assert root_status(root(status=settled), DIRECT, {"a": OK, "b": OK}, **later) == settled
    assert root_status(root(status=settled), DIRECT, {"a": OK, "b": BAD}, **later).compliant == BAD
    assert root_status(root(status=settled, meta={"generation": 2}), DIRECT, {}, **later).compliant is None


@pytest.mark.parametrize(("before", "after"), [(OK, None), (BAD, BAD)])
def test_nothing_is_compliant_while_the_hubs_watches_fail(before, after):
    policy = root(status=root_status(root(), DIRECT, {"a": OK, "b": before}))
    status = status_without_inputs(policy, "cannot list", now=NOW)
    assert (status.compliant, condition(status, "Propagated")) == (after, ("False", "InputsUnavailable"))
    assert condition(status)[0] != "True"
    assert (status.summary.ratio, entries(status)["a"]) == ("0/2", "InputsUnavailable")


@pytest.mark.parametrize(("report", "verdict"), [(OK, None), (BAD, BAD)])
def test_an_undecided_placement_may_hold_more_clusters(report, verdict):
    objects = [*DIRECT, placement("new"), binding("y", "new", "p", "set"), binding("z", "ab", "set")]
    group = policy_set("set", "p")
    status = root_status(root(), objects, {"a": OK, "b": report})
    of_set = policy_set_status(group, fleet_of([group, root(status=status), *objects]), now=NOW)
    assert status.compliant == of_set.compliant == verdict


def test_a_large_failing_fleet_fits_in_etcd():
    many = [f"cluster-with-a-long-name-{n}" for n in range(3500)]
    objects = [*map(cluster, many), *decided("all", many), binding("x", "all", "p")]
    status = root_status(root(), objects, {}, results=dict.fromkeys(many, Undelivered("x" * 5000)))
    assert len(orjson.dumps(status.dump_compact())) < 750_000


def member(name, generation=1, **states):
    status = [{"clustername": cluster, "compliant": state} for cluster, state in states.items()]
    return root(name, meta={"generation": generation}, status={"observedGeneration": 1, "status": status})


REPORTING, NO_STATUS = "All policies are reporting status", "No status provided while awaiting policy status"
EXCLUSIONS = "One or more policies were excluded. For details, see status.exclusions."
GOOD_P = member("p", a=OK, b=OK)
SETS = {  # members p and q, where q is excluded; verdict, ratio, message
    "all comply": ([GOOD_P, member("q", a=OK, b=OK)], "", OK, "2/2", REPORTING),
    "only the set's clusters count": ([GOOD_P, member("q", a=OK, b=OK, c=BAD)], "", OK, "2/2", REPORTING),
    "a violation": ([GOOD_P, member("q", a=OK, b=BAD)], "", BAD, "1/2", REPORTING),
    "pending": ([GOOD_P, member("q", a=OK, b=WAIT)], "", WAIT, "1/2", "Policies awaiting pending dependencies: q"),
    "a cluster with no report": ([GOOD_P, member("q", a=OK)], "", None, "1/2", f"{NO_STATUS}: q"),
    "an edited member": ([GOOD_P, member("q", 2, a=OK, b=OK)], "", None, "0/2", f"{NO_STATUS}: q"),
    "a missing report hides no violation": ([member("p", a=BAD), member("q")], "", BAD, "0/2", f"{NO_STATUS}: q"),
    "a missing member": ([GOOD_P], "", OK, "2/2", "Deleted policies: q"),
    "nothing to judge": ([root("q", disabled=True)], "", None, "0/0", "Disabled policies: q; Deleted policies: p"),
    "an excluded violation": ([GOOD_P, member("q", a=OK, b=BAD)], "b", OK, "2/2", f"{REPORTING}; {EXCLUSIONS}"),
    "excluded everywhere": ([GOOD_P, member("q")], "ab", OK, "2/2", f"{REPORTING}; {EXCLUSIONS}"),
}


@pytest.mark.parametrize(("members", "excluded", "verdict", "ratio", "message"), SETS.values(), ids=list(SETS))
def test_set_status(members, excluded, verdict, ratio, message):
    group = policy_set("set", "p", "q", q=excluded)
    bindings = [binding("x", "ab", "set"), *decided("only-c", "c"), binding("y", "only-c", "q")]
    status = policy_set_status(group, fleet_of([group, *members, *CLUSTERS, *AB, *bindings]), now=NOW)
    assert (status.compliant, status.summary.ratio, status.status_message) == (verdict, ratio, message)
    assert [(entry.placement_binding, entry.placement) for entry in status.placement] == [("x", "ab")]
    assert [(e.policy_name, e.clusters) for e in status.exclusions] == ([("q", list(excluded))] if excluded else [])


@pytest.mark.parametrize(("reported", "verdict", "reason"), [(BAD, BAD, ""), (OK, None, "Unreachable")])
def test_a_cluster_that_an_outage_has_deselected_stays_in_the_status_of_the_root_and_its_set(reported, verdict, reason):
    taints = [{"key": UNREACHABLE, "effect": "NoSelect"}]
    offline = ManagedCluster.read({"metadata": {"name": "b"}, "spec": {"hubAcceptsClient": True, "taints": taints}})
    group, policy = policy_set("set", "p"), root()
    fleet = fleet_of([group, policy, cluster("a"), offline, *decided("all", "a"), binding("x", "all", "set")])
    wanted = fleet.wanted(ReplicaKey(policy.key, "a"))

    def replica_on(name):
        stored = wanted.addressed_to(ReplicaKey(policy.key, name))
        stored["metadata"] |= {"uid": name, "generation": 1}
        report = {"revision": wanted.revision, "observedGeneration": 1, "compliant": reported if name == "b" else OK}
        return Replica.read(stored | {"status": report})

    results = {"a": Delivered(wanted.revision, wanted.revision)}
    status = RootStatusBuilder().status(policy, fleet, replica_on, results, now=NOW)
    assert (status.compliant, status.status[1].clustername, status.status[1].reason) == (verdict, "b", reason)
    fleet.observe(policy, policy.model_copy(update={"status": status}))
    of_set = policy_set_status(group, fleet, now=NOW)
    assert (of_set.compliant, of_set.summary.ratio) == (verdict, "1/2")


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize(
    ("was", "now", "is_worse"),
    [(None, BAD, True), (OK, None, True), (OK, BAD, True), (BAD, OK, False), (None, OK, False), (BAD, BAD, False)],
)
def test_a_cluster_gets_worse_though_the_root_already_fails(was, now, is_worse, is_restarted):
    builder = RootStatusBuilder()
    written = root_status(root(), DIRECT, {"a": was, "b": BAD}, builder=builder)
    builder = RootStatusBuilder() if is_restarted else builder
    for touched in ("a", "b"):
        builder.touch(touched)
        root_status(root().model_copy(update={"status": written}), DIRECT, {"a": now, "b": BAD}, builder=builder)
        assert builder.any_cluster_got_worse == is_worse


def test_a_cluster_is_worse_only_than_the_stored_status():
    builder = RootStatusBuilder()
    stored = root(status=root_status(root(), DIRECT, {"a": OK, "b": BAD}, builder=builder))

    def after(policy, report, objects=DIRECT):
        builder.touch("a")
        status = root_status(policy, objects, {"a": report, "b": BAD}, builder=builder)
        return status, builder.any_cluster_got_worse

    assert not after(stored, None, [*CLUSTERS, *decided("ab", "b"), binding("x", "ab", "p")])[1]
    assert after(stored, None)[1], "it is back with no verdict, and the stored status still says Compliant"
    assert not after(stored, OK)[1]
    written, is_worse = after(stored, BAD)
    assert is_worse
    root_status(root(status=written), DIRECT, {"a": BAD, "b": BAD}, builder=builder)
    assert not builder.any_cluster_got_worse


@pytest.mark.parametrize("seed", range(3))
def test_a_status_that_was_kept_up_to_date_equals_that_after_a_restart(seed):
    chance, builder, policy, reports = random.Random(seed), RootStatusBuilder(), root(), {}
    names, placed, excluded = "abcdefgh", set("abcdefgh"), set()
    clusters = [cluster(name) for name in names]
    for _ in range(40):
        name = chance.choice(names)
        reports[name] = chance.choice([OK, OK, BAD, WAIT, None, {"compliant": OK, "revision": "old"}])
        chance.choice([placed, excluded, set(), set()]).symmetric_difference_update(name)
        routing = [*decided("all", sorted(placed)), policy_set("set", "p", p=excluded), binding("x", "all", "set")]
        builder.touch(name)
        policy = root(status=root_status(policy, [*clusters, *routing], reports, builder=builder))
        assert root_status(root(), [*clusters, *routing], reports) == policy.status
        assert root_status(policy, [*clusters, *routing], reports, results={}) == policy.status


def test_a_condition_names_the_first_clusters_whatever_the_order_of_their_reports():
    names, builder, reports = "gcebfad", RootStatusBuilder(), {}
    group = policy_set("set", "p")
    objects = [group, *map(cluster, names), *decided("all", names), binding("x", "all", "set")]
    for name in names:
        builder.touch(name)
        status = root_status(root(), objects, reports := reports | {name: BAD}, builder=builder)
    of_set = policy_set_status(group, fleet_of([root().model_copy(update={"status": status}), *objects]), now=NOW)
    for found in (status, of_set):
        assert found.conditions[0].message == "Violated on 7 of 7 clusters: a, b, c, d, e and 2 more."


def test_a_cluster_that_is_back_is_not_compliant_with_an_edit_that_it_missed():
    objects = [cluster("a"), *decided("all", "a"), binding("x", "all", "p")]
    key = ReplicaKey(root().key, "a")
    missed = fleet_of([root(remediationAction="inform"), *objects]).wanted(key)
    stored = missed.addressed_to(key)
    stored["metadata"] |= {"uid": "a", "generation": 1}
    replica = Replica.read(stored | {"status": {"revision": missed.revision, "observedGeneration": 1, "compliant": OK}})
    entry = {"clustername": "a", "compliant": "Unknown", "reason": "Unreachable"}
    edited = root(remediationAction="enforce", status={"observedGeneration": 1, "status": [entry]})
    status = RootStatusBuilder().status(edited, fleet_of([edited, *objects]), lambda _: replica, {}, now=NOW)
    assert (status.compliant, status.status[0].compliant) == (None, "Unknown")


@pytest.mark.parametrize("problem", ["unreadable", "never read", "inputs unavailable"])
def test_a_set_is_not_compliant_while_a_member_cannot_be_checked(problem):
    group, q = policy_set("set", "p", "q"), member("q", a=OK, b=OK)
    members = {
        "unreadable": [q],
        "never read": [],
        "inputs unavailable": [root("q", status=status_without_inputs(q, "down", now=NOW))],
    }
    fleet = fleet_of([group, GOOD_P, *members[problem], *CLUSTERS, *AB, binding("x", "ab", "set")])
    status = policy_set_status(group, fleet, unreadable=[] if problem == "inputs unavailable" else [q.key], now=NOW)
    assert (status.compliant, status.status_message) == (None, f"{NO_STATUS}: q")


def test_an_empty_set_has_no_verdict():
    status = policy_set_status(policy_set("set"), fleet_of(), now=NOW)
    assert (status.compliant, status.status_message) == (None, "")


HEARTBEATS = {  # a's report and heartbeat; a's entry and the overall verdict
    "it vouches": (OK, None, OK, OK),
    "it vouches for nothing": (OK, Unverified(all="why"), "Unverified", None),
    "it does not vouch for this policy": (OK, Unverified(named={"team.p": "why"}), "Unverified", None),
    "it does not vouch for another": (OK, Unverified(named={"team.q": "why"}), OK, OK),
    "a violation stands": (BAD, Unverified(all="why"), BAD, BAD),
    "a missing report gets its cause": (None, Unverified(all="why"), "Unverified", None),
}


@pytest.mark.parametrize(("report", "heartbeat", "entry", "verdict"), HEARTBEATS.values(), ids=list(HEARTBEATS))
def test_compliant_needs_the_agents_heartbeat(report, heartbeat, entry, verdict):
    status = root_status(root(), DIRECT, {"a": report, "b": OK}, unverified={"a": heartbeat})
    assert (entries(status), status.compliant) == ({"a": entry, "b": OK}, verdict)
    assert status.status[0].message == ("why" if entry == "Unverified" else "")
