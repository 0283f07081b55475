"""What a restore decides for each object, and what it writes."""

import pytest

from muster_cli.backup import manifests
from muster_cli.backup.contents import Backup, HubIdentity, ObjectId
from muster_cli.backup.messages import rejoin_lines
from muster_cli.backup.pausing import Progress, merged, pause_patch, resume_patch
from muster_cli.backup.plan import objects_for, plan
from muster_common.api import membership, names
from muster_common.api.cluster import JOINED, LAST_SEEN
from muster_common.api.membership import RESTORED_AGENT
from muster_common.errors import MusterError
from muster_common.objects import Key
from testing.manifests import secret_grants

AGENT = {membership.AGENT: "a"}


def obj(kind, name="x", namespace="ns", *, uid="old", spec=None, **metadata):
    own = {"name": name, "namespace": namespace, "uid": uid, "generation": 1, "resourceVersion": "1"}
    return {"kind": kind, "metadata": own | metadata, "spec": spec or {}}


def cluster(name="east", **fields):
    return obj("ManagedCluster", name, "", **fields)


def by_id(objects):
    return {ObjectId.of(found): found for found in objects}


def unfinished(found, **progress):
    return merged(found, Progress(**progress).as_patch())


EAST, WEST = cluster(annotations=AGENT), cluster("west", annotations=AGENT)
REVISION = obj("ControllerRevision", "x-1", labels={names.REVISION_OF: "x"})
SAVED = [EAST, WEST, obj("Policy"), REVISION]
FROM_GIT = obj("Policy", uid="new", spec={"disabled": True})
RESTORED = cluster(uid="new", annotations=AGENT | {RESTORED_AGENT: "a"})
REJOINED = [cluster(name, uid="new", annotations={membership.AGENT: "b"}) for name in ("east", "west")]
PLANS = {  # what the hub has; the actions for east, the Policy and its revision
    "an empty hub": ([], "created", "created", "created"),
    "Git came first": ([FROM_GIT], "created", "state restored", "created"),
    "Git has the cluster too": ([FROM_GIT, cluster(uid="new")], "state restored", "state restored", "created"),
    "the hub that was saved has moved on": ([EAST, FROM_GIT], "unchanged", "skipped", None),
    "it was restored before, and west detached": ([RESTORED, FROM_GIT], "unchanged", "skipped", None),
    "the whole fleet has joined anew": ([*REJOINED, FROM_GIT], "skipped", "skipped", None),
    "only a part has": ([REJOINED[0], FROM_GIT], "skipped", "state restored", "created"),
    "a run was interrupted": (
        [RESTORED, unfinished(FROM_GIT, created=False, paused=True)],
        *("unchanged", "state restored", "created"),
    ),
}


@pytest.mark.parametrize("case", PLANS.values(), ids=list(PLANS))
def test_saved_state_replaces_only_state_that_was_made_without_the_fleet(case):
    live, *expected = case
    actions = plan(SAVED, by_id(live))
    found = (actions.get(ObjectId.of(saved)) for saved in (EAST, obj("Policy"), REVISION))
    assert [action and action.value for action in found] == expected


def test_an_excluded_object_takes_its_revisions_and_a_namespace_its_content():
    saved = [*SAVED, obj("Namespace", "ns", "")]
    for excluded in ("Policy/ns/x", "Namespace/ns"):
        actions = plan(saved, {}, [excluded])
        assert (actions[ObjectId.of(obj("Policy"))].value, actions.get(ObjectId.of(REVISION))) == ("excluded", None)
    with pytest.raises(MusterError, match="the backup has no Policy/x"):
        plan(saved, {}, ["Policy/x"])


@pytest.mark.parametrize(
    ("metadata", "message"), [({}, "not for the cluster"), ({"deletionTimestamp": "now"}, "is being deleted")]
)
def test_a_namespace_that_is_in_the_way_stops_the_restore_before_it_writes(metadata, message):
    saved = obj("Namespace", "east", "", labels={names.MANAGED_CLUSTER: "east"})
    with pytest.raises(MusterError, match=message):
        plan([saved], by_id([obj("Namespace", "east", "", **metadata)]))


def test_a_policy_namespace_is_not_restored_into_a_clusters():
    live = obj("Namespace", "east", "", labels={names.MANAGED_CLUSTER: "east"})
    with pytest.raises(MusterError, match="now belongs to the cluster"):
        plan([obj("Namespace", "east", "")], by_id([live]))


def test_only_playbooks_follow_muster_to_another_namespace():
    objects = [obj("ConfigMap", "play", labels={"muster.dev/playbook": "true"}), obj("ConfigMap"), obj("Policy")]
    moved = objects_for(Backup("", HubIdentity("", "", "ns"), objects, []), "new")
    assert [str(ObjectId.of(found)) for found in moved] == ["ConfigMap/new/play", "ConfigMap/ns/x", "Policy/ns/x"]


def test_the_grants_name_the_accounts_where_muster_now_runs():
    moved = objects_for(Backup("", HubIdentity("", "", "old"), secret_grants("team", "old"), []), "new")
    assert moved == sorted(secret_grants("team", "new"), key=ObjectId.of)


@pytest.mark.parametrize(("edit", "mode"), [({}, "once"), ({"spec": {"mode": "everyEvent"}}, "everyEvent")])
def test_resuming_undoes_the_pause_but_not_an_edit(edit, mode):
    automation = obj("PolicyAutomation", spec={"mode": "once"})
    paused = merged(automation, pause_patch(automation, created=False))
    assert paused["spec"] == {"mode": "disabled"}
    edited = merged(paused, edit)
    assert merged(edited, resume_patch(edited, Progress.of(edited)))["spec"] == {"mode": mode}


FIRED = {  # the saved firedGeneration, of 7; the spec on the hub; the restored one, where the paused generation is 2
    "it has fired": (7, {"mode": "once"}, 3),
    "it was edited since it fired": (6, {"mode": "once"}, 0),
    "Git has edited it": (7, {"mode": "once", "policyRef": "other"}, 0),
}


@pytest.mark.parametrize(("fired", "spec", "expected"), FIRED.values(), ids=list(FIRED))
def test_an_automation_that_has_fired_stays_so(fired, spec, expected):
    saved = obj("PolicyAutomation", spec={"mode": "once"}, generation=7) | {"status": {"firedGeneration": fired}}
    live = obj("PolicyAutomation", spec=spec, generation=2)
    paused = merged(live, pause_patch(live, created=False))
    assert manifests.status_to_restore(saved, paused, Progress.of(paused))["firedGeneration"] == expected


@pytest.mark.parametrize(("spec", "expected"), [({"numberOfClusters": 1}, 2), ({"numberOfClusters": 2}, 0)])
def test_a_placement_looks_edited_only_if_it_was(spec, expected):
    saved = obj("Placement", spec={"numberOfClusters": 1}, generation=7)
    saved["status"] = {"conditions": [{"observedGeneration": 7}]}
    live = obj("Placement", spec=spec, generation=2)
    paused = merged(live, pause_patch(live, created=False))
    restored = manifests.status_to_restore(saved, paused, Progress.of(paused))
    assert restored == {"conditions": [{"observedGeneration": expected}]}


def test_a_created_object_has_no_old_owner_and_asks_for_no_job():
    owners = [{"kind": "Policy", "name": "p", "uid": "old"}, {"kind": "SealedSecret", "name": "s", "uid": "old"}]
    saved = obj("PolicyAutomation", ownerReferences=owners, annotations={f"{names.POLICY_GROUP}/rerun": "true"})
    created = manifests.manifest_to_create(saved)
    assert created["metadata"].keys() == {"name", "namespace", "labels", "annotations"}
    assert created["metadata"]["annotations"].keys() == {names.RESTORING}
    patch = manifests.patch_to_finish(saved, created, Progress.of(created), {ObjectId("Policy", Key("ns", "p")): "new"})
    assert patch["metadata"]["ownerReferences"] == [{"kind": "Policy", "name": "p", "uid": "new"}]


def resumed_cluster(live):
    saved = cluster(annotations=AGENT, labels={"env": "dev", "zone": "a"}, spec={"hubAcceptsClient": True})
    paused = merged(live, manifests.patch_to_restore_state(saved, live))
    return merged(paused, resume_patch(paused, Progress.of(paused)))


def test_a_cluster_from_git_keeps_its_labels_and_loses_the_taint_of_having_no_agent():
    spec = {"hubAcceptsClient": True, "taints": [{"key": membership.UNREACHABLE}, {"key": "own"}]}
    found = resumed_cluster(cluster(labels={"env": "prod"}, annotations={LAST_SEEN: "never"}, spec=spec))
    assert (found["metadata"]["labels"], found["spec"]["taints"]) == ({"env": "prod", "zone": "a"}, [{"key": "own"}])
    assert found["metadata"]["annotations"].items() >= (AGENT | {LAST_SEEN: None}).items()


@pytest.mark.parametrize(("labels", "accepted"), [({}, True), ({"env": "dev"}, False)])
def test_a_cluster_that_only_asked_to_join_is_accepted_and_one_that_git_refuses_is_not(labels, accepted):
    assert resumed_cluster(cluster(labels=labels, spec={"hubAcceptsClient": False}))["spec"] == {
        "hubAcceptsClient": accepted,
        "taints": None,
    }


REJOINING = {  # the new hub's address and CA, the agent's auth; what the user is told
    "the same hub": ("https://a", "ca", "", "reconnect by themselves: east"),
    "a new address": ("https://b", "ca", "", "muster join --hub-server https://b"),
    "a new CA": ("https://a", "other", "", "must join again: east"),
    "a token": ("https://a", "ca", "token", "must join again: east"),
}


@pytest.mark.parametrize(("server", "ca", "auth", "told"), REJOINING.values(), ids=list(REJOINING))
def test_how_the_agents_rejoin(server, ca, auth, told):
    saved = cluster(annotations=AGENT | {membership.AUTH: auth}, spec={"hubAcceptsClient": True})
    hubs = HubIdentity("https://a", "ca", "ns"), HubIdentity(server, ca, "ns")
    assert told in "\n".join(rejoin_lines([saved], {}, *hubs))
    back = saved | {"status": {"conditions": [{"type": JOINED, "status": "True"}]}}
    assert not list(rejoin_lines([saved], by_id([back]), *hubs))
