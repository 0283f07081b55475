"""Accepted clusters with no control plane behind them. One client does on the hub what their agents would."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from bench import manifests
from bench.sandbox import BenchSandbox, for_each, until
from muster_common import clock
from muster_common.api import membership, names
from muster_common.api.cluster import ManagedCluster
from muster_common.api.policy import Policy
from muster_common.errors import NotFound
from muster_common.kube import Client, Informer, WorkQueue
from muster_common.objects import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    LEASES,
    ROLE_BINDINGS,
    Key,
    Object,
    Resource,
    key_of,
)
from muster_common.tasks import run_all
from muster_hub.registration.grants import wanted_grants

SELECTOR = {"matchLabels": {"vendor": "Kubernetes"}, "matchExpressions": [{"key": "region", "operator": "Exists"}]}
_LEASE_SECONDS = 60


async def count(hub: Client, resource: Resource) -> int:
    """Counts objects without fetching them, so that counting takes little from what is measured."""
    prefix = f"/apis/{resource.api_version}" if resource.group else "/api/v1"
    page = await hub.transport.json("GET", f"{prefix}/{resource.plural}", params={"limit": "1"})
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


async def join(hub: Client, number: int, *, lease_seconds: int = _LEASE_SECONDS) -> Object:
    """Creates an accepted cluster, with the status that its agent would report."""
    cluster = manifests.managed_cluster(number)
    cluster["metadata"]["annotations"] = {membership.AGENT: "simulated"}
    cluster["spec"]["leaseDurationSeconds"] = lease_seconds
    await hub.create(ManagedCluster.resource, cluster)
    return await hub.patch(
        ManagedCluster.resource, key_of(cluster), {"status": cluster["status"]}, subresource="status"
    )


async def until_enrolled(hub: Client, size: int) -> None:
    """Waits until the hub has given this many clusters their RoleBinding, which is the last of their objects."""

    async def all_have_roles() -> bool:
        return await count(hub, ROLE_BINDINGS) >= size

    await until("the clusters' roles", all_have_roles, every=max(0.2, size / 2000), timeout=3600)


async def enrol(running: BenchSandbox, size: int) -> list[str]:
    """Creates accepted clusters, and returns once each has its namespace, Lease and roles.

    The admin makes the cluster-wide roles, which takes a fraction of the time that `bench.enrol` measures for the hub.
    """
    hub = running.hub

    async def join_with_roles(number: int) -> None:
        grants = wanted_grants(ManagedCluster.read(await join(hub, number)))
        for resource in (CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS):
            await hub.create(resource, grants[resource])

    before = await count(hub, ROLE_BINDINGS)
    await running.stop("hub")
    await for_each(range(size), join_with_roles)
    await running.start("hub")
    await until_enrolled(hub, before + size)
    return [manifests.managed_cluster(number)["metadata"]["name"] for number in range(size)]


async def place(hub: Client, name: str, policies: Sequence[str], selector: Object, *, expect: int) -> None:
    """Creates the Placement and binding ahead of the policies, so that creating those starts the clock."""

    async def decided() -> bool:
        stored = await hub.get(resource, key_of(placement)) or {}
        return bool(stored.get("status", {}).get("numberOfSelectedClusters") == expect)

    placement, binding = manifests.placed(name, policies, selector)
    resource = await hub.resolve(placement["apiVersion"], placement["kind"])
    await hub.apply(placement)
    await hub.apply(binding)
    await until(f"Placement {name}", decided, every=0.5)


@asynccontextmanager
async def agents(hub: Client, clusters: Sequence[str]) -> AsyncIterator[None]:
    """Simulates the agents: each renews its Lease once a minute, and reports every replica Compliant."""
    simulated = set(clusters)
    replicas = Informer(hub, Policy.resource, _identity, labels=names.ROOT_POLICY, metadata_only=True)

    async def report(key: Key) -> None:
        if found := replicas.get(key):
            uid, generation, revision = found
            with suppress(NotFound):
                await hub.set_status(Policy.resource, key, _compliant(key, generation, revision), uid=uid)

    async def renew(cluster: str) -> None:
        patch = {"spec": {"renewTime": clock.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")}}
        await hub.patch(LEASES, Key(cluster, membership.CLUSTER_LEASE), patch)

    async def pace() -> None:
        started = asyncio.get_running_loop().time()
        for turn, cluster in enumerate(itertools.cycle(clusters)):
            await asyncio.sleep(started + turn * _LEASE_SECONDS / len(clusters) - asyncio.get_running_loop().time())
            renewals.add(cluster)

    reports = WorkQueue("simulated reports", report, workers=32)
    renewals = WorkQueue("simulated renewals", renew, workers=16)
    replicas.on_change(lambda key, *_: reports.add(key) if key.namespace in simulated else None)
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(run_all(replicas, reports, renewals)), tasks.create_task(pace())]
        yield
        for task in running:
            task.cancel()


async def until_compliant(hub: Client, policies: Sequence[str], *, on: int) -> None:
    """Waits for the roots to be Compliant. It reads `kubectl get`'s columns, to spare the server their long lists."""

    async def compliant() -> bool:
        path = f"/apis/{Policy.resource.api_version}/namespaces/{manifests.NAMESPACE}/policies"
        table = await hub.transport.json(
            "GET",
            path,
            params={"resourceVersion": "0"},
            headers={"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"},
        )
        return sum(row["cells"][0] in policies and f"{on}/{on}" in row["cells"] for row in table["rows"]) == len(
            policies
        )

    await until("the roots to be Compliant", compliant, every=max(0.5, len(policies) * on / 10_000), timeout=3600)


def _identity(replica: Object) -> tuple[str, int, str]:
    metadata = replica["metadata"]
    return metadata["uid"], metadata["generation"], metadata["annotations"][names.REVISION]


def _compliant(key: Key, generation: int, revision: str) -> Object:
    now, name = clock.rfc3339(clock.now()), names.root_of(key.name).name
    message = f"Compliant; notification - configmaps [{name}] found as specified in namespace default"
    history = [{"eventName": f"{key.name}.18f487598c12e858", "lastTimestamp": now, "message": message}]
    condition = {"type": "Compliant", "status": "True", "reason": "Compliant", "message": "Every template is compliant"}
    return {
        "compliant": "Compliant",
        "conditions": [condition | {"lastTransitionTime": now, "observedGeneration": generation}],
        "details": [{"compliant": "Compliant", "history": history, "templateMeta": {"name": name}}],
        "observedGeneration": generation,
        "revision": revision,
    }
