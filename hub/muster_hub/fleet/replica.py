"""Replicas: the copies of a root Policy in each cluster's namespace on the hub, as wanted and as cached."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from muster_common.api import membership, names, policy_contents
from muster_common.api.cluster import ManagedCluster
from muster_common.api.gitops import TRACKING_PREFIXES
from muster_common.api.policy import Policy, Verdict
from muster_common.api.policy_set import PolicySet
from muster_common.clock import rfc3339
from muster_common.digest import digest
from muster_common.objects import Key, Object, annotations_of, labels_of
from muster_hub.fleet.causes import SharedCause, cause_in

_CLUSTER_LABELS = (names.CLUSTER_NAME, names.CLUSTER_NAMESPACE)
# Argo CD can be set to track by any label, so it is also told to overlook a replica, and never to delete one.
_ARGO_IGNORE = {"argocd.argoproj.io/compare-options": "IgnoreExtraneous"}
_ARGO_KEEP = {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}
_NOT_CONTENT = {*_CLUSTER_LABELS, *_ARGO_KEEP, names.ORPHANED, names.REVISION, names.ROOT_CREATED}


class ReplicaKey(NamedTuple):
    """The root Policy and the cluster that identify a replica."""

    root: Key
    cluster: str

    @classmethod
    def of(cls, replica: Key) -> Self:
        """The key of the replica that has this namespace and name."""
        return cls(names.root_of(replica.name), replica.namespace)

    @property
    def object_key(self) -> Key:
        """The replica's own namespace and name on the hub."""
        return Key(self.cluster, names.replica_name(self.root))

    def __str__(self) -> str:
        return str(self.object_key)


@dataclass(frozen=True, slots=True)
class ReplicaContent:
    """The labels, annotations and spec of a replica, without what names its cluster.

    `revision` is their hash, so it is the same on all clusters that get the same content.
    """

    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Object
    revision: str

    @classmethod
    def of(cls, labels: Mapping[str, str], annotations: Mapping[str, str], spec: Object) -> Self:
        labels = {name: value for name, value in labels.items() if name not in _NOT_CONTENT}
        annotations = {name: value for name, value in annotations.items() if name not in _NOT_CONTENT}
        return cls(labels, annotations, spec, digest([labels, annotations, spec]))

    def addressed_to(self, key: ReplicaKey, root_created: str = "") -> Object:
        """The whole Policy manifest for one cluster. `root_created` is from `created_at`."""
        made_for = {names.ROOT_CREATED: root_created} if root_created else {}
        return {
            "apiVersion": Policy.resource.api_version,
            "kind": Policy.resource.kind,
            "metadata": {
                "name": key.object_key.name,
                "namespace": key.cluster,
                "labels": self.labels | dict.fromkeys(_CLUSTER_LABELS, key.cluster),
                "annotations": self.annotations | _ARGO_KEEP | made_for | {names.REVISION: self.revision},
            },
            "spec": self.spec,
        }


def content_of(root: Policy, override: str | None, sets: Mapping[Key, PolicySet]) -> ReplicaContent:
    """Builds a root's replica content, with the remediation `override` applied and its dependencies rewritten."""

    def copied(entries: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value
            for name, value in entries.items()
            if name not in names.ROOT_ONLY_ANNOTATIONS
            and not name.startswith(TRACKING_PREFIXES)
            and (root.spec.copy_policy_metadata or name.startswith(f"{names.POLICY_GROUP}/"))
        }

    spec = root.spec.for_clusters()
    if override == "inform" or (override and not root.spec.enforced):
        spec["remediationAction"] = override
    for holder, name in _dependency_lists(spec):
        holder[name] = [new for old in holder[name] for new in _rewrite_dependency(old, root.metadata.namespace, sets)]
    if engine := root.metadata.annotations.get(names.TEMPLATE_ENGINE):
        for template in spec.get("policy-templates", ()):
            _copy_template_engine(engine, template["objectDefinition"])
    labels = copied(root.metadata.labels) | {names.ROOT_POLICY: names.replica_name(root.key)}
    return ReplicaContent.of(labels, copied(root.metadata.annotations) | _ARGO_IGNORE, spec)


def sets_depended_on(root: Policy) -> set[Key]:
    """The PolicySets that the root or its templates name as dependencies."""
    extra = (dependency for template in root.spec.policy_templates for dependency in template.extra_dependencies)
    return {
        Key(dependency.namespace or root.metadata.namespace, dependency.name)
        for dependency in (*root.spec.dependencies, *extra)
        if (dependency.api_version, dependency.kind) == (PolicySet.resource.api_version, PolicySet.resource.kind)
    }


def _copy_template_engine(engine: str, definition: Object) -> None:
    """Annotates a definition with its template language, as the cluster's engine does not see the Policy."""
    metadata = definition.get("metadata")
    if isinstance(metadata, dict) and isinstance(annotations := metadata.get("annotations") or {}, dict):
        metadata["annotations"] = {names.TEMPLATE_ENGINE: engine} | annotations


def _dependency_lists(spec: Object) -> Iterator[tuple[Object, str]]:
    if "dependencies" in spec:
        yield spec, "dependencies"
    for template in spec.get("policy-templates", ()):
        if "extraDependencies" in template:
            yield template, "extraDependencies"


def _rewrite_dependency(dependency: Object, namespace: str, sets: Mapping[Key, PolicySet]) -> list[Object]:
    """A dependency as the cluster sees it: a Policy has its replica's name, and a set becomes its members."""

    def on_policy(root: Key) -> Object:
        kind = {"apiVersion": Policy.resource.api_version, "kind": Policy.resource.kind}
        return kind | {"name": names.replica_name(root), "compliance": dependency["compliance"]}

    target = Key(dependency.get("namespace") or namespace, dependency["name"])
    kind = (dependency["apiVersion"], dependency["kind"])
    if kind == (Policy.resource.api_version, Policy.resource.kind):
        already_qualified = not dependency.get("namespace") and "." in target.name
        return [dependency if already_qualified else on_policy(target)]
    if kind == (PolicySet.resource.api_version, PolicySet.resource.kind):
        if target not in sets:
            return [dependency | {"namespace": target.namespace}]  # Nothing satisfies it, so the policy waits.
        return [on_policy(Key(target.namespace, member)) for member in sets[target].spec.members]
    return [dependency]


def created_at(root: Policy, cluster: ManagedCluster | None) -> str:
    """The creation timestamp of the root, or of the cluster if that is later. These sort as text."""
    stamps = (found.metadata.creation_timestamp for found in (root, cluster) if found)
    return max(map(rfc3339, filter(None, stamps)), default="")


def is_replica(policy: Object) -> bool:
    """Whether a Policy is a replica. Its label or its annotation is enough, so one that lost either is repaired."""
    has_revision = names.REVISION in annotations_of(policy) and "." in policy["metadata"]["name"]
    return has_revision or names.ROOT_POLICY in labels_of(policy)


@dataclass(frozen=True, slots=True)
class ReplicaStatus:
    """The part of a replica's status that the hub keeps: what the cluster last reported."""

    revision: str
    is_current: bool
    """It describes the replica as that is now."""
    compliant: Verdict | None
    reason: str
    cause: SharedCause | None = None
    """Why it is not Compliant, if the report is about the replica's revision."""


@dataclass(frozen=True, slots=True)
class Replica:
    """The hub's cached record of a replica. There is one for each policy and cluster, so it keeps little but hashes."""

    cluster: str
    uid: str
    created: str
    root_created: str
    """The `created_at` of the root and cluster that it was written for, or failing that its own creation time."""
    revision: str
    content_hash: str
    """Equal to the revision unless someone has tampered with the replica."""
    iv: str
    """The initialisation vector of the values that hub templates encrypted."""
    made_by_hub: bool
    terminating: bool
    orphaned: bool
    prunes: bool
    """Its removal would delete objects on the cluster."""
    report: ReplicaStatus | None
    not_pruning: tuple[str, ...] = ()
    """The ConfigurationPolicies whose objects its removal would leave."""

    @classmethod
    def read(cls, obj: Object) -> Self:
        metadata, labels, annotations = obj["metadata"], labels_of(obj), annotations_of(obj)
        revision = annotations.get(names.REVISION, "")
        has_cluster_labels = all(labels.get(label) == metadata["namespace"] for label in _CLUSTER_LABELS)
        content_hash = (
            ReplicaContent.of(labels, annotations, obj.get("spec", {})).revision if has_cluster_labels else ""
        )
        created = sys.intern(metadata.get("creationTimestamp", ""))
        return cls(
            cluster=sys.intern(metadata["namespace"]),
            uid=metadata["uid"],
            created=created,
            root_created=sys.intern(annotations.get(names.ROOT_CREATED, created)),
            revision=revision,
            content_hash=revision if content_hash == revision else content_hash,  # One string in memory, not two.
            iv=annotations.get(names.ENCRYPTION_IV, ""),
            made_by_hub=labels.get(names.ROOT_POLICY, metadata["name"]) == metadata["name"] and "." in metadata["name"],
            terminating="deletionTimestamp" in metadata,
            orphaned=names.ORPHANED in labels,
            prunes=policy_contents.prunes(obj.get("spec", {}), {}),
            report=report_of(obj["status"], revision, metadata["generation"]) if obj.get("status") else None,
            not_pruning=tuple(map(sys.intern, sorted(policy_contents.not_pruning(obj.get("spec", {}))))),
        )

    @property
    def is_intact(self) -> bool:
        """Whether its content still matches its revision annotation."""
        return self.revision == self.content_hash != ""

    @property
    def removal_would_prune(self) -> bool:
        """Whether it is the hub's to delete, and deleting it would delete objects on the cluster."""
        return self.prunes and self.made_by_hub and not self.terminating

    def holds(self, content: ReplicaContent) -> bool:
        return self.is_intact and self.revision == content.revision and not self.orphaned

    def predates(self, root: Policy, cluster: ManagedCluster | None) -> bool:
        """Whether it was last written for an earlier Policy or ManagedCluster of these names, as before a restore."""
        return self.root_created < created_at(root, cluster)

    def may_be_taken(self, cluster: ManagedCluster | None) -> bool:
        """Whether the cluster may have the policy: it has reported on it, or may have it from an earlier hub."""
        return self.report is not None or cluster is None or membership.RESTORED_AGENT in cluster.metadata.annotations

    def same_content(self, other: Self) -> bool:
        """Whether the two differ in nothing but their status."""
        return replace(self, report=None) == replace(other, report=None)


def report_of(status: Object, revision: str, generation: int) -> ReplicaStatus:
    # A cluster writes this, so its strings are truncated.
    condition: Object = next((c for c in status.get("conditions", ()) if c.get("type") == "Compliant"), {})
    return ReplicaStatus(
        revision=status.get("revision", "")[:16],
        is_current=(status.get("revision"), status.get("observedGeneration")) == (revision, generation),
        compliant=status.get("compliant"),
        reason=condition.get("reason", "")[:40],
        cause=cause_in(status) if status.get("revision") == revision else None,
    )


@dataclass(frozen=True, slots=True)
class Delivered:
    """The result of a reconcile that left the replica up to date."""

    basis: str
    """The revision before hub templates were rendered."""
    revision: str
    """The revision that the replica holds."""
    lacks: frozenset[str] = field(default=frozenset(), compare=False)
    """The `policy_contents` ids that failed hub templates want, and their last good versions do not."""


@dataclass(frozen=True, slots=True)
class Undelivered:
    """The result of a reconcile that could not write the replica."""

    problem: str


NAMESPACE_NOT_READY = Undelivered("its namespace on the hub is not ready; see the ManagedCluster's conditions")


@dataclass(frozen=True, slots=True)
class RemovalHeld:
    """The result of a reconcile that kept an unwanted replica, because removing it was not safe or failed."""

    problem: str


DeliveryResult = Delivered | Undelivered | RemovalHeld
