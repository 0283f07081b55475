"""The reads that the hub makes before it removes a replica."""

import asyncio
import gc
import weakref

from muster_common import clock
from muster_common.kube import connect
from muster_hub.caches import Caches
from muster_hub.propagation.refresh import CacheRefresher


async def test_a_recent_read_is_shared_and_does_not_keep_the_caches_of_a_term_that_has_ended(hub, namespace):
    async with connect(hub.kubeconfig) as client:
        caches, since = Caches(client), clock.now()
        refresher, kept = CacheRefresher(client, caches), weakref.ref(caches)
        found = await refresher.containers(namespace, since)
        assert found[0]["metadata"]["name"] == namespace
        assert await refresher.containers(namespace, since) is found

        del caches, refresher
        await asyncio.sleep(0)  # The event loop drops its last handles.
        gc.collect()
        assert kept() is None
