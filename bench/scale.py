"""Measures 20 policies on 3,500 clusters against the same on 350, and how long a one-cluster policy waits meanwhile."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

import orjson

from bench import manifests, simulated
from bench.figures import Figure, Options, percentile
from bench.sandbox import BenchSandbox, for_each, start_sandbox, until
from muster_common.api import names
from muster_common.api.policy import Policy
from muster_common.kube import Client
from muster_common.objects import Key, key_of

_POLICIES = [f"p{number}" for number in range(20)]
_PROBES = [f"probe{number}" for number in range(10)]
_ETCD_LIMIT_KB = 1536


class _Run(NamedTuple):
    seconds: float
    cpu_ms_each: float
    peak_mb: float
    server_mb: float
    root_kb: float
    idle_waits: list[float]
    busy_waits: list[float]


async def measure(options: Options) -> AsyncIterator[Figure]:
    runs = []
    for size in (options.sized(350), options.sized(3500)):
        async with start_sandbox(clusters=0) as running:
            runs.append(run := await _run(running, size))
        yield Figure(f"{size} clusters: until every root is Compliant", run.seconds, "s")
        yield Figure(f"{size} clusters: hub CPU for each replica", run.cpu_ms_each, "ms")
        yield Figure(f"{size} clusters: hub's peak memory", run.peak_mb, "MB", at_most=500)
        yield Figure(f"{size} clusters: API server's peak memory", run.server_mb, "MB")
        yield Figure(f"{size} clusters: a root (etcd takes {_ETCD_LIMIT_KB})", run.root_kb, "KiB", _ETCD_LIMIT_KB / 2)
    small, large = runs
    yield Figure("CPU for each replica, large over small", large.cpu_ms_each / small.cpu_ms_each, at_most=1.2)
    yield Figure("Fairness: a one-cluster policy on the idle hub, median", percentile(large.idle_waits, 50), "s")
    yield Figure("Fairness: during the fan-out, median", percentile(large.busy_waits, 50), "s")
    yield Figure(f"Fairness: during the fan-out, worst of {len(large.busy_waits)}", max(large.busy_waits), "s", 2)


async def _run(running: BenchSandbox, size: int) -> _Run:
    hub, probes = running.hub, iter(_PROBES)
    clusters = await simulated.enrol(running, size)
    replicas = size * len(_POLICIES)
    async with simulated.agents(hub, clusters):
        await simulated.place(hub, "all", _POLICIES, simulated.SELECTOR, expect=size)
        await simulated.place(hub, "one", _PROBES, {"matchLabels": {"name": clusters[0]}}, expect=1)
        idle = [await _wait_for_replica(hub, name, clusters[0]) for name in itertools.islice(probes, 5)]

        async def probe_during_fan_out() -> list[float]:
            waits = []
            for tenths, name in enumerate(probes, start=1):

                async def far_enough(tenths: int = tenths) -> bool:
                    return await simulated.count(hub, Policy.resource) >= replicas * tenths / 10

                await until("the fan-out", far_enough, every=max(0.5, replicas / 20_000))
                waits.append(await _wait_for_replica(hub, name, clusters[0]))
            return waits

        roots = [manifests.policy(name, [manifests.config_map(name, setting="on")]) for name in _POLICIES]
        started, cpu = time.perf_counter(), running.cpu("hub")
        await for_each(roots, hub.apply)
        busy, _ = await asyncio.gather(probe_during_fan_out(), simulated.until_compliant(hub, _POLICIES, on=size))
        return _Run(
            seconds=time.perf_counter() - started,
            cpu_ms_each=(running.cpu("hub") - cpu) / replicas * 1000,
            peak_mb=running.peak_memory("hub"),
            server_mb=running.peak_memory("apiserver/hub"),
            root_kb=len(orjson.dumps(await hub.get(Policy.resource, key_of(roots[0])))) / 1024,
            idle_waits=idle,
            busy_waits=busy,
        )


async def _wait_for_replica(hub: Client, name: str, cluster: str) -> float:
    root = manifests.policy(name, [manifests.config_map(name)])
    started = time.perf_counter()
    await hub.apply(root)
    replica = Key(cluster, names.replica_name(key_of(root)))
    await until(f"the replica of {name}", lambda: hub.get(Policy.resource, replica), every=0.005)
    return time.perf_counter() - started
