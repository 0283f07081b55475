"""A hub that answers slowly, or fails to, never shortens the prune delay."""

import asyncio
from datetime import timedelta

import pytest

from e2e.harness.proxy import FaultProxy
from muster_agent.sync.caches import Caches
from muster_agent.sync.prune_delay import PruneDelay
from muster_agent.sync.template_removal import TemplateRemover
from muster_common import clock
from muster_common.api.base import Metadata
from muster_common.errors import KubeError
from muster_common.kube import connect

OBJECT = Metadata.read({"name": "site", "uid": "site"})


@pytest.fixture
def proxy(hub):
    with FaultProxy(hub.kubeconfig) as proxy:
        yield proxy


@pytest.fixture
async def delay(proxy, namespace):
    async with connect(proxy.kubeconfig) as client:
        caches = Caches(client, client, cluster_name=namespace, namespace=namespace)
        watching = asyncio.create_task(caches.replicas.run())
        await caches.replicas.synced.wait()
        yield PruneDelay(client, caches, 30)
        watching.cancel()


async def wait(delay, timers):
    return delay.wait(timers, OBJECT, set(), await delay.read_incoming(timers, ask_hub=True))


async def test_the_delay_begins_when_the_hub_has_answered(delay, proxy):
    proxy.fail("GET", "/leases", 429, times=1, retry_after=1)
    asked_at = clock.now()
    assert (await wait(delay, {})).until >= asked_at + timedelta(seconds=1) + delay.length


async def test_a_delay_that_ends_while_the_hub_answers_waits_for_the_next_answer(delay, proxy):
    timers = {}
    delay.length = timedelta(seconds=1)
    proxy.fail("GET", "/leases", 429, times=1, retry_after=1)
    timers[OBJECT.uid] = clock.now()
    assert await wait(delay, timers)
    assert await wait(delay, timers) is None


async def test_the_delay_begins_again_after_the_hub_has_failed_to_answer(delay, proxy):
    timers = {}
    await wait(delay, timers)
    with proxy.failing("GET", "/leases", 500), pytest.raises(KubeError):
        await wait(delay, timers)
    healed_at = clock.now()
    assert (await wait(delay, timers)).until >= healed_at + delay.length


async def test_the_hub_is_asked_again_long_before_a_constraint_template_is_due(delay):
    template = {"apiVersion": "templates.gatekeeper.sh/v1", "kind": "ConstraintTemplate", "metadata": OBJECT.dump()}
    timers = {}
    recheck_at = await TemplateRemover(None, None, delay)._wait(template, timers)
    assert timers[OBJECT.uid] < recheck_at < timers[OBJECT.uid] + delay.length / 2
