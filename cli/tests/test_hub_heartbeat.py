"""What the commands make of the hub's Lease."""

from datetime import timedelta

import pytest

from muster_cli.views.compliance import policy_state
from muster_common.api.cluster import ManagedCluster
from muster_common.api.heartbeat import (
    REPLICA_LAG_ANNOTATION,
    Unverified,
    opaque_name,
    with_replica_lag,
    with_unverified,
)
from muster_common.api.policy import Policy
from muster_common.clock import rfc3339
from muster_common.kube.hub_lease import hub_state
from muster_common.objects import Key
from muster_hub.fleet.unverified import as_vouched_for
from testing.fleets import NOW, P, root


def lease(age, *, namespace="muster-hub", holder="pod", holders_clock=0):
    written_at = NOW - timedelta(seconds=age)
    write = {"time": rfc3339(written_at), "fieldsV1": {"f:spec": {"f:renewTime": {}}}}
    return {
        "metadata": {"name": "muster-hub", "namespace": namespace, "managedFields": [write]},
        "spec": {"holderIdentity": holder, "renewTime": rfc3339(written_at + timedelta(seconds=holders_clock))},
    }


LEASES = {
    "renewed lately": ([lease(3)], ""),
    "not renewed": ([lease(16)], "last seen at 2029-12-31T23:59:44Z"),
    "released": ([lease(1, holder="")], "the hub is down"),
    "missing": ([], "it has no Lease"),
    "the hub's clock is behind": ([lease(3, holders_clock=-600)], ""),
    "the hub's clock is ahead": ([lease(60, holders_clock=600)], "the hub is down"),
    "installed in another namespace": ([lease(900, namespace="old"), lease(3, namespace="fleet")], ""),
    "a tenant's Lease of the same name": ([lease(60), lease(1, namespace="team")], "the hub is down"),
    "running but not vouching": ([with_unverified(lease(1), Unverified(all="a watch fails"))], "a watch fails"),
}


@pytest.mark.parametrize(("leases", "cause"), LEASES.values(), ids=list(LEASES))
def test_the_hubs_heartbeat(leases, cause):
    found = hub_state(leases, NOW).unverified
    assert cause in found.all if cause else found is None


@pytest.mark.parametrize(("seconds", "read"), [(0, 0), (0.9, 0), (1, 4), (412.7, 415), (1e30, 0)])
def test_the_hubs_replica_lag_is_that_of_its_own_lease_plus_the_age_of_that(seconds, read):
    written = with_replica_lag(with_replica_lag(lease(3), 99), seconds)
    assert (REPLICA_LAG_ANNOTATION in written["metadata"]["annotations"]) == (seconds >= 1)
    leases = [written, with_replica_lag(lease(1, namespace="team"), 999)]
    assert hub_state(leases, NOW) == (None, timedelta(seconds=read))


VERDICTS = {"a": "Compliant", "b": "Compliant", "c": "NonCompliant"}
UNVERIFIED = {
    "nothing": (None, ["Compliant", "Compliant", "NonCompliant"]),
    "everything": (Unverified(all="why"), ["Unknown", "Unknown", "NonCompliant"]),
    "this policy": (Unverified(named={opaque_name(Policy.resource, P): "why"}), ["Unknown", "Unknown", "NonCompliant"]),
    "another policy": (
        Unverified(named={opaque_name(Policy.resource, Key("team", "q")): "why"}),
        ["Compliant", "Compliant", "NonCompliant"],
    ),
    "a great many of another namespace": (
        Unverified.of("", {opaque_name(Policy.resource, Key("other", f"q{n}")): "why" for n in range(500)}),
        ["Compliant", "Compliant", "NonCompliant"],
    ),
    "a great many of its own namespace": (
        Unverified.of("", {opaque_name(Policy.resource, Key(P.namespace, f"q{n}")): "why" for n in range(500)}),
        ["Unknown", "Unknown", "NonCompliant"],
    ),
    "one cluster": (
        Unverified(named={opaque_name(ManagedCluster.resource, Key("", "b")): "why"}),
        ["Compliant", "Unknown", "NonCompliant"],
    ),
}


@pytest.mark.parametrize(("unverified", "shown"), UNVERIFIED.values(), ids=list(UNVERIFIED))
def test_only_compliant_is_taken_back(unverified, shown):
    entries = [{"clustername": name, "compliant": verdict} for name, verdict in VERDICTS.items()]
    stored = root(status={"observedGeneration": 1, "compliant": "NonCompliant", "status": entries})
    state = policy_state(as_vouched_for(stored, unverified), {})
    assert [cluster.compliant for cluster in state.clusters] == shown
    assert state.compliant == "NonCompliant"
