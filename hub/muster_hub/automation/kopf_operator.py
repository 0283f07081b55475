"""Runs a kopf operator with our credentials, and restarts it when it stops working."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Set
from types import SimpleNamespace
from typing import Any

import aiohttp
import kopf
import structlog
from kopf._cogs.clients import api as kopf_api

from muster_common.errors import KubeError
from muster_common.kube import Client
from muster_common.kube.connecting import new_connector
from muster_common.kube.nesting import decode
from muster_common.objects import Object, Resource

# kopf speaks HTTP/1.1, which has no ping, so the start of each short watch is the sign that it still works.
_WATCH_SECONDS = 25
_STALE_SECONDS = 40
_RESTART_SECONDS = 2

log = structlog.get_logger()


class KopfOperator:
    """One kopf operator, which watches `resource` with the handlers that `register` adds.

    It is started again when its watch has stopped, which kopf does not do itself. It gets a thread and a loop
    of its own, because kopf cancels every task of its loop when it stops.

    Handlers get only the metadata of an object, because kopf stops for good on one that is nested too deep for it.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        register: Callable[[kopf.OperatorRegistry], None],
        on_list: Callable[[Set[str]], None],
    ) -> None:
        """`on_list` gets the UIDs in each list that kopf makes."""
        self._on_list = on_list
        self._client = client
        self._resource = resource
        self._register = register
        self._loop = asyncio.get_running_loop()
        self._failure: str | None = None
        self._watch_opened_at: float | None = None

    def why_not_ready(self) -> str | None:
        return self._failure or (f"not watching {self._resource} yet" if self._watch_opened_at is None else None)

    async def run(self) -> None:
        logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)  # It warns that it is on a thread.
        vars(kopf_api)["json"] = SimpleNamespace(loads=_read_event)  # It has no setting for how events are parsed.
        last_logged = None
        while True:
            self._failure = await self._why_cannot_list()
            if not self._failure:
                last_logged = None
                await self._run_until_failure()
            if self._failure != last_logged:
                log.warning("watch failed", error=self._failure)
                last_logged = self._failure
            await asyncio.sleep(_RESTART_SECONDS)

    async def _why_cannot_list(self) -> str | None:
        try:
            await self._client.current_version(self._resource)
        except KubeError as error:
            return f"cannot follow {self._resource}: {error}"
        return None

    async def _run_until_failure(self) -> None:
        self._watch_opened_at = None
        stop, started = threading.Event(), time.monotonic()
        running = self._loop.run_in_executor(None, asyncio.run, self._operate(stop))
        try:
            while not self._failure and not running.done():
                await asyncio.wait([running], timeout=0.5)
                if time.monotonic() > (self._watch_opened_at or started) + _STALE_SECONDS:
                    self._failure = f"the watch on {self._resource} has stopped"
        finally:
            stop.set()
        await asyncio.wait([running])
        self._failure = self._failure or f"kopf stopped ({running.exception()!r})"

    async def _operate(self, stop: threading.Event) -> None:
        registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        # By default kopf annotates an object whose daemon takes a moment to stop.
        settings.persistence.progress_storage = kopf.MultiProgressStorage([])
        settings.watching.server_timeout = _WATCH_SECONDS
        settings.watching.chunk_size = None  # `on_list` takes each answer for a whole list.
        kopf.on.login(registry=registry)(self._login)
        self._register(registry)
        await kopf.operator(
            registry=registry,
            settings=settings,
            # kopf would make one from the name of our user, and a pod's UID may have none.
            identity=self._client.manager,  # type: ignore[arg-type]
            clusterwide=True,
            standalone=True,
            stop_flag=stop,
        )

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        credentials = self._client.transport.credentials
        session = aiohttp.ClientSession(
            connector=new_connector(credentials), middlewares=[self._send], response_class=_ListResponse
        )
        return kopf.AiohttpSession(server=credentials.server, aiohttp_session=session)

    async def _send(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Adds our current identity to a request of kopf's, and notes how the request went."""
        current = asyncio.run_coroutine_threadsafe(self._client.transport.current_credentials(), self._loop)
        for name, value in (credentials := await asyncio.wrap_future(current)).headers:
            request.headers.add(name, value)
        response = await send(request)
        if response.status in (401, 403, 404):
            self._failure = f"{credentials.server} answered {response.status} to {request.url.path}"
            response.close()
            await asyncio.Event().wait()  # Until kopf is stopped. Given the error, it would only log a traceback.
        if not response.ok or request.url.name != self._resource.plural:
            return response
        if "watch" in request.url.query:
            self._watch_opened_at = time.monotonic()
        else:
            uids = {item["metadata"]["uid"] for item in (await response.json())["items"]}
            self._loop.call_soon_threadsafe(self._on_list, uids)
        return response


class _ListResponse(aiohttp.ClientResponse):
    """An answer to kopf, in which the items of a list have only their metadata."""

    async def json(self, **_: Any) -> Any:
        if not self.ok:
            return await super().json()
        body = decode(await self.read())
        return body | {"items": list(map(_only_metadata, body["items"]))} if "items" in body else body


def _read_event(line: str) -> Any:
    event = decode(line.encode())
    return event if event["type"] == "ERROR" else event | {"object": _only_metadata(event["object"])}


def _only_metadata(obj: Object) -> Object:
    # managedFields are as deep as the rest, so it would not do to ask the server for metadata alone.
    metadata = {name: value for name, value in obj["metadata"].items() if name != "managedFields"}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}


def selector_of(resource: Resource) -> tuple[str, str, str]:
    """The arguments by which kopf's decorators name a resource."""
    return resource.group, resource.version, resource.plural
