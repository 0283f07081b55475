"""A loopback proxy in front of a real API server, which records requests and injects faults."""

import asyncio
import json
import random
import re
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import aiohttp
import yaml
from aiohttp import web
from yarl import URL

from e2e.harness.background import wait_for
from muster_cli.sandbox.fleet_setup import agent_identity
from muster_common.kube.kubeconfig import load_context

_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "keep-alive"}
_REASONS = {410: "Expired", 500: "InternalError"}


class Request(NamedTuple):
    """A request that the proxy has seen."""

    method: str
    path: str  # With its query, decoded.

    @property
    def is_watch(self):
        return re.search(r"[?&]watch=(true|1)(&|$)", self.path, re.IGNORECASE) is not None

    def matches(self, method, path):
        return bool(re.fullmatch(method, self.method) and re.search(path, self.path))


@dataclass(eq=False)
class Fault:
    """A rule for failing matching requests, and the number that it has failed."""

    method: str
    path: str
    status: int
    times: int | None
    retry_after: int | None
    chance: float = 1
    late: bool = False
    hits: int = 0

    def strikes(self, request):
        return request.matches(self.method, self.path) and self.hits != self.times and random.random() < self.chance


class FaultProxy:
    """Forwards as the kubeconfig `upstream`, unless a request has its own token. Give clients `self.kubeconfig`.

    Patterns are regular expressions. `method` must match whole; `path` is searched for in the path and query.
    Each request, and each piece of a watch, is held for `delay` seconds.
    """

    def __init__(self, upstream):
        self.requests = []
        self.delay = 0
        self._upstream = wait_for(load_context(upstream).credentials())
        self._anonymous = self._upstream.anonymous()
        self._faults = []
        self._stalled = []
        self._watches = {}

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory(prefix="muster-proxy-")
        self.url = wait_for(self._start())
        self.kubeconfig = Path(self._scratch.name, "kubeconfig")
        context = {"cluster": "proxy", "user": "proxy", "namespace": self._upstream.namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "proxy", "cluster": {"server": self.url}}],
            "users": [{"name": "proxy", "user": {}}],
            "contexts": [{"name": "proxy", "context": context}],
            "current-context": "proxy",
        }
        self.kubeconfig.write_text(yaml.safe_dump(config))
        return self

    def __exit__(self, *_):
        wait_for(self._stop())
        self._scratch.cleanup()

    def seen(self, method=".*", path=""):
        return [request for request in self.requests if request.matches(method, path)]

    @property
    def writes(self):
        """The requests that could have changed something, which dry runs cannot."""
        return [request for request in self.seen("POST|PUT|PATCH|DELETE") if "dryRun=" not in request.path]

    @property
    def open_watches(self):
        return [request for transport, request in list(self._watches.items()) if not transport.is_closing()]

    def fail(self, method, path, status, *, times=None, retry_after=None, chance=1, late=False):
        """Answer matching requests with `status`, `times` times or until `heal`. The result counts its `hits`.

        `chance` is the share of them to fail. With `late`, the server carries a request out, and its answer is lost.
        """
        retry_after = 1 if retry_after is None and status == 429 else retry_after
        fault = Fault(method, path, status, times, retry_after, chance, late)
        self._faults = [*self._faults, fault]
        return fault

    def heal(self, fault=None):
        """End one fault, or all, delays and stalls included."""
        if fault is None:
            self.delay, self._stalled = 0, []
        self._faults = [other for other in self._faults if fault not in (None, other)]

    @contextmanager
    def failing(self, method, path, status, **options):
        fault = self.fail(method, path, status, **options)
        try:
            yield fault
        finally:
            self.heal(fault)

    @contextmanager
    def stalling(self, path):
        """Keep the events of matching watches back, as a connection does that has died unnoticed."""
        self._stalled = [*self._stalled, path]
        try:
            yield
        finally:
            self._stalled = [other for other in self._stalled if other != path]

    def cut_watches(self, path=""):
        """Drop the connections of open watches, as a network fault would, and return how many."""

        async def cut():
            transports = [transport for transport, request in self._watches.items() if request.matches("GET", path)]
            for transport in transports:
                transport.abort()
            return len(transports)

        return wait_for(cut())

    async def _start(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        )
        app = web.Application(client_max_size=0)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, incoming):
        request = Request(incoming.method, unquote(incoming.raw_path))
        self.requests.append(request)
        if fault := next((fault for fault in self._faults if fault.strikes(request)), None):
            fault.hits += 1
            if not fault.late:
                return _refusal(request, fault)
        transport = incoming.transport
        try:
            await asyncio.sleep(self.delay)
            return await self._forward(incoming, request, fault)
        except (aiohttp.ClientError, ConnectionError):
            transport.abort()  # The client should see a dead server, not a live proxy.
            return web.Response(status=502)
        finally:
            self._watches.pop(transport, None)

    async def _forward(self, incoming, request, late_fault):
        upstream, headers = self._upstream, _end_to_end(incoming.headers)
        own_token = "Authorization" in incoming.headers
        if upstream.authorization and not own_token:
            headers.append(("Authorization", upstream.authorization))
        async with self._session.request(
            incoming.method,
            URL(upstream.server + incoming.raw_path, encoded=True),
            headers=headers,
            ssl=self._anonymous.tls if own_token else upstream.tls,
            data=await incoming.read() or None,
            allow_redirects=False,
        ) as answer:
            if late_fault:
                return _refusal(request, late_fault)
            response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
            if request.is_watch and incoming.transport:  # It is None once the client has gone.
                self._watches[incoming.transport] = request
            await response.prepare(incoming)
            async for chunk in answer.content.iter_any():
                if request.is_watch:
                    await self._hold_back(request)
                await response.write(chunk)
            return response

    async def _hold_back(self, watch):
        await asyncio.sleep(self.delay)
        while any(watch.matches("GET", path) for path in self._stalled):  # noqa: ASYNC110 - another thread ends it.
            await asyncio.sleep(0.05)


@contextmanager
def proxied(sandbox, process, flag="--kubeconfig", *, wait=True):
    """Restart `hub` or `agent/cluster1` behind a FaultProxy for the length of a `with` block.

    `flag` picks the connection: an agent's `--kubeconfig` reaches its cluster, and `--hub-kubeconfig` the hub.
    """
    with proxy_for(sandbox, process, flag) as proxy, sandbox.stopped(process):
        try:
            sandbox.start(process, flags={flag: str(proxy.kubeconfig)}, wait=wait)
            yield proxy
        finally:
            sandbox.stop(process)


def proxy_for(sandbox, process, flag):
    """A FaultProxy for one connection of a sandbox process, with the identity that the process has there."""
    if flag != "--hub-kubeconfig":
        return FaultProxy(sandbox.processes.program(process).flags[flag])
    with tempfile.NamedTemporaryFile() as identity:
        identity.write(wait_for(agent_identity(sandbox.kubeconfig(process.partition("/")[2]))))
        identity.flush()
        return FaultProxy(identity.name)


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_HEADERS]


def _refusal(request, fault):
    status = {
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": fault.status,
        "reason": _REASONS.get(fault.status, HTTPStatus(fault.status).phrase.replace(" ", "")),
        "message": "injected by the fault proxy",
    }
    if request.is_watch and fault.status == 410:
        # A real server accepts the watch, and then reports the expiry as its only event.
        return web.Response(
            text=json.dumps({"type": "ERROR", "object": status}) + "\n", content_type="application/json"
        )
    headers = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
    return web.json_response(status, status=fault.status, headers=headers)
