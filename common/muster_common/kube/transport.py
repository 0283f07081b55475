"""HTTP to an API server: credentials, throttling, and errors as exceptions."""

import asyncio
import random
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace
from http import HTTPStatus
from itertools import count
from typing import TYPE_CHECKING, Any

import aiohttp
import orjson
from yarl import URL

from muster_common import clock
from muster_common.errors import ApiError, KubeError, Unreachable, api_error
from muster_common.kube.connecting import (
    CONNECT_SECONDS,
    CONNECTION_ERRORS,
    PING_SECONDS,
    StreamRefused,
    connection_errors,
    new_connector,
    proxy_of,
)
from muster_common.kube.credentials import Credentials
from muster_common.kube.nesting import decode
from muster_common.objects import Object

if TYPE_CHECKING:
    from muster_common.kube.http2 import Http2Connection, Http2Pool

_REQUEST_SECONDS = 65
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=_REQUEST_SECONDS, sock_connect=CONNECT_SECONDS)
_ATTEMPTS = 5
_MAX_REQUESTS = 64  # Each takes a connection, and so a file descriptor and a TLS buffer.
_MAX_REQUESTS_PER_GROUP = 32  # So that an aggregated API that hangs cannot take them all.

WriteCheck = Callable[[], bool]
"""Says whether this process may still write."""


def always_may_write() -> bool:
    return True


class _Connections:
    """The connections that share one server, proxy and client certificate."""

    def __init__(self, credentials: Credentials, user_agent: str) -> None:
        self.users = 0
        self._credentials = credentials
        self._http2: Http2Pool | None = None
        self.session = aiohttp.ClientSession(
            connector=new_connector(credentials),
            headers={"User-Agent": user_agent, "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def http2_connection(self) -> "Http2Connection | None":
        from muster_common.kube.http2 import Http2Pool  # Imported late: most commands never watch.

        self._http2 = self._http2 or Http2Pool(self._credentials)
        return await self._http2.connection()

    async def close(self) -> None:
        if self._http2:
            self._http2.close()
        await self.session.close()


class Transport:
    """Sends requests to one API server, and keeps the credentials for it fresh with `reload`."""

    def __init__(
        self,
        credentials: Credentials,
        reload: Callable[[], Awaitable[Credentials]],
        agent: str,
        fence: WriteCheck = always_may_write,
    ) -> None:
        self.fence = fence
        self.credentials = credentials
        self._user_agent = agent
        self._reload = reload
        self._reloading: asyncio.Task[None] | None = None
        self._requests = asyncio.Semaphore(_MAX_REQUESTS)
        self._group_requests: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_MAX_REQUESTS_PER_GROUP)
        )
        self._switches = 0
        self._is_closed = False
        self._connections: _Connections | None = None
        self._retired: set[_Connections] = set()
        self._watch_closers: set[Callable[[], object]] = set()

    async def close(self) -> None:
        self._is_closed = True
        if self._reloading and self._reloading.cancel():
            await asyncio.wait([self._reloading])
        self._retire_connections()
        while self._retired:
            await self._retired.pop().close()

    def expire_credentials(self) -> None:
        self.credentials = replace(self.credentials, reload_at=clock.now())

    def switch_to(self, credentials: Credentials) -> None:
        """Uses new credentials on new connections. Open watches end, and so resume with them."""
        self.credentials = credentials
        self._switches += 1
        self._retire_connections()
        while self._watch_closers:
            self._watch_closers.pop()()

    def check_not_moved(self, earlier: Credentials) -> None:
        """Raises if we may have switched to another cluster, where the versions that were read earlier mean nothing."""
        if (earlier.server, earlier.ca) != (self.credentials.server, self.credentials.ca):
            raise Unreachable(f"the address or CA of the API server at {earlier.server} has just changed")

    async def json(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> Object:
        async with self.open(method, path, params=params, body=body, headers=headers) as response:
            answer: Object = decode(await response.read())
        if not isinstance(answer, dict):
            raise KubeError(f"the answer to {method} {path} is not a JSON object; check the server of that API")
        return answer

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields a successful response. Only a 429 is sent again, as only then is it sure that nothing happened."""
        data = None if body is None else orjson.dumps(body)
        own_headers = {"Content-Type": "application/json", **(headers or {})}
        group_requests = self._group_requests["/".join(path.split("/")[:3])]
        for attempt in count(1):
            async with group_requests, self._requests, self._connected() as (credentials, connections):
                if method != "GET" and not self.fence():
                    raise Unreachable("this process is no longer the leader")
                async with connections.session.request(
                    method,
                    credentials.server + path,
                    params=params,
                    data=data,
                    headers=[*own_headers.items(), *credentials.headers],
                    timeout=_REQUEST_TIMEOUT,
                    allow_redirects=False,
                ) as response:
                    if response.status < 300:
                        yield response
                        if method == "GET":
                            self.check_not_moved(credentials)
                        return
                    error = _error_of(response.status, response.headers, await response.read())
            await self._wait_if_throttled(error, attempt, credentials)

    async def watch(self, path: str, params: Mapping[str, str], headers: Mapping[str, str]) -> AsyncGenerator[bytes]:
        """Yields an empty chunk once a watch is open, and then its body.

        It ends without an error when the server or the network closes it. Silence is an error, within 40 seconds.
        """
        attempt = 0
        while True:
            attempt += 1
            try:
                async with self._connected() as (credentials, connections):
                    switches = self._switches
                    url = URL(credentials.server + path).with_query(params)
                    all_headers = [*headers.items(), *credentials.headers]
                    if connection := await connections.http2_connection():
                        chunks = self._watch_over_http2(connection, url, all_headers)
                    else:
                        chunks = self._watch_over_http1(connections.session, url, all_headers)
                    async with aclosing(chunks):
                        try:
                            yield await anext(chunks)
                        except StreamRefused:
                            attempt -= 1  # Each connection takes some of the watches, so this one's turn will come.
                            continue
                        except ConnectionResetError:
                            if attempt < _ATTEMPTS:  # The shared connection was closing as we used it.
                                continue
                            raise
                        with _ending_quietly():
                            while switches == self._switches:  # A switch cannot close a watch that is still opening.
                                yield await anext(chunks)
                        return
            except ApiError as error:
                await self._wait_if_throttled(error, attempt, credentials)

    async def _watch_over_http2(
        self, connection: "Http2Connection", url: URL, headers: list[tuple[str, str]]
    ) -> AsyncGenerator[bytes]:
        seconds = random.randint(240, 480)
        target = url.extend_query(timeoutSeconds=seconds).raw_path_qs
        response = connection.get(url.raw_authority, target, [("User-Agent", self._user_agent), *headers])
        # Not every aggregated API ends a watch when it is asked to.
        deadline = asyncio.get_running_loop().call_later(seconds + PING_SECONDS, response.close)
        try:
            with self._closed_on_switch(response.close):
                async with asyncio.timeout(_REQUEST_SECONDS):
                    answer = await response.headers()
                    if (code := int(answer[":status"])) >= 300:
                        raise _error_of(code, answer, b"".join([chunk async for chunk in response.chunks()]))
                yield b""
                async with aclosing(response.chunks()) as chunks:
                    with _ending_quietly():
                        while True:
                            yield await anext(chunks)
        finally:
            deadline.cancel()
            response.close()

    async def _watch_over_http1(
        self, session: aiohttp.ClientSession, url: URL, headers: list[tuple[str, str]]
    ) -> AsyncGenerator[bytes]:
        # HTTP/1.1 has no ping. The end of a short watch is the sign that the connection is alive.
        seconds = random.randint(PING_SECONDS * 4 // 3, PING_SECONDS * 2)
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=seconds + PING_SECONDS / 2)
        url = url.extend_query(timeoutSeconds=seconds)
        async with session.get(url, headers=headers, timeout=timeout, allow_redirects=False) as response:
            if response.status >= 300:
                raise _error_of(response.status, response.headers, await response.read())
            with self._closed_on_switch(response.close):
                yield b""
                while not response.content.at_eof():
                    yield await response.content.readany()

    @contextmanager
    def _closed_on_switch(self, close: Callable[[], object]) -> Iterator[None]:
        self._watch_closers.add(close)
        try:
            yield
        finally:
            self._watch_closers.discard(close)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[tuple[Credentials, _Connections]]:
        """Yields the current credentials with their connections, and turns a network error into Unreachable."""
        credentials = await self.current_credentials()
        if self._is_closed:
            raise Unreachable(f"the client for {credentials.server} is closed")
        connections = self._connections = self._connections or _Connections(credentials, self._user_agent)
        connections.users += 1
        try:
            yield credentials, connections
        except connection_errors(credentials) as error:
            if isinstance(error, TimeoutError) and connections is self._connections:
                self._retire_connections()  # A NAT that has forgotten one has likely forgotten the idle ones too.
            raise _unreachable(credentials, error) from error
        finally:
            connections.users -= 1
            while unused := next((old for old in self._retired if not old.users), None):
                self._retired.remove(unused)
                await unused.close()

    def _retire_connections(self) -> None:
        """Has later requests use new connections. Those that are under way finish on the old ones."""
        if self._connections:
            self._retired.add(self._connections)
            self._connections = None

    async def current_credentials(self) -> Credentials:
        reload_at = self.credentials.reload_at
        if reload_at and reload_at <= clock.now() and not self._is_closed:
            # A plugin is run once, however many requests wait, and goes on when they give up: it may be prompting.
            if self._reloading is None or self._reloading.done():
                self._reloading = asyncio.create_task(self._reload_credentials())
                self._reloading.add_done_callback(lambda task: task.cancelled() or task.exception())
            reloading = self._reloading
            await asyncio.wait([reloading])
            if not reloading.cancelled():
                reloading.result()
        return self.credentials

    async def _reload_credentials(self) -> None:
        old, self.credentials = self.credentials, await self._reload()
        if (old.ca, old.certificate) != (self.credentials.ca, self.credentials.certificate):
            self.switch_to(self.credentials)

    async def _wait_if_throttled(self, error: ApiError, attempt: int, used: Credentials) -> None:
        """Returns when the request should be sent again, and otherwise raises its error."""
        if error.code == 401 and used is self.credentials:
            self.expire_credentials()
        if error.code != 429 or attempt >= _ATTEMPTS:
            raise error
        await asyncio.sleep(error.retry_after or 1)


@contextmanager
def _ending_quietly() -> Iterator[None]:
    """Ends the block when a watch's body ends or its connection is closed, but not when it times out."""
    try:
        yield
    except TimeoutError:
        raise
    except (StopAsyncIteration, *CONNECTION_ERRORS):
        return


def _unreachable(credentials: Credentials, error: Exception) -> Unreachable:
    """The cause is named by its kind alone: it reaches status, where changing text would cause writes."""
    cause, fix = type(error).__name__, "check that it is running and that the kubeconfig is right"
    where = f"the API server at {credentials.server}"
    if proxy := proxy_of(credentials):
        where += f" through the proxy {proxy}"
        fix = "check the proxy, or add the server to NO_PROXY" if not credentials.proxy else "check the proxy"
        if code := getattr(error, "error_code", None):
            cause = f"the proxy refused with code {code}"
    refused = getattr(error, "certificate_error", error)
    if isinstance(refused, ssl.SSLCertVerificationError):
        cause, fix = refused.verify_message.rstrip("."), "check the CA and the TLS server name"
    return Unreachable(f"no usable answer from {where} ({cause}); {fix}")


def _error_of(code: int, headers: Mapping[str, str], body: bytes) -> ApiError:
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:
        status = None
    if code == 401:
        status = {"message": "the API server does not accept the credentials; renew them", "reason": "Unauthorized"}
    elif not isinstance(status, dict):  # From a gateway in front of the server.
        status = {"message": f"{code} {HTTPStatus(code).phrase}" if code in list(HTTPStatus) else ""}
    retry_after = headers.get("retry-after", "")
    return api_error(code, status, min(int(retry_after), 300) if retry_after.isdecimal() else 0)
