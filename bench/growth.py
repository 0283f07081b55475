"""Measures the memory of the hub, the recorder and an agent through an hour of steady change."""

import asyncio
import itertools
import statistics
import time
from collections.abc import AsyncIterator
from functools import partial

from bench import manifests, simulated
from bench.figures import Figure, Options
from bench.policy_load import WANTED, apply_policies
from bench.prune import pruning_policy
from bench.sandbox import BenchSandbox, start_sandbox, until
from muster_common.api.cluster import ManagedCluster
from muster_common.api.policy import Policy
from muster_common.objects import CONFIG_MAPS, NAMESPACES, Key, Object

_PROCESSES = ("hub", "recorder", "agent/cluster1", "webhook/cluster1")
_SECONDS = 3600
_STEPS_A_TURNOVER = 10
_LIVE_AT_ONCE = 3
_SELECTOR = {"matchLabels": {"governed": "true"}}
_ALLOWANCE_MB = 2
# The agent holds a header of each saved change. This bound is reached in the first quarter, the default after hours.
_AGENT_FLAGS = {"--changes-max-size": "8Mi"}


async def measure(options: Options) -> AsyncIterator[Figure]:
    samples: dict[str, list[float]] = {process: [] for process in _PROCESSES}
    async with start_sandbox(clusters=1) as running:
        await running.stop("agent/cluster1")
        await running.start("agent/cluster1", flags=_AGENT_FLAGS)
        governed = await apply_policies(running, policies=10, namespaces=5, action="enforce")
        drifting = itertools.cycle(itertools.chain(*governed.values()))
        await simulated.place(running.hub, "selecting", ["selecting"], {}, expect=1)
        await running.hub.apply(_selecting_policy())
        started, step = time.monotonic(), 0
        while time.monotonic() < started + options.sized(_SECONDS):
            await running.clusters[0].patch(CONFIG_MAPS, next(drifting), {"data": {"setting": f"edit {step}"}})
            if step % _STEPS_A_TURNOVER == 0:
                await _turn_over(running, step // _STEPS_A_TURNOVER)
            for process, taken in samples.items():
                taken.append(running.private_memory(process))
            step += 1
            await asyncio.sleep(started + step - time.monotonic())
        yield Figure("Drifts", step)
        for key in itertools.chain(*governed.values()):
            await until(f"the repair of {key}", partial(_is_repaired, running, key), timeout=60)

    for process, taken in samples.items():
        quarters = [statistics.median(taken[len(taken) * n // 4 : len(taken) * (n + 1) // 4]) for n in range(4)]
        for number, megabytes in enumerate(quarters, start=1):
            yield Figure(f"{process}, median in quarter {number}", megabytes, "MB")
        yield Figure("Growth from the second to the last", quarters[3] - quarters[1], "MB", at_most=_ALLOWANCE_MB)


async def _is_repaired(running: BenchSandbox, key: Key) -> bool:
    return (await running.clusters[0].get(CONFIG_MAPS, key) or {}).get("data") == WANTED


def _selecting_policy() -> Object:
    """It finds a violation in each namespace that `_turn_over` makes."""
    policy = manifests.policy("selecting", [manifests.config_map("", **WANTED) | {"metadata": {}}])
    spec = policy["spec"]["policy-templates"][0]["objectDefinition"]["spec"]
    spec["namespaceSelector"] = spec["object-templates"][0]["objectSelector"] = _SELECTOR
    return policy


async def _turn_over(running: BenchSandbox, number: int) -> None:
    """Adds a namespace, a policy that prunes and a cluster under new names, and deletes the oldest of each."""
    hub, cluster, name = running.hub, running.clusters[0], f"new{number}"
    labels = _SELECTOR["matchLabels"]
    await cluster.create(NAMESPACES, {"metadata": {"name": name, "labels": labels}})
    await cluster.create(CONFIG_MAPS, {"metadata": {"name": name, "namespace": name, "labels": labels}})
    live = [f"new{earlier}" for earlier in range(max(number - _LIVE_AT_ONCE, 0), number + 1)]
    for obj in (pruning_policy(name), *manifests.placed("new", live, {})):
        await hub.apply(obj)
    await simulated.join(hub, number)
    if (oldest := number - _LIVE_AT_ONCE) >= 0:
        await cluster.delete(NAMESPACES, Key("", f"new{oldest}"))
        await hub.delete(Policy.resource, Key(manifests.NAMESPACE, f"new{oldest}"))
        await hub.delete(ManagedCluster.resource, Key("", f"edge{oldest}"))
