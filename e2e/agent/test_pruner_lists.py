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
from muster_common import clock
from muster_common.api.configuration import ConfigurationPolicy
from muster_common.api.policy_contents import ids_of
from muster_common.kube import connect

LISTS = r"/configurationpolicies(\?|$)"
HOUR = 3600


class Pruning:
    """A policy that no longer names the ConfigMap that it created, in a namespace that no agent watches."""

    def __init__(self, cluster, namespace, proxy, client, writer):
        self.cluster, self.namespace, self.proxy, self.writer = cluster, namespace, proxy, writer
        self.delay = PruneDelay(client, Caches(client, client, cluster_name="cluster1", namespace=namespace), HOUR)
        self.delay._hub_seen_since -= self.delay.length
        self.pruner = pruner.Pruner(client, namespace, self.delay, on_uninstall_change=None, transfer_ownership=None)
        self.policy = ConfigurationPolicy.read(self.apply("old", "other"))
        self.record, self.timers = self.create("site"), {}

    def create(self, name):
        """Creates a ConfigMap, and returns the policy's record of it."""
        uid = self.cluster.apply(config_map(name, self.namespace))["metadata"]["uid"]
        properties = Properties(created_by_policy=True, uid=uid)
        return Record(("ConfigMap", self.namespace, name, ""), "v1", properties=properties)

    def apply(self, name, wanted):
        spec = {"remediation": "enforce", "pruneObjectBehavior": "DeleteIfCreated", "namespace": self.namespace}
        return self.cluster.apply(config_policy(name, config_map(wanted, self.namespace), **spec))

    def end_delay(self, *records):
        for record in records:
            self.timers[record.managed_uid] -= self.delay.length

    def set_undelivered(self, *names):
        """Has a Policy wait with a template that wants these ConfigMaps."""
        self.delay.set_undelivered("new", {id for name in names for id in ids_of("ConfigMap", self.namespace, name)})

    async def attempt(self, *earlier):
        """Why the ConfigMap is not pruned, or None if it is. The attempt looks at the `earlier` records first."""
        result = await self.pruner.prune(self.policy, [*earlier, self.record], self.timers, self.writer)
        assert bool(result.remaining) == bool(self.cluster.get("ConfigMap", "site", self.namespace))
        return result.remaining[-1].reason if result.remaining else None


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


async def test_a_successor_that_has_gone_since_the_shared_list_inherits_nothing(pruning):
    status = {"observedGeneration": 1, "relatedObjects": [pruning.record.as_related_object().dump()]}
    pruning.apply("new", "site")
    pruning.cluster.patch("ConfigurationPolicy", "new", pruning.namespace, {"status": status}, subresource="status")
    handed_over = await pruning.pruner.prune(pruning.policy, [pruning.record], {}, pruning.writer)
    assert handed_over.remaining == []

    pruning.cluster.delete("ConfigurationPolicy", "new", pruning.namespace)
    assert "may yet take it over" in await pruning.attempt()


async def test_a_delay_that_ends_during_an_attempt_waits_for_the_next_list(pruning, monkeypatch):
    due, delete = pruning.create("due"), pruning.writer.delete
    await pruning.attempt(due)
    pruning.end_delay(due)

    async def delete_as_a_successor_arrives_just_in_time(resource, obj):
        pruning.apply("new", "site")
        pruning.timers[pruning.record.managed_uid] = clock.now() - pruning.delay.length
        await delete(resource, obj)

    monkeypatch.setattr(pruning.writer, "delete", delete_as_a_successor_arrives_just_in_time)
    assert "may yet take it over" in await pruning.attempt(due)
    assert pruning.cluster.get("ConfigMap", "due", pruning.namespace) is None
    assert "policy new may require it" in await pruning.attempt()


@pytest.mark.parametrize("is_applied_meanwhile", [True, False], ids=["is applied", "arrives"])
async def test_a_waiting_template_that_changes_during_an_attempt_keeps_the_object(
    pruning, monkeypatch, is_applied_meanwhile
):
    due, delete = pruning.create("due"), pruning.writer.delete
    await pruning.attempt(due)
    pruning.end_delay(due, pruning.record)
    if is_applied_meanwhile:
        pruning.set_undelivered("site")

    async def delete_as_the_template_changes(resource, obj):
        if is_applied_meanwhile:
            pruning.apply("new", "site")
            pruning.set_undelivered()
        else:
            pruning.set_undelivered("site")
        await delete(resource, obj)

    monkeypatch.setattr(pruning.writer, "delete", delete_as_the_template_changes)
    assert "Policy new wants it" in await pruning.attempt(due)
    assert pruning.cluster.get("ConfigMap", "due", pruning.namespace) is None


async def test_without_a_delay_the_first_attempt_prunes(pruning):
    pruning.delay.length = timedelta()
    assert await pruning.attempt() is None


async def test_a_list_that_fails_is_not_repeated_for_each_object(pruning):
    earlier = [pruning.create(name) for name in ("a", "b")]
    await pruning.attempt(*earlier)
    pruning.delay.length = timedelta()
    refusal = pruning.proxy.fail("GET", LISTS, 403)
    assert "injected" in await pruning.attempt(*earlier)
    assert refusal.hits == 1


async def test_those_who_ask_during_a_list_share_the_next(cluster1, namespace):
    with FaultProxy(cluster1.kubeconfig) as proxy:
        async with connect(proxy.kubeconfig) as client:
            lister = policy_lister.PolicyLister(client, namespace)

            async def ask():
                await lister.claims(since=time.monotonic())

            await asyncio.gather(*(ask() for _ in range(8)))
        assert len(proxy.seen("GET", LISTS)) == 2


async def test_a_list_is_dropped_once_it_is_no_longer_recent(cluster1, namespace, monkeypatch):
    monkeypatch.setattr(policy_lister, "RECENT_SECONDS", 0)
    async with connect(cluster1.kubeconfig) as client:
        lister = policy_lister.PolicyLister(client, namespace)
        first = await lister.claims(since=0)
        await client.list(ConfigurationPolicy.resource, namespace)  # The event loop runs its timers meanwhile.
        assert await lister.claims(since=0) is not first
