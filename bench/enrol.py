"""Measures accepting 3,500 clusters, against 350 and against a bare client that makes the same objects."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial

from bench import simulated
from bench.figures import Figure, Options
from bench.sandbox import BenchSandbox, for_each, start_sandbox
from muster_common.api import membership, names
from muster_common.api.cluster import ManagedCluster
from muster_common.errors import NotFound
from muster_common.kube import Client, connect
from muster_common.objects import (
    LEASES,
    NAMESPACES,
    ROLE_BINDINGS,
    SECRETS,
    Key,
    Object,
    annotations_of,
    key_of,
    labels_of,
)
from muster_hub.caches.records import CLAIMED
from muster_hub.registration.grants import wanted_grants

_SERVERS = ("apiserver/hub", "etcd/hub", "controller-manager/hub")
# Nothing renews the Leases. The hub would mark the clusters unreachable, which is work that the bare client has not.
_join = partial(simulated.join, lease_seconds=3600)


async def measure(options: Options) -> AsyncIterator[Figure]:
    rates, baselines = [], []
    for size in (options.sized(350), options.sized(3500)):
        async with start_sandbox(clusters=0) as running:
            bindings = await simulated.count(running.hub, ROLE_BINDINGS)
            started, cpu = time.perf_counter(), {name: running.cpu(name) for name in ("hub", *_SERVERS)}
            await for_each(range(size), partial(_join, running.hub), at_once=8)
            await simulated.until_enrolled(running.hub, bindings + size)
            rates.append(size / (time.perf_counter() - started))
            yield Figure(f"Muster, {size} clusters", rates[-1], "a second")
            for figure in running.cpu_since(cpu, items=size):
                yield figure
            clusters = await running.hub.list(ManagedCluster.resource)
            namespace = await running.hub.get(NAMESPACES, key_of(clusters[0]))
            (lease,) = await running.hub.list(LEASES, key_of(clusters[0]).name)
            assert namespace
        async with start_sandbox(clusters=0) as running:
            cpu = {name: running.cpu(name) for name in _SERVERS}
            baselines.append(size / await _bare_seconds(running, clusters, namespace, lease))
            yield Figure("Bare client", baselines[-1], "a second")
            for figure in running.cpu_since(cpu, items=size):
                yield figure
        yield Figure("Muster's share of that rate", rates[-1] / baselines[-1], at_least=0.8)
    yield Figure("Time for each cluster, large over small", rates[0] / rates[1], at_most=1.2)
    yield Figure("The same for the bare client", baselines[0] / baselines[1])


async def _bare_seconds(running: BenchSandbox, clusters: Sequence[Object], namespace: Object, lease: Object) -> float:
    """The time that it takes to write what the hub has written, with the hub's identity and no reads."""
    kubeconfig = running.sandbox.processes.program("hub").flags["--kubeconfig"]
    await running.stop("hub")

    async def write(hub: Client, stored: Object) -> None:
        key = key_of(stored)
        await _join(running.hub, int(key.name.removeprefix("edge")))
        labels = dict.fromkeys(labels_of(namespace), key.name)
        created = await hub.create(NAMESPACES, {"metadata": {"name": key.name, "labels": labels}})
        await hub.patch(NAMESPACES, key, {"metadata": {"annotations": {CLAIMED: created["metadata"]["uid"]}}})
        metadata = {"name": membership.CLUSTER_LEASE, "namespace": key.name, "labels": labels_of(lease)}
        await hub.create(LEASES, {"metadata": metadata, "spec": lease["spec"]})
        with suppress(NotFound):
            undated = {"metadata": {"annotations": {names.LAST_ROTATED: None}}}
            await hub.patch(SECRETS, Key(key.name, names.ENCRYPTION_KEY_SECRET), undated)
        for resource, manifest in wanted_grants(ManagedCluster.read(stored)).items():
            await hub.create(resource, manifest)
        automatic = {"labels": labels_of(stored), "annotations": annotations_of(stored)}
        await hub.patch(ManagedCluster.resource, key, {"metadata": automatic})
        await hub.patch(ManagedCluster.resource, key, {"status": stored["status"]}, subresource="status")

    async with connect(kubeconfig, manager="bench") as hub:
        started = time.perf_counter()
        await for_each(clusters, lambda stored: write(hub, stored))
        return time.perf_counter() - started
