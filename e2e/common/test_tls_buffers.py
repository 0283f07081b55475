"""The memory of TLS connections, and how much of a watch is read at once."""

import asyncio
import tracemalloc
from asyncio.sslproto import SSLProtocol
from contextlib import AsyncExitStack, aclosing

import pytest

from muster_common.kube import connect
from muster_common.objects import CONFIG_MAPS
from muster_common.tls_buffers import shrink_default_buffer

KIB = 1024


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(SSLProtocol, "max_size", SSLProtocol.max_size)
    shrink_default_buffer()


async def test_a_connection_for_requests_takes_little_memory(hub):
    async with connect(hub.kubeconfig) as client, AsyncExitStack() as stack:
        await client.transport.json("GET", "/version")
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        await asyncio.gather(*(client.transport.json("GET", "/version") for _ in range(20)))
        assert 10 * 16 * KIB < tracemalloc.get_traced_memory()[0] < 20 * 100 * KIB


@pytest.mark.parametrize("has_http2", [True, False])
async def test_only_the_connection_of_a_watch_has_a_large_buffer(hub, namespace, monkeypatch, has_http2):
    sizes, get_buffer = {}, SSLProtocol.get_buffer

    def measured(protocol, wanted):
        buffer = get_buffer(protocol, wanted)
        sizes[protocol] = len(buffer)
        return buffer

    monkeypatch.setattr(SSLProtocol, "get_buffer", measured)
    async with connect(hub.kubeconfig) as client, connect(hub.kubeconfig) as writer:
        if not has_http2:
            client.transport.credentials.http2_tls.set_alpn_protocols(["http/1.1"])
        since = await writer.current_version(CONFIG_MAPS, namespace)
        async with aclosing(client.watch(CONFIG_MAPS, namespace, since=since)) as events:
            await anext(events)
            await writer.create(CONFIG_MAPS, {"metadata": {"name": "new", "namespace": namespace}})
            await anext(event async for event, obj in events if obj["metadata"].get("name") == "new")
    assert set(sizes.values()) == {16 * KIB, 256 * KIB}
    assert list(sizes.values()).count(256 * KIB) == 1
