"""Simulates `kubectl apply`: works out the objects that the hub would hold afterwards."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from muster_common.api import names
from muster_common.api.automation import PolicyAutomation
from muster_common.api.base import Kind, Unreadable
from muster_common.api.binding import PlacementBinding
from muster_common.api.builtin_kinds import built_in
from muster_common.api.cluster import ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from muster_common.api.crd import with_defaults
from muster_common.api.placement import AddOnPlacementScore, Placement, PlacementDecision, PlacementRule
from muster_common.api.policy import Policy
from muster_common.api.policy_set import PolicySet
from muster_common.digest import same_json
from muster_common.errors import MusterError
from muster_common.objects import Key, Object, annotations_of, group_of, key_of
from muster_hub.fleet.replica import is_replica

_POLICY_KINDS: list[type[Kind]] = [Policy, PolicySet, PlacementBinding, Placement, PlacementRule, PolicyAutomation]
_CLUSTER_KINDS: list[type[Kind]] = [
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
    PlacementDecision,
    AddOnPlacementScore,
]
MODELS = {(model.resource.group, model.resource.kind): model for model in (*_POLICY_KINDS, *_CLUSTER_KINDS)}
RESOURCES = {(r.group, r.kind): r for r in (*built_in(), *(model.resource for model in MODELS.values()))}

# Flux and Argo CD add these labels and annotations to what is in Git, and will add them again.
_GITOPS_KEYS = ("kustomize.toolkit.fluxcd.io/name", "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance")


class ObjectId(NamedTuple):
    """Identifies an object by API group, kind, namespace and name."""

    group: str
    kind: str
    key: Key

    @property
    def model(self) -> type[Kind] | None:
        """The class that parses this kind, if the hub's decisions read it."""
        return MODELS.get((self.group, self.kind))

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


def object_id(obj: Object) -> ObjectId:
    return ObjectId(group_of(obj["apiVersion"]), obj["kind"], key_of(obj))


def applied(hub: Sequence[Object], files: Sequence[Object], *, namespace: str, prune: bool) -> list[Object]:
    """The hub's objects after applying `files`. Neither argument is changed.

    `namespace` is for objects that name none. With `prune`, policy objects that the files lack are removed from the
    namespaces that the files name.
    """
    stored = {object_id(obj): obj for obj in hub}
    given = set()
    for obj in files:
        wanted = _normalized(obj, namespace)
        id_ = object_id(wanted)
        stored[id_] = _after_apply(id_, wanted, stored.get(id_))
        given.add(id_)
    namespaces = {id_.key.namespace or (id_.key.name if id_.kind == "Namespace" else "") for id_ in given}
    if not prune:
        return list(stored.values())
    return [
        obj
        for id_, obj in stored.items()
        if id_ in given or id_.key.namespace not in namespaces or not _is_prunable(id_, obj)
    ]


def applied_fields(obj: Object) -> Object:
    """The tree of field names that were last applied, client-side or server-side.

    The next apply removes any of these fields that it leaves out.
    """
    with suppress(KeyError, orjson.JSONDecodeError):
        return _field_names(orjson.loads(annotations_of(obj)[names.LAST_APPLIED]))
    fields: Object = {}
    for entry in obj["metadata"].get("managedFields") or ():
        if entry.get("operation") == "Apply" and not entry.get("subresource"):
            fields = _merged(fields, _managed_field_names(entry.get("fieldsV1") or {}), {})
    return fields


def with_applied_fields(obj: Object, fields: Object) -> Object:
    """The object with `fields` in its last-applied annotation, and without managedFields.

    The annotation holds only names here, because kubectl's own repeats every value, including those of a Secret.
    """
    metadata = {name: value for name, value in obj["metadata"].items() if name != "managedFields"}
    if fields or names.LAST_APPLIED in annotations_of(obj):
        metadata["annotations"] = annotations_of(obj) | {names.LAST_APPLIED: orjson.dumps(fields).decode()}
    return obj | {"metadata": metadata}


def _normalized(obj: Object, namespace: str) -> Object:
    """A file's object with its namespace filled in, and without status or metadata that the server sets."""
    metadata = obj.get("metadata")
    if not isinstance(metadata, dict) or not all(
        part and isinstance(part, str) for part in (obj.get("apiVersion"), obj.get("kind"), metadata.get("name"))
    ):
        raise MusterError(f"a {obj.get('kind') or 'document'} lacks its apiVersion, kind or metadata.name; add it")
    resource = RESOURCES.get((group_of(obj["apiVersion"]), obj["kind"]))
    authored = {field: metadata[field] for field in ("name", "labels", "annotations") if field in metadata}
    if resource is None or resource.namespaced:
        authored["namespace"] = metadata.get("namespace") or namespace
    return {field: value for field, value in obj.items() if field != "status"} | {"metadata": authored}


def _after_apply(id_: ObjectId, wanted: Object, live: Object | None) -> Object:
    """The object as the server would store it: merged, validated, defaulted and with its generation."""
    result = _merged(live or {}, wanted, applied_fields(live) if live else {})
    try:
        if id_.model:
            id_.model.read(result)
        elif (id_.group, id_.kind) == ("", "Secret"):
            result = _with_string_data_encoded(result)
    except Unreadable as error:
        raise MusterError(f"{id_} is not valid ({error}); correct it") from None
    if id_.model:
        result = with_defaults(id_.model, result)
        generation = 1
        if live:
            spec_changed = not same_json(with_defaults(id_.model, live).get("spec"), result.get("spec"))
            generation = live["metadata"].get("generation", 1) + spec_changed
        result["metadata"]["generation"] = generation
    return with_applied_fields(result, _field_names(wanted))


def _with_string_data_encoded(secret: Object) -> Object:
    data, texts = secret.get("data", {}), secret.pop("stringData", {})
    if not all(isinstance(part, dict) and all(isinstance(v, str) for v in part.values()) for part in (data, texts)):
        raise Unreadable("the values of data and stringData must be strings")
    encoded = {key: b64encode(text.encode()).decode() for key, text in texts.items()}
    return {"type": "Opaque"} | secret | {"data": data | encoded}


def _merged(live: Object, wanted: Object, last: Object) -> Object:
    """kubectl's three-way merge for custom resources: maps merge, lists are replaced, and null removes."""
    result = {}
    for name, value in live.items():
        if name in wanted or name not in last or name.startswith(_GITOPS_KEYS):
            result[name] = value
        elif name in ("labels", "annotations") and isinstance(value, dict):
            result[name] = _merged(value, {}, last[name])
    for name, value in wanted.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict):
            old = live.get(name)
            result[name] = _merged(old if isinstance(old, dict) else {}, value, last.get(name, {}))
        else:
            result[name] = value
    return result


def _field_names(value: Any) -> Object:
    if not isinstance(value, dict):
        return {}
    return {name: _field_names(part) for name, part in value.items() if name != "status" or "kind" not in value}


def _managed_field_names(fields: Object) -> Object:
    return {name[2:]: _managed_field_names(part) for name, part in fields.items() if name.startswith("f:")}


def _is_prunable(id_: ObjectId, obj: Object) -> bool:
    if id_.model is ManagedClusterSetBinding:
        return bool(applied_fields(obj))  # One that nobody applied was created by the hub, which would recreate it.
    return id_.model in _POLICY_KINDS and not is_replica(obj)
