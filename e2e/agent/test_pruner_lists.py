"""Policies that prune share their lists of the other policies, and never delete an object by an old one."""

import asyncio
import time
from datetime import timedelta

import pytest

from e2e.harness import config_map, config_policy
from e2e.harness.changes import change_writer
from e2e.harness.proxy import FaultProxy
from muster_agent.engines.configuration import policy_lister, pruner
from muster_agent.engines.configuration.records import Properties, Record
from muster_agent.sync.caches import Caches
from muster_agent.sync.prune_delay import PruneDelay
from muster_common.api.configuration import ConfigurationPolicy
from muster_common.kube import connect

LISTS = r"/configurationpolicies(\?|$)"
HOUR = 3600


class Pruning:
    """A policy that no longer names the ConfigMap that it created, in a namespace that no agent watches."""

    def __init__(self, cluster, namespace, proxy, client, writer):
        self.cluster, self.namespace, self.proxy, self.writer = cluster, namespace, proxy, writer
        self.delay = PruneDelay(client, Caches(client, client, cluster_name="cluster1", namespace=namespace), HOUR)
        self.pruner = pruner.Pruner(client, namespace, self.delay, on_uninstall_change=None, transfer_ownership=None)
        self.policy = ConfigurationPolicy.read(self.apply("old", "other"))
        uid = cluster.apply(config_map("site", namespace))["metadata"]["uid"]
        properties = Properties(created_by_policy=True, uid=uid)
        self.record = Record(("ConfigMap", namespace, "site", ""), "v1", properties=properties)

    def apply(self, name, wanted):
        spec = {"remediation": "enforce", "pruneObjectBehavior": "DeleteIfCreated", "namespace": self.namespace}
        return self.cluster.apply(config_policy(name, config_map(wanted, self.namespace), **spec))

    async def attempt(self):
        """Why the ConfigMap is not pruned, or None if it is."""
        result = await self.pruner.prune(self.policy, [self.record], {}, self.writer)
        assert bool(result.remaining) == bool(self.cluster.get("ConfigMap", "site", self.namespace))
        return result.remaining[0].reason if result.remaining else None


@pytest.fixture
async def pruning(cluster1, namespace, monkeypatch):
    for module in (policy_lister, pruner):
        monkeypatch.setattr(module, "RECENT_SECONDS", HOUR)
    with FaultProxy(cluster1.kubeconfig) as proxy:
        async with connect(proxy.kubeconfig) as client, change_writer(client, namespace) as writer:
            yield Pruning(cluster1, namespace, proxy, client, writer)


async def test_attempts_during_the_delay_share_a_list_and_the_deletion_has_its_own(pruning):
    for _ in range(3):
        assert "may yet take it over" in await pruning.attempt()
    assert len(pruning.proxy.seen("GET", LISTS)) == 1

    pruning.delay.length = timedelta()
    assert await pruning.attempt() is None
    assert len(pruning.proxy.seen("GET", LISTS)) == 2


LATE_CHANGES = {
    "a successor": (lambda p: p.apply("new", "site"), "policy new may require it"),
    "the policy wants it again": (lambda p: p.apply("old", "site"), "the policy has just changed"),
    "the list is refused": (lambda p: p.proxy.fail("GET", LISTS, 403), "injected"),
}


@pytest.mark.parametrize(("change", "reason"), LATE_CHANGES.values(), ids=list(LATE_CHANGES))
async def test_a_change_after_the_shared_list_keeps_the_object(pruning, change, reason):
    assert "may yet take it over" in await pruning.attempt()
    change(pruning)
    pruning.delay.length = timedelta()
    assert reason in await pruning.attempt()


async def test_a_successor_that_has_gone_since_the_shared_list_keeps_nothing(pruning):
    pruning.apply("new", "site")
    assert "policy new may require it" in await pruning.attempt()
    pruning.cluster.delete("ConfigurationPolicy", "new", pruning.namespace)
    pruning.delay.length = timedelta()
    assert await pruning.attempt() is None


async def test_those_who_ask_during_a_list_share_the_next(cluster1, namespace):
    with FaultProxy(cluster1.kubeconfig) as proxy:
        async with connect(proxy.kubeconfig) as client:
            lister = policy_lister.PolicyLister(client, namespace)

            async def ask():
                await lister.claims(since=time.monotonic())

            await asyncio.gather(*(ask() for _ in range(8)))
        assert len(proxy.seen("GET", LISTS)) == 2
