"""Reads from a hub everything that a backup holds. Any failed request fails the backup."""

from collections.abc import Collection, Iterable, Set

from muster_cli.backup.concurrency import for_each
from muster_cli.backup.contents import (
    RESOURCES,
    Backup,
    HubIdentity,
    ObjectId,
    in_restore_order,
    is_for_a_playbook,
    parent_of,
    saved_form,
)
from muster_cli.install.component import HUB
from muster_cli.install.join_command import TOKEN_TYPE, root_ca
from muster_cli.install.objects import is_part_of_muster
from muster_cli.install.trust import ca_hash_of
from muster_cli.waiting import ProgressCallback
from muster_common import clock
from muster_common.api import names
from muster_common.api.automation import PolicyAutomation
from muster_common.api.binding import PlacementBinding
from muster_common.api.cluster import ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from muster_common.api.placement import AddOnPlacementScore, Placement, PlacementDecision, PlacementRule
from muster_common.api.policy import Policy
from muster_common.api.policy_set import PolicySet
from muster_common.api.revision import StoredRevision
from muster_common.api.secret_grants import is_secret_grant
from muster_common.errors import MusterError
from muster_common.kube import Client
from muster_common.objects import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CONFIG_MAPS,
    NAMESPACES,
    ROLE_BINDINGS,
    ROLES,
    SECRETS,
    SERVICE_ACCOUNTS,
    Key,
    Object,
    annotations_of,
    key_of,
    labels_of,
)
from muster_common.text import some_of
from muster_hub.fleet.replica import is_replica

_IN_POLICY_NAMESPACES = (PolicySet, PlacementBinding, PolicyAutomation, Placement, PlacementRule)
_MAKE_A_POLICY_NAMESPACE = {kind.resource.kind for kind in (*_IN_POLICY_NAMESPACES, Policy, ManagedClusterSetBinding)}
_OTHER_KINDS = (ManagedClusterSetBinding, PlacementDecision, ManagedCluster, ManagedClusterSet, AddOnPlacementScore)
_RBAC_KINDS = {resource.kind for resource in (SERVICE_ACCOUNTS, ROLES, ROLE_BINDINGS, CLUSTER_ROLES)}
_PUBLISHED_CAS = ("kube-root-ca.crt", "openshift-service-ca.crt")
_SECRET_TYPES_OF_THE_CLUSTER = ("kubernetes.io/service-account-token", TOKEN_TYPE, "helm.sh/release.v1")


async def hub_identity(client: Client) -> HubIdentity:
    """Identifies the hub. Raises unless Muster and all of its kinds are installed."""
    deployment = await HUB.deployment(client)
    if deployment is None:
        raise MusterError("this cluster is not a Muster hub; check --kubeconfig and --context, or run `muster init`")
    served = {version: await client.discover(version) for version in {r.api_version for r in RESOURCES.values()}}
    if missing := [str(r) for r in RESOURCES.values() if r.kind not in served[r.api_version]]:
        raise MusterError(f"this hub does not serve {some_of(missing)}; run `muster init` to install its CRDs")
    ca = await root_ca(client)
    return HubIdentity(client.transport.credentials.server, ca_hash_of(ca) if ca else "", key_of(deployment).namespace)


async def collect(client: Client, more_namespaces: Collection[str], progress: ProgressCallback) -> Backup:
    """Reads the hub. The result holds Secret values."""
    taken_at, hub = clock.rfc3339(clock.now()), await hub_identity(client)
    for name in more_namespaces:
        if await client.get(NAMESPACES, Key("", name)) is None:
            raise MusterError(f"the hub has no namespace {name}; check --namespace")
    objects = await _policies_and_clusters(client)
    clusters = {key_of(obj).name for obj in objects if obj["kind"] == ManagedCluster.resource.kind}
    namespaces = {key_of(obj).namespace for obj in objects if obj["kind"] in _MAKE_A_POLICY_NAMESPACE}
    namespaces.update(more_namespaces)

    lists = [(r, name) for name in namespaces for r in (CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS, ROLES, ROLE_BINDINGS)]
    for listed in await for_each(lists, lambda which: client.list(*which)):
        objects += listed
    rights = await _rights_of(client, _template_accounts(objects))
    if elsewhere := {key_of(obj).namespace for obj in rights} - namespaces - {""}:
        progress(f"Hub templates may also read in {some_of(elsewhere)}; to save what is there, add it with -n")
    objects += rights
    keys = await client.list(SECRETS, fields=f"metadata.name={names.ENCRYPTION_KEY_SECRET}")
    objects += (key for key in keys if key_of(key).namespace in clusters)
    used = namespaces | {key_of(obj).namespace for obj in objects}
    all_namespaces = await client.list(NAMESPACES)
    for namespace in all_namespaces:
        name = key_of(namespace).name
        if name in used or (name in clusters and labels_of(namespace).get(names.MANAGED_CLUSTER) == name):
            objects.append(namespace)
    objects += filter(is_for_a_playbook, await client.list(CONFIG_MAPS, hub.namespace))

    if unfinished := {str(ObjectId.of(obj)) for obj in objects if names.RESTORING in annotations_of(obj)}:
        raise MusterError(
            f"a restore has not finished, as {some_of(unfinished, 1)} has {names.RESTORING}; run `muster restore` again"
        )
    return Backup(taken_at, hub, in_restore_order(map(saved_form, to_save(objects, all_namespaces))), left_out=[])


def to_save(objects: Collection[Object], namespaces: Iterable[Object]) -> list[Object]:
    """The objects that belong in a backup, each once. A namespace or an owner may have gone between the lists."""
    active = {"", *(key_of(namespace).name for namespace in namespaces if not _is_left_behind(namespace))}
    wanted = {ObjectId.of(obj): obj for obj in objects if not _is_left_behind(obj)}
    owners = {parent for obj in objects if (parent := parent_of(obj)) and _is_owned_by(obj, parent)}
    gone = {*map(ObjectId.of, objects), *owners} - wanted.keys()
    return [obj for obj in wanted.values() if key_of(obj).namespace in active and parent_of(obj) not in gone]


async def _policies_and_clusters(client: Client) -> list[Object]:
    # Revisions are listed before and after the roots, because a rollout stores and deletes them as it moves.
    revisions = await client.list(StoredRevision.resource, labels=names.REVISION_OF)
    roots = await client.list(Policy.resource, labels=f"!{names.ROOT_POLICY}")
    revisions += await client.list(StoredRevision.resource, labels=names.REVISION_OF)
    revisions += await client.list(StoredRevision.resource, labels=names.HISTORY_OF)
    others = [obj for kind in (*_IN_POLICY_NAMESPACES, *_OTHER_KINDS) for obj in await client.list(kind.resource)]
    roots = [root for root in roots if not is_replica(root)]  # One may have lost its label.
    root_ids = set(map(ObjectId.of, roots))
    return [*roots, *(revision for revision in revisions if parent_of(revision) in root_ids), *others]


def _is_owned_by(obj: Object, owner: ObjectId) -> bool:
    references = obj["metadata"].get("ownerReferences", ())
    return any((each["kind"], each["name"]) == (owner.kind, owner.key.name) for each in references)


def _template_accounts(objects: Iterable[Object]) -> set[Key]:
    """The ServiceAccounts with whose rights hub templates look objects up, in any revision."""
    accounts = set()
    for obj in objects:
        if obj["kind"] in (Policy.resource.kind, StoredRevision.resource.kind):
            spec = obj.get("data", obj).get("spec", {})
            if name := spec.get("hubTemplateOptions", {}).get("serviceAccountName"):
                accounts.add(Key(key_of(obj).namespace, name))
    return accounts


async def _rights_of(client: Client, accounts: Set[Key]) -> list[Object]:
    """The bindings that name these accounts, their roles, and the ClusterRoles that extend Muster's own."""
    bindings = [*await client.list(CLUSTER_ROLE_BINDINGS), *await client.list(ROLE_BINDINGS)] if accounts else []
    bindings = [binding for binding in bindings if not accounts.isdisjoint(_accounts_in(binding))]
    referred = set(map(_role_of, bindings))
    roles = [*await client.list(CLUSTER_ROLES), *(await client.list(ROLES) if accounts else ())]
    return bindings + [
        role
        for role in roles
        if ObjectId.of(role) in referred or any(name.startswith("muster.dev/aggregate-to-") for name in labels_of(role))
    ]


def _role_of(binding: Object) -> ObjectId:
    kind, name = binding["roleRef"]["kind"], binding["roleRef"]["name"]
    return ObjectId(kind, Key(key_of(binding).namespace if kind == ROLES.kind else "", name))


def _accounts_in(binding: Object) -> set[Key]:
    subjects = (subject for subject in binding.get("subjects") or () if subject["kind"] == SERVICE_ACCOUNTS.kind)
    return {Key(subject.get("namespace") or key_of(binding).namespace, subject["name"]) for subject in subjects}


def _is_left_behind(obj: Object) -> bool:
    """Whether the object is being deleted, or belongs to this cluster or this installation of Muster."""
    if "deletionTimestamp" in obj["metadata"]:
        return True
    if obj["kind"] == CONFIG_MAPS.kind:
        return key_of(obj).name in _PUBLISHED_CAS
    if obj["kind"] == SECRETS.kind:
        return obj.get("type") in _SECRET_TYPES_OF_THE_CLUSTER
    if is_secret_grant(obj):  # A new installation has only those of its own policy namespaces.
        return False
    return obj["kind"] in _RBAC_KINDS and (is_part_of_muster(obj) or "kubernetes.io/bootstrapping" in labels_of(obj))
