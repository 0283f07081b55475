"""Decides what a restore does with each saved object, from what the hub already has."""

from collections.abc import Collection, Iterable, Mapping
from enum import Enum

from muster_cli.backup.contents import Backup, ObjectId, in_restore_order, is_for_a_playbook, parent_of, saved_form
from muster_cli.backup.pausing import Progress, merged
from muster_common.api import membership, names
from muster_common.api.cluster import LAST_SEEN
from muster_common.api.membership import RESTORED_AGENT
from muster_common.api.secret_grants import is_secret_grant
from muster_common.errors import MusterError
from muster_common.objects import Object, annotations_of, key_of, labels_of

HubObjects = Mapping[ObjectId, Object]
"""The objects on the hub that have the kind and name of a saved one."""

_WITH_STATE = ("Policy", "Placement", "PlacementRule", "PolicyAutomation")
_NOT_AUTHORED = (names.LAST_APPLIED, names.RESTORING, names.LAST_ROTATED, LAST_SEEN, RESTORED_AGENT)


class Action(Enum):
    """What a restore does with one object. The value is the word that it prints."""

    CREATE = "created"
    RESTORE_STATE = "state restored"
    """The hub has it, but without its history. It keeps the hub's spec."""
    UNCHANGED = "unchanged"
    SKIP = "skipped"
    """The hub has it with other content, which may be newer."""
    EXCLUDE = "excluded"


def objects_for(backup: Backup, hub_namespace: str) -> list[Object]:
    """The saved objects in the order of the restore, for the namespace where Muster now runs."""
    return in_restore_order(_moved(obj, backup.hub.namespace, hub_namespace) for obj in backup.objects)


def _moved(obj: Object, old: str, new: str) -> Object:
    """Playbooks are in Muster's namespace, and the grants to read Secrets name accounts there."""
    if is_for_a_playbook(obj) and key_of(obj).namespace == old:
        return merged(obj, {"metadata": {"namespace": new}})
    if is_secret_grant(obj) and "subjects" in obj:
        return obj | {"subjects": [s | {"namespace": new} if s.get("namespace") == old else s for s in obj["subjects"]]}
    return obj


def plan(saved: Collection[Object], live: HubObjects, excluded: Collection[str] = ()) -> dict[ObjectId, Action]:
    """The action for each saved object. Raises if something on the hub would make the restore fail.

    ControllerRevisions and PlacementDecisions are restored only with the state of their Policy or Placement, and have
    no action otherwise. The hub may have moved on, and deleted them on purpose.
    """
    if unknown := set(excluded) - {str(ObjectId.of(obj)) for obj in saved}:
        raise MusterError(f"the backup has no {min(unknown)}; give --exclude a name that --dry-run prints")
    has_no_history = _has_no_history([obj for obj in saved if str(ObjectId.of(obj)) not in excluded], live)
    actions = {}
    for obj in saved:
        id_ = ObjectId.of(obj)
        found = live.get(id_)
        is_excluded = str(id_) in excluded or f"Namespace/{id_.key.namespace}" in excluded
        if is_excluded and not (found and Progress.of(found)):
            actions[id_] = Action.EXCLUDE
        else:
            actions[id_] = action_for(obj, found, has_no_history=has_no_history)
    for obj in saved:
        id_, parent = ObjectId.of(obj), parent_of(obj)
        if parent not in actions or (id_ in live and Progress.of(live[id_])):
            continue
        progress = Progress.of(live.get(parent, {}))
        if actions[parent] not in (Action.CREATE, Action.RESTORE_STATE) or (progress and not progress.paused):
            del actions[id_]
        elif actions[id_] is Action.SKIP and id_.kind == "PlacementDecision":
            actions[id_] = Action.RESTORE_STATE
    return actions


def action_for(saved: Object, live: Object | None, *, has_no_history: bool) -> Action:
    """The action for one object, leaving its parent aside. Raises if the hub's object is in the way."""
    if live is None:
        return Action.CREATE
    _check_is_not_in_the_way(saved, live)
    if progress := Progress.of(live):
        return Action.CREATE if progress.created else Action.RESTORE_STATE
    if _brings_agent(saved, live) or (has_no_history and saved["kind"] in _WITH_STATE):
        return Action.RESTORE_STATE
    return Action.UNCHANGED if _authored(saved) == _authored(live) else Action.SKIP


def _has_no_history(saved: Iterable[Object], live: HubObjects) -> bool:
    """Whether the hub's rollouts and decisions were made without the fleet, as after Git has applied its files.

    Those on the hub that was backed up, or on one that has been restored before, are newer than the saved ones.
    """
    clusters = [(obj, live.get(ObjectId.of(obj))) for obj in saved if obj["kind"] == "ManagedCluster"]
    continues_the_saved_hub = any(
        found["metadata"]["uid"] == obj["metadata"].get("uid") or RESTORED_AGENT in annotations_of(found)
        for obj, found in clusters
        if found
    )
    return not continues_the_saved_hub and any(_brings_agent(obj, found) for obj, found in clusters)


def _brings_agent(saved: Object, live: Object | None) -> bool:
    """Whether this is a cluster whose agent the backup knows, while the hub knows none."""
    has_agent = saved["kind"] == "ManagedCluster" and membership.AGENT in annotations_of(saved)
    return has_agent and membership.AGENT not in annotations_of(live or {})


def _authored(obj: Object) -> Object:
    """What people wrote in an object, without what the hub or the API server adds."""
    content = {name: value for name, value in saved_form(obj).items() if name not in ("metadata", "status")}
    if obj["kind"] == "ControllerRevision":
        return {"data": content.get("data")}
    if obj["kind"] == "PlacementDecision":
        content["status"] = obj.get("status")
    annotations = {name: value for name, value in annotations_of(saved_form(obj)).items() if name not in _NOT_AUTHORED}
    return content | {"labels": labels_of(obj), "annotations": annotations}


def _check_is_not_in_the_way(saved: Object, live: Object) -> None:
    id_ = ObjectId.of(saved)
    if "deletionTimestamp" in live["metadata"]:
        raise MusterError(f"{id_} is being deleted on the hub; wait until it is gone")
    if id_.kind != "Namespace":
        return
    was_for_cluster, is_for_cluster = (
        labels_of(obj).get(names.MANAGED_CLUSTER) == id_.key.name for obj in (saved, live)
    )
    if is_for_cluster and not was_for_cluster:
        raise MusterError(
            f"the namespace {id_.key} now belongs to the cluster of that name, and would be deleted with it; "
            f"pass --exclude {id_}, or, if the cluster may lose it, remove its label {names.MANAGED_CLUSTER}"
        )
    if was_for_cluster and not is_for_cluster:
        raise MusterError(
            f"the namespace {id_.key} exists, but not for the cluster of that name; "
            f"if the cluster may have it, label it {names.MANAGED_CLUSTER}={id_.key}"
        )
