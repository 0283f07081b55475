"""The memory of TLS connections, and how much of a large answer is read at once."""

import asyncio
import tracemalloc
from asyncio import sslproto
from base64 import b64decode, b64encode
from contextlib import AsyncExitStack, aclosing

import pytest

from e2e.harness import config_map
from e2e.harness.network import HttpProxy, read_kubeconfig, serving_tls, write_kubeconfig
from muster_cli.sandbox.pki import CertificateAuthority
from muster_common.kube import connect
from muster_common.objects import CONFIG_MAPS, Key
from muster_common.tls_buffers import share_tls_buffers

KIB = 1024
LARGE = "x" * 1000 * KIB


@pytest.fixture(autouse=True)
def shared_buffers(monkeypatch):
    monkeypatch.setattr(sslproto, "SSLProtocol", sslproto.SSLProtocol)
    share_tls_buffers()


@pytest.fixture(params=["direct", "through an HTTPS proxy"])
def kubeconfig(request, sandbox, tmp_path):
    if request.param == "direct":
        yield sandbox.kubeconfig()
        return
    (cluster, user), authority = read_kubeconfig(sandbox.kubeconfig()), CertificateAuthority("proxy")
    pair = authority.issue("proxy", serving=True)
    both = b64encode(b64decode(cluster["certificate-authority-data"]) + authority.pair.certificate).decode()
    with HttpProxy(cluster["server"], tls=serving_tls(pair.certificate, pair.key)) as proxy:
        cluster |= {"proxy-url": f"https://127.0.0.1:{proxy.port}", "certificate-authority-data": both}
        yield write_kubeconfig(tmp_path / "config", cluster, user)


async def test_a_connection_takes_little_memory(hub):
    async with connect(hub.kubeconfig) as client, AsyncExitStack() as stack:
        await client.transport.json("GET", "/version")
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        await asyncio.gather(*(client.transport.json("GET", "/version") for _ in range(20)))
        assert 20 * KIB < tracemalloc.get_traced_memory()[0] < 20 * 100 * KIB


@pytest.mark.parametrize("verb", ["list", "watch"])
async def test_a_large_answer_is_read_with_large_buffers(hub, kubeconfig, namespace, monkeypatch, verb):
    sizes, get_buffer = {}, sslproto.SSLProtocol.get_buffer

    def measured(protocol, wanted):
        buffer = get_buffer(protocol, wanted)
        if not protocol._server_side:
            sizes[protocol] = len(buffer)
        return buffer

    since = hub.create(config_map("small", namespace))["metadata"]["resourceVersion"]
    hub.create(config_map("large", namespace, text=LARGE))
    monkeypatch.setattr(sslproto.SSLProtocol, "get_buffer", measured)
    async with connect(kubeconfig) as client, aclosing(client.watch(CONFIG_MAPS, namespace, since=since)) as events:
        if verb == "list":
            (found,) = await client.list(CONFIG_MAPS, namespace, fields="metadata.name=large")
        else:
            found = await anext(obj async for _, obj in events if obj["metadata"].get("name") == "large")
    assert found["data"] == {"text": LARGE}
    assert set(sizes.values()) == {256 * KIB}


async def test_connections_that_read_at_once_each_get_their_own_bytes(hub, kubeconfig, namespace):
    texts = {f"c{number}": str(number) * 300 * KIB for number in range(4)}
    for name, text in texts.items():
        hub.create(config_map(name, namespace, text=text))

    async def read_all():
        async with connect(kubeconfig) as client:
            found = await asyncio.gather(*(client.get(CONFIG_MAPS, Key(namespace, name)) for name in texts))
        return {obj["metadata"]["name"]: obj["data"]["text"] for obj in found}

    in_threads = (asyncio.to_thread(asyncio.run, read_all()) for _ in range(3))
    assert await asyncio.gather(*in_threads) == [texts] * 3
