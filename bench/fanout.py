"""Measures copying 20 policies to 500 clusters, against a bare client that creates the same objects."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import aiohttp
import orjson

from bench import manifests, simulated
from bench.figures import Figure, Options
from bench.sandbox import BenchSandbox, for_each, start_sandbox, until
from muster_common.api.policy import Policy
from muster_common.kube import Client
from muster_common.kube.kubeconfig import load_context
from muster_common.objects import Object
from muster_hub.fleet.replica import ReplicaKey, content_of

_CONCURRENCIES = (8, 16, 32, 64, 128)
_UNBEATABLE_RATE = 2000
_OTHER_PROCESSES = ("apiserver/hub", "etcd/hub", "recorder")


def _roots(prefix: str, number: int) -> list[Object]:
    names = (f"{prefix}{n}" for n in range(number))
    return [manifests.policy(name, [manifests.config_map(name, setting="on")]) for name in names]


async def measure(options: Options) -> AsyncIterator[Figure]:
    async with start_sandbox(clusters=0) as running:
        hub, roots = running.hub, _roots("p", 20)
        clusters = await simulated.enrol(running, options.sized(500))
        names = [root["metadata"]["name"] for root in roots]
        await simulated.place(hub, "all", names, simulated.SELECTOR, expect=len(clusters))
        replicas = len(roots) * len(clusters)

        async def all_exist() -> bool:
            missing = replicas + len(roots) - await simulated.count(hub, Policy.resource)
            await asyncio.sleep(missing / _UNBEATABLE_RATE)  # Counting costs the server as much as a create.
            return missing <= 0

        started, cpu = time.perf_counter(), {name: running.cpu(name) for name in ("hub", *_OTHER_PROCESSES)}
        await for_each(roots, hub.apply)
        await until("the replicas", all_exist, every=0.05)
        rate = replicas / (time.perf_counter() - started)
        yield Figure(f"Muster, {replicas} replicas", rate, "a second")
        for figure in running.cpu_since(cpu, items=replicas):
            yield figure

        await running.stop("hub")
        tried = {n: await _bare_rate(running, _roots(f"try{n}-", 2), clusters, n) for n in _CONCURRENCIES}
        best = max(tried, key=tried.__getitem__)

    async with _fresh_hub(len(clusters)) as running:
        cpu = {name: running.cpu(name) for name in _OTHER_PROCESSES}
        baseline = await _bare_rate(running, _roots("b", len(roots)), clusters, best)
        yield Figure(f"Bare client, at its best concurrency of {best}", baseline, "a second")
        for figure in running.cpu_since(cpu, items=replicas):
            yield figure
        yield Figure("Muster's share of that rate", rate / baseline, at_least=0.9)

    async with _fresh_hub(len(clusters)) as running:
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(_watch(running.hub))
            watched = await _bare_rate(running, _roots("w", len(roots)), clusters, best)
            watching.cancel()
        yield Figure("Bare client that also watches the Policies, as a controller must", watched, "a second")
        yield Figure("Muster's share of that rate", rate / watched)


@asynccontextmanager
async def _fresh_hub(clusters: int) -> AsyncIterator[BenchSandbox]:
    """A sandbox for a baseline, which has the clusters and, like Muster's at its start, no replicas."""
    async with start_sandbox(clusters=0) as running:
        await simulated.enrol(running, clusters)
        await running.stop("hub")
        yield running


async def _watch(hub: Client) -> None:
    async for _ in hub.watch(Policy.resource, since=await hub.current_version(Policy.resource)):
        pass


async def _bare_rate(running: BenchSandbox, roots: Sequence[Object], clusters: Sequence[str], at_once: int) -> float:
    """A bare client's creates a second, as the hub. Bodies are built before the clock starts, and answers not
    parsed.
    """
    credentials = await load_context(running.sandbox.processes.program("hub").flags["--kubeconfig"]).credentials()
    requests = [
        (
            f"{credentials.server}/apis/{Policy.resource.api_version}/namespaces/{cluster}/policies",
            orjson.dumps(content_of(root, None, {}).addressed_to(ReplicaKey(root.key, cluster))),
        )
        for cluster in clusters
        for root in map(Policy.read, roots)
    ]
    connector = aiohttp.TCPConnector(limit=0, ssl=credentials.tls)
    headers = {"Content-Type": "application/json", "Authorization": credentials.authorization or ""}
    async with aiohttp.ClientSession(connector=connector, headers=headers, raise_for_status=True) as session:

        async def create(request: tuple[str, bytes]) -> None:
            async with session.post(request[0], data=request[1]) as response:
                await response.read()

        started = time.perf_counter()
        await for_each(requests, create, at_once=at_once)
        return len(requests) / (time.perf_counter() - started)
