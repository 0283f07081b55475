"""Measures the agent while many policies that prune are deleted at once."""

import time
from collections.abc import AsyncIterator

from bench import manifests, simulated
from bench.figures import Figure, Options
from bench.policy_load import WANTED
from bench.sandbox import for_each, start_sandbox, until
from muster_common.api.configuration import ConfigurationPolicy
from muster_common.api.policy import Policy
from muster_common.objects import Key, Object

_POLICIES = 200
_AGENT = "agent/cluster1"


async def measure(options: Options) -> AsyncIterator[Figure]:
    costs = []
    for size in (options.sized(_POLICIES // 10), options.sized(_POLICIES)):
        seconds, cpu = await _prune(size)
        costs.append(cpu / size * 1000)
        yield Figure(f"{size} policies, until all are gone", seconds, "s")
        yield Figure("CPU of the agent for each", costs[-1], "ms")
    yield Figure("Over that at a tenth", costs[1] / costs[0], "times")


async def _prune(size: int) -> tuple[float, float]:
    """The seconds that it takes, with the prune delay, and those of the agent's CPU."""
    async with start_sandbox(clusters=1) as running:
        hub, names = running.hub, [f"p{number}" for number in range(size)]

        async def are_gone() -> bool:
            return not await simulated.count(running.clusters[0], ConfigurationPolicy.resource)

        await simulated.place(hub, "all", names, {}, expect=1)
        await for_each(map(pruning_policy, names), hub.apply)
        await simulated.until_compliant(hub, names, on=1)
        started, cpu = time.monotonic(), running.cpu(_AGENT)
        await for_each(names, lambda name: hub.delete(Policy.resource, Key(manifests.NAMESPACE, name)))
        await until("the pruning", are_gone, every=0.5)
        return time.monotonic() - started, running.cpu(_AGENT) - cpu


def pruning_policy(name: str) -> Object:
    """A Policy that creates a ConfigMap of its own name, and deletes it when it is removed."""
    policy = manifests.policy(name, [manifests.config_map(name, **WANTED)], "enforce")
    policy["spec"]["policy-templates"][0]["objectDefinition"]["spec"]["pruneObjectBehavior"] = "DeleteIfCreated"
    return policy
